//! Waiting: spin, then yield, then sleep.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use ferrule_transports::{Capabilities, Peer, Span, Waiting, Waits};

use super::Runtime;
use super::affinity::Affinity;
use super::blocked::{Awaited, LongWait};
use super::parker::Parker;
use crate::engine::{Engine, Request};
use crate::envelope::Envelope;
use crate::status::Status;

/// One in so many tests in a row that find nothing also tends the other channels.
const TESTS_FOR_TENDING: u32 = 64;

/// The state of one wait since anything last moved.
#[derive(Default)]
struct Idleness<'a> {
    /// The runtime's count of those when this began.
    unseen_movements: u32,
    since: Option<Instant>,
    has_slept: bool,
    parker: Option<Parker<'a>>,
    long_wait: Option<LongWait<'a>>,
}

impl Runtime {
    /// Advances everything that is pending, once. True if anything moved.
    #[inline(always)]
    pub(crate) fn advance(&self) -> bool {
        self.poll_engine() | self.run_tasks()
    }

    #[inline(never)]
    fn poll_engine(&self) -> bool {
        self.0.signals.note_poll();
        let mut engine = self.lock();
        engine.note_return();
        engine.progress_and_heed_news()
    }

    /// Polls once for the sake of the node's other ranks, unless this one has waited since an `earlier` call.
    pub(crate) fn keep_serving(&self, earlier: Waits) -> Waits {
        let Some(node) = self.process().node_memory() else { return earlier };
        if !node.own_waits().has_waited_since(earlier) {
            let _waiting = node.wait();
            self.poll_engine();
        }
        node.own_waits()
    }

    /// Shows the node's other ranks that this one will soon serve what they ask, until the value is dropped.
    #[inline(always)]
    fn show_waiting(&self) -> Option<Waiting<'_>> {
        self.process().node_memory().map(|node| node.wait())
    }

    /// The first step of a wait for an active `request`: a tight loop under one hold of the lock. True if that was
    /// enough.
    #[inline(never)]
    pub(super) fn spin_for(&self, engine: &mut Engine, request: Request) -> bool {
        engine.poll_if_due();
        self.spin_until(engine, |engine| !engine.is_active(request))
    }

    /// [`Runtime::spin_for`] for any state of the engine.
    #[inline(always)]
    pub(crate) fn spin_until(&self, engine: &mut Engine, mut is_done: impl FnMut(&mut Engine) -> bool) -> bool {
        if is_done(engine) {
            return true;
        }
        if self.is_oversubscribed() || self.0.poll_cost.load(Relaxed) >= Capabilities::SYSTEM_CALL {
            return false;
        }
        self.0.signals.note_poll();
        engine.note_return();
        let _waiting = self.show_waiting();
        for _ in 0..self.0.spins / 4 {
            if self.0.signals.has_ready_tasks() {
                break;
            }
            if engine.progress() && is_done(engine) {
                return true;
            }
        }
        false
    }

    /// How often a receive or a probe may look straight at the transport. A task that can go on comes first.
    #[inline(always)]
    pub(crate) fn direct_looks(&self) -> u32 {
        if self.0.signals.has_ready_tasks() { 0 } else { 2 * self.looks() }
    }

    /// [`Engine::receive_directly`], for as long as this rank may spin.
    #[inline(always)]
    pub(crate) fn receive_directly(&self, from: Peer, pattern: Envelope, room: Span) -> Option<Status> {
        let looks = self.direct_looks();
        self.lock_as_owner()?.receive_directly(from, pattern, room, looks)
    }

    /// The same for a collective. Its other way of waiting is dearer, so it looks for as long as a round trip between
    /// far cores takes.
    #[inline(always)]
    pub(crate) fn receive_directly_in_collective(&self, from: Peer, pattern: Envelope, room: Span) -> Option<Status> {
        let looks = self.direct_looks().saturating_mul(if self.0.poll_cost.load(Relaxed) == 1 { 4 } else { 1 });
        self.lock_as_owner()?.receive_directly(from, pattern, room, looks)
    }

    /// Advances everything that is pending, for a call that must not wait. A caller that does nothing but this still
    /// shares an oversubscribed core. True if anything moved.
    pub fn progress(&self) -> bool {
        self.count_vain_tests() == 0
    }

    /// Does that, and gives how many such calls in a row have lately moved nothing.
    pub(super) fn count_vain_tests(&self) -> u32 {
        let _waiting = self.show_waiting();
        let idle = if self.advance() { 0 } else { self.0.idle_tests.load(Relaxed) + 1 };
        let has_spun = idle >= self.0.spins;
        self.0.idle_tests.store(if has_spun { 0 } else { idle }, Relaxed);
        if has_spun || idle % TESTS_FOR_TENDING == TESTS_FOR_TENDING - 1 {
            self.tend_other_channels();
        }
        if has_spun || idle > 1 && self.is_oversubscribed() {
            self.try_yield(Instant::now());
        }
        idle
    }

    /// Advances everything until `ready` gives a value. That runs with no lock held, and whatever it waits for must
    /// come with a frame, a completion, or a wake-up from a neighbour.
    #[inline(always)]
    pub(crate) fn wait_for<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_on(|| Awaited::Steps, ready)
    }

    /// Like [`Runtime::wait_for`]. If it takes long, `awaited` tells a deadlock report what for.
    #[inline(always)]
    pub(crate) fn wait_on<T>(&self, awaited: impl Fn() -> Awaited, mut ready: impl FnMut() -> Option<T>) -> T {
        let (mut spins, mut idleness) = (0, None::<Box<Idleness<'_>>>);
        let waiting = self.show_waiting();
        loop {
            if let Some(value) = ready() {
                return value;
            }
            if self.advance() {
                (spins, idleness) = (0, None);
                continue;
            }
            spins += self.0.poll_cost.load(Relaxed);
            if spins >= self.0.spins || self.is_oversubscribed() {
                waiting.iter().for_each(Waiting::renew);
                spins = self.rest(idleness.get_or_insert_default(), &awaited);
            }
        }
    }

    /// Whether other waiting ranks want this one's core.
    #[inline(always)]
    pub(crate) fn is_oversubscribed(&self) -> bool {
        self.0.oversubscription.is_oversubscribed()
    }

    /// Yields unless that has lately cost time slices, and says whether it did.
    pub(crate) fn try_yield(&self, now: Instant) -> bool {
        self.0.oversubscription.try_yield(&*self.0.scheduler, now, || self.ranks_outnumber_cpus())
    }

    /// How often a wait may look at one word of shared memory before it looks at anything else.
    #[inline(always)]
    pub(super) fn looks(&self) -> u32 {
        if self.is_oversubscribed() { 1 } else { self.0.spins / 4 }
    }

    /// Awaits a neighbour's store to shared memory, after which that neighbour wakes this process. If it `may_spin`, it
    /// looks at nothing else at first.
    #[inline(always)]
    pub(crate) fn watch(&self, may_spin: bool, mut is_seen: impl FnMut() -> bool) -> impl Future<Output = ()> {
        let (mut looks, mut has_waited) = (if may_spin { self.looks() / 4 } else { 0 }, false);
        poll_fn(
            #[inline(always)]
            move |_| {
                while !is_seen() {
                    if looks <= 1 {
                        has_waited = true;
                        return Poll::Pending;
                    }
                    looks -= 1;
                    // Looking without a pause takes the line back from its writer before the store has landed.
                    std::hint::spin_loop();
                }
                if has_waited {
                    self.note_unseen_movement();
                }
                Poll::Ready(())
            },
        )
    }

    /// Has the threads that wait here count as no longer idle, though no poll has seen anything move.
    #[inline(always)]
    pub(super) fn note_unseen_movement(&self) {
        self.0.unseen_movements.store(self.0.unseen_movements.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Gives up the core for a moment. Returns the spins to count as spent: all, when the next pass is the last look
    /// before a sleep.
    #[cold]
    fn rest<'a>(&'a self, idleness: &mut Idleness<'a>, awaited: &dyn Fn() -> Awaited) -> u32 {
        if self.tend_other_channels() {
            self.note_unseen_movement();
        }
        let (oversubscription, spins) = (&self.0.oversubscription, self.0.spins);
        let unseen_movements = self.0.unseen_movements.load(Relaxed);
        if idleness.unseen_movements != unseen_movements {
            *idleness = Idleness { unseen_movements, ..Idleness::default() };
        }
        if let Some(parker) = idleness.parker.take() {
            idleness.parker = parker.park();
            idleness.long_wait.get_or_insert_with(|| LongWait::new(self));
            idleness.has_slept = true;
            return spins;
        }
        let sleeps_to_move = oversubscription.is_move_due() && self.0.affinity.get().is_some_and(Affinity::rebalance);
        let (now, sleep_after) = (Instant::now(), Duration::from_micros(self.settings().sleep_after_us.into()));
        let is_young = !idleness.has_slept && !sleeps_to_move && now - *idleness.since.get_or_insert(now) < sleep_after;
        if is_young && self.try_yield(now) {
            // Threads that spin side by side fight for the lock.
            return if self.0.locked.is_biased() { 0 } else { spins - spins / 32 };
        }
        if let Some(long_wait) = &mut idleness.long_wait {
            long_wait.report(awaited);
        }
        idleness.parker = Parker::new(self);
        spins
    }
}
