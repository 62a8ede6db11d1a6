//! Going on when a path or a port fails.
//!
//! Whichever end notices halts its connection and tells the other, which does the same. Only when both have stopped is
//! the work that was under way queued again, so a write from before cannot land after its repetition. Meanwhile the
//! leader looks for another path, and the side channel stands in.

use super::Rdma;
use super::adapter::{Adapter, Event, cannot_register};
use super::link::{PathHandle, Stage, State};
use super::note::{Note, Reason};
use super::work::Job;
use crate::{Detour, Error, Peer, Result, Sink};

/// How often a link tries again a pair of ports that has worked and then failed, as it may under congestion.
const SECOND_CHANCES: u32 = 3;

impl<A: Adapter> Rdma<A> {
    /// A failure is acted on after a look at the side channel, which may tell that the peer has simply left.
    #[cold]
    pub(super) fn note_failure(&mut self, handle: PathHandle) {
        if !self.failures.contains(&handle) {
            self.failures.push(handle);
        }
        self.pace.hasten();
    }

    pub(super) fn act_on_failures(&mut self) {
        for handle in std::mem::take(&mut self.failures) {
            let rail = &self.rails[usize::from(handle.rail)];
            let (peer, why) = (rail.peers[handle.connection.0 as usize], rail.adapter.explain(handle.connection));
            self.break_path(peer, handle, Reason::Failure, &why);
        }
    }

    /// Reads a rail's asynchronous events. True if there were any.
    pub(super) fn read_events(&mut self, rail: u8, sink: &mut impl Sink) -> Result<bool> {
        let (place, mut moved) = (usize::from(rail), false);
        self.rails[place].error.take().map_or(Ok(()), Err)?;
        while let Some(event) = self.rails[place].adapter.event()? {
            moved = true;
            match event {
                Event::Failed(connection) => self.note_failure(PathHandle { rail, connection }),
                Event::PortDown => {
                    self.rails[place].is_up = false;
                    let why = format!("{} is down", self.rails[place].adapter);
                    for peer in self.known.clone() {
                        let handles =
                            self.links[peer].paths.iter().map(|path| path.handle).filter(|it| it.rail == rail);
                        for handle in handles.collect::<Vec<_>>() {
                            self.break_path(peer, handle, Reason::Failure, &why);
                            // Each connection flushes its work into the completion queue, which must not overflow.
                            while self.poll_rail(rail, sink) {}
                        }
                    }
                }
                Event::PortUp => {
                    self.rails[place].is_up = true;
                    for peer in self.known.clone() {
                        if self.links[peer].state == State::Open && !self.on_retry(peer) {
                            self.tell(peer, &Note::Retry {});
                        }
                    }
                }
            }
        }
        Ok(moved)
    }

    /// Gives up a path whose rail will not register the memory of its packets.
    #[cold]
    pub(super) fn starve(&mut self, peer: Peer, handle: PathHandle) {
        let error = cannot_register("register buffers", &self.rails[usize::from(handle.rail)].adapter);
        self.warn(Detour::LockedMemory, format!("{error}\nUntil then, some pairs of ranks take a slower way."));
        self.break_path(peer, handle, Reason::Shortage, &error.to_string());
    }

    /// Halts our end of a path and tells the peer, unless that is done.
    #[cold]
    pub(super) fn break_path(&mut self, peer: Peer, handle: PathHandle, reason: Reason, why: &str) {
        let link = &mut self.links[peer];
        let Some(path) = link.path_by(handle).filter(|path| !matches!(path.stage, Stage::Halted { .. })) else {
            return;
        };
        let was_ready = std::mem::replace(&mut path.stage, Stage::Halted { confirmed: false }) == Stage::Ready;
        let (number, ports) = (path.number, (handle.rail, path.remote_rail));
        self.rails[usize::from(handle.rail)].adapter.halt(handle.connection);
        if let Some(plan) = &mut link.plan {
            if reason == Reason::Unwanted {
                plan.untried.push_back(ports);
            } else {
                plan.setback = (reason, why.into());
            }
            if was_ready && reason == Reason::Failure && plan.second_chances < SECOND_CHANCES {
                plan.untried.push_back(ports);
                plan.second_chances += 1;
            }
        }
        if was_ready && link.state == State::Open {
            link.may_detour = self.tuning.may_use_tcp;
            link.inbound.repeat_credit();
            self.counts.failures += 1;
            if reason == Reason::Failure && !self.closing {
                let other = if self.tuning.may_use_tcp { "another port, or else over TCP" } else { "another port" };
                let advice = format!(
                    "the {} link to rank {} has failed: {why}. Check the cable and the switch.\n\
                     Until then, its traffic goes over {other}.",
                    A::KIND,
                    peer.0
                );
                self.warn(Detour::LinkFailure, advice);
            }
        }
        self.tell(peer, &Note::Break { path: number, reason, why: why.as_bytes() });
        self.choose_carrier(peer);
        self.unsettle(peer);
    }

    pub(super) fn on_break(&mut self, peer: Peer, number: u32, reason: Reason, why: &str) {
        let Some(handle) = self.links[peer].path(number).map(|path| path.handle) else { return };
        self.break_path(peer, handle, reason, why);
        self.links[peer].path(number).expect("a halted path stays").stage = Stage::Halted { confirmed: true };
        self.unsettle(peer);
    }

    /// Frees the paths that have stopped at both ends, and queues their work again. True if some must wait.
    pub(super) fn reap(&mut self, peer: Peer, sink: &mut impl Sink) -> bool {
        let stopped = self.links[peer].paths.iter().filter(|path| path.stage == Stage::Halted { confirmed: true });
        let mut waits = false;
        for handle in stopped.map(|path| path.handle).collect::<Vec<_>>() {
            // What the connection has acknowledged is delivered first, since closing it would drop that.
            while self.poll_rail(handle.rail, sink) {}
            if !self.rails[usize::from(handle.rail)].adapter.close(handle.connection) {
                waits = true;
                continue;
            }
            self.channels -= 1;
            self.failures.retain(|&failed| failed != handle);
            self.links[peer].paths.retain(|path| path.handle != handle);
            for job in self.recall(peer, Some(handle)) {
                match job {
                    Job::Packet(packet) if !packet.is_only_credit() => self.links[peer].packets.push_back(packet),
                    Job::OneSided(transfer) => self.links[peer].one_sided.push_front(transfer),
                    spent => self.finish(spent),
                }
            }
            let link = &mut self.links[peer];
            let next = link.header.number;
            link.packets.make_contiguous().sort_by_key(|packet| packet.number.wrapping_sub(next));
            link.unfenced = self.closing && !self.fenced;
            self.push(peer);
        }
        waits
    }

    /// Ends a link whose peer cannot be reached, and has a poll say so.
    pub(super) fn lose(&mut self, peer: Peer, why: String) {
        if self.links.entry(peer).state != State::Closed && !self.closing {
            self.lost.push_back(Error::Lost { peer, why });
        }
        self.end_link(peer);
    }

    /// Ends the link of a peer that has left or is lost. What it has sent is still delivered.
    #[cold]
    pub(super) fn end_link(&mut self, peer: Peer) {
        let link = self.links.entry(peer);
        link.state = State::Closed;
        for path in &mut link.paths {
            self.rails[usize::from(path.handle.rail)].adapter.halt(path.handle.connection);
            path.stage = Stage::Halted { confirmed: true };
        }
        self.recall(peer, None).into_iter().for_each(|job| self.finish(job));
        self.discard_queued(peer);
        self.choose_carrier(peer);
        self.unsettle(peer);
    }
}
