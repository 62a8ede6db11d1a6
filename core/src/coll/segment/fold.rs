//! Combining the operands of several ranks at once, in an [`Order`].

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use crate::buffer::{Buffer, Scratch};
use crate::coll::tree::Order;
use crate::error::Result;
use crate::op::{Kernel, Op};

/// Bytes combined at a time, so that partial results stay in the first-level cache.
const BATCH: usize = 4096;

/// A kernel with its element size, and the order in which it is applied.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub(super) kernel: Kernel,
    pub(super) width: usize,
    pub(super) order: Order,
}

impl Fold {
    #[inline(always)]
    pub(super) fn new(kernel: Kernel, order: Order) -> Self {
        Self { kernel, width: kernel.size(), order }
    }

    /// The bytes of the whole elements in a [`BATCH`].
    #[inline(always)]
    pub(super) fn batch(self) -> usize {
        BATCH / self.width * self.width
    }

    /// Combines `len` bytes of the `operand` of each of the first so many `ranks` into `out`, which may be one of them.
    ///
    /// # Safety
    ///
    /// The operands can be read and `out` written for `len` bytes, a whole number of elements.
    #[inline(always)]
    pub(super) unsafe fn run(self, ranks: usize, operand: impl Fn(usize) -> *const u8, out: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes of each, and a batch is a part of those.
        unsafe {
            match ranks {
                2 => self.kernel.run(operand(0), operand(1), out, len / self.width),
                1 => ptr::copy(operand(0), out, len),
                _ => {
                    for offset in (0..len).step_by(self.batch()) {
                        let count = self.batch().min(len - offset) / self.width;
                        let middle = |ranks: &_| self.order.middle(ranks);
                        self.subtree(&|rank| operand(rank).add(offset), &middle, 0..ranks, out.add(offset), count);
                    }
                }
            }
        }
    }

    /// Gives where the result of some `parties` is: in `out`, unless they are only one. The `middle` of several is the
    /// first of their second subtree.
    ///
    /// # Safety
    ///
    /// As for [`Fold::run`], with at most a batch.
    pub(super) unsafe fn subtree(
        self,
        operand: &dyn Fn(usize) -> *const u8,
        middle: &impl Fn(&Range<usize>) -> usize,
        parties: Range<usize>,
        out: *mut u8,
        count: usize,
    ) -> *const u8 {
        if parties.len() == 1 {
            return operand(parties.start);
        }
        let ([mut low, mut high], second) = ([MaybeUninit::<[u128; BATCH / 16]>::uninit(); 2], middle(&parties));
        // SAFETY: the two temporaries hold a batch, and `out` is written last.
        unsafe {
            let low = self.subtree(operand, middle, parties.start..second, low.as_mut_ptr().cast(), count);
            let high = self.subtree(operand, middle, second..parties.end, high.as_mut_ptr().cast(), count);
            self.kernel.run(low, high, out, count);
        }
        out
    }
}

/// Combines the operands of some `ranks` into `out`, for any operation and type. The program's function sees only
/// private copies, which `load` makes in the order of the ranks. Nothing is written to `out` before the last of them.
#[inline(always)]
pub(super) fn fold_copies(
    how: (&Op, Order),
    load: &impl Fn(usize, &Buffer<'_>),
    ranks: Range<usize>,
    out: &Buffer<'_>,
) -> Result<()> {
    if ranks.len() > 1 {
        return fold_halves(how, load, ranks, out);
    }
    load(ranks.start, out);
    Ok(())
}

fn fold_halves(
    (op, order): (&Op, Order),
    load: &impl Fn(usize, &Buffer<'_>),
    ranks: Range<usize>,
    out: &Buffer<'_>,
) -> Result<()> {
    let middle = order.middle(&ranks);
    Scratch::lend_like(out, |low| {
        fold_copies((op, order), load, ranks.start..middle, low)?;
        fold_copies((op, order), load, middle..ranks.end, out)?;
        op.apply(low, out);
        Ok(())
    })
}
