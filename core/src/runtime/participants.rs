//! The processes of a communicator, and how messages are addressed to them.

use std::sync::{Mutex, OnceLock, PoisonError};

use ferrule_transports::Peer;

use super::Runtime;
use super::contexts::{ContextTable, OwnContext};
use crate::engine::Address;
use crate::envelope::{Context, Envelope, Lane, Rank, Tag};
use crate::error;
use crate::error::{Error, Result};
use crate::group::Group;

/// The part of a communicator that messages, collectives and deadlock reports need.
pub(crate) struct Participants {
    own: OwnContext,
    rank: Rank,
    /// The group that ranks refer to: for an intercommunicator, the remote one.
    targets: Group,
    /// The local group of an intercommunicator.
    local: Option<Group>,
    /// The contexts of the members of `targets`, and of `local`. Unset until a nonblocking duplication completes.
    contexts: OnceLock<(ContextTable, Option<ContextTable>)>,
    label: Mutex<String>,
}

impl Participants {
    pub(crate) fn new(own: OwnContext, targets: Group, local: Option<Group>) -> Self {
        let rank = local.as_ref().unwrap_or(&targets).rank().expect("a process is a member of its communicators");
        Self { own, rank, targets, local, contexts: OnceLock::new(), label: Mutex::default() }
    }

    pub(crate) fn set_contexts(&self, targets: ContextTable, local: Option<ContextTable>) {
        self.contexts.get_or_init(|| (targets, local));
    }

    #[inline(always)]
    pub(crate) fn runtime(&self) -> &Runtime {
        self.own.runtime()
    }

    #[inline(always)]
    pub(crate) fn context(&self) -> Context {
        self.own.get()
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

    /// The group that a lane reaches, and its contexts.
    pub(crate) fn side(&self, lane: Lane) -> Result<(&Group, &ContextTable)> {
        let (targets, local) = self.contexts.get().ok_or_else(unready)?;
        let local = self.local.as_ref().zip(local.as_ref());
        Ok(local.filter(|_| lane == Lane::Local).unwrap_or((&self.targets, targets)))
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
    }

    /// What reports call the communicator.
    pub(super) fn label(&self) -> Option<String> {
        match self.context() {
            Context::WORLD => Some("MPI_COMM_WORLD".into()),
            Context::SELF => Some("MPI_COMM_SELF".into()),
            _ => Some(self.label.lock().unwrap_or_else(PoisonError::into_inner).clone()).filter(|it| !it.is_empty()),
        }
    }
}

#[cold]
fn unready() -> Error {
    error!(Comm, "the communicator is used before its MPI_Comm_idup has completed")
}
