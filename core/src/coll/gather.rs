//! Gather and scatter, of blocks of n bytes.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Binomial tree | ⌈log p⌉ α + (p − 1) nβ, and copies on the way | For short, regular blocks on many ranks |
//! | Direct | (p − 1) (α + nβ) | Otherwise, since the root's link is then the limit |

use super::binomial::Binomial;
use super::select::{Operation, Shape};
use super::{Blocks, Team};
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error::Result;
use crate::settings::Algorithm;

impl Team<'_> {
    /// The length of a block if the tree is chosen. `own` is the caller's block, and `blocks` are the root's.
    fn tree_block(
        self,
        operation: Operation,
        own: Option<&Buffer<'_>>,
        blocks: &Blocks<'_>,
        root: usize,
    ) -> Option<usize> {
        let bytes = if self.rank == root { blocks.len_of(root) } else { own?.len() };
        let shape = Shape { ranks: self.size, bytes, is_regular: blocks.is_regular(), ..Shape::default() };
        (self.select(operation, shape) == Algorithm::Binomial).then_some(bytes)
    }

    pub(super) async fn gather(self, send: Option<&Buffer<'_>>, recv: &Blocks<'_>, root: usize) -> Result<()> {
        if let Some(send) = send.filter(|_| self.rank == root) {
            self.copy(send, &recv.get(root));
        }
        let Some(len) = self.tree_block(Operation::Gather, send, recv, root) else {
            match send.filter(|_| self.rank != root) {
                Some(send) if recv.is_sent(send) => self.send(root, send).await,
                Some(_) => {}
                None => {
                    let receives = recv.sent_among(self.others()).map(|(from, block)| self.irecv(from, &block));
                    self.finish_all(receives.collect()).await
                }
            }
            return Ok(());
        };
        let tree = Binomial::new(self, root);
        let scratch = Scratch::new(tree.subtree * len, &Datatype::BYTE)?;
        let part = |distance: usize, count: usize| scratch.buffer().elements(distance * len..(distance + count) * len);
        let receives = tree.children().map(|(child, distance, count)| self.irecv(child, &part(distance, count)));
        self.finish_all(receives.collect()).await;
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

    pub(super) async fn scatter(self, send: &Blocks<'_>, recv: Option<&Buffer<'_>>, root: usize) -> Result<()> {
        if let Some(len) = self.tree_block(Operation::Scatter, recv, send, root) {
            let tree = Binomial::new(self, root);
            let scratch = Scratch::new(tree.subtree * len, &Datatype::BYTE)?;
            let part =
                |distance: usize, count: usize| scratch.buffer().elements(distance * len..(distance + count) * len);
            match tree.parent().zip(recv) {
                Some((parent, recv)) => {
                    self.recv(parent, scratch.buffer()).await;
                    part(0, 1).copy_to(recv);
                }
                None => {
                    (1..self.size).for_each(|distance| send.get(self.after(root, distance)).copy_to(&part(distance, 1)))
                }
            }
            let sends = tree.children().map(|(child, distance, count)| self.isend(child, &part(distance, count)));
            self.finish_all(sends.collect()).await;
        } else if let Some(recv) = recv.filter(|_| self.rank != root) {
            if send.is_sent(recv) {
                self.recv(root, recv).await;
            }
        } else {
            self.finish_all(send.sent_among(self.others()).map(|(to, block)| self.isend(to, &block)).collect()).await;
        }
        if let Some(recv) = recv.filter(|_| self.rank == root) {
            self.copy(&send.get(root), recv);
        }
        Ok(())
    }
}
