//! Receives and probes that watch the transport itself, and need no request.
//!
//! With no receive posted and no message unexpected, a peer's next frame is the one that matching would choose.
//! Watching for it touches one cache line in shared memory, or one completion queue. Any other frame stays for the next
//! poll, and polls still fall due, so other peers are never left for long.

use ferrule_transports::{Peer, Route, Sink, Span, TransportSet};

use super::Engine;
use super::matching::accepts;
use super::payload::store;
use super::wire::{self, ShortKind};
use crate::envelope::Envelope;
use crate::status::Status;

impl Engine {
    #[inline(always)]
    fn may_watch(&self) -> bool {
        let protocol = &self.protocol;
        protocol.posted.is_empty() && protocol.unexpected.is_empty() && !protocol.needs_flush && !self.is_poll_due()
    }

    /// With more `room`, the message is likely to come in pieces.
    #[inline(always)]
    fn may_receive_directly(&self, room: Span) -> bool {
        self.may_watch() && room.len() < self.direct_below
    }

    /// The only peer that has a frame within some `looks`, if that starts a message. Where several have one, a poll
    /// serves them in turn.
    #[inline(always)]
    fn sole_sender(&mut self, looks: u32) -> Option<Peer> {
        self.transports.sole_sender(looks).filter(|&from| self.protocol.peers[from].inflow.is_none())
    }

    /// The first step of a probe. It finds a short message that is the next frame of the [sole
    /// sender](Engine::sole_sender). The message stays in the transport, so its receive copies it only once.
    #[inline]
    pub(crate) fn probe_directly(&mut self, pattern: Envelope, looks: u32) -> Option<Status> {
        self.poll_if_due();
        if !self.may_watch() || self.protocol.is_checking {
            return None;
        }
        let from = self.sole_sender(looks)?;
        let mut found = None;
        self.transports.receive_from(None, from, 1, |frame| {
            found = wire::read_short(frame).map(|(_, envelope, data)| (envelope, data.len()));
            None::<()>
        });
        let (envelope, len) = found.filter(|&(envelope, _)| accepts(pattern, envelope))?;
        self.probed = Some(from);
        self.count_towards_poll(0);
        Some(Status::exact(envelope, len))
    }

    /// Takes in that message before any other, since a receive with the probe's wildcards must get it.
    #[cold]
    pub(super) fn take_in_probed(&mut self, from: Peer) -> bool {
        self.probed = None;
        self.transports.receive_from(None, from, 1, |frame| Some(self.protocol.frame(from, frame))).is_some()
    }

    /// The first step of a blocking receive from one peer: it takes that peer's next frame if that is the message,
    /// whole, and comes within some `looks`.
    #[inline(always)]
    pub(crate) fn receive_directly(&mut self, from: Peer, pattern: Envelope, room: Span, looks: u32) -> Option<Status> {
        self.may_receive_directly(room).then_some(())?;
        let state = self.protocol.peers.get_mut(from).filter(|state| state.inflow.is_none())?;
        if let Some(route) = state.route.filter(|route| route.is_network()) {
            return self.receive_from_network((route, from), pattern, room, looks);
        }
        let taken = take_short(&mut self.transports, (None, from), move |found| found == pattern, room, looks)?;
        state.messages_received += 1;
        Some(self.end_direct_receive(from, taken))
    }

    /// The same for a `pattern` with wildcards, from the [sole sender](Engine::sole_sender).
    #[inline(always)]
    pub(crate) fn receive_any_directly(&mut self, pattern: Envelope, room: Span, looks: u32) -> Option<Status> {
        self.may_receive_directly(room).then_some(())?;
        let from = self.sole_sender(looks)?;
        let taken = take_short(&mut self.transports, (None, from), move |found| accepts(pattern, found), room, 1)?;
        self.protocol.peers[from].messages_received += 1;
        Some(self.end_direct_receive(from, taken))
    }

    /// A call is nothing beside a network's latency, and keeps its code out of the way of shared memory's.
    #[inline(never)]
    fn receive_from_network(
        &mut self,
        (route, from): (Route, Peer),
        pattern: Envelope,
        room: Span,
        looks: u32,
    ) -> Option<Status> {
        self.background.signals.note_poll();
        let taken = take_short(&mut self.transports, (Some(route), from), move |found| found == pattern, room, looks);
        self.protocol.peers[from].messages_received += u64::from(taken.is_some());
        self.tick_if_held_back();
        Some(self.end_direct_receive(from, taken?))
    }

    #[inline(always)]
    fn end_direct_receive(&mut self, from: Peer, (kind, envelope, len): Taken) -> Status {
        self.count_towards_poll(len);
        if let Some(send) = kind.send() {
            self.acknowledge_now(from, send);
        }
        Status::exact(envelope, len)
    }
}

/// The kind, the envelope and the length of a short message that has been stored.
type Taken = (ShortKind, Envelope, usize);

/// Stores a peer's next frame if it is a short message whose envelope `fits`.
#[inline(always)]
fn take_short(
    transports: &mut TransportSet,
    (route, from): (Option<Route>, Peer),
    fits: impl Fn(Envelope) -> bool,
    room: Span,
    looks: u32,
) -> Option<Taken> {
    transports.receive_from(
        route,
        from,
        looks,
        #[inline(always)]
        move |frame| {
            let (kind, found, data) = wire::read_short(frame)?;
            (fits(found) && store(room, data)).then_some((kind, found, data.len()))
        },
    )
}
