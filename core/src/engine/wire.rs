//! The headers that start each frame. `docs/architecture.md` shows the conversations that they make up.
//!
//! A header that announces a body is followed by it: first in the rest of its own frame, and then in frames with no
//! header at all, until the body is whole.

use ferrule_transports::RemoteAddress;

use super::check::Signature;
use super::counters::{Counter, CounterSet};
use super::rendezvous::Exposed;
use super::requests::Request;
use crate::codec::{fields, headers};
use crate::datatype::Predefined;
use crate::envelope::{Context, Envelope};

/// The header of a message that is whole in one frame. With a ring's own word, 40 bytes of data fit in a cache line.
pub(super) const SHORT: usize = 16;
/// The first word of that header is 0, or for a synchronous message this bit and its send.
const SYNCHRONOUS: u32 = 1 << 31;

/// What fills the [`SHORT`] bytes that start a short message's frame. A `send` wants an `Ack` once it is matched.
#[inline(always)]
pub(super) fn write_short(envelope: Envelope, send: Option<Request>) -> impl FnOnce(&mut [u8]) {
    let (kind, join) =
        (send.map_or(0, |send| SYNCHRONOUS | send.bits()), |low, high| u64::from(high) << 32 | u64::from(low));
    // A writer of two words is passed in registers. A larger one would be stored before every send.
    let (first, second) = (join(kind, envelope.context.0), join(envelope.raw_source(), envelope.raw_tag()));
    #[inline(always)]
    move |header| header.copy_from_slice([first, second].map(u64::to_le_bytes).as_flattened())
}

/// The first word of a short message's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ShortKind(u32);

impl ShortKind {
    /// The send, if it is synchronous.
    #[inline(always)]
    pub(super) fn send(self) -> Option<Request> {
        (self.0 != 0).then_some(Request::from_bits(self.0 & !SYNCHRONOUS))
    }
}

/// The kind, envelope and data of a frame that holds a short message.
#[inline(always)]
pub(super) fn read_short(frame: &[u8]) -> Option<(ShortKind, Envelope, &[u8])> {
    let (header, data) = frame.split_first_chunk::<SHORT>()?;
    let word = |index: usize| u32::from_le_bytes(header.as_chunks().0[index]);
    (word(0).cast_signed() <= 0).then(|| (ShortKind(word(0)), Envelope::of(Context(word(1)), word(2), word(3)), data))
}

fields! {
    Request: |request| (request.bits()) => |bits| Request::from_bits(bits);
    Envelope: |it| (it.context.0, it.raw_source(), it.raw_tag())
        => |context, source, tag| Envelope::of(Context(context), source, tag);
    Counter: |it| (it.set.0, it.target) => |set, target| Counter { set: CounterSet(set), target };
    RemoteAddress: |it| (it.address, it.key) => |address, key| RemoteAddress { address, key };
    [u64; 5]: |key| (key[0], key[1], key[2], key[3], key[4]) => |a, b, c, d, e| [a, b, c, d, e];
    Exposed: |it| (it.remote, it.len, it.lead)
        => |remote, len, lead| Exposed { remote, len, lead, has_verdict: lead > 0 };
    Predefined: |it| (it as u32) => |index| *Predefined::ALL.get(u32::try_into(index).unwrap_or(usize::MAX))?;
    Signature: |it| (it.hash, it.basic) => |hash, basic| Signature { hash, basic, sent_at: Default::default() };
}

headers! {
    /// Every header but that of a short message. `send` and `receive` name a request of the side that has one.
    Header:
    /// A message, with its data as the body. A synchronous `send` wants an `Ack` once it is matched.
    1 Eager { envelope: Envelope, len: usize, send: Option<Request> }
    /// Request to send: a message whose data waits to be asked for. What is `exposed` can be read.
    2 Rts { envelope: Envelope, len: usize, send: Request, exposed: Option<Exposed> }
    /// Clear to send: asks for all that is still wanted of a message as `Data`. No `Ack` follows.
    3 Cts { send: Request, receive: Request, offset: usize, len: usize }
    /// Asks for part of a message to be `Exposed`, or failing that to be sent as `Data`.
    4 Expose { send: Request, receive: Request, offset: usize, len: usize }
    /// The body is part of what a receive waits for.
    5 Data { receive: Request, offset: usize, len: usize }
    /// Part of a message can be read at `remote`.
    6 Exposed { receive: Request, offset: usize, len: usize, remote: RemoteAddress }
    /// The part exposed at `offset` is no longer needed.
    7 Fetched { send: Request, offset: usize }
    /// The peer has done what this request waits for.
    8 Ack { request: Request }
    /// Cancels the message numbered `sequence` between these two processes, unless it is matched.
    9 Withdraw { sequence: u32, send: Request }
    /// The answer to `Withdraw`.
    10 Withdrawn { send: Request, cancelled: bool }
    /// While `on`, the receiver has no room for unexpected data, and wants every message to go by rendezvous.
    11 Throttle { on: bool }
    /// The body is an active message for this handler.
    12 Active { handler: u32, len: usize }
    /// The body is the endpoint address of a sender that is connecting to a port, so that it can be answered.
    13 Introduction { len: usize }
    /// With `--check`, the types of the message that follows. The body is the site of its send.
    14 Types { signature: Signature, len: usize }
    /// The body is the end of the message whose `Rts` has just come.
    15 Lead { len: usize }
    /// Follows a lead, and says whether what was exposed is the message's memory.
    16 Verdict { is_sound: bool }
    /// The peer has done something that this counter counts.
    17 Confirm { counter: Counter }
    /// The peer will never do it.
    18 Refuse { counter: Counter }
    /// The body is for the runtime's recovery from lost ranks.
    19 Notice { len: usize }
    /// A `Cts` for the first `wanted` bytes, whose body describes a buffer in GPU memory that the sender may copy to.
    20 Share { send: Request, receive: Request, wanted: usize, len: usize }
    /// The sender has copied so many bytes there.
    21 Placed { receive: Request, len: usize }
}

/// For `cargo fuzz`: reads a frame's header.
#[cfg(fuzzing)]
pub fn fuzz_header(frame: &[u8]) {
    if read_short(frame).is_none() {
        crate::codec::fuzz::<Header>(frame);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{Encoded, Field};

    #[test]
    fn a_short_message_names_its_send_only_if_it_is_synchronous() {
        for send in [None, Some(Request::from_bits(0)), Some(Request::from_bits((1 << 26) - 1))] {
            let (envelope, mut frame) = (Envelope::of(Context(8), 3, 9), [7; SHORT + 2]);
            write_short(envelope, send)(&mut frame[..SHORT]);
            let (kind, read, data) = read_short(&frame).unwrap();
            assert_eq!((kind.send(), read, data), (send, envelope, &[7, 7][..]));
        }
    }

    #[test]
    fn a_header_comes_back_and_a_cut_one_is_refused() {
        let remote = RemoteAddress { address: u64::MAX - 1, key: [6, 7, 8, 9, 10] };
        let header = Header::Rts {
            envelope: Envelope::of(Context(8), 3, 9),
            len: 5 << 32,
            send: Request::from_bits(77),
            exposed: Some(Exposed { remote, len: 4096, lead: 512, has_verdict: true }),
        };
        let frame = [Encoded::of(header).as_bytes(), b"body"].concat();
        let mut rest = &frame[..];
        assert_eq!((Header::read(&mut rest), rest), (Some(header), &b"body"[..]));
        assert_eq!(read_short(&frame), None);
        for len in 0..frame.len() - 4 {
            assert_eq!(Header::read(&mut &frame[..len]), None);
        }
    }
}
