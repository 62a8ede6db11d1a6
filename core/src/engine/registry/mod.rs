//! Registered memory. A registration lasts in one of three ways:
//!
//! - as a *pin*, for memory whose lifetime the library knows, such as an attached buffer or a window;
//! - in the *cache*, for a buffer of the program's that comes back, until the kernel reports a change to it;
//! - for one transfer.

mod cache;
mod reuse;
mod watch;

use std::collections::BTreeSet;

use ferrule_transports::{Access, Peer, Region, Result, Route, Span, TransportSet};
use slab::Slab;

use self::cache::Cache;
use crate::buffer::Staged;
use crate::settings::Settings;

/// A share in a registration, to be given to [`Registry::release`].
#[must_use]
pub(crate) struct Lease(usize);

/// Registered memory for a transfer.
pub(super) struct Loan {
    pub(super) lease: Lease,
    pub(super) region: Region,
    /// It is from the cache, and may be stale until [`Registry::confirm`] says otherwise.
    pub(super) may_be_stale: bool,
}

/// What memory is needed for.
#[derive(Clone, Copy)]
pub(super) struct Need {
    /// A route with remote memory.
    pub(super) route: Route,
    /// The other end, if there is only one.
    pub(super) peer: Option<Peer>,
    pub(super) span: Span,
    pub(super) access: Access,
}

struct Registration {
    span: Span,
    access: Access,
    /// It is registered with a transport when that first needs it.
    regions: Vec<(Route, Region)>,
    leases: usize,
}

pub(super) struct Registry {
    registrations: Slab<Registration>,
    /// The pins, by start address and number.
    pins: BTreeSet<(usize, usize)>,
    /// The chunks for staging GPU memory that have been made pins, by start address.
    chunks: BTreeSet<usize>,
    /// It has a lease on each of its registrations.
    cache: Cache,
    cache_bytes: usize,
    /// Regions to deregister once the transports are at hand.
    retired: Vec<(Route, Region)>,
    registered: u64,
    deregistered: u64,
}

impl Registry {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            registrations: Slab::new(),
            pins: BTreeSet::new(),
            chunks: BTreeSet::new(),
            cache: Cache::new(settings.rdma_cache_after),
            cache_bytes: settings.rdma_cache_bytes,
            retired: Vec::new(),
            registered: 0,
            deregistered: 0,
        }
    }

    /// A registration with one lease and no region yet.
    fn add(&mut self, span: Span, access: Access) -> Lease {
        Lease(self.registrations.insert(Registration { span, access, regions: Vec::new(), leases: 1 }))
    }

    /// Declares that `span` stays mapped until [`Registry::unpin`].
    pub(super) fn pin(&mut self, span: Span, access: Access) -> Lease {
        let lease = self.add(span, access);
        self.keep(lease)
    }

    /// Makes a pin, for good, of a chunk that lasts, and gives the bytes that are staged in it.
    pub(super) fn adopt(&mut self, Staged { span, lasting }: Staged) -> Span {
        if let Some(chunk) = lasting.filter(|chunk| self.chunks.insert(chunk.start().addr())) {
            let _never_released = self.pin(chunk, Access::Both);
        }
        span
    }

    /// Makes a pin of a registration.
    pub(super) fn keep(&mut self, lease: Lease) -> Lease {
        self.pins.insert((self.registrations[lease.0].span.start().addr(), lease.0));
        lease
    }

    /// Lends a pin to no more transfers.
    pub(super) fn hide(&mut self, pin: &Lease) {
        self.pins.remove(&(self.registrations[pin.0].span.start().addr(), pin.0));
    }

    pub(super) fn unpin(&mut self, pin: Lease) {
        self.hide(&pin);
        self.release(pin);
    }

    /// The pin around the memory, if there is one and it can be registered.
    pub(super) fn lend_pinned(&mut self, transports: &mut TransportSet, need: Need) -> Option<Loan> {
        // Pins rarely nest, so the few nearest are enough; missing one only costs a registration.
        let nearest = self.pins.range(..=(need.span.start().addr(), usize::MAX)).rev().take(8);
        let (start, number) = nearest.copied().find(|&(_, number)| {
            let pin = &self.registrations[number];
            pin.span.contains(need.span) && pin.access.covers(need.access)
        })?;
        // A pin too large to register whole is served like any other memory from now on.
        self.lend(transports, number, need).inspect_err(|_| _ = self.pins.remove(&(start, number))).ok()
    }

    /// A registration that outlasts the transfer: a pin, or the cache's. A buffer that `recurs` is cached at once.
    pub(super) fn lend_lasting(&mut self, transports: &mut TransportSet, need: Need, recurs: bool) -> Option<Loan> {
        let pinned = self.lend_pinned(transports, need);
        let loan = pinned.or_else(|| self.lend_cached(transports, need, recurs));
        self.release_ended();
        loan
    }

    fn lend_cached(&mut self, transports: &mut TransportSet, need: Need, recurs: bool) -> Option<Loan> {
        let start = need.span.start();
        let bytes = start.addr()..start.addr() + need.span.len();
        if let Some(number) = self.cache.find(&bytes) {
            return self.lend(transports, number, need).ok().map(|loan| Loan { may_be_stale: true, ..loan });
        }
        let budget = self.cache_bytes.min(transports.remote_memory(need.route)?.spare_locked_memory());
        let entry = self.cache.admit(bytes, recurs, budget, |number| self.registrations[number].leases == 1)?;
        // SAFETY: only the parts that transfers lend are ever read or written.
        let span = unsafe { Span::new(start.with_addr(entry.bytes.start), entry.bytes.len()) };
        let loan = self.lend_new(transports, Need { span, access: Access::Both, ..need }).ok()?;
        self.registrations[loan.lease.0].leases += 1;
        watch::pass_to_children(&entry.bytes);
        self.cache.insert(entry, loan.lease.0);
        Some(loan)
    }

    /// A new registration of just this memory.
    pub(super) fn lend_new(&mut self, transports: &mut TransportSet, need: Need) -> Result<Loan> {
        let lease = self.add(need.span, need.access);
        let loan = self.lend(transports, lease.0, need);
        self.release(lease);
        loan
    }

    fn lend(&mut self, transports: &mut TransportSet, number: usize, need: Need) -> Result<Loan> {
        let known = self.registrations[number].regions.iter().find(|(route, _)| *route == need.route).copied();
        self.registrations[number].leases += 1;
        let region = known.map_or_else(|| self.register(transports, number, need), |(_, region)| Ok(region));
        let lease = Lease(number);
        match region {
            Ok(region) => Ok(Loan { lease, region, may_be_stale: false }),
            Err(error) => {
                self.release(lease);
                Err(error)
            }
        }
    }

    /// If the transport refuses, the cache gives up the locked memory that it can, and it is asked again.
    #[cold]
    fn register(&mut self, transports: &mut TransportSet, number: usize, need: Need) -> Result<Region> {
        loop {
            self.release_ended();
            self.deregister_retired(transports);
            let Registration { span, access, .. } = self.registrations[number];
            match transports
                .remote_memory(need.route)
                .expect("the route has remote memory")
                .register(span, access, need.peer)
            {
                Ok(region) => {
                    self.registrations[number].regions.push((need.route, region));
                    self.registered += 1;
                    return Ok(region);
                }
                Err(error) if !self.evict_idle() => return Err(error),
                Err(_) => {}
            }
        }
    }

    /// Empties the cache of all that no transfer uses. False if that is nothing.
    pub(super) fn evict_idle(&mut self) -> bool {
        let is_idle = |number: usize| self.registrations[number].leases == 1;
        let evicted = std::iter::repeat_with(|| self.cache.evict(is_idle)).take_while(|&evicted| evicted).count();
        self.release_ended();
        evicted > 0
    }

    /// Whether a doubtful loan has the pages that are at its address now. See [`Cache::confirm`] for the `epoch`.
    pub(super) fn confirm(&mut self, lease: &Lease, epoch: Option<u64>) -> bool {
        let is_sound = self.cache.confirm(self.registrations[lease.0].span.start().addr(), lease.0, epoch);
        self.release_ended();
        is_sound
    }

    /// Lets go of the memory that the program has unmapped. True if there is now something to deregister.
    #[inline]
    pub(super) fn read_news(&mut self) -> bool {
        self.cache.has_news() && {
            self.cache.read_news();
            self.release_ended();
            self.has_retired()
        }
    }

    #[inline]
    fn release_ended(&mut self) {
        while let Some(number) = self.cache.ended.pop() {
            self.release(Lease(number));
        }
    }

    pub(super) fn release(&mut self, lease: Lease) {
        let registration = &mut self.registrations[lease.0];
        registration.leases -= 1;
        if registration.leases == 0 {
            self.retired.extend(self.registrations.remove(lease.0).regions);
        }
    }

    #[inline]
    pub(super) fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    pub(super) fn deregister_retired(&mut self, transports: &mut TransportSet) {
        for (route, region) in self.retired.drain(..) {
            if let Some(memory) = transports.remote_memory(route) {
                memory.deregister(region);
                self.deregistered += 1;
            }
        }
    }

    pub(super) fn counters(&self) -> [(&'static str, u64); 4] {
        [
            ("buffers registered", self.registered),
            ("buffers deregistered", self.deregistered),
            ("cache hits", self.cache.hits),
            ("cache invalidations", self.cache.invalidations),
        ]
    }
}
