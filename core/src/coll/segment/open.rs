//! Getting a segment, at the first call that wants one, and giving it back.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use ferrule_transports::{CollectiveSegment, Groups, Peer, SharedRegion};

use super::groups::Sizes;
use crate::boxed::boxed;
use crate::coll::count;
use crate::coll::select::{Operation, Shape, log_choice, select};
use crate::coll::{Call, Hierarchy, Team};
use crate::error::Result;
use crate::process::Process;
use crate::runtime::{Participants, Runtime};
use crate::settings::{Algorithm, Settings};
use crate::{calls, log};

/// The calls that a segment serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::coll) enum Form {
    Blocking,
    Nonblocking,
    /// The rounds of one persistent request.
    Persistent,
}

/// A collective segment in use.
pub(in crate::coll) struct Segment {
    shared: ManuallyDrop<CollectiveSegment>,
    runtime: Runtime,
    form: Form,
    /// A call has broken off in the middle of its steps, so no other communicator may have it.
    is_spoiled: AtomicBool,
    /// Counts the blocking calls.
    calls: AtomicU32,
    /// Every rank reads all operands in one step if they are shorter than this. In a tree it never does.
    one_step_below: usize,
    /// The same where only a root reads them.
    one_step_to_root_below: usize,
    /// In a tree, the longest operand that a group's last rank combines alone.
    longest_merged: usize,
    /// For each operation, whether [`select`] gives it the segment on just these ranks. The length has no part in that.
    is_selected: [bool; Operation::ALL.len()],
    /// The members, if there is to be a profile.
    tallied: Option<Box<[Peer]>>,
}

impl Deref for Segment {
    type Target = CollectiveSegment;

    #[inline(always)]
    fn deref(&self) -> &CollectiveSegment {
        &self.shared
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let shared = unsafe { ManuallyDrop::take(&mut self.shared) };
        self.runtime.segments().give_back(shared, !self.is_spoiled.load(Relaxed));
    }
}

impl Segment {
    /// Whether so many ranks of this node may have one. With `--check`, calls go by messages, which are compared.
    pub(in crate::coll) fn is_possible(process: &Process, ranks: usize) -> bool {
        let settings = process.settings();
        process.node_memory().is_some() && !settings.check && (2..=settings.segment_ranks as usize).contains(&ranks)
    }

    #[inline(always)]
    pub(super) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    #[inline(always)]
    pub(in crate::coll) fn settings(&self) -> &Settings {
        self.runtime.settings()
    }

    #[cold]
    pub(in crate::coll) fn spoil(&self) {
        self.is_spoiled.store(true, Relaxed);
    }

    /// Ends a blocking call. A rank that is always the last to arrive never waits, and yet its other requests must advance.
    #[inline(always)]
    pub(super) fn advance_others_if_due(&self) {
        #[cold]
        fn advance(runtime: &Runtime) {
            runtime.advance();
        }
        const CALLS_FOR_A_POLL: u32 = 32;
        if count(&self.calls) % CALLS_FOR_A_POLL == CALLS_FOR_A_POLL - 1 {
            advance(&self.runtime);
        }
    }

    /// Only a blocking call has nothing else to do.
    #[inline(always)]
    pub(super) fn may_spin(&self) -> bool {
        self.form == Form::Blocking
    }

    #[inline(always)]
    pub(in crate::coll) fn takes_one_step(&self, len: usize) -> bool {
        len < self.one_step_below
    }

    #[inline(always)]
    pub(super) fn takes_one_step_to_root(&self, len: usize) -> bool {
        len < self.one_step_to_root_below
    }

    pub(super) fn longest_merged(&self) -> usize {
        self.longest_merged
    }

    /// Whether a call on just the segment's ranks, which the segment can do, is to use it. The caller then does.
    #[inline(always)]
    pub(in crate::coll) fn is_chosen(&self, operation: Operation, bytes: impl FnOnce() -> usize) -> bool {
        let is_selected = self.is_selected[operation as usize];
        if is_selected {
            log_choice(operation, self.size(), bytes, Algorithm::Segment);
        }
        is_selected
    }

    /// Has a profile show the `bytes` that this rank has written for another as a message.
    #[inline(always)]
    pub(super) fn tally(&self, to: usize, bytes: usize) {
        if let Some(members) = self.tallied.as_ref().filter(|_| to != self.rank()) {
            if self.settings().profile {
                self.runtime.lock().tally(members[to], 1, bytes as i64);
            }
            calls::note_traffic(members[to], bytes);
        }
    }

    /// The same for bytes that all others read.
    #[inline(always)]
    pub(in crate::coll) fn tally_for_all(&self, bytes: usize) {
        #[cold]
        fn tally_each(segment: &Segment, bytes: usize) {
            segment.others().for_each(|to| segment.tally(to, bytes));
        }
        if self.tallied.is_some() {
            tally_each(self, bytes);
        }
    }

    /// Gets one for all ranks of a node's `team`, or for none.
    async fn open(team: Team<'_>, form: Form) -> Result<Option<Self>> {
        let (runtime, settings) = (team.runtime(), team.runtime().settings());
        let memory = runtime.process().node_memory().expect("a segment is possible");
        let member = |rank| memory.member(team.peer(rank)).expect("the rank is on this node") as u32;
        let members: Box<[u32]> = (0..team.size).map(member).collect();

        // An idle one will do if all ranks have it, and have taken the same steps in it.
        let (idle, mut allocated) = (runtime.segments().take_idle(&members), None);
        let own = idle.as_ref().map_or([0; 3], |idle| [idle.id(), idle.position(), 0]);
        // The first rank answers with the id of that one, or else with the offset and the shape of a new one, if it can
        // get one.
        let choose = |all: &[[u64; 3]]| {
            if own[0] != 0 && all.iter().all(|&theirs| theirs == own) {
                return [own[0], 0, 0];
            }
            let sizes = Sizes::choose(runtime, team.size);
            allocated = allocate(team, form, &sizes.groups(team.size));
            [0, allocated.as_ref().map_or(0, SharedRegion::offset), sizes.0]
        };
        let choice = team.ask_first_rank(own, choose).await;
        // After a failure, a rank that has been told of the region may still be about to map it.
        let shared = match choice.inspect_err(|_| std::mem::forget(allocated.take()))? {
            [0, 0, _] => None,
            [0, offset, sizes] => {
                let groups = Sizes(sizes).groups(team.size);
                let region = allocated.or_else(|| memory.map(offset, CollectiveSegment::len_for(&groups), 1).ok());
                let mut shared = region.map(|region| CollectiveSegment::new(region, members, team.rank, groups));
                let have_all = |all: &[[u64; 1]]| [u64::from(!all.contains(&[0]))];
                let answer = team.ask_first_rank([u64::from(shared.is_some())], have_all).await;
                let [have_all] = answer.inspect_err(|_| std::mem::forget(shared.take_if(|_| team.rank == 0)))?;
                shared.filter(|_| have_all != 0)
            }
            _ => idle,
        };
        let Some(shared) = shared else {
            tracing::warn!(target: log::FALLBACK, "{} ranks get no segment, and use messages instead", team.size);
            return Ok(None);
        };
        runtime.segments().note_use(&shared);
        let operands = shared.groups().all().iter().map(|group| group.children.len()).max().unwrap_or(team.size);
        let longest = settings.segment_one_step_up_to.min(settings.segment_one_step_total / (operands - 1));
        let longest = longest.min(CollectiveSegment::LONG);
        let to_root = (longest * settings.segment_one_step_root_factor as usize).min(CollectiveSegment::LONG);
        let [one_step_below, one_step_to_root_below] =
            if shared.is_tree() { [0; 2] } else { [longest + 1, to_root + 1] };
        let shape = Shape { ranks: team.size, has_segment: true, ..Shape::default() };
        let is_selected = Operation::ALL.map(|operation| select(operation, shape, settings) == Algorithm::Segment);
        let is_profiled = settings.profile || calls::journal().is_some_and(|journal| journal.purpose().profile);
        Ok(Some(Self {
            shared: ManuallyDrop::new(shared),
            runtime: runtime.clone(),
            form,
            is_spoiled: false.into(),
            calls: 0.into(),
            one_step_below,
            one_step_to_root_below,
            longest_merged: longest,
            is_selected,
            tallied: is_profiled.then(|| (0..team.size).map(|rank| team.peer(rank)).collect()),
        }))
    }
}

/// A region for a new segment that the caller leads, if its budget and the node's memory allow.
fn allocate(team: Team<'_>, form: Form, groups: &Groups) -> Option<SharedRegion> {
    let process = team.runtime().process();
    // A program may have thousands of persistent requests, which leave half of the segments for communicators.
    let budget = process.settings().segments as usize / if form == Form::Persistent { 2 } else { 1 };
    let memory = process.node_memory().filter(|_| team.runtime().segments().led() < budget)?;
    let region = memory.allocate(CollectiveSegment::len_for(groups), 1);
    region.inspect_err(|error| process.warn_of_shared_memory(error)).ok()
}

/// The place for a segment. Once the ranks have tried to get one, it has that or stays empty for good.
pub(in crate::coll) struct LazySegment {
    segment: OnceLock<Option<Segment>>,
    form: Form,
}

impl LazySegment {
    pub(in crate::coll) fn new(form: Form) -> Self {
        Self { segment: OnceLock::new(), form }
    }

    #[inline(always)]
    fn get(&self) -> Option<&Segment> {
        self.segment.get()?.as_ref()
    }

    /// The segment, if it is open, all ranks of its communicator are in it, and that is not disturbed.
    #[inline(always)]
    pub(in crate::coll) fn whole(&self, comm: &Participants) -> Option<&Segment> {
        self.get().filter(|segment| segment.size() == comm.open_ranks())
    }

    /// All of the communicator's ranks on this node ask for it, in the same `call`.
    pub(in crate::coll) async fn get_or_open(
        &self,
        call: &Call<'_>,
        hierarchy: &Hierarchy,
    ) -> Result<Option<&Segment>> {
        if self.segment.get().is_none() {
            let open = async { Segment::open(hierarchy.node(call.for_setting_up().local()), self.form).await };
            let opened = boxed!(open).await?;
            self.segment.get_or_init(|| opened);
        }
        Ok(self.get())
    }
}
