//! Messages that have come before their receive.

use ferrule_transports::{Peer, copy};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::check::Signature;
use super::matching::Waiting;
use super::rendezvous::Exposed;
use super::requests::Request;
use crate::envelope::Envelope;

/// Data up to this length is kept in the arrival itself.
const INLINE: usize = 40;
/// What an arrival costs besides its data, with its places in the indexes.
const ARRIVAL_COST: usize = size_of::<Arrival>() + 64;

/// What a sender has said of a message.
#[derive(Clone, Copy)]
pub(super) struct Announcement {
    pub(super) from: Peer,
    pub(super) envelope: Envelope,
    pub(super) len: usize,
    /// The send, if it waits to hear that the message is matched.
    pub(super) send: Option<Request>,
    pub(super) signature: Option<Signature>,
}

/// What there is of a message's data.
#[derive(Clone, Copy)]
pub(super) enum Content<'a> {
    /// Its first bytes. Any others are the next to come from its sender.
    Eager(&'a [u8]),
    /// Nothing: the data waits at the sender.
    Rendezvous(&'a Option<Exposed>),
}

impl Content<'_> {
    /// Whether it is all of a message of `len` bytes.
    pub(super) fn is_whole(self, len: usize) -> bool {
        matches!(self, Self::Eager(data) if data.len() == len)
    }
}

enum Stored {
    Inline([u8; INLINE]),
    /// Shorter than the message while the rest is on its way.
    Heap(Vec<u8>),
    Rendezvous(Box<Option<Exposed>>),
}

pub(super) struct Arrival {
    pub(super) message: Announcement,
    /// Its number among the messages from its sender.
    sequence: u32,
    /// A matched probe has taken it.
    is_probed: bool,
    stored: Stored,
}

impl Arrival {
    fn cost(&self) -> usize {
        ARRIVAL_COST + if matches!(self.stored, Stored::Heap(_)) { self.message.len } else { 0 }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.content().is_whole(self.message.len)
    }

    #[inline(always)]
    pub(super) fn content(&self) -> Content<'_> {
        match &self.stored {
            Stored::Inline(bytes) => Content::Eager(&bytes[..self.message.len]),
            Stored::Heap(bytes) => Content::Eager(bytes),
            Stored::Rendezvous(exposed) => Content::Rendezvous(exposed),
        }
    }
}

/// The arrivals, each under a number.
#[derive(Default)]
pub(super) struct Unexpected {
    arrivals: Slab<Arrival>,
    /// Those that a receive or a probe may still find.
    waiting: Waiting,
    /// The numbers by sender and sequence, once a sender has cancelled a message.
    by_sequence: Option<FxHashMap<(Peer, u32), u32>>,
    /// The memory that they hold.
    bytes: usize,
    /// The peers that have been asked to send by rendezvous only.
    pub(super) throttled: Vec<Peer>,
}

impl Unexpected {
    /// Whether no receive could find anything.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Announcement> {
        self.arrivals.iter().map(|(_, arrival)| &arrival.message)
    }

    #[inline(always)]
    pub(super) fn add(&mut self, message: Announcement, sequence: u32, content: Content<'_>) -> u32 {
        let stored = match content {
            Content::Eager(data) if message.len <= INLINE && data.len() == message.len => {
                let mut bytes = [0; INLINE];
                // SAFETY: the data is no longer than the array, and is apart from it.
                unsafe { copy(data.as_ptr(), bytes.as_mut_ptr(), data.len()) };
                Stored::Inline(bytes)
            }
            Content::Eager(data) => {
                let mut bytes = Vec::with_capacity(message.len);
                bytes.extend_from_slice(data);
                Stored::Heap(bytes)
            }
            Content::Rendezvous(exposed) => Stored::Rendezvous(Box::new(*exposed)),
        };
        let arrival = Arrival { message, sequence, is_probed: false, stored };
        self.bytes += arrival.cost();
        let number = self.arrivals.insert(arrival) as u32;
        self.waiting.add(message.envelope, number);
        if let Some(index) = &mut self.by_sequence {
            index.insert((message.from, sequence), number);
        }
        number
    }

    /// Adds the next bytes of an eager message.
    pub(super) fn extend(&mut self, number: u32, data: &[u8]) {
        match &mut self.arrivals[number as usize].stored {
            Stored::Heap(bytes) => bytes.extend_from_slice(data),
            _ => unreachable!("only data on the heap comes in pieces"),
        }
    }

    /// What the sender of a rendezvous has exposed.
    pub(super) fn exposed(&mut self, number: u32) -> &mut Option<Exposed> {
        match &mut self.arrivals[number as usize].stored {
            Stored::Rendezvous(exposed) => exposed,
            _ => unreachable!("the message goes by rendezvous"),
        }
    }

    /// The oldest message that `pattern` accepts. If it is `taken`, no other receive or probe sees it again.
    #[inline(always)]
    pub(super) fn find(&mut self, pattern: Envelope, taken: bool) -> Option<(u32, &Announcement)> {
        let number = self.waiting.find(pattern)?;
        let arrival = &mut self.arrivals[number as usize];
        if taken {
            arrival.is_probed = true;
            self.waiting.remove(arrival.message.envelope, number);
        }
        Some((number, &arrival.message))
    }

    /// Takes the message that a peer has numbered `sequence`, unless it has been taken already.
    pub(super) fn take_by_sequence(&mut self, from: Peer, sequence: u32) -> Option<u32> {
        let Self { arrivals, by_sequence, waiting, .. } = self;
        let index = || arrivals.iter().map(|(number, it)| ((it.message.from, it.sequence), number as u32)).collect();
        let number = *by_sequence.get_or_insert_with(index).get(&(from, sequence))?;
        let arrival = Some(&arrivals[number as usize]).filter(|arrival| !arrival.is_probed)?;
        waiting.remove(arrival.message.envelope, number);
        Some(number)
    }

    /// Takes all that are `wanted`, of those that have not been taken.
    pub(super) fn take_if(&mut self, wanted: impl Fn(&Arrival) -> bool) -> Vec<u32> {
        let arrivals = self.arrivals.iter().filter(|(_, arrival)| !arrival.is_probed && wanted(arrival));
        let take = |(number, arrival): (usize, &Arrival)| {
            self.waiting.remove(arrival.message.envelope, number as u32);
            number as u32
        };
        arrivals.map(take).collect()
    }

    /// Removes a message that has been taken.
    #[inline(always)]
    pub(super) fn remove(&mut self, number: u32) -> Arrival {
        let arrival = self.arrivals.remove(number as usize);
        self.bytes -= arrival.cost();
        if let Some(index) = &mut self.by_sequence {
            index.remove(&(arrival.message.from, arrival.sequence));
        }
        arrival
    }
}
