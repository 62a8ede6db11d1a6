//! MPI in safe Rust, with nothing to install but this crate.
//!
//! Two types matter. [`Mpi`] is the process's membership of a job, and a [`Communicator`] is where messages are sent.
//!
//! ```
//! use ferrule_mpi::{Op, launch};
//!
//! # fn main() -> ferrule_mpi::Result<()> {
//! launch(4, |mpi| {
//!     let world = mpi.world();
//!     let mut sum = [0];
//!     world.all_reduce(&[world.rank()], &mut sum, &Op::SUM)?;
//!     assert_eq!(sum, [0 + 1 + 2 + 3]);
//!     Ok(())
//! })
//! # }
//! ```
//!
//! [`launch`] starts the ranks itself, so `cargo run` and `cargo test` are enough. Under `mpiexec` or `srun`, the same
//! program becomes one of the ranks that those start, as does one that calls [`Mpi::init`].
//!
//! # What safe code cannot do
//!
//! | Mistake | What prevents it |
//! |---|---|
//! | Touch a buffer in flight | It is borrowed for a [`Scope`], which waits for it even after a panic or `mem::forget` |
//! | Communicate after finalize | Communicators, windows and files borrow [`Mpi`] |
//! | Make an invalid value from a message | Any bytes are a value of a [`Data`] type |
//! | Race two collectives on one communicator | A [`Communicator`] is `Send` but not `Sync`: each thread takes a duplicate |
//! | Hold a reference to memory that another rank writes | A [`Window`] lends its memory only under its lock |
//!
//! # Features
//!
//! `launch` is on by default. `serde` adds messages of any serialisable value. `hwloc`, `verbs` and `libfabric` add
//! placement by topology and RDMA, and need those libraries' development packages to build.

mod collectives;
mod communicator;
mod data;
mod file;
#[cfg(feature = "launch")]
mod launch;
mod layout;
mod mpi;
mod op;
mod persistent;
mod point_to_point;
mod recovery;
mod scope;
mod topology;
#[cfg(feature = "serde")]
mod values;
mod window;

pub use communicator::Communicator;
pub use data::{Data, Elements, ElementsMut};
pub use ferrule_core::{Class, Error, Lock, Mode, Result};
pub use ferrule_mpi_derive::Data;
pub use file::{File, OpenOptions, Representation};
#[cfg(feature = "launch")]
pub use launch::launch;
pub use layout::{Layout, View, ViewMut};
pub use mpi::Mpi;
pub use op::Op;
pub use persistent::Persistent;
pub use point_to_point::{ANY_TAG, Source, Status};
pub use recovery::{Agreement, Deciding};
pub use scope::{Receiving, Request, Scope};
pub use topology::{Grid, balanced_grid};
pub use window::{Epoch, Window};

/// What the derive's output calls. Not part of the API.
#[doc(hidden)]
pub mod private {
    pub use ferrule_core::Datatype;

    pub use crate::data::{cached, record};
}
