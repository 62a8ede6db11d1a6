//! What makes the Rust archive into the library of one ABI.

use std::collections::BTreeMap;

use super::header::constant_type;
use crate::constant::FORTRAN_HANDLE_BITS;
use crate::kind::HANDLES;
use crate::{Abi, File, Table, Value};

/// How many numbers are set aside for Open MPI's predefined objects.
pub(super) const OBJECTS: usize = (HANDLES.len() + 1) << FORTRAN_HANDLE_BITS;

/// What the Fortran libraries call beside the standard's procedures.
const FOR_FORTRAN: [&str; 5] = [
    "ferrule_fortran_move",
    "ferrule_fortran_op_create",
    "ferrule_fortran_refuse",
    "ferrule_fortran_value_size",
    "ferrule_fortran_watch",
];

/// What the ABI's own C file in `bindings/c` exports, as patterns for the linker.
fn written_in_c(abi: Abi) -> &'static [&'static str] {
    match abi {
        Abi::Mpich => &["MPI_F_STATUS*", "MPI_F08_STATUS*", "MPIR_*", "mpipriv?_", "mpifcmb?_", "__mpi_f08_*"],
        Abi::Standard => &[],
        Abi::OpenMpi => &["MPI_F_STATUS*", "MPI_F08_STATUS*", "OMPI_C_*", "mpi_fortran_*", "ompi_*"],
    }
}

/// The library's variables in C, its exports as a version script and as a list, and a linker script that draws its
/// functions from the archive.
pub(super) fn files(table: &Table, abi: Abi) -> [File; 4] {
    let mut exports: Vec<String> = written_in_c(abi).iter().map(|&pattern| pattern.into()).collect();
    let mut variables = format!("const unsigned char ferrule_abi = {};\n", abi as u8);
    variables += &objects(table, abi);
    for constant in table.constants.iter().filter(|constant| constant.value(abi) == Value::Variable) {
        let (name, c_type) = (constant.c_name(), constant_type(constant));
        let value = constant.number(Abi::Standard).expect("a variable holds the standard ABI's value");
        emit!(variables, "#include <mpi.h>\n{c_type} const {name} = ({c_type}){value};");
        exports.push(name);
    }

    let mut wanted: Vec<String> = FOR_FORTRAN.into_iter().filter(|_| abi != Abi::Standard).map(String::from).collect();
    exports.extend(wanted.clone());
    let mut script = String::new();
    for procedure in table.procedures_of(abi) {
        for (_, name) in procedure.sizes() {
            wanted.push(format!("P{name}"));
            exports.extend([format!("P{name}"), name]);
        }
        if let Some(name) = procedure.name_as_extension(abi) {
            emit!(script, "{name} = P{0}; P{name} = P{0};", procedure.name);
            exports.extend([format!("P{name}"), name]);
        }
    }
    emit!(script, "EXTERN({})", wanted.join(" "));
    [
        ("variables.c", variables),
        ("exports.map", format!("{{ global: {}; local: *; }};\n", exports.join("; "))),
        ("exports.txt", exports.join("\n") + "\n"),
        ("wanted.ld", script),
    ]
    .map(|(file, text)| (format!("{}/c/{file}", abi.name()), text))
}

/// The predefined objects, each of which starts with its number, and their addresses by number.
///
/// A program may hold copies of them. The dynamic linker then fills those from these, and puts them into the list.
fn objects(table: &Table, abi: Abi) -> String {
    let objects = table.constants.iter().filter_map(|constant| match constant.value(abi) {
        Value::Object { symbol, .. } => Some((constant.number(abi)?, (symbol, constant.kind))),
        _ => None,
    });
    let (mut text, mut addresses) = (String::new(), String::new());
    for (number, (symbol, kind)) in objects.collect::<BTreeMap<_, _>>() {
        // The dynamic linker complains of a copy that has another size than Open MPI's.
        let bytes = match kind {
            "Op" => 2048,
            "File" => 1536,
            "Errhandler" => 1024,
            "Comm" | "Datatype" | "Session" | "Win" => 512,
            _ => 256,
        };
        emit!(text, "int {symbol}[{bytes} / sizeof(int)] = {{{number}}};");
        emit!(addresses, "    [{number}] = {symbol},");
    }
    emit!(text, "const int ferrule_object_numbers = {OBJECTS};\nunsigned long ferrule_object_regions[2][2];");
    text + &format!("int *const ferrule_objects[{OBJECTS}] = {{\n    0,\n{addresses}}};\n")
}
