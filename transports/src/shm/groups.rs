//! The combining tree of a large collective segment, in which no member has to watch all others.
//!
//! The members are gathered in nested *groups*, of which the last is the *root* and has them all. A group has slots as
//! a member does, so both are called *parties*. A member that shows a step counts itself in at its lowest group. The
//! last to arrive there *climbs*: it may merge the children's slots into the group's, and then counts the group in at
//! the next. Whoever completes the root shows the step in the root's slot, which is the one word that the others watch.
//!
//! No member leads a group. So a member that is late, or has lost its core, holds up only the step that it is late for.
//!
//! # Rules
//!
//! These add to those of the [steps](super::steps).
//!
//! 5. A member shows each step once, and only after the root has shown the step [`SLOTS`] before it. Rule 2 sees to
//!    that for a member that has just written, and for one that has just read what another has written.
//! 6. The member that completes a group may read the children's slots of that step. If it has waited as rule 2 asks,
//!    it may write the group's slot, until it climbs on.
//! 7. In a step in which no climber does, the group's members may each write a part of its slot, as if that were their
//!    own.
//! 8. A group's slot is otherwise read only as rule 3 allows, and counts as shown when the root has shown the step.

use std::ops::Range;

use crossbeam_utils::CachePadded;

use super::atomics::{AtomicU64, Ordering};
use super::steps::{Head, SLOTS, Steps};

/// A party's words in a tree. They have a page to themselves, so that it can be near those who use it.
#[repr(C, align(4096))]
#[cfg_attr(all(test, loom), derive(Default))]
pub(super) struct Page {
    heads: [Head; SLOTS as usize],
    /// How many children have arrived at a group, in all the steps of each slot.
    arrivals: [CachePadded<AtomicU64>; SLOTS as usize],
}

/// Some consecutive members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// Its number among the parties, of which the members are the first.
    pub party: usize,
    /// All the members below it.
    pub members: Range<usize>,
    /// The parties right below it.
    pub children: Range<usize>,
}

/// The shape of a segment: how many members it has, and their groups if it is a tree.
pub struct Groups {
    size: usize,
    /// Level by level, from the lowest.
    all: Vec<Group>,
}

impl Groups {
    /// So many members and no group, which makes a *flat* segment.
    pub fn flat(size: usize) -> Self {
        Self { size, all: Vec::new() }
    }

    /// A tree. Each of the `levels` cuts the members into ranges, at some of the places where the one before does. The
    /// last has one range.
    pub fn tree(size: usize, levels: impl IntoIterator<Item = Vec<Range<usize>>>) -> Self {
        let (mut tree, mut child) = (Self::flat(size), 0);
        for members in levels.into_iter().flatten() {
            let last = (child..tree.parties()).find(|&party| tree.members_of(party).end == members.end);
            let children = child..last.expect("a group ends where one of its children does") + 1;
            assert_eq!(tree.members_of(child).start, members.start);
            child = children.end;
            tree.all.push(Group { party: tree.parties(), members, children });
        }
        assert_eq!((child + 1, tree.members_of(child)), (tree.parties(), 0..size));
        tree
    }

    /// How many members there are.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many members and groups there are.
    pub fn parties(&self) -> usize {
        self.size + self.all.len()
    }

    /// Level by level, from the lowest.
    pub fn all(&self) -> &[Group] {
        &self.all
    }

    /// The members that a party stands for.
    pub fn members_of(&self, party: usize) -> Range<usize> {
        party.checked_sub(self.size).map_or(party..party + 1, |group| self.all[group].members.clone())
    }

    /// The groups that a member is in, from the lowest to the root.
    pub(super) fn path(&self, member: usize) -> Box<[Group]> {
        self.all.iter().filter(|group| group.members.contains(&member)).cloned().collect()
    }
}

impl Steps {
    /// Counts the caller in along its `path`, after it has shown the step. It is to `merge` each group that it
    /// completes. True if it has completed the root.
    pub(super) fn climb(&self, step: u64, path: &[Group], mut merge: impl FnMut(&Group)) -> bool {
        assert!(self.is_tree());
        for group in path {
            // SAFETY: in a tree each party's heads start a page, all of whose words may be shared.
            let page = unsafe { self.heads_of(group.party).cast::<Page>().as_ref() };
            // The count passes what each child has written, and its word that it has finished reading, to the last.
            let arrivals = page.arrivals[(step % SLOTS) as usize].fetch_add(1, Ordering::AcqRel) + 1;
            if !arrivals.is_multiple_of(group.children.len() as u64) {
                return false;
            }
            merge(group);
        }
        self.show(self.root(), step);
        true
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_group_s_children_are_the_parties_of_the_level_below() {
        let tree = Groups::tree(7, [vec![0..2, 2..3, 3..7], vec![0..3, 3..7], Vec::from_iter(Some(0..7))]);
        let children: Vec<_> = tree.all().iter().map(|group| group.children.clone()).collect();
        assert_eq!(children, [0..2, 2..3, 3..7, 7..9, 9..10, 10..12]);
        assert_eq!(tree.path(2).iter().map(|group| group.party).collect::<Vec<_>>(), [8, 10, 12]);
    }
}
