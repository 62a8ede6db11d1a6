//! Making communicators from others, and from groups.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Comm, Topology};
use crate::coll::{Call, Team};
use crate::engine::{Attendance, Request};
use crate::envelope::{Context, Rank, Tag};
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

/// Whether all ranks have picked the `own` context on a `channel`. If not, they pick their next from after the highest.
async fn is_common(team: Team<'_>, channel: &Runtime, own: Context) -> Result<bool> {
    let picked = team.extremes(own.0.into()).await?;
    channel.catch_up_with(Context(*picked.end() as u32));
    Ok(picked.start() == picked.end())
}

/// Everyone's contexts. Only if they differ does that take a table.
async fn contexts_of(team: Team<'_>, channel: &Runtime, own: Context) -> Result<ContextTable> {
    if is_common(team, channel, own).await? {
        return Ok(ContextTable::Uniform(own));
    }
    team.allgather_words([own.0]).await.map(|rows| table(&rows))
}

/// The caller's context for a new communicator on a `channel`, and everyone's. Ranks that have made different numbers of
/// communicators pick a second time, and then the same unless other threads pick too.
async fn pick_contexts(team: Team<'_>, channel: &Runtime) -> Result<(OwnContext, ContextTable)> {
    let first = OwnContext::new(channel);
    if is_common(team, channel, first.get()).await? {
        let contexts = ContextTable::Uniform(first.get());
        return Ok((first, contexts));
    }
    let second = OwnContext::new(channel);
    contexts_of(team, channel, second.get()).await.map(|contexts| (second, contexts))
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

    fn twin(&self, own: OwnContext, topology: Option<Arc<Topology>>) -> Self {
        let local = self.is_inter().then(|| self.group().clone());
        let twin = Self::new(Participants::new(own, self.targets().clone(), local), topology, self.0.session.clone());
        self.0.collectives.share_hierarchy_with(self.participants(), &twin.0.collectives);
        twin
    }

    async fn complete_twin(&self, tag: Tag, twin: &Self) -> Result<Status> {
        let call = self.call(tag)?;
        if self.is_inter() {
            let local = call.local().allgather_words([twin.context().0]).await?;
            twin.participants().set_contexts(table(&call.swap_words(&local).await?), Some(table(&local)));
        } else {
            twin.participants().set_contexts(contexts_of(call.local(), twin.runtime(), twin.context()).await?, None);
        }
        Ok(Status::EMPTY)
    }

    /// The channel of the program's next duplicate. All ranks make those in the same order, and so deal them alike.
    /// Only the first channel knows the processes of other jobs.
    fn deal_channel(&self) -> &Runtime {
        let may_move = self.runtime().channels().len() > 1 && !self.is_inter() && self.is_within_job();
        self.runtime().channel_after(if may_move { self.0.duplicates.fetch_add(1, Relaxed) + 1 } else { 0 })
    }

    /// A communicator with the same groups and topology, and default hints.
    pub fn dup(&self) -> Result<Self> {
        self.dup_on(self.deal_channel(), self.0.topology.clone())
    }

    /// A duplicate on the same channel, with another `topology`.
    pub(crate) fn dup_with(&self, topology: Option<Arc<Topology>>) -> Result<Self> {
        self.dup_on(self.runtime(), topology)
    }

    fn dup_on(&self, channel: &Runtime, topology: Option<Arc<Topology>>) -> Result<Self> {
        let (runtime, tag) = (self.runtime(), self.next_tag());
        if self.is_inter() {
            let twin = self.twin(OwnContext::new(channel), topology);
            return runtime.block_on(self.complete_twin(tag, &twin)).map(|_| twin);
        }
        let (own, contexts) = runtime.block_on(pick_contexts(self.call(tag)?.local(), channel))?;
        Ok(self.twin(own, topology).with_contexts(contexts, None))
    }

    /// Starts a [`Comm::dup`]. The new communicator can be used once the request is complete.
    pub fn idup(&self) -> Result<(Self, Request)> {
        let twin = self.twin(OwnContext::new(self.deal_channel()), self.0.topology.clone());
        let (comm, tag) = (self.clone(), self.next_tag());
        Ok((
            twin.clone(),
            self.runtime()
                .spawn(self.context(), Attendance::Eventual, async move { comm.complete_twin(tag, &twin).await })?,
        ))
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
        let (ranks, tag) = (self.ranks_of(group)?, tag.checked()?);
        let Some(rank) = group.rank() else { return Ok(None) };
        // A call that has failed may leave messages behind, which one among other ranks must not take for its own.
        let call = Call::among(self.participants(), group, Tag(hashed_tag((tag, &ranks)).0 >> 1 | NAMED))?;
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
        let participants = Participants::without_communicator(runtime, group);
        let call = Call::among(&participants, group, hashed_tag((tag, processes)))?;
        Self::from_team(runtime, call.local(), group, session)
    }

    fn from_team(runtime: &Runtime, team: Team<'_>, group: &Group, session: Option<Arc<Session>>) -> Result<Self> {
        let (own, contexts) = runtime.block_on(pick_contexts(team, runtime))?;
        Ok(Self::new(Participants::new(own, group.clone(), None), None, session).with_contexts(contexts, None))
    }
}

/// A tag for processes that have only `name` in common.
pub(crate) fn hashed_tag(name: impl std::hash::Hash) -> Tag {
    Tag(BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as u32 >> 1)
}
