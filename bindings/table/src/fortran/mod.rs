//! The three Fortran bindings: `mpif.h`, `use mpi` and `use mpi_f08`, and Ferrule's extensions to them.
//!
//! The modules hold little but interfaces. The procedures behind them are C, from `glue`.

mod constants;
mod foreign;
mod glue;
mod interfaces;

pub(crate) use self::interfaces::synopsis;
use crate::{Abi, Constant, Direction, File, Kind, Parameter, Procedure, Table};

/// For each ABI that has Fortran: `mpif.h`, and the sources of the modules and of the library. Those that any compiler
/// can build are installed.
pub fn files(table: &Table) -> Vec<File> {
    let of_abi = |abi: Abi| {
        let installed = [
            ("mpi_constants.F90", for_each_kind(&constants::shared_module(table, abi))),
            ("mpi.F90", interfaces::mpi(table, abi)),
            ("mpi_f08.F90", interfaces::mpi_f08(table, abi)),
            ("entries.c", glue::entries(table, abi, "")),
            ("profiling_entries.c", glue::entries(table, abi, "P")),
        ];
        let for_gfortran = [
            ("mpi_ext.F90", extension_modules(table)),
            ("foreign_types.F90", foreign::types(table, abi)),
            ("foreign_constants.c", foreign::constants(table, abi)),
        ];
        let name = abi.name();
        let installed = installed.map(|(file, text)| (format!("share/ferrule/fortran/{name}/{file}"), text));
        let for_gfortran = for_gfortran.map(|(file, text)| (format!("{name}/fortran/{file}"), text));
        let extensions = "!     Ferrule's mpif.h declares the extensions that it has.\n".into();
        let headers = [(abi.header("mpif.h"), constants::mpif_h(table, abi)), (abi.header("mpif-ext.h"), extensions)];
        installed.into_iter().chain(for_gfortran).chain(headers)
    };
    [Abi::Mpich, Abi::OpenMpi].into_iter().flat_map(of_abi).collect()
}

/// Open MPI's programs find the `MPIX_` names in these, so they pass on those of `mpi` and `mpi_f08`.
fn extension_modules(table: &Table) -> String {
    let procedures = table.procedures.iter().filter(|it| it.is_extension_in_all()).map(|it| it.name.clone());
    let constants = table.constants.iter().filter(|it| it.kind == "int" && it.name.starts_with("X_"));
    let names: Vec<_> = procedures.chain(constants.map(Constant::c_name)).collect();
    for_each_kind(include_str!("../../inputs/fortran/mpi_ext.F90.in")).replace("@NAMES@", &names.join(", &\n    "))
}

/// A procedure's parameters in Fortran, where `MPI_Init` and its like take no command line.
fn parameters(procedure: &Procedure, large: bool) -> impl Iterator<Item = &Parameter> {
    let has_command_line = procedure.parameters.iter().any(|parameter| parameter.name == "argc");
    procedure.parameters_of(large).filter(move |it| !(has_command_line && matches!(it.name, "argc" | "argv")))
}

fn has_ierror(procedure: &Procedure) -> bool {
    procedure.returns.is_none() && !procedure.variadic
}

fn has(procedure: &Procedure, kind: Kind) -> bool {
    procedure.parameters.iter().any(|parameter| parameter.kind == kind)
}

/// Whether it takes an argument of any type and rank.
fn has_choice(procedure: &Procedure) -> bool {
    has(procedure, Kind::Buffer) || has(procedure, Kind::Memory)
}

fn makes_request(procedure: &Procedure) -> bool {
    procedure.parameters.iter().any(|it| it.kind == Kind::Handle("Request") && it.direction == Direction::Out)
}

/// The ordinary form in `mpi_f08`, then the large-count one if Fortran can tell them apart: whether each is large,
/// and its specific name.
fn f08_specifics(procedure: &Procedure) -> impl Iterator<Item = (bool, String)> {
    let differs = procedure.parameters.iter().any(|it| it.kind.grows() && it.kind != Kind::Span);
    let suffix = if has_choice(procedure) { "f08ts" } else { "f08" };
    procedure
        .sizes()
        .filter(move |(large, _)| !large || differs)
        .map(move |(large, name)| (large, format!("{name}_{suffix}")))
}

/// An intrinsic type and kind.
struct Intrinsic {
    name: &'static str,
    kind: u8,
    /// The datatype that describes it.
    datatype: &'static str,
}

impl Intrinsic {
    /// Every numeric and logical kind that gfortran has on some machine.
    fn all() -> impl Iterator<Item = Self> {
        let kinds: [(_, &[_]); 4] = [
            ("integer", &[(1, "INTEGER1"), (2, "INTEGER2"), (4, "INTEGER4"), (8, "INTEGER8"), (16, "INTEGER16")]),
            ("real", &[(4, "REAL4"), (8, "REAL8"), (10, "LONG_DOUBLE"), (16, "REAL16")]),
            ("complex", &[(4, "COMPLEX8"), (8, "COMPLEX16"), (10, "C_LONG_DOUBLE_COMPLEX"), (16, "COMPLEX32")]),
            ("logical", &[(1, "LOGICAL1"), (2, "LOGICAL2"), (4, "LOGICAL4"), (8, "LOGICAL8"), (16, "LOGICAL16")]),
        ];
        kinds
            .into_iter()
            .flat_map(|(name, kinds)| kinds.iter().map(move |&(kind, datatype)| Self { name, kind, datatype }))
    }

    /// `template`, if this machine has the kind, with `@TYPE@`, `@SUFFIX@` and `@DATATYPE@` filled in.
    fn fill(&self, template: &str) -> String {
        let Self { name, kind, datatype } = self;
        let text = template
            .replace("@TYPE@", &format!("{name}({kind})"))
            .replace("@SUFFIX@", &format!("{name}{kind}"))
            .replace("@DATATYPE@", &format!("MPI_{datatype}"));
        let family = if matches!(*name, "real" | "complex") { "REAL" } else { "INT" };
        if *kind > 8 { format!("#ifdef __GFC_{family}_{kind}__\n{text}#endif\n") } else { text }
    }
}

/// `template` with each block between `@EACH_KIND@` or `@EACH_NUMERIC_KIND@` and `@END@` repeated for those kinds.
fn for_each_kind(template: &str) -> String {
    let mut parts = template.split("@EACH_");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (which, rest) = part.split_once("@\n").expect("a marker ends its line");
        let (block, rest) = rest.split_once("@END@\n").expect("a block has an end");
        text.extend(Intrinsic::all().filter(|it| which == "KIND" || it.name != "logical").map(|it| it.fill(block)));
        text.push_str(rest);
    }
    text
}
