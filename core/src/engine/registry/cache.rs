//! Which of the program's buffers stay registered between transfers, and whether each still is what was registered.
//!
//! An entry has exactly the bytes that transfers have used, not their pages' worth or their mapping's. The kernel
//! reports `madvise` before it drops the pages, so registering bytes that no transfer holds could pin pages that are on
//! their way out, with no report to follow.

use std::collections::BTreeMap;
use std::ops::Range;

use super::reuse::Reuse;
use super::watch::{Watch, page_size};
use crate::maps::{anonymous_mappings, mappings_over};

/// An adapter has a limited number of keys, for all the ranks of its node.
const MOST_ENTRIES: usize = 4096;

pub(super) struct Entry {
    pub(super) bytes: Range<usize>,
    /// The number of its registration.
    registration: usize,
    /// The mappings that held it when it was made.
    mappings: Vec<Range<usize>>,
    /// The start and length of the transfer that it was made for.
    origin: (usize, usize),
    last_use: u64,
    carried: usize,
}

/// Ranges that do not overlap, by start.
struct Ranges<T>(BTreeMap<usize, (usize, T)>);

impl<T> Ranges<T> {
    /// Those that overlap `range`, last first.
    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let before = self.0.range(..range.end).rev().map(|(&start, &(end, _))| start..end);
        before.take_while(|other| other.end > range.start)
    }

    fn take(&mut self, range: &Range<usize>) -> Option<(Range<usize>, T)> {
        let found = self.overlapping(range).next()?;
        self.0.remove(&found.start).map(|(_, value)| (found, value))
    }
}

pub(super) struct Cache {
    /// Started when the first buffer is due.
    watch: Option<&'static Watch>,
    is_refused: bool,
    entries: Ranges<Entry>,
    watched: Ranges<()>,
    /// The mapping that was last found intact, and the epoch at that time.
    confirmed: (Option<u64>, Range<usize>),
    reuse: Reuse,
    /// The bytes of all entries.
    size: usize,
    /// The registrations of entries that have ended, for the caller to release.
    pub(super) ended: Vec<usize>,
    pub(super) hits: u64,
    pub(super) invalidations: u64,
}

impl Cache {
    /// A buffer is cached `after` it has carried so many bytes.
    pub(super) fn new(after: usize) -> Self {
        Self {
            watch: None,
            is_refused: false,
            entries: Ranges(BTreeMap::new()),
            watched: Ranges(BTreeMap::new()),
            confirmed: (None, 0..0),
            reuse: Reuse::new(after),
            size: 0,
            ended: Vec::new(),
            hits: 0,
            invalidations: 0,
        }
    }

    /// The registration around these `bytes`. It may be stale until it is [confirmed](Self::confirm).
    #[inline]
    pub(super) fn find(&mut self, bytes: &Range<usize>) -> Option<usize> {
        self.read_news();
        let (_, (_, entry)) = self.entries.0.range_mut(..=bytes.start).next_back()?;
        (bytes.end <= entry.bytes.end).then(|| {
            self.hits += 1;
            (entry.last_use, entry.carried) = (self.hits, entry.carried.saturating_add(bytes.len()));
            entry.registration
        })
    }

    /// Whether a `registration` that begins at `start` still has the pages that are mapped there.
    ///
    /// It costs a system call for each mapping, but only once for all memory that was lent by the same `epoch`.
    pub(super) fn confirm(&mut self, start: usize, registration: usize, epoch: Option<u64>) -> bool {
        let is_it = |(_, entry): &&mut (usize, Entry)| entry.registration == registration;
        let Some(((_, entry), watch)) = self.entries.0.get_mut(&start).filter(is_it).zip(self.watch) else {
            return false;
        };
        let bytes = entry.bytes.clone();
        let is_intact = |mapping: &mut Range<usize>| {
            if epoch.is_some() && (epoch, &*mapping) == (self.confirmed.0, &self.confirmed.1) {
                return true;
            }
            if watch.is_intact(mapping) {
                self.confirmed = (epoch, mapping.clone());
                return true;
            }
            // The mapping may only have lost some other part.
            let page = page_size();
            *mapping = mapping.start.max(bytes.start / page * page)..mapping.end.min(bytes.end.next_multiple_of(page));
            watch.is_intact(mapping)
        };
        if !entry.mappings.iter_mut().all(is_intact) {
            self.invalidations += self.end_entries(&bytes);
        }
        // The report that was on its way a moment ago may have just been read.
        self.read_news();
        self.entries.0.contains_key(&start)
    }

    /// Counts a transfer that was not [found](Self::find). If its buffer is worth caching, this watches it, makes room
    /// within the `budget` among the entries that are `idle`, and gives the entry to register and
    /// [insert](Self::insert).
    pub(super) fn admit(
        &mut self,
        bytes: Range<usize>,
        recurs: bool,
        budget: usize,
        is_idle: impl Fn(usize) -> bool,
    ) -> Option<Entry> {
        let origin = (bytes.start, bytes.len());
        if self.is_refused || bytes.len() > budget || !self.reuse.is_due(origin.0, origin.1, recurs) {
            return None;
        }
        self.watch = self.watch.or_else(Watch::claim);
        self.is_refused = self.watch.is_none();
        let join = |all: Range<usize>, one: Range<usize>| all.start.min(one.start)..all.end.max(one.end);
        let joined = self.entries.overlapping(&bytes).fold(bytes.clone(), join);
        let bytes = if joined.len() <= budget { joined } else { bytes };
        let mappings = self.watch_over(&bytes)?;
        self.end_entries(&bytes);
        while self.size + bytes.len() > budget || self.entries.0.len() >= MOST_ENTRIES {
            self.evict(&is_idle).then_some(())?;
        }
        Some(Entry { bytes, registration: 0, mappings, origin, last_use: self.hits, carried: 0 })
    }

    pub(super) fn insert(&mut self, entry: Entry, registration: usize) {
        self.size += entry.bytes.len();
        self.entries.0.insert(entry.bytes.start, (entry.bytes.end, Entry { registration, ..entry }));
    }

    /// Ends the idle entry that was used longest ago. False if there is none.
    pub(super) fn evict(&mut self, is_idle: impl Fn(usize) -> bool) -> bool {
        let idle = self.entries.0.values().map(|(_, entry)| entry).filter(|entry| is_idle(entry.registration));
        let oldest = idle.min_by_key(|entry| entry.last_use).map(|entry| entry.bytes.clone());
        oldest.is_some_and(|bytes| self.end_entries(&bytes) > 0)
    }

    /// Watches the mappings around these `bytes`, and gives them.
    fn watch_over(&mut self, bytes: &Range<usize>) -> Option<Vec<Range<usize>>> {
        let (watch, mappings) = (self.watch?, anonymous_mappings(bytes)?);
        for mapping in &mappings {
            if !watch.is_intact(mapping) {
                // Any entry here is left from a mapping that went with no report, and would now pass for intact.
                self.invalidations += self.end_entries(mapping);
            }
            // A mapping that another library watches passes for intact too, but is refused here.
            watch.add(mapping).then_some(())?;
            while self.watched.take(mapping).is_some() {}
            self.watched.0.insert(mapping.start, (mapping.end, ()));
        }
        Some(mappings)
    }

    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.watch.is_some_and(Watch::has_news)
    }

    /// Ends the entries whose memory has changed.
    #[inline]
    pub(super) fn read_news(&mut self) {
        if let Some(watch) = self.watch.filter(|watch| watch.has_news()) {
            watch.take_news().for_each(|changed| self.forget(watch, &changed));
        }
    }

    #[cold]
    fn forget(&mut self, watch: &Watch, changed: &Range<usize>) {
        self.invalidations += self.end_entries(changed);
        // Each report slows the program down, so a mapping with no entries left is no longer watched.
        let is_unused = |mapping: &Range<usize>| self.entries.overlapping(mapping).next().is_none();
        for mapping in self.watched.overlapping(changed).filter(is_unused).collect::<Vec<_>>() {
            self.watched.0.remove(&mapping.start);
            // It may have grown since, and giving up only its old part would split it.
            mappings_over(&mapping).iter().filter(|now| is_unused(now)).for_each(|now| watch.remove(now));
        }
    }

    /// Ends the entries that overlap `range`, and counts them.
    fn end_entries(&mut self, range: &Range<usize>) -> u64 {
        let before = self.ended.len();
        while let Some((bytes, entry)) = self.entries.take(range) {
            self.size -= bytes.len();
            self.reuse.conclude(entry.origin.0, entry.origin.1, entry.carried);
            self.ended.push(entry.registration);
        }
        (self.ended.len() - before) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 1 << 20;

    /// A cache that admits at first use, and a mapping far from those that the kernel places. `None` where this machine
    /// allows no watch.
    fn set_up(slot: usize) -> Option<(Cache, usize)> {
        let start = (1 << 36) + slot * 4 * LEN;
        map(start, libc::MAP_PRIVATE);
        Some((Cache { watch: Some(Watch::start()?), ..Cache::new(0) }, start))
    }

    fn map(start: usize, sharing: i32) {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, sharing | libc::MAP_ANONYMOUS | libc::MAP_FIXED);
        // SAFETY: nothing else uses these addresses.
        assert_eq!(unsafe { libc::mmap(start as _, LEN, access, flags, -1, 0) }.addr(), start);
    }

    fn admit(cache: &mut Cache, bytes: Range<usize>, registration: usize, budget: usize) -> Option<Range<usize>> {
        let entry = cache.admit(bytes, false, budget, |registration| registration != 1)?;
        let bytes = entry.bytes.clone();
        cache.insert(entry, registration);
        Some(bytes)
    }

    #[test]
    fn a_reported_change_ends_just_the_entries_that_it_touches() {
        let Some((mut cache, start)) = set_up(0) else { return };
        let (low, high) = (start + 8..start + LEN / 2, start + LEN / 2..start + LEN);
        assert!(admit(&mut cache, low.clone(), 2, LEN).and(admit(&mut cache, high.clone(), 3, LEN)).is_some());
        // SAFETY: the memory is this test's.
        assert_eq!(unsafe { libc::madvise(high.start as _, page_size(), libc::MADV_DONTNEED) }, 0);
        assert_eq!((cache.find(&low), cache.find(&high), cache.confirm(low.start, 2, None)), (Some(2), None, true));
        map(start, libc::MAP_SHARED);
        assert_eq!((cache.find(&low), admit(&mut cache, low, 4, LEN), &cache.ended[..]), (None, None, &[3, 2][..]));
    }

    #[test]
    fn a_change_with_no_report_is_not_confirmed_even_once_the_address_is_watched_again() {
        let Some((mut cache, start)) = set_up(1) else { return };
        let parts = [0, 1, 2].map(|part| start + part * LEN / 4..start + (part + 1) * LEN / 4);
        assert!((0..2).all(|part| admit(&mut cache, parts[part].clone(), 2 + part, LEN).is_some()));
        assert!(cache.confirm(start, 2, Some(1)));
        // SAFETY: the memory is this test's.
        unsafe {
            let segment = libc::shmget(libc::IPC_PRIVATE, LEN, 0o600);
            assert_eq!(libc::shmat(segment, start as _, libc::SHM_REMAP).addr(), start);
            libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut());
        }
        assert!(!cache.confirm(start, 2, Some(2)));
        map(start, libc::MAP_PRIVATE);
        assert!(admit(&mut cache, parts[2].clone(), 4, LEN).is_some());
        assert_eq!(cache.find(&parts[1]), None);
    }

    #[test]
    fn a_mapping_that_has_grown_is_left_whole_when_it_is_no_longer_watched() {
        let Some((mut cache, start)) = set_up(3) else { return };
        assert!(admit(&mut cache, start..start + LEN, 2, LEN).is_some());
        // SAFETY: the memory is this test's, and so are the addresses after it.
        unsafe {
            assert_eq!(libc::mremap(start as _, LEN, 2 * LEN, 0).addr(), start);
            assert_eq!(libc::madvise(start as _, LEN, libc::MADV_DONTNEED), 0);
            cache.read_news();
            assert_eq!(libc::mremap(start as _, 2 * LEN, 3 * LEN, 0).addr(), start);
        }
    }

    #[test]
    fn overlapping_buffers_are_joined_and_the_oldest_idle_one_makes_room() {
        let Some((mut cache, start)) = set_up(2) else { return };
        let at = |from: usize, to: usize| start + from..start + to;
        let mut admit = |bytes, registration| admit(&mut cache, bytes, registration, 500);
        assert_eq!((admit(at(0, 100), 1), admit(at(200, 300), 2)), (Some(at(0, 100)), Some(at(200, 300))));
        assert_eq!((admit(at(250, 400), 3), admit(at(500, 600), 4)), (Some(at(200, 400)), Some(at(500, 600))));
        assert_eq!((admit(at(1000, 1200), 5), admit(at(2000, 2501), 6)), (Some(at(1000, 1200)), None));
        assert_eq!(cache.ended, [2, 3]);
    }
}
