//! The shape of a machine, and where ranks go on it.
//!
//! A [`Machine`] is plain data, found through hwloc or, without it, in sysfs. A [`Policy`] places ranks on it.
//! Placement, the nearest adapter and the path between two ranks are pure functions, so any machine can be tested on
//! any other.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

mod core_list;
mod cpus;
#[cfg(feature = "hwloc")]
mod hwloc;
mod machine;
mod placement;
mod policy;
mod sysfs;

pub use core_list::CoreList;
pub use cpus::Cpus;
pub use machine::{Adapter, Level, Machine, Object};
pub use policy::Policy;

/// A failure, worded for the user.
pub type Result<T> = std::result::Result<T, String>;
