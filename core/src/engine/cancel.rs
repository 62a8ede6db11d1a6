//! Cancelling. A receive is simply taken off its queue. A message that has left is withdrawn from the receiver's.

use ferrule_transports::Peer;

use super::operation::{Operation, Send, Stage};
use super::payload::Payload;
use super::requests::Request;
use super::wire::Header;
use super::{Engine, Protocol};

impl Engine {
    /// Tries to cancel a request. Once it is complete, its status tells whether that worked.
    pub(crate) fn cancel(&mut self, request: Request) {
        self.protocol.cancel(request);
        self.flush();
    }
}

impl Protocol {
    fn cancel(&mut self, request: Request) {
        let operation = &mut self.requests[request].operation;
        match *operation {
            Operation::Posted { pattern, .. } => {
                *operation = Operation::Inactive;
                self.posted.withdraw(pattern, self.requests.index_of(request));
                self.finish(request, || Operation::CANCELLED);
            }
            // Its place in the outbox stays, and is skipped when its turn comes.
            Operation::Send(Send { stage: Stage::Queued { .. }, ref mut is_cancelled, .. }) => {
                *is_cancelled = true;
                self.complete(request);
            }
            Operation::Buffered { copy } => {
                self.cancel(copy);
                self.finish(request, || Operation::CANCELLED);
            }
            Operation::Send(Send { stage: Stage::Announced { sequence, .. }, peer, ref mut events, .. }) => {
                *events += 1;
                self.enqueue(peer, Header::Withdraw { sequence, send: request });
            }
            // The send is under way again, until the receiver has answered.
            Operation::Sent { to, sequence } if !self.peers[to.peer].fate.is_gone() => {
                let stage = Stage::Announced { envelope: to.envelope, sequence };
                operation.overwrite(Operation::Send(Send::new(to.peer, stage, Payload::EMPTY)));
                self.enqueue(to.peer, Header::Withdraw { sequence, send: request });
            }
            _ => {}
        }
    }

    pub(super) fn on_withdraw(&mut self, from: Peer, sequence: u32, send: Request) {
        let found = self.unexpected.take_by_sequence(from, sequence);
        if let Some(request) = found.and_then(|number| self.remove_arrival(number).message.send) {
            self.enqueue(from, Header::Ack { request });
        }
        self.enqueue(from, Header::Withdrawn { send, cancelled: found.is_some() });
    }

    pub(super) fn on_withdrawn(&mut self, send: Request, cancelled: bool) {
        let slot = &mut self.requests[send];
        match slot.extra.as_mut().and_then(|extra| extra.if_withdrawn.take()) {
            Some(error) if cancelled => (slot.extra().error, self.mishaps) = (Some(error), self.mishaps + 1),
            _ => slot.operation.as_send().is_cancelled |= cancelled,
        }
        self.count_event(send);
    }
}
