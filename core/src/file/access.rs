//! One rank's read or write.

use std::ops::Range;
use std::sync::Arc;

use super::representation::Stream;
use super::storage::Storage;
use super::view::{Run, View};
use crate::{Buffer, Result};

/// Bytes of scattered data staged at a time.
const STAGE: usize = 4 << 20;
/// A read takes in holes up to this long, rather than make another system call. A write never touches a hole.
const SIEVE_GAP: u64 = 8 << 10;

/// A read or write whose place is settled.
pub(super) struct Access {
    pub(super) view: Arc<View>,
    pub(super) stream: Stream,
    /// Its place among the view's visible bytes.
    pub(super) visible: Range<usize>,
    pub(super) writing: bool,
}

impl Access {
    /// Does it alone, and gives the bytes of the stream moved.
    pub(super) fn perform(&self, storage: &Storage, atomic: bool) -> Result<usize> {
        if atomic && !self.visible.is_empty() {
            return storage.exclusively(self.view.extent(&self.visible), self.writing, || self.perform(storage, false));
        }
        let (bytes, mut stage) = (self.stream.bytes(), Vec::new());
        for start in (0..bytes.len()).step_by(STAGE) {
            let runs = self.view.runs(self.visible.start, start..bytes.len().min(start + STAGE));
            if self.writing {
                write_runs(storage, bytes, &runs, &mut stage)?;
            } else if let Some(end) = read_runs(storage, bytes, &runs, &mut stage)? {
                return Ok(end);
            }
        }
        Ok(bytes.len())
    }
}

fn write_runs(storage: &Storage, bytes: &Buffer, runs: &[Run], stage: &mut Vec<u8>) -> Result<()> {
    runs.iter().try_for_each(|run| match bytes.contiguous().map(|span| span.part(run.at, run.len)) {
        // SAFETY: a buffer's bytes are readable, and nobody writes them meanwhile.
        Some(span) => storage.write(run.offset, unsafe { std::slice::from_raw_parts(span.start(), span.len()) }),
        None => {
            stage.resize(run.len, 0);
            bytes.pack(run.at, stage);
            storage.write(run.offset, stage)
        }
    })
}

/// Gives the place in the stream where the file ends, if it does.
fn read_runs(storage: &Storage, bytes: &Buffer, runs: &[Run], stage: &mut Vec<u8>) -> Result<Option<usize>> {
    let is_near = |run: &Run, next: &Run| {
        (run.end()..run.end() + SIEVE_GAP).contains(&next.offset)
            && run.offset / STAGE as u64 == next.end() / STAGE as u64
    };
    for group in runs.chunk_by(is_near) {
        let (first, last) = (group[0], group[group.len() - 1]);
        let got = match (group, bytes.contiguous()) {
            ([run], Some(span)) => {
                let span = span.part(run.at, run.len);
                // SAFETY: a buffer that is read into is writable, and ours alone.
                storage.read(run.offset, unsafe { std::slice::from_raw_parts_mut(span.start(), span.len()) })?
            }
            _ => {
                stage.resize((last.end() - first.offset) as usize, 0);
                let got = storage.read(first.offset, stage)?;
                for run in group {
                    let start = got.min((run.offset - first.offset) as usize);
                    bytes.unpack(run.at, &stage[start..got.min(start + run.len)]);
                }
                got
            }
        };
        if let Some(end) = cut_at(group, first.offset + got as u64) {
            return Ok(Some(end));
        }
    }
    Ok(None)
}

/// The first place in the stream that lies at or after the `end` of the file.
pub(super) fn cut_at(runs: &[Run], end: u64) -> Option<usize> {
    runs.iter().filter(|run| run.end() > end).map(|run| run.at + end.saturating_sub(run.offset) as usize).min()
}
