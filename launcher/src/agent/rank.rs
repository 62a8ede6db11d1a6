//! An agent's hold on one rank: its process, its pipes and its PMI connection.

use std::collections::VecDeque;
use std::time::Instant;

use ferrule_bootstrap::pmi::Message;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::service::Service;
use crate::channel::Channel;
use crate::wire::{Event, Fault, RankId, Stream};

pub(super) struct Rank {
    /// The process that the agent started, which leads a group. An adopted rank has none.
    pub(super) process: Option<Pid>,
    pub(super) exited: bool,
    /// That process is gdb.
    pub(super) is_debugged: bool,
    /// Admits this rank at the PMI listener.
    pub(super) key: Option<u128>,
    /// `PMI_FD` at first, then the connection that the MPI program made through the PMI listener.
    pub(super) connection: Option<Channel>,
    /// `PMI_FD`, while it is not the connection. Closing it would surprise a wrapper.
    spare: Option<Channel>,
    /// The process that came through the PMI listener.
    tenant: Option<Pid>,
    refused: VecDeque<Channel>,
    /// When to report that the MPI program has gone, unless its wrapper's exit says more by then.
    pub(super) missed: Option<Instant>,
    pub(super) input: Option<Channel>,
    pub(super) output: [Option<Channel>; 2],
}

impl Rank {
    pub(super) fn new(process: Option<Pid>, connection: Channel) -> Self {
        let (key, spare, tenant, refused, missed, input, output) = Default::default();
        Self {
            process,
            exited: false,
            is_debugged: false,
            key,
            connection: Some(connection),
            spare,
            tenant,
            refused,
            missed,
            input,
            output,
        }
    }

    /// The MPI program, or until that has joined, what the agent has started.
    pub(super) fn program(&self) -> Option<Pid> {
        self.tenant.filter(|&tenant| kill(tenant, None).is_ok()).or(self.process).filter(|_| !self.exited)
    }

    /// Whether `process` may act as this rank: not while another that did is alive, which is then its ancestor.
    pub(super) fn admits(&self, process: Pid) -> bool {
        self.tenant.is_none_or(|tenant| tenant == process || kill(tenant, None).is_err())
    }

    pub(super) fn admit(&mut self, process: Pid, connection: Channel) {
        let previous = self.connection.replace(connection);
        self.spare = self.spare.take().or(previous);
        self.tenant = Some(process);
    }

    /// Keeps a refused connection open for a while, so that the visitor can finish asking and read the refusal.
    pub(super) fn turn_away(&mut self, connection: Channel) {
        self.refused.truncate(15);
        self.refused.push_front(connection);
    }

    /// Serves what the rank has sent, and says whether its connection has just ended.
    pub(super) fn serve(&mut self, id: RankId, service: &mut Service) -> bool {
        let Some(connection) = &mut self.connection else { return false };
        connection.receive();
        let outcome = std::iter::from_fn(|| connection.next(Message::parse).transpose())
            .try_for_each(|request| service.serve(id, &request?));
        let ended = connection.has_ended() || outcome.is_err();
        service.events.extend(outcome.err().map(|reason| Event::Failed { rank: id, fault: Fault::Garbled(reason) }));
        if ended {
            self.connection = self.spare.take();
        }
        ended
    }

    /// What the rank has printed on `stream`.
    pub(super) fn read(&mut self, id: RankId, stream: Stream) -> Option<Event> {
        let slot = &mut self.output[stream as usize];
        let pipe = slot.as_mut()?;
        let bytes = pipe.receive().then(|| pipe.take());
        slot.take_if(|pipe| pipe.has_ended());
        Some(Event::Output { from: id, stream, bytes: bytes? })
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(group) = self.process.filter(|_| !self.exited) {
            // It may have exited just now.
            let _ = killpg(group, signal);
        }
    }

    /// Whether nothing more can come from it.
    pub(super) fn is_spent(&self) -> bool {
        self.exited && self.output.iter().all(Option::is_none)
    }
}
