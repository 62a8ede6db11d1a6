//! Arrays in GPU memory, through mpi4py.

use std::process::{Command, Stdio};

use super::prelude::*;
use super::routes::{SHM, TCP};
use super::stand_in::{self, Counts};

/// The machine's Python if it has mpi4py and the `library`, and otherwise one that `ci/fetch` makes.
pub(super) fn having(library: &str) -> String {
    let import = format!("import mpi4py, {library}");
    let status = Command::new("python3").args(["-c", &import]).stderr(Stdio::null()).status();
    if status.is_ok_and(|status| status.success()) {
        "python3".into()
    } else {
        fetch(&format!("python-{library}")).at("bin/python").to_string()
    }
}

pub(super) fn run_arrays(python: &str, library: &str, with_driver: fn(&str) -> String) {
    let program = format!("{python} -m mpi4py {} {library}", source("gpu/arrays.py"));
    for (route, ranks) in [(SHM, 3), (TCP, 2)] {
        run(with_driver(&route.job(&ranks.to_string(), &program))).has_times(ranks, "has finished on Ferrule");
    }
}

/// The stand-in runs no kernels, so the script makes its own arrays there.
pub(crate) fn on_the_stand_in(python: &Quoted) {
    let counts = Counts::during(|| run_arrays(&python.to_string(), "driver", stand_in::with));
    assert!(counts.total("ipc_bytes") > 0 && counts.total("pinned_bytes") > 0, "the fast ways were not taken");
}
