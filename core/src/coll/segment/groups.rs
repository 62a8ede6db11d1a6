//! Choosing the groups of a large segment.
//!
//! Each group is a subtree of the [`Tree`] by which all reductions combine, so a result has the same bits whatever the
//! groups are. Their sizes follow the caches, NUMA nodes and packages that neighbouring ranks share.

use std::ops::Range;

use ferrule_transports::Groups;

use crate::coll::tree::Tree;
use crate::log;
use crate::runtime::Runtime;

/// A level costs a few transfers between cores, which it saves only if its groups have this many children.
const FEWEST_CHILDREN: usize = 4;
/// Children arrive one after another. Where a group would have more than the most, a level of the usual ones is added.
const MOST_CHILDREN: usize = 16;
const USUAL_CHILDREN: usize = 8;

/// The most ranks of a group at each level below the root. They are powers of two, so their sum stands for them all.
/// It includes 1 in a tree, and is 0 in a flat segment.
#[derive(Clone, Copy)]
pub(super) struct Sizes(pub(super) u64);

impl Sizes {
    /// The first of so many `ranks` chooses for all.
    pub(super) fn choose(runtime: &Runtime, ranks: usize) -> Self {
        let settings = runtime.settings();
        if ranks <= settings.segment_flat_ranks as usize {
            return Self(0);
        }
        let sizes = match &settings.segment_groups[..] {
            [] => Self::fitting(runtime.segments().hardware_sharers(runtime.process()), ranks),
            named => Self::of(named.iter().map(|&size| size as usize)),
        };
        let levels = || sizes.levels(ranks).map(|size| size.to_string()).collect::<Vec<_>>().join(", ");
        tracing::debug!(target: log::ALGORITHM, "a segment of {ranks} ranks has groups of up to {}", levels());
        sizes
    }

    fn of(sizes: impl IntoIterator<Item = usize>) -> Self {
        Self(sizes.into_iter().fold(1, |all, size| all | size as u64))
    }

    /// For `ranks` of which so many share each kind of hardware.
    fn fitting(sharers: &[usize], ranks: usize) -> Self {
        // Groups of a size that divides the number of sharers never straddle two caches.
        let power_of_two = |&count: &usize| match 1 << count.trailing_zeros() {
            divisor @ FEWEST_CHILDREN.. => divisor,
            _ => 1 << count.ilog2(),
        };
        let mut wanted: Vec<usize> = sharers.iter().map(power_of_two).filter(|size| 2 * size <= ranks).collect();
        wanted.sort_unstable();
        let (mut sizes, mut last) = (Vec::new(), 1);
        for size in wanted.into_iter().chain([ranks]) {
            while size > MOST_CHILDREN * last {
                last *= USUAL_CHILDREN;
                sizes.push(last);
            }
            if (FEWEST_CHILDREN * last..ranks).contains(&size) {
                last = size;
                sizes.push(last);
            }
        }
        Self::of(sizes)
    }

    /// The most ranks of a group at each level of a tree of so many `ranks`, up to the root.
    fn levels(self, ranks: usize) -> impl Iterator<Item = usize> {
        let powers = (1..).map(|exponent| 1 << exponent).take_while(move |&size| size < ranks);
        powers.filter(move |&size| self.0 & size as u64 != 0).chain([ranks])
    }

    pub(super) fn groups(self, ranks: usize) -> Groups {
        match self.0 {
            0 => Groups::flat(ranks),
            _ => Groups::tree(ranks, self.levels(ranks).map(|most| subtrees(Tree::new(ranks), 0..ranks, most))),
        }
    }
}

/// Cuts the subtree of these `ranks` into the largest ones that have at `most` so many.
fn subtrees(tree: Tree, ranks: Range<usize>, most: usize) -> Vec<Range<usize>> {
    if ranks.len() <= most {
        return vec![ranks];
    }
    let middle = tree.middle(&ranks);
    [ranks.start..middle, middle..ranks.end].map(|half| subtrees(tree, half, most)).concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_follow_the_hardware_and_are_neither_too_wide_nor_too_narrow() {
        let levels = |sharers, ranks| Sizes::fitting(sharers, ranks).levels(ranks).collect::<Vec<_>>();
        assert_eq!(levels(&[], 512), [8, 64, 512]);
        assert_eq!(levels(&[512, 512], 65), [8, 65]);
        assert_eq!(levels(&[8, 32, 128], 256), [8, 32, 128, 256]);
        assert_eq!(levels(&[16, 16, 32], 128), [16, 128]);
        assert_eq!(levels(&[56, 56, 56], 112), [8, 112]);
        assert_eq!(levels(&[96, 12, 24], 192), [4, 32, 192]);
        assert_eq!(levels(&[1, 6, 35], 70), [4, 32, 70]);
    }

    #[test]
    fn groups_keep_to_the_caches_where_some_leaves_have_two_ranks() {
        let groups = Sizes::of([8, 32]).groups(96);
        let lens: Vec<_> = groups.all().iter().map(|group| group.members.len()).collect();
        assert_eq!(lens, [&[8; 12][..], &[32; 3], &[96]].concat());
    }

    #[test]
    fn no_group_has_many_children_at_any_size() {
        for ranks in 3..=512 {
            let groups = Sizes::fitting(&[], ranks).groups(ranks);
            assert!(groups.all().iter().all(|group| group.children.len() <= MOST_CHILDREN), "{ranks} ranks");
        }
    }
}
