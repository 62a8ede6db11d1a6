//! Collective operations.
//!
//! Each algorithm is written once, as an `async` method of a [`Team`]. It waits for a step in a node's [`segment`] as
//! it does for a message, so blocking, nonblocking and persistent calls share it. [`select`] chooses among the
//! algorithms. This file gives each call its tag, its team and its segment.
//!
//! Each collective's file states what its algorithms cost for p ranks and n bytes. There α is the latency of a message,
//! β the time to move a byte, and γ the time to combine one. A [`hierarchy`] has N nodes, each with k leaders.

mod allgather;
mod allreduce;
mod alltoall;
mod ascent;
mod barrier;
mod bcast;
mod binomial;
mod compare;
mod describe;
mod gateways;
mod gather;
mod hierarchy;
mod inter;
mod mirrors;
mod neighbor;
mod padded;
mod pieces;
mod queue;
mod reduce;
mod reduce_scatter;
mod scan;
mod seal;
mod segment;
mod select;
mod team;
mod tree;
mod values;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ferrule_transports::Span;

pub use self::describe::{Blocks, Collective, Reduction, Root};
use self::hierarchy::Hierarchy;
pub use self::neighbor::Neighbors;
use self::queue::{Queue, Ticket};
use self::segment::{Form, LazySegment, Segment};
use self::select::{Operation, Shape, select};
pub(crate) use self::team::{Call, Team};
pub(crate) use self::values::{join_lists, split_lists};
use crate::boxed::boxed;
use crate::engine::Attendance;
use crate::envelope::Tag;
use crate::error::Result;
use crate::op::Kernel;
use crate::runtime::{Awaited, Participants};
use crate::settings::Algorithm;

/// Keeps a persistent collective's tag, which it uses for life, apart from those of later calls.
const PERSISTENT: u32 = 1 << 30;

/// What a communicator remembers between collectives. The program orders these, so the counters need no lock.
///
/// Blocking and nonblocking calls are two sequences, each with its own tags and its own segment. Programs such as
/// mpi4py let ranks start a nonblocking call on either side of a blocking one, which the standard forbids but other
/// libraries bear.
pub(crate) struct Collectives {
    /// Counts nonblocking and persistent calls, and the library's own. They have the even tags.
    calls: AtomicU32,
    /// Counts the blocking calls that may send messages. They have the odd tags.
    blocking_calls: AtomicU32,
    /// This rank was the root of the last broadcast or scatter, and there has been no barrier since.
    is_source: AtomicBool,
    hierarchy: OnceLock<Hierarchy>,
    neighbors: Option<Neighbors>,
    blocking_segment: LazySegment,
    nonblocking_segment: LazySegment,
    queue: Queue,
}

/// A nonblocking call's place among the others.
pub(crate) struct Started {
    tag: Tag,
    /// Its turn in the segment, if it may use that.
    ticket: Option<Ticket>,
}

/// What a persistent collective keeps between its rounds. Ranks may start several in different orders, so each has a
/// segment of its own.
pub(crate) struct Rounds {
    tag: Tag,
    segment: LazySegment,
}

#[inline(always)]
fn count(counter: &AtomicU32) -> u32 {
    let count = counter.load(Relaxed);
    counter.store(count.wrapping_add(1), Relaxed);
    count
}

impl Collectives {
    /// The state of a new communicator, which has `neighbors` if it has a topology.
    pub(crate) fn new(neighbors: Option<Neighbors>) -> Self {
        Self {
            calls: 0.into(),
            blocking_calls: 0.into(),
            is_source: false.into(),
            hierarchy: OnceLock::new(),
            neighbors,
            blocking_segment: LazySegment::new(Form::Blocking),
            nonblocking_segment: LazySegment::new(Form::Nonblocking),
            queue: Queue::default(),
        }
    }

    pub(crate) fn neighbors(&self) -> Option<&Neighbors> {
        self.neighbors.as_ref()
    }

    pub(crate) fn hierarchy(&self, comm: &Participants) -> &Hierarchy {
        self.hierarchy.get_or_init(|| Hierarchy::new(comm))
    }

    /// Saves a duplicate from finding out again where the ranks are.
    pub(crate) fn share_hierarchy_with(&self, comm: &Participants, duplicate: &Self) {
        duplicate.hierarchy.get_or_init(|| self.hierarchy(comm).clone());
    }

    /// This rank's part in the call that has this `tag`.
    #[inline(always)]
    pub(crate) fn call<'a>(&'a self, comm: &'a Participants, tag: Tag) -> Result<Call<'a>> {
        Call::new(comm, self.hierarchy(comm), tag)
    }

    /// All ranks make the same calls in the same order, so a count names one.
    pub(crate) fn next_tag(&self) -> Tag {
        Tag(count(&self.calls) << 1 & Tag::MAX.0)
    }

    /// A blocking call, with arguments that have been checked.
    ///
    /// Its first step serves a communicator of one node whose segment is open. That needs no tag and no team.
    #[inline(always)]
    pub(crate) fn run(&self, comm: &Participants, collective: &Collective<'_>) -> Result<()> {
        self.note_source(comm, collective);
        let Some(segment) = self.blocking_segment.whole(comm) else {
            return self.run_with_team(comm, collective, true);
        };
        let outcome = match collective {
            _ if !segment.is_chosen_for(collective) => None,
            Collective::Barrier => {
                self.arrive_last_if_source(comm, segment);
                Some(segment.block_on(comm, segment.barrier()))
            }
            Collective::Bcast { buffer, root } => segment.block_on(comm, segment.bcast(buffer, root.index()))?,
            _ => Self::run_in_segment(comm, segment, collective)?,
        };
        outcome.unwrap_or_else(|| self.run_with_team(comm, collective, false))
    }

    #[inline(always)]
    fn note_source(&self, comm: &Participants, collective: &Collective<'_>) {
        if let Collective::Bcast { root, .. } | Collective::Scatter { root, .. } = collective {
            self.is_source.store(*root == Root::Rank(comm.rank()), Relaxed);
        }
    }

    /// On a shared core, the last rank to arrive at a barrier is the first to leave it. That had better be the one that
    /// the others may soon wait for again, so that they find its data at their next turn.
    #[inline(always)]
    fn arrive_last_if_source(&self, comm: &Participants, segment: &Segment) {
        if comm.runtime().is_oversubscribed() && self.is_source.load(Relaxed) {
            self.is_source.store(false, Relaxed);
            segment.let_others_arrive();
        }
    }

    #[inline(never)]
    fn run_in_segment(
        comm: &Participants,
        segment: &Segment,
        collective: &Collective<'_>,
    ) -> Result<Option<Result<()>>> {
        segment.block_on(comm, segment.perform(collective))
    }

    /// The same first step for a short allreduce of contiguous elements, with no error to report.
    ///
    /// The `kernel` is for such elements, and the two spans have one length. They may be the same.
    #[inline(always)]
    pub(crate) fn try_allreduce(&self, comm: &Participants, kernel: Kernel, mine: Span, out: Span) -> Option<()> {
        let segment = self.blocking_segment.whole(comm).filter(|segment| segment.takes_one_step(mine.len()))?;
        segment.is_chosen(Operation::Allreduce, || mine.len()).then_some(())?;
        let steps = segment.reduce_in_one_step(kernel, mine, Some(out));
        // If the ranks disagree, the general call takes the same step again, and reports it. It reports a loss too.
        let outcome = segment.block_on(comm, steps).ok()?;
        outcome.map(|()| segment.tally_for_all(mine.len())).inspect_err(|_| segment.take_back()).ok()
    }

    /// Parts of it may go through the segment, unless that has been tried.
    #[inline(never)]
    fn run_with_team(&self, comm: &Participants, collective: &Collective<'_>, tries_segment: bool) -> Result<()> {
        let runtime = comm.runtime();
        // With `--check` all calls are one sequence, so that a blocking call is compared with a nonblocking one.
        let own_tag = Tag(count(&self.blocking_calls) << 1 & Tag::MAX.0 | 1);
        let call = &mut self.call(comm, if runtime.settings().check { self.next_tag() } else { own_tag })?;
        call.set_blocking();
        let awaited = || Awaited::Collective(comm.context());
        // These two need nothing else of `perform`, whose large state costs a tenth of the call on a shared core.
        match collective {
            _ if comm.is_inter() || runtime.settings().check || call.is_broken() => {}
            Collective::Gather { send, recv, root } => {
                let steps = call.local().gather(send.as_ref(), recv, root.index());
                return runtime.block_on_for(awaited, steps).and_then(|()| call.outcome());
            }
            Collective::Scatter { send, recv, root } => {
                let steps = call.local().scatter(send, recv.as_ref(), root.index());
                return runtime.block_on_for(awaited, steps).and_then(|()| call.outcome());
            }
            _ => {}
        }
        let segment = (tries_segment && self.may_use_segment(comm, collective)).then_some(&self.blocking_segment);
        runtime.block_on_for(awaited, self.perform(comm, call, collective, segment))
    }

    /// Gives a nonblocking call its place. It must then be [performed](Collectives::perform_started).
    #[inline]
    pub(crate) fn start(&self, comm: &Participants, collective: &Collective<'_>) -> Result<Started> {
        self.note_source(comm, collective);
        let takes_turn = match self.nonblocking_segment.whole(comm) {
            Some(segment) => segment.is_chosen_for(collective),
            None => self.may_use_segment(comm, collective),
        };
        let ticket = takes_turn.then(|| self.queue.take_ticket(&mut comm.runtime().lock())).transpose()?;
        Ok(Started { tag: self.next_tag(), ticket })
    }

    /// Who advances a nonblocking or persistent call while the program computes.
    #[inline]
    pub(crate) fn attendance(&self, comm: &Participants, collective: &Collective<'_>) -> Attendance {
        let settings = comm.runtime().settings();
        // A short call within a node needs little more of a rank once it has started.
        let is_slight = || {
            self.hierarchy(comm).is_one_node()
                && !comm.is_inter()
                && collective.bytes(comm.rank().index()) < settings.background_from
        };
        if collective.has_user_op() || settings.check {
            Attendance::None
        } else if is_slight() {
            Attendance::Eventual
        } else {
            Attendance::Prompt
        }
    }

    /// It has the same first step as a blocking call. The rest is boxed, so that the task of that step stays small.
    pub(crate) async fn perform_started(
        &self,
        comm: &Participants,
        Started { tag, ticket }: Started,
        collective: &Collective<'_>,
    ) -> Result<()> {
        let with_team =
            |segment| boxed!(async move { self.perform(comm, &mut self.call(comm, tag)?, collective, segment).await });
        let Some(Ticket { turn }) = ticket else { return with_team(None).await };
        if let Some(turn) = turn {
            let _ = comm.runtime().completion(turn).await;
        }
        let outcome = match self.nonblocking_segment.whole(comm) {
            Some(segment) => segment.perform_while_whole(comm, collective).await,
            None => Some(with_team(Some(&self.nonblocking_segment)).await),
        };
        self.queue.end_turn(&mut comm.runtime().lock());
        match outcome {
            Some(outcome) => outcome,
            None => with_team(None).await,
        }
    }

    /// The state of a new persistent collective.
    pub(crate) fn init(&self) -> Rounds {
        Rounds { tag: Tag(self.next_tag().0 | PERSISTENT), segment: LazySegment::new(Form::Persistent) }
    }

    pub(crate) async fn perform_round(
        &self,
        comm: &Participants,
        rounds: &Rounds,
        collective: &Collective<'_>,
    ) -> Result<()> {
        let segment = match rounds.segment.whole(comm) {
            Some(segment) => {
                if segment.is_chosen_for(collective)
                    && let Some(outcome) = segment.perform_while_whole(comm, collective).await
                {
                    return outcome;
                }
                None
            }
            None => self.may_use_segment(comm, collective).then_some(&rounds.segment),
        };
        boxed!(async move { self.perform(comm, &mut self.call(comm, rounds.tag)?, collective, segment).await }).await
    }

    /// The barrier of finalize, or of freeing a window. No other barrier matches it, so a rank with one too many is seen
    /// to be stuck there.
    pub(crate) fn last_barrier(&self, comm: &Participants) -> Result<()> {
        let (runtime, call) = (comm.runtime(), &mut self.call(comm, Tag::LAST)?);
        // Within a node, the rings to the first rank have served to open a segment, and any others cost new pages.
        if self.hierarchy(comm).is_one_node() && Segment::is_possible(runtime.process(), comm.group().size()) {
            return runtime.block_on(call.local().ask_first_rank([0], |_| [0])).map(drop);
        }
        runtime.block_on(self.perform(comm, call, &Collective::Barrier, None))
    }

    /// Whether a call would use a segment of this node's ranks, if they can get one. They all find the same.
    fn may_use_segment(&self, comm: &Participants, collective: &Collective<'_>) -> bool {
        let Some(operation) = collective.in_segment().filter(|_| !comm.is_inter()) else { return false };
        let (process, hierarchy) = (comm.runtime().process(), self.hierarchy(comm));
        // Across nodes, a short reduce-scatter is an allreduce. No level of a scan or an all-to-all has a segment.
        let (operation, has_levels) = match operation {
            _ if !hierarchy.has_levels() => (operation, false),
            Operation::ReduceScatter => (Operation::Allreduce, true),
            _ => (operation, !matches!(operation, Operation::Scan | Operation::Alltoall)),
        };
        let shape =
            Shape { ranks: comm.group().size(), has_segment: hierarchy.is_one_node(), has_levels, ..Shape::default() };
        Segment::is_possible(process, hierarchy.node_size())
            && matches!(select(operation, shape, process.settings()), Algorithm::Segment | Algorithm::Hierarchical)
    }

    async fn perform(
        &self,
        comm: &Participants,
        call: &mut Call<'_>,
        collective: &Collective<'_>,
        segment: Option<&LazySegment>,
    ) -> Result<()> {
        call.outcome()?;
        call.set_exact(collective.is_reduction());
        let mut team = call.local();
        if !comm.is_inter() {
            if comm.runtime().settings().check {
                boxed!(team.compare(collective)).await?;
            }
            if let Some(segment) = segment {
                team.node_segment = segment.get_or_open(call, team.hierarchy()).await?;
            }
            if let Some(segment) = team.node_segment.take_if(|segment| segment.size() == team.size)
                && segment.is_chosen_for(collective)
                && let Some(outcome) = boxed!(segment.perform_while_whole(comm, collective)).await
            {
                return outcome;
            }
        }
        match collective.elementwise() {
            Some(reduction) if !reduction.is_plain() => {
                boxed!(self.perform_in_pieces(comm, team, collective, reduction)).await?;
            }
            _ => self.perform_whole(comm, team, collective).await?,
        }
        call.outcome()
    }

    async fn perform_in_pieces(
        &self,
        comm: &Participants,
        mut team: Team<'_>,
        collective: &Collective<'_>,
        reduction: &Reduction<'_>,
    ) -> Result<()> {
        let has_result = team.rank > 0 || !matches!(collective, Collective::Exscan(_));
        for piece in reduction.pieces() {
            // Ranks that disagree on the count may have no more pieces, and so would never come to the segment.
            team.node_segment = team.node_segment.filter(|_| !team.call.has_given_up());
            let mirrors = piece.mirrors()?;
            self.perform_whole(comm, team, &collective.on(mirrors.operands())).await?;
            if has_result && team.call.outcome().is_ok() {
                mirrors.store();
            }
        }
        Ok(())
    }

    #[inline(always)]
    #[expect(clippy::manual_async_fn, reason = "only an `async` block can ask for its state machine to be inlined")]
    fn perform_whole(
        &self,
        comm: &Participants,
        team: Team<'_>,
        collective: &Collective<'_>,
    ) -> impl Future<Output = Result<()>> {
        #[inline(always)]
        async move {
            if comm.is_inter() {
                return boxed!(team.call.perform_inter(collective)).await;
            }
            let neighbors = || self.neighbors().expect("the topology was checked");
            match collective {
                Collective::Barrier => team.barrier().await,
                Collective::Bcast { buffer, root } => team.bcast(buffer, root.index()).await?,
                Collective::Reduce(reduction, root) => team.reduce(reduction, root.index()).await?,
                Collective::Allreduce(reduction) => team.allreduce(reduction).await?,
                Collective::Gather { send, recv, root } => team.gather(send.as_ref(), recv, root.index()).await?,
                Collective::Scatter { send, recv, root } => team.scatter(send, recv.as_ref(), root.index()).await?,
                Collective::Allgather { send, recv } => team.allgather(send.as_ref(), recv).await?,
                Collective::Alltoall { send, recv } => team.alltoall(send.as_ref(), recv).await?,
                Collective::ReduceScatter(reduction, counts) => team.reduce_scatter(reduction, counts).await?,
                Collective::Scan(reduction) => team.scan(reduction, true).await?,
                Collective::Exscan(reduction) => team.scan(reduction, false).await?,
                Collective::NeighborAllgather { send, recv } => {
                    team.exchange_with(neighbors(), |_| send.clone(), recv).await
                }
                Collective::NeighborAlltoall { send, recv } => {
                    team.exchange_with(neighbors(), |at| send.get(at), recv).await
                }
            }
            Ok(())
        }
    }
}
