//! Who else wants this rank's core.
//!
//! Nobody tells a rank how many others want its core, so it finds out from how long a yield takes. One that returns at
//! once means that the core is its own, and spinning is free. A short one means other waiting ranks, to whom it is best
//! to yield straight away. A whole time slice means a busy process, against which only sleeping keeps its turn.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// A longer yield let someone else run.
const SWITCHED: Duration = Duration::from_nanos(1200);
/// A longer yield let someone else use up a time slice.
const HOGGED: Duration = Duration::from_millis(1);
/// How long to do without yielding after two of those.
const SHUN_YIELDS: Duration = Duration::from_millis(20);
/// How many yields an observation counts for. The scheduler now and then lets a rank run on though others wait, and
/// one long yield may be no more than a neighbour's long copy.
const MEMORY: u32 = 8;

/// Crowded rests between two attempts to find a better CPU: some milliseconds.
const RESTS_FOR_A_MOVE: u32 = 256;

/// What the last yields have shown. Races only blur a guess.
pub(super) struct Crowding {
    /// Counts down from the last yield that went to another waiting rank.
    switched: AtomicU32,
    /// Counts down from the last one that lost a time slice.
    hogged: AtomicU32,
    /// Crowded rests so far.
    rests: AtomicU32,
    /// Nanoseconds after `start` until which yields are shunned.
    shunned_until: AtomicU64,
    /// Tests in a row that found nothing.
    pub(super) idle_tests: AtomicU32,
    start: Instant,
}

impl Crowding {
    pub(super) fn new() -> Self {
        Self {
            switched: 0.into(),
            hogged: 0.into(),
            rests: 0.into(),
            shunned_until: 0.into(),
            idle_tests: 0.into(),
            start: Instant::now(),
        }
    }

    /// Whether other waiting ranks want the core.
    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.switched.load(Relaxed) > 0
    }

    /// Counts a rest, and says whether it is one at which to look for a better CPU.
    pub(super) fn is_move_due(&self) -> bool {
        let rests = self.rests.load(Relaxed).wrapping_add(self.is_crowded().into());
        self.rests.store(rests, Relaxed);
        self.is_crowded() && rests % RESTS_FOR_A_MOVE == MEMORY * 2
    }

    /// Yields unless that has lately cost time slices, and says whether it did.
    pub(super) fn try_yield(&self, now: Instant) -> bool {
        let allowed = self.allows_yield(now);
        if allowed {
            std::thread::yield_now();
            self.observe(now, now.elapsed());
        }
        allowed
    }

    fn allows_yield(&self, now: Instant) -> bool {
        (now - self.start).as_nanos() as u64 >= self.shunned_until.load(Relaxed)
    }

    fn observe(&self, at: Instant, took: Duration) {
        let note = |counter: &AtomicU32, is_seen: bool| {
            let before = counter.load(Relaxed);
            counter.store(if is_seen { MEMORY } else { before.saturating_sub(1) }, Relaxed);
            is_seen && before > 0
        };
        note(&self.switched, (SWITCHED..HOGGED).contains(&took));
        if note(&self.hogged, took >= HOGGED) {
            self.switched.store(0, Relaxed);
            self.shunned_until.store((at - self.start + took + SHUN_YIELDS).as_nanos() as u64, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the core counts as crowded, and whether to yield, after yields of these many microseconds.
    fn after(yields: impl IntoIterator<Item = u64>) -> (bool, bool) {
        let crowding = Crowding::new();
        yields.into_iter().for_each(|took| crowding.observe(crowding.start, Duration::from_micros(took)));
        (crowding.is_crowded(), crowding.allows_yield(crowding.start))
    }

    #[test]
    fn one_odd_yield_changes_nothing_and_a_run_of_them_does() {
        assert_eq!(after([0, 0]), (false, true));
        assert_eq!(after([5, 0, 3000, 5]), (true, true));
        assert_eq!(after([5, 3000, 0, 3000]), (false, false));
        assert_eq!(after([5].into_iter().chain([0; MEMORY as usize])), (false, true));
        assert_eq!(after([3000].into_iter().chain([5; MEMORY as usize]).chain([3000])), (true, true));
    }
}
