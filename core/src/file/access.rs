//! One rank's read or write.

use std::ops::Range;

use super::runs::{Run, Runs};
use super::storage::Storage;
use super::stream::Stream;
use crate::Result;

/// Data that needs no staging goes in batches of at least this many bytes.
const BATCH: usize = 4 << 20;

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
}

impl Access<'_> {
    /// Does the rest of it alone.
    pub(super) fn perform(&mut self, storage: &Storage) -> Result<()> {
        let (mut stage, mut outcome) = (Vec::new(), Ok(true));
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
    fn read_runs(&mut self, storage: &Storage, runs: &[Run], stage: &mut Vec<u8>) -> Result<bool> {
        let (stream, gap, stage_len) = (&mut self.stream, self.sieve_gap, self.stage_len as u64);
        let is_near = |run: &Run, next: &Run| {
            (run.end()..run.end().saturating_add(gap)).contains(&next.offset)
                && run.offset / stage_len == (next.end() - 1) / stage_len
        };
        for group in runs.chunk_by(is_near) {
            let start = group[0].offset;
            let len = (group[group.len() - 1].end() - start) as usize;
            let got;
            if let Some(room) = stream.in_place().filter(|_| group.len() == 1).map(|rest| rest.elements(0..len)) {
                // SAFETY: the bytes are valid, and are this read's alone (rules 1 and 2 of buffers).
                got = storage.read(start, unsafe { std::slice::from_raw_parts_mut(room.base(), len) })?;
                stream.skip(got);
            } else {
                stage.resize(len, 0);
                got = storage.read(start, stage)?;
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
