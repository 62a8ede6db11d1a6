//! The head's link to the agent of one node.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

use crate::channel::{Channel, Poll};
use crate::hosts::slurm;
use crate::options::AGENT;
use crate::wire::{self, Event, Order};
use crate::{Result, agent, processes};

/// The longest line from a login script or from ssh that is held back until it ends.
const MAX_REMARK: usize = 4096;

pub(super) struct Node {
    pub(super) name: String,
    pub(super) is_local: bool,
    /// The local agent, or the ssh or srun that leads to a remote one.
    process: Pid,
    orders: Channel,
    events: Channel,
    /// The standard error of ssh or srun.
    complaints: Option<Channel>,
    pub(super) greeted: bool,
    /// How many pulses have passed since it was last heard.
    pub(super) silence: u32,
    pub(super) closed: bool,
}

/// What comes from a node.
pub(super) enum Heard {
    Event(Event),
    /// A line from ssh, srun or a login script.
    Remark(String),
}

impl Node {
    /// Forks the agent of this machine. The child first runs `forget`, to close the links to other nodes.
    pub(super) fn fork(name: String, forget: impl FnOnce()) -> Result<Self> {
        let failed = |error: io::Error| format!("cannot start an agent on this machine: {error}");
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let both = |socket: UnixStream| Ok((OwnedFd::from(socket.try_clone()?), OwnedFd::from(socket)));
        // SAFETY: no other thread is at work, as `mpiexec` requires of its caller.
        match unsafe { fork() }.map_err(|errno| failed(errno.into()))? {
            ForkResult::Child => {
                drop(ours);
                forget();
                let status = agent::serve(both(theirs), false);
                // SAFETY: leaves at once, without running the exit handlers of the head's process.
                unsafe { libc::_exit(status.into()) }
            }
            ForkResult::Parent { child } => Ok(Self::new(name, child, both(ours).map_err(failed)?, None)),
        }
    }

    /// Starts an agent on another host. Nothing of the job is on its command line, so no shell sees any of it.
    pub(super) fn reach(name: String, rsh: Option<&[String]>, pulse: Duration) -> Result<Self> {
        let mut command = remote_command(&name, rsh)?;
        // SAFETY: the closure only makes system calls. Ctrl-C is for the head, which needs the link to pass it on.
        unsafe {
            command.pre_exec(|| {
                signal(Signal::SIGINT, SigHandler::SigIgn)?;
                Ok(SigSet::empty().thread_set_mask()?)
            })
        };
        let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = started.map_err(|error| {
            let program = command.get_program().display();
            format!("cannot reach {name}: cannot run {program}: {error}. --rsh names another command.")
        })?;
        let link = child.stdin.take().map(Into::into).zip(child.stdout.take().map(Into::into)).expect("they are piped");
        let mut node = Self::new(name, Pid::from_raw(child.id() as i32), link, child.stderr.take().map(Channel::new));
        node.order(&Order::Pulse(pulse));
        Ok(node)
    }

    fn new(name: String, process: Pid, (orders, events): (OwnedFd, OwnedFd), complaints: Option<Channel>) -> Self {
        let (orders, events, is_local) = (Channel::new(orders), Channel::new(events), complaints.is_none());
        Self { name, is_local, process, orders, events, complaints, greeted: false, silence: 0, closed: false }
    }

    pub(super) fn order(&mut self, order: &Order) {
        self.orders.send(&wire::encode(order));
        self.orders.flush();
    }

    pub(super) fn watch<T: Copy>(&mut self, poll: &mut Poll<T>, token: T) {
        if !self.closed {
            poll.flush(&mut self.orders);
            poll.receive(&self.events, token);
            self.complaints.iter().for_each(|complaints| poll.receive(complaints, token));
        }
    }

    /// What has come, and then why nothing more will, if so.
    pub(super) fn hear(&mut self) -> (Vec<Heard>, Option<String>) {
        let mut heard = Vec::new();
        if self.events.receive() {
            self.silence = 0;
        }
        let outcome = self.parse(&mut heard);
        if let Some(complaints) = &mut self.complaints {
            complaints.receive();
            heard.extend(std::iter::from_fn(|| complaints.next(line).ok()?).map(Heard::Remark));
        }
        let ended = self.events.has_ended().then(|| match self.greeted {
            true => "its agent or the connection to it has ended".into(),
            false => {
                "no agent started there. It needs a login without a password, and this mpiexec at the same path".into()
            }
        });
        (heard, outcome.err().or(ended))
    }

    fn parse(&mut self, heard: &mut Vec<Heard>) -> Result<()> {
        while !self.greeted {
            let Some(line) = self.events.next(line)? else { return Ok(()) };
            let (remark, version) = line.split_once(wire::GREETING).map_or((&*line, None), |(r, v)| (r, Some(v)));
            heard.extend((!remark.is_empty()).then(|| Heard::Remark(remark.into())));
            if let Some(version) = version.filter(|&version| version != wire::VERSION) {
                return Err(format!("it has Ferrule {version}, and this is {}", wire::VERSION));
            }
            self.greeted = version.is_some();
        }
        while let Some(event) = self.events.next(wire::decode)? {
            heard.push(Heard::Event(event));
        }
        Ok(())
    }

    /// Gives the node up. An agent that is still there cleans up when its link closes.
    pub(super) fn abandon(&mut self) {
        let left = if self.is_local { processes::in_session(self.process) } else { Vec::new() };
        processes::signal(left.into_iter().chain([self.process]), Signal::SIGKILL);
        self.closed = true;
    }

    /// Closes the link and waits for the process behind it.
    pub(super) fn finish(self) {
        let process = self.process;
        drop(self);
        // With SIGCHLD ignored this fails, but only after waiting.
        let _ = waitpid(process, None);
    }
}

fn remote_command(host: &str, rsh: Option<&[String]>) -> Result<Command> {
    let own = std::env::current_exe().map_err(|error| format!("cannot tell where mpiexec is: {error}"))?;
    if rsh.is_none() && slurm::is_allocated() {
        let mut srun = Command::new("srun");
        // The agent is one task with all that the job has on its node.
        for shape in ["NTASKS_PER_NODE", "CPUS_PER_TASK", "TRES_PER_TASK", "DISTRIBUTION", "HOSTFILE", "LABELIO"] {
            srun.env_remove(format!("SLURM_{shape}"));
        }
        srun.args(["--nodes=1", "--ntasks=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--quiet"]);
        srun.arg(format!("--nodelist={host}")).arg(own).arg(AGENT);
        return Ok(srun);
    }
    let ssh = ["ssh", "-x", "-T"].map(String::from);
    let rsh = rsh.unwrap_or(&ssh);
    let own = own.to_str().and_then(|own| shlex::try_quote(own).ok());
    let mut command = Command::new(&rsh[0]);
    command.args(&rsh[1..]).args([host, &own.ok_or("the path of mpiexec is not text")?, AGENT]);
    Ok(command)
}

fn line(bytes: &[u8]) -> Result<Option<(String, usize)>> {
    let end = bytes.iter().position(|&byte| byte == b'\n').or((bytes.len() > MAX_REMARK).then_some(MAX_REMARK));
    Ok(end.map(|end| (String::from_utf8_lossy(&bytes[..=end]).trim_end().into(), end + 1)))
}
