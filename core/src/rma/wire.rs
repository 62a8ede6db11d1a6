//! The active messages by which a window is reached where neither loads nor RDMA will do.

use super::lock::Lock;
use crate::codec::{fields, headers};
use crate::datatype::Predefined;
use crate::engine::{Counter, Request};
use crate::op::Builtin;

/// A place in a window: `count` of a predefined `element`, or without one of the type in the last `Layout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Spot {
    pub(super) offset: usize,
    pub(super) count: usize,
    pub(super) element: Option<Predefined>,
}

/// Some of the packed bytes of a [`Spot`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub(super) start: usize,
    pub(super) len: usize,
}

fields! {
    Lock: |lock| (lock == Lock::Shared) => |shared| if shared { Lock::Shared } else { Lock::Exclusive };
    Builtin: |op| (op as u32) => |index| *Builtin::ALL.get(u32::try_into(index).unwrap_or(usize::MAX))?;
    Piece: |it| (it.start, it.len) => |start, len| Piece { start, len };
    Spot: |it| (it.offset, it.count, it.element) => |offset, count, element| Spot { offset, count, element };
}

headers! {
    /// What starts each message. A `reply` is the origin's request that waits for the answer.
    Header:
    /// The body describes the datatype of the accesses that follow.
    1 Layout {}
    /// The body goes into the window.
    2 Put { spot: Spot }
    /// Asks for part of the window.
    3 Get { spot: Spot, reply: Request }
    /// The body is the operand for a `piece` of an accumulate. The answer has the old contents.
    4 Accumulate { spot: Spot, piece: Piece, op: Builtin, reply: Option<Request> }
    /// The body is the new value and then the expected one. The answer has the old value.
    5 CompareAndSwap { spot: Spot, reply: Request }
    /// Asks for the window's lock, which is granted by a confirmation to the origin's `counter`.
    6 Lock { lock: Lock, counter: Counter }
    /// Asks for such a confirmation once the accesses before it are complete, and may give up a lock.
    7 Flush { unlock: Option<Lock>, counter: Counter }
    /// Stands before the header of a write, and asks for it to be confirmed as if a flush had followed.
    8 Confirmed { counter: Counter }
    /// The body is contiguous bytes for this offset. With a few of them, the message fits a cache line.
    9 PutBytes { offset: usize }
}

/// For `cargo fuzz`: reads the header of a window's message.
#[cfg(fuzzing)]
pub fn fuzz_window_header(message: &[u8]) {
    crate::codec::fuzz::<Header>(message);
}
