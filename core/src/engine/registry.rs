//! Registered memory. Nothing is cached by address: a registration lasts for one transfer, or as long as a *pin*, which
//! stands for memory whose lifetime the library knows. So memory that is unmapped and mapped again is never stale.

use std::collections::BTreeSet;

use ferrule_transports::{self as transports, Access, Region, Span};
use slab::Slab;

use super::links::{Links, Route};

/// A share in a registration, to be given to [`Registry::release`].
#[must_use]
pub(crate) struct Lease(usize);

struct Registration {
    span: Span,
    access: Access,
    /// A pin is registered with a transport when that first needs it.
    regions: Vec<(Route, Region)>,
    leases: usize,
    /// False while the memory may be freed: that of a persistent request between its operations.
    is_live: bool,
}

#[derive(Default)]
pub(crate) struct Registry {
    registrations: Slab<Registration>,
    /// The pins, by start address and number.
    pins: BTreeSet<(usize, usize)>,
    /// Regions to deregister once the transports are at hand.
    retired: Vec<(Route, Region)>,
    pub(super) registered: u64,
    pub(super) deregistered: u64,
}

impl Registry {
    /// Declares that `span` stays mapped until [`Registry::unpin`].
    pub(crate) fn pin(&mut self, span: Span, access: Access) -> Lease {
        let number =
            self.registrations.insert(Registration { span, access, regions: Vec::new(), leases: 1, is_live: true });
        self.pins.insert((span.start().addr(), number));
        Lease(number)
    }

    /// Says whether transfers may use a pin. Its registration stays either way.
    pub(crate) fn set_live(&mut self, pin: &Lease, is_live: bool) {
        self.registrations[pin.0].is_live = is_live;
    }

    pub(crate) fn unpin(&mut self, pin: Lease) {
        self.pins.remove(&(self.registrations[pin.0].span.start().addr(), pin.0));
        self.release(pin);
    }

    fn pin_around(&self, span: Span, access: Access) -> Option<usize> {
        // Pins rarely nest, so the few nearest are enough; missing one only costs a registration.
        let nearest = self.pins.range(..=(span.start().addr(), usize::MAX)).rev().take(8);
        nearest.map(|&(_, number)| number).find(|&number| {
            let pin = &self.registrations[number];
            pin.is_live && pin.span.contains(span) && (pin.access == access || pin.access == Access::Full)
        })
    }

    pub(super) fn is_pinned(&self, span: Span, access: Access) -> bool {
        self.pin_around(span, access).is_some()
    }

    /// A region around `span` on a route with remote memory.
    pub(super) fn lease(
        &mut self,
        links: &mut Links,
        route: Route,
        span: Span,
        access: Access,
    ) -> transports::Result<(Lease, Region)> {
        let number = self.pin_around(span, access).unwrap_or_else(|| {
            self.registrations.insert(Registration { span, access, regions: Vec::new(), leases: 0, is_live: true })
        });
        let registration = &mut self.registrations[number];
        registration.leases += 1;
        if let Some(&(_, region)) = registration.regions.iter().find(|(known, _)| *known == route) {
            return Ok((Lease(number), region));
        }
        let memory = links.remote_memory(route).expect("the route has remote memory");
        match memory.register(registration.span, registration.access) {
            Ok(region) => {
                registration.regions.push((route, region));
                self.registered += 1;
                Ok((Lease(number), region))
            }
            Err(error) => {
                // A pin too large to register whole is served a transfer at a time from now on.
                self.pins.remove(&(registration.span.start().addr(), number));
                self.release(Lease(number));
                Err(error)
            }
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

    pub(super) fn deregister_retired(&mut self, links: &mut Links) {
        for (route, region) in self.retired.drain(..) {
            if let Some(memory) = links.remote_memory(route) {
                memory.deregister(region);
                self.deregistered += 1;
            }
        }
    }
}
