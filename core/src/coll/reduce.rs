//! Reduce. If p is not a power of two, both algorithms take one more round of the whole vector.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Binomial tree | log p (α + nβ + nγ) | While latency dominates |
//! | Rabenseifner | 2α log p + (2nβ + nγ) (p − 1) / p | For long vectors, whose combining all ranks then share |

use super::barrier::doublings;
use super::select::Operation;
use super::tree::{Climber, Tree};
use super::{Reduction, Team};
use crate::buffer::Scratch;
use crate::error::Result;
use crate::settings::Algorithm;

impl Team<'_> {
    /// Reduces to the `root`, or to everyone. A failure is kept for the end of the call, which the others take part in.
    pub(super) async fn reduce_in_segment(self, reduction: &Reduction<'_>, root: Option<usize>) -> Result<()> {
        let kernel = reduction.kernel().expect("the segment was chosen for an operation that has one");
        self.segment().reduce(kernel, reduction, root).await.unwrap_or_else(|error| self.call.fail(error));
        Ok(())
    }

    /// Only the root's `recv` is written.
    pub(super) async fn reduce(self, reduction: &Reduction<'_>, root: usize) -> Result<()> {
        let (input, tree) = (reduction.input(), Tree::new(self.size));
        let algorithm = self.select(Operation::Reduce, self.shape_of_reduction(reduction));
        match algorithm {
            Algorithm::Segment => return self.reduce_in_segment(reduction, Some(root)).await,
            Algorithm::Hierarchical => return self.reduce_by_levels(reduction, root).await,
            _ => {}
        }
        let deputy = Climber::deputy(tree, tree.leaf(self.rank), root);
        if deputy != self.rank {
            self.send(deputy, input).await;
            return Ok(());
        }
        if self.size == 1 {
            reduction.send.iter().for_each(|send| send.copy_to(&reduction.recv));
            return Ok(());
        }
        let (spare, own) = (Scratch::like(input)?, (self.rank != root).then(|| Scratch::like(input)).transpose()?);
        let out = own.as_ref().map_or(&reduction.recv, Scratch::buffer);
        let mut climber = Climber::new(self, &reduction.op, root, [input, out, spare.buffer()]).await;
        // Of two partners, the one on the root's side of the bit carries on.
        let away = climber.leaf ^ tree.leaf(root);
        if algorithm == Algorithm::Rabenseifner {
            let rounds = climber.halve(self.runtime().settings().reduce_rabenseifner_from).await;
            for (bit, kept, given) in rounds.into_iter().rev() {
                if away & bit != 0 {
                    self.send(climber.partner(bit), &out.elements(kept)).await;
                    break;
                }
                self.recv(climber.partner(bit), &out.elements(given)).await;
            }
        } else {
            for bit in doublings(tree.leaves) {
                if away & bit != 0 {
                    self.send(climber.partner(bit), climber.partial).await;
                    break;
                }
                climber.absorb(climber.partner(bit), None, 0..input.count()).await;
            }
        }
        Ok(())
    }
}
