//! Serving what the watch list has ready, and taking a few busy connections off it.

use std::time::Instant;

use nix::sys::epoll::EpollFlags;

use super::watch::Watched;
use super::{State, Tcp};
use crate::Sink;

/// After so many polls that found something, with no sleep between, connections that are read outright leave the watch list.
/// Being on it makes the kernel about 200 ns slower with each message.
const UNWATCH_AFTER: u32 = 64;

/// Whether the open connections are on the watch list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Watching {
    /// They are, and someone may be asleep on it.
    Armed,
    /// They are, and so many polls have found something since the last sleep.
    Awake(u32),
    Unwatched,
}

impl Tcp {
    /// Counts a poll that has found something on one of a few connections.
    pub(super) fn count_heard(&mut self) {
        match &mut self.watching {
            Watching::Awake(heard) if *heard < UNWATCH_AFTER => *heard += 1,
            Watching::Awake(_) if self.unwritten.is_empty() => {
                self.watching = Watching::Unwatched;
                self.sockets().for_each(|(_, socket)| self.epoll.unwatch(socket));
            }
            _ => {}
        }
    }

    /// Puts the open connections back on the watch list, if they have left it.
    pub(super) fn watch_open(&mut self) {
        if self.watching != Watching::Unwatched {
            return;
        }
        self.watching = Watching::Awake(0);
        let watch = |(peer, socket)| Some((peer, self.epoll.watch_link(socket, peer, self.links[peer].blocked).err()?));
        for (peer, error) in self.sockets().filter_map(watch).collect::<Vec<_>>() {
            self.lose(peer, format!("cannot watch its TCP connection: {error}"));
        }
    }

    /// Serves whatever the watch list has ready.
    pub(super) fn look_around(&mut self, sink: &mut impl Sink) -> bool {
        self.looked = Some(Instant::now());
        let (mut moved, mut heard) = (false, None);
        for (watched, flags) in self.epoll.ready() {
            moved |= !matches!(watched, Watched::Timer);
            match watched {
                Watched::Listener => self.shortage.has_caller = true,
                Watched::Timer => self.tick(),
                Watched::Visitor(number) => self.hear_visitor(number, sink),
                Watched::Link(peer) => {
                    let link = &mut self.links[peer];
                    let State::Open(socket) = &link.state else {
                        self.continue_call(peer);
                        self.continue_parking(peer, sink);
                        continue;
                    };
                    if flags.contains(EpollFlags::EPOLLOUT) && std::mem::take(&mut link.blocked) {
                        self.epoll.rewatch(socket, peer, false);
                    }
                    if flags != EpollFlags::EPOLLOUT && self.read(peer, sink) {
                        heard = Some(peer);
                    }
                }
            }
        }
        if let Some(place) = heard.and_then(|heard| self.open.iter().position(|&peer| peer == heard)) {
            self.open.swap(0, place);
        }
        if self.shortage.exists() {
            self.share_descriptors();
        }
        self.shortage.warn(sink);
        moved
    }
}
