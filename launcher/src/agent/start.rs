//! Starts a rank's process.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ferrule_bootstrap::pmi::Door;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{AccessFlags, Pid, access};

use super::rank::Rank;
use crate::channel::Channel;
use crate::wire::{Launch, NotStarted, Program};

/// Variables of an outer launcher, which would mislead a rank.
const LAUNCHERS: [&str; 3] = ["PMI_", "PMIX_", "OMPI_COMM_WORLD_"];

/// Variables that describe the head's host or login, and keep their own values on other hosts.
const HOST_BOUND: [&str; 9] = [
    "HOSTNAME=",
    "HOST=",
    "DISPLAY=",
    "SSH_",
    "XDG_RUNTIME_DIR=",
    "KRB5CCNAME=",
    "SLURMD_NODENAME=",
    "SLURM_NODEID=",
    "SLURM_TOPOLOGY_",
];

pub(super) struct Starter {
    /// Whether the head is on another host.
    remote: bool,
    door: u64,
    /// The limits on open files that ranks inherit. The agent has four for each rank, so it raises its own.
    open_files: (u64, u64),
}

impl Starter {
    pub(super) fn new(remote: bool, door: u64) -> io::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // Where this is refused, a job too large for the old limit says so when it starts.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
        Ok(Self { remote, door, open_files: (soft, hard) })
    }

    /// Starts the `index`th of the node's ranks.
    pub(super) fn start(&self, launch: &Launch, index: usize, cpus: Option<CpuSet>) -> Result<Rank, NotStarted> {
        let (rank, program) = launch.ranks[index];
        let program = &launch.programs[program as usize];
        let failed = |status, reason: &dyn std::fmt::Display| NotStarted {
            reason: format!("cannot run {}: {reason}", program.words[0].display()),
            status,
        };
        if !Path::new(&program.directory).is_dir() {
            return Err(failed(126, &format_args!("there is no directory {}", program.directory.display())));
        }
        let executable = locate(program).ok_or_else(|| failed(127, &"no such program"))?;
        let mut command = Command::new(executable);
        command.arg0(&program.words[0]).args(&program.words[1..]).current_dir(&program.directory);
        self.furnish(&mut command, program);
        let numbers = [
            ("PMI_FD", Door::DESCRIPTOR as usize),
            ("PMI_RANK", rank as usize),
            ("PMI_SIZE", launch.size as usize),
            ("MPI_LOCALRANKID", index),
            ("MPI_LOCALNRANKS", launch.ranks.len()),
        ];
        command.envs(numbers.map(|(name, number)| (name, number.to_string())));
        command.envs((launch.job > 0).then_some(("PMI_SPAWNED", "1")));
        command.stdin(match (launch.job, rank) {
            (0, 0) if self.remote => Stdio::piped(),
            (0, 0) => Stdio::inherit(),
            _ => Stdio::null(),
        });
        self.spawn(command, cpus).map_err(|error| match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
            Errno::ENOENT => failed(127, &"its interpreter does not exist"),
            Errno::EMFILE => failed(126, &"too many ranks for the limit on open files. Raise it with `ulimit -Hn`."),
            Errno::UnknownErrno => failed(126, &error),
            errno => failed(126, &errno.desc().to_lowercase()),
        })
    }

    fn furnish(&self, command: &mut Command, program: &Program) {
        let among = |prefixes: &[&str], name: &OsStr| {
            prefixes.iter().any(|prefix| match prefix.strip_suffix('=') {
                Some(whole) => name == whole,
                None => name.as_bytes().starts_with(prefix.as_bytes()),
            })
        };
        let own = self.remote.then(std::env::vars_os).into_iter().flatten();
        let sent = program.environment.iter().filter(|(name, _)| !(self.remote && among(&HOST_BOUND, name)));
        let all = own.chain(sent.map(|(name, value)| (name.clone(), value.clone())));
        command.env_clear().envs(all.filter(|(name, _)| !among(&LAUNCHERS, name))).env("PWD", &program.directory);
    }

    fn spawn(&self, mut command: Command, cpus: Option<CpuSet>) -> io::Result<Rank> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
        let door = Door { name: self.door, key: u128::from_ne_bytes(key) };
        let (ours, theirs) = UnixStream::pair()?;
        let (descriptor, (soft, hard)) = (theirs.as_raw_fd(), self.open_files);
        command.env(Door::VARIABLE, door.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // SAFETY: the agent has one thread, and the closure only makes system calls. `Agent::new` keeps the target
        // descriptor occupied, so it is none that the child needs.
        unsafe {
            command.pre_exec(move || {
                prctl::set_pdeathsig(Signal::SIGKILL)?;
                signal(Signal::SIGINT, SigHandler::SigDfl)?;
                SigSet::empty().thread_set_mask()?;
                cpus.map_or(Ok(()), |cpus| sched_setaffinity(Pid::from_raw(0), &cpus))?;
                Errno::result(libc::dup2(descriptor, Door::DESCRIPTOR))?;
                Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)
            })
        };
        let mut child = command.spawn()?;
        let mut rank = Rank::new(Some(Pid::from_raw(child.id() as i32)), Channel::new(ours));
        rank.key = Some(door.key);
        rank.input = child.stdin.take().map(Channel::new);
        rank.output = [child.stdout.take().map(Channel::new), child.stderr.take().map(Channel::new)];
        Ok(rank)
    }
}

/// The program's file. One that may not be executed is the last resort, so that the error says so.
fn locate(program: &Program) -> Option<PathBuf> {
    let name = &program.words[0];
    let path = if name.as_bytes().contains(&b'/') { &[] } else { &program.path[..] };
    let candidates = path.iter().chain(&program.origins).map(|at| Path::new(&program.directory).join(at).join(name));
    let runs = |file: &PathBuf| access(file, AccessFlags::X_OK).is_ok() && file.is_file();
    candidates.clone().find(runs).or_else(|| candidates.into_iter().find(|file| file.exists()))
}
