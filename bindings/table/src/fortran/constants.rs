//! Constants, sentinels and handle types. What `mpif.h` has is written to suit both fixed and free form.

use crate::kind::HANDLES;
use crate::{Abi, Constant, Table, Value};

const SENTINELS: &str = "      INTEGER MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
      INTEGER MPI_BUFFER_AUTOMATIC
      CHARACTER MPI_ARGVS_NULL(1,1), MPI_ARGV_NULL(1)
      INTEGER MPI_BOTTOM, MPI_IN_PLACE, MPI_ERRCODES_IGNORE(1)
      INTEGER MPI_STATUS_IGNORE(MPI_STATUS_SIZE)
      INTEGER MPI_STATUSES_IGNORE(MPI_STATUS_SIZE,1)
";

/// The common blocks of MPICH's ABI, and their sentinels. In Open MPI's, each has a block that is named after it.
const MPICH_BLOCKS: [(&str, &[&str]); 6] = [
    ("MPIFCMB5", &["UNWEIGHTED"]),
    ("MPIFCMB9", &["WEIGHTS_EMPTY"]),
    ("MPIFCMBA", &["BUFFER_AUTOMATIC"]),
    ("MPIPRIVC", &["ARGVS_NULL", "ARGV_NULL"]),
    ("MPIPRIV1", &["BOTTOM", "IN_PLACE", "STATUS_IGNORE"]),
    ("MPIPRIV2", &["STATUSES_IGNORE", "ERRCODES_IGNORE"]),
];

/// The sentinels of every binding.
fn sentinels(abi: Abi) -> String {
    let mut text = String::from(SENTINELS);
    let mut common = |block: &str, names: &[&str]| {
        emit!(text, "      COMMON /{block}/ MPI_{}\n      SAVE /{block}/", names.join(", MPI_"));
    };
    for (block, names) in MPICH_BLOCKS {
        match abi {
            Abi::Mpich => common(block, names),
            _ => names.iter().for_each(|name| common(&format!("MPI_FORTRAN_{name}"), &[name])),
        }
    }
    text
}

/// Under a flag such as `-fdefault-integer-8`, the compiler refuses the array's mixed kinds, and names them.
const INTEGER_CHECK: &str = "!     Default integers must have 4 bytes: no -fdefault-integer-8.
      INTEGER MPI_NEEDS_4_BYTE_INTEGERS
      PARAMETER (MPI_NEEDS_4_BYTE_INTEGERS=SIZE((/0_4,0/)))
";

/// The integers in a status, and the place of the source among them, from 0. The tag and the error follow it.
fn status_layout(table: &Table, abi: Abi) -> [i32; 2] {
    let find = |name| table.constants.iter().find(|constant| constant.name == name)?.number(abi);
    ["F_STATUS_SIZE", "F_SOURCE"].map(|name| find(name).expect("every ABI has it"))
}

/// The constant's value in Fortran, if it has one there.
pub(super) fn value(constant: &Constant, abi: Abi) -> Option<i32> {
    // MPICH's predefined keys are one more than in C.
    let is_key = |value: i32| matches!(value >> 16, 0x6440 | 0x6600);
    let value = match constant.value(abi) {
        _ if ["T_", "X_C_", "F_"].iter().any(|prefix| constant.name.starts_with(prefix)) => return None,
        Value::Object { fortran, .. } => fortran,
        _ => constant.number(abi)?,
    };
    match constant.kind {
        // Fortran's strings have no terminator.
        "int" if constant.name.starts_with("MAX_") => Some(value - 1),
        "int" => Some(value + i32::from(is_key(value))),
        kind => (kind == "Offset" || HANDLES.contains(&kind)).then_some(value),
    }
}

fn parameter(text: &mut String, type_name: &str, name: &str, value: impl std::fmt::Display) {
    emit!(text, "      {type_name} {name}\n      PARAMETER ({name}={value})");
}

fn integers(table: &Table, abi: Abi) -> String {
    let (mut text, [size, source]) = (String::new(), status_layout(table, abi));
    let status = [("STATUS_SIZE", size), ("SOURCE", source + 1), ("TAG", source + 2), ("ERROR", source + 3)];
    let kinds = [("INTEGER_KIND", 4), ("ADDRESS_KIND", 8), ("OFFSET_KIND", 8), ("COUNT_KIND", 8)];
    for (name, value) in status.into_iter().chain(kinds) {
        parameter(&mut text, "INTEGER", &format!("MPI_{name}"), value);
    }
    for constant in &table.constants {
        match (constant.kind, value(constant, abi)) {
            ("int", Some(value)) => parameter(&mut text, "INTEGER", &constant.c_name(), value),
            ("Offset", Some(value)) => parameter(&mut text, "INTEGER(KIND=MPI_OFFSET_KIND)", &constant.c_name(), value),
            _ => {}
        }
    }
    text
}

/// The constants whose type or value depends on whether the binding is `mpi_f08`.
pub(super) fn of_binding(table: &Table, abi: Abi, f08: bool) -> String {
    let mut text = String::new();
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        parameter(&mut text, "LOGICAL", name, if f08 { ".TRUE." } else { ".FALSE." });
    }
    for constant @ Constant { name, kind, .. } in &table.constants {
        match value(constant, abi).filter(|_| HANDLES.contains(kind)) {
            Some(value) if f08 => {
                parameter(&mut text, &format!("TYPE(MPI_{kind})"), &constant.c_name(), format!("MPI_{kind}({value})"))
            }
            Some(value) => parameter(&mut text, "INTEGER", &constant.c_name(), value),
            None => {}
        }
        let callback =
            table.callbacks.iter().find(|it| kind.trim_end_matches('*').trim_end_matches("_c") == &it.name[4..]);
        match callback {
            Some(callback) if f08 && callback.is_in_f08() => {
                emit!(text, "      PROCEDURE(MPI_{}) MPI_{name}", kind.trim_end_matches('*'))
            }
            Some(_) if !f08 && !name.ends_with("_C") => emit!(text, "      EXTERNAL MPI_{name}"),
            _ => {}
        }
    }
    text
}

pub(super) fn mpif_h(table: &Table, abi: Abi) -> String {
    let mut text = String::from("!     Ferrule's mpif.h: MPI 5.0. Generated from the API table.\n");
    text += INTEGER_CHECK;
    text += &(integers(table, abi) + &of_binding(table, abi, false) + &sentinels(abi));
    for procedure in table.procedures.iter().filter(|procedure| procedure.is_in_fortran()) {
        if let Some(kind) = procedure.returns {
            let names = format!("{0}, P{0}", procedure.name.to_uppercase());
            emit!(text, "      {} {names}\n      EXTERNAL {names}", super::interfaces::type_name(kind, false, false));
        }
    }
    text
}

pub(super) fn handle_type(name: &str) -> String {
    format!("  type, bind(C) :: MPI_{name}\n    integer(c_int) :: MPI_VAL\n  end type\n")
}

pub(super) fn status_type(table: &Table, abi: Abi) -> String {
    let [size, source] = status_layout(table, abi);
    let mut fields = [format!("MPI_internal({})", size - 3), "MPI_SOURCE, MPI_TAG, MPI_ERROR".into()];
    if source == 0 {
        fields.reverse();
    }
    format!("  type, bind(C) :: MPI_Status\n    integer(c_int) :: {}\n  end type\n", fields.join(", "))
}

pub(super) fn shared_module(table: &Table, abi: Abi) -> String {
    let (mut handles, mut comparisons) = (String::new(), String::new());
    for name in HANDLES {
        handles += &handle_type(name);
        for (operator, suffix) in [("==", "eq"), ("/=", "neq")] {
            let function = format!("{name}{suffix}");
            emit!(handles, "  interface operator({operator})\n    module procedure {function}\n  end interface");
            emit!(handles, "  private :: {function}");
            emit!(
                comparisons,
                "  elemental logical function {function}(a, b)\n    type(MPI_{name}), intent(in) :: a, b"
            );
            emit!(comparisons, "    {function} = a%MPI_VAL {operator} b%MPI_VAL\n  end function\n");
        }
    }
    include_str!("../../inputs/fortran/mpi_constants.F90.in")
        .replace("@CONSTANTS@", &integers(table, abi))
        .replace("@STATUS@", &status_type(table, abi))
        .replace("@SENTINELS@", &sentinels(abi))
        .replace("@HANDLES@", &handles)
        .replace("@COMPARISONS@", &comparisons)
}
