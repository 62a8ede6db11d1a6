//! Ordered sets of processes.

use std::ops::Range;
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
    /// Peers at equal distances, as in the world, a column of a grid or the leaders of nodes, which need no table.
    Strided {
        first: u32,
        stride: i32,
    },
    Listed(Arc<List>),
}

#[derive(Debug)]
struct List {
    peers: Box<[Peer]>,
    ranks: OnceLock<FxHashMap<Peer, Rank>>,
}

impl Group {
    /// `MPI_GROUP_EMPTY`.
    pub const EMPTY: Self = Self { size: 0, me: None, members: Members::Strided { first: 0, stride: 1 } };

    /// The group of `peers`, as the process `me` sees it.
    pub(crate) fn of(peers: impl IntoIterator<Item = Peer>, me: Option<Peer>) -> Self {
        let peers: Box<[Peer]> = peers.into_iter().collect();
        let (size, first) = (peers.len() as u32, peers.first().map_or(0, |peer| peer.0));
        let me = peers.iter().position(|&peer| Some(peer) == me).map(Rank::at);
        let step = |pair: &[Peer]| pair[1].0.wrapping_sub(pair[0].0) as i32;
        let stride = peers.get(..2).map_or(1, step);
        let members = if stride != 0 && peers.windows(2).all(|pair| step(pair) == stride) {
            Members::Strided { first, stride }
        } else {
            Members::Listed(List { peers, ranks: OnceLock::new() }.into())
        };
        Self { size, me, members }
    }

    /// The group of a range of peers that the process `me` is in.
    pub(crate) fn of_range(peers: Range<u32>, me: Peer) -> Self {
        Self {
            size: peers.len() as u32,
            me: Some(Rank(me.0 - peers.start)),
            members: Members::Strided { first: peers.start, stride: 1 },
        }
    }

    /// Whether its members are just the first so many peers, in their order.
    pub(crate) fn is_first(&self, peers: usize) -> bool {
        matches!(self.members, Members::Strided { first: 0, stride: 1 }) && self.size() == peers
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
            Members::Strided { first, stride } => Peer(first.wrapping_add_signed(stride * rank.0 as i32)),
            Members::Listed(list) => list.peers[rank.index()],
        }
    }

    pub(crate) fn peers(&self) -> impl ExactSizeIterator<Item = Peer> + Clone {
        (0..self.size).map(|rank| self.peer(Rank(rank)))
    }

    pub(crate) fn rank_of(&self, peer: Peer) -> Option<Rank> {
        match &self.members {
            &Members::Strided { first, stride } => {
                let distance = peer.0.wrapping_sub(first) as i32;
                Some(Rank((distance / stride) as u32)).filter(|rank| distance % stride == 0 && rank.0 < self.size)
            }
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
    fn peers_at_equal_distances_need_no_table() {
        for (peers, has_table) in
            [(&[1, 4, 7][..], false), (&[6, 4, 2, 0], false), (&[4, 3], false), (&[1, 4, 8], true)]
        {
            let group = group(peers);
            assert_eq!(matches!(group.members, Members::Listed(_)), has_table);
            assert!(group.peers().eq(peers.iter().copied().map(Peer)));
            for peer in 0..12 {
                assert_eq!(group.rank_of(Peer(peer)), peers.iter().position(|&it| it == peer).map(Rank::at));
            }
        }
    }

    #[test]
    fn ranges_may_run_down_but_not_out() {
        let all = group(&[0, 1, 2, 3, 4]);
        assert_eq!(all.ranks_in(&[[4, 1, -2], [0, 1, 5]]), Ok(vec![Rank(4), Rank(2), Rank(0)]));
        assert_eq!(all.ranks_in(&[[0, i32::MAX, 1]]).unwrap_err().class(), Class::Arg);
        assert_eq!(all.include(&[Rank(1), Rank(1)]).unwrap_err().class(), Class::Rank);
    }
}
