//! One rank's read or write.

use std::ops::Range;

use super::View;
use super::runs::{Run, Runs};
use super::storage::Storage;
use super::stream::Stream;
use crate::buffer::Scratch;
use crate::{Datatype, Result};

/// Data that needs no staging goes in batches of at least this many bytes.
const BATCH: usize = 4 << 20;
/// A read from the node's cache sieves at most so many bytes at a time, which then stay in the processor's.
const CACHED_SIEVE: usize = 256 << 10;

/// A read or write whose place is settled.
pub(super) struct Access<'a> {
    pub(super) stream: Stream<'a>,
    pub(super) runs: Runs,
    /// The bytes of the file that it lies within.
    pub(super) extent: Range<u64>,
    /// Each run lies after the one before.
    pub(super) is_ascending: bool,
    pub(super) writing: bool,
    /// The bytes of scattered data that are staged at a time.
    pub(super) stage_len: usize,
    /// A read takes in shorter holes, rather than make another system call. A write never touches a hole.
    pub(super) sieve_gap: u64,
    /// It reads through the node's cache, and no hint says how.
    pub(super) reads_cache: bool,
}

impl Access<'_> {
    /// Does the rest of it alone.
    pub(super) fn perform(&mut self, storage: &Storage) -> Result<()> {
        let (mut stage, mut outcome) = (Vec::new(), self.sieve_dense_view(storage).map(|()| true));
        let batch = if self.stream.in_place().is_some() { self.stage_len.max(BATCH) } else { self.stage_len };
        while matches!(outcome, Ok(true))
            && let Some(runs) = self.runs.next_batch(batch)
        {
            outcome = match self.writing {
                true => self.write_runs(storage, &runs, &mut stage).map(|()| true),
                false => self.read_runs(storage, &runs, &mut stage),
            };
        }
        self.runs.stop();
        outcome.map(drop)
    }

    /// Reads through a view whose holes are all short, with no list of runs. It leaves what the file does not have
    /// whole.
    fn sieve_dense_view(&mut self, storage: &Storage) -> Result<()> {
        let (stream, gap) = (&mut self.stream, if self.reads_cache { self.sieve_gap } else { 0 });
        let is_dense = |view: &View| view.is_ascending && (1..gap).contains(&view.longest_hole);
        let Some((view, left)) = self.runs.untouched().filter(|(view, _)| is_dense(view)) else { return Ok(()) };
        let (mut step, room) = (CACHED_SIEVE, CACHED_SIEVE.min((self.extent.end - self.extent.start) as usize));
        let mut stage = Scratch::new(room, &Datatype::BYTE)?;
        while let Some(rest) = stream.in_place().filter(|_| left.start < left.end) {
            let visible = left.start..left.end.min(left.start + step);
            let Range { start, end } = view.extent(&visible);
            let Some(extent) = stage.bytes_mut().get_mut(..(end - start) as usize) else {
                step /= 2;
                continue;
            };
            if storage.read(start, extent)? < extent.len() {
                break;
            }
            let into = rest.elements(0..visible.len());
            // SAFETY: the bytes are valid, and are this read's alone (rules 1 and 2 of buffers).
            view.sieve(visible.clone(), extent, unsafe { std::slice::from_raw_parts_mut(into.base(), into.len()) });
            stream.skip(visible.len());
            // A sparse stretch must not slow down all that follows it.
            (left.start, step) =
                (visible.end, if 2 * extent.len() <= room { CACHED_SIEVE.min(2 * step) } else { step });
        }
        Ok(())
    }

    fn write_runs(&mut self, storage: &Storage, runs: &[Run], stage: &mut Vec<u8>) -> Result<()> {
        let (stream, len) = (&mut self.stream, runs.iter().map(|run| run.len).sum());
        let mut bytes = match stream.in_place() {
            Some(rest) => {
                stream.skip(len);
                // SAFETY: the bytes are valid, and nothing writes them meanwhile (rules 1 and 2 of buffers).
                unsafe { std::slice::from_raw_parts(rest.base(), rest.len()) }
            }
            None => {
                stage.resize(len, 0);
                stream.take(stage)?;
                stage
            }
        };
        runs.iter()
            .try_for_each(|run| storage.write(run.offset, bytes.split_off(..run.len).expect("the runs were counted")))
    }

    /// False if the file ends before they do.
    fn read_runs(&mut self, storage: &Storage, mut runs: &[Run], stage: &mut Vec<u8>) -> Result<bool> {
        let (stream, gap) = (&mut self.stream, self.sieve_gap);
        let stage_len = if self.reads_cache { self.stage_len.min(CACHED_SIEVE) } else { self.stage_len } as u64;
        while let Some(&Run { offset: start, .. }) = runs.first() {
            let is_near = |pair: &[Run]| {
                (pair[0].end()..pair[0].end().saturating_add(gap)).contains(&pair[1].offset)
                    && pair[1].end() - start <= stage_len
            };
            let count = 1 + runs.windows(2).take_while(|pair| is_near(pair)).count();
            let group = runs.split_off(..count).expect("they were counted");
            let len = (group[group.len() - 1].end() - start) as usize;
            let got;
            if let Some(room) = stream.in_place().filter(|_| group.len() == 1).map(|rest| rest.elements(0..len)) {
                // SAFETY: the bytes are valid, and are this read's alone (rules 1 and 2 of buffers).
                got = storage.read(start, unsafe { std::slice::from_raw_parts_mut(room.base(), len) })?;
                stream.skip(got);
            } else {
                stage.resize(len.max(stage.len()), 0);
                got = storage.read(start, &mut stage[..len])?;
                for run in group {
                    let at = got.min((run.offset - start) as usize);
                    stream.give(&stage[at..got.min(at + run.len)])?;
                }
            }
            if got < len {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
