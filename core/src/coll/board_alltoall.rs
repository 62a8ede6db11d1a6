//! All-to-all on a [`Board`], for blocks of one size.

use std::slice;

use super::Blocks;
use super::board::Board;
use crate::{Result, ensure};

impl Board {
    /// The longest block decides the steps, so ranks that disagree about it get an error and stay in step.
    pub(super) fn alltoall(&self, send: Option<&Blocks>, recv: &Blocks) -> Result<()> {
        let (me, piece, from) = (self.rank, self.cell_len(), send.unwrap_or(recv));
        let (mine, room) = (from.len_of(me), recv.len_of(me));
        let (mut offset, mut longest) = (0, mine);
        loop {
            let (step, cell) = self.next_exchange();
            let part = |len: usize| len.saturating_sub(offset).min(piece);
            for to in self.others().filter(|_| part(mine) > 0) {
                // SAFETY: this member was the last to read the cell, and the other does not before the step is shown.
                from.get(to).pack(offset, unsafe { slice::from_raw_parts_mut(cell(me, to), part(mine)) });
            }
            self.show_with_len(step, mine);
            if let Some(send) = send.filter(|_| offset == 0) {
                send.get(me).copy_to(&recv.get(me));
            }
            self.wait_for_all(step);
            for from in self.others() {
                let theirs = self.len_shown(from, step);
                longest = longest.max(theirs);
                if let len @ 1.. = part(theirs.min(room)) {
                    // SAFETY: the other member leaves the cell alone until this one shows a later step.
                    recv.get(from).unpack(offset, unsafe { slice::from_raw_parts(cell(from, me), len) });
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
