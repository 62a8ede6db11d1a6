//! What a finished operation reports.

use crate::envelope::Envelope;
use crate::{Context, Error, Rank, Result, Source, Tag};

/// The facts of `MPI_Status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// Who sent the message.
    pub source: Source,
    /// Its tag, or `None` for `MPI_ANY_TAG`.
    pub tag: Option<Tag>,
    /// How many bytes of data arrived.
    pub bytes: usize,
    /// Whether the operation was cancelled instead.
    pub cancelled: bool,
}

impl Status {
    /// The standard's empty status.
    pub const EMPTY: Self = Self { source: Source::Any, tag: None, bytes: 0, cancelled: false };
    /// The status of a receive from `MPI_PROC_NULL`.
    pub const NULL: Self = Self { source: Source::Null, ..Self::EMPTY };

    /// For an envelope with no wildcard.
    #[inline(always)]
    pub(crate) fn exact(envelope: Envelope, bytes: usize) -> Self {
        let (source, tag) = (Source::Rank(Rank(envelope.raw_source())), Some(Tag(envelope.raw_tag())));
        Self { source, tag, bytes, cancelled: false }
    }
}

/// The outcome of a request. A failed operation has a status too: a truncated receive says who sent the message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Completion {
    /// What happened.
    pub status: Status,
    /// Why the operation failed, if it did.
    pub error: Option<Error>,
    /// With an error, the [`Comm::context`](crate::Comm::context) of the communicator to raise it on.
    pub context: Context,
    /// Whether the request lives on, as a persistent one does.
    pub persists: bool,
}

impl Completion {
    pub(crate) const fn of(status: Status) -> Self {
        Self { status, error: None, context: Context::SELF, persists: false }
    }

    /// The outcome of a task on the communicator with this context.
    pub(crate) fn from_result(result: Result<Status>, context: Context) -> Self {
        let status = *result.as_ref().unwrap_or(&Status::EMPTY);
        Self { error: result.err(), context, ..Self::of(status) }
    }

    /// The status, unless the operation failed.
    #[inline]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}
