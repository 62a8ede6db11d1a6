//! MPI in safe Rust, with nothing to install but this crate.
//!
//! Two types matter. [`Mpi`] is the process's membership of a job, and a [`Communicator`] is where messages are sent.
//! Its methods block. For the nonblocking, `async` and persistent forms of each, see [`Operation`].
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
//! In the examples of methods, `world` is `mpi.world()` and `me` is its rank. The job has two ranks unless they show more.
//!
//! # What safe code cannot do
//!
//! | Mistake | What prevents it |
//! |---|---|
//! | Touch a buffer in flight | It is borrowed for a [`Scope`], which waits for it even after a panic or `mem::forget`; or a [`Pending`] owns it |
//! | Communicate after finalize | Communicators, windows and files borrow [`Mpi`] |
//! | Make an invalid value from a message | Any bytes are a value of a [`Data`] type, or are made one |
//! | Race two collectives on one communicator | A [`Communicator`] is `Send` but not `Sync`: each thread takes a duplicate |
//! | Hold a reference to memory that another rank writes | A [`Window`] lends its memory only under its lock |
//!
//! # Features
//!
//! `launch` is on by default. `serde` adds messages of any serialisable value. `complex`, `half` and `ndarray` make
//! the types of `num-complex`, `half` and `ndarray` data. `hwloc`, `verbs` and `libfabric` add
//! placement by topology and RDMA, and need those libraries' development packages to build.

#![warn(missing_debug_implementations)]

#[cfg(feature = "ndarray")]
mod arrays;
mod c;
mod collectives;
mod communicator;
mod data;
mod device;
mod file;
mod group;
#[cfg(feature = "launch")]
mod launch;
mod layout;
mod message;
mod mpi;
mod op;
mod operation;
mod partitioned;
mod pending;
mod persistent;
mod plan;
mod point_to_point;
mod processes;
mod recovery;
mod representation;
mod scope;
mod topology;
#[cfg(feature = "serde")]
mod values;
mod window;

pub use c::{CCommunicator, MpiComm};
pub use communicator::Communicator;
pub use data::{Contiguous, Data, Elements, ElementsMut};
pub use device::{DeviceSlice, DeviceView};
pub use ferrule_core::{Class, Error, Lock, Mode, Result};
pub use ferrule_mpi_derive::Data;
pub use file::{File, OpenOptions};
pub use group::Group;
#[cfg(feature = "launch")]
pub use launch::{Launch, launch};
pub use layout::{Layout, View, ViewMut};
pub use message::Message;
pub use mpi::{LIBRARY_VERSION, MPI_VERSION, Mpi, processor_name, time, time_resolution};
pub use op::Op;
pub use operation::{NoData, NoRoom, Operation, Root};
pub use partitioned::{Partition, PartitionedReceive, PartitionedSend};
pub use pending::{Done, Pending};
pub use persistent::Persistent;
pub use point_to_point::{ANY_TAG, Source, Status};
pub use recovery::{Agreement, Deciding};
pub use representation::Representation;
pub use scope::{Receiving, Request, Scope};
pub use topology::{Grid, Neighbors, balanced_grid};
pub use window::{Epoch, Window};

/// What the derive's output calls. Not part of the API.
#[doc(hidden)]
pub mod private {
    pub use ferrule_core::Datatype;

    pub use crate::data::{cached, record};
}
