//! Runs a simulated rank's two threads, the program's and the progress thread, one at a time.
//!
//! No time passes here. A sleep in a call ends only when something wakes it, so a lost wake-up brings the simulation to
//! a standstill. The progress thread runs only where the program computes or yields.

use std::any::Any;
use std::os::fd::{BorrowedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ferrule_core::{Scheduler, Sleeper, Work};
use ferrule_transports::sim::Turns;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

#[derive(Clone, Copy, Default, PartialEq)]
enum ProgressThread {
    /// It has not been started, or has ended.
    #[default]
    Absent,
    Running,
    /// It sleeps with a time limit, which may be up at any moment.
    Ready,
    /// It sleeps until it is woken.
    Asleep,
}

#[derive(Default)]
struct State {
    progress_thread: ProgressThread,
    is_woken: [bool; 2],
    /// The rank has ended without finalizing, so its progress thread must unwind.
    is_over: bool,
    panic: Option<Box<dyn Any + Send>>,
}

struct Shared {
    turns: Turns,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Clone)]
pub(crate) struct Threads(Arc<Shared>);

impl Threads {
    pub(crate) fn new(turns: Turns) -> Self {
        Self(Arc::new(Shared { turns, state: Mutex::default(), changed: Condvar::new() }))
    }

    pub(crate) fn turns(&self) -> &Turns {
        &self.0.turns
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    /// Lets the progress thread and the other ranks run, while the program stays outside MPI.
    pub(crate) fn compute(&self) {
        self.run_progress_thread();
        self.0.turns.pause();
    }

    /// Lets the progress thread run until it next sleeps, if it can.
    fn run_progress_thread(&self) {
        let mut state = self.state();
        let is_woken = state.is_woken[Sleeper::ProgressThread as usize] || state.is_over;
        if state.progress_thread == ProgressThread::Ready || state.progress_thread == ProgressThread::Asleep && is_woken
        {
            state.progress_thread = ProgressThread::Running;
            self.0.changed.notify_all();
            state = self.0.changed.wait_while(state, |it| it.progress_thread == ProgressThread::Running).unwrap();
        }
        if let Some(panic) = state.panic.take().filter(|_| !state.is_over) {
            drop(state);
            resume_unwind(panic);
        }
    }

    /// Returns to the program's thread, and comes back when that lets this one run. True if it was woken.
    fn suspend_progress_thread(&self, next: Option<ProgressThread>) -> bool {
        let mut state = self.state();
        state.progress_thread = next.unwrap_or(state.progress_thread);
        self.0.changed.notify_all();
        state = self.0.changed.wait_while(state, |it| it.progress_thread != ProgressThread::Running).unwrap();
        if state.is_over {
            drop(state);
            resume_unwind(Box::new("the rank has ended"));
        }
        std::mem::take(&mut state.is_woken[Sleeper::ProgressThread as usize])
    }

    /// Ends the progress thread, so that it lets go of the runtime.
    pub(crate) fn end(&self) {
        self.state().is_over = true;
        self.run_progress_thread();
    }
}

fn is_any_readable(descriptors: &[RawFd]) -> bool {
    // SAFETY: the transports keep their descriptors open while a thread sleeps on them.
    let watch = |&descriptor| PollFd::new(unsafe { BorrowedFd::borrow_raw(descriptor) }, PollFlags::POLLIN);
    let mut watched: Vec<_> = descriptors.iter().map(watch).collect();
    !watched.is_empty() && poll(&mut watched, PollTimeout::ZERO).unwrap() > 0
}

impl Scheduler for Threads {
    fn yield_now(&self, _: Instant) -> Duration {
        if self.state().progress_thread == ProgressThread::Running {
            self.suspend_progress_thread(Some(ProgressThread::Ready));
        } else {
            self.compute();
        }
        Duration::ZERO
    }

    fn sleep(&self, sleeper: Sleeper, wakeups: &[RawFd], timeout: Option<Duration>) -> bool {
        if sleeper == Sleeper::ProgressThread {
            let next = if timeout.is_some() { ProgressThread::Ready } else { ProgressThread::Asleep };
            return !self.suspend_progress_thread(Some(next));
        }
        let is_woken = || std::mem::take(&mut self.state().is_woken[Sleeper::Caller as usize]);
        self.0.turns.sleep(|| is_woken() || is_any_readable(wakeups));
        false
    }

    fn wake(&self, sleeper: Sleeper) {
        self.state().is_woken[sleeper as usize] = true;
    }

    fn spawn(&self, work: Work) -> std::io::Result<Work> {
        self.state().progress_thread = ProgressThread::Ready;
        let (thread, program) = (self.clone(), self.clone());
        std::thread::spawn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                thread.suspend_progress_thread(None);
                work();
            }));
            let mut state = thread.state();
            (state.progress_thread, state.panic) = (ProgressThread::Absent, outcome.err());
            thread.0.changed.notify_all();
        });
        Ok(Box::new(move || {
            while program.state().progress_thread != ProgressThread::Absent {
                program.compute();
            }
        }))
    }
}
