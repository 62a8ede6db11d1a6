//! Allgather. Bruck's algorithm takes ceil(log2 p) rounds and two extra copies, and wins for short totals. A ring takes
//! p - 1 rounds, with no copy and only two connections. A few ranks simply all send to each other, in one round.

use super::barrier::doublings;
use super::{Blocks, Team};
use crate::{Buffer, Datatype, Result, Scratch};

const DIRECT_UP_TO_RANKS: usize = 4;
const BRUCK_UP_TO_BYTES: usize = 256 << 10;

impl Team<'_> {
    pub(super) async fn allgather(self, send: Option<&Buffer>, recv: &Blocks) -> Result<()> {
        let own = recv.get(self.rank);
        if self.size <= DIRECT_UP_TO_RANKS {
            let sends = self.others().map(|rank| self.isend(rank, send.unwrap_or(&own)));
            let transfers = sends.chain(self.others().map(|rank| self.irecv(rank, &recv.get(rank)))).collect();
            send.inspect(|send| self.copy(send, &own));
            self.finish_all(transfers).await;
            return Ok(());
        }
        send.inspect(|send| self.copy(send, &own));
        if (0..self.size).map(|rank| recv.len_of(rank)).sum::<usize>() <= BRUCK_UP_TO_BYTES {
            return self.allgather_bruck(recv).await;
        }
        self.pass_round_ring(recv, None).await;
        Ok(())
    }

    async fn allgather_bruck(self, blocks: &Blocks) -> Result<()> {
        // The blocks are packed in the order of their distance from the caller.
        let mut starts = vec![0];
        for distance in 0..self.size {
            starts.push(starts[distance] + blocks.len_of(self.after(self.rank, distance)));
        }
        let scratch = Scratch::new(starts[self.size], &Datatype::BYTE)?;
        let part = |first: usize, count: usize| {
            scratch.buffer().elements(starts[first] as isize, starts[first + count] - starts[first])
        };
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
    pub(super) async fn pass_round_ring(self, blocks: &Blocks, complete: Option<usize>) {
        let (next, previous) = (self.after(self.rank, 1), self.before(self.rank, 1));
        for round in 0..self.size - 1 {
            let block = |distance| blocks.get(self.before(self.rank, distance));
            let sending = (complete != Some(next)).then(|| self.isend(next, &block(round)));
            let receiving = (complete != Some(self.rank)).then(|| self.irecv(previous, &block(round + 1)));
            self.finish_all(sending.into_iter().chain(receiving).collect()).await;
        }
    }
}
