//! Making communicators from others, and from groups.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::{Comm, Topology};
use crate::coll::{Call, Team};
use crate::engine::Request;
use crate::envelope::{Context, Lane, Rank, Tag};
use crate::error::Result;
use crate::group::Group;
use crate::runtime::{ContextTable, OwnContext, Participants, Runtime};
use crate::session::Session;
use crate::status::Status;
use crate::{ensure, error};

/// Marks tags that stem from the program's, on lanes where the others count collectives.
const NAMED: u32 = 1 << 31;
const NO_COLOR: u32 = u32::MAX;

fn table<const N: usize>(rows: &[[u32; N]]) -> ContextTable {
    rows.iter().map(|row| Context(row[0])).collect()
}

impl Comm {
    /// Everyone's `words`: those of the targets, and those of the local group if that is another.
    pub(super) async fn survey<const N: usize>(
        &self,
        tag: Tag,
        words: [u32; N],
    ) -> Result<(Vec<[u32; N]>, Option<Vec<[u32; N]>>)> {
        let call = self.call(tag)?;
        let local = call.local().allgather_words(words).await?;
        if !self.is_inter() {
            return Ok((local, None));
        }
        Ok((call.swap_words(&local).await?, Some(local)))
    }

    fn twin(&self, topology: Option<Arc<Topology>>) -> Self {
        let (own, local) = (OwnContext::new(self.runtime()), self.is_inter().then(|| self.group().clone()));
        Self::new(Participants::new(own, self.targets().clone(), local), topology, self.0.session.clone())
    }

    async fn complete_twin(&self, tag: Tag, twin: &Self) -> Result<Status> {
        let (targets, local) = self.survey(tag, [twin.context().0]).await?;
        twin.participants().set_contexts(table(&targets), local.as_deref().map(table));
        Ok(Status::EMPTY)
    }

    /// A communicator with the same groups and topology, and default hints.
    pub fn dup(&self) -> Result<Self> {
        self.dup_with(self.0.topology.clone())
    }

    pub(crate) fn dup_with(&self, topology: Option<Arc<Topology>>) -> Result<Self> {
        let twin = self.twin(topology);
        self.runtime().block_on(self.complete_twin(self.next_tag(), &twin))?;
        Ok(twin)
    }

    /// Starts a [`Comm::dup`]. The new communicator can be used once the request is complete.
    pub fn idup(&self) -> Result<(Self, Request)> {
        let (comm, twin, tag) = (self.clone(), self.twin(self.0.topology.clone()), self.next_tag());
        Ok((twin.clone(), self.runtime().spawn(self.context(), async move { comm.complete_twin(tag, &twin).await })?))
    }

    /// One communicator for each `color` up to 2^31, ordered by `key` and then by rank.
    pub fn split(&self, color: Option<u32>, key: i32) -> Result<Option<Self>> {
        self.split_with(color, key, None)
    }

    pub(crate) fn split_with(
        &self,
        color: Option<u32>,
        key: i32,
        topology: Option<Arc<Topology>>,
    ) -> Result<Option<Self>> {
        let own = OwnContext::new(self.runtime());
        let words = [own.get().0, color.unwrap_or(NO_COLOR), key as u32];
        let (targets, local) = self.runtime().block_on(self.survey(self.next_tag(), words))?;
        let Some(color) = color else { return Ok(None) };
        let part = |group: &Group, rows: &[[u32; 3]]| {
            let mut members: Vec<_> = group.peers().zip(rows).filter(|(_, row)| row[1] == color).collect();
            members.sort_by_key(|(_, row)| row[2] as i32);
            let contexts: ContextTable = members.iter().map(|(_, row)| Context(row[0])).collect();
            (Group::of(members.iter().map(|&(peer, _)| peer), Some(self.runtime().process().me())), contexts)
        };
        let (targets, contexts) = part(self.targets(), &targets);
        let (local, local_contexts) = local.map(|rows| part(self.group(), &rows)).unzip();
        Ok((targets.size() > 0).then(|| {
            let participants = Participants::new(own, targets, local);
            Self::new(participants, topology, self.0.session.clone()).with_contexts(contexts, local_contexts)
        }))
    }

    /// One communicator for each set of processes that can share memory.
    pub fn split_by_node(&self, take_part: bool, key: i32) -> Result<Option<Self>> {
        let process = self.runtime().process();
        // Only a process's own job is known to it by node. An intercommunicator's groups must agree on the colour.
        let node = process.node_of(process.me());
        let first_here = || self.group().peers().position(|peer| process.node_of(peer) == node);
        let color = if self.is_inter() { Some(node as usize) } else { first_here() };
        self.split(color.filter(|_| take_part).map(|color| color as u32), key)
    }

    /// The ranks here of the members of `group`.
    pub(crate) fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let ranks: Option<Vec<_>> = group.peers().map(|peer| self.group().rank_of(peer)).collect();
        ranks.ok_or_else(|| error!(Group, "the group has processes that are not in the communicator"))
    }

    /// `MPI_Comm_create`: a communicator for each of the disjoint groups that the ranks give.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let ranks = self.ranks_of(group)?;
        let color = group.rank().map(|_| if self.is_inter() { 0 } else { ranks[0].0 });
        self.split(color, group.rank().map_or(0, |rank| rank.0 as i32))
    }

    /// Like [`Comm::create`], but only the members of `group` take part.
    pub fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        ensure!(!self.is_inter(), Comm, "the communicator is an intercommunicator");
        let (ranks, tag) = (self.ranks_of(group)?, Tag(tag.checked()?.0 | NAMED));
        let Some(rank) = group.rank() else { return Ok(None) };
        let call = self.call(tag)?;
        Self::from_team(self.runtime(), call.local().subset(&ranks, rank.index()), group, self.0.session.clone())
            .map(Some)
    }

    /// `MPI_Comm_create_from_group`, for a `group` that this process is in.
    pub fn from_group(runtime: &Runtime, group: &Group, tag: &str, session: Option<Arc<Session>>) -> Result<Self> {
        ensure!(group.rank().is_some(), Group, "the calling process is not in the group");
        if group.size() > 1 {
            runtime.await_job();
        }
        let processes: Vec<_> = {
            let mut engine = runtime.lock();
            group.peers().map(|peer| engine.peers().process(peer)).collect()
        };
        let contexts = ContextTable::Uniform(Context::RESERVED);
        let call =
            Call::among(runtime, group, &contexts, Context::RESERVED.lane(Lane::Local), hashed_tag((tag, processes)));
        Self::from_team(runtime, call.local(), group, session)
    }

    fn from_team(runtime: &Runtime, team: Team<'_>, group: &Group, session: Option<Arc<Session>>) -> Result<Self> {
        let own = OwnContext::new(runtime);
        let contexts = runtime.block_on(team.allgather_words([own.get().0]))?;
        Ok(Self::new(Participants::new(own, group.clone(), None), None, session).with_contexts(table(&contexts), None))
    }
}

/// A tag for processes that have only `name` in common.
pub(crate) fn hashed_tag(name: impl std::hash::Hash) -> Tag {
    Tag(BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as u32 >> 1)
}
