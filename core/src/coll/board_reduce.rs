//! Reductions on a [`Board`], with predefined operations.
//!
//! For a short vector, everyone shows its operand and whoever wants the result combines them all: one step. For a long
//! one, each member combines only its own share of every piece and shows that in a second step. The result replaces
//! a neighbour's operand, whose lines it has just fetched, so writing it takes nothing more from other cores.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Reduction;
use super::board::{Board, LONG};
use super::tree::Tree;
use crate::Kernel;
use crate::engine::payload::copy;

/// While the other members' operands add up to no more than this, a second step costs more than it saves.
const ONE_STEP_UP_TO: usize = 8 << 10;
/// Bytes combined at a time, so that partial results stay in the first-level cache.
const BATCH: usize = 2048;

/// A kernel with its element size, applied in the order of the [`Tree`].
#[derive(Clone, Copy)]
struct Fold {
    kernel: Kernel,
    width: usize,
    tree: Tree,
}

impl Fold {
    /// Combines `len` bytes of each rank's `operand` into `out`, which may be one of them.
    ///
    /// # Safety
    ///
    /// The operands can be read and `out` written for `len` bytes, a whole number of elements.
    #[inline(always)]
    unsafe fn run(self, operand: impl Fn(usize) -> *const u8, out: *mut u8, len: usize) {
        // SAFETY: the caller's promise, for all of it or batch by batch.
        unsafe {
            if self.tree.ranks(self.tree.leaves - 1).end == 2 {
                return self.kernel.run(operand(0), operand(1), out, len / self.width);
            }
            let batch = BATCH / self.width * self.width;
            for offset in (0..len).step_by(batch) {
                let count = batch.min(len - offset) / self.width;
                self.subtree(&|rank| operand(rank).add(offset), 0..self.tree.leaves, out.add(offset), count);
            }
        }
    }

    /// Gives where the result of the `leaves` is: in `out`, unless they are one rank's operand.
    ///
    /// # Safety
    ///
    /// As for [`Fold::run`], with at most a batch.
    unsafe fn subtree(
        self,
        operand: &dyn Fn(usize) -> *const u8,
        leaves: Range<usize>,
        out: *mut u8,
        count: usize,
    ) -> *const u8 {
        let [mut low, mut high] = [MaybeUninit::<[u128; BATCH / 16]>::uninit(); 2];
        let (ranks, middle) = (self.tree.ranks(leaves.start), leaves.start.midpoint(leaves.end));
        // SAFETY: the two temporaries hold a batch, and `out` is written last.
        unsafe {
            let (low, high) = match (leaves.len(), ranks.len()) {
                (1, 1) => return operand(ranks.start),
                (1, _) => (operand(ranks.start), operand(ranks.start + 1)),
                _ => (
                    self.subtree(operand, leaves.start..middle, low.as_mut_ptr().cast(), count),
                    self.subtree(operand, middle..leaves.end, high.as_mut_ptr().cast(), count),
                ),
            };
            self.kernel.run(low, high, out, count);
        }
        out
    }
}

impl Board {
    /// Reduces to the `root`, or to everyone. False, on every rank, if the operation has no kernel for the type.
    #[inline(always)]
    pub(super) fn reduce(&self, reduction: &Reduction, root: Option<usize>) -> bool {
        let input = reduction.input();
        let Some(kernel) = reduction.op.kernel(input.datatype()) else { return false };
        let fold = Fold { kernel, width: input.datatype().extent() as usize, tree: Tree::new(self.size()) };
        let out = root.is_none_or(|root| root == self.rank).then(|| reduction.recv.base());
        let (mine, len) = (input.base().cast_const(), input.count() * fold.width);
        // SAFETY: a type with a kernel is an array of its elements, and the buffers have the same count.
        unsafe {
            if len * (self.size() - 1) <= ONE_STEP_UP_TO {
                self.reduce_whole(fold, mine, out, len);
            } else {
                self.reduce_long(fold, mine, out, len, root);
            }
        }
        true
    }

    /// # Safety
    ///
    /// `mine` can be read and `out` written for `len` bytes, which fit a slot.
    #[inline(always)]
    unsafe fn reduce_whole(&self, fold: Fold, mine: *const u8, out: Option<*mut u8>, len: usize) {
        let step = self.next_step_to_write();
        // SAFETY: the slot is ours until the step is shown, and the others' stay as they are until we show the next.
        unsafe {
            copy(mine, self.data(self.rank, step, len), len);
            self.show(step);
            if let Some(out) = out {
                self.wait_for_all(step);
                fold.run(|rank| if rank == self.rank { mine } else { self.data(rank, step, len) }, out, len);
            }
        }
    }

    /// # Safety
    ///
    /// `mine` can be read and `out` written for `total` bytes.
    #[inline(never)]
    unsafe fn reduce_long(&self, fold: Fold, mine: *const u8, out: Option<*mut u8>, total: usize, root: Option<usize>) {
        // Shares start on cache lines.
        let unit = 64 * fold.width;
        let piece = LONG / unit * unit;
        for offset in (0..total).step_by(piece) {
            let len = piece.min(total - offset);
            let start = |rank: usize| (len.div_ceil(unit) * rank / self.size() * unit).min(len);
            let own = start(self.rank)..start(self.rank + 1);
            // SAFETY: each slot is written before its step is shown and read after, within the `len` of the piece.
            unsafe {
                let (mine, out) = (mine.add(offset), out.map(|out| out.add(offset)));
                // Both steps use the second one's slots, which are read until the step after.
                let (operands, results) = (self.next_step(), self.next_step_to_write());
                let slot = |rank: usize| self.data(rank, results, LONG);
                let result = |rank: usize| slot((rank + 1) % self.size()).add(start(rank));
                copy(mine, slot(self.rank), own.start);
                copy(mine.add(own.end), slot(self.rank).add(own.end), len - own.end);
                self.show(operands);
                self.wait_for_all(operands);

                let operand = |rank| if rank == self.rank { mine } else { slot(rank) }.add(own.start);
                fold.run(operand, out.map_or(result(self.rank), |out| out.add(own.start)), own.len());
                if let Some(out) = out.filter(|_| root.is_none()) {
                    copy(out.add(own.start), result(self.rank), own.len());
                }
                self.show(results);
                let Some(out) = out else { continue };
                self.wait_for_all(results);
                for rank in (0..self.size()).filter(|&rank| rank != self.rank) {
                    copy(result(rank), out.add(start(rank)), start(rank + 1) - start(rank));
                }
            }
        }
    }
}
