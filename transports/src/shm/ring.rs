//! A lock-free ring of cache lines from one producer to one consumer.
//!
//! A frame starts with a word that holds its position in the stream and its length, so a short frame is announced and
//! carried by one line, and neither side reads a shared index per frame. A longer frame runs on through the next
//! cells, and past the last cell into a margin, so that it is always one slice.
//!
//! # Rules
//!
//! 1. The producer writes only cells that the consumer has given back, and announces a frame after writing it.
//! 2. The consumer reads only frames that have been announced, and gives their cells back after reading them.

use super::atomics::{AtomicU64, Ordering};
use crate::copy::prefetch_for_writing;

/// Bytes in a cell.
pub(super) const CELL: usize = 64;
/// Bytes that the announcing word takes from a frame's first cell.
pub(super) const WORD: usize = size_of::<u64>();

/// Cells that the producer clears at a time. More would not fit a store buffer beside the next frame.
const CLEARED_AHEAD: u64 = 8;
const INDIRECT: u64 = 1 << 16;
const STAMP_SHIFT: u32 = 17;

/// Where a ring lives: shared memory, or the model checker's stand-in for it.
pub(super) trait Cells {
    /// How many cells there are: a power of two, from four up. A quarter as many more follow as the margin.
    fn count(&self) -> usize;

    /// The first word of the cell at a stream position.
    fn word(&self, position: u64) -> &AtomicU64;

    /// The position up to which the consumer has given cells back.
    fn consumed(&self) -> &AtomicU64;

    /// Lends for writing the `len` bytes that follow the word at `position`.
    ///
    /// # Safety
    ///
    /// They fit before the end of the margin, and the consumer has given their cells back.
    unsafe fn write(&self, position: u64, len: usize, fill: impl FnOnce(&mut [u8]));

    /// Lends for reading the `len` bytes that follow the word at `position`.
    ///
    /// # Safety
    ///
    /// The producer has announced them, and they have not been given back.
    unsafe fn read<R>(&self, position: u64, len: usize, read: impl FnOnce(&[u8]) -> R) -> R;

    /// The longest frame.
    #[inline]
    fn max_frame(&self) -> usize {
        self.count() / 4 * CELL - WORD
    }
}

/// Zeroed memory must not announce position 0, hence the `+ 1`.
#[inline]
fn stamp(position: u64) -> u64 {
    (position + 1) << STAMP_SHIFT
}

#[inline]
fn cells_for(len: usize) -> u64 {
    ((WORD + len - 1) / CELL + 1) as u64
}

/// The writing end.
pub(super) struct Producer<C> {
    cells: C,
    position: u64,
    /// The consumer's position when last looked at.
    consumed: u64,
    /// The cells from `position` up to here do not start with old payload, which could pass for an announcement.
    clean: u64,
}

impl<C: Cells> Producer<C> {
    pub(super) fn new(cells: C) -> Self {
        Self { cells, position: 0, consumed: 0, clean: 1 }
    }

    /// The position of the next frame.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// Whether the frame at `position` has been given back.
    #[inline]
    pub(super) fn has_returned(&mut self, position: u64) -> bool {
        if self.consumed <= position {
            self.refresh();
        }
        self.consumed > position
    }

    /// Whether at least `cells` have not been given back.
    #[inline]
    pub(super) fn is_behind_by(&mut self, cells: u64) -> bool {
        self.position.checked_sub(cells).is_some_and(|position| !self.has_returned(position))
    }

    /// Looks at the consumer's position again. True if it moved.
    pub(super) fn refresh(&mut self) -> bool {
        // Acquire: the consumer's reads of the cells are over before we write them again.
        let consumed = self.cells.consumed().load(Ordering::Acquire);
        std::mem::replace(&mut self.consumed, consumed) != consumed
    }

    /// Whether a frame of `len` bytes fits now.
    #[inline(always)]
    pub(super) fn has_room(&mut self, len: usize) -> bool {
        let (end, count) = (self.position + cells_for(len), self.cells.count() as u64);
        if end > self.consumed + count {
            self.refresh();
        }
        end <= self.consumed + count
    }

    /// Writes a frame of `len` bytes if it fits. An `indirect` frame stands for memory outside the ring, and is
    /// given back as soon as it is read.
    #[inline(always)]
    pub(super) fn push(&mut self, len: usize, indirect: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        assert!(len <= CELL - WORD || len <= self.cells.max_frame());
        let (start, end) = (self.position, self.position + cells_for(len));
        // The consumer looks at the word at `end` next. Only cells that were given back have been cleared.
        if end >= self.clean {
            if !self.has_room(len) {
                return false;
            }
            self.clear_from(end);
        }
        let (place, word) = (self.cells.word(start), stamp(start) | if indirect { INDIRECT } else { 0 } | len as u64);
        // SAFETY: the frame is no longer than the margin, and its cells were seen to be given back (rule 1).
        unsafe { self.cells.write(start, len, fill) };
        // Release: the payload must be visible before the word that announces it.
        place.store(word, Ordering::Release);
        self.position = end;
        if end + 1 == self.clean {
            self.clear_from(self.clean);
        }
        true
    }

    /// Lends the indirect frames that have not been given back, oldest first.
    pub(super) fn for_each_unreturned(&mut self, mut read: impl FnMut(&[u8])) {
        self.refresh();
        let mut position = self.consumed;
        while position < self.position {
            let frame = Announcement(self.cells.word(position).load(Ordering::Relaxed));
            if frame.is_indirect() {
                // SAFETY: the frame is announced, and only this producer could write its cells again (rule 1).
                unsafe { self.cells.read(position, frame.len(), &mut read) };
            }
            position += cells_for(frame.len());
        }
    }

    /// Clears the first words of some cells. That also takes their lines from the consumer's cache side by side, where
    /// the stores of a stream would wait for one after another. The lines of the next batch are asked for too, so that
    /// clearing those will not hold up the stores behind it.
    #[inline(always)]
    fn clear_from(&mut self, first: u64) {
        let in_use = self.consumed + self.cells.count() as u64;
        let end = in_use.min(first + CLEARED_AHEAD);
        (first..end).for_each(|position| self.cells.word(position).store(0, Ordering::Relaxed));
        (end..in_use.min(end + CLEARED_AHEAD)).for_each(|position| prefetch_for_writing(self.cells.word(position)));
        // The oldest cell that is in use starts with a frame's word and not with data, so it needs no clearing.
        self.clean = if end == in_use { end + 1 } else { end };
    }
}

/// A frame's length and flag.
#[derive(Clone, Copy)]
pub(super) struct Announcement(u64);

impl Announcement {
    #[inline(always)]
    fn len(self) -> usize {
        usize::from(self.0 as u16)
    }

    #[inline(always)]
    fn is_indirect(self) -> bool {
        self.0 & INDIRECT != 0
    }
}

/// The reading end.
pub(super) struct Consumer<C> {
    cells: C,
    position: u64,
    /// The position at which cells are next given back.
    due: u64,
}

impl<C: Cells> Consumer<C> {
    pub(super) fn new(cells: C) -> Self {
        Self { due: cells.count() as u64 / 4, cells, position: 0 }
    }

    /// The position of the next frame.
    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// The next frame, if it is there.
    #[inline(always)]
    pub(super) fn announced(&self) -> Option<Announcement> {
        self.announced_at(self.position)
    }

    #[inline(always)]
    fn announced_at(&self, position: u64) -> Option<Announcement> {
        // Acquire: pairs with the producer's announcement.
        let rest = self.cells.word(position).load(Ordering::Acquire) ^ stamp(position);
        (rest >> STAMP_SHIFT == 0).then_some(Announcement(rest))
    }

    /// Lends the frame after the one that was `found`, if it is there already and indirect.
    ///
    /// # Safety
    ///
    /// As for [`Consumer::peek`].
    #[inline(always)]
    pub(super) unsafe fn peek_ahead(&self, found: Announcement, read: impl FnOnce(&[u8])) {
        let position = self.position + cells_for(found.len());
        if let Some(next) = self.announced_at(position).filter(|next| next.is_indirect()) {
            // SAFETY: the frame is announced, and only `advance` gives it back (rule 2).
            unsafe { self.cells.read(position, next.len(), read) }
        }
    }

    /// Whether a frame is waiting.
    #[inline(always)]
    pub(super) fn is_ready(&self) -> bool {
        self.announced().is_some()
    }

    /// Lends the next frame, and whether it is indirect. It stays the next until [`Consumer::advance`].
    ///
    /// # Safety
    ///
    /// It was `found` by [`Consumer::announced`], with no advance since.
    #[inline(always)]
    pub(super) unsafe fn peek<R>(&self, found: Announcement, read: impl FnOnce(&[u8], bool) -> R) -> R {
        // SAFETY: the frame is announced, and only `advance` gives it back (rule 2).
        unsafe {
            self.cells.read(
                self.position,
                found.len(),
                #[inline(always)]
                |frame| read(frame, found.is_indirect()),
            )
        }
    }

    /// Moves past the frame that was `found`. True if cells were given back, and a sleeping producer needs waking.
    #[inline(always)]
    pub(super) fn advance(&mut self, found: Announcement) -> bool {
        let (len, indirect) = (found.len(), found.is_indirect());
        // As a branch, this lets the processor run on to the next cell while this one's word is still on its way.
        if len <= CELL - WORD {
            self.position += 1;
        } else {
            self.position += std::hint::black_box(cells_for(len));
        }
        let give_back = indirect || self.position >= self.due;
        if give_back {
            self.due = self.position + self.cells.count() as u64 / 4;
            // Release: our reads are over before the producer may write the cells again.
            self.cells.consumed().store(self.position, Ordering::Release);
        }
        give_back
    }
}
