//! Collectives between the two groups of an intercommunicator. Where a group has one thing to give or get, its rank 0
//! stands for it. It also does for the short blocks of a large group, wherever that would gather them along a tree.

use super::pieces::pieces;
use super::select::{Operation, Shape, select};
use super::team::Transfers;
use super::{Blocks, Call, Collective, Reduction, Root};
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error::Result;
use crate::settings::Algorithm;

impl Call<'_> {
    pub(super) async fn perform_inter(&self, collective: &Collective<'_>) -> Result<()> {
        let (local, remote) = (self.local(), self.targets());
        let everyone = 0..remote.size;
        match collective {
            Collective::Barrier => {
                local.barrier().await;
                self.swap(&Buffer::empty(), &Buffer::empty()).await?;
            }
            Collective::Bcast { buffer, root: Root::Me } => remote.send(0, buffer).await,
            Collective::Bcast { buffer, root: Root::Rank(root) } => {
                if local.rank == 0 {
                    remote.recv(root.index(), buffer).await;
                }
                local.bcast(buffer, 0).await?;
            }
            Collective::Gather { recv: recv @ Blocks::Regular { all, count }, root: Root::Me, .. }
                if self.is_joined(remote.size, recv.len_of(0), recv) =>
            {
                remote.recv(0, &all.elements(0..count * remote.size)).await;
            }
            Collective::Gather { send: Some(send), recv, root: Root::Rank(root) }
                if self.is_joined(local.size, send.len(), recv) =>
            {
                let ours = self.gather_locally(send).await?;
                if local.rank == 0 {
                    remote.send(root.index(), ours.buffer()).await;
                }
            }
            Collective::Scatter { send: send @ Blocks::Regular { all, count }, root: Root::Me, .. }
                if self.is_joined(remote.size, send.len_of(0), send) =>
            {
                remote.send(0, &all.elements(0..count * remote.size)).await;
            }
            Collective::Scatter { send, recv: Some(recv), root: Root::Rank(root) }
                if self.is_joined(local.size, recv.len(), send) =>
            {
                let ours = self.room_at_first_rank(recv.len())?;
                if local.rank == 0 {
                    remote.recv(root.index(), ours.buffer()).await;
                }
                local
                    .scatter(&Blocks::Regular { all: ours.buffer().clone(), count: recv.len() }, Some(recv), 0)
                    .await?;
            }
            Collective::Allgather { send: Some(send), recv: recv @ Blocks::Regular { all, count } }
                if self.is_joined(local.size.max(remote.size), send.len().max(recv.len_of(0)), recv) =>
            {
                self.swap(self.gather_locally(send).await?.buffer(), &all.elements(0..count * remote.size)).await?;
            }
            Collective::Gather { recv, root: Root::Me, .. } => {
                remote
                    .finish_all(recv.sent_among(everyone).map(|(from, block)| remote.irecv(from, &block)).collect())
                    .await;
            }
            Collective::Gather { send: Some(send), recv, root: Root::Rank(root) } if recv.is_sent(send) => {
                remote.send(root.index(), send).await
            }
            Collective::Scatter { send, root: Root::Me, .. } => {
                remote
                    .finish_all(send.sent_among(everyone).map(|(to, block)| remote.isend(to, &block)).collect())
                    .await;
            }
            Collective::Scatter { send, recv: Some(recv), root: Root::Rank(root) } if send.is_sent(recv) => {
                _ = remote.recv(root.index(), recv).await
            }
            Collective::Allgather { send: Some(send), recv } => self.exchange_with_all(|_| send.clone(), recv).await,
            Collective::Alltoall { send: Some(send), recv } => {
                self.exchange_with_all(|rank| send.get(rank), recv).await
            }
            Collective::Reduce(reduction, Root::Me) => _ = remote.recv(0, &reduction.recv).await,
            Collective::Reduce(reduction, Root::Rank(root)) => {
                let ours = self.reduce_locally(reduction).await?;
                if local.rank == 0 {
                    remote.send(root.index(), ours.buffer()).await;
                }
            }
            Collective::Allreduce(reduction) => {
                self.swap(self.reduce_locally(reduction).await?.buffer(), &reduction.recv).await?
            }
            Collective::ReduceScatter(reduction, counts) => {
                let start: usize = counts[..local.rank].iter().sum();
                let (input, end) = (reduction.input(), start + counts[local.rank]);
                for piece in pieces(input.count(), input.datatype()) {
                    let ours = Reduction { send: Some(input.clipped(&piece)), ..reduction.clone() };
                    let theirs = Scratch::like(ours.input())?;
                    self.swap(self.reduce_locally(&ours).await?.buffer(), theirs.buffer()).await?;
                    let within = start.saturating_sub(piece.start)..end.saturating_sub(piece.start);
                    let place = piece.start.saturating_sub(start)..end - start;
                    theirs.buffer().clipped(&within).copy_to(&reduction.recv.clipped(&place));
                }
            }
            // The checks leave only ranks beside the root and those with empty blocks, which take no part.
            _ => {}
        }
        Ok(())
    }

    /// Gives every rank in `theirs` what the other group's rank 0 has in `ours`.
    pub(super) async fn swap(&self, ours: &Buffer<'_>, theirs: &Buffer<'_>) -> Result<()> {
        if self.local().rank == 0 {
            self.targets().exchange(0, ours, 0, theirs).await;
        }
        self.local().bcast(theirs, 0).await
    }

    /// Whether the blocks of so many `ranks` cross between the groups as one message.
    fn is_joined(&self, ranks: usize, bytes: usize, blocks: &Blocks<'_>) -> bool {
        let shape = Shape { ranks, bytes, is_regular: blocks.is_regular(), ..Shape::default() };
        select(Operation::Gather, shape, self.local().runtime().settings()) == Algorithm::Binomial
    }

    /// Room at rank 0 for a block of `len` bytes from each local rank.
    fn room_at_first_rank(&self, len: usize) -> Result<Scratch> {
        Scratch::new(if self.local().rank == 0 { len * self.local().size } else { 0 }, &Datatype::BYTE)
    }

    /// The result is at rank 0.
    async fn gather_locally(&self, own: &Buffer<'_>) -> Result<Scratch> {
        let all = self.room_at_first_rank(own.len())?;
        self.local().gather(Some(own), &Blocks::Regular { all: all.buffer().clone(), count: own.len() }, 0).await?;
        Ok(all)
    }

    /// The result is at rank 0.
    async fn reduce_locally(&self, reduction: &Reduction<'_>) -> Result<Scratch> {
        let result = Scratch::like(reduction.input())?;
        self.local().reduce(&Reduction { recv: result.buffer().clone(), ..reduction.clone() }, 0).await?;
        Ok(result)
    }

    async fn exchange_with_all<'b>(&self, send: impl Fn(usize) -> Buffer<'b>, recv: &Blocks<'b>) {
        let remote = self.targets();
        let ranks = || (0..remote.size).map(|distance| remote.after(remote.rank, distance));
        let mut transfers: Transfers<'_> =
            recv.sent_among(ranks()).map(|(from, block)| remote.irecv(from, &block)).collect();
        let blocks = ranks().map(|to| (to, send(to))).filter(|(_, block)| recv.is_sent(block));
        transfers.extend(blocks.map(|(to, block)| remote.isend(to, &block)));
        remote.finish_all(transfers).await;
    }
}
