//! The end of whatever is left of a node's jobs: a signal, some time, and then SIGKILL until nothing is left.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Agent;
use crate::processes;
use crate::wire::{Event, SIGNAL_GRACE};

/// SIGKILL is repeated this often, for processes that were being forked, and then given up for those stuck in the
/// kernel.
const KILL_INTERVAL: Duration = Duration::from_millis(20);
const KILL_ATTEMPTS: u32 = 100;

pub(super) struct Ending {
    /// The next signal, and when it is due.
    signal: Signal,
    pub(super) at: Instant,
    /// The time from that to SIGKILL, and how much more there is if a process handles the signal.
    grace: Duration,
    reprieve: Duration,
    attempts: u32,
}

impl Ending {
    pub(super) fn has_given_up(&self) -> bool {
        self.attempts == 0
    }
}

impl Agent {
    pub(super) fn end(&mut self, delay: Duration, signal: Signal, grace: Duration) {
        if self.ending.is_none() || signal == Signal::SIGKILL {
            let at = Instant::now() + delay;
            self.ending = Some(Ending { signal, at, grace, reprieve: Duration::ZERO, attempts: KILL_ATTEMPTS });
        }
    }

    /// Ends with SIGTERM, after which ranks that handle it have time for a checkpoint.
    pub(super) fn terminate(&mut self) {
        let (grace, at) = (self.grace.min(SIGNAL_GRACE), Instant::now());
        let (signal, reprieve) = (Signal::SIGTERM, self.grace - grace);
        self.ending.get_or_insert(Ending { signal, at, grace, reprieve, attempts: KILL_ATTEMPTS });
    }

    pub(super) fn go_on_ending(&mut self, now: Instant) {
        let Some(ending) = self.ending.as_mut().filter(|ending| ending.at <= now) else { return };
        if ending.signal == Signal::SIGKILL && !ending.reprieve.is_zero() {
            self.service.events.push(Event::Reprieved(ending.reprieve));
            ending.at = now + std::mem::take(&mut ending.reprieve);
            return;
        }
        let left = processes::descendants();
        if left.is_empty() {
            self.ranks.values().for_each(|rank| rank.signal(ending.signal));
        }
        // This is asked first, since a handler may reset itself.
        if !ending.reprieve.is_zero() && !left.iter().any(|&process| processes::catches(process, ending.signal)) {
            ending.reprieve = Duration::ZERO;
        }
        processes::signal(left, ending.signal);
        // The search takes long on a crowded host, and the grace begins only with the signal.
        ending.at = Instant::now() + std::mem::take(&mut ending.grace).max(KILL_INTERVAL);
        (ending.signal, ending.attempts) = (Signal::SIGKILL, ending.attempts.saturating_sub(1));
    }
}
