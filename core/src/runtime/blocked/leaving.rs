//! Waits on the way out, which must not hide an error.
//!
//! A rank that returns an error runs its destructors first, and some of those need the other ranks, who may be waiting for
//! this one somewhere else. The error is then never printed. A destructor cannot tell why it runs, so it waits as usual
//! until `mpiexec` has seen others wait for this rank in vain. Under another launcher, a long wait stands for that.

use std::cell::RefCell;
use std::sync::mpsc::channel;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ferrule_bootstrap::Listener;
use ferrule_observe::python;

use crate::error::Error;
use crate::process::at_successful_exit;
use crate::runtime::Runtime;
use crate::{calls, threads};

thread_local! {
    /// What the thread does once its wait is seen to be in vain.
    static WAY_OUT: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
}

/// The last of the threads that go on with steps which the program has given up. Each first joins the one before it.
#[derive(Default)]
pub(in crate::runtime) struct Stragglers(Mutex<Option<JoinHandle<()>>>);

/// Whether the calling thread's wait is on the way out.
pub(super) fn is_leaving() -> bool {
    python::has_failed() || WAY_OUT.try_with(|way| way.borrow().is_some()).unwrap_or(false)
}

fn with_way_out<T>(way: impl FnOnce() + 'static, wait: impl FnOnce() -> T) -> T {
    let outer = WAY_OUT.replace(Some(Box::new(way)));
    let value = wait();
    WAY_OUT.set(outer);
    value
}

impl Runtime {
    /// Whether others wait in vain for this rank, which has been leaving `since` then.
    pub(super) fn is_awaited(&self, since: Instant) -> bool {
        let patience = Duration::from_secs(self.settings().report_after.into());
        match self.process().try_job() {
            Some(mut job) if job.listener() == Listener::Mpiexec => job.is_awaited(),
            job => job.is_some() && !patience.is_zero() && since.elapsed() > patience,
        }
    }

    pub(super) fn give_up(&self) {
        if python::has_failed() {
            self.process().fatal("the job ends, since other ranks wait for this one, which has an uncaught exception");
        }
        WAY_OUT.take().into_iter().for_each(|way| way());
    }

    /// Runs a `wait` that must end before an `error` can be returned. If it is in vain, the error ends the job.
    pub fn wait_despite<T>(&self, error: &Error, wait: impl FnOnce() -> T) -> T {
        if error.is_interruption() {
            return wait();
        }
        let (runtime, error) = (self.clone(), error.clone());
        with_way_out(move || runtime.process().fatal(error), wait)
    }

    fn stragglers(&self) -> MutexGuard<'_, Option<JoinHandle<()>>> {
        self.first_channel().0.stragglers.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the collective `step` of a destructor, which reports call by this `name`, in a thread of its own.
    ///
    /// If the wait for it is in vain, the caller goes on without it, and without any such step after it. A process that
    /// then exits with success waits for them all.
    pub fn take_last_step(&self, name: &'static str, step: impl FnOnce() + Send + 'static) {
        if self.process().job().listener() == Listener::Nobody {
            return step();
        }
        let earlier = self.stragglers().take().filter(|thread| !thread.is_finished());
        let (has_given_up, (give_up, given_up)) = (earlier.is_some(), channel());
        let thread = threads::spawn(move || {
            earlier.into_iter().for_each(|thread| drop(thread.join()));
            let step = || calls::named(name, None, step);
            if has_given_up { step() } else { with_way_out(move || _ = give_up.send(()), step) }
        });
        let thread =
            thread.unwrap_or_else(|error| self.process().fatal(format_args!("cannot start a thread: {error}")));
        if has_given_up || given_up.recv().is_ok() {
            *self.stragglers() = Some(thread);
            let runtime = self.clone();
            at_successful_exit(move || runtime.await_last_steps());
        } else {
            drop(thread.join());
        }
    }

    /// Waits for the steps that [`Runtime::take_last_step`] has gone on without.
    pub fn await_last_steps(&self) {
        let last = self.stragglers().take();
        last.into_iter().for_each(|thread| drop(thread.join()));
    }
}
