//! All-to-all and allgather on a [`Board`], for blocks of one size.

use std::slice;

use super::Blocks;
use super::board::{Board, LONG, SHORT};
use crate::{Buffer, Result, ensure};

impl Board {
    pub(super) fn alltoall(&self, send: Option<&Blocks>, recv: &Blocks) -> Result<()> {
        let (me, blocks) = (self.rank, send.unwrap_or(recv));
        self.trade(send.map(|send| send.get(me)).as_ref(), recv, self.cell_len(), |offset, len| {
            let (step, cell) = self.next_exchange();
            for to in self.others().filter(|_| len > 0) {
                // SAFETY: this member was the last to read the cell, and the other does not before the step is shown.
                blocks.get(to).pack(offset, unsafe { slice::from_raw_parts_mut(cell(me, to), len) });
            }
            (step, move |from, _| cell(from, me))
        })
    }

    /// One reader is best served in the cell that it has just written, and several from one slot.
    pub(super) fn allgather(&self, send: Option<&Buffer>, recv: &Blocks) -> Result<()> {
        let (own, is_pair) = (recv.get(self.rank), self.size() == 2);
        self.trade(send, recv, if is_pair { self.cell_len() } else { LONG }, |offset, len| {
            let (step, cell) = self.next_exchange();
            let place =
                move |from, len| if is_pair && len > SHORT { cell(from, 1 - from) } else { self.data(from, step, len) };
            if len > 0 {
                // SAFETY: the place holds `len` bytes, and is this member's alone until it shows the step.
                send.unwrap_or(&own).pack(offset, unsafe { slice::from_raw_parts_mut(place(self.rank, len), len) });
            }
            (step, place)
        })
    }

    /// Receives a block from each member, a `piece` in each step. The caller's `own` is copied, unless it is in place.
    /// `write` takes a step for some bytes at an offset, and gives where a member has put how many for this one.
    ///
    /// The longest block decides the steps, so ranks that disagree about it get an error and stay in step.
    #[inline(always)]
    fn trade<Place: Fn(usize, usize) -> *mut u8>(
        &self,
        own: Option<&Buffer>,
        recv: &Blocks,
        piece: usize,
        write: impl Fn(usize, usize) -> (u64, Place),
    ) -> Result<()> {
        let room = recv.len_of(self.rank);
        let mine = own.map_or(room, Buffer::len);
        let (mut offset, mut longest) = (0, mine);
        loop {
            let part = |len: usize| len.saturating_sub(offset).min(piece);
            let (step, place) = write(offset, part(mine));
            self.show_with_len(step, mine);
            if let Some(own) = own.filter(|_| offset == 0) {
                own.copy_to(&recv.get(self.rank));
            }
            self.wait_for_all(step);
            for from in self.others() {
                let theirs = self.len_shown(from, step);
                longest = longest.max(theirs);
                if let len @ 1.. = part(theirs.min(room)) {
                    // SAFETY: the other member leaves these bytes alone until this one shows a later step.
                    recv.get(from).unpack(offset, unsafe { slice::from_raw_parts(place(from, part(theirs)), len) });
                }
            }
            offset += piece;
            if offset >= longest {
                ensure!(longest <= room, Truncate, "a block of {longest} bytes does not fit the {room} for it");
                return Ok(());
            }
        }
    }
}
