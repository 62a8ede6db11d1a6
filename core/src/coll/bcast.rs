//! Broadcast.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Hierarchical, short | A broadcast among the leaders, and one within the node | Across nodes |
//! | Hierarchical, long | A broadcast of n / k bytes among the leaders, and 2nβ within the node | Across nodes |
//! | Binomial tree | ⌈log p⌉ (α + nβ) | While latency dominates |
//! | Double tree, in pieces of m bytes | ⌈log p⌉ (α + 2mβ) + nβ | For long buffers |
//!
//! A long broadcast starts with a short one of the root's [`Seal`].

use std::ops::Range;

use super::Team;
use super::ascent::evenly;
use super::binomial::Binomial;
use super::hierarchy::{ByLevels, Levels};
use super::seal::Seal;
use super::select::{Operation, Shape};
use super::team::{Transfers, poison};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error;
use crate::error::{Error, Result};
use crate::settings::Algorithm;

impl<'a> Team<'a> {
    pub(crate) async fn bcast(self, buffer: &Buffer<'_>, root: usize) -> Result<()> {
        let shape = Shape { bytes: buffer.len() * self.shares(), ..self.shape() };
        let mut algorithm = self.select(Operation::Bcast, shape);
        if algorithm == Algorithm::Segment {
            let poison = (self.call.has_given_up() && self.rank == root).then(poison);
            let data = poison.as_ref().unwrap_or(buffer);
            if let Some(outcome) = self.in_segment(|segment| segment.bcast(data, root)).await.flatten() {
                outcome.unwrap_or_else(|error| self.call.fail(error));
                return Ok(());
            }
            algorithm = self.select(Operation::Bcast, Shape { has_segment: false, ..shape });
        }
        match algorithm {
            Algorithm::Hierarchical if self.shares_for(buffer.len()) == 1 => self.bcast_by_levels(buffer, root).await?,
            // The leaders of a share have had the seal of the whole.
            Algorithm::DoubleTree if self.shares() > 1 => boxed!(self.bcast_by_double_tree(buffer, root)).await,
            Algorithm::Hierarchical | Algorithm::DoubleTree => {
                self.bcast_long(buffer, root, algorithm == Algorithm::Hierarchical).await?;
            }
            _ => self.bcast_by_tree(buffer, root).await,
        }
        Ok(())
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

    fn bcast_by_levels(self, buffer: &'a Buffer<'a>, root: usize) -> ByLevels<'a> {
        let Levels { hierarchy, node, led, .. } = self.levels(1);
        let root_node = hierarchy.nodes.node_of(root);
        let inner_root = if root_node == hierarchy.node { hierarchy.nodes.place_of(root) } else { 0 };
        boxed!(async move {
            // The root's node goes first, unless the root leads it and can serve the longer way first.
            if inner_root > 0 {
                node.bcast(buffer, inner_root).await?;
            }
            if let Some((_, leaders)) = led {
                leaders.bcast(buffer, root_node).await?;
            }
            if inner_root == 0 { node.bcast(buffer, 0).await } else { Ok(()) }
        })
    }

    /// Long data is cut as bytes, since the ranks' types may differ. A rank that expects another length than the root's
    /// still takes part, so that the others can end.
    fn bcast_long(self, buffer: &'a Buffer<'a>, root: usize, by_levels: bool) -> ByLevels<'a> {
        boxed!(async move {
            let mut seal = Seal::of(buffer.len());
            if by_levels {
                self.bcast_by_levels(&seal.buffer(), root).await?;
            } else {
                self.bcast_by_tree(&seal.buffer(), root).await;
            }
            let Some(len) = seal.len().filter(|_| self.call.outcome().is_ok()) else {
                self.call.fail(mismatch(Seal::LEN, buffer.len()));
                return Ok(());
            };
            let in_place = buffer.bytes().filter(|bytes| bytes.len() == len);
            let packed = Scratch::new(if in_place.is_some() { 0 } else { len }, &Datatype::BYTE)?;
            if self.rank == root {
                buffer.copy_to(packed.buffer());
            }
            let bytes = in_place.as_ref().unwrap_or(packed.buffer());
            if by_levels {
                self.bcast_in_shares(bytes, root).await?;
            } else {
                self.bcast_by_double_tree(bytes, root).await;
            }
            if self.rank != root {
                packed.buffer().copy_to(buffer);
            }
            if len != buffer.len() {
                self.call.fail(mismatch(len, buffer.len()));
            }
            Ok(())
        })
    }

    async fn bcast_in_shares(self, bytes: &Buffer<'_>, root: usize) -> Result<()> {
        let shares = self.shares_for(bytes.len());
        let (levels @ Levels { hierarchy, node, ascent, led }, cut) =
            (self.levels(shares), evenly(bytes.len(), shares));
        let (part, root_node) = (|share| bytes.elements(cut(share..share + 1)), hierarchy.nodes.node_of(root));
        let inner_root = (root_node == hierarchy.node).then(|| hierarchy.nodes.place_of(root));
        if self.rank == root {
            let others = (0..shares).filter(|&share| ascent.leader(share) != node.rank);
            node.finish_all(others.map(|share| node.isend(ascent.leader(share), &part(share))).collect()).await;
        }
        if let Some((share, leaders)) = led {
            if let Some(inner_root) = inner_root.filter(|_| self.rank != root) {
                node.recv(inner_root, &part(share)).await;
            }
            leaders.bcast(&part(share), root_node).await?;
        }
        // The root's buffer may be read-only, so it cannot take part in spreading.
        match inner_root {
            Some(inner_root) => node.bcast(bytes, inner_root).await,
            None => levels.spread(bytes, cut).await,
        }
    }

    /// Each half goes down a binary tree, a piece at a time. One tree is the other's mirror image, so a rank has
    /// children in at most one, and sends no more than it receives. There are at least three ranks.
    async fn bcast_by_double_tree(self, bytes: &Buffer<'_>, root: usize) {
        // More pieces fill the pipeline sooner, and cost more messages. The sum of the two is least near a square root.
        let most = bytes.len() / self.runtime().settings().bcast_piece.max(1);
        let count = (most * self.shares()).isqrt().min(most / 2).max(1);
        let cut = evenly(bytes.len(), 2 * count);
        // The pieces go to the two trees in turn. In each, the parent of position i is i / 2, and the root is 0.
        let mirrored = |piece: usize, at: usize| if piece % 2 == 1 { self.before(0, at) } else { at };
        let rank_at = |piece, position| self.after(root, mirrored(piece, position));
        let own = |piece| mirrored(piece, self.before(self.rank, root));
        let children = |position: usize| -> Range<usize> { (2 * position).max(1)..self.size.min(2 * position + 2) };
        let part = |piece| bytes.elements(cut(piece..piece + 1));

        let receive = |piece| (self.rank != root).then(|| self.irecv(rank_at(piece, own(piece) / 2), &part(piece)));
        let (receives, mut last): (Vec<_>, _) = ((0..2 * count).map(receive).collect(), Transfers::default());
        for (piece, receiving) in receives.into_iter().enumerate() {
            match receiving {
                Some(receiving) if children(own(piece)).is_empty() => last.push(receiving),
                Some(receiving) => _ = self.finish(receiving).await,
                None => {}
            }
            last.extend(children(own(piece)).map(|child| self.isend(rank_at(piece, child), &part(piece))));
        }
        self.finish_all(last).await;
    }
}

#[cold]
pub(super) fn mismatch(sent: usize, expected: usize) -> Error {
    let message =
        format!("the root broadcast {}, but this rank expects {}", Seal::describe(sent), Seal::describe(expected));
    // Only long data has a seal.
    let is_longer = sent == Seal::LEN || sent > expected && expected != Seal::LEN;
    if is_longer { error!(Truncate, "{message}") } else { error!(Other, "{message}") }
}
