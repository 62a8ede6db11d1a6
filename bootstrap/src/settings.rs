//! The settings that whoever starts a job can ask for: with an option of `mpiexec`, or with an info key of a spawn.

use crate::{Command, Error, Result};

const INITIAL_ERRHANDLER: &str = "FERRULE_INITIAL_ERRHANDLER";
const MEMORY_ALLOC_KINDS: &str = "FERRULE_MEMORY_ALLOC_KINDS";

/// The names of the initial error handlers. The first is the default.
pub const ERRHANDLERS: [&str; 3] = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];

/// The variable and the value that give ranks this initial error handler.
///
/// # Errors
/// If MPI has no such handler. The message follows the name of the option or key.
pub fn initial_errhandler(name: &str) -> std::result::Result<(&'static str, String), String> {
    let [fatal, abort, returns] = ERRHANDLERS;
    let known = ERRHANDLERS.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
    let known = known.ok_or_else(|| format!("needs {fatal}, {abort} or {returns}, not {name:?}"))?;
    Ok((INITIAL_ERRHANDLER, known.into()))
}

/// The variable and the value with which ranks ask for these kinds of memory. An unknown kind is merely not granted.
pub fn memory_alloc_kinds(list: &str) -> (&'static str, String) {
    (MEMORY_ALLOC_KINDS, list.split_whitespace().collect())
}

/// The variables that decide which libraries a program loads.
const LOADER_VARIABLES: [&str; 4] = ["GLIBC_TUNABLES", "LD_AUDIT", "LD_PRELOAD", "LD_LIBRARY_PATH"];

impl Command {
    /// `NAME=VALUE` for the variables that the spawned ranks need.
    ///
    /// Those are the ones that the info keys ask for, and the parent's own settings and libraries, which a wrapper such
    /// as `ferrule exec` may have set without the launcher's knowledge. The initial error handler is not inherited.
    pub(crate) fn variables(&self) -> Result<Vec<String>> {
        let value = |wanted: &str| self.info.iter().find(|(key, _)| key == wanted).map(|(_, value)| value.as_str());
        let errhandler = initial_errhandler(value("mpi_initial_errhandler").unwrap_or(ERRHANDLERS[0]))
            .map_err(|reason| Error::Refused(format!("the info key mpi_initial_errhandler {reason}")))?;
        let asked = [errhandler].into_iter().chain(value("mpi_memory_alloc_kinds").map(memory_alloc_kinds));

        let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_needed = |name: &str| name.starts_with("FERRULE_") || LOADER_VARIABLES.contains(&name);
        let variables = own.filter(|(name, _)| is_needed(name)).chain(asked.map(|(name, value)| (name.into(), value)));
        let variables: std::collections::BTreeMap<_, _> = variables.collect();
        Ok(variables.iter().map(|(name, value)| format!("{name}={value}")).collect())
    }

    /// Whether the spawned ranks would go wrong with only the environment of the launcher.
    pub(crate) fn needs_variables(&self) -> bool {
        self.info.iter().any(|(key, _)| ["mpi_initial_errhandler", "mpi_memory_alloc_kinds"].contains(&key.as_str()))
            || ["LD_AUDIT", "LD_PRELOAD", INITIAL_ERRHANDLER].into_iter().any(|name| std::env::var_os(name).is_some())
    }
}
