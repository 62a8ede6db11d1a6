//! MPI's semantics: matching, protocols, requests, datatypes, collectives, windows and files. Knows no ABI.
//!
//! Two types matter. A [`Runtime`] is one process's instance of MPI, and a [`Comm`] is where communication happens.
//! Data is described by a [`Buffer`], whose constructor is the one unsafe step. Nonblocking calls give a [`Request`].
//! All that a rank knows is in its runtime, so a test can run a thousand ranks in one process.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

// The modules stand in layers, lowest first. Each imports only from those before it, which `tests/layers.rs` checks.

// Values that every layer uses.
mod error;

mod log;

mod codec;

mod boxed;

mod maps;

mod threads;

mod fences;

mod lock;

mod settings;

mod envelope;

mod status;

mod info;

mod group;

mod datatype;

mod buffer;

mod op;

mod channel;

mod process;

// Which call of the program each thread is in.
pub mod calls;

// Requests, matching, protocols and registration.
mod engine;

// Threads, waiting and background progress.
mod runtime;

// MPI's semantics.
mod session;

mod coll;

mod comm;

mod p2p;

mod rma;

mod file;

mod job;

pub use buffer::{Buffer, Located, Mirror};
pub use coll::{Blocks, Collective, Neighbors, Reduction, Root};
pub use comm::{Cart, Comm, DistGraph, Edge, Graph, Places, Topology, balance_dimensions};
pub use datatype::{Contents, Datatype, Distributed, Distribution, Order, Predefined, TypeClass};
pub use engine::{Attachment, Generalized, Request, Traffic};
#[cfg(fuzzing)]
pub use engine::{fuzz_header, fuzz_share};
pub use envelope::{Context, Rank, Source, Tag};
pub use error::{Class, Error, Result};
pub use ferrule_bootstrap::{Command, Departure, is_launched};
pub use ferrule_gpu::may_be_in_use as gpu_may_be_in_use;
pub use ferrule_observe::python::has_ended as python_has_ended;
pub use ferrule_transports::{Kind as TransportKind, Span};
pub use file::{Conversion, File, OpenMode, Position, Representation, Transfer, View, Whence, delete_file};
#[cfg(fuzzing)]
pub use file::{fuzz_file_hints, fuzz_lustre_layout};
pub use group::{Comparison, Group};
pub use info::{Info, MEMORY_KINDS};
pub use job::{CLibrary, Host, Outcome, Stage};
pub use op::{Builtin, Kernel, Op};
pub use p2p::{BsendBuffer, Message, Mode, Outbound};
pub use process::{at_successful_exit, host_name, tick, time};
#[cfg(fuzzing)]
pub use rma::fuzz_window_header;
pub use rma::{Allocation, Flavor, Lock, Operation, Part, TargetBuffer, Window};
#[cfg(fuzzing)]
pub use runtime::fuzz_notice;
pub use runtime::{Batch, Found, Runtime, Scheduler, Sleeper, Surroundings, Work, probe_transport};
pub use session::Session;
pub use settings::{
    Algorithm, InitialErrhandler, Setting, Settings, SiteDefaults, Topics, Value as SettingValue, text_lines,
};
pub use status::{Completion, Status};
