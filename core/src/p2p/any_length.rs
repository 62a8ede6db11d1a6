//! A nonblocking receive that learns its length from its message.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::engine::{Attendance, Engine, Request};
use crate::envelope::{Source, Tag};
use crate::error::Result;
use crate::status::Status;

impl Comm {
    /// Starts a matched probe, and then a receive into the `room` for so many bytes. Until a message has matched, the
    /// request ends as cancelled once it `is_unwanted`.
    pub fn irecv_any_length(
        &self,
        source: Source,
        tag: Option<Tag>,
        is_unwanted: Arc<AtomicBool>,
        room: impl FnOnce(usize) -> Buffer<'static> + Send + 'static,
    ) -> Result<Request> {
        if source == Source::Null {
            return self.irecv(&Buffer::empty(), source, tag);
        }
        let (comm, pattern) = (self.clone(), self.pattern(source, tag)?);
        self.runtime().spawn(self.context(), Attendance::None, async move {
            let look = |engine: &mut Engine| match is_unwanted.load(Relaxed) {
                true => Some(None),
                false => comm.look_for(engine, pattern, |engine| engine.matched_probe(pattern)).map(Some),
            };
            let Some((request, status)) = comm.runtime().until(look).await.transpose()? else {
                return Ok(Status { cancelled: true, ..Status::EMPTY });
            };
            let room = room(status.bytes);
            comm.runtime().lock().receive_probed(request, &room)?;
            comm.runtime().completion(request).await.into_result()
        })
    }
}
