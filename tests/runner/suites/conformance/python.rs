//! Python as a new user has it: PyPI's packages, and only Ferrule's `bin` on `PATH`.

use super::super::launch::hydra;
use super::super::mixed::has_sums_of_halves;
use super::prelude::*;

fn python() -> Quoted {
    fetch("python-user").at("bin/python")
}

fn habits() -> String {
    format!("{} {}", python(), source("python/habits.py"))
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("python", Tier::Conformance);
    suite.test("the_library_is_found_and_a_forked_child_leaves_it_alone", || {
        run(format!("mpiexec --timeout 60 -n 2 {} fork", habits())).has_times(2, "^2 ranks on Ferrule .* MPICH's ABI");
        run(format!("LD_LIBRARY_PATH={0}/lib/openmpi:{0}/lib mpiexec -n 2 {1} fork", prefix(), habits()))
            .has("Open MPI's ABI")
    });
    for (way, status, message) in [
        ("receive", 1, "^ValueError: on purpose"),
        ("polling", 1, "^ValueError: on purpose"),
        ("threads", 1, "^ValueError: on purpose"),
        ("at-exit", 1, "its own hook has ValueError"),
        ("unneeded", 1, "the other rank has finished"),
        ("exit", 3, "rank 0 on .* status 3"),
    ] {
        suite.test(format!("a_failure_ends_the_job::{way}"), move || {
            exits(status, format!("mpiexec --timeout 60 -n 2 {} fail {way}", habits())).has(message).lacks("deadlock")
        });
    }
    suite.test("a_failure_ends_the_job::under_another_launcher", || {
        fails(format!("FERRULE_REPORT_AFTER=1 {} -n 2 ferrule exec {} fail receive", hydra(), habits()))
            .has("uncaught exception")
    });
    suite.test("a_pool_has_a_worker_for_each_spare_cpu", || {
        let spare = std::thread::available_parallelism().unwrap().get().max(2) - 1;
        for launcher in ["mpiexec -n 1", "ferrule exec"] {
            run(format!("{launcher} {} pool", habits())).has(format!("^{spare} workers give 45$"));
        }
        run(format!("mpiexec -usize 4 -n 1 {} pool", habits())).has("^3 workers give 45$")
    });
    suite.test("a_rust_library_takes_a_communicator", || {
        has_sums_of_halves(run(format!("mpiexec --timeout 60 -n 5 {} rust {}", habits(), rust_program("library"))))
    });
    for library in ["libmpi.so.12", "libmpi.so.40"] {
        suite.test(format!("mpi_pytest_starts_its_own_ranks::{library}"), move || {
            run(format!("cp {} .", source("python/test_parallel.py")));
            run(format!("MPI4PY_LIBMPI={}/lib/{library} {} -m pytest", prefix(), python())).has("2 passed, 1 xfailed")
        });
    }
    suite
}
