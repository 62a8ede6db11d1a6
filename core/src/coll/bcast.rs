//! Broadcast.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Binomial tree | ⌈log p⌉ (α + nβ) | While latency dominates |
//! | Scatter, then ring | (⌈log p⌉ + p − 1) α + 2nβ (p − 1) / p | For long buffers on many ranks |

use super::binomial::Binomial;
use super::select::{Operation, Shape};
use super::team::poison;
use super::{Blocks, Team};
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error;
use crate::error::{Error, Result};
use crate::settings::Algorithm;

impl Team<'_> {
    pub(crate) async fn bcast(self, buffer: &Buffer<'_>, root: usize) -> Result<()> {
        let shape = Shape { bytes: buffer.len(), ..self.shape() };
        let mut algorithm = self.select(Operation::Bcast, shape);
        if algorithm == Algorithm::Segment {
            let poison = (self.call.has_given_up() && self.rank == root).then(poison);
            if let Some(outcome) = self.segment().bcast(poison.as_ref().unwrap_or(buffer), root).await {
                outcome.unwrap_or_else(|error| self.call.fail(error));
                return Ok(());
            }
            algorithm = self.select(Operation::Bcast, Shape { has_segment: false, ..shape });
        }
        match algorithm {
            Algorithm::Hierarchical => self.bcast_by_levels(buffer, root).await,
            Algorithm::Ring => Box::pin(self.bcast_by_ring(buffer, root)).await,
            _ => {
                self.bcast_by_tree(buffer, root).await;
                Ok(())
            }
        }
    }

    async fn bcast_by_tree(self, buffer: &Buffer<'_>, root: usize) {
        let tree = Binomial::new(self, root);
        if let Some(parent) = tree.parent() {
            let received = self.recv(parent, buffer).await;
            if received < buffer.len() {
                self.call.fail(mismatch(received, buffer.len()));
            }
        }
        // After a failure the subtree gets nothing, and so fails too.
        let nothing = Buffer::empty();
        let buffer = if self.call.outcome().is_ok() { buffer } else { &nothing };
        self.finish_all(tree.children().map(|(child, ..)| self.isend(child, buffer)).collect()).await;
    }

    async fn bcast_by_ring(self, buffer: &Buffer<'_>, root: usize) -> Result<()> {
        let packed = buffer.bytes().is_none().then(|| Scratch::new(buffer.len(), &Datatype::BYTE)).transpose()?;
        let bytes =
            buffer.bytes().or_else(|| Some(packed.as_ref()?.buffer().clone())).expect("one of the two is there");
        if packed.is_some() && self.rank == root {
            buffer.copy_to(&bytes);
        }
        let start = |place: usize| (bytes.len() as u128 * place as u128 / self.size as u128) as usize;
        let pieces = |place: usize, count: usize| bytes.elements(start(place)..start(place + count));

        let tree = Binomial::new(self, root);
        if let Some(parent) = tree.parent() {
            self.recv(parent, &pieces(tree.place, tree.subtree)).await;
        }
        let sends =
            tree.children().map(|(child, distance, count)| self.isend(child, &pieces(tree.place + distance, count)));
        self.finish_all(sends.collect()).await;

        // The root's buffer may be read-only, and is whole already: the ring is cut before it.
        let blocks = Blocks::Irregular((0..self.size).map(|rank| pieces(self.before(rank, root), 1)).collect());
        self.pass_round_ring(&blocks, Some(root)).await;
        if packed.is_some() && self.rank != root {
            bytes.copy_to(buffer);
        }
        Ok(())
    }
}

#[cold]
pub(super) fn mismatch(sent: usize, expected: usize) -> Error {
    let message = format!("the root broadcast {sent} bytes, but this rank expects {expected}");
    if sent > expected { error!(Truncate, "{message}") } else { error!(Other, "{message}") }
}
