//! Reductions in a segment, with predefined operations. These are the ways of a flat one, and a tree has [its
//! own](super::climb).
//!
//! | Way | Cost | Taken |
//! |---|---|---|
//! | Everyone shows its operand, and whoever wants the result combines them all | (p − 1) (σ + nβ + nγ) | If short |
//! | The ranks trade shares, combine one each, and trade the results | 2 (p − 1) σ for each piece, and (2nβ + nγ) (p − 1) / p | Otherwise |

use std::mem::MaybeUninit;
use std::ops::Range;

use ferrule_transports::{Span, copy};

use super::Segment;
use crate::coll::Reduction;
use crate::coll::seal::Seal;
use crate::coll::tree::Tree;
use crate::error;
use crate::error::Result;
use crate::op::Kernel;

/// Bytes combined at a time, so that partial results stay in the first-level cache.
pub(super) const BATCH: usize = 2048;

/// A kernel with its element size, applied in the order of the [`Tree`].
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub(super) kernel: Kernel,
    pub(super) width: usize,
    pub(super) tree: Tree,
}

impl Fold {
    #[inline(always)]
    fn new(kernel: Kernel, ranks: usize) -> Self {
        Self { kernel, width: kernel.size(), tree: Tree::new(ranks) }
    }

    /// The bytes of the whole elements in a [`BATCH`].
    #[inline(always)]
    pub(super) fn batch(self) -> usize {
        BATCH / self.width * self.width
    }

    /// Combines `len` bytes of each rank's `operand` into `out`, which may be one of them.
    ///
    /// # Safety
    ///
    /// The operands can be read and `out` written for `len` bytes, a whole number of elements.
    #[inline(always)]
    unsafe fn run(self, operand: impl Fn(usize) -> *const u8, out: *mut u8, len: usize) {
        // SAFETY: the caller vouches for `len` bytes of each, and a batch is a part of those.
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

/// The length of a vector that differs from the caller's. Every rank that waits for the first step finds one, and ends
/// there.
pub(in crate::coll) struct Dissent(usize);

impl Segment {
    /// Reduces to the `root`, or to everyone. The `kernel` is the reduction's own.
    pub(in crate::coll) async fn reduce(
        &self,
        kernel: Kernel,
        reduction: &Reduction<'_>,
        root: Option<usize>,
    ) -> Result<()> {
        // SAFETY: the spans are used only until this future ends (rule 4 of buffers).
        let span = |buffer| unsafe { crate::buffer::Buffer::assume_static(buffer) }.span();
        let mine = span(reduction.input()).expect("a type with a kernel is an array of its elements");
        let gets = root.is_none_or(|root| root == self.rank());
        let out = gets.then(|| span(&reduction.recv).expect("both sides have one type").part(0, mine.len()));
        let outcome = if self.takes_one_step(mine.len()) {
            self.tally_for_readers(root, mine.len());
            self.reduce_in_one_step(kernel, mine, out).await
        } else if self.is_tree() {
            self.tally_for_readers(root, mine.len());
            self.reduce_in_tree(Fold::new(kernel, self.size()), mine, out).await
        } else {
            self.reduce_by_shares(Fold::new(kernel, self.size()), mine, out, root).await
        };
        outcome.map_err(|Dissent(theirs)| {
            let [len, theirs] = [mine.len(), theirs].map(Seal::describe);
            error!(Truncate, "the ranks disagree on how much data there is: {len} here, and {theirs} at another")
        })
    }

    #[inline(always)]
    fn tally_for_readers(&self, root: Option<usize>, bytes: usize) {
        match root {
            Some(root) => self.tally(root, bytes),
            None => self.tally_for_all(bytes),
        }
    }

    /// Checks that all have written the same `len` in a step that they have shown.
    #[inline(always)]
    pub(super) fn compare_lengths(&self, step: u64, len: usize) -> Result<(), Dissent> {
        for rank in 0..self.size() {
            if rank != self.rank() && self.len_shown(rank, step) != len {
                return Err(Dissent(self.len_shown(rank, step)));
            }
        }
        Ok(())
    }

    /// For a vector that [takes one step](Segment::takes_one_step). `out` is as long as `mine`.
    #[inline(always)]
    pub(in crate::coll) fn reduce_in_one_step(
        &self,
        kernel: Kernel,
        mine: Span,
        out: Option<Span>,
    ) -> impl Future<Output = Result<(), Dissent>> {
        #[inline(always)]
        async move {
            let (step, len) = (self.begin_writing().await, mine.len());
            // SAFETY: the slot holds `len` bytes, and is this rank's until it shows the step (rule 2).
            unsafe { copy(mine.start(), self.slot(self.rank(), step, len), len) };
            self.write_len(self.rank(), step, len);
            self.end_flat_step(step);
            let Some(out) = out else { return Ok(()) };
            self.wait_for_all(step).await;
            self.compare_lengths(step, len)?;
            // SAFETY: each slot has `len` bytes, which stay as they are until this rank shows a later step (rule 3).
            unsafe {
                Fold::new(kernel, self.size()).run(
                    #[inline(always)]
                    move |rank| if rank == self.rank() { mine.start() } else { self.slot(rank, step, len) },
                    out.part(0, len).start(),
                    len,
                );
            }
            Ok(())
        }
    }

    /// `out` is as long as `mine`. If there is a `root`, only that has an `out`.
    async fn reduce_by_shares(
        &self,
        fold: Fold,
        mine: Span,
        out: Option<Span>,
        root: Option<usize>,
    ) -> Result<(), Dissent> {
        let (me, is_pair, total) = (self.rank(), self.size() == 2, mine.len());
        let longest = self.cell_len() / fold.width * fold.width;
        for offset in (0..total).step_by(longest * self.size()) {
            let each = ((total - offset) / fold.width).div_ceil(self.size()) * fold.width;
            let start = |rank: usize| total.min(offset + rank * each.min(longest));
            let share = |whole: Span, rank: usize| whole.part(start(rank), start(rank + 1) - start(rank));

            self.turn_cells();
            let step = self.begin_writing().await;
            for (to, theirs) in self.others().map(|to| (to, share(mine, to))) {
                // SAFETY: a share fits a cell, which is this rank's to write until it shows the step (rule 4).
                unsafe { copy(theirs.start(), self.cell(me, to), theirs.len()) };
                self.tally(to, theirs.len());
            }
            self.end_writing(step, total);
            self.wait_for_all(step).await;
            // A rank with a short vector has left the cells as they were.
            self.compare_lengths(step, total).inspect_err(|_| self.turn_cells())?;

            // One reader is best answered in the cell that has brought its operand, and several from one slot.
            let step = self.begin_writing().await;
            let result = |from| if is_pair { self.cell(1 - from, from) } else { self.slot(from, step, longest) };
            let own = share(mine, me);
            for at in (0..own.len()).step_by(fold.batch()) {
                let operand =
                    |from| if from == me { own.start() } else { self.cell(from, me) }.wrapping_add(at).cast_const();
                let (to, len) =
                    (out.map_or(result(me), |out| share(out, me).start()), fold.batch().min(own.len() - at));
                // SAFETY: the batch is inside each share. The cells to this rank, and its slot, are its own until it
                // shows this step (rules 2 and 4).
                unsafe {
                    fold.run(operand, to.add(at), len);
                    if root.is_none() {
                        copy(to.add(at), result(me).add(at), len);
                    }
                }
            }
            self.end_step(step);
            self.tally_for_readers(root, own.len());
            self.wait_for_all(step).await;
            for (from, to) in out.into_iter().flat_map(|out| self.others().map(move |from| (from, share(out, from)))) {
                // SAFETY: the other rank has shown the step, and this one no later one (rules 3 and 4).
                unsafe { copy(result(from), to.start(), to.len()) };
            }
            // The answers of a pair have gone through the cells the other way round, which was an exchange too.
            if is_pair {
                self.turn_cells();
            }
        }
        Ok(())
    }
}
