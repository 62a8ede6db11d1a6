//! What a large segment does along its tree of [`Groups`](ferrule_transports::Groups), whose numbered rules are cited
//! here. With h levels and k children to a group, a step costs hkσ, whatever a rank reads in it.
//!
//! | Way | Cost | Taken |
//! |---|---|---|
//! | The last to arrive at a group combines its children's operands | One step, and hk (nβ + nγ) | For a short reduction |
//! | A group's members each combine a share of them | h + 1 steps for each piece, and at most (h + 2) nβ + hnγ | For a long one |
//! | The last to arrive at a group joins its children's blocks | One step, and about 2pnβ | For a short allgather |

use std::ops::Range;
use std::slice;

use ferrule_transports::{CollectiveSegment, Group, Span, copy};

use super::Segment;
use super::fold::Fold;
use super::reduce::Dissent;
use crate::buffer::Buffer;
use crate::coll::Blocks;

/// The length of a group whose members have shown different ones.
const UNEQUAL: usize = usize::MAX;
const LINE: usize = 64;

impl Segment {
    /// Ends a step in which the caller has written nothing.
    #[inline(never)]
    pub(super) fn climb(&self, step: u64) {
        self.show_and_climb(step, |_| ());
    }

    /// Ends a step in which the caller has written the length `len`. It is to `merge` those groups that it completes
    /// whose members have all written that.
    #[inline(never)]
    pub(super) fn climb_merging(&self, step: u64, len: usize, merge: &dyn Fn(&Group)) {
        self.show_and_climb(step, |group| {
            let is_common = len != UNEQUAL && group.children.clone().all(|child| self.len_shown(child, step) == len);
            if is_common {
                merge(group);
            }
            self.write_len(group.party, step, if is_common { len } else { UNEQUAL });
        });
    }

    /// Whether it is a tree, and all have written this `len` in a step that they have shown.
    #[inline(always)]
    pub(super) fn root_has_len(&self, step: u64, len: usize) -> bool {
        self.is_tree() && self.len_shown(self.root(), step) == len
    }

    /// `out` is as long as `mine`. A caller that has none leaves as soon as it has done its part.
    pub(super) async fn reduce_in_tree(&self, fold: Fold, mine: Span, out: Option<Span>) -> Result<(), Dissent> {
        let (total, longest) = (mine.len(), CollectiveSegment::LONG / fold.width * fold.width);
        let is_short = total <= self.longest_merged();
        for offset in (0..total.max(1)).step_by(longest) {
            let (mut step, len) = (self.begin_writing().await, longest.min(total - offset));
            // SAFETY: the slot holds `len` bytes, and is this rank's until it shows the step (rule 2).
            unsafe { copy(mine.part(offset, len).start(), self.slot(self.rank(), step, len), len) };
            self.write_len(self.rank(), step, total);
            // SAFETY: the children have `len` bytes each, and the climber has their slots and the group's (rule 6).
            let combine_whole = |group: &Group| unsafe { self.combine(fold, group, [step, step], len, 0..len) };
            self.climb_merging(step, total, if is_short { &combine_whole } else { &|_| () });
            if is_short && out.is_none() {
                break;
            }
            self.wait_for_all(step).await;
            if !self.root_has_len(step, total) {
                self.compare_lengths(step, total)?;
            }
            for group in self.path().iter().filter(|_| !is_short) {
                let below = std::mem::replace(&mut step, self.begin_writing().await);
                // SAFETY: all have shown the children's step, and this rank no later one (rule 8). Its share of the
                // group's slot is its own until it shows this step (rule 7).
                unsafe { self.combine(fold, group, [below, step], len, self.share(group, len, fold.width)) };
                self.climb(step);
                if group.party != self.root() || out.is_some() {
                    self.wait_for_all(step).await;
                }
            }
            if let Some(out) = out {
                // SAFETY: all have shown the step, and this rank no later one (rule 8).
                unsafe { copy(self.slot(self.root(), step, len), out.part(offset, len).start(), len) };
            }
        }
        Ok(())
    }

    /// Which of `len` bytes the caller combines for a `group`. They are whole elements of this `width`, and if that
    /// allows whole lines.
    fn share(&self, group: &Group, len: usize, width: usize) -> Range<usize> {
        let each = len.div_ceil(group.members.len()).next_multiple_of(width * LINE.div_ceil(width));
        let start = (self.rank() - group.members.start) * each;
        start.min(len)..(start + each).min(len)
    }

    /// Combines a `part` of the `len` bytes that a group's children have in one step, into its own slot of another.
    ///
    /// # Safety
    ///
    /// The caller may read that part of the children's slots, and write it in the group's. It has whole elements.
    unsafe fn combine(&self, fold: Fold, group: &Group, [from, to]: [u64; 2], len: usize, part: Range<usize>) {
        let members = |party| self.groups().members_of(party);
        let middle = |parties: &Range<usize>| {
            let first = fold.order.middle(&(members(parties.start).start..members(parties.end - 1).end));
            parties.clone().find(|&party| members(party).start == first).expect("groups are subtrees")
        };
        for at in part.clone().step_by(fold.batch()) {
            let (out, bytes) = (self.slot(group.party, to, len).wrapping_add(at), fold.batch().min(part.end - at));
            let operand = |child| self.slot(child, from, len).wrapping_add(at).cast_const();
            // SAFETY: the batch is inside the part, for which the caller vouches.
            unsafe {
                let result = fold.subtree(&operand, &middle, group.children.clone(), out, bytes / fold.width);
                if result != out {
                    copy(result, out, bytes);
                }
            }
        }
    }

    /// Does an allgather in one step if all blocks are short and of one length. All ranks find the same.
    pub(super) async fn try_allgather_in_tree(&self, own: &Buffer<'_>, recv: &Blocks<'_>) -> bool {
        let (step, len) = (self.begin_writing().await, own.len());
        let longest = CollectiveSegment::SHORT.min(CollectiveSegment::LONG / self.size());
        let all = match recv {
            Blocks::Regular { all, .. } if len <= longest && len == recv.len_of(self.rank()) => Some(all),
            _ => None,
        };
        let blocks_of = |party| {
            let bytes = self.groups().members_of(party).len() * len;
            std::ptr::slice_from_raw_parts_mut(self.slot(party, step, bytes), bytes)
        };
        let join = |group: &Group| {
            // SAFETY: the climber has the children's slots and the group's (rule 6).
            let mut room = unsafe { &mut *blocks_of(group.party) };
            // SAFETY: as above.
            for blocks in group.children.clone().map(|child| unsafe { &*blocks_of(child) }) {
                room.split_off_mut(..blocks.len()).expect("the children make up the group").copy_from_slice(blocks);
            }
        };
        if all.is_some() {
            // SAFETY: the slot is this rank's until it shows the step (rule 2).
            own.pack(0, unsafe { &mut *blocks_of(self.rank()) });
        }
        let shown = if all.is_some() { len } else { UNEQUAL };
        self.write_len(self.rank(), step, shown);
        self.climb_merging(step, shown, &join);
        self.wait_for_all(step).await;
        let Some(all) = all.filter(|_| self.root_has_len(step, len)) else { return false };
        // SAFETY: all have shown the step, and this rank no later one (rule 8).
        all.unpack(0, unsafe { slice::from_raw_parts(blocks_of(self.root()).cast(), self.size() * len) });
        self.tally_for_all(len);
        true
    }
}
