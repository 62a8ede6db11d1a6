//! The Rust that the `ferrule-c` crate includes: its exported functions and its constants.
//!
//! An exported function is as thin as can be. It hands each raw argument to `decode`, whose result type is whatever
//! the implementation asks for, and on failure says whose error handler is to hear of it.

use std::collections::BTreeMap;

use super::link::OBJECTS;
use crate::constant::FORTRAN_HANDLE_BITS;
use crate::{Abi, Direction, Form, Kind, Parameter, Procedure, Table, Value, list};

/// The exported functions. Each calls its implementation by name, so one that has none does not compile.
pub fn entries(table: &Table) -> String {
    // A module for each initial, so that they compile side by side and only when they change.
    let mut modules = BTreeMap::<&str, String>::new();
    for procedure in &table.procedures {
        let text = modules.entry(&procedure.implementation[..1]).or_default();
        for (large, name) in procedure.sizes() {
            entry(text, procedure, large, &name);
        }
    }
    modules.iter().map(|(name, text)| format!("mod {name} {{\nuse super::*;\n{text}}}\n")).collect()
}

fn entry(text: &mut String, procedure: &Procedure, large: bool, name: &str) {
    let declare = |handle: &str| {
        let type_of = |it| if is_handle_argument(it) { handle.into() } else { raw_type(it, large) };
        list(procedure.parameters_of(large).map(|it| format!("{}: {}", it.name, type_of(it))))
    };
    let (exported, parameters) = (declare("Word"), declare("RawHandle"));
    let handles: Vec<_> =
        procedure.parameters_of(large).filter(|it| is_handle_argument(it)).map(|it| it.name).collect();
    let handles = if handles.is_empty() { String::new() } else { format!("into_handles!({}); ", handles.join(" ")) };
    let (site, path) = (site(procedure), format!("crate::procedures::{}", procedure.implementation));
    let (returns, body) = match procedure.returns {
        Some(kind) => {
            let names = list(procedure.parameters.iter().map(|parameter| parameter.name));
            match kind {
                Kind::Handle(kind) => ("Word", format!("{path}({names}, mpi::{}_NULL)", kind.to_uppercase())),
                _ => (element_type(kind, large), format!("{path}({names})")),
            }
        }
        None => {
            let arguments = if procedure.is("bare") { String::new() } else { arguments(procedure, large) };
            ("i32", format!("enter({name:?}, || {path}({arguments}), || {site})"))
        }
    };
    let body = if procedure.is("shortcut") && matches!(procedure.form, None | Some(Form::Blocking)) {
        // No tail call: a deadlock report finds the call's name by the exported function's frame.
        let (shortcut, names) = (&procedure.implementation, list(procedure.parameters_of(large).map(|it| it.name)));
        format!(
            "#[inline(never)] unsafe extern \"C-unwind\" fn general({parameters}) -> i32 {{ unsafe {{ {body} }} }} \
             if attempt(#[inline(always)] || shortcuts::{shortcut}({names})) {{ 0 }} else {{ unlikely(); black_box(general({names})) }}"
        )
    } else {
        body
    };
    emit!(text, "#[unsafe(no_mangle)]");
    emit!(text, "unsafe extern \"C-unwind\" fn P{name}({exported}) -> {returns} {{ unsafe {{ {handles}{body} }} }}");
    emit!(text, "global_asm!(\".weak {name}\", \".set {name}, P{name}\");");
}

/// Whether it is one handle, passed by value.
fn is_handle_argument(parameter: &Parameter) -> bool {
    matches!(parameter.kind, Kind::Handle(_)) && parameter.direction == Direction::In && !parameter.is_array()
}

fn element_type(kind: Kind, large: bool) -> &'static str {
    match kind.sized(large) {
        Kind::Aint | Kind::Offset | Kind::Large => "i64",
        Kind::Double => "f64",
        Kind::Handle(_) => "RawHandle",
        Kind::Status | Kind::FStatus | Kind::F08Status => "RawStatus",
        Kind::String => "c_char",
        Kind::Argv => "*mut c_char",
        Kind::Argvs => "*mut *mut c_char",
        Kind::Range => "[i32; 3]",
        Kind::Address | Kind::Detached => "*mut u8",
        Kind::Callback(..) => "Function",
        kind if kind.is_untyped() => "u8",
        _ => "i32",
    }
}

fn raw_type(parameter: &Parameter, large: bool) -> String {
    let element = element_type(parameter.kind, large);
    let indirect = matches!(parameter.kind, Kind::String | Kind::Argv | Kind::Argvs) || element == "RawStatus";
    match parameter.kind {
        Kind::Value | Kind::Value1 | Kind::Argv if parameter.is_written() => format!("*mut *mut {element}"),
        kind if kind.is_untyped() || indirect || parameter.is_array() || parameter.direction != Direction::In => {
            format!("*mut {element}")
        }
        _ => element.into(),
    }
}

/// The arguments of the implementation.
fn arguments(procedure: &Procedure, large: bool) -> String {
    let (own, form) = match (procedure.form, &procedure.parameters[..]) {
        (Some(Form::Blocking), own) => (own, Some("Form::Blocking")),
        (Some(Form::Nonblocking), [own @ .., _]) => (own, Some("Form::Nonblocking(decode(request, \"request\")?)")),
        (Some(Form::Persistent), [own @ .., _, _]) => (own, Some("decode((info, request), \"info request\")?")),
        (_, own) => (own, None),
    };
    let find = |name| own.iter().find(|parameter| Some(parameter.name) == name);
    let value = |parameter: &Parameter| match (parameter.name, parameter.large_only && !large) {
        (name, false) => name,
        (_, true) if parameter.direction == Direction::In => "0_i32",
        (_, true) => "std::ptr::null_mut::<i64>()",
    };
    let raw = |parameter: &Parameter| match (find(parameter.length), parameter.kind) {
        (Some(length), _) => format!("Array({}, {})", value(parameter), number(length, value(length))),
        (None, Kind::Count | Kind::Large | Kind::Int)
            if parameter.direction == Direction::In && !parameter.is_array() =>
        {
            number(parameter, value(parameter))
        }
        _ => value(parameter).into(),
    };
    let is_length = |parameter: &Parameter| own.iter().any(|array| array.length == Some(parameter.name));
    let groups = own.chunk_by(|_, next| next.joined).filter(|group| !is_length(&group[0]));
    let decoded = groups.map(|group| {
        let names: Vec<_> = group.iter().map(|parameter| parameter.name).collect();
        format!("decode(({}), {:?})?", list(group.iter().map(raw)), names.join(" "))
    });
    list(decoded.chain(form.map(String::from)).chain(procedure.is("sized").then(|| large.to_string())))
}

/// An integer argument, marked as a count if a negative one is `MPI_ERR_COUNT`.
fn number(parameter: &Parameter, value: &str) -> String {
    let is_count = matches!(parameter.kind, Kind::Count | Kind::Large) || parameter.name.ends_with("count");
    if is_count { format!("Count({value}.into())") } else { value.into() }
}

/// Whose error handler hears of a failure.
fn site(procedure: &Procedure) -> String {
    let find = |kinds: &[&str]| {
        procedure.parameters.iter().find_map(|parameter| match (parameter.kind, parameter.direction) {
            (Kind::Handle(kind), Direction::In) if kinds.contains(&kind) => Some((kind, parameter.name.to_owned())),
            (Kind::Handle(kind), Direction::InOut) if kinds.contains(&kind) => {
                Some((kind, format!("RawHandle::at({})", parameter.name)))
            }
            _ => None,
        })
    };
    let is_about_files = procedure.name.starts_with("MPI_File_") || procedure.name == "MPI_Register_datarep";
    match (find(&["File"]), find(&["Comm", "Win", "Session"]).or(find(&["Errhandler"]))) {
        _ if procedure.name.starts_with("MPI_T_") => "Site::Tool".into(),
        (Some((_, file)), _) => format!("Site::File({file})"),
        (None, _) if is_about_files && !procedure.name.ends_with("errhandler") => "Site::Files".into(),
        (None, Some((kind, handle))) if procedure.name != "MPI_Errhandler_free" => format!("Site::{kind}({handle})"),
        (None, _) => "Site::Nowhere".into(),
    }
}

/// The constants that are numbers, and a function that finds a predefined datatype by its name.
pub fn constants(table: &Table) -> String {
    let mut text = String::new();
    let mut names = String::new();
    for constant in &table.constants {
        // A variable holds the standard ABI's value.
        let number = |abi| constant.number(if constant.value(abi) == Value::Variable { Abi::Standard } else { abi });
        let name = constant.name.strip_prefix('2').map_or(constant.name.into(), |name| format!("TWO_{name}"));
        let values = list(Abi::ALL.map(|abi| number(abi).map_or("ABSENT".into(), |value| value.to_string())));
        emit!(text, "pub(crate) const {name}: Constant = Constant([{values}]);");
        if constant.kind == "Datatype" {
            emit!(names, "{:?} => Some({name}),", constant.c_name());
        }
    }
    emit!(text, "pub(crate) const FORTRAN_HANDLE_BITS: u32 = {FORTRAN_HANDLE_BITS};");
    emit!(text, "pub(crate) const OBJECTS: usize = {OBJECTS};");
    emit!(text, "pub(crate) fn datatype(name: &str) -> Option<Constant> {{ match name {{ {names} _ => None }} }}");
    text
}
