//! The words that guard one rank's part of a window, and what is done under them.
//!
//! They are in the node's shared memory, even if the part is not. The node's other ranks use them directly, and the
//! owner's engine uses the same words for ranks further away, so locks and accumulates hold among both kinds.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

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
    /// Held for the length of one accumulate, which costs one atomic instruction and leaves the kernel vectorised.
    updating: AtomicBool,
}

impl Control {
    /// Copies `target` to `old` and updates it, as one step.
    #[inline(always)]
    pub(super) fn update(&self, target: &Buffer<'_>, update: Update<'_, '_>, old: Option<&Buffer<'_>>) {
        self.take_turn().update(target, update, old);
    }

    /// Like [`Control::update`], for a `piece` of the target's packed bytes that may start and end inside its datatype.
    /// `old` is as long as the piece. It and the `operand` are contiguous, and both are overwritten.
    pub(super) fn update_piece(
        &self,
        target: &Buffer<'_>,
        piece: Range<usize>,
        op: Builtin,
        operand: &Buffer<'_>,
        old: &Buffer<'_>,
    ) {
        assert!(operand.len() <= piece.len() && old.len() == piece.len());
        let [new, old] = [operand, old].map(|bytes| bytes.run().expect("bytes are contiguous"));
        let kernel = kernel(op, target.datatype());
        let _turn = self.take_turn();
        // SAFETY: both copies have the lengths asserted, and are apart from each other and from the target.
        unsafe {
            target.transfer::<true>(piece.start, old, piece.len());
            kernel.run(new, old, new, operand.len() / kernel.size());
            target.transfer::<false>(piece.start, new, operand.len());
        }
    }

    #[inline(always)]
    pub(super) fn take_turn(&self) -> Turn<'_> {
        self.try_turn().unwrap_or_else(|| self.wait_for_turn())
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
        if let Some(old) = old {
            target.copy_to(old);
        }
        match update {
            Update::Combine(op, operand) if op != Builtin::NoOp => Op::predefined(op).apply(operand, target),
            Update::Swap { new, expected } if packed(target) == packed(expected) => new.copy_to(target),
            _ => return false,
        }
        true
    }
}

impl Drop for Turn<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.updating.store(false, Ordering::Release);
    }
}

/// The longest element that can be compared and swapped.
pub(super) const MAX_SWAP: usize = 16;

fn packed(element: &Buffer<'_>) -> [u8; MAX_SWAP] {
    let mut bytes = [0; MAX_SWAP];
    element.pack(0, &mut bytes[..element.len()]);
    bytes
}
