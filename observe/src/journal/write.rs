//! The rank's end of its journal.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};
use rustc_hash::FxHashMap;

use super::{
    BLOCK, DEFINITION_BYTES, Definition, EVENT, Event, Fix, Purpose, SIZES, Subject, TALLIES, TALLY, THREADS, Tally,
    at, now,
};
use crate::source::Site;

/// Vain polls that are at most so many nanoseconds apart are one event.
const POLL_GAP: u64 = 10_000;

/// The parts of a journal that any thread may write with no lock.
#[derive(Clone)]
pub struct Journal {
    map: Arc<MmapRaw>,
    purpose: Purpose,
}

/// The other parts.
pub struct Writer {
    journal: Journal,
    tables: File,
    spill: File,
    /// What the spill may still take.
    room: usize,
    /// Where each tally's numbers are.
    tallies: FxHashMap<[u64; 3], usize>,
}

impl Journal {
    /// A journal for one of so many `ranks`, whose spill may have up to `room` bytes.
    pub fn create(purpose: Purpose, ranks: usize, room: usize) -> io::Result<(Self, Writer)> {
        let tables = File::from(memfd_create("ferrule-journal", MFdFlags::MFD_CLOEXEC)?);
        tables.set_len(8 * (at::TRAFFIC + 2 * ranks) as u64)?;
        // A profile alone has no events, and so needs no temporary directory.
        let spill = if purpose.timeline { tempfile::tempfile()? } else { tables.try_clone()? };
        let journal = Self { map: MmapRaw::map_raw(&tables)?.into(), purpose };
        Ok((journal.clone(), Writer { journal, tables, spill, room, tallies: FxHashMap::default() }))
    }

    /// What it is kept for.
    #[inline]
    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, lives as long as `self`, and is written only through these atomics.
        unsafe { slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }

    #[inline]
    fn get(&self, at: usize) -> u64 {
        u64::from_le(self.words()[at].load(Relaxed))
    }

    /// Release: a count follows what it counts.
    #[inline]
    fn set<const N: usize>(&self, at: usize, values: [u64; N]) {
        self.words()[at..at + N].iter().zip(values).for_each(|(word, value)| word.store(value.to_le(), Release));
    }

    /// Threads that add to a word at the same moment may lose one of the amounts.
    #[inline]
    fn add<const N: usize>(&self, at: usize, amounts: [u64; N]) {
        self.set::<N>(at, std::array::from_fn(|index| self.get(at + index).wrapping_add(amounts[index])));
    }

    /// Notes that the rank's run begins now.
    pub fn begin(&self) {
        self.set(at::START, [now()]);
    }

    /// Notes that the rank has finalized.
    pub fn end(&self) {
        self.set(at::END, [now()]);
    }

    /// Keeps the first fix of the clock, and the latest.
    pub fn fix(&self, Fix { time, offset }: Fix) {
        self.set(at::FIXES + if self.get(at::FIXES) == 0 { 0 } else { 2 }, [time, offset as u64]);
    }

    /// Notes that a thread is in a call since `start`, or with 0 that it is in none.
    #[inline]
    pub fn set_under_way(&self, thread: u32, site: u32, start: u64) {
        if (thread as usize) < THREADS {
            self.set(at::UNDER_WAY + 2 * thread as usize, [site.into(), start]);
        }
    }

    /// Counts data that has gone to a `peer`.
    #[inline]
    pub fn count_traffic(&self, peer: u32, bytes: u64) {
        let (traffic, size) = (at::TRAFFIC + 2 * peer as usize, (u64::BITS - bytes.leading_zeros()) as usize);
        if self.purpose.profile {
            self.add(at::SIZES + 2 * size.min(SIZES - 1), [1, bytes]);
            if traffic < self.words().len() {
                self.add(traffic, [1, bytes]);
            }
        }
    }
}

impl Writer {
    /// Those of the tables and of the spill, for the agent to open.
    pub fn descriptors(&self) -> [RawFd; 2] {
        [self.tables.as_raw_fd(), self.spill.as_raw_fd()]
    }

    /// Says what a site's number stands for.
    pub fn define_site(&mut self, number: u32, site: &Site) {
        self.define(&Definition::Site(number, site.clone()));
    }

    /// Gives the communicator with this `context` a name.
    pub fn name_communicator(&mut self, context: u32, name: &str) {
        self.define(&Definition::Communicator(context, name.into()));
    }

    /// A definition for which there is no room leaves its number with no name.
    fn define(&mut self, definition: &Definition) {
        let (bytes, used) =
            (postcard::to_stdvec(definition).expect("it is plain data"), self.journal.get(at::DEFINED_BYTES));
        let offset = 8 * at::DEFINITIONS as u64 + used;
        if used as usize + bytes.len() <= DEFINITION_BYTES
            && std::os::unix::fs::FileExt::write_all_at(&self.tables, &bytes, offset).is_ok()
        {
            self.journal.add(at::DEFINED_BYTES, [bytes.len() as u64]);
        }
    }

    /// Adds to a tally, unless it is new and there is no room for more.
    #[inline]
    pub fn tally(&mut self, site: u32, subject: Subject, Tally { count, nanoseconds, bytes }: Tally) {
        let key = subject.to_words(site);
        if self.journal.purpose.profile
            && let Some(at) = self.tallies.get(&key).copied().or_else(|| self.open_tally(key))
        {
            self.journal.add(at, [count, nanoseconds, bytes]);
        }
    }

    #[cold]
    fn open_tally(&mut self, key: [u64; 3]) -> Option<usize> {
        let at = at::TALLIES + TALLY * Some(self.tallies.len()).filter(|&count| count < TALLIES)?;
        self.journal.set(at, key);
        self.journal.add(at::TALLY_COUNT, [1]);
        Some(*self.tallies.entry(key).or_insert(at + key.len()))
    }

    /// Adds an event of a `thread` to the timeline.
    #[inline(always)]
    pub fn push(&mut self, thread: u32, event: Event) {
        if !self.journal.purpose.timeline {
            return;
        }
        let (count, words) = (self.journal.get(at::EVENT_COUNT) as usize, event.to_words(thread));
        let place = |index: usize| at::EVENTS + index % BLOCK * EVENT;
        if let (Event::Polls { start, end, count: more, .. }, Some(last)) = (event, count.checked_sub(1).map(place))
            && self.journal.get(last + 3) == words[3]
            && start.wrapping_sub(self.journal.get(last + 1)) <= POLL_GAP
        {
            return self.journal.set(last + 1, [end, self.journal.get(last + 2) + more]);
        }
        if count % BLOCK != 0 || count == 0 || self.spill_block() {
            self.journal.set(place(count), words);
            self.journal.set(at::EVENT_COUNT, [count as u64 + 1]);
        }
    }

    /// False once the spill or its file system is full.
    #[cold]
    fn spill_block(&mut self) -> bool {
        let words = &self.journal.words()[at::EVENTS..][..BLOCK * EVENT];
        // SAFETY: only this writer changes these words.
        let block = unsafe { slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) };
        let is_spilled = block.len() <= self.room && self.spill.write_all(block).is_ok();
        self.room = if is_spilled { self.room - block.len() } else { 0 };
        if !is_spilled && self.journal.get(at::CUT) == 0 {
            self.journal.set(at::CUT, [now()]);
        }
        is_spilled
    }
}
