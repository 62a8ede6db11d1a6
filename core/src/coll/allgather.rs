//! Allgather, of n bytes in all.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Direct | (p − 1) α + nβ (p − 1) / p, with all messages under way at once | For a few ranks |
//! | Ring | (p − 1) α + nβ (p − 1) / p, over only two connections | For long blocks |
//! | Hierarchical | ⌈log p⌉ α + nβ (1 + 1 / k), and one more copy | Otherwise, across nodes |
//! | Bruck | ⌈log p⌉ α + nβ (p − 1) / p, and one more copy | Otherwise |
//!
//! In the ring and in the hierarchy, each byte crosses each node's link once.

use std::ops::Range;

use super::ascent::evenly;
use super::barrier::doublings;
use super::describe::starts_of;
use super::hierarchy::ByLevels;
use super::select::{Operation, Shape};
use super::{Blocks, Team};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error::Result;
use crate::settings::Algorithm;

impl<'a> Team<'a> {
    pub(super) async fn allgather(self, send: Option<&Buffer<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let bytes = recv.of_ranks(0..self.size).map(|blocks| blocks.len()).sum();
        let shape = Shape { bytes, ..self.shape_of_exchange(recv) };
        let mut algorithm = self.select(Operation::Allgather, shape);
        if algorithm == Algorithm::Segment {
            if let Some(outcome) = self.in_segment(|segment| segment.allgather(send, recv)).await.flatten() {
                outcome.unwrap_or_else(|error| self.call.fail(error));
                return Ok(());
            }
            algorithm = self.select(Operation::Allgather, Shape { has_segment: false, ..shape });
        }
        let own = recv.get(self.rank);
        match algorithm {
            Algorithm::Hierarchical => self.allgather_by_levels(send.unwrap_or(&own), recv).await?,
            Algorithm::Bruck => boxed!(self.allgather_bruck(send.unwrap_or(&own), recv)).await?,
            Algorithm::Direct => {
                let sends = self.others().filter(|_| recv.is_sent(&own)).map(|to| self.isend(to, send.unwrap_or(&own)));
                let receives = recv.sent_among(self.others()).map(|(from, block)| self.irecv(from, &block));
                let transfers = sends.chain(receives).collect();
                send.inspect(|send| self.copy(send, &own));
                self.finish_all(transfers).await;
            }
            _ => {
                send.inspect(|send| self.copy(send, &own));
                boxed!(self.allgather_round_ring(recv)).await;
            }
        }
        Ok(())
    }

    /// Gets the parts of the ranks at some `distances` after the caller, which has the first of them. `part` says where
    /// those at some distances go.
    async fn disseminate<'b>(self, distances: Range<usize>, part: impl Fn(Range<usize>) -> Buffer<'b>) {
        let Range { start, end } = distances;
        for hop in doublings(end - start) {
            let (to, from, next) = (self.before(self.rank, hop), self.after(self.rank, hop), start + hop);
            let count = hop.min(end - next);
            self.exchange(to, &part(start..start + count), from, &part(next..next + count)).await;
        }
    }

    async fn allgather_bruck(self, own: &Buffer<'_>, blocks: &Blocks<'_>) -> Result<()> {
        // The blocks are packed in the order of their distance from the caller.
        let starts = starts_of((0..self.size).map(|distance| blocks.len_of(self.after(self.rank, distance))));
        let packed = Scratch::new(starts[self.size], &Datatype::BYTE)?;
        let part = |distances: Range<usize>| packed.buffer().elements(starts[distances.start]..starts[distances.end]);
        self.copy(own, &part(0..1));
        self.disseminate(0..self.size, part).await;
        let runs = [self.rank..self.size, 0..self.rank].into_iter();
        blocks.beside(runs, packed.buffer()).for_each(|(block, packed)| packed.copy_to(&block));
        Ok(())
    }

    /// The node gathers its own blocks. Each leader then gets those of a share of the nodes, and spreads them.
    fn allgather_by_levels(self, own: &'a Buffer<'a>, blocks: &'a Blocks<'a>) -> ByLevels<'a> {
        boxed!(async move {
            let hierarchy = self.hierarchy();
            let (map, nodes) = (&hierarchy.nodes, hierarchy.nodes.nodes());
            // The blocks are packed by the distance of their node from the caller's.
            let runs_at = move |distance: usize| map.runs_on((hierarchy.node + distance) % nodes);
            let len_at = |distance| runs_at(distance).flat_map(|run| blocks.of_ranks(run)).map(|it| it.len()).sum();
            let starts = starts_of((0..nodes).map(len_at));
            let packed = Scratch::new(starts[nodes], &Datatype::BYTE)?;
            let bytes = |distances: Range<usize>| starts[distances.start]..starts[distances.end];
            let part = |distances| packed.buffer().elements(bytes(distances));

            let shares = self.shares_for(starts[nodes]).min(1 << nodes.ilog2());
            let (levels, distances) = (self.levels(shares), evenly(nodes, shares));
            let ours = match blocks {
                Blocks::Regular { .. } => Blocks::Regular { all: part(0..1), count: blocks.len_of(0) },
                Blocks::Irregular(_) => {
                    Blocks::Irregular(blocks.beside(runs_at(0), &part(0..1)).map(|it| it.1).collect())
                }
            };
            levels.node.allgather(Some(own), &ours).await?;
            if let Some((share, leaders)) = levels.led {
                let distances = distances(share..share + 1);
                if let first @ 1.. = distances.start {
                    let (to, from) = (leaders.before(leaders.rank, first), leaders.after(leaders.rank, first));
                    leaders.exchange(to, &part(0..1), from, &part(first..first + 1)).await;
                }
                leaders.disseminate(distances, part).await;
            }
            levels.spread(packed.buffer(), |shares| bytes(distances(shares))).await?;
            let runs = (0..nodes).flat_map(runs_at);
            blocks.beside(runs, packed.buffer()).for_each(|(block, packed)| packed.copy_to(&block));
            Ok(())
        })
    }

    async fn allgather_round_ring(self, blocks: &Blocks<'_>) {
        let (ring, _) = self.in_node_order(0);
        let (next, previous) = (ring.after(ring.rank, 1), ring.before(ring.rank, 1));
        let block = |distance| blocks.get(self.at_position(ring.before(ring.rank, distance)));
        for round in 0..self.size - 1 {
            let (sent, received) = (block(round), block(round + 1));
            let receiving = blocks.is_sent(&received).then(|| ring.irecv(previous, &received));
            let sending = blocks.is_sent(&sent).then(|| ring.isend(next, &sent));
            for transfer in receiving.into_iter().chain(sending) {
                ring.finish(transfer).await;
            }
        }
    }
}
