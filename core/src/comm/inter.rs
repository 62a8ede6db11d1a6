//! Making and merging intercommunicators, also between the processes of different jobs.

use ferrule_transports::ProcessId;

use super::Comm;
use super::construct::hashed_tag;
use crate::coll::{join_lists, split_lists};
use crate::engine::{Address, Engine, SendMode};
use crate::envelope::{Context, Envelope, Lane, Rank, Tag};
use crate::error::Result;
use crate::group::Group;
use crate::runtime::{ContextTable, OwnContext, Participants, Runtime};
use crate::session::Session;
use crate::{ensure, error};

/// How the leader of one group talks to that of the other.
#[derive(Clone)]
pub(crate) struct Bridge {
    pub(crate) to: Address,
    pub(crate) from: Envelope,
    /// The communicator that it goes through. Without one, it is on the first channel.
    pub(crate) via: Option<Comm>,
}

impl Bridge {
    /// Trades bytes for the `local` group. A group that has failed sends none, so that the other fails too.
    fn swap(&self, local: &Participants, ours: &[u8]) -> Result<Vec<u8>> {
        let runtime = self.via.as_ref().map_or(local.runtime().first_channel(), Comm::runtime);
        let check = |engine: &Engine| {
            self.via.iter().map(Comm::participants).chain([local]).try_for_each(|it| it.check_revocation(Tag(0)))?;
            engine.check_alive(self.to.peer)
        };
        let sending = runtime.send_bytes(self.to, ours, SendMode::Standard)?;
        let theirs = runtime.block_on(runtime.receive_bytes(self.from, check));
        if let Err(error) = &theirs {
            runtime.lock().abort(sending, error.clone(), local.context());
        }
        let theirs = runtime.wait(sending).and(theirs)?;
        ensure!(!theirs.is_empty(), ProcFailed, "a process of the other group has failed");
        Ok(theirs)
    }
}

/// A member of a group, as it is described to the other: its process and its context.
pub(super) const MEMBER: usize = 16;

pub(super) fn describe(process: ProcessId, context: u32) -> [u8; MEMBER] {
    (u128::from(process.job) << 64 | u128::from(process.rank) << 32 | u128::from(context)).to_le_bytes()
}

pub(super) fn recognise(member: [u8; MEMBER]) -> (ProcessId, Context) {
    let bits = u128::from_le_bytes(member);
    (ProcessId { job: (bits >> 64) as u64, rank: (bits >> 32) as u32 }, Context(bits as u32))
}

impl Comm {
    /// `MPI_Intercomm_create`. Only the `leader` needs the communicator and rank that reach the other leader.
    pub fn create_inter(&self, leader: Rank, other: Option<(&Self, Rank)>, tag: Tag) -> Result<Self> {
        ensure!(!self.is_inter(), Comm, "the local communicator is an intercommunicator");
        let tag = tag.checked()?;
        let bridge = || {
            let (comm, rank) = other.ok_or_else(|| error!(Comm, "the leader needs a peer communicator"))?;
            let to =
                comm.participants().address(comm.targets().check(rank)?, Lane::Collective, Tag(tag.0 | 3 << 30))?;
            ensure!(to.peer != self.runtime().process().me(), Rank, "the remote leader is the local leader itself");
            let from = Envelope::of(comm.context().lane(Lane::Collective), rank.0, to.envelope.raw_tag());
            Ok(Bridge { to, from, via: Some(comm.clone()) })
        };
        self.join(self.group().check(leader)?, bridge)
    }

    /// `MPI_Intercomm_create_from_groups`. Only the local leader needs the remote group and leader.
    pub fn inter_from_groups(
        runtime: &Runtime,
        (local, leader): (&Group, Rank),
        (remote, remote_leader): (&Group, Rank),
        tag: &str,
        session: Option<std::sync::Arc<Session>>,
    ) -> Result<Self> {
        runtime.await_job();
        let leader = local.check(leader)?;
        let bridge = || {
            let peer = remote.peer(remote.check(remote_leader)?);
            let (us, them) = (runtime.process().id(), runtime.lock().peers().process(peer));
            let envelope = |sender| Envelope::of(Context::RESERVED, 0, hashed_tag((tag, sender)).0);
            Ok(Bridge { to: Address { peer, envelope: envelope(us) }, from: envelope(them), via: None })
        };
        let comm = Self::from_group(runtime, local, tag, session).inspect_err(|error| {
            // The other group's leader must hear of the failure.
            if error.is_interruption() && local.rank() == Some(leader) {
                let _ = bridge()
                    .and_then(|bridge: Bridge| bridge.swap(&Participants::without_communicator(runtime, local), &[]));
            }
        })?;
        comm.join(leader, bridge)
    }

    /// Joins this communicator's group to another. The `leader` makes the bridge; if it cannot, all fail.
    ///
    /// The groups may come from different channels or jobs, so the result is on the first channel.
    pub(crate) fn join(&self, leader: Rank, bridge: impl FnOnce() -> Result<Bridge>) -> Result<Self> {
        let (runtime, first) = (self.runtime(), self.runtime().first_channel());
        let own = OwnContext::new(first);
        let call = self.call(self.next_tag())?;
        let team = call.local();
        let bridge = (self.rank() == leader).then(bridge);
        // The leader goes on after a failure in its own group, for as long as the other leader expects to hear from it.
        let swap = |ours: &[u8]| {
            let ours = if call.outcome().is_ok() { ours } else { &[] };
            let theirs = bridge.clone().map(|bridge| bridge?.swap(self.participants(), ours));
            let told = runtime.block_on(team.bcast_outcome(theirs.clone(), leader.index()));
            theirs.filter(|_| !ours.is_empty()).unwrap_or(told)
        };

        let contexts = runtime.block_on(team.allgather_words([own.get().0])).unwrap_or_default();
        let ours: Vec<_> = {
            let mut engine = first.lock();
            self.group().peers().map(|peer| engine.peers().process(peer)).collect()
        };
        let described = ours.iter().zip(&contexts).flat_map(|(&process, &[context])| describe(process, context));
        let theirs = swap(&described.collect::<Vec<_>>())?;
        let (theirs, remote_contexts): (Vec<_>, Vec<_>) = theirs.as_chunks().0.iter().copied().map(recognise).unzip();
        let remote = {
            let mut engine = first.lock();
            Group::of(theirs.iter().map(|&process| engine.peers().identify(process)), None)
        };
        let shared = remote.peers().find(|&peer| self.group().rank_of(peer).is_some());
        ensure!(shared.is_none(), Comm, "the two groups have a process in common");

        // No launcher knows the addresses of both jobs, so the processes trade them.
        if ours.iter().chain(&theirs).any(|process| process.job != ours[0].job) {
            let ours = runtime.block_on(team.allgather_lists(first.address_for_other_jobs()?.as_bytes()));
            let theirs = split_lists(&swap(&join_lists(&ours.unwrap_or_default()))?);
            let mut engine = first.lock();
            remote.peers().zip(theirs).for_each(|(peer, address)| engine.peers().set_address(peer, address.into()));
        }
        call.outcome()?;
        let local_contexts = contexts.iter().map(|&[context]| Context(context)).collect();
        let comm = Self::new(Participants::new(own, remote, Some(self.group().clone())), None, self.0.session.clone());
        Ok(comm.with_contexts(ContextTable::from_iter(remote_contexts), Some(local_contexts)))
    }

    /// `MPI_Intercomm_merge`.
    pub fn merge(&self, high: bool) -> Result<Self> {
        ensure!(self.is_inter(), Comm, "the communicator is not an intercommunicator");
        let (runtime, own) = (self.runtime(), OwnContext::new(self.runtime()));
        let (remote, local) = runtime.block_on(self.survey(self.next_tag(), [own.get().0, high.into()]))?;
        let mut halves = [(self.group(), local.unwrap_or_default()), (self.targets(), remote)];
        halves.sort_by_key(|(group, rows)| (rows[0][1], runtime.lock().peers().process(group.peer(Rank(0)))));
        let group = Group::of(halves.iter().flat_map(|(group, _)| group.peers()), Some(runtime.process().me()));
        let contexts = halves.iter().flat_map(|(_, rows)| rows).map(|row| Context(row[0])).collect();
        Ok(Self::new(Participants::new(own, group, None), None, self.0.session.clone()).with_contexts(contexts, None))
    }
}
