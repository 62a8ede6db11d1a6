//! The blocked-rank report: tells `mpiexec` what a long wait is for, so that it can explain a deadlock.
//!
//! All of this runs in a thread that has slept for a while and has nothing else to do. A wait that is shorter costs
//! nothing: what it is for is only a closure, and the call's name is read off the stack.

mod caller;
mod needs;
mod threads;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrule_bootstrap::report::{Call, Hope, News, Report};
use nix::unistd::{Pid, gettid};

pub(crate) use self::needs::Awaited;
use super::Runtime;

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
    calls: BTreeMap<Pid, Call>,
    /// What the launcher was last told, with the engine's epoch, and when.
    told: Option<(Report, u64, Instant)>,
}

/// One thread's wait, since anything last moved.
pub(super) struct LongWait<'a> {
    runtime: &'a Runtime,
    since: Instant,
    /// The thread, once it is among the waiters.
    thread: Option<Pid>,
}

impl<'a> LongWait<'a> {
    pub(super) fn new(runtime: &'a Runtime) -> Self {
        Self { runtime, since: Instant::now(), thread: None }
    }

    /// Called between sleeps.
    #[cold]
    pub(super) fn report(&mut self, awaited: &dyn Fn() -> Awaited) {
        let runtime = self.runtime;
        if self.since.elapsed() < INTERVAL || !runtime.process().try_job().is_some_and(|job| job.takes_reports()) {
            return;
        }
        if self.thread.is_none() {
            let (name, site) = caller::find().unzip();
            let call = Call { name, site: site.flatten(), needs: awaited().needs(runtime) };
            self.state().calls.insert(*self.thread.insert(gettid()), call);
        }
        let mut state = self.state();
        if state.told.as_ref().is_some_and(|(.., at)| at.elapsed() < INTERVAL) {
            return;
        }
        let (transit, calls) = (runtime.lock().transit(), state.calls.values());
        let hopes = [
            (
                Hope::Connection,
                calls.clone().any(|call| call.name.as_deref().is_some_and(|it| CONNECTING.contains(&it))),
            ),
            (Hope::Transfer, transit.is_moving || runtime.lock().transports().is_delivering()),
            (Hope::Thread, threads::any_may_run(|thread| state.calls.contains_key(&thread))),
        ];
        let report = Report {
            job: runtime.process().id().job,
            calls: calls.cloned().collect(),
            hope: hopes.into_iter().find_map(|(hope, holds)| holds.then_some(hope)),
            messages: transit.messages,
            unanswered: transit.unanswered,
        };
        let is_same = state.told.as_ref().is_some_and(|(told, epoch, _)| *told == report && *epoch == transit.epoch);
        if let Some(mut job) = runtime.process().try_job() {
            job.report(&if is_same { News::StillWaits } else { News::Waits(report.clone()) });
            state.told = Some((report, transit.epoch, Instant::now()));
        }
    }

    fn state(&self) -> MutexGuard<'a, State> {
        self.runtime.0.waiters.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for LongWait<'_> {
    fn drop(&mut self) {
        let Some(thread) = self.thread else { return };
        let mut state = self.state();
        state.calls.remove(&thread);
        // If another thread is talking to the launcher, that learns of the change from the silence.
        if let Some((_, mut job)) = state.told.take().zip(self.runtime.process().try_job()) {
            job.report(&News::Resumed);
        }
    }
}
