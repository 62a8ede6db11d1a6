//! A bit for each member of a node that sleeps. With them, whoever has news for hundreds of members reads a line or
//! two, instead of each member's own flag.
//!
//! A bit is up for as long as that flag may be, and the [same timing](super::attention) makes up for a missing fence.

use std::sync::atomic::compiler_fence;

use super::atomics::{AtomicU64, Ordering};

/// Some members of a node.
pub(super) struct MemberSet(Vec<u64>);

impl MemberSet {
    pub(super) fn of(members: impl Iterator<Item = usize>) -> Self {
        let mut words = Vec::new();
        for member in members {
            words.resize(words.len().max(member / 64 + 1), 0);
            words[member / 64] |= 1 << (member % 64);
        }
        Self(words)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Sleepers<'a>(pub(super) &'a [AtomicU64]);

impl Sleepers<'_> {
    /// For a member that is about to raise its flag.
    pub(super) fn add(self, member: usize) {
        self.0[member / 64].fetch_or(1 << (member % 64), Ordering::Relaxed);
    }

    pub(super) fn remove(self, member: usize) {
        self.0[member / 64].fetch_and(!(1 << (member % 64)), Ordering::Relaxed);
    }

    /// Those that are in the `set`, for anyone who has stored something that they may wait for.
    pub(super) fn among(self, set: &MemberSet) -> impl Iterator<Item = usize> {
        compiler_fence(Ordering::SeqCst);
        let words = self.0.iter().zip(&set.0).map(|(asleep, wanted)| asleep.load(Ordering::Relaxed) & wanted);
        words.enumerate().flat_map(|(word, bits)| members_in(word, bits))
    }
}

/// The members whose `bits` are set, among the 64 of one word.
#[inline(always)]
pub(super) fn members_in(word: usize, mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
