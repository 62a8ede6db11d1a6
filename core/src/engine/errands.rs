//! Transfers that the engine makes for itself, which no request of the program stands for.

use ferrule_transports::{Flow, Peer};

use super::requests::{Role, State, Then};
use super::send::Outgoing;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::runtime::bytes::lend;
use crate::{Buffer, Request};

impl Protocol {
    /// A request of the engine's own, which ends by itself after `pending` events or bytes.
    pub(super) fn detached(&mut self, pending: usize) -> Request {
        let request = self.requests.create().unwrap_or_else(|error| self.process.fatal(error));
        let slot = &mut self.requests[request];
        (slot.state, slot.role, slot.pending) = (State::Detached, Role::Other, pending);
        request
    }

    /// Takes a body of `len` bytes, which starts with `first`, into `buffer`, and `then` goes on.
    pub(super) fn take_body(
        &mut self,
        from: Peer,
        buffer: &Buffer,
        len: usize,
        first: &[u8],
        then: Option<Then>,
    ) -> Flow {
        let receive = self.detached(len);
        let slot = &mut self.requests[receive];
        slot.payload = buffer.into();
        if then.is_some() {
            slot.extra().then = then;
        }
        self.receive_body(from, receive, 0..len, first);
        Flow::Continue
    }

    /// Sends `bytes` as the body of `head`.
    pub(super) fn send_note(&mut self, to: Peer, head: Header, mut bytes: Vec<u8>) {
        let (send, end) = (self.detached(1), bytes.len());
        let slot = &mut self.requests[send];
        // SAFETY: the request keeps the bytes until it is complete.
        slot.payload = (&unsafe { lend(&mut bytes) }).into();
        slot.extra().then = Some(Box::new(move |_| drop(bytes)));
        self.enqueue(to, Outgoing::Body { send, head: Some(head), offset: 0, end });
    }

    /// Collects a body of `len` bytes, which starts with `first`, for `read`.
    pub(super) fn take_note(
        &mut self,
        from: Peer,
        len: usize,
        first: &[u8],
        read: fn(&mut Self, Peer, Vec<u8>),
    ) -> Flow {
        let mut bytes = vec![0u8; len];
        // SAFETY: the receive keeps the bytes, and reads them only once it is complete.
        let buffer = unsafe { lend(&mut bytes) };
        self.take_body(from, &buffer, len, first, Some(Box::new(move |protocol| read(protocol, from, bytes))))
    }

    /// A fuller card that is known already stays, so that both sides choose their route from the same.
    pub(crate) fn on_card(&mut self, from: Peer, card: Vec<u8>) {
        if let Some(known) = self.peers.card(from).filter(|known| known.is_empty()) {
            *known = card;
        }
    }
}

impl Engine {
    /// Tells a peer that may never have heard of this process how to reach it.
    pub(crate) fn introduce_to(&mut self, peer: Peer, card: Vec<u8>) {
        self.protocol.send_note(peer, Header::Card { len: card.len() }, card);
        self.flush();
    }
}
