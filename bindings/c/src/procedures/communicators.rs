//! Communicators.

use ferrule_core::{Collective, Comm, Info, Rank, Request, Tag, ensure, error};

use super::errors::suitable;
use super::groups::Members;
use super::info::Hints;
use crate::abi::{Constant, mpi};
use crate::arguments::{FromInteger, Output, Variable, resolve};
use crate::failure::{Failure, Result};
use crate::handle::{Handle, Held, RawHandle, lock, object};
use crate::handler::Errhandler;
use crate::life;

object!(Comm, 1, COMM_NULL, Comm, "communicator");

pub(super) type New = Variable<Comm>;

impl New {
    /// Gives the program `comm` with `handler`, or the null handle.
    pub(super) fn export(self, comm: Option<Comm>, handler: impl Into<Option<Held<Errhandler>>>) -> Result<()> {
        self.set_null();
        if let Some(comm) = comm {
            self.create(comm)?.notes().handler = handler.into();
        }
        Ok(())
    }

    /// Gives the program what was `made` from `parent`, whose handler it inherits.
    pub(super) fn derive(
        self,
        made: ferrule_core::Result<impl Into<Option<Comm>>>,
        parent: Handle<Comm>,
    ) -> Result<()> {
        let handler = parent.notes().handler.clone();
        self.set_null();
        self.export(made?.into(), handler.or_else(Errhandler::initial))
    }

    /// Gives the program `twin`, with `hints` and the attributes that `parent`'s callbacks copy.
    fn duplicate(self, twin: Comm, hints: &Info, parent: Handle<Comm>) -> Result<()> {
        self.set_null();
        twin.set_hints(hints);
        let attributes = parent.copy_attributes()?;
        self.derive(Ok(twin), parent)?;
        self.get()?.notes().attributes = attributes;
        Ok(())
    }
}

#[inline]
pub(crate) fn comm_rank(comm: &Comm, rank: Output) -> Result<()> {
    rank.set(comm.rank());
    Ok(())
}

#[inline]
pub(crate) fn comm_size(comm: &Comm, size: Output) -> Result<()> {
    size.set(comm.size());
    Ok(())
}

pub(crate) fn comm_group(comm: &Comm, group: Variable<Members>) -> Result<()> {
    group.export(comm.group().clone(), comm.session())
}

pub(crate) fn comm_test_inter(comm: &Comm, flag: Output) -> Result<()> {
    flag.set_exactly(comm.is_inter())
}

fn inter(comm: &Comm) -> Result<&Comm> {
    ensure!(comm.is_inter(), Comm, "comm is not an intercommunicator");
    Ok(comm)
}

pub(crate) fn comm_remote_size(comm: &Comm, size: Output) -> Result<()> {
    size.set_exactly(inter(comm)?.targets().size())
}

pub(crate) fn comm_remote_group(comm: &Comm, group: Variable<Members>) -> Result<()> {
    group.export(inter(comm)?.targets().clone(), comm.session())
}

pub(crate) fn comm_compare(first: &Comm, second: &Comm, result: Output) -> Result<()> {
    result.set_exactly(first.compare(second))
}

pub(crate) fn comm_get_info(comm: &Comm, info: Variable<Hints>) -> Result<()> {
    info.set(comm.hints().into())
}

pub(crate) fn comm_set_info(comm: &Comm, info: Info) -> Result<()> {
    comm.set_hints(&info);
    Ok(())
}

pub(crate) fn comm_dup(comm: Handle<Comm>, new: New) -> Result<()> {
    comm_dup_with_info(comm, Info::new(), new)
}

pub(crate) fn comm_dup_with_info(comm: Handle<Comm>, info: Info, new: New) -> Result<()> {
    new.duplicate(comm.dup().inspect_err(|_| new.set_null())?, &info, comm)
}

pub(crate) fn comm_idup(comm: Handle<Comm>, new: New, request: Variable<Request>) -> Result<()> {
    comm_idup_with_info(comm, Info::new(), new, request)
}

pub(crate) fn comm_idup_with_info(comm: Handle<Comm>, info: Info, new: New, request: Variable<Request>) -> Result<()> {
    let (twin, started) = comm.idup()?;
    request.set_null();
    new.duplicate(twin, &info, comm).inspect_err(|_| drop(comm.runtime().free_request(started)))?;
    request.start(Ok(started))
}

pub(crate) fn comm_create(comm: Handle<Comm>, group: &Members, new: New) -> Result<()> {
    new.derive(comm.create(group), comm)
}

pub(crate) fn comm_create_group(comm: Handle<Comm>, group: &Members, tag: Tag, new: New) -> Result<()> {
    new.derive(comm.create_group(group, tag), comm)
}

pub(crate) fn comm_split(comm: Handle<Comm>, color: i32, key: i32, new: New) -> Result<()> {
    ensure!(color >= 0 || color == mpi::UNDEFINED.get(), Arg, "color is {color}, and may not be negative");
    new.derive(comm.split(color.try_into().ok(), key), comm)
}

/// The types of split that name their resource themselves.
const IMPLIED_RESOURCES: [(Constant, &str); 10] = [
    (mpi::COMM_TYPE_SHARED, "mpi_shared_memory"),
    (mpi::OMPI_COMM_TYPE_HOST, "mpi_shared_memory"),
    (mpi::OMPI_COMM_TYPE_BOARD, "mpi_shared_memory"),
    (mpi::OMPI_COMM_TYPE_SOCKET, "Package"),
    (mpi::OMPI_COMM_TYPE_NUMA, "NUMANode"),
    (mpi::OMPI_COMM_TYPE_L3CACHE, "L3Cache"),
    (mpi::OMPI_COMM_TYPE_L2CACHE, "L2Cache"),
    (mpi::OMPI_COMM_TYPE_L1CACHE, "L1Cache"),
    (mpi::OMPI_COMM_TYPE_CORE, "Core"),
    (mpi::OMPI_COMM_TYPE_HWTHREAD, "PU"),
];

/// A rank that gives `MPI_UNDEFINED` does not know what the others ask for, so every type takes the same two steps.
pub(crate) fn comm_split_type(
    comm: Handle<Comm>,
    split_type: i32,
    key: i32,
    hints: Option<&Hints>,
    new: New,
) -> Result<()> {
    let info = hints.map(|hints| lock(hints).clone()).unwrap_or_default();
    let is = |constant: Constant| split_type == constant.get();
    let is_guided = is(mpi::COMM_TYPE_HW_GUIDED) || is(mpi::COMM_TYPE_RESOURCE_GUIDED);
    let implied = Constant::select(split_type, IMPLIED_RESOURCES);
    let is_everywhere = is(mpi::OMPI_COMM_TYPE_CU) || is(mpi::OMPI_COMM_TYPE_CLUSTER);
    let is_known =
        is_guided || implied.is_some() || is_everywhere || is(mpi::COMM_TYPE_HW_UNGUIDED) || is(mpi::UNDEFINED);
    ensure!(is_known, Arg, "split_type is {split_type}, which is none of the standard's");
    let resource = implied.or(info.get("mpi_hw_resource_type").filter(|_| is_guided));
    let pset = info.get("mpi_pset_name").filter(|_| is(mpi::COMM_TYPE_RESOURCE_GUIDED) && comm.session().is_some());
    let shares_memory = resource == Some("mpi_shared_memory");
    let is_unguided = is(mpi::COMM_TYPE_HW_UNGUIDED);
    let places = comm.places(is_unguided || resource.is_some() && !shares_memory)?;
    let made = match pset {
        Some("mpi://WORLD") => comm.split(Some(0), key),
        Some("mpi://SELF") => comm.split(Some(comm.rank().0), key),
        _ if is_everywhere => comm.split(Some(0), key),
        _ if shares_memory => comm.split_by_node(true, key),
        _ if is_unguided => {
            let found = places.dividing_resource().and_then(|resource| Some((places.color(&resource)?, resource)));
            if let Some((hints, (_, resource))) = hints.zip(found.as_ref()) {
                lock(hints).set("mpi_hw_resource_type", resource)?;
            }
            comm.split(found.map(|(color, _)| color), key)
        }
        _ => comm.split(resource.and_then(|resource| places.color(resource)), key),
    };
    new.derive(made, comm)
}

fn string_tag(tag: &str) -> Result<&str> {
    let limit = mpi::MAX_STRINGTAG_LEN.get() as usize;
    ensure!(tag.len() <= limit, Arg, "stringtag has {} bytes, but MPI_MAX_STRINGTAG_LEN is {limit}", tag.len());
    Ok(tag)
}

pub(crate) fn comm_create_from_group(
    group: &Members,
    tag: &str,
    info: Info,
    handler: Handle<Errhandler>,
    new: New,
) -> Result<()> {
    let (runtime, tag, handler) = (life::runtime()?, string_tag(tag)?, suitable::<Comm>(handler)?);
    let comm = (group.size() > 0).then(|| Comm::from_group(runtime, group, tag, group.session.clone())).transpose()?;
    new.export(comm.inspect(|comm| comm.set_hints(&info)), handler)
}

pub(crate) fn intercomm_create_from_groups(
    local: &Members,
    leader: i32,
    remote: &Members,
    remote_leader: i32,
    tag: &str,
    info: Info,
    handler: Handle<Errhandler>,
    new: New,
) -> Result<()> {
    let (runtime, tag, handler) = (life::runtime()?, string_tag(tag)?, suitable::<Comm>(handler)?);
    if local.size() == 0 || remote.size() == 0 {
        return new.export(None, handler);
    }
    let [leader, remote_leader] = [leader, remote_leader].map(|rank| Rank(rank as u32));
    let comm = Comm::inter_from_groups(runtime, (local, leader), (remote, remote_leader), tag, local.session.clone())?;
    comm.set_hints(&info);
    new.export(Some(comm), handler)
}

pub(crate) fn intercomm_create(
    local: Handle<Comm>,
    leader: Rank,
    peer: RawHandle,
    remote_leader: i64,
    tag: Tag,
    new: New,
) -> Result<()> {
    let other = || {
        Ok((&**resolve::<Comm>(peer, "peer_comm".into())?, Rank::from_integer(remote_leader, "remote_leader".into())?))
    };
    let other: Option<Result<_>> = (leader == local.rank()).then(other);
    new.derive(local.create_inter(leader, other.transpose()?, tag), local)
}

pub(crate) fn intercomm_merge(comm: Handle<Comm>, high: bool, new: New) -> Result<()> {
    new.derive(comm.merge(high), comm)
}

pub(crate) fn comm_free(comm: Variable<Comm>) -> Result<()> {
    let comm = comm.free()?;
    comm.runtime().detach_buffer(comm.attachment());
    Ok(())
}

pub(crate) fn comm_disconnect(variable: Variable<Comm>) -> Result<()> {
    let comm = variable.get()?;
    if comm.is_predefined() {
        return Err(error!(Comm, "comm is predefined, and cannot be disconnected").into());
    }
    comm.runtime().detach_buffer(comm.attachment());
    // A communicator that has lost a member could never be disconnected otherwise.
    let (outcome, handler) = (comm.run(&Collective::Barrier), comm.notes().handler.clone());
    comm_free(variable)?;
    outcome.map_err(|error| Failure::from(error).on_freed::<Comm>(handler))
}
