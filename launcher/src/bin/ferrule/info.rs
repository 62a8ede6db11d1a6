//! `ferrule info`.

use std::process::ExitCode;

use crate::{Result, prefix, print};

pub(crate) fn missing() -> Result<ExitCode> {
    let path = prefix()?.join("share/ferrule/missing.txt");
    print(&std::fs::read_to_string(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

pub(crate) fn describe() -> Result<ExitCode> {
    let mut report = format!("Ferrule {}, MPI 5.0\n", env!("CARGO_PKG_VERSION"));
    if let Ok(prefix) = prefix() {
        report += &format!("Installed in {}\n", prefix.display());
    }
    print(&report)
}
