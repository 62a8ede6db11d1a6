//! What the objects of one session share.

use crate::engine::Attachment;
use crate::info::supported_kinds;

/// The core's part of an `MPI_Session`.
pub struct Session {
    /// Where its buffer for buffered sends is attached.
    pub attachment: Attachment,
    /// The value of [`MEMORY_KINDS`](crate::MEMORY_KINDS) for it and for what derives from it.
    pub memory_kinds: String,
}

impl Session {
    /// A session that has `requested` these kinds of memory.
    pub fn new(requested: &str) -> Self {
        Self { attachment: Attachment::default(), memory_kinds: supported_kinds(requested) }
    }
}
