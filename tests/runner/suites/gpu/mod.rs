//! Buffers in GPU memory: on the stand-in driver of `tests/gpu`, and on a real one.

mod programs;
mod python;
mod real;
mod relocated;
mod routes;
mod stand_in;

pub(super) use self::python::on_the_stand_in as python_on_the_stand_in;
use self::routes::{ROUTES, SHM, TCP};
use super::prelude::{self, *};

fn has_speeds(table: Output) -> Output {
    table.has(r"^shm +\d").has(r"^tcp +\d").has(r"^shm-staged +\d").has(r"^gpu-copy +\d").has(r"^host-copy +\d")
}

fn rust_slices(with_driver: fn(&str) -> String) {
    for route in [SHM, TCP] {
        run(with_driver(&route.job("2", &rust_program("slices").to_string()))).has_times(2, "has the right values");
    }
}

/// Each program takes only a few of the combinations of route, memory and size. The next program takes others.
fn short() -> Suite {
    let mut suite = Suite::new("gpu", Tier::Test).set_up(stand_in::share);
    suite.test("the_stand_in_is_strict", stand_in::selftest);
    suite.test("info", || run(stand_in::with("ferrule info")).has("^GPU memory .*has CUDA 12"));
    suite.test("programs::slices.rs", || rust_slices(stand_in::with));
    for (turn, program) in programs::all().into_iter().enumerate() {
        let name = format!("programs::{}", program.name);
        suite.test(name, move || programs::run_jobs(&program, &programs::some_jobs(&program, turn), stand_in::with));
    }
    for (turn, program) in relocated::quick().enumerate() {
        suite.test(format!("relocated::{}", program.name), move || relocated::run_once(&program, turn));
    }
    suite
}

fn long() -> Suite {
    let mut suite = Suite::new("gpu::long", Tier::Conformance).set_up(stand_in::share);
    for program in programs::all() {
        let name = format!("programs::{}", program.name);
        suite.test(name, move || programs::run_jobs(&program, &programs::all_jobs(&program, &ROUTES), stand_in::with));
    }
    for program in relocated::all() {
        suite.test(format!("relocated::{}", program.name), move || relocated::run_all(&program));
    }
    suite.test("bench", || has_speeds(run(stand_in::with("ferrule bench --device"))));
    suite
}

pub(super) fn suites() -> [Suite; 4] {
    [short(), long(), real::suite(), real::speed()]
}
