//! What a rank shows of itself, in the forms that both it and `mpiexec` know.
//!
//! [`source`] names places in a program, [`python`] finds those of an interpreter, [`crash`] tells of a fatal signal,
//! and the [`journal`] keeps a rank's calls for a timeline or a profile.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

pub mod crash;
pub mod journal;
pub mod python;
pub mod source;
