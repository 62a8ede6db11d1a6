//! MPI's procedures. The build takes each `pub(crate) fn` here for the procedure of that name.

// The standard chooses the parameters.
#![allow(clippy::too_many_arguments)]

pub(crate) mod attributes;
pub(crate) mod buffers;
pub(crate) mod collectives;
pub(crate) mod communicators;
pub(crate) mod contents;
pub(crate) mod conversions;
pub(crate) mod datatypes;
pub(crate) mod environment;
pub(crate) mod errors;
pub(crate) mod file_access;
pub(crate) mod files;
pub(crate) mod generalized;
pub(crate) mod groups;
pub(crate) mod info;
pub(crate) mod memory;
pub(crate) mod one_sided;
pub(crate) mod operations;
pub(crate) mod packing;
pub(crate) mod partitioned;
pub(crate) mod point_to_point;
pub(crate) mod processes;
pub(crate) mod representations;
pub(crate) mod requests;
pub(crate) mod sessions;
pub(crate) mod statuses;
pub(crate) mod tool_counters;
pub(crate) mod tool_settings;
pub(crate) mod tools;
pub(crate) mod topologies;
pub(crate) mod windows;
