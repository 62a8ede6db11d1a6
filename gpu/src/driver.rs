//! What a vendor's driver has to provide.

use std::ops::Range;

/// A call of the driver that has failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// The outcome of a call of the driver.
pub type Result<T> = std::result::Result<T, Error>;

/// What lets another process map an allocation.
pub type Handle = [u8; 64];

/// The driver's name for a context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Owner {
    pub(crate) handle: usize,
    /// Tells it from destroyed contexts that had the same handle.
    pub(crate) id: u64,
}

/// The driver's name for a stream, with its context.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    pub(crate) owner: Owner,
    pub(crate) handle: usize,
}

/// What the driver knows of an [allocation](crate::Allocation).
pub(crate) struct Found {
    pub(crate) bytes: Range<usize>,
    pub(crate) id: u64,
    pub(crate) owner: Owner,
    pub(crate) is_shareable: bool,
}

/// The size of a copy: so many planes, each of so many rows of `width` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the type's sentence names them")]
pub struct Extent {
    pub width: usize,
    pub rows: usize,
    pub planes: usize,
}

/// The source or the destination of a copy, in any kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    /// Where the first row starts.
    pub address: usize,
    /// The distance between rows, which is at least their width.
    pub pitch: usize,
    /// The distance between planes, which is a multiple of the pitch and holds all the rows.
    pub plane_pitch: usize,
}

/// Any thread may call a driver, and has the same current context afterwards as before.
pub(crate) trait Driver: Sync {
    /// The device or managed allocation that an address is in.
    fn locate(&self, address: usize) -> Option<Found>;

    /// Makes a stream that neither waits for the program's work nor holds that up.
    fn create_stream(&self, owner: Owner) -> Result<Queue>;

    /// Pins host memory for as long as a context lasts.
    ///
    /// # Safety
    ///
    /// The memory is never freed.
    unsafe fn pin(&self, owner: Owner, bytes: Range<usize>) -> Result<()>;

    /// Queues a copy. A driver may refuse one of several rows.
    ///
    /// # Safety
    ///
    /// Until the stream is idle, both sides are valid, nothing writes the source, and nothing touches the destination.
    unsafe fn copy(&self, stream: Queue, from: Side, to: Side, extent: Extent) -> Result<()>;

    /// Whether all of a stream's copies are complete.
    fn is_idle(&self, stream: Queue) -> Result<bool>;

    /// Waits until they are.
    fn wait(&self, stream: Queue) -> Result<()>;

    /// The handle of the allocation that starts at an address.
    fn export(&self, owner: Owner, start: usize) -> Result<Handle>;

    /// Maps another process's allocation, and gives where it starts.
    fn map(&self, owner: Owner, handle: &Handle) -> Result<usize>;

    /// Ends a mapping.
    ///
    /// # Safety
    ///
    /// Nothing uses it any longer.
    unsafe fn unmap(&self, owner: Owner, start: usize) -> Result<()>;
}
