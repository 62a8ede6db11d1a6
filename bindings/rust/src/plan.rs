//! From an [`Operation`](crate::Operation) and its buffers to the core's calls.

use ferrule_core::{
    Blocks, Collective, Comm, Mode, Op, Rank, Reduction, Request, Result, Root, Source, Status, Tag, ensure,
};

use crate::data::Buffer;

/// How many values each rank or neighbour has, unless all have as many.
pub(crate) type Shares = Option<Box<[usize]>>;

/// An operation's arguments, but for its buffers.
#[derive(Debug)]
pub(crate) enum Kind {
    Send(Mode, Option<Rank>, Tag),
    Receive(Source, Option<Tag>),
    Barrier,
    Broadcast(Root),
    Gather(Shares, Root),
    Scatter(Shares, Root),
    AllGather(Shares),
    AllToAll(Shares, Shares),
    NeighborAllGather(Shares),
    NeighborAllToAll(Shares, Shares),
    Reduce(Op, Root),
    AllReduce(Op),
    AllReduceInPlace(Op),
    ReduceScatter(Op, Shares),
    Scan(Op),
    ExclusiveScan(Op),
}

/// The standard's names for the three forms of an operation.
pub(crate) struct Names {
    pub(crate) blocking: &'static str,
    pub(crate) nonblocking: &'static str,
    pub(crate) persistent: &'static str,
}

macro_rules! names {
    ($capital:literal $small:literal $rest:literal) => {
        &Names {
            blocking: concat!("MPI_", $capital, $rest),
            nonblocking: concat!("MPI_I", $small, $rest),
            persistent: concat!("MPI_", $capital, $rest, "_init"),
        }
    };
}

/// An operation with its buffers.
pub(crate) enum Plan {
    Send(Buffer, Mode, Option<Rank>, Tag),
    Receive(Buffer, Source, Option<Tag>),
    Collective(Collective<'static>),
}

/// `all` as a block for each of so many `ranks`.
#[inline]
fn blocks(all: Buffer, shares: Shares, ranks: usize) -> Result<Blocks<'static>> {
    let len = all.count();
    let Some(counts) = shares else {
        ensure!(len.is_multiple_of(ranks), Count, "{len} values do not divide among {ranks} ranks");
        return Ok(Blocks::Regular { count: len / ranks.max(1), all });
    };
    check_counts(&counts, ranks, len)?;
    let block = |start: &mut usize, &count| Some(all.elements(std::mem::replace(start, *start + count)..*start));
    Ok(Blocks::Irregular(counts.iter().scan(0, block).collect()))
}

fn check_counts(counts: &[usize], ranks: usize, len: usize) -> Result<()> {
    let total = counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count));
    let fits = counts.len() == ranks && total == Some(len);
    ensure!(fits, Count, "the counts {counts:?} are not one for each of {ranks} ranks, adding up to {len}");
    Ok(())
}

/// The blocks of a call with a `root`. Elsewhere, only their kind counts.
fn at_root(comm: &Comm, all: Buffer, shares: Shares, root: Root) -> Result<Blocks<'static>> {
    match shares {
        _ if comm.is_root(root) => blocks(all, shares, comm.targets().size()),
        Some(_) => Ok(Blocks::Irregular(Vec::new())),
        None => Ok(Blocks::Regular { all: Buffer::empty(), count: 0 }),
    }
}

/// The caller's own data in a call with a `root`, in whose group of an intercommunicator there is none.
fn own(buffer: Buffer, root: Root) -> Buffer {
    if let Root::Rank(_) = root { buffer } else { Buffer::empty() }
}

#[inline(always)]
fn reduction(data: Buffer, room: Buffer, op: Op) -> Result<Reduction<'static>> {
    let (values, results) = (data.count(), room.count());
    ensure!(values == results, Count, "there are {values} values, but room for {results} results");
    Ok(Reduction { op: op.on_records(data.datatype())?, send: Some(data), recv: room })
}

impl Kind {
    #[inline]
    pub(crate) fn names(&self) -> &'static Names {
        match self {
            Self::Send(Mode::Standard, ..) => names!("S" "s" "end"),
            Self::Send(Mode::Synchronous, ..) => names!("S" "s" "send"),
            Self::Send(Mode::Buffered, ..) => names!("B" "b" "send"),
            Self::Receive(..) => names!("R" "r" "ecv"),
            Self::Barrier => names!("B" "b" "arrier"),
            Self::Broadcast(_) => names!("B" "b" "cast"),
            Self::Gather(None, _) => names!("G" "g" "ather"),
            Self::Gather(..) => names!("G" "g" "atherv"),
            Self::Scatter(None, _) => names!("S" "s" "catter"),
            Self::Scatter(..) => names!("S" "s" "catterv"),
            Self::AllGather(None) => names!("A" "a" "llgather"),
            Self::AllGather(_) => names!("A" "a" "llgatherv"),
            Self::AllToAll(None, _) => names!("A" "a" "lltoall"),
            Self::AllToAll(..) => names!("A" "a" "lltoallv"),
            Self::NeighborAllGather(None) => names!("N" "n" "eighbor_allgather"),
            Self::NeighborAllGather(_) => names!("N" "n" "eighbor_allgatherv"),
            Self::NeighborAllToAll(None, _) => names!("N" "n" "eighbor_alltoall"),
            Self::NeighborAllToAll(..) => names!("N" "n" "eighbor_alltoallv"),
            Self::Reduce(..) => names!("R" "r" "educe"),
            Self::AllReduce(_) | Self::AllReduceInPlace(_) => names!("A" "a" "llreduce"),
            Self::ReduceScatter(_, None) => names!("R" "r" "educe_scatter_block"),
            Self::ReduceScatter(..) => names!("R" "r" "educe_scatter"),
            Self::Scan(_) => names!("S" "s" "can"),
            Self::ExclusiveScan(_) => names!("E" "e" "xscan"),
        }
    }

    pub(crate) fn is_collective(&self) -> bool {
        !matches!(self, Self::Send(..) | Self::Receive(..))
    }

    /// Whether it has only its room.
    pub(crate) fn has_no_data(&self) -> bool {
        matches!(self, Self::Receive(..) | Self::Broadcast(_) | Self::AllReduceInPlace(_))
    }

    pub(crate) fn plan(self, comm: &Comm, data: Buffer, room: Buffer) -> Result<Plan> {
        let ranks = comm.targets().size();
        Ok(Plan::Collective(match self {
            Self::Send(mode, to, tag) => return Ok(Plan::Send(data, mode, to, tag)),
            Self::Receive(from, tag) => return Ok(Plan::Receive(room, from, tag)),
            Self::Barrier => Collective::Barrier,
            Self::Broadcast(root @ Root::Null) => Collective::Bcast { buffer: Buffer::empty(), root },
            Self::Broadcast(root) => Collective::Bcast { buffer: room, root },
            Self::Gather(shares, root) => {
                Collective::Gather { send: Some(own(data, root)), recv: at_root(comm, room, shares, root)?, root }
            }
            Self::Scatter(shares, root) => {
                Collective::Scatter { send: at_root(comm, data, shares, root)?, recv: Some(own(room, root)), root }
            }
            Self::AllGather(shares) => Collective::Allgather { send: Some(data), recv: blocks(room, shares, ranks)? },
            Self::AllToAll(sent, received) => {
                Collective::Alltoall { send: Some(blocks(data, sent, ranks)?), recv: blocks(room, received, ranks)? }
            }
            Self::NeighborAllGather(shares) => Collective::NeighborAllgather {
                send: data,
                recv: blocks(room, shares, comm.neighbors()?.sources.len())?,
            },
            Self::NeighborAllToAll(sent, received) => Collective::NeighborAlltoall {
                send: blocks(data, sent, comm.neighbors()?.destinations.len())?,
                recv: blocks(room, received, comm.neighbors()?.sources.len())?,
            },
            Self::Reduce(op, root) if comm.is_root(root) && root != Root::Me => {
                Collective::Reduce(reduction(data, room, op)?, root)
            }
            Self::Reduce(op, root) => {
                let (op, recv) =
                    (op.on_records(data.datatype())?, if root == Root::Me { room } else { Buffer::empty() });
                Collective::Reduce(Reduction { send: Some(own(data, root)), recv, op }, root)
            }
            Self::AllReduce(op) => Collective::Allreduce(reduction(data, room, op)?),
            Self::AllReduceInPlace(op) => {
                Collective::Allreduce(Reduction { send: None, op: op.on_records(room.datatype())?, recv: room })
            }
            Self::ReduceScatter(op, shares) => {
                let (len, counts) = (room.count(), shares.map_or_else(|| vec![room.count(); comm.size()], Vec::from));
                check_counts(&counts, comm.size(), data.count())?;
                let share = counts[comm.rank().index()];
                ensure!(share == len, Count, "this rank's share is {share} values, but there is room for {len}");
                let op = op.on_records(data.datatype())?;
                Collective::ReduceScatter(Reduction { send: Some(data), recv: room, op }, counts)
            }
            Self::Scan(op) => Collective::Scan(reduction(data, room, op)?),
            Self::ExclusiveScan(op) => Collective::Exscan(reduction(data, room, op)?),
        }))
    }
}

impl Plan {
    pub(crate) fn run(self, comm: &Comm) -> Result<Status> {
        match self {
            Self::Send(data, mode, to, tag) => comm.send(&data, to, tag, mode).map(|()| Status::EMPTY),
            Self::Receive(room, from, tag) => comm.recv(&room, from, tag)?.into_result(),
            Self::Collective(collective) => comm.run(&collective).map(|()| Status::EMPTY),
        }
    }

    pub(crate) fn start(self, comm: &Comm) -> Result<Request> {
        match self {
            Self::Send(data, mode, to, tag) => comm.isend(&data, to, tag, mode),
            Self::Receive(room, from, tag) => comm.irecv(&room, from, tag),
            Self::Collective(collective) => comm.start(collective),
        }
    }

    pub(crate) fn init(self, comm: &Comm) -> Result<Request> {
        match self {
            Self::Send(data, mode, to, tag) => comm.send_init(&data, to, tag, mode),
            Self::Receive(room, from, tag) => comm.recv_init(&room, from, tag),
            Self::Collective(collective) => comm.init(collective),
        }
    }
}
