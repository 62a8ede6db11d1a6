//! Ranks that close their standard streams, enter a sandbox or run under limits, and the settings that a job starts
//! with.

use nix::errno::Errno;

use super::prelude::*;

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("surroundings", Tier::Test).set_up(|| compile("launch/surroundings"));
    suite.test("standard_streams_closed_before_init", || {
        ["shm", "tcp"].map(|kind| {
            run(format!("FERRULE_TRANSPORTS={kind} mpiexec -n 3 ./surroundings closed-before")).says_nothing()
        })
    });
    suite.test("standard_streams_closed_after_init", || {
        run("FERRULE_TRANSPORTS=tcp mpiexec -n 3 ./surroundings closed-after").says_nothing()
    });
    suite.test("membarrier_denied_after_init", || {
        run("mpiexec -n 2 ./surroundings sandboxed-threads").says_nothing();
        run("mpiexec --timeout 30 -n 2 ./surroundings sandboxed-progress arrived").says_nothing()
    });
    suite.test("atomic_mode_without_file_locks", || {
        compile("programs/file-consistency");
        let (granted, refusals) = (0, [Errno::ENOLCK, Errno::ENOSYS].map(|error| error as i32));
        for answer in [granted].into_iter().chain(refusals) {
            run(format!("mpiexec -n 3 ./surroundings lockless {answer} ./file-consistency"));
        }
    });
    suite.test("freed_shared_memory_is_used_again", || {
        run(format!("prlimit --fsize={} mpiexec -n 2 ./surroundings churn 2000 5", 1 << 30)).says_nothing()
    });
    suite.test("shared_memory_runs_out", || {
        run(format!("prlimit --fsize={} mpiexec -n 2 ./surroundings churn 100 100", 128 << 20))
            .has("shared memory has no room, in a file that .ulimit -f. allows 128 MiB")
            .has("work by messages")
            .has_times(1, "no room")
    });
    suite.test("libfabric_is_set_up_without_setenv", || {
        let job = "FERRULE_TRANSPORTS=libfabric FI_PROVIDER=tcp mpiexec -n 2 ./surroundings environment";
        run(job).has("^0 unsafe changes, FI_UNIVERSE_SIZE=8$");
        run(format!("FI_UNIVERSE_SIZE=5 {job}")).has("FI_UNIVERSE_SIZE=5$")
    });
    suite.test("options_for_each_program", || {
        let first = "-initial-errhandler MPI_ERRORS_RETURN ./surroundings a";
        let second = "-memory-alloc-kinds cuda:device,mpi ./surroundings b";
        write("config", format!("# Saved with carriage returns alone.\r{first}\r{second}\r"));
        for words in [&format!("{first} : {second}"), "-configfile config"] {
            run(format!("mpiexec {words}")).has("^a: mpi_errors_return unset$").has("^b: unset cuda:device,mpi$");
        }
        exits(2, "mpiexec -initial-errhandler ignore ./surroundings a").has(
            "-initial-errhandler needs mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return, not \"ignore\"",
        );
        exits(12, "FERRULE_INITIAL_ERRHANDLER=ignore mpiexec ./surroundings a")
            .has("FERRULE_INITIAL_ERRHANDLER is \"ignore\", but must be mpi_errors_are_fatal, ")
    });
    suite.test("spawn_keys", || {
        run("mpiexec ./surroundings spawn mpi_initial_errhandler MPI_Errors_Abort mpi_memory_alloc_kinds 'mpi, rocm'")
            .has("^child: mpi_errors_abort mpi,rocm$");
        run("mpiexec ./surroundings spawn mpi_initial_errhandler ignore")
            .has("^refused: .*mpi_initial_errhandler needs .*, not \"ignore\"")
    });
    suite.test("spawned_job_does_not_inherit_the_error_handler", || {
        let variable = "FERRULE_INITIAL_ERRHANDLER=mpi_errors_return";
        for launcher in ["mpiexec -initial-errhandler mpi_errors_return", &format!("{variable} mpiexec"), variable] {
            run(format!("{launcher} ./surroundings spawn")).has("^child: mpi_errors_are_fatal ");
        }
    });
    suite
}
