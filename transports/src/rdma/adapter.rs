//! What the protocol needs of a device.

use std::os::fd::BorrowedFd;

use crate::{Access, Kind, Peer, RemoteAddress, Result, Span};

/// Registered bytes.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub span: Span,
    /// The device's own name for the registration around them.
    pub descriptor: u64,
}

impl Piece {
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        Self { span: self.span.part(offset, len), ..self }
    }
}

/// A registration.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub whole: Piece,
    /// How peers name its first byte.
    pub remote: RemoteAddress,
    /// What the device needs to end it.
    pub handle: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// One packet, gathered from one piece or two.
    Send(&'a [Piece]),
    /// A packet that completes only when it, and so everything before it, has arrived.
    Fence(Piece),
    Read(Piece, RemoteAddress),
    /// Completes when the bytes are in place.
    Write(Piece, RemoteAddress),
}

#[derive(Debug)]
pub enum Completion {
    /// A packet is in this receive buffer. One that failed has no bytes.
    Received {
        buffer: u32,
        len: usize,
    },
    Done {
        id: u32,
    },
    /// The id is that of the work, if it had one, and the peer is given if the device knows it.
    Failed {
        id: Option<u32>,
        peer: Option<Peer>,
        why: String,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A packet of up to this length can be copied into the work request.
    pub inline: usize,
    /// The longest read or write.
    pub transfer: usize,
    /// Whether a packet can have two pieces.
    pub gathers: bool,
    pub receives: usize,
    /// How much work can wait for its completion.
    pub in_flight: usize,
    /// Posted work goes on only inside a poll.
    pub needs_polling: bool,
}

/// A device with reliable links, and one queue of receive buffers for all of them.
pub trait Adapter: Send {
    const KIND: Kind;

    fn limits(&self) -> Limits;

    /// Makes our end of a link, and says what the peer needs to join it.
    fn prepare(&mut self, peer: Peer) -> std::result::Result<Vec<u8>, String>;

    /// Points our end at the peer's. From then on the link receives.
    fn join(&mut self, peer: Peer, offer: &[u8]) -> std::result::Result<(), String>;

    /// With no `access`, the memory is for packets, and peers cannot name it. What is still registered when the adapter
    /// is dropped is released then.
    fn register(&mut self, span: Span, access: Option<Access>) -> Result<Memory>;

    fn deregister(&mut self, memory: Memory);

    /// False if there is no room now.
    fn post_receive(&mut self, buffer: u32, piece: Piece) -> Result<bool>;

    /// False if there is no room now. Work without an `id` is an inline send, which has no completion.
    fn post(&mut self, to: Peer, work: Work, id: Option<u32>) -> std::result::Result<bool, String>;

    /// Appends a batch of completions.
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()>;

    /// After true, a descriptor turns readable at the next completion. `waiting` says that work is under way or was
    /// refused.
    fn arm(&mut self, waiting: bool) -> bool;

    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;
}

/// The error for memory that a device would not register.
pub(crate) fn cannot_register(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> crate::Error {
    use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
    let (why, remedy) = match getrlimit(Resource::RLIMIT_MEMLOCK) {
        Ok((limit, _)) if limit != RLIM_INFINITY => (
            format!("cannot {what} for RDMA ({cause}): the locked-memory limit is {} KiB", limit >> 10),
            "Raise it with `ulimit -l unlimited`, or set FERRULE_TRANSPORTS=shm,tcp.",
        ),
        _ => (format!("cannot {what} for RDMA: {cause}"), "See `dmesg`, or set FERRULE_TRANSPORTS=shm,tcp."),
    };
    crate::Error::Unusable { why, remedy: remedy.into() }
}

/// Lifts the soft limit on locked memory, which many systems set far below the hard one.
pub(crate) fn unlock_memory() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let _ = getrlimit(Resource::RLIMIT_MEMLOCK).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard));
}
