//! Each peer's outbox: what waits for room in the transport, in the order in which it must leave.

use std::ops::Range;

use ferrule_transports::{Access, Bulk, Peer, Region, Route};

use super::check::Signature;
use super::operation::{Operation, Send, Stage};
use super::payload::Payload;
use super::peers::ShortPath;
use super::registry::Need;
use super::rendezvous::{PART, WHOLE, token_of};
use super::requests::Request;
use super::wire::Header;
use super::{Address, Engine, Protocol};
use crate::buffer::Pipeline;
use crate::codec::Encoded;
use crate::envelope::Context;
use crate::log;

/// The data that a receiver has asked for is cut into bodies of this size, so that other frames can pass between them.
const LONGEST_BODY: usize = 1 << 20;

pub(super) enum Outgoing {
    /// A frame that is only a header.
    Control(Encoded),
    /// A message, whose protocol is chosen when its turn comes. See [`Engine::queue`].
    Message {
        send: Request,
        ticket: u32,
        is_synchronous: bool,
        eager_up_to: usize,
    },
    /// The verdict that follows a lead. It is one event of the send.
    Verdict {
        send: Request,
        may_be_stale: bool,
    },
    /// A part that was asked for, yet to be cut into bodies. It is one event of the send.
    Data {
        send: Request,
        receive: Request,
        part: Range<usize>,
    },
    Body(Outflow),
}

impl From<Header> for Outgoing {
    fn from(header: Header) -> Self {
        Self::Control(Encoded::of(header))
    }
}

/// A header, and a part of a send's payload as its body. It is one event of the send.
pub(super) struct Outflow {
    send: Request,
    /// `None` once it has left.
    head: Option<Encoded>,
    /// What has yet to leave.
    part: Range<usize>,
    /// The registration to send it from, if the send holds one for that.
    region: Option<Region>,
}

impl Outgoing {
    pub(super) fn body(send: Request, head: Encoded, part: Range<usize>, region: Option<Region>) -> Self {
        Self::Body(Outflow { send, head: Some(head), part, region })
    }

    /// How much of a send's payload has left, if this is the rest of it.
    pub(super) fn bytes_sent_of(&self, send: Request) -> Option<usize> {
        if let Self::Body(outflow) = self { (outflow.send == send).then_some(outflow.part.start) } else { None }
    }
}

impl Protocol {
    #[inline]
    pub(super) fn enqueue(&mut self, peer: Peer, item: impl Into<Outgoing>) {
        let state = &mut self.peers[peer];
        if state.outbox.is_empty() && !self.backlog.contains(&peer) {
            self.backlog.push(peer);
        }
        state.outbox.push_back(item.into());
        state.short_path = ShortPath::CLOSED;
        self.needs_flush = true;
        self.epoch += 1;
    }

    /// Puts something before all else in an outbox that is being drained.
    pub(super) fn enqueue_first(&mut self, peer: Peer, item: impl Into<Outgoing>) {
        self.peers[peer].outbox.push_front(item.into());
    }

    /// Sends all of a payload as the body of `head`, with a request of the engine's own.
    pub(super) fn send_body(&mut self, to: Peer, head: Header, payload: Payload) {
        let part = 0..payload.len();
        let send = self.start_internal(Operation::Send(Send::new(to, Stage::Internal, payload)));
        self.enqueue(to, Outgoing::body(send, Encoded::of(head), part, None));
    }

    /// Cuts the next body off the data that was asked for.
    fn cut_data(&mut self, peer: Peer, send: Request, receive: Request, part: Range<usize>) {
        let (offset, len) = (part.start, LONGEST_BODY.min(part.len()));
        let outbox = &mut self.peers[peer].outbox;
        if len < part.len() {
            // Only control frames may overtake the rest, so that long messages finish in the order asked for.
            let controls = outbox.iter().take_while(|item| matches!(item, Outgoing::Control(_))).count();
            outbox.insert(controls, Outgoing::Data { send, receive, part: offset + len..part.end });
            self.requests[send].operation.as_send().events += 1;
        }
        let head = Encoded::of(Header::Data { receive, offset, len });
        outbox.push_front(Outgoing::body(send, head, offset..offset + len, None));
    }
}

impl Engine {
    /// Sends from the front of a peer's outbox until it is empty or the transport is full. True if anything left.
    pub(super) fn drain_outbox(&mut self, peer: Peer) -> bool {
        if self.fate(peer).is_gone() {
            self.protocol.fail_all_with(peer, |_| Context::SELF);
            return true;
        }
        let (route, mut moved) = (self.route(peer), false);
        while let Some(mut item) = self.protocol.peers[peer].outbox.pop_front() {
            let mut is_full = false;
            match item {
                Outgoing::Control(ref header) => {
                    is_full = !self.transports.send_short(route, peer, 0, |_| (), header.as_bytes());
                    moved |= !is_full;
                }
                Outgoing::Body(ref mut outflow) => {
                    let before = (outflow.head.is_some(), outflow.part.start);
                    is_full = !self.send_outflow(route, peer, outflow);
                    moved |= !is_full || before != (outflow.head.is_some(), outflow.part.start);
                }
                Outgoing::Message { send, ticket, is_synchronous, eager_up_to } => {
                    self.announce(route, send, ticket, is_synchronous, eager_up_to);
                }
                Outgoing::Verdict { send, may_be_stale } => {
                    let is_sound = !may_be_stale || self.protocol.confirm(send);
                    self.protocol.enqueue_first(peer, Header::Verdict { is_sound });
                    self.protocol.count_event(send);
                }
                Outgoing::Data { send, receive, ref part } => self.protocol.cut_data(peer, send, receive, part.clone()),
            }
            if is_full {
                self.protocol.enqueue_first(peer, item);
                return moved;
            }
        }
        let open = ShortPath { below: self.short_limit(route) as u32 + 1, route };
        let is_dynamic = self.protocol.peers.is_dynamic(peer);
        let state = &mut self.protocol.peers[peer];
        // A process of another job may leave at any time, and there may be no end of them. Every peer's first message
        // comes this way, and for many no other will.
        if is_dynamic || state.messages_sent <= 1 {
            state.outbox.shrink_to_fit();
        }
        state.short_path = if state.is_throttled || self.protocol.is_checking { ShortPath::CLOSED } else { open };
        moved
    }

    /// Chooses the protocol of a message whose turn has come, and puts its first frames at the front of the outbox.
    fn announce(&mut self, route: Route, request: Request, ticket: u32, is_synchronous: bool, eager_up_to: usize) {
        // The entry of a cancelled send stays in the outbox, and its request may be another's by now.
        let Some(Operation::Send(send)) = self.protocol.requests.get(request).map(|slot| &mut slot.operation) else {
            return;
        };
        let envelope = match send.stage {
            Stage::Queued { envelope, ticket: own } if own == ticket => envelope,
            _ => return,
        };
        let (peer, len) = (send.peer, send.payload.len());
        let state = &mut self.protocol.peers[peer];
        let sequence = state.messages_sent as u32;
        (state.messages_sent, state.bytes_sent) = (state.messages_sent + 1, state.bytes_sent + len as u64);
        let goes_by_handle =
            |pipeline: &Pipeline<'_>| pipeline.buffer().goes_by_handle(self.protocol.process.settings());
        let is_eager = len <= self.transports.capabilities(route).eager_limit.max(eager_up_to)
            && !state.is_throttled
            && (route.is_network() || !send.payload.pipeline().is_some_and(goes_by_handle));
        send.stage = Stage::Announced { envelope, sequence };
        send.events += u32::from(is_eager && is_synchronous);
        let signature = self.protocol.is_checking.then(|| Signature::of_message(envelope, &send.payload)).flatten();

        self.count_towards_poll(len);
        self.protocol.settle_original(request, Operation::Sent { to: Address { peer, envelope }, sequence });
        if is_eager {
            tracing::debug!(target: log::PROTOCOL, "{len} bytes to {}: eager", self.protocol.describe(peer));
            let send = match is_synchronous {
                false if self.protocol.is_checking => {
                    self.protocol.ask_for_receipt(request, Address { peer, envelope }, sequence)
                }
                _ => is_synchronous.then_some(request),
            };
            let head = Encoded::of(Header::Eager { envelope, len, send });
            self.protocol.enqueue_first(peer, Outgoing::body(request, head, 0..len, None));
        } else {
            self.send_rts(route, request, envelope);
        }
        if let Some(signature) = signature {
            self.protocol.announce_types(peer, request, signature);
        }
    }

    /// Sends as much of a body as the transport takes. True when that is all.
    fn send_outflow(&mut self, route: Route, peer: Peer, outflow: &mut Outflow) -> bool {
        if let Some(is_sent) = self.send_in_place(route, peer, outflow) {
            return is_sent;
        }
        let Outflow { send, head, part, .. } = outflow;
        let payload = &self.protocol.requests[*send].operation.as_send().payload;
        while head.is_some() || part.start < part.end {
            let bytes = head.as_ref().map_or(&[][..], Encoded::as_bytes);
            let Some(sent) = self.transports.send_piece(route, peer, bytes, payload, part.clone()) else {
                return false;
            };
            (*head, part.start) = (None, part.start + sent);
        }
        self.protocol.count_event(*send);
        true
    }

    /// Sends a whole body with no copy if it and the route allow that, and says whether there was room.
    fn send_in_place(&mut self, route: Route, peer: Peer, outflow: &Outflow) -> Option<bool> {
        let &Outflow { send, ref head, ref part, region } = outflow;
        let (head, payload) = (head.as_ref()?.as_bytes(), &self.protocol.requests[send].operation.as_send().payload);
        let needs_loan = match self.transports.capabilities(route).bulk {
            Bulk::From(least) if part.len() >= least.max(1) => false,
            Bulk::Registered if region.is_some() => false,
            Bulk::Registered if part.len() > self.protocol.process.settings().rdma_gather_above => true,
            _ => return None,
        };
        let body = match payload.pipeline() {
            Some(pipeline) if part.start.is_multiple_of(PART) && part.end == payload.len().min(part.start + PART) => {
                self.protocol.registry.adopt(pipeline.fetch(part.clone()))
            }
            _ => payload.span()?.part(part.start, part.len()),
        };
        let need = Need { route, peer: Some(peer), span: body, access: Access::Source };
        let loan =
            if needs_loan { Some(self.protocol.registry.lend_pinned(&mut self.transports, need)?) } else { None };
        let region = region.or(loan.as_ref().map(|loan| loan.region));
        let is_sent = self.transports.send_bulk(route, peer, head, body, region, token_of(send, part.start));
        match loan {
            Some(loan) if is_sent => _ = self.protocol.hold(send, WHOLE, loan),
            Some(loan) => self.protocol.registry.release(loan.lease),
            None => {}
        }
        Some(is_sent)
    }
}
