//! What can be found wrong with a collective's arguments before it starts.

use super::Comm;
use crate::buffer::Buffer;
use crate::coll::{Blocks, Collective, Reduction, Root};
use crate::ensure;
use crate::error::Result;
use crate::op::Builtin;

impl Comm {
    /// Whether the caller is the root.
    #[inline]
    pub fn is_root(&self, root: Root) -> bool {
        root == Root::Me || !self.is_inter() && root == Root::Rank(self.rank())
    }

    /// The same, for a root that must be valid.
    #[inline]
    fn check_root(&self, root: Root) -> Result<bool> {
        let size = self.targets().size();
        match root {
            Root::Rank(rank) => {
                ensure!(rank.index() < size, Root, "there is no root {} among {size} ranks", rank.0 as i32)
            }
            _ => ensure!(self.is_inter(), Root, "MPI_ROOT and MPI_PROC_NULL are roots only in an intercommunicator"),
        }
        Ok(self.is_root(root))
    }

    /// Only ranks of an intracommunicator that both give and get may work `in_place`.
    #[inline]
    fn check_in_place(&self, in_place: bool, gives_and_gets: bool) -> Result<()> {
        ensure!(!in_place || gives_and_gets && !self.is_inter(), Buffer, "MPI_IN_PLACE is not allowed here");
        Ok(())
    }

    fn check_blocks(blocks: &Blocks<'_>, wanted: usize) -> Result<()> {
        ensure!(blocks.has(wanted), Arg, "there are too few blocks for {wanted} processes");
        Ok(())
    }

    /// The arguments of a gather or scatter: a rank's `own` block, and the root's `blocks`.
    fn check_rooted(&self, own: Option<&Buffer<'_>>, blocks: &Blocks<'_>, root: Root) -> Result<()> {
        let is_root = self.check_root(root)?;
        self.check_in_place(own.is_none() && matches!(root, Root::Rank(_)), is_root)?;
        if is_root { self.check_own_block(own, blocks) } else { Ok(()) }
    }

    fn check_own_block(&self, own: Option<&Buffer<'_>>, blocks: &Blocks<'_>) -> Result<()> {
        Self::check_blocks(blocks, self.targets().size())?;
        own.filter(|_| !self.is_inter()).map_or(Ok(()), |own| check_distinct(own, &blocks.borrow(self.rank().index())))
    }

    #[inline]
    fn check_reduction(&self, reduction: &Reduction<'_>, gets: bool) -> Result<()> {
        let Reduction { send, recv, op } = reduction;
        self.check_in_place(send.is_none(), gets)?;
        let is_alike = send.as_ref().is_none_or(|send| !gets || recv.is_empty() || send.datatype() == recv.datatype());
        ensure!(is_alike, Type, "the operands and the result have different datatypes");
        op.check(reduction.input().datatype())?;
        ensure!(
            op.builtin().is_none_or(|op| !matches!(op, Builtin::Replace | Builtin::NoOp)),
            Op,
            "MPI_REPLACE and MPI_NO_OP are for windows only"
        );
        send.as_ref().filter(|_| gets && !self.is_inter()).map_or(Ok(()), |send| check_distinct(send, recv))
    }

    #[inline(always)]
    pub(super) fn check(&self, collective: &Collective<'_>) -> Result<()> {
        match collective {
            Collective::Barrier => Ok(()),
            Collective::Bcast { root, .. } => self.check_root(*root).map(drop),
            Collective::Allreduce(reduction) => self.check_reduction(reduction, true),
            _ => self.check_others(collective),
        }
    }

    fn check_others(&self, collective: &Collective<'_>) -> Result<()> {
        match collective {
            Collective::Barrier | Collective::Bcast { .. } | Collective::Allreduce(_) => Ok(()),
            Collective::Gather { send: own, recv: blocks, root }
            | Collective::Scatter { send: blocks, recv: own, root } => self.check_rooted(own.as_ref(), blocks, *root),
            Collective::Allgather { send, recv } => {
                self.check_in_place(send.is_none(), true)?;
                self.check_own_block(send.as_ref(), recv)
            }
            Collective::Alltoall { send, recv } => {
                self.check_in_place(send.is_none(), true)?;
                send.iter().try_for_each(|send| Self::check_blocks(send, self.targets().size()))?;
                let own = send.as_ref().filter(|_| !self.is_inter()).map(|send| send.borrow(self.rank().index()));
                self.check_own_block(own.as_deref(), recv)
            }
            Collective::Reduce(reduction, root) => match (self.check_root(*root)?, root) {
                (_, Root::Me) => reduction.op.check(reduction.recv.datatype()),
                (_, Root::Null) => Ok(()),
                (is_root, Root::Rank(_)) => self.check_reduction(reduction, is_root),
            },
            Collective::ReduceScatter(reduction, counts) => {
                let (total, given) = (counts.iter().sum::<usize>(), reduction.input().count());
                ensure!(
                    counts.len() == self.size() && total == given,
                    Count,
                    "the counts do not add up to the {given} sent"
                );
                self.check_reduction(reduction, true)
            }
            Collective::Scan(reduction) | Collective::Exscan(reduction) => {
                ensure!(!self.is_inter(), Comm, "an intercommunicator has no scans");
                self.check_reduction(reduction, true)
            }
            Collective::NeighborAllgather { recv, .. } => Self::check_blocks(recv, self.neighbors()?.sources.len()),
            Collective::NeighborAlltoall { send, recv } => {
                let neighbors = self.neighbors()?;
                Self::check_blocks(send, neighbors.destinations.len())?;
                Self::check_blocks(recv, neighbors.sources.len())
            }
        }
    }
}

#[inline]
fn check_distinct(send: &Buffer<'_>, recv: &Buffer<'_>) -> Result<()> {
    let start = |buffer: &Buffer<'_>| {
        (!buffer.is_empty() && buffer.datatype().is_contiguous(buffer.count())).then(|| buffer.datatype().true_lb())
    };
    let same = send.base() == recv.base() && start(send).is_some() && start(send) == start(recv);
    ensure!(!same, Buffer, "the send and receive buffers are the same memory; pass MPI_IN_PLACE");
    Ok(())
}
