//! Long messages within a node, whose sender may have gone off to compute.
//!
//! The RTS says where the data is. If the sender is waiting in the library, the receiver answers with a CTS as usual,
//! since both cores then copy at once. Otherwise it reads the data itself, a part at a time, and asks for the rest as
//! soon as the sender comes back.

use std::ops::RangeInclusive;
use std::slice;
use std::time::{Duration, Instant};

use ferrule_transports::{Neighbour, Peer, Waits};

use super::Engine;
use super::requests::Request;
use crate::log;

/// The bytes that are read between two looks at the sender. They grow with what has been read, since a sender that has
/// stayed away so far is likely to stay longer.
const PART: RangeInclusive<usize> = 128 << 10..=1 << 20;
/// The parts of one message that one poll reads.
const PARTS_IN_A_POLL: usize = 4;

/// A receive that reads its message by single copies.
pub(super) struct Pull {
    receive: Request,
    sender: Neighbour,
    /// What the sender's waits were when the receive began, and the time.
    waits: Waits,
    since: Instant,
    /// The data's address in the sender.
    address: usize,
    /// The bytes that have been read.
    done: usize,
}

impl Pull {
    pub(super) fn receive(&self) -> Request {
        self.receive
    }
}

impl Engine {
    /// Starts on a receive whose data is at this `address` of a neighbour.
    pub(super) fn begin_pull(&mut self, receive: Request, sender: Option<Neighbour>, address: usize) {
        match sender.map(|sender| (sender.waits(), sender)) {
            Some((waits, sender)) if !waits.has_waited_since(waits) => {
                self.protocol.pulls.push(Pull { receive, sender, waits, since: Instant::now(), address, done: 0 });
                self.protocol.epoch += 1;
            }
            _ => self.protocol.ask_for_rest(receive, 0),
        }
    }

    /// Advances the pulls, of which there are some. That always counts as movement, since they end by themselves.
    #[inline(never)]
    pub(super) fn pull(&mut self) {
        let patience = Duration::from_micros(self.protocol.process.settings().single_copy_after_us.into());
        let mut pulls = std::mem::take(&mut self.protocol.pulls);
        // Messages are read in their order, so that a sender's first is not kept waiting by its later ones.
        let mut may_read = true;
        pulls.retain_mut(|pull| {
            let parts = if may_read && pull.since.elapsed() >= patience { PARTS_IN_A_POLL } else { 0 };
            may_read &= parts == 0;
            !self.advance_pull(pull, parts)
        });
        self.protocol.pulls = pulls;
    }

    /// Reads at most so many `parts`. True if the pull is over.
    fn advance_pull(&mut self, pull: &mut Pull, mut parts: usize) -> bool {
        let receive = self.protocol.requests[pull.receive].operation.as_receive();
        let (room, len) = (receive.payload.span().expect("only contiguous data is read"), receive.len);
        let from: Peer = receive.as_read().peer;
        while !pull.sender.waits().has_waited_since(pull.waits) {
            let Some(left) = parts.checked_sub(1) else { return false };
            let longest = pull.done.clamp(*PART.start(), *PART.end());
            let (part, start) = (room.part(pull.done, longest.min(len - pull.done)), pull.address + pull.done);
            if !pull.sender.read(slice::from_ref(&(start..start + part.len())), part) {
                let sender = self.protocol.describe(from);
                tracing::warn!(target: log::FALLBACK, "the kernel denies a single copy from {sender}");
                break;
            }
            if pull.done == 0 {
                let sender = || self.protocol.describe(from);
                tracing::debug!(target: log::PROTOCOL, "{len} bytes from {}: read by single copies", sender());
            }
            (pull.done, parts) = (pull.done + part.len(), left);
            if self.protocol.count_bytes(pull.receive, part.len()) {
                return true;
            }
        }
        self.protocol.ask_for_rest(pull.receive, pull.done);
        true
    }
}
