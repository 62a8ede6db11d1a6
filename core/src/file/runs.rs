//! The runs of the file that an access covers, worked out a bounded batch at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::View;

/// A batch stops growing at this many runs, and never has twice as many.
const ENOUGH_RUNS: usize = 1 << 16;

/// Adjacent bytes of the file.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) offset: u64,
    pub(super) len: usize,
}

impl Run {
    pub(super) fn end(self) -> u64 {
        self.offset + self.len as u64
    }
}

/// What is left of an access, in the order of its stream.
pub(super) struct Runs {
    view: Arc<View>,
    batch: VecDeque<Run>,
    batch_bytes: usize,
    /// The view's visible bytes that come after the batch.
    later: Range<usize>,
}

impl Runs {
    pub(super) fn new(view: Arc<View>, visible: Range<usize>) -> Self {
        Self { view, batch: VecDeque::new(), batch_bytes: 0, later: visible }
    }

    pub(super) fn batch(&self) -> &VecDeque<Run> {
        &self.batch
    }

    pub(super) fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// Whether any runs come after the batch.
    pub(super) fn has_more(&self) -> bool {
        !self.later.is_empty()
    }

    /// The view and its visible bytes that are left, unless some have been worked out as runs.
    pub(super) fn untouched(&mut self) -> Option<(&View, &mut Range<usize>)> {
        self.batch.is_empty().then_some((&self.view, &mut self.later))
    }

    /// Adds to the batch, up to so many `bytes`.
    pub(super) fn fill(&mut self, bytes: usize) {
        while self.has_more() && self.batch.len() < ENOUGH_RUNS && self.batch_bytes < bytes {
            let step = self.view.shortest_run.saturating_mul(ENOUGH_RUNS).min(bytes - self.batch_bytes);
            let part = self.later.start..self.later.start + step.min(self.later.len());
            (self.later.start, self.batch_bytes) = (part.end, self.batch_bytes + part.len());
            self.view.for_each_run(part, |run| match self.batch.back_mut() {
                Some(last) if last.end() == run.offset => last.len += run.len,
                _ => self.batch.push_back(run),
            });
        }
    }

    /// Takes the whole of the next batch of up to so many `bytes`, unless the access is over.
    pub(super) fn next_batch(&mut self, bytes: usize) -> Option<Vec<Run>> {
        self.fill(bytes);
        self.batch_bytes = 0;
        Some(Vec::from(std::mem::take(&mut self.batch))).filter(|batch| !batch.is_empty())
    }

    /// Gives `take` as much of the batch's runs as lies before the file's byte `end`. They are in ascending order.
    pub(super) fn take_before(&mut self, end: u64, mut take: impl FnMut(Run)) {
        let (whole, mut bytes) = (self.batch.partition_point(|run| run.end() <= end), 0);
        let mut take = |run: Run| {
            bytes += run.len;
            take(run);
        };
        self.batch.range(..whole).copied().for_each(&mut take);
        self.batch.drain(..whole);
        if let Some(cut) = self.batch.front_mut().filter(|first| first.offset < end) {
            let len = (end - cut.offset) as usize;
            take(Run { len, ..*cut });
            *cut = Run { offset: end, len: cut.len - len };
        }
        self.batch_bytes -= bytes;
    }

    /// Gives up the rest, at an error or the end of the file.
    pub(super) fn stop(&mut self) {
        (self.batch, self.batch_bytes, self.later) = (VecDeque::new(), 0, 0..0);
    }
}
