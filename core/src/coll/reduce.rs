//! Reduce. If p is not a power of two, the flat algorithms take one more round of the whole vector.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Hierarchical, short | A reduce within the node, and one among the leaders | Across nodes |
//! | Hierarchical, long | A [seal](super::seal), 2nβ + nγ within the node, and a reduce of n / k bytes among the leaders | Across nodes |
//! | Binomial tree | log p (α + nβ + nγ) | While latency dominates |
//! | Rabenseifner | 2α log p + (2nβ + nγ) (p − 1) / p | For long vectors, whose combining all ranks then share |

use super::ascent::{Ascent, Step, evenly, unevenly};
use super::hierarchy::{ByLevels, Levels};
use super::seal::Receivers;
use super::select::{Operation, halved_from};
use super::{Reduction, Team};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::error::Result;
use crate::settings::Algorithm;

impl<'a> Team<'a> {
    /// Room for the partial results of a rank that is not the root, if it has any.
    fn room_for(self, input: &Buffer<'_>, is_needed: bool) -> Result<Option<Scratch>> {
        is_needed.then(|| self.call.room_for_operand(input.count(), input.datatype())).transpose()
    }

    /// Reduces to the `root`, or to everyone. A failure is kept for the end of the call, which the others take part in.
    pub(super) async fn reduce_in_segment(self, reduction: &Reduction<'_>, root: Option<usize>) -> Result<()> {
        let kernel = reduction.kernel().expect("the segment was chosen for an operation that has one");
        if let Some(Err(error)) = self.in_segment(|segment| segment.reduce(kernel, reduction, root)).await {
            self.call.fail(error);
        }
        Ok(())
    }

    /// Only the root's `recv` is written.
    pub(super) async fn reduce(self, reduction: &Reduction<'_>, root: usize) -> Result<()> {
        let ascent = match self.select(Operation::Reduce, self.shape_of_reduction(reduction)) {
            Algorithm::Segment => return self.reduce_in_segment(reduction, Some(root)).await,
            Algorithm::Hierarchical => return self.reduce_by_levels(reduction, root).await,
            Algorithm::Rabenseifner => Ascent::halving(self.size, self.rank),
            _ => Ascent::new(self.size, self.rank, 1),
        };
        let (input, from) =
            (reduction.input(), halved_from(self.runtime().settings().reduce_rabenseifner_from, self.size));
        let steps = ascent.towards(root).steps(unevenly(input, ascent.shares(), from));
        let own = self.room_for(input, self.rank != root && steps.clone().any(|step| step.keep.is_some()))?;
        let out = own.as_ref().map_or(&reduction.recv, Scratch::buffer);
        self.climb(steps.clone(), &reduction.op, input, out).await?;
        // The halves come together again. Of two partners, the one on the root's side of the bit carries on.
        let away = ascent.leaf_of(self.rank) ^ ascent.leaf_of(root);
        for Step { partner, bit, keep, give } in steps.rev() {
            let Some((kept, given)) = keep.zip(give) else { break };
            if away & bit != 0 {
                self.send(partner, &out.elements(kept)).await;
                break;
            }
            self.recv(partner, &out.elements(given)).await;
        }
        Ok(())
    }

    fn reduce_by_levels(self, reduction: &'a Reduction<'a>, root: usize) -> ByLevels<'a> {
        boxed!(async move {
            let (input, shares) = (reduction.input(), self.shares_for(reduction.input().len()));
            if shares > 1 {
                self.compare_lengths(reduction, Receivers::Root(root)).await?;
            }
            let (levels @ Levels { hierarchy, led, .. }, cut) = (self.levels(shares), evenly(input.count(), shares));
            let own = self.room_for(input, self.rank != root && (shares > 1 || led.is_some()))?;
            let out = own.as_ref().map_or(&reduction.recv, Scratch::buffer);
            let (root_node, op) = (hierarchy.nodes.node_of(root), reduction.op.clone());
            let part = |share| out.elements(cut(share..share + 1));
            levels
                .reduce_to_leaders(&Reduction { send: Some(input.clone()), recv: out.clone(), op: op.clone() })
                .await?;
            if let Some((share, leaders)) = led {
                leaders.reduce(&Reduction { send: None, recv: part(share), op }, root_node).await?;
                if hierarchy.node == root_node && self.rank != root {
                    self.send(root, &part(share)).await;
                }
            }
            if self.rank == root {
                let leaders = (0..shares).map(|share| (share, hierarchy.leader(root_node, share, shares)));
                let others = leaders.filter(|&(_, leader)| leader != root);
                self.finish_all(others.map(|(share, leader)| self.irecv(leader, &part(share))).collect()).await;
            }
            Ok(())
        })
    }
}

impl Levels<'_> {
    /// Leaves each leader with its [even](evenly) share of the node's result.
    pub(super) async fn reduce_to_leaders(&self, reduction: &Reduction<'_>) -> Result<()> {
        let (input, shares) = (reduction.input(), self.ascent.shares());
        if shares == 1 {
            return self.node.reduce(reduction, 0).await;
        }
        self.node.climb(self.ascent.steps(evenly(input.count(), shares)), &reduction.op, input, &reduction.recv).await
    }
}
