//! The C libraries.
//!
//! One Rust archive serves every ABI. It is linked once for each, with a list of exports and a few lines of C that
//! define the ABI's variables and tell the archive which ABI it is.

mod entries;
mod header;
mod link;

pub use entries::{constants, entries};
pub use header::prototype;
pub(crate) use header::type_name;

use crate::{Abi, File, Table};

/// The headers, and what the linker needs beside the archive.
pub fn files(table: &Table) -> Vec<File> {
    let mut files = Vec::new();
    for abi in Abi::ALL {
        files.push((abi.header("mpi-ext.h"), include_str!("../../inputs/header/extensions.h.in").into()));
        files.push((abi.header("mpi.h"), header::header(table, abi)));
        files.extend(link::files(table, abi));
    }
    files
}
