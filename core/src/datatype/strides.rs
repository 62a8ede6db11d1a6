//! A type's bytes as few strided blocks, for a copy engine that takes rows and planes but is slow to start.

use std::ops::Range;

use ferrule_gpu::{Extent, Side};

use super::Datatype;
use super::layout::{Layout, Node};
use super::walk::{Visitor, step};

/// Some bytes of a type. The address of each side is an offset, which may wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub(crate) extent: Extent,
    /// Where they are, from the elements' base.
    pub(crate) data: Side,
    /// Where they are when packed, from the first byte that was asked for.
    pub(crate) packed: Side,
}

impl Strided {
    fn rows(at: isize, packed_at: usize, width: usize, rows: usize, pitches: [usize; 2]) -> Self {
        let side = |address, pitch: usize| Side { address, pitch, plane_pitch: pitch.wrapping_mul(rows) };
        let (data, packed) = (side(at.cast_unsigned(), pitches[0]), side(packed_at, pitches[1]));
        Self { extent: Extent { width, rows, planes: 1 }, data, packed }
    }

    /// One run.
    pub(crate) fn run(at: isize, packed_at: usize, len: usize) -> Self {
        Self::rows(at, packed_at, len, 1, [len; 2])
    }

    /// The same with a run that follows it when packed, if that lengthens its only row or is its next.
    fn with(self, at: isize, len: usize) -> Option<Self> {
        let (Extent { width, rows, planes }, first) = (self.extent, self.data.address.cast_signed());
        let distance = usize::try_from(at.checked_sub(first)?).ok()?;
        let pitch = if rows == 1 { distance } else { self.data.pitch };
        match rows {
            _ if planes > 1 || self.packed.pitch != width => None,
            1 if distance == width => Some(Self::run(first, self.packed.address, width + len)),
            _ if len == width && pitch > width && pitch.checked_mul(rows) == Some(distance) => {
                Some(Self::rows(first, self.packed.address, width, rows + 1, [pitch, width]))
            }
            _ => None,
        }
    }
}

#[derive(Default)]
struct Collector {
    blocks: Vec<Strided>,
    /// The packed bytes so far.
    done: usize,
}

impl Visitor for Collector {
    fn run(&mut self, at: isize, len: usize) {
        match self.blocks.last_mut().and_then(|last| Some((last.with(at, len)?, last))) {
            Some((longer, last)) => *last = longer,
            None => self.blocks.push(Strided::run(at, self.done, len)),
        }
        self.done += len;
    }

    fn copies(&mut self, at: isize, count: usize, stride: isize, body: &Layout) {
        let (pitch, first) = (usize::try_from(stride).unwrap_or(0), at.wrapping_add(body.offset));
        match body.node {
            _ if count == 0 => return,
            Node::Run if pitch == body.size => return self.run(first, count * body.size),
            // A box of an array: each copy is a plane.
            Node::Loop { count: rows, stride: inner @ 1.., body: ref row }
                if count > 1 && row.is_run() && is_plane(pitch, rows, inner.cast_unsigned(), row.size) =>
            {
                let pitches = [inner.cast_unsigned(), row.size];
                let mut block = Strided::rows(first.wrapping_add(row.offset), self.done, row.size, rows, pitches);
                (block.extent.planes, block.data.plane_pitch) = (count, pitch);
                self.blocks.push(block);
            }
            // A vector, or an array of records: each run of the body is a column.
            _ if count > body.runs && longest_run(body) <= pitch => {
                let mut packed_at = self.done;
                body.visit_all(at, &mut |at, len| {
                    self.blocks.push(Strided::rows(at, packed_at, len, count, [pitch, body.size]));
                    packed_at += len;
                });
            }
            _ => return (0..count).for_each(|index| body.visit_all(step(at, index, stride), self)),
        }
        self.done += count * body.size;
    }
}

/// Whether so many `rows` of a `width`, at a `pitch`, can be a plane that repeats at the `plane_pitch`.
fn is_plane(plane_pitch: usize, rows: usize, pitch: usize, width: usize) -> bool {
    width <= pitch && plane_pitch.is_multiple_of(pitch) && plane_pitch / pitch >= rows
}

fn longest_run(layout: &Layout) -> usize {
    let mut longest = 0;
    layout.visit_all(0, &mut |_, len: usize| longest = longest.max(len));
    longest
}

impl Datatype {
    /// The blocks that hold these packed `bytes` of a row of elements.
    pub(crate) fn strided(&self, bytes: Range<usize>) -> Vec<Strided> {
        let mut collector = Collector::default();
        if !bytes.is_empty() {
            self.layout().visit_copies(0, self.extent(), bytes, &mut collector);
        }
        collector.blocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::datatype::{Contents, Order, Predefined};

    const INT: Datatype = Datatype::predefined(Predefined::Int);

    /// How many blocks some bytes of a type take, once they are seen to be the right ones in a form that copies take.
    fn blocks(datatype: &Datatype, bytes: Range<usize>) -> usize {
        let (mut expected, mut found, blocks) = (Vec::new(), vec![None; bytes.len()], datatype.strided(bytes.clone()));
        datatype.for_each_run(bytes, |at, len| expected.extend((at..at + len as isize).map(Some)));
        for &Strided { extent: Extent { width, rows, planes }, data, packed } in &blocks {
            assert!([data, packed].iter().all(|side| is_plane(side.plane_pitch, rows, side.pitch, width)));
            for index in 0..planes * rows * width {
                let (plane, row, byte) = (index / width / rows, index / width % rows, index % width);
                let at = |side: Side| side.address.wrapping_add(plane * side.plane_pitch + row * side.pitch + byte);
                assert_eq!(found[at(packed)].replace(at(data).cast_signed()), None);
            }
        }
        assert_eq!(found, expected);
        blocks.len()
    }

    fn vector(count: usize, length: usize, stride: isize, old: Datatype) -> Datatype {
        Datatype::new(Contents::Hvector { count, length, stride, old }).unwrap()
    }

    #[test]
    fn regular_types_take_few_blocks() {
        assert_eq!(blocks(&INT, 3..4001), 1);
        assert_eq!(blocks(&vector(1000, 2, 40, INT), 0..8000), 1);
        assert_eq!(blocks(&vector(1000, 2, 40, INT), 3..7999), 3);
        let (sizes, subsizes, starts) = (vec![50, 60, 70], vec![40, 30, 2], vec![1, 2, 3]);
        let face = Datatype::new(Contents::Subarray { sizes, subsizes, starts, order: Order::C, old: INT }).unwrap();
        assert_eq!(blocks(&face, 0..face.size()), 1);
        let fields = Contents::Struct { lengths: vec![1, 3], displacements: vec![0, 12], types: vec![INT; 2] };
        assert_eq!(blocks(&Datatype::new(fields).unwrap(), 0..16_000), 2);
        let listed = Contents::IndexedBlock { length: 1, displacements: vec![9, 0, 2, 4, 6, 11, 14, 17], old: INT };
        assert_eq!(blocks(&Datatype::new(listed).unwrap(), 0..32), 3);
    }

    #[test]
    fn any_part_of_any_nest_of_vectors_is_covered_once() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..3000 {
            let mut datatype = INT;
            for _ in 0..random.usize(1..4) {
                let stride = datatype.extent() * random.isize(-2..5) + 4 * random.isize(0..2);
                let count = if datatype.size() < 100 { random.usize(1..24) } else { random.usize(1..4) };
                datatype = vector(count, random.usize(1..3), stride, datatype);
            }
            let end = random.usize(0..=3 * datatype.size());
            blocks(&datatype, random.usize(0..=end)..end);
        }
    }
}
