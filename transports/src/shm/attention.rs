//! How a sender gets a receiver's attention: which rings it polls, and whether it sleeps.
//!
//! Both live in lines that change rarely, so a send in a steady exchange pays two cached loads.
//!
//! A sleeper and its waker each store and then load, so without a full fence on both sides each can miss the other's
//! store. A fence would slow every send, and having the kernel run one on the senders' cores would interrupt every rank
//! that computes. Time takes its place. The receiver raises its flag, naps for about a millisecond with the flag up,
//! and looks again before it sleeps deeply. A sender that saw the flag down had issued its store by then, and a store
//! leaves a core within microseconds, so the second look finds it. Every later sender sees the flag. Processors promise
//! only that a store shows in finite time, so even a deep sleep has a time-out.

use std::sync::atomic::compiler_fence;

use super::atomics::{AtomicU32, AtomicU64, Ordering, fence};
use super::sleepers::members_in;

/// One receiver's words.
#[derive(Clone, Copy)]
pub(super) struct Attention<'a> {
    /// Not 0 while the receiver wants its doorbell rung.
    pub(super) asleep: &'a AtomicU32,
    /// A bit for each sender whose ring it polls. Senders set them; the receiver clears those of the silent.
    pub(super) watched: &'a [AtomicU64],
}

impl Attention<'_> {
    /// For a sender that has written a frame. True if it must ring the doorbell.
    #[inline(always)]
    pub(super) fn announce(self, sender: usize) -> bool {
        #[cold]
        #[inline(never)]
        fn set_bit(word: &AtomicU64, sender: usize) {
            word.fetch_or(1 << (sender % 64), Ordering::Release);
        }
        let word = &self.watched[sender / 64];
        compiler_fence(Ordering::SeqCst);
        if word.load(Ordering::Relaxed) >> (sender % 64) & 1 == 0 {
            set_bit(word, sender);
        }
        self.claim_wakeup()
    }

    /// For anyone who has stored something that the receiver may wait for. True for one caller in each sleep.
    #[inline(always)]
    pub(super) fn claim_wakeup(self) -> bool {
        compiler_fence(Ordering::SeqCst);
        self.asleep.load(Ordering::Relaxed) != 0 && self.asleep.swap(0, Ordering::Relaxed) != 0
    }

    /// For the receiver. Whatever it does not find by looking a nap after this call rings its doorbell.
    pub(super) fn fall_asleep(self) {
        self.asleep.store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub(super) fn wake_up(self) {
        self.asleep.store(0, Ordering::Relaxed);
    }

    /// The watched senders among the 64 of one word.
    #[inline(always)]
    pub(super) fn watched_in(self, word: usize) -> impl Iterator<Item = usize> + use<> {
        members_in(word, self.watched[word].load(Ordering::Acquire))
    }

    pub(super) fn watch(self, sender: usize) {
        self.watched[sender / 64].fetch_or(1 << (sender % 64), Ordering::Relaxed);
    }

    /// A frame written at this very moment may go unannounced, so the receiver still looks at the ring now and then,
    /// and before it sleeps.
    pub(super) fn unwatch(self, sender: usize) {
        self.watched[sender / 64].fetch_and(!(1 << (sender % 64)), Ordering::Relaxed);
    }
}
