//! What the C library offers to a Rust program's [copy](super::copies), so that the two can trade communicators.

use std::mem::MaybeUninit;

use super::copies::{self, Outcome};
use super::guest::Host;
use crate::error;
use crate::error::Result;

/// How far the C library has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Stage {
    /// It has not joined the job.
    Loaded,
    /// It has, by `MPI_Init` or by a session.
    Joined,
    /// It has left the job.
    Finalized,
}

/// The C library's side. A handle is a communicator's, as C passes it.
#[repr(C)]
pub struct CLibrary {
    /// How far it has come.
    pub stage: extern "C" fn() -> Stage,
    /// `MPI_Init_thread` with `MPI_THREAD_MULTIPLE`, unless that has been called. It says whether it has done so.
    pub init: extern "C" fn(&mut bool) -> Outcome,
    /// `MPI_Finalize`, unless that has been called.
    pub finalize: extern "C" fn() -> Outcome,
    /// This process's rank in its world, once it has joined.
    pub rank: extern "C" fn() -> u32,
    /// Makes a communicator of so many ranks of that world, who all give the same tag.
    pub create: unsafe extern "C" fn(ranks: *const u32, count: usize, tag: u64, handle: &mut isize) -> Outcome,
    /// `MPI_Comm_free`.
    pub free: unsafe extern "C" fn(handle: isize) -> Outcome,
    /// Makes a host of a communicator.
    pub host: unsafe extern "C" fn(handle: isize, &mut MaybeUninit<Host>) -> Outcome,
}

impl CLibrary {
    /// The kind of the [note](crate::note) that points to one.
    pub const NOTE: u32 = 2;

    /// The one that the process has loaded. Of several, it is the first that has joined the job.
    pub fn find() -> Result<&'static Self> {
        // SAFETY: this kind of note names one.
        let all = unsafe { copies::find::<Self>(Self::NOTE) };
        let joined = all.iter().find(|library| (library.stage)() == Stage::Joined);
        joined.or(all.first()).copied().ok_or_else(|| {
            error!(
                Other,
                "the process has not loaded Ferrule's C library. Link the C code as `mpicc -show` says, or put \
                 `ferrule exec` before a program that is linked to another MPI"
            )
        })
    }
}
