//! Type signatures: the sequence of basic types, without their places.

use super::predefined::{Family, Form, Predefined, Scalar};
use super::shape::Elements;
use super::{Contents, Datatype};
use crate::error;
use crate::error::Result;

/// Sums over a stretch of a signature. They depend on the sequence alone, not on the constructors that made it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tally {
    pub(super) bytes: usize,
    pub(super) elements: usize,
    /// Bytes in `external32`, never more than `bytes`.
    pub(super) external: usize,
    /// The sequence as the digits of a number, modulo 2^64.
    hash: u64,
    /// The radix to the power of `elements`.
    scale: u64,
}

impl Tally {
    pub(super) const EMPTY: Self = Self { bytes: 0, elements: 0, external: 0, hash: 0, scale: 1 };
    const RADIX: u64 = 0x9e37_79b9_7f4a_7c15;

    pub(super) const fn of(named: Predefined, scalar: Scalar) -> Self {
        let hash = (2 * named as u64 + 1).wrapping_mul(0xd6e8_feb8_6659_fd93);
        Self { bytes: scalar.size, elements: 1, external: scalar.external, hash, scale: Self::RADIX }
    }

    pub(super) const fn then(self, next: Self) -> Self {
        Self {
            bytes: self.bytes.saturating_add(next.bytes),
            elements: self.elements.saturating_add(next.elements),
            external: self.external.saturating_add(next.external),
            hash: self.hash.wrapping_mul(next.scale).wrapping_add(next.hash),
            scale: self.scale.wrapping_mul(next.scale),
        }
    }

    #[inline]
    pub(super) fn times(self, count: usize) -> Self {
        let [bytes, elements, external] = [self.bytes, self.elements, self.external].map(|it| it.saturating_mul(count));
        let (mut hash, mut scale) = (0u64, 1u64);
        // From the count's highest bit down, the copies so far are doubled, and one more is added for a set bit.
        for bit in (0..usize::BITS - count.leading_zeros()).rev() {
            (hash, scale) = (hash.wrapping_mul(scale).wrapping_add(hash), scale.wrapping_mul(scale));
            if count >> bit & 1 == 1 {
                (hash, scale) = (hash.wrapping_mul(self.scale).wrapping_add(self.hash), scale.wrapping_mul(self.scale));
            }
        }
        Self { bytes, elements, external, hash, scale }
    }
}

impl Datatype {
    /// The bytes that `count` elements take in `external32`.
    pub fn external32_size(&self, count: usize) -> Result<usize> {
        let size = self.shape().tally.external.checked_mul(count).filter(|&size| size <= isize::MAX as usize);
        size.ok_or_else(|| error!(Count, "{count} elements of {self} do not fit 63 bits"))
    }

    /// The native bytes of the whole basic elements in the first `external` bytes of `external32` data.
    pub fn native_size(&self, external: usize) -> usize {
        self.prefix(external, |tally| tally.external).bytes
    }

    /// How many basic elements the first `bytes` of a message of this type hold; `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let prefix = self.prefix(bytes, |tally| tally.bytes);
        (prefix.bytes == bytes).then_some(prefix.elements)
    }

    /// How many bytes the first `elements` basic elements of a message of this type take.
    pub fn bytes_of_elements(&self, elements: usize) -> usize {
        self.prefix(elements, |tally| tally.elements).bytes
    }

    /// A hash of the basic types in the first `bytes` of a message. Matching signatures have equal hashes.
    pub fn signature(&self, bytes: usize) -> u64 {
        self.prefix(bytes, |tally| tally.bytes).hash
    }

    /// The longest start of this type's endlessly repeated signature whose `measure` is at most `limit`.
    pub(super) fn prefix(&self, limit: usize, measure: fn(&Tally) -> usize) -> Tally {
        let mut taken = Tally::EMPTY;
        let mut parts = vec![(usize::MAX, self.clone())];
        loop {
            let cut = parts.iter().find(|(copies, part)| {
                let each = part.shape().tally;
                let Some(fit) = (limit - measure(&taken)).checked_div(measure(&each)) else { return false };
                taken = taken.then(each.times(fit.min(*copies)));
                fit < *copies
            });
            match cut {
                Some((_, part)) if measure(&taken) < limit => parts = part.parts(),
                _ => return taken,
            }
        }
    }

    /// Visits the signature of `count` elements as runs of one scalar type.
    pub(crate) fn for_each_scalar(&self, count: usize, visit: &mut dyn FnMut(Scalar, usize)) {
        let shape = self.shape();
        if count == 0 || shape.tally.bytes == 0 {
            return;
        }
        if let Elements::All(named) = shape.elements
            && let Some(scalar) = named.scalar()
        {
            return visit(scalar, count * shape.tally.elements);
        }
        let parts = self.parts();
        for _ in 0..count {
            for (copies, part) in &parts {
                part.for_each_scalar(*copies, visit);
            }
        }
    }

    /// Its signature, if that is two integers or real numbers.
    pub(crate) fn as_two_numbers(&self) -> Option<(Predefined, Predefined)> {
        fn leaves(datatype: &Datatype) -> Vec<Predefined> {
            let of_part =
                |(copies, part): (usize, Datatype)| if copies == 0 { Vec::new() } else { leaves(&part).repeat(copies) };
            match datatype.named().filter(|named| named.scalar().is_some()) {
                Some(named) => vec![named],
                None => datatype.parts().into_iter().flat_map(of_part).collect(),
            }
        }
        let is_number =
            |named: &Predefined| named.scalar().is_some_and(|it| matches!(it.family, Family::Integer | Family::Real));
        let leaves = (self.shape().tally.elements == 2).then(|| leaves(self))?;
        leaves.iter().all(is_number).then(|| (leaves[0], leaves[1]))
    }

    /// The signature, one level down, as copies of other types. A scalar has no parts.
    fn parts(&self) -> Vec<(usize, Self)> {
        let pair = |value, index| vec![(1, Self::predefined(value)), (1, Self::predefined(index))];
        match self.contents() {
            Contents::Named(named) => match named.form() {
                Form::Scalar(_) => Vec::new(),
                Form::Pair(value, index) => pair(value, index),
            },
            &Contents::ValueIndex { value, index } => pair(value, index),
            Contents::Struct { lengths, types, .. } => lengths.iter().copied().zip(types.iter().cloned()).collect(),
            other => other.types().iter().map(|old| (self.size() / old.size().max(1), old.clone())).collect(),
        }
    }
}
