//! The binomial tree around a root.

use super::Team;
use super::barrier::doublings;

/// A rank's place in the binomial tree around a root. Its subtree is the ranks from itself on, counted round the team.
pub(super) struct Binomial<'a> {
    team: Team<'a>,
    /// The distance from the root.
    pub(super) place: usize,
    pub(super) subtree: usize,
}

impl<'a> Binomial<'a> {
    pub(super) fn new(team: Team<'a>, root: usize) -> Self {
        let place = team.before(team.rank, root);
        let reach = if place == 0 { team.size } else { 1 << place.trailing_zeros() };
        Self { team, place, subtree: reach.min(team.size - place) }
    }

    pub(super) fn parent(&self) -> Option<usize> {
        (self.place > 0).then(|| self.team.before(self.team.rank, 1 << self.place.trailing_zeros()))
    }

    /// Each child, largest subtree first: its rank, its distance from this one, and the size of its subtree.
    pub(super) fn children(&self) -> impl Iterator<Item = (usize, usize, usize)> {
        let child = |distance: usize| {
            (self.team.after(self.team.rank, distance), distance, distance.min(self.subtree - distance))
        };
        doublings(self.subtree).rev().map(child)
    }
}
