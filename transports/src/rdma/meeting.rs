//! Bringing links up and down, over a TCP connection beside each.
//!
//! Each side sends an offer, either of its own accord or in answer to the other's, and says "ready" once it has joined
//! the other's. So it does not matter who starts, or whether both do. TCP also keeps strangers out, and tells a peer
//! that has left from one that is lost, which a device cannot.

use std::time::{Duration, Instant};

use super::adapter::Adapter;
use super::{Rdma, State, WINDOW};
use crate::{Error, Flow, Peer, ProcessId, Result, Sink, Span, Token, Transport};

/// The time between polls of the side channel, which cost system calls, while it is quiet.
const QUIET_PERIOD: Duration = Duration::from_millis(1);
/// How long after its last news it is polled every time.
const ALERT: Duration = Duration::from_millis(5);

const OFFER: u8 = 1;
const READY: u8 = 2;

/// Collects the side channel's frames.
struct Notes<'a, S> {
    notes: Vec<(Peer, Vec<u8>)>,
    sink: &'a mut S,
}

impl<S: Sink> Sink for Notes<'_, S> {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.notes.push((from, frame.into()));
        Flow::Continue
    }

    fn landing(&mut self, _: Peer) -> Option<Span> {
        None
    }

    fn landed(&mut self, _: Peer, _: usize) {}

    fn completed(&mut self, _: Token) {}

    fn identify(&mut self, process: ProcessId) -> Peer {
        self.sink.identify(process)
    }
}

impl<A: Adapter> Rdma<A> {
    /// Makes our end of the link, unless that is done.
    #[cold]
    pub(super) fn offer(&mut self, peer: Peer) {
        if self.links.entry(peer).state != State::Idle {
            return;
        }
        let ticket = getrandom::u64().map_err(|error| error.to_string());
        match ticket.and_then(|ticket| Ok((ticket, self.adapter.prepare(peer)?))) {
            Ok((ticket, details)) => {
                let link = &mut self.links[peer];
                (link.state, link.ticket) = (State::Offered, Some(ticket));
                self.tell(peer, &[&[OFFER][..], &ticket.to_le_bytes(), &peer.0.to_le_bytes(), &details].concat());
            }
            Err(why) => self.failures.push((peer, why)),
        }
    }

    fn tell(&mut self, peer: Peer, note: &[u8]) {
        let sent = self.side.try_send(peer, note.len(), |slot| slot.copy_from_slice(note));
        assert!(sent, "two short notes fit any connection");
        self.side_due = None;
    }

    fn hear(&mut self, peer: Peer, note: &[u8]) -> Option<()> {
        match note.split_first()? {
            (&OFFER, offer) => {
                let (&ticket, offer) = offer.split_first_chunk()?;
                let (&sender, details) = offer.split_first_chunk()?;
                self.offer(peer);
                let link = &mut self.links[peer];
                if link.state == State::Offered {
                    (link.header.ticket, link.header.sender) = (u64::from_le_bytes(ticket), u32::from_le_bytes(sender));
                    link.state = State::Joined;
                    match self.adapter.join(peer, details) {
                        Ok(()) => self.tell(peer, &[READY]),
                        Err(why) => self.failures.push((peer, why)),
                    }
                }
            }
            (&READY, []) => {
                let link = self.links.entry(peer);
                if link.state == State::Joined {
                    (link.state, link.credits) = (State::Ready, WINDOW);
                    self.ready.push(peer);
                    self.counts.connections += 1;
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Polls the side channel if that is due. True if anything moved.
    #[inline]
    pub(super) fn attend(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let now = Instant::now();
        if self.side_due.is_some_and(|due| now < due) && self.failures.is_empty() {
            return Ok(false);
        }
        self.poll_side(now, sink)
    }

    #[inline(never)]
    fn poll_side(&mut self, now: Instant, sink: &mut impl Sink) -> Result<bool> {
        let mut notes = Notes { notes: Vec::new(), sink };
        let outcome = self.side.poll_all(&mut notes);
        for (peer, note) in notes.notes {
            if self.hear(peer, &note).is_none() {
                self.failures.push((peer, "it sent a malformed greeting".into()));
            }
        }
        for peer in self.side.take_departures() {
            self.abandon(peer);
        }
        let moved = outcome?;
        if moved || self.side.holds_back() {
            self.side_news = now;
        }
        self.side_due = (now > self.side_news + ALERT).then(|| now + QUIET_PERIOD);
        // Only now is it known whether a peer took leave before its link failed.
        while let Some((peer, why)) = self.failures.pop() {
            if self.links[peer].state != State::Closed {
                self.abandon(peer);
                if !self.closing {
                    return Err(Error::Lost { peer, why: format!("its {} link failed: {why}", A::KIND) });
                }
            }
        }
        Ok(moved)
    }
}
