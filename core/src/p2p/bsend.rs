//! Attaching, flushing and detaching the buffers of buffered sends.

use ferrule_transports::Span;

use crate::buffer::is_on_gpu;
use crate::comm::Comm;
use crate::engine::{Attachment, Attendance, PoolId, Request};
use crate::envelope::Context;
use crate::error;
use crate::error::Result;
use crate::runtime::Runtime;
use crate::status::Status;

/// The memory that buffered sends use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BsendBuffer {
    /// The program's, lent until it is detached.
    Lent(Span),
    /// `MPI_BUFFER_AUTOMATIC`: the library allocates what each message needs.
    Automatic,
}

impl Comm {
    /// The communicator's own buffer wins, then its session's, then the process's, full or not.
    #[inline(always)]
    pub(super) fn attached_pool(&self) -> Option<PoolId> {
        let channel = self.runtime().process().channel();
        self.attachment()
            .pool(channel)
            .or_else(|| self.session()?.attachment.pool(channel))
            .or_else(|| self.runtime().attachment().pool(channel))
    }

    #[inline]
    pub(super) fn bsend_pool(&self) -> Result<PoolId> {
        let missing = || error!(Buffer, "a buffered send needs a buffer; attach one with MPI_Buffer_attach");
        self.attached_pool().ok_or_else(missing)
    }
}

impl Runtime {
    /// Attaches a buffer where there is none.
    pub fn attach_buffer(&self, at: &Attachment, buffer: BsendBuffer) -> Result<()> {
        let memory = if let BsendBuffer::Lent(span) = buffer { Some(span) } else { None };
        let is_on_gpu = memory.is_some_and(is_on_gpu);
        self.channels().iter().try_for_each(|channel| channel.lock().attach_pool(at, memory, is_on_gpu))
    }

    /// Waits for the buffer's messages to leave, and gives it back. `None` if there is none.
    pub fn detach_buffer(&self, at: &Attachment) -> Option<BsendBuffer> {
        let detach = |channel: &Self| {
            let pool = channel.lock().detach_pool(at)?;
            channel.wait_for(|| channel.lock().pool_has_drained(pool, u64::MAX).then_some(()));
            Some(channel.lock().free_pool(pool).map_or(BsendBuffer::Automatic, BsendBuffer::Lent))
        };
        // The first channel has the memory.
        self.channels().iter().map(detach).reduce(|first, _| first)?
    }

    /// Starts waiting for the messages now in the buffer to leave.
    pub fn flush_buffer(&self, at: &Attachment) -> Result<Request> {
        let mark = |channel: &Self| {
            let engine = channel.lock();
            at.pool(channel.process().channel()).map(|pool| (channel.clone(), pool, engine.pool_mark(pool)))
        };
        let marks: Vec<_> = self.channels().iter().filter_map(mark).collect();
        self.spawn(Context::SELF, Attendance::None, async move {
            for (channel, pool, mark) in marks {
                channel.until(|engine| engine.pool_has_drained(pool, mark).then_some(())).await;
            }
            Ok(Status::EMPTY)
        })
    }
}
