//! Reduce-scatter, of a vector of n bytes.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Allreduce | That of an allreduce of the whole vector, which has the fewest rounds | For short vectors |
//! | Pairwise | (p − 1) α + (nβ + nγ) (p − 1) / p | Otherwise |

use super::pieces::pieces;
use super::select::{Operation, Shape};
use super::tree::Combiner;
use super::{Reduction, Team};
use crate::buffer::{Buffer, Scratch};
use crate::error::Result;
use crate::settings::Algorithm;

fn share<'a>(whole: &Buffer<'a>, starts: &[usize], rank: usize) -> Buffer<'a> {
    whole.elements(starts[rank]..starts[rank + 1])
}

impl Team<'_> {
    pub(super) async fn reduce_scatter(mut self, reduction: &Reduction<'_>, counts: &[usize]) -> Result<()> {
        let (input, out) = (reduction.input(), reduction.recv.elements(0..counts[self.rank]));
        let starts: Vec<usize> =
            counts.iter().chain([&0]).scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        let shape = Shape { ranks: self.size, bytes: input.len(), ..Shape::default() };
        if self.select(Operation::ReduceScatter, shape) == Algorithm::Allreduce {
            // A rank with another count may have chosen the other algorithm, and only talks on one level.
            self.hierarchy = None;
            let whole = Scratch::like(input)?;
            self.allreduce(&Reduction {
                send: Some(input.clone()),
                recv: whole.buffer().clone(),
                op: reduction.op.clone(),
            })
            .await?;
            share(whole.buffer(), &starts, self.rank).copy_to(&out);
            return Ok(());
        }
        // In place, a piece of the result overwrites only operands of that piece and of earlier ones.
        for piece in pieces(counts.iter().copied().max().unwrap_or(0), input.datatype()) {
            self.trade_shares(reduction, |rank| share(input, &starts, rank).clipped(&piece), out.clipped(&piece))
                .await?;
        }
        Ok(())
    }

    async fn trade_shares<'b>(
        self,
        reduction: &Reduction<'_>,
        share: impl Fn(usize) -> Buffer<'b>,
        out: Buffer<'b>,
    ) -> Result<()> {
        // Shares come from the ranks below, downwards, and then from those above, downwards too. Each run is combined
        // by itself, so that the operands stay in order.
        let combiner = Combiner::new(&reduction.op, reduction.input());
        let room = |is_needed: bool| Scratch::new(if is_needed { out.count() } else { 0 }, out.datatype());
        let (ranks_below, ranks_above) = (self.rank, self.size - 1 - self.rank);
        let [low, high, spare] =
            [room(ranks_below > 0)?, room(ranks_above > 0)?, room(ranks_below > 0 || ranks_above > 1)?];
        let own = share(self.rank);
        let (mut below, mut above) = (&own, None);
        for distance in 1..self.size {
            let (to, from) = (self.after(self.rank, distance), self.before(self.rank, distance));
            let opens_run = from > self.rank && above.is_none();
            let theirs = if opens_run { high.buffer() } else { spare.buffer() };
            self.exchange(to, &share(to), from, theirs).await;
            if from < self.rank {
                combiner.combine(theirs, below, low.buffer());
                below = low.buffer();
            } else if let Some(above) = above.replace(high.buffer()) {
                combiner.combine(theirs, above, above);
            }
        }
        // In place, the result may overlap this rank's own share.
        match above {
            Some(above) if reduction.send.is_some() => combiner.combine(below, above, &out),
            Some(above) => {
                combiner.combine(below, above, above);
                above.copy_to(&out);
            }
            None if below.base() != out.base() => below.copy_to(&out),
            None => {}
        }
        Ok(())
    }
}
