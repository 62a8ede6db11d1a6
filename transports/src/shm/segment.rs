//! The layout of a node's shared memory.
//!
//! It is one anonymous, sparse file: pages exist only once they are touched, and all go when the last rank does.
//!
//! ```text
//! | node header, sleepers' bits | member 0 | member 1 | ... | chunks | affinities | table of free space | regions ...
//! member: | header, watched bits | presence | consumed counters | a ring from each member |
//! ```
//!
//! # Rules
//!
//! 1. Every member computes the same `Layout`, whose parts are aligned, apart from each other and inside the mapping.
//! 2. Headers, counters and the table are only ever used as atomics, and zeroes are their initial state.
//! 3. A ring's cells are touched only as [the ring](super::ring) allows.

use std::fs::File;
use std::io;
use std::ptr::NonNull;
use std::slice;

use crossbeam_utils::CachePadded;
use memmap2::{MmapOptions, MmapRaw};

use super::atomics::{AtomicBool, AtomicU32, AtomicU64};
use super::attention::Attention;
use super::neighbour::Presence;
use super::pool::{CHUNK, Pool};
use super::ring::{CELL, Cells, WORD};
use super::sleepers::Sleepers;
use super::space::Space;

/// A multiple of every page size in use.
pub(super) const GRAIN: usize = 64 << 10;

const SPACE_LEN: usize = size_of::<Space>().next_multiple_of(GRAIN);

/// What the rings into one member may take together. They shrink as the node fills, so the total grows linearly.
const RING_BUDGET: usize = 512 << 10;
const SMALLEST_RING: usize = 2 << 10;
const LARGEST_RING: usize = 64 << 10;
/// The chunks of a node, unless that leaves a member too few or gives it more than it has a use for.
const CHUNK_BUDGET: usize = 1024;
const FEWEST_CHUNKS: usize = 32;
const MOST_CHUNKS: usize = 512;

#[repr(C)]
struct NodeHeader {
    warnings: CachePadded<AtomicU64>,
    /// They are enough for more members than a node's addresses could hold the rings of.
    sleepers: [AtomicU64; GRAIN / 16],
}

#[repr(C)]
struct Header {
    asleep: AtomicU32,
    is_lost: AtomicBool,
    doorbell: AtomicU64,
}

type Counter = CachePadded<AtomicU64>;

/// Offsets within a member's part.
#[derive(Clone, Copy)]
struct Layout {
    members: usize,
    cells: usize,
    presence: usize,
    counters: usize,
    chunks: usize,
    rings: usize,
    ring_stride: usize,
    stride: usize,
}

impl Layout {
    fn new(members: usize) -> Self {
        let ring = (RING_BUDGET / members.next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
        let presence = (size_of::<Header>() + members.div_ceil(64) * 8).next_multiple_of(align_of::<Presence>());
        let counters = (presence + size_of::<Presence>()).next_multiple_of(size_of::<Counter>());
        let rings = (counters + members * size_of::<Counter>()).next_multiple_of(4096);
        let (ring_stride, chunks) = (ring + ring / 4, (CHUNK_BUDGET / members).clamp(FEWEST_CHUNKS, MOST_CHUNKS));
        let stride = (rings + members * ring_stride).next_multiple_of(4096);
        Self { members, cells: ring / CELL, presence, counters, chunks, rings, ring_stride, stride }
    }
}

/// A mapping of the fixed part of the file.
pub(super) struct Segment {
    map: MmapRaw,
    layout: Layout,
}

impl Segment {
    /// The length of the fixed part.
    pub(super) fn len_for(members: usize) -> usize {
        let Layout { stride, chunks, .. } = Layout::new(members);
        (GRAIN + members * (stride + chunks * CHUNK + size_of::<AtomicU64>())).next_multiple_of(GRAIN) + SPACE_LEN
    }

    pub(super) fn map(file: &File, members: usize) -> io::Result<Self> {
        Ok(Self { map: MmapOptions::new().len(Self::len_for(members)).map_raw(file)?, layout: Layout::new(members) })
    }

    pub(super) fn len(&self) -> usize {
        self.map.len()
    }

    /// What is free of the file after the fixed part.
    pub(super) fn space(&self) -> &Space {
        // SAFETY: the mapping ends with the table, and zeroed memory is a valid one (rules 1 and 2).
        unsafe { &*self.map.as_ptr().add(self.len() - SPACE_LEN).cast() }
    }

    /// A bit for each warning that some member has given.
    pub(super) fn warnings(&self) -> &AtomicU64 {
        &self.node_header().warnings
    }

    pub(super) fn sleepers(&self) -> Sleepers<'_> {
        Sleepers(&self.node_header().sleepers)
    }

    fn node_header(&self) -> &NodeHeader {
        // SAFETY: the mapping starts with the header, and zeroed memory is a valid atomic (rules 1 and 2).
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// They lie side by side, since every member reads them all, and would otherwise map a page for each.
    pub(super) fn affinity(&self, member: usize) -> &AtomicU64 {
        assert!(member < self.layout.members);
        // SAFETY: there is a word for each member before the table, and zeroes are a valid one (rules 1 and 2).
        unsafe { &*self.map.as_ptr().add(self.len() - SPACE_LEN).cast::<AtomicU64>().sub(member + 1) }
    }

    #[inline]
    pub(super) fn presence(&self, member: usize) -> &Presence {
        // SAFETY: `Layout` keeps room for it, and it is all atomics (rules 1 and 2).
        unsafe { self.member(member).start.add(self.layout.presence).cast().as_ref() }
    }

    #[inline]
    pub(super) fn member(&self, index: usize) -> Member {
        assert!(index < self.layout.members);
        // SAFETY: the assertion keeps the offset inside the mapping, which is not null (rule 1).
        let start = unsafe { NonNull::new_unchecked(self.map.as_mut_ptr().add(GRAIN + index * self.layout.stride)) };
        Member { start, watched_words: self.layout.members.div_ceil(64) as u32 }
    }

    /// Like a [`Member`], it is only ever stored beside the segment.
    pub(super) fn pool(&self, me: usize) -> Pool {
        let Layout { members, stride, chunks, .. } = self.layout;
        // SAFETY: the chunks follow the members' parts, inside the mapping (rule 1).
        unsafe { Pool::new(self.member(0).start.add(members * stride), chunks, members, me) }
    }

    pub(super) fn ring(&self, from: usize, to: usize) -> SharedCells {
        let (layout, start) = (self.layout, self.member(to).start);
        assert!(from < layout.members);
        // SAFETY: `Layout` keeps room for a counter and a ring from each member (rule 1).
        unsafe {
            SharedCells {
                start: start.add(layout.rings + from * layout.ring_stride),
                consumed: start.add(layout.counters + from * size_of::<Counter>()).cast(),
                mask: layout.cells - 1,
            }
        }
    }

    /// The longest frame that goes in a ring itself.
    pub(super) fn max_frame(&self) -> usize {
        self.ring(0, 0).max_frame()
    }
}

/// One member's part. Like [`SharedCells`], it is only ever stored beside the [`Segment`] that it points into.
#[derive(Clone, Copy)]
pub(super) struct Member {
    start: NonNull<u8>,
    watched_words: u32,
}

// SAFETY: it points at atomics (rule 2).
unsafe impl Send for Member {}

impl Member {
    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the part starts with the header, which is all atomics (rule 2).
        unsafe { self.start.cast().as_ref() }
    }

    #[inline]
    pub(super) fn attention(&self) -> Attention<'_> {
        // SAFETY: `Layout` puts this many words after the header (rules 1 and 2).
        let watched = unsafe {
            slice::from_raw_parts(self.start.add(size_of::<Header>()).cast().as_ptr(), self.watched_words as usize)
        };
        Attention { asleep: &self.header().asleep, watched }
    }

    pub(super) fn is_lost(&self) -> &AtomicBool {
        &self.header().is_lost
    }

    pub(super) fn doorbell(&self) -> &AtomicU64 {
        &self.header().doorbell
    }
}

/// A ring's memory in the segment.
pub(super) struct SharedCells {
    start: NonNull<u8>,
    consumed: NonNull<AtomicU64>,
    mask: usize,
}

// SAFETY: the ring's protocol orders every access to the cells (rule 3).
unsafe impl Send for SharedCells {}

impl SharedCells {
    #[inline(always)]
    fn cell(&self, position: u64) -> *mut u8 {
        // SAFETY: the mask keeps it inside the ring (rule 1).
        unsafe { self.start.as_ptr().add((position as usize & self.mask) * CELL) }
    }
}

impl Cells for SharedCells {
    #[inline(always)]
    fn count(&self) -> usize {
        self.mask + 1
    }

    #[inline(always)]
    fn word(&self, position: u64) -> &AtomicU64 {
        // SAFETY: cells are aligned, and the ring asks only for words that no frame in use covers (rule 3).
        unsafe { &*self.cell(position).cast() }
    }

    #[inline(always)]
    fn consumed(&self) -> &AtomicU64 {
        // SAFETY: it is an atomic in the segment (rule 2).
        unsafe { self.consumed.as_ref() }
    }

    #[inline(always)]
    unsafe fn write(&self, position: u64, len: usize, fill: impl FnOnce(&mut [u8])) {
        // SAFETY: the caller has the bytes to itself (rule 3).
        fill(unsafe { slice::from_raw_parts_mut(self.cell(position).add(WORD), len) });
    }

    #[inline(always)]
    unsafe fn read<R>(&self, position: u64, len: usize, read: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: the producer leaves the bytes alone until they are given back (rule 3).
        read(unsafe { slice::from_raw_parts(self.cell(position).add(WORD), len) })
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn memory_for_each_member_stays_level_as_the_node_fills() {
        for members in 1..=256 {
            let allowed = SPACE_LEN + CHUNK_BUDGET * CHUNK + members * (FEWEST_CHUNKS * CHUNK + 2 * RING_BUDGET);
            assert!(Segment::len_for(members) < allowed, "{members} members");
        }
    }
}
