//! Shortcuts, like those for messages, through accesses to a target that is mapped here.

use super::control::Control;
use super::{Flavor, Window};
use crate::engine::payload::copy;
use crate::{Builtin, Kernel, Predefined, Rank, Span};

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

    /// A shortcut through `MPI_Fetch_and_op`, whose `origin` and `result` are each one `element`.
    #[inline(always)]
    pub fn try_fetch_and_op(
        &self,
        origin: Span,
        result: Span,
        element: Predefined,
        op: Builtin,
        rank: Rank,
        displacement: isize,
    ) -> Option<()> {
        let len = result.len();
        let kernel = Kernel::for_named(op, element).filter(|kernel| kernel.size() == len && origin.len() == len)?;
        let (control, target) = self.mapped(rank, displacement, len)?;
        // SAFETY: all three have one element, and the standard keeps them apart.
        unsafe {
            let _turn = control.try_turn()?;
            copy(target, result.start(), len);
            kernel.run(origin.start(), target, target, 1);
        }
        Some(())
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
