//! Views: which bytes of the file a rank sees, and in what form.

use std::ops::Range;

use super::Representation;
use crate::{Datatype, Result, ensure, error};

/// A run of the file that holds part of an access.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) offset: u64,
    pub(super) len: usize,
    /// Where its bytes are in the access's stream.
    pub(super) at: usize,
}

impl Run {
    pub(super) fn end(self) -> u64 {
        self.offset + self.len as u64
    }
}

/// What `MPI_File_set_view` sets.
#[derive(Clone)]
pub struct View {
    /// The byte of the file where it starts.
    pub displacement: u64,
    /// The unit of offsets.
    pub etype: Datatype,
    /// The pattern that tiles the file.
    pub filetype: Datatype,
    /// The name of the data representation.
    pub representation_name: String,
    pub(super) representation: Representation,
    /// The pattern, and the bytes of a unit, as the file has them.
    tile: Datatype,
    pub(super) unit: usize,
    /// Some byte is seen twice, which only reading allows.
    pub(super) overlaps: bool,
}

impl Default for View {
    fn default() -> Self {
        let (byte, representation) = (Datatype::BYTE, Representation::Native);
        let (etype, filetype, representation_name) = (byte.clone(), byte.clone(), "native".into());
        Self {
            displacement: 0,
            etype,
            filetype,
            representation_name,
            representation,
            tile: byte,
            unit: 1,
            overlaps: false,
        }
    }
}

impl View {
    /// A view from the start of the file.
    pub fn new(etype: &Datatype, filetype: &Datatype, name: &str, representation: Representation) -> Result<Self> {
        ensure!(etype.is_committed() && filetype.is_committed(), Type, "the etype and the filetype must be committed");
        let (tile, unit) = (representation.in_file(filetype)?, representation.in_file(etype)?.size());
        ensure!(
            tile.size().is_multiple_of(unit),
            Type,
            "the filetype's {} bytes are no whole number of etypes of {unit}",
            tile.size()
        );
        let (mut last, mut is_ordered, mut overlaps) = (0..0, tile.extent() >= 0, false);
        tile.for_each_run(0..tile.size(), |offset, len| {
            is_ordered &= last.start <= offset;
            overlaps |= offset < last.end;
            last = offset..offset + len as isize;
        });
        ensure!(is_ordered, Io, "the filetype's displacements must not be negative, and must not decrease");
        let (etype, filetype) = (etype.clone(), filetype.clone());
        Ok(Self {
            displacement: 0,
            etype,
            filetype,
            representation_name: name.into(),
            representation,
            tile,
            unit: unit.max(1),
            overlaps,
        })
    }

    /// Where the `len` bytes from the etype at `position` are among the visible bytes, if a file can be that long.
    pub(super) fn locate(&self, position: u64, len: usize) -> Result<Range<usize>> {
        ensure!(len == 0 || self.tile.size() > 0, Io, "the view is empty, so nothing can be accessed through it");
        let start = u128::from(position) * self.unit as u128;
        let end = start + len as u128;
        let last_tile = (end / self.tile.size().max(1) as u128).checked_mul(self.tile.extent() as u128);
        let reach = last_tile.map(|start| {
            start + u128::from(self.displacement) + (self.tile.true_lb() + self.tile.true_extent()) as u128
        });
        let fits = reach.is_some_and(|reach| reach.max(end) <= i64::MAX as u128);
        fits.then_some(start as usize..end as usize)
            .ok_or_else(|| error!(Arg, "offset {position} is beyond the longest possible file"))
    }

    /// The runs that hold the `part` of an access that starts at the visible byte `start`.
    pub(super) fn runs(&self, start: usize, part: Range<usize>) -> Vec<Run> {
        let (mut runs, mut at) = (Vec::new(), part.start);
        self.tile.for_each_run(start + part.start..start + part.end, |offset, len| {
            runs.push(Run { offset: self.displacement + offset as u64, len, at });
            at += len;
        });
        runs
    }

    /// The bytes of the file from the first to the last of these visible ones.
    pub(super) fn extent(&self, visible: &Range<usize>) -> Range<u64> {
        let byte = |at: usize| self.runs(at, 0..1).first().map_or(self.displacement, |run| run.offset);
        if visible.is_empty() { 0..0 } else { byte(visible.start)..byte(visible.end - 1) + 1 }
    }

    /// `MPI_File_get_byte_offset`.
    pub fn byte_offset(&self, position: u64) -> Result<u64> {
        if self.tile.size() == 0 { Ok(self.displacement) } else { Ok(self.extent(&self.locate(position, 1)?).start) }
    }

    /// `MPI_File_get_type_extent`.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.representation.in_file(datatype)?.extent())
    }

    /// The first etype that starts at or after the end of a file of `len` bytes.
    pub(super) fn end(&self, len: u64) -> u64 {
        let (mut low, mut high) = (0, if self.tile.size() == 0 { 0 } else { len });
        while low < high {
            let middle = u64::midpoint(low, high);
            if self.byte_offset(middle).is_ok_and(|offset| offset < len) { low = middle + 1 } else { high = middle }
        }
        low
    }
}
