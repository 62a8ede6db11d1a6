//! The blocked-rank report: tells `mpiexec` what a long wait is for, so that it can explain a deadlock. Under another
//! launcher, the rank [says so itself](aloud).
//!
//! All of this runs in a thread that has slept or [polled](polling) for a while. A wait that is shorter costs nothing:
//! what it is for is only a closure, and the call's name is read off the stack.

mod aloud;
mod leaving;
mod needs;
mod polling;
mod threads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrule_bootstrap::Listener;
use ferrule_bootstrap::report::{Call, Hope, News, Report};
use ferrule_observe::source::Site;
use nix::unistd::{Pid, gettid};

pub(super) use self::leaving::Stragglers;
pub(crate) use self::needs::Awaited;
use super::Runtime;
use crate::calls;
use crate::engine::Transit;

/// How long a wait lasts before it is reported, and the least time between two reports.
const INTERVAL: Duration = Duration::from_millis(240);

/// Calls that wait for a process which no communicator shows yet.
const CONNECTING: [&str; 5] =
    ["MPI_Comm_accept", "MPI_Comm_connect", "MPI_Comm_join", "MPI_Comm_spawn", "MPI_Comm_spawn_multiple"];

/// The threads of a process that are in a long wait.
#[derive(Default)]
pub(super) struct Waiters(Mutex<State>);

#[derive(Default)]
struct State {
    threads: BTreeMap<Pid, Waiter>,
    /// What the launcher was last told, with the engine's epoch, and when.
    told: Option<(Report, u64, Instant)>,
    /// The calls that the rank has spoken of by itself.
    spoken_of: BTreeSet<Site>,
}

struct Waiter {
    /// The call that it is in, or those that it keeps making.
    calls: Vec<Call>,
    since: Instant,
    /// For a thread that polls, when it no longer counts unless it is seen again.
    until: Option<Instant>,
}

fn is_connecting(call: &Call) -> bool {
    CONNECTING.contains(&call.name())
}

impl Runtime {
    fn waiters(&self) -> MutexGuard<'_, State> {
        self.first_channel().0.waiters.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nobody, while another thread is talking to the launcher.
    pub(super) fn listener(&self) -> Listener {
        self.process().try_job().map_or(Listener::Nobody, |job| job.listener())
    }

    /// Tells the listener how the threads wait, if that is due.
    fn report_waiters(&self, state: &mut State) {
        state.threads.retain(|_, waiter| waiter.until.is_none_or(|until| until > Instant::now()));
        if self.listener() != Listener::Mpiexec {
            return self.speak_of_long_waits(state);
        }
        if state.told.as_ref().is_some_and(|(.., at)| at.elapsed() < INTERVAL) {
            return;
        }
        let (channels, calls) = (self.channels(), state.threads.values().flat_map(|waiter| &waiter.calls));
        let transit = channels.iter().map(|channel| channel.lock().transit()).fold(Transit::default(), Transit::and);
        let hopes = [
            (Hope::Connection, calls.clone().any(is_connecting)),
            (Hope::Transfer, transit.is_moving || channels.iter().any(|it| it.lock().transports().is_delivering())),
            (Hope::Thread, threads::any_may_run(|thread| state.threads.contains_key(&thread))),
        ];
        let report = Report {
            job: self.process().id().job,
            calls: calls.cloned().collect(),
            hope: hopes.into_iter().find_map(|(hope, holds)| holds.then_some(hope)),
            messages: transit.messages,
            unanswered: transit.unanswered,
        };
        let is_same = state.told.as_ref().is_some_and(|(told, epoch, _)| *told == report && *epoch == transit.epoch);
        if let Some(mut job) = self.process().try_job() {
            job.report(&if is_same { News::StillWaits } else { News::Waits(report.clone()) });
            state.told = Some((report, transit.epoch, Instant::now()));
        }
    }

    /// Takes the calling thread off the waiters.
    fn resume(&self) {
        let mut state = self.waiters();
        state.threads.remove(&gettid());
        // If another thread is talking to the launcher, that learns of the change from the silence.
        if let Some((_, mut job)) = state.told.take().zip(self.process().try_job()) {
            job.report(&News::Resumed);
        }
    }
}

/// One thread's wait, since anything last moved.
pub(super) struct LongWait<'a> {
    runtime: &'a Runtime,
    since: Instant,
    /// The thread is among the waiters.
    is_listed: bool,
}

impl<'a> LongWait<'a> {
    pub(super) fn new(runtime: &'a Runtime) -> Self {
        Self { runtime, since: Instant::now(), is_listed: false }
    }

    /// Called between sleeps.
    #[cold]
    pub(super) fn report(&mut self, awaited: &dyn Fn() -> Awaited) {
        let runtime = self.runtime;
        if self.since.elapsed() < INTERVAL || runtime.listener() == Listener::Nobody {
            return;
        }
        if !std::mem::replace(&mut self.is_listed, true) {
            let (site, needs) = (calls::find_site(), awaited().needs(runtime));
            let call = Call { site, needs, is_polling: false, is_leaving: leaving::is_leaving() };
            runtime.waiters().threads.insert(gettid(), Waiter { calls: vec![call], since: self.since, until: None });
        }
        runtime.report_waiters(&mut runtime.waiters());
        if leaving::is_leaving() && runtime.is_awaited(self.since) {
            self.is_listed = false;
            runtime.resume();
            runtime.give_up();
        }
    }
}

impl Drop for LongWait<'_> {
    fn drop(&mut self) {
        if self.is_listed {
            self.runtime.resume();
        }
    }
}
