//! `--check` finds each kind of mistake and nothing in a right program, and `--profile` counts what was done.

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
