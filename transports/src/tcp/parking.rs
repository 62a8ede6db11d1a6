//! Closing a connection for the sake of its descriptor, with nothing lost. The next send makes a new one.
//!
//! 1. Either end writes what it has queued, and then a park record. The other end does the same when it reads that.
//!    Frames that are sent from then on wait for the next connection.
//! 2. When the end that accepted the connection has written its record and read the other's, it shuts down its side.
//! 3. The end that dialled reads the end of the stream, and closes. The end that accepted reads that, and closes too.
//!
//! So each end knows that the other has read everything before it lets go, and two connections never overlap. The end
//! that accepted goes first so that the kernel's `TIME_WAIT` does not use up the ports of the end that dials.

use std::io::ErrorKind;
use std::net::Shutdown;

use socket2::Socket;

use super::stream::{Outgoing, Read};
use super::traffic::READS;
use super::{Link, State, Tcp, socket};
use crate::{Peer, Sink};

/// A connection that is being parked. It stays on the watch list.
pub(super) struct Parking {
    pub(super) socket: Socket,
    /// What is left to write on it.
    pub(super) rest: Outgoing,
    /// It carries our farewell, so no connection follows it.
    pub(super) is_last: bool,
    /// Step 2 is done.
    pub(super) is_shut: bool,
    /// A write has failed. What is left to read tells whether the peer took leave first.
    is_broken: bool,
}

impl Tcp {
    /// Starts to park an open connection.
    #[cold]
    pub(super) fn park(&mut self, peer: Peer) {
        self.watch_open();
        let link = &mut self.links[peer];
        link.state = match std::mem::take(&mut link.state) {
            State::Open(socket) => {
                let (mut rest, is_last) = (std::mem::take(&mut link.outgoing), link.has_farewell);
                rest.park();
                self.open.retain(|&other| other != peer);
                self.parking.push(peer);
                self.shortage.expected += 1;
                State::Parking(Box::new(Parking { socket, rest, is_last, is_shut: false, is_broken: false }))
            }
            other => other,
        };
        self.write_rest(peer);
    }

    /// The connections that are being parked.
    pub(super) fn parkings(&self) -> impl Iterator<Item = (Peer, &Parking)> {
        self.parking.iter().filter_map(|&peer| match &self.links[peer].state {
            State::Parking(parking) => Some((peer, &**parking)),
            _ => None,
        })
    }

    /// Writes what the kernel takes, and shuts down our side when it is time.
    pub(super) fn write_rest(&mut self, peer: Peer) {
        let Link { state: State::Parking(parking), incoming, is_accepted, blocked, .. } = &mut self.links[peer] else {
            return;
        };
        let Parking { socket, rest, is_shut, is_broken, .. } = &mut **parking;
        if !rest.is_empty() {
            self.counts.writes += 1;
            // SAFETY: the pieces are the queue's own bytes, and spans that are lent until their tokens complete.
            match rest.write(&mut self.completed, |pieces| unsafe { socket::write(socket, pieces) }) {
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                    *is_broken = true;
                    rest.discard(&mut self.completed);
                }
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return self.lose(peer, format!("cannot write to its TCP connection: {error}"));
                }
                _ => {}
            }
        }
        if std::mem::replace(blocked, !rest.is_empty()) != *blocked {
            self.epoll.rewatch(socket, peer, *blocked);
        }
        if *is_accepted && rest.is_empty() && incoming.is_parked() && !*is_shut {
            *is_shut = true;
            *is_broken |= socket.shutdown(Shutdown::Write).is_err();
        }
    }

    /// Goes on with a connection that is being parked, on which something has happened.
    #[cold]
    pub(super) fn continue_parking(&mut self, peer: Peer, sink: &mut impl Sink) {
        for _ in 0..READS {
            let Link { state: State::Parking(parking), incoming, is_accepted, .. } = &mut self.links[peer] else {
                return;
            };
            let is_done = parking.rest.is_empty() && !parking.is_broken && parking.is_shut == *is_accepted;
            let next = if parking.is_last { State::Closed } else { State::Idle };
            // SAFETY: the pieces are the link's own buffer, and a span that the sink lends for this poll.
            match incoming.read(peer, sink, |pieces| unsafe { socket::read(&parking.socket, pieces) }) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => break,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && is_done && incoming.is_parked() => {
                    self.enter(peer, next);
                }
                Err(error) => self.lose(peer, format!("its TCP connection broke: {error}")),
                Ok(Read::Farewell) => self.enter(peer, State::Closed),
                Ok(_) => self.counts.reads += 1,
            }
        }
        self.write_rest(peer);
    }

    /// Lets go of a connection that its link has left behind.
    pub(super) fn end_parking(&mut self, peer: Peer, mut parking: Parking) {
        parking.rest.discard(&mut self.completed);
        self.budget.close(parking.socket, &self.epoll);
        self.parking.retain(|&other| other != peer);
        self.shortage.expected = self.shortage.expected.saturating_sub(1);
        self.counts.parked += 1;
        let link = &mut self.links[peer];
        (link.incoming, link.blocked) = Default::default();
    }
}

#[cfg(all(test, any(feature = "verbs", feature = "libfabric")))]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::tcp::Scope;
    use crate::{Flow, ProcessId, Span, Token, Transport};

    struct Discard;

    impl Sink for Discard {
        fn frame(&mut self, _: Peer, _: &[u8]) -> Flow {
            Flow::Continue
        }

        fn landing(&mut self, _: Peer) -> Option<Span> {
            None
        }

        fn landed(&mut self, _: Peer, _: usize) {}

        fn completed(&mut self, _: Token) {}

        fn identify(&mut self, process: ProcessId) -> Peer {
            Peer(process.rank)
        }
    }

    fn poll_until(pair: &mut [Tcp; 2], done: impl Fn(&Tcp) -> bool) {
        let start = Instant::now();
        while !pair.iter().all(&done) {
            assert!(start.elapsed() < Duration::from_secs(60), "the pair waits for ever");
            pair.iter_mut().for_each(|end| _ = end.poll_all(&mut Discard).unwrap());
        }
    }

    #[test]
    fn a_parked_peer_departs_only_when_it_takes_leave() {
        for parker in 0..2 {
            let mut pair = [0, 1].map(|rank| Tcp::open(ProcessId { job: 1, rank }, Scope::Loopback).unwrap());
            let (process, address) = (pair[1].me, pair[1].address());
            pair[0].connect(Peer(1), process, &address).unwrap();
            assert!(pair[0].try_send(Peer(1), 1, |slot| slot.fill(1)));
            poll_until(&mut pair, |end| !end.open.is_empty());

            pair[parker].park(Peer(1 - parker as u32));
            poll_until(&mut pair, |end| end.counts.parked == 1);
            assert!(pair.iter_mut().all(|end| end.take_departures().is_empty()));

            pair[parker].close();
            poll_until(&mut pair, |end| !end.departures.is_empty());
            assert_eq!(pair[1 - parker].take_departures(), [Peer(parker as u32)]);
        }
    }
}
