//! Memory that a transport reads and writes in place.

use crate::{Peer, Result, Token};

/// A stretch of the caller's memory, lent without a lifetime because a transfer outlives the call that starts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: `Span::new` makes the creator answer for access from any thread.
unsafe impl Send for Span {}
// SAFETY: `Span::new` makes the creator answer for access from any thread.
unsafe impl Sync for Span {}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// Lends `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// Until every operation given this span or a part of it is complete, the memory stays valid, nobody else writes
    /// it, and, if an operation writes it, it is writable and nobody else reads it. A span that is sent from does not
    /// start at null, even if it is empty.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    /// The first byte.
    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` bytes from `offset` on. Panics if they are not all inside.
    #[inline]
    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset);
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// Whether `other` lies wholly inside.
    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.start.addr() + other.len <= self.start.addr() + self.len
    }
}

/// What may be done to registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It is sent from, put from, or read by peers. The pages may be read-only.
    Source,
    /// Our own gets fill it. Peers have no access.
    Destination,
    /// It is a source and a destination.
    Both,
    /// Peers may write it too, and their writes land in order, since a program may be watching for the last of them.
    Window,
}

impl Access {
    /// Whether memory registered with this access can serve as `other`.
    pub fn covers(self, other: Self) -> bool {
        self == other || self == Self::Window || self == Self::Both && other != Self::Window
    }
}

/// A registration, in the numbering of the transport that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region(pub u32);

/// What a peer needs to reach a byte of a registration. Later bytes have consecutive addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteAddress {
    /// Where the byte is.
    pub address: u64,
    /// The key to that one registration, which only the transport reads. It has room for a key on each rail.
    pub key: [u64; 5],
}

impl RemoteAddress {
    /// The byte `offset` further on. It wraps round, so a negative offset may be cast.
    #[inline]
    pub fn offset(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// Reads and writes of a connected peer's memory.
///
/// Transfers may have any length but 0, are queued when the device is busy, and keep no order among themselves or
/// with frames. A poll completes the token once the bytes are in place at their destination. Local memory that is in
/// no region is copied through the transport's own buffers.
pub trait RemoteMemory {
    /// Registers a span that is not empty, for transfers with one `peer` at first, or else with anyone. The span must
    /// stay valid until it is deregistered.
    fn register(&mut self, span: Span, access: Access, peer: Option<Peer>) -> Result<Region>;

    /// Ends a registration that no transfer uses any more.
    fn deregister(&mut self, region: Region);

    /// How one `peer`, or else anyone, names the first byte of `part`, which is inside `region`.
    fn expose(&mut self, region: Region, part: Span, peer: Option<Peer>) -> RemoteAddress;

    /// Reads a peer's memory into `local`, which is inside `region` if there is one.
    fn get(&mut self, from: Peer, remote: &RemoteAddress, local: Span, region: Option<Region>, token: Token);

    /// Writes `local`, which is inside `region` if there is one, into a peer's memory. With no region, up to
    /// [`Capabilities::whole_frame`](crate::Capabilities::whole_frame) bytes are copied before the call returns.
    fn put(&mut self, to: Peer, remote: &RemoteAddress, local: Span, region: Option<Region>, token: Token);

    /// False while the device is known not to reach `peer`. Transfers still work then, but frames are faster.
    fn reaches(&self, peer: Peer) -> bool {
        let _ = peer;
        true
    }

    /// The bytes that the caller may keep registered without starving the transport of locked memory.
    fn spare_locked_memory(&self) -> usize {
        usize::MAX
    }
}
