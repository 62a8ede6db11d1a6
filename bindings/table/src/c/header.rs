//! `mpi.h`.

use crate::kind::{HANDLES, TOOL_ENUMS, TOOL_HANDLES};
use crate::{Abi, Constant, Direction, Kind, Parameter, Procedure, Table, Value, list};

/// The C type of one element of `kind`.
pub(crate) fn type_name(kind: Kind, large: bool) -> String {
    match kind.sized(large) {
        Kind::Handle(name) | Kind::Enum(name) | Kind::Callback(name, false) => return format!("MPI_{name}"),
        Kind::Callback(name, true) => return format!("MPI_{name}_c"),
        Kind::Aint => "MPI_Aint",
        Kind::Offset => "MPI_Offset",
        Kind::Large => "MPI_Count",
        Kind::Fint | Kind::FStatus => "MPI_Fint",
        Kind::Double => "double",
        Kind::String | Kind::Argv | Kind::Argvs => "char",
        Kind::Status => "MPI_Status",
        Kind::F08Status => "MPI_F08_status",
        kind if kind.is_untyped() || kind == Kind::Void => "void",
        _ => "int",
    }
    .into()
}

/// A parameter as C declares it.
fn declaration(parameter: &Parameter, large: bool) -> String {
    let (name, base) = (parameter.name, type_name(parameter.kind, large));
    let read_only = if parameter.direction == Direction::In { "const " } else { "" };
    match parameter.kind {
        Kind::Argv if parameter.is_written() => format!("char ***{name}"),
        Kind::Argv => format!("char *{name}[]"),
        Kind::Argvs => format!("char **{name}[]"),
        Kind::Range => format!("int {name}[][3]"),
        _ if parameter.is_array() => format!("{read_only}{base} {name}[]"),
        Kind::Buffer | Kind::String | Kind::Status | Kind::FStatus | Kind::F08Status => {
            format!("{read_only}{base} *{name}")
        }
        Kind::Callback(..) => format!("{base} *{name}"),
        kind if kind.is_untyped() || parameter.direction != Direction::In => format!("{base} *{name}"),
        _ => format!("{base} {name}"),
    }
}

/// The prototype of the ordinary or the `large` form of `procedure`, under `name`.
pub fn prototype(procedure: &Procedure, large: bool, name: &str) -> String {
    let declarations = procedure.parameters_of(large).map(|parameter| {
        let text = declaration(parameter, large);
        match parameter.kind {
            // Pointers, or GCC warns that their sentinels are arrays of no size.
            Kind::Weights | Kind::Status if parameter.is_array() => {
                text.replace(&format!("{}[]", parameter.name), &format!("*{}", parameter.name))
            }
            // MPI-1 knew no `const`.
            _ if procedure.is("removed") => text.replace("const ", ""),
            _ => text,
        }
    });
    let parameters = list(declarations.chain(procedure.variadic.then(|| "...".into())));
    let returns = type_name(procedure.returns.unwrap_or(Kind::Int), large);
    format!("{returns} {name}({})", if parameters.is_empty() { "void" } else { &parameters })
}

/// The C type of a constant.
pub(super) fn constant_type(constant: &Constant) -> String {
    let prefix = if constant.kind.starts_with(char::is_uppercase) { "MPI_" } else { "" };
    format!("{prefix}{}", constant.kind.replacen('*', " *", 1))
}

/// The structure that a handle points to. C++ mangles its name into those of functions that take the handle.
fn structure(handle: &str, abi: Abi) -> String {
    match (abi, handle) {
        (Abi::Mpich, "File") => "ADIOI_FileD".into(),
        (Abi::Mpich, _) => format!("MPIR_{handle}_s"),
        (Abi::Standard, _) => format!("MPI_ABI_{handle}"),
        (Abi::OpenMpi, "Comm") => "ompi_communicator_t".into(),
        (Abi::OpenMpi, "Session") => "ompi_instance_t".into(),
        (Abi::OpenMpi, "T_enum") => "mca_base_var_enum_t".into(),
        (Abi::OpenMpi, "T_cvar_handle") => "ompi_mpit_cvar_handle_t".into(),
        (Abi::OpenMpi, _) => format!("{}_t", format!("ompi_{handle}").replace("ompi_T", "mca_base").to_lowercase()),
    }
}

fn definition(constant: &Constant, abi: Abi) -> Option<String> {
    let (name, c_type) = (constant.c_name(), constant_type(constant));
    let is_handle = HANDLES.contains(&constant.kind);
    let is_pointer = c_type.contains('*')
        || TOOL_HANDLES.contains(&constant.kind)
        || is_handle && (abi == Abi::Standard || constant.kind == "File");
    let cast = if is_pointer { "FERRULE_POINTER" } else { "FERRULE_INTEGER" };
    Some(match constant.value(abi) {
        Value::Absent => return None,
        Value::Variable => format!("extern {c_type} const {name};"),
        Value::Function(function) if abi == Abi::Mpich => {
            format!("#define {name} FERRULE_POINTER({c_type}, {function})")
        }
        Value::Function(function) => format!("{} {function};\n#define {name} {function}", c_type.replace(" *", "")),
        Value::Object { symbol, .. } => {
            format!("extern struct {} {symbol};\n#define {name} (&{symbol})", structure(constant.kind, abi))
        }
        Value::Number(_) if TOOL_ENUMS.contains(&constant.kind) => return None,
        Value::Number(number @ 0..) if c_type == "int" => format!("#define {name} {number}"),
        Value::Number(number) if c_type == "int" => format!("#define {name} ({number})"),
        Value::Number(0) if is_pointer => format!("#define {name} FERRULE_NULL({c_type})"),
        Value::Number(number) if is_handle => format!("#define {name} {cast}({c_type}, {number:#x})"),
        Value::Number(number) => format!("#define {name} {cast}({c_type}, {number})"),
    })
}

pub(super) fn header(table: &Table, abi: Abi) -> String {
    let mut types = String::new();
    for name in HANDLES.into_iter().chain(TOOL_HANDLES) {
        if abi == Abi::Mpich && name != "File" && HANDLES.contains(&name) {
            emit!(types, "typedef int MPI_{name};");
        } else {
            emit!(types, "typedef struct {} *MPI_{name};", structure(name, abi));
        }
    }
    for name in TOOL_ENUMS {
        let members = table.constants.iter().filter(|constant| constant.kind == name);
        let members = members.filter_map(|member| Some(format!("MPI_{} = {}", member.name, member.number(abi)?)));
        emit!(types, "typedef enum MPI_{name} {{ {} }} MPI_{name};", list(members));
    }

    let mut body = String::new();
    for callback in &table.callbacks {
        for (large, name) in callback.sizes() {
            emit!(body, "typedef {};", prototype(callback, large, &format!("({name})")));
        }
    }
    for object in ["Comm", "File", "Session", "Win"] {
        emit!(body, "typedef MPI_{object}_errhandler_function MPI_{object}_errhandler_fn;");
    }
    body.push('\n');
    for line in table.constants.iter().filter_map(|constant| definition(constant, abi)) {
        emit!(body, "{line}");
    }
    for prefix in ["", "P"] {
        body.push('\n');
        for procedure in table.procedures_of(abi) {
            for (large, name) in procedure.sizes() {
                emit!(body, "{};", prototype(procedure, large, &format!("{prefix}{name}")));
            }
            if let Some(name) = procedure.name_as_extension(abi) {
                emit!(body, "{};", prototype(procedure, false, &format!("{prefix}{name}")));
            }
        }
    }

    let frame = match abi {
        Abi::Mpich => include_str!("../../inputs/header/mpich.h.in"),
        Abi::Standard => include_str!("../../inputs/header/standard.h.in"),
        Abi::OpenMpi => include_str!("../../inputs/header/open_mpi.h.in"),
    };
    let frame = frame.replace("@CASTS@", include_str!("../../inputs/header/casts.h.in"));
    frame.replace("@VERSION@", env!("CARGO_PKG_VERSION")).replace("@HANDLES@", &types).replace("@TABLE@", &body)
}
