//! Sending. A short message goes straight into the transport. Any other waits its turn in the peer's outbox.

use ferrule_transports::{Body, Peer, Route};

use super::bsend::PoolId;
use super::operation::{Operation, Send, Stage};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::peers::ShortPath;
use super::requests::Request;
use super::wire::{self, SHORT};
use super::{Engine, Protocol};
use crate::buffer::Buffer;
use crate::calls;
use crate::envelope::Envelope;
use crate::error::Result;

/// Where a message goes, and its envelope as the receiver knows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) peer: Peer,
    pub(crate) envelope: Envelope,
}

/// When a send completes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SendMode {
    /// Once its buffer can be reused.
    Standard,
    /// Once a receive has matched it, too.
    Synchronous,
    /// At once, by way of this attached buffer.
    Buffered(PoolId),
}

impl Engine {
    /// Sends a message or queues it. Every send that no shortcut has completed comes here.
    ///
    /// It starts the new or inactive `request` if it is given one, and otherwise makes one only if there is something
    /// to wait for. It gives whichever there is. The caller [polls if that is due](Engine::poll_if_due).
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        request: Option<Request>,
        to: Address,
        buffer: &Buffer<'static>,
        mode: SendMode,
    ) -> Result<Option<Request>> {
        if let SendMode::Buffered(pool) = mode {
            self.protocol.pools.check_size(pool, buffer.len())?;
        }
        if calls::is_on() {
            calls::note_send(to.peer, to.envelope, buffer.len());
        }
        let has_left = mode != SendMode::Synchronous
            && match buffer.span() {
                Some(data) => self.send_short(to, data),
                None => self.send_short_packed(to, buffer),
            };
        match (request, mode) {
            (None, _) if has_left => {}
            (Some(request), _) if has_left => {
                let sequence = self.last_sequence(to.peer);
                self.protocol.finish(request, || Operation::Sent { to, sequence });
            }
            (_, SendMode::Buffered(pool)) => self.queue_buffered(pool, to, buffer, request)?,
            _ => return self.queue_unbuffered(request, to, buffer, mode == SendMode::Synchronous).map(Some),
        }
        Ok(request)
    }

    /// The first step of [`Engine::send`]: a short message leaves whole, if nothing stands before it and there is room.
    #[inline(always)]
    pub(crate) fn send_short(&mut self, to: Address, data: impl Body) -> bool {
        self.send_short_as(to, None, data)
    }

    /// The same for a message that is to be acknowledged to a synchronous `send`, if there is one.
    #[inline(always)]
    fn send_short_as(&mut self, to: Address, send: Option<Request>, data: impl Body) -> bool {
        let (Some(state), len) = (self.protocol.peers.get_mut(to.peer), data.len()) else { return false };
        let ShortPath { below, route } = state.short_path;
        if len >= below as usize {
            return false;
        }
        // Counting first, and taking it back in the rare case, leaves less to keep in registers across the send.
        (state.messages_sent, state.bytes_sent) = (state.messages_sent + 1, state.bytes_sent + len as u64);
        self.count_towards_poll(len);
        if !self.transports.send_short(route, to.peer, SHORT, wire::write_short(to.envelope, send), data) {
            self.uncount_short(to.peer, len);
            return false;
        }
        if route.is_network() {
            self.tick_if_held_back();
        }
        true
    }

    #[cold]
    fn uncount_short(&mut self, peer: Peer, len: usize) {
        let state = &mut self.protocol.peers[peer];
        (state.messages_sent, state.bytes_sent) = (state.messages_sent - 1, state.bytes_sent - len as u64);
    }

    #[inline(never)]
    fn send_short_packed(&mut self, to: Address, buffer: &Buffer<'_>) -> bool {
        self.send_short(to, buffer)
    }

    /// The longest message that takes the short path of a route.
    pub(super) fn short_limit(&mut self, route: Route) -> usize {
        let capabilities = self.transports.capabilities(route);
        (capabilities.short_frame - SHORT)
            .min(capabilities.eager_limit)
            .min(self.protocol.process.settings().short_limit)
    }

    /// The number of the message that has last left for a peer.
    #[inline(always)]
    fn last_sequence(&self, peer: Peer) -> u32 {
        (self.protocol.peers[peer].messages_sent - 1) as u32
    }

    /// A new request, complete as the send of the short message that has just left. The table must have a free one.
    #[inline(always)]
    pub(crate) fn record_short_send(&mut self, to: Address) -> Request {
        let sequence = self.last_sequence(to.peer);
        let slot = self.protocol.requests.take_free().expect("one was free");
        slot.operation.overwrite(Operation::Sent { to, sequence });
        slot.id()
    }

    #[inline(never)]
    fn queue_unbuffered(
        &mut self,
        request: Option<Request>,
        to: Address,
        buffer: &Buffer<'static>,
        is_synchronous: bool,
    ) -> Result<Request> {
        let send = request.map_or_else(|| self.create_request(), Ok)?;
        if is_synchronous && self.send_short_as(to, Some(send), buffer) {
            let stage = Stage::Announced { envelope: to.envelope, sequence: self.last_sequence(to.peer) };
            self.protocol.requests[send].operation.overwrite(Operation::Send(Send::new(
                to.peer,
                stage,
                Payload::EMPTY,
            )));
            return Ok(send);
        }
        if self.protocol.is_checking && to.envelope.context.is_point_to_point() {
            self.protocol.check_send(
                send,
                to.envelope,
                buffer,
                request.is_some() && !self.protocol.requests[send].is_detached,
            );
        }
        self.queue(send, to, buffer, is_synchronous, 0);
        Ok(send)
    }

    /// Starts `send` as a message in its peer's outbox. It goes eagerly up to the route's limit, or up to
    /// `eager_up_to` if that is more.
    pub(super) fn queue(
        &mut self,
        send: Request,
        Address { peer, envelope }: Address,
        buffer: &Buffer<'static>,
        is_synchronous: bool,
        eager_up_to: usize,
    ) {
        let Protocol { requests, epoch, is_checking, .. } = &mut self.protocol;
        let (slot, ticket) = (&mut requests[send], *epoch as u32);
        let payload = Payload::of(buffer, *is_checking);
        slot.operation.overwrite(Operation::Send(Send::new(peer, Stage::Queued { envelope, ticket }, payload)));
        self.protocol.enqueue(peer, Outgoing::Message { send, ticket, is_synchronous, eager_up_to });
        self.flush();
    }
}
