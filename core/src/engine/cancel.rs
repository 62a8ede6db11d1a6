//! Cancelling. A receive is simply taken off its queue; a message that has left is withdrawn from the receiver's.

use ferrule_transports::Peer;

use super::requests::{Role, State};
use super::send::Outgoing;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::Request;
use crate::envelope::Envelope;

impl Engine {
    /// Tries to cancel an active or complete request. Its status tells whether that worked.
    pub(crate) fn cancel(&mut self, request: Request) {
        self.protocol.cancel(request);
        self.flush();
    }
}

impl Protocol {
    fn cancel(&mut self, request: Request) {
        if self.requests[request].cancelled {
            return;
        }
        let proxy = self.requests[request].extra.as_mut().and_then(|extra| extra.proxy.take());
        let worker = proxy.unwrap_or(request);
        let slot = &self.requests[worker];
        let (peer, envelope, sequence) = (slot.peer, slot.envelope, slot.sequence);
        match slot.role {
            Role::Posted => self.posted.withdraw(envelope, worker.index()),
            Role::Queued => {
                let outbox = &mut self.peers[peer].outbox;
                outbox.retain(|item| !matches!(item, Outgoing::Message { send, .. } if *send == worker));
            }
            Role::Sent => {
                let slot = &mut self.requests[request];
                (slot.state, slot.pending) = (State::Active, slot.pending + 1);
                return self.tell(peer, Header::Withdraw { envelope, sequence, send: request });
            }
            Role::Matched | Role::Probed | Role::Other => return,
        }
        self.requests[request].cancelled = true;
        self.requests[worker].pending = 0;
        self.complete(worker);
    }

    pub(super) fn on_withdraw(&mut self, from: Peer, envelope: Envelope, sequence: u32, send: Request) {
        let is_it = |&number: &u32| {
            let arrival = &self.arrivals[number as usize];
            (arrival.peer, arrival.sequence) == (from, sequence)
        };
        let found = self.unexpected.like(envelope).find(is_it);
        if let Some(number) = found {
            self.unexpected.remove(envelope, number);
            if let Some(send) = self.discard(number as usize).send {
                self.tell(from, Header::Done { send });
            }
        }
        self.tell(from, Header::Withdrawn { send, cancelled: found.is_some() });
    }

    pub(super) fn on_withdrawn(&mut self, send: Request, cancelled: bool) {
        self.requests[send].cancelled |= cancelled;
        self.settle(send, 1);
    }
}
