//! Sleeping until a transport or another thread has news.
//!
//! One thread, the leader, arms the transports and sleeps on their descriptors. Any others sleep until it wakes.

use std::cell::Cell;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use ferrule_transports::Sleep;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::lock::Shared;
use super::{Locked, Process, Runtime};

/// Wakes a thread that sleeps on descriptors.
pub(super) struct Alarm(EventFd);

impl Alarm {
    pub(super) fn new(process: &Process) -> Self {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Self(event.unwrap_or_else(|error| process.fatal(format_args!("cannot create an event descriptor: {error}"))))
    }

    pub(super) fn ring(&self) {
        let _ = self.0.write(1);
    }

    /// Sleeps until the alarm rings, one of the transports' `wakeups` is readable, or the time is up.
    pub(super) fn sleep(&self, wakeups: &[RawFd], timeout: Option<Duration>) {
        // SAFETY: transports close their descriptors only at finalize, when no other thread is in a call.
        let wakeups = wakeups.iter().map(|&wakeup| unsafe { BorrowedFd::borrow_raw(wakeup) });
        let mut polled: Vec<_> =
            [self.0.as_fd()].into_iter().chain(wakeups).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if ppoll(&mut polled, timeout.map(Into::into), None).is_ok() && polled[0].any() == Some(true) {
            let _ = self.0.read();
        }
    }
}

/// What sleepers share outside the engine's lock.
#[derive(Default)]
pub(super) struct Dormitory {
    /// Made at the first sleep.
    leader: OnceLock<Alarm>,
    wakeups: Mutex<u64>,
    followers: Condvar,
}

impl Dormitory {
    fn alarm(&self, process: &Process) -> &Alarm {
        self.leader.get_or_init(|| Alarm::new(process))
    }

    pub(super) fn wakeups(&self) -> u64 {
        *self.wakeups.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn wake_followers(&self) {
        *self.wakeups.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.followers.notify_all();
    }

    /// Sleeps until there have been more than `seen` wake-ups.
    pub(super) fn follow(&self, seen: u64, timeout: Duration) {
        let wakeups = self.wakeups.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.followers.wait_timeout_while(wakeups, timeout, |wakeups| *wakeups == seen));
    }
}

/// The part kept under the engine's lock.
pub(super) struct Sleepers {
    pub(super) dormitory: Arc<Dormitory>,
    /// The engine's epoch when the leader, if there is one, lay down or was last woken.
    pub(super) leader: Option<u64>,
}

impl Shared for Locked {
    fn before_unlock(&mut self) {
        let epoch = self.engine.protocol.epoch;
        if let Some(seen) = &mut self.sleepers.leader
            && (std::mem::replace(seen, epoch) != epoch || self.engine.has_own_frames())
        {
            self.sleepers.dormitory.alarm(&self.engine.protocol.process).ring();
        }
    }
}

thread_local! {
/// This thread is the leader. Its last look before sleeping can run into another wait, inside a collective.
static LEADS: Cell<bool> = const { Cell::new(false) };
}

/// How long a thread that follows itself sleeps, since nobody will wake it.
const OWN_FOLLOWER: Duration = Duration::from_micros(100);

enum Place {
    /// Sleeps on these descriptors.
    Leader(Vec<RawFd>),
    /// Sleeps until there have been more wake-ups than this.
    Follower(u64),
}

/// A thread that has announced its sleep. It looks once more for what it waits for, and then lies down.
pub(super) struct Drowsy<'a> {
    runtime: &'a Runtime,
    place: Place,
    epoch: u64,
}

impl<'a> Drowsy<'a> {
    /// `None` means that there is work to do first.
    pub(super) fn new(runtime: &'a Runtime, sleep: Sleep) -> Option<Self> {
        let mut locked = runtime.lock();
        let epoch = locked.protocol.epoch;
        let place = if locked.sleepers.leader.is_some() {
            Place::Follower(runtime.0.dormitory.wakeups())
        } else {
            let Some(wakeups) = locked.links.arm(sleep) else {
                locked.links.disarm();
                return None;
            };
            locked.sleepers.leader = Some(epoch);
            LEADS.set(true);
            Place::Leader(wakeups)
        };
        Some(Self { runtime, place, epoch })
    }

    pub(super) fn lie_down(self, timeout: Duration) {
        if self.runtime.lock().protocol.epoch == self.epoch {
            match &self.place {
                Place::Leader(wakeups) => {
                    self.runtime.0.dormitory.alarm(self.runtime.process()).sleep(wakeups, Some(timeout))
                }
                Place::Follower(seen) => {
                    self.runtime.0.dormitory.follow(*seen, if LEADS.get() { OWN_FOLLOWER } else { timeout })
                }
            }
        }
    }
}

impl Drop for Drowsy<'_> {
    fn drop(&mut self) {
        if let Place::Leader(_) = self.place {
            let mut locked = self.runtime.lock();
            locked.links.disarm();
            locked.sleepers.leader = None;
            LEADS.set(false);
            self.runtime.0.dormitory.wake_followers();
        }
    }
}
