//! Communication as a value, which serves the blocking, the nonblocking and the persistent form alike.

use ferrule_core::{self as core, Mode, Tag};

use crate::communicator::rank;
use crate::plan::{Kind, Shares};
use crate::point_to_point::source;
use crate::{Contiguous, Data, Elements, ElementsMut, Op, Source};

/// The root of a collective. A rank converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank. In an intercommunicator it is one of the other group.
    Rank(usize),
    /// In an intercommunicator, the caller.
    Me,
    /// In an intercommunicator, another rank of the caller's group. The caller then takes no part.
    Nobody,
}

impl From<usize> for Root {
    #[inline]
    fn from(rank: usize) -> Self {
        Self::Rank(rank)
    }
}

#[inline(always)]
fn core_root(root: impl Into<Root>) -> core::Root {
    match root.into() {
        Root::Rank(number) => core::Root::Rank(rank(number)),
        Root::Me => core::Root::Me,
        Root::Nobody => core::Root::Null,
    }
}

/// The data of an [`Operation`] that sends none.
pub type NoData<T> = &'static [T; 0];
/// The room of an [`Operation`] that receives nothing.
pub type NoRoom<T> = &'static mut [T; 0];

/// A send, a receive or a collective, with the data `S` that it sends and the room `R` that it fills.
///
/// | To | Give it to | With buffers that are |
/// |---|---|---|
/// | Do it now | [`Communicator::run`](crate::Communicator::run) | borrowed |
/// | Start it, and wait within a scope | [`Scope::start`](crate::Scope::start) | borrowed |
/// | Start it as a future | [`Communicator::start`](crate::Communicator::start) | owned |
/// | Start it many times | [`Communicator::persistent`](crate::Communicator::persistent) | owned |
///
/// All ranks must start a communicator's collectives in one order, and each in the same form. Data is divided equally
/// among the ranks, or with `_counted` into as many values for each as a list says. What only the root needs is ignored
/// at the other ranks, and may be empty there.
#[derive(Debug)]
#[must_use = "an operation does nothing until it is run or started"]
pub struct Operation<S, R> {
    pub(crate) data: S,
    pub(crate) room: R,
    pub(crate) kind: Kind,
}

#[inline(always)]
fn of<S, R>(data: S, room: R, kind: Kind) -> Operation<S, R> {
    Operation { data, room, kind }
}

fn counted(counts: &[usize]) -> Shares {
    Some(counts.into())
}

impl Operation<NoData<u8>, NoRoom<u8>> {
    /// Completes once all ranks have started it.
    #[inline]
    pub fn barrier() -> Self {
        of(&[], &mut [], Kind::Barrier)
    }
}

impl<T: Data, S: Elements<Item = T>> Operation<S, NoRoom<T>> {
    /// Sends `data` to a rank, or to nobody for `None`.
    #[inline]
    pub fn send(data: S, to: impl Into<Option<usize>>, tag: u32) -> Self {
        Self::send_in(Mode::Standard, data, to, tag)
    }

    /// The same in another mode.
    #[inline]
    pub fn send_in(mode: Mode, data: S, to: impl Into<Option<usize>>, tag: u32) -> Self {
        of(data, &mut [], Kind::Send(mode, to.into().map(rank), Tag(tag)))
    }
}

impl<T: Data, R: ElementsMut<Item = T>> Operation<NoData<T>, R> {
    /// Receives a message that fits the `room`. A longer one is an error.
    #[inline]
    pub fn receive(room: R, from: impl Into<Source>, tag: impl Into<Option<u32>>) -> Self {
        of(&[], room, Kind::Receive(source(from), tag.into().map(Tag)))
    }

    /// Gives every rank the root's `data`.
    #[inline]
    pub fn broadcast(data: R, root: impl Into<Root>) -> Self {
        of(&[], data, Kind::Broadcast(core_root(root)))
    }

    /// Combines everyone's `values`, place by place, and replaces them by the result.
    #[inline]
    pub fn all_reduce_in_place(values: R, op: &Op<T>) -> Self
    where
        R: Contiguous,
    {
        of(&[], values, Kind::AllReduceInPlace(op.op.clone()))
    }
}

impl<T: Data, S: Elements<Item = T>, R: ElementsMut<Item = T> + Contiguous> Operation<S, R> {
    /// Fills the root's `all` with everyone's values, in rank order.
    pub fn gather(mine: S, all: R, root: impl Into<Root>) -> Self {
        of(mine, all, Kind::Gather(None, core_root(root)))
    }

    /// The same, with the `counts` that each rank has.
    pub fn gather_counted(mine: S, all: R, counts: &[usize], root: impl Into<Root>) -> Self {
        of(mine, all, Kind::Gather(counted(counts), core_root(root)))
    }

    /// Fills everyone's `all` with everyone's values, in rank order.
    pub fn all_gather(mine: S, all: R) -> Self {
        of(mine, all, Kind::AllGather(None))
    }

    /// The same, with the `counts` that each rank has.
    pub fn all_gather_counted(mine: S, all: R, counts: &[usize]) -> Self {
        of(mine, all, Kind::AllGather(counted(counts)))
    }

    /// In a grid or a graph, sends `mine` to each neighbour, and fills a share of `theirs` from each.
    pub fn neighbor_all_gather(mine: S, theirs: R) -> Self {
        of(mine, theirs, Kind::NeighborAllGather(None))
    }

    /// The same, with the `counts` that each neighbour has.
    pub fn neighbor_all_gather_counted(mine: S, theirs: R, counts: &[usize]) -> Self {
        of(mine, theirs, Kind::NeighborAllGather(counted(counts)))
    }
}

impl<T: Data, S: Contiguous<Item = T>, R: ElementsMut<Item = T>> Operation<S, R> {
    /// Gives each rank its share of the root's `all`.
    pub fn scatter(all: S, mine: R, root: impl Into<Root>) -> Self {
        of(all, mine, Kind::Scatter(None, core_root(root)))
    }

    /// The same, with the root's `counts` for each rank.
    pub fn scatter_counted(all: S, counts: &[usize], mine: R, root: impl Into<Root>) -> Self {
        of(all, mine, Kind::Scatter(counted(counts), core_root(root)))
    }
}

impl<T: Data, S: Contiguous<Item = T>, R: ElementsMut<Item = T> + Contiguous> Operation<S, R> {
    /// Sends each rank its share of `send`, and fills `receive` with theirs for this one.
    pub fn all_to_all(send: S, receive: R) -> Self {
        of(send, receive, Kind::AllToAll(None, None))
    }

    /// The same, with counts for each rank in both directions.
    pub fn all_to_all_counted(send: S, send_counts: &[usize], receive: R, receive_counts: &[usize]) -> Self {
        of(send, receive, Kind::AllToAll(counted(send_counts), counted(receive_counts)))
    }

    /// In a grid or a graph, sends each neighbour its share of `send`, and fills a share of `receive` from each.
    pub fn neighbor_all_to_all(send: S, receive: R) -> Self {
        of(send, receive, Kind::NeighborAllToAll(None, None))
    }

    /// The same, with counts for each neighbour in both directions.
    pub fn neighbor_all_to_all_counted(send: S, send_counts: &[usize], receive: R, receive_counts: &[usize]) -> Self {
        of(send, receive, Kind::NeighborAllToAll(counted(send_counts), counted(receive_counts)))
    }

    /// Combines everyone's values, place by place, for the root.
    pub fn reduce(mine: S, result: R, op: &Op<T>, root: impl Into<Root>) -> Self {
        of(mine, result, Kind::Reduce(op.op.clone(), core_root(root)))
    }

    /// Combines everyone's values, place by place, for everyone.
    #[inline]
    pub fn all_reduce(mine: S, result: R, op: &Op<T>) -> Self {
        of(mine, result, Kind::AllReduce(op.op.clone()))
    }

    /// Combines everyone's values, and gives each rank its `share` of the result.
    pub fn reduce_scatter(mine: S, share: R, op: &Op<T>) -> Self {
        of(mine, share, Kind::ReduceScatter(op.op.clone(), None))
    }

    /// The same, with the `counts` that each rank gets.
    pub fn reduce_scatter_counted(mine: S, share: R, counts: &[usize], op: &Op<T>) -> Self {
        of(mine, share, Kind::ReduceScatter(op.op.clone(), counted(counts)))
    }

    /// Combines the values of the ranks up to and including this one.
    pub fn scan(mine: S, result: R, op: &Op<T>) -> Self {
        of(mine, result, Kind::Scan(op.op.clone()))
    }

    /// Combines the values of the ranks before this one. Rank 0's `result` stays as it is.
    pub fn exclusive_scan(mine: S, result: R, op: &Op<T>) -> Self {
        of(mine, result, Kind::ExclusiveScan(op.op.clone()))
    }
}
