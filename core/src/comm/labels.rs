//! How a deadlock report finds and names communicators.

use std::sync::{Arc, PoisonError};

use ferrule_transports::Peer;

use super::Shared;
use crate::{Comm, Context};

impl Comm {
    /// Wraps a new communicator, and lists it under its context.
    pub(super) fn listed(shared: Shared) -> Self {
        let comm = Self(Arc::new(shared));
        comm.runtime().contexts().list(comm.context(), Arc::downgrade(&comm.0));
        comm
    }

    /// Sets what reports call it.
    pub fn set_label(&self, label: &str) {
        *self.0.label.lock().unwrap_or_else(PoisonError::into_inner) = label.into();
    }

    pub(crate) fn label(&self) -> Option<String> {
        match self.context() {
            Context::WORLD => Some("MPI_COMM_WORLD".into()),
            Context::SELF => Some("MPI_COMM_SELF".into()),
            _ => Some(self.0.label.lock().unwrap_or_else(PoisonError::into_inner).clone()).filter(|it| !it.is_empty()),
        }
    }

    /// The context that a member of either group receives on.
    pub(crate) fn context_of(&self, peer: Peer) -> Option<Context> {
        let (Shared { targets, local, .. }, tables) = (&*self.0, self.0.tables.get()?);
        let local = || Some(tables.local.as_ref()?.of(local.as_ref()?.rank_of(peer)?));
        targets.rank_of(peer).map(|rank| tables.targets.of(rank)).or_else(local)
    }
}
