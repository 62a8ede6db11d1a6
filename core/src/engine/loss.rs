//! Giving up a peer that has died, and operations that can no longer end.
//!
//! The engine never decides that a peer is dead. A transport that loses one only makes it a *suspect*, and whatever
//! waits for it goes on waiting. The runtime asks the launcher, and has the engine [cut it off](Engine::cut_off) at the
//! launcher's word. So all survivors come to know of the same deaths.

use ferrule_transports::Peer;

use super::operation::{Operation, Receive, Send, Stage};
use super::peers::ShortPath;
use super::receive::{Inflow, Target};
use super::requests::Request;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::buffer::Scratch;
use crate::envelope::{Context, Envelope};
use crate::error;
use crate::error::{Error, Result};

/// What has become of a peer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    #[default]
    Alive,
    /// A transport has lost it.
    Suspected,
    Failed,
    /// It has left in good order.
    Finalized,
}

impl Fate {
    #[inline(always)]
    pub(crate) fn is_gone(self) -> bool {
        self >= Self::Failed
    }
}

/// What the engine has for the runtime's recovery to act on.
pub(crate) enum Tiding {
    /// A peer has become a suspect, for this reason.
    Suspect(Peer, String),
    /// A peer has sent these bytes by [`Engine::send_notice`].
    Notice(Peer, Vec<u8>),
}

impl Engine {
    #[inline]
    pub(crate) fn fate(&self, peer: Peer) -> Fate {
        self.protocol.peers[peer].fate
    }

    /// A count that grows whenever a peer is lost, or a request ends because of that or of a revocation.
    pub(crate) fn mishaps(&self) -> u64 {
        self.protocol.mishaps
    }

    /// Fails if a peer is gone.
    pub(crate) fn check_alive(&self, peer: Peer) -> Result<()> {
        if self.fate(peer).is_gone() { Err(self.protocol.loss_of(peer)) } else { Ok(()) }
    }

    /// Sends bytes for a peer's recovery. They arrive after all that was sent to it before.
    pub(crate) fn send_notice(&mut self, to: Peer, notice: &[u8]) {
        if !self.fate(to).is_gone() {
            self.flush();
            let copy = Scratch::copy_of(notice).unwrap_or_else(|error| self.protocol.process.fatal(error));
            self.protocol.send_body(to, Header::Notice { len: notice.len() }, copy.into());
            self.flush();
        }
    }

    pub(crate) fn take_tiding(&mut self) -> Option<Tiding> {
        self.protocol.tidings.pop_front()
    }

    /// Takes in what a peer that has met its `fate` has sent, and fails all that still waits for it.
    ///
    /// Only the caller knows which posted receives those are, and it [aborts](Engine::abort) them. It also gives the
    /// `own_context` of the communicator that the peer has received on by another.
    pub(crate) fn cut_off(&mut self, peer: Peer, fate: Fate, own_context: impl Fn(Context) -> Context) {
        self.transports.abandon(peer, &mut self.protocol);
        let state = &mut self.protocol.peers[peer];
        (state.fate, state.short_path) = (fate, ShortPath::CLOSED);
        state.inflow = Some(Inflow { target: Target::Nowhere, offset: 0, end: usize::MAX });
        self.protocol.fail_all_with(peer, own_context);
    }

    /// Ends an operation with an `error`, if it has not met its partner yet. That is raised on this `context`.
    ///
    /// A message that has left is withdrawn first, since its receiver may be reading the buffer.
    pub(crate) fn abort(&mut self, request: Request, error: Error, context: Context) {
        let protocol = &mut self.protocol;
        let slot = &mut protocol.requests[request];
        let is_aborted = slot.extra.as_ref().is_some_and(|extra| extra.if_withdrawn.is_some());
        match slot.operation {
            Operation::Posted { pattern, .. } => {
                protocol.posted.withdraw(pattern, protocol.requests.index_of(request));
                protocol.fail_request(request, error, context);
            }
            Operation::Inactive | Operation::Send(Send { stage: Stage::Queued { .. }, .. }) => {
                protocol.fail_request(request, error, context);
            }
            Operation::Send(Send { stage: Stage::Announced { .. }, .. }) if !is_aborted => {
                (slot.extra().if_withdrawn, slot.extra().raised_on) = (Some(error), Some(context));
                self.cancel(request);
            }
            _ => {}
        }
    }

    /// Drops the unexpected messages whose envelopes are `doomed`, unless their senders are still to hear of them.
    pub(crate) fn discard_unexpected(&mut self, doomed: impl Fn(Envelope) -> bool) {
        let Protocol { unexpected, peers, .. } = &mut self.protocol;
        let numbers = unexpected.take_if(|arrival| {
            let is_settled = arrival.message.send.is_none() && arrival.is_whole();
            doomed(arrival.message.envelope) && (is_settled || peers[arrival.message.from].fate.is_gone())
        });
        numbers.into_iter().for_each(|number| drop(self.protocol.remove_arrival(number)));
    }
}

impl Protocol {
    pub(super) fn tell_runtime(&mut self, tiding: Tiding) {
        self.tidings.push_back(tiding);
        self.signals.set_has_news(true);
        self.epoch += 1;
    }

    /// Makes a suspect of a peer that a transport has lost.
    pub(super) fn suspect(&mut self, peer: Peer, why: &str) {
        if self.peers[peer].fate == Fate::Alive {
            self.peers[peer].fate = Fate::Suspected;
            self.tell_runtime(Tiding::Suspect(peer, why.into()));
        }
    }

    /// The error of an operation with a peer that is gone.
    #[cold]
    pub(super) fn loss_of(&self, peer: Peer) -> Error {
        let end = if self.peers[peer].fate == Fate::Finalized { "finalized" } else { "failed" };
        error!(ProcFailed, "{} has {end}", self.describe(peer))
    }

    /// Fails what is queued for a peer that is gone, and what is under way with it.
    #[cold]
    pub(super) fn fail_all_with(&mut self, peer: Peer, own_context: impl Fn(Context) -> Context) {
        self.peers[peer].outbox = Default::default();
        self.rendezvous.forget(peer);
        for index in 0..self.requests.slots().len() as u32 {
            let slot = self.requests.at(index);
            let context = match slot.operation {
                Operation::Send(Send { peer: to, stage, .. }) if to == peer => {
                    stage.envelope().map(|envelope| own_context(envelope.context))
                }
                Operation::Receive(Receive { from, envelope, .. }) if from == peer => envelope.map(|it| it.context),
                Operation::Transfer { peer: with, .. } if with == peer => None,
                _ => continue,
            };
            let (request, counted) = (slot.id(), slot.extra().counted);
            let window = counted.map(|counted| self.counters.note_failure(counted.counter));
            self.fail_request(request, self.loss_of(peer), context.or(window).unwrap_or(Context::SELF));
        }
        let requests = &self.requests;
        self.pulls.retain(|pull| requests.is_under_way(pull.receive()));
        self.device_copies.retain(|copy| requests.is_under_way(copy.send));
        self.deferred.retain(|work| requests.is_under_way(work.request()));
        self.tell_handlers_of_loss(peer);
        self.mishaps += 1;
        self.epoch += 1;
    }

    /// Completes a request with an `error`, whatever it is doing. No transport and no queue may still refer to it.
    #[cold]
    pub(super) fn fail_request(&mut self, request: Request, error: Error, context: Context) {
        let (outcome, loans) = match std::mem::replace(&mut self.requests[request].operation, Operation::Inactive) {
            Operation::Send(Send { loans, .. }) | Operation::Transfer { loans, .. } => (Operation::DONE, loans),
            Operation::Receive(Receive { from, envelope, read, .. }) => {
                let outcome =
                    envelope.map_or(Operation::DONE, |envelope| Operation::Received { from, envelope, bytes: 0 });
                (outcome, read.map(|read| read.loans).unwrap_or_default())
            }
            Operation::Posted { pattern, .. } => (Operation::failed_receive(pattern), Vec::new()),
            _ => (Operation::DONE, Vec::new()),
        };
        self.rendezvous.end_send(request);
        self.release_loans(loans);
        self.settle_original(request, Operation::DONE);
        self.set_error(request, error, context);
        self.finish(request, || outcome);
    }

    /// Has a request report an `error` on a `context` when it completes.
    pub(crate) fn set_error(&mut self, request: Request, error: Error, context: Context) {
        let extra = self.requests[request].extra();
        (extra.error, extra.raised_on) = (Some(error), Some(context));
        self.mishaps += 1;
    }
}
