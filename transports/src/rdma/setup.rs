//! Connection set-up: finding which ports of two ranks reach each other.
//!
//! Both sides say hello, with their ports. The leader then tries pairs of ports, the likeliest first, and proves each
//! with a probe. A probe that goes nowhere takes seconds to fail, so the next pair is tried beside it after a moment.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Rdma;
use super::adapter::{Adapter, PortInfo, lockable};
use super::link::{Carrier, Path, PathHandle, Stage, State};
use super::note::{Note, Reason};
use super::work::Job;
use crate::{Detour, Peer, ProcessId};

/// How long a probe has before the next pair of ports is tried too.
const STAGGER: Duration = Duration::from_millis(10);
/// How long probes have before the side channel stands in for them, and how long where they need the peer to poll.
const PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// The least time between two rounds of trying every pair of ports.
const PAUSE: Duration = Duration::from_secs(1);
const NO_ANSWER: &str = "its ports do not answer";

/// The leader's choice of paths.
pub(super) struct Plan {
    ports: Vec<PortInfo>,
    /// Pairs of our rail and the follower's, best first.
    pub(super) untried: VecDeque<(u8, u8)>,
    wanted: usize,
    next_number: u32,
    /// How many paths that once worked have been put back among the untried.
    pub(super) second_chances: u32,
    /// Why the last attempt came to nothing.
    pub(super) setback: (Reason, String),
    /// The follower has been told that no path is coming.
    is_stranded: bool,
    /// While no path is ready: when the first round of attempts was under way, and when the latest began.
    outage: Option<(Instant, Instant)>,
}

/// The pairs of ports that could talk: those on one subnet first, and then in the order that both sides prefer.
fn candidates(ours: &[PortInfo], theirs: &[PortInfo]) -> VecDeque<(u8, u8)> {
    let pairs = (0..ours.len()).flat_map(|our| (0..theirs.len()).map(move |their| (our, their)));
    let mut pairs: Vec<_> = pairs.filter(|&(our, their)| ours[our].technology == theirs[their].technology).collect();
    pairs.sort_by_key(|&(our, their)| (ours[our].subnet != theirs[their].subnet, our.abs_diff(their), our));
    pairs.into_iter().map(|(our, their)| (our as u8, their as u8)).collect()
}

impl<A: Adapter> Rdma<A> {
    fn ports(&self) -> Vec<PortInfo> {
        self.rails.iter().map(|rail| rail.adapter.port_info()).collect()
    }

    /// Says hello, unless that is done.
    #[cold]
    pub(super) fn greet(&mut self, peer: Peer) {
        let link = self.links.entry(peer);
        if link.state == State::Idle {
            let ticket = getrandom::u32().expect("the kernel has given random numbers before");
            (link.state, link.inbound.ticket) = (State::Greeted, Some(ticket));
            self.known.push(peer);
            self.tell(peer, &Note::Hello { process: self.me, ticket, sender: peer.0, ports: self.ports() });
        }
    }

    pub(super) fn on_hello(&mut self, peer: Peer, process: ProcessId, ticket: u32, sender: u32, ports: Vec<PortInfo>) {
        self.greet(peer);
        let untried = candidates(&self.ports(), &ports);
        let link = &mut self.links[peer];
        if link.state == State::Greeted {
            (link.state, link.header.ticket, link.header.sender) = (State::Open, ticket, sender);
            if self.me < process {
                let setback = (Reason::Failure, "its ports are of another kind".into());
                let wanted = if link.is_widened { self.tuning.rails } else { 1 };
                let (next_number, second_chances, is_stranded, outage) = Default::default();
                let plan = Plan { ports, untried, wanted, next_number, second_chances, setback, is_stranded, outage };
                link.plan = Some(Box::new(plan));
            }
            self.unsettle(peer);
        }
    }

    /// Asks for as many paths as transfers are striped over, once.
    #[inline]
    pub(super) fn widen(&mut self, peer: Peer) {
        let paths = self.tuning.rails.min(self.rails.len());
        if paths > 1 && !std::mem::replace(&mut self.links[peer].is_widened, true) {
            self.greet(peer);
            if !self.on_widen(peer, paths) {
                self.tell(peer, &Note::Widen { paths: paths as u8 });
            }
        }
    }

    /// False if this side does not lead.
    pub(super) fn on_widen(&mut self, peer: Peer, paths: usize) -> bool {
        let Some(plan) = &mut self.links[peer].plan else { return false };
        plan.wanted = plan.wanted.max(paths.min(self.tuning.rails));
        self.unsettle(peer);
        true
    }

    /// Makes every pair of ports worth trying again. False if this side does not lead.
    pub(super) fn on_retry(&mut self, peer: Peer) -> bool {
        let ours = self.ports();
        let Some(plan) = &mut self.links[peer].plan else { return false };
        (plan.untried, plan.second_chances) = (candidates(&ours, &plan.ports), 0);
        self.unsettle(peer);
        true
    }

    /// Makes our end of a path, and gives its address for the other. The user hears of what has run out.
    fn open_path(&mut self, peer: Peer, number: u32, rail: u8, remote_rail: u8) -> Result<Vec<u8>, String> {
        let (place, meanwhile) = (usize::from(rail), "Until then, some pairs of ranks talk over TCP, which is slower.");
        if let Err(error) = self.rails[place].start() {
            self.warn(Detour::LockedMemory, format!("{error}\n{meanwhile}"));
            return Err(error.to_string());
        }
        let opened = if self.channels < self.tuning.connections {
            self.rails[place].adapter.open().map_err(|error| {
                let why = format!("cannot create another queue pair on {} ({error})", self.rails[place].adapter);
                match lockable() {
                    Some(limit) => format!(
                        "{why}: the locked-memory limit is {} KiB. Raise it with `ulimit -l unlimited`, or run fewer \
                         ranks on each node.",
                        limit >> 10
                    ),
                    None => format!("{why}. Run fewer ranks on each node, or have the driver's limit raised."),
                }
            })
        } else {
            Err(format!("this rank has its {} queue pairs. Allow more with FERRULE_RDMA_CONNECTIONS.", self.channels))
        };
        let (connection, end_address) =
            opened.inspect_err(|why| self.warn(Detour::QueuePairs, format!("{why}\n{meanwhile}")))?;
        self.channels += 1;
        self.rails[place].assign(connection, peer);
        self.links[peer].paths.push(Path::new(number, PathHandle { rail, connection }, remote_rail));
        Ok(end_address)
    }

    /// Points our end of a path at the peer's, or ends the path. Gives it if it is still coming up.
    fn join(&mut self, peer: Peer, number: u32, end_address: &[u8]) -> Option<&mut Path> {
        let handle = self.links[peer].path(number).filter(|path| path.stage == Stage::Connecting)?.handle;
        if let Err(why) = self.rails[usize::from(handle.rail)].adapter.join(handle.connection, end_address) {
            self.break_path(peer, handle, Reason::Failure, &why);
            return None;
        }
        self.links[peer].path(number)
    }

    pub(super) fn on_connect(&mut self, peer: Peer, path: u32, rail: u8, remote_rail: u8, theirs: &[u8]) {
        let opened = match &self.rails[usize::from(rail)] {
            down if !down.is_up => Err((Reason::Failure, format!("{} is down", down.adapter))),
            _ => self.open_path(peer, path, rail, remote_rail).map_err(|why| (Reason::Shortage, why)),
        };
        match opened {
            Ok(end_address) if self.join(peer, path, theirs).is_some() => {
                // The leader may send as soon as its probe is back.
                if self.links[peer].backed_by.is_none() {
                    self.back(peer, Some(rail), self.links[peer].inbound.window);
                }
                self.tell(peer, &Note::Accept { path, end_address: &end_address });
                self.unsettle(peer);
            }
            Ok(_) => {}
            Err((reason, why)) => self.tell(peer, &Note::Break { path, reason, why: why.as_bytes() }),
        }
    }

    pub(super) fn on_accept(&mut self, peer: Peer, path: u32, end_address: &[u8]) {
        if let Some(path) = self.join(peer, path, end_address) {
            let now = Instant::now();
            path.stage = Stage::Probing { since: now, is_posted: false };
            self.links[peer].plan.iter_mut().for_each(|plan| _ = plan.outage.get_or_insert((now, now)));
            self.unsettle(peer);
        }
    }

    /// The leader's probe has arrived.
    #[cold]
    pub(super) fn prove(&mut self, peer: Peer, handle: PathHandle) {
        if let Some(path) = self.links[peer].path_by(handle).filter(|path| path.is_coming_up()).map(|path| path.number)
        {
            self.on_ready(peer, path);
            self.tell(peer, &Note::Ready { path });
        }
    }

    pub(super) fn on_ready(&mut self, peer: Peer, path: u32) {
        if let Some(path) = self.links[peer].path(path).filter(|path| path.is_coming_up()) {
            path.stage = Stage::Ready;
            self.counts.connections += 1;
            self.choose_carrier(peer);
            self.unsettle(peer);
        }
    }

    pub(super) fn choose_carrier(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        // Packets stay on their path while it works, so that one fence there vouches for them all.
        let present = link.ready_paths().find(|path| link.carrier == Carrier::Path(path.handle));
        let handle = present.or(link.ready_paths().next()).map(|path| path.handle);
        let may_detour = link.may_detour && link.state == State::Open;
        link.carrier = handle.map_or(if may_detour { Carrier::Side } else { Carrier::None }, Carrier::Path);
        let window = link.inbound.window;
        self.back(peer, handle.map(|handle| handle.rail), window);
        self.list(peer);
    }

    /// Takes the leader's next steps for a link. True if more will follow without a note or a completion.
    pub(super) fn lead(&mut self, peer: Peer) -> bool {
        let link = &mut self.links[peer];
        let has_path = link.ready_paths().next().is_some();
        let Some(plan) = &mut link.plan else {
            // A provider answers the leader's probe only while it is polled, so the polls go on if the program
            // computes.
            return self.limits.needs_polling && link.paths.iter().any(Path::is_coming_up);
        };
        plan.outage.take_if(|_| has_path);
        self.post_probes(peer) | self.seek_paths(peer)
    }

    fn patience(&self) -> Duration {
        PATIENCE[usize::from(self.limits.needs_polling)]
    }

    fn seek_paths(&mut self, peer: Peer) -> bool {
        let link = &self.links[peer];
        let Some(plan) = link.plan.as_ref().filter(|_| link.state == State::Open) else { return false };
        let (ready, trying) = (link.ready_paths().count(), link.paths.iter().filter(|path| path.is_coming_up()));
        if ready >= plan.wanted {
            for handle in trying.map(|path| path.handle).collect::<Vec<_>>() {
                self.break_path(peer, handle, Reason::Unwanted, "");
            }
            return false;
        }
        let age = |path: &Path| match path.stage {
            Stage::Probing { since, .. } => Some(since.elapsed()),
            _ => None,
        };
        match trying.map(age).min() {
            // The follower has yet to answer.
            Some(None) => false,
            Some(Some(youngest)) if youngest < STAGGER => true,
            _ if self.try_next_pair(peer) => true,
            _ if ready > 0 => false,
            Some(Some(youngest)) if youngest < self.patience() => true,
            None if self.outlast(peer) => true,
            youngest => {
                self.strand(peer, youngest.is_some());
                false
            }
        }
    }

    /// Starts another round of attempts when it is time, if the side channel may not stand in and the failures may be
    /// those of an outage. False once a round has failed that began after the link timeout.
    fn outlast(&mut self, peer: Peer) -> bool {
        let (ours, now) = (self.ports(), Instant::now());
        let plan = self.links[peer].plan.as_mut().expect("this side leads");
        let pairs = candidates(&ours, &plan.ports);
        let (first, latest) = plan.outage.get_or_insert((now, now));
        let is_hopeless = plan.setback.0 != Reason::Failure || pairs.is_empty();
        if self.tuning.may_use_tcp || is_hopeless || *latest > *first + self.tuning.side.link_timeout {
            return false;
        }
        if now > *latest + PAUSE {
            (plan.untried, *latest) = (pairs, now);
        }
        true
    }

    /// True if a probe is still to be posted. A provider refuses it until it has made its own connection.
    fn post_probes(&mut self, peer: Peer) -> bool {
        let mut waits = false;
        for place in 0..self.links[peer].paths.len() {
            let Path { handle, stage: Stage::Probing { since, is_posted: false }, .. } = self.links[peer].paths[place]
            else {
                continue;
            };
            let mut probe = self.credit_packet();
            let announced = self.links[peer].inbound.announced;
            if self.post_packet(peer, handle, &mut probe) {
                // A probe may never arrive, so the credit in it does not count as announced.
                self.links[peer].inbound.announced = announced;
                self.links[peer].paths[place].stage = Stage::Probing { since, is_posted: true };
                self.track(peer, Some(handle), Job::Probe(probe));
            } else {
                self.buffers.recycle(probe.buffer);
                if since.elapsed() > self.patience() {
                    self.break_path(peer, handle, Reason::Failure, NO_ANSWER);
                }
                waits = true;
            }
        }
        waits
    }

    /// False if no pair of ports is left that would add to the paths that are ready.
    fn try_next_pair(&mut self, peer: Peer) -> bool {
        let (ours, link) = (self.ports(), &mut self.links[peer]);
        let plan = link.plan.as_mut().expect("this side leads");
        let rate = |our: u8, their: u8| ours[usize::from(our)].rate.min(plan.ports[usize::from(their)].rate);
        // Stripes are equal, so a slower path would hold the others up.
        let adds = |&(our, their): &(u8, u8)| {
            let mut ready = link.paths.iter().filter(|path| path.stage == Stage::Ready);
            self.rails[usize::from(our)].is_up
                && ready.all(|it| {
                    it.handle.rail != our
                        && it.remote_rail != their
                        && rate(it.handle.rail, it.remote_rail) == rate(our, their)
                })
        };
        let next = plan.untried.iter().position(adds).and_then(|place| plan.untried.remove(place));
        let Some((leaders_rail, followers_rail)) = next else { return false };
        let path = plan.next_number;
        plan.next_number += 1;
        match self.open_path(peer, path, leaders_rail, followers_rail) {
            Ok(end_address) => {
                self.tell(peer, &Note::Connect { path, leaders_rail, followers_rail, end_address: &end_address })
            }
            Err(why) => self.links[peer].plan.as_mut().expect("this side leads").setback = (Reason::Shortage, why),
        }
        true
    }

    /// Gives up waiting for a path, though probes that are `still_out` may yet bring one.
    fn strand(&mut self, peer: Peer, still_out: bool) {
        let link = &mut self.links[peer];
        let plan = link.plan.as_mut().expect("this side leads");
        if still_out && !self.tuning.may_use_tcp || std::mem::replace(&mut plan.is_stranded, true) {
            return;
        }
        let (reason, why) = if still_out { (Reason::Failure, NO_ANSWER) } else { (plan.setback.0, &*plan.setback.1) };
        let why = why.trim_end_matches('.').to_owned();
        // A shortage and a broken path have had their own warnings.
        if reason == Reason::Failure && !link.may_detour && self.tuning.may_use_tcp {
            let advice = format!(
                "{} does not reach rank {}: {why}. Check the cables and partitions, or choose other ports with {}.\n\
                 Until then, such pairs of ranks talk over TCP, which is slower.",
                self.rails[0].adapter,
                peer.0,
                if A::KIND == crate::Kind::Verbs { "FERRULE_VERBS_DEVICE" } else { "FI_PROVIDER" }
            );
            self.warn(Detour::NoPath, advice);
        }
        self.tell(peer, &Note::Stranded { why: why.as_bytes() });
        self.on_stranded(peer, &why);
    }

    pub(super) fn on_stranded(&mut self, peer: Peer, why: &str) {
        if self.tuning.may_use_tcp {
            self.links[peer].may_detour = true;
            self.choose_carrier(peer);
        } else {
            self.lose(
                peer,
                format!("no {} link to it works: {why}. Allow tcp in FERRULE_TRANSPORTS to go on", A::KIND),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_on_one_subnet_are_tried_first_and_other_technologies_never() {
        let port = |technology, subnet| PortInfo { technology, subnet, rate: 0 };
        let (ours, theirs) = ([port(1, 10), port(1, 20), port(2, 10)], [port(1, 20), port(1, 10)]);
        assert_eq!(candidates(&ours, &theirs), [(0, 1), (1, 0), (0, 0), (1, 1)]);
    }
}
