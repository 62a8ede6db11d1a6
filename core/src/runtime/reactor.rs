//! The reactor: a thread that waits for requests on behalf of futures, and wakes their tasks.
//!
//! It waits as a blocking call does, so it sleeps when nothing moves, and a deadlock report names what it waits for.
//! Wakers are woken and dropped with no lock held, since that runs an executor's code.

use std::panic::Location;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;

use super::blocked::Awaited;
use super::{Locked, Runtime};
use crate::engine::Request;
use crate::lock::Guard;
use crate::{calls, threads};

#[derive(Default)]
pub(super) struct Reactor {
    /// It is locked after the engine.
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    watched: FxHashMap<Request, Watcher>,
    /// Those whose requests have completed.
    due: Vec<Watcher>,
    /// Where the latest request was started, until the thread has taken note of it.
    news: Option<&'static Location<'static>>,
    thread: Option<JoinHandle<()>>,
    is_stopped: bool,
}

enum Watcher {
    Task(Waker),
    /// What an operation uses whose future has been dropped.
    Orphan(#[expect(dead_code, reason = "it is only kept")] Box<dyn Send>),
}

impl Reactor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Runtime {
    /// Ready once [`Runtime::wait`] would return at once, for a `request` that was started at this `place`.
    pub fn poll_request(&self, request: Request, waker: &Waker, place: &'static Location<'static>) -> Poll<()> {
        let channel = self.channel_of(request);
        let (waker, mut engine) = (waker.clone(), channel.lock());
        if engine.settle(request) {
            return Poll::Ready(());
        }
        channel.watch_request(engine, request, Watcher::Task(waker), place);
        Poll::Pending
    }

    /// Frees a `request`, and drops what it `uses` once it is complete.
    pub fn abandon(&self, request: Request, uses: Box<dyn Send>, place: &'static Location<'static>) {
        let channel = self.channel_of(request);
        let mut engine = channel.lock();
        if engine.settle(request) {
            return engine.free(request);
        }
        engine.detach(request);
        channel.watch_request(engine, request, Watcher::Orphan(uses), place);
    }

    fn watch_request(
        &self,
        mut engine: Guard<'_, Locked>,
        request: Request,
        watcher: Watcher,
        place: &'static Location<'static>,
    ) {
        let mut state = self.0.reactor.state();
        let earlier = state.watched.insert(request, watcher);
        if earlier.is_none() {
            let reactor = Arc::clone(&self.0.reactor);
            let complete = move |_: &mut _, _| {
                let state = &mut *reactor.state();
                state.due.extend(state.watched.remove(&request));
            };
            engine.on_completion(request, Box::new(complete));
            engine.note_change();
            state.news = Some(place);
            self.0.reactor.has_work.notify_one();
        }
        if state.thread.is_none() && !state.is_stopped {
            let runtime = self.clone();
            let thread = threads::spawn(move || runtime.react());
            let failed = |error| self.process().fatal(format_args!("cannot start a thread: {error}"));
            state.thread = Some(thread.unwrap_or_else(failed));
        }
        drop((state, engine, earlier));
    }

    fn react(&self) {
        let (reactor, mut place, mut mishaps) = (&*self.0.reactor, None, 0);
        loop {
            let is_idle = |state: &mut State| state.watched.is_empty() && state.due.is_empty() && !state.is_stopped;
            let mut state =
                reactor.has_work.wait_while(reactor.state(), is_idle).unwrap_or_else(PoisonError::into_inner);
            if state.is_stopped {
                return;
            }
            place = state.news.take().or(place);
            drop(state);
            let look = || {
                // A loss interrupts a receive from any source without completing it, and only its future can end it.
                let is_disturbed =
                    self.has_lost_ranks() && std::mem::replace(&mut mishaps, self.lock().mishaps()) != mishaps;
                let State { watched, due, news, is_stopped, .. } = &mut *reactor.state();
                for watcher in is_disturbed.then(|| watched.values()).into_iter().flatten() {
                    if let Watcher::Task(waker) = watcher {
                        due.push(Watcher::Task(waker.clone()));
                    }
                }
                (!due.is_empty() || news.is_some() || *is_stopped).then(|| std::mem::take(due))
            };
            let awaited = || Awaited::Requests(reactor.state().watched.keys().copied().collect());
            for watcher in calls::named("MPI_Wait", place, || self.wait_on(awaited, look)) {
                if let Watcher::Task(waker) = watcher {
                    waker.wake();
                }
            }
        }
    }

    /// Ends the thread for good.
    pub(super) fn stop_reactor(&self) {
        let thread = {
            let (mut engine, mut state) = (self.lock(), self.0.reactor.state());
            engine.note_change();
            state.is_stopped = true;
            state.thread.take()
        };
        self.0.reactor.has_work.notify_one();
        self.0.followers.wake();
        // The thread itself finalizes if a waker that it drops is the last owner of a task that has the library.
        let other = thread.filter(|thread| thread.thread().id() != std::thread::current().id());
        other.into_iter().for_each(|thread| drop(thread.join()));
    }
}
