//! The individual and the shared file pointer, both counted in etypes of the view.

use std::sync::atomic::Ordering::Relaxed;

use super::File;
use super::agreement::{add_up, sum_before};
use crate::{
    Buffer, Builtin, Comm, Datatype, Info, Op, Operation, Predefined, Rank, Result, TargetBuffer, Window, error,
};

/// What a seek counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    /// The start of the view.
    Start,
    /// The pointer.
    Current,
    /// The end of the file.
    End,
}

/// A word in a window at rank 0. It needs no lock file, which not every file system could lock.
pub(super) struct SharedPointer(Window);

impl SharedPointer {
    pub(super) fn new(comm: &Comm) -> Result<Self> {
        let window =
            Window::allocate(comm, if comm.rank() == Rank(0) { size_of::<u64>() } else { 0 }, 1, &Info::new())?;
        window.lock_all(true).map(|()| Self(window))
    }

    /// Combines the pointer with `operand`, and gives what it was.
    pub(super) fn update(&self, op: Builtin, operand: u64) -> Result<u64> {
        let (mut operand, mut old, datatype) = ([operand], [0u64], &Datatype::predefined(Predefined::Uint64T));
        let buffers = [&mut operand, &mut old].map(|word| Buffer::of_words(word));
        // SAFETY: the flush completes the access before the words are touched again (rule 3 of buffers).
        let [origin, result] = buffers.each_ref().map(|buffer| unsafe { buffer.assume_static() });
        let operation = Operation::Accumulate { origin, op: &Op::predefined(op), result: Some(result) };
        self.0.access(operation, TargetBuffer { rank: Some(Rank(0)), displacement: 0, count: 1, datatype })?;
        self.0.flush(Some(Rank(0)), true)?;
        drop(buffers);
        Ok(old[0])
    }

    pub(super) fn free(self) -> Result<()> {
        self.0.unlock_all().and_then(|()| self.0.free())
    }
}

impl File {
    fn resolve(&self, offset: i64, whence: Whence, current: impl FnOnce() -> Result<u64>) -> Result<u64> {
        self.require_random_access()?;
        let base = match whence {
            Whence::Start => 0,
            Whence::Current => current()?,
            Whence::End => self.view().end(self.size()?),
        };
        base.checked_add_signed(offset)
            .ok_or_else(|| error!(Arg, "an offset of {offset} from {base} is before the start of the view"))
    }

    /// `MPI_File_get_position`.
    pub fn position(&self) -> Result<u64> {
        self.require_random_access().map(|()| self.position.load(Relaxed))
    }

    /// `MPI_File_seek`.
    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.resolve(offset, whence, || self.position()).map(|position| self.position.store(position, Relaxed))
    }

    /// `MPI_File_get_position_shared`.
    pub fn shared_position(&self) -> Result<u64> {
        self.shared_pointer.update(Builtin::NoOp, 0)
    }

    /// `MPI_File_seek_shared`.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.once(|| {
            self.shared_pointer.update(Builtin::Replace, self.resolve(offset, whence, || self.shared_position())?)
        })
        .map(drop)
    }

    /// Moves the shared pointer past everyone's `etypes`, and gives where the caller's start, in rank order.
    pub(super) fn take_turn(&self, etypes: u64) -> Result<u64> {
        let mut total = [etypes];
        let before = self.comm.together(async |team| {
            add_up(team, &mut total).await?;
            sum_before(team, etypes).await
        })?;
        Ok(self.once(|| self.shared_pointer.update(Builtin::Sum, total[0]))? + before)
    }
}
