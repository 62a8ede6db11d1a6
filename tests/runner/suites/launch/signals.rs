//! Checkpoints on a signal, on this machine and behind a relay.

use super::local_rsh;
use super::prelude::*;

/// Starts a rank of each `script` on its own host. It is followed by a wait for the file `end`.
fn start_ranks(options: &str, scripts: [&str; 2]) -> Job {
    let [first, second] = scripts.map(|script| {
        format!("bash -c '{script}; echo ready; until [[ -e end ]]; do sleep 0.05 & wait; done 2>/dev/null; exit 0'")
    });
    let job = start(format!("mpiexec --rsh {} -host localhost,b {options} -n 1 {first} : -n 1 {second}", local_rsh()));
    eventually(|| job.output().count("^ready") == 2);
    job
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("signals", Tier::Check).load(Load::Waiting);
    suite.test("sigusr1_reaches_only_ranks_that_handle_it", || {
        let job = start_ranks("", [":", r#"trap "echo saved" USR1"#]);
        job.signal(Signal::SIGUSR1);
        eventually(|| job.has_printed("^saved"));
        write("end", "");
        job.exits(0)
    });
    suite.test("sigusr1_passes_a_wrapper_that_would_die_of_it", || {
        compile("launch/checkpoint");
        let job = start(r#"mpiexec -n 2 bash -c 'trap "echo cleaned" EXIT; ./checkpoint; echo "status $?"'"#);
        eventually(|| job.has_printed("^ready"));
        job.signal(Signal::SIGUSR1);
        job.exits(0).has("^2 ranks have saved$").has_times(2, "^status 0$")
    });
    suite.test("sigusr1_prints_the_report_if_no_rank_handles_it", || {
        let job = start_ranks("", [":", r#"trap "echo cleaned" EXIT"#]);
        job.signal(Signal::SIGUSR1);
        eventually(|| job.has_printed("the ranks now"));
        write("end", "");
        job.exits(0)
    });
    // It takes longer than the head waits for silent agents.
    suite.test("a_checkpoint_after_sigterm_may_take_its_time_and_use_mpi", || {
        compile("launch/checkpoint");
        let job = start(format!("mpiexec --rsh {} -host localhost,b ./checkpoint 7", local_rsh()));
        eventually(|| job.has_printed("^ready"));
        job.signal(Signal::SIGTERM);
        job.exits(143).has("^2 ranks have saved$").has_times(1, "have 29 s more")
    });
    suite.test("a_second_signal_ends_the_grace", || {
        let job = start_ranks("--grace 1000", [r#"trap "echo saving" TERM"#; 2]);
        job.signal(Signal::SIGTERM);
        eventually(|| job.has_printed("have 999 s more"));
        job.signal(Signal::SIGTERM);
        job.exits(143).has_times(2, "^saving")
    });
    suite.test("the_grace_ends", || {
        let job = start_ranks("--grace 1.5", [r#"trap "echo saving" TERM"#; 2]);
        job.signal(Signal::SIGTERM);
        job.exits(143).has("have 0.5 s more")
    });
    suite.test("ranks_that_ignore_sigterm_get_no_grace", || {
        let job = start_ranks("--grace 1000", [r#"trap "" TERM"#, ":"]);
        job.signal(Signal::SIGTERM);
        job.exits(143).lacks("s more")
    });
    suite
}
