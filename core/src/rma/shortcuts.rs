//! Shortcuts, like those for messages, through accesses to a target that is mapped here.

use std::num::Wrapping;
use std::ops::Add;

use super::control::Control;
use super::{Flavor, Window};
use crate::{Builtin, Predefined, Rank, Span};

impl Window {
    /// Where `len` bytes of a target are, if they may be accessed now.
    #[inline(always)]
    fn mapped(&self, rank: Rank, displacement: isize, len: usize) -> Option<(&Control, *mut u8)> {
        let target = self.targets.get(rank.index()).filter(|_| self.flavor != Flavor::Dynamic)?;
        // SAFETY: control words last as long as the window.
        let control = unsafe { target.control.as_ref() }?;
        let offset = usize::try_from(displacement).ok()?.checked_mul(target.part.unit)?;
        let is_inside = len <= target.part.len.checked_sub(offset)?;
        (is_inside && self.try_enter_epoch(target)).then_some((control, target.part.base.wrapping_add(offset)))
    }

    /// A shortcut through a put to as many contiguous bytes.
    #[inline(always)]
    pub fn try_put(&self, origin: Span, rank: Rank, displacement: isize) -> Option<()> {
        let (_, target) = self.mapped(rank, displacement, origin.len())?;
        // SAFETY: both sides have that many bytes, and epochs order access.
        unsafe { target.copy_from(origin.start(), origin.len()) };
        Some(())
    }

    /// A shortcut through a get from as many contiguous bytes.
    #[inline(always)]
    pub fn try_get(&self, origin: Span, rank: Rank, displacement: isize) -> Option<()> {
        let (_, target) = self.mapped(rank, displacement, origin.len())?;
        // SAFETY: as above.
        unsafe { target.copy_to(origin.start(), origin.len()) };
        Some(())
    }

    /// A shortcut through `MPI_Fetch_and_op` on a counter: adding to, replacing or reading an integer of 4 or 8 bytes.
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
                8 => update::<u64>(control, op, origin, target, result),
                _ => update::<u32>(control, op, origin, target, result),
            }
        }
    }

    /// A shortcut through [`Window::flush`] at the target.
    #[inline(always)]
    pub fn try_flush(&self, rank: Rank) -> Option<()> {
        let is_simple = self.targets.get(rank.index())?.is_locked() && !self.has_remote;
        is_simple.then(
            #[inline(always)]
            || self.sync(),
        )
    }
}

/// # Safety
///
/// A `T` can be read at `origin`, and read and written at the others.
#[inline(always)]
unsafe fn update<T: Copy>(
    control: &Control,
    op: Builtin,
    origin: *const u8,
    target: *mut u8,
    result: *mut u8,
) -> Option<()>
where
    Wrapping<T>: Add<Output = Wrapping<T>>,
{
    let (origin, target) = (origin.cast::<Wrapping<T>>(), target.cast::<Wrapping<T>>());
    let _turn = control.try_turn()?;
    // SAFETY: the caller's promise, and the turn keeps other updates out.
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
