//! Allgather, of n bytes in all.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Direct | (p − 1) α + nβ (p − 1) / p, with all messages under way at once | For a few ranks |
//! | Bruck | ⌈log p⌉ α + nβ (p − 1) / p, and two more copies | For short results |
//! | Ring | (p − 1) α + nβ (p − 1) / p, over only two connections | Otherwise |

use super::barrier::doublings;
use super::select::{Operation, Shape};
use super::{Blocks, Team};
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error::Result;
use crate::settings::Algorithm;

impl Team<'_> {
    pub(super) async fn allgather(self, send: Option<&Buffer<'_>>, recv: &Blocks<'_>) -> Result<()> {
        let bytes = (0..self.size).map(|rank| recv.len_of(rank)).sum();
        let algorithm = self.select(Operation::Allgather, Shape { bytes, ..self.shape_of_exchange(recv) });
        if algorithm == Algorithm::Segment {
            return self.segment().allgather(send, recv).await;
        }
        let own = recv.get(self.rank);
        if algorithm == Algorithm::Direct {
            let sends = self.others().map(|rank| self.isend(rank, send.unwrap_or(&own)));
            let transfers = sends.chain(self.others().map(|rank| self.irecv(rank, &recv.get(rank)))).collect();
            send.inspect(|send| self.copy(send, &own));
            self.finish_all(transfers).await;
            return Ok(());
        }
        send.inspect(|send| self.copy(send, &own));
        if algorithm == Algorithm::Bruck {
            return self.allgather_bruck(recv).await;
        }
        self.pass_round_ring(recv, None).await;
        Ok(())
    }

    async fn allgather_bruck(self, blocks: &Blocks<'_>) -> Result<()> {
        // The blocks are packed in the order of their distance from the caller.
        let mut starts = vec![0];
        for distance in 0..self.size {
            starts.push(starts[distance] + blocks.len_of(self.after(self.rank, distance)));
        }
        let scratch = Scratch::new(starts[self.size], &Datatype::BYTE)?;
        let part = |first: usize, count: usize| scratch.buffer().elements(starts[first]..starts[first + count]);
        blocks.get(self.rank).copy_to(&part(0, 1));
        for distance in doublings(self.size) {
            let (count, to, from) =
                (distance.min(self.size - distance), self.before(self.rank, distance), self.after(self.rank, distance));
            self.exchange(to, &part(0, count), from, &part(distance, count)).await;
        }
        (1..self.size).for_each(|distance| part(distance, 1).copy_to(&blocks.get(self.after(self.rank, distance))));
        Ok(())
    }

    /// Each rank starts with its own block and ends with all. Nothing is sent to one that is `complete` already.
    pub(super) async fn pass_round_ring(self, blocks: &Blocks<'_>, complete: Option<usize>) {
        let (next, previous) = (self.after(self.rank, 1), self.before(self.rank, 1));
        for round in 0..self.size - 1 {
            let block = |distance| blocks.get(self.before(self.rank, distance));
            let sending = (complete != Some(next)).then(|| self.isend(next, &block(round)));
            let receiving = (complete != Some(self.rank)).then(|| self.irecv(previous, &block(round + 1)));
            self.finish_all(sending.into_iter().chain(receiving).collect()).await;
        }
    }
}
