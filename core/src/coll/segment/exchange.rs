//! All-to-all and allgather in a segment, for blocks of one length n.
//!
//! Both cost one step for each piece of a block, and (p − 1) (σ + nβ) in all. A tree has a [better
//! way](super::climb) for a short allgather.

use std::slice;

use ferrule_transports::CollectiveSegment;

use super::Segment;
use crate::buffer::Buffer;
use crate::coll::Blocks;
use crate::ensure;
use crate::error::Result;

impl Segment {
    pub(in crate::coll) async fn alltoall(&self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let (me, blocks, own) = (self.rank(), send.unwrap_or(recv), send.map(|send| send.get(self.rank())));
        let write = |_, offset, len| {
            for to in self.others() {
                // SAFETY: a piece fits a cell, which is this rank's to write until it shows the step (rule 4).
                blocks.get(to).pack(offset, unsafe { slice::from_raw_parts_mut(self.cell(me, to), len) });
            }
        };
        self.exchange(own.as_ref(), recv, self.cell_len(), true, write, |from, _, _| self.cell(from, me)).await
    }

    /// One reader is best served in the cell that it has just written, and several from one slot.
    pub(in crate::coll) async fn allgather(&self, send: Option<&Buffer<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let (own, is_pair) = (recv.get(self.rank()), self.size() == 2);
        if self.is_tree() && self.try_allgather_in_tree(send.unwrap_or(&own), recv).await {
            return Ok(());
        }
        let place = |from, step, len| {
            if is_pair && len > CollectiveSegment::SHORT {
                self.cell(from, 1 - from)
            } else {
                self.slot(from, step, len)
            }
        };
        let write = |step, offset, len| {
            // SAFETY: a piece fits its place, which is this rank's to write until it shows the step (rules 2 and 4).
            send.unwrap_or(&own).pack(offset, unsafe { slice::from_raw_parts_mut(place(self.rank(), step, len), len) });
        };
        let piece = if is_pair { self.cell_len() } else { CollectiveSegment::LONG };
        self.exchange(send, recv, piece, false, write, place).await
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
    ) -> Result<()> {
        let room = recv.len_of(self.rank());
        let mine = own.map_or(room, Buffer::len);
        let (mut offset, mut longest) = (0, mine);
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
                own.copy_to(&recv.get(self.rank()));
            }
            self.wait_for_all(step).await;
            let is_common = asks_root && self.root_has_len(step, mine);
            for from in self.others() {
                let theirs = if is_common { mine } else { self.len_shown(from, step) };
                longest = longest.max(theirs);
                if let len @ 1.. = part(theirs.min(room)) {
                    // SAFETY: the other rank has shown the step, and this one no later one (rules 3 and 4).
                    recv.get(from)
                        .unpack(offset, unsafe { slice::from_raw_parts(place(from, step, part(theirs)), len) });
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
