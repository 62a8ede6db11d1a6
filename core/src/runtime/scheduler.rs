//! Where the runtime's threads give up their processor. That is the kernel's business, except in a simulation.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::error;
use crate::error::Result;

/// The two threads of a process that sleep on its transports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleeper {
    /// A thread of the program that waits in a call.
    Caller,
    /// The progress thread.
    ProgressThread,
}

/// Something for a thread to do.
pub type Work = Box<dyn FnOnce() + Send>;

/// Runs, parks and wakes one process's threads.
pub trait Scheduler: Send + Sync {
    /// Lets other threads run, and gives how long that took since `now`.
    fn yield_now(&self, now: Instant) -> Duration;

    /// Sleeps until the `sleeper` is woken, one of the transports' `wakeups` is readable, or the time is up. True in
    /// the last case.
    fn sleep(&self, sleeper: Sleeper, wakeups: &[RawFd], timeout: Option<Duration>) -> bool;

    /// Ends the sleeper's sleep, or else its next one.
    fn wake(&self, sleeper: Sleeper);

    /// Starts the progress thread, and gives what waits for its end.
    fn spawn(&self, work: Work) -> io::Result<Work>;
}

/// The kernel's scheduler, with an event descriptor for each sleeper.
pub(super) struct Kernel([EventFd; 2]);

impl Kernel {
    /// The descriptors are made at start-up, because the program may have used them all up by the first sleep.
    pub(super) fn new() -> Result<Self> {
        let event = || {
            let made = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
            made.map_err(|cause| error!(Other, "cannot create an event descriptor: {cause}"))
        };
        Ok(Self([event()?, event()?]))
    }
}

impl Scheduler for Kernel {
    fn yield_now(&self, now: Instant) -> Duration {
        std::thread::yield_now();
        now.elapsed()
    }

    fn sleep(&self, sleeper: Sleeper, wakeups: &[RawFd], timeout: Option<Duration>) -> bool {
        let event = &self.0[sleeper as usize];
        // SAFETY: transports close their descriptors only at finalize, when no other thread is in a call.
        let wakeups = wakeups.iter().map(|&wakeup| unsafe { BorrowedFd::borrow_raw(wakeup) });
        let mut polled: Vec<_> =
            [event.as_fd()].into_iter().chain(wakeups).map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let ready = ppoll(&mut polled, timeout.map(Into::into), None);
        if ready.is_ok() && polled[0].any() == Some(true) {
            let _ = event.read();
        }
        ready == Ok(0)
    }

    fn wake(&self, sleeper: Sleeper) {
        let _ = self.0[sleeper as usize].write(1);
    }

    fn spawn(&self, work: Work) -> io::Result<Work> {
        let thread = crate::threads::spawn(|| {
            hasten_this_thread();
            work();
        })?;
        Ok(Box::new(|| drop(thread.join())))
    }
}

/// Asks for the shortest time slice, with which Linux 6.12 and later let a waking thread interrupt a computing one.
/// Earlier kernels ignore it.
fn hasten_this_thread() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    let size = size_of::<libc::sched_attr>();
    // SAFETY: the structure is plain numbers, and both calls stay within its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SHORTEST_SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
