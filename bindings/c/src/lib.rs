//! Ferrule's C interface, for MPICH's ABI and the standard ABI at once.
//!
//! The exported functions are generated from the API table. Each turns its raw `arguments` into what its namesake in
//! `procedures` asks for, calls that, and takes a failure to the right `handler`. `bindings/api/README.md` says how
//! to add a procedure.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use the libraries that are linked from it.

mod abi;
mod arguments;
mod attribute;
mod code;
mod dialect;
mod failure;
mod fortran;
mod handle;
mod handler;
mod life;
mod procedures;
mod profile;
mod shortcuts;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, non_snake_case, unused)]
mod entries {
    use std::arch::global_asm;
    use std::ffi::c_char;
    use std::hint::black_box;

    use crate::arguments::{Array, Count, Function, RawStatus, decode};
    use crate::handle::RawHandle;
    use crate::handler::{Site, enter};
    use crate::procedures::collectives::Form;
    use crate::shortcuts::{self, attempt, unlikely};

    include!(concat!(env!("OUT_DIR"), "/entries.rs"));
}
