//! The agent's end of a journal. A program may have written over it, so no number in it is trusted.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::{BLOCK, DEFINITION_BYTES, Definition, EVENT, Fix, SIZES, Subject, TALLIES, TALLY, THREADS, Tally, at};
use crate::source::Site;

const BLOCK_BYTES: u64 = (8 * EVENT * BLOCK) as u64;

/// All of a journal but its events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// When the rank's run began, if it has.
    pub start: Option<u64>,
    /// When it finalized, if it has.
    pub end: Option<u64>,
    /// When its timeline ran out of room, if it has.
    pub cut: Option<u64>,
    /// Its comparisons of clocks. Only a node's first rank makes any.
    pub fixes: Vec<Fix>,
    /// The sites, with their numbers.
    pub sites: Vec<(u32, Site)>,
    /// The names of communicators by context, the latest last.
    pub names: Vec<(u32, String)>,
    /// The thread, the site and the start of each call that has not returned.
    pub under_way: Vec<(u32, u32, u64)>,
    /// Each tally, with its site.
    pub tallies: Vec<(u32, Subject, Tally)>,
    /// The messages and the bytes to each rank that has been sent any.
    pub traffic: Vec<(u32, [u64; 2])>,
    /// The same by the number of bits in a message's length.
    pub sizes: Vec<(u32, [u64; 2])>,
}

/// The files of a journal that is no longer written.
pub struct Reader {
    tables: File,
    spill: File,
}

impl Reader {
    /// Takes the files that [`Writer::descriptors`](super::Writer::descriptors) names.
    pub fn new(tables: File, spill: File) -> Self {
        Self { tables, spill }
    }

    fn bytes(&self, at: usize, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.tables.read_exact_at(&mut bytes, 8 * at as u64).map(|()| bytes)
    }

    /// So many `rows` of `N` words.
    fn rows<const N: usize>(&self, at: usize, rows: usize) -> io::Result<Vec<[u64; N]>> {
        let row = |bytes: &[u8]| std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        Ok(self.bytes(at, 8 * N * rows)?.chunks(8 * N).map(row).collect())
    }

    /// Those of so many pairs whose first word is not 0, with their numbers.
    fn counts(&self, at: usize, pairs: usize) -> io::Result<Vec<(u32, [u64; 2])>> {
        Ok((0..).zip(self.rows(at, pairs)?).filter(|(_, [count, _])| *count != 0).collect())
    }

    /// Reads the tables.
    pub fn summary(&self) -> io::Result<Summary> {
        let header = self.rows::<{ at::UNDER_WAY }>(0, 1)?[0];
        let (time, at_most) = (
            |at: usize| Some(header[at]).filter(|&time| time != 0),
            |at: usize, most: usize| header[at].min(most as u64) as usize,
        );
        let ranks = (self.tables.metadata()?.len() as usize / 8).saturating_sub(at::TRAFFIC) / 2;
        let tally = |[a, b, c, count, nanoseconds, bytes]: [u64; TALLY]| {
            Subject::from_words([a, b, c]).map(|(site, subject)| (site, subject, Tally { count, nanoseconds, bytes }))
        };
        let threads = (0..).zip(self.rows(at::UNDER_WAY, THREADS)?);
        let mut summary = Summary {
            start: time(at::START),
            end: time(at::END),
            cut: time(at::CUT),
            fixes: [at::FIXES, at::FIXES + 2]
                .into_iter()
                .filter_map(|at| Some(Fix { time: time(at)?, offset: header[at + 1] as i64 }))
                .collect(),
            under_way: threads
                .filter(|(_, [_, start])| *start != 0)
                .map(|(thread, [site, start])| (thread, site as u32, start))
                .collect(),
            tallies: self.rows(at::TALLIES, at_most(at::TALLY_COUNT, TALLIES))?.into_iter().filter_map(tally).collect(),
            traffic: self.counts(at::TRAFFIC, ranks)?,
            sizes: self.counts(at::SIZES, SIZES)?,
            ..Summary::default()
        };
        let definitions = self.bytes(at::DEFINITIONS, at_most(at::DEFINED_BYTES, DEFINITION_BYTES))?;
        let mut rest = &definitions[..];
        while let Ok((definition, after)) = postcard::take_from_bytes(rest) {
            match definition {
                Definition::Site(number, site) => summary.sites.push((number, site)),
                Definition::Communicator(context, name) => summary.names.push((context, name)),
            }
            rest = after;
        }
        Ok(summary)
    }

    /// The events in order, a block at a time, for [`Event::all_in`](super::Event::all_in).
    pub fn blocks(&self) -> impl Iterator<Item = Vec<u8>> {
        let total =
            self.rows(at::EVENT_COUNT, 1).map_or(0, |rows: Vec<[u64; 1]>| rows[0][0]).saturating_mul(8 * EVENT as u64);
        // A block is spilled just before the next is begun.
        let spilled = total.saturating_sub(1) / BLOCK_BYTES;
        let full = (0..spilled).map_while(move |index| {
            let mut block = vec![0; BLOCK_BYTES as usize];
            self.spill.read_exact_at(&mut block, index * BLOCK_BYTES).ok().map(|()| block)
        });
        full.chain(self.bytes(at::EVENTS, (total - spilled * BLOCK_BYTES) as usize).ok().filter(|it| !it.is_empty()))
    }
}
