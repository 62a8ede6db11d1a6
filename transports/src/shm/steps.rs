//! The protocol of a collective segment: numbered steps, in each of which a member writes and then others read.
//!
//! A member writes its own slot, shows the step's number, and reads the slots of those that it depends on. A short
//! operand shares a cache line with the number, so a step costs one transfer between cores. Any order of arrival will
//! do, so members that share a core each need it only once.
//!
//! In a *flat* segment a member learns that all have shown a step by looking at each. A large segment is a
//! [tree](super::groups), whose root tells it that.
//!
//! # Rules
//!
//! 1. All members take the same steps in the same order, and one thread of a member at a time does so.
//! 2. A member has [`SLOTS`] slots, which it uses in turn. It writes the slot of a step only before it shows that step,
//!    and only once all members have shown the step that [`Steps::needed_to_write`] names.
//! 3. A member reads another's slot of a step only after it has seen the other show that step, and only until it shows
//!    a later step itself. So showing a step also says that the member has finished reading all earlier ones.
//! 4. Each pair of members has two *cells*. In an exchange, every member writes its cell to each other member before it
//!    shows the step, waits for all to show it, and then reads its cells from them. The two cells change direction with
//!    every exchange. So a member writes only where it was the last to read, and needs no word that the cell is free.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{self, Ordering::Relaxed};

use super::atomics::{AtomicU64, Ordering};
use super::groups::{Groups, Page};

pub(super) const SLOTS: u64 = 4;
/// The bytes that fit a slot's head, beside the number.
pub(super) const SHORT: usize = 232;

/// The start of a slot. Zeroes are its initial state.
#[repr(C, align(128))]
pub(super) struct Head {
    step: AtomicU64,
    /// The whole length of what the step has a piece of.
    len: AtomicU64,
    /// Where the member ran, if it shared its CPU.
    cpu: AtomicU64,
    pub(super) short: UnsafeCell<[u8; SHORT]>,
}

#[cfg(all(test, loom))]
impl Default for Head {
    fn default() -> Self {
        Self { step: 0.into(), len: 0.into(), cpu: 0.into(), short: [0; SHORT].into() }
    }
}

/// One member's place in the sequence of steps. Rule 1 is why its own counters need no ordering.
pub struct Steps {
    heads: NonNull<Head>,
    /// The bytes from one party's heads to the next one's.
    stride: usize,
    size: usize,
    rank: usize,
    /// The members, and then the groups.
    parties: usize,
    /// A step is complete once the parties from this one on have shown it: all members, or only the root.
    first_awaited: usize,
    /// The last step taken.
    step: atomic::AtomicU64,
    /// All members are known to have shown this step.
    floor: atomic::AtomicU64,
    /// Which way round the cells were last used.
    is_turned: atomic::AtomicBool,
}

// SAFETY: through `heads` it touches only atomics. It gives out the other bytes as raw pointers.
unsafe impl Send for Steps {}
// SAFETY: as for `Send`.
unsafe impl Sync for Steps {}

impl Steps {
    /// # Safety
    ///
    /// At `heads` are [`SLOTS`] heads for each member of a flat segment, or a [`Page`] for each party of a tree, for as
    /// long as the value lives.
    pub(super) unsafe fn new(heads: NonNull<Head>, groups: &Groups, rank: usize) -> Self {
        let (size, parties) = (groups.size(), groups.parties());
        Self {
            heads,
            stride: Self::stride(groups),
            size,
            rank,
            parties,
            first_awaited: if parties == size { 0 } else { parties - 1 },
            step: 0.into(),
            floor: 0.into(),
            is_turned: false.into(),
        }
    }

    /// The bytes from one party's heads to the next one's.
    pub(super) fn stride(groups: &Groups) -> usize {
        if groups.all().is_empty() { size_of::<[Head; SLOTS as usize]>() } else { size_of::<Page>() }
    }

    /// Whether the members are in groups.
    #[inline(always)]
    pub fn is_tree(&self) -> bool {
        self.first_awaited != 0
    }

    /// In a tree, the group of all members.
    #[inline(always)]
    pub fn root(&self) -> usize {
        self.first_awaited
    }

    /// How many members there are.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The caller's number among them.
    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The other members, starting with a different one for each caller.
    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    /// A number that is equal for members that have taken the same steps.
    pub fn position(&self) -> u64 {
        self.step.load(Relaxed) << 1 | u64::from(self.is_turned.load(Relaxed))
    }

    /// The place of a party's slot for a step, among all slots.
    #[inline(always)]
    pub(super) fn slot(&self, party: usize, step: u64) -> usize {
        assert!(party < self.parties);
        party * SLOTS as usize + (step % SLOTS) as usize
    }

    #[inline(always)]
    pub(super) fn heads_of(&self, party: usize) -> NonNull<Head> {
        assert!(party < self.parties);
        // SAFETY: by the contract of `new` each party has its heads there.
        unsafe { self.heads.byte_add(party * self.stride) }
    }

    #[inline(always)]
    pub(super) fn head(&self, party: usize, step: u64) -> &Head {
        // SAFETY: a party has a head for each slot, all of whose fields may be shared.
        unsafe { self.heads_of(party).add((step % SLOTS) as usize).as_ref() }
    }

    /// The place of the cell from one member to another in the current exchange, among all cells.
    #[inline(always)]
    pub(super) fn cell(&self, from: usize, to: usize) -> usize {
        assert!(from < self.size && to < self.size);
        if self.is_turned.load(Relaxed) { from * self.size + to } else { to * self.size + from }
    }

    /// Reverses the direction of every pair's cells. An exchange starts with it.
    #[inline(always)]
    pub fn turn_cells(&self) {
        self.is_turned.store(!self.is_turned.load(Relaxed), Relaxed);
    }

    /// The number of the next step.
    #[inline(always)]
    pub fn next_step(&self) -> u64 {
        self.step.load(Relaxed) + 1
    }

    /// Takes the next step, and gives its number.
    #[inline(always)]
    pub fn advance(&self) -> u64 {
        let step = self.next_step();
        self.step.store(step, Relaxed);
        step
    }

    /// Has the next step be the last one again. Nobody may be reading the data of that, and the segment is flat.
    #[cold]
    pub fn take_back(&self) {
        assert!(!self.is_tree(), "rule 5 has each step shown once");
        self.step.fetch_sub(1, Relaxed);
    }

    /// The step that all must show before the caller writes its slot of `step`, unless they are known to have.
    #[inline(always)]
    pub fn needed_to_write(&self, step: u64) -> Option<u64> {
        (self.floor.load(Relaxed) + SLOTS <= step).then(|| step + 1 - SLOTS)
    }

    /// Puts a length in a party's slot of a step, for the others to compare with theirs. It is a write by rule 2 or 6.
    #[inline(always)]
    pub fn write_len(&self, party: usize, step: u64, len: usize) {
        self.head(party, step).len.store(len as u64, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(super) fn show(&self, party: usize, step: u64) {
        // Release: covers the writes to this step's slot and cells, and the reads of earlier ones.
        self.head(party, step).step.store(step, Ordering::Release);
    }

    /// Whether a member has shown a step.
    #[inline(always)]
    pub fn has_shown(&self, rank: usize, step: u64) -> bool {
        self.head(rank, step).step.load(Ordering::Acquire) >= step
    }

    /// Where a wait for all members starts looking.
    #[inline(always)]
    pub fn first_awaited(&self) -> usize {
        self.first_awaited
    }

    /// Whether all other members have shown a step. It looks on from the party `next`, which it moves past those that
    /// have.
    #[inline(always)]
    pub fn have_all_shown(&self, step: u64, next: &mut usize) -> bool {
        self.have_first_shown(self.parties, step, next)
    }

    /// The same for the first so many `parties`.
    #[inline(always)]
    pub fn have_first_shown(&self, parties: usize, step: u64, next: &mut usize) -> bool {
        while *next < parties {
            if *next != self.rank && !self.has_shown(*next, step) {
                return false;
            }
            *next += 1;
        }
        if parties == self.parties {
            self.floor.store(step, Relaxed);
        }
        true
    }

    /// The length that a party has in a step that it has shown.
    #[inline(always)]
    pub fn len_shown(&self, party: usize, step: u64) -> usize {
        self.head(party, step).len.load(Ordering::Relaxed) as usize
    }

    /// Notes where the caller runs in a step. It is only a hint for the others.
    #[inline]
    pub fn note_cpu(&self, step: u64, cpu: usize) {
        self.head(self.rank, step).cpu.store(cpu as u64, Ordering::Relaxed);
    }

    /// The last CPU that a member has noted in its slot of a step.
    pub fn cpu_noted(&self, rank: usize, step: u64) -> usize {
        self.head(rank, step).cpu.load(Ordering::Relaxed) as usize
    }
}
