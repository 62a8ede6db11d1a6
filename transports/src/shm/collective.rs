//! The collective segment: a region in which some processes of a node run collectives with loads and stores.
//!
//! ```text
//! | the heads of each member's slots | the long parts of those slots | a cell from each member to each |
//! ```
//!
//! [`Steps`] has the protocol, and the rules for who may touch which bytes. Pages exist only once they are used.

use std::ops::Deref;
use std::ptr::NonNull;

use super::SharedRegion;
use super::steps::{Head, SHORT, SLOTS, Steps};

/// The bytes that one member gives another in an exchange, at most.
const LONGEST_CELL: usize = 64 << 10;

/// One member's view of a collective segment.
pub struct CollectiveSegment {
    steps: Steps,
    region: SharedRegion,
    /// Each one's member number on the node.
    members: Box<[u32]>,
    long_parts: usize,
    cells: usize,
    cell_len: usize,
}

/// Where the long parts and the cells start for so many members, and the length of a cell.
fn layout(size: usize) -> (usize, usize, usize) {
    let slots = size * SLOTS as usize;
    let long_parts = (slots * size_of::<Head>()).next_multiple_of(4096);
    // A cell has an odd number of lines, so that short blocks do not all fall in one set of the cache.
    let cell_len = (((CollectiveSegment::LONG / (size - 1)).min(LONGEST_CELL) / 64) | 1) * 64;
    (long_parts, long_parts + slots * CollectiveSegment::LONG, cell_len)
}

impl CollectiveSegment {
    /// The bytes of a slot that share a cache line or two with the step's number.
    pub const SHORT: usize = SHORT;
    /// The bytes that a slot holds.
    pub const LONG: usize = 128 << 10;
    /// The steps that a writer can be ahead of its readers.
    pub const SLOTS: usize = SLOTS as usize;

    /// The bytes of a region for so many members, from two up.
    pub fn len_for(size: usize) -> usize {
        let (_, cells, cell_len) = layout(size);
        cells + size * size * cell_len
    }

    /// The segment in a new `region`, for these `members` of its node. The caller is the one at `rank`.
    pub fn new(region: SharedRegion, members: Box<[u32]>, rank: usize) -> Self {
        assert!(region.len() >= Self::len_for(members.len()));
        let heads = NonNull::new(region.start().cast()).expect("a mapping is not null");
        // SAFETY: the region is long enough, starts on a page, is zeroed at first, and is kept beside the steps.
        let steps = unsafe { Steps::new(heads, members.len(), rank) };
        let (long_parts, cells, cell_len) = layout(members.len());
        Self { steps, region, members, long_parts, cells, cell_len }
    }

    /// Its members' numbers on the node.
    pub fn members(&self) -> &[u32] {
        &self.members
    }

    /// Its name on the node, which is not 0.
    pub fn id(&self) -> u64 {
        self.region.offset()
    }

    /// Where a member puts `len` bytes in a step. Panics if they are more than [`Self::LONG`].
    #[inline(always)]
    pub fn slot(&self, rank: usize, step: u64, len: usize) -> *mut u8 {
        if len <= SHORT {
            return self.steps.head(rank, step).short.get().cast();
        }
        assert!(len <= Self::LONG);
        self.region.start().wrapping_add(self.long_parts + self.steps.slot(rank, step) * Self::LONG)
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

    /// Shows a step, and wakes the members that sleep.
    #[inline(always)]
    pub fn show(&self, step: u64) {
        self.steps.show(step);
        for &member in &self.members {
            self.region.node().wake_if_asleep(member as usize);
        }
    }
}

impl Deref for CollectiveSegment {
    type Target = Steps;

    #[inline(always)]
    fn deref(&self) -> &Steps {
        &self.steps
    }
}
