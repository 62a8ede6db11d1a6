//! The tests that need a GPU and its real driver.

use super::prelude::*;
use super::routes::{MODEL, SHM, TCP, WITHOUT_HANDLES};
use super::{programs, python};

fn find_device() {
    print!("{}", run(format!("python3 {}", source("gpu/find_device.py"))).stdout);
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("real_driver", Tier::TestGpu).prepare(find_device);
    for program in programs::all() {
        suite.test(format!("programs::{}", program.name), move || {
            let jobs = programs::all_jobs(&program, &[SHM, TCP, MODEL, WITHOUT_HANDLES]);
            programs::run_jobs(&program, &jobs, str::to_owned);
        });
    }
    suite.test("programs::slices.rs", || super::rust_slices(str::to_owned));
    for library in ["cupy", "torch"] {
        suite.test(library, move || python::run_arrays(&python::having(library), library, str::to_owned));
    }
    suite
}

/// The speeds are printed, and never judged.
pub(super) fn speed() -> Suite {
    let mut suite = Suite::new("real_driver::speed", Tier::TestGpu).load(Load::Whole).prepare(find_device);
    suite.test("bench", || print!("{}", run("ferrule bench --device").stdout));
    suite
}
