//! The Free Pascal unit `mpi`, which calls `libmpi.so.12`.
//!
//! A procedure is overloaded where C takes a pointer that has no single natural form in Pascal: an array may be an
//! open array or a pointer, and an output that can be ignored may be a variable or a pointer.

use crate::c::type_name;
use crate::kind::{HANDLES, TOOL_ENUMS, TOOL_HANDLES};
use crate::{Abi, Constant, Direction, File, Kind, Parameter, Procedure, Table, Value};

/// The parameter names that are reserved words in Pascal.
const RESERVED: [&str; 3] = ["file", "string", "result"];

/// Which overload of a procedure is meant.
#[derive(Clone, Copy)]
struct Overload {
    /// Arrays and callbacks are bare pointers.
    pointers: bool,
    /// Outputs that can be ignored are pointers.
    ignorable: bool,
}

fn pascal_type(kind: Kind, large: bool) -> String {
    match type_name(kind, large).as_str() {
        "int" if kind == Kind::Range => "MPI_Range".into(),
        "int" => "longint".into(),
        name => name.into(),
    }
}

fn declaration(procedure: &Procedure, parameter: &Parameter, large: bool, overload: Overload) -> String {
    let Parameter { name, kind, direction, .. } = *parameter;
    let (name, base) =
        (if RESERVED.contains(&name) { format!("{name}_") } else { name.into() }, pascal_type(kind, large));
    let may_be_sentinel =
        matches!(kind, Kind::Weights | Kind::Errcodes) || (kind == Kind::Status && parameter.is_written());
    let as_pointer = if may_be_sentinel { overload.ignorable } else { overload.pointers };
    let is_tool_output = procedure.name.starts_with("MPI_T_") && direction != Direction::In;
    match kind {
        Kind::Address | Kind::Detached => format!("var {name}: pointer"),
        Kind::Value | Kind::Value1 if parameter.is_written() => format!("var {name}: pointer"),
        _ if kind.is_untyped() => format!("{name}: pointer"),
        Kind::Callback(..) if as_pointer => format!("{name}: pointer"),
        Kind::String => format!("{name}: PChar"),
        Kind::Argv if direction == Direction::In => format!("{name}: PPChar"),
        Kind::Argv | Kind::Argvs => format!("{name}: pointer"),
        Kind::Int if parameter.name == "argc" && direction != Direction::In => format!("{name}: Plongint"),
        Kind::FStatus => format!("{name}: PMPI_Fint"),
        _ if as_pointer && (parameter.is_array() || may_be_sentinel || is_tool_output) => format!("{name}: P{base}"),
        _ if parameter.is_array() && direction == Direction::In => format!("const {name}: array of {base}"),
        _ if parameter.is_array() => format!("var {name}: array of {base}"),
        Kind::Status | Kind::F08Status if direction == Direction::In => format!("constref {name}: {base}"),
        _ if direction == Direction::In => format!("{name}: {base}"),
        _ => format!("var {name}: {base}"),
    }
}

/// `function NAME(...): RESULT; cdecl`, or the like for a procedure.
fn heading(procedure: &Procedure, name: &str, large: bool, overload: Overload) -> String {
    let declarations: Vec<_> =
        procedure.parameters_of(large).map(|it| declaration(procedure, it, large, overload)).collect();
    match procedure.returns.unwrap_or(Kind::Int) {
        Kind::Void => format!("procedure {name}({}); cdecl", declarations.join("; ")),
        kind => format!("function {name}({}): {}; cdecl", declarations.join("; "), pascal_type(kind, large)),
    }
}

fn constant(constant: &Constant) -> Option<String> {
    // Pascal ignores case, and the types have these names.
    let suffix = if matches!(constant.name, "AINT" | "COUNT" | "OFFSET") { "_TYPE" } else { "" };
    let value = match constant.value(Abi::Mpich) {
        Value::Variable => constant.number(Abi::Standard)?,
        _ => constant.number(Abi::Mpich)?,
    };
    let value = match constant.kind {
        "int" | "Offset" => value.to_string(),
        kind if TOOL_ENUMS.contains(&kind) => value.to_string(),
        "int*" => format!("Plongint({value})"),
        "Status*" => format!("PMPI_Status({value})"),
        kind if kind.ends_with('*') && value == 0 => "nil".into(),
        "void*" => format!("pointer({value})"),
        kind => format!("MPI_{kind}({value})"),
    };
    Some(format!("  {}{suffix} = {value};\n", constant.c_name()))
}

/// The unit's source.
pub fn files(table: &Table) -> Vec<File> {
    let mut types = String::new();
    for name in HANDLES.into_iter().chain(TOOL_HANDLES).chain(TOOL_ENUMS) {
        match name {
            _ if TOOL_ENUMS.contains(&name) => emit!(types, "  MPI_{name} = longint;"),
            _ if name == "File" || TOOL_HANDLES.contains(&name) => {
                emit!(types, "  MPI_{name} = ^MPI_{name}_object;\n  MPI_{name}_object = record end;");
            }
            // An enumeration that spans 32 bits can be a constant, and mixes with no other type.
            _ => emit!(types, "  MPI_{name} = (MPI_{name}_lowest = -2147483647, MPI_{name}_highest = 2147483647);"),
        }
        emit!(types, "  PMPI_{name} = ^MPI_{name};");
    }
    let natural = Overload { pointers: false, ignorable: false };
    for callback in &table.callbacks {
        for (large, name) in callback.sizes() {
            emit!(types, "  {name} = {};", heading(callback, "", large, natural));
        }
    }

    let mut procedures = String::new();
    let overloads = [false, true].map(|pointers| [false, true].map(|ignorable| Overload { pointers, ignorable }));
    for procedure in table.procedures.iter().filter(|it| it.is_standard() || it.is_extension_in_all()) {
        for (large, name) in procedure.sizes() {
            let mut headings =
                overloads.as_flattened().iter().map(|&it| heading(procedure, &name, large, it)).collect::<Vec<_>>();
            headings.sort();
            headings.dedup();
            for heading in headings {
                emit!(procedures, "{heading}; external MPI_LIBRARY name '{name}'; overload;");
            }
        }
    }

    let mut duplicators = String::new();
    for Constant { name, kind, .. } in
        table.constants.iter().filter(|it| matches!(it.value(Abi::Mpich), Value::Function(_)))
    {
        let callback = table.callbacks.iter().find(|callback| callback.name[4..] == *kind.trim_end_matches('*'));
        let heading = heading(callback.expect("its type is a callback"), &format!("MPI_{name}"), false, natural);
        emit!(duplicators, "{heading}; external MPI_LIBRARY name 'MPIR_Dup_fn';");
    }

    let text = include_str!("../inputs/pascal/mpi.pas.in")
        .replace("@TYPES@", &types)
        .replace("@CONSTANTS@", &table.constants.iter().filter_map(constant).collect::<String>())
        .replace("@PROCEDURES@", &(duplicators + &procedures));
    vec![("share/ferrule/pascal/mpi.pas".into(), text)]
}
