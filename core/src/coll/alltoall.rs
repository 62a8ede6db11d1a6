//! All-to-all, of blocks of n bytes.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Direct | (p − 1) (α + nβ), with a bounded number of messages under way at once | Unless in place |
//! | Pairwise | (p − 1) (α + nβ), one after another | In place, where it needs room for only one block |

use super::select::{Operation, Shape};
use super::{Blocks, Team};
use crate::buffer::Scratch;
use crate::error::Result;
use crate::settings::Algorithm;

impl Team<'_> {
    pub(super) async fn alltoall(self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let shape =
            Shape { bytes: recv.len_of(self.rank), is_in_place: send.is_none(), ..self.shape_of_exchange(recv) };
        match (self.select(Operation::Alltoall, shape), send) {
            (Algorithm::Segment, _) => self.segment().alltoall(send, recv).await,
            (Algorithm::Direct, Some(send)) => {
                self.alltoall_directly(send, recv).await;
                Ok(())
            }
            _ => self.alltoall_pairwise(send, recv).await,
        }
    }

    /// Each rank starts with a different partner. The bound on partners keeps a large job from flooding any one rank.
    async fn alltoall_directly(self, send: &Blocks<'_>, recv: &Blocks<'_>) {
        let (mut own, at_once) = (Some(self.rank), self.runtime().settings().alltoall_partners as usize);
        for first in (1..self.size.max(2)).step_by(at_once) {
            let distances = first..self.size.min(first + at_once);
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

    /// In each round, the ranks whose numbers add up to it trade blocks.
    async fn alltoall_pairwise(self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let longest = self.others().map(|rank| recv.len_of(rank)).max().filter(|_| send.is_none());
        let scratch = Scratch::bytes(longest.unwrap_or(0))?;
        send.inspect(|send| self.copy(&send.get(self.rank), &recv.get(self.rank)));
        for partner in (0..self.size).map(|round| self.before(round, self.rank)).filter(|&partner| partner != self.rank)
        {
            let block = recv.get(partner);
            let outgoing = send.map(|send| send.get(partner)).unwrap_or_else(|| {
                block.copy_to(scratch.buffer());
                scratch.buffer().elements(0..block.len())
            });
            self.exchange(partner, &outgoing, partner, &block).await;
        }
        Ok(())
    }
}
