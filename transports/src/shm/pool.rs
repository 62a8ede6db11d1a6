//! Chunks of shared memory, for the frames that do not go in a ring itself.
//!
//! Writing a line that another core has read costs as much as reading one that it has written. So a sender first takes
//! a chunk that it has just read, whoever that came from: its lines are here already, and cross between the cores once
//! for each message instead of twice. Nobody owns a chunk. It is free or busy, and any member may claim a free one, so
//! a rank that has gone off to compute keeps nothing from the others.
//!
//! # Rules
//!
//! 1. A chunk starts with its flag, which no frame covers.
//! 2. The member that raises the flag may write the chunk, until it announces the frame in a ring.
//! 3. The member that the frame is announced to may then read the chunk, until it lowers the flag. If that member dies
//!    before it has come to the frame, the sender lowers the flag.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::atomics::{AtomicBool, Ordering};
use super::ring::CELL;
use crate::copy::prefetch;

/// The most bytes of a body in one chunk.
pub(super) const LONGEST_PIECE: usize = 32 << 10;
/// A chunk has its flag, then a frame's head, and then the body, which starts on a line.
pub(super) const CHUNK: usize = 2 * CELL + LONGEST_PIECE;
pub(super) const LONGEST_HEAD: usize = 2 * CELL - FLAG;
/// The bytes after which a member starts on its own chunks again. By then they have left their reader's private cache,
/// from where they are dearest to take; and pages that are never touched cost nothing.
const LAP: usize = 2 << 20;
/// Shorter pieces would not leave that cache in any lap. While the reader keeps up, a few chunks and pages will do.
const LAPS_FROM: usize = 2 << 10;
const SHORT_LAP: u32 = 8;
/// Pieces of about one length in a row after which their whole lap gets its pages. Each fault costs more than a piece,
/// so hundreds of messages would otherwise be slow.
const POPULATE_AFTER: u8 = 8;
/// Longer pieces belong to long messages, a few of which make the whole lap.
const POPULATE_UP_TO: usize = LONGEST_PIECE / 2 + LONGEST_HEAD;
const LENGTHS: usize = (POPULATE_UP_TO / LAPS_FROM).ilog2() as usize + 1;
/// The chunks that a member remembers reading. Older ones have left its cache.
const WARM: usize = 128;
const FLAG: usize = 8;

/// Where a frame is in the node's chunks, as the ring carries it.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    chunk: u32,
    start: u8,
    len: u16,
    /// The sender has just made the pages for more pieces like this one, and the receiver should map them.
    opens_a_lap: bool,
}

impl Reference {
    pub(super) const LEN: usize = size_of::<u64>();

    /// A frame of `head` and `body` bytes in a chunk.
    pub(super) fn new(chunk: u32, head: usize, body: usize) -> Self {
        assert!(head <= LONGEST_HEAD && body <= LONGEST_PIECE);
        Self {
            chunk,
            start: ((FLAG + head).next_multiple_of(CELL) - head) as u8,
            len: (head + body) as u16,
            opens_a_lap: false,
        }
    }

    pub(super) fn to_bytes(self) -> [u8; Self::LEN] {
        let place = u64::from(self.chunk) << 32 | u64::from(self.start) << 16 | u64::from(self.len);
        (place | u64::from(self.opens_a_lap) << 24).to_ne_bytes()
    }

    #[inline]
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let word = u64::from_ne_bytes(bytes.try_into().expect("a reference is one word"));
        Self {
            chunk: (word >> 32) as u32,
            start: (word >> 16) as u8,
            len: word as u16,
            opens_a_lap: word >> 24 & 1 != 0,
        }
    }
}

/// One member's view of all the node's chunks.
pub(super) struct Pool {
    start: NonNull<u8>,
    count: usize,
    /// The chunks that this member falls back on.
    home: std::ops::Range<u32>,
    /// Its place among those, and the bytes that it has put in them since it was at the first.
    next: u32,
    lap: usize,
    /// Its place for short pieces.
    next_short: u32,
    /// Counts the pieces since the last warm one, from [`LAPS_FROM`] up, by powers of two.
    pieces: [u8; LENGTHS],
    is_populated: [bool; LENGTHS],
    /// The chunks last read here, newest last. Others may have claimed them since.
    warm: VecDeque<u32>,
}

// SAFETY: rules 2 and 3 order every access to the chunks.
unsafe impl Send for Pool {}

impl Pool {
    /// # Safety
    ///
    /// At `start` are `each` chunks for each of the `members`, zeroed at first, for as long as the pool lives.
    pub(super) unsafe fn new(start: NonNull<u8>, each: usize, members: usize, me: usize) -> Self {
        let home = (me * each) as u32..((me + 1) * each) as u32;
        let (count, next) = (each * members, home.start);
        Self {
            start,
            count,
            home,
            next,
            lap: 0,
            next_short: next,
            pieces: [0; LENGTHS],
            is_populated: [false; LENGTHS],
            warm: VecDeque::new(),
        }
    }

    #[inline]
    fn chunk(&self, chunk: u32) -> *mut u8 {
        assert!((chunk as usize) < self.count);
        self.start.as_ptr().wrapping_add(chunk as usize * CHUNK)
    }

    #[inline]
    fn is_busy(&self, chunk: u32) -> &AtomicBool {
        // SAFETY: by rule 1, the flag is only ever used as an atomic.
        unsafe { &*self.chunk(chunk).cast() }
    }

    fn is_free(&self, chunk: u32) -> bool {
        !self.is_busy(chunk).load(Ordering::Relaxed)
    }

    /// Acquire: its last reader has finished.
    fn claim(&self, chunk: u32) -> bool {
        !self.is_busy(chunk).swap(true, Ordering::Acquire)
    }

    /// Claims a chunk that was lately read here.
    pub(super) fn claim_warm(&mut self) -> Option<u32> {
        loop {
            let chunk = self.warm.pop_back()?;
            if self.claim(chunk) {
                self.pieces = [0; LENGTHS];
                return Some(chunk);
            }
        }
    }

    /// Claims the first of the member's own chunks that is free, going round from `first`.
    fn claim_from(&self, first: u32) -> Option<u32> {
        (first..self.home.end).chain(self.home.start..first).find(|&chunk| self.is_free(chunk) && self.claim(chunk))
    }

    /// Claims one of the member's own chunks that has long been unused, for a piece of `len` bytes.
    pub(super) fn claim_cold(&mut self, len: usize) -> Option<u32> {
        if len < LAPS_FROM {
            let used = self.next_short - self.home.start;
            let is_keeping_up = used > 0 && used.is_multiple_of(SHORT_LAP) && self.is_free(self.next_short - SHORT_LAP);
            let chunk = self.claim_from(if is_keeping_up { self.home.start } else { self.next_short })?;
            self.next_short = chunk + 1;
            return Some(chunk);
        }
        let chunk = self.claim_from(self.next)?;
        (self.next, self.lap) = (chunk + 1, self.lap + len);
        if self.next == self.home.end || self.lap >= LAP {
            (self.next, self.lap) = (self.home.start, 0);
        }
        Some(chunk)
    }

    /// Counts a frame in a chunk from [`Pool::claim_cold`], and prepares for more like it if they seem to be coming.
    pub(super) fn count_cold(&mut self, at: &mut Reference) {
        let len = usize::from(at.len);
        if !(LAPS_FROM..=POPULATE_UP_TO).contains(&len) {
            return;
        }
        let length = (len / LAPS_FROM).ilog2() as usize;
        let pieces = &mut self.pieces[length];
        *pieces = pieces.saturating_add(1);
        if *pieces == POPULATE_AFTER && !std::mem::replace(&mut self.is_populated[length], true) {
            (self.next, self.lap, at.opens_a_lap) = (self.home.start, 0, true);
            self.populate(*at);
        }
    }

    /// Asks for the pages of a lap of frames like this one. A kernel that declines gives them one by one later.
    #[cold]
    fn populate(&self, at: Reference) {
        const PAGE: usize = 4096;
        let (each, len) = (self.home.len() as u32, usize::from(at.len));
        let first = at.chunk / each * each;
        for chunk in (first..first + each).take(LAP / len + POPULATE_AFTER as usize).map(|chunk| self.chunk(chunk)) {
            let before = chunk.addr() % PAGE;
            // SAFETY: the advice changes no byte.
            unsafe {
                libc::madvise(
                    chunk.wrapping_sub(before).cast(),
                    before + usize::from(at.start) + len,
                    libc::MADV_POPULATE_WRITE,
                )
            };
        }
    }

    /// The frame's memory. It is the sender's from the claim to the push, and then the receiver's until the release.
    #[inline]
    pub(super) fn frame(&self, at: Reference) -> *mut [u8] {
        let (start, len) = (usize::from(at.start), usize::from(at.len));
        assert!(start >= FLAG && start + len <= CHUNK);
        std::ptr::slice_from_raw_parts_mut(self.chunk(at.chunk).wrapping_add(start), len)
    }

    /// Fetches the start of a frame while the one before it is still being matched and copied.
    #[inline(never)]
    pub(super) fn prefetch(&self, at: Reference) {
        let frame = self.frame(at);
        (0..frame.len()).step_by(CELL).take(8).for_each(|offset| prefetch(frame.cast::<u8>().wrapping_add(offset)));
    }

    /// Frees the chunk of a frame that will never be read.
    pub(super) fn reclaim(&self, at: Reference) {
        self.is_busy(at.chunk).store(false, Ordering::Release);
    }

    /// Frees the chunk of a frame that has been read.
    #[inline]
    pub(super) fn release(&mut self, at: Reference) {
        self.is_busy(at.chunk).store(false, Ordering::Release);
        if self.warm.len() == WARM {
            self.warm.pop_front();
        }
        self.warm.push_back(at.chunk);
        if at.opens_a_lap {
            self.populate(at);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const EACH: usize = 80;

    fn pools(memory: &mut Vec<u8>) -> [Pool; 2] {
        memory.resize(2 * EACH * CHUNK, 0);
        let start = NonNull::new(memory.as_mut_ptr()).unwrap();
        // SAFETY: the memory has room for these chunks, and outlives the pools.
        [0, 1].map(|me| unsafe { Pool::new(start, EACH, 2, me) })
    }

    #[test]
    fn an_answer_goes_in_the_chunk_of_the_question_unless_that_is_taken() {
        let mut memory = Vec::new();
        let [mut asker, mut answerer] = pools(&mut memory);
        let sent: Vec<_> = std::iter::from_fn(|| asker.claim_cold(1)).collect();
        assert_eq!((sent.len(), answerer.claim_warm()), (EACH, None));
        sent[..2].iter().for_each(|&chunk| answerer.release(Reference::new(chunk, 0, 1)));
        assert_eq!(asker.claim_cold(1), Some(sent[0]));
        assert_eq!((answerer.claim_warm(), answerer.claim_warm()), (Some(sent[1]), None));
        assert_eq!(asker.claim_cold(1), None);
    }

    #[test]
    fn a_stream_of_long_pieces_stays_within_one_lap() {
        let mut memory = Vec::new();
        let [mut reader, mut writer] = pools(&mut memory);
        for piece in 0..200 {
            let chunk = writer.claim_cold(LONGEST_PIECE).unwrap();
            assert_eq!(chunk as usize, EACH + piece % (LAP / LONGEST_PIECE));
            reader.release(Reference::new(chunk, 0, LONGEST_PIECE));
        }
    }

    #[test]
    fn short_pieces_keep_to_a_few_chunks_while_those_come_back() {
        let mut memory = Vec::new();
        let [mut writer, mut reader] = pools(&mut memory);
        for piece in 0..5 * SHORT_LAP {
            assert_eq!(writer.claim_cold(LAPS_FROM - 1), Some(piece % SHORT_LAP));
            reader.release(Reference::new(piece % SHORT_LAP, 0, 1));
        }
        assert!(std::iter::from_fn(|| writer.claim_cold(1)).eq(0..EACH as u32));
    }

    #[test]
    fn one_frame_of_each_length_opens_a_lap_from_the_first_chunk() {
        let mut memory = Vec::new();
        let [mut reader, mut writer] = pools(&mut memory);
        for len in [LAPS_FROM - 1, LAPS_FROM, POPULATE_UP_TO, LONGEST_PIECE] {
            for piece in 1..=300 {
                let mut at = Reference::new(writer.claim_cold(len).unwrap(), 0, len);
                writer.count_cold(&mut at);
                let at = Reference::from_bytes(&at.to_bytes());
                assert_eq!(
                    at.opens_a_lap,
                    [LAPS_FROM, POPULATE_UP_TO].contains(&len) && piece == u32::from(POPULATE_AFTER)
                );
                assert!(!at.opens_a_lap || writer.next == writer.home.start);
                reader.release(at);
            }
        }
    }

    #[test]
    fn an_exchange_opens_no_lap() {
        let mut memory = Vec::new();
        let [mut pool, _] = pools(&mut memory);
        for _ in 0..4 * POPULATE_AFTER {
            let mut at = Reference::new(pool.claim_cold(LAPS_FROM).unwrap(), 0, LAPS_FROM);
            pool.count_cold(&mut at);
            assert!(!at.opens_a_lap);
            pool.release(at);
            assert_eq!(pool.claim_warm(), Some(at.chunk));
        }
    }

    #[test]
    fn a_body_starts_on_a_line_and_ends_inside_its_chunk() {
        for head in 0..=LONGEST_HEAD {
            let at = Reference::from_bytes(&Reference::new(7, head, LONGEST_PIECE).to_bytes());
            let (start, len) = (usize::from(at.start), usize::from(at.len));
            assert!(at.chunk == 7 && start >= FLAG && (start + head) % CELL == 0 && start + len <= CHUNK);
        }
    }
}
