//! A simulated cluster that tells time, for comparing algorithms on thousands of ranks.
//!
//! One thread runs all ranks, in the order of their clocks. A rank's clock advances by what it sends, receives and
//! [spends](Cluster::spend), and while it waits. A frame between nodes queues for its sender's link and then for its
//! receiver's, which all ranks of those nodes share. Switches never block, and connections exist from the start.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use super::Sim;
use crate::{Bulk, Capabilities, Kind, Peer, ProcessId, Result, Sink, Sleep, Transport};

/// The longest frame.
const SLOT: usize = 8 << 10;

/// What things take, in picoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// A frame's way between two nodes.
    pub latency: u64,
    /// Its way within a node.
    pub node_latency: u64,
    /// A byte on a node's link, in each direction.
    pub link_byte: u64,
    /// A rank's work for a frame that it sends or receives.
    pub frame: u64,
    /// Its work for each byte of that.
    pub copy_byte: u64,
}

impl Costs {
    /// The latency and the bandwidth of the model adapter, which is HDR InfiniBand, and a core that copies 10 GB/s.
    pub const HDR: Self =
        Self { latency: 700_000, node_latency: 200_000, link_byte: 41, frame: 100_000, copy_byte: 100 };
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Frame {
    from: u32,
    to: u32,
    bytes: Box<[u8]>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// The frame has been written.
    Sent(Frame),
    /// Its first byte is at the receiver's link.
    Approaching(Frame),
    Arrived(Frame),
    /// The rank has frames, and is free to take them.
    Ready(u32),
}

#[derive(Default)]
struct Rank {
    node: usize,
    clock: u64,
    inbox: VecDeque<Frame>,
    is_ready: bool,
    /// A bit for each rank on another node that it has sent to or received from.
    partners: Vec<u64>,
}

/// When each direction of a node's link is next free.
#[derive(Clone, Copy, Default)]
struct Link {
    outward: u64,
    inward: u64,
}

struct State {
    costs: Costs,
    ranks: Vec<Rank>,
    links: Vec<Link>,
    /// By time, and then in the order in which they were made.
    events: BinaryHeap<Reverse<(u64, u64, Event)>>,
    serial: u64,
    /// The rank that runs.
    current: usize,
    /// Frames sent, and frames received.
    moves: u64,
    /// The bytes of the frames between those two.
    in_flight: usize,
}

impl State {
    fn schedule(&mut self, time: u64, event: Event) {
        self.serial += 1;
        self.events.push(Reverse((time, self.serial, event)));
    }

    /// Charges a rank for a frame, and gives its clock.
    fn handle(&mut self, rank: u32, len: usize) -> u64 {
        self.moves += 1;
        let clock = &mut self.ranks[rank as usize].clock;
        *clock += self.costs.frame + len as u64 * self.costs.copy_byte;
        *clock
    }

    fn note_partner(&mut self, rank: u32, partner: u32) {
        let words = self.ranks.len().div_ceil(64);
        let partners = &mut self.ranks[rank as usize].partners;
        partners.resize(words, 0);
        partners[partner as usize / 64] |= 1 << (partner % 64);
    }

    /// Lets an event happen, and gives the rank if that is now to run.
    fn apply(&mut self, now: u64, event: Event) -> Option<usize> {
        let node_of = |rank: u32| self.ranks[rank as usize].node;
        let on_link = |frame: &Frame| frame.bytes.len() as u64 * self.costs.link_byte;
        match event {
            Event::Sent(frame) if node_of(frame.from) == node_of(frame.to) => {
                self.schedule(now + self.costs.node_latency, Event::Arrived(frame));
            }
            Event::Sent(frame) => {
                let link = &mut self.links[node_of(frame.from)];
                let start = now.max(link.outward);
                link.outward = start + on_link(&frame);
                self.note_partner(frame.from, frame.to);
                self.note_partner(frame.to, frame.from);
                self.schedule(start + self.costs.latency, Event::Approaching(frame));
            }
            Event::Approaching(frame) => {
                let link = &mut self.links[node_of(frame.to)];
                link.inward = now.max(link.inward) + on_link(&frame);
                let end = link.inward;
                self.schedule(end, Event::Arrived(frame));
            }
            Event::Arrived(frame) => {
                let (to, rank) = (frame.to, &mut self.ranks[frame.to as usize]);
                rank.inbox.push_back(frame);
                if !std::mem::replace(&mut rank.is_ready, true) {
                    let free = now.max(rank.clock);
                    self.schedule(free, Event::Ready(to));
                }
            }
            Event::Ready(index) => {
                let rank = &mut self.ranks[index as usize];
                (rank.clock, rank.is_ready) = (now.max(rank.clock), false);
                return Some(index as usize);
            }
        }
        None
    }
}

/// The ranks, their nodes and the network. The clones are one cluster.
#[derive(Clone)]
pub struct Cluster(Arc<Mutex<State>>);

impl Cluster {
    /// Takes the node of each rank. They are all ready to run, at time 0.
    pub fn new(nodes: impl Iterator<Item = usize>, costs: Costs) -> Self {
        let ranks: Vec<_> = nodes.map(|node| Rank { node, is_ready: true, ..Rank::default() }).collect();
        let links = vec![Link::default(); ranks.iter().map(|rank| rank.node + 1).max().unwrap_or(0)];
        let events = (0..ranks.len() as u32).map(|rank| Reverse((0, 0, Event::Ready(rank)))).collect();
        Self(Arc::new(Mutex::new(State { costs, ranks, links, events, serial: 0, current: 0, moves: 0, in_flight: 0 })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the simulation")
    }

    /// The transport of a rank.
    pub fn endpoint(&self, rank: u32) -> Endpoint {
        Endpoint { cluster: self.clone(), me: rank }
    }

    /// Lets time pass until a rank has something to do. The caller polls that rank until nothing [moves](Self::moves).
    pub fn next_rank(&self) -> Option<usize> {
        let mut state = self.state();
        loop {
            let Reverse((time, _, event)) = state.events.pop()?;
            if let Some(rank) = state.apply(time, event) {
                state.current = rank;
                return Some(rank);
            }
        }
    }

    /// The rank that runs computes for so many picoseconds.
    pub fn spend(&self, time: u64) {
        let State { ranks, current, .. } = &mut *self.state();
        ranks[*current].clock += time;
    }

    /// A rank's time, in picoseconds.
    pub fn clock(&self, rank: usize) -> u64 {
        self.state().ranks[rank].clock
    }

    /// The ranks on other nodes that a rank has sent to or received from.
    pub fn connections(&self, rank: usize) -> usize {
        self.state().ranks[rank].partners.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// A count that grows whenever a rank sends or receives.
    pub fn moves(&self) -> u64 {
        self.state().moves
    }

    /// The part of the cluster's own heap that changes while a rank runs.
    pub fn heap_bytes(&self) -> usize {
        let state = self.state();
        state.in_flight + state.events.capacity() * size_of::<(u64, u64, Event)>()
    }
}

/// One rank's transport. Its peers are the ranks of the same numbers.
pub struct Endpoint {
    cluster: Cluster,
    me: u32,
}

impl Transport for Endpoint {
    fn kind(&self) -> Kind {
        Kind::Simulated
    }

    fn capabilities(&self) -> Capabilities {
        let (eager_limit, bulk) = (2 * SLOT, Bulk::Never);
        Capabilities { eager_limit, bulk, whole_frame: SLOT, short_frame: SLOT, poll_cost: 1, needs_polling: false }
    }

    fn address(&self) -> Vec<u8> {
        Sim::address(self.me)
    }

    fn connect(&mut self, peer: Peer, process: ProcessId, _: &[u8]) -> Result<()> {
        assert_eq!(peer.0, process.rank, "the cluster runs one job");
        Ok(())
    }

    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let mut bytes = vec![0; wanted.min(SLOT)].into_boxed_slice();
        fill(&mut bytes);
        let mut state = self.cluster.state();
        state.in_flight += bytes.len();
        let written = state.handle(self.me, bytes.len());
        state.schedule(written, Event::Sent(Frame { from: self.me, to: to.0, bytes }));
        true
    }

    /// One frame at a time, so that a rank passes on what it has before it takes more.
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut state = self.cluster.state();
        let Some(Frame { from, bytes, .. }) = state.ranks[self.me as usize].inbox.pop_front() else { return Ok(false) };
        state.in_flight -= bytes.len();
        state.handle(self.me, bytes.len());
        drop(state);
        sink.frame(Peer(from), &bytes);
        Ok(true)
    }

    fn arm(&mut self, _: Sleep) -> bool {
        false
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
