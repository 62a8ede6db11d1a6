//! Completion counters: how many operations are outstanding, where nobody waits for them one by one.

use std::collections::BTreeSet;

use slab::Slab;

use crate::envelope::Context;

/// Names a set of counters, which has one for each of some targets and their total.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CounterSet(pub(super) u32);

/// The counter of one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Counter {
    pub(crate) set: CounterSet,
    pub(crate) target: u32,
}

/// What one operation adds to a counter until it completes.
#[derive(Clone, Copy)]
pub(crate) struct Counted {
    pub(super) counter: Counter,
    /// It is complete at the origin.
    pub(super) is_copied: bool,
    /// The bytes that its target may have to hold for it.
    pub(super) bytes: usize,
}

impl Counter {
    /// An operation whose target may have to hold so many `bytes` for it.
    #[inline(always)]
    pub(crate) fn holding(self, bytes: usize) -> Counted {
        Counted { counter: self, is_copied: false, bytes }
    }

    /// An operation that is complete here, and only waits for its target to confirm it.
    #[inline(always)]
    pub(super) fn confirmation(self) -> Counted {
        Counted { counter: self, is_copied: true, bytes: 0 }
    }
}

/// Operations that are not complete.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outstanding {
    pub(crate) all: u32,
    /// Those of them that are complete at the origin, such as puts whose data has been copied.
    pub(crate) copied: u32,
}

struct Set {
    targets: Box<[Outstanding]>,
    total: Outstanding,
    bytes: usize,
    /// Where its operations' errors are raised.
    context: Context,
    /// The targets at which an operation has failed, until that has been [reported](Counters::take_failure).
    failed: BTreeSet<u32>,
}

#[derive(Default)]
pub(crate) struct Counters(Slab<Set>);

impl Counters {
    pub(crate) fn open(&mut self, targets: usize, context: Context) -> CounterSet {
        let (targets, total) = (vec![Outstanding::default(); targets].into(), Outstanding::default());
        CounterSet(self.0.insert(Set { targets, total, bytes: 0, context, failed: BTreeSet::new() }) as u32)
    }

    /// Notes that an operation has failed, and gives the context to raise that on.
    pub(crate) fn note_failure(&mut self, Counter { set, target }: Counter) -> Context {
        let set = &mut self.0[set.0 as usize];
        set.failed.insert(target);
        set.context
    }

    /// Ends what is outstanding at a target that is gone, as having failed. None of it has a request any more.
    pub(super) fn write_off(&mut self, Counter { set, target }: Counter) {
        let set = &mut self.0[set.0 as usize];
        let Outstanding { all, copied } = std::mem::take(&mut set.targets[target as usize]);
        (set.total.all, set.total.copied) = (set.total.all - all, set.total.copied - copied);
        set.failed.extend((all > 0).then_some(target));
    }

    /// A target at which an operation has failed since the last call: this one, or any.
    pub(crate) fn take_failure(&mut self, set: CounterSet, target: Option<u32>) -> Option<u32> {
        let failed = &mut self.0[set.0 as usize].failed;
        match target {
            Some(target) => failed.take(&target),
            None => std::mem::take(failed).pop_first(),
        }
    }

    /// Frees a set in which nothing is outstanding.
    pub(crate) fn close(&mut self, set: CounterSet) {
        self.0.remove(set.0 as usize);
    }

    /// What is outstanding at one target, or at all.
    #[inline]
    pub(crate) fn outstanding(&self, set: CounterSet, target: Option<u32>) -> Outstanding {
        let set = &self.0[set.0 as usize];
        target.map_or(set.total, |target| set.targets[target as usize])
    }

    /// The bytes that all targets may be holding for outstanding operations.
    pub(crate) fn bytes_held(&self, set: CounterSet) -> usize {
        self.0[set.0 as usize].bytes
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, operation: Counted) {
        self.add(operation, 1);
    }

    #[inline(always)]
    pub(super) fn end(&mut self, operation: Counted) {
        self.add(operation, -1);
    }

    #[inline(always)]
    fn add(&mut self, Counted { counter, is_copied, bytes }: Counted, change: i32) {
        let set = &mut self.0[counter.set.0 as usize];
        set.bytes = set.bytes.wrapping_add_signed(bytes as isize * change as isize);
        for counts in [&mut set.total, &mut set.targets[counter.target as usize]] {
            counts.all = counts.all.wrapping_add_signed(change);
            counts.copied = counts.copied.wrapping_add_signed(change * i32::from(is_copied));
        }
    }
}
