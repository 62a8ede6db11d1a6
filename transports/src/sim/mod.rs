//! A simulated network, for testing protocols at any number of ranks.
//!
//! Each rank has a thread, but only one runs at a time, and they change over only inside a poll or a pause. A seed
//! makes every choice: who runs, what is delivered, how short a slot is. So a run can be repeated exactly. A rank must
//! never wait for another except by polling or through its [`Turns`].

mod death;
mod memory;
pub mod timed;
mod world;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use self::world::{Aborted, Item, State, World};
use crate::{
    Bulk, Capabilities, Error, Kind, MIN_SLOT, Peer, ProcessId, Region, RemoteMemory, Result, Sink, Sleep, Span, Token,
    Transport,
};

/// How the network behaves.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// What the endpoints report.
    pub capabilities: Capabilities,
    /// The longest frame, at least [`MIN_SLOT`].
    pub slot: usize,
    /// Frames on their way over one link, past which sends are refused.
    pub window: usize,
    /// Whether deliveries are put off, slots cut short and ranks interrupted at random.
    pub jitter: bool,
    /// Whether everything takes the same time on its way: nothing arrives until every rank has done all that it can.
    /// There is then no `window`.
    pub lockstep: bool,
    /// Whether there is [`RemoteMemory`]. [`Bulk::Registered`] needs it.
    pub remote_memory: bool,
    /// The bytes that a rank can have registered.
    pub lockable: usize,
    /// The link that carries the job's frame of this number fails instead.
    pub failing_frame: Option<u64>,
}

impl Default for Config {
    /// A calm network that carries frames only.
    fn default() -> Self {
        Self {
            capabilities: Capabilities {
                eager_limit: 8 << 10,
                bulk: Bulk::Never,
                whole_frame: MIN_SLOT,
                short_frame: MIN_SLOT,
                poll_cost: Capabilities::SYSTEM_CALL,
                needs_polling: false,
            },
            slot: 8 << 10,
            window: 64,
            jitter: false,
            lockstep: false,
            remote_memory: false,
            lockable: usize::MAX,
            failing_frame: None,
        }
    }
}

impl Config {
    /// An awkward network, different for each seed, whose links do not fail.
    pub fn seeded(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        let bulk = [Bulk::Never, Bulk::Registered, Bulk::From(1 << random.u8(..12))][random.usize(..3)];
        Self {
            capabilities: Capabilities {
                eager_limit: 256 << random.u8(..8),
                bulk,
                whole_frame: MIN_SLOT,
                short_frame: MIN_SLOT,
                poll_cost: Capabilities::SYSTEM_CALL,
                needs_polling: false,
            },
            slot: MIN_SLOT << random.u8(..8),
            window: 1 << random.u8(..6),
            jitter: true,
            remote_memory: bulk == Bulk::Registered || random.bool(),
            ..Self::default()
        }
    }
}

/// Runs simulations.
pub struct Sim;

impl Sim {
    /// The job that the ranks belong to.
    pub const JOB: u64 = 1;

    /// Runs `rank` for each of `ranks` endpoints, and returns the results of those that have not died, in order.
    ///
    /// Panics if a rank does, or if all of them wait for something that will not come.
    pub fn run<T: Send>(seed: u64, ranks: usize, config: Config, rank: impl Fn(Endpoint) -> T + Sync) -> Vec<T> {
        let world = Arc::new(World::new(seed, ranks, config));
        let live = |me: usize| {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                drop(world.await_turn(world.lock(), me));
                rank(Endpoint {
                    world: Arc::clone(&world),
                    me,
                    ranks: BTreeMap::new(),
                    peers: BTreeMap::new(),
                    closed: false,
                    mourner: None,
                })
            }));
            world.finish(me, outcome.is_err());
            outcome
        };
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..ranks).map(|me| scope.spawn(move || live(me))).collect();
            threads.into_iter().map(|thread| thread.join().and_then(|outcome| outcome)).collect()
        });
        let settle = |outcome: std::thread::Result<T>| match outcome {
            Err(panic) if !panic.is::<Aborted>() => resume_unwind(panic),
            other => other.ok(),
        };
        outcomes.into_iter().filter_map(settle).collect()
    }

    /// The address of a rank's endpoint, so that no exchange is needed.
    pub fn address(rank: u32) -> Vec<u8> {
        rank.to_le_bytes().into()
    }
}

/// Lets other ranks run while one receives nothing.
pub struct Turns {
    world: Arc<World>,
    me: usize,
}

impl Turns {
    /// Lets other ranks run for a while, as a rank that computes does.
    pub fn pause(&self) {
        drop(self.world.step(self.world.lock(), self.me));
        self.idle();
    }

    fn idle(&self) {
        let mut state = self.world.lock();
        state.idle_polls += 1;
        drop(self.world.take_turns(state, self.me));
    }

    /// Lets other ranks run until the armed endpoint has news, or something outside the network `is_waking` the rank.
    pub fn sleep(&self, is_waking: impl Fn() -> bool) {
        drop(self.world.step(self.world.lock(), self.me));
        while !self.world.lock().ranks[self.me].has_news {
            if is_waking() {
                self.world.lock().idle_polls = 0;
                return;
            }
            self.idle();
        }
    }
}

/// One rank's transport. Its counters are `connections`, `frames` sent, and `rounds`: the longest chain of frames, each
/// sent after the one before had arrived, that has reached it.
pub struct Endpoint {
    world: Arc<World>,
    me: usize,
    /// The rank of each connected peer.
    ranks: BTreeMap<Peer, usize>,
    peers: BTreeMap<usize, Peer>,
    closed: bool,
    mourner: Option<death::Mourner>,
}

impl Endpoint {
    /// Its own name.
    pub fn process(&self) -> ProcessId {
        ProcessId { job: Sim::JOB, rank: self.me as u32 }
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.world.size()
    }

    /// The means to let other ranks run, which stays with the caller when it gives the endpoint away.
    pub fn turns(&self) -> Turns {
        Turns { world: Arc::clone(&self.world), me: self.me }
    }

    fn rank_of(&self, peer: Peer) -> usize {
        *self.ranks.get(&peer).expect("a peer is connected before it is used")
    }

    /// Sends a frame of `len` bytes, and then a body if there is one.
    fn send(&self, to: Peer, len: usize, fill: impl FnOnce(&mut [u8]), body: Option<Item>) -> bool {
        let (me, to, config) = (self.me, self.rank_of(to), &self.world.config);
        let mut state = self.world.step(self.world.lock(), me);
        if state.ranks[to].inbox.get(&me).is_some_and(|queue| queue.len() >= config.window) {
            return false;
        }
        let mut frame = vec![0xa5; len];
        fill(&mut frame);
        state.ranks[me].frames += 1;
        state.ranks[me].partners.insert(to);
        state.ranks[to].partners.insert(me);
        let pair = (me.min(to), me.max(to));
        if config.failing_frame == Some(state.frames) {
            state.severed.insert(pair);
            state.post(me, to, Item::Broken("the simulated link failed"));
            state.post(to, me, Item::Broken("the simulated link failed"));
        }
        state.frames += 1;
        if !state.severed.contains(&pair) {
            let round = state.ranks[me].rounds + 1;
            state.post(me, to, Item::Frame(frame, round));
            if let Some(body) = body {
                state.ranks[me].lent += 1;
                state.post(me, to, body);
            }
        }
        true
    }

    /// Delivers the next item from a rank, or a piece of it.
    fn deliver(&self, state: &mut State, sender: usize, from: Peer, sink: &mut impl Sink) -> Result<()> {
        let queue = state.ranks[self.me].inbox.get_mut(&sender).expect("the sender has sent something");
        let mut item = queue.pop_front().expect("no queue is empty");
        let mut finished = None;
        if let Item::Body(body, token) = &mut item {
            let piece = body.part(0, if state.random.bool() { body.len() } else { state.random.usize(1..=body.len()) });
            let len = land(piece, from, sink, state.random.u8(..4) > 0);
            if len < body.len() {
                queue.push_front(Item::Body(body.part(len, body.len() - len), *token));
            } else {
                finished = Some(*token);
            }
        }
        // The sender may have been waiting for room.
        let had_filled = queue.len() + 1 >= self.world.config.window;
        if queue.is_empty() {
            state.ranks[self.me].inbox.remove(&sender);
        }
        if had_filled {
            state.rouse(sender);
        }
        finished.into_iter().for_each(|token| state.finish_body(sender, token));
        match item {
            Item::Frame(frame, round) => {
                state.ranks[self.me].rounds = state.ranks[self.me].rounds.max(round);
                if !frame.is_empty() {
                    sink.frame(from, &frame);
                }
            }
            Item::Broken(why) if !self.closed => return Err(Error::Lost { peer: from, why: why.into() }),
            Item::Broken(_) | Item::Body(..) => {}
        }
        Ok(())
    }
}

/// Hands over some of a piece of a body, and says how much.
fn land(piece: Span, from: Peer, sink: &mut impl Sink, directly: bool) -> usize {
    // SAFETY: the sender lends the body until its token completes, and takes it back if it leaves earlier.
    let bytes = unsafe { std::slice::from_raw_parts(piece.start(), piece.len()) };
    let Some(landing) = directly.then(|| sink.landing(from)).flatten().filter(|span| !span.is_empty()) else {
        sink.frame(from, bytes);
        return bytes.len();
    };
    let len = landing.len().min(bytes.len());
    // SAFETY: the sink lends the landing for this poll.
    unsafe { landing.start().copy_from(bytes.as_ptr(), len) };
    sink.landed(from, len);
    len
}

impl Transport for Endpoint {
    fn kind(&self) -> Kind {
        Kind::Simulated
    }

    fn capabilities(&self) -> Capabilities {
        self.world.config.capabilities
    }

    fn address(&self) -> Vec<u8> {
        Sim::address(self.me as u32)
    }

    fn connect(&mut self, peer: Peer, _: ProcessId, address: &[u8]) -> Result<()> {
        let rank =
            address.try_into().ok().map(|rank| u32::from_le_bytes(rank) as usize).filter(|&rank| rank < self.size());
        let rank = rank.ok_or_else(|| Error::Lost { peer, why: "its address is not in this simulation".into() })?;
        self.ranks.insert(peer, rank);
        self.peers.insert(rank, peer);
        Ok(())
    }

    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        assert!(wanted > 0, "a frame is never empty");
        let Config { slot, jitter, .. } = self.world.config;
        let slot = if jitter { self.world.lock().random.usize(MIN_SLOT..=slot) } else { slot };
        self.send(to, wanted.min(slot), fill, None)
    }

    fn send_bulk(&mut self, to: Peer, head: &[u8], body: Span, region: Option<Region>, token: Token) -> bool {
        assert!(head.len() <= MIN_SLOT && !body.is_empty());
        match self.capabilities().bulk {
            Bulk::Never => panic!("this network takes no bulk sends"),
            Bulk::Registered => _ = self.registered(region.expect("the body is registered"), body),
            Bulk::From(_) => {}
        }
        self.send(to, head.len(), |frame| frame.copy_from_slice(head), Some(Item::Body(body, token)))
    }

    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        if std::thread::panicking() {
            return Ok(false);
        }
        let (world, me) = (Arc::clone(&self.world), self.me);
        let (mut state, jitter) = (world.lock(), world.config.jitter);
        if !state.ranks[me].has_work() {
            state.idle_polls += 1;
            // The longer the silence, the fewer the changes of thread on the way to calling it a standstill.
            if state.idle_polls < 16 * world.size() || state.random.u8(..) == 0 {
                state = world.take_turns(state, me);
            }
        } else if jitter && state.random.u8(..4) == 0 {
            state.rouse(me);
            state = world.take_turns(state, me);
        }
        if !state.ranks[me].has_work() {
            return Ok(false);
        }
        state = world.step(state, me);
        state.idle_polls = 0;
        let mut senders: Vec<_> = state.ranks[me].inbox.iter().map(|(&sender, queue)| (sender, queue.len())).collect();
        state.random.shuffle(&mut senders);
        let mut moved = memory::complete_some(&mut state, me, jitter, sink);
        moved |= !state.ranks[me].departures.is_empty() && self.mourn_some(&mut state);
        for (sender, queued) in senders {
            let process = ProcessId { job: Sim::JOB, rank: sender as u32 };
            let from = *self.peers.entry(sender).or_insert_with(|| sink.identify(process));
            for _ in 0..if jitter { state.random.usize(..=queued) } else { queued } {
                self.deliver(&mut state, sender, from, sink)?;
                moved = true;
            }
        }
        Ok(moved)
    }

    fn holds_back(&self) -> bool {
        self.closed && self.world.lock().ranks[self.me].lent > 0
    }

    fn arm(&mut self, _: Sleep) -> bool {
        let rank = &mut self.world.lock().ranks[self.me];
        rank.has_news = false;
        !rank.has_work()
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        self.world.config.remote_memory.then_some(self)
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let rank = &self.world.lock().ranks[self.me];
        vec![("connections", rank.partners.len() as u64), ("frames", rank.frames), ("rounds", rank.rounds)]
    }

    fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        self.deliver_last(peer, sink);
    }

    fn close(&mut self) {
        self.closed = true;
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.world.lock().depart(self.me, self.closed);
    }
}
