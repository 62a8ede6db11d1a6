//! The protocol that verbs and libfabric share.
//!
//! A rank has a few *rails*, each one port of an adapter. It has a *link* to each peer that it talks to, and a link has
//! *paths*: connections between a rail at each end. Frames travel as numbered packets over one of the link's paths,
//! into a pool of receive buffers that serves every peer of that rail. Credit bounds what one sender has in the pool,
//! and the pool grows with the credit given out. Reads and writes use all of a link's paths.
//!
//! Everything that is sent is kept until the peer's adapter has acknowledged it, so any of it can be sent again by
//! another path, or over the TCP side channel.
//!
//! # Rules
//!
//! 1. A buffer of the transport's own has one user at a time: the device from its posting to its completion, and
//!    otherwise the code that has taken it off a list.
//! 2. The caller lends a body, or the local side of a get or a put, until every share of it is settled and its token
//!    completes.
//! 3. Registered memory is valid until it is deregistered.

pub(crate) mod adapter;
mod buffers;
mod failover;
mod link;
mod note;
mod one_sided;
mod packet;
mod rail;
mod receive;
mod regions;
mod send;
mod setup;
mod side;
mod work;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};

use self::adapter::{Adapter, Limits, lockable};
use self::buffers::{Buffers, SMALL};
use self::link::{Link, PathHandle, State};
use self::note::Note;
#[cfg(fuzzing)]
pub use self::note::fuzz_note;
#[cfg(fuzzing)]
pub use self::packet::fuzz_packets;
use self::packet::{BUFFER, PAYLOAD};
use self::rail::Rail;
use self::regions::Regions;
use self::work::{Job, Jobs, Transfers};
use crate::table::Table;
use crate::tcp::{self, Scope, Tcp};
use crate::{
    Bulk, Capabilities, Detour, Error, Kind, Pace, Peer, ProcessId, Region, RemoteMemory, Result, Sink, Sleep, Span,
    Token, Transport,
};

/// The most ports that a rank opens.
pub(crate) const MAX_RAILS: usize = 4;

/// The most memory for registered send buffers. It is for fewer packets than any device can have under way.
const MOST_SEND_BYTES: usize = 16 << 20;

/// How long closing waits for a peer's adapter to acknowledge the last packets, before it takes leave all the same. It
/// waits twice the link timeout more, for a provider over TCP to find that its link is back.
const FENCE_PATIENCE: Duration = Duration::from_secs(20);

/// The thresholds and budgets of a transport over RDMA.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// See [`Capabilities::eager_limit`].
    pub eager_limit: usize,
    /// The most paths that one transfer is striped over.
    pub rails: usize,
    /// The shortest transfer that is striped.
    pub stripe_from: usize,
    /// The most connections that a rank has.
    pub connections: usize,
    /// The most bytes of receive buffers on each rail.
    pub receive_bytes: usize,
    /// Whether a pair that no path connects may talk over its side channel. Otherwise the peer is lost.
    pub may_use_tcp: bool,
    /// The options of the side channel. Their timeout holds for the whole link.
    pub side: tcp::Options,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            eager_limit: 16 << 10,
            rails: 2,
            stripe_from: 128 << 10,
            connections: 4096,
            receive_bytes: 32 << 20,
            may_use_tcp: true,
            side: tcp::Options::default(),
        }
    }
}

impl Tuning {
    /// The most receive buffers on a rail. They get a quarter of the memory that can be locked.
    pub(crate) fn receives(&self) -> usize {
        (self.receive_bytes.min(lockable().unwrap_or(usize::MAX) / 4) / BUFFER).max(rail::FIRST_RECEIVES)
    }
}

/// The first [`MAX_RAILS`] of the `attempts` that succeed, or else the first error. There is at least one attempt.
pub(crate) fn open_rails<A>(attempts: impl Iterator<Item = Result<A>>) -> Result<Vec<A>> {
    let mut failure = None;
    let opened = attempts.filter_map(|attempt| attempt.map_err(|error| _ = failure.get_or_insert(error)).ok());
    let adapters: Vec<A> = opened.take(MAX_RAILS).collect();
    failure.filter(|_| adapters.is_empty()).map_or(Ok(adapters), Err)
}

/// The counters that every packet adds to are kept apart. Side by side, the compiler would read two with one load,
/// which then waits for the stores that post the packet.
#[derive(Default)]
#[repr(C)]
struct Counts {
    frames: u64,
    connections: u64,
    work_requests: u64,
    failures: u64,
    inline: u64,
    credit_packets: u64,
    copied: u64,
    notes: u64,
    gathered: u64,
    one_sided: u64,
    detoured: u64,
    strays: u64,
}

impl Counts {
    /// Grows with everything that leaves.
    fn departures(&self) -> u64 {
        self.work_requests + self.notes
    }
}

/// A transport over the ports of RDMA devices.
pub struct Rdma<A> {
    // Declared, and so dropped, before the buffers that they use.
    rails: Vec<Rail<A>>,
    buffers: Buffers,
    regions: Regions,
    me: ProcessId,
    /// What every rail can do.
    limits: Limits,
    tuning: Tuning,
    /// The limit on locked memory.
    lockable: usize,
    links: Table<Link>,
    /// The peers that we have greeted.
    known: Vec<Peer>,
    /// The links with something queued.
    queued: Vec<Peer>,
    /// The links with paths to bring up or to free.
    unsettled: Vec<Peer>,
    /// The peers that have left, and whose last packets are still to come.
    departed: Vec<Peer>,
    channels: usize,
    in_flight: Jobs,
    transfers: Transfers,
    side: Tcp,
    /// Paces the polls of the side channel and of asynchronous events.
    pace: Pace,
    side_news: Instant,
    wakeup: Epoll,
    failures: Vec<PathHandle>,
    warnings: Vec<(Detour, String)>,
    lost: VecDeque<Error>,
    closing: bool,
    closing_since: Instant,
    /// Everything has arrived, and the side channel is taking leave.
    fenced: bool,
    counts: Counts,
}

impl<A: Adapter> Rdma<A> {
    /// Takes from one to [`MAX_RAILS`] adapters, best first.
    pub(crate) fn new(adapters: Vec<A>, me: ProcessId, scope: Scope, tuning: Tuning) -> Result<Self> {
        let side = Tcp::with_options(me, scope, tuning.side.clone())?;
        let wakeup = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map_err(Error::system("create an epoll set"))?;
        for descriptor in adapters.iter().flat_map(A::descriptors).chain(side.wakeup()) {
            wakeup.add(descriptor, EpollEvent::new(EpollFlags::EPOLLIN, 0)).map_err(Error::system("watch a device"))?;
        }
        let first = adapters[0].limits();
        let limits = adapters.iter().map(A::limits).fold(first, |all, one| Limits {
            inline: all.inline.min(one.inline).min(SMALL),
            transfer: all.transfer.min(one.transfer),
            gathers: all.gathers && one.gathers,
            ..all
        });
        let lockable = lockable().unwrap_or(usize::MAX);
        let mut rdma = Self {
            rails: adapters.into_iter().map(Rail::new).collect(),
            buffers: Buffers::new((lockable / 8).min(MOST_SEND_BYTES)),
            regions: Regions::default(),
            me,
            limits,
            tuning,
            lockable,
            links: Table::default(),
            known: Vec::new(),
            queued: Vec::new(),
            unsettled: Vec::new(),
            departed: Vec::new(),
            channels: 0,
            in_flight: Jobs::default(),
            transfers: Transfers::default(),
            side,
            pace: Pace::default(),
            side_news: Instant::now(),
            wakeup,
            failures: Vec::new(),
            warnings: Vec::new(),
            lost: VecDeque::new(),
            closing: false,
            closing_since: Instant::now(),
            fenced: false,
            counts: Counts::default(),
        };
        rdma.rails[0].start()?;
        rdma.grow_buffers(0)?;
        Ok(rdma)
    }

    pub(crate) fn adapters(&self) -> impl Iterator<Item = &A> {
        self.rails.iter().map(|rail| &rail.adapter)
    }

    /// Whether a peer that is still there has yet to acknowledge something that it needs.
    fn has_work_in_flight(&self) -> bool {
        self.in_flight
            .iter()
            .any(|(_, it)| !matches!(it.job, Job::Probe(_)) && self.links[it.peer].state != State::Closed)
    }

    /// The rest of a poll, when there is more to do than to take completions.
    #[inline(never)]
    fn see_to_links(&mut self, is_due: bool, sink: &mut impl Sink) -> Result<bool> {
        let moved = (is_due && self.attend(sink)?) | self.flush_all();
        if self.closing && !self.fenced {
            self.leave_if_fenced();
        }
        Ok(moved)
    }

    /// Has the side channel take leave, once every packet has been acknowledged or patience has run out.
    fn leave_if_fenced(&mut self) {
        if self.queued.is_empty() && !self.has_work_in_flight() {
            for peer in self.known.clone() {
                if self.links[peer].state == State::Open {
                    self.tell(peer, &Note::Leave { end: self.links[peer].header.number });
                }
            }
        } else if self.closing_since.elapsed() <= FENCE_PATIENCE + 2 * self.tuning.side.link_timeout {
            return;
        }
        self.fenced = true;
        self.side.close();
        self.pace.hasten();
    }
}

impl<A: Adapter> Transport for Rdma<A> {
    fn kind(&self) -> Kind {
        A::KIND
    }

    #[inline]
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            eager_limit: self.tuning.eager_limit,
            bulk: if self.limits.gathers { Bulk::Registered } else { Bulk::Never },
            whole_frame: PAYLOAD,
            short_frame: PAYLOAD,
            poll_cost: self.limits.poll_cost,
            needs_polling: self.limits.needs_polling,
        }
    }

    fn address(&self) -> Vec<u8> {
        self.side.address()
    }

    fn connect(&mut self, peer: Peer, process: ProcessId, address: &[u8]) -> Result<()> {
        self.links.entry(peer);
        self.side.connect(peer, process, address)
    }

    #[inline(always)]
    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.send_frame(to, wanted.min(PAYLOAD), fill)
    }

    #[inline]
    fn receive_from<R>(&mut self, from: Peer, looks: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        self.watch(from, looks / self.limits.poll_cost, take)
    }

    fn send_bulk(&mut self, to: Peer, head: &[u8], body: Span, region: Option<Region>, token: Token) -> bool {
        self.send_body(to, head, body, region.expect("a bulk body is registered"), token)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut moved = false;
        for rail in 0..self.rails.len() as u8 {
            moved |= self.poll_rail(rail, sink);
        }
        let is_due = self.pace.is_due(moved);
        if is_due || self.closing || !self.queued.is_empty() {
            moved |= self.see_to_links(is_due, sink)?;
        }
        while let Some(token) = self.transfers.completed.pop_front() {
            sink.completed(token);
            moved = true;
        }
        Ok(moved)
    }

    #[inline(always)]
    fn holds_back(&self) -> bool {
        if self.closing {
            return !self.fenced || self.side.holds_back();
        }
        self.queued.iter().any(|&peer| self.links[peer].holds_back())
            || !self.unsettled.is_empty()
            || self.side.holds_back()
            || self.limits.needs_polling && self.has_work_in_flight()
    }

    fn is_delivering(&self) -> bool {
        // Only some inline sends ask for a completion, so a packet that has had none may well have arrived.
        let has_transfer = self.in_flight.iter().any(|(_, it)| matches!(it.job, Job::OneSided(_)));
        self.holds_back() || !self.queued.is_empty() || has_transfer || self.side.is_delivering()
    }

    fn arm(&mut self, sleep: Sleep) -> bool {
        self.pace.hasten();
        // No descriptor tells when a probe is overdue. An adapter that needs polling bounds its sleeps itself.
        let has_deadline = !self.unsettled.is_empty() && !self.limits.needs_polling;
        if self.closing || has_deadline || !self.side.arm(sleep) {
            return false;
        }
        let waiting = !self.queued.is_empty() || !self.unsettled.is_empty() || self.has_work_in_flight();
        let is_quiet = self.rails.iter_mut().filter(|rail| rail.is_started()).all(|rail| {
            rail.post_receives();
            let armed = rail.adapter.arm(waiting || !rail.unposted.is_empty());
            // What completed before the device was armed wakes nobody.
            armed && !rail.has_completions() && rail.error.is_none()
        });
        is_quiet
            && !self.flush_all()
            && self.rails.iter().all(|rail| rail.completions.is_empty())
            && self.transfers.completed.is_empty()
            && self.failures.is_empty()
            && self.lost.is_empty()
    }

    fn disarm(&mut self) {
        self.side.disarm();
        self.pace.hasten();
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.wakeup.0.as_fd())
    }

    #[inline]
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        Some(self)
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let (counts, receives) = (&self.counts, self.rails.iter().map(Rail::bytes_of_buffers).sum::<usize>());
        vec![
            ("connections", counts.connections),
            ("failed connections", counts.failures),
            ("frames", counts.frames),
            ("work requests", counts.work_requests),
            ("inline", counts.inline),
            ("credit packets", counts.credit_packets),
            ("bytes copied", counts.copied),
            ("bytes sent in place", counts.gathered),
            ("bytes by RDMA", counts.one_sided),
            ("bytes over TCP", counts.detoured),
            ("bytes of buffers", (receives + self.buffers.registered_bytes()) as u64),
            ("strays dropped", counts.strays),
        ]
    }

    fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        self.hear_last_notes(peer, sink);
        for rail in 0..self.rails.len() as u8 {
            while self.poll_rail(rail, sink) {}
        }
        self.end_link(peer);
        self.forfeit_in_flight(peer);
        self.reap(peer, sink);
        self.transfers.completed.drain(..).for_each(|token| sink.completed(token));
    }

    fn close(&mut self) {
        (self.closing, self.closing_since) = (true, Instant::now());
        for peer in self.known.clone() {
            self.links[peer].unfenced = true;
            self.push(peer);
        }
    }
}
