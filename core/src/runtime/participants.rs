//! A communicator's hold on its context and its roster.

use std::ops::Deref;
use std::sync::Arc;

use super::Runtime;
use super::contexts::{ContextTable, OwnContext};
use super::roster::Roster;
use crate::envelope::Context;
use crate::group::Group;

/// A [`Roster`], in the runtime that it belongs to.
pub(crate) struct Participants {
    own: OwnContext,
    roster: Arc<Roster>,
}

impl Deref for Participants {
    type Target = Arc<Roster>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Roster> {
        &self.roster
    }
}

impl Participants {
    /// Those of a new communicator, which can be used once it [knows its contexts](Participants::set_contexts).
    pub(crate) fn new(own: OwnContext, targets: Group, local: Option<Group>) -> Self {
        let roster = Arc::new(Roster::new(own.get(), targets, local));
        own.runtime().0.contexts.list(Arc::clone(&roster));
        Self { own, roster }
    }

    /// Those of a `group` that has no communicator, and that meets on the reserved context.
    pub(crate) fn without_communicator(runtime: &Runtime, group: &Group) -> Self {
        let roster = Arc::new(Roster::new(Context::RESERVED, group.clone(), None));
        roster.fill_contexts(ContextTable::Uniform(Context::RESERVED), None);
        Self { own: OwnContext::fixed(runtime, Context::RESERVED), roster }
    }

    /// Notes the contexts of the targets, and of the local group if that is another.
    pub(crate) fn set_contexts(&self, targets: ContextTable, local: Option<ContextTable>) {
        let mut engine = self.runtime().lock();
        self.roster.fill_contexts(targets, local);
        engine.welcome(&self.roster);
    }

    #[inline(always)]
    pub(crate) fn runtime(&self) -> &Runtime {
        self.own.runtime()
    }
}
