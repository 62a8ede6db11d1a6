//! The first phase of a collective access: what a rank asks of the aggregators in one round.
//!
//! It sends one message to each aggregator in whose domains it has runs, with a *section* for each such domain:
//!
//! ```text
//! | where the domain starts | how many runs and bytes | each run's place in it, and length | for a write, the bytes |
//! ```
//!
//! The answer to a read has the bytes of all the runs, as far as the file has them.

use std::ops::Range;

use super::access::Access;
use super::domains::Domains;
use super::stream::Stream;
use crate::Result;

const WORD: usize = size_of::<u64>();

/// A section, as its aggregator reads it.
pub(super) struct Section<'a> {
    /// Where its domain starts.
    pub(super) base: u64,
    list: &'a [[u8; WORD]],
    /// The bytes of all its runs, which are its `data` if it is a writer's.
    pub(super) bytes: usize,
    pub(super) data: &'a [u8],
}

impl<'a> Section<'a> {
    /// Those of a `message`, in the order of the file.
    pub(super) fn all_in(mut message: &'a [u8], writing: bool) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let (&[base, amounts], rest) = message.as_chunks().0.split_first_chunk()?;
            let ((runs, bytes), data) = (split(amounts), &message[2 * WORD..]);
            let (data, later) = data[runs * WORD..].split_at(if writing { bytes } else { 0 });
            message = later;
            Some(Self { base: u64::from_le_bytes(base), list: &rest[..runs], bytes, data })
        })
    }

    /// Where its runs are, counted from the file's byte `origin`, which is in its domain. It has at least one.
    pub(super) fn places(&self, origin: u64) -> impl DoubleEndedIterator<Item = Range<usize>> {
        let skipped = (origin - self.base) as usize;
        self.list.iter().map(|&entry| split(entry)).map(move |(place, len)| place - skipped..place - skipped + len)
    }
}

/// Two numbers in a word. Neither is more than the bytes of a domain.
fn join(high: usize, low: usize) -> [u8; WORD] {
    ((high as u64) << 32 | low as u64).to_le_bytes()
}

fn split(word: [u8; WORD]) -> (usize, usize) {
    let word = u64::from_le_bytes(word);
    ((word >> 32) as usize, word as u32 as usize)
}

/// A section, as its sender plans it.
struct Plan {
    base: u64,
    /// Its part of the round's entries, and the bytes of those runs.
    entries: Range<usize>,
    bytes: usize,
    /// Its [`Request`], and its own place among the messages and among the answers.
    request: usize,
    place: usize,
    answer_place: usize,
}

/// The message to one aggregator.
pub(super) struct Request {
    /// A place among the aggregators.
    pub(super) aggregator: usize,
    /// Its part of [`Requests::messages`], and that of its answer in [`Requests::answers`].
    pub(super) message: Range<usize>,
    pub(super) answer: Range<usize>,
}

/// A round's requests. The next round uses their memory again.
#[derive(Default)]
pub(super) struct Requests {
    pub(super) all: Vec<Request>,
    pub(super) messages: Vec<u8>,
    pub(super) answers: Vec<u8>,
    /// In the order of the file.
    sections: Vec<Plan>,
    entries: Vec<[u8; WORD]>,
}

impl Requests {
    /// Takes the runs of the access's batch that lie before the file's byte `end`. After an error there is no request.
    pub(super) fn compose(&mut self, access: &mut Access<'_>, end: u64, domains: &Domains) -> Result<()> {
        self.cut_into_sections(access, end, domains);
        self.lay_out(domains, access.writing);
        for section in &self.sections {
            let head = [section.base.to_le_bytes(), join(section.entries.len(), section.bytes)];
            let mut room = &mut self.messages[section.place..];
            for part in [head.as_flattened(), self.entries[section.entries.clone()].as_flattened()] {
                room.split_off_mut(..part.len()).expect("the section has been laid out").copy_from_slice(part);
            }
            if access.writing {
                access.stream.take(&mut room[..section.bytes]).inspect_err(|_| self.all.clear())?;
            }
        }
        Ok(())
    }

    fn cut_into_sections(&mut self, Access { runs, .. }: &mut Access<'_>, end: u64, domains: &Domains) {
        self.sections.clear();
        self.entries.clear();
        self.entries.reserve(runs.batch().len());
        while let Some(domain) =
            runs.batch().front().filter(|run| run.offset < end).map(|run| domains.around(run.offset))
        {
            let (first, before) = (self.entries.len(), runs.batch_bytes());
            runs.take_before(domain.end.min(end), |run| {
                self.entries.push(join((run.offset - domain.start) as usize, run.len));
            });
            let (entries, bytes) = (first..self.entries.len(), before - runs.batch_bytes());
            self.sections.push(Plan { base: domain.start, entries, bytes, request: 0, place: 0, answer_place: 0 });
        }
    }

    /// Puts the sections for each aggregator side by side.
    fn lay_out(&mut self, domains: &Domains, writing: bool) {
        let mut sections: Vec<_> = self.sections.iter_mut().map(|it| (domains.owner(it.base), it)).collect();
        sections.sort_by_key(|&(owner, _)| owner);
        let (mut sent, mut wanted) = (0, 0);
        self.all.clear();
        for sections in sections.chunk_by_mut(|(owner, _), (next, _)| owner == next) {
            let (aggregator, message, answer) = (sections[0].0, sent, wanted);
            for (_, section) in sections {
                (section.request, section.place, section.answer_place) = (self.all.len(), sent, wanted);
                sent += (2 + section.entries.len()) * WORD;
                *if writing { &mut sent } else { &mut wanted } += section.bytes;
            }
            self.all.push(Request { aggregator, message: message..sent, answer: answer..wanted });
        }
        self.messages.resize(sent, 0);
        self.answers.resize(wanted, 0);
    }

    /// Gives the `stream` of a read the answers, which have these `lengths`. False if the file ends within them.
    pub(super) fn deliver(&self, lengths: &[usize], stream: &mut Stream<'_>) -> Result<bool> {
        for section in &self.sections {
            let end = self.all[section.request].answer.start + lengths[section.request];
            let len = end.saturating_sub(section.answer_place).min(section.bytes);
            stream.give(&self.answers[section.answer_place..][..len])?;
            if len < section.bytes {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
