//! The modules `mpi` and `mpi_f08`.

use super::{constants, f08_specifics, has, has_ierror, makes_request, parameters};
use crate::{Abi, Direction, Kind, Parameter, Procedure, Table, list};

/// The type of one element of `kind`.
pub(super) fn type_name(kind: Kind, large: bool, f08: bool) -> String {
    match kind.sized(large) {
        Kind::Handle(name) if f08 => return format!("type(MPI_{name})"),
        Kind::Callback(name, large) if f08 => return format!("procedure(MPI_{name}{})", if large { "_c" } else { "" }),
        Kind::Callback(..) => "external",
        Kind::Status if f08 => "type(MPI_Status)",
        Kind::F08Status => "type(MPI_Status)",
        Kind::Address | Kind::Detached | Kind::Pointer if f08 => "type(c_ptr)",
        Kind::Buffer | Kind::Memory | Kind::Detached | Kind::Pointer => "type(*)",
        Kind::Bool => "logical",
        Kind::Aint | Kind::Value | Kind::Address => "integer(kind=MPI_ADDRESS_KIND)",
        Kind::Offset => "integer(kind=MPI_OFFSET_KIND)",
        Kind::Large => "integer(kind=MPI_COUNT_KIND)",
        // A flag such as `-fdefault-real-8` would widen `double precision`.
        Kind::Double => "real(kind=8)",
        Kind::String | Kind::Argv | Kind::Argvs => "character(len=*)",
        _ => "integer",
    }
    .into()
}

/// One specific procedure of one binding.
struct Specific<'a> {
    procedure: &'a Procedure,
    large: bool,
    f08: bool,
}

impl Specific<'_> {
    fn declaration(&self, parameter: &Parameter) -> String {
        let Self { procedure, large, f08 } = *self;
        let Parameter { name, kind, direction, .. } = *parameter;
        let is_callback = procedure.is("callback");
        // The only pointers that are no callback's are those to the LOGICAL values of `MPI_Abi_*_fortran_booleans`.
        if kind == Kind::Pointer && !is_callback {
            return format!("logical :: {name}");
        }
        let type_name = type_name(kind, large, f08);
        let shape = match kind {
            Kind::Buffer | Kind::Memory if f08 => "(..)",
            _ if type_name == "type(*)" => {
                let directives = format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      !DIR$ IGNORE_TKR {name}");
                return format!("{directives}\n      type(*) :: {name}(*)");
            }
            Kind::Status if !f08 && parameter.is_array() => "(MPI_STATUS_SIZE, *)",
            Kind::Status if !f08 => "(MPI_STATUS_SIZE)",
            Kind::FStatus => "(MPI_STATUS_SIZE)",
            Kind::Range => "(3, *)",
            Kind::Argvs => "(count, *)",
            _ if parameter.is_array() || kind == Kind::Argv => "(*)",
            _ => "",
        };
        let is_choice = matches!(kind, Kind::Buffer | Kind::Memory);
        // An argument that may be a sentinel, or that a call fills only in part, must not be `intent(out)`.
        let is_partial = is_choice || kind == Kind::Status || !shape.is_empty();
        let intent = match direction {
            _ if is_callback && kind == Kind::Pointer => ", value",
            _ if is_callback => "",
            _ if matches!(kind, Kind::Callback(..) | Kind::Memory) => "",
            Direction::In | Direction::Borrowed if procedure.name != "MPI_Get_address" => ", intent(in)",
            Direction::Out if f08 && !is_partial && !matches!(kind, Kind::String | Kind::Value) => ", intent(out)",
            Direction::InOut if f08 && !is_partial => ", intent(inout)",
            _ => "",
        };
        let outlives_call = makes_request(procedure) || has(procedure, Kind::Handle("Win")) || kind == Kind::Memory;
        let is_split = procedure.name.ends_with("_begin") || procedure.name.ends_with("_end");
        let asynchronous = if is_choice && (outlives_call || is_split) { ", asynchronous" } else { "" };
        format!("{type_name}{intent}{asynchronous} :: {name}{shape}")
    }

    /// The interface body of this procedure under `name`.
    fn body(&self, name: &str) -> String {
        let Self { procedure, large, f08 } = *self;
        let is_callback = procedure.is("callback");
        let with_ierror = has_ierror(procedure);
        let names =
            list(parameters(procedure, large).map(|parameter| parameter.name).chain(with_ierror.then_some("ierror")));
        let result = procedure.returns.filter(|&kind| kind != Kind::Void);
        let unit = if result.is_some() { "function" } else { "subroutine" };
        let mut text = format!("    {unit} {name}({names})");
        if name.ends_with("_f08ts") {
            text += &format!(" WITH_ARRAYS('{}_')", name.to_lowercase());
        }
        text += "\n      import\n";
        for parameter in parameters(procedure, large) {
            emit!(text, "      {}", self.declaration(parameter));
        }
        if let Some(kind) = result {
            emit!(text, "      {} :: {name}", type_name(kind, large, f08));
        }
        if with_ierror {
            emit!(text, "      integer{} :: ierror", if f08 && !is_callback { ", optional, intent(out)" } else { "" });
        }
        text + &format!("    end {unit}\n")
    }
}

/// The newest module that has a procedure, its name with its arguments, and their declarations.
pub(crate) fn synopsis(procedure: &Procedure) -> Option<(&'static str, String, Vec<String>)> {
    let specific = Specific { procedure, large: false, f08: procedure.is_in_f08() };
    let body = procedure.is_in_fortran().then(|| specific.body(&procedure.name))?;
    let is_shown = |line: &&str| !["import", "!", "end "].iter().any(|start| line.starts_with(start));
    let mut lines = body.lines().map(str::trim).filter(is_shown).map(String::from);
    Some((if specific.f08 { "mpi_f08" } else { "mpi" }, lines.next()?, lines.collect()))
}

fn interface(text: &mut String, name: &str, bodies: &str) {
    emit!(text, "  interface {name}\n{bodies}  end interface");
}

pub(super) fn mpi(table: &Table, abi: Abi) -> String {
    let mut text = constants::of_binding(table, abi, false);
    let procedures = table.procedures.iter().filter(|it| it.is_in_fortran() && !it.is("removed"));
    for (procedure, prefix) in procedures.flat_map(|procedure| [(procedure, ""), (procedure, "P")]) {
        let (specific, name) =
            (Specific { procedure, large: false, f08: false }, format!("{prefix}{}", procedure.name));
        let body = specific.body(&name);
        if has(procedure, Kind::Detached) {
            interface(&mut text, &name, &detach(procedure, &name));
        } else if has(procedure, Kind::Address) {
            let with_c_ptr = specific.body(&format!("{name}_cptr"));
            interface(
                &mut text,
                &name,
                &(body + &with_c_ptr.replace("integer(kind=MPI_ADDRESS_KIND) :: baseptr", "type(c_ptr) :: baseptr")),
            );
        } else {
            interface(&mut text, "", &body);
        }
    }
    include_str!("../../inputs/fortran/mpi.F90.in").replace("@TABLE@", &text)
}

/// A call that detaches a buffer, and gives back its address only to a `TYPE(C_PTR)`.
fn detach(procedure: &Procedure, name: &str) -> String {
    let object = procedure.parameters.iter().find(|parameter| matches!(parameter.kind, Kind::Handle(_)));
    let (object, declaration) =
        object.map(|it| (format!("{}, ", it.name), format!("integer, intent(in) :: {}", it.name))).unwrap_or_default();
    format!(
        "    subroutine {name}_fts({object}buffer_addr, size, ierror) bind(C, name='{name}_fts')
      {declaration}
      type(*) :: buffer_addr(..)
      integer :: size, ierror
    end subroutine
"
    )
}

pub(super) fn mpi_f08(table: &Table, abi: Abi) -> String {
    let mut text = String::from("  abstract interface\n");
    for procedure in table.callbacks.iter().filter(|callback| callback.is_in_f08()) {
        text.extend(procedure.sizes().map(|(large, name)| Specific { procedure, large, f08: true }.body(&name)));
    }
    text += &format!("  end interface\n{}", constants::of_binding(table, abi, true));
    let procedures = table.procedures.iter().filter(|procedure| procedure.is_in_f08());
    for (procedure, prefix) in procedures.flat_map(|procedure| [(procedure, ""), (procedure, "P")]) {
        // Fortran cannot choose between procedures by the interface of a callback, so those keep their `_c`.
        let keeps_suffix = procedure.parameters.iter().any(|it| matches!(it.kind, Kind::Callback(_, true)));
        for (large, name) in f08_specifics(procedure) {
            let generic = format!("{prefix}{}{}", procedure.name, if large && keeps_suffix { "_c" } else { "" });
            interface(&mut text, &generic, &Specific { procedure, large, f08: true }.body(&format!("{prefix}{name}")));
        }
    }
    let symbol = |name: &str| match abi {
        Abi::Mpich => format!("MPIR_F08_MPI_{name}_OBJ"),
        _ => format!("mpi_fortran_{}_", name.to_lowercase()),
    };
    include_str!("../../inputs/fortran/mpi_f08.F90.in")
        .replace("@STATUS_IGNORE@", &symbol("STATUS_IGNORE"))
        .replace("@STATUSES_IGNORE@", &symbol("STATUSES_IGNORE"))
        .replace("@TABLE@", &text)
}
