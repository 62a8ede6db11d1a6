//! Oversubscription: who else wants this rank's core.
//!
//! Nobody tells a rank how many others want its core, so it finds out from how long a yield takes. One that returns at
//! once means that the core is its own, and spinning is free. A short one means other waiting ranks, to whom it is best
//! to yield straight away. A whole time slice means a busy process, against which only sleeping keeps its turn.
//!
//! That does not hold where the job's own ranks outnumber their CPUs. The busy process is then most likely one of them,
//! whose work all need done, and ranks that spin and sleep beside it would only keep each other's yields long.
//!
//! In some virtual machines a yield is slow even if nobody else runs, so the kernel's count of switches audits the
//! guess.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

use super::scheduler::Scheduler;

/// A longer yield let someone else run.
const SWITCHED: Duration = Duration::from_nanos(1200);
/// A longer yield let someone else use up a time slice.
const HOGGED: Duration = Duration::from_millis(1);
/// How long to do without yielding after two of those.
const SHUN_YIELDS: Duration = Duration::from_millis(20);
/// How many yields an observation counts for. The scheduler now and then lets a rank run on though others wait, and
/// one long yield may be no more than a neighbour's long copy.
const MEMORY: u32 = 8;
/// Short yields between two audits.
const AUDIT_EVERY: u32 = 32;

/// Rests on a shared core between two attempts to find a better CPU: some milliseconds.
const RESTS_FOR_A_MOVE: u32 = 256;

/// What the last yields have shown. Races only blur a guess.
pub(super) struct Oversubscription {
    /// Counts down from the last yield that went to another waiting rank.
    switched: AtomicU32,
    /// Counts down from the last one that lost a time slice.
    hogged: AtomicU32,
    /// The short yields so far, and the kernel's count of switches at the last audit.
    short_yields: AtomicU32,
    switches: AtomicU64,
    /// The last audit found that short yields do switch.
    is_credible: AtomicBool,
    /// Rests on a shared core so far.
    rests: AtomicU32,
    /// Nanoseconds after `start` until which yields are shunned.
    shunned_until: AtomicU64,
    start: Instant,
}

impl Oversubscription {
    pub(super) fn new() -> Self {
        Self {
            switched: 0.into(),
            hogged: 0.into(),
            short_yields: 0.into(),
            switches: 0.into(),
            is_credible: true.into(),
            rests: 0.into(),
            shunned_until: 0.into(),
            start: Instant::now(),
        }
    }

    /// Whether other waiting ranks want the core.
    #[inline(always)]
    pub(super) fn is_oversubscribed(&self) -> bool {
        self.switched.load(Relaxed) > 0
    }

    /// Counts a rest, and says whether it is one at which to look for a better CPU.
    pub(super) fn is_move_due(&self) -> bool {
        let rests = self.rests.load(Relaxed).wrapping_add(self.is_oversubscribed().into());
        self.rests.store(rests, Relaxed);
        self.is_oversubscribed() && rests % RESTS_FOR_A_MOVE == MEMORY * 2
    }

    /// Yields unless that has lately cost time slices, and says whether it did.
    pub(super) fn try_yield(
        &self,
        scheduler: &dyn Scheduler,
        now: Instant,
        ranks_outnumber_cpus: impl FnOnce() -> bool,
    ) -> bool {
        let allowed = self.allows_yield(now);
        if allowed {
            self.observe(now, scheduler.yield_now(now), switches, ranks_outnumber_cpus);
        }
        allowed
    }

    fn allows_yield(&self, now: Instant) -> bool {
        (now - self.start).as_nanos() as u64 >= self.shunned_until.load(Relaxed)
    }

    /// Counts a short yield, and says whether such yields have lately gone to someone else.
    fn audit(&self, switches: impl FnOnce() -> u64) -> bool {
        let yields = self.short_yields.load(Relaxed).wrapping_add(1);
        self.short_yields.store(yields, Relaxed);
        if yields.is_multiple_of(AUDIT_EVERY) {
            let now = switches();
            let since = now.wrapping_sub(self.switches.swap(now, Relaxed));
            // Some sandboxes count none.
            self.is_credible.store(now == 0 || since >= u64::from(AUDIT_EVERY / 2), Relaxed);
        }
        self.is_credible.load(Relaxed)
    }

    fn observe(
        &self,
        at: Instant,
        took: Duration,
        switches: impl FnOnce() -> u64,
        ranks_outnumber_cpus: impl FnOnce() -> bool,
    ) {
        let note = |counter: &AtomicU32, is_seen: bool| {
            let before = counter.load(Relaxed);
            counter.store(if is_seen { MEMORY } else { before.saturating_sub(1) }, Relaxed);
            is_seen && before > 0
        };
        let is_hogged = took >= HOGGED && !ranks_outnumber_cpus();
        note(&self.switched, took >= SWITCHED && !is_hogged && self.audit(switches));
        if note(&self.hogged, is_hogged) {
            self.switched.store(0, Relaxed);
            self.shunned_until.store((at - self.start + took + SHUN_YIELDS).as_nanos() as u64, Relaxed);
        }
    }
}

/// How often this thread has lost its core while it could have run.
fn switches() -> u64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.involuntary_context_switches() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the core counts as oversubscribed, and whether to yield, after yields of these many microseconds.
    fn after(yields: impl IntoIterator<Item = u64>) -> (bool, bool) {
        after_with(false, yields)
    }

    fn after_with(ranks_outnumber_cpus: bool, yields: impl IntoIterator<Item = u64>) -> (bool, bool) {
        let state = Oversubscription::new();
        yields
            .into_iter()
            .for_each(|took| state.observe(state.start, Duration::from_micros(took), || 0, || ranks_outnumber_cpus));
        (state.is_oversubscribed(), state.allows_yield(state.start))
    }

    #[test]
    fn slow_yields_count_only_while_the_kernel_sees_switches() {
        let state = Oversubscription::new();
        let after_audits = |counts: [u64; 2]| {
            for count in counts.into_iter().flat_map(|count| [count; AUDIT_EVERY as usize]) {
                state.observe(state.start, Duration::from_micros(2), || count, || false);
            }
            state.is_oversubscribed()
        };
        assert_eq!([[3, 5], [40, 70]].map(after_audits), [false, true]);
    }

    #[test]
    fn ranks_that_outnumber_their_cpus_go_on_yielding_to_one_that_computes() {
        assert_eq!([false, true].map(|outnumber| after_with(outnumber, [3000; 20])), [(false, false), (true, true)]);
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
