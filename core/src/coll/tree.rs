//! The one order in which reductions combine their operands.
//!
//! With p = 2^k + r ranks, the first 2r combine in pairs, which leaves 2^k operands for a balanced binary tree. Every
//! reduce, allreduce and reduce-scatter algorithm follows it. So results have the same bits whatever the length, the
//! root, the rank or the algorithm, and operations need not commute.

use std::ops::Range;

use super::Call;
use crate::buffer::{Buffer, Mirror};
use crate::op::{Kernel, Op};

#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub(super) leaves: usize,
    pairs: usize,
}

impl Tree {
    #[inline]
    pub(super) fn new(size: usize) -> Self {
        let leaves = 1 << size.ilog2();
        Self { leaves, pairs: size - leaves }
    }

    /// The one or two ranks of a leaf.
    #[inline]
    pub(super) fn ranks(self, leaf: usize) -> Range<usize> {
        leaf + leaf.min(self.pairs)..leaf + 1 + (leaf + 1).min(self.pairs)
    }

    pub(super) fn leaf(self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// Where the second half of a subtree starts. It has these `ranks`, which are two or more.
    #[inline]
    pub(super) fn middle(self, ranks: &Range<usize>) -> usize {
        let (first, last) = (self.leaf(ranks.start), self.leaf(ranks.end - 1));
        if first == last { ranks.start + 1 } else { self.ranks(first.midpoint(last + 1)).start }
    }
}

/// How a rank that has all operands at hand brackets them, to get the same bits as it would by messages.
#[derive(Clone, Copy)]
pub(super) enum Order {
    Tree(Tree),
    /// As in a scan by recursive doubling, whose second half is a power of two. An `absent` last rank counts for that.
    Prefix {
        absent: Option<usize>,
    },
}

impl Order {
    pub(super) const SCAN: Self = Self::Prefix { absent: None };

    /// That of an exclusive scan at this `rank`.
    pub(super) fn exscan(rank: usize) -> Self {
        Self::Prefix { absent: Some(rank) }
    }

    /// See [`Tree::middle`].
    #[inline]
    pub(super) fn middle(self, ranks: &Range<usize>) -> usize {
        match self {
            Self::Tree(tree) => tree.middle(ranks),
            Self::Prefix { absent } => {
                let end = ranks.end + usize::from(absent == Some(ranks.end));
                end - (1 << (end - ranks.start - 1).ilog2())
            }
        }
    }
}

/// An operation, ready for one datatype.
pub(super) struct Combiner<'a> {
    call: &'a Call<'a>,
    op: &'a Op,
    kernel: Option<Kernel>,
}

impl<'a> Combiner<'a> {
    pub(super) fn new(call: &'a Call<'a>, op: &'a Op, like: &Buffer<'_>) -> Self {
        Self { call, op, kernel: op.kernel(like.datatype()) }
    }

    /// `out = low op high`, where `out` may be either. If it is `low`, `high` may be overwritten.
    pub(super) fn combine(&self, low: &Buffer<'_>, high: &Buffer<'_>, out: &Buffer<'_>) {
        // No operation may see an operand that has not come.
        if out.is_empty() || self.call.lacks_operands() {
            return;
        }
        if low.is_on_gpu() || high.is_on_gpu() || out.is_on_gpu() {
            return self.combine_mirrors(low, high, out);
        }
        if let Some(kernel) = self.kernel {
            let is_alike = |operand: &Buffer<'_>| operand.run() == Some(operand.base()) && operand.len() == out.len();
            assert!([low, high, out].into_iter().all(is_alike));
            // SAFETY: the three buffers are runs of one length, and by rule 2 of buffers are the same or do not
            // overlap.
            return unsafe { kernel.run(low.base(), high.base(), out.base(), out.len() / kernel.size()) };
        }
        if out.base() == low.base() {
            self.op.apply(low, high);
            return high.copy_to(out);
        }
        if out.base() != high.base() {
            high.copy_to(out);
        }
        self.op.apply(low, out);
    }

    /// Only a reduce-scatter comes here. It has no pieces to mirror beforehand, and reads each operand once.
    #[cold]
    fn combine_mirrors(&self, low: &Buffer<'_>, high: &Buffer<'_>, out: &Buffer<'_>) {
        let outcome = Mirror::fill(out, |out| {
            self.combine(Mirror::loaded(low)?.buffer(), Mirror::loaded(high)?.buffer(), out);
            Ok(())
        });
        outcome.unwrap_or_else(|error| self.call.fail(error));
    }
}
