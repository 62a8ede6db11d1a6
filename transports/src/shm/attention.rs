//! How a sender gets a receiver's attention: which rings it polls, and whether it sleeps.
//!
//! Both live in lines that change rarely, so a send in a steady exchange pays two cached loads.

use super::atomics::{AtomicU32, AtomicU64, Ordering, fence, heavy_fence, light_fence};
use crate::Sleep;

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
        let (word, bit) = (&self.watched[sender / 64], 1 << (sender % 64));
        light_fence();
        if word.load(Ordering::Relaxed) & bit == 0 {
            word.fetch_or(bit, Ordering::Release);
        }
        self.claim_wakeup()
    }

    /// For anyone who has stored something that the receiver may wait for. True for one caller in each sleep.
    #[inline(always)]
    pub(super) fn claim_wakeup(self) -> bool {
        light_fence();
        self.asleep.load(Ordering::Relaxed) != 0 && self.asleep.swap(0, Ordering::Relaxed) != 0
    }

    /// For the receiver. Whatever it does not find by looking after this call rings its doorbell.
    pub(super) fn fall_asleep(self, sleep: Sleep) {
        self.asleep.store(1, Ordering::Relaxed);
        match sleep {
            Sleep::Nap => fence(Ordering::SeqCst),
            // It interrupts the cores of all running ranks, so it is kept for waits that have proved long.
            Sleep::Deep => heavy_fence(),
        }
    }

    pub(super) fn wake_up(self) {
        self.asleep.store(0, Ordering::Relaxed);
    }

    /// The watched senders among the 64 of one word.
    #[inline(always)]
    pub(super) fn watched_in(self, word: usize) -> impl Iterator<Item = usize> + use<> {
        let mut bits = self.watched[word].load(Ordering::Acquire);
        std::iter::from_fn(move || {
            let lowest = (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize);
            bits &= bits.wrapping_sub(1);
            lowest
        })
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
