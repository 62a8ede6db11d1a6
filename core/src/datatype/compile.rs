//! Turns a constructor's arguments into a shape and a layout.
//!
//! Each type is compiled from the finished results for the types that it is made of, so nothing here recurses.

use super::layout::{Builder, Layout};
use super::predefined::{Family, Form};
use super::shape::{Elements, Shape};
use super::{Contents, Datatype, Distributed, Distribution, Order, Predefined};
use crate::{Result, ensure, error};

/// A type map under construction. Operations give `None` on overflow.
pub(super) struct Map {
    pub(super) shape: Shape,
    pub(super) layout: Layout,
}

impl Map {
    #[inline(always)]
    fn of(datatype: &Datatype) -> Self {
        Self { shape: *datatype.shape(), layout: datatype.layout().clone() }
    }

    #[inline(always)]
    fn repeat(&self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        let shape = self.shape.repeat(offset, count, stride)?;
        Some(Self { shape, layout: self.layout.repeat(offset, count, stride) })
    }

    /// `count` copies that lie one extent apart.
    #[inline(always)]
    fn block(&self, offset: isize, count: usize) -> Option<Self> {
        self.repeat(offset, count, self.shape.extent())
    }

    /// So many extents, in bytes.
    fn extents(&self, count: impl TryInto<isize>) -> Option<isize> {
        self.shape.extent().checked_mul(count.try_into().ok()?)
    }

    #[inline(always)]
    fn resize(self, lb: isize, extent: isize) -> Option<Self> {
        Some(Self { shape: self.shape.resize(lb, extent)?, ..self })
    }

    fn vector(&self, count: usize, length: usize, stride: isize) -> Option<Self> {
        let block = self.block(0, length)?;
        Self { layout: block.layout.flattened(), ..block }.repeat(0, count, stride)
    }

    fn join(blocks: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let (mut shape, mut layout) = (Shape::EMPTY, Builder::default());
        for block in blocks {
            let block = block?;
            shape = shape.then(&block.shape)?;
            layout.push(block.layout);
        }
        Some(Self { shape, layout: layout.finish() })
    }

    /// Blocks whose displacements count `unit` bytes each.
    fn indexed(&self, lengths: impl Iterator<Item = usize>, displacements: &[isize], unit: isize) -> Option<Self> {
        Self::join(lengths.zip(displacements).map(|(length, at)| self.block(at.checked_mul(unit)?, length)))
    }

    /// One process's share of a row of `size` elements that is dealt out in turn, `block` at a time.
    fn dealt(&self, size: usize, block: usize, processes: usize, process: usize) -> Option<Self> {
        let (blocks, rest) = (size / block, size % block);
        let whole = blocks / processes + usize::from(process < blocks % processes);
        let mut share = Vec::new();
        if whole > 0 {
            let stride = if whole > 1 { self.extents(block * processes)? } else { 0 };
            share.push(self.vector(whole, block, stride)?.repeat(self.extents(block * process)?, 1, 0));
        }
        if process == blocks % processes {
            share.push(self.block(self.extents(size - rest)?, rest));
        }
        Self::join(share)?.resize(0, self.extents(size)?)
    }
}

/// The layout of a predefined type.
pub(super) fn predefined(named: Predefined) -> Layout {
    let shape = &super::shape::PREDEFINED[named as usize];
    let Form::Pair(value, _) = named.form() else { return Layout::run(0, shape.tally.bytes) };
    let value = Datatype::predefined(value).size();
    let index = shape.tally.bytes - value;
    let mut pair = Builder::default();
    pair.push(Layout::run(0, value));
    pair.push(Layout::run(shape.true_ub - index as isize, index));
    pair.finish()
}

pub(super) fn compile(contents: &Contents) -> Result<Map> {
    use std::iter::repeat;
    let named = |named| Some(Map::of(&Datatype::predefined(named)));
    let map = match contents {
        Contents::Named(name) => named(*name),
        Contents::Dup { old } => Some(Map::of(old)),
        Contents::Contiguous { count, old } => Map::of(old).block(0, *count),
        Contents::Vector { count, length, stride, old } => {
            let old = Map::of(old);
            old.extents(if *count > 1 { *stride } else { 0 }).and_then(|stride| old.vector(*count, *length, stride))
        }
        Contents::Hvector { count, length, stride, old } => Map::of(old).vector(*count, *length, *stride),
        Contents::Indexed { lengths, displacements, old } | Contents::Hindexed { lengths, displacements, old } => {
            same_length(&[lengths.len(), displacements.len()])?;
            let unit = if matches!(contents, Contents::Indexed { .. }) { old.extent() } else { 1 };
            Map::of(old).indexed(lengths.iter().copied(), displacements, unit)
        }
        Contents::IndexedBlock { length, displacements, old } => {
            Map::of(old).indexed(repeat(*length), displacements, old.extent())
        }
        Contents::HindexedBlock { length, displacements, old } => {
            Map::of(old).indexed(repeat(*length), displacements, 1)
        }
        Contents::Struct { lengths, displacements, types } => {
            same_length(&[lengths.len(), displacements.len(), types.len()])?;
            Map::join((0..types.len()).map(|i| Map::of(&types[i]).block(displacements[i], lengths[i])))
        }
        Contents::Subarray { sizes, subsizes, starts, order, old } => subarray(sizes, subsizes, starts, *order, old)?,
        Contents::Darray { size, rank, dimensions, order, old } => darray(*size, *rank, dimensions, *order, old)?,
        Contents::Resized { lb, extent, old } => Map::of(old).resize(*lb, *extent),
        Contents::F90Real { precision, range } => named(Predefined::selected_real(*precision, *range)?.0),
        Contents::F90Complex { precision, range } => named(Predefined::selected_real(*precision, *range)?.1),
        Contents::F90Integer { range } => named(Predefined::selected_integer(*range)?),
        Contents::ValueIndex { value, index } => value_index(*value, *index)?,
    };
    let finish = |map: Map| {
        let layout = map.layout.flattened();
        Some(Map { shape: map.shape.finish(layout.is_run())?, layout })
    };
    map.and_then(finish).ok_or_else(|| error!(Arg, "the size or the bounds of the datatype do not fit 63 bits"))
}

fn same_length(lengths: &[usize]) -> Result<()> {
    ensure!(lengths.iter().all(|&length| length == lengths[0]), Arg, "the lists differ in length: {lengths:?}");
    Ok(())
}

/// The dimensions of an array, from the one whose index varies fastest.
fn inside_out(dimensions: usize, order: Order) -> Result<impl Iterator<Item = usize>> {
    ensure!(dimensions > 0, Dims, "an array needs at least one dimension");
    Ok((0..dimensions).map(move |step| if order == Order::C { dimensions - 1 - step } else { step }))
}

fn subarray(
    sizes: &[usize],
    subsizes: &[usize],
    starts: &[usize],
    order: Order,
    old: &Datatype,
) -> Result<Option<Map>> {
    same_length(&[sizes.len(), subsizes.len(), starts.len()])?;
    for (d, ((size, subsize), start)) in sizes.iter().zip(subsizes).zip(starts).enumerate() {
        let fits = subsize <= size && *start <= size - subsize;
        ensure!(fits, Arg, "dimension {d} has {size} elements, too few for {subsize} starting at {start}");
    }
    let dimensions = inside_out(sizes.len(), order)?;
    // Programs make these by the thousand, so the shape is worked out once and not for each dimension.
    let build = || {
        let (mut layout, mut stride, mut first, mut last, mut count) =
            (old.layout().clone(), old.extent(), 0, 0, 1usize);
        for d in dimensions {
            let bytes = |elements: usize| stride.checked_mul(elements.try_into().ok()?);
            let start = bytes(starts[d])?;
            first = start.checked_add(first)?;
            last = bytes(starts[d] + subsizes[d].saturating_sub(1))?.checked_add(last)?;
            count = count.checked_mul(subsizes[d]).filter(|count| count.checked_mul(old.size()).is_some())?;
            (layout, stride) = (layout.repeat(start, subsizes[d], stride).flattened(), bytes(sizes[d])?);
        }
        Some(Map { shape: old.shape().spread(first, count, last)?.resize(0, stride)?, layout })
    };
    Ok(build())
}

fn darray(size: usize, rank: usize, dimensions: &[Distributed], order: Order, old: &Datatype) -> Result<Option<Map>> {
    ensure!(rank < size, Rank, "rank {rank} is not among {size} processes");
    let grid = dimensions.iter().fold(1, |grid: usize, dimension| grid.saturating_mul(dimension.processes));
    ensure!(grid == size, Arg, "the process grid has {grid} places for {size} processes");
    // The grid is in row-major order whatever the array's.
    let (mut below, mut shares) = (size, Vec::new());
    for (d, &Distributed { size, distribution, block, processes }) in dimensions.iter().enumerate() {
        let block = match distribution {
            Distribution::Cyclic => block.unwrap_or(1),
            Distribution::Block => block.unwrap_or(size.div_ceil(processes).max(1)),
            Distribution::None => size.div_ceil(processes).max(1),
        };
        ensure!(block > 0, Arg, "dimension {d} is distributed in blocks of no elements");
        let covered = distribution == Distribution::Cyclic || block.saturating_mul(processes) >= size;
        ensure!(covered, Arg, "{processes} blocks of {block} do not cover the {size} elements of dimension {d}");
        below /= processes;
        shares.push((block, rank / below % processes));
    }
    Ok(inside_out(dimensions.len(), order)?.try_fold(Map::of(old), |element, d| {
        element.dealt(dimensions[d].size, shares[d].0, dimensions[d].processes, shares[d].1)
    }))
}

fn value_index(value: Predefined, index: Predefined) -> Result<Option<Map>> {
    let family = |named: Predefined| named.scalar().map(|scalar| scalar.family);
    let ordered = matches!(family(value), Some(Family::Integer | Family::Real));
    ensure!(
        ordered && family(index) == Some(Family::Integer),
        Type,
        "{} and {} form no pair",
        value.name(),
        index.name()
    );
    let [first, second] = [value, index].map(|named| Map::of(&Datatype::predefined(named)));
    let second = second.block(first.layout.size.next_multiple_of(second.shape.align) as isize, 1);
    let pair = Map::join([Some(first), second]);
    Ok(pair.map(|pair| Map { shape: Shape { elements: Elements::Pairs(value, index), ..pair.shape }, ..pair }))
}
