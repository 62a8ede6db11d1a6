//! What this process knows of each other one. A peer on another node costs nothing until the two talk.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use ferrule_transports::{EndpointAddress, Peer, ProcessId, Route, Table};
use rustc_hash::FxHashMap;

use super::check::Signature;
use super::loss::Fate;
use super::outbox::Outgoing;
use super::receive::Inflow;
use crate::process::Process;

/// Which messages to a peer may skip its outbox. None may while anything waits there.
#[derive(Clone, Copy)]
pub(super) struct ShortPath {
    /// Those shorter than this many bytes.
    pub(super) below: u32,
    pub(super) route: Route,
}

impl ShortPath {
    pub(super) const CLOSED: Self = Self { below: 0, route: Route::LOCAL };
}

impl Default for ShortPath {
    fn default() -> Self {
        Self::CLOSED
    }
}

/// What is known of whether a peer exists.
#[derive(Default)]
enum Standing {
    #[default]
    Trusted,
    /// It is known only from a port's name, and may be long gone.
    Doubted,
    /// It was doubted, and could not be reached for this reason.
    Lost(Box<str>),
}

/// The order keeps the two counts of a send apart. Side by side they would be added as a vector, in three times the
/// instructions.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PeerState {
    pub(super) short_path: ShortPath,
    pub(super) messages_sent: u64,
    pub(super) messages_received: u64,
    pub(super) bytes_sent: u64,
    /// The body that the peer's next frames are the rest of.
    pub(super) inflow: Option<Inflow>,
    pub(super) outbox: VecDeque<Outgoing>,
    /// With `--check`, the types of the peer's next message.
    pub(super) signature: Option<Box<Signature>>,
    standing: Standing,
    pub(super) fate: Fate,
    /// Chosen at the first send.
    pub(super) route: Option<Route>,
    /// The peer wants every message to go by rendezvous.
    pub(super) is_throttled: bool,
    /// We have asked that of the peer.
    pub(super) is_throttling: bool,
}

pub(crate) struct Peers {
    /// The consecutive ranks of this node that this process is among. Messages to them take so little time that one
    /// more step to find their state would show.
    near: Box<[PeerState]>,
    first_near: u32,
    far: Table<PeerState>,
    /// The state of every peer that has no other.
    blank: PeerState,
    job: u64,
    job_size: usize,
    /// The processes of other jobs, in the order met, with their addresses once those are known.
    dynamic: Vec<(ProcessId, EndpointAddress)>,
    numbers: FxHashMap<ProcessId, Peer>,
}

impl Peers {
    pub(super) fn new(process: &Process) -> Self {
        let (nodes, me) = (process.nodes(), process.me().index());
        let near = nodes.runs_on(nodes.node_of(me)).find(|run| run.contains(&me)).expect("a rank is on its node");
        Self {
            first_near: near.start as u32,
            near: near.map(|_| PeerState::default()).collect(),
            far: Table::default(),
            blank: PeerState::default(),
            job: process.id().job,
            job_size: process.job_size(),
            dynamic: Vec::new(),
            numbers: FxHashMap::default(),
        }
    }

    /// The peer that stands for `process`, new if need be.
    pub(crate) fn identify(&mut self, process: ProcessId) -> Peer {
        if process.job == self.job && (process.rank as usize) < self.job_size {
            return Peer(process.rank);
        }
        *self.numbers.entry(process).or_insert_with(|| {
            self.dynamic.push((process, EndpointAddress::default()));
            Peer((self.job_size + self.dynamic.len() - 1) as u32)
        })
    }

    pub(crate) fn process(&self, peer: Peer) -> ProcessId {
        self.place_among_dynamic(peer).map_or(ProcessId { job: self.job, rank: peer.0 }, |place| self.dynamic[place].0)
    }

    fn place_among_dynamic(&self, peer: Peer) -> Option<usize> {
        peer.index().checked_sub(self.job_size)
    }

    /// Whether a peer is a process of another job.
    pub(super) fn is_dynamic(&self, peer: Peer) -> bool {
        self.place_among_dynamic(peer).is_some()
    }

    /// The address of a process of another job. The launcher has those of this job.
    pub(super) fn address(&self, peer: Peer) -> Option<&EndpointAddress> {
        self.place_among_dynamic(peer).map(|place| &self.dynamic[place].1)
    }

    /// Notes the whole address of a peer, if it is of another job.
    pub(crate) fn set_address(&mut self, peer: Peer, address: EndpointAddress) {
        if let Some(place) = self.place_among_dynamic(peer) {
            self.dynamic[place].1 = address;
        }
    }

    /// Notes a short address. One that is known already stays, so that both sides choose their route from the same.
    pub(crate) fn set_short_address(&mut self, peer: Peer, address: EndpointAddress) {
        if self.address(peer) == Some(&EndpointAddress::default()) {
            self.set_address(peer, address);
        }
    }

    /// Says whether a peer may turn out to be gone without that ending the job. One that was lost stays so.
    pub(crate) fn set_doubted(&mut self, peer: Peer, is_doubted: bool) {
        if self.loss(peer).is_none() {
            self[peer].standing = if is_doubted { Standing::Doubted } else { Standing::Trusted };
        }
    }

    /// Notes why a peer cannot be reached. False if it was not doubted.
    pub(super) fn note_loss(&mut self, peer: Peer, why: &str) -> bool {
        let is_excused = !matches!(self[peer].standing, Standing::Trusted);
        if is_excused {
            self[peer].standing = Standing::Lost(why.into());
        }
        is_excused
    }

    /// Why a doubted peer could not be reached.
    pub(crate) fn loss(&self, peer: Peer) -> Option<&str> {
        if let Standing::Lost(why) = &self[peer].standing { Some(why) } else { None }
    }

    /// The state of a peer if it has its own, for paths that must not allocate.
    #[inline(always)]
    pub(super) fn get_mut(&mut self, peer: Peer) -> Option<&mut PeerState> {
        self.near.get_mut(peer.0.wrapping_sub(self.first_near) as usize).or_else(|| self.far.get_mut(peer))
    }

    /// The peers that anything is known of, in no order.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Peer, &PeerState)> {
        (self.first_near..).map(Peer).zip(&self.near).chain(self.far.iter())
    }
}

impl Index<Peer> for Peers {
    type Output = PeerState;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &PeerState {
        self.near
            .get(peer.0.wrapping_sub(self.first_near) as usize)
            .or_else(|| self.far.get(peer))
            .unwrap_or(&self.blank)
    }
}

impl IndexMut<Peer> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut PeerState {
        self.near.get_mut(peer.0.wrapping_sub(self.first_near) as usize).unwrap_or_else(|| self.far.entry(peer))
    }
}
