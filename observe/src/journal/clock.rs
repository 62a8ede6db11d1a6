//! The journal's time, from the processor's counter.
//!
//! Asking the system takes three times as long as reading the counter, and waits for all earlier loads. So a thread asks it
//! only now and then, and counts on from there at the rate that it has measured. It does so for too short a while for a
//! counter that is not steady, or not the same on all cores, to do harm.

use super::now;

/// The least time over which the rate is measured, in nanoseconds.
const BASELINE: u64 = 1_000_000;
/// For how long a reading of the system's clock serves.
const SPAN: u64 = 50_000;

/// One thread's view of [`now`]. It never goes back.
#[derive(Default)]
pub struct Clock {
    /// The counter and the time at the latest reading, and at the one from which the rate is being measured.
    latest: (u64, u64),
    base: (u64, u64),
    /// The nanoseconds of 2^32 ticks.
    rate: u64,
    /// The ticks for which the latest reading serves.
    span: u64,
    last_given: u64,
}

/// One that stands still leaves every reading to the system.
#[inline(always)]
fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it has no preconditions.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

impl Clock {
    /// The time.
    #[inline(always)]
    pub fn now(&mut self) -> u64 {
        let ticks = counter().wrapping_sub(self.latest.0);
        let time = if ticks < self.span { self.latest.1 + ((ticks * self.rate) >> 32) } else { self.ask_the_system() };
        self.last_given = self.last_given.max(time);
        self.last_given
    }

    #[cold]
    fn ask_the_system(&mut self) -> u64 {
        let time = now();
        self.latest = (counter(), time);
        let (ticks, passed) = (self.latest.0.wrapping_sub(self.base.0), time - self.base.1);
        if passed >= BASELINE {
            let rate = (u128::from(passed) << 32).checked_div(ticks.into()).filter(|_| self.base.1 != 0);
            self.rate = rate.and_then(|rate| rate.try_into().ok()).unwrap_or(0);
            (self.span, self.base) = ((SPAN << 32).checked_div(self.rate).unwrap_or(0), self.latest);
        }
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_with_the_systems_clock_and_never_goes_back() {
        let (mut clock, start, mut last) = (Clock::default(), now(), 0);
        while last < start + 20 * BASELINE {
            let (time, after) = (clock.now(), now());
            assert!(time >= last && time <= after + SPAN, "{last} {time} {after}");
            last = time;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
        assert!(clock.now() > last + 49 * BASELINE);
        assert_eq!(clock.span > 0, cfg!(target_arch = "x86_64"));
    }
}
