//! The contract between the core and a transport.

use std::fmt;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use crate::{Body, Detour, Neighbour, Region, RemoteMemory, Result, Span};

/// [`Transport::try_send`] never cuts a frame shorter than this.
pub const MIN_SLOT: usize = 128;

/// A process's name, the same wherever it is spoken of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId {
    /// The job that it was started in.
    pub job: u64,
    /// Its rank in that job.
    pub rank: u32,
}

/// This process's own number for another: an index into a table that grows as jobs meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// The peer's place in a table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The caller's name for a transfer that completes later, handed back through [`Sink::completed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

/// The transports, most preferred first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// From a process to itself.
    Local,
    /// Shared memory within a node.
    Shm,
    /// InfiniBand and RoCE through libibverbs.
    Verbs,
    /// Other fabrics through libfabric.
    Libfabric,
    /// TCP over IPv4 or IPv6.
    Tcp,
    /// A seeded simulation, for tests.
    Simulated,
}

impl Kind {
    /// Those that users choose among, most preferred first.
    pub const SELECTABLE: [Self; 4] = [Self::Shm, Self::Verbs, Self::Libfabric, Self::Tcp];

    /// The name that users see and type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "self",
            Self::Shm => "shm",
            Self::Verbs => "verbs",
            Self::Libfabric => "libfabric",
            Self::Tcp => "tcp",
            Self::Simulated => "simulated",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What [`Transport::send_bulk`] accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bulk {
    /// Nothing: every byte goes through a slot.
    Never,
    /// Memory inside a [`Region`], of any length.
    Registered,
    /// Any memory. It beats a copy into a slot from this many bytes on.
    From(usize),
}

/// What a transport can carry, and at what cost.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The longest message worth sending before the receiver has asked for it.
    pub eager_limit: usize,
    /// Whether bytes can leave from the caller's own memory.
    pub bulk: Bulk,
    /// [`Transport::try_send`] never cuts a frame of up to this length, which is at least [`MIN_SLOT`].
    pub whole_frame: usize,
    /// The longest frame that [`Transport::send_short`] can take. It is at least `whole_frame`.
    pub short_frame: usize,
    /// What a poll that finds nothing costs, counted in polls of shared memory.
    pub poll_cost: u32,
    /// A peer's gets and puts advance only while this process polls.
    pub needs_polling: bool,
}

impl Capabilities {
    /// The [cost](Self::poll_cost) of a poll that makes a system call.
    pub const SYSTEM_CALL: u32 = 32;
}

/// Whether a [`Sink`] wants more frames in this poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Go on.
    Continue,
    /// The caller has what it waited for. A hint: the transport may deliver more.
    Pause,
}

/// How long the caller of [`Transport::arm`] means to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// About a millisecond, so that a wake-up lost in a rare race costs little.
    Nap,
    /// For as long as nothing happens: no wake-up may be lost.
    Deep,
}

/// Where [`Transport::poll`] delivers.
pub trait Sink {
    /// Lends the next frame from a peer, or the next piece of a bulk body. Never empty.
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow;

    /// Offers to put the next bytes of a bulk body from this peer straight where they belong.
    ///
    /// The span may be shorter than the rest of the body. It is valid only until the poll returns, so the transport
    /// writes what it has and calls [`Sink::landed`] first. With `None`, the bytes come through [`Sink::frame`].
    fn landing(&mut self, from: Peer) -> Option<Span>;

    /// The first `len` bytes of the span from [`Sink::landing`] are written.
    fn landed(&mut self, from: Peer, len: usize);

    /// A bulk send, a get or a put is complete, and its memory is the caller's again. A get or a put that is dropped
    /// because its peer is lost never completes.
    fn completed(&mut self, token: Token);

    /// Names a process that connected to us, and proved its right to, before we connected to it.
    fn identify(&mut self, process: ProcessId) -> Peer;

    /// Some traffic takes a slower way from now on. The `advice` says what happened and gives the remedy.
    fn warn(&mut self, cause: Detour, advice: &str) {
        let _ = (cause, advice);
    }
}

/// Reliable frames, in order for each peer. No call blocks.
pub trait Transport: Send {
    /// Which transport this is.
    fn kind(&self) -> Kind;

    /// How it likes to be used. Constant.
    fn capabilities(&self) -> Capabilities;

    /// What another process needs to reach this one, including the secret that lets it in.
    fn address(&self) -> Vec<u8>;

    /// An address of at most `room` bytes, if the transport can do with less than all of it.
    fn short_address(&self, room: usize) -> Vec<u8> {
        let _ = room;
        self.address()
    }

    /// Makes `peer` a valid destination, once, before the first send to it. The link may come up later, the peer may
    /// connect at the same moment or have done so already, and it need not call `connect` in order to receive.
    fn connect(&mut self, peer: Peer, process: ProcessId, address: &[u8]) -> Result<()>;

    /// Sends one frame, which `fill` writes whole, straight into the transport's slot.
    ///
    /// The slot has `wanted` bytes (not 0), or fewer but at least [`MIN_SLOT`] if the transport cannot give as many.
    /// Returns false without calling `fill` when there is no room: poll, and try again. One peer that does not poll
    /// never uses up the room for others. A failure shows in the next poll.
    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool;

    /// The short send: a `head` of so many bytes and all of a `body` leave as one frame, or else nothing leaves.
    #[inline(always)]
    fn send_short(&mut self, to: Peer, head: usize, write_head: impl FnOnce(&mut [u8]), body: impl Body) -> bool {
        head + body.len() <= self.capabilities().whole_frame
            && self.try_send(to, head + body.len(), |slot| {
                let (start, rest) = slot.split_at_mut(head);
                write_head(start);
                body.read(0, rest);
            })
    }

    /// Sends a `head` and the start of this `part` of a `body` as one frame, and gives how much of the part that took.
    ///
    /// The head is shorter than [`MIN_SLOT`] by a word, and may be empty. Gives `None` when there is no room.
    #[inline(always)]
    fn send_piece(&mut self, to: Peer, head: &[u8], body: impl Body, part: Range<usize>) -> Option<usize> {
        let mut sent = None;
        self.try_send(to, head.len() + part.len(), |slot| {
            let (start, rest) = slot.split_at_mut(head.len());
            start.copy_from_slice(head);
            body.read(part.start, rest);
            sent = Some(rest.len());
        });
        sent
    }

    /// Watches one peer, for about as long as so many `looks` at shared memory take, and lends its next frame. The
    /// frame stays the next if `take` gives nothing. A transport may always give nothing, and leave everything to a
    /// poll.
    #[inline(always)]
    fn receive_from<R>(&mut self, from: Peer, looks: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let _ = (from, looks, take);
        None
    }

    /// Watches all peers for about as long, and names the one that has a frame, unless others have one too. A transport
    /// may always give nothing.
    fn sole_sender(&mut self, looks: u32) -> Option<Peer> {
        let _ = looks;
        None
    }

    /// Sends `head` (at most [`MIN_SLOT`] bytes) as a frame, and then `body` (not empty) from the caller's memory.
    ///
    /// The body arrives in any number of pieces, before any later frame. Returns false when there is no room; after
    /// true, a later poll completes `token`. Only for what [`Capabilities::bulk`] accepts.
    fn send_bulk(&mut self, to: Peer, head: &[u8], body: Span, region: Option<Region>, token: Token) -> bool {
        let _ = (to, head, body, region, token);
        unreachable!("{} takes no bulk sends", self.kind())
    }

    /// Pushes out what is held back, and delivers a bounded amount of what has arrived. True if anything moved.
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool>;

    /// True while something accepted for sending would not reach its peer without another poll.
    fn holds_back(&self) -> bool {
        false
    }

    /// True while something accepted for sending is known not to have reached its peer, as while its link is being made
    /// or is out. It may cost a system call for each connection.
    fn is_delivering(&self) -> bool {
        self.holds_back()
    }

    /// Prepares for sleep: after true, [`Transport::wakeup`] turns readable once a poll has something to do, which
    /// includes room after a refused send. False means "poll first". May be called again without a disarm.
    fn arm(&mut self, sleep: Sleep) -> bool;

    /// Ends a sleep, or an attempt at one.
    fn disarm(&mut self) {}

    /// The descriptor to sleep on. It is the same for the transport's whole life.
    fn wakeup(&self) -> Option<BorrowedFd<'_>>;

    /// One-sided access, if the transport has it. Constant.
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        None
    }

    /// A peer whose private memory this process may be able to copy by itself.
    fn neighbour(&self, peer: Peer) -> Option<Neighbour> {
        let _ = peer;
        None
    }

    /// Named counts for statistics, such as connections and work requests.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// Gives up a peer whose process has ended, after delivering what has arrived from it.
    ///
    /// All memory that was lent for transfers with the peer is then the caller's again, and none of their tokens
    /// completes later.
    fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        let _ = (peer, sink);
    }

    /// Takes leave of every peer, after everything sent so far, so that they do not count this process as lost.
    /// The caller polls while [`Transport::holds_back`], and then drops the transport.
    fn close(&mut self) {}
}
