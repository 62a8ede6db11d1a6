//! Long messages: the sender offers, and the receiver decides how the data comes.
//!
//! Where both buffers are contiguous and the route has remote memory, the receiver reads the data itself. The offer
//! exposes the first part, and the receiver asks for a few more at a time, so that registration overlaps transfer and
//! pins a bounded amount. Otherwise, and for any part that either side cannot register, the sender pushes.

use std::ops::Range;

use ferrule_transports::{Access, Peer, Region, RemoteAddress, Span, Token};

use super::links::Route;
use super::send::Outgoing;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::Request;

/// Bytes registered at a time.
const PART: usize = 1 << 20;
/// Parts asked for ahead.
const PARTS_AHEAD: usize = 3;

/// A receive that reads its message.
pub(super) struct Pull {
    peer: Peer,
    send: Request,
    /// The rest has not been asked for.
    asked: usize,
    /// The offset and length of each read under way, by its number.
    reads: slab::Slab<(usize, usize)>,
}

/// Work that needs a transport, and so cannot be done while one is delivering.
pub(super) enum Chore {
    Expose { send: Request, receive: Request, offset: usize, len: usize },
    Fetch { receive: Request, offset: usize, len: usize, remote: RemoteAddress },
}

impl Engine {
    pub(super) fn offer(&mut self, route: Route, send: Request) -> Header {
        let slot = &self.protocol.requests[send];
        let (envelope, len, span) = (slot.envelope, slot.payload.len(), slot.payload.span());
        let pinned = span.is_some_and(|span| self.protocol.registry.is_pinned(span, Access::Source));
        let exposed = if pinned { len } else { len.min(PART) };
        // A short message is offered only to spare the receiver's memory, and is not worth a registration.
        let worthwhile = len > self.links.profile(route).eager_limit;
        let remote = if worthwhile { self.expose(route, send, 0, exposed) } else { None };
        Header::Offer { envelope, len, send, remote, exposed }
    }

    /// Registers part of a request's payload until it is released or the request completes.
    fn register(
        &mut self,
        route: Route,
        request: Request,
        part: Range<usize>,
        access: Access,
    ) -> Option<(Span, Region)> {
        self.links.remote_memory(route)?;
        let Protocol { requests, registry, process, .. } = &mut self.protocol;
        let span = requests[request].payload.span()?.part(part.start, part.len());
        let leased = registry.lease(&mut self.links, route, span, access);
        let (lease, region) = leased.inspect_err(|error| process.warn_of_copying(error)).ok()?;
        requests[request].extra().leases.push((part.start, lease));
        Some((span, region))
    }

    fn expose(&mut self, route: Route, send: Request, offset: usize, len: usize) -> Option<RemoteAddress> {
        let (span, region) = self.register(route, send, offset..offset + len, Access::Source)?;
        Some(self.links.remote_memory(route)?.expose(region, span.start()))
    }

    pub(super) fn do_chore(&mut self, chore: Chore) {
        match chore {
            Chore::Expose { send, receive, offset, len } => {
                let peer = self.protocol.requests[send].peer;
                let route = self.route(peer);
                match self.expose(route, send, offset, len) {
                    Some(remote) => self.protocol.tell(peer, Header::Exposed { receive, offset, len, remote }),
                    None => self.protocol.push(peer, send, receive, offset..offset + len, false),
                }
            }
            Chore::Fetch { receive, offset, len, remote } => {
                let &mut Pull { peer, send, .. } = self.protocol.pull(receive);
                let route = self.route(peer);
                let Some((span, region)) = self.register(route, receive, offset..offset + len, Access::Destination)
                else {
                    self.protocol.tell(peer, Header::Fetched { send, offset });
                    return self.protocol.tell(peer, Header::Push { send, receive, offset, len, last: false });
                };
                let read = self.protocol.pull(receive).reads.insert((offset, len));
                let token = Token((read as u64) << 32 | u64::from(receive.bits()));
                let memory = self.links.remote_memory(route).expect("the route has just registered memory");
                memory.get(peer, remote, span, region, token);
            }
        }
    }
}

impl Protocol {
    /// Asks for the data of an offer that `receive` has accepted.
    pub(super) fn take_offer(
        &mut self,
        peer: Peer,
        send: Request,
        receive: Request,
        remote: Option<RemoteAddress>,
        exposed: usize,
    ) {
        let slot = &mut self.requests[receive];
        let len = slot.bytes;
        slot.pending = len;
        match remote {
            _ if len == 0 => {
                self.tell(peer, Header::Done { send });
                self.settle(receive, 0);
            }
            Some(remote) if slot.payload.span().is_some() => {
                let asked = exposed.min(len);
                slot.extra().pull = Some(Pull { peer, send, asked, reads: slab::Slab::new() });
                self.fetch_later(receive, 0, asked, remote);
                (0..PARTS_AHEAD).for_each(|_| self.ask_for_more(receive));
            }
            _ => self.tell(peer, Header::Push { send, receive, offset: 0, len, last: true }),
        }
    }

    fn pull(&mut self, receive: Request) -> &mut Pull {
        self.requests[receive].extra().pull.as_mut().expect("the receive reads its message")
    }

    /// Asks for the next part, if the receive reads its message and there is one.
    pub(super) fn ask_for_more(&mut self, receive: Request) {
        let slot = &mut self.requests[receive];
        let pull = slot.extra.as_mut().and_then(|extra| extra.pull.as_mut());
        if let Some(pull) = pull.filter(|pull| pull.asked < slot.bytes) {
            let (peer, send, offset, len) = (pull.peer, pull.send, pull.asked, PART.min(slot.bytes - pull.asked));
            pull.asked += len;
            self.tell(peer, Header::Expose { send, receive, offset, len });
        }
    }

    /// The `last` push takes over the event that `Done` would have been.
    pub(super) fn push(&mut self, peer: Peer, send: Request, receive: Request, part: Range<usize>, last: bool) {
        self.requests[send].pending += usize::from(!last);
        self.enqueue(peer, Outgoing::Data { send, receive, offset: part.start, end: part.end });
    }

    pub(super) fn expose_later(&mut self, send: Request, receive: Request, offset: usize, len: usize) {
        self.chores.push(Chore::Expose { send, receive, offset, len });
        self.untidy = true;
    }

    pub(super) fn fetch_later(&mut self, receive: Request, offset: usize, len: usize, remote: RemoteAddress) {
        self.chores.push(Chore::Fetch { receive, offset, len, remote });
        self.untidy = true;
    }

    pub(super) fn on_fetched(&mut self, receive: Request, read: u32) {
        let pull = self.pull(receive);
        let (peer, send, (offset, len)) = (pull.peer, pull.send, pull.reads.remove(read as usize));
        if len < self.requests[receive].pending {
            self.release_part(receive, offset);
            self.tell(peer, Header::Fetched { send, offset });
            self.ask_for_more(receive);
        }
        self.settle(receive, len);
    }

    pub(super) fn release_part(&mut self, request: Request, offset: usize) {
        let leases = &mut self.requests[request].extra().leases;
        if let Some(index) = leases.iter().position(|&(start, _)| start == offset) {
            self.registry.release(leases.swap_remove(index).1);
            self.untidy = true;
        }
    }

    pub(super) fn finish_pull(&mut self, pull: &Pull) {
        self.tell(pull.peer, Header::Done { send: pull.send });
    }
}
