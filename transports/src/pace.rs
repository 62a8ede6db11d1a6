//! Pacing work that costs a system call, from inside a loop that polls millions of times a second.

use std::time::{Duration, Instant};

use nix::time::ClockId;

const PERIOD: Duration = Duration::from_millis(1);
/// Calls between looks at the coarse clock, which serve a caller that seldom polls.
const COARSE_EVERY: u32 = 4;
const BUSY_EVERY: u32 = 64;
/// Calls between looks at the exact clock, which serve a caller that spins.
const EXACT_EVERY: u32 = 256;

/// The time of the kernel's last tick. It changes every few milliseconds, and is a third as dear to read as the time.
#[inline]
pub fn coarse_clock() -> Duration {
    ClockId::CLOCK_MONOTONIC_COARSE.now().expect("Linux has a coarse clock").into()
}

/// Comes due about once a millisecond.
#[derive(Default)]
pub struct Pace {
    calls: u32,
    /// When it last came due, by both clocks. `None` makes it due at once.
    last: Option<(Instant, Duration)>,
}

impl Pace {
    /// Whether the work is due, in which case the next period starts. A caller that `is_busy` has something better to
    /// do than to read clocks, and does so more rarely.
    #[inline(always)]
    pub fn is_due(&mut self, is_busy: bool) -> bool {
        self.calls = self.calls.wrapping_add(1);
        let looks = self.calls.is_multiple_of(COARSE_EVERY) && (!is_busy || self.calls.is_multiple_of(BUSY_EVERY));
        (self.last.is_none() || looks) && self.read_clocks()
    }

    /// Makes it due at the next call.
    pub fn hasten(&mut self) {
        self.last = None;
    }

    #[inline(never)]
    fn read_clocks(&mut self) -> bool {
        let tick = coarse_clock();
        let is_due = self.last.is_none_or(|(time, last_tick)| {
            (tick != last_tick || self.calls.is_multiple_of(EXACT_EVERY)) && time.elapsed() >= PERIOD
        });
        match &mut self.last {
            Some((_, last_tick)) if !is_due => *last_tick = tick,
            last => *last = Some((Instant::now(), tick)),
        }
        is_due
    }
}
