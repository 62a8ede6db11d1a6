//! Ordered sets of processes.

use std::fmt;

use ferrule_core::{self as core, Comparison, Rank, Result};

use crate::communicator::rank;

/// Processes in an order, of which [`Communicator::create`](crate::Communicator::create) makes a communicator. Two are
/// equal if they have the same members in the same order. None of its methods communicates.
///
/// ```
/// # ferrule_mpi::launch(3, |mpi| {
/// let all = mpi.world().group();
/// let (ends, middle) = (all.include(&[2, 0])?, all.exclude(&[0, 2])?);
/// assert_eq!(all.difference(&ends), middle);
/// assert_eq!(ends.translate(0, &all)?, Some(2));
/// # Ok(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Group(pub(crate) core::Group);

fn ranks(numbers: &[usize]) -> Vec<Rank> {
    numbers.iter().copied().map(rank).collect()
}

impl Group {
    /// The group that has no members.
    pub const EMPTY: Self = Self(core::Group::EMPTY);

    /// How many members it has.
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// This process's number, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank().map(Rank::index)
    }

    /// The `members` at these ranks, in this order.
    pub fn include(&self, members: &[usize]) -> Result<Self> {
        self.0.include(&ranks(members)).map(Self)
    }

    /// All but the `members` at these ranks.
    pub fn exclude(&self, members: &[usize]) -> Result<Self> {
        self.0.exclude(&ranks(members)).map(Self)
    }

    /// Its members, and then those of the `other` that are new.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self(self.0.union(&other.0))
    }

    /// Its members that are in the `other` too.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.0.intersection(&other.0))
    }

    /// Its members that are not in the `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.0.difference(&other.0))
    }

    /// The rank that one of its members has in the `other`, if it is in that.
    pub fn translate(&self, member: usize, other: &Self) -> Result<Option<usize>> {
        Ok(self.0.translate(rank(member), &other.0)?.map(Rank::index))
    }

    /// Whether the two have the same members, in any order.
    pub fn has_same_members(&self, other: &Self) -> bool {
        self.0.compare(&other.0) != Comparison::Unequal
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.0.compare(&other.0) == Comparison::Identical
    }
}

impl Eq for Group {}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
