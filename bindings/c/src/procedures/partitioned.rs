//! Partitioned communication.

use ferrule_core::{Comm, Info, Rank, Request, Tag, ensure};

use crate::arguments::{Buffer, Data, Output, Raw, Variable};
use crate::failure::Result;
use crate::handle::RawHandle;
use crate::life;

fn all_partitions(address: Raw<*mut u8>, partitions: usize, count: isize, datatype: RawHandle) -> Result<Buffer> {
    ensure!(partitions > 0, Arg, "partitions is 0, and must be positive");
    Data::of(address, count as i64, datatype, "buf count datatype").checked_times(partitions)
}

pub(crate) fn psend_init(
    address: Raw<*mut u8>,
    partitions: usize,
    count: isize,
    datatype: RawHandle,
    to: Option<Rank>,
    tag: Tag,
    comm: &Comm,
    _: Info,
    request: Variable<Request>,
) -> Result<()> {
    let all = all_partitions(address, partitions, count, datatype)?;
    request.start(comm.psend_init(&all, partitions, to, tag))
}

pub(crate) fn precv_init(
    address: Raw<*mut u8>,
    partitions: usize,
    count: isize,
    datatype: RawHandle,
    source: Option<Rank>,
    tag: Tag,
    comm: &Comm,
    _: Info,
    request: Variable<Request>,
) -> Result<()> {
    let all = all_partitions(address, partitions, count, datatype)?;
    request.start(comm.precv_init(&all, partitions, source, tag))
}

pub(crate) fn pready(partition: usize, request: Request) -> Result<()> {
    Ok(life::runtime()?.partition_ready(request, partition)?)
}

pub(crate) fn pready_range(low: usize, high: usize, request: Request) -> Result<()> {
    (low..=high).try_for_each(|partition| pready(partition, request))
}

pub(crate) fn pready_list(partitions: Vec<usize>, request: Request) -> Result<()> {
    partitions.into_iter().try_for_each(|partition| pready(partition, request))
}

pub(crate) fn parrived(request: Option<Request>, partition: usize, flag: Output) -> Result<()> {
    let runtime = life::runtime()?;
    flag.set_exactly(request.map_or(Ok(true), |request| runtime.partition_arrived(request, partition))?)
}
