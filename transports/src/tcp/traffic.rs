//! Writing and reading one connection, and holding back the sends of a burst.

use std::io::ErrorKind;
use std::time::Instant;

use super::readiness::Watching;
use super::stream::Read;
use super::{Link, State, Tcp, socket};
use crate::{Peer, Sink};

/// The sends of a burst that are written at once. The rest are held back, for which a thread must keep watch; a
/// chance pair is not worth that. Where longer bursts are the rule, only the first is written at once.
const BURST_WRITES: u32 = 2;
/// Reads from one connection in one poll, so that a busy sender cannot starve the others.
pub(super) const READS: usize = 16;

impl Tcp {
    /// Makes room if it can, and says whether there is any.
    #[inline]
    pub(super) fn has_room(&mut self, peer: Peer) -> bool {
        if self.links[peer].outgoing.is_full() {
            self.write(peer);
        }
        !self.links[peer].outgoing.is_full()
    }

    /// Writes what has just been queued, unless it is better held back.
    #[inline]
    pub(super) fn dispatch(&mut self, peer: Peer, urgent: bool) {
        let link = &mut self.links[peer];
        let in_burst = link.written.is_some_and(|(polls, at)| polls == self.polls && at.elapsed() < self.options.burst);
        if !in_burst && link.burst > 0 {
            link.has_long_bursts = link.burst >= BURST_WRITES;
        }
        link.burst = if in_burst { link.burst.saturating_add(1) } else { 0 };
        if urgent || link.outgoing.is_full() || link.burst < if link.has_long_bursts { 1 } else { BURST_WRITES } {
            self.write(peer);
        }
        let link = &mut self.links[peer];
        if !link.outgoing.is_empty() && !std::mem::replace(&mut link.listed, true) {
            self.unwritten.push(peer);
        }
    }

    /// True if it got anywhere.
    pub(super) fn write(&mut self, peer: Peer) -> bool {
        let link = &mut self.links[peer];
        let socket = match &link.state {
            State::Open(socket) if !link.blocked && !link.outgoing.is_empty() => socket,
            State::Idle if !link.outgoing.is_empty() => {
                self.call(peer, 0);
                return false;
            }
            State::Closed => {
                link.outgoing.discard(&mut self.completed);
                return true;
            }
            _ => return false,
        };
        self.counts.writes += 1;
        // SAFETY: the pieces are the queue's own bytes, and spans that are lent until their tokens complete.
        match link.outgoing.write(&mut self.completed, |pieces| unsafe { socket::write(socket, pieces) }) {
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                // What is left to read tells whether the peer took leave first.
                link.outgoing.discard(&mut self.completed);
            }
            Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                self.lose(peer, format!("cannot write to its TCP connection: {error}"));
            }
            _ if link.outgoing.is_empty() => link.written = Some((self.polls, Instant::now())),
            _ => {
                link.blocked = true;
                if self.watching == Watching::Unwatched {
                    self.watch_open();
                } else {
                    self.epoll.rewatch(socket, peer, true);
                }
            }
        }
        true
    }

    pub(super) fn write_all(&mut self) -> bool {
        let (mut unwritten, mut moved) = (std::mem::take(&mut self.unwritten), false);
        unwritten.retain(|&peer| {
            moved |= self.write(peer);
            let link = &mut self.links[peer];
            link.listed = !link.outgoing.is_empty();
            link.listed
        });
        self.unwritten = unwritten;
        moved
    }

    /// True if anything came.
    #[inline]
    pub(super) fn read(&mut self, peer: Peer, sink: &mut impl Sink) -> bool {
        let Link { state: State::Open(socket), incoming, heard, .. } = &mut self.links[peer] else { return false };
        for turn in 0..READS {
            // SAFETY: the pieces are the link's own buffer, and a span that the sink lends for this poll.
            match incoming.read(peer, sink, |pieces| unsafe { socket::read(socket, pieces) }) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return turn > 0;
                }
                Err(error) => self.lose(peer, format!("its TCP connection broke: {error}")),
                Ok(Read::Farewell) => self.enter(peer, State::Closed),
                Ok(Read::Parked) => self.park(peer),
                Ok(read) => {
                    *heard = self.polls;
                    self.counts.reads += 1;
                    if read == Read::Filled {
                        continue;
                    }
                }
            }
            break;
        }
        true
    }
}
