//! One-sided communication.
//!
//! A target whose memory this process has mapped is reached with loads, stores and CPU atomics. Another on the same node
//! may be reached by [single copies](near). All else goes through the engine: by RDMA, or by an active message that the
//! target serves, if need be on its progress thread.
//!
//! # Rules
//!
//! 1. A window's memory and control words last until [`Window::free`]. That first waits for all ranks to stop using
//!    them, and removes the window's handler. A window that is dropped leaks them, and so does one whose making fails
//!    once another rank may have ended its own.
//! 2. Every access is checked to lie inside its target's part, or in memory that the target has attached.
//! 3. The program's epochs keep conflicting accesses apart, as MPI asks. Accumulates may conflict, and take turns.

mod access;
mod attached;
mod control;
mod create;
mod holdings;
mod lock;
mod memory;
mod near;
mod origin;
mod shortcuts;
mod sync;
mod target;
mod wire;

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Release};
use std::sync::{Arc, Mutex, PoisonError};

use ferrule_transports::Span;

pub use self::access::{Operation, TargetBuffer};
use self::control::{Control, Updater};
use self::holdings::Holdings;
pub use self::lock::Lock;
pub use self::memory::Allocation;
use self::near::{NearPart, Succession};
use self::origin::RemotePart;
use self::sync::Epochs;
use self::target::Exposure;
#[cfg(fuzzing)]
pub use self::wire::fuzz_window_header;
use crate::buffer::is_on_gpu;
use crate::comm::Comm;
use crate::engine::{CounterSet, Engine, Outstanding};
use crate::ensure;
use crate::envelope::Rank;
use crate::error::Result;
use crate::info::Info;

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// The program lent it.
    Create,
    /// The library allocated it.
    Allocate,
    /// The library allocated it, and all ranks can load and store all of it.
    Shared,
    /// The program attaches and detaches it.
    Dynamic,
}

impl Flavor {
    /// Whether the memory is the program's.
    fn is_lent(self) -> bool {
        matches!(self, Self::Create | Self::Dynamic)
    }
}

/// One rank's part of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Where it starts in this process, or null if it is not mapped here.
    pub base: *mut u8,
    /// Its bytes.
    pub len: usize,
    /// The bytes in one unit of displacement.
    pub unit: usize,
}

struct Target {
    part: Part,
    /// Not null if this process may use the control words itself.
    control: *const Control,
    /// The same, if it may also load and store the part.
    mapped: *const Control,
    near: Option<Box<NearPart>>,
    remote: RemotePart,
    /// This process's access epoch there, as a [`sync::Access`].
    access: AtomicU8,
}

impl Target {
    /// Its control words, if this process may use them itself.
    #[inline(always)]
    fn control(&self) -> Option<&Control> {
        // SAFETY: they last as long as the window (rule 1).
        unsafe { self.control.as_ref() }
    }

    /// The same, if it may also load and store the part.
    #[inline(always)]
    fn mapped(&self) -> Option<&Control> {
        // SAFETY: as above.
        unsafe { self.mapped.as_ref() }
    }
}

/// An `MPI_Win`. It must be ended with [`Window::free`]: dropping it leaks its memory, which others may still use.
pub struct Window {
    comm: Comm,
    exposure: Arc<Exposure>,
    updater: Updater,
    /// Counts what is outstanding at each target.
    counters: CounterSet,
    flavor: Flavor,
    targets: Box<[Target]>,
    /// Whether any target is reached through the engine.
    has_remote: bool,
    /// A fence has opened an epoch, and whether that has been used.
    fenced: AtomicBool,
    fence_used: AtomicBool,
    /// Counts synchronisations that need no progress themselves.
    idle_syncs: AtomicU32,
    succession: Succession,
    epochs: Mutex<Epochs>,
    hints: Mutex<Info>,
    holdings: Holdings,
}

// SAFETY: its pointers lead to memory that lasts (rule 1), and rule 3 orders the accesses of all threads.
unsafe impl Send for Window {}
// SAFETY: as for `Send`.
unsafe impl Sync for Window {}

const HINTS: &[(&str, &str)] = &[
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
];

impl Window {
    /// A communicator of its own, with the window's group. Errors of the window's requests carry its context.
    #[inline]
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// How it got its memory.
    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The caller's own part.
    pub fn own_part(&self) -> Part {
        self.targets[self.comm.rank().index()].part
    }

    /// `MPI_Win_shared_query`: a rank's part, or for `None` the first that is not empty. One that is not mapped here
    /// is shown as empty.
    pub fn shared_part(&self, rank: Option<Rank>) -> Result<Part> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "a dynamic window has no memory of its own");
        let visible =
            |Target { part, .. }: &Target| Part { len: if part.base.is_null() { 0 } else { part.len }, ..*part };
        Ok(match rank {
            Some(rank) => visible(self.target(rank)?),
            None => visible(self.targets.iter().find(|target| target.part.len > 0).unwrap_or(&self.targets[0])),
        })
    }

    /// The hints in force. They allow for weaker guarantees than every window here gives.
    pub fn hints(&self) -> Info {
        self.comm().with_memory_kinds(self.hints.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Changes the hints that it knows, and ignores the rest.
    pub fn set_hints(&self, new: &Info) {
        self.hints.lock().unwrap_or_else(PoisonError::into_inner).update(new);
    }

    /// Makes memory part of a dynamic window.
    pub fn attach(&self, memory: Span) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, RmaFlavor, "memory can be attached only to a dynamic window");
        self.exposure.has_gpu_memory.fetch_or(is_on_gpu(memory), Release);
        self.exposure.attached().attach(memory.start().expose_provenance(), memory.len())
    }

    /// Takes the memory attached at `start` out of a dynamic window.
    pub fn detach(&self, start: *const u8) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, RmaFlavor, "memory can be detached only from a dynamic window");
        self.exposure.attached().detach(start.addr())
    }

    /// A target's part, if an access of `len` bytes is to be a single copy. None passes an earlier message.
    #[inline(always)]
    fn to_copy<'a>(&self, target: &'a Target, len: usize) -> Option<&'a NearPart> {
        let (near, runtime) = (target.near.as_deref().filter(|_| target.is_locked())?, self.comm.runtime());
        let is_idle = || self.outstanding(&mut runtime.lock(), Some(target.remote.rank())).all == 0;
        (near.is_better_copied(&self.succession, runtime, len) && target.remote.is_confirmed() && is_idle())
            .then_some(near)
    }

    /// The accesses and questions that are not complete here, to one target or to all.
    #[inline]
    fn outstanding(&self, engine: &mut Engine, rank: Option<Rank>) -> Outstanding {
        engine.counters().outstanding(self.counters, rank.map(|rank| rank.0))
    }

    #[inline(always)]
    fn has_lost_ranks(&self) -> bool {
        self.comm.participants().is_disturbed()
    }

    /// Fails if a target is gone.
    #[inline(always)]
    fn check_alive(&self, target: &Target) -> Result<()> {
        if self.has_lost_ranks() { self.comm.runtime().lock().check_alive(target.remote.peer()) } else { Ok(()) }
    }

    #[inline(always)]
    fn target(&self, rank: Rank) -> Result<&Target> {
        self.targets.get(rank.index()).ok_or_else(|| self.comm.group().check(rank).expect_err("it is out of range"))
    }
}
