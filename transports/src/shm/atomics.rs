//! The atomics and fences of the shared-memory protocols, which `--cfg loom` swaps for the model checker's.
//!
//! A sleeper and its waker each store and then load, which needs a full fence on both sides. Senders are many and
//! hurried, so the sleeper pays for both: [`heavy_fence`] makes every running [`light_fence`] a full one.

#[cfg(loom)]
pub(super) use loom::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};
#[cfg(not(loom))]
pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

/// Opts this process in to other processes' heavy fences.
pub(super) fn accept_heavy_fences() {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

#[inline(always)]
pub(super) fn light_fence() {
    if cfg!(loom) { fence(Ordering::SeqCst) } else { std::sync::atomic::compiler_fence(Ordering::SeqCst) }
}

pub(super) fn heavy_fence() {
    if cfg!(loom) { fence(Ordering::SeqCst) } else { membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED) }
}

/// Where a sandbox denies the call, a wake-up can be lost in a rare race, and the sleeper's time-out makes up for it.
fn membarrier(command: libc::c_int) {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
}
