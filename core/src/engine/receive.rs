//! Receiving: a message and a receive meet, whichever comes first, and the message is delivered.

use std::ops::Range;

use ferrule_transports::{Flow, Peer, Span};

use super::matching::accepts;
use super::operation::{Operation, Receive};
use super::payload::{Payload, store};
use super::requests::Request;
use super::unexpected::{Announcement, Arrival, Content};
use super::wire::Header;
use super::{Engine, Protocol};
use crate::buffer::Buffer;
use crate::envelope::Envelope;
use crate::error::Result;
use crate::status::Status;
use crate::{error, log};

/// The bytes `offset..end` of a body, which are the next to come from a peer.
#[derive(Clone, Copy)]
pub(super) struct Inflow {
    pub(super) target: Target,
    pub(super) offset: usize,
    pub(super) end: usize,
}

/// What has become of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Receive(Request),
    /// It is unexpected, and has this number.
    Arrival(u32),
    /// Its sender has been cut off, and so is all that still comes.
    Nowhere,
}

impl Engine {
    /// Starts a new or inactive `request` as a receive.
    #[inline(always)]
    pub(crate) fn receive(&mut self, request: Request, pattern: Envelope, buffer: &Buffer<'static>) {
        if self.protocol.is_checking && pattern.context.is_point_to_point() {
            self.protocol.check_receive(request, buffer);
        }
        let slot = &mut self.protocol.requests[request];
        let payload = Payload::of(buffer, self.protocol.is_checking);
        slot.operation.overwrite(Operation::Posted { pattern, payload });
        self.match_or_post(request, pattern);
    }

    /// [`Engine::receive`] with a new request and contiguous memory, unless that takes more than usual.
    #[inline(always)]
    pub(crate) fn receive_into_span(&mut self, pattern: Envelope, room: Span) -> Option<Request> {
        if room.len() >= self.plain_below {
            return None;
        }
        let slot = self.protocol.requests.take_free()?;
        slot.operation.overwrite(Operation::Posted { pattern, payload: Payload::Contiguous(room) });
        let request = slot.id();
        self.match_or_post(request, pattern);
        Some(request)
    }

    #[inline(always)]
    fn match_or_post(&mut self, request: Request, pattern: Envelope) {
        self.protocol.rendezvous.note_receive();
        if self.protocol.unexpected.is_empty() || !self.match_unexpected(request, pattern) {
            self.protocol.posted.post(pattern, self.protocol.requests.index_of(request));
        }
    }

    #[inline(never)]
    fn match_unexpected(&mut self, request: Request, pattern: Envelope) -> bool {
        let Some((arrival, _)) = self.protocol.unexpected.find(pattern, true) else { return false };
        self.deliver_arrival(arrival, request);
        true
    }

    #[inline(always)]
    fn deliver_arrival(&mut self, number: u32, request: Request) {
        let arrival = self.protocol.remove_arrival(number);
        self.protocol.deliver(self.protocol.requests.index_of(request), arrival.message, arrival.content());
        self.flush();
    }

    /// The status of the oldest unexpected message that `pattern` accepts.
    #[inline]
    pub(crate) fn probe(&mut self, pattern: Envelope) -> Option<Status> {
        let found = self.protocol.unexpected.find(pattern, false);
        let status = found.map(|(_, message)| Status::exact(message.envelope, message.len));
        self.protocol.probed_for = status.is_none().then_some(pattern);
        status
    }

    /// Like [`Engine::probe`], and takes the message. A new request holds it until [`Engine::receive_probed`].
    pub(crate) fn matched_probe(&mut self, pattern: Envelope) -> Option<Result<(Request, Status)>> {
        let status = self.probe(pattern)?;
        Some(self.create_request().map(|request| {
            let (arrival, _) = self.protocol.unexpected.find(pattern, true).expect("it has just been found");
            self.protocol.requests[request].operation.overwrite(Operation::Probed { arrival });
            (request, status)
        }))
    }

    /// Turns a request that holds a probed message into its receive.
    pub(crate) fn receive_probed(&mut self, request: Request, buffer: &Buffer<'static>) -> Result<()> {
        let payload = Payload::of(buffer, self.protocol.is_checking);
        let operation = &mut self.protocol.requests.named(request)?.operation;
        let Operation::Probed { arrival } = *operation else {
            return Err(error!(Request, "the message has been received already"));
        };
        *operation = Operation::Posted { pattern: Envelope::EMPTY, payload };
        if self.protocol.is_checking {
            self.protocol.check_receive(request, buffer);
        }
        self.protocol.rendezvous.note_receive();
        self.deliver_arrival(arrival, request);
        Ok(())
    }
}

impl Protocol {
    /// Matches a message that has come with the oldest receive that accepts it, or keeps it as unexpected.
    #[inline(always)]
    pub(super) fn arrive(&mut self, message: Announcement, content: Content<'_>) -> Flow {
        self.peers[message.from].messages_received += 1;
        match self.posted.take(message.envelope) {
            Some(receive) => self.deliver(receive, message, content),
            // The copy keeps the announcement in registers on the other path.
            None => self.keep(Announcement { ..message }, content),
        }
    }

    /// Gives a message to the posted receive at an `index` of the table. Every message that a request gets comes here.
    ///
    /// Its first step is all that a whole message needs if it fits contiguous memory.
    #[inline(always)]
    fn deliver(&mut self, index: u32, message: Announcement, content: Content<'_>) -> Flow {
        let slot = self.requests.at(index);
        if let (&Operation::Posted { payload: Payload::Contiguous(room), .. }, Content::Eager(data)) =
            (&slot.operation, content)
            && data.len() == message.len
            && store(room, data)
        {
            let request = slot.id();
            slot.operation.overwrite(Operation::Received {
                from: message.from,
                envelope: message.envelope,
                bytes: message.len,
            });
            if !slot.is_plain() {
                self.notify(request);
            }
            if let Some(send) = message.send {
                self.acknowledge(message.from, send);
            }
            self.epoch += 1;
            return self.flow();
        }
        self.deliver_in_steps(index, Announcement { ..message }, content)
    }

    #[inline(never)]
    fn deliver_in_steps(&mut self, index: u32, message: Announcement, content: Content<'_>) -> Flow {
        let (Announcement { from, envelope, len, send, signature }, slot) = (message, self.requests.at(index));
        let Operation::Posted { payload, .. } = std::mem::replace(&mut slot.operation, Operation::Inactive) else {
            unreachable!("the request is a posted receive")
        };
        let (request, room) = (slot.id(), payload.len());
        let mismatch = signature.and_then(|sent| self.check_match(request, message, sent, &payload));
        let slot = self.requests.at(index);
        if len > room {
            let (source, tag) = (envelope.raw_source(), envelope.raw_tag());
            slot.extra().error = Some(error!(
                Truncate,
                "the message from rank {source} with tag {tag} has {len} bytes, but the receive buffer holds {room}"
            ));
        } else if mismatch.is_some() {
            slot.extra().error = mismatch;
        }
        slot.operation.overwrite(Operation::Receive(Receive::new(from, Some(envelope), payload, len)));
        match content {
            _ if !content.is_whole(len) && self.peers[from].fate.is_gone() => {
                self.fail_request(request, self.loss_of(from), envelope.context);
                Flow::Continue
            }
            Content::Eager(data) => {
                if let Some(send) = send {
                    self.acknowledge(from, send);
                }
                self.begin_body(from, request, 0..len, data)
            }
            Content::Rendezvous(exposed) => {
                self.answer_rts(from, send.expect("a request to send names its send"), request, *exposed);
                Flow::Continue
            }
        }
    }

    /// With no receive posted, the next message could only be copied aside. In a moment it may be expected.
    #[inline(always)]
    pub(super) fn flow(&self) -> Flow {
        if self.posted.is_empty() { Flow::Pause } else { Flow::Continue }
    }

    #[inline(never)]
    fn keep(&mut self, message: Announcement, content: Content<'_>) -> Flow {
        let (from, end) = (message.from, message.len);
        let state = &mut self.peers[from];
        let target = Target::Arrival(self.unexpected.add(message, (state.messages_received - 1) as u32, content));
        self.epoch += 1;
        match content {
            Content::Rendezvous(exposed) => self.rendezvous.expect_verdict(from, *exposed, target),
            Content::Eager(data) => {
                state.inflow = (data.len() < end).then_some(Inflow { target, offset: data.len(), end });
                let is_over_budget = self.unexpected.bytes() > self.process.settings().unexpected_bytes;
                if is_over_budget && !std::mem::replace(&mut state.is_throttling, true) {
                    let sender = || self.describe(from);
                    tracing::warn!(target: log::FALLBACK, "no room for unexpected data: {} must wait", sender());
                    self.unexpected.throttled.push(from);
                    self.enqueue(from, Header::Throttle { on: true });
                }
            }
        }
        let is_awaited = self.probed_for.take_if(|pattern| accepts(*pattern, message.envelope)).is_some();
        if is_awaited { self.flow() } else { Flow::Continue }
    }

    /// Removes an unexpected message that has been taken, and lets senders go on if that has made room.
    #[inline(always)]
    pub(super) fn remove_arrival(&mut self, number: u32) -> Arrival {
        let arrival = self.unexpected.remove(number);
        let has_room = || self.unexpected.bytes() <= self.process.settings().unexpected_bytes / 2;
        if !self.unexpected.throttled.is_empty() && has_room() {
            for peer in std::mem::take(&mut self.unexpected.throttled) {
                self.peers[peer].is_throttling = false;
                self.enqueue(peer, Header::Throttle { on: false });
            }
        }
        arrival
    }

    /// Starts on a body that is this `part` of what a receive waits for, and of which `first` is here.
    pub(super) fn begin_body(&mut self, from: Peer, receive: Request, part: Range<usize>, first: &[u8]) -> Flow {
        let inflow = Inflow { target: Target::Receive(receive), offset: part.start, end: part.end };
        // An unexpected message that is whole may be delivered in the middle of another body from its sender.
        if first.len() < part.len() {
            self.peers[from].inflow = Some(inflow);
        }
        self.continue_body(from, inflow, first)
    }

    /// Takes the next `data` of a body.
    #[inline(never)]
    pub(super) fn continue_body(&mut self, from: Peer, inflow: Inflow, data: &[u8]) -> Flow {
        match inflow.target {
            Target::Receive(request) => {
                let Receive { payload, envelope, .. } = self.requests[request].operation.as_receive();
                let (posted, cache) = (self.rendezvous.receives_posted(), self.process.settings().uncached_above);
                // The engine's own receives belong to no wait, so each counts alone.
                let overflows = match envelope.and(payload.span()).map(|span| span.start().addr() + inflow.offset) {
                    Some(start) => self.influx.overflows(start..start + data.len(), posted, cache),
                    None => inflow.offset >= cache,
                };
                if overflows {
                    payload.write_uncached(inflow.offset, data);
                } else {
                    payload.write(inflow.offset, data);
                }
            }
            Target::Arrival(number) => self.unexpected.extend(number, data),
            Target::Nowhere => return Flow::Continue,
        }
        self.count_body(from, inflow, data.len())
    }

    /// Counts `len` more bytes of a body as in place.
    pub(super) fn count_body(&mut self, from: Peer, inflow: Inflow, len: usize) -> Flow {
        let offset = inflow.offset + len;
        assert!(offset <= inflow.end, "a body is longer than its header said");
        let current = &mut self.peers[from].inflow;
        if current.is_some_and(|current| current.target == inflow.target) {
            *current = (offset < inflow.end).then_some(Inflow { offset, ..inflow });
        }
        match inflow.target {
            Target::Receive(receive) if self.count_bytes(receive, len) => self.flow(),
            _ => Flow::Continue,
        }
    }

    /// Takes a body of `len` bytes, which starts with `first`, with a receive of the engine's own.
    pub(super) fn receive_body(
        &mut self,
        from: Peer,
        (payload, len): (Payload, usize),
        first: &[u8],
        callback: Option<super::requests::Callback>,
    ) -> Flow {
        let receive = self.start_internal(Operation::Receive(Receive::new(from, None, payload, len)));
        if callback.is_some() {
            self.requests[receive].extra().callback = callback;
        }
        self.begin_body(from, receive, 0..len, first);
        Flow::Continue
    }
}
