//! Blocking collectives. Every rank calls each, in the same order.

use ferrule_core::calls::RustCall;
use ferrule_core::{Blocks, Collective, Reduction, Result, Root, ensure};

use crate::communicator::rank;
use crate::data::Buffer;
use crate::data::sealed::{Lend, LendMut};
use crate::data::zeroed;
use crate::{Communicator, Data, ElementsMut, Op};

pub(crate) fn broadcast(buffer: Buffer, root: usize) -> Collective<'static> {
    Collective::Bcast { buffer, root: Root::Rank(rank(root)) }
}

/// # Safety
///
/// As for [`Lend::lend`] of `mine`.
#[inline]
pub(crate) unsafe fn reduction<T: Data>(mine: &[T], recv: Buffer, op: &Op<T>) -> Result<Reduction<'static>> {
    ensure!(
        mine.len() == recv.count(),
        Count,
        "there are {} values, but room for {} results",
        mine.len(),
        recv.count()
    );
    // SAFETY: the caller holds the borrow of `mine` (rule 2 of `data`).
    Ok(Reduction { send: Some(unsafe { mine.lend() }), recv, op: op.op.clone() })
}

/// The buffers of a blocking call, which must not outlive it.
#[inline]
pub(crate) fn lend<T: Data>(send: &[T], recv: &mut [T]) -> (Buffer, Buffer) {
    // SAFETY: the data is borrowed for the call, which returns once the collective is complete (rule 2 of `data`).
    unsafe { (send.lend(), recv.lend_mut()) }
}

/// `all` as `parts` equal blocks.
pub(crate) fn equal(all: Buffer, parts: usize) -> Result<Blocks<'static>> {
    ensure!(all.count().is_multiple_of(parts), Count, "{} values do not divide among {parts} ranks", all.count());
    Ok(Blocks::Regular { count: all.count() / parts.max(1), all })
}

impl Communicator<'_> {
    /// `all` as a block for each rank, with these `counts`.
    fn counted(&self, all: &Buffer, counts: &[usize]) -> Result<Blocks<'static>> {
        let total = counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count));
        let fits = counts.len() == self.size() && total == Some(all.count());
        ensure!(
            fits,
            Count,
            "the counts {counts:?} are not one for each of {} ranks, adding up to {}",
            self.size(),
            all.count()
        );
        let block = |start: &mut usize, &count| Some(all.elements(std::mem::replace(start, *start + count)..*start));
        Ok(Blocks::Irregular(counts.iter().scan(0, block).collect()))
    }

    /// Returns once all ranks have called it.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        let _call = RustCall::begin("MPI_Barrier");
        self.comm.run(&Collective::Barrier)
    }

    /// Gives every rank the root's `data`.
    #[track_caller]
    pub fn broadcast(&self, data: &mut (impl ElementsMut + ?Sized), root: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Bcast");
        // SAFETY: the data is borrowed for the call, which returns once the collective is complete (rule 2 of `data`).
        self.comm.run(&broadcast(unsafe { data.lend_mut() }, root))
    }

    /// Gives the root everyone's values, in rank order. The ranks may have different numbers of them.
    #[track_caller]
    pub fn gather<T: Data>(&self, mine: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let _call = RustCall::begin("MPI_Gatherv");
        let (is_root, root) = (self.rank() == root, Root::Rank(rank(root)));
        let mut counts = vec![0; self.size()];

        let count = [mine.len()];
        let (send, recv) = lend(&count, &mut counts);
        self.comm.run(&Collective::Gather { send: Some(send), recv: equal(recv, self.size())?, root })?;
        let mut all = vec![zeroed(); counts.iter().sum()];
        let (send, recv) = lend(mine, &mut all);
        self.comm.run(&Collective::Gather { send: Some(send), recv: self.counted(&recv, &counts)?, root })?;
        Ok(is_root.then_some(all))
    }

    /// Gives each rank its equal share of the root's values. The other ranks' `all` is ignored.
    #[track_caller]
    pub fn scatter<T: Data>(&self, all: &[T], mine: &mut [T], root: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Scatter");
        let (send, recv) = lend(if self.rank() == root { all } else { &[] }, mine);
        self.comm.run(&Collective::Scatter {
            send: equal(send, self.size())?,
            recv: Some(recv),
            root: Root::Rank(rank(root)),
        })
    }

    /// Like [`scatter`](Self::scatter), with the root's `counts` for each rank.
    #[track_caller]
    pub fn scatter_counted<T: Data>(&self, all: &[T], counts: &[usize], mine: &mut [T], root: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Scatterv");
        let (send, recv) = lend(all, mine);
        let send = if self.rank() == root { self.counted(&send, counts)? } else { Blocks::Irregular(Vec::new()) };
        self.comm.run(&Collective::Scatter { send, recv: Some(recv), root: Root::Rank(rank(root)) })
    }

    /// Fills `all` with everyone's equally many values, in rank order.
    #[track_caller]
    pub fn all_gather<T: Data>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        let _call = RustCall::begin("MPI_Allgather");
        let (send, recv) = lend(mine, all);
        self.comm.run(&Collective::Allgather { send: Some(send), recv: equal(recv, self.size())? })
    }

    /// Like [`all_gather`](Self::all_gather), with the `counts` that each rank has.
    #[track_caller]
    pub fn all_gather_counted<T: Data>(&self, mine: &[T], all: &mut [T], counts: &[usize]) -> Result<()> {
        let _call = RustCall::begin("MPI_Allgatherv");
        let (send, recv) = lend(mine, all);
        self.comm.run(&Collective::Allgather { send: Some(send), recv: self.counted(&recv, counts)? })
    }

    /// Sends each rank its equal share of `send`, and fills `receive` with theirs for this one.
    #[track_caller]
    pub fn all_to_all<T: Data>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        let _call = RustCall::begin("MPI_Alltoall");
        let (send, recv) = lend(send, receive);
        self.comm.run(&Collective::Alltoall { send: Some(equal(send, self.size())?), recv: equal(recv, self.size())? })
    }

    /// Like [`all_to_all`](Self::all_to_all), with counts for each rank in both directions.
    #[track_caller]
    pub fn all_to_all_counted<T: Data>(
        &self,
        send: &[T],
        send_counts: &[usize],
        receive: &mut [T],
        receive_counts: &[usize],
    ) -> Result<()> {
        let _call = RustCall::begin("MPI_Alltoallv");
        let (send, recv) = lend(send, receive);
        self.comm.run(&Collective::Alltoall {
            send: Some(self.counted(&send, send_counts)?),
            recv: self.counted(&recv, receive_counts)?,
        })
    }

    #[inline]
    fn reduce_as<T: Data>(
        &self,
        kind: impl FnOnce(Reduction<'static>) -> Collective<'static>,
        mine: &[T],
        result: &mut [T],
        op: &Op<T>,
    ) -> Result<()> {
        // SAFETY: the data is borrowed for the call, which returns once the collective is complete (rule 2 of `data`).
        self.comm.run(&kind(unsafe { reduction(mine, result.lend_mut(), op) }?))
    }

    /// Combines everyone's values, place by place, for the root.
    #[track_caller]
    pub fn reduce<T: Data>(&self, mine: &[T], op: &Op<T>, root: usize) -> Result<Option<Vec<T>>> {
        let _call = RustCall::begin("MPI_Reduce");
        let mut result = vec![zeroed(); mine.len()];
        self.reduce_as(|reduction| Collective::Reduce(reduction, Root::Rank(rank(root))), mine, &mut result, op)?;
        Ok((self.rank() == root).then_some(result))
    }

    /// Combines everyone's values, place by place, for everyone. All ranks get the same bits.
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Data>(&self, mine: &[T], result: &mut [T], op: &Op<T>) -> Result<()> {
        let _call = RustCall::begin("MPI_Allreduce");
        self.reduce_as(Collective::Allreduce, mine, result, op)
    }

    /// Like [`all_reduce`](Self::all_reduce), with the result replacing the values.
    #[track_caller]
    pub fn all_reduce_in_place<T: Data>(&self, values: &mut [T], op: &Op<T>) -> Result<()> {
        let _call = RustCall::begin("MPI_Allreduce");
        self.comm.run(&Collective::Allreduce(Reduction { send: None, recv: lend(&[], values).1, op: op.op.clone() }))
    }

    /// Like [`all_reduce`](Self::all_reduce), for one value.
    #[inline]
    #[track_caller]
    pub fn all_reduce_one<T: Data>(&self, mine: T, op: &Op<T>) -> Result<T> {
        let mut result = [mine];
        self.all_reduce(&[mine], &mut result, op).map(|()| result[0])
    }

    /// Combines everyone's values, and gives each rank its equal share of the result.
    #[track_caller]
    pub fn reduce_scatter<T: Data>(&self, mine: &[T], share: &mut [T], op: &Op<T>) -> Result<()> {
        let _call = RustCall::begin("MPI_Reduce_scatter_block");
        let (counts, (send, recv)) = (vec![share.len(); self.size()], lend(mine, share));
        self.comm.run(&Collective::ReduceScatter(Reduction { send: Some(send), recv, op: op.op.clone() }, counts))
    }

    /// Combines the values of the ranks up to and including this one.
    #[track_caller]
    pub fn scan<T: Data>(&self, mine: &[T], result: &mut [T], op: &Op<T>) -> Result<()> {
        let _call = RustCall::begin("MPI_Scan");
        self.reduce_as(Collective::Scan, mine, result, op)
    }

    /// Combines the values of the ranks before this one. Rank 0's `result` stays as it is.
    #[track_caller]
    pub fn exclusive_scan<T: Data>(&self, mine: &[T], result: &mut [T], op: &Op<T>) -> Result<()> {
        let _call = RustCall::begin("MPI_Exscan");
        self.reduce_as(Collective::Exscan, mine, result, op)
    }
}
