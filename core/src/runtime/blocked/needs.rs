//! Turns what a call waits for into terms that the program knows: ranks, tags and communicators.

use ferrule_bootstrap::report::{Communicator, Kind, Member, NearMiss, Need};
use ferrule_transports::Peer;

use crate::engine::{Address, Pending, Request};
use crate::envelope::{Context, Envelope, Lane, Source};
use crate::group::Group;
use crate::runtime::{Roster, Runtime};

/// The most operations that are reported for one call.
const MAX_NEEDS: usize = 4;

/// The most unmatched messages that are compared with a receive.
const MAX_ARRIVALS: usize = 4096;

/// What a blocking call waits for.
pub(crate) enum Awaited {
    Requests(Vec<Request>),
    /// With `--check`, a receive for a message that has left.
    Receipt(Address),
    /// A message to fit this pattern.
    Probe(Envelope),
    /// The others in a blocking collective, on the communicator with this context.
    Collective(Context),
    /// The library's own messages, or something else of its own.
    Steps,
}

impl Awaited {
    pub(super) fn needs(self, runtime: &Runtime) -> Vec<Need> {
        let Self::Requests(requests) = &self else { return self.needs_on(runtime) };
        let channels = runtime.channels_of(requests.iter().copied());
        channels.flat_map(|channel| self.needs_on(channel)).take(MAX_NEEDS).collect()
    }

    /// What it needs of one channel.
    fn needs_on(&self, runtime: &Runtime) -> Vec<Need> {
        let rosters: Vec<_> = runtime.channels().iter().flat_map(|channel| channel.0.contexts.rosters()).collect();
        let scene = Scene { runtime, comms: rosters.iter().map(|roster| &**roster).collect() };
        let in_collectives = || runtime.lock().pending(None, |context| !context.is_point_to_point(), MAX_NEEDS);
        let pending = match *self {
            Self::Receipt(Address { peer, envelope }) => {
                return Vec::from_iter(
                    scene.need(Pending::Send(peer, envelope)).map(|need| Need { kind: Kind::Receipt, ..need }),
                );
            }
            Self::Probe(pattern) => vec![Pending::Receive(pattern)],
            Self::Steps => in_collectives(),
            Self::Collective(context) => vec![Pending::Collective(context)],
            // A request that is made of others does not say which, so all are shown.
            Self::Requests(ref requests) => {
                let own = || runtime.lock().pending(Some(requests), |_| true, MAX_NEEDS);
                let all = || runtime.lock().pending(None, |_| true, MAX_NEEDS);
                let searches: [&dyn Fn() -> Vec<Pending>; 3] = [&own, &in_collectives, &all];
                searches.iter().map(|search| search()).find(|found| !found.is_empty()).unwrap_or_default()
            }
        };
        let mut needs: Vec<_> = pending.into_iter().filter_map(|pending| scene.need(pending)).collect();
        needs.dedup();
        needs
    }
}

struct Scene<'a> {
    runtime: &'a Runtime,
    comms: Vec<&'a Roster>,
}

impl Scene<'_> {
    fn need(&self, pending: Pending) -> Option<Need> {
        let (kind, envelope, comm, peer) = match pending {
            Pending::Collective(context) => return Some(self.collective(self.receiving_on(context)?)),
            Pending::Receive(pattern) => {
                let comm = self.receiving_on(pattern.context)?;
                let source = if let Source::Rank(rank) = pattern.source() { Some(rank) } else { None };
                let source = source.filter(|rank| rank.index() < comm.targets().size());
                (Kind::Receive, pattern, comm, source.map(|rank| comm.targets().peer(rank)))
            }
            Pending::Send(to, envelope) => {
                let context = Some(envelope.context.lane(Lane::PointToPoint));
                (
                    Kind::Send,
                    envelope,
                    self.comms.iter().copied().find(|comm| comm.context_of(to) == context)?,
                    Some(to),
                )
            }
        };
        if !envelope.context.is_point_to_point() {
            return Some(self.collective(comm));
        }
        Some(Need {
            kind,
            peer: peer.map(|peer| self.member(peer)),
            tag: envelope.tag().map(|tag| tag.0),
            comm: self.describe(comm),
            near_miss: if kind == Kind::Receive { self.near_miss(envelope, peer) } else { None },
        })
    }

    fn collective(&self, comm: &Roster) -> Need {
        Need { kind: Kind::Collective, peer: None, tag: None, comm: self.describe(comm), near_miss: None }
    }

    fn near_miss(&self, pattern: Envelope, source: Option<Peer>) -> Option<NearMiss> {
        let arrivals = self.runtime.channels().iter().flat_map(|channel| channel.lock().unmatched(MAX_ARRIVALS));
        let misses = arrivals.filter(|(_, message)| message.context.is_point_to_point());
        let misses = misses.filter_map(|(from, message)| {
            let same_tag = pattern.tag().is_none_or(|tag| message.tag() == Some(tag));
            match (message.context == pattern.context, source.is_none_or(|source| source == from), same_tag) {
                (true, true, false) => Some((0, from, message)),
                (false, true, true) => Some((1, from, message)),
                (true, false, true) => Some((2, from, message)),
                _ => None,
            }
        });
        Some(match misses.min_by_key(|&(unlikeliness, ..)| unlikeliness)? {
            (0, _, message) => NearMiss::Tag(message.raw_tag()),
            (1, _, message) => NearMiss::Communicator(self.describe(self.receiving_on(message.context)?)),
            (_, from, _) => NearMiss::Source(self.member(from)),
        })
    }

    fn receiving_on(&self, context: Context) -> Option<&Roster> {
        self.comms.iter().copied().find(|comm| comm.context() == context.lane(Lane::PointToPoint))
    }

    fn member(&self, peer: Peer) -> Member {
        let process = self.runtime.first_channel().lock().peers().process(peer);
        (process.job, process.rank)
    }

    fn describe(&self, comm: &Roster) -> Communicator {
        let peers = [comm.group()].into_iter().chain(comm.is_inter().then(|| comm.targets())).flat_map(Group::peers);
        let mut members: Vec<_> = peers.map(|peer| (self.member(peer), peer)).collect();
        members.sort_unstable_by_key(|&(member, _)| member);
        let runs = members.chunk_by(|((job, rank), _), (next, _)| (*job, rank + 1) == *next);
        let (least, peer) = members[0];
        Communicator {
            id: (least, comm.context_of(peer).map_or(0, |context| context.0)),
            name: comm.label(),
            members: runs.map(|run| (run[0].0, run.len() as u32)).collect(),
        }
    }
}
