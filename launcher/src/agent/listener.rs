//! The socket through which ranks connect. Another user's connection, or a connection without a rank's key, is dropped.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixListener;

use ferrule_bootstrap::pmi::{Message, Ticket};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, geteuid};

use crate::channel::{Channel, Poll};

/// The longest first line that is worth waiting for.
const LONGEST_GREETING: usize = 256;

pub(super) struct Doorway {
    pub(super) name: u64,
    listener: UnixListener,
    /// Connections that have not given their key yet, by order of arrival.
    waiting: BTreeMap<u64, (Pid, Channel)>,
    arrivals: u64,
}

pub(super) struct Visitor {
    pub(super) key: u128,
    pub(super) process: Pid,
    pub(super) connection: Channel,
}

impl Doorway {
    pub(super) fn open() -> io::Result<Self> {
        let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let listener = Ticket::listen(name)?;
        listener.set_nonblocking(true)?;
        Ok(Self { name, listener, waiting: BTreeMap::new(), arrivals: 0 })
    }

    pub(super) fn watch<T: Copy>(&self, poll: &mut Poll<T>, token: T) {
        poll.readable(&self.listener, token);
        self.waiting.values().for_each(|(_, connection)| poll.receive(connection, token));
    }

    /// Those who have given a key. Of the rest, the latest `room` may go on waiting.
    pub(super) fn visitors(&mut self, room: usize) -> Vec<Visitor> {
        let mut visitors = Vec::new();
        let mut sort = |waiting: &mut BTreeMap<_, _>, arrival, (process, mut connection): (Pid, Channel)| {
            connection.receive();
            let knock = connection.next(|bytes| match Message::parse(bytes) {
                Ok(None) if bytes.len() > LONGEST_GREETING => Err(String::new()),
                knock => knock,
            });
            match knock {
                Ok(Some(knock)) => {
                    visitors.extend(Ticket::key_in(&knock).map(|key| Visitor { key, process, connection }))
                }
                Ok(None) if !connection.has_ended() => drop(waiting.insert(arrival, (process, connection))),
                _ => {}
            }
            if waiting.len() > room {
                waiting.pop_first();
            }
        };
        for (arrival, entry) in std::mem::take(&mut self.waiting) {
            sort(&mut self.waiting, arrival, entry);
        }
        for (stream, _) in std::iter::from_fn(|| self.listener.accept().ok()).take(room) {
            // Root's ranks may change user; anyone else's cannot.
            let peer = getsockopt(&stream, sockopt::PeerCredentials).ok();
            if let Some(peer) = peer.filter(|peer| geteuid().is_root() || peer.uid() == geteuid().as_raw()) {
                self.arrivals += 1;
                sort(&mut self.waiting, self.arrivals, (Pid::from_raw(peer.pid()), Channel::new(stream)));
            }
        }
        visitors
    }
}
