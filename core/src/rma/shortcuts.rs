//! The first steps of contiguous accesses and of flushes. Like those for messages, each does its whole call or nothing.
//!
//! The unsafe code relies on the [rules of windows](super).

use std::num::Wrapping;
use std::ops::Add;

use ferrule_transports::Span;

use super::access::MAX_PENDING;
use super::control::{Control, Turn};
use super::{Flavor, Target, Window};
use crate::datatype::Predefined;
use crate::engine::{Direction, Engine};
use crate::envelope::Rank;
use crate::op::Builtin;

impl Window {
    /// The offset of `len` bytes of a target, if they may be accessed now.
    #[inline(always)]
    fn open_offset(&self, target: &Target, displacement: isize, len: usize) -> Option<usize> {
        let offset = usize::try_from(displacement).ok()?.checked_mul(target.part.unit)?;
        let is_inside = self.flavor != Flavor::Dynamic && len <= target.part.len.checked_sub(offset)?;
        (is_inside && self.try_enter_epoch(target)).then_some(offset)
    }

    /// Where those bytes are, if the target is mapped here.
    #[inline(always)]
    fn mapped(&self, rank: Rank, displacement: isize, len: usize) -> Option<(&Control, *mut u8)> {
        let target = self.targets.get(rank.index())?;
        let control = target.mapped()?;
        Some((control, target.part.base.wrapping_add(self.open_offset(target, displacement, len)?)))
    }

    /// Starts an access that needs no request: a single copy, or a short one through the engine.
    #[inline(never)]
    fn try_remote(&self, direction: Direction, origin: Span, rank: Rank, displacement: isize) -> Option<()> {
        let target = self.targets.get(rank.index()).filter(|target| target.mapped.is_null())?;
        let offset = self.open_offset(target, displacement, origin.len())?;
        if let Some(near) = self.to_copy(target, origin.len())
            && near.copy(direction, origin, offset).is_some()
        {
            return Some(());
        }
        let mut engine = self.comm.runtime().lock_as_owner().filter(|_| !origin.is_empty())?;
        (self.outstanding(&mut engine, None).all < MAX_PENDING).then_some(())?;
        target.remote.access_short(&mut engine, direction, origin, offset)
    }

    /// The first step of a put to as many contiguous bytes.
    #[inline(always)]
    pub fn try_put(&self, origin: Span, rank: Rank, displacement: isize) -> Option<()> {
        let Some((_, target)) = self.mapped(rank, displacement, origin.len()) else {
            return self.try_remote(Direction::Put, origin, rank, displacement);
        };
        // SAFETY: both sides have that many bytes (rule 2), and epochs order the access (rule 3).
        unsafe { target.copy_from(origin.start(), origin.len()) };
        Some(())
    }

    /// The first step of a get from as many contiguous bytes.
    #[inline(always)]
    pub fn try_get(&self, origin: Span, rank: Rank, displacement: isize) -> Option<()> {
        let Some((_, target)) = self.mapped(rank, displacement, origin.len()) else {
            return self.try_remote(Direction::Get, origin, rank, displacement);
        };
        // SAFETY: as in a put.
        unsafe { target.copy_to(origin.start(), origin.len()) };
        Some(())
    }

    /// The first step of `MPI_Fetch_and_op` on a counter: adding to, replacing or reading an integer of 4 or 8 bytes.
    ///
    /// # Safety
    ///
    /// One `element` can be read at `origin` and written at `result`.
    #[inline(always)]
    pub unsafe fn try_fetch_and_op(
        &self,
        origin: *const u8,
        result: *mut u8,
        element: Predefined,
        op: Builtin,
        rank: Rank,
        displacement: isize,
    ) -> Option<()> {
        let len = element.integer_size().filter(|&len| len == 4 || len == 8)?;
        let (control, target) = self.mapped(rank, displacement, len)?;
        // SAFETY: all three have one element of this size.
        unsafe {
            match len {
                8 => update::<u64>(control.try_turn(&self.updater)?, op, origin, target, result),
                _ => update::<u32>(control.try_turn(&self.updater)?, op, origin, target, result),
            }
        }
    }

    /// The first step of [`Window::flush`] at the target.
    #[inline(always)]
    pub fn try_flush(&self, rank: Rank) -> Option<()> {
        let target = self.targets.get(rank.index()).filter(|target| target.is_locked() && !self.has_lost_ranks())?;
        if self.has_remote {
            return self.try_flush_remote(target);
        }
        self.sync();
        Some(())
    }

    /// With nothing to wait for, it is left to the general call, which makes progress for a program that polls.
    #[inline(never)]
    fn try_flush_remote(&self, Target { remote, .. }: &Target) -> Option<()> {
        let runtime = self.comm.runtime();
        let mut engine = runtime.lock_as_owner()?;
        remote.flush(&mut engine, None);
        let is_done = |engine: &mut Engine| self.outstanding(engine, Some(remote.rank())).all == 0;
        (!is_done(&mut engine) && runtime.spin_until(&mut engine, is_done) && !self.has_lost_ranks()).then_some(())
    }
}

/// # Safety
///
/// A `T` can be read at `origin`, and read and written at the others.
#[inline(always)]
unsafe fn update<T: Copy>(
    _turn: Turn<'_>,
    op: Builtin,
    origin: *const u8,
    target: *mut u8,
    result: *mut u8,
) -> Option<()>
where
    Wrapping<T>: Add<Output = Wrapping<T>>,
{
    let (origin, target) = (origin.cast::<Wrapping<T>>(), target.cast::<Wrapping<T>>());
    // SAFETY: the caller vouches for the pointers, and the turn keeps other updates out (rule 3).
    unsafe {
        let old = target.read_unaligned();
        match op {
            Builtin::Sum => target.write_unaligned(old + origin.read_unaligned()),
            Builtin::Replace => target.write_unaligned(origin.read_unaligned()),
            Builtin::NoOp => {}
            _ => return None,
        }
        result.cast::<Wrapping<T>>().write_unaligned(old);
    }
    Some(())
}
