//! Parking a waiting thread until a transport or another thread has news.
//!
//! One thread, the leader, arms the transports and sleeps on their descriptors. Any others follow: they sleep until the
//! leader wakes.
//!
//! Every sleep begins as a nap. If nothing disturbs the nap, the transports stay armed, the thread looks once more, and
//! only then does it sleep deeply. That second look finds whatever raced with the arming, so senders need no fence.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use ferrule_transports::Sleep;

use super::channels::TENDING_PERIOD;
use super::scheduler::Sleeper;
use super::{Locked, Runtime};
use crate::lock::Shared;

const NAP: Duration = Duration::from_millis(1);
/// The bound on a deep sleep, after which a blocked rank reports what it waits for.
const DEEP_SLEEP: Duration = Duration::from_millis(250);
/// How long a thread that follows itself sleeps, since nobody will wake it.
const OWN_FOLLOWER: Duration = Duration::from_micros(100);

/// The threads that sleep until the leader wakes.
#[derive(Default)]
pub(super) struct Followers {
    wakeups: Mutex<u64>,
    woken: Condvar,
}

impl Followers {
    pub(super) fn wakeups(&self) -> u64 {
        *self.wakeups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wake(&self) {
        *self.wakeups.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.woken.notify_all();
    }

    /// Sleeps until there have been more than `seen` wake-ups, or the time is up. True in the last case.
    pub(super) fn sleep(&self, seen: u64, timeout: Duration) -> bool {
        let wakeups = self.wakeups.lock().unwrap_or_else(PoisonError::into_inner);
        let woken = self.woken.wait_timeout_while(wakeups, timeout, |wakeups| *wakeups == seen);
        woken.is_ok_and(|(_, outcome)| outcome.timed_out())
    }
}

impl Shared for Locked {
    /// Wakes the leader if this thread has done something that it may be waiting for.
    fn before_unlock(&mut self) {
        let epoch = self.engine.epoch();
        if let Some(seen) = &mut self.leader
            && (std::mem::replace(seen, epoch) != epoch || self.engine.transports().has_own_frames())
        {
            self.scheduler.wake(Sleeper::Caller);
        }
    }

    fn allows_bias(&self) -> bool {
        self.leader.is_none()
    }
}

thread_local! {
    /// This thread is the leader. Its last look before sleeping can run a callback of the program's that waits too.
    static LEADS: Cell<bool> = const { Cell::new(false) };
}

enum Role {
    /// Sleeps on these descriptors.
    Leader(Vec<RawFd>),
    /// Sleeps until there have been more wake-ups than this.
    Follower(u64),
}

/// A thread that has announced its sleep. It looks once more for what it waits for, and then parks.
pub(super) struct Parker<'a> {
    runtime: &'a Runtime,
    role: Role,
    epoch: u64,
    sleep: Sleep,
}

impl<'a> Parker<'a> {
    /// `None` means that there is work to do first.
    pub(super) fn new(runtime: &'a Runtime) -> Option<Self> {
        let mut locked = runtime.lock();
        let epoch = locked.epoch();
        let role = if locked.leader.is_some() {
            Role::Follower(runtime.0.followers.wakeups())
        } else {
            let Some(wakeups) = locked.transports().arm(Sleep::Nap) else {
                locked.transports().disarm();
                return None;
            };
            locked.leader = Some(epoch);
            LEADS.set(true);
            Role::Leader(wakeups)
        };
        Some(Self { runtime, role, epoch, sleep: Sleep::Nap })
    }

    /// Sleeps. After a nap that nothing disturbed it gives the parker back, for another look and a longer sleep.
    pub(super) fn park(mut self) -> Option<Self> {
        let mut locked = self.runtime.lock();
        if locked.epoch() != self.epoch {
            return None;
        }
        let timeout = locked.limit_sleep(match self.sleep {
            Sleep::Nap => NAP,
            Sleep::Deep if self.runtime.has_other_channels() => TENDING_PERIOD,
            Sleep::Deep => DEEP_SLEEP,
        });
        drop(locked);
        let super::Inner { scheduler, followers, .. } = &*self.runtime.0;
        let is_undisturbed = match &self.role {
            Role::Leader(wakeups) => scheduler.sleep(Sleeper::Caller, wakeups, Some(timeout)),
            Role::Follower(seen) => followers.sleep(*seen, if LEADS.get() { OWN_FOLLOWER } else { timeout }),
        };
        if !is_undisturbed || std::mem::replace(&mut self.sleep, Sleep::Deep) == Sleep::Deep {
            return None;
        }
        if let Role::Leader(wakeups) = &mut self.role {
            *wakeups = self.runtime.lock().transports().arm(Sleep::Deep)?;
            // What raced with the arming may be what a follower waits for.
            followers.wake();
        }
        Some(self)
    }
}

impl Drop for Parker<'_> {
    fn drop(&mut self) {
        if let Role::Leader(_) = self.role {
            let mut locked = self.runtime.lock();
            locked.transports().disarm();
            locked.leader = None;
            LEADS.set(false);
            self.runtime.0.followers.wake();
        }
    }
}
