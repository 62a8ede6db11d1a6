//! Gather and scatter, of blocks of n bytes.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Binomial tree | ⌈log p⌉ α + (p − 1) nβ, and copies on the way | For short, regular blocks on many ranks |
//! | Padded | A short broadcast, and then the tree for [padded](super::padded) blocks | For irregular blocks on many ranks |
//! | Direct | (p − 1) (α + nβ) | Otherwise, since the root's link is then the limit |
//!
//! The tree has the ranks in node order, so that its small subtrees lie within nodes.

#![expect(clippy::manual_async_fn, reason = "only an `async` block can ask for its state machine to be inlined")]

use std::ops::Range;

use super::binomial::Binomial;
use super::padded::{Cells, Census};
use super::select::{Operation, Shape};
use super::team::Transfers;
use super::{Blocks, Team};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error::Result;
use crate::settings::Algorithm;

/// The bytes of its own block that a root copies between two polls.
const SLICE: usize = 128 << 10;

/// In these functions `own` is the caller's block, and `blocks` are the root's.
impl Team<'_> {
    #[inline(always)]
    fn select_for_root(
        self,
        operation: Operation,
        own: Option<&Buffer<'_>>,
        blocks: &Blocks<'_>,
        root: usize,
    ) -> Algorithm {
        let bytes = if self.rank == root { blocks.len_of(root) } else { own.map_or(0, Buffer::len) };
        self.select(operation, Shape { ranks: self.size, bytes, is_regular: blocks.is_regular(), ..Shape::default() })
    }

    #[inline(always)]
    pub(super) fn gather(
        self,
        own: Option<&Buffer<'_>>,
        blocks: &Blocks<'_>,
        root: usize,
    ) -> impl Future<Output = Result<()>> {
        #[inline(always)]
        async move {
            let algorithm = self.select_for_root(Operation::Gather, own, blocks, root);
            if let Some(own) = own.filter(|_| self.rank == root) {
                if own.len() > SLICE && !matches!(algorithm, Algorithm::Binomial | Algorithm::Padded) {
                    boxed!(self.gather_while_copying(own, blocks)).await;
                    return Ok(());
                }
                self.copy(own, &blocks.get(root));
            }
            let own = own.filter(|_| self.rank != root);
            match algorithm {
                Algorithm::Binomial => boxed!(self.gather_by_tree(own, blocks, root)).await?,
                Algorithm::Padded => boxed!(self.gather_padded(own, blocks, root)).await?,
                _ => self.gather_directly(own, blocks, root).await,
            }
            Ok(())
        }
    }

    /// The root's part in a direct gather, if its own block is long. The senders do not wait until it has copied that.
    async fn gather_while_copying(self, own: &Buffer<'_>, blocks: &Blocks<'_>) {
        let (mut transfers, place) = (Transfers::default(), blocks.get(self.rank));
        blocks.each_sent(self.others(), |from, block| transfers.push(self.irecv(from, block)));
        match own.bytes().zip(place.bytes()).filter(|(own, place)| !own.is_on_gpu() && !place.is_on_gpu()) {
            Some((own, place)) if own.len() <= place.len() => {
                for slice in (0..own.len()).step_by(SLICE).map(|start| start..start + SLICE) {
                    self.runtime().lock().progress();
                    own.clipped(&slice).copy_to(&place.clipped(&slice));
                }
            }
            _ => self.copy(own, &place),
        }
        self.finish_all(transfers).await;
    }

    #[inline(always)]
    pub(super) fn scatter(
        self,
        blocks: &Blocks<'_>,
        own: Option<&Buffer<'_>>,
        root: usize,
    ) -> impl Future<Output = Result<()>> {
        #[inline(always)]
        async move {
            let others = own.filter(|_| self.rank != root);
            match self.select_for_root(Operation::Scatter, own, blocks, root) {
                Algorithm::Binomial => boxed!(self.scatter_by_tree(blocks, others, root)).await?,
                Algorithm::Padded => boxed!(self.scatter_padded(blocks, others, root)).await?,
                _ => self.scatter_directly(blocks, others, root).await,
            }
            if let Some(own) = own.filter(|_| self.rank == root) {
                self.copy(&blocks.get(root), own);
            }
            Ok(())
        }
    }
}

/// In these, only the root has no `own` block.
impl Team<'_> {
    #[inline(always)]
    fn gather_directly(self, own: Option<&Buffer<'_>>, blocks: &Blocks<'_>, root: usize) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let mut transfers = Transfers::default();
            match own {
                Some(own) if blocks.is_sent(own) => transfers.push(self.isend(root, own)),
                Some(_) => {}
                None => blocks.each_sent(self.others(), |from, block| self.add_receive(&mut transfers, from, block)),
            }
            if !transfers.is_empty() {
                self.finish_all(transfers).await;
            }
        }
    }

    #[inline(always)]
    fn scatter_directly(self, blocks: &Blocks<'_>, own: Option<&Buffer<'_>>, root: usize) -> impl Future<Output = ()> {
        #[inline(always)]
        async move {
            let mut transfers = Transfers::default();
            match own {
                Some(own) if blocks.is_sent(own) => self.add_receive(&mut transfers, root, own),
                Some(_) => {}
                None => blocks.each_sent(self.others(), |to, block| transfers.push(self.isend(to, block))),
            }
            if !transfers.is_empty() {
                self.finish_all(transfers).await;
            }
        }
    }

    /// The other ranks, in the order that they have in the tree around the caller.
    fn runs_after_root(self) -> impl Iterator<Item = Range<usize>> {
        let (_, root) = self.in_node_order(self.rank);
        let longest = if self.interleaved().is_some() { 1 } else { self.size };
        [root + 1..self.size, 0..root].into_iter().flat_map(move |positions| {
            positions.clone().step_by(longest).map(move |position| {
                let first = self.at_position(position);
                first..first + longest.min(positions.len())
            })
        })
    }

    async fn gather_by_tree(self, own: Option<&Buffer<'_>>, blocks: &Blocks<'_>, root: usize) -> Result<()> {
        let (len, (team, root)) = (own.map_or_else(|| blocks.len_of(root), Buffer::len), self.in_node_order(root));
        let tree = Binomial::new(team, root);
        let scratch = Scratch::new(tree.subtree * len, &Datatype::BYTE)?;
        let part = |distance: usize, count: usize| scratch.buffer().elements(distance * len..(distance + count) * len);
        let receives = tree.children().map(|(child, distance, count)| team.irecv(child, &part(distance, count)));
        team.finish_all(receives.collect()).await;
        match tree.parent().zip(own) {
            Some((parent, own)) => {
                own.copy_to(&part(0, 1));
                team.send(parent, scratch.buffer()).await;
            }
            None => {
                let packed = part(1, self.size - 1);
                blocks.beside(self.runs_after_root(), &packed).for_each(|(block, packed)| packed.copy_to(&block));
            }
        }
        Ok(())
    }

    async fn scatter_by_tree(self, blocks: &Blocks<'_>, own: Option<&Buffer<'_>>, root: usize) -> Result<()> {
        let (len, (team, root)) = (own.map_or_else(|| blocks.len_of(root), Buffer::len), self.in_node_order(root));
        let tree = Binomial::new(team, root);
        let scratch = Scratch::new(tree.subtree * len, &Datatype::BYTE)?;
        let part = |distance: usize, count: usize| scratch.buffer().elements(distance * len..(distance + count) * len);
        match tree.parent().zip(own) {
            Some((parent, own)) => {
                team.recv(parent, scratch.buffer()).await;
                part(0, 1).copy_to(own);
            }
            None => {
                let packed = part(1, self.size - 1);
                blocks.beside(self.runs_after_root(), &packed).for_each(|(block, packed)| block.copy_to(&packed));
            }
        }
        let sends = tree.children().map(|(child, distance, count)| team.isend(child, &part(distance, count)));
        team.finish_all(sends.collect()).await;
        Ok(())
    }

    /// The root's cells, or the one of another rank, unless the root finds that all blocks are best sent directly.
    async fn cells_for(self, blocks: &Blocks<'_>, root: usize) -> Result<Option<Cells>> {
        let (is_root, longest) = (self.rank == root, self.runtime().settings().gather_binomial_up_to);
        let census = || Census::of(self.others().map(|rank| blocks.len_of(rank)), longest);
        let mut room = [is_root.then(census).and_then(|census| census.best_room(self.size, 0)).unwrap_or(0)];
        self.bcast(&Buffer::of_words(&mut room), root).await?;
        (room[0] > 0).then(|| Cells::new(if is_root { self.size } else { 1 }, room[0])).transpose()
    }

    async fn gather_padded(self, own: Option<&Buffer<'_>>, blocks: &Blocks<'_>, root: usize) -> Result<()> {
        let Some(mut cells) = self.cells_for(blocks, root).await? else {
            self.gather_directly(own, blocks, root).await;
            return Ok(());
        };
        let unsent = own.map(|own| cells.put(0, own.clone()));
        self.gather_by_tree(own.map(|_| cells.blocks().get(0)).as_ref(), &cells.blocks(), root).await?;
        let ranks = 0..if own.is_none() { self.size } else { 0 };
        let unfilled = Blocks::Irregular(ranks.map(|rank| cells.take(self, rank, blocks.get(rank))).collect());
        self.gather_directly(unsent.as_ref(), &unfilled, root).await;
        Ok(())
    }

    async fn scatter_padded(self, blocks: &Blocks<'_>, own: Option<&Buffer<'_>>, root: usize) -> Result<()> {
        let Some(mut cells) = self.cells_for(blocks, root).await? else {
            self.scatter_directly(blocks, own, root).await;
            return Ok(());
        };
        let ranks = 0..if own.is_none() { self.size } else { 0 };
        let unsent = Blocks::Irregular(ranks.map(|rank| cells.put(rank, blocks.get(rank))).collect());
        self.scatter_by_tree(&cells.blocks(), own.map(|_| cells.blocks().get(0)).as_ref(), root).await?;
        let unfilled = own.map(|own| cells.take(self, 0, own.clone()));
        self.scatter_directly(&unsent, unfilled.as_ref(), root).await;
        Ok(())
    }
}
