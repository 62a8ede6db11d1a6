//! What this process knows of each other one. The table starts with the job's ranks and grows as jobs meet.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use ferrule_transports::{Peer, ProcessId};
use rustc_hash::FxHashMap;

use super::links::Route;
use super::receive::Body;
use super::send::Outgoing;

/// Which messages to a peer may skip its outbox. None may while anything waits there.
#[derive(Clone, Copy)]
pub(super) struct Bypass {
    /// Those shorter than this.
    pub(super) below: u32,
    /// The peer's member number if they go through shared memory, or else one that no member has.
    pub(super) member: u32,
}

impl Default for Bypass {
    fn default() -> Self {
        Self::CLOSED
    }
}

impl Bypass {
    pub(super) const CLOSED: Self = Self { below: 0, member: u32::MAX };

    #[inline(always)]
    pub(super) fn admits(self, len: usize) -> bool {
        len < self.below as usize
    }
}

#[derive(Default)]
pub(crate) struct PeerState {
    /// Chosen at the first send.
    pub(super) route: Option<Route>,
    pub(super) bypass: Bypass,
    pub(super) outbox: VecDeque<Outgoing>,
    /// What the peer's next frames are the rest of.
    pub(super) body: Option<Body>,
    pub(crate) messages_sent: u64,
    pub(super) bytes_sent: u64,
    pub(crate) messages_received: u64,
    /// The peer wants offers only.
    pub(super) throttled: bool,
    /// We have asked that of the peer.
    pub(super) throttling: bool,
    /// With `--check`, the types of the peer's next message.
    pub(super) signature: Option<super::check::Signature>,
    /// It is known only from a port's name, and may be long gone.
    pub(crate) is_doubted: bool,
    /// Why it then could not be reached.
    pub(crate) lost: Option<Box<str>>,
}

pub(crate) struct Peers {
    states: Vec<PeerState>,
    job: u64,
    job_size: usize,
    /// The processes of other jobs, in the order met, with their cards once those are known.
    strangers: Vec<(ProcessId, Vec<u8>)>,
    numbers: FxHashMap<ProcessId, Peer>,
}

impl Peers {
    pub(super) fn new(job: u64, job_size: usize) -> Self {
        let states = std::iter::repeat_with(PeerState::default).take(job_size).collect();
        Self { states, job, job_size, strangers: Vec::new(), numbers: FxHashMap::default() }
    }

    /// The peer that stands for `process`, new if need be.
    pub(crate) fn identify(&mut self, process: ProcessId) -> Peer {
        if process.job == self.job && (process.rank as usize) < self.job_size {
            return Peer(process.rank);
        }
        *self.numbers.entry(process).or_insert_with(|| {
            self.strangers.push((process, Vec::new()));
            self.states.push(PeerState::default());
            Peer(self.states.len() as u32 - 1)
        })
    }

    pub(crate) fn process(&self, peer: Peer) -> ProcessId {
        match peer.index().checked_sub(self.job_size) {
            None => ProcessId { job: self.job, rank: peer.0 },
            Some(stranger) => self.strangers[stranger].0,
        }
    }

    /// The card of a process of another job. The launcher has those of this job.
    pub(crate) fn card(&mut self, peer: Peer) -> Option<&mut Vec<u8>> {
        peer.index().checked_sub(self.job_size).map(|stranger| &mut self.strangers[stranger].1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Peer, &PeerState)> {
        (0..).map(Peer).zip(&self.states)
    }
}

impl Index<Peer> for Peers {
    type Output = PeerState;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &PeerState {
        &self.states[peer.index()]
    }
}

impl IndexMut<Peer> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut PeerState {
        &mut self.states[peer.index()]
    }
}
