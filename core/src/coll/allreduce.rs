//! Allreduce. If p is not a power of two, both algorithms take two more rounds of the whole vector.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Recursive doubling | log p (α + nβ + nγ) | While latency dominates |
//! | Rabenseifner | 2α log p + (2nβ + nγ) (p − 1) / p | For long vectors |

use super::barrier::doublings;
use super::select::Operation;
use super::tree::{Climber, Tree};
use super::{Reduction, Team};
use crate::buffer::Scratch;
use crate::error::Result;
use crate::settings::Algorithm;

impl Team<'_> {
    pub(crate) async fn allreduce(self, reduction: &Reduction<'_>) -> Result<()> {
        let (input, out, tree) = (reduction.input(), &reduction.recv, Tree::new(self.size));
        let algorithm = self.select(Operation::Allreduce, self.shape_of_reduction(reduction));
        match algorithm {
            Algorithm::Segment => return self.reduce_in_segment(reduction, None).await,
            Algorithm::Hierarchical => return self.allreduce_by_levels(reduction).await,
            _ => {}
        }
        let deputy = Climber::deputy(tree, tree.leaf(self.rank), 0);
        if deputy != self.rank {
            self.send(deputy, input).await;
            self.recv(deputy, out).await;
            return Ok(());
        }
        if self.size == 1 {
            reduction.send.iter().for_each(|send| send.copy_to(out));
            return Ok(());
        }
        let spare = Scratch::like(out)?;
        let mut climber = Climber::new(self, &reduction.op, 0, [input, out, spare.buffer()]).await;
        if algorithm == Algorithm::Rabenseifner {
            let rounds = climber.halve(self.runtime().settings().allreduce_rabenseifner_from).await;
            for (bit, kept, given) in rounds.into_iter().rev() {
                let partner = climber.partner(bit);
                self.exchange(partner, &out.elements(kept), partner, &out.elements(given)).await;
            }
        } else {
            for bit in doublings(tree.leaves) {
                climber.absorb(climber.partner(bit), Some(0..out.count()), 0..out.count()).await;
            }
        }
        if let Some(mate) = climber.pair_mate() {
            self.send(mate, out).await;
        }
        Ok(())
    }
}
