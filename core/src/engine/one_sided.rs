//! Puts and gets that the adapter carries out, with no help from the target's CPU, and the memory that they reach.

use ferrule_transports::{Access, Peer, Region, RemoteAddress, Route, Span, Token};

use super::counters::{Counted, Counter, CounterSet};
use super::operation::{Loans, Operation};
use super::registry::{Lease, Loan, Need};
use super::rendezvous::WHOLE;
use super::requests::Request;
use super::{Engine, Protocol};
use crate::datatype::Datatype;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Put,
    Get,
}

/// What a peer needs to reach exposed memory.
#[derive(Clone, Copy)]
pub(crate) struct RemoteKey {
    /// The kind of transport that the memory is registered with.
    kind: u8,
    address: RemoteAddress,
}

impl RemoteKey {
    /// The form in which a key, or the lack of one, travels.
    pub(crate) fn to_words(key: Option<Self>) -> [u64; 7] {
        let Some(Self { kind, address: RemoteAddress { address, key: [a, b, c, d, e] } }) = key else {
            return [u64::MAX; 7];
        };
        [kind.into(), address, a, b, c, d, e]
    }

    pub(crate) fn from_words([kind, address, key @ ..]: [u64; 7]) -> Option<Self> {
        Some(Self { kind: kind.try_into().ok()?, address: RemoteAddress { address, key } })
    }
}

/// A byte of a peer's memory that the adapter reaches.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    peer: Peer,
    route: Route,
    address: RemoteAddress,
}

impl Remote {
    #[inline(always)]
    pub(crate) fn offset(self, offset: isize) -> Self {
        Self { address: self.address.offset(offset as usize), ..self }
    }
}

/// A short access has no request. Its token has this bit, and holds all that its completion needs.
const COUNTED: u64 = 1 << 63;
const COPIED: u64 = 1 << 62;

#[inline(always)]
fn token_for(Counted { counter, is_copied, .. }: Counted) -> Token {
    Token(COUNTED | if is_copied { COPIED } else { 0 } | u64::from(counter.set.0) << 32 | u64::from(counter.target))
}

/// The short access that a token stands for, if it does.
#[inline(always)]
pub(super) fn counted_by(Token(bits): Token) -> Option<Counted> {
    let counter = Counter { set: CounterSet(((bits & (COPIED - 1)) >> 32) as u32), target: bits as u32 };
    (bits & COUNTED != 0).then_some(Counted { counter, is_copied: bits & COPIED != 0, bytes: 0 })
}

impl Engine {
    /// Declares that `span` stays mapped until [`Engine::unpin`], so that it is registered at most once.
    pub(crate) fn pin(&mut self, span: Span) -> Lease {
        self.protocol.registry.pin(span, Access::Both)
    }

    /// Ends a pin, and its registrations with it unless a transfer still uses them.
    pub(crate) fn unpin(&mut self, pin: Lease) {
        self.protocol.registry.unpin(pin);
        self.protocol.registry.deregister_retired(&mut self.transports);
    }

    /// Keeps a pin for the peers alone, since its addresses may come to hold other memory.
    pub(crate) fn hide_pin(&mut self, pin: &Lease) {
        self.protocol.registry.hide(pin);
    }

    /// Deregisters what is only cached.
    pub(crate) fn empty_registration_cache(&mut self) {
        self.protocol.registry.evict_idle();
        self.protocol.registry.deregister_retired(&mut self.transports);
    }

    /// Pins memory that is not empty for peers to read and write, if a transport can do that.
    pub(crate) fn expose(&mut self, span: Span) -> Option<(Lease, RemoteKey)> {
        let route = self.transports.routes().find(|&route| self.transports.remote_memory(route).is_some())?;
        let Protocol { registry, process, .. } = &mut self.protocol;
        let loan = registry.lend_new(&mut self.transports, Need { route, peer: None, span, access: Access::Window });
        let loan = loan.inspect_err(|error| process.warn_of_copying(error)).ok()?;
        let address = self.transports.remote_memory(route)?.expose(loan.region, span, None);
        Some((registry.keep(loan.lease), RemoteKey { kind: self.transports.kind(route) as u8, address }))
    }

    /// The first byte of what a peer has exposed, if the adapter reaches it.
    #[inline(always)]
    pub(crate) fn reach(&mut self, peer: Peer, key: &RemoteKey) -> Option<Remote> {
        (!self.fate(peer).is_gone()).then_some(())?;
        let route = self.route(peer);
        let reaches =
            self.transports.kind(route) as u8 == key.kind && self.transports.remote_memory(route)?.reaches(peer);
        reaches.then_some(Remote { peer, route, address: key.address })
    }

    #[inline(always)]
    fn post(&mut self, direction: Direction, remote: Remote, local: Span, region: Option<Region>, token: Token) {
        let memory = self.transports.remote_memory(remote.route).expect("the route reaches the memory");
        match direction {
            Direction::Put => memory.put(remote.peer, &remote.address, local, region, token),
            Direction::Get => memory.get(remote.peer, &remote.address, local, region, token),
        }
    }

    /// Starts a transfer of contiguous bytes with no request, if it is short enough for the transport to copy.
    #[inline(always)]
    pub(crate) fn transfer_short(
        &mut self,
        direction: Direction,
        remote: Remote,
        local: Span,
        counter: Counter,
    ) -> Option<()> {
        (1..=self.transports.capabilities(remote.route).whole_frame).contains(&local.len()).then_some(())?;
        let counted = Counted { counter, is_copied: direction == Direction::Put, bytes: 0 };
        self.post(direction, remote, local, None, token_for(counted));
        self.protocol.counters.begin(counted);
        self.tick_if_held_back();
        Some(())
    }

    /// Starts a transfer between `local` bytes and as many of a datatype's at a peer, which are so many `runs`.
    ///
    /// The request is counted and kept as `tracking` says. Only the program's own memory `may_recur`.
    pub(crate) fn transfer(
        &mut self,
        direction: Direction,
        (remote, datatype, runs): (Remote, &Datatype, u32),
        (local, may_recur): (Span, bool),
        (counted, is_kept): (Counted, bool),
    ) -> Result<Request> {
        let operation = Operation::Transfer { peer: remote.peer, runs, loans: Loans::new() };
        let request = self.start_tracked(operation, counted, is_kept)?;
        let access = if direction == Direction::Put { Access::Source } else { Access::Destination };
        let need = Need { route: remote.route, peer: Some(remote.peer), span: local, access };
        let region = self.borrow_local(need, may_recur).map(|loan| self.protocol.hold(request, WHOLE, loan));
        let (token, mut done) = (Token(request.bits().into()), 0);
        datatype.for_each_run(0..local.len(), |at, len| {
            self.post(direction, remote.offset(at), local.part(done, len), region, token);
            done += len;
        });
        self.tick_if_held_back();
        Ok(request)
    }

    /// A registration of a transfer's local data, unless copying it costs less.
    fn borrow_local(&mut self, need: Need, may_recur: bool) -> Option<Loan> {
        let (Protocol { registry, process, needs_flush, .. }, transports) = (&mut self.protocol, &mut self.transports);
        let len = need.span.len();
        if len <= transports.capabilities(need.route).whole_frame {
            return None;
        }
        let mut lasting = may_recur.then(|| registry.lend_lasting(transports, need, false)).flatten();
        if let Some(stale) = lasting.take_if(|loan| loan.may_be_stale && !registry.confirm(&loan.lease, None)) {
            registry.release(stale.lease);
        }
        *needs_flush |= registry.has_retired();
        // More than can be locked is copied, with no harm to the rest.
        let spare = transports.remote_memory(need.route)?.spare_locked_memory();
        if lasting.is_none() && (process.settings().rdma_register_from..=spare).contains(&len) {
            return registry.lend_new(transports, need).inspect_err(|error| process.warn_of_copying(error)).ok();
        }
        lasting
    }
}
