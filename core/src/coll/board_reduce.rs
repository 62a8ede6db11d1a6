//! Reductions on a [`Board`], with predefined operations.
//!
//! For a short vector, everyone shows its operand and whoever wants the result combines them all: one step. For a long
//! one, the members trade shares of each piece, combine one share each, and trade the results in a second step.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::Reduction;
use super::board::Board;
use super::tree::Tree;

use crate::engine::payload::copy;
use crate::{Kernel, Result, error};

/// A second step costs more than it saves while an operand, and the other members' together, are no longer than this.
const ONE_STEP_UP_TO: (usize, usize) = (2 << 10, 8 << 10);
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
    #[inline(always)]
    fn new(kernel: Kernel, ranks: usize) -> Self {
        Self { kernel, width: kernel.size(), tree: Tree::new(ranks) }
    }

    /// The bytes of the whole elements in a [`BATCH`].
    #[inline(always)]
    fn batch(self) -> usize {
        BATCH / self.width * self.width
    }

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
            let batch = self.batch();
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

/// The length of a vector that differs from the caller's. Every member that waits for the first step finds one, and ends there.
struct Dissent(usize);

impl Board {
    /// Reduces to the `root`, or to everyone. `None`, on every rank, if the operation has no kernel for the type.
    #[inline(always)]
    pub(super) fn reduce(&self, reduction: &Reduction, root: Option<usize>) -> Option<Result<()>> {
        let input = reduction.input();
        let fold = Fold::new(reduction.op.kernel(input.datatype())?, self.size());
        let out = root.is_none_or(|root| root == self.rank).then(|| reduction.recv.base());
        let (mine, len) = (input.base().cast_const(), input.count() * fold.width);
        // SAFETY: a type with a kernel is an array of its elements, and the buffers have the same count.
        let outcome = unsafe {
            if self.takes_one_step(len) {
                self.reduce_whole(fold, mine, out, len)
            } else {
                self.reduce_long(fold, mine, out, len, root)
            }
        };
        Some(outcome.map_err(|Dissent(theirs)| {
            error!(Truncate, "the ranks disagree on how much data there is: {len} bytes here, and {theirs} at another")
        }))
    }

    /// An allreduce of contiguous elements, if it takes one step.
    ///
    /// # Safety
    ///
    /// The `kernel` is for such elements. `mine` can be read and `out` written for `len` bytes of them.
    #[inline(always)]
    pub(super) unsafe fn try_allreduce(&self, kernel: Kernel, mine: *const u8, out: *mut u8, len: usize) -> Option<()> {
        let fold = Fold::new(kernel, self.size());
        if !self.takes_one_step(len) {
            return None;
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.reduce_whole(fold, mine, Some(out), len) };
        // The general call takes the same step again, and reports it.
        outcome.inspect_err(|_| self.take_back_step()).ok()
    }

    /// Waits for a step, and checks that all have shown the same `len` in it.
    #[inline(always)]
    fn agree(&self, step: u64, len: usize) -> Result<(), Dissent> {
        self.wait_for_all(step);
        for rank in 0..self.size() {
            if rank != self.rank && self.len_shown(rank, step) != len {
                return Err(Dissent(self.len_shown(rank, step)));
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn takes_one_step(&self, len: usize) -> bool {
        len <= ONE_STEP_UP_TO.0 && len * (self.size() - 1) <= ONE_STEP_UP_TO.1
    }

    /// # Safety
    ///
    /// `mine` can be read and `out` written for `len` bytes, which fit a slot.
    #[inline(always)]
    unsafe fn reduce_whole(
        &self,
        fold: Fold,
        mine: *const u8,
        out: Option<*mut u8>,
        len: usize,
    ) -> Result<(), Dissent> {
        let step = self.next_step_to_write();
        // SAFETY: the slot is ours until the step is shown, and the others' stay as they are until we show the next.
        unsafe {
            copy(mine, self.data(self.rank, step, len), len);
            self.show_with_len(step, len);
            if let Some(out) = out {
                self.agree(step, len)?;
                fold.run(
                    #[inline(always)]
                    move |rank| if rank == self.rank { mine } else { self.data(rank, step, len) },
                    out,
                    len,
                );
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `mine` can be read and `out` written for `total` bytes.
    #[inline(never)]
    unsafe fn reduce_long(
        &self,
        fold: Fold,
        mine: *const u8,
        out: Option<*mut u8>,
        total: usize,
        root: Option<usize>,
    ) -> Result<(), Dissent> {
        let (me, is_pair, longest) = (self.rank, self.size() == 2, self.cell_len() / fold.width * fold.width);
        let batch = fold.batch();
        for offset in (0..total).step_by(longest * self.size()) {
            let each = ((total - offset) / fold.width).div_ceil(self.size()) * fold.width;
            let start = |rank: usize| total.min(offset + rank * each.min(longest));
            let len = |rank: usize| start(rank + 1) - start(rank);
            // SAFETY: a share fits a cell, and lies inside the vector. A cell is written before its step is shown, and
            // read after.
            unsafe {
                let (step, cell) = self.next_exchange();
                self.others().for_each(|to| copy(mine.add(start(to)), cell(me, to), len(to)));
                self.show_with_len(step, total);
                // A member with a short vector has left the cells as they were.
                self.agree(step, total).inspect_err(|_| self.turn_cells())?;

                let own = start(me);
                let operand = |from| if from == me { mine.add(own) } else { cell(from, me) };
                // One reader is best answered in the cell that has brought its operand, and several from one slot.
                let (step, cell) = if is_pair {
                    let (step, cell) = self.next_exchange();
                    (step, Some(cell))
                } else {
                    (self.next_step_to_write(), None)
                };
                let result =
                    |from| cell.as_ref().map_or_else(|| self.data(from, step, longest), |cell| cell(from, 1 - from));
                for at in (0..len(me)).step_by(batch) {
                    let (to, len) = (out.map_or(result(me), |out| out.add(own)).add(at), batch.min(len(me) - at));
                    fold.run(|from| operand(from).add(at), to, len);
                    if root.is_none() {
                        copy(to, result(me).add(at), len);
                    }
                }
                self.show(step);
                self.wait_for_all(step);
                if let Some(out) = out {
                    self.others().for_each(|from| copy(result(from), out.add(start(from)), len(from)));
                }
            }
        }
        Ok(())
    }
}
