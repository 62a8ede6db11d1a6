//! Communicators.

mod collective_checks;
mod collectives;
mod construct;
mod dynamic;
mod hardware;
mod inter;
mod recovery;
mod topology;

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use self::construct::hashed_tag;
pub use self::hardware::Places;
pub use self::topology::{Cart, DistGraph, Edge, Graph, Topology, balance_dimensions};
use crate::coll::Collectives;
use crate::engine::Attachment;
use crate::envelope::{Context, Rank};
use crate::group::{Comparison, Group};
use crate::info::{Info, MEMORY_KINDS, supported_kinds};
use crate::runtime::{ContextTable, OwnContext, Participants, Runtime};
use crate::session::Session;

/// An `MPI_Comm`. Cheap to clone: the clones are one communicator, which is freed with the last of them.
#[derive(Clone)]
pub struct Comm(Arc<Shared>);

struct Shared {
    participants: Participants,
    topology: Option<Arc<Topology>>,
    collectives: Collectives,
    partition_tags: AtomicU32,
    /// How many duplicates have been dealt a channel.
    duplicates: AtomicUsize,
    attachment: Attachment,
    session: Option<Arc<Session>>,
    hints: Mutex<Info>,
}

/// The assertions change nothing here, since matching takes constant time with or without them.
const HINTS: &[(&str, &str)] = &[
    ("mpi_assert_no_any_tag", "false"),
    ("mpi_assert_no_any_source", "false"),
    ("mpi_assert_exact_length", "false"),
    ("mpi_assert_allow_overtaking", "false"),
    ("mpi_assert_strict_persistent_collective_ordering", "false"),
];

impl Comm {
    /// A new communicator, which can be used once it [knows its contexts](Comm::with_contexts).
    fn new(participants: Participants, topology: Option<Arc<Topology>>, session: Option<Arc<Session>>) -> Self {
        Self(Arc::new(Shared {
            collectives: Collectives::new(topology.as_ref().map(|topology| topology.neighbors(participants.rank()))),
            participants,
            topology,
            partition_tags: 0.into(),
            duplicates: 0.into(),
            attachment: Attachment::default(),
            session,
            hints: Mutex::default(),
        }))
    }

    /// Notes the contexts of the targets, and of the local group if that is another.
    fn with_contexts(self, targets: ContextTable, local: Option<ContextTable>) -> Self {
        self.participants().set_contexts(targets, local);
        self
    }

    /// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    pub(crate) fn predefined(runtime: &Runtime) -> (Self, Self) {
        let (me, size) = (runtime.process().me(), runtime.process().job_size() as u32);
        let make = |context, peers: std::ops::Range<u32>| {
            let (own, group) = (OwnContext::fixed(runtime, context), Group::of_range(peers, me));
            Self::new(Participants::new(own, group, None), None, None)
                .with_contexts(ContextTable::Uniform(context), None)
        };
        (make(Context::WORLD, 0..size), make(Context::SELF, me.0..me.0 + 1))
    }

    #[inline(always)]
    pub(crate) fn participants(&self) -> &Participants {
        &self.0.participants
    }

    /// The runtime that it belongs to, which is that of its channel.
    #[inline(always)]
    pub fn runtime(&self) -> &Runtime {
        self.participants().runtime()
    }

    /// This process's name for the communicator, which no other live one has.
    #[inline(always)]
    pub fn context(&self) -> Context {
        self.participants().context()
    }

    /// This process's rank.
    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.participants().rank()
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    /// The local group.
    #[inline]
    pub fn group(&self) -> &Group {
        self.participants().group()
    }

    /// The remote group, if this is an intercommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.is_inter().then_some(self.targets())
    }

    /// The group that ranks in calls refer to: the remote one if there is one.
    #[inline(always)]
    pub fn targets(&self) -> &Group {
        self.participants().targets()
    }

    /// Whether it joins two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.participants().is_inter()
    }

    /// Whether its local group has only ranks of this process's job.
    pub fn is_within_job(&self) -> bool {
        self.group().peers().all(|peer| self.runtime().process().is_in_job(peer))
    }

    /// Its virtual topology.
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_deref()
    }

    /// Where its own buffer for buffered sends is attached. Detach that before dropping the communicator.
    #[inline]
    pub fn attachment(&self) -> &Attachment {
        &self.0.attachment
    }

    /// The session that it derives from.
    #[inline]
    pub fn session(&self) -> Option<&Arc<Session>> {
        self.0.session.as_ref()
    }

    /// `MPI_Comm_compare`.
    pub fn compare(&self, other: &Self) -> Comparison {
        if Arc::ptr_eq(&self.0, &other.0) {
            Comparison::Identical
        } else if self.is_inter() == other.is_inter() {
            self.group().compare(other.group()).max(self.targets().compare(other.targets())).max(Comparison::Congruent)
        } else {
            Comparison::Unequal
        }
    }

    /// The hints in force.
    pub fn hints(&self) -> Info {
        let mut hints = Info::of(HINTS);
        hints.update(&self.0.hints.lock().unwrap_or_else(PoisonError::into_inner));
        self.with_memory_kinds(hints)
    }

    /// The `hints` of an object that derives from it, with the kinds of memory that they both support.
    pub(crate) fn with_memory_kinds(&self, mut hints: Info) -> Info {
        let of_world = || supported_kinds(&self.runtime().settings().memory_alloc_kinds);
        let kinds = self.session().map_or_else(of_world, |session| session.memory_kinds.clone());
        hints.set(MEMORY_KINDS, &kinds).expect("the list is short enough");
        hints
    }

    /// Changes the hints that it knows, and ignores the rest.
    pub fn set_hints(&self, new: &Info) {
        let mut hints = self.hints();
        hints.update(new);
        *self.0.hints.lock().unwrap_or_else(PoisonError::into_inner) = hints;
    }

    /// What reports call it.
    pub fn label(&self) -> Option<String> {
        self.participants().label()
    }

    /// Sets that.
    pub fn set_label(&self, label: &str) {
        self.participants().set_label(label);
    }

    /// The first of `count` tags for a partitioned send.
    pub(crate) fn reserve_partition_tags(&self, count: u32) -> u32 {
        self.0.partition_tags.fetch_add(count, Relaxed)
    }
}
