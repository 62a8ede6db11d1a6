//! The passive-target lock on one rank's part of a window.
//!
//! A lock that nobody waits for costs one atomic instruction. Under contention, these rules hold:
//!
//! 1. The oldest waiting request posts a claim, and younger requests that conflict with it stay back. So neither kind
//!    of lock starves the other. The next claim is posted only when its rank next looks, so ranks that share a core
//!    need not take strict turns.
//! 2. A rank may hold a shared lock while it waits for another rank that needs one too, as with `MPI_Win_lock_all` and
//!    then a barrier. An exclusive claim between the two would stop all three. So a claim holds shared requests back
//!    only in periods, with pauses between them. Both double in length, so that one period comes to outlast the
//!    holders.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use nix::time::ClockId;

const EXCLUSIVE: u32 = u32::MAX;
/// The nanoseconds, about 17 ms, for which a claim first holds shared requests back.
const FIRST_PERIOD: u64 = 1 << 24;

/// The kind of a passive-target lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Other shared locks may be held at the same time.
    Shared,
    /// No other lock may.
    Exclusive,
}

/// Nanoseconds by the clock that all processes of a node share.
fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// A request that has to wait.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    lock: Lock,
    since: u64,
}

impl Ticket {
    pub(super) fn new(lock: Lock) -> Self {
        Self { lock, since: now() }
    }

    /// As a claim. An older ticket has the greater one, and none has zero.
    fn rank(self) -> u64 {
        !(self.since << 1 | u64::from(self.lock == Lock::Shared))
    }

    fn of_claim(claim: u64) -> Self {
        Self { lock: if !claim & 1 == 1 { Lock::Shared } else { Lock::Exclusive }, since: !claim >> 1 }
    }

    /// When the period in which this request came ends, for an `older` claim. In a pause, that is at once.
    fn overtakes_at(self, older: Self) -> u64 {
        let age = self.since - older.since;
        let end = (age + 1).next_power_of_two().max(FIRST_PERIOD);
        if age < FIRST_PERIOD || age >= end / 4 * 3 { older.since + end } else { self.since }
    }
}

/// Why a request has not been granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// It is worth trying again after an unlock.
    Busy,
    /// It is also worth trying again after this long.
    HeldBack(Duration),
}

/// Zeroes are its initial state.
#[derive(Default)]
#[repr(C)]
pub(super) struct FairLock {
    /// The [rank](Ticket::rank) of the oldest waiting request that has posted it, or zero.
    claim: AtomicU64,
    /// How many shared locks are held, or [`EXCLUSIVE`].
    holders: AtomicU32,
}

impl FairLock {
    /// Takes the lock if it is free and nobody has claimed it.
    pub(super) fn try_lock(&self, lock: Lock) -> bool {
        self.claim.load(Ordering::Relaxed) == 0 && self.take(lock)
    }

    /// Takes the lock if it is the ticket's turn. The caller must try again until it is, since others now wait for it.
    pub(super) fn try_ticket(&self, ticket: Ticket) -> Result<(), Refusal> {
        self.try_ticket_at(ticket, now)
    }

    fn try_ticket_at(&self, ticket: Ticket, now: impl FnOnce() -> u64) -> Result<(), Refusal> {
        let (claim, rank) = (self.claim.load(Ordering::Relaxed), ticket.rank());
        if claim > rank {
            let older = Ticket::of_claim(claim);
            let delay = match (ticket.lock, older.lock) {
                (Lock::Exclusive, _) => return Err(Refusal::Busy),
                (Lock::Shared, Lock::Exclusive) => ticket.overtakes_at(older).saturating_sub(now()),
                (Lock::Shared, Lock::Shared) => 0,
            };
            if delay > 0 {
                return Err(Refusal::HeldBack(Duration::from_nanos(delay)));
            }
        }
        if self.take(ticket.lock) {
            self.withdraw(ticket);
            return Ok(());
        }
        if claim < rank {
            self.claim.fetch_max(rank, Ordering::Relaxed);
        }
        Err(Refusal::Busy)
    }

    /// Gives up a request that has been waiting. A younger one posts its claim when it next looks.
    pub(super) fn withdraw(&self, ticket: Ticket) {
        let _ = self.claim.compare_exchange(ticket.rank(), 0, Ordering::Relaxed, Ordering::Relaxed);
    }

    fn take(&self, lock: Lock) -> bool {
        let next = |holders| match lock {
            Lock::Shared => (holders != EXCLUSIVE).then(|| holders + 1),
            Lock::Exclusive => (holders == 0).then_some(EXCLUSIVE),
        };
        self.holders.fetch_update(Ordering::Acquire, Ordering::Relaxed, next).is_ok()
    }

    pub(super) fn unlock(&self, lock: Lock) {
        self.holders.fetch_sub(if lock == Lock::Shared { 1 } else { EXCLUSIVE }, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::Lock::{Exclusive, Shared};
    use super::*;

    fn attempt(words: &FairLock, lock: Lock, since: u64, now: u64) -> Result<(), Refusal> {
        words.try_ticket_at(Ticket { lock, since }, || now)
    }

    #[test]
    fn the_oldest_request_comes_first_whatever_its_kind() {
        for (held, oldest) in [(Shared, Exclusive), (Exclusive, Shared), (Exclusive, Exclusive)] {
            let words = FairLock::default();
            assert!(words.try_lock(held));
            assert!(attempt(&words, Exclusive, 20, 20).is_err() && attempt(&words, oldest, 10, 21).is_err());
            words.unlock(held);
            assert!(!words.try_lock(held) && attempt(&words, held, 30, 30).is_err());
            assert!(attempt(&words, Exclusive, 20, 31).is_err() && attempt(&words, oldest, 10, 32).is_ok());
            words.unlock(oldest);
            assert!(attempt(&words, Exclusive, 20, 33).is_ok());
        }
    }

    #[test]
    fn a_claim_holds_shared_requests_back_in_growing_periods() {
        const QUARTER: u64 = FIRST_PERIOD / 4;
        let words = FairLock::default();
        assert!(words.try_lock(Shared) && attempt(&words, Exclusive, 0, 0).is_err());
        for (since, end) in [(1, 4), (3, 4), (4, 4), (5, 5), (6, 8), (8, 8), (11, 11), (12, 16), (3072, 4096)] {
            let (since, end) = (since * QUARTER, end * QUARTER);
            if since < end {
                let left = Duration::from_nanos(1);
                assert_eq!(attempt(&words, Shared, since, end - 1), Err(Refusal::HeldBack(left)));
            }
            assert_eq!(attempt(&words, Shared, since, end), Ok(()));
        }
    }
}
