//! The C libraries.
//!
//! One Rust archive serves both ABIs. It is linked twice, each time with a list of exports and a few lines of C that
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
    let mut files = vec![
        ("include/mpi.h".into(), header::header(table, Abi::Mpich)),
        ("include/abi/mpi.h".into(), header::header(table, Abi::Standard)),
    ];
    files.extend(link::files(table, Abi::Mpich, "libmpi"));
    files.extend(link::files(table, Abi::Standard, "libmpi_abi"));
    files
}
