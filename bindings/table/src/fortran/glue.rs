//! The entry points of `libmpifort`, in C. `fortran/glue.h` has the functions that they use.
//!
//! `mpi_send_` calls `MPI_Send` and `pmpi_send_` calls `PMPI_Send`, so a profiler sees each of the program's calls
//! once, whether it is written for Fortran, for C or for both.

use super::{f08_specifics, has, has_choice, has_ierror, makes_request, parameters};
use crate::c::type_name;
use crate::{Direction, Kind, Parameter, Procedure, Table, list};

/// The entry points whose names start with `prefix`, which is `P` or nothing.
pub(super) fn entries(table: &Table, prefix: &str) -> String {
    let mut text = String::from("#include \"glue.h\"\n");
    let alias = if prefix.is_empty() { "WEAK_ALIAS" } else { "ALIAS" };
    for procedure in table.procedures.iter().filter(|procedure| procedure.is_in_fortran()) {
        let (name, old) = (format!("{prefix}{}", procedure.name), format!("old_{}", procedure.name));
        text += &Entry::new(procedure, false, false).function(&old, prefix);
        for name in [name.clone()].into_iter().chain(has(procedure, Kind::Address).then(|| format!("{name}_cptr"))) {
            emit!(text, "SPELLINGS({alias}, {:?}, {:?}, {old})", name.to_lowercase(), name.to_uppercase());
        }
        for (large, name) in f08_specifics(procedure).filter(|_| procedure.is_in_f08()) {
            // A handle of `mpi_f08` is one integer, so most of its procedures are the old ones under a new name.
            let differs = large || has_choice(procedure) || has(procedure, Kind::Detached);
            let function = if differs { format!("new_{name}") } else { old.clone() };
            if differs {
                text += &Entry::new(procedure, large, true).function(&function, prefix);
            }
            emit!(text, "{alias}({:?}, {function})", format!("{prefix}{name}_").to_lowercase());
        }
    }
    text
}

/// One entry point, as it is put together.
struct Entry<'a> {
    procedure: &'a Procedure,
    large: bool,
    f08: bool,
    before: String,
    after: String,
}

impl<'a> Entry<'a> {
    fn new(procedure: &'a Procedure, large: bool, f08: bool) -> Self {
        Self { procedure, large, f08, before: String::new(), after: String::new() }
    }

    fn function(mut self, name: &str, prefix: &str) -> String {
        let Self { procedure, large, .. } = self;
        let own: Vec<_> = parameters(procedure, large).collect();
        let is_text = |it: &&&Parameter| matches!(it.kind, Kind::String | Kind::Argv | Kind::Argvs);
        let declarations = own.iter().map(|parameter| self.declaration(parameter));
        let declarations = declarations.chain(has_ierror(procedure).then(|| "MPI_Fint *ierror".into()));
        let declarations =
            list(declarations.chain(own.iter().filter(is_text).map(|it| format!("size_t {}_length", it.name))));
        let declarations = if declarations.is_empty() { "void" } else { &declarations };

        // What C has and Fortran lacks is the command line.
        let mut arguments = vec!["0".to_owned(); procedure.parameters_of(large).count() - own.len()];
        for group in own.chunk_by(|_, next| next.joined) {
            arguments.extend(self.group(group));
        }
        // A profiler could not know what an attribute from Fortran means, so those calls go straight to the library.
        let value_size = [(Kind::Value, 8), (Kind::Value1, 4)].into_iter().find(|&(kind, _)| has(procedure, kind));
        let prefix = if value_size.is_some() { "P" } else { prefix };
        let call = format!("{prefix}{}{}({})", procedure.name, if large { "_c" } else { "" }, list(arguments));
        if let Some(kind) = procedure.returns {
            return format!("static {} {name}({declarations}) {{ return {call}; }}\n", type_name(kind, large));
        }

        let Self { mut before, mut after, .. } = self;
        if let Some((_, bytes)) = value_size {
            emit!(before, "ferrule_fortran_value_size({bytes});");
            emit!(after, "ferrule_fortran_value_size(0);");
        }
        let mut call = format!("int code = {call};");
        if before.contains("&call") {
            before = format!("Call call = {{.name = \"{}\"}};\n{before}", procedure.name);
            call = call.replacen('=', "= call.refusal ? call.refusal :", 1);
            emit!(after, "finish(&call, code, {});", if makes_request(procedure) { "request" } else { "NULL" });
        }
        emit!(after, "{}", if has_ierror(procedure) { "if (ierror) *ierror = code;" } else { "(void)code;" });
        format!("static void {name}({declarations})\n{{\n{before}{call}\n{after}}}\n")
    }

    fn declaration(&self, parameter: &Parameter) -> String {
        let base = match parameter.kind {
            Kind::Callback(..) => return format!("void (*{})(void)", parameter.name),
            Kind::Buffer | Kind::Memory if self.f08 => "Descriptor",
            Kind::Aint if self.procedure.is("removed") => "MPI_Fint",
            Kind::Handle("File") | Kind::Value1 => "MPI_Fint",
            Kind::Value => "MPI_Aint",
            Kind::Range => "void",
            kind => &type_name(kind, self.large),
        };
        format!("{base} *{}", parameter.name)
    }

    /// The arguments in C for a group of parameters.
    fn group(&mut self, group: &[&Parameter]) -> Vec<String> {
        // In other collectives, the count and the datatype describe one rank's part of the array.
        let is_whole = self.procedure.form.is_none() || self.procedure.implementation == "bcast";
        match group {
            [array, count, datatype] if self.f08 && array.kind == Kind::Buffer && is_whole => {
                let (name, written) = (array.name, array.is_written());
                // A copy must go back when the operation ends, which only a request or the call's own end can tell.
                let lingers = has(self.procedure, Kind::Handle("Win")) || self.procedure.name.ends_with("_begin");
                let may_copy = makes_request(self.procedure) || !lingers;
                emit!(
                    self.before,
                    "Data {name}_ = described(&call, {name}, *{}, *{}, {written}, {may_copy});",
                    count.name,
                    datatype.name
                );
                ["address", "count", "datatype"].map(|field| format!("{name}_.{field}")).into()
            }
            _ => group.iter().map(|parameter| self.argument(parameter)).collect(),
        }
    }

    /// Declares a variable that stands in for the parameter `name`, and returns its name.
    fn local(&mut self, type_name: &str, name: &str, value: String) -> String {
        emit!(self.before, "{type_name} {name}_ = {value};");
        format!("{name}_")
    }

    fn argument(&mut self, parameter: &Parameter) -> String {
        let Parameter { name, kind, direction, .. } = *parameter;
        let (procedure, written) = (self.procedure, parameter.is_written());
        let call = &procedure.name["MPI_".len()..];
        match kind {
            Kind::Buffer | Kind::Memory if self.f08 => {
                let is_address = ["Get_address", "Win_detach", "Fetch_and_op", "Compare_and_swap"].contains(&call);
                let value = match call {
                    _ if is_address || call.ends_with("_end") => format!("buffer_of({name}->address)"),
                    _ if kind == Kind::Memory || matches!(call, "Psend_init" | "Precv_init") => {
                        format!("contiguous(&call, {name})")
                    }
                    _ => format!("staged(&call, {name}, {written})"),
                };
                self.local("void *", name, value)
            }
            Kind::Buffer => format!("buffer_of({name})"),
            Kind::Memory => format!("memory_of({name})"),
            Kind::Detached => {
                if self.f08 {
                    emit!(self.after, "*(void **){name} = fortran_memory({name}_);");
                }
                format!("&{}", self.local("void *", name, "NULL".into()))
            }
            Kind::Status => format!("status_of({name})"),
            Kind::Weights => format!("weights_of({name})"),
            Kind::Errcodes => format!("errcodes_of({name})"),
            Kind::Callback(..) => format!("function_of({name})"),
            Kind::Value | Kind::Value1 if written => {
                emit!(self.after, "if (code == MPI_SUCCESS && *flag) *{name} = {name}_;");
                format!("&{}", self.local("MPI_Aint", name, "0".into()))
            }
            Kind::Value if call == "Grequest_start" => name.into(),
            Kind::Value | Kind::Value1 => format!("(void *)(MPI_Aint)*{name}"),
            Kind::Handle("File") if written => {
                emit!(self.after, "*{name} = PMPI_File_c2f({name}_);");
                let old = if direction == Direction::Out {
                    "MPI_FILE_NULL".into()
                } else {
                    format!("PMPI_File_f2c(*{name})")
                };
                format!("&{}", self.local("MPI_File", name, old))
            }
            Kind::Handle("File") => format!("PMPI_File_f2c(*{name})"),
            Kind::String | Kind::Argv | Kind::Argvs => self.text(parameter),
            Kind::Index if parameter.is_array() => {
                emit!(self.before, "*outcount = 0;");
                emit!(self.after, "for (int i = 0; i < *outcount; i++) {name}[i]++;");
                name.into()
            }
            Kind::Index => {
                emit!(self.after, "if (*{name} >= 0) ++*{name};");
                name.into()
            }
            // The room in a string, which in C counts the terminator.
            Kind::Int if matches!(name, "buflen" | "pset_len") => {
                emit!(self.before, "if (*{name} > 0) ++*{name};");
                emit!(self.after, "if (*{name} > 0) --*{name};");
                name.into()
            }
            Kind::Aint if procedure.is("removed") && parameter.is_array() => {
                self.local("MPI_Aint *", name, format!("widen(&call, {name}, *count)"))
            }
            Kind::Aint if procedure.is("removed") && written => {
                emit!(self.after, "*{name} = (MPI_Fint){name}_;");
                format!("&{}", self.local("MPI_Aint", name, "0".into()))
            }
            Kind::Pointer | Kind::FStatus | Kind::F08Status => name.into(),
            _ if direction == Direction::In && !parameter.is_array() => format!("*{name}"),
            _ => name.into(),
        }
    }

    fn text(&mut self, parameter: &Parameter) -> String {
        let name = parameter.name;
        let (type_name, value) = match parameter.kind {
            Kind::String if parameter.is_written() => {
                emit!(self.after, "store_string({name}, {name}_length, {name}_);");
                ("char *", "string_room(&call)".into())
            }
            Kind::String => {
                // Leading blanks are part of an object's name and of an error's text, and of nothing else.
                let trim_start = !self.procedure.name.ends_with("_set_name") && name != "string";
                ("char *", format!("string_of(&call, {name}, {name}_length, {trim_start})"))
            }
            Kind::Argv if name == "argv" => ("char **", format!("argv_of(&call, {name}, {name}_length)")),
            Kind::Argv => ("char **", format!("strings_of(&call, {name}, {name}_length, *count)")),
            _ => ("char ***", format!("argvs_of(&call, {name}, {name}_length, *count)")),
        };
        // What only the root of a spawn gives may be anything elsewhere, even without an end.
        let is_root_only = matches!(parameter.kind, Kind::Argv | Kind::Argvs);
        self.local(
            type_name,
            name,
            if is_root_only { format!("is_root(*root, *comm) ? {value} : NULL") } else { value },
        )
    }
}
