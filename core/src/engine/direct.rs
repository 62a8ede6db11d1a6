//! Receiving straight from one peer's ring, past the poll and the matching queues.
//!
//! A rank that waits for a short message from a known neighbour watches that one cache line. Anything else that it
//! finds there stays for the next poll, and polls still fall due, so the other rings are never left for long.

use ferrule_transports::shm::Shm;
use ferrule_transports::{Peer, Span};

use super::payload::copy;
use super::{Engine, wire};
use crate::Status;
use crate::envelope::Envelope;

impl Engine {
    /// A whole blocking receive, if no other is posted, and the message is there or comes within some `looks`.
    #[inline(always)]
    pub(crate) fn receive_directly(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        room: Span,
        looks: u32,
    ) -> Option<Status> {
        let protocol = &self.protocol;
        let is_alone = protocol.posted.is_empty() && protocol.unexpected.is_empty();
        // With more room, the message is likely to come in pieces.
        let suits = room.len() <= Shm::PIECE && peer != self.links.me;
        if !is_alone || !suits || protocol.untidy || protocol.is_checking || self.is_poll_due() {
            return None;
        }
        let state = &mut self.protocol.peers[peer];
        let len = self.links.shm.as_mut().filter(|_| state.body.is_none())?.receive_from(
            peer,
            looks,
            #[inline(always)]
            |frame| {
                let (found, data) = wire::read_short(frame)?;
                (found == envelope && data.len() <= room.len()).then(
                    #[inline(always)]
                    || {
                        // SAFETY: the span is the receive's to write, and long enough.
                        unsafe { copy(data.as_ptr(), room.start(), data.len()) };
                        state.messages_received += 1;
                        data.len()
                    },
                )
            },
        )?;
        self.count_towards_poll(len);
        Some(Status::exact(envelope, len))
    }
}
