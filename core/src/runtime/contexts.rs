//! Context ids. Each process picks its own for a new communicator and tells the others, so creation takes a bounded
//! number of rounds, and cannot interfere with another creation, in any thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustc_hash::FxHashMap;

use super::Runtime;
use super::participants::Participants;
use crate::envelope::{Context, Rank};

/// A communicator, as far as the runtime knows it.
type Communicator = dyn AsRef<Participants> + Send + Sync;

#[derive(Default)]
struct Table {
    last: u32,
    live: FxHashMap<Context, Option<Weak<Communicator>>>,
}

/// This process's contexts in use. They are handed out in a cycle of 2^30, so a late message to a freed communicator
/// does not meet a new one.
#[derive(Default)]
pub(super) struct Contexts(Mutex<Table>);

impl Contexts {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// All communicators that exist.
    pub(super) fn communicators(&self) -> Vec<Arc<Communicator>> {
        self.table().live.values().flatten().filter_map(Weak::upgrade).collect()
    }
}

/// A context that this process receives on, until it is dropped.
pub(crate) struct OwnContext {
    runtime: Runtime,
    context: Context,
}

impl OwnContext {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        let Table { last, live } = &mut *runtime.0.contexts.table();
        loop {
            *last = last.wrapping_add(Context::LANES);
            if *last > Context::RESERVED.0 && !live.contains_key(&Context(*last)) {
                live.insert(Context(*last), None);
                return Self::fixed(runtime, Context(*last));
            }
        }
    }

    /// One of those that every process has from the start.
    pub(crate) fn fixed(runtime: &Runtime, context: Context) -> Self {
        Self { runtime: runtime.clone(), context }
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Context {
        self.context
    }

    #[inline(always)]
    pub(super) fn runtime(&self) -> &Runtime {
        &self.runtime
    }
}

impl Drop for OwnContext {
    fn drop(&mut self) {
        self.runtime.0.contexts.table().live.remove(&self.context);
    }
}

impl Runtime {
    /// Skips the contexts up to one that another process has picked, if that is ahead in the cycle.
    pub(crate) fn catch_up_with(&self, picked: Context) {
        let last = &mut self.0.contexts.table().last;
        if picked.0.wrapping_sub(*last).cast_signed() > 0 {
            *last = picked.0;
        }
    }

    /// Lists a new communicator under its context, for deadlock reports to find.
    pub(crate) fn list_communicator(&self, context: Context, communicator: Weak<Communicator>) {
        self.0.contexts.table().live.insert(context, Some(communicator));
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
