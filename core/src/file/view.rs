//! Views: which bytes of the file a rank sees, and in what form.

use std::ops::Range;

use super::Representation;
use super::runs::Run;
use crate::{Datatype, Result, ensure, error};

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
    /// Each run lies after the one before, also from one tile to the next.
    pub(super) is_ascending: bool,
    /// No whole run has fewer bytes.
    pub(super) shortest_run: usize,
    /// If it is ascending, no hole has more.
    pub(super) longest_hole: u64,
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
            is_ascending: true,
            shortest_run: 1,
            longest_hole: 0,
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
        let (mut shortest_run, mut longest_hole) = (usize::MAX, tile.extent() - tile.true_extent());
        tile.for_each_run(0..tile.size(), |offset, len| {
            shortest_run = shortest_run.min(len);
            longest_hole = longest_hole.max(if last.is_empty() { 0 } else { offset - last.end });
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
            is_ascending: !overlaps && tile.true_extent() <= tile.extent(),
            shortest_run,
            longest_hole: longest_hole.max(0) as u64,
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

    /// Visits the runs that hold these `visible` bytes.
    pub(super) fn for_each_run(&self, visible: Range<usize>, mut visit: impl FnMut(Run)) {
        self.tile.for_each_run(visible, |offset, len| visit(Run { offset: self.displacement + offset as u64, len }));
    }

    /// Copies these `visible` bytes of an ascending view out of their `extent`, as it was read from the file.
    pub(super) fn sieve(&self, visible: Range<usize>, extent: &[u8], into: &mut [u8]) {
        let Range { start, end } = self.extent(&visible);
        assert!(self.is_ascending && !visible.is_empty() && visible.len() == into.len());
        assert!(end - start == extent.len() as u64);
        let base = extent.as_ptr().cast_mut().wrapping_sub((start - self.displacement) as usize);
        // SAFETY: the runs ascend, so all lie inside the extent, which is only read.
        unsafe { self.tile.transfer::<true>(base, visible, into.as_mut_ptr()) };
    }

    /// Where a visible byte is in the file.
    fn byte(&self, visible: usize) -> u64 {
        let mut offset = self.displacement;
        self.for_each_run(visible..visible + 1, |run| offset = run.offset);
        offset
    }

    /// Bytes of the file that hold all these `visible` ones.
    pub(super) fn extent(&self, visible: &Range<usize>) -> Range<u64> {
        let tile_start = |byte: usize| self.byte(byte - byte % self.tile.size());
        match visible {
            _ if visible.is_empty() => 0..0,
            Range { start, end } if self.is_ascending => self.byte(*start)..self.byte(end - 1) + 1,
            Range { start, end } => tile_start(*start)..tile_start(end - 1) + self.tile.true_extent() as u64,
        }
    }

    /// `MPI_File_get_byte_offset`.
    pub fn byte_offset(&self, position: u64) -> Result<u64> {
        if self.tile.size() == 0 { Ok(self.displacement) } else { Ok(self.byte(self.locate(position, 1)?.start)) }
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
