//! A datatype's size and bounds, and how they combine.

use super::predefined::{Form, Predefined};
use super::signature::Tally;

/// One end of a type's extent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    pub(super) at: isize,
    /// Set by a marker or by resizing. It then prevails over any data, in every type built from this one.
    pub(super) marked: bool,
}

impl Bound {
    const fn of_data(at: isize) -> Self {
        Self { at, marked: false }
    }

    fn outer(self, other: Self, pick: fn(isize, isize) -> isize) -> Self {
        match (self.marked, other.marked) {
            (true, false) => self,
            (false, true) => other,
            _ => Self { at: pick(self.at, other.at), ..self },
        }
    }
}

/// What the elements of a type are, as far as a reduction cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Elements {
    None,
    All(Predefined),
    /// Pairs of a value and an index that have no name.
    Pairs(Predefined, Predefined),
    Mixed,
}

/// Everything about a type map that takes constant space. Operations give `None` on overflow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) tally: Tally,
    pub(super) lb: Bound,
    pub(super) ub: Bound,
    pub(super) true_lb: isize,
    pub(super) true_ub: isize,
    pub(super) align: usize,
    pub(super) elements: Elements,
    /// The data of one element is a single run, in order, from `true_lb`.
    pub(super) one_run: bool,
    /// So is the data of any number of elements.
    pub(super) dense: bool,
}

pub(super) static PREDEFINED: [Shape; Predefined::ALL.len()] = {
    let mut shapes = [Shape::EMPTY; Predefined::ALL.len()];
    let mut index = 0;
    while index < shapes.len() {
        shapes[index] = Shape::of(Predefined::ALL[index]);
        index += 1;
    }
    shapes
};

impl Shape {
    pub(super) const EMPTY: Self = Self {
        tally: Tally::EMPTY,
        lb: Bound::of_data(0),
        ub: Bound::of_data(0),
        true_lb: 0,
        true_ub: 0,
        align: 1,
        elements: Elements::None,
        one_run: true,
        dense: true,
    };

    const fn of(named: Predefined) -> Self {
        let (tally, end, align) = match (named, named.form()) {
            (Predefined::Lb, _) => return Self { lb: Bound { at: 0, marked: true }, ..Self::EMPTY },
            (Predefined::Ub, _) => return Self { ub: Bound { at: 0, marked: true }, ..Self::EMPTY },
            (_, Form::Scalar(scalar)) => (Tally::of(named, scalar), scalar.size, scalar.size / scalar.components()),
            (_, Form::Pair(value, index)) => {
                let (value, index) = (Self::of(value), Self::of(index));
                let end = value.tally.bytes.next_multiple_of(index.align) + index.tally.bytes;
                (value.tally.then(index.tally), end, if value.align > index.align { value.align } else { index.align })
            }
        };
        let extent = end.next_multiple_of(align);
        Self {
            tally,
            ub: Bound::of_data(extent as isize),
            true_ub: end as isize,
            align,
            elements: Elements::All(named),
            one_run: end == tally.bytes,
            dense: extent == tally.bytes,
            ..Self::EMPTY
        }
    }

    #[inline]
    pub(super) fn extent(&self) -> isize {
        self.ub.at.wrapping_sub(self.lb.at)
    }

    fn is_void(&self) -> bool {
        self.tally.bytes == 0 && !self.lb.marked && !self.ub.marked
    }

    /// `count` copies, the first moved by `offset` and each `stride` after the one before.
    #[inline(always)]
    pub(super) fn repeat(&self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        if count == 0 || self.is_void() {
            return Some(Self::EMPTY);
        }
        self.spread(offset, count, isize::try_from(count - 1).ok()?.checked_mul(stride)?.checked_add(offset)?)
    }

    /// `count` copies, of which the first is moved by `offset`, the last by `last`, and the others by something
    /// between.
    #[inline(always)]
    pub(super) fn spread(&self, offset: isize, count: usize, last: isize) -> Option<Self> {
        if count == 0 || self.is_void() {
            return Some(Self::EMPTY);
        }
        isize::try_from(self.tally.bytes.checked_mul(count)?).ok()?;
        let (low, high) = (offset.min(last), offset.max(last));
        let mut copies = Self { tally: self.tally.times(count), ..*self };
        copies.lb.at = self.lb.at.checked_add(low)?;
        copies.ub.at = self.ub.at.checked_add(high)?;
        if self.tally.bytes > 0 {
            copies.true_lb = self.true_lb.checked_add(low)?;
            copies.true_ub = self.true_ub.checked_add(high)?;
        }
        Some(copies)
    }

    /// This type map followed by another.
    pub(super) fn then(&self, next: &Self) -> Option<Self> {
        if self.is_void() || next.is_void() {
            return Some(if self.is_void() { *next } else { *self });
        }
        self.tally.bytes.checked_add(next.tally.bytes).filter(|&bytes| bytes <= isize::MAX as usize)?;
        let (true_lb, true_ub, elements) = match (self.tally.bytes, next.tally.bytes) {
            (_, 0) => (self.true_lb, self.true_ub, self.elements),
            (0, _) => (next.true_lb, next.true_ub, next.elements),
            _ => (
                self.true_lb.min(next.true_lb),
                self.true_ub.max(next.true_ub),
                if self.elements == next.elements { self.elements } else { Elements::Mixed },
            ),
        };
        Some(Self {
            tally: self.tally.then(next.tally),
            lb: self.lb.outer(next.lb, isize::min),
            ub: self.ub.outer(next.ub, isize::max),
            true_lb,
            true_ub,
            align: self.align.max(next.align),
            elements,
            ..*self
        })
    }

    pub(super) fn resize(&self, lb: isize, extent: isize) -> Option<Self> {
        let ub = lb.checked_add(extent)?;
        Some(Self { lb: Bound { at: lb, marked: true }, ub: Bound { at: ub, marked: true }, ..*self })
    }

    /// Rounds the extent up to the alignment, as the standard's ε does, and notes how the data lies.
    pub(super) fn finish(mut self, one_run: bool) -> Option<Self> {
        if !self.ub.marked {
            let extent = self.ub.at.checked_sub(self.lb.at)?;
            self.ub.at = self.ub.at.checked_add(extent.wrapping_neg().rem_euclid(self.align as isize))?;
        }
        self.true_ub.checked_sub(self.true_lb)?;
        let extent = self.ub.at.checked_sub(self.lb.at)?;
        let dense = self.tally.bytes == 0 || one_run && extent == self.tally.bytes as isize;
        Some(Self { one_run, dense, ..self })
    }
}
