//! `--check` finds each kind of mistake and nothing in a right program, and `--profile` counts what was done.

use super::local_rsh;
use super::prelude::*;

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("checks", Tier::Check).set_up(|| compile("launch/mistakes"));
    suite.test("a_right_program", || run("mpiexec --check -n 2 ./mistakes none").says_nothing());
    suite.test("nothing_is_checked_unasked", || run("mpiexec -n 2 ./mistakes types"));
    for (mistake, finding) in [
        ("types", "MPI_Recv: .*tag 5 was sent as MPI_INT, but is received as MPI_FLOAT"),
        ("long-types", "sent as MPI_INT, but is received as MPI_FLOAT"),
        ("kinds", "rank 0 calls MPI_Allreduce with MPI_SUM, but rank 1 calls MPI_Barrier"),
        ("operations", "but rank 1 calls MPI_Allreduce with MPI_MAX"),
        ("roots", "rank 0 calls MPI_Bcast at root 0, but rank 1 calls MPI_Bcast at root 1"),
        ("counts", "rank 1 gives 8 bytes of MPI_INT, but rank 0 expects 4 of MPI_INT"),
        ("changed", "MPI_Wait: .*send with tag 5 was changed"),
    ] {
        suite.test(mistake, move || {
            fails(format!("mpiexec --check --timeout 60 -n 2 ./mistakes {mistake}")).has(finding)
        });
    }
    suite.test("leftovers", || {
        run("mpiexec --check -n 2 ./mistakes leftovers")
            .has("rank 0 .*requests neither completed nor freed at finalize: 1")
            .has("datatypes not freed at finalize: 1")
            .has("rank 1 .*messages never received: 1, such as from rank 0 with tag 9")
    });
    suite.test("profile", || {
        run("mpiexec --profile -n 2 ./mistakes lopsided")
            .has("profile of 2 ranks")
            .has("MPI_Allreduce +2 +64 ")
            .has("MPI_Isend +1 +16 ")
            .has("rank 0 -> rank 1 by shm: 3 messages, 48 bytes")
            .has("rank 1 -> rank 0 by shm: 1 messages, 16 bytes")
    });
    suite
}

/// Findings in programs that go on.
pub(super) fn findings() -> Suite {
    let mut suite = Suite::new("findings", Tier::Test).load(Load::Waiting).set_up(|| compile("launch/habits"));
    let side = |deed: &str, call: &str, mark| format!("^  {deed}, in {call} at {}$", line_of("launch/habits.c", mark));
    for (option, errors) in [("--check", "^5 errors"), ("--check=warn", "^0 errors")] {
        suite.test(format!("types_are_told_once_with_both_lines{}", &option[7..]), move || {
            run(format!("mpiexec {option} --rsh {} -host a:3,b ./habits other-type", local_rsh()))
                .has_times(1, "^mpiexec: check: a message is received as another type")
                .has(side("rank [02] sends MPI_INT with tag 0", "MPI_Send", "the send of integers"))
                .has(side("rank [13] receives MPI_UNSIGNED", "MPI_Recv", "the unsigned receive"))
                .has(errors);
            run(format!("mpiexec {option} -n 4 ./habits other-type-in-a-collective"))
                .has_times(1, "^mpiexec: check: ")
                .has(side("rank 0 gives 16 bytes of MPI_INT", "MPI_Bcast", "the broadcast"))
                .has(side("rank [123] expects 16 of MPI_UNSIGNED", "MPI_Bcast", "the broadcast"))
                .has(errors)
        });
    }
    suite.test("receives_that_overlap", move || {
        run("mpiexec --check -n 4 ./habits overlap")
            .has_times(1, "^mpiexec: check: two receives under way share memory")
            .has(side("rank . starts one", "MPI_Irecv", "the first column"))
            .has(side(".*another", "MPI_Irecv", "the second column"))
            .has("^0 errors")
    });
    for (habit, call, mark) in
        [("send-first", "MPI_Send", "the buffered send"), ("wait-first", "MPI_Wait", "the early wait")]
    {
        suite.test(habit, move || {
            run(format!("mpiexec --check --on-deadlock abort -n 2 ./habits {habit}"))
                .has_times(1, "^mpiexec: check: a send completes only because it is buffered")
                .has(format!("rank 1: in {call} at {}", line_of("launch/habits.c", mark)))
                .has("Cycle: rank 0 -> rank 1 -> rank 0")
                .has("^0 errors")
        });
    }
    for habit in ["columns", "late-receiver", "bsend-first"] {
        suite.test(format!("innocent::{habit}"), move || {
            assert_eq!(run(format!("mpiexec --check -n 2 ./habits {habit}")).text(), "0 errors\n");
        });
    }
    suite.test("a_wrong_mode_is_named", || exits(2, "mpiexec --check=loud ./habits").has("give fail or warn"));
    suite
}
