//! The processes of a communicator, how messages are addressed to them, and which of them it has lost.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule_transports::Peer;

use super::contexts::ContextTable;
use super::recovery::Standing;
use crate::engine::Address;
use crate::envelope::{Context, Envelope, Lane, Rank, Tag};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::{calls, error};

/// The part of a communicator that messages, collectives, recovery and deadlock reports need.
pub(crate) struct Roster {
    context: Context,
    rank: Rank,
    /// The number of targets, or zero once the communicator is *disturbed*: it is revoked, or has lost a member. A
    /// shortcut compares ranks with it, and so declines them all at no further cost.
    open: AtomicU32,
    /// The group that ranks refer to: for an intercommunicator, the remote one.
    targets: Group,
    /// The local group of an intercommunicator.
    local: Option<Group>,
    /// The contexts of the members of `targets`, and of `local`. Unset until a nonblocking duplication completes.
    contexts: OnceLock<(ContextTable, Option<ContextTable>)>,
    label: Mutex<String>,
    /// The program cannot revoke it, since it is a window's. So the loss of any member fails all its messages.
    is_private: AtomicBool,
    /// It changes only under the engine's lock.
    standing: Mutex<Standing>,
}

impl Roster {
    pub(super) fn new(context: Context, targets: Group, local: Option<Group>) -> Self {
        Self {
            context,
            rank: local.as_ref().unwrap_or(&targets).rank().expect("a process is a member of its communicators"),
            open: (targets.size() as u32).into(),
            targets,
            local,
            contexts: OnceLock::new(),
            label: Mutex::default(),
            is_private: false.into(),
            standing: Mutex::default(),
        }
    }

    pub(super) fn fill_contexts(&self, targets: ContextTable, local: Option<ContextTable>) {
        self.contexts.get_or_init(|| (targets, local));
    }

    pub(super) fn is_ready(&self) -> bool {
        self.contexts.get().is_some()
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> Context {
        self.context
    }

    #[inline(always)]
    pub(crate) fn rank(&self) -> Rank {
        self.rank
    }

    /// The local group.
    #[inline(always)]
    pub(crate) fn group(&self) -> &Group {
        self.local.as_ref().unwrap_or(&self.targets)
    }

    #[inline(always)]
    pub(crate) fn targets(&self) -> &Group {
        &self.targets
    }

    #[inline(always)]
    pub(crate) fn is_inter(&self) -> bool {
        self.local.is_some()
    }

    /// Whether a process is in either group.
    pub(super) fn has(&self, peer: Peer) -> bool {
        self.targets.rank_of(peer).is_some() || self.is_inter() && self.group().rank_of(peer).is_some()
    }

    /// How many targets a shortcut may reach: all or none.
    #[inline(always)]
    pub(crate) fn open_ranks(&self) -> usize {
        self.open.load(Relaxed) as usize
    }

    /// Whether it is revoked, or has lost a member. That changes only under the engine's lock.
    #[inline(always)]
    pub(crate) fn is_disturbed(&self) -> bool {
        self.open_ranks() == 0
    }

    pub(super) fn disturb(&self) {
        self.open.store(0, Relaxed);
    }

    pub(super) fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn make_private(&self) {
        self.is_private.store(true, Relaxed);
    }

    pub(super) fn is_private(&self) -> bool {
        self.is_private.load(Relaxed)
    }

    /// The group that a lane reaches, and its contexts.
    pub(crate) fn side(&self, lane: Lane) -> Result<(&Group, &ContextTable)> {
        let (targets, local) = self.contexts.get().ok_or_else(unready)?;
        let local = self.local.as_ref().zip(local.as_ref());
        Ok(local.filter(|_| lane == Lane::Local).unwrap_or((&self.targets, targets)))
    }

    /// The process that a receive with this `pattern` waits for, unless it takes any.
    pub(super) fn source_of(&self, pattern: Envelope) -> Option<Peer> {
        let group = if pattern.context == self.context.lane(Lane::Local) { self.group() } else { &self.targets };
        group.check(Rank(pattern.raw_source())).ok().map(|rank| group.peer(rank))
    }

    /// How to reach a target whose rank is in range.
    #[inline(always)]
    pub(crate) fn address(&self, rank: Rank, lane: Lane, tag: Tag) -> Result<Address> {
        self.address_if_ready(rank, lane, tag).ok_or_else(unready)
    }

    #[inline(always)]
    pub(crate) fn address_if_ready(&self, rank: Rank, lane: Lane, tag: Tag) -> Option<Address> {
        let context = Context(self.contexts.get()?.0.of(rank).0 | lane as u32);
        Some(Address { peer: self.targets.peer(rank), envelope: Envelope::of(context, self.rank.0, tag.0) })
    }

    /// The context that a member of either group receives on.
    pub(super) fn context_of(&self, peer: Peer) -> Option<Context> {
        let (targets, local) = self.contexts.get()?;
        let local = || Some(local.as_ref()?.of(self.local.as_ref()?.rank_of(peer)?));
        self.targets.rank_of(peer).map(|rank| targets.of(rank)).or_else(local)
    }

    pub(crate) fn set_label(&self, label: &str) {
        *self.label.lock().unwrap_or_else(PoisonError::into_inner) = label.into();
        calls::name_communicator(self.context, label);
    }

    /// Tells whoever follows the program's calls that this one is a collective, in which the rank has some `bytes`.
    #[inline(always)]
    pub(crate) fn note_collective(&self, bytes: impl FnOnce() -> usize) {
        #[cold]
        fn note(roster: &Roster, bytes: usize) {
            // All members know the communicator by its first, and by the context that this receives on.
            let first = roster.side(Lane::Local).map(|(group, contexts)| (group.peer(Rank(0)), contexts.of(Rank(0))));
            let id = first.map_or(0, |(peer, context)| u64::from(peer.0) << 32 | u64::from(context.0));
            calls::note_collective(id, roster.context, bytes);
        }
        if calls::is_on() {
            note(self, bytes());
        }
    }

    /// What reports call the communicator.
    pub(crate) fn label(&self) -> Option<String> {
        let label = self.label.lock().unwrap_or_else(PoisonError::into_inner).clone();
        match self.context() {
            _ if !label.is_empty() => Some(label),
            Context::WORLD => Some("MPI_COMM_WORLD".into()),
            Context::SELF => Some("MPI_COMM_SELF".into()),
            _ => None,
        }
    }
}

#[cold]
fn unready() -> Error {
    error!(Comm, "the communicator is used before the request that makes it has completed")
}
