//! Waiting: spin, then yield, then sleep.
//!
//! Nobody tells a rank how many others want its core, so it finds out from how long a yield takes. One that returns at
//! once means that the core is its own, and spinning is free. A short one means other waiting ranks, to whom it is best
//! to yield straight away. A whole time slice means a busy process, against which only sleeping keeps its turn.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ferrule_transports::Sleep;

use super::Runtime;
use super::sleep::Drowsy;
use crate::diagnosis::{Awaited, Vigil};

/// Idle polls between yields on a core of one's own: some microseconds of shared memory.
const SPINS: u32 = 2048;
/// A poll of a network makes a system call, and counts as this many.
const NETWORK_POLL: u32 = 32;
/// A longer yield let someone else run.
const SWITCHED: Duration = Duration::from_nanos(1200);
/// A longer yield let someone else use up a time slice.
const HOGGED: Duration = Duration::from_millis(1);
/// How long to do without yielding after that.
const SHUN_YIELDS: Duration = Duration::from_millis(20);
/// A wait this old no longer notices the cost of being woken.
const SLEEP_AFTER: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_millis(1);
/// The bound on a deep sleep, which also makes up for a wake-up lost where `membarrier` is denied.
const DEEP_SLEEP: Duration = Duration::from_millis(250);

/// What the last yields have shown. Races only blur a guess.
pub(super) struct Crowding {
    crowded: AtomicBool,
    /// Nanoseconds after `start` until which yields are shunned.
    hogged_until: AtomicU64,
    /// Tests in a row that found nothing.
    idle_tests: AtomicU32,
    start: Instant,
}

impl Crowding {
    pub(super) fn new() -> Self {
        Self { crowded: false.into(), hogged_until: 0.into(), idle_tests: 0.into(), start: Instant::now() }
    }

    /// Yields unless that has lately cost a time slice, and says whether it did.
    fn try_yield(&self, now: Instant) -> bool {
        if ((now - self.start).as_nanos() as u64) < self.hogged_until.load(Relaxed) {
            return false;
        }
        std::thread::yield_now();
        let took = now.elapsed();
        self.crowded.store(took > SWITCHED && took < HOGGED, Relaxed);
        if took >= HOGGED {
            self.hogged_until.store((now - self.start + took + SHUN_YIELDS).as_nanos() as u64, Relaxed);
        }
        true
    }
}

/// The state of one wait since anything last moved.
#[derive(Default)]
struct Idleness<'a> {
    since: Option<Instant>,
    napped: bool,
    drowsy: Option<Drowsy<'a>>,
    vigil: Option<Vigil<'a>>,
}

impl Runtime {
    /// Advances everything that is pending, once. True if anything moved.
    #[inline(always)]
    pub(crate) fn advance(&self) -> bool {
        self.poll_engine() | self.run_tasks()
    }

    #[inline(never)]
    fn poll_engine(&self) -> bool {
        self.0.pulse.store(true, Relaxed);
        self.lock().progress()
    }

    /// Advances everything that is pending, for a call that must not wait. A caller that does nothing but this still
    /// shares a crowded core.
    pub fn progress(&self) {
        let crowding = &self.0.crowding;
        let idle = if self.advance() { 0 } else { crowding.idle_tests.load(Relaxed) + 1 };
        crowding.idle_tests.store(idle % SPINS, Relaxed);
        if idle == SPINS || idle > 1 && crowding.crowded.load(Relaxed) {
            crowding.try_yield(Instant::now());
        }
    }

    /// Advances everything until `ready` gives a value. That runs with no lock held, and whatever it waits for must
    /// come with a frame, a completion or a nudge.
    #[inline(always)]
    pub(crate) fn wait_for<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_on(|| Awaited::Steps, ready)
    }

    /// Like [`Runtime::wait_for`]. If it takes long, `awaited` tells a deadlock report what for.
    #[inline(always)]
    pub(crate) fn wait_on<T>(&self, awaited: impl Fn() -> Awaited, mut ready: impl FnMut() -> Option<T>) -> T {
        let (mut spins, mut idleness) = (0, None::<Box<Idleness<'_>>>);
        loop {
            if let Some(value) = ready() {
                return value;
            }
            if self.advance() {
                (spins, idleness) = (0, None);
                continue;
            }
            spins += if self.0.has_network.load(Relaxed) { NETWORK_POLL } else { 1 };
            if spins >= SPINS || self.0.crowding.crowded.load(Relaxed) {
                spins = self.rest(idleness.get_or_insert_default(), &awaited);
            }
        }
    }

    /// Waits for a store to shared memory, which comes with a nudge. At first it looks at nothing else.
    #[inline(always)]
    pub(crate) fn watch(&self, awaited: impl Fn() -> Awaited, mut seen: impl FnMut() -> bool) {
        let looks = if self.0.crowding.crowded.load(Relaxed) { 1 } else { SPINS / 4 };
        if !(0..looks).any(|_| seen()) {
            self.watch_long(&awaited, &mut seen);
        }
    }

    #[inline(never)]
    fn watch_long(&self, awaited: &dyn Fn() -> Awaited, seen: &mut dyn FnMut() -> bool) {
        self.wait_on(awaited, || seen().then_some(()));
    }

    /// Gives up the core for a moment. Returns the spins to count as spent: all, when the next pass is the last look
    /// before a sleep.
    #[cold]
    fn rest<'a>(&'a self, idleness: &mut Idleness<'a>, awaited: &dyn Fn() -> Awaited) -> u32 {
        if let Some(drowsy) = idleness.drowsy.take() {
            drowsy.lie_down(if idleness.napped { DEEP_SLEEP } else { NAP });
            idleness.napped = true;
            return SPINS;
        }
        let now = Instant::now();
        let is_young = !idleness.napped && now - *idleness.since.get_or_insert(now) < SLEEP_AFTER;
        if is_young && self.0.crowding.try_yield(now) {
            // Threads that spin side by side fight for the lock.
            return if self.0.locked.is_biased() { 0 } else { SPINS - SPINS / 32 };
        }
        if idleness.napped {
            idleness.vigil.get_or_insert_with(|| Vigil::new(self)).keep(awaited);
        }
        idleness.drowsy = Drowsy::new(self, if idleness.napped { Sleep::Deep } else { Sleep::Nap });
        SPINS
    }
}
