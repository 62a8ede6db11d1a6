//! Context ids. Each process picks its own for a new communicator and tells the others, so creation is one allgather,
//! never has to be retried, and cannot interfere with another creation, in any thread.

use std::sync::{Mutex, PoisonError, Weak};

use rustc_hash::FxHashMap;

use super::{Comm, Shared};
use crate::{Context, Rank};

/// This process's contexts in use. They are handed out in a cycle of 2^30, so a late message to a freed communicator
/// does not meet a new one.
#[derive(Default)]
pub(crate) struct Contexts(Mutex<(u32, FxHashMap<Context, Weak<Shared>>)>);

impl Contexts {
    pub(super) fn allocate(&self) -> Context {
        let (last, live) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            *last = last.wrapping_add(Context::LANES);
            if *last > Context::RESERVED.0 && !live.contains_key(&Context(*last)) {
                live.insert(Context(*last), Weak::new());
                return Context(*last);
            }
        }
    }

    pub(super) fn list(&self, context: Context, comm: Weak<Shared>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.insert(context, comm);
    }

    /// All that exist.
    pub(crate) fn communicators(&self) -> Vec<Comm> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.values().filter_map(Weak::upgrade).map(Comm).collect()
    }

    pub(super) fn release(&self, context: Context) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.remove(&context);
    }
}

/// The contexts that the members of a group receive on. In most programs they all pick the same.
#[derive(Clone, Debug)]
pub(crate) enum ContextTable {
    Uniform(Context),
    Listed(Box<[Context]>),
}

impl ContextTable {
    #[inline(always)]
    pub(crate) fn of(&self, rank: Rank) -> Context {
        match self {
            Self::Uniform(context) => *context,
            Self::Listed(contexts) => contexts[rank.index()],
        }
    }
}

impl FromIterator<Context> for ContextTable {
    fn from_iter<I: IntoIterator<Item = Context>>(contexts: I) -> Self {
        match contexts.into_iter().collect::<Box<[_]>>() {
            contexts if contexts.iter().any(|&context| context != contexts[0]) => Self::Listed(contexts),
            contexts => Self::Uniform(contexts.first().copied().unwrap_or(Context::SELF)),
        }
    }
}
