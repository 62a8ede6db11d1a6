//! What a program does with a [`Request`]: wait, test, start, cancel and free.
//!
//! The public calls take the requests of all the process's channels, and turn to the one that has each.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use ferrule_bootstrap::Listener;

use super::blocked::Awaited;
use super::{Locked, Runtime};
use crate::calls;
use crate::channel::Channel;
use crate::engine::{Generalized, Request, State};
use crate::envelope::Context;
use crate::error::{Class, Error, Result};
use crate::status::{Completion, Status};

/// Long enough for the other ranks to come to a stand too, and for `mpiexec` to make sure of that.
const RECEIPT_PATIENCE: Duration = Duration::from_millis(2500);

/// What a look at several requests found. Null and inactive ones do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found<T> {
    /// There is nothing to wait for.
    NoneActive,
    /// None is complete yet.
    Pending,
    /// These are complete: waiting for them returns at once.
    Complete(T),
}

/// Requests that [`Runtime::try_wait_each`] may complete, and where their statuses go. It is used under the lock.
pub trait Batch {
    /// The next request, unless there is none or it needs the general call.
    fn peek(&self) -> Option<Request>;
    /// That request is complete. It is freed, unless it `persists`.
    fn advance(&mut self, status: Status, persists: bool);
}

/// What a receive reports that stays pending.
fn interrupted((error, context): (Error, Context)) -> Completion {
    Completion {
        status: Status::EMPTY,
        error: Some(Error::new(Class::ProcFailedPending, error)),
        context,
        persists: true,
    }
}

impl Locked {
    /// Ends a receive that a failure interrupts. True if the request is not active.
    pub(super) fn settle(&mut self, request: Request) -> bool {
        self.interruption(request).into_iter().for_each(|(error, context)| self.abort(request, error, context));
        !self.is_active(request)
    }

    fn has_met_loss(&mut self, request: Request) -> bool {
        let outcome =
            (self.state(request) == Ok(State::Complete)).then(|| self.conclude(request, false).ok()).flatten();
        outcome.and_then(|it| it.error).is_some_and(|it| it.is_interruption()) || self.is_interrupted(request)
    }

    /// A receive that a failure interrupts counts as complete, since a wait for it returns at once.
    #[inline]
    fn state_for_waits(&mut self, request: Request) -> Result<State> {
        let state = self.state(request)?;
        Ok(if state == State::Active && self.is_interrupted(request) { State::Complete } else { state })
    }
}

impl Runtime {
    /// Waits for a request, and frees it unless it is persistent. Fails only if there is no such request.
    ///
    /// A receive from any source ends with an error if a possible sender has failed, unless that has been acknowledged.
    #[inline(always)]
    pub fn wait(&self, request: Request) -> Result<Completion> {
        self.channel_of(request).wait_as(request, false)
    }

    /// Like [`Runtime::wait`], but such a receive stays pending. Its error is then [`Class::ProcFailedPending`], and it
    /// [persists](Completion::persists).
    #[inline(always)]
    pub fn wait_resumably(&self, request: Request) -> Result<Completion> {
        self.channel_of(request).wait_as(request, true)
    }

    #[inline(always)]
    fn wait_as(&self, request: Request, is_resumable: bool) -> Result<Completion> {
        match self.try_wait(request) {
            Some((status, persists)) => Ok(Completion { persists, ..Completion::of(status) }),
            None => self.wait_long(request, is_resumable),
        }
    }

    /// The first step of [`Runtime::wait`], for a request that completes in a moment and has only a status to report.
    #[inline(always)]
    fn try_wait(&self, request: Request) -> Option<(Status, bool)> {
        let mut engine = self.lock_as_owner()?;
        if engine.is_active(request) {
            self.spin_for(&mut engine, request);
        }
        engine.take_plain(request, |status, persists| (status, persists))
    }

    /// The first step of [`Runtime::wait`] for one request after another, until it does not apply.
    #[inline(always)]
    pub fn try_wait_each(&self, batch: &mut impl Batch) {
        let channel = batch.peek().map_or(self, |first| self.channel_of(first));
        let mut engine = channel.lock();
        // Spinning under the mutex would keep the other threads out.
        let may_spin = engine.is_owners();
        while let Some(request) = batch.peek() {
            let taken = engine.take_plain(
                request,
                #[inline(always)]
                |status, persists| batch.advance(status, persists),
            );
            if taken.is_none() && !(may_spin && engine.is_active(request) && channel.spin_for(&mut engine, request)) {
                return;
            }
        }
    }

    #[inline(never)]
    fn wait_long(&self, request: Request, is_resumable: bool) -> Result<Completion> {
        if let Some((status, persists)) = self.try_wait_for_task(request) {
            return Ok(Completion { persists, ..Completion::of(status) });
        }
        let look = || {
            let mut engine = self.lock();
            let pending = is_resumable.then(|| engine.interruption(request)).flatten().map(interrupted);
            (pending.is_some() || engine.settle(request)).then_some(pending)
        };
        self.wait_on(|| Awaited::Requests(vec![request]), look).map_or_else(|| self.conclude(request, true), Ok)
    }

    /// Whether a request is a receive that [`Runtime::wait_resumably`] would leave pending.
    pub fn is_interrupted(&self, request: Request) -> bool {
        self.channel_of(request).lock().is_interrupted(request)
    }

    /// Whether one of the `requests` has met with a loss or a revocation, in a job that has lost ranks.
    #[inline]
    pub fn has_any_met_loss(&self, mut requests: impl Iterator<Item = Request>) -> bool {
        self.has_lost_ranks() && requests.any(|request| self.lock().has_met_loss(request))
    }

    /// Waits until none of the labelled `requests` is active, or one has met with a loss or a revocation. Gives the
    /// labels of those that are still active.
    pub fn wait_all_until_loss<L>(&self, requests: impl Iterator<Item = (L, Request)> + Clone) -> Vec<L> {
        let is_active = |engine: &mut Locked, request| engine.state_for_waits(request) == Ok(State::Active);
        let (mut rest, mut mishaps_seen) = (requests.clone().map(|(_, request)| request).peekable(), 0);
        let look = || {
            let engine = &mut self.lock();
            while rest.next_if(|&request| !is_active(engine, request)).is_some() {}
            let is_news = std::mem::replace(&mut mishaps_seen, engine.mishaps()) != mishaps_seen;
            let has_ended = rest.peek().is_none() || is_news && requests.clone().any(|(_, it)| engine.has_met_loss(it));
            has_ended.then(|| requests.clone().filter(|&(_, it)| is_active(engine, it)).map(|(it, _)| it).collect())
        };
        self.wait_on(|| Awaited::Requests(requests.clone().map(|(_, request)| request).collect()), look)
    }

    /// With `--check`, waits for some `requests` as the standard allows: until receives have matched the sends among
    /// them. A program that counts on buffering then stands still, and `mpiexec` says why. It goes on after a while.
    #[inline(always)]
    pub fn await_receipts(&self, requests: impl Iterator<Item = Request>) {
        #[cold]
        fn check(runtime: &Runtime, requests: Vec<Request>) {
            if runtime.outlives_ranks() || runtime.listener() != Listener::Mpiexec {
                return;
            }
            runtime.wait_all_until_loss(requests.iter().map(|&request| ((), request)));
            for request in requests {
                let Some(receipt) = runtime.lock().receipt_for(request) else { continue };
                let deadline = Instant::now() + RECEIPT_PATIENCE;
                let has_ended = || (receipt.has_come() || Instant::now() >= deadline).then_some(());
                runtime.wait_on(|| Awaited::Receipt(receipt.of), has_ended);
                if !receipt.has_come() {
                    runtime.lock().excuse(&receipt);
                }
            }
        }
        if calls::is_on() && self.settings().check {
            check(self, requests.collect());
        }
    }

    /// Awaits what [`Runtime::wait`] does, but leaves the request to be taken.
    pub(crate) fn until_settled(&self, request: Request) -> impl Future<Output = ()> {
        poll_fn(move |_| if self.lock().settle(request) { Poll::Ready(()) } else { Poll::Pending })
    }

    /// The outcome of a request that is not active. With `take`, it is then freed or made inactive.
    fn conclude(&self, request: Request, take: bool) -> Result<Completion> {
        let mut engine = self.lock();
        let plain = |status, persists| Completion { persists, ..Completion::of(status) };
        if take && let Some(completion) = engine.take_plain(request, plain) {
            return Ok(completion);
        }
        if let Some(interruption) = engine.interruption(request) {
            return Ok(interrupted(interruption));
        }
        let generalized = engine.generalized(request);
        let mut completion = engine.conclude(request, take)?;
        drop(engine);
        if let Some(generalized) = generalized {
            (completion.status, completion.error) = generalized.query();
            if take && let Err(error) = generalized.free() {
                completion.error = Some(error);
            }
        }
        Ok(completion)
    }

    /// Like [`Runtime::wait`] if the request is complete or inactive.
    pub fn test(&self, request: Request) -> Result<Option<Completion>> {
        self.all_complete([request].into_iter())?.then(|| self.wait(request)).transpose()
    }

    /// Like [`Runtime::test`], but leaves the request as it is.
    pub fn peek(&self, request: Request) -> Result<Option<Completion>> {
        self.all_complete([request].into_iter())?.then(|| self.channel_of(request).conclude(request, false)).transpose()
    }

    /// Whether none of the requests is still pending, after making progress if one was.
    #[inline]
    pub fn all_complete(&self, requests: impl Iterator<Item = Request>) -> Result<bool> {
        if self.has_other_channels() { self.all_complete_anywhere(requests) } else { self.all_complete_here(requests) }
    }

    #[inline(never)]
    fn all_complete_anywhere(&self, requests: impl Iterator<Item = Request>) -> Result<bool> {
        let mut is_pending = [false; Channel::MOST];
        for request in requests {
            let channel = self.channel_of(request);
            let is_pending = &mut is_pending[channel.process().channel().number()];
            *is_pending = *is_pending || !channel.all_complete_here([request].into_iter())?;
        }
        Ok(!is_pending.contains(&true))
    }

    #[inline(always)]
    fn all_complete_here(&self, requests: impl Iterator<Item = Request>) -> Result<bool> {
        let (mut engine, mut may_poll) = (self.lock(), true);
        for request in requests {
            while engine.state(request)? == State::Active && !engine.is_interrupted(request) {
                drop(engine);
                // Another thread's progress is seen by the next call.
                if !(std::mem::take(&mut may_poll) && self.poll_for(|| Awaited::Requests(vec![request]))) {
                    return Ok(false);
                }
                engine = self.lock();
            }
        }
        Ok(true)
    }

    /// The place of the first complete request. With `block`, waits until there is one.
    pub fn any_complete(
        &self,
        requests: impl Iterator<Item = Option<Request>> + Clone,
        block: bool,
    ) -> Result<Found<usize>> {
        let mut first = None;
        let any_active = self.search(requests, block, |place| first.replace(place).is_some())?;
        Ok(first.map_or(if any_active { Found::Pending } else { Found::NoneActive }, Found::Complete))
    }

    /// The places of all complete requests. With `block`, waits until there is one.
    pub fn some_complete(
        &self,
        requests: impl Iterator<Item = Option<Request>> + Clone,
        block: bool,
    ) -> Result<Found<Vec<usize>>> {
        let mut places = Vec::new();
        // Requests that could complete must not starve behind those that already have.
        self.channels_of(requests.clone().flatten()).for_each(|channel| _ = channel.advance());
        let any_active = self.search(requests, block, |place| {
            places.push(place);
            true
        })?;
        places.sort_unstable();
        Ok(match (any_active, places.is_empty()) {
            (false, _) => Found::NoneActive,
            (true, true) => Found::Pending,
            (true, false) => Found::Complete(places),
        })
    }

    /// Shows `found` the places of complete requests while it asks for more. Says whether any request counts at all.
    fn search(
        &self,
        requests: impl Iterator<Item = Option<Request>> + Clone,
        block: bool,
        mut found: impl FnMut(usize) -> bool,
    ) -> Result<bool> {
        let mut others = self.channels_of(requests.clone().flatten());
        let (home, mut seen_epoch) = (others.next().expect("there is always one"), None);
        let is_alone = others.clone().next().is_none();
        let mut look = || {
            home.advance_others(others.clone());
            let (mut pending, mut complete) = (false, false);
            for channel in [home].into_iter().chain(others.clone()) {
                let mut engine = channel.lock();
                if is_alone && seen_epoch.replace(engine.epoch()) == Some(engine.epoch()) {
                    return None;
                }
                let placed = requests.clone().enumerate().filter_map(|(place, request)| Some((place, request?)));
                for (place, request) in placed.filter(|&(_, request)| is_alone || self.channel_of(request) == channel) {
                    match engine.state_for_waits(request) {
                        Err(error) => return Some(Err(error)),
                        Ok(State::Complete) if !found(place) => return Some(Ok(true)),
                        Ok(State::Complete) => complete = true,
                        Ok(State::Active) => pending = true,
                        Ok(State::Inactive) => {}
                    }
                }
            }
            (complete || !pending).then_some(Ok(complete))
        };
        let awaited = || Awaited::Requests(requests.clone().flatten().collect());
        if block {
            return home.wait_on(awaited, look);
        }
        look().unwrap_or_else(|| {
            home.poll_for(awaited);
            look().unwrap_or(Ok(true))
        })
    }

    /// Starts an inactive persistent request.
    #[inline(always)]
    pub fn start_request(&self, request: Request) -> Result<()> {
        let channel = self.channel_of(request);
        let (mut engine, mut steps) = (channel.lock_with_news(), None);
        engine.start_persistent(request, &mut steps)?;
        if let Some(steps) = steps {
            drop(engine);
            channel.run_as(request, steps);
        } else {
            channel.leave(engine, request);
        }
        Ok(())
    }

    /// Marks a request for cancellation. It must still be completed or freed.
    pub fn cancel(&self, request: Request) -> Result<()> {
        let channel = self.channel_of(request);
        let mut engine = channel.lock();
        engine.refuse_if_partitioned(request, "cancelled")?;
        if let Some(generalized) = engine.generalized(request) {
            let is_complete = !engine.is_active(request);
            drop(engine);
            return generalized.cancel(is_complete);
        }
        engine.cancel(request);
        drop(engine);
        // A message to this very process is withdrawn in two passes, and programs expect that to be over on return.
        for _ in 0..2 {
            channel.advance();
        }
        Ok(())
    }

    /// Fails unless the program may give the request up now.
    pub fn check_freeable(&self, request: Request) -> Result<()> {
        self.channel_of(request).lock().refuse_if_partitioned(request, "freed")
    }

    /// Gives up a request. An operation under way goes on.
    pub fn free_request(&self, request: Request) -> Result<()> {
        let mut engine = self.channel_of(request).lock();
        if engine.state(request)? == State::Active {
            engine.detach(request);
            return Ok(());
        }
        let generalized = engine.generalized(request);
        engine.free(request);
        engine.flush();
        drop(engine);
        generalized.map_or(Ok(()), |generalized| generalized.free())
    }

    /// `MPI_Grequest_start`.
    pub fn start_generalized(&self, generalized: Arc<dyn Generalized>) -> Result<Request> {
        self.lock().start_generalized(generalized)
    }

    /// `MPI_Grequest_complete`, which is also allowed after the request was freed.
    pub fn complete_generalized(&self, request: Request) -> Result<()> {
        let freed = self.channel_of(request).lock().complete_generalized(request)?;
        freed.map_or(Ok(()), |generalized| generalized.free())
    }
}
