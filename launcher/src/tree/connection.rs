//! A child process, and the streams to it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

use super::remote::Remote;
use crate::channel::{Channel, Poll};
use crate::packets::Sorted;
use crate::wire::NodeId;
use crate::{Result, agent, processes};

pub(super) struct Connection {
    /// This host's agent, or the ssh or srun that leads to other hosts.
    pub(super) process: Pid,
    pub(super) orders: Channel,
    pub(super) events: Channel,
    /// What has come on `events` from other hosts, and is not yet whole.
    pub(super) sorted: Sorted,
    /// The standard error of ssh or srun.
    pub(super) complaints: Option<Channel>,
}

impl Connection {
    fn new(process: Pid, (orders, events): (OwnedFd, OwnedFd), complaints: Option<Channel>) -> Self {
        let (orders, events) = (Channel::new(orders), Channel::new(events));
        Self { process, orders, events, sorted: Sorted::default(), complaints }
    }

    /// Forks the agent of this host. The child first runs `forget`, to close the links to other hosts.
    pub(super) fn fork(node: NodeId, pulse: Option<Duration>, forget: impl FnOnce()) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let both = |socket: UnixStream| Ok((OwnedFd::from(socket.try_clone()?), OwnedFd::from(socket)));
        // SAFETY: no other thread is at work, as `mpiexec` requires of its caller.
        match unsafe { fork() }? {
            ForkResult::Child => {
                drop(ours);
                forget();
                let status = agent::serve(both(theirs), node, pulse);
                // SAFETY: leaves at once, without running the exit handlers of the parent's process.
                unsafe { libc::_exit(status.into()) }
            }
            ForkResult::Parent { child } => Ok(Self::new(child, both(ours)?, None)),
        }
    }

    pub(super) fn through(remote: &mut Remote) -> Result<Self> {
        let mut child = remote.start()?;
        let link = child.stdin.take().map(Into::into).zip(child.stdout.take().map(Into::into)).expect("they are piped");
        Ok(Self::new(Pid::from_raw(child.id() as i32), link, child.stderr.take().map(Channel::new)))
    }

    /// Sends what there is to send, and waits for something to come if the caller `is_listening`.
    pub(super) fn watch<T: Copy>(&mut self, poll: &mut Poll<T>, token: T, is_listening: bool) {
        poll.flush(&mut self.orders);
        if is_listening {
            poll.receive(&self.events, token);
            self.complaints.iter().for_each(|complaints| poll.receive(complaints, token));
        }
    }

    /// Kills the process, and an agent's ranks. An agent on another host cleans up when its link closes.
    pub(super) fn kill(&self) {
        let left = if self.complaints.is_none() { processes::in_session(self.process) } else { Vec::new() };
        processes::signal(left.into_iter().chain([self.process]), Signal::SIGKILL);
    }
}

/// Waits for the process of a connection that has been closed.
pub(super) fn reap(process: Pid) {
    // With SIGCHLD ignored this fails, but only after waiting.
    let _ = waitpid(process, None);
}
