//! Sends, receives and probes.

use ferrule_core::{Comm, Message, Mode, Outbound, Rank, Request, Source, Tag};

use super::requests::report;
use crate::arguments::{Buffer, Output, StatusOutput, Variable};
use crate::failure::Result;
use crate::life;

type Destination = Option<Rank>;
type New = Variable<Request>;

#[inline(always)]
pub(crate) fn send(data: Buffer, to: Destination, tag: Tag, comm: &Comm) -> Result<()> {
    Ok(comm.send(&data, to, tag, Mode::Standard)?)
}

pub(crate) fn ssend(data: Buffer, to: Destination, tag: Tag, comm: &Comm) -> Result<()> {
    Ok(comm.send(&data, to, tag, Mode::Synchronous)?)
}

pub(crate) fn bsend(data: Buffer, to: Destination, tag: Tag, comm: &Comm) -> Result<()> {
    Ok(comm.send(&data, to, tag, Mode::Buffered)?)
}

#[inline(always)]
pub(crate) fn isend(data: Buffer, to: Destination, tag: Tag, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.isend(&data, to, tag, Mode::Standard))
}

pub(crate) fn issend(data: Buffer, to: Destination, tag: Tag, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.isend(&data, to, tag, Mode::Synchronous))
}

pub(crate) fn ibsend(data: Buffer, to: Destination, tag: Tag, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.isend(&data, to, tag, Mode::Buffered))
}

pub(crate) fn send_init(data: Buffer, to: Destination, tag: Tag, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.send_init(&data, to, tag, Mode::Standard))
}

pub(crate) fn ssend_init(data: Buffer, to: Destination, tag: Tag, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.send_init(&data, to, tag, Mode::Synchronous))
}

pub(crate) fn bsend_init(data: Buffer, to: Destination, tag: Tag, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.send_init(&data, to, tag, Mode::Buffered))
}

#[inline(always)]
pub(crate) fn recv(data: Buffer, source: Source, tag: Option<Tag>, comm: &Comm, status: StatusOutput) -> Result<()> {
    report(comm.recv(&data, source, tag)?, status)
}

#[inline(always)]
pub(crate) fn irecv(data: Buffer, source: Source, tag: Option<Tag>, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.irecv(&data, source, tag))
}

pub(crate) fn recv_init(data: Buffer, source: Source, tag: Option<Tag>, comm: &Comm, request: New) -> Result<()> {
    request.start(comm.recv_init(&data, source, tag))
}

pub(crate) fn sendrecv(
    outbound: Buffer,
    to: Destination,
    tag: Tag,
    inbound: Buffer,
    source: Source,
    recv_tag: Option<Tag>,
    comm: &Comm,
    status: StatusOutput,
) -> Result<()> {
    report(comm.sendrecv(Outbound { buffer: Some(&outbound), to, tag }, &inbound, source, recv_tag)?, status)
}

pub(crate) fn sendrecv_replace(
    data: Buffer,
    to: Destination,
    tag: Tag,
    source: Source,
    recv_tag: Option<Tag>,
    comm: &Comm,
    status: StatusOutput,
) -> Result<()> {
    report(comm.sendrecv(Outbound { buffer: None, to, tag }, &data, source, recv_tag)?, status)
}

pub(crate) fn isendrecv(
    outbound: Buffer,
    to: Destination,
    tag: Tag,
    inbound: Buffer,
    source: Source,
    recv_tag: Option<Tag>,
    comm: &Comm,
    request: New,
) -> Result<()> {
    request.start(comm.isendrecv(Outbound { buffer: Some(&outbound), to, tag }, &inbound, source, recv_tag))
}

pub(crate) fn isendrecv_replace(
    data: Buffer,
    to: Destination,
    tag: Tag,
    source: Source,
    recv_tag: Option<Tag>,
    comm: &Comm,
    request: New,
) -> Result<()> {
    request.start(comm.isendrecv(Outbound { buffer: None, to, tag }, &data, source, recv_tag))
}

pub(crate) fn probe(source: Source, tag: Option<Tag>, comm: &Comm, status: StatusOutput) -> Result<()> {
    comm.probe(source, tag, true)?.inspect(|&found| status.set(found));
    Ok(())
}

pub(crate) fn iprobe(source: Source, tag: Option<Tag>, comm: &Comm, flag: Output, status: StatusOutput) -> Result<()> {
    flag.set(comm.probe(source, tag, false)?.inspect(|&found| status.set(found)).is_some());
    Ok(())
}

fn matched_probe(
    source: Source,
    tag: Option<Tag>,
    comm: &Comm,
    blocking: bool,
    message: Variable<Message>,
    status: StatusOutput,
) -> Result<bool> {
    message.set_null();
    let Some((taken, found)) = comm.matched_probe(source, tag, blocking)? else { return Ok(false) };
    message.set_message(taken);
    status.set(found);
    Ok(true)
}

pub(crate) fn mprobe(
    source: Source,
    tag: Option<Tag>,
    comm: &Comm,
    message: Variable<Message>,
    status: StatusOutput,
) -> Result<()> {
    matched_probe(source, tag, comm, true, message, status).map(drop)
}

pub(crate) fn improbe(
    source: Source,
    tag: Option<Tag>,
    comm: &Comm,
    flag: Output,
    message: Variable<Message>,
    status: StatusOutput,
) -> Result<()> {
    matched_probe(source, tag, comm, false, message, status).map(|found| flag.set(found))
}

fn receive_message(data: &Buffer, message: Variable<Message>) -> Result<Request> {
    let request = life::runtime()?.receive_message(message.message()?, data)?;
    message.set_null();
    Ok(request)
}

pub(crate) fn mrecv(data: Buffer, message: Variable<Message>, status: StatusOutput) -> Result<()> {
    report(life::runtime()?.wait(receive_message(&data, message)?)?, status)
}

pub(crate) fn imrecv(data: Buffer, message: Variable<Message>, request: New) -> Result<()> {
    request.start(Ok(receive_message(&data, message)?))
}
