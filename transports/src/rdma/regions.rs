//! Registrations. Each is made on one rail first, and on the others when a transfer needs it there.

use slab::Slab;

use super::MAX_RAILS;
use super::adapter::{Adapter, Memory, Sge, Target};
use super::rail::Rail;
use crate::{Access, Region, RemoteAddress, Result, Span};

struct Registration {
    span: Span,
    /// `None` for the protocol's own buffers.
    access: Option<Access>,
    on_rail: [Option<Memory>; MAX_RAILS],
    /// A bit for each rail that has refused it, and is not asked again.
    refused: u8,
    has_been_exposed: bool,
}

impl Registration {
    /// The address by which peers name its first byte, which is the same on every rail.
    fn origin(&self) -> u64 {
        self.on_rail.iter().flatten().next().expect("a registration starts on some rail").first.address
    }
}

/// The first word of a key holds the owner's number for the region, and a bit for each rail whose key follows.
impl RemoteAddress {
    #[inline]
    pub(super) fn on_rail(&self, rail: u8) -> Option<Target> {
        let is_there = self.key[0] >> 32 & 1 << rail != 0;
        is_there.then(|| Target { address: self.address, key: self.key[1 + usize::from(rail)] })
    }

    pub(super) fn region(&self) -> u32 {
        self.key[0] as u32
    }
}

#[derive(Default)]
pub(super) struct Regions(Slab<Registration>);

impl Regions {
    pub(super) fn register<A: Adapter>(
        &mut self,
        rails: &mut [Rail<A>],
        rail: u8,
        span: Span,
        access: Option<Access>,
    ) -> Result<Region> {
        let mut on_rail = [None; MAX_RAILS];
        on_rail[usize::from(rail)] = Some(rails[usize::from(rail)].adapter.register(span, access)?);
        Ok(Region(self.0.insert(Registration { span, access, on_rail, refused: 0, has_been_exposed: false }) as u32))
    }

    pub(super) fn deregister<A: Adapter>(&mut self, rails: &mut [Rail<A>], region: Region) {
        for (rail, memory) in rails.iter_mut().zip(self.0.remove(region.0 as usize).on_rail) {
            memory.into_iter().for_each(|memory| rail.adapter.deregister(memory));
        }
    }

    /// `span`, which is inside `region`, as a rail knows it. `None` if that rail will not register it.
    #[inline]
    pub(super) fn piece<A: Adapter>(
        &mut self,
        rails: &mut [Rail<A>],
        rail: u8,
        region: Region,
        span: Span,
    ) -> Option<Sge> {
        let (registration, place) = (&mut self.0[region.0 as usize], usize::from(rail));
        debug_assert!(registration.span.contains(span));
        if registration.on_rail[place].is_none() && registration.refused & 1 << rail == 0 {
            registration.on_rail[place] = rails[place].adapter.register(registration.span, registration.access).ok();
            registration.refused |= u8::from(registration.on_rail[place].is_none()) << rail;
        }
        Some(Sge { span, descriptor: Some(registration.on_rail[place]?.descriptor) })
    }

    /// Notes that peers are told of a region, and says whether they have been before.
    #[inline]
    pub(super) fn note_exposure(&mut self, region: Region) -> bool {
        std::mem::replace(&mut self.0[region.0 as usize].has_been_exposed, true)
    }

    /// How peers name the first byte of `part`, on every rail that has the region now.
    #[inline]
    pub(super) fn remote_address(&self, region: Region, part: Span) -> RemoteAddress {
        let (registration, mut key) = (&self.0[region.0 as usize], [u64::from(region.0), 0, 0, 0, 0]);
        assert!(registration.span.contains(part));
        for (rail, memory) in registration.on_rail.iter().enumerate() {
            if let Some(memory) = memory {
                (key[0], key[1 + rail]) = (key[0] | 1 << (32 + rail), memory.first.key);
            }
        }
        RemoteAddress { address: registration.origin(), key }
            .offset(part.start().addr() - registration.span.start().addr())
    }

    /// The memory that a peer names, if peers have the `needed` access to it.
    pub(super) fn resolve(&self, region: u32, address: u64, len: usize, needed: Access) -> Option<Span> {
        let registration = self.0.get(region as usize).filter(|it| it.access.is_some_and(|it| it.covers(needed)))?;
        let offset = usize::try_from(address.checked_sub(registration.origin())?).ok()?;
        (len <= registration.span.len().checked_sub(offset)?).then(|| registration.span.part(offset, len))
    }
}
