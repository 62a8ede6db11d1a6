//! The protocol that verbs and libfabric share.
//!
//! Frames travel as packets, from registered send buffers into one pool of receive buffers that serves every peer, so
//! an idle peer costs no registered memory. Credits bound what one sender has in that pool; they return on packets
//! going the other way, or on one of their own. Bulk bodies are gathered straight from the caller's registration.

pub(crate) mod adapter;
mod meeting;
mod packet;
mod send;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use slab::Slab;

use self::adapter::{Adapter, Completion, Limits, Memory, Piece};
use self::packet::{Arena, HEADER, Header, PAYLOAD};
use self::send::{GROWTH, InFlight, OneSided, Queued, Transfer};
use crate::table::Table;
use crate::tcp::{Scope, Tcp};
use crate::{
    Access, Bulk, Error, Kind, Peer, ProcessId, Profile, Region, RemoteAddress, RemoteMemory, Result, Sink, Sleep,
    Span, Token, Transport,
};

/// Packets that a sender may have on their way to one receiver.
const WINDOW: u8 = 32;
/// Receive buffers. When many senders fill them all, the device makes the senders retry.
pub(crate) const RECEIVES: usize = 256;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    Offered,
    /// Our end receives, but the peer's may not yet.
    Joined,
    Ready,
    /// The peer has left or is lost. Whatever is sent to it is dropped.
    Closed,
}

#[derive(Default)]
struct Link {
    state: State,
    /// For the next packet that we send.
    header: Header,
    credits: u8,
    packets: VecDeque<Queued>,
    one_sided: VecDeque<OneSided>,
    /// We are closing, and the fence is still to be posted.
    unfenced: bool,
    /// It is on the list of links with something queued.
    listed: bool,
    /// What the peer's packets must show.
    ticket: Option<u64>,
    /// The number of the packet to deliver next.
    expected: u16,
    /// Packets that completed before their turn, as some providers allow.
    early: Vec<(Header, Vec<u8>)>,
    /// Credits to return.
    owed: u8,
}

impl Link {
    #[inline]
    fn has_queued(&self) -> bool {
        !self.packets.is_empty() || !self.one_sided.is_empty() || self.owed >= WINDOW / 2 || self.unfenced
    }

    /// Takes a packet that is in the name of this link. False if it is not the peer's.
    #[inline]
    fn receive(&mut self, header: Header, payload: &[u8], sink: &mut impl Sink) -> bool {
        let ahead = header.number.wrapping_sub(self.expected);
        if self.ticket != Some(header.ticket) || !payload.is_empty() && ahead >= WINDOW.into() {
            return false;
        }
        self.credits = self.credits.saturating_add(header.credits);
        if payload.is_empty() {
        } else if ahead > 0 {
            self.early.push((header, payload.into()));
        } else {
            self.deliver(header, payload, sink);
            while let Some(next) = self.early.iter().position(|(header, _)| header.number == self.expected) {
                let (header, payload) = self.early.swap_remove(next);
                self.deliver(header, &payload, sink);
            }
        }
        true
    }

    #[inline]
    fn deliver(&mut self, header: Header, payload: &[u8], sink: &mut impl Sink) {
        let (head, rest) = payload.split_at(header.head.into());
        for frame in [head, rest].into_iter().filter(|frame| !frame.is_empty()) {
            sink.frame(header.from(), frame);
        }
        (self.expected, self.owed) = (self.expected.wrapping_add(1), self.owed.saturating_add(1));
    }
}

#[derive(Default)]
struct Counts {
    connections: u64,
    frames: u64,
    work_requests: u64,
    inline: u64,
    credit_packets: u64,
    copied: u64,
    gathered: u64,
    one_sided: u64,
    strays: u64,
}

/// A transport over an RDMA device.
pub struct Rdma<A> {
    // Declared, and so dropped, before the buffers that it uses.
    adapter: A,
    arena: Arena,
    limits: Limits,
    side: Tcp,
    /// When to poll the side channel next; `None` is at once.
    side_due: Option<Instant>,
    side_news: Instant,
    wakeup: Epoll,
    links: Table<Link>,
    /// Every link that has come up.
    ready: Vec<Peer>,
    queued: Vec<Peer>,
    receives: Vec<Piece>,
    /// Receive buffers that the device does not have.
    unposted: Vec<u32>,
    /// Send buffers.
    spare: Vec<Piece>,
    in_flight: Slab<InFlight>,
    transfers: Slab<Transfer>,
    regions: Slab<Memory>,
    completions: Vec<Completion>,
    completed: Vec<Token>,
    failures: Vec<(Peer, String)>,
    closing: bool,
    /// Everything has arrived, and the side channel is taking leave.
    fenced: bool,
    counts: Counts,
}

impl<A: Adapter> Rdma<A> {
    pub(crate) fn new(adapter: A, me: ProcessId, scope: Scope) -> Result<Self> {
        let side = Tcp::open(me, scope)?;
        let wakeup = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(Error::system("create an epoll set"))?;
        for descriptor in adapter.descriptors().into_iter().chain(side.wakeup()) {
            wakeup.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0)).map_err(Error::system("watch a device"))?;
        }
        let mut rdma = Self {
            limits: adapter.limits(),
            adapter,
            arena: Arena::default(),
            side,
            side_due: None,
            side_news: Instant::now(),
            wakeup,
            links: Table::default(),
            ready: Vec::new(),
            queued: Vec::new(),
            receives: Vec::new(),
            unposted: Vec::new(),
            spare: Vec::new(),
            in_flight: Slab::new(),
            transfers: Slab::new(),
            regions: Slab::new(),
            completions: Vec::new(),
            completed: Vec::new(),
            failures: Vec::new(),
            closing: false,
            fenced: false,
            counts: Counts::default(),
        };
        rdma.receives = rdma.arena.grow(&mut rdma.adapter, rdma.limits.receives)?;
        rdma.spare = rdma.arena.grow(&mut rdma.adapter, GROWTH)?;
        rdma.unposted.extend(0..rdma.receives.len() as u32);
        rdma.post_receives()?;
        Ok(rdma)
    }

    pub(crate) fn adapter(&self) -> &A {
        &self.adapter
    }

    fn post_receives(&mut self) -> Result<()> {
        while let Some(&buffer) = self.unposted.last()
            && self.adapter.post_receive(buffer, self.receives[buffer as usize])?
        {
            self.unposted.pop();
        }
        Ok(())
    }

    fn complete(&mut self, completion: Completion, sink: &mut impl Sink) {
        match completion {
            Completion::Received { buffer, len } => {
                let span = self.receives[buffer as usize].span.part(0, len);
                // SAFETY: the device has written these bytes, and does not have the buffer again until it is posted.
                let packet = unsafe { std::slice::from_raw_parts(span.start(), len) };
                let accepted = Header::decode(packet).filter(|&(header, payload)| {
                    self.links.get_mut(header.from()).is_some_and(|link| link.receive(header, payload, sink))
                });
                self.unposted.push(buffer);
                match accepted {
                    Some((header, _)) if self.links[header.from()].has_queued() => self.push(header.from()),
                    Some(_) => {}
                    None => self.counts.strays += 1,
                }
            }
            Completion::Done { id } => _ = self.retire(id),
            Completion::Failed { id, peer, why } => {
                let peer = id.and_then(|id| self.retire(id)).or(peer);
                // The first failure on a link is the cause of the others.
                if let Some(peer) = peer.filter(|peer| self.failures.iter().all(|(known, _)| known != peer)) {
                    self.failures.push((peer, why));
                }
            }
        }
    }

    fn flush_all(&mut self) -> bool {
        let (mut queued, mut moved) = (std::mem::take(&mut self.queued), false);
        queued.retain(|&peer| {
            moved |= self.flush(peer);
            let link = &mut self.links[peer];
            link.listed = link.has_queued();
            link.listed
        });
        self.queued = queued;
        moved
    }

    fn has_work_in_flight(&self) -> bool {
        self.in_flight.iter().any(|(_, work)| self.links[work.peer].state != State::Closed)
    }

    /// Starts a transfer of `span`, which is inside `region`.
    fn begin(&mut self, span: Span, region: Region, token: Token) -> (Piece, usize) {
        let whole = self.regions[region.0 as usize].whole;
        assert!(whole.span.contains(span) && !span.is_empty());
        (Piece { span, ..whole }, self.transfers.insert(Transfer { token, unfinished: span.len() }))
    }

    fn access(&mut self, peer: Peer, access: OneSided) {
        self.counts.one_sided += access.local.span.len() as u64;
        self.links[peer].one_sided.push_back(access);
        self.push(peer);
    }

    /// Lets `fill` write the `len` bytes after the header.
    #[inline]
    fn fill(&mut self, buffer: Piece, len: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: a spare buffer is ours alone, and mapped memory is initialised.
        fill(unsafe { std::slice::from_raw_parts_mut(buffer.span.part(HEADER, len).start(), len) });
        self.counts.frames += 1;
        self.counts.copied += len as u64;
    }
}

impl<A: Adapter> Transport for Rdma<A> {
    fn kind(&self) -> Kind {
        A::KIND
    }

    fn profile(&self) -> Profile {
        Profile { eager_limit: 16 << 10, bulk: if self.limits.gathers { Bulk::Registered } else { Bulk::Never } }
    }

    fn address(&self) -> Vec<u8> {
        self.side.address()
    }

    fn connect(&mut self, peer: Peer, process: ProcessId, address: &[u8]) -> Result<()> {
        self.links.entry(peer);
        self.side.connect(peer, process, address)
    }

    #[inline]
    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let (Some(buffer), len) = (self.admit(to), wanted.min(PAYLOAD)) else { return false };
        self.fill(buffer, len, fill);
        self.send(to, Queued { buffer: Some(buffer), len, body: None });
        true
    }

    fn send_bulk(&mut self, to: Peer, head: &[u8], body: Span, region: Option<Region>, token: Token) -> bool {
        let Some(buffer) = self.admit(to) else { return false };
        self.fill(buffer, head.len(), |slot| slot.copy_from_slice(head));
        self.counts.gathered += body.len() as u64;
        let body = Some(self.begin(body, region.expect("a bulk body is registered"), token));
        self.send(to, Queued { buffer: Some(buffer), len: head.len(), body });
        true
    }

    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        self.adapter.poll(&mut self.completions)?;
        let mut completions = std::mem::take(&mut self.completions);
        let mut moved = !completions.is_empty();
        completions.drain(..).for_each(|completion| self.complete(completion, sink));
        self.completions = completions;
        self.post_receives()?;
        moved |= self.attend(sink)?;
        moved |= !self.queued.is_empty() && self.flush_all();
        for token in self.completed.drain(..) {
            sink.completed(token);
            moved = true;
        }
        if self.closing && !self.fenced && self.queued.is_empty() && !self.has_work_in_flight() {
            self.fenced = true;
            self.side.close();
        }
        Ok(moved)
    }

    fn holds_back(&self) -> bool {
        !self.queued.is_empty()
            || self.closing && !self.fenced
            || self.side.holds_back()
            || self.limits.needs_polling && self.has_work_in_flight()
    }

    fn arm(&mut self, sleep: Sleep) -> bool {
        self.side_due = None;
        let waiting = !self.queued.is_empty() || !self.unposted.is_empty() || self.has_work_in_flight();
        let armed = !self.closing && self.side.arm(sleep) && self.adapter.arm(waiting);
        // What completed before the device was armed wakes nobody.
        let quiet = armed && self.adapter.poll(&mut self.completions).is_ok() && self.completions.is_empty();
        quiet && self.completed.is_empty() && self.failures.is_empty() && !self.flush_all()
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.wakeup.0.as_fd())
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let counts = &self.counts;
        vec![
            ("connections", counts.connections),
            ("frames", counts.frames),
            ("work requests", counts.work_requests),
            ("inline", counts.inline),
            ("credit packets", counts.credit_packets),
            ("bytes copied", counts.copied),
            ("bytes sent in place", counts.gathered),
            ("bytes by RDMA", counts.one_sided),
            ("bytes of buffers", self.arena.len() as u64),
            ("strays dropped", counts.strays),
        ]
    }

    fn close(&mut self) {
        self.closing = true;
        for peer in [&self.ready[..], &self.queued].concat() {
            self.links[peer].unfenced = true;
        }
        self.ready.clone().into_iter().for_each(|peer| self.push(peer));
    }
}

impl<A: Adapter> RemoteMemory for Rdma<A> {
    fn register(&mut self, span: Span, access: Access) -> Result<Region> {
        Ok(Region(self.regions.insert(self.adapter.register(span, Some(access))?) as u64))
    }

    fn deregister(&mut self, region: Region) {
        self.adapter.deregister(self.regions.remove(region.0 as usize));
    }

    fn expose(&self, region: Region, start: *const u8) -> RemoteAddress {
        let memory = &self.regions[region.0 as usize];
        memory.remote.offset(start.addr() - memory.whole.span.start().addr())
    }

    fn get(&mut self, from: Peer, remote: RemoteAddress, local: Span, region: Region, token: Token) {
        let (local, transfer) = self.begin(local, region, token);
        self.access(from, OneSided { local, remote, is_write: false, transfer });
    }

    fn put(&mut self, to: Peer, remote: RemoteAddress, local: Span, region: Region, token: Token) {
        let (local, transfer) = self.begin(local, region, token);
        self.access(to, OneSided { local, remote, is_write: true, transfer });
    }
}

/// For `cargo fuzz`: packets, each after its length, reach the sink only with the link's ticket.
#[cfg(fuzzing)]
pub fn fuzz_packets(mut bytes: &[u8]) {
    let (mut link, mut sink) = (Link { ticket: Some(0), ..Link::default() }, crate::tcp::fuzz::Recorder::default());
    while let Some((packet, rest)) = bytes.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into())) {
        if let Some((header, payload)) = Header::decode(packet) {
            let before = sink.bytes.len();
            assert_eq!(header.encode(), packet[..HEADER]);
            assert!(link.receive(header, payload, &mut sink) && header.ticket == 0 || sink.bytes.len() == before);
        }
        bytes = rest;
    }
}
