//! The words that guard one rank's part of a window, and what is done under them.
//!
//! They are in shared memory when the window is. The node's other ranks then use them directly, and the owner's engine
//! uses the same words for ranks further away, so locks and accumulates hold among both kinds.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::{Buffer, Builtin, Op};

const EXCLUSIVE: u32 = u32::MAX;

/// The kind of a passive-target lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Other shared locks may be held at the same time.
    Shared,
    /// No other lock may.
    Exclusive,
}

/// What an atomic access does to the target.
#[derive(Clone, Copy)]
pub(crate) enum Update<'a> {
    /// Combines it with the operand, which [`Builtin::NoOp`] ignores.
    Combine(Builtin, &'a Buffer),
    /// Replaces it by `new` if it equals `expected`.
    Swap { new: &'a Buffer, expected: &'a Buffer },
}

/// Zeroes are its initial state.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Control {
    /// How many shared locks are held, or [`EXCLUSIVE`].
    holders: AtomicU32,
    /// Held for the length of one accumulate, which costs one atomic instruction and leaves the kernel vectorised.
    updating: AtomicBool,
}

impl Control {
    pub(crate) fn try_lock(&self, lock: Lock) -> bool {
        let next = |holders| match lock {
            Lock::Shared => (holders != EXCLUSIVE).then(|| holders + 1),
            Lock::Exclusive => (holders == 0).then_some(EXCLUSIVE),
        };
        self.holders.fetch_update(Ordering::Acquire, Ordering::Relaxed, next).is_ok()
    }

    pub(crate) fn unlock(&self, lock: Lock) {
        self.holders.fetch_sub(if lock == Lock::Shared { 1 } else { EXCLUSIVE }, Ordering::Release);
    }

    /// Copies `target` to `old` and updates it, as one step.
    #[inline(always)]
    pub(crate) fn update(&self, target: &Buffer, update: Update<'_>, old: Option<&Buffer>) {
        let _turn = self.try_turn().unwrap_or_else(|| self.wait_for_turn());
        if let Some(old) = old {
            target.copy_to(old);
        }
        match update {
            Update::Combine(op, operand) => Op::predefined(op).apply(operand, target),
            Update::Swap { new, expected } if packed(target) == packed(expected) => new.copy_to(target),
            Update::Swap { .. } => {}
        }
    }

    #[inline(always)]
    pub(super) fn try_turn(&self) -> Option<Turn<'_>> {
        if self.updating.swap(true, Ordering::Acquire) { None } else { Some(Turn(self)) }
    }

    #[cold]
    fn wait_for_turn(&self) -> Turn<'_> {
        let mut spins = 0..256;
        loop {
            if !self.updating.load(Ordering::Relaxed)
                && let Some(turn) = self.try_turn()
            {
                return turn;
            }
            // The holder may have lost its core.
            if spins.next().is_some() { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}

/// The right to update a part, until it is dropped.
pub(super) struct Turn<'a>(&'a Control);

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.updating.store(false, Ordering::Release);
    }
}

/// The longest element that can be compared and swapped.
pub(super) const MAX_SWAP: usize = 16;

fn packed(element: &Buffer) -> [u8; MAX_SWAP] {
    let mut bytes = [0; MAX_SWAP];
    element.pack(0, &mut bytes[..element.len()]);
    bytes
}
