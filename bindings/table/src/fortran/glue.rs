//! The entry points of the Fortran libraries, in C. `fortran/glue.h` has the functions that they use.
//!
//! `mpi_send_` calls `MPI_Send` and `pmpi_send_` calls `PMPI_Send`, so a profiler sees each of the program's calls
//! once, whether it is written for Fortran, for C or for both.

use super::{f08_specifics, has, has_choice, has_ierror, makes_request, parameters};
use crate::c::type_name;
use crate::{Abi, Direction, Kind, Parameter, Procedure, Table, list};

/// The entry points whose names start with `prefix`, which is `P` or nothing.
pub(super) fn entries(table: &Table, abi: Abi, prefix: &str) -> String {
    let mut text = String::from("#include \"glue.h\"\n");
    let alias = if prefix.is_empty() { "WEAK_ALIAS" } else { "ALIAS" };
    for procedure in table.procedures.iter().filter(|procedure| procedure.is_in_fortran()) {
        let (name, old) = (format!("{prefix}{}", procedure.name), format!("old_{}", procedure.name));
        text += &Entry::new(procedure, abi, false, false).function(&old, prefix);
        let extension = procedure.name_as_extension(abi).map(|name| format!("{prefix}{name}"));
        if let Some(extension) = &extension {
            emit!(text, "{alias}(\"{}_f08_\", {old})", extension.to_lowercase());
        }
        let with_c_ptr = has(procedure, Kind::Address).then(|| format!("{name}_cptr"));
        for name in [Some(name), with_c_ptr, extension].into_iter().flatten() {
            emit!(text, "SPELLINGS({alias}, {:?}, {:?}, {old})", name.to_lowercase(), name.to_uppercase());
        }
        for (large, name) in f08_specifics(procedure).filter(|_| procedure.is_in_f08()) {
            // A handle of `mpi_f08` is one integer, so most of its procedures are the old ones under a new name.
            let differs = large || has_choice(procedure) || has(procedure, Kind::Detached);
            let function = if differs { format!("new_{name}") } else { old.clone() };
            if differs {
                text += &Entry::new(procedure, abi, large, true).function(&function, prefix);
            }
            let name = name.to_lowercase();
            for symbol in f08_symbols(abi, prefix, &name, large) {
                emit!(text, "{alias}({symbol:?}, {function})");
            }
            // Open MPI's own module passes buffers by their address.
            if let Some(name) = name.strip_suffix("ts").filter(|_| abi == Abi::OpenMpi && !large) {
                emit!(text, "{alias}(\"{}{name}_\", {old})", prefix.to_lowercase());
            }
        }
    }
    text
}

/// The symbols of the specific procedure of `mpi_f08` that has this `name`.
fn f08_symbols(abi: Abi, prefix: &str, name: &str, large: bool) -> Vec<String> {
    let mut names = vec![format!("{name}_")];
    if abi == Abi::Mpich && large {
        // This is how MPICH 4.0 names the large-count form.
        names.push(format!("{}_large_", name.replace("_c_f08", "_f08")));
    }
    let starts: &[_] = match (prefix, abi) {
        ("", _) => &["mpi"],
        (_, Abi::Mpich) => &["pmpi", "pmpir"],
        _ => &["pmpi"],
    };
    names.iter().flat_map(|name| starts.iter().map(|start| name.replacen("mpi", start, 1))).collect()
}

/// One entry point, as it is put together.
struct Entry<'a> {
    procedure: &'a Procedure,
    abi: Abi,
    large: bool,
    f08: bool,
    before: String,
    after: String,
}

impl<'a> Entry<'a> {
    fn new(procedure: &'a Procedure, abi: Abi, large: bool, f08: bool) -> Self {
        Self { procedure, abi, large, f08, before: String::new(), after: String::new() }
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
        // A profiler could not know what an attribute from Fortran means, so those calls go straight to the library. So
        // do those with a callback, if that gets other handles than it would in C.
        let has_callback = procedure.parameters.iter().any(|it| matches!(it.kind, Kind::Callback(..)));
        let value_size = [(Kind::Value, 8), (Kind::Value1, 4)].into_iter().find(|&(kind, _)| has(procedure, kind));
        let value_size = value_size.map(|(_, bytes)| bytes).or((has_callback && self.abi == Abi::OpenMpi).then_some(8));
        let prefix = if value_size.is_some() { "P" } else { prefix };
        let call = format!("{prefix}{}{}({})", procedure.name, if large { "_c" } else { "" }, list(arguments));
        if let Some(kind) = procedure.returns {
            return format!("static {} {name}({declarations}) {{ return {call}; }}\n", type_name(kind, large));
        }

        let request = match self.converts("Request") {
            _ if !makes_request(procedure) => "NULL",
            true => "&request_",
            false => "request",
        };
        let Self { mut before, mut after, .. } = self;
        if let Some(bytes) = value_size {
            emit!(before, "ferrule_fortran_value_size({bytes});");
            emit!(after, "ferrule_fortran_value_size(0);");
        }
        let mut call = format!("int code = {call};");
        if before.contains("&call") {
            before = format!("Call call = {{.name = \"{}\"}};\n{before}", procedure.name);
            call = call.replacen('=', "= call.refusal ? call.refusal :", 1);
            emit!(after, "finish(&call, code, {request});");
        }
        emit!(after, "{}", if has_ierror(procedure) { "if (ierror) *ierror = code;" } else { "(void)code;" });
        format!("static void {name}({declarations})\n{{\n{before}{call}\n{after}}}\n")
    }

    fn declaration(&self, parameter: &Parameter) -> String {
        let base = match parameter.kind {
            Kind::Callback(..) => return format!("void (*{})(void)", parameter.name),
            Kind::Buffer | Kind::Memory if self.f08 => "Descriptor",
            Kind::Aint if self.procedure.is("removed") => "MPI_Fint",
            Kind::Handle(_) | Kind::Value1 => "MPI_Fint",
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
                let (count, datatype) = (count.name, self.handle_in_c("Datatype", &format!("*{}", datatype.name)));
                emit!(
                    self.before,
                    "Data {name}_ = described(&call, {name}, *{count}, {datatype}, {written}, {may_copy});"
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
        let (_, call) = procedure.name.split_once('_').expect("a name has a prefix");
        match kind {
            Kind::Buffer | Kind::Memory if self.f08 => {
                let is_address = ["Get_address", "Win_detach", "Fetch_and_op", "Compare_and_swap"].contains(&call);
                let value = match call {
                    _ if is_address || call.ends_with("_end") => format!("buffer_of({name}->base_addr)"),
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
            Kind::Handle(kind) if self.converts(kind) && parameter.is_array() => self.handles(kind, parameter),
            Kind::Handle(kind) if self.converts(kind) => self.handle(kind, parameter),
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

    /// Whether a handle of `kind` is something else in C.
    fn converts(&self, kind: &str) -> bool {
        self.abi == Abi::OpenMpi || kind == "File"
    }

    fn handle_in_c(&self, kind: &str, value: &str) -> String {
        if self.converts(kind) { format!("{}_f2c({value})", conversion(kind)) } else { value.into() }
    }

    fn handle(&mut self, kind: &str, parameter: &Parameter) -> String {
        let name = parameter.name;
        let value = match parameter.direction {
            Direction::In => return self.handle_in_c(kind, &format!("*{name}")),
            Direction::Out => format!("MPI_{}_NULL", kind.to_uppercase()),
            _ => self.handle_in_c(kind, &format!("*{name}")),
        };
        if parameter.is_written() {
            emit!(self.after, "*{name} = {}_c2f({name}_);", conversion(kind));
        }
        format!("&{}", self.local(&format!("MPI_{kind}"), name, value))
    }

    /// An array of handles. The elements that the call does not write stay as they are.
    fn handles(&mut self, kind: &str, parameter: &Parameter) -> String {
        let (name, comm) = (parameter.name, self.handle_in_c("Comm", "*comm"));
        let length = match (name, self.procedure.implementation.starts_with("neighbor")) {
            ("sendtypes" | "recvtypes", true) => format!("neighbors_of({comm}, {})", name == "sendtypes"),
            ("sendtypes", _) if self.f08 => format!("sendbuf_ == MPI_IN_PLACE ? 0 : blocks_of({comm})"),
            ("sendtypes", _) => format!("buffer_of(sendbuf) == MPI_IN_PLACE ? 0 : blocks_of({comm})"),
            ("recvtypes", _) => format!("blocks_of({comm})"),
            ("array_of_info", _) => format!("is_root(*root, {comm}) ? *count : 0"),
            _ => format!("*{}", parameter.length.expect("an array has a length")),
        };
        let each = format!("for (MPI_Count i = 0; i < {name}_count; i++)");
        let value = if parameter.direction == Direction::Out {
            "NULL".into()
        } else {
            self.handle_in_c(kind, &format!("{name}[i]"))
        };
        emit!(self.before, "MPI_Count {name}_count = {length};");
        emit!(self.before, "MPI_{kind} {name}_few[FEW_HANDLES], *{name}_ = ROOM_FOR(&call, {name}_few, {name}_count);");
        emit!(self.before, "{each} {name}_[i] = {value};");
        if parameter.is_written() {
            emit!(self.after, "{each} if ({name}_[i]) {name}[i] = {}_c2f({name}_[i]);", conversion(kind));
        }
        format!("{name}_")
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
                let text = if self.f08 && has_choice(self.procedure) {
                    format!("STRING_BESIDE_ARRAY({name})")
                } else {
                    format!("{name}, {name}_length")
                };
                ("char *", format!("string_of(&call, {text}, {trim_start})"))
            }
            Kind::Argv if name == "argv" => ("char **", format!("argv_of(&call, {name}, {name}_length)")),
            Kind::Argv => ("char **", format!("strings_of(&call, {name}, {name}_length, *count)")),
            _ => ("char ***", format!("argvs_of(&call, {name}, {name}_length, *count)")),
        };
        // What only the root of a spawn gives may be anything elsewhere, even without an end.
        let is_root_only = matches!(parameter.kind, Kind::Argv | Kind::Argvs);
        let comm = self.handle_in_c("Comm", "*comm");
        self.local(
            type_name,
            name,
            if is_root_only { format!("is_root(*root, {comm}) ? {value} : NULL") } else { value },
        )
    }
}

/// The start of the names of the calls that convert a handle of `kind`.
fn conversion(kind: &str) -> String {
    format!("PMPI_{}", if kind == "Datatype" { "Type" } else { kind })
}
