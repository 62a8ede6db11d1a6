//! The work that is due by the clock: trying further interfaces, sending idle visitors away, and noticing dead hosts.

use std::time::Instant;

use nix::sys::timerfd::{Expiration, TimerSetTimeFlags};

use super::handshake::{PATIENCE, STAGGER};
use super::{Scope, State, Tcp, socket};
use crate::Peer;

impl Tcp {
    #[cold]
    pub(super) fn tick(&mut self) {
        let _ = self.timer.wait();
        for peer in self.calling.clone() {
            if self.is_staggering(peer) {
                self.dial_next(peer);
            }
        }
        self.dismiss_idle_visitors();
        self.check_for_stall();
        if self.silence_checked.elapsed() > PATIENCE / 5 {
            self.silence_checked = Instant::now();
            self.check_for_silence();
        }
        self.set_timer();
    }

    fn check_for_silence(&mut self) {
        let calls = self.calling.iter().filter_map(|&peer| match &self.links[peer].state {
            State::Calling(call) => Some((peer, call.introduction()?)),
            _ => None,
        });
        let tries = self.all_sockets().chain(calls).map(|(peer, socket)| (peer, socket::unanswered(socket)));
        let (tries, now) = (tries.collect::<Vec<_>>(), Instant::now());
        for (peer, (unanswered, ago)) in tries {
            if self.links[peer].silence.look(unanswered, now - ago, now, self.options.link_timeout) {
                let seconds = self.options.link_timeout.as_secs();
                self.lose(peer, format!("its host has not answered for over {seconds} s (see FERRULE_LINK_TIMEOUT)"));
            }
        }
    }

    fn is_staggering(&self, peer: Peer) -> bool {
        matches!(&self.links[peer].state, State::Calling(call) if call.has_untried())
    }

    pub(super) fn set_timer(&mut self) {
        // Nothing announces that the program has closed a file, so a shortage is looked at often too.
        let period = if self.shortage.exists() || self.calling.iter().rev().any(|&peer| self.is_staggering(peer)) {
            Some(STAGGER)
        } else {
            (self.scope == Scope::Hosts || !self.visitors.is_empty()).then_some(PATIENCE / 4)
        };
        if std::mem::replace(&mut self.period, period) != period {
            // An interval of nothing stops the timer.
            let interval = Expiration::Interval(period.unwrap_or_default().into());
            self.timer.set(interval, TimerSetTimeFlags::empty()).expect("the interval is valid");
        }
    }
}
