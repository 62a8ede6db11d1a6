//! The buffers of buffered sends: the process's, a communicator's and a session's.

use ferrule_core::{Attachment, BsendBuffer, Comm, Request, Span, ensure};

use super::sessions::Session;
use crate::abi::mpi;
use crate::arguments::{Count, Decode, Name, Output, Variable};
use crate::failure::Result;
use crate::life;

impl Decode<(*mut u8, Count)> for BsendBuffer {
    unsafe fn decode((address, Count(size)): (*mut u8, Count), name: Name) -> Result<Self> {
        if mpi::BUFFER_AUTOMATIC.is_at(address) {
            return Ok(Self::Automatic);
        }
        ensure!(size >= 0, Arg, "size is {size}, and may not be negative");
        name.refuse_sentinel(address)?;
        ensure!(size == 0 || !address.is_null(), Buffer, "{name} is a null pointer");
        // SAFETY: the program lends the memory until it detaches it (rule 2 of the crate).
        Ok(Self::Lent(unsafe { Span::new(address, size as usize) }))
    }
}

fn attach(at: &Attachment, buffer: BsendBuffer) -> Result<()> {
    Ok(life::runtime()?.attach_buffer(at, buffer)?)
}

/// With no buffer attached, the program gets a null one, so that a library can save and restore whatever there is.
fn detach(at: &Attachment, address: Output, size: Output) -> Result<()> {
    let (start, bytes) = match life::runtime()?.detach_buffer(at) {
        Some(BsendBuffer::Lent(span)) => (span.start() as isize, span.len()),
        Some(BsendBuffer::Automatic) => (mpi::BUFFER_AUTOMATIC.get() as isize, 0),
        None => (0, 0),
    };
    address.set(start);
    size.set(bytes);
    Ok(())
}

fn flush(at: &Attachment) -> Result<()> {
    let runtime = life::runtime()?;
    Ok(runtime.wait(runtime.flush_buffer(at)?)?.into_result().map(drop)?)
}

fn iflush(at: &Attachment, request: Variable<Request>) -> Result<()> {
    request.start(life::runtime()?.flush_buffer(at))
}

pub(crate) fn buffer_attach(buffer: BsendBuffer) -> Result<()> {
    attach(life::runtime()?.attachment(), buffer)
}

pub(crate) fn buffer_detach(address: Output, size: Output) -> Result<()> {
    detach(life::runtime()?.attachment(), address, size)
}

pub(crate) fn buffer_flush() -> Result<()> {
    flush(life::runtime()?.attachment())
}

pub(crate) fn buffer_iflush(request: Variable<Request>) -> Result<()> {
    iflush(life::runtime()?.attachment(), request)
}

pub(crate) fn comm_attach_buffer(comm: &Comm, buffer: BsendBuffer) -> Result<()> {
    attach(comm.attachment(), buffer)
}

pub(crate) fn comm_detach_buffer(comm: &Comm, address: Output, size: Output) -> Result<()> {
    detach(comm.attachment(), address, size)
}

pub(crate) fn comm_flush_buffer(comm: &Comm) -> Result<()> {
    flush(comm.attachment())
}

pub(crate) fn comm_iflush_buffer(comm: &Comm, request: Variable<Request>) -> Result<()> {
    iflush(comm.attachment(), request)
}

pub(crate) fn session_attach_buffer(session: &Session, buffer: BsendBuffer) -> Result<()> {
    attach(&session.attachment, buffer)
}

pub(crate) fn session_detach_buffer(session: &Session, address: Output, size: Output) -> Result<()> {
    detach(&session.attachment, address, size)
}

pub(crate) fn session_flush_buffer(session: &Session) -> Result<()> {
    flush(&session.attachment)
}

pub(crate) fn session_iflush_buffer(session: &Session, request: Variable<Request>) -> Result<()> {
    iflush(&session.attachment, request)
}
