//! All-to-all and allgather in a segment, for blocks of n bytes.
//!
//! Both cost one step for each piece of the longest block, and (p − 1) (σ + nβ) in all. A tree has a [better
//! way](super::climb) for a short allgather. Both give `None` if any rank asks to go on [by messages](BY_MESSAGES).

use std::slice;

use ferrule_transports::CollectiveSegment;

use super::{BY_MESSAGES, Segment};
use crate::buffer::Buffer;
use crate::coll::Blocks;
use crate::ensure;
use crate::error::Result;

#[inline(always)]
fn check_fit(len: usize, room: usize) -> Result<()> {
    ensure!(len <= room, Truncate, "a block of {} bytes does not fit the {} for it", { len }, { room });
    Ok(())
}

impl Segment {
    pub(super) async fn alltoall(&self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Option<Result<()>> {
        let (me, blocks, own) = (self.rank(), send.unwrap_or(recv), send.map(|send| send.get(self.rank())));
        let write = |_, offset, len| {
            for to in self.others() {
                let (buffer, start) = blocks.locate(to);
                // SAFETY: a piece fits a cell, which is this rank's to write until it shows the step (rule 4).
                buffer.pack(start + offset, unsafe { slice::from_raw_parts_mut(self.cell(me, to), len) });
            }
        };
        self.exchange(own.as_ref(), recv, self.cell_len(), true, write, |from, _, _| self.cell(from, me)).await
    }

    /// An all-to-all of irregular blocks, in one step. Each rank's slot has the lengths of its blocks. Gives `None` if
    /// any rank has one that does not fit a cell, since all would have to take the steps of that.
    pub(super) async fn alltoall_if_short(&self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Option<Result<()>> {
        (!self.is_tree()).then_some(())?;
        let (me, blocks) = (self.rank(), send.unwrap_or(recv));
        let longest = self.others().map(|to| blocks.len_of(to)).max().unwrap_or(0);
        self.turn_cells();
        let step = self.begin_writing().await;
        let length = |from, to| self.slot(from, step, self.size() * size_of::<u32>()).cast::<u32>().wrapping_add(to);
        for to in self.others().filter(|_| longest <= self.cell_len()) {
            let block = blocks.borrow(to);
            // SAFETY: the slot and the cell are this rank's to write until it shows the step (rules 2 and 4).
            unsafe {
                length(me, to).write(block.len() as u32);
                block.pack(0, slice::from_raw_parts_mut(self.cell(me, to), block.len()));
            }
        }
        self.end_writing(step, longest);
        self.wait_for_all(step).await;
        let fits = |len| len <= self.cell_len();
        (fits(longest) && self.others().all(|rank| fits(self.len_shown(rank, step)))).then_some(())?;

        let mut outcome = Ok(());
        if let Some(send) = send {
            send.borrow(me).copy_to(&recv.borrow(me));
            outcome = check_fit(send.len_of(me), recv.len_of(me));
        }
        for from in self.others() {
            // SAFETY: the other rank has shown the step, and this one no later one (rule 3).
            let (len, room) = (unsafe { length(from, me).read() } as usize, recv.borrow(from));
            // SAFETY: likewise, and the block fits its cell (rule 4).
            room.unpack(0, unsafe { slice::from_raw_parts(self.cell(from, me), len.min(room.len())) });
            outcome = outcome.and(check_fit(len, room.len()));
            if blocks.len_of(from) > 0 {
                self.tally(from, blocks.len_of(from));
            }
        }
        Some(outcome)
    }

    /// One reader is best served in the cell that it has just written, and several from one slot.
    pub(in crate::coll) async fn allgather(&self, send: Option<&Buffer<'_>>, recv: &Blocks<'_>) -> Option<Result<()>> {
        let is_pair = self.size() == 2;
        if self.is_tree() && self.try_allgather_in_tree(send.unwrap_or(&recv.borrow(self.rank())), recv).await {
            return Some(Ok(()));
        }
        let place = |from, step, len| {
            if is_pair && len > CollectiveSegment::SHORT {
                self.cell(from, 1 - from)
            } else {
                self.slot(from, step, len)
            }
        };
        let write = |step, offset, len| {
            let (buffer, start) = send.map_or_else(|| recv.locate(self.rank()), |send| (send, 0));
            // SAFETY: a piece fits its place, which is this rank's to write until it shows the step (rules 2 and 4).
            buffer.pack(start + offset, unsafe { slice::from_raw_parts_mut(place(self.rank(), step, len), len) });
        };
        let piece = if is_pair { self.cell_len() } else { CollectiveSegment::LONG };
        self.exchange(send, recv, piece, false, write, place).await
    }

    /// Takes the first step of an [exchange](Segment::exchange) with no data, and so ends it for all.
    async fn ask_for_messages(&self) {
        self.turn_cells();
        let step = self.begin_writing().await;
        self.end_writing(step, BY_MESSAGES);
        self.wait_for_all(step).await;
    }

    /// Receives a block from each rank, a `piece` in each step. The caller's `own` is copied, unless it is in place.
    ///
    /// In a step, `write` is given the offset and the length of what to send, and `place` says where a rank has put so
    /// many bytes for this one. The longest block decides the steps, so ranks that disagree about it get an error and
    /// stay in step. If it `asks_root`, a tree spares it a look at each rank's length, which pays for short pieces.
    #[inline(always)]
    async fn exchange(
        &self,
        own: Option<&Buffer<'_>>,
        recv: &Blocks<'_>,
        piece: usize,
        asks_root: bool,
        write: impl Fn(u64, usize, usize),
        place: impl Fn(usize, u64, usize) -> *mut u8,
    ) -> Option<Result<()>> {
        let mine = own.map_or_else(|| self.len_to_show(&recv.borrow(self.rank())), |own| self.len_to_show(own));
        if mine == BY_MESSAGES {
            self.ask_for_messages().await;
            return None;
        }
        let (mut offset, mut longest, mut outcome) = (0, mine, check_fit(mine, recv.len_of(self.rank())));
        loop {
            let part = |len: usize| len.saturating_sub(offset).min(piece);
            self.turn_cells();
            let step = self.begin_writing().await;
            if part(mine) > 0 {
                write(step, offset, part(mine));
            }
            self.end_writing(step, mine);
            self.tally_for_all(part(mine));
            if let Some(own) = own.filter(|_| offset == 0) {
                own.copy_to(&recv.borrow(self.rank()));
            }
            self.wait_for_all(step).await;
            let is_common = asks_root && self.root_has_len(step, mine);
            // Nothing may be overwritten before this is known, since the messages may be sent from the same place.
            if offset == 0 && !is_common && self.others().any(|from| self.len_shown(from, step) == BY_MESSAGES) {
                return None;
            }
            for from in self.others() {
                let theirs = if is_common { mine } else { self.len_shown(from, step) };
                let room = recv.len_of(from);
                (longest, outcome) = (longest.max(theirs), outcome.and(check_fit(theirs, room)));
                if let len @ 1.. = part(theirs.min(room)) {
                    let (buffer, start) = recv.locate(from);
                    // SAFETY: the other rank has shown the step, and this one no later one (rules 3 and 4).
                    buffer
                        .unpack(start + offset, unsafe { slice::from_raw_parts(place(from, step, part(theirs)), len) });
                }
            }
            offset += piece;
            if offset >= longest {
                return Some(outcome);
            }
        }
    }
}
