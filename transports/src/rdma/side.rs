//! The side channel: a TCP connection beside each link.
//!
//! It sets paths up and takes them down, and carries the link's traffic when there is none. It also keeps strangers
//! out, and tells a peer that has left from one that is lost, which a device cannot.

use std::time::{Duration, Instant};

use super::adapter::Adapter;
use super::link::State;
use super::note::Note;
use super::{MAX_RAILS, Rdma};
use crate::{Detour, Flow, Peer, ProcessId, Result, Sink, Span, Token, Transport};

/// How long after its last news it is polled every time. Otherwise it is paced, since its polls cost system calls.
const ALERT: Duration = Duration::from_millis(2);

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

    fn warn(&mut self, cause: Detour, advice: &str) {
        self.sink.warn(cause, advice);
    }
}

impl<A: Adapter> Rdma<A> {
    /// Has the next poll give a warning.
    #[cold]
    pub(super) fn warn(&mut self, cause: Detour, advice: String) {
        self.warnings.push((cause, advice));
        self.pace.hasten();
    }

    /// Has the next poll see to a link's paths.
    pub(super) fn unsettle(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.links[peer].is_unsettled, true) {
            self.unsettled.push(peer);
        }
        self.pace.hasten();
    }

    /// Acts on a note. `None` if it makes no sense.
    fn hear(&mut self, peer: Peer, note: Note, sink: &mut impl Sink) -> Option<()> {
        let text = String::from_utf8_lossy;
        match (self.links.entry(peer).state, note) {
            (State::Closed, _) => {}
            (_, Note::Hello { process, ticket, sender, ports }) => self.on_hello(peer, process, ticket, sender, ports),
            (State::Idle | State::Greeted, _) => return None,
            (_, Note::Connect { path, leaders_rail, followers_rail, end_address }) => {
                let exist = usize::from(followers_rail) < self.rails.len() && usize::from(leaders_rail) < MAX_RAILS;
                exist.then(|| self.on_connect(peer, path, followers_rail, leaders_rail, end_address))?;
            }
            (_, Note::Accept { path, end_address }) => self.on_accept(peer, path, end_address),
            (_, Note::Ready { path }) => self.on_ready(peer, path),
            (_, Note::Break { path, reason, why }) => self.on_break(peer, path, reason, &text(why)),
            (_, Note::Widen { paths }) => _ = self.on_widen(peer, paths.into()),
            (_, Note::Retry {}) => _ = self.on_retry(peer),
            (_, Note::Stranded { why }) => self.on_stranded(peer, &text(why)),
            (_, Note::Packet { packet }) => self.receive(packet, Some(peer), sink),
            (_, Note::Read { id, region, address, len }) => self.serve_read(peer, id, region, address, len as usize)?,
            (_, Note::Write { id, region, address, data }) => self.serve_write(peer, id, region, address, data)?,
            (_, Note::Answer { id, data }) => self.take_answer(peer, id, data)?,
            (_, Note::Leave { end }) => self.links[peer].end = Some(end),
        }
        Some(())
    }

    fn hear_all(&mut self, notes: Vec<(Peer, Vec<u8>)>, sink: &mut impl Sink) {
        for (peer, bytes) in notes {
            if Note::decode(&bytes).and_then(|note| self.hear(peer, note, sink)).is_none() {
                let why = "it asked for memory that is not open to it, or runs another version of Ferrule";
                self.lose(peer, why.into());
            }
        }
    }

    /// Closes the side channel to a peer whose process has ended, after acting on what has come by it.
    pub(super) fn hear_last_notes(&mut self, peer: Peer, sink: &mut impl Sink) {
        let mut notes = Notes { notes: Vec::new(), sink };
        self.side.abandon(peer, &mut notes);
        self.hear_all(notes.notes, sink);
        self.links.entry(peer).end = None;
    }

    /// Sees to everything that costs a system call to learn of. True if anything moved.
    #[inline(never)]
    pub(super) fn attend(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut notes = Notes { notes: Vec::new(), sink };
        let outcome = self.side.poll_all(&mut notes);
        self.hear_all(notes.notes, sink);
        self.departed.extend(self.side.take_departures());
        for peer in std::mem::take(&mut self.departed) {
            if self.links.entry(peer).awaits_last_packets() && !self.closing {
                self.departed.push(peer);
            } else {
                self.end_link(peer);
            }
        }
        let mut moved = outcome?;
        for rail in 0..self.rails.len() as u8 {
            moved |= self.read_events(rail, sink)?;
        }
        self.act_on_failures();
        for peer in std::mem::take(&mut self.unsettled) {
            self.links[peer].is_unsettled = false;
            if self.reap(peer, sink) | self.lead(peer) {
                self.unsettle(peer);
            }
        }
        self.warnings.drain(..).for_each(|(cause, advice)| sink.warn(cause, &advice));
        if moved || self.side.holds_back() {
            self.side_news = Instant::now();
        }
        if self.side_news.elapsed() < ALERT || !self.lost.is_empty() {
            self.pace.hasten();
        }
        self.lost.pop_front().map_or(Ok(moved), Err)
    }
}
