//! A lock that costs its usual holder no atomic instruction.
//!
//! It is biased to the thread that made it, which only raises a flag and checks that the bias stands. Anyone else takes
//! a mutex and revokes the bias. The progress thread hands the bias back when it leaves. Once a second thread of the
//! program comes, it is a plain mutex for good. So every thread level is always supported, and only programs that
//! really call from several threads pay.
//!
//! # Rules
//!
//! 1. The owner has the value while its flag is up, if it saw the bias stand after raising the flag.
//! 2. Any thread has the value while it holds the mutex, once it has revoked another's bias and seen the flag down.
//! 3. Each side stores and then loads, with a [fence](super::fences) between. So at least one sees the other's store,
//!    and the two never have the value at once.
//! 4. The bias changes only under the mutex.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::fences::{
    AtomicBool, AtomicUsize, Mutex, MutexGuard, VISITOR_LOOKS, enable_heavy_fence, heavy_fence, light_fence, spin_loop,
    this_thread, yield_now,
};

const NOBODY: usize = 0;
/// Stands in for a fence on the owner's core. A store leaves its core within microseconds, or at the next interrupt.
const STORE_DRAIN: Duration = Duration::from_millis(20);

/// A value that must be told when a thread other than the owner may have changed it.
pub(crate) trait Shared {
    fn before_unlock(&mut self);
}

pub(crate) struct BiasedLock<T> {
    owner: AtomicUsize,
    /// Written by the owner alone.
    owner_inside: AtomicBool,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: by rule 3, one thread at a time has the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

impl<T: Shared> BiasedLock<T> {
    /// Where the kernel denies the heavy fence, the lock starts as a plain mutex.
    pub(crate) fn new(value: T) -> Self {
        let owner = if enable_heavy_fence() { this_thread() } else { NOBODY };
        Self { owner: owner.into(), owner_inside: false.into(), mutex: Mutex::new(()), value: value.into() }
    }

    /// Whether the calling thread has had the lock to itself so far.
    #[inline]
    pub(crate) fn is_biased(&self) -> bool {
        self.owner.load(Ordering::Relaxed) != NOBODY
    }

    /// Must not be called by a thread that holds the lock.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, contended: if self.enter_as_owner() { None } else { Some(self.contend()) } }
    }

    /// Locks if that is free of cost.
    #[inline(always)]
    pub(crate) fn lock_as_owner(&self) -> Option<OwnerGuard<'_, T>> {
        if self.enter_as_owner() { Some(OwnerGuard { lock: self }) } else { None }
    }

    #[inline(always)]
    fn enter_as_owner(&self) -> bool {
        let me = this_thread();
        if self.owner.load(Ordering::Relaxed) == me {
            debug_assert!(!self.owner_inside.load(Ordering::Relaxed), "the lock is not reentrant");
            self.owner_inside.store(true, Ordering::Relaxed);
            light_fence();
            // Acquire: pairs with a visitor handing the bias back.
            if self.owner.load(Ordering::Acquire) == me {
                return true;
            }
            self.owner_inside.store(false, Ordering::Release);
        }
        false
    }

    /// Locks, and leaves the bias as it was. It fails if the owner stays inside, as one does whose core the visitor has
    /// just taken. Yielding to it would keep the visitor away for a whole time slice.
    pub(crate) fn try_visit(&self) -> Option<Guard<'_, T>> {
        let contended = self.revoke();
        let has_left = || {
            spin_loop();
            self.is_vacant()
        };
        if std::iter::repeat_with(has_left).take(VISITOR_LOOKS).any(|has_left| has_left) {
            return Some(Guard { lock: self, contended: Some(contended) });
        }
        self.owner.store(contended.next_owner, Ordering::Release);
        None
    }

    #[cold]
    fn contend(&self) -> Contended<'_> {
        let mut contended = self.revoke();
        if contended.next_owner != this_thread() {
            contended.next_owner = NOBODY;
        }
        while !self.is_vacant() {
            yield_now();
        }
        contended
    }

    /// Takes the mutex, and keeps the owner from coming in again without it.
    fn revoke(&self) -> Contended<'_> {
        let mutex = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let mut owner = self.owner.load(Ordering::Relaxed);
        if owner != NOBODY && owner != this_thread() {
            self.owner.store(NOBODY, Ordering::SeqCst);
            if !heavy_fence() {
                // The program has since forbidden the call, as a sandbox does. If the owner has missed the news, it
                // has raised its flag before, which only needs time to show. The bias is not handed back.
                std::thread::sleep(STORE_DRAIN);
                owner = NOBODY;
            }
        }
        Contended { _mutex: mutex, next_owner: owner }
    }

    /// Acquire: pairs with the owner's release of its guard.
    fn is_vacant(&self) -> bool {
        !self.owner_inside.load(Ordering::Acquire)
    }
}

struct Contended<'a> {
    _mutex: MutexGuard<'a, ()>,
    next_owner: usize,
}

pub(crate) struct Guard<'a, T: Shared> {
    lock: &'a BiasedLock<T>,
    contended: Option<Contended<'a>>,
}

impl<T: Shared> Guard<'_, T> {
    /// Whether it is held by the bias, and not by the mutex.
    #[inline(always)]
    pub(crate) fn is_owners(&self) -> bool {
        self.contended.is_none()
    }
}

/// A guard that is one pointer, and whose release is one store.
pub(crate) struct OwnerGuard<'a, T> {
    lock: &'a BiasedLock<T>,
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
        self.lock.owner_inside.store(false, Ordering::Release);
    }
}

impl<T: Shared> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn leave<T: Shared>(lock: &BiasedLock<T>, contended: Contended<'_>) {
            // SAFETY: the mutex is still held (rule 2), and the guard's borrows have ended.
            unsafe { &mut *lock.value.get() }.before_unlock();
            lock.owner.store(contended.next_owner, Ordering::Release);
        }
        match self.contended.take() {
            None => self.lock.owner_inside.store(false, Ordering::Release),
            Some(contended) => leave(self.lock, contended),
        }
    }
}
