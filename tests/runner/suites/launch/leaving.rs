//! An error on one rank of a Rust program is printed and ends the job, whatever is alive at the time.

use super::other_launchers::hydra;
use super::prelude::*;

const ERROR: &str = "there is no rank 99";

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("leaving", Tier::Test).load(Load::OneCore);
    let program = || rust_program("leaving");
    for (held, wait) in [
        ("nothing", "receive"),
        ("nothing", "barrier"),
        ("objects", "barrier"),
        ("objects", "polling"),
        ("collective", "receive"),
        ("fence", "barrier"),
        ("file", "writing"),
        ("file", "syncing"),
        ("future", "receive"),
    ] {
        suite.test(format!("with_{held}_against_{wait}"), move || {
            exits(1, format!("mpiexec --timeout 60 -n 3 {} init {held} {wait}", program())).has(ERROR).lacks("deadlock")
        });
    }
    suite.test("a_fence_does_not_let_a_window_be_freed", move || {
        exits(1, format!("FERRULE_TRANSPORTS=tcp mpiexec --timeout 60 -n 3 {} init window fences", program()))
            .has(ERROR)
    });
    for start in ["launch", "thread"] {
        suite.test(format!("from_{start}"), move || {
            exits(1, format!("{} {start} objects receive", program()))
                .has(format!("rank 0 on .*{ERROR}"))
                .lacks("deadlock")
        });
    }
    suite.test("under_another_launcher", move || {
        fails(format!("FERRULE_REPORT_AFTER=1 {} -n 3 {} init objects barrier", hydra(), program())).has(ERROR)
    });
    suite.test("a_drop_waits_for_a_slow_rank", move || {
        run(format!("mpiexec -n 2 {} init objects slow", program())).says_nothing()
    });
    suite.test("a_rank_that_leaves_with_no_error_is_a_deadlock", move || {
        exits(1, format!("mpiexec --on-deadlock abort -n 2 {} init nothing forgets", program()))
            .has("^mpiexec: deadlock")
            .has("rank 0: in MPI_Finalize")
    });
    suite.test("a_test_prints_its_deadlock", || {
        run(format!("{} --exact launching::a_deadlock_fails --show-output", rust_program("api")))
            .has("^mpiexec: deadlock")
            .has("ranks 0, 1: in MPI_Recv at launching.rs")
    });
    suite
}
