//! A manual page for each procedure.

use std::collections::HashMap;

use crate::c::prototype;
use crate::fortran::synopsis;
use crate::{Abi, Direction, File, Form, Kind, Parameter, Procedure, Table, list, parse};

type Summaries = HashMap<&'static str, String>;

/// The pages. The large-count form of a procedure has a page that leads to the ordinary one.
pub fn files(table: &Table) -> Vec<File> {
    let entries = parse::entries(include_str!("../inputs/api/summaries.api"));
    let summaries: Summaries = entries.iter().map(|words| (words[0], words[1..].join(" "))).collect();
    let mut files = Vec::new();
    for forms in table.procedures.chunk_by(|_, next| next.form.is_some_and(|form| form != Form::Blocking)) {
        for procedure in forms {
            for (large, name) in procedure.sizes() {
                let text =
                    if large { format!(".so man3/{}.3\n", procedure.name) } else { page(procedure, forms, &summaries) };
                files.push((format!("share/man/man3/{name}.3"), text));
            }
        }
    }
    files
}

/// `forms` are all those of a collective, from the blocking one, or else just the `procedure`.
fn page(procedure: &Procedure, forms: &[Procedure], summaries: &Summaries) -> String {
    let (name, summary) = (&procedure.name, summary(&forms[0], summaries));
    let title = summary.split(". ").next().unwrap_or_default().trim_end_matches('.');
    let title = title[..1].to_lowercase() + &title[1..].replace('*', "");
    let mut text = format!(".TH {name} 3 \"\" \"Ferrule {}\" MPI\n.nh\n.ad l\n.SH NAME\n", env!("CARGO_PKG_VERSION"));
    let form = ["", " (nonblocking)", " (persistent)"][procedure.form.map_or(0, |form| form as usize)];
    emit!(text, "{} \\- {title}{form}", list(procedure.sizes().map(|(_, name)| name)));

    emit!(text, ".SH SYNOPSIS\n.SS C\n#include <mpi.h>");
    for (large, name) in procedure.sizes() {
        emit!(text, ".HP\n{};", unbroken(&prototype(procedure, large, &format!("\\fB{name}\\fP"))));
    }
    if let Some((module, call, declarations)) = synopsis(procedure) {
        emit!(text, ".SS Fortran\nuse {module}\n.HP\n{call}\n.RS\n.nf\n{}\n.fi\n.RE", declarations.join("\n"));
    }

    let italics = summary
        .split('*')
        .enumerate()
        .map(|(at, part)| if at % 2 == 1 { format!("\\fI{part}\\fP") } else { part.into() });
    emit!(text, ".SH DESCRIPTION\n{}", String::from_iter(italics));
    for remark in remarks(procedure) {
        emit!(text, ".PP\n{remark}");
    }
    if !procedure.parameters.is_empty() {
        emit!(text, ".SH PARAMETERS");
    }
    for parameter in &procedure.parameters {
        emit!(text, ".TP\n.I {}\n{}", parameter.name, describe(parameter, summaries));
    }
    if procedure.returns.is_none() {
        emit!(text, ".SH RETURN VALUE\n{}", if name.starts_with("MPI_T_") { TOOL_RETURN } else { RETURN });
    }
    let others = forms.iter().filter(|other| other.name != *name).map(|other| format!("\\fB{}\\fP(3)", other.name));
    text + &format!(".SH SEE ALSO\n{}\n", list(others.chain(["mpicc", "mpiexec"].map(|it| format!("\\fB{it}\\fP(1)")))))
}

/// A list whose lines break only after its commas.
fn unbroken(list: &str) -> String {
    list.replace(' ', "\\ ").replace(",\\ ", ", ")
}

const RETURN: &str = "MPI_SUCCESS, or an error code if the error handler in force returns. MPI_Error_string then gives \
                      the cause. The default handler ends the job, except for files.";
const TOOL_RETURN: &str = "MPI_SUCCESS, or a code that starts with MPI_T_ERR. No error handler is called.";

fn summary<'a>(procedure: &Procedure, summaries: &'a Summaries) -> &'a str {
    let name = procedure.name["MPI".len()..].trim_start_matches('_');
    let of_any_handle = || summaries.get(&*format!("*{}", &name[name.rfind('_')?..]));
    summaries.get(name).or_else(of_any_handle).unwrap_or_else(|| panic!("{name} has no entry in summaries.api"))
}

fn remarks(procedure: &Procedure) -> impl Iterator<Item = &'static str> {
    let all = [
        (
            procedure.form.is_some(),
            "All ranks of the communicator call it, in the same order as its other collectives.",
        ),
        (
            procedure.form == Some(Form::Nonblocking),
            "This form only starts the operation. Its buffers are in use until the request is complete.",
        ),
        (
            procedure.form == Some(Form::Persistent),
            "This form makes an inactive request. Each MPI_Start of that performs the operation once.",
        ),
        (procedure.is("removed"), "MPI 3.0 has removed it from the standard."),
        (!procedure.is_in(Abi::Mpich), "MPICH's ABI does not have it."),
        (!procedure.is_in(Abi::Standard), "The standard ABI does not have it."),
        (!procedure.is_in(Abi::OpenMpi), "Open MPI's ABI does not have it."),
    ];
    all.into_iter().filter_map(|(applies, remark)| applies.then_some(remark))
}

fn describe(parameter: &Parameter, summaries: &Summaries) -> String {
    let direction = match parameter.direction {
        Direction::In | Direction::Borrowed => "Read.",
        Direction::Out => "Written.",
        Direction::InOut => "Read and written.",
    };
    let meaning = match (parameter.name, parameter.kind, parameter.direction) {
        ("status", Kind::Status, Direction::Out) => Some("What the operation has done, or MPI_STATUS_IGNORE."),
        (name, ..) => summaries.get(&*format!(":{name}")).map(String::as_str),
    };
    let length = parameter.length.filter(|length| !length.is_empty()).map(|length| match parameter.kind {
        Kind::String => format!("It has room for MPI_{length} characters."),
        _ => format!("It has \\fI{length}\\fP elements."),
    });
    let large_only = parameter.large_only.then_some("Only the large-count form has it.");
    Vec::from_iter([Some(direction), meaning, length.as_deref(), large_only].into_iter().flatten()).join(" ")
}
