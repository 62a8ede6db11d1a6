//! What a request is doing.

use ferrule_transports::Peer;

use super::Address;
use super::payload::Payload;
use super::registry::Loan;
use super::rendezvous::Read;
use super::requests::Request;
use super::tasks::Attendance;
use crate::calls;
use crate::envelope::{Context, Envelope};
use crate::status::Status;

/// A request's operation, with all that it needs at this point of its life.
///
/// ```text
/// Inactive ─┬─ Send ─────────────────┬─ Sent
///           ├─ Buffered ─────────────┘
///           ├─ Posted or Probed ─ Receive ─ Received
///           └─ Transfer or Counted ─ Done
/// ```
///
/// A send or a receive that is cancelled, or is the engine's own, ends as `Done` too.
#[repr(u8)]
pub(super) enum Operation {
    /// There is no request in this slot.
    Free,
    /// The request is new, or is persistent and has not been started.
    Inactive,

    // These are under way.
    Send(Send),
    /// A receive that waits for a message to fit its pattern.
    Posted {
        pattern: Envelope,
        payload: Payload,
    },
    /// A message that a matched probe has taken, by its number among the unexpected ones.
    Probed {
        arrival: u32,
    },
    Receive(Receive),
    /// A put or a get that the adapter carries out, in so many more runs.
    Transfer {
        peer: Peer,
        runs: u32,
        loans: Loans,
    },
    /// Anything else. It completes after so many more `events`, and belongs to the communicator with this context.
    Counted {
        events: usize,
        context: Context,
    },

    // These are complete.
    /// The message has left as number `sequence` to its peer, where it can still be cancelled.
    Sent {
        to: Address,
        sequence: u32,
    },
    /// A buffered send, whose `copy` is still queued.
    Buffered {
        copy: Request,
    },
    Received {
        from: Peer,
        envelope: Envelope,
        bytes: usize,
    },
    Done {
        status: Status,
        context: Context,
    },
}

impl Operation {
    /// Complete, with nothing to report.
    pub(super) const DONE: Self = Self::Done { status: Status::EMPTY, context: Context::SELF };
    pub(super) const CANCELLED: Self =
        Self::Done { status: Status { cancelled: true, ..Status::EMPTY }, context: Context::SELF };

    /// The end of a receive that no message has matched.
    pub(super) fn failed_receive(pattern: Envelope) -> Self {
        let status = Status { source: pattern.source(), tag: pattern.tag(), ..Status::EMPTY };
        Self::Done { status, context: pattern.context }
    }

    #[inline(always)]
    pub(super) fn is_under_way(&self) -> bool {
        use Operation::{Counted, Posted, Probed, Receive, Send, Transfer};
        matches!(self, Send(_) | Posted { .. } | Probed { .. } | Receive(_) | Transfer { .. } | Counted { .. })
    }

    /// What a complete operation reports.
    #[inline(always)]
    pub(super) fn status(&self) -> Option<Status> {
        match *self {
            Self::Sent { .. } | Self::Buffered { .. } => Some(Status::EMPTY),
            Self::Received { envelope, bytes, .. } => Some(Status::exact(envelope, bytes)),
            Self::Done { status, .. } => Some(status),
            _ => None,
        }
    }

    /// Tells whoever follows the program's calls that the program takes this outcome, at an `epoch` of the engine.
    #[inline(always)]
    pub(super) fn note_taken(&self, epoch: u64) {
        match *self {
            _ if !calls::is_on() => {}
            Self::Sent { to, .. } => calls::note_sent(to.peer, to.envelope, epoch),
            Self::Received { from, envelope, bytes } => calls::note_received(from, envelope, bytes, epoch),
            _ => {}
        }
    }

    /// Goes on to the `next` operation, from one that owns nothing. That spares the fast path the code to drop it.
    ///
    /// A caller on the fast path finds the slot first and then builds `next`, which is then written in place. A copy
    /// from the stack would wait for all earlier stores, and a send's last one has to fetch its line from another core.
    #[inline(always)]
    pub(super) fn overwrite(&mut self, next: Self) {
        debug_assert!(!self.is_under_way() || matches!(self, Self::Posted { payload: Payload::Contiguous(_), .. }));
        std::mem::forget(std::mem::replace(self, next));
    }

    pub(super) fn as_send(&mut self) -> &mut Send {
        if let Self::Send(send) = self { send } else { unreachable!("the request is a send under way") }
    }

    pub(super) fn as_receive(&mut self) -> &mut Receive {
        if let Self::Receive(receive) = self { receive } else { unreachable!("the request is a receive under way") }
    }

    /// The registrations that it holds.
    pub(super) fn loans(&mut self) -> &mut Loans {
        match self {
            Self::Send(Send { loans, .. }) | Self::Transfer { loans, .. } => loans,
            _ => &mut self.as_receive().as_read().loans,
        }
    }
}

/// Registered parts of a payload, each with its offset.
pub(super) type Loans = Vec<(usize, Loan)>;

/// Data that has yet to leave, or to be acknowledged.
pub(super) struct Send {
    pub(super) peer: Peer,
    pub(super) stage: Stage,
    pub(super) payload: Payload,
    /// What must still happen: each body that has yet to leave, and each answer that has yet to come.
    pub(super) events: u32,
    pub(super) loans: Loans,
    /// What its rendezvous needs of this process, if it has one.
    pub(super) attendance: Attendance,
    pub(super) is_cancelled: bool,
}

impl Send {
    /// A send that waits for one event.
    pub(super) fn new(peer: Peer, stage: Stage, payload: Payload) -> Self {
        Self { peer, stage, payload, events: 1, loans: Loans::new(), attendance: Attendance::None, is_cancelled: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// A message in its peer's outbox. The entry there has the same `ticket`, unless that is a cancelled send's.
    Queued { envelope: Envelope, ticket: u32 },
    /// A message whose turn has come, as number `sequence` to its peer.
    Announced { envelope: Envelope, sequence: u32 },
    /// Bytes that are no message, and that nothing matches.
    Internal,
}

impl Stage {
    pub(super) fn envelope(self) -> Option<Envelope> {
        match self {
            Self::Queued { envelope, .. } | Self::Announced { envelope, .. } => Some(envelope),
            Self::Internal => None,
        }
    }
}

/// Data that is arriving.
pub(super) struct Receive {
    pub(super) from: Peer,
    /// The envelope of the message that it has matched, unless the bytes are no message.
    pub(super) envelope: Option<Envelope>,
    pub(super) payload: Payload,
    /// The bytes that the payload takes in all.
    pub(super) len: usize,
    /// The bytes that have yet to arrive. Those that a truncated receive drops count too.
    pub(super) missing: usize,
    /// The state of the reads, if it reads the data from the sender's memory.
    pub(super) read: Option<Box<Read>>,
}

impl Receive {
    /// A receive of `len` bytes.
    pub(super) fn new(from: Peer, envelope: Option<Envelope>, payload: Payload, len: usize) -> Self {
        Self { from, envelope, len: len.min(payload.len()), payload, missing: len, read: None }
    }

    pub(super) fn as_read(&mut self) -> &mut Read {
        self.read.as_mut().expect("the receive reads its message")
    }
}
