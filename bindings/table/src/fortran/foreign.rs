//! The constants and types that programs import from the modules of MPICH or of Open MPI.
//!
//! `fortran/foreign.c` has those modules' procedures.

use super::constants::{handle_type, status_type, value};
use crate::kind::HANDLES;
use crate::{Abi, Table};

/// Modules with the same names and types, for which gfortran makes the same tables.
pub(super) fn types(table: &Table, abi: Abi) -> String {
    // Open MPI has moved its types between 4.1 and 5.0.
    let modules: &[_] = if abi == Abi::Mpich { &["mpi_f08_types"] } else { &["mpi_f08_types", "mpi_types"] };
    let types = String::from_iter(HANDLES.map(handle_type)) + &status_type(table, abi);
    let module = |name| format!("module {name}\n  use, intrinsic :: iso_c_binding\n{types}end module\n");
    modules.iter().map(module).collect()
}

/// The predefined handles of `mpi_f08`, which a program passes by the address that they have in the library.
pub(super) fn constants(table: &Table, abi: Abi) -> String {
    let module = if abi == Abi::Mpich { "mpi_f08_compile_constants" } else { "mpi_f08_types" };
    let mut text = String::from("#include \"glue.h\"\n\n");
    for constant in table.constants.iter().filter(|constant| HANDLES.contains(&constant.kind)) {
        if let Some(value) = value(constant, abi) {
            emit!(text, "EXPORT const MPI_Fint __{module}_MOD_{} = {value};", constant.c_name().to_lowercase());
        }
    }
    text
}
