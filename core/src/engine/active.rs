//! Active messages: bytes that no receive matches, and that a handler of a layer above serves as they arrive.
//!
//! A peer's active messages are served in the order in which it sent them, and before any of its later messages.

use std::ops::Range;

use ferrule_transports::{Body, EndpointAddress, Flow, Peer};
use slab::Slab;

use super::control::Reply;
use super::counters::{Counted, Counter};
use super::operation::{Operation, Receive, Send, Stage};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::requests::Request;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::buffer::{Buffer, Scratch};
use crate::codec::{Encoded, Field};
use crate::error;
use crate::error::{Error, Result};

/// Serves active messages. It runs under the engine's lock, on any thread, and must not block.
///
/// The sender cannot be told of a failure and would go on with wrong data, so an error ends the job.
pub(crate) trait Handler: std::marker::Send {
    /// Serves a whole `message`.
    fn handle(&mut self, protocol: &mut Protocol, from: Peer, message: &[u8]) -> Result<()>;

    /// For a message that comes in pieces, takes the header off its `start` and gives where the rest is to land.
    /// With `None`, the engine collects the whole message for [`Handler::handle`].
    fn landing(&mut self, from: Peer, start: &mut &[u8]) -> Result<Option<Buffer<'static>>>;

    /// Looks again at what it has put off, after it has [asked to](Protocol::retry_later). True if some is still left.
    fn retry(&mut self, protocol: &mut Protocol) -> bool;

    /// Hears that a peer is gone, and again whenever something more is sent to it.
    fn lose(&mut self, protocol: &mut Protocol, peer: Peer);
}

/// A process's number for one of its handlers. Senders learn it from the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HandlerId(pub(crate) u32);

struct Entry {
    /// It is taken out while it runs.
    handler: Option<Box<dyn Handler>>,
    /// Peers depend on it while the program computes.
    is_served: bool,
}

#[derive(Default)]
pub(super) struct Handlers {
    entries: Slab<Entry>,
    /// Those that have put something off.
    retrying: Vec<HandlerId>,
    /// A peer has just waited for one, and so is likely to again.
    is_in_demand: bool,
}

impl Handlers {
    pub(super) fn are_served(&self) -> bool {
        self.entries.iter().any(|(_, entry)| entry.is_served)
    }
}

/// The header of an active message whose own `head` is followed by `len` bytes.
#[inline(always)]
fn encode(handler: HandlerId, head: impl Field, len: usize) -> Encoded {
    wrap(handler, &Encoded::of(head), len)
}

#[inline(always)]
fn wrap(HandlerId(handler): HandlerId, head: &Encoded, len: usize) -> Encoded {
    let mut encoded = Encoded::of(Header::Active { handler, len: head.as_bytes().len() + len });
    encoded.put(head.as_bytes());
    encoded
}

impl Engine {
    /// Adds the handler that `make` gives for its number. If it `is_served`, the progress thread keeps it answering.
    pub(crate) fn add_handler(
        &mut self,
        is_served: bool,
        make: impl FnOnce(HandlerId) -> Box<dyn Handler>,
    ) -> HandlerId {
        let entry = self.protocol.handlers.entries.vacant_entry();
        let id = HandlerId(entry.key() as u32);
        entry.insert(Entry { handler: Some(make(id)), is_served });
        if is_served {
            self.request_background();
        }
        id
    }

    pub(crate) fn remove_handler(&mut self, id: HandlerId) {
        self.protocol.handlers.entries.remove(id.0 as usize);
        self.protocol.handlers.retrying.retain(|&other| other != id);
    }

    /// True if some handler still has something put off.
    pub(super) fn retry_handlers(&mut self) -> bool {
        if std::mem::take(&mut self.protocol.handlers.is_in_demand) {
            self.request_background();
        }
        if self.protocol.handlers.retrying.is_empty() {
            return false;
        }
        let mut retrying = std::mem::take(&mut self.protocol.handlers.retrying);
        retrying
            .retain(|&id| self.protocol.with_handler(id, |handler, protocol| handler.retry(protocol)) == Some(true));
        self.protocol.handlers.retrying = retrying;
        !self.protocol.handlers.retrying.is_empty()
    }

    /// Starts a request that is `counted` until it completes. Nobody waits for it unless it `is_kept`.
    pub(super) fn start_tracked(&mut self, operation: Operation, counted: Counted, is_kept: bool) -> Result<Request> {
        let request = self.create_request()?;
        let slot = &mut self.protocol.requests[request];
        (slot.is_detached, slot.extra().counted) = (!is_kept, Some(counted));
        slot.operation.overwrite(operation);
        self.protocol.counters.begin(counted);
        Ok(request)
    }

    /// Counts an operation until a handler [confirms](Protocol::confirm_to) it.
    #[inline]
    pub(crate) fn expect_confirmation(&mut self, counter: Counter) {
        self.protocol.counters.begin(counter.confirmation());
    }

    /// A request for an active message to name, which completes when the handler has [answered](Protocol::answer) with
    /// `len` bytes.
    pub(crate) fn expect_answer(
        &mut self,
        from: Peer,
        into: &Buffer<'static>,
        len: usize,
        counted: Counted,
        is_kept: bool,
    ) -> Result<Request> {
        self.start_tracked(Operation::Receive(Receive::new(from, None, into.into(), len)), counted, is_kept)
    }

    /// Sends an active message that is only a header.
    pub(crate) fn send_active(&mut self, to: Peer, handler: HandlerId, head: impl Field) {
        self.send_control(to, encode(handler, head, 0));
        self.flush();
    }

    /// Sends a short active message whole, with no request, or else does nothing. Its `head` may have a `prefix`.
    #[inline(always)]
    pub(crate) fn try_send_active<H: Field>(
        &mut self,
        (to, handler): (Peer, HandlerId),
        (prefix, head): (Option<H>, H),
        body: impl Body,
    ) -> bool {
        let mut heads = prefix.map_or(Encoded::EMPTY, Encoded::of);
        head.write(&mut heads);
        self.try_send_frame(to, &wrap(handler, &heads, body.len()), body)
    }

    /// Sends an active message for each of some `parts` of a payload, with its header. There is at least one.
    ///
    /// The request that it gives completes once they have all left. It is counted and kept as `tracking` says, and
    /// without that it is the engine's own.
    pub(crate) fn send_active_data<H: Field>(
        &mut self,
        (to, handler): (Peer, HandlerId),
        payload: Payload,
        parts: impl IntoIterator<Item = (H, Range<usize>)>,
        tracking: Option<(Counted, bool)>,
    ) -> Result<Request> {
        let operation = Operation::Send(Send { events: 0, ..Send::new(to, Stage::Internal, payload) });
        let send = match tracking {
            Some((counted, is_kept)) => self.start_tracked(operation, counted, is_kept)?,
            None => self.protocol.start_internal(operation),
        };
        for (head, part) in parts {
            self.protocol.requests[send].operation.as_send().events += 1;
            self.protocol.enqueue(to, Outgoing::body(send, encode(handler, head, part.len()), part, None));
        }
        self.flush();
        Ok(send)
    }

    /// Tells a peer that may never have heard of this process how to reach it.
    pub(crate) fn introduce_to(&mut self, peer: Peer, address: &EndpointAddress) -> Result<()> {
        let bytes = address.as_bytes();
        self.protocol.send_body(peer, Header::Introduction { len: bytes.len() }, Scratch::copy_of(bytes)?.into());
        self.flush();
        Ok(())
    }
}

impl Protocol {
    /// For a handler: ends what a peer has counted by [`Engine::expect_confirmation`].
    pub(crate) fn confirm_to(&mut self, to: Peer, counter: Counter) {
        self.handlers.is_in_demand = true;
        self.reply(to, Reply::Confirm(counter));
    }

    /// For a handler: ends it as having failed.
    pub(crate) fn refuse_to(&mut self, to: Peer, counter: Counter) {
        self.reply(to, Reply::Refuse(counter));
    }

    /// For a handler: ends all that is outstanding at a target that is gone.
    pub(crate) fn write_off(&mut self, counter: Counter) {
        self.counters.write_off(counter);
    }

    pub(super) fn tell_handlers_of_loss(&mut self, peer: Peer) {
        for id in self.handlers.entries.iter().map(|(id, _)| HandlerId(id as u32)).collect::<Vec<_>>() {
            self.with_handler(id, |handler, protocol| handler.lose(protocol, peer));
        }
    }

    /// For a handler: sends data to this `offset` of the request of a peer that [expects it](Engine::expect_answer).
    pub(crate) fn answer(&mut self, to: Peer, receive: Request, offset: usize, data: Payload) {
        self.handlers.is_in_demand = true;
        self.send_body(to, Header::Data { receive, offset, len: data.len() }, data);
    }

    /// For a handler: has every flush [retry](Handler::retry) it, until it has nothing left.
    pub(crate) fn retry_later(&mut self, id: HandlerId) {
        if !self.handlers.retrying.contains(&id) {
            self.handlers.retrying.push(id);
        }
        (self.handlers.is_in_demand, self.needs_flush) = (true, true);
    }

    fn with_handler<T>(&mut self, id: HandlerId, call: impl FnOnce(&mut dyn Handler, &mut Self) -> T) -> Option<T> {
        let mut handler = self.handlers.entries.get_mut(id.0 as usize)?.handler.take()?;
        let outcome = call(&mut *handler, self);
        self.handlers.entries[id.0 as usize].handler = Some(handler);
        Some(outcome)
    }

    fn serve<T>(
        &mut self,
        from: Peer,
        id: HandlerId,
        call: impl FnOnce(&mut dyn Handler, &mut Self) -> Result<T>,
    ) -> T {
        let outcome = self.with_handler(id, call).unwrap_or_else(|| Err(error!(Other, "its target has been freed")));
        outcome.unwrap_or_else(|error| {
            self.process.fatal(format_args!("cannot serve a one-sided access by {}: {error}", self.describe(from)))
        })
    }

    /// Starts on an active message of `len` bytes, of which `first` is here.
    pub(super) fn on_active(&mut self, from: Peer, id: HandlerId, len: usize, first: &[u8]) -> Flow {
        let mut rest = first;
        if first.len() < len
            && let Some(landing) = self.serve(from, id, |handler, _| handler.landing(from, &mut rest))
        {
            let header = first.len() - rest.len();
            return self.receive_body(from, ((&landing).into(), len - header), rest, None);
        }
        self.collect_body(from, len, first, move |protocol, message| {
            protocol.serve(from, id, |handler, protocol| handler.handle(protocol, from, message));
        })
    }

    /// Has `read` called on a body of `len` bytes, which starts with `first`, once it is whole.
    pub(super) fn collect_body(
        &mut self,
        from: Peer,
        len: usize,
        first: &[u8],
        read: impl FnOnce(&mut Self, &[u8]) + std::marker::Send + 'static,
    ) -> Flow {
        if first.len() == len {
            read(self, first);
            // A peer that waits for an answer should not also wait for a look at its next frame.
            return if self.needs_flush { self.flow() } else { Flow::Continue };
        }
        let bytes = Scratch::bytes(len).unwrap_or_else(|error| self.process.fatal(error));
        // SAFETY: the callback keeps the scratch until the receive has completed (rule 3 of buffers).
        let payload = unsafe { bytes.buffer().assume_static() }.into();
        let callback = move |protocol: &mut Self, error: Option<Error>| {
            if error.is_none() {
                read(protocol, Body::as_bytes(&bytes.buffer()).expect("bytes are contiguous"));
            }
        };
        self.receive_body(from, (payload, len), first, Some(Box::new(callback)))
    }
}
