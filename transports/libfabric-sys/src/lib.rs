//! The types and constants of libfabric, from the installed headers. It links to nothing.
//!
//! This stands in for two published crates. `libfabric-sys` dates from 2017 and no longer builds. `ofi-libfabric-sys`
//! needs newer headers than Debian's 1.17, and links at build time, so that every program would load libfabric.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.
#![allow(non_camel_case_types, non_upper_case_globals, non_snake_case, clippy::all, reason = "generated from C")]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
