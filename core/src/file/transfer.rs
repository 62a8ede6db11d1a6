//! Reading and writing: where, with whom, and whether the call waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::File;
use super::access::Access;
use super::caching::Caching;
use super::hints::{Hints, Switch};
use super::runs::Runs;
use super::stream::Stream;
use crate::engine::Attendance;
use crate::{Buffer, Builtin, Request, Result, Status, ensure, error};

/// Where in the view an access starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this etype.
    Explicit(u64),
    /// At the rank's own pointer, which moves on.
    Individual,
    /// At the shared pointer, which moves on: in a collective access, in rank order.
    Shared,
}

/// A read or a write.
#[derive(Clone, Copy)]
pub struct Transfer<'a, 'b> {
    /// The program's side.
    pub data: &'a Buffer<'b>,
    /// The file's side.
    pub position: Position,
    /// The direction.
    pub writing: bool,
    /// Whether all the file's ranks take part.
    pub collective: bool,
}

impl File {
    /// Checks a transfer and moves its pointer.
    fn prepare<'b>(&self, transfer: Transfer<'_, 'b>, hints: &Hints) -> Result<Access<'b>> {
        let (Transfer { data, position, writing, collective }, view) = (transfer, self.view());
        if writing {
            self.require_writable()?;
        }
        ensure!(writing || self.mode.read, Access, "the file was opened for writing only");
        if position != Position::Shared {
            self.require_random_access()?;
        }
        let stream = Stream::new(data, &view.representation)?;
        let (len, unit) = (stream.len(), view.unit);
        ensure!(len.is_multiple_of(unit), Type, "{len} bytes are no whole number of the view's etypes of {unit}");
        let etypes = (len / unit) as u64;
        let start = match position {
            Position::Explicit(start) => start,
            Position::Individual => self.position.fetch_add(etypes, Relaxed),
            Position::Shared if collective => self.take_turn(etypes)?,
            Position::Shared => self.shared_pointer.update(Builtin::Sum, etypes)?,
        };
        let visible = view.locate(start, len)?;
        let (extent, is_ascending) = (view.extent(&visible), view.is_ascending);
        let sieve_gap = hints.sieve_gap(self.comm.runtime().settings().file_sieve_gap) as u64;
        let (runs, stage_len) = (Runs::new(view, visible), hints.stage(writing));
        let reads_cache = !writing && self.storage.caching != Caching::Bypassed && hints.leave_reads_open();
        Ok(Access { stream, runs, extent, is_ascending, writing, stage_len, sieve_gap, reads_cache })
    }

    /// Gives the steps of a transfer, which own all that they need. An atomic one is done at once, and alone.
    fn begin<'b>(&self, transfer: Transfer<'_, 'b>) -> Result<impl Future<Output = Result<Status>> + use<'b>> {
        let tuning = self.tuning();
        let mut access = self.prepare(transfer, &tuning.hints)?;
        let (comm, storage) = (self.comm.clone(), Arc::clone(&self.storage));
        let tags = transfer.collective.then(|| [comm.next_tag(), comm.next_tag()]);
        let aggregation = tuning.hints.aggregation(transfer.writing);
        let together = tags.filter(|_| comm.size() > 1 && aggregation != Switch::Disable);
        let (extent, writing) = (access.extent.clone(), access.writing);
        let done = self.is_atomic().then(|| self.atomically(extent, writing, || access.perform(&storage)));
        Ok(async move {
            match (done, together) {
                (Some(outcome), _) => outcome?,
                (None, Some(tags)) => {
                    access
                        .perform_with(&comm, tags, &storage, tuning.domains(writing), aggregation == Switch::Enable)
                        .await?
                }
                (None, None) => access.perform(&storage)?,
            }
            Ok(Status { bytes: access.stream.finish()?, ..Status::EMPTY })
        })
    }

    /// Reads or writes. A read stops at the end of the file, and its status says how far it came.
    pub fn transfer(&self, transfer: Transfer<'_, '_>) -> Result<Status> {
        self.comm.runtime().block_on(self.begin(transfer)?)
    }

    /// Starts a transfer. The system calls themselves block, so only the waiting for other ranks is put off.
    pub fn start_transfer(&self, transfer: Transfer<'_, 'static>) -> Result<Request> {
        self.comm.runtime().spawn(self.comm.context(), Attendance::None, self.begin(transfer)?)
    }

    /// The first half of a split collective.
    pub fn begin_split(&self, transfer: Transfer<'_, 'static>) -> Result<()> {
        ensure!(self.state().split.is_none(), Io, "a split collective on this file has not been ended");
        let request = self.start_transfer(transfer)?;
        self.state().split = Some(request);
        Ok(())
    }

    /// The second half.
    pub fn end_split(&self) -> Result<Status> {
        let request =
            self.state().split.take().ok_or_else(|| error!(Io, "no split collective on this file has begun"))?;
        self.comm.runtime().wait(request)?.into_result()
    }
}
