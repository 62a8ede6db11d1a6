//! A communicator's collectives, in their three forms.

use std::sync::Arc;

use ferrule_transports::Span;

use super::Comm;
use crate::boxed::boxed;
use crate::coll::{Call, Collective, Rounds, Team};
use crate::datatype::Predefined;
use crate::engine::{Engine, Persistent, Request, Steps};
use crate::ensure;
use crate::envelope::{Lane, Rank, Tag};
use crate::error::Result;
use crate::op::{Builtin, Kernel};
use crate::status::{Completion, Status};

struct PersistentCollective(Arc<(Comm, Rounds, Collective<'static>)>);

impl Persistent for PersistentCollective {
    fn start(&mut self, engine: &mut Engine, request: Request, steps: &mut Option<Steps>) -> Result<()> {
        let shared = Arc::clone(&self.0);
        engine.start_counted(request, shared.0.context().lane(Lane::Collective), 1);
        let attendance = shared.0.0.collectives.attendance(shared.0.participants(), &shared.2);
        let future = boxed!(async move {
            let (comm, rounds, collective) = &*shared;
            let outcome = comm.0.collectives.perform_round(comm.participants(), rounds, collective).await;
            Completion::from_result(outcome.map(|()| Status::EMPTY), comm.context())
        });
        *steps = Some(Steps { future, attendance });
        Ok(())
    }
}

impl Comm {
    /// Takes part in a collective, and returns when this rank's part is done.
    #[inline(always)]
    pub fn run(&self, collective: &Collective<'_>) -> Result<()> {
        self.check(collective)?;
        self.participants().note_collective(|| collective.bytes(self.rank().index()));
        self.0.collectives.run(self.participants(), collective)
    }

    /// The first step of [`Comm::run`] for an allreduce of a few predefined elements. It does the whole call or
    /// nothing.
    ///
    /// # Safety
    ///
    /// `count` elements can be written at `recv`, and read at `send` or, in place, at `recv` too.
    #[inline(always)]
    pub unsafe fn try_allreduce(
        &self,
        send: Option<*const u8>,
        recv: *mut u8,
        count: u32,
        element: Predefined,
        op: Builtin,
    ) -> Option<()> {
        let is_plain = send != Some(recv) && !matches!(op, Builtin::Replace | Builtin::NoOp);
        let kernel = Kernel::for_plain(op, element).filter(|_| is_plain)?;
        // SAFETY: the caller lends both for the call, and only the second is written.
        let [mine, out] = [send.map_or(recv, <*const u8>::cast_mut), recv]
            .map(|start| unsafe { Span::new(start, count as usize * kernel.size()) });
        self.0.collectives.try_allreduce(self.participants(), kernel, mine, out)
    }

    /// Starts a collective.
    pub fn start(&self, collective: Collective<'static>) -> Result<Request> {
        self.check(&collective)?;
        let request = self.runtime().create_task(self.context().lane(Lane::Collective))?;
        let started = self.0.collectives.start(self.participants(), &collective);
        let started = started.inspect_err(|_| self.runtime().drop_task(request))?;
        let (comm, attendance) = (self.clone(), self.0.collectives.attendance(self.participants(), &collective));
        let future = boxed!(async move {
            let outcome = comm.0.collectives.perform_started(comm.participants(), started, &collective).await;
            Completion::from_result(outcome.map(|()| Status::EMPTY), comm.context())
        });
        self.runtime().run_as(request, Steps { future, attendance });
        Ok(request)
    }

    /// Makes a persistent collective. Ranks may start several in different orders.
    pub fn init(&self, collective: Collective<'static>) -> Result<Request> {
        self.check(&collective)?;
        let persistent = PersistentCollective(Arc::new((self.clone(), self.0.collectives.init(), collective)));
        self.runtime().lock().create_persistent(Box::new(persistent))
    }

    pub(crate) fn last_barrier(&self) -> Result<()> {
        self.participants().note_collective(|| 0);
        self.0.collectives.last_barrier(self.participants())
    }

    /// The ranks on this node.
    pub(crate) fn neighbours(&self) -> Vec<Rank> {
        let hierarchy = self.0.collectives.hierarchy(self.participants());
        hierarchy.nodes.ranks_on(hierarchy.node).map(Rank::at).collect()
    }

    pub(crate) fn is_on_one_node(&self) -> bool {
        self.0.collectives.hierarchy(self.participants()).nodes.nodes() == 1
    }

    /// The first rank of each node.
    pub(crate) fn leaders(&self) -> Vec<Rank> {
        let nodes = &self.0.collectives.hierarchy(self.participants()).nodes;
        (0..nodes.nodes()).map(|node| Rank::at(nodes.rank_at(node, 0))).collect()
    }

    /// The tag for one of the library's own collective steps, which all ranks take in the same order.
    pub(crate) fn next_tag(&self) -> Tag {
        self.0.collectives.next_tag()
    }

    /// This rank's part in such a step.
    pub(crate) fn call(&self, tag: Tag) -> Result<Call<'_>> {
        self.participants().note_collective(|| 0);
        self.0.collectives.call(self.participants(), tag)
    }

    /// Runs such a step among the local group.
    pub(crate) fn together<T>(&self, steps: impl AsyncFnOnce(Team<'_>) -> Result<T>) -> Result<T> {
        self.runtime().block_on(steps(self.call(self.next_tag())?.local()))
    }

    /// Fails on all ranks unless they give the same `value`.
    pub(crate) fn require_same(&self, value: u64, what: &str) -> Result<()> {
        let values = self.together(async |team| team.extremes(value).await)?;
        ensure!(values == (value..=value), NotSame, "the ranks give different {what}");
        Ok(())
    }
}
