//! Ranks under Debian's builds of MPICH's and Open MPI's launchers.

use super::local_rsh;
use super::prelude::*;

const SPAWNED: &str = "^2 children got it right$";

pub(in crate::suites) fn hydra() -> String {
    format!("LD_LIBRARY_PATH={} {}/usr/bin/mpiexec.hydra", Peer::Mpich.lib(), Peer::Mpich.home())
}

fn under(launcher: &str) {
    run(format!("FERRULE_STATS=1 {launcher} -n 4 ./hello")).has("^4 ranks on 1 nodes$").has("rank 3 shm: ");
    run(format!("FERRULE_TRANSPORTS=tcp FERRULE_STATS=1 {launcher} -n 3 ./hello")).has("rank 2 tcp: ");
    exits(42, format!("{launcher} -n 2 ./hello abort"));
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("other_launchers", Tier::Test)
        .prepare(|| install("libpmix2 libevent-pthreads-2.1-7"))
        .set_up(|| ["launch/hello", "launch/spawner"].into_iter().for_each(compile));
    suite.test("hydra", || under(&hydra()));
    suite.test("hydra_by_port", || under(&format!("{} -pmi-port -localhost 127.0.0.1", hydra())));
    suite.test("pmix", || under(&orterun(&Peer::OpenMpi.home())));
    suite.test("hydra_across_hosts", || {
        let hosts = "-launcher fork -localhost 127.0.0.1 -hosts 127.0.0.1:2,127.0.0.2:1";
        run(format!("FERRULE_STATS=1 {} {hosts} -n 5 ./hello", hydra())).has("^5 ranks on 2 nodes$").has("rank 2 tcp: ")
    });
    suite.test("a_rank_that_waits_long_says_so_by_itself", || {
        compile("launch/stuck");
        let job = start(format!("FERRULE_REPORT_AFTER=1 {} -n 3 ./stuck polling 1000", hydra()));
        eventually(|| job.output().count("^ferrule: rank") == 3);
        job.signal(Signal::SIGTERM);
        job.output()
            .has(format!("rank 0 on .*: has polled for 1 s in MPI_Test at {}$", line_of("launch/stuck.c", "the test")))
            .has("nearly fits has come, but it has tag 5$")
            .has("rank 2 on .*: has waited for 1 s in MPI_Recv")
    });
    suite.test("findings_and_crashes_are_told_by_each_rank", || {
        ["launch/habits", "launch/crashes"].into_iter().for_each(compile);
        run(format!("FERRULE_CHECK=1 {} -n 2 ./habits other-type", hydra()))
            .has_times(1, "^ferrule: rank 1 on .*: check: a message is received as another type")
            .has(line_of("launch/habits.c", "the send of integers"));
        fails(format!("{} -n 2 ./crashes store", hydra()))
            .has("rank 1 on .*: crashed with SIGSEGV")
            .has(r"crashes\(\+0x")
    });
    suite.test("spawn", || run("mpiexec -n 2 ./spawner").has(SPAWNED));
    suite.test("spawn_across_hosts", || {
        run(format!("mpiexec --rsh {} -host a,b,c -n 2 ./spawner", local_rsh())).has(SPAWNED)
    });
    suite.test("spawn_without_a_launcher", || run("./spawner").has(SPAWNED));
    suite.test("spawn_under_hydra", || run(format!("{} -n 2 ./spawner", hydra())).has(SPAWNED));
    suite.test("spawn_under_pmix", || run(format!("{} -n 2 ./spawner", orterun(&Peer::OpenMpi.home()))).has(SPAWNED));
    suite.test("no_launcher", || run("./hello").has("^1 ranks on 1 nodes$"));
    suite.test("unknown_launchers_are_refused", || {
        ["OMPI_COMM_WORLD_SIZE=4", "SLURM_STEP_NUM_TASKS=4", "PMI_FD=99", "PMIX_RANK=0"]
            .map(|variable| fails(format!("{variable} ./hello")).has("launcher").lacks("ranks on"))
    });
    suite.test("exec_under_hydra_reaches_spawned_ranks", || {
        Peer::Mpich.build(&format!("gcc {} -o for-mpich", source("launch/spawner.c")));
        run(format!("FERRULE_STATS=1 {} -n 2 ferrule exec ./for-mpich", hydra()))
            .has(SPAWNED)
            .has("^ferrule: rank 1 shm: ")
    });
    // Python closes the descriptors that it inherits, and a shell runs one job after another.
    suite.test("wrappers", || {
        run(r#"mpiexec -n 2 python3 -c 'import subprocess; subprocess.run("./hello", check=True)'"#)
            .has("^2 ranks on 1 nodes$");
        assert_eq!(run("mpiexec -n 3 sh -c './hello && ./hello'").text(), "3 ranks on 1 nodes\n".repeat(2));
    });
    suite
}
