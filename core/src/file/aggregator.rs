//! The second phase of a collective access: an aggregator reads or writes its domains of the file for all ranks.
//!
//! Its buffer has a slot for each of a few domains, and a domain stays there until the round ends or another needs the
//! slot. It writes only the bytes that it was sent, so the holes of the views are never touched.

use std::collections::BTreeMap;
use std::ops::Range;

use super::domains::Domains;
use super::requests::Section;
use super::storage::Storage;
use crate::Result;

/// Reads are widened to multiples of this, so that one serves the neighbouring ranks too.
const READ_GRAIN: usize = 64 << 10;

/// A bit for each byte of a domain.
#[derive(Default)]
struct Coverage(Vec<u64>);

impl Coverage {
    fn add(&mut self, bytes: Range<usize>) {
        for word in bytes.start / 64..bytes.end.div_ceil(64) {
            let (low, high) = (bytes.start.saturating_sub(64 * word), (bytes.end - 64 * word).min(64));
            self.0[word] |= u64::MAX >> (64 - (high - low)) << low;
        }
    }

    /// The first byte `from` some place on that `is_covered`, or is not.
    fn find(&self, from: usize, is_covered: bool) -> Option<usize> {
        self.0.iter().enumerate().skip(from / 64).find_map(|(word, &bits)| {
            let bits = if is_covered { bits } else { !bits } & u64::MAX << from.saturating_sub(64 * word);
            (bits != 0).then(|| 64 * word + bits.trailing_zeros() as usize)
        })
    }

    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let run_from =
            |from| self.find(from, true).map(|start| start..self.find(start, false).unwrap_or(64 * self.0.len()));
        std::iter::successors(run_from(0), move |run| run_from(run.end))
    }
}

/// The part of a domain that a round concerns.
#[derive(Default)]
struct Slot {
    /// The bytes of the file that it holds, if any.
    held: Range<u64>,
    bytes: Vec<u8>,
    /// What writers have filled.
    covered: Coverage,
    /// What has been read for readers, and how much of the part the file has.
    loaded: Option<Range<usize>>,
    available: usize,
}

impl Slot {
    fn hold(&mut self, part: Range<u64>) {
        let len = (part.end - part.start) as usize;
        (self.held, self.loaded, self.available) = (part, None, len);
        self.bytes.resize(len, 0);
    }

    /// Takes in a writer's section.
    fn fill(&mut self, section: &Section<'_>) {
        let mut data = section.data;
        self.covered.0.resize(self.bytes.len().div_ceil(64), 0);
        for place in section.places(self.held.start) {
            self.bytes[place.clone()]
                .copy_from_slice(data.split_off(..place.len()).expect("it has the bytes that it lists"));
            self.covered.add(place);
        }
    }

    /// Writes what has been filled, and then holds nothing.
    fn empty(&mut self, storage: &Storage) -> Result<()> {
        let written =
            self.covered.runs().try_for_each(|run| storage.write(self.held.start + run.start as u64, &self.bytes[run]));
        self.covered.0.clear();
        self.held = 0..0;
        written
    }

    /// Adds to an `answer` what the file has of a reader's section. False if that is not all of it.
    fn answer(&mut self, storage: &Storage, section: &Section<'_>, answer: &mut Vec<u8>) -> Result<bool> {
        let origin = self.held.start;
        let places = || section.places(origin);
        let (start, end) =
            (places().next().expect("it has runs").start, places().next_back().expect("it has runs").end);
        self.load(storage, start - start % READ_GRAIN..end.next_multiple_of(READ_GRAIN).min(self.bytes.len()))?;
        answer.reserve(section.bytes);
        for place in places() {
            answer.extend_from_slice(&self.bytes[place.start.min(self.available)..place.end.min(self.available)]);
        }
        Ok(end <= self.available)
    }

    /// Widens what has been read to take in these `bytes`.
    fn load(&mut self, storage: &Storage, bytes: Range<usize>) -> Result<()> {
        let old = self.loaded.clone().unwrap_or(bytes.start..bytes.start);
        let new = old.start.min(bytes.start)..old.end.max(bytes.end);
        for part in [new.start..old.start, old.end..new.end] {
            let got = storage.read(self.held.start + part.start as u64, &mut self.bytes[part.clone()])?;
            if got < part.len() {
                self.available = self.available.min(part.start + got);
            }
        }
        self.loaded = Some(new);
        Ok(())
    }
}

pub(super) struct Aggregator<'a> {
    storage: &'a Storage,
    domains: &'a Domains,
    /// The bytes of the file that all runs of the round lie within.
    window: Range<u64>,
    /// Those that have been used, by their numbers.
    slots: BTreeMap<u64, Slot>,
}

impl<'a> Aggregator<'a> {
    pub(super) fn new(storage: &'a Storage, domains: &'a Domains) -> Self {
        Self { storage, domains, window: 0..0, slots: BTreeMap::new() }
    }

    pub(super) fn begin_round(&mut self, window: Range<u64>) {
        self.window = window;
    }

    /// The slot that holds the domain of a `section`.
    fn slot_for(&mut self, section: &Section<'_>) -> Result<&mut Slot> {
        let domain = self.domains.around(section.base);
        let part = domain.start.max(self.window.start)..domain.end.min(self.window.end);
        let slot = self.slots.entry(self.domains.slot(section.base)).or_default();
        if slot.held != part {
            slot.empty(self.storage)?;
            slot.hold(part);
        }
        Ok(slot)
    }

    /// Takes in a writer's message.
    pub(super) fn take(&mut self, message: &[u8]) -> Result<()> {
        Section::all_in(message, true).try_for_each(|section| self.slot_for(&section).map(|slot| slot.fill(&section)))
    }

    /// Fills an empty `answer` for a reader's message, up to the end of the file or the first error.
    pub(super) fn answer(&mut self, message: &[u8], answer: &mut Vec<u8>) -> Result<()> {
        let storage = self.storage;
        for section in Section::all_in(message, false) {
            if !self.slot_for(&section)?.answer(storage, &section, answer)? {
                break;
            }
        }
        Ok(())
    }

    /// Writes all that it has taken in.
    pub(super) fn end_round(&mut self) -> Result<()> {
        self.slots.values_mut().map(|slot| slot.empty(self.storage)).fold(Ok(()), Result::and)
    }
}
