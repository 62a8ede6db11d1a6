//! What the protocol needs of a device.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

use crate::{Access, Error, Kind, Result, Span};

/// Our end of a reliable connection, in the adapter's numbering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionId(pub u32);

/// Local bytes for a work request: a scatter/gather element.
#[derive(Clone, Copy, Debug)]
pub struct Sge {
    pub span: Span,
    /// The device's own name for the registration around them. With none, they are copied into the work request.
    pub descriptor: Option<u64>,
}

/// A byte of a peer's registration.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub address: u64,
    pub key: u64,
}

/// A registration.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub descriptor: u64,
    /// How peers name its first byte.
    pub first: Target,
    /// What the device needs to end it.
    pub handle: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// One packet, gathered from one piece or two. If it goes inline, its completion may wait for that of later work.
    Send(&'a [Sge]),
    /// A packet that completes as soon as it, and so everything before it, has arrived.
    Fence(Sge),
    Read(Sge, Target),
    /// Completes when the bytes are in place.
    Write(Sge, Target),
}

#[derive(Clone, Copy, Debug)]
pub enum Completion {
    /// A packet is in this receive buffer. One that failed has no bytes.
    Received { buffer: u32, len: u32 },
    /// The work with this id has reached the peer's adapter.
    Done { id: u32 },
    /// Some work on this connection has failed, and will never be done.
    Failed { connection: ConnectionId },
}

/// News that no completion brings.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    PortDown,
    PortUp,
    Failed(ConnectionId),
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Up to this many bytes can be copied into a work request.
    pub inline: usize,
    /// The longest read or write.
    pub transfer: usize,
    /// Whether a packet can have two pieces.
    pub gathers: bool,
    /// The most receive buffers that can be posted.
    pub receives: usize,
    /// Posted work goes on only while both ends poll.
    pub needs_polling: bool,
    /// See [`Capabilities::poll_cost`](crate::Capabilities::poll_cost).
    pub poll_cost: u32,
}

/// What a peer learns of a port, to judge which of its own may reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortInfo {
    /// Ports of different technologies cannot talk.
    pub technology: u64,
    /// Ports that agree in this probably can, and others may. Only trying tells.
    pub subnet: u64,
    /// In Gb/s, or 0 if it is unknown.
    pub rate: u32,
}

/// One port, with reliable connections and one queue of receive buffers for all of them. It displays as users know it.
pub trait Adapter: Send + std::fmt::Display {
    const KIND: Kind;

    fn limits(&self) -> Limits;

    fn port_info(&self) -> PortInfo;

    /// Makes our end of a connection, and says what the peer needs to join it. It fails when the device has run out.
    fn open(&mut self) -> std::io::Result<(ConnectionId, Vec<u8>)>;

    /// Points our end at the peer's. From then on it receives.
    fn join(&mut self, connection: ConnectionId, end_address: &[u8]) -> std::result::Result<(), String>;

    /// Stops a connection, as far as the device can. What it has already received still comes out of polls.
    fn halt(&mut self, connection: ConnectionId);

    /// Frees a connection that was halted before the last poll that found nothing. Its work that is not done by then
    /// never will be. False if the device may still touch that work's memory: try again later.
    fn close(&mut self, connection: ConnectionId) -> bool;

    /// Why a connection has failed.
    fn explain(&self, connection: ConnectionId) -> String;

    /// With no `access`, the memory is the protocol's own, and peers cannot name it. What is still registered when the
    /// adapter is dropped is released then.
    fn register(&mut self, span: Span, access: Option<Access>) -> Result<Memory>;

    fn deregister(&mut self, memory: Memory);

    /// False if there is no room now.
    fn post_receive(&mut self, buffer: u32, piece: Sge) -> Result<bool>;

    /// False if there is no room now, which a poll may make, or if the connection has failed, which a poll will tell.
    fn post(&mut self, connection: ConnectionId, work: Work, id: u32) -> bool;

    /// Appends a batch of completions. False if the queue was empty.
    fn poll(&mut self, completions: &mut VecDeque<Completion>) -> Result<bool>;

    /// The next asynchronous event. It costs a system call.
    fn event(&mut self) -> Result<Option<Event>> {
        Ok(None)
    }

    /// After true, a descriptor turns readable at the next completion or event. `waiting` says that work is under way
    /// or was refused.
    fn arm(&mut self, waiting: bool) -> bool;

    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
}

/// The limit on locked memory in bytes, if there is one. The soft limit, which many systems set far below the hard one,
/// is lifted first.
pub(crate) fn lockable() -> Option<usize> {
    let (_, hard) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard);
    (hard != RLIM_INFINITY).then_some(hard as usize)
}

/// The error for memory that a device would not register.
pub(crate) fn cannot_register(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> Error {
    let (why, remedy) = match lockable() {
        Some(limit) => (
            format!("cannot {what} for RDMA ({cause}): the locked-memory limit is {} KiB", limit >> 10),
            "Raise it with `ulimit -l unlimited`, or set FERRULE_TRANSPORTS=shm,tcp.",
        ),
        None => (format!("cannot {what} for RDMA: {cause}"), "See `dmesg`, or set FERRULE_TRANSPORTS=shm,tcp."),
    };
    Error::Unusable { why, remedy: remedy.into() }
}
