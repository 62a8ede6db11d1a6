//! The members of a communicator in one order that they all find, and the ways that recovery takes between them.

use ferrule_transports::Peer;

use crate::engine::Engine;
use crate::envelope::Rank;
use crate::group::Group;
use crate::runtime::Roster;

/// The members of both groups, numbered from 0.
#[derive(Clone, Copy)]
pub(super) struct Members<'a> {
    groups: [&'a Group; 2],
    /// Which of the groups is the local one.
    pub(super) side: usize,
    pub(super) me: u32,
}

impl<'a> Members<'a> {
    /// In an intercommunicator, the group whose first process has the lower name comes first.
    pub(super) fn of(roster: &'a Roster, engine: &mut Engine) -> Self {
        static NOBODY: Group = Group::EMPTY;
        let (local, remote) = (roster.group(), if roster.is_inter() { roster.targets() } else { &NOBODY });
        let mut first_of = |group: &Group| engine.peers().process(group.peer(Rank(0)));
        let side = usize::from(roster.is_inter() && first_of(remote) < first_of(local));
        let groups = if side == 0 { [local, remote] } else { [remote, local] };
        Self { groups, side, me: (side * remote.size()) as u32 + roster.rank().0 }
    }

    pub(super) fn len(self) -> u32 {
        (self.groups[0].size() + self.groups[1].size()) as u32
    }

    /// Which group a member is in.
    pub(super) fn side_of(self, member: u32) -> usize {
        usize::from(member as usize >= self.groups[0].size())
    }

    pub(super) fn peer(self, member: u32) -> Peer {
        let side = self.side_of(member);
        self.groups[side].peer(Rank(member - (side * self.groups[0].size()) as u32))
    }

    pub(super) fn number_of(self, peer: Peer) -> Option<u32> {
        let second = || Some(self.groups[1].rank_of(peer)?.0 + self.groups[0].size() as u32);
        self.groups[0].rank_of(peer).map(|rank| rank.0).or_else(second)
    }

    /// The tree of those that the `engine` does not know to be gone.
    pub(super) fn tree(self, engine: &Engine) -> Tree<impl Fn(u32) -> bool> {
        Tree { size: self.len(), is_alive: move |member| !engine.fate(self.peer(member)).is_gone() }
    }
}

/// A binomial tree that closes over its dead. A member's parent is its nearest living ancestor. One that has none is an
/// *orphan*. The lowest orphan is the root, and the parent of the others.
pub(super) struct Tree<F> {
    size: u32,
    is_alive: F,
}

impl<F: Fn(u32) -> bool> Tree<F> {
    /// The tree that also closes over the members that are `left_out`.
    pub(super) fn without(self, left_out: impl Fn(u32) -> bool) -> Tree<impl Fn(u32) -> bool> {
        Tree { size: self.size, is_alive: move |member| (self.is_alive)(member) && !left_out(member) }
    }

    pub(super) fn parent(&self, member: u32) -> Option<u32> {
        let above = |member: u32| member.checked_sub(1).map(|before| member & before);
        let mut ancestors = std::iter::successors(above(member), |&ancestor| above(ancestor));
        ancestors.find(|&it| (self.is_alive)(it)).or_else(|| (0..member).find(|&it| (self.is_alive)(it)))
    }

    pub(super) fn children(&self, member: u32) -> Vec<u32> {
        let mut children = Vec::new();
        self.descend(member, &mut children);
        if member > 0 && self.parent(member).is_none() {
            self.descend(0, &mut children);
            children.retain(|&orphan| orphan != member);
        }
        children
    }

    /// Adds the nearest living descendants of a `member`.
    fn descend(&self, member: u32, found: &mut Vec<u32>) {
        let bits = (0..member.trailing_zeros()).map_while(|bit| member.checked_add(1 << bit));
        for child in bits.take_while(|&child| child < self.size) {
            if (self.is_alive)(child) { found.push(child) } else { self.descend(child, found) }
        }
    }

    /// Whom a member passes a flood on to: the first living member at or after each distance of 1, 2, 4 and so on. The
    /// first of those alone makes a ring of all that live, and the others make that take log p steps.
    pub(super) fn successors(&self, member: u32) -> Vec<u32> {
        let after = |distance: u32| ((u64::from(member) + u64::from(distance)) % u64::from(self.size)) as u32;
        let distances = (0..u32::BITS).map(|bit| 1 << bit).take_while(|&distance| distance < self.size);
        let first_from = |least| (least..self.size).map(after).find(|&it| (self.is_alive)(it));
        let mut successors: Vec<_> = distances.filter_map(first_from).collect();
        successors.dedup();
        successors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whoever_is_dead_the_living_make_one_tree_and_one_ring() {
        for (size, living) in (1..=10).flat_map(|size| (1..1u32 << size).map(move |living| (size, living))) {
            let tree = Tree { size, is_alive: |member| living >> member & 1 != 0 };
            let members: Vec<_> = (0..size).filter(|&member| (tree.is_alive)(member)).collect();
            for (place, &member) in members.iter().enumerate() {
                assert_eq!(tree.parent(member).is_none(), place == 0);
                let mut children = tree.children(member);
                children.sort_unstable();
                assert!(members.iter().filter(|&&it| tree.parent(it) == Some(member)).eq(&children));
                let next = Some(members[(place + 1) % members.len()]).filter(|&next| next != member);
                assert_eq!(tree.successors(member).first().copied(), next);
            }
        }
    }
}
