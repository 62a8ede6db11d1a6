//! All-to-all, of blocks of n bytes.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Hierarchical | That of the [gateways](super::gateways) | For short, regular blocks on many ranks, across nodes |
//! | Bruck | ⌈log p⌉ (α + pnβ / 2), over 2 ⌈log p⌉ connections | For those on one node, or on too many |
//! | Padded | An allreduce, and then one of those for [padded](super::padded) blocks | For irregular blocks on many ranks |
//! | Direct | (p − 1) (α + nβ), with a bounded number of messages under way at once | Otherwise, unless in place |
//! | Pairwise | (p − 1) (α + nβ), one after another | In place, where it needs room for only one block |

use super::barrier::doublings;
use super::padded::{Cells, Census};
use super::select::{Operation, Shape};
use super::{Blocks, Team};
use crate::boxed::boxed;
use crate::buffer::Scratch;
use crate::datatype::Datatype;
use crate::error::Result;
use crate::op::Builtin;
use crate::settings::Algorithm;

impl Team<'_> {
    pub(super) async fn alltoall(self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let shape = Shape {
            bytes: recv.len_of(self.rank),
            has_segment: false,
            is_in_place: send.is_none(),
            ..self.shape_of_exchange(recv)
        };
        match self.select(Operation::Alltoall, self.with_gateways(shape)) {
            Algorithm::Padded => boxed!(self.alltoall_padded(send, recv)).await,
            algorithm => self.alltoall_by(algorithm, send, recv).await,
        }
    }

    async fn alltoall_by(self, algorithm: Algorithm, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        match (algorithm, send) {
            (Algorithm::Hierarchical, _) => boxed!(self.alltoall_by_gateways(send.unwrap_or(recv), recv)).await,
            (Algorithm::Bruck, _) => boxed!(self.alltoall_bruck(send, recv)).await,
            (Algorithm::Direct, Some(send)) => {
                self.alltoall_directly(send, recv).await;
                Ok(())
            }
            _ => self.alltoall_pairwise(send, recv).await,
        }
    }

    /// The ranks count their short blocks together. If they have few, as in a halo exchange, all go directly.
    async fn alltoall_padded(self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let (settings, blocks) = (self.runtime().settings(), send.unwrap_or(recv));
        let mut census = Census::of(self.others().map(|rank| blocks.len_of(rank)), settings.alltoall_aggregate_up_to);
        self.allreduce_words(census.counts(), Builtin::Sum).await?;
        let (cells, few) = (self.size * self.size, self.size * settings.alltoall_partners as usize);
        let Some(room) = census.best_room(cells, few) else {
            return self.alltoall_by(Algorithm::Direct, send, recv).await;
        };
        let mut cells = Cells::new(self.size, room)?;
        let unsent = Blocks::Irregular((0..self.size).map(|rank| cells.put(rank, blocks.get(rank))).collect());
        let shape = Shape { bytes: room, is_regular: true, has_segment: false, is_in_place: true, ..self.shape() };
        self.alltoall_by(self.select(Operation::Alltoall, self.with_gateways(shape)), None, &cells.blocks()).await?;
        let unfilled = Blocks::Irregular((0..self.size).map(|rank| cells.take(self, rank, recv.get(rank))).collect());
        self.alltoall_by(Algorithm::Direct, send.and(Some(&unsent)), &unfilled).await
    }

    /// A block reaches its rank by one hop for each bit that is set in the distance to it.
    async fn alltoall_bruck(self, send: Option<&Blocks<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let (send, len) = (send.unwrap_or(recv), recv.len_of(self.rank));
        // The blocks are held in the order of their whole distances. At most half of them move in a round.
        let (outgoing, incoming) = (self.size, self.size + self.size / 2);
        let scratch = Scratch::new(2 * self.size * len, &Datatype::BYTE)?;
        let part = |first: usize, count: usize| scratch.buffer().elements(first * len..(first + count) * len);
        (0..self.size).for_each(|distance| self.copy(&send.get(self.after(self.rank, distance)), &part(distance, 1)));
        for hop in doublings(self.size) {
            // Each run of blocks that move: where it is held, its length, and its place in the message.
            let runs =
                (hop..self.size).step_by(2 * hop).map(|first| (first, hop.min(self.size - first), (first - hop) / 2));
            let moving = runs.clone().map(|(_, count, _)| count).sum();
            runs.clone().for_each(|(first, count, at)| part(first, count).copy_to(&part(outgoing + at, count)));
            let (to, from) = (self.after(self.rank, hop), self.before(self.rank, hop));
            self.exchange(to, &part(outgoing, moving), from, &part(incoming, moving)).await;
            runs.for_each(|(first, count, at)| part(incoming + at, count).copy_to(&part(first, count)));
        }
        (0..self.size).for_each(|distance| part(distance, 1).copy_to(&recv.get(self.before(self.rank, distance))));
        Ok(())
    }

    /// Each rank starts with a different partner. The bound on partners keeps a large job from flooding any one rank.
    pub(super) async fn alltoall_directly(self, send: &Blocks<'_>, recv: &Blocks<'_>) {
        let (mut own, at_once) = (Some(self.rank), self.runtime().settings().alltoall_partners as usize);
        for first in (1..self.size.max(2)).step_by(at_once) {
            let distances = first..self.size.min(first + at_once);
            let sources = distances.clone().map(|distance| self.before(self.rank, distance));
            let targets = distances.map(|distance| self.after(self.rank, distance));
            let receives = recv.sent_among(sources).map(|(from, block)| self.irecv(from, &block));
            let sends = send.sent_among(targets).map(|(to, block)| self.isend(to, &block));
            let transfers = receives.chain(sends).collect();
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
            let [outgoing, block] = [&outgoing, &block].map(|it| recv.is_sent(it).then_some(it));
            self.trade(partner, outgoing, block).await;
        }
        Ok(())
    }
}
