//! Frames that are no message, and that skip the peer's outbox while nothing waits there.

use ferrule_transports::{Body, Peer};

use super::counters::Counter;
use super::outbox::Outgoing;
use super::peers::ShortPath;
use super::requests::Request;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::codec::Encoded;

/// What a peer waits for. The protocol cannot send while a transport delivers, so these wait for the next flush.
#[derive(Clone, Copy)]
pub(super) enum Reply {
    Ack(Request),
    Confirm(Counter),
    Refuse(Counter),
}

impl Protocol {
    /// Counts one event of a peer's request.
    #[inline(never)]
    pub(super) fn acknowledge(&mut self, to: Peer, request: Request) {
        self.reply(to, Reply::Ack(request));
    }

    #[inline]
    pub(super) fn reply(&mut self, to: Peer, reply: Reply) {
        self.replies.push_back((to, reply));
        self.needs_flush = true;
    }
}

impl Engine {
    /// Sends a `head` and all of a `body` as one frame, if the peer's short path takes that now.
    #[inline(always)]
    pub(super) fn try_send_frame(&mut self, to: Peer, head: &Encoded, body: impl Body) -> bool {
        let (ShortPath { below, route }, head) = (self.protocol.peers[to].short_path, head.as_bytes());
        let is_sent = body.len() < below as usize
            && self.transports.send_short(route, to, head.len(), |start| start.copy_from_slice(head), body);
        if is_sent && route.is_network() {
            self.tick_if_held_back();
        }
        is_sent
    }

    /// Sends a frame that is only a header, or queues it. The caller flushes.
    #[inline(always)]
    pub(super) fn send_control(&mut self, to: Peer, head: Encoded) {
        if !self.try_send_frame(to, &head, &[][..]) {
            self.protocol.enqueue(to, Outgoing::Control(head));
        }
    }

    /// Sends or queues the replies. True if there were any.
    #[inline]
    pub(super) fn send_replies(&mut self) -> bool {
        let has_any = !self.protocol.replies.is_empty();
        while let Some((to, reply)) = self.protocol.replies.pop_front() {
            let head = match reply {
                Reply::Ack(request) => Encoded::of(Header::Ack { request }),
                Reply::Confirm(counter) => Encoded::of(Header::Confirm { counter }),
                Reply::Refuse(counter) => Encoded::of(Header::Refuse { counter }),
            };
            self.send_control(to, head);
        }
        has_any
    }

    /// [`Protocol::acknowledge`], for a caller that would not flush otherwise.
    #[cold]
    pub(super) fn acknowledge_now(&mut self, to: Peer, request: Request) {
        self.send_control(to, Encoded::of(Header::Ack { request }));
        self.flush();
    }
}
