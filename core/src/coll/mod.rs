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
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferrule_transports::Span;

pub use self::describe::{Blocks, Collective, Reduction, Root};
use self::hierarchy::Hierarchy;
pub use self::neighbor::Neighbors;
use self::queue::{Queue, Ticket};
use self::segment::{Form, LazySegment, Segment};
use self::select::{Operation, Shape, select};
pub(crate) use self::team::{Call, Team};
pub(crate) use self::values::{join_lists, split_lists};
use crate::envelope::Tag;
use crate::error::Result;
use crate::op::Kernel;
use crate::runtime::{Awaited, Participants};
use crate::settings::Algorithm;

/// Keeps a persistent collective's tag, which it uses for life, apart from those of later calls.
const PERSISTENT: u32 = 1 << 30;
/// The highest tag that an envelope can hold, and so the least likely in any other call.
const LAST: Tag = Tag(u32::MAX - 1);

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
        let Some(segment) = self.whole_segment(comm) else { return self.run_with_team(comm, collective, true) };
        let (runtime, awaited) = (comm.runtime(), || Awaited::Collective(comm.context()));
        let is_chosen = |operation, bytes| segment.is_chosen(operation, bytes);
        match collective {
            Collective::Barrier if is_chosen(Operation::Barrier, 0) => {
                runtime.block_on_for(awaited, segment.barrier());
                Ok(())
            }
            Collective::Bcast { buffer, root } if is_chosen(Operation::Bcast, buffer.len()) => {
                let outcome = runtime.block_on_for(awaited, segment.bcast(buffer, root.index()));
                outcome.unwrap_or_else(|| self.run_with_team(comm, collective, false))
            }
            Collective::Barrier | Collective::Bcast { .. } => self.run_with_team(comm, collective, true),
            _ => self.run_others_in_segment(comm, segment, collective),
        }
    }

    #[inline(never)]
    fn run_others_in_segment(&self, comm: &Participants, segment: &Segment, collective: &Collective<'_>) -> Result<()> {
        let (runtime, awaited) = (comm.runtime(), || Awaited::Collective(comm.context()));
        let is_chosen = |operation, bytes| segment.is_chosen(operation, bytes);
        let (operation, reduction, root) = match collective {
            Collective::Allgather { send, recv: recv @ Blocks::Regular { all, .. } }
                if is_chosen(Operation::Allgather, all.len()) =>
            {
                return runtime.block_on_for(awaited, segment.allgather(send.as_ref(), recv));
            }
            Collective::Alltoall { send, recv }
                if recv.is_regular() && is_chosen(Operation::Alltoall, recv.len_of(0)) =>
            {
                return runtime.block_on_for(awaited, segment.alltoall(send.as_ref(), recv));
            }
            Collective::Allreduce(reduction) => (Operation::Allreduce, reduction, None),
            Collective::Reduce(reduction, root) => (Operation::Reduce, reduction, Some(root.index())),
            _ => return self.run_with_team(comm, collective, true),
        };
        match reduction.kernel().filter(|_| is_chosen(operation, reduction.input().len())) {
            Some(kernel) => runtime.block_on_for(awaited, segment.reduce(kernel, reduction, root)),
            None => self.run_with_team(comm, collective, true),
        }
    }

    /// The same first step for a short allreduce of contiguous elements, with no error to report.
    ///
    /// The `kernel` is for such elements, and the two spans have one length.
    #[inline(always)]
    pub(crate) fn try_allreduce(&self, comm: &Participants, kernel: Kernel, mine: Span, out: Span) -> Option<()> {
        let segment = self.whole_segment(comm).filter(|segment| segment.takes_one_step(mine.len()))?;
        segment.is_chosen(Operation::Allreduce, mine.len()).then_some(())?;
        let steps = segment.reduce_in_one_step(kernel, mine, Some(out));
        // If the ranks disagree, the general call takes the same step again, and reports it.
        let outcome = comm.runtime().block_on_for(|| Awaited::Collective(comm.context()), steps);
        outcome.map(|()| segment.tally_for_all(mine.len())).inspect_err(|_| segment.take_back()).ok()
    }

    /// The segment of the blocking calls, if it is open and all ranks are in it.
    #[inline(always)]
    fn whole_segment(&self, comm: &Participants) -> Option<&Segment> {
        self.blocking_segment.get().filter(|segment| segment.size() == comm.targets().size())
    }

    /// Parts of it may go through the segment, unless that has been tried.
    #[inline(never)]
    fn run_with_team(&self, comm: &Participants, collective: &Collective<'_>, tries_segment: bool) -> Result<()> {
        let runtime = comm.runtime();
        // With `--check` all calls are one sequence, so that a blocking call is compared with a nonblocking one.
        let own_tag = Tag(count(&self.blocking_calls) << 1 & Tag::MAX.0 | 1);
        let call = self.call(comm, if runtime.settings().check { self.next_tag() } else { own_tag })?.blocking();
        let segment = (tries_segment && self.may_use_segment(comm, collective)).then_some(&self.blocking_segment);
        runtime.block_on_for(|| Awaited::Collective(comm.context()), self.perform(comm, call, collective, segment))
    }

    /// Gives a nonblocking call its place. It must then be [performed](Collectives::perform_started).
    pub(crate) fn start(&self, comm: &Participants, collective: &Collective<'_>) -> Started {
        Started {
            tag: self.next_tag(),
            ticket: self.may_use_segment(comm, collective).then(|| self.queue.take_ticket()),
        }
    }

    pub(crate) async fn perform_started(
        &self,
        comm: &Participants,
        Started { tag, ticket }: Started,
        collective: &Collective<'_>,
    ) -> Result<()> {
        if let Some(ticket) = ticket {
            self.queue.await_turn(ticket).await;
        }
        let outcome = match self.call(comm, tag) {
            Ok(call) => self.perform(comm, call, collective, ticket.map(|_| &self.nonblocking_segment)).await,
            Err(error) => Err(error),
        };
        if ticket.is_some() {
            self.queue.end_turn();
        }
        outcome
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
        let segment = self.may_use_segment(comm, collective).then_some(&rounds.segment);
        self.perform(comm, self.call(comm, rounds.tag)?, collective, segment).await
    }

    /// Finalize's barrier. No barrier of the program's matches it, so a rank with one too many is seen to be stuck
    /// there.
    pub(crate) fn last_barrier(&self, comm: &Participants) -> Result<()> {
        comm.runtime().block_on(self.perform(comm, self.call(comm, LAST)?, &Collective::Barrier, None))
    }

    /// Whether a call would use a segment of this node's ranks, if they can get one. They all find the same.
    fn may_use_segment(&self, comm: &Participants, collective: &Collective<'_>) -> bool {
        let (operation, suits_segment, has_levels) = match collective {
            _ if comm.is_inter() => return false,
            Collective::Barrier => (Operation::Barrier, true, true),
            Collective::Bcast { .. } => (Operation::Bcast, true, true),
            Collective::Reduce(reduction, _) => (Operation::Reduce, reduction.kernel().is_some(), true),
            Collective::Allreduce(reduction) => (Operation::Allreduce, reduction.kernel().is_some(), true),
            Collective::Allgather { recv, .. } => (Operation::Allgather, recv.is_regular(), true),
            Collective::ReduceScatter(..) => (Operation::Allreduce, false, true),
            Collective::Alltoall { recv, .. } => (Operation::Alltoall, recv.is_regular(), false),
            _ => return false,
        };
        let (process, hierarchy) = (comm.runtime().process(), self.hierarchy(comm));
        let shape = Shape {
            ranks: comm.group().size(),
            has_segment: suits_segment && hierarchy.is_one_node(),
            has_levels: has_levels && hierarchy.has_levels(),
            ..Shape::default()
        };
        Segment::is_possible(process, hierarchy.node_size())
            && matches!(select(operation, shape, process.settings()), Algorithm::Segment | Algorithm::Hierarchical)
    }

    async fn perform(
        &self,
        comm: &Participants,
        call: Call<'_>,
        collective: &Collective<'_>,
        segment: Option<&LazySegment>,
    ) -> Result<()> {
        let call = call.exact_if(collective.is_reduction());
        let mut team = call.local();
        if !comm.is_inter() {
            if comm.runtime().settings().check {
                Box::pin(team.compare(collective)).await?;
            }
            if let Some(segment) = segment {
                team.node_segment = segment.get_or_open(&call, team.hierarchy()).await?;
            }
        }
        match collective.elementwise() {
            Some(reduction) if !reduction.is_one_piece() => {
                Box::pin(self.perform_in_pieces(comm, team, collective, reduction)).await?;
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
        for piece in reduction.pieces() {
            // Ranks that disagree on the count may have no more pieces, and so would never come to the segment.
            team.node_segment = team.node_segment.filter(|_| !team.call.has_given_up());
            self.perform_whole(comm, team, &collective.on(piece)).await?;
        }
        Ok(())
    }

    async fn perform_whole(&self, comm: &Participants, team: Team<'_>, collective: &Collective<'_>) -> Result<()> {
        if comm.is_inter() {
            return Box::pin(team.call.perform_inter(collective)).await;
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
