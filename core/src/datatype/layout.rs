//! Compiled layouts: where a type's bytes lie, as strided loops over runs with adjacent blocks merged.
//!
//! A layout takes space in proportion to its type's description. Offsets wrap, because those of a type for
//! `MPI_BOTTOM` are addresses; the type's shape has already shown that the final ones fit.

use std::sync::Arc;

/// A layout of at most this many runs is written out as a list where it is used, so that one loop serves it.
const FLAT: usize = 16;
/// A plain loop over this many bytes repays being entered, and is left as it is.
const LONG_LOOP: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    /// Added to every offset in the node.
    pub(super) offset: isize,
    /// Packed bytes.
    pub(super) size: usize,
    /// How many runs a walk visits.
    pub(super) runs: usize,
    pub(super) node: Node,
}

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// Consecutive bytes.
    Run,
    Loop {
        count: usize,
        stride: isize,
        body: Arc<Layout>,
    },
    Runs(Arc<Runs>),
    Sequence(Arc<Sequence>),
}

/// An irregular list of runs.
#[derive(Debug)]
pub(super) struct Runs {
    pub(super) offsets: Vec<isize>,
    /// Where each run starts in the packed bytes, and then their total.
    pub(super) starts: Vec<usize>,
    /// The length of every run, if they are all alike.
    pub(super) width: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Sequence {
    pub(super) parts: Vec<Layout>,
    /// Where each part starts in the packed bytes, and then their total.
    pub(super) starts: Vec<usize>,
}

impl Layout {
    pub(super) const fn run(offset: isize, size: usize) -> Self {
        Self { offset, size, runs: 1, node: Node::Run }
    }

    pub(super) fn is_run(&self) -> bool {
        matches!(self.node, Node::Run)
    }

    /// `count` copies, the first moved by `offset` and each `stride` after the one before.
    #[inline]
    pub(super) fn repeat(&self, offset: isize, count: usize, stride: isize) -> Self {
        let (offset, size) = (self.offset.wrapping_add(offset), self.size * count);
        let node = match &self.node {
            _ if size == 0 => return Self::run(0, 0),
            _ if count == 1 => return Self { offset, ..self.clone() },
            Node::Run if stride == self.size as isize => return Self::run(offset, size),
            Node::Loop { count: inner, stride: step, body } if step.checked_mul(*inner as isize) == Some(stride) => {
                Node::Loop { count: count * inner, stride: *step, body: body.clone() }
            }
            _ => Node::Loop { count, stride, body: Arc::new(Self { offset: 0, ..self.clone() }) },
        };
        Self { offset, size, runs: self.runs * count, node }
    }

    /// The same layout as a plain list of runs, if it has few.
    #[inline]
    pub(super) fn flattened(self) -> Self {
        match &self.node {
            Node::Run | Node::Runs(_) => self,
            Node::Loop { body, .. } if body.is_run() && self.size >= LONG_LOOP => self,
            _ if self.runs > FLAT => self,
            _ => self.listed(),
        }
    }

    fn listed(self) -> Self {
        let mut list = Builder { parts: Vec::new(), runs: Vec::with_capacity(self.runs) };
        list.push(self);
        list.take_runs().expect("a layout that is not one run has bytes")
    }
}

/// Joins layouts end to end.
#[derive(Default)]
pub(super) struct Builder {
    parts: Vec<Layout>,
    /// Offsets and lengths of the runs that follow the parts.
    runs: Vec<(isize, usize)>,
}

impl Builder {
    pub(super) fn push(&mut self, layout: Layout) {
        if layout.runs > FLAT {
            let runs = self.take_runs();
            self.parts.extend(runs.into_iter().chain([layout]));
        } else if layout.size > 0 {
            layout.visit_all(0, &mut |offset, len| match self.runs.last_mut() {
                Some((last, last_len)) if last.wrapping_add_unsigned(*last_len) == offset => *last_len += len,
                _ => self.runs.push((offset, len)),
            });
        }
    }

    pub(super) fn finish(mut self) -> Layout {
        let runs = self.take_runs();
        let mut parts = self.parts;
        parts.extend(runs);
        if parts.len() < 2 {
            return parts.pop().unwrap_or(Layout::run(0, 0));
        }
        let starts = starts(parts.iter().map(|part| part.size));
        let (size, runs) = (starts[parts.len()], parts.iter().map(|part| part.runs).sum());
        Layout { offset: 0, size, runs, node: Node::Sequence(Arc::new(Sequence { parts, starts })) }
    }

    fn take_runs(&mut self) -> Option<Layout> {
        let runs = std::mem::take(&mut self.runs);
        let &(first, len) = runs.first()?;
        let Some(&(second, _)) = runs.get(1) else { return Some(Layout::run(first, len)) };
        let width = runs.iter().all(|run| run.1 == len).then_some(len);
        let stride = second.wrapping_sub(first);
        let regular = width.is_some() && runs.windows(2).all(|pair| pair[1].0.wrapping_sub(pair[0].0) == stride);
        if regular && runs.len() > FLAT {
            return Some(Layout::run(first, len).repeat(0, runs.len(), stride));
        }
        let starts = starts(runs.iter().map(|run| run.1));
        let size = starts[runs.len()];
        let list = Runs { offsets: runs.iter().map(|run| run.0).collect(), starts, width };
        Some(Layout { offset: 0, size, runs: runs.len(), node: Node::Runs(Arc::new(list)) })
    }
}

fn starts(sizes: impl ExactSizeIterator<Item = usize>) -> Vec<usize> {
    let (mut starts, mut end) = (Vec::with_capacity(sizes.len() + 1), 0);
    for size in sizes {
        starts.push(end);
        end += size;
    }
    starts.push(end);
    starts
}
