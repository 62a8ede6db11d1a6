//! Reductions in a segment. These are the ways of a flat one, and a tree has [its own](super::climb).
//!
//! | Way | Cost | Taken |
//! |---|---|---|
//! | Everyone shows its operand, and whoever wants a result combines those that it needs | (p − 1) (σ + nβ + nγ) | If short, scans included; and if somewhat longer, to one root |
//! | The ranks trade shares, combine one each, and trade the results | 2 (p − 1) σ for each piece, and (2nβ + nγ) (p − 1) / p | Otherwise, for a predefined operation |
//! | The first half of that | (p − 1) σ for each piece, and (nβ + nγ) (p − 1) / p | For its reduce-scatter |

use std::ops::Range;
use std::slice;

use ferrule_transports::{Span, copy};

use super::Segment;
use super::fold::{Fold, fold_copies};
use crate::buffer::{Buffer, Mirror, or_abort};
use crate::coll::Reduction;
use crate::coll::seal::Seal;
use crate::coll::tree::{Order, Tree};
use crate::error;
use crate::error::{Error, Result};
use crate::op::Kernel;

/// The longest block of a reduce-scatter is at most so many times the average.
const MOST_SKEW: usize = 8;

/// The length of a vector that differs from the caller's. Every rank that waits for the first step finds one, and ends
/// there.
pub(in crate::coll) struct Dissent(usize);

impl Dissent {
    #[cold]
    fn error(self, len: usize) -> Error {
        let [len, theirs] = [len, self.0].map(Seal::describe);
        error!(Truncate, "the ranks disagree on how much data there is: {len} here, and {theirs} at another")
    }
}

/// The memory of a buffer on the host whose type has a kernel.
///
/// # Safety
///
/// The span is used only while the buffer is borrowed (rule 4 of buffers).
#[inline(always)]
unsafe fn span(buffer: &Buffer<'_>) -> Span {
    // SAFETY: the caller answers for that.
    unsafe { buffer.assume_static() }.span().expect("a type with a kernel is an array of its elements")
}

impl Segment {
    #[inline(always)]
    fn fold(&self, kernel: Kernel) -> Fold {
        Fold::new(kernel, Order::Tree(Tree::new(self.size())))
    }

    /// Reduces to the `root`, or to everyone. The `kernel` is the reduction's own.
    pub(in crate::coll) async fn reduce(
        &self,
        kernel: Kernel,
        reduction: &Reduction<'_>,
        root: Option<usize>,
    ) -> Result<()> {
        let gets = root.is_none_or(|root| root == self.rank());
        // SAFETY: the spans are used only until this future ends.
        let (mine, out) = unsafe { (span(reduction.input()), gets.then(|| span(&reduction.recv))) };
        let out = out.map(|out| out.part(0, mine.len()));
        let outcome = if self.takes_one_step(mine.len()) || root.is_some() && self.takes_one_step_to_root(mine.len()) {
            self.tally_for_readers(root, mine.len());
            self.reduce_in_one_step(kernel, mine, out).await
        } else if self.is_tree() {
            self.tally_for_readers(root, mine.len());
            self.reduce_in_tree(self.fold(kernel), mine, out).await
        } else {
            self.reduce_by_shares(self.fold(kernel), mine, out, root).await
        };
        outcome.map_err(|dissent| dissent.error(mine.len()))
    }

    /// The same for operands that are long or in GPU memory. A rank cannot know where the others have theirs, so all
    /// cut a long vector into the pieces that those would mirror.
    pub(super) async fn reduce_in_pieces(
        &self,
        kernel: Kernel,
        reduction: &Reduction<'_>,
        root: Option<usize>,
    ) -> Result<()> {
        for piece in reduction.pieces() {
            let mirrors = or_abort(piece.mirrors());
            self.reduce(kernel, &mirrors.operands(), root).await?;
            if root.is_none_or(|root| root == self.rank()) {
                mirrors.store();
            }
        }
        Ok(())
    }

    /// Combines the first ranks' `operands` in one step, for any operation. The caller's own is one of those of the
    /// `readers`. Gives `None` if all ranks find that they are too long for that.
    #[inline(always)]
    pub(super) fn fold_if_short(
        &self,
        reduction: &Reduction<'_>,
        order: Order,
        operands: Range<usize>,
        readers: Range<usize>,
    ) -> impl Future<Output = Option<Result<()>>> {
        #[inline(always)]
        async move {
            (!self.is_tree()).then_some(())?;
            let (step, len) = (self.begin_writing().await, reduction.input().len());
            if !self.takes_one_step(len) {
                self.end_writing(step, len);
                self.wait_for_all(step).await;
                return self.compare_lengths(step, len).err().map(|dissent| Err(dissent.error(len)));
            }
            // SAFETY: the slot holds `len` bytes, and is this rank's until it shows the step (rule 2).
            reduction.input().pack(0, unsafe { slice::from_raw_parts_mut(self.slot(self.rank(), step, len), len) });
            self.end_writing(step, len);
            readers.for_each(|reader| self.tally(reader, len));
            if operands.is_empty() {
                return Some(Ok(()));
            }
            self.wait_for_first(operands.end, step).await;
            if let Some(other) = operands.clone().find(|&rank| rank != self.rank() && self.len_shown(rank, step) != len)
            {
                return Some(Err(Dissent(self.len_shown(other, step)).error(len)));
            }
            Some(match reduction.recv.is_on_gpu() {
                true => self.fold_slots_for_gpu(reduction, order, operands, step),
                false => self.fold_slots(reduction, order, operands, step, &reduction.recv),
            })
        }
    }

    /// Combines the `operands` of a `step` into `out`, in host memory. They stay as they are until this rank shows a
    /// later step (rule 3).
    #[inline(always)]
    fn fold_slots(
        &self,
        reduction: &Reduction<'_>,
        order: Order,
        operands: Range<usize>,
        step: u64,
        out: &Buffer<'_>,
    ) -> Result<()> {
        let (mine, len) = (reduction.input(), reduction.input().len());
        let own_run = |rank| mine.run().filter(|_| rank == self.rank());
        let operand = |rank| own_run(rank).unwrap_or_else(|| self.slot(rank, step, len)).cast_const();
        let Some(kernel) = reduction.kernel() else {
            let load = |rank, copy: &Buffer<'_>| match own_run(rank) {
                // In place, the copy may be the operand itself.
                Some(_) => mine.copy_to(copy),
                // SAFETY: each slot has `len` bytes.
                None => copy.unpack(0, unsafe { slice::from_raw_parts(operand(rank), len) }),
            };
            return fold_copies((&reduction.op, order), &load, operands, out);
        };
        // SAFETY: each operand has `len` bytes, as does the part of the result.
        unsafe { Fold::new(kernel, order).run(operands.end, operand, span(out).part(0, len).start(), len) };
        Ok(())
    }

    #[cold]
    fn fold_slots_for_gpu(
        &self,
        reduction: &Reduction<'_>,
        order: Order,
        operands: Range<usize>,
        step: u64,
    ) -> Result<()> {
        Mirror::fill(&reduction.recv, |out| self.fold_slots(reduction, order, operands, step, out))
    }

    /// Each rank combines its own block, so one that is far longer than the others is better shared out by halving.
    pub(super) fn suits_reduce_scatter(&self, kernel: Kernel, counts: &[usize]) -> bool {
        let (longest, average) = (*counts.iter().max().unwrap_or(&0), counts.iter().sum::<usize>() / self.size());
        !self.is_tree() && (longest * kernel.size() <= self.cell_len() || longest <= MOST_SKEW * (average + 1))
    }

    /// Leaves each rank of a flat segment with its block of the result. The `kernel` is the reduction's own.
    pub(super) async fn reduce_scatter(
        &self,
        kernel: Kernel,
        reduction: &Reduction<'_>,
        counts: &[usize],
    ) -> Result<()> {
        let (me, fold, is_in_place) = (self.rank(), self.fold(kernel), reduction.send.is_none());
        let (mine, out) = (reduction.input(), &reduction.recv);
        // The caller's own share is combined from where it is, if the host can read that.
        let own_run = || mine.run().filter(|_| !is_in_place);
        let (piece, longest) =
            (self.cell_len() / fold.width * fold.width, counts.iter().max().unwrap_or(&0) * fold.width);
        // The longest block decides the steps, so the ranks compare that too.
        let shown = mine.len() ^ longest.rotate_left(usize::BITS / 2);
        for offset in (0..longest.max(1)).step_by(piece) {
            self.turn_cells();
            let (step, mut start, mut own) = (self.begin_writing().await, 0, 0..0);
            for (to, len) in counts.iter().map(|count| count * fold.width).enumerate() {
                let share = start + offset.min(len)..start + len.min(offset + piece);
                // In place, the result may overlap the caller's own share, but no share of a later piece.
                if to != me || own_run().is_none() {
                    // SAFETY: a share fits a cell, which is this rank's to write until it shows the step (rule 4).
                    mine.pack(share.start, unsafe { slice::from_raw_parts_mut(self.cell(me, to), share.len()) });
                    self.tally(to, share.len());
                }
                (start, own) = (start + len, if to == me { share } else { own });
            }
            self.end_writing(step, shown);
            self.wait_for_all(step).await;
            let disagreement =
                |_| error!(Truncate, "the ranks disagree on how much data there is: their counts differ");
            self.compare_lengths(step, shown).map_err(disagreement)?;
            if !own.is_empty() {
                let operand = |from| match own_run() {
                    Some(run) if from == me => run.wrapping_add(own.start).cast_const(),
                    _ => self.cell(from, me).cast_const(),
                };
                or_abort(Mirror::fill(&out.elements(offset / fold.width..(offset + own.len()) / fold.width), |out| {
                    // SAFETY: all have shown the step, and this rank no later one (rule 4). Each has written its share.
                    unsafe { fold.run(self.size(), operand, span(out).start(), own.len()) };
                    Ok(())
                }));
            }
        }
        Ok(())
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

    /// For a vector that takes one step, and so fits a slot. `out` is as long as `mine`.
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
                self.fold(kernel).run(
                    self.size(),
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
                    fold.run(self.size(), operand, to.add(at), len);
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
