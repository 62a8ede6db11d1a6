//! What the engine tells reports: what it waits for, what is left over, and what each transport has carried.

use ferrule_transports::{Kind, Peer, Route};

use super::operation::{Operation, Receive, Send, Stage};
use super::requests::{Request, Slot};
use super::{Engine, Protocol};
use crate::envelope::{Context, Envelope};

/// An operation that waits for a peer to act.
pub(crate) enum Pending {
    Receive(Envelope),
    /// With the envelope as the receiver knows it.
    Send(Peer, Envelope),
    /// A nonblocking collective, on this lane of its communicator.
    Collective(Context),
}

impl Pending {
    fn of(operation: &Operation) -> Option<Self> {
        match *operation {
            Operation::Posted { pattern, .. } => Some(Self::Receive(pattern)),
            Operation::Send(Send { peer, stage, .. }) => Some(Self::Send(peer, stage.envelope()?)),
            Operation::Counted { context, .. } if !context.is_point_to_point() => Some(Self::Collective(context)),
            _ => None,
        }
    }

    fn context(&self) -> Context {
        match *self {
            Self::Receive(envelope) | Self::Send(_, envelope) => envelope.context,
            Self::Collective(context) => context,
        }
    }
}

/// This process's part in what is under way. The counts are those of `ferrule_bootstrap::report::Report`.
#[derive(Default)]
pub(crate) struct Transit {
    pub(crate) is_moving: bool,
    pub(crate) messages: i64,
    pub(crate) unanswered: i64,
    pub(crate) epoch: u64,
}

impl Transit {
    /// What two channels have together.
    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            is_moving: self.is_moving || other.is_moving,
            messages: self.messages + other.messages,
            unanswered: self.unanswered + other.unanswered,
            epoch: self.epoch + other.epoch,
        }
    }
}

/// What this process has sent by one transport of one channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The number of the channel.
    pub channel: usize,
    /// The transport.
    pub transport: Kind,
    /// Messages sent, those of collectives included.
    pub messages: u64,
    /// Their bytes of data.
    pub bytes: u64,
    /// Further counts, by name.
    pub counters: Vec<(&'static str, u64)>,
}

impl Engine {
    /// The first few of `requests`, or of all, that are pending on a `wanted` context.
    pub(crate) fn pending(
        &self,
        requests: Option<&[Request]>,
        wanted: impl Fn(Context) -> bool,
        limit: usize,
    ) -> Vec<Pending> {
        let all = self.protocol.requests.slots();
        let chosen = requests.into_iter().flatten().filter_map(|&request| {
            all.get(self.protocol.requests.index_of(request) as usize).filter(|slot| slot.id() == request)
        });
        let slots = chosen.chain(all.iter().filter(|_| requests.is_none()));
        let pending = slots.filter_map(|slot| Pending::of(&slot.operation));
        pending.filter(|pending| wanted(pending.context())).take(limit).collect()
    }

    /// What a request waits for a peer to do.
    pub(crate) fn pending_of(&mut self, request: Request) -> Option<Pending> {
        Pending::of(&self.protocol.requests.get(request)?.operation)
    }

    /// The requests that wait for a peer.
    pub(crate) fn all_pending(&self) -> Vec<Request> {
        let slots = self.protocol.requests.slots().iter();
        slots.filter(|slot| Pending::of(&slot.operation).is_some()).map(Slot::id).collect()
    }

    /// Some of the messages that no receive has taken, with their senders.
    pub(crate) fn unmatched(&self, limit: usize) -> Vec<(Peer, Envelope)> {
        self.protocol.unexpected.iter().map(|message| (message.from, message.envelope)).take(limit).collect()
    }

    /// How many requests the program has neither completed nor freed.
    pub(crate) fn requests_left(&self) -> usize {
        let is_left = |slot: &&Slot| !slot.is_detached && !matches!(slot.operation, Operation::Free);
        self.protocol.requests.slots().iter().filter(is_left).count()
    }

    /// Whether a process of another job, which no barrier of this one covers, still needs something sent.
    pub(crate) fn owes_other_jobs(&self) -> bool {
        let Protocol { peers, backlog, requests, .. } = &self.protocol;
        let detached = requests.slots().iter().filter(|slot| slot.is_detached);
        let awaited = detached.filter_map(|slot| match Pending::of(&slot.operation)? {
            Pending::Send(peer, _) => Some(peer),
            _ => None,
        });
        backlog.iter().copied().chain(awaited).any(|peer| peers.is_dynamic(peer) && peers.loss(peer).is_none())
    }

    /// Whether anything that is no message, such as a notice, has yet to leave.
    pub(crate) fn owes_answers(&self) -> bool {
        let is_answer = |slot: &Slot| matches!(slot.operation, Operation::Send(Send { stage: Stage::Internal, .. }));
        self.protocol.requests.slots().iter().any(is_answer)
    }

    pub(crate) fn transit(&self) -> Transit {
        let Protocol { peers, requests, unexpected, backlog, next_look, epoch, .. } = &self.protocol;
        let operations = || requests.slots().iter().map(|slot| &slot.operation);
        let awaits_answer = |operation: &&Operation| matches!(operation, Operation::Send(Send { peer, stage: Stage::Announced { .. }, .. }) if !peers.is_dynamic(*peer));
        let counts = |peer| !peers.is_dynamic(peer) && !peers[peer].fate.is_gone();
        let held = unexpected.iter().filter(|message| message.send.is_some() && counts(message.from));
        let in_job = peers.iter().filter(|&(peer, _)| counts(peer));
        Transit {
            is_moving: !backlog.is_empty()
                || next_look.is_some()
                || operations().any(|it| matches!(it, Operation::Receive(Receive { envelope: Some(_), .. }))),
            messages: in_job.map(|(_, state)| state.messages_sent as i64 - state.messages_received as i64).sum(),
            unanswered: operations().filter(awaits_answer).count() as i64 - held.count() as i64,
            epoch: *epoch,
        }
    }

    /// One entry for each open transport but that of a process to itself.
    pub(crate) fn traffic(&mut self) -> Vec<Traffic> {
        self.transports.routes().map(|route| self.traffic_on(route)).collect()
    }

    fn traffic_on(&mut self, route: Route) -> Traffic {
        let peers = || self.protocol.peers.iter().map(|(_, state)| state).filter(|state| state.route == Some(route));
        let mut counters = self.transports.counters(route);
        if self.transports.remote_memory(route).is_some() {
            counters.extend(self.protocol.registry.counters());
        }
        Traffic {
            channel: self.protocol.process.channel().number(),
            transport: self.transports.kind(route),
            messages: peers().map(|state| state.messages_sent).sum(),
            bytes: peers().map(|state| state.bytes_sent).sum(),
            counters,
        }
    }

    /// Adds to what `--profile` shows as sent to a `peer`, or takes from it.
    #[cold]
    pub(crate) fn tally(&mut self, peer: Peer, messages: i64, bytes: i64) {
        let tally = self.tallies.entry(peer).or_default();
        *tally = [tally[0] + messages, tally[1] + bytes];
    }

    /// For each peer that has been sent anything: by which transport, and how many messages and bytes.
    pub(crate) fn flows(&mut self) -> Vec<(Kind, Peer, u64, u64)> {
        let mut flows = self.tallies.clone();
        for (peer, state) in self.protocol.peers.iter().filter(|(_, state)| state.messages_sent > 0) {
            let [messages, bytes] = flows.entry(peer).or_default();
            (*messages, *bytes) = (*messages + state.messages_sent as i64, *bytes + state.bytes_sent as i64);
        }
        let flow = |(peer, [messages, bytes]): (Peer, [i64; 2])| {
            let route = self.route(peer);
            (self.transports.kind(route), peer, messages as u64, bytes as u64)
        };
        flows.into_iter().filter(|(_, [messages, _])| *messages > 0).map(flow).collect()
    }
}
