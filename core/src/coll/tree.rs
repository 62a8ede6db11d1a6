//! The one order in which reductions combine their operands.
//!
//! With p = 2^k + r ranks, the first 2r combine in pairs, which leaves 2^k operands for a balanced binary tree. Every
//! reduce and allreduce algorithm follows it. So results have the same bits whatever the length, the root, the rank or
//! the algorithm, and operations need not commute.

use std::ops::Range;

use super::Team;
use crate::buffer::Buffer;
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
}

/// An operation, ready for one datatype.
pub(super) struct Combiner<'a> {
    op: &'a Op,
    kernel: Option<Kernel>,
}

impl<'a> Combiner<'a> {
    pub(super) fn new(op: &'a Op, like: &Buffer<'_>) -> Self {
        Self { op, kernel: op.kernel(like.datatype()) }
    }

    /// `out = low op high`, where `out` may be either. If it is `low`, `high` may be overwritten.
    pub(super) fn combine(&self, low: &Buffer<'_>, high: &Buffer<'_>, out: &Buffer<'_>) {
        if out.is_empty() {
            return;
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
}

/// A rank that stands for a leaf of the tree, with the partial result of its subtree.
pub(super) struct Climber<'a> {
    pub(super) team: Team<'a>,
    pub(super) tree: Tree,
    pub(super) leaf: usize,
    /// The rank that stands for its pair if it is in one. In other pairs, the first does.
    root: usize,
    combiner: Combiner<'a>,
    /// The program's send buffer, until there is a result to keep in `out`.
    pub(super) partial: &'a Buffer<'a>,
    pub(super) out: &'a Buffer<'a>,
    spare: &'a Buffer<'a>,
}

impl<'a> Climber<'a> {
    /// The rank that stands for a leaf.
    pub(super) fn deputy(tree: Tree, leaf: usize, root: usize) -> usize {
        if tree.ranks(leaf).contains(&root) { root } else { tree.ranks(leaf).start }
    }

    /// Starts at the caller's leaf, which it stands for, by taking in the other rank of its pair.
    pub(super) async fn new(
        team: Team<'a>,
        op: &'a Op,
        root: usize,
        [partial, out, spare]: [&'a Buffer<'a>; 3],
    ) -> Self {
        let tree = Tree::new(team.size);
        let mut climber = Self {
            team,
            tree,
            leaf: tree.leaf(team.rank),
            root,
            combiner: Combiner::new(op, out),
            partial,
            out,
            spare,
        };
        if let Some(other) = climber.pair_mate() {
            climber.absorb(other, None, 0..out.count()).await;
        }
        climber
    }

    pub(super) fn pair_mate(&self) -> Option<usize> {
        self.tree.ranks(self.leaf).find(|&rank| rank != self.team.rank)
    }

    /// The rank whose leaf differs in the `bit`.
    pub(super) fn partner(&self, bit: usize) -> usize {
        Self::deputy(self.tree, self.leaf ^ bit, self.root)
    }

    /// Combines the `partner`'s partial result for the elements to `keep` with ours, and sends it those to `give`.
    pub(super) async fn absorb(&mut self, partner: usize, give: Option<Range<usize>>, keep: Range<usize>) {
        let (ours, theirs, out) =
            (self.partial.elements(keep.clone()), self.spare.elements(0..keep.len()), self.out.elements(keep));
        match give {
            Some(give) => self.team.exchange(partner, &self.partial.elements(give), partner, &theirs).await,
            None => _ = self.team.recv(partner, &theirs).await,
        }
        let (low, high) = if partner < self.team.rank { (&theirs, &ours) } else { (&ours, &theirs) };
        self.combiner.combine(low, high, &out);
        self.partial = self.out;
    }

    /// Recursive halving: each round trades half of what is left, so each leaf ends with one share of the result.
    /// The caller `halves_from` so many bytes on. Gives each round's bit, what was kept, and what was given.
    pub(super) async fn halve(&mut self, halves_from: usize) -> Vec<(usize, Range<usize>, Range<usize>)> {
        let (mut rounds, mut share) = (Vec::new(), 0..self.out.count());
        for bit in super::barrier::doublings(self.tree.leaves) {
            // Equal halves would pass for the whole vector of a rank with half the count, if that is too short to
            // halve.
            let is_ambiguous = share.len() * self.out.datatype().size() / 2 < halves_from;
            let shift = if is_ambiguous { (share.len() / 16).clamp(1, 16) } else { 0 };
            let middle = share.end.min(share.start.midpoint(share.end) + shift);
            let (low, high) = (share.start..middle, middle..share.end);
            let (keep, give) = if self.leaf & bit == 0 { (low, high) } else { (high, low) };
            self.absorb(self.partner(bit), Some(give.clone()), keep.clone()).await;
            share = keep.clone();
            rounds.push((bit, keep, give));
        }
        rounds
    }
}
