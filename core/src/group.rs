//! Ordered sets of processes.

use std::sync::{Arc, OnceLock};

use ferrule_transports::Peer;
use rustc_hash::FxHashMap;

use crate::{Rank, Result, ensure, error};

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Comparison {
    /// The same communicator, or groups with the same members in the same order.
    Identical,
    /// Different communicators whose groups are identical.
    Congruent,
    /// The same members in another order.
    Similar,
    /// Different members.
    Unequal,
}

/// An `MPI_Group`. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Group {
    size: u32,
    me: Option<Rank>,
    members: Members,
}

#[derive(Clone, Debug)]
enum Members {
    /// Consecutive peers, as in the world and most splits of it, which need no table.
    From(u32),
    Listed(Arc<List>),
}

#[derive(Debug)]
struct List {
    peers: Box<[Peer]>,
    ranks: OnceLock<FxHashMap<Peer, Rank>>,
}

impl Group {
    /// `MPI_GROUP_EMPTY`.
    pub const EMPTY: Self = Self { size: 0, me: None, members: Members::From(0) };

    /// The group of `peers`, as the process `me` sees it.
    pub(crate) fn of(peers: impl IntoIterator<Item = Peer>, me: Option<Peer>) -> Self {
        let peers: Box<[Peer]> = peers.into_iter().collect();
        let (size, first) = (peers.len() as u32, peers.first().map_or(0, |peer| peer.0));
        let me = peers.iter().position(|&peer| Some(peer) == me).map(Rank::at);
        let consecutive = (first..).zip(&peers).all(|(expected, peer)| peer.0 == expected);
        let members = if consecutive {
            Members::From(first)
        } else {
            Members::Listed(List { peers, ranks: OnceLock::new() }.into())
        };
        Self { size, me, members }
    }

    /// How many processes it has.
    #[inline]
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// This process's rank, if it is a member.
    #[inline]
    pub fn rank(&self) -> Option<Rank> {
        self.me
    }

    /// The member at a rank that is in range.
    #[inline(always)]
    pub(crate) fn peer(&self, rank: Rank) -> Peer {
        match &self.members {
            Members::From(first) => Peer(first + rank.0),
            Members::Listed(list) => list.peers[rank.index()],
        }
    }

    pub(crate) fn peers(&self) -> impl ExactSizeIterator<Item = Peer> + Clone {
        (0..self.size).map(|rank| self.peer(Rank(rank)))
    }

    pub(crate) fn rank_of(&self, peer: Peer) -> Option<Rank> {
        match &self.members {
            Members::From(first) => peer.0.checked_sub(*first).filter(|&rank| rank < self.size).map(Rank),
            Members::Listed(list) => {
                list.ranks.get_or_init(|| self.peers().zip((0..).map(Rank)).collect()).get(&peer).copied()
            }
        }
    }

    fn own_peer(&self) -> Option<Peer> {
        self.me.map(|rank| self.peer(rank))
    }

    #[inline(always)]
    pub(crate) fn check(&self, rank: Rank) -> Result<Rank> {
        if rank.0 < self.size { Ok(rank) } else { Err(out_of_range(rank, self.size)) }
    }

    /// The rank in `other` of this group's member at `rank`.
    pub fn translate(&self, rank: Rank, other: &Self) -> Result<Option<Rank>> {
        Ok(other.rank_of(self.peer(self.check(rank)?)))
    }

    /// Never [`Comparison::Congruent`].
    pub fn compare(&self, other: &Self) -> Comparison {
        if self.peers().eq(other.peers()) {
            Comparison::Identical
        } else if self.size == other.size && self.peers().all(|peer| other.rank_of(peer).is_some()) {
            Comparison::Similar
        } else {
            Comparison::Unequal
        }
    }

    /// This group's members, and then the other's that are new.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let new = other.peers().filter(|&peer| self.rank_of(peer).is_none());
        Self::of(self.peers().chain(new), self.own_peer().or(other.own_peer()))
    }

    /// This group's members that are in the other too.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        Self::of(self.peers().filter(|&peer| other.rank_of(peer).is_some()), self.own_peer())
    }

    /// This group's members that are not in the other.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        Self::of(self.peers().filter(|&peer| other.rank_of(peer).is_none()), self.own_peer())
    }

    /// The members at `ranks`, in that order.
    pub fn include(&self, ranks: &[Rank]) -> Result<Self> {
        let mut seen = vec![false; self.size()];
        for &rank in ranks {
            ensure!(
                !std::mem::replace(&mut seen[self.check(rank)?.index()], true),
                Rank,
                "rank {rank} is listed twice"
            );
        }
        Ok(Self::of(ranks.iter().map(|&rank| self.peer(rank)), self.own_peer()))
    }

    /// The members but those at `ranks`.
    pub fn exclude(&self, ranks: &[Rank]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The ranks that triplets of first, last and stride stand for, to [`Group::include`] or [`Group::exclude`].
    pub fn ranks_in(&self, ranges: &[[i32; 3]]) -> Result<Vec<Rank>> {
        let mut ranks = Vec::new();
        for range in ranges {
            let [first, last, stride] = range.map(i64::from);
            ensure!(stride != 0, Arg, "the range {range:?} has a stride of 0");
            ensure!((last - first) * stride.signum() >= 0, Arg, "the range {range:?} runs away from its last rank");
            for step in 0..=(last - first) / stride {
                let rank = first + step * stride;
                ensure!(
                    (0..i64::from(self.size)).contains(&rank),
                    Arg,
                    "the range {range:?} leaves a group of {}",
                    self.size
                );
                ensure!(ranks.len() < self.size(), Arg, "the ranges overlap");
                ranks.push(Rank(rank as u32));
            }
        }
        Ok(ranks)
    }
}

#[cold]
fn out_of_range(rank: Rank, size: u32) -> crate::Error {
    error!(Rank, "there is no rank {} among {size} processes", rank.0 as i32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Class;

    fn group(peers: &[u32]) -> Group {
        Group::of(peers.iter().copied().map(Peer), Some(Peer(4)))
    }

    #[test]
    fn set_operations_keep_the_first_group_s_order() {
        let (a, b) = (group(&[5, 1, 4]), group(&[3, 4, 5]));
        assert_eq!(a.union(&b).compare(&group(&[5, 1, 4, 3])), Comparison::Identical);
        assert_eq!(a.intersection(&b).compare(&group(&[4, 5])), Comparison::Similar);
        assert_eq!((a.intersection(&b).rank(), a.difference(&b).rank()), (Some(Rank(1)), None));
        assert_eq!(a.translate(Rank(0), &b), Ok(Some(Rank(2))));
    }

    #[test]
    fn ranges_may_run_down_but_not_out() {
        let all = group(&[0, 1, 2, 3, 4]);
        assert_eq!(all.ranks_in(&[[4, 1, -2], [0, 1, 5]]), Ok(vec![Rank(4), Rank(2), Rank(0)]));
        assert_eq!(all.ranks_in(&[[0, i32::MAX, 1]]).unwrap_err().class(), Class::Arg);
        assert_eq!(all.include(&[Rank(1), Rank(1)]).unwrap_err().class(), Class::Rank);
    }
}
