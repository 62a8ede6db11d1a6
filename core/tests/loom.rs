//! The biased lock under the model checker.
//!
//! The checker knows no `membarrier`. What that call promises is that the light fence acts as a full one, so here both
//! are.

#[path = "../src/lock.rs"]
mod lock;

mod fences {
    use std::cell::Cell;

    pub(crate) use loom::hint::spin_loop;
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicUsize};
    use loom::sync::atomic::{Ordering, fence};
    pub(crate) use loom::sync::{Mutex, MutexGuard};
    pub(crate) use loom::thread::yield_now;

    pub(crate) const VISITOR_LOOKS: usize = 2;
    pub(crate) const YIELDS_BEFORE_SLEEP: usize = 1;
    pub(crate) const MISSES_FOR_BIAS: usize = 1;

    // All the checker's threads run on the test's own.
    std::thread_local!(pub(crate) static HAS_LIGHT_FENCE: Cell<bool> = const { Cell::new(true) });

    pub(crate) fn this_thread() -> usize {
        loom::thread_local!(static PLACE: Box<u8> = Box::new(0));
        PLACE.with(|place| std::ptr::from_ref(&**place).addr())
    }

    pub(crate) fn enable_heavy_fence() -> bool {
        true
    }

    pub(crate) fn heavy_fence() -> bool {
        fence(Ordering::SeqCst);
        true
    }

    pub(crate) fn light_fence() {
        if HAS_LIGHT_FENCE.get() {
            fence(Ordering::SeqCst);
        }
    }
}

use loom::cell::Cell;
use loom::sync::Arc;
use loom::thread;

use self::lock::{BiasedLock, Guard, Shared};

/// The checker fails the test on any race for it.
struct Count(Cell<usize>);

impl Shared for Count {
    fn before_unlock(&mut self) {}

    fn allows_bias(&self) -> bool {
        true
    }
}

fn increment(count: &Count) {
    count.0.set(count.0.get() + 1);
}

type Entrance = fn(&BiasedLock<Count>) -> Option<Guard<'_, Count>>;

/// The owner comes in twice while other threads try once each. Afterwards the lock `is_biased` or not, if
/// that is certain.
fn contend(others: &'static [Entrance], is_biased: Option<bool>) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(move || {
        let lock = Arc::new(BiasedLock::new(Count(Cell::new(0))));
        let start = |&enter: &Entrance| {
            let lock = lock.clone();
            thread::spawn(move || enter(&lock).map(|count| increment(&count)))
        };
        let others: Vec<_> = others.iter().map(start).collect();
        let quickly = lock.lock_as_owner().map(|count| increment(&count));
        increment(&lock.lock());
        let others = others.into_iter().filter_map(|other| other.join().unwrap());
        let entries = 1 + others.chain(quickly).count();
        let count = lock.lock();
        assert_eq!((count.0.get(), lock.is_biased_to_caller()), (entries, count.is_owners()));
        assert!(is_biased.is_none_or(|is_biased| count.is_owners() == is_biased && lock.is_biased() == is_biased));
    });
}

#[test]
fn a_visitor_and_the_owner_are_never_inside_together_and_the_bias_comes_back() {
    contend(&[BiasedLock::try_visit], Some(true));
    contend(&[BiasedLock::try_visit_at_once], Some(true));
}

#[test]
fn a_second_thread_and_the_owner_are_never_inside_together() {
    contend(&[|lock| Some(lock.lock())], None);
}

#[test]
fn handing_the_bias_back_lets_no_two_threads_in() {
    let borrow: Entrance = |lock| {
        let bias = lock.bias();
        drop(lock.lock());
        let mut guard = lock.lock();
        guard.restore(bias);
        Some(guard)
    };
    contend(vec![borrow].leak(), None);
}

#[test]
fn the_bias_moves_to_a_second_thread_while_the_first_may_still_raise_its_flag() {
    let earn_and_enter: Entrance = |lock| {
        drop(lock.lock());
        drop(lock.lock_as_owner());
        drop(lock.lock());
        Some(lock.lock())
    };
    contend(vec![earn_and_enter].leak(), None);
}

#[test]
fn a_visitor_a_second_thread_and_the_owner_are_never_inside_together() {
    contend(&[BiasedLock::try_visit, |lock| Some(lock.lock())], None);
}

#[test]
#[should_panic = "Causality violation"]
fn without_the_fence_both_get_in() {
    fences::HAS_LIGHT_FENCE.set(false);
    contend(&[BiasedLock::try_visit], Some(true));
}
