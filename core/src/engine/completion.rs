//! The life of a request: making it, counting it down, completing it and freeing it.

use std::any::Any;
use std::sync::Arc;

use super::operation::{Operation, Receive, Send, Stage};
use super::requests::{Callback, Generalized, Persistent, Request, State, stale};
use super::tasks::Steps;
use super::{Address, Engine, Protocol};
use crate::envelope::Context;
use crate::error::Result;
use crate::status::{Completion, Status};
use crate::{calls, ensure, error};

impl Engine {
    /// A new request, which the caller starts or frees.
    #[inline(always)]
    pub(crate) fn create_request(&mut self) -> Result<Request> {
        self.protocol.requests.create()
    }

    /// Whether a request can be made without growing the table.
    #[inline(always)]
    pub(crate) fn has_free_request(&self) -> bool {
        self.protocol.requests.has_free()
    }

    /// Fails if the program may not name the request.
    #[inline]
    pub(crate) fn state(&mut self, request: Request) -> Result<State> {
        Ok(self.protocol.requests.named(request)?.state())
    }

    #[inline(always)]
    pub(crate) fn is_active(&self, request: Request) -> bool {
        self.protocol.requests.is_active(request)
    }

    /// Starts `request` as one that completes after so many calls of [`Engine::count_event`].
    #[inline]
    pub(crate) fn start_counted(&mut self, request: Request, context: Context, events: usize) {
        match events {
            0 => self.protocol.finish(request, || Operation::DONE),
            _ => self.protocol.requests[request].operation.overwrite(Operation::Counted { events, context }),
        }
    }

    pub(crate) fn count_event(&mut self, request: Request) {
        self.protocol.count_event(request);
    }

    /// Completes a new or a counted request with this outcome.
    #[inline]
    pub(crate) fn complete_with(&mut self, request: Request, Completion { status, error, context, .. }: Completion) {
        let slot = &mut self.protocol.requests[request];
        slot.operation = Operation::Inactive;
        if error.is_some() {
            slot.extra().error = error;
            self.protocol.mishaps += 1;
        }
        self.protocol.finish(request, || Operation::Done { status, context });
    }

    /// Has `callback` run when a request that is not complete yet completes.
    pub(crate) fn on_completion(&mut self, request: Request, callback: Callback) {
        self.protocol.requests[request].extra().callback = Some(callback);
    }

    /// Has a request that is not complete yet be freed when it completes.
    pub(crate) fn detach(&mut self, request: Request) {
        self.protocol.requests[request].is_detached = true;
    }

    /// Frees a request that is not active.
    pub(crate) fn free(&mut self, request: Request) {
        self.protocol.requests.free(request);
    }

    /// The first step of [`Engine::conclude`], for a request with nothing to `report` but its status and whether it
    /// persists.
    #[inline(always)]
    pub(crate) fn take_plain<T>(&mut self, request: Request, report: impl FnOnce(Status, bool) -> T) -> Option<T> {
        if calls::is_on() {
            self.note_plain(request);
        }
        self.protocol.requests.take_plain(request, report)
    }

    /// Tells whoever follows the program's calls that it takes a request, if that is complete and has nothing else to
    /// report. [`Engine::conclude`] tells of the others.
    #[cold]
    fn note_plain(&mut self, request: Request) {
        let slot = self.protocol.requests.get(request).filter(|slot| slot.extra.is_none());
        slot.inspect(|slot| slot.operation.note_taken(self.protocol.epoch));
    }

    /// The outcome of a request that is not active. With `take`, it is then freed, or made inactive if it persists.
    #[inline(always)]
    pub(crate) fn conclude(&mut self, request: Request, take: bool) -> Result<Completion> {
        let slot = self.protocol.requests.named(request)?;
        let completion = slot.completion();
        if take {
            slot.operation.note_taken(self.protocol.epoch);
        }
        if take && completion.persists {
            slot.extra = None;
            slot.operation.overwrite(Operation::Inactive);
        } else if take {
            self.free(request);
        }
        Ok(completion)
    }

    /// Takes the outcome of one of the library's own requests, if it is complete.
    #[inline]
    pub(crate) fn take_completion(&mut self, request: Request) -> Option<Completion> {
        let slot = Some(&self.protocol.requests[request]).filter(|slot| !slot.operation.is_under_way())?;
        let completion = slot.completion();
        self.free(request);
        Some(completion)
    }

    /// Makes an inactive persistent request.
    pub(crate) fn create_persistent(&mut self, persistent: Box<dyn Persistent>) -> Result<Request> {
        let request = self.create_request()?;
        let slot = &mut self.protocol.requests[request];
        (slot.is_persistent, slot.persistent) = (true, Some(persistent));
        Ok(request)
    }

    /// Starts an inactive persistent request. The caller is to run the `steps` that it leaves, if any.
    #[inline(always)]
    pub(crate) fn start_persistent(&mut self, request: Request, steps: &mut Option<Steps>) -> Result<()> {
        let slot = self.protocol.requests.named(request)?;
        let persistent = slot.persistent.take_if(|_| matches!(slot.operation, Operation::Inactive));
        let mut persistent =
            persistent.ok_or_else(|| error!(Request, "the request is not persistent, or is active already"))?;
        let started = persistent.start(self, request, steps);
        self.protocol.requests[request].persistent = Some(persistent);
        started
    }

    /// What a persistent request does, if that is a `P`.
    pub(crate) fn persistent<P: Persistent>(&mut self, request: Request) -> Option<&mut P> {
        let persistent = self.protocol.requests.get(request)?.persistent.as_deref_mut()?;
        (persistent as &mut dyn Any).downcast_mut()
    }

    /// Fails for a partitioned request that has been started, which the standard forbids to be cancelled or freed.
    pub(crate) fn refuse_if_partitioned(&mut self, request: Request, verb: &str) -> Result<()> {
        let slot = self.protocol.requests.named(request)?;
        let persistent = slot.persistent.as_ref();
        ensure!(
            !persistent.is_some_and(|persistent| persistent.is_partitioned()) || slot.state() == State::Inactive,
            Request,
            "a partitioned request cannot be {verb} while it is active; wait for it first"
        );
        Ok(())
    }

    /// Makes an active generalized request.
    pub(crate) fn start_generalized(&mut self, generalized: Arc<dyn Generalized>) -> Result<Request> {
        let request = self.create_request()?;
        self.protocol.requests[request].extra().generalized = Some(generalized);
        self.start_counted(request, Context::SELF, 1);
        Ok(request)
    }

    /// The program's side of a request, if it is a generalized one.
    pub(crate) fn generalized(&mut self, request: Request) -> Option<Arc<dyn Generalized>> {
        self.protocol.requests.get(request)?.extra.as_ref()?.generalized.clone()
    }

    /// Completes a generalized request. If the program has freed that, gives its side for the caller to free.
    pub(crate) fn complete_generalized(&mut self, request: Request) -> Result<Option<Arc<dyn Generalized>>> {
        let slot = self.protocol.requests.get(request).ok_or_else(|| stale(request))?;
        let (is_pending, was_freed) = (slot.operation.is_under_way(), slot.is_detached);
        let generalized = self.generalized(request).filter(|_| is_pending);
        ensure!(generalized.is_some(), Request, "the request is not a pending generalized one");
        self.count_event(request);
        Ok(generalized.filter(|_| was_freed))
    }
}

impl Protocol {
    /// Starts a request of the engine's own, which is freed when it completes.
    ///
    /// The peer that it serves cannot be told of a failure, so a full table ends the job.
    pub(super) fn start_internal(&mut self, operation: Operation) -> Request {
        let request = self.requests.create().unwrap_or_else(|error| self.process.fatal(error));
        let slot = &mut self.requests[request];
        slot.is_detached = true;
        slot.operation.overwrite(operation);
        request
    }

    /// Counts one of the events that a send, a transfer or a counted request waits for.
    pub(crate) fn count_event(&mut self, request: Request) {
        let operation = &mut self.requests[request].operation;
        let left = match operation {
            Operation::Send(Send { events, .. }) | Operation::Transfer { runs: events, .. } => {
                *events -= 1;
                *events as usize
            }
            Operation::Counted { events, .. } => {
                *events -= 1;
                *events
            }
            _ => unreachable!("the request waits for an event"),
        };
        if left == 0 {
            self.complete(request);
        }
    }

    /// Counts `len` more bytes of a receive as in place. True if it waits for nothing more.
    #[inline]
    pub(super) fn count_bytes(&mut self, request: Request, len: usize) -> bool {
        let receive = self.requests[request].operation.as_receive();
        receive.missing -= len;
        let is_whole = receive.missing == 0 && receive.read.as_ref().is_none_or(|read| !read.awaits_verdict());
        if is_whole {
            self.complete(request);
        }
        is_whole
    }

    /// Ends the operation of a request that waits for nothing more, and gives back what it holds.
    pub(super) fn complete(&mut self, request: Request) {
        let operation = &mut self.requests[request].operation;
        match *operation {
            Operation::Send(Send { peer, stage, ref mut loans, is_cancelled, .. }) => {
                let loans = std::mem::take(loans);
                *operation = Operation::Inactive;
                self.rendezvous.end_send(request);
                self.release_loans(loans);
                match stage {
                    _ if is_cancelled => self.finish(request, || Operation::CANCELLED),
                    Stage::Announced { envelope, sequence } => {
                        self.finish(request, || Operation::Sent { to: Address { peer, envelope }, sequence });
                    }
                    _ => self.finish(request, || Operation::DONE),
                }
            }
            Operation::Receive(Receive { read: None, from, envelope: Some(envelope), len, .. }) => {
                *operation = Operation::Inactive;
                self.finish(request, || Operation::Received { from, envelope, bytes: len });
            }
            _ => match std::mem::replace(operation, Operation::Inactive) {
                Operation::Receive(receive @ Receive { read: Some(_), .. }) => self.end_read(request, receive),
                Operation::Transfer { loans, .. } => {
                    self.release_loans(loans);
                    self.finish(request, || Operation::DONE);
                }
                other => {
                    // A payload in GPU memory is complete only now.
                    drop(other);
                    self.finish(request, || Operation::DONE);
                }
            },
        }
    }

    /// Gives a request that holds nothing its complete `outcome`, and tells whoever is to know. The outcome is built
    /// once its slot is found, as [`Operation::overwrite`] asks.
    #[inline(always)]
    pub(super) fn finish(&mut self, request: Request, outcome: impl FnOnce() -> Operation) {
        self.epoch += 1;
        let slot = &mut self.requests[request];
        slot.operation.overwrite(outcome());
        if !slot.is_plain() {
            self.notify(request);
        }
    }

    #[inline(never)]
    pub(super) fn notify(&mut self, request: Request) {
        let slot = &mut self.requests[request];
        let is_detached = slot.is_detached;
        if let Some(task) = slot.task.take() {
            self.ready.push(task);
        }
        if let Some(extra) = &mut slot.extra {
            let (block, callback, counted) = (extra.block.take(), extra.callback.take(), extra.counted.take());
            let callback = callback.map(|callback| (callback, extra.error.clone()));
            block.into_iter().for_each(|block| self.pools.give_back(block));
            callback.into_iter().for_each(|(callback, error)| callback(self, error));
            counted.into_iter().for_each(|counted| self.counters.end(counted));
        }
        if is_detached {
            self.requests.free(request);
        }
    }
}
