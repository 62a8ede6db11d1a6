//! The memory that is attached to a dynamic window.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::{Datatype, Result, ensure, error};

#[derive(Default)]
pub(super) struct Attached {
    /// The end of each piece by its start. They do not overlap.
    pieces: BTreeMap<usize, usize>,
    /// Where no bytes were attached. These can be detached too, and may lie inside a piece.
    empty: BTreeSet<usize>,
}

impl Attached {
    pub(super) fn attach(&mut self, start: usize, len: usize) -> Result<()> {
        if len == 0 {
            self.empty.insert(start);
            return Ok(());
        }
        let overlaps = self.pieces.range(..start + len).next_back().is_some_and(|(_, &end)| end > start);
        ensure!(!overlaps, RmaAttach, "the memory overlaps some that is attached already");
        self.pieces.insert(start, start + len);
        Ok(())
    }

    pub(super) fn detach(&mut self, start: usize) -> Result<()> {
        let was_attached = self.pieces.remove(&start).is_some() || self.empty.remove(&start);
        ensure!(was_attached, Arg, "no memory is attached at {start:#x}");
        Ok(())
    }

    /// Fails unless all the data of `count` elements at `base` is attached. The gaps of their type need not be.
    pub(super) fn check(&self, base: usize, count: usize, datatype: &Datatype) -> Result<()> {
        let data = datatype.footprint(count).unwrap_or(isize::MIN..isize::MAX);
        let mut missing = None;
        if !self.covers(base.wrapping_add_signed(data.start)..base.wrapping_add_signed(data.end)) {
            datatype.for_each_run(0..count * datatype.size(), |offset, len| {
                let start = base.wrapping_add_signed(offset);
                if missing.is_none() && !self.covers(start..start.wrapping_add(len)) {
                    missing = Some(start..start.wrapping_add(len));
                }
            });
        }
        missing.map_or(Ok(()), |Range { start, end }| Err(error!(RmaRange, "{start:#x}..{end:#x} is not attached")))
    }

    /// Whether the `bytes` are in one piece, or in several that touch.
    fn covers(&self, bytes: Range<usize>) -> bool {
        let first = self.pieces.range(..=bytes.start).next_back().map(|(_, &end)| end);
        let mut ends =
            std::iter::successors(first.filter(|&end| end > bytes.start), |end| self.pieces.get(end).copied());
        !bytes.is_empty() && ends.any(|end| end >= bytes.end)
    }
}
