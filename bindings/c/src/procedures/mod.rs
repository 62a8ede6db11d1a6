//! MPI's procedures. Each exported function calls its namesake here, in whichever file that is.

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
pub(crate) mod recovery;
pub(crate) mod representations;
pub(crate) mod requests;
pub(crate) mod sessions;
pub(crate) mod statuses;
pub(crate) mod tool_counters;
pub(crate) mod tool_settings;
pub(crate) mod tools;
pub(crate) mod topologies;
pub(crate) mod windows;

pub(crate) use attributes::*;
pub(crate) use buffers::*;
pub(crate) use collectives::*;
pub(crate) use communicators::*;
pub(crate) use contents::*;
pub(crate) use conversions::*;
pub(crate) use datatypes::*;
pub(crate) use environment::*;
pub(crate) use errors::*;
pub(crate) use file_access::*;
pub(crate) use files::*;
pub(crate) use generalized::*;
pub(crate) use groups::*;
pub(crate) use info::*;
pub(crate) use memory::*;
pub(crate) use one_sided::*;
pub(crate) use operations::*;
pub(crate) use packing::*;
pub(crate) use partitioned::*;
pub(crate) use point_to_point::*;
pub(crate) use processes::*;
pub(crate) use recovery::*;
pub(crate) use representations::*;
pub(crate) use requests::*;
pub(crate) use sessions::*;
pub(crate) use statuses::*;
pub(crate) use tool_counters::*;
pub(crate) use tool_settings::*;
pub(crate) use tools::*;
pub(crate) use topologies::*;
pub(crate) use windows::*;
