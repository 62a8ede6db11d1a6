//! The command that starts relays on other hosts: ssh or the user's own for one host, or srun for many.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, SigSet, signal};

use crate::open_files::OpenFiles;
use crate::{HANDLED_SIGNALS, Result};

/// The least time between two attempts to reach a host.
const PAUSE: Duration = Duration::from_secs(1);

/// The C library's words for a network that does not reach. They are all that tells an outage from a refused login,
/// since ssh has one status for both.
const OUTAGE: [&str; 4] = ["No route to host", "Network is unreachable", "Host is down", "timed out"];

/// The variables that would give the step the shape of the user's tasks, or change how srun carries its streams.
const STEP_VARIABLES: [&str; 13] = [
    "SLURM_NTASKS_PER_NODE",
    "SLURM_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
    "SLURM_LABELIO",
    "SLURM_UNBUFFEREDIO",
    "SLURM_STDINMODE",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
    "SRUN_INPUT",
    "SRUN_OUTPUT",
    "SRUN_ERROR",
];

pub(crate) struct Remote {
    command: Command,
    /// Whether login scripts run there, whose children can keep the connection open after the relay has left.
    pub(super) logs_in: bool,
    /// When the last attempt began.
    started: Instant,
    /// An attempt that begins after this time is the last.
    last_chance: Instant,
    /// Whether the last attempt has blamed the network.
    blames_network: bool,
}

impl Remote {
    /// The `words` log in to one host and start a relay there. `outage` is the longest to outlast.
    pub(crate) fn login(words: &[String], outage: Duration) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        Self::new(command, true, outage)
    }

    /// One job step, with a task on each of the `nodes` that has all that the job has there. `relay` is its command.
    pub(crate) fn step(nodes: &[&str], relay: &[&str], outage: Duration) -> Self {
        let mut srun = Command::new("srun");
        for variable in STEP_VARIABLES {
            srun.env_remove(variable);
        }
        srun.args(["nodes", "ntasks"].map(|count| format!("--{count}={}", nodes.len())));
        srun.args(["--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--quiet"]);
        // The head decides what the end of one task means for the others.
        srun.args(["--kill-on-bad-exit=0", "--wait=0"]);
        srun.arg(format!("--nodelist={}", nodes.join(","))).args(relay);
        // It has handlers of its own even for ignored signals.
        srun.process_group(0);
        Self::new(srun, false, outage)
    }

    fn new(mut command: Command, logs_in: bool, outage: Duration) -> Self {
        let open_files = OpenFiles::raise();
        // A terminal or a scheduler signals the whole process group, and the head needs the connection to pass that on.
        // ssh stays in the group all the same, so that it can ask at the terminal about a new host's key.
        // SAFETY: the closure only makes system calls, and installs no handler.
        unsafe {
            command.pre_exec(move || {
                HANDLED_SIGNALS.into_iter().try_for_each(|it| signal(it, SigHandler::SigIgn).map(drop))?;
                open_files.restore()?;
                Ok(SigSet::empty().thread_set_mask()?)
            })
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let now = Instant::now();
        Self { command, logs_in, started: now, last_chance: now + outage, blames_network: false }
    }

    pub(super) fn start(&mut self) -> Result<Child> {
        (self.started, self.blames_network) = (Instant::now(), false);
        self.command.spawn().map_err(|error| match error.raw_os_error() {
            Some(libc::EMFILE) => "too many hosts for the limit on open files. Each login takes three: raise it with \
                                   `ulimit -Hn`, or let the hosts log in to one another, with a smaller --fan-out."
                .into(),
            _ => format!("cannot run {}: {error}. --rsh names another command.", self.command.get_program().display()),
        })
    }

    /// Takes note of a line on the command's standard error.
    pub(super) fn hear(&mut self, complaint: &str) {
        self.blames_network |= OUTAGE.iter().any(|words| complaint.contains(words));
    }

    /// When to try again, after an attempt that has started no relay.
    pub(super) fn next_attempt(&self) -> Option<Instant> {
        (self.blames_network && self.started < self.last_chance).then(|| self.started + PAUSE)
    }
}
