//! What makes the Rust archive into the library of one ABI.

use super::header::constant_type;
use crate::{Abi, File, Table, Value};

/// What `libmpi.so.12` exports beside the table's names, as patterns for the linker.
const MPICH_EXPORTS: &str =
    "MPIR_Dup_fn; MPI_F_STATUS*; MPI_F08_STATUS*; MPIR_F08_*; mpipriv?_; mpifcmb?_; ferrule_fortran_*;";

/// The library's variables in C, its exports as a version script and as a list, and a linker script that draws its
/// functions from the archive.
pub(super) fn files(table: &Table, abi: Abi, library: &str) -> [File; 4] {
    let mut variables = String::from("#include <mpi.h>\n\n");
    emit!(variables, "const _Bool ferrule_has_standard_abi = {};", u8::from(abi == Abi::Standard));
    let mut exports = String::from(if abi == Abi::Mpich { MPICH_EXPORTS } else { "" });
    let mut wanted = String::from(if abi == Abi::Mpich {
        "MPIR_Dup_fn ferrule_fortran_watch ferrule_fortran_value_size"
    } else {
        ""
    });
    for constant in table.constants.iter().filter(|constant| constant.value(abi) == Value::Variable) {
        let (name, c_type) = (constant.name, constant_type(constant));
        let value = constant.number(Abi::Standard).expect("a variable holds the standard ABI's value");
        emit!(variables, "{c_type} const MPI_{name} = ({c_type}){value};");
        emit!(exports, " MPI_{name};");
    }
    for (_, name) in table.procedures_of(abi).flat_map(|procedure| procedure.sizes()) {
        emit!(exports, " {name}; P{name};");
        emit!(wanted, " P{name}");
    }
    [
        (format!("{library}/variables.c"), variables),
        (format!("{library}/exports.map"), format!("{{ global: {exports} local: *; }};\n")),
        (format!("{library}/exports.txt"), exports.split(';').map(|name| name.trim().to_owned() + "\n").collect()),
        (format!("{library}/wanted.ld"), format!("EXTERN({wanted})\n")),
    ]
}
