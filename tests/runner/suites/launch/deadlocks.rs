//! Each kind of deadlock is explained, and a job that only looks stuck is left alone.

use super::local_rsh;
use super::prelude::*;

#[track_caller]
fn deadlock(ranks: u32, scenario: &str) -> Output {
    exits(1, format!("mpiexec --on-deadlock abort -n {ranks} ./stuck {scenario}")).has("^mpiexec: deadlock")
}

fn fortran() -> String {
    run(format!("mpifort -g {} -o program", source("launch/stuck.f90")));
    "./program".into()
}

fn rust() -> String {
    rust_program("stuck").to_string()
}

/// The report and the profile of a `program` that is stuck have the lines of its `file`.
pub(in crate::suites) fn names_lines(file: &str, program: &str) {
    exits(1, format!("mpiexec --on-deadlock abort -n 2 {program}"))
        .has(format!("rank 1: in MPI_Allreduce at {}", line_of(file, "the blocked line")))
        .has("MPI_Allreduce on MPI_COMM_WORLD lacks rank 0");
    exits(1, format!("mpiexec --on-deadlock abort --profile-to p.json --timeline t.json -n 2 {program}"));
    let barrier = format!(r#""MPI_Barrier",("args":\{{)?"at":"{}"#, line_of(file, "the first barrier"));
    assert!(["p.json", "t.json"].iter().all(|file| regex(&barrier).is_match(&read(file))), "{}", read("p.json"));
}

pub(super) fn suite() -> Suite {
    const AWAITED_IN_FINALIZE: &str = r"Already in MPI_Finalize, and still waited for: rank 0\.";
    let mut suite = Suite::new("deadlocks", Tier::Test).load(Load::Waiting).set_up(|| compile("launch/stuck"));
    suite.test("receive_cycle", || {
        deadlock(2, "receive-cycle")
            .has(format!("rank 0: in MPI_Recv at {}$", line_of("launch/stuck.c", "the blocked line")))
            .has("for a message from rank 1 with tag 7 on MPI_COMM_WORLD")
            .has("Cycle: rank 0 -> rank 1 -> rank 0")
    });
    suite.test("send_cycle", || {
        deadlock(3, "send-cycle")
            .has("rank 2: in MPI_Send")
            .has("for rank 0 to receive a message with tag 3")
            .has("rank 1 -> rank 2 -> rank 0")
            .has("MPI_Sendrecv")
    });
    suite.test("wrong_tag", || deadlock(2, "wrong-tag").has("nearly fits has reached rank 0, but it has tag 5"));
    suite.test("wrong_communicator", || deadlock(2, "wrong-communicator").has("in MPI_Probe").has("but it is on halo"));
    suite.test("several_requests", || {
        deadlock(2, "waitany")
            .has("in MPI_Waitany")
            .has("from any rank with tag 1")
            .has("to receive a message with tag 2")
    });
    for earlier in [0, 20] {
        suite.test(format!("mismatched_collectives_after_{earlier}_calls"), move || {
            deadlock(3, &format!("collectives {earlier}"))
                .has("rank 0: in MPI_Gather")
                .has("Mismatched collectives on MPI_COMM_WORLD: MPI_Bcast and MPI_Gather")
        });
    }
    suite.test("peer_in_finalize", || {
        deadlock(2, "finalized").has("rank 1: in MPI_Recv").has(AWAITED_IN_FINALIZE).lacks("Cycle")
    });
    suite.test("finalize_is_no_partner_for_a_barrier", || {
        deadlock(2, "extra-barrier").has("rank 1: in MPI_Barrier").has(AWAITED_IN_FINALIZE)
    });
    suite.test("thread_that_the_main_one_joins", || deadlock(2, "joined-thread").has("rank 1: in MPI_Recv"));
    suite.test("semaphore_that_nobody_can_post", || deadlock(2, "semaphore nobody"));
    suite.test("idle_workers_beside_a_signal_handler", || deadlock(2, "idle-workers"));
    suite.test("large_job_is_folded", || {
        let report =
            deadlock(24, "receive-cycle").has("ranks 0-23: in MPI_Recv").has(r"from own rank\+1").has(r"\(24 ranks\)");
        assert!(report.count("") < 8);
    });
    suite.test("across_hosts_behind_a_wrapper", || {
        exits(
            1,
            format!(
                "mpiexec --on-deadlock abort --rsh {} -host a:2,b sh -c './stuck send-cycle; exit $?'",
                local_rsh()
            ),
        )
        .has("Cycle: rank 0 -> rank 1 -> rank 2 -> rank 0")
    });
    suite.test("by_default_it_is_reported_once_and_the_job_stays", || {
        let job = start("mpiexec -n 2 ./stuck receive-cycle");
        eventually(|| job.has_printed("left running"));
        sleep(3.0);
        job.signal(Signal::SIGTERM);
        job.exits(143).has_times(1, "^mpiexec: deadlock")
    });
    for (name, scenario) in [
        ("computing_rank", "computing 5"),
        ("running_thread", "late-thread"),
        ("semaphore_of_another_process", "semaphore process"),
        ("semaphore_of_a_signal_handler", "semaphore handler"),
        ("stopped_rank", "stopped"),
        ("work_between_tests", "working-between-tests"),
    ] {
        suite.test(format!("innocent::{name}"), move || {
            run(format!("mpiexec --on-deadlock abort -n 2 ./stuck {scenario}")).says_nothing()
        });
    }
    for pause in [0, 200, 50_000] {
        suite.test(format!("polling_with_pauses_of_{pause}_us_is_explained_and_never_ended"), move || {
            let job = start(format!("nice mpiexec --on-deadlock abort -n 3 ./stuck polling {pause}"));
            eventually(|| job.has_printed("left running"));
            job.signal(Signal::SIGTERM);
            job.exits(143)
                .has_times(1, "^mpiexec: the job may be stuck")
                .has(format!("rank 0: in MPI_Test at {}, again and again", line_of("launch/stuck.c", "the test")))
                .has("for a message from rank 2 with tag 6 on MPI_COMM_WORLD")
                .has("rank 1: in MPI_Iprobe")
                .has("nearly fits has reached rank 1, but it has tag 5")
                .has("rank 2: in MPI_Recv")
                .lacks("deadlock")
        });
    }
    for (language, file, program) in
        [("fortran", "launch/stuck.f90", fortran as fn() -> String), ("rust", "launch/stuck.rs", rust)]
    {
        suite.test(format!("lines_in_{language}"), move || names_lines(file, &program()));
    }
    suite.test("a_time_limit_shows_who_waits", || {
        exits(124, "mpiexec --timeout 8 -n 3 ./stuck computing 100")
            .has("time limit of 8 s")
            .has("ranks 1, 2: in MPI_Barrier")
            .has("rank 0: not waiting in MPI")
            .has("MPI_Barrier on MPI_COMM_WORLD lacks rank 0")
    });
    suite.test("sigusr1_shows_who_waits", || {
        let job = start("mpiexec --timeout 60 -n 2 sh -c 'echo running; exec ./stuck computing 100'");
        eventually(|| job.has_printed("running"));
        eventually(|| {
            job.signal(Signal::SIGUSR1);
            within(0.2, || job.has_printed("rank 1: in MPI_Barrier"))
        });
        job.signal(Signal::SIGTERM);
        job.exits(143).has("the ranks now")
    });
    suite
}
