//! Allreduce. If p is not a power of two, the flat algorithms take two more rounds of the whole vector.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Hierarchical, short | A reduce and a broadcast within the node, around an allreduce among the leaders | Across nodes |
//! | Hierarchical, long | A [seal](super::seal), 2nβ + nγ within the node, and an allreduce of n / k bytes among the leaders | Across nodes |
//! | Recursive doubling | log p (α + nβ + nγ) | While latency dominates |
//! | Rabenseifner | 2α log p + (2nβ + nγ) (p − 1) / p | For long vectors |

use super::ascent::{Ascent, evenly, unevenly};
use super::hierarchy::{ByLevels, Levels};
use super::seal::Receivers;
use super::select::{Operation, halved_from};
use super::{Reduction, Team};
use crate::boxed::boxed;
use crate::error::Result;
use crate::settings::Algorithm;

impl<'a> Team<'a> {
    pub(crate) async fn allreduce(self, reduction: &Reduction<'_>) -> Result<()> {
        let (input, out, ascent) = (reduction.input(), &reduction.recv, Ascent::halving(self.size, self.rank));
        match self.select(Operation::Allreduce, self.shape_of_reduction(reduction)) {
            Algorithm::Segment => self.reduce_in_segment(reduction, None).await?,
            Algorithm::Hierarchical => self.allreduce_by_levels(reduction).await?,
            Algorithm::Rabenseifner => {
                let from = halved_from(self.runtime().settings().allreduce_rabenseifner_from, self.size);
                let steps = ascent.steps(unevenly(out, ascent.shares(), from));
                self.climb(steps.clone(), &reduction.op, input, out).await?;
                self.descend(steps, out).await;
            }
            _ => {
                // Partners trade everything in each round, so only a pair has a way back.
                let steps = ascent.steps(|_| 0..out.count());
                self.climb(steps.clone(), &reduction.op, input, out).await?;
                self.descend(steps.clone().next().filter(|step| step.bit == 0).into_iter(), out).await;
            }
        }
        Ok(())
    }

    fn allreduce_by_levels(self, reduction: &'a Reduction<'a>) -> ByLevels<'a> {
        boxed!(async move {
            let (out, shares) = (&reduction.recv, self.shares_for(reduction.input().len()));
            if shares > 1 {
                self.compare_lengths(reduction, Receivers::All).await?;
                if self.call.has_given_up() {
                    return Ok(());
                }
            }
            let (levels @ Levels { led, .. }, cut) = (self.levels(shares), evenly(out.count(), shares));
            levels.reduce_to_leaders(reduction).await?;
            if let Some((share, leaders)) = led {
                let recv = out.elements(cut(share..share + 1));
                leaders.allreduce(&Reduction { send: None, recv, op: reduction.op.clone() }).await?;
            }
            levels.spread(out, cut).await
        })
    }
}
