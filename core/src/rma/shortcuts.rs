//! The first steps of contiguous accesses and of flushes. Like those for messages, each does its whole call or nothing.
//!
//! The unsafe code relies on the [rules of windows](super).

use std::mem::MaybeUninit;
use std::slice;

use ferrule_transports::{Span, copy};

use super::access::MAX_PENDING;
use super::control::{Control, Turn};
use super::{Flavor, Target, Window};
use crate::datatype::Predefined;
use crate::engine::{Direction, Engine};
use crate::envelope::Rank;
use crate::op::{Builtin, Kernel};

/// The bytes of a complex number of two `long double`s.
const LONGEST_ELEMENT: usize = 32;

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

    /// Takes the turn to update an element of `len` bytes of a target that is mapped here, and gives where that is.
    #[inline(always)]
    fn try_element(&self, rank: Rank, displacement: isize, len: usize) -> Option<(Turn<'_>, *mut u8)> {
        let (control, target) = self.mapped(rank, displacement, len)?;
        Some((control.try_turn(&self.updater)?, target))
    }

    /// The first step of `MPI_Fetch_and_op`.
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
        let kernel = Kernel::for_plain(op, element)?;
        let (_turn, target) = self.try_element(rank, displacement, kernel.size())?;
        // SAFETY: all three have one element, and the turn keeps other updates out (rule 3).
        unsafe {
            fetch(target, result, kernel.size(), || {
                if op != Builtin::NoOp {
                    kernel.run(origin, target, target, 1);
                }
            })
        }
    }

    /// The first step of `MPI_Compare_and_swap`.
    ///
    /// # Safety
    ///
    /// One `element` can be read at `origin` and at `compare`, and written at `result`.
    #[inline(always)]
    pub unsafe fn try_compare_and_swap(
        &self,
        [origin, compare]: [*const u8; 2],
        result: *mut u8,
        element: Predefined,
        rank: Rank,
        displacement: isize,
    ) -> Option<()> {
        let len = Kernel::for_plain(Builtin::Band, element)?.size();
        let (_turn, target) = self.try_element(rank, displacement, len)?;
        // SAFETY: all four have one element, and the turn keeps other updates out (rule 3).
        unsafe {
            fetch(target, result, len, || {
                if slice::from_raw_parts(target, len) == slice::from_raw_parts(compare, len) {
                    copy(origin, target, len);
                }
            })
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

/// Has `update` change an element of `len` bytes at `target`, and only then writes what it was to `result`, which may be
/// an operand.
///
/// # Safety
///
/// The bytes can be read at `target` and written at `result`.
#[inline(always)]
unsafe fn fetch(target: *const u8, result: *mut u8, len: usize, update: impl FnOnce()) -> Option<()> {
    let mut room = MaybeUninit::<[u8; LONGEST_ELEMENT]>::uninit();
    let old = (len <= LONGEST_ELEMENT).then_some(room.as_mut_ptr().cast())?;
    // SAFETY: the caller vouches for both ends, and the bytes fit between.
    unsafe {
        copy(target, old, len);
        update();
        copy(old, result, len);
    }
    Some(())
}
