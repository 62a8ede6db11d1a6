//! A rank's way up the [`Tree`], which leaves each *share* of the result with one rank, its leader.
//!
//! With k shares, the first log k rounds are recursive halving: partners trade halves of what they have left. In the
//! other rounds each share goes along a binomial tree to its leader. So one share gives a binomial reduce, and one for
//! each leaf a reduce-scatter. The same steps backwards bring the leaders' shares to everyone.

use std::ops::Range;

use super::Team;
use super::barrier::doublings;
use super::tree::{Combiner, Tree};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::op::Op;

/// One round with one partner.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) partner: usize,
    /// The bit in which the two leaves differ, or 0 within a pair.
    pub(super) bit: usize,
    /// The elements that the caller combines.
    pub(super) keep: Option<Range<usize>>,
    /// The elements that the partner does.
    pub(super) give: Option<Range<usize>>,
}

/// The steps of one rank. They do not depend on the data.
#[derive(Clone, Copy)]
pub(super) struct Ascent {
    tree: Tree,
    rank: usize,
    shares: usize,
    /// It stands for its pair if it is in one, and leads the share if there is only one.
    root: usize,
}

impl Ascent {
    /// For one of `size` ranks. The `shares` are a power of two, and no more than the ranks.
    pub(super) fn new(size: usize, rank: usize, shares: usize) -> Self {
        Self { tree: Tree::new(size), rank, shares, root: 0 }
    }

    /// With as many shares as the ranks allow.
    pub(super) fn halving(size: usize, rank: usize) -> Self {
        Self::new(size, rank, Tree::new(size).leaves)
    }

    pub(super) fn towards(self, root: usize) -> Self {
        Self { root, ..self }
    }

    pub(super) fn shares(self) -> usize {
        self.shares
    }

    /// The leaf of a rank.
    pub(super) fn leaf_of(self, rank: usize) -> usize {
        self.tree.leaf(rank)
    }

    /// The rank that stands for a leaf.
    fn deputy(self, leaf: usize) -> usize {
        if self.tree.ranks(leaf).contains(&self.root) { self.root } else { self.tree.ranks(leaf).start }
    }

    /// Turns a leaf into the share that halving leaves it with, and a share into the low bits of its leaves.
    fn reversed(self, bits: usize) -> usize {
        bits.reverse_bits().unbounded_shr(usize::BITS - self.shares.ilog2())
    }

    /// Leaders are spread over the ranks, and so over a node's caches and memories.
    fn leading_leaf(self, share: usize) -> usize {
        let near = self.tree.leaf(self.root) ^ (share * (self.tree.leaves >> self.shares.ilog2()));
        near & !(self.shares - 1) | self.reversed(share)
    }

    pub(super) fn leader(self, share: usize) -> usize {
        self.deputy(self.leading_leaf(share))
    }

    /// The share that the caller leads.
    pub(super) fn led(self) -> Option<usize> {
        Some(self.reversed(self.tree.leaf(self.rank))).filter(|&share| self.leader(share) == self.rank)
    }

    /// The caller's steps. `cut` says which elements some shares are.
    pub(super) fn steps(
        self,
        cut: impl Fn(Range<usize>) -> Range<usize> + Copy,
    ) -> impl DoubleEndedIterator<Item = Step> + Clone {
        let (leaf, shares) = (self.tree.leaf(self.rank), self.shares);
        let (share, is_deputy) = (self.reversed(leaf), self.deputy(leaf) == self.rank);
        let away = leaf ^ self.leading_leaf(share);
        let one_way = move |partner, bit, part: Range<usize>, keeps: bool| {
            let (keep, give) = if keeps { (Some(cut(part)), None) } else { (None, Some(cut(part))) };
            Step { partner, bit, keep, give }
        };
        let mate = self.tree.ranks(leaf).find(|&rank| rank != self.rank);
        let bits = doublings(self.tree.leaves).filter(move |bit| is_deputy && away & (bit - 1) == 0);
        mate.map(|mate| one_way(mate, 0, 0..shares, is_deputy)).into_iter().chain(bits.map(move |bit| {
            let (partner, width) = (self.deputy(leaf ^ bit), shares >> (bit.ilog2() + 1));
            if width == 0 {
                return one_way(partner, bit, share..share + 1, away & bit == 0);
            }
            let half = |first: usize| Some(cut(first..first + width));
            Step { partner, bit, keep: half(share & !(width - 1)), give: half(share & !(width - 1) ^ width) }
        }))
    }
}

/// Cuts `count` elements into so many `shares` of one size, as near as may be.
pub(super) fn evenly(count: usize, shares: usize) -> impl Fn(Range<usize>) -> Range<usize> + Copy {
    let start = move |share: usize| count / shares * share + count % shares * share / shares;
    move |part| start(part.start)..start(part.end)
}

/// Cuts a `vector` into `shares` for an algorithm that halves it from so many bytes on, and does not halve shorter ones.
///
/// Equal halves would pass for the whole vector of a rank with half the count, if that is too short to halve. So such
/// halves are made to differ a little.
pub(super) fn unevenly(
    vector: &Buffer<'_>,
    shares: usize,
    halves_from: usize,
) -> impl Fn(Range<usize>) -> Range<usize> + Copy + use<> {
    let (count, size) = (vector.count(), vector.datatype().size());
    move |part| {
        let widths = doublings(shares).rev().take_while(|&width| width >= part.len());
        widths.fold(0..count, |whole, width| {
            let shift = if whole.len() * size / 2 < halves_from { (whole.len() / 16).clamp(1, 16) } else { 0 };
            let middle = whole.end.min(whole.start.midpoint(whole.end) + shift);
            if part.start & width == 0 { whole.start..middle } else { middle..whole.end }
        })
    }
}

impl Team<'_> {
    /// Takes the `steps` of an ascent with the caller's `input`. What it keeps is then in `out`, which may be the input,
    /// and which is not touched if it keeps nothing.
    pub(super) async fn climb(
        self,
        steps: impl Iterator<Item = Step> + Clone,
        op: &Op,
        input: &Buffer<'_>,
        out: &Buffer<'_>,
    ) -> Result<()> {
        let Some(first) = steps.clone().next() else {
            if input.base() != out.base() {
                input.copy_to(out);
            }
            return Ok(());
        };
        let spare = self.call.room_for_operand(first.keep.map_or(0, |keep| keep.len()), input.datatype())?;
        let (combiner, mut partial) = (Combiner::new(self.call, op, input), input);
        for Step { partner, keep, give, .. } in steps {
            let theirs = keep.as_ref().map(|keep| spare.buffer().elements(0..keep.len()));
            self.trade(partner, give.map(|give| partial.elements(give)).as_ref(), theirs.as_ref()).await;
            if let Some((keep, theirs)) = keep.zip(theirs) {
                let ours = partial.elements(keep.clone());
                let (low, high) = if partner < self.rank { (&theirs, &ours) } else { (&ours, &theirs) };
                combiner.combine(low, high, &out.elements(keep));
                partial = out;
            }
        }
        Ok(())
    }

    /// Takes the `steps` of an ascent backwards, so that each rank gets the whole `buffer`.
    pub(super) async fn descend(self, steps: impl DoubleEndedIterator<Item = Step>, buffer: &Buffer<'_>) {
        for Step { partner, keep, give, .. } in steps.rev() {
            let [ours, theirs] = [keep, give].map(|part| Some(buffer.elements(part?)));
            self.trade(partner, ours.as_ref(), theirs.as_ref()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partners_agree_on_each_step_and_only_its_leader_is_left_with_a_share() {
        for (size, root) in (1..40).flat_map(|size| [(size, 0), (size, size / 3)]) {
            for shares in doublings(size + 1) {
                let ascent = |rank| Ascent::new(size, rank, shares).towards(root);
                for rank in 0..size {
                    let mut held = Some(0..shares);
                    for step in ascent(rank).steps(|part| part) {
                        let theirs = ascent(step.partner).steps(|part| part).find(|it| it.bit == step.bit).unwrap();
                        assert_eq!((theirs.partner, &theirs.keep, &theirs.give), (rank, &step.give, &step.keep));
                        held = step.keep;
                    }
                    assert_eq!(held, ascent(rank).led().map(|share| share..share + 1));
                }
                assert!((0..shares).all(|share| ascent(ascent(0).leader(share)).led() == Some(share)));
                assert!(shares > 1 || ascent(0).leader(0) == root);
            }
        }
    }
}
