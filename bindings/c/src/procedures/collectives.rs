//! Collectives. Each function serves the blocking, the nonblocking and the persistent call, and one that takes `Parts`
//! also serves the `v` and `w` calls.

use ferrule_core::{Builtin, Collective, Comm, Info, Op, Reduction, Request, Root};

use crate::arguments::{Blocks, Buffer, Data, Decode, Integers, Name, Operands, Parts, Variable};
use crate::failure::Result;
use crate::handle::RawHandle;

/// Which of a collective's three calls was made.
pub(crate) enum Form {
    Blocking,
    Nonblocking(Variable<Request>),
    Persistent(Variable<Request>),
}

impl Form {
    #[inline(always)]
    fn perform(self, comm: &Comm, collective: Collective<'static>) -> Result<()> {
        match self {
            Self::Blocking => Ok(comm.run(&collective)?),
            Self::Nonblocking(request) => request.start(comm.start(collective)),
            Self::Persistent(request) => request.start(comm.init(collective)),
        }
    }
}

/// The last two arguments of a persistent call.
impl Decode<(RawHandle, *mut RawHandle)> for Form {
    unsafe fn decode((info, request): (RawHandle, *mut RawHandle), name: Name) -> Result<Self> {
        // SAFETY: the parts of an argument come from the program as the whole does (rule 1 of the crate).
        unsafe { Info::decode(info, name).and(Variable::decode(request, name.after(1))).map(Self::Persistent) }
    }
}

/// The caller's own data in a call with a `root`, in whose group of an intercommunicator there is none.
#[inline(always)]
fn own(data: Data, root: Root) -> Result<Option<Buffer>> {
    if let Root::Rank(_) = root { data.or_in_place() } else { Ok(Some(Buffer::empty())) }
}

fn at_root(parts: &Parts, root: Root, comm: &Comm) -> Result<Blocks> {
    if comm.is_root(root) { parts.checked(comm.targets().size()) } else { Ok(parts.ignored()) }
}

#[inline]
pub(crate) fn barrier(comm: &Comm, form: Form) -> Result<()> {
    form.perform(comm, Collective::Barrier)
}

#[inline]
pub(crate) fn bcast(data: Data, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let buffer = if root == Root::Null { Buffer::empty() } else { data.checked()? };
    form.perform(comm, Collective::Bcast { buffer, root })
}

pub(crate) fn gather(send: Data, recv: Parts, root: Root, comm: &Comm, form: Form) -> Result<()> {
    form.perform(comm, Collective::Gather { send: own(send, root)?, recv: at_root(&recv, root, comm)?, root })
}

pub(crate) fn scatter(send: Parts, recv: Data, root: Root, comm: &Comm, form: Form) -> Result<()> {
    form.perform(comm, Collective::Scatter { send: at_root(&send, root, comm)?, recv: own(recv, root)?, root })
}

pub(crate) fn allgather(send: Data, recv: Parts, comm: &Comm, form: Form) -> Result<()> {
    form.perform(comm, Collective::Allgather { send: send.or_in_place()?, recv: recv.checked(comm.targets().size())? })
}

pub(crate) fn alltoall(send: Parts, recv: Parts, comm: &Comm, form: Form) -> Result<()> {
    let ranks = comm.targets().size();
    form.perform(comm, Collective::Alltoall { send: send.or_in_place(ranks)?, recv: recv.checked(ranks)? })
}

pub(crate) fn reduce(operands: Operands, root: Root, comm: &Comm, form: Form) -> Result<()> {
    let recv = if comm.is_root(root) { operands.recv.checked()? } else { Buffer::empty() };
    let op = if root == Root::Null { Op::predefined(Builtin::Sum) } else { operands.op()? };
    form.perform(comm, Collective::Reduce(Reduction { send: own(operands.send, root)?, recv, op }, root))
}

#[inline(always)]
pub(crate) fn allreduce(operands: Operands, comm: &Comm, form: Form) -> Result<()> {
    form.perform(comm, Collective::Allreduce(operands.checked()?))
}

pub(crate) fn scan(operands: Operands, comm: &Comm, form: Form) -> Result<()> {
    form.perform(comm, Collective::Scan(operands.checked()?))
}

/// Rank 0 gets nothing, so it needs no buffer for that.
pub(crate) fn exscan(operands: Operands, comm: &Comm, form: Form) -> Result<()> {
    let gets = comm.rank().index() > 0 || operands.send.or_in_place()?.is_none() || operands.recv.checked().is_ok();
    let recv = if gets { operands.recv } else { operands.recv.with_count(0) };
    form.perform(comm, Collective::Exscan(Operands { recv, ..operands }.checked()?))
}

fn scatter_reduced(operands: Operands, counts: Vec<usize>, comm: &Comm, form: Form) -> Result<()> {
    let total = counts.iter().sum();
    let send = operands.send.with_count(total).or_in_place()?;
    let recv = operands.recv.with_count(if send.is_some() { counts[comm.rank().index()] } else { total }).checked()?;
    form.perform(comm, Collective::ReduceScatter(Reduction { send, recv, op: operands.op()? }, counts))
}

pub(crate) fn reduce_scatter((operands, counts): (Operands, Integers), comm: &Comm, form: Form) -> Result<()> {
    scatter_reduced(operands, counts.read_counts(comm.size())?, comm, form)
}

pub(crate) fn reduce_scatter_block(operands: Operands, comm: &Comm, form: Form) -> Result<()> {
    scatter_reduced(operands, vec![operands.count()?; comm.size()], comm, form)
}

/// The blocks for some `neighbors`. With none, the arguments may be anything.
fn for_neighbors<T>(parts: &Parts, neighbors: &[T]) -> Result<Blocks> {
    if neighbors.is_empty() { Ok(parts.ignored()) } else { parts.checked(neighbors.len()) }
}

pub(crate) fn neighbor_allgather(send: Data, recv: Parts, comm: &Comm, form: Form) -> Result<()> {
    let neighbors = comm.neighbors()?;
    let send = if neighbors.destinations.is_empty() { Buffer::empty() } else { send.checked()? };
    form.perform(comm, Collective::NeighborAllgather { send, recv: for_neighbors(&recv, &neighbors.sources)? })
}

pub(crate) fn neighbor_alltoall(send: Parts, recv: Parts, comm: &Comm, form: Form) -> Result<()> {
    let neighbors = comm.neighbors()?;
    let (send, recv) = (for_neighbors(&send, &neighbors.destinations)?, for_neighbors(&recv, &neighbors.sources)?);
    form.perform(comm, Collective::NeighborAlltoall { send, recv })
}
