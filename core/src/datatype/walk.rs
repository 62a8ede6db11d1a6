//! Walks any range of a layout's packed bytes, with no state kept between calls.
//!
//! Only the two ends of the range are cut up. What lies between goes to the visitor in whole loops and lists.

use std::ops::Range;

use super::layout::{Layout, Node, Runs};

/// Receives the runs of a walk, in packed order.
pub(super) trait Visitor: Sized {
    fn run(&mut self, at: isize, len: usize);

    /// Whole copies of `body`.
    fn copies(&mut self, at: isize, count: usize, stride: isize, body: &Layout) {
        for index in 0..count {
            body.visit_all(step(at, index, stride), self);
        }
    }

    /// Whole runs of a list.
    fn runs(&mut self, at: isize, list: &Runs, which: Range<usize>) {
        for index in which {
            self.run(at.wrapping_add(list.offsets[index]), list.starts[index + 1] - list.starts[index]);
        }
    }
}

impl<F: FnMut(isize, usize)> Visitor for F {
    fn run(&mut self, at: isize, len: usize) {
        self(at, len);
    }
}

#[inline]
pub(super) fn step(at: isize, index: usize, stride: isize) -> isize {
    at.wrapping_add(stride.wrapping_mul(index as isize))
}

impl Layout {
    pub(super) fn visit_all(&self, at: isize, visitor: &mut impl Visitor) {
        let at = at.wrapping_add(self.offset);
        match &self.node {
            Node::Run => visitor.run(at, self.size),
            Node::Loop { count, stride, body } => visitor.copies(at, *count, *stride, body),
            Node::Runs(list) => visitor.runs(at, list, 0..list.offsets.len()),
            Node::Sequence(sequence) => sequence.parts.iter().for_each(|part| part.visit_all(at, visitor)),
        }
    }

    /// Visits packed `bytes` (not empty) of an endless row of copies of this layout.
    pub(super) fn visit_copies(&self, at: isize, stride: isize, bytes: Range<usize>, visitor: &mut impl Visitor) {
        let (mut first, skip) = (bytes.start / self.size, bytes.start % self.size);
        let (last, tail) = (bytes.end / self.size, bytes.end % self.size);
        if first == last {
            return self.visit(step(at, first, stride), skip..tail, visitor);
        }
        if skip > 0 {
            self.visit(step(at, first, stride), skip..self.size, visitor);
            first += 1;
        }
        visitor.copies(step(at, first, stride), last - first, stride, self);
        if tail > 0 {
            self.visit(step(at, last, stride), 0..tail, visitor);
        }
    }

    fn visit(&self, at: isize, bytes: Range<usize>, visitor: &mut impl Visitor) {
        let at = at.wrapping_add(self.offset);
        match &self.node {
            Node::Run => visitor.run(at.wrapping_add_unsigned(bytes.start), bytes.len()),
            Node::Loop { stride, body, .. } => body.visit_copies(at, *stride, bytes, visitor),
            Node::Runs(list) => {
                let (first, last) = touched(&list.starts, &bytes);
                let edge = |index: usize, visitor: &mut _| {
                    let part = within(&list.starts, index, &bytes);
                    let start = at.wrapping_add(list.offsets[index]).wrapping_add_unsigned(part.start);
                    Visitor::run(visitor, start, part.len());
                };
                edge(first, visitor);
                if last > first {
                    visitor.runs(at, list, first + 1..last);
                    edge(last, visitor);
                }
            }
            Node::Sequence(sequence) => {
                let (first, last) = touched(&sequence.starts, &bytes);
                for (index, part) in (first..).zip(&sequence.parts[first..=last]) {
                    match within(&sequence.starts, index, &bytes) {
                        whole if whole.len() == part.size => part.visit_all(at, visitor),
                        cut => part.visit(at, cut, visitor),
                    }
                }
            }
        }
    }
}

/// The first and the last item that hold some of `bytes`.
fn touched(starts: &[usize], bytes: &Range<usize>) -> (usize, usize) {
    (starts.partition_point(|&start| start <= bytes.start) - 1, starts.partition_point(|&start| start < bytes.end) - 1)
}

/// The share of `bytes` in one item, counted from the item's start.
fn within(starts: &[usize], index: usize, bytes: &Range<usize>) -> Range<usize> {
    bytes.start.saturating_sub(starts[index])..bytes.end.min(starts[index + 1]) - starts[index]
}
