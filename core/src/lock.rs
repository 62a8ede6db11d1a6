//! A lock that costs its usual holder no atomic instruction.
//!
//! It is biased to one thread, its owner, which only raises a flag and checks that the bias stands. Anyone else takes a
//! mutex and revokes the bias. The progress thread hands the bias back after a visit. Once a second thread of the
//! program comes, it is a plain mutex, until one thread has again made many calls in a row. So every thread level is
//! always supported, and only threads that really call at the same time pay.
//!
//! # Rules
//!
//! 1. The owner has the value while its flag is up, if it saw the bias stand after raising the flag.
//! 2. Any thread has the value while it holds the mutex, once it has revoked the bias and seen the owner's flag down.
//! 3. Each side stores and then loads, with a [fence](super::fences) between. So at least one sees the other's store,
//!    and the two never have the value at once.
//! 4. The bias changes only under the mutex.
//! 5. A flag is one thread's for good, since a former owner may yet raise its flag, find the bias gone and lower it.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::fences::{
    AtomicBool, AtomicUsize, MISSES_FOR_BIAS, Mutex, MutexGuard, VISITOR_LOOKS, YIELDS_BEFORE_SLEEP,
    enable_heavy_fence, heavy_fence, light_fence, spin_loop, this_thread, yield_now,
};

const NOBODY: usize = 0;
/// Stands in for a fence on the owner's core. A store leaves its core within microseconds, or at the next interrupt.
const STORE_DRAIN: Duration = Duration::from_millis(20);

/// So many threads can be the owner in a lock's life. The word that names the owner has its flag in the low bits.
const FLAGS: usize = 64;

/// A value that must be told when a thread other than the owner may have changed it.
pub(crate) trait Shared {
    fn before_unlock(&mut self);

    /// Whether it can do without that for now.
    fn allows_bias(&self) -> bool;
}

pub(crate) struct BiasedLock<T> {
    owner: AtomicUsize,
    /// How often a thread has been unable to lock as the owner, since the mutex last changed hands. Races only blur it.
    misses: AtomicUsize,
    flags: [AtomicBool; FLAGS],
    mutex: Mutex<Threads>,
    value: UnsafeCell<T>,
}

struct Threads {
    /// The last to have taken the mutex, apart from visitors.
    last: usize,
    /// Whose each flag is.
    flagged: Vec<usize>,
    /// The kernel allows the heavy fence.
    may_bias: bool,
    /// The owner once the mutex is unlocked, unless its holder `has_earned_bias`.
    next_owner: usize,
    has_earned_bias: bool,
}

impl Threads {
    /// The word that makes the caller the owner, if it can have a flag.
    fn bias_to_caller(&mut self) -> Option<usize> {
        let me = this_thread();
        let flag = self.flagged.iter().position(|&thread| thread == me).unwrap_or(self.flagged.len());
        (self.may_bias && flag < FLAGS).then_some(())?;
        if flag == self.flagged.len() {
            self.flagged.push(me);
        }
        Some(me * FLAGS + flag)
    }
}

#[inline(always)]
fn is_caller(owner: usize) -> bool {
    owner / FLAGS == this_thread()
}

// SAFETY: by rule 3, one thread at a time has the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T: Shared> BiasedLock<T> {
    /// Where the kernel denies the heavy fence, the lock is a plain mutex.
    pub(crate) fn new(value: T) -> Self {
        let mut threads = Threads {
            last: this_thread(),
            flagged: Vec::new(),
            may_bias: enable_heavy_fence(),
            next_owner: NOBODY,
            has_earned_bias: false,
        };
        Self {
            owner: threads.bias_to_caller().unwrap_or(NOBODY).into(),
            misses: 0.into(),
            flags: std::array::from_fn(|_| false.into()),
            mutex: Mutex::new(threads),
            value: value.into(),
        }
    }

    /// Whether some thread has lately had the lock to itself.
    #[inline]
    pub(crate) fn is_biased(&self) -> bool {
        self.owner.load(Ordering::Relaxed) != NOBODY
    }

    pub(crate) fn is_biased_to_caller(&self) -> bool {
        is_caller(self.owner.load(Ordering::Relaxed))
    }

    /// Whose it is now.
    pub(crate) fn bias(&self) -> Bias {
        Bias(self.owner.load(Ordering::Relaxed))
    }

    /// Must not be called by a thread that holds the lock.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let hold = self.enter_as_owner().map_or_else(|| Hold::Mutex(self.contend()), Hold::Bias);
        Guard { lock: self, hold: ManuallyDrop::new(hold) }
    }

    /// Locks if that is free of cost. Only these calls earn a thread the bias, so one that merely waits does not.
    #[inline(always)]
    pub(crate) fn lock_as_owner(&self) -> Option<OwnerGuard<'_, T>> {
        let Some(flag) = self.enter_as_owner() else {
            self.misses.store(self.misses.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
            return None;
        };
        Some(OwnerGuard { lock: self, flag })
    }

    /// Gives the flag that it has raised.
    #[inline(always)]
    fn enter_as_owner(&self) -> Option<&AtomicBool> {
        let owner = self.owner.load(Ordering::Relaxed);
        if is_caller(owner) {
            let flag = &self.flags[owner % FLAGS];
            debug_assert!(!flag.load(Ordering::Relaxed), "the lock is not reentrant");
            flag.store(true, Ordering::Relaxed);
            light_fence();
            // Acquire: pairs with a visitor handing the bias back.
            if self.owner.load(Ordering::Acquire) == owner {
                return Some(flag);
            }
            flag.store(false, Ordering::Release);
        }
        None
    }

    /// Locks, and leaves the bias as it was. It fails if the owner stays inside, as one does whose core the visitor has
    /// just taken. Yielding to it would keep the visitor away for a whole time slice.
    pub(crate) fn try_visit(&self) -> Option<Guard<'_, T>> {
        self.visit(self.lock_mutex())
    }

    /// The same, which also fails if another thread has the mutex.
    pub(crate) fn try_visit_at_once(&self) -> Option<Guard<'_, T>> {
        self.visit(self.mutex.try_lock().ok()?)
    }

    fn visit<'a>(&'a self, contended: Contended<'a>) -> Option<Guard<'a, T>> {
        let contended = self.revoke(contended);
        let has_left = || {
            spin_loop();
            self.has_left(contended.next_owner)
        };
        if std::iter::repeat_with(has_left).take(VISITOR_LOOKS).any(|has_left| has_left) {
            return Some(Guard { lock: self, hold: ManuallyDrop::new(Hold::Mutex(contended)) });
        }
        self.owner.store(contended.next_owner, Ordering::Release);
        None
    }

    #[cold]
    fn contend(&self) -> Contended<'_> {
        // Threads that sleep on the mutex have its holder make a system call at nearly every unlock.
        let try_lock = |_| self.mutex.try_lock().inspect_err(|_| yield_now()).ok();
        let mut contended =
            self.revoke((0..YIELDS_BEFORE_SLEEP).find_map(try_lock).unwrap_or_else(|| self.lock_mutex()));
        while !self.has_left(contended.next_owner) {
            yield_now();
        }
        if !is_caller(contended.next_owner) {
            contended.next_owner = NOBODY;
            if std::mem::replace(&mut contended.last, this_thread()) != this_thread() {
                self.misses.store(0, Ordering::Relaxed);
            }
            contended.has_earned_bias = self.misses.load(Ordering::Relaxed) >= MISSES_FOR_BIAS;
        }
        contended
    }

    fn lock_mutex(&self) -> Contended<'_> {
        self.mutex.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the owner from coming in again without the mutex.
    fn revoke<'a>(&self, mut threads: Contended<'a>) -> Contended<'a> {
        let owner = self.owner.load(Ordering::Relaxed);
        if owner != NOBODY && !is_caller(owner) {
            self.owner.store(NOBODY, Ordering::SeqCst);
            if !heavy_fence() {
                // The program has since forbidden the call, as a sandbox does. If the owner has missed the news, it
                // has raised its flag before, which only needs time to show. There is no bias from now on.
                std::thread::sleep(STORE_DRAIN);
                while !self.has_left(owner) {
                    yield_now();
                }
                threads.may_bias = false;
            }
        }
        threads.next_owner = if threads.may_bias { owner } else { NOBODY };
        threads.has_earned_bias = false;
        threads
    }

    /// Acquire: pairs with the owner's release of its guard.
    fn has_left(&self, owner: usize) -> bool {
        owner == NOBODY || !self.flags[owner % FLAGS].load(Ordering::Acquire)
    }
}

/// A thread that has been the owner, or nobody.
pub(crate) struct Bias(usize);

/// It fits two registers. A larger one would put every guard on the stack, where reading it waits for earlier stores.
type Contended<'a> = MutexGuard<'a, Threads>;

enum Hold<'a> {
    /// With the flag that is up.
    Bias(&'a AtomicBool),
    Mutex(Contended<'a>),
}

pub(crate) struct Guard<'a, T: Shared> {
    lock: &'a BiasedLock<T>,
    /// Only `drop` drops it, so that the usual case is one store.
    hold: ManuallyDrop<Hold<'a>>,
}

impl<T: Shared> Guard<'_, T> {
    /// Whether it is held by the bias, and not by the mutex.
    #[inline(always)]
    pub(crate) fn is_owners(&self) -> bool {
        matches!(*self.hold, Hold::Bias(_))
    }

    /// Has the unlocking bring back a bias of this lock that the caller has ended.
    pub(crate) fn restore(&mut self, Bias(owner): Bias) {
        if self.allows_bias()
            && let Hold::Mutex(contended) = &mut *self.hold
            && contended.may_bias
        {
            (contended.next_owner, contended.has_earned_bias) = (owner, false);
        }
    }
}

/// A guard that fits two registers, and whose release is one store.
pub(crate) struct OwnerGuard<'a, T> {
    lock: &'a BiasedLock<T>,
    flag: &'a AtomicBool,
}

macro_rules! gives_the_value {
    ($($guard:ident),+) => {$(
        impl<T: Shared> Deref for $guard<'_, T> {
            type Target = T;

            #[inline(always)]
            fn deref(&self) -> &T {
                // SAFETY: a guard exists only while rule 1 or 2 gives its thread the value.
                unsafe { &*self.lock.value.get() }
            }
        }

        impl<T: Shared> DerefMut for $guard<'_, T> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: as for `deref`.
                unsafe { &mut *self.lock.value.get() }
            }
        }
    )+};
}

gives_the_value!(Guard, OwnerGuard);

impl<T> Drop for OwnerGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.flag.store(false, Ordering::Release);
    }
}

impl<T: Shared> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn leave<T: Shared>(lock: &BiasedLock<T>, mut contended: Contended<'_>) {
            // SAFETY: the mutex is still held (rule 2), and the guard's borrows have ended.
            let value = unsafe { &mut *lock.value.get() };
            value.before_unlock();
            let has_earned_bias = contended.has_earned_bias && value.allows_bias();
            let earned = has_earned_bias.then(|| contended.bias_to_caller()).flatten();
            lock.owner.store(earned.unwrap_or(contended.next_owner), Ordering::Release);
        }
        // SAFETY: the field is not used again.
        match unsafe { ManuallyDrop::take(&mut self.hold) } {
            Hold::Bias(flag) => flag.store(false, Ordering::Release),
            Hold::Mutex(contended) => leave(self.lock, contended),
        }
    }
}
