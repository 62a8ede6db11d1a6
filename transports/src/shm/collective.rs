//! The collective segment: a region in which some processes of a node run collectives with loads and stores.
//!
//! ```text
//! | the heads of each party's slots | the long parts of those slots | a cell from each member to each |
//! ```
//!
//! [`Steps`] has the protocol, and the rules for who may touch which bytes. Cells shrink as members are added, so the
//! region grows only linearly with them.
//!
//! A page exists only once it is used, and Linux puts it on the NUMA node of whoever touches it first. That is the
//! party that it belongs to: a member touches its heads when it joins, it writes a long part before anyone reads that,
//! and the cells that it writes in the first exchange lie side by side.

use std::ops::Deref;
use std::ptr::NonNull;

use super::SharedRegion;
use super::groups::{Group, Groups};
use super::sleepers::MemberSet;
use super::steps::{SHORT, SLOTS, Steps};

/// The bytes that one member gives another in an exchange, at most.
const LONGEST_CELL: usize = 64 << 10;
/// The same for all others together. More takes fewer steps, but would not stay in every second-level cache.
const EXCHANGE: usize = 256 << 10;

/// One member's view of a collective segment.
pub struct CollectiveSegment {
    steps: Steps,
    region: SharedRegion,
    /// Each one's member number on the node.
    members: Box<[u32]>,
    /// The same without the caller's, as a list and as a set.
    others: Box<[u32]>,
    others_set: MemberSet,
    groups: Groups,
    /// The groups that the caller is in, from the lowest.
    path: Box<[Group]>,
    long_parts: usize,
    cells: usize,
    cell_len: usize,
}

/// Where the long parts and the cells start, and the length of a cell.
fn layout(groups: &Groups) -> (usize, usize, usize) {
    let long_parts = (groups.parties() * Steps::stride(groups)).next_multiple_of(4096);
    // A cell has an odd number of lines, so that short blocks do not all fall in one set of the cache.
    let cell_len = (((EXCHANGE / (groups.size() - 1)).min(LONGEST_CELL) / 64) | 1) * 64;
    (long_parts, long_parts + groups.parties() * CollectiveSegment::SLOTS * CollectiveSegment::LONG, cell_len)
}

impl CollectiveSegment {
    /// The bytes of a slot that share a cache line or two with the step's number.
    pub const SHORT: usize = SHORT;
    /// The bytes that a slot holds.
    pub const LONG: usize = 128 << 10;
    /// The steps that a writer can be ahead of its readers.
    pub const SLOTS: usize = SLOTS as usize;

    /// The bytes of a region for a segment of this shape, which has two members or more.
    pub fn len_for(groups: &Groups) -> usize {
        let (_, cells, cell_len) = layout(groups);
        cells + groups.size() * groups.size() * cell_len
    }

    /// The segment in a new `region`, for these `members` of its node. The caller is the one at `rank`. Nobody may take
    /// a step before all have made theirs.
    pub fn new(region: SharedRegion, members: Box<[u32]>, rank: usize, groups: Groups) -> Self {
        assert!(members.len() == groups.size() && region.len() >= Self::len_for(&groups));
        let heads = NonNull::new(region.start().cast()).expect("a mapping is not null");
        // SAFETY: the region is long enough, starts on a page, is zeroed at first, and is kept beside the steps.
        let steps = unsafe { Steps::new(heads, &groups, rank) };
        let path = groups.path(rank);
        let first_of = path.iter().filter(|group| group.members.start == rank).map(|group| group.party);
        first_of.chain([rank]).for_each(|party| steps.write_len(party, 0, 0));

        let others: Box<[u32]> = steps.others().map(|other| members[other]).collect();
        let others_set = MemberSet::of(others.iter().map(|&member| member as usize));
        let (long_parts, cells, cell_len) = layout(&groups);
        Self { steps, region, members, others, others_set, groups, path, long_parts, cells, cell_len }
    }

    /// Its members' numbers on the node.
    pub fn members(&self) -> &[u32] {
        &self.members
    }

    /// Its shape.
    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// The groups that the caller is in, from the lowest to the root.
    pub fn path(&self) -> &[Group] {
        &self.path
    }

    /// Its name on the node, which is not 0.
    pub fn id(&self) -> u64 {
        self.region.offset()
    }

    /// Where a party has `len` bytes in a step. Panics if they are more than [`Self::LONG`].
    #[inline(always)]
    pub fn slot(&self, party: usize, step: u64, len: usize) -> *mut u8 {
        if len <= SHORT {
            return self.steps.head(party, step).short.get().cast();
        }
        assert!(len <= Self::LONG);
        self.region.start().wrapping_add(self.long_parts + self.steps.slot(party, step) * Self::LONG)
    }

    /// The bytes that a cell holds.
    #[inline(always)]
    pub fn cell_len(&self) -> usize {
        self.cell_len
    }

    /// The cell from one member to another in the current exchange.
    #[inline(always)]
    pub fn cell(&self, from: usize, to: usize) -> *mut u8 {
        self.region.start().wrapping_add(self.cells + self.steps.cell(from, to) * self.cell_len)
    }

    /// Shows a step of a flat segment, and wakes the members that sleep.
    #[inline(always)]
    pub fn show(&self, step: u64) {
        self.steps.show(self.rank(), step);
        match *self.others {
            [other] => self.region.node().wake_if_asleep(other as usize),
            _ => self.wake_others(),
        }
    }

    /// Shows a step of a tree. The caller is to `merge` each group that it is the last to arrive at, as rule 6 allows.
    /// Only the last of all wakes the members that sleep.
    pub fn show_and_climb(&self, step: u64, merge: impl FnMut(&Group)) {
        self.steps.show(self.rank(), step);
        if self.steps.climb(step, &self.path, merge) {
            self.wake_others();
        }
    }

    /// Wakes the other members that sleep, without looking at those that do not.
    pub fn wake_others(&self) {
        self.region.node().wake_sleepers_among(&self.others_set);
    }
}

impl Deref for CollectiveSegment {
    type Target = Steps;

    #[inline(always)]
    fn deref(&self) -> &Steps {
        &self.steps
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn in_eights(size: usize) -> Groups {
        let level = |each: usize| (0..size).step_by(each).map(|start| start..size.min(start + each)).collect();
        Groups::tree(size, [8, size].map(level))
    }

    #[test]
    fn memory_for_each_member_stays_level_as_the_segment_grows() {
        assert!((65..=512).all(|size| CollectiveSegment::len_for(&in_eights(size)) < size * (1 << 20)));
    }

    /// Other processors may have longer pages.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn a_member_is_the_first_to_touch_its_own_heads_and_those_of_the_groups_that_start_with_it() {
        let node = std::sync::Arc::new(crate::NodeMemory::for_threads(&[crate::Peer(0)]).unwrap().remove(0));
        for (rank, parties) in [(0, &[0, 20, 23][..]), (5, &[5]), (8, &[8, 21])] {
            let region = node.allocate(CollectiveSegment::len_for(&in_eights(20)), 1).unwrap();
            let segment = CollectiveSegment::new(region, (0..20).collect(), rank, in_eights(20));
            let mut pages = [0; 24];
            // SAFETY: the addresses are mapped, and there is a byte for each of their pages.
            let outcome = unsafe { libc::mincore(segment.region.start().cast(), 24 * 4096, pages.as_mut_ptr()) };
            assert_eq!((outcome, (0..24).filter(|&page| pages[page] & 1 != 0).collect()), (0, parties.to_vec()));
        }
    }
}
