//! Gather and scatter. Short, regular blocks go by a binomial tree, in log2(p) rounds, at the price of copies on the
//! way. Otherwise the root's link is the limit whatever one does, and it talks to each rank directly.

use super::bcast::Binomial;
use super::{Blocks, Team};
use crate::{Buffer, Datatype, Result, Scratch};

const TREE_UP_TO_BYTES: usize = 1024;
const TREE_FROM_RANKS: usize = 9;

impl Team<'_> {
    /// The length of a block if the tree is to be used. `own` is the caller's block, and `blocks` are the root's.
    fn tree_block(self, own: Option<&Buffer>, blocks: &Blocks, root: usize) -> Option<usize> {
        let Blocks::Regular(first) = blocks else { return None };
        let len = if self.rank == root { first.len() } else { own?.len() };
        (len <= TREE_UP_TO_BYTES && self.size >= TREE_FROM_RANKS).then_some(len)
    }

    pub(super) async fn gather(self, send: Option<&Buffer>, recv: &Blocks, root: usize) -> Result<()> {
        if let Some(send) = send.filter(|_| self.rank == root) {
            self.copy(send, &recv.get(root));
        }
        let Some(len) = self.tree_block(send, recv, root) else {
            match send.filter(|_| self.rank != root) {
                Some(send) => self.send(root, send).await,
                None => self.finish_all(self.others().map(|rank| self.irecv(rank, &recv.get(rank))).collect()).await,
            }
            return Ok(());
        };
        let tree = Binomial::new(self, root);
        let scratch = Scratch::new(tree.subtree * len, &Datatype::BYTE)?;
        let part = |distance: usize, count: usize| scratch.buffer().elements((distance * len) as isize, count * len);
        self.finish_all(
            tree.children().map(|(child, distance, count)| self.irecv(child, &part(distance, count))).collect(),
        )
        .await;
        match tree.parent().zip(send) {
            Some((parent, send)) => {
                send.copy_to(&part(0, 1));
                self.send(parent, scratch.buffer()).await;
            }
            None => {
                (1..self.size).for_each(|distance| part(distance, 1).copy_to(&recv.get(self.after(root, distance))))
            }
        }
        Ok(())
    }

    pub(super) async fn scatter(self, send: &Blocks, recv: Option<&Buffer>, root: usize) -> Result<()> {
        if let Some(len) = self.tree_block(recv, send, root) {
            let tree = Binomial::new(self, root);
            let scratch = Scratch::new(tree.subtree * len, &Datatype::BYTE)?;
            let part =
                |distance: usize, count: usize| scratch.buffer().elements((distance * len) as isize, count * len);
            match tree.parent().zip(recv) {
                Some((parent, recv)) => {
                    self.recv(parent, scratch.buffer()).await;
                    part(0, 1).copy_to(recv);
                }
                None => {
                    (1..self.size).for_each(|distance| send.get(self.after(root, distance)).copy_to(&part(distance, 1)))
                }
            }
            self.finish_all(
                tree.children().map(|(child, distance, count)| self.isend(child, &part(distance, count))).collect(),
            )
            .await;
        } else if let Some(recv) = recv.filter(|_| self.rank != root) {
            self.recv(root, recv).await;
        } else {
            self.finish_all(self.others().map(|rank| self.isend(rank, &send.get(rank))).collect()).await;
        }
        if let Some(recv) = recv.filter(|_| self.rank == root) {
            self.copy(&send.get(root), recv);
        }
        Ok(())
    }

    /// The other ranks, starting after the caller so that not everyone turns to the same one first.
    pub(super) fn others(self) -> impl DoubleEndedIterator<Item = usize> {
        (1..self.size).map(move |distance| self.after(self.rank, distance))
    }
}
