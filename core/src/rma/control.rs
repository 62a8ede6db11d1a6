//! The words that guard one rank's part of a window, and what is done under them.
//!
//! They are in the node's shared memory, even if the part is not. The node's other ranks use them directly, and the
//! owner's engine uses the same words for ranks further away, so locks and accumulates hold among both kinds.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use ferrule_transports::{Body, NodeMemory};

use super::lock::FairLock;
use crate::buffer::Buffer;
use crate::datatype::{Datatype, Predefined};
use crate::op::{Builtin, Kernel, Op};

/// What an atomic access does to the target.
#[derive(Clone, Copy)]
pub(super) enum Update<'a, 'b> {
    /// Combines it with the operand, which [`Builtin::NoOp`] ignores.
    Combine(Builtin, &'a Buffer<'b>),
    /// Replaces it by `new` if it equals `expected`.
    Swap { new: &'a Buffer<'b>, expected: &'a Buffer<'b> },
}

/// Zeroes are its initial state.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Control {
    pub(super) lock: FairLock,
    /// Held for the length of one accumulate, which costs one atomic instruction and leaves the kernel vectorised. It
    /// has the holder's [number](Updater), or zero.
    updating: AtomicU32,
    /// A rank of another node has died while it held the lock.
    pub(super) is_lock_lost: AtomicBool,
    /// In a job that outlives its ranks, the locks of this node's parts that this part's owner holds or waits for.
    pub(super) locks_in_use: AtomicU32,
}

/// This process, as the holder of turns.
pub(super) struct Updater {
    /// Its member number on the node plus one.
    number: u32,
    node: Option<Arc<NodeMemory>>,
}

impl Updater {
    pub(super) fn on(node: Option<&Arc<NodeMemory>>) -> Self {
        Self { number: node.map_or(0, |node| node.me() as u32) + 1, node: node.cloned() }
    }

    fn has_outlived(&self, number: u32) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_lost(number as usize - 1))
    }
}

impl Control {
    /// Like [`Turn::update`], for a `piece` of the target's packed bytes that may start and end inside its datatype.
    /// `old` is as long as the piece. It and the `operand` are contiguous, and both are overwritten.
    pub(super) fn update_piece(
        &self,
        updater: &Updater,
        target: &Buffer<'_>,
        piece: Range<usize>,
        op: Builtin,
        operand: &Buffer<'_>,
        old: &Buffer<'_>,
    ) {
        assert!(operand.len() <= piece.len() && old.len() == piece.len());
        let [new, old] = [operand, old].map(|bytes| bytes.run().expect("bytes are contiguous"));
        let kernel = kernel(op, target.datatype());
        let _turn = self.take_turn(updater);
        // SAFETY: both copies have the lengths asserted, and are apart from each other and from the target.
        unsafe {
            target.transfer::<true>(piece.start, old, piece.len());
            kernel.run(new, old, new, operand.len() / kernel.size());
            target.transfer::<false>(piece.start, new, operand.len());
        }
    }

    #[inline(always)]
    pub(super) fn take_turn(&self, updater: &Updater) -> Turn<'_> {
        self.try_turn(updater).unwrap_or_else(|| self.wait_for_turn(updater))
    }

    #[inline(always)]
    pub(super) fn try_turn(&self, updater: &Updater) -> Option<Turn<'_>> {
        self.take_turn_from(0, updater)
    }

    #[inline(always)]
    fn take_turn_from(&self, holder: u32, updater: &Updater) -> Option<Turn<'_>> {
        self.updating
            .compare_exchange(holder, updater.number, Ordering::Acquire, Ordering::Relaxed)
            .ok()
            .map(|_| Turn(self))
    }

    /// A holder that has died may have updated only some elements, as if its accumulate had been shorter.
    #[cold]
    fn wait_for_turn(&self, updater: &Updater) -> Turn<'_> {
        let mut spins = 0..256;
        loop {
            let holder = self.updating.load(Ordering::Relaxed);
            if (holder == 0 || spins.is_empty() && updater.has_outlived(holder))
                && let Some(turn) = self.take_turn_from(holder, updater)
            {
                return turn;
            }
            // The holder may have lost its core.
            if spins.next().is_some() { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}

/// Data of several types can only be replaced or read, which is done byte by byte.
fn kernel(op: Builtin, datatype: &Datatype) -> Kernel {
    let kernel = Kernel::find(op, datatype.elements()).or_else(|| Kernel::for_named(op, Predefined::Byte));
    kernel.expect("the operation was checked")
}

/// The bytes of an accumulate that one message carries, and so that its target stages at a time. No basic element is
/// cut, so each is still updated atomically.
pub(super) fn piece_len(datatype: &Datatype) -> usize {
    const LONGEST: usize = 256 << 10;
    let unit = Some(datatype.size()).filter(|size| (1..=LONGEST).contains(size));
    LONGEST - LONGEST % unit.unwrap_or_else(|| kernel(Builtin::Replace, datatype).size())
}

/// The right to update a part, until it is dropped.
pub(super) struct Turn<'a>(&'a Control);

impl Turn<'_> {
    /// Copies `target` to `old` and updates it. False if that has written nothing.
    #[inline(always)]
    pub(super) fn update(&self, target: &Buffer<'_>, update: Update<'_, '_>, old: Option<&Buffer<'_>>) -> bool {
        // A program may have the old contents written over the value that it expects.
        let swaps = matches!(update, Update::Swap { expected, .. } if are_equal(target, expected));
        if let Some(old) = old {
            target.copy_to(old);
        }
        match update {
            Update::Combine(op, operand) if op != Builtin::NoOp => Op::predefined(op).apply(operand, target),
            Update::Swap { new, .. } if swaps => new.copy_to(target),
            _ => return false,
        }
        true
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.updating.store(0, Ordering::Release);
    }
}

/// The longest element that can be compared and swapped.
pub(super) const MAX_SWAP: usize = 16;

/// Whether two such elements have the same bytes.
#[inline]
fn are_equal(left: &Buffer<'_>, right: &Buffer<'_>) -> bool {
    #[cold]
    fn packed(element: &Buffer<'_>) -> [u8; MAX_SWAP] {
        let mut bytes = [0; MAX_SWAP];
        element.pack(0, &mut bytes[..element.len()]);
        bytes
    }
    left.as_bytes().zip(right.as_bytes()).map_or_else(|| packed(left) == packed(right), |(left, right)| left == right)
}
