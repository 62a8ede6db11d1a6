//! All-to-all by direct messages, each rank starting with a different partner. A bounded number are under way at once,
//! which keeps a large job from flooding any one rank.

use super::{Blocks, Team};
use crate::{Datatype, Result, Scratch};

const PARTNERS_AT_ONCE: usize = 32;

impl Team<'_> {
    pub(super) async fn alltoall(self, send: &Blocks, recv: &Blocks) {
        let mut own = Some(self.rank);
        for first in (1..self.size.max(2)).step_by(PARTNERS_AT_ONCE) {
            let distances = first..self.size.min(first + PARTNERS_AT_ONCE);
            let sources = distances.clone().map(|distance| self.before(self.rank, distance));
            let targets = distances.map(|distance| self.after(self.rank, distance));
            let receives = sources.map(|from| self.irecv(from, &recv.get(from)));
            let transfers = receives.chain(targets.map(|to| self.isend(to, &send.get(to)))).collect();
            if let Some(own) = own.take() {
                self.copy(&send.get(own), &recv.get(own));
            }
            self.finish_all(transfers).await;
        }
    }

    /// In each round, the ranks whose numbers add up to it trade blocks. That needs room for only one.
    pub(super) async fn alltoall_in_place(self, blocks: &Blocks) -> Result<()> {
        let scratch =
            Scratch::uninitialised(self.others().map(|rank| blocks.len_of(rank)).max().unwrap_or(0), &Datatype::BYTE)?;
        for partner in (0..self.size).map(|round| self.before(round, self.rank)).filter(|&partner| partner != self.rank)
        {
            let block = blocks.get(partner);
            let copy = scratch.buffer().elements(0, block.len());
            block.copy_to(&copy);
            self.exchange(partner, &copy, partner, &block).await;
        }
        Ok(())
    }
}
