//! What the biased lock is made of. `tests/loom.rs` gives it the model checker's counterparts instead.
//!
//! The two fences are a pair. The light one costs nothing, and becomes a full fence when another thread runs the heavy
//! one, which has the kernel interrupt every core that runs a thread of this process.

pub(super) use std::hint::spin_loop;
pub(super) use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::atomic::{Ordering, compiler_fence};
pub(super) use std::sync::{Mutex, MutexGuard};
pub(super) use std::thread::yield_now;

/// How often a visitor looks whether the owner has left: a few microseconds, in which one that is running ends its
/// call.
pub(super) const VISITOR_LOOKS: usize = 256;

/// How often a thread that finds the mutex taken yields and tries again. The holder makes several calls meanwhile, with
/// the engine in its own cache.
pub(super) const YIELDS_BEFORE_SLEEP: usize = 16;

/// After so many calls in a row that a bias would have made cheaper, a thread gets it. They have by then cost about as
/// much as revoking it will.
pub(super) const MISSES_FOR_BIAS: usize = 64;

/// A number that no other live thread has, and that is not 0. It is an address, and so has some high bits to spare.
#[inline(always)]
pub(super) fn this_thread() -> usize {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread control block's own address in its first word.
    unsafe {
        let address;
        std::arch::asm!("mov {}, fs:0", out(reg) address, options(nostack, pure, readonly, preserves_flags));
        address
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::pthread_self() as usize
    }
}

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Prepares for [`heavy_fence`]. False if the kernel denies it.
pub(super) fn enable_heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
}

/// False if the kernel denies it.
pub(super) fn heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

#[inline(always)]
pub(super) fn light_fence() {
    compiler_fence(Ordering::SeqCst);
}

#[cfg(test)]
mod tests {
    use super::super::lock::{BiasedLock, Guard, Shared};

    impl Shared for u64 {
        fn before_unlock(&mut self) {}

        fn allows_bias(&self) -> bool {
            self.is_multiple_of(2)
        }
    }

    fn increment(mut guard: Guard<'_, u64>) {
        let seen = std::hint::black_box(*guard);
        *guard = seen + 1;
    }

    #[test]
    fn a_visitor_that_finds_the_owner_inside_leaves_all_as_it_was() {
        let lock = BiasedLock::new(0u64);
        let visit = || std::thread::scope(|scope| scope.spawn(|| lock.try_visit().map(increment)).join().unwrap());
        // Without `membarrier` there is no owner, and a visitor waits for the mutex.
        if let Some(inside) = lock.lock_as_owner() {
            assert_eq!(visit(), None);
            drop(inside);
            assert!(lock.lock_as_owner().is_some());
        }
        assert_eq!((visit(), *lock.lock()), (Some(()), 1));
    }

    #[test]
    fn a_thread_earns_the_bias_by_calls_and_only_while_the_value_allows_it() {
        let lock = BiasedLock::new(1u64);
        let can_bias = lock.is_biased();
        let is_earned = |calls: usize| {
            let call = || {
                drop(lock.lock_as_owner());
                drop(lock.lock());
            };
            (0..calls).for_each(|_| call());
            (0..1000).for_each(|_| drop(lock.lock()));
            lock.lock().is_owners()
        };
        let in_another_thread =
            |calls| std::thread::scope(|scope| scope.spawn(move || is_earned(calls)).join().unwrap());
        assert!(!in_another_thread(1000));
        increment(lock.lock());
        assert_eq!([is_earned(super::MISSES_FOR_BIAS / 2), is_earned(super::MISSES_FOR_BIAS)], [false, can_bias]);
        assert_eq!([in_another_thread(1000), is_earned(1)], [can_bias, false]);

        assert_eq!(is_earned(1000), can_bias);
        let bias = lock.bias();
        std::thread::scope(|scope| scope.spawn(|| lock.lock().restore(bias)).join().unwrap());
        assert_eq!(lock.lock().is_owners(), can_bias);
    }

    #[test]
    fn no_update_is_lost_to_a_visitor_or_a_second_thread() {
        let lock = BiasedLock::new(0u64);
        let was_biased = lock.is_biased();
        let mut total = 0;
        for visiting in [true, false] {
            std::thread::scope(|scope| {
                let enter = || if visiting { lock.try_visit() } else { Some(lock.lock()) };
                let other =
                    scope.spawn(move || std::iter::repeat_with(enter).flatten().take(5_000).for_each(increment));
                while !other.is_finished() {
                    increment(lock.lock());
                    total += 1;
                }
            });
            total += 5_000;
            assert_eq!((*lock.lock(), lock.is_biased()), (total, was_biased && visiting));
        }
    }
}
