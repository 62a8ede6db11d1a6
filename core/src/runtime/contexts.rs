//! Context ids. Each process picks its own for a new communicator and tells the others, so creation takes a bounded
//! number of rounds, and cannot interfere with another creation, in any thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::Runtime;
use super::roster::Roster;
use crate::channel::Channel;
use crate::envelope::{Context, Lane, Rank};

/// How many freed communicators a job that outlives its ranks remembers at least, since a member may still ask what they
/// have last agreed on.
const RETIRED: usize = 128;

#[derive(Default)]
struct Table {
    last: u32,
    /// A context has no roster while its communicator is being made.
    live: FxHashMap<Context, Option<Arc<Roster>>>,
    /// Oldest first.
    retired: Vec<Arc<Roster>>,
    /// How many of those were still in use when the others were last forgotten.
    lingering: usize,
}

/// A channel's contexts in use. They are handed out in a cycle of 2^30, so a late message to a freed communicator does
/// not meet a new one. The channels take one each in turn, so no two have a context in common.
pub(super) struct Contexts(Mutex<Table>);

impl Contexts {
    pub(super) fn new(channel: Channel) -> Self {
        Self(Mutex::new(Table { last: channel.number() as u32 * Context::LANES, ..Table::default() }))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn list(&self, roster: Arc<Roster>) {
        self.table().live.insert(roster.context(), Some(roster));
    }

    /// The communicators that exist or are remembered.
    pub(super) fn rosters(&self) -> Vec<Arc<Roster>> {
        let table = self.table();
        table.live.values().flatten().chain(&table.retired).cloned().collect()
    }

    /// The one of those that receives on a `context`, in any lane.
    pub(super) fn roster(&self, context: Context) -> Option<Arc<Roster>> {
        let (table, context) = (self.table(), context.lane(Lane::PointToPoint));
        let retired = || table.retired.iter().find(|roster| roster.context() == context).cloned();
        table.live.get(&context).cloned().unwrap_or_else(retired)
    }

    /// The freed communicators that are due to be forgotten. There are none until a good many are.
    pub(super) fn overdue(&self) -> Vec<Arc<Roster>> {
        let Table { retired, lingering, .. } = &*self.table();
        if retired.len() > 2 * (RETIRED + lingering) { retired[..retired.len() - RETIRED].into() } else { Vec::new() }
    }

    /// Forgets so many of the oldest freed communicators, but for those that are still `in_use`.
    pub(super) fn forget(&self, count: usize, in_use: Vec<Arc<Roster>>) {
        let Table { retired, lingering, .. } = &mut *self.table();
        *lingering = in_use.len();
        retired.splice(..count, in_use);
    }

    /// Whether a `context` is for a communicator that is still being made.
    pub(super) fn is_unready(&self, context: Context) -> bool {
        self.table().live.get(&context).is_some_and(|roster| !roster.as_ref().is_some_and(|it| it.is_ready()))
    }
}

/// A context that this process receives on, until it is dropped.
pub(crate) struct OwnContext {
    runtime: Runtime,
    context: Context,
}

impl OwnContext {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        let Table { last, live, .. } = &mut *runtime.0.contexts.table();
        loop {
            *last = last.wrapping_add(runtime.context_stride());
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
        let Table { live, retired, .. } = &mut *self.runtime.0.contexts.table();
        let is_of_use = |roster: &Arc<Roster>| self.runtime.process().is_tolerant() || roster.is_disturbed();
        retired.extend(live.remove(&self.context).flatten().filter(is_of_use));
    }
}

impl Runtime {
    /// Skips the contexts up to one that another process has picked, if that is ahead in the cycle.
    pub(crate) fn catch_up_with(&self, picked: Context) {
        let last = &mut self.0.contexts.table().last;
        *last = caught_up(*last, picked.0, self.context_stride());
    }

    fn context_stride(&self) -> u32 {
        Context::LANES * self.process().channel().parts()
    }
}

/// It goes in whole strides, and so stays on its channel, though a process of another job may have fewer channels.
fn caught_up(last: u32, picked: u32, stride: u32) -> u32 {
    let ahead = picked.wrapping_sub(last).cast_signed().max(0).cast_unsigned();
    last.wrapping_add(ahead / stride * stride)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn catching_up_goes_forward_and_keeps_to_its_channel() {
        assert_eq!([4, 20, 32, 36, 64].map(|picked| caught_up(20, picked, 16)), [20, 20, 20, 36, 52]);
        assert_eq!(caught_up(4u32.wrapping_sub(16), 24, 16), 20);
    }
}
