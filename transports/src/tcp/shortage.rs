//! Taking turns when there are more peers to talk to than descriptors.
//!
//! Calls that find no descriptor wait in a queue, and callers wait in the listener's backlog. For each of them the
//! least recently used connection is parked. The two kinds take the freed descriptors in turn, so that neither starves.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Tcp;
use crate::{Detour, Peer, Sink};

/// When nobody has been served for this long, the peers that hold the descriptors are taken to be computing.
const STALL: Duration = Duration::from_millis(200);

/// Who waits for a descriptor.
#[derive(Default)]
pub(super) struct Shortage {
    /// The peers to dial, oldest first.
    pub(super) calls: VecDeque<Peer>,
    /// The listener has a connection to accept.
    pub(super) has_caller: bool,
    /// The listener is not watched, since it would end every sleep.
    is_listener_muted: bool,
    accepts_first: bool,
    /// How many of the connections that are being parked are expected to close soon.
    pub(super) expected: usize,
    /// Since when nobody has been served.
    since: Option<Instant>,
    has_warned: bool,
    /// The warning, until a poll passes it on.
    advice: Option<String>,
}

impl Shortage {
    pub(super) fn exists(&self) -> bool {
        self.has_caller || !self.calls.is_empty()
    }

    pub(super) fn warn(&mut self, sink: &mut impl Sink) {
        if let Some(advice) = self.advice.take() {
            sink.warn(Detour::Descriptors, &advice);
        }
    }
}

impl Tcp {
    /// Allows so many sockets, but at least two, instead of half of the free descriptors.
    pub fn limit_connections(&mut self, sockets: usize) {
        self.budget.fix(sockets);
    }

    /// The sockets that do not wait for a peer to accept them.
    pub(super) fn answered(&self) -> usize {
        self.open.len() + self.parking.len() + self.visitors.len()
    }

    /// Hands out the descriptors that are free, and parks connections for whoever gets none.
    #[cold]
    pub(super) fn share_descriptors(&mut self) {
        if self.shortage.accepts_first {
            self.serve_callers();
        }
        self.serve_calls();
        self.serve_callers();

        let dials = self.shortage.calls.len().min(self.budget.dials_left(self.answered()));
        let wanted = dials + usize::from(self.shortage.has_caller);
        if wanted > 0 && !std::mem::replace(&mut self.shortage.has_warned, true) {
            self.shortage.advice = Some(self.budget.advice());
        }
        while self.shortage.expected < wanted
            && let Some(peer) = self.least_recently_used()
        {
            self.park(peer);
        }

        let shortage = &mut self.shortage;
        shortage.since = shortage.exists().then(|| shortage.since.unwrap_or_else(Instant::now));
        if std::mem::replace(&mut shortage.is_listener_muted, shortage.has_caller) != shortage.has_caller {
            self.epoll.mute_listener(&self.listener, shortage.has_caller);
        }
        self.set_timer();
    }

    fn serve_calls(&mut self) {
        while let Some(peer) = self.shortage.calls.pop_front() {
            if !self.dial_in_turn(peer) {
                return self.shortage.calls.push_front(peer);
            }
            (self.shortage.accepts_first, self.shortage.since) = (true, None);
        }
    }

    fn serve_callers(&mut self) {
        if self.shortage.has_caller && self.accept() {
            (self.shortage.has_caller, self.shortage.accepts_first, self.shortage.since) = (false, false, None);
            self.dismiss_idle_visitors();
        }
    }

    fn least_recently_used(&self) -> Option<Peer> {
        self.open.iter().copied().filter(|&peer| !self.links[peer].is_one_way).min_by_key(|&peer| {
            let link = &self.links[peer];
            (!link.outgoing.is_empty(), link.heard.max(link.written.map_or(0, |(polls, _)| polls)))
        })
    }

    /// Stops counting on peers that do not poll: other connections are parked, or else the budget is overdrawn.
    pub(super) fn check_for_stall(&mut self) {
        if self.shortage.since.take_if(|since| since.elapsed() > STALL).is_some() && self.shortage.exists() {
            self.shortage.expected = 0;
            if self.least_recently_used().is_none() || self.budget.dials_left(self.answered()) == 0 {
                self.budget.overdraw();
            }
        }
    }
}
