//! How a rank finds its job. [`join`] asks whichever launcher started the process, and gives a [`Job`].
//!
//! [`pmi`] holds the parts of the PMI-1 protocol that a rank and `mpiexec` share, and [`report`] what a rank tells
//! `mpiexec` of a long wait.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

mod detect;
mod job;
mod node_map;
pub mod pmi;
mod pmix;
pub mod report;
pub mod settings;
mod singleton;

pub use detect::{is_launched, join};
pub use job::{Command, Departure, Departures, Error, Hardware, Job, Listener, Result, default_universe, id_from_name};
pub use node_map::NodeMap;
