//! Which collectives a segment does when it has all of a communicator's ranks. All three forms of a call come here.

use std::pin::pin;

use super::Segment;
use crate::boxed::boxed;
use crate::coll::Collective;
use crate::coll::select::Operation;
use crate::coll::tree::{Order, Tree};
use crate::error::Result;
use crate::runtime::Participants;

impl Collective<'_> {
    /// Its operation, if a segment can do that.
    #[inline(always)]
    pub(in crate::coll) fn in_segment(&self) -> Option<Operation> {
        Some(match self {
            Self::Barrier => Operation::Barrier,
            Self::Bcast { .. } => Operation::Bcast,
            Self::Reduce(..) => Operation::Reduce,
            Self::Allreduce(_) => Operation::Allreduce,
            Self::ReduceScatter(..) => Operation::ReduceScatter,
            Self::Scan(_) | Self::Exscan(_) => Operation::Scan,
            Self::Allgather { .. } => Operation::Allgather,
            Self::Alltoall { .. } => Operation::Alltoall,
            _ => return None,
        })
    }
}

impl Segment {
    /// Whether a call on just the segment's ranks is to [try it](Segment::perform). The caller then does.
    #[inline(always)]
    pub(in crate::coll) fn is_chosen_for(&self, collective: &Collective<'_>) -> bool {
        collective.in_segment().is_some_and(|operation| self.is_chosen(operation, || collective.bytes(self.rank())))
    }

    /// Waits for `steps` in the segment of a whole communicator. They fail if they wait once that is disturbed.
    ///
    /// A rank that has ended a call before its death has shown all its steps. So has every rank that it has waited for.
    #[inline(always)]
    pub(in crate::coll) fn block_on<T>(&self, comm: &Participants, steps: impl Future<Output = T>) -> Result<T> {
        let outcome = self.runtime().block_on_while_whole(comm, steps).inspect_err(|_| self.spoil());
        self.advance_others_if_due();
        outcome
    }

    /// [`Segment::perform`], which fails in the same way.
    pub(in crate::coll) async fn perform_while_whole(
        &self,
        comm: &Participants,
        collective: &Collective<'_>,
    ) -> Option<Result<()>> {
        let outcome = comm.guard(pin!(self.perform(collective)), || comm.check_whole(&self.runtime().lock())).await;
        outcome.inspect_err(|_| self.spoil()).unwrap_or_else(|error| Some(Err(error)))
    }

    /// Gives `None` if the call is better done by messages, which all ranks then find.
    pub(in crate::coll) async fn perform(&self, collective: &Collective<'_>) -> Option<Result<()>> {
        let (me, all, tree) = (self.rank(), 0..self.size(), || Order::Tree(Tree::new(self.size())));
        let (reduction, order, operands, readers) = match collective {
            Collective::Barrier => {
                self.barrier().await;
                return Some(Ok(()));
            }
            Collective::Bcast { buffer, root } => return self.bcast(buffer, root.index()).await,
            Collective::Reduce(reduction, _) | Collective::Allreduce(reduction) => {
                let root = if let Collective::Reduce(_, root) = collective { Some(root.index()) } else { None };
                match (reduction.kernel(), root) {
                    (Some(kernel), _) if reduction.is_plain() => {
                        return Some(self.reduce(kernel, reduction, root).await);
                    }
                    (Some(kernel), _) => return Some(boxed!(self.reduce_in_pieces(kernel, reduction, root)).await),
                    (None, Some(root)) => (reduction, tree(), if root == me { all } else { 0..0 }, root..root + 1),
                    (None, None) => (reduction, tree(), all.clone(), all),
                }
            }
            Collective::Scan(reduction) => (reduction, Order::SCAN, 0..me + 1, me..all.end),
            Collective::Exscan(reduction) => (reduction, Order::exscan(me), 0..me, me..all.end),
            Collective::ReduceScatter(reduction, counts) => {
                let kernel = reduction.kernel().filter(|&kernel| self.suits_reduce_scatter(kernel, counts))?;
                return Some(self.reduce_scatter(kernel, reduction, counts).await);
            }
            Collective::Allgather { send, recv } => return self.allgather(send.as_ref(), recv).await,
            Collective::Alltoall { send, recv } if recv.is_regular() => {
                return self.alltoall(send.as_ref(), recv).await;
            }
            Collective::Alltoall { send, recv } => return self.alltoall_if_short(send.as_ref(), recv).await,
            _ => return None,
        };
        self.fold_if_short(reduction, order, operands, readers).await
    }
}
