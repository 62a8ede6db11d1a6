//! Long messages: the sender sends a request to send (RTS), and the receiver decides how the data comes.
//!
//! Where both buffers are contiguous and the route has remote memory, the receiver reads the data itself and then
//! acknowledges the send. Otherwise it answers with a clear to send (CTS), and the sender sends the data. For a read,
//! each side has its buffer in one of three ways:
//!
//! - It is pinned or cached, and so registered whole already. The RTS then exposes all of it, and the transfer needs
//!   nothing more of the sender.
//! - It is new and very long. It is registered a part at a time, a few parts ahead, so that registration overlaps
//!   transfer and pins a bounded amount.
//! - It is new and shorter, or cannot be registered. It is then copied through the transport's buffers: a sender waits
//!   for a CTS, and a receiver reads into them.
//!
//! Within a node, the receiver may read by [single copies](super::single_copy) instead.
//!
//! GPU memory is read a part at a time too, from and into chunks of pinned host memory that stay registered. Within a
//! node, the sender's GPU may [copy it](super::device_copy) instead.
//!
//! If its memory stays registered and the rank has no other such transfer under way, a message is tuned for latency.
//! The link would idle while the RTS goes out and the read comes back, so the end of the message follows the RTS
//! unasked, as its *lead*. Confirming a cached registration takes a system call, which each side makes while the
//! transfer is already under way. The sender's *verdict* on its registration then follows the lead. If one turns out to
//! be stale, the receiver asks for the whole message with a CTS.

use std::ops::Range;

use ferrule_transports::{Access, Flow, MIN_SLOT, Peer, Region, RemoteAddress, Route, Span, Token};
use rustc_hash::FxHashMap;

use super::operation::{Loans, Operation, Receive, Send};
use super::outbox::Outgoing;
use super::payload::Payload;
use super::receive::Target;
use super::registry::{Loan, Need};
use super::requests::Request;
use super::tasks::Attendance;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::codec::Encoded;
use crate::envelope::Envelope;
use crate::log;
use crate::threads::Census;

/// Bytes registered or staged at a time. Both sides count in these parts.
pub(super) const PART: usize = ferrule_gpu::CHUNK;
/// Parts asked for ahead.
const PARTS_AHEAD: usize = 3;
/// The lead is at most this fraction of its message, and fits one frame.
const LEAD_SHARE: usize = 4;
/// In place of an offset, marks a loan that lasts until its request is complete.
pub(super) const WHOLE: usize = usize::MAX;

/// What an RTS lets the receiver read: the first `len` bytes of the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exposed {
    pub(super) remote: RemoteAddress,
    pub(super) len: usize,
    /// The length of the lead, while that is still to come.
    pub(super) lead: usize,
    /// A verdict is still to come.
    pub(super) has_verdict: bool,
}

/// Where a receive's reads land.
#[derive(Clone, Copy)]
enum Landing {
    Region(Region),
    /// In a registration for each.
    Parts,
    /// In the transport's buffers.
    Buffers,
}

/// The state of a receive that reads its message.
pub(super) struct Read {
    pub(super) peer: Peer,
    send: Request,
    exposed: Exposed,
    landing: Landing,
    /// The bytes to read, which are all but the lead.
    len: usize,
    /// The bytes that have been asked for so far.
    asked: usize,
    /// One of the registrations was stale, so what is read does not count.
    is_spoiled: bool,
    pub(super) loans: Loans,
}

impl Read {
    pub(super) fn awaits_verdict(&self) -> bool {
        self.exposed.has_verdict
    }
}

/// Work that needs a transport, and so cannot be done while one is delivering.
pub(super) enum Deferred {
    Expose { send: Request, receive: Request, part: Range<usize> },
    BeginRead { receive: Request },
    Share { send: Request, receive: Request },
    Fetch { receive: Request, part: Range<usize>, remote: RemoteAddress },
}

impl Deferred {
    /// This process's request that it is for.
    pub(super) fn request(&self) -> Request {
        match *self {
            Self::Expose { send, .. } => send,
            Self::BeginRead { receive } | Self::Share { receive, .. } | Self::Fetch { receive, .. } => receive,
        }
    }
}

/// What the long messages of a process have in common.
#[derive(Default)]
pub(super) struct Rendezvous {
    /// For each peer whose next frames are a lead and a verdict, the message that they belong to.
    awaiting_verdict: FxHashMap<Peer, Target>,
    /// How many loans the requests hold.
    loans: usize,
    /// Grows whenever the program lends memory to receive into.
    receives_posted: u64,
    /// The last send whose cached registration was confirmed, and its bytes, until it is complete.
    confirmed_send: Option<(Request, Span)>,
    census: Census,
}

impl Rendezvous {
    #[inline(always)]
    pub(super) fn note_receive(&mut self) {
        self.receives_posted += 1;
    }

    pub(super) fn receives_posted(&self) -> u64 {
        self.receives_posted
    }

    pub(super) fn end_send(&mut self, request: Request) {
        self.confirmed_send.take_if(|&mut (send, _)| send == request);
    }

    pub(super) fn forget(&mut self, peer: Peer) {
        self.awaiting_verdict.remove(&peer);
    }

    /// Notes where the lead and the verdict belong, if they are still to follow an RTS.
    pub(super) fn expect_verdict(&mut self, from: Peer, exposed: Option<Exposed>, target: Target) {
        if exposed.is_some_and(|exposed| exposed.has_verdict) {
            self.awaiting_verdict.insert(from, target);
        }
    }
}

impl Engine {
    /// Takes the program's word, as in `MPI_THREAD_SINGLE`, that it starts no threads.
    pub(crate) fn expect_one_thread(&mut self) {
        self.protocol.rendezvous.census.take_promise();
    }

    /// Puts the RTS of a send, and what follows it, at the front of its peer's outbox.
    pub(super) fn send_rts(&mut self, route: Route, request: Request, envelope: Envelope) {
        let Send { peer, ref payload, .. } = *self.protocol.requests[request].operation.as_send();
        let (len, capabilities) = (payload.len(), self.transports.capabilities(route));
        // A short message goes by rendezvous only to spare the receiver's memory, and is not worth a registration.
        let (exposed, loan) =
            (len > capabilities.eager_limit).then(|| self.expose_first(route, request)).flatten().unzip();
        tracing::debug!(
            target: log::PROTOCOL,
            "{len} bytes to {}: rendezvous, with {} exposed for reading",
            self.protocol.describe(peer),
            exposed.map_or(0, |exposed| exposed.len),
        );

        let send = self.protocol.requests[request].operation.as_send();
        send.attendance = match exposed {
            // The receiver's own reads may yet fail, or it may find that this process is waiting.
            Some(_) if self.transports.remote_memory(route).is_none() => Attendance::Eventual,
            Some(exposed) if exposed.len == len && !capabilities.needs_polling => Attendance::None,
            _ => Attendance::Prompt,
        };
        if let Some((Exposed { lead: lead @ 1.., .. }, Some((region, may_be_stale)))) = exposed.zip(loan) {
            send.events += 2;
            // The lead is sent from a registration that may be stale, which the verdict makes up for.
            let head = Encoded::of(Header::Lead { len: lead });
            self.protocol.enqueue_first(peer, Outgoing::Verdict { send: request, may_be_stale });
            self.protocol.enqueue_first(peer, Outgoing::body(request, head, len - lead..len, Some(region)));
        }
        self.protocol.enqueue_first(peer, Header::Rts { envelope, len, send: request, exposed });
    }

    /// What the RTS exposes. If that is all of the send and is registered, also its region and whether that is still to
    /// be confirmed.
    fn expose_first(&mut self, route: Route, send: Request) -> Option<(Exposed, Option<(Region, bool)>)> {
        let Send { peer, ref payload, .. } = *self.protocol.requests[send].operation.as_send();
        if payload.pipeline().is_some() {
            // Nothing is staged before a receive wants it.
            let is_long = payload.len() >= self.protocol.process.settings().rdma_register_from;
            let remote = RemoteAddress { address: 0, key: [0; 5] };
            let is_read = is_long && self.transports.remote_memory(route)?.reaches(peer);
            return is_read.then_some((Exposed { remote, len: 0, lead: 0, has_verdict: false }, None));
        }
        let need = Need { route, peer: Some(peer), span: payload.span()?, access: Access::Source };
        if let Some(neighbour) = self.transports.neighbour(route, peer) {
            let remote = RemoteAddress { address: need.span.start().expose_provenance() as u64, key: [0; 5] };
            let exposed = Exposed { remote, len: need.span.len(), lead: 0, has_verdict: false };
            // The kernel nearly always allows both directions or neither.
            return neighbour.is_accessible().then_some((exposed, None));
        }
        self.transports.remote_memory(route)?.reaches(peer).then_some(())?;
        let (len, is_alone) = (need.span.len(), self.protocol.rendezvous.loans == 0);
        if let Some(loan) = self.borrow_lasting(send, need) {
            // The program cannot have changed memory that a confirmed send still holds, as in a broadcast.
            let is_held = self.protocol.rendezvous.confirmed_send.is_some_and(|(_, held)| held.contains(need.span));
            let (may_be_stale, region) = (loan.may_be_stale && !is_held, self.protocol.hold(send, WHOLE, loan));
            let longest_lead = self.transports.capabilities(route).whole_frame - MIN_SLOT;
            let lead = if is_alone { longest_lead.min(len / LEAD_SHARE) } else { 0 };
            if lead > 0 || !may_be_stale || self.protocol.confirm(send) {
                let remote = self.transports.remote_memory(route)?.expose(region, need.span, need.peer);
                return Some((Exposed { remote, len, lead, has_verdict: lead > 0 }, Some((region, may_be_stale))));
            }
        }
        (len >= self.protocol.process.settings().rdma_register_from).then_some(())?;
        let len = len.min(PART);
        Some((Exposed { remote: self.expose_part(route, send, &(0..len))?, len, lead: 0, has_verdict: false }, None))
    }

    fn borrow_lasting(&mut self, request: Request, need: Need) -> Option<Loan> {
        // The buffer of a persistent request is sure to come back.
        let recurs = self.protocol.requests[request].is_persistent;
        let loan = self.protocol.registry.lend_lasting(&mut self.transports, need, recurs);
        self.protocol.needs_flush |= self.protocol.registry.has_retired();
        loan
    }

    /// Registers the part of a request's payload at `offset`, until it is released or the request completes.
    fn register_part(&mut self, request: Request, offset: usize, need: Need) -> Option<Region> {
        let (registry, transports) = (&mut self.protocol.registry, &mut self.transports);
        let loan = registry.lend_pinned(transports, need).map_or_else(|| registry.lend_new(transports, need), Ok);
        let loan = loan.inspect_err(|error| self.protocol.process.warn_of_copying(error)).ok()?;
        Some(self.protocol.hold(request, offset, loan))
    }

    fn expose_part(&mut self, route: Route, send: Request, part: &Range<usize>) -> Option<RemoteAddress> {
        let Send { peer, ref payload, .. } = *self.protocol.requests[send].operation.as_send();
        let span = match payload.pipeline() {
            Some(pipeline) => self.protocol.registry.adopt(pipeline.fetch(part.clone())),
            None => part_of(payload, part),
        };
        let peer = Some(peer);
        let region = self.register_part(send, part.start, Need { route, peer, span, access: Access::Source })?;
        Some(self.transports.remote_memory(route)?.expose(region, span, peer))
    }

    pub(super) fn do_deferred(&mut self, work: Deferred) {
        match work {
            Deferred::Expose { send, receive, part } => {
                let peer = self.protocol.requests[send].operation.as_send().peer;
                let route = self.route(peer);
                if let Some(remote) = self.expose_part(route, send, &part) {
                    let (offset, len) = (part.start, part.len());
                    return self.protocol.enqueue(peer, Header::Exposed { receive, offset, len, remote });
                }
                // Unlike the data that a CTS asks for, this part does not stand in for the acknowledgement.
                self.protocol.requests[send].operation.as_send().events += 1;
                self.protocol.send_data(peer, send, receive, part);
            }
            Deferred::BeginRead { receive } => self.begin_read(receive),
            Deferred::Share { send, receive } => self.share(send, receive),
            Deferred::Fetch { receive, part, remote } => self.fetch(receive, part, &remote),
        }
    }

    fn begin_read(&mut self, request: Request) {
        let receive = self.protocol.requests[request].operation.as_receive();
        let (room, total) = (receive.payload.span().map(|span| span.part(0, receive.len)), receive.len);
        let Read { peer, exposed, len, .. } = *receive.as_read();
        let route = self.route(peer);
        if self.transports.remote_memory(route).is_none() {
            let sender = room.and_then(|_| self.transports.neighbour(route, peer));
            return self.begin_pull(request, sender, exposed.remote.address as usize);
        }
        let need = room.map(|span| Need { route, peer: Some(peer), span, access: Access::Destination });
        let loan = need.and_then(|need| self.borrow_lasting(request, need));
        let may_be_stale = loan.as_ref().is_some_and(|loan| loan.may_be_stale);
        let region = loan.map(|loan| self.protocol.hold(request, WHOLE, loan));
        // A read into a stale registration is harmless, unless another thread is just now moving those pages elsewhere.
        let confirms_later = may_be_stale && self.protocol.rendezvous.census.is_single_threaded();
        let is_long = total >= self.protocol.process.settings().rdma_register_from;
        let (landing, longest, how) =
            match region.filter(|_| confirms_later || !may_be_stale || self.protocol.confirm(request)) {
                Some(region) => (Landing::Region(region), len, "a lasting registration"),
                None if room.is_none() => (Landing::Parts, PART.min(len), "chunks on their way to the GPU"),
                None if is_long => (Landing::Parts, PART.min(len), "a registration for each part"),
                None => (Landing::Buffers, len, "the transport's buffers"),
            };
        tracing::debug!(target: log::PROTOCOL, "{total} bytes from {}: read into {how}", self.protocol.describe(peer));
        let (read, first) = (self.protocol.read(request), longest.min(exposed.len));
        (read.landing, read.asked) = (landing, first);
        if first > 0 {
            self.fetch(request, 0..first, &exposed.remote);
        }
        if confirms_later && !self.protocol.confirm(request) {
            self.protocol.read(request).is_spoiled = true;
        }
        if may_be_stale {
            self.protocol.rendezvous.census.refresh();
        }
        (0..PARTS_AHEAD).for_each(|_| self.protocol.ask_for_more(request));
    }

    /// Starts reading a part of a message, which is the first or else [`PART`] bytes from the one before.
    fn fetch(&mut self, request: Request, part: Range<usize>, remote: &RemoteAddress) {
        let receive = self.protocol.requests[request].operation.as_receive();
        let span = match receive.payload.pipeline() {
            Some(pipeline) => self.protocol.registry.adopt(pipeline.reserve(part.clone())),
            None => part_of(&receive.payload, &part),
        };
        let Read { peer, landing, .. } = *receive.as_read();
        let route = self.route(peer);
        let region = match landing {
            Landing::Region(region) => Some(region),
            Landing::Parts => {
                let need = Need { route, peer: Some(peer), span, access: Access::Destination };
                self.register_part(request, part.start, need)
            }
            Landing::Buffers => None,
        };
        let memory = self.transports.remote_memory(route).expect("the sender has chosen the same route");
        memory.get(peer, remote, span, region, token_of(request, part.start));
    }
}

/// What a transport completes when it has moved the part of a request's payload at `offset`.
pub(super) fn token_of(request: Request, offset: usize) -> Token {
    Token(((offset / PART) as u64) << 32 | u64::from(request.bits()))
}

fn part_of(payload: &Payload, part: &Range<usize>) -> Span {
    payload.span().expect("only contiguous data is read").part(part.start, part.len())
}

impl Protocol {
    fn read(&mut self, receive: Request) -> &mut Read {
        self.requests[receive].operation.as_receive().as_read()
    }

    pub(super) fn defer(&mut self, work: Deferred) {
        self.deferred.push_back(work);
        self.needs_flush = true;
    }

    /// Has a request keep a loan for the part of its payload at `offset`.
    pub(super) fn hold(&mut self, request: Request, offset: usize, loan: Loan) -> Region {
        let region = loan.region;
        self.requests[request].operation.loans().push((offset, loan));
        self.rendezvous.loans += 1;
        region
    }

    pub(super) fn release_part(&mut self, request: Request, offset: usize) {
        let loans = self.requests[request].operation.loans();
        if let Some(index) = loans.iter().position(|&(start, _)| start == offset) {
            let loan = loans.swap_remove(index);
            self.release_loans([loan]);
        }
    }

    pub(super) fn release_loans(&mut self, loans: impl IntoIterator<Item = (usize, Loan)>) {
        for (_, loan) in loans {
            self.registry.release(loan.lease);
            self.rendezvous.loans -= 1;
            self.needs_flush |= self.registry.has_retired();
        }
    }

    /// Whether the cached registration that a request holds is sound.
    pub(super) fn confirm(&mut self, request: Request) -> bool {
        let operation = &mut self.requests[request].operation;
        let sent = if let Operation::Send(send) = operation { send.payload.span() } else { None };
        // A receive's memory has been the library's since it was posted, but a send's is confirmed as it starts.
        let since = sent.is_none().then_some(self.rendezvous.receives_posted);
        let is_sound = self.registry.confirm(&operation.loans()[0].1.lease, since);
        if !is_sound {
            tracing::warn!(target: log::FALLBACK, "a buffer's memory has changed since it was registered");
        } else if let Some(span) = sent {
            self.rendezvous.confirmed_send = Some((request, span));
        }
        is_sound
    }

    /// Asks for the data of a message whose RTS a receive has matched.
    pub(super) fn answer_rts(&mut self, peer: Peer, send: Request, request: Request, exposed: Option<Exposed>) {
        if exposed.is_some_and(|exposed| exposed.has_verdict) {
            self.rendezvous.awaiting_verdict.remove(&peer);
        }
        let receive = self.requests[request].operation.as_receive();
        // What a truncated receive has no room for is never sent.
        let len = receive.len;
        receive.missing = len;
        let is_on_gpu = receive.payload.pipeline().is_some();
        match exposed {
            _ if len == 0 => {
                self.acknowledge(peer, send);
                self.complete(request);
            }
            Some(exposed) if is_on_gpu || receive.payload.span().is_some() => {
                // A receive that truncates its message has no use for the lead.
                let len = if len == exposed.len { len - exposed.lead } else { len };
                let (landing, asked, loans) = (Landing::Buffers, 0, Loans::new());
                receive.read = Some(Read { peer, send, exposed, landing, len, asked, is_spoiled: false, loans }.into());
                self.rendezvous.expect_verdict(peer, Some(exposed), Target::Receive(request));
                self.defer(Deferred::BeginRead { receive: request });
            }
            _ if is_on_gpu => self.defer(Deferred::Share { send, receive: request }),
            _ => self.enqueue(peer, Header::Cts { send, receive: request, offset: 0, len }),
        }
    }

    /// Has a receive stop reading its message, and ask for what follows the first `offset` bytes.
    pub(super) fn ask_for_rest(&mut self, receive: Request, offset: usize) {
        let read = self.requests[receive].operation.as_receive().read.take();
        let Read { peer, send, len, .. } = *read.expect("the receive reads its message");
        self.enqueue(peer, Header::Cts { send, receive, offset, len: len - offset });
    }

    /// Queues a part of a send's data that its receiver has asked for.
    pub(super) fn send_data(&mut self, peer: Peer, send: Request, receive: Request, part: Range<usize>) {
        self.enqueue(peer, Outgoing::Data { send, receive, part });
    }

    /// A lead is dropped unless a receive is waiting for it.
    pub(super) fn on_lead(&mut self, from: Peer, len: usize, first: &[u8]) -> Flow {
        match self.rendezvous.awaiting_verdict.get(&from).copied() {
            Some(Target::Receive(request)) => {
                let receive = self.requests[request].operation.as_receive();
                let unread = receive.as_read().len..receive.len;
                if unread.len() == len {
                    return self.begin_body(from, request, unread, first);
                }
            }
            Some(Target::Arrival(number)) => self.unexpected.exposed(number).iter_mut().for_each(|it| it.lead = 0),
            Some(Target::Nowhere) | None => {}
        }
        self.receive_body(from, (Payload::EMPTY, len), first, None)
    }

    pub(super) fn on_verdict(&mut self, from: Peer, is_sound: bool) {
        match self.rendezvous.awaiting_verdict.remove(&from) {
            Some(Target::Receive(receive)) => {
                let read = self.read(receive);
                (read.exposed.has_verdict, read.is_spoiled) = (false, read.is_spoiled || !is_sound);
                self.count_bytes(receive, 0);
            }
            Some(Target::Arrival(number)) => {
                let exposed = self.unexpected.exposed(number);
                *exposed = exposed.filter(|_| is_sound).map(|exposed| Exposed { has_verdict: false, ..exposed });
            }
            // The receive has answered with a CTS.
            Some(Target::Nowhere) | None => {}
        }
    }

    /// Asks for the next part, if the receive reads its message and there is one.
    pub(super) fn ask_for_more(&mut self, receive: Request) {
        let read = self.requests[receive].operation.as_receive().read.as_mut();
        if let Some(read) = read.filter(|read| read.asked < read.len) {
            let (peer, send, offset, len) = (read.peer, read.send, read.asked, PART.min(read.len - read.asked));
            read.asked += len;
            if offset < read.exposed.len {
                let remote = read.exposed.remote.offset(offset);
                self.defer(Deferred::Fetch { receive, part: offset..offset + len, remote });
            } else {
                self.enqueue(peer, Header::Expose { send, receive, offset, len });
            }
        }
    }

    /// The read that began with part number `index` is complete.
    pub(super) fn on_fetched(&mut self, request: Request, index: usize) {
        let receive = self.requests[request].operation.as_receive();
        let (missing, &mut Read { peer, send, exposed, landing, len: total, .. }) =
            (receive.missing, receive.as_read());
        let (offset, is_whole) = (index * PART, exposed.len >= total && !matches!(landing, Landing::Parts));
        receive.payload.pipeline().inspect(|pipeline| pipeline.store(offset));
        let len = if is_whole { total } else { PART.min(total - offset) };
        if !is_whole && len < missing {
            self.release_part(request, offset);
            if exposed.len < total {
                self.enqueue(peer, Header::Fetched { send, offset });
            }
            self.ask_for_more(request);
        }
        self.count_bytes(request, len);
    }

    /// Completes a receive that has read its message, and tells the sender. If what it has read does not count, it
    /// starts again.
    pub(super) fn end_read(&mut self, request: Request, mut receive: Receive) {
        let Read { peer, send, is_spoiled, loans, .. } = *receive.read.take().expect("the receive reads its message");
        self.release_loans(loans);
        receive.payload.pipeline().inspect(|pipeline| pipeline.flush());
        self.requests[request].operation.overwrite(Operation::Receive(receive));
        if is_spoiled {
            return self.answer_rts(peer, send, request, None);
        }
        self.acknowledge(peer, send);
        self.complete(request);
    }
}
