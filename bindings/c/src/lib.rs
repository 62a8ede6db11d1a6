//! Ferrule's C interface, for MPICH's ABI, the standard's and Open MPI's at once.
//!
//! The exported functions are generated from the API table. Each turns its raw `arguments` into what its namesake in
//! `procedures` asks for, calls that, and takes a failure to the right `handler`. `bindings/api/README.md` says how
//! to add a procedure.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use the libraries that are linked from
//! it.
//!
//! # Rules
//!
//! The library cannot check these. They are the standard's demands on a program, and the unsafe code here cites them.
//!
//! 1. Each argument is what the standard says it is. A pointer that is not null or a sentinel points to as many values
//!    of its type as the call reads or writes, until the call returns. Only an exported function has such arguments,
//!    and decoding one is the step that relies on this.
//! 2. Memory that the program lends to an operation, a window or an attached buffer stays valid, and the program keeps
//!    off it, for as long as the standard says.
//! 3. A function that the program registers has the signature that the standard gives it, in the ABI and the language
//!    of the call that registered it.
//! 4. The program frees no object while another of its threads is passing that object to a call.

mod abi;
mod arguments;
mod attribute;
mod code;
mod dialect;
mod failure;
mod for_rust;
mod fortran;
mod handle;
mod handler;
mod life;
mod procedures;
mod shortcuts;
mod watchers;
mod word;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, non_snake_case, unused)]
mod entries {
    use std::arch::global_asm;
    use std::ffi::c_char;
    use std::hint::black_box;

    use crate::abi::mpi;
    use crate::arguments::{Array, Count, Function, RawStatus, decode};
    use crate::handle::RawHandle;
    use crate::handler::{Site, enter};
    use crate::procedures::collectives::Form;
    use crate::shortcuts::{self, attempt, unlikely};
    use crate::word::{Word, into_handles};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
