//! Jobs over a real ssh connection: signals to the process group of `mpiexec`, and login scripts that misbehave.

use super::hosts::{self, launch};
use super::prelude::*;

/// Starts a rank on each host, which notes each SIGUSR2 and SIGTERM, and ends once there is a file `end`. Gives the ids
/// of `mpiexec` and of the ranks too.
fn start_ranks() -> (Job, Vec<String>) {
    let rank = r#"trap "touch usr2.$PMI_RANK" USR2; trap "touch term.$PMI_RANK; exit" TERM
        echo "process $$"; until [[ -e end ]]; do sleep 0.1 & wait; done 2>/dev/null; exit 0"#;
    let job = launch(format!("-host localhost,far bash -c '{rank}'"));
    let ranks = || find_all(r"^process (\d+)\n", &job.output().stdout);
    eventually(|| ranks().len() == 2);
    let processes = [ranks(), vec![job.id().to_string()]].concat();
    (job, processes)
}

fn are_in_state(letters: &str, processes: &[String]) -> bool {
    processes.iter().all(|id| regex(&format!("^State:.[{letters}]")).is_match(&read(format!("/proc/{id}/status"))))
}

pub(super) fn suite() -> Suite {
    let mut suite = hosts::suite("ssh");
    suite.test("user_signals_to_the_group", || {
        let (job, _) = start_ranks();
        job.signal_group(Signal::SIGUSR1);
        eventually(|| job.has_printed("the ranks now"));
        job.signal_group(Signal::SIGUSR2);
        eventually(|| exists("usr2.0") && exists("usr2.1"));
        write("end", "");
        job.exits(0)
    });
    suite.test("termination_of_the_group_reaches_remote_ranks", || {
        let (job, _) = start_ranks();
        job.signal_group(Signal::SIGTERM);
        job.exits(143);
        assert!(exists("term.0") && exists("term.1"));
    });
    suite.test("ctrl_z_stops_remote_ranks", || {
        let (job, processes) = start_ranks();
        job.signal_group(Signal::SIGTSTP);
        eventually(|| are_in_state("T", &processes));
        job.signal_group(Signal::SIGCONT);
        eventually(|| are_in_state("RS", &processes));
        write("end", "");
        job.exits(0)
    });
    suite.test("late_line_from_a_login_script", || {
        write(".bashrc", "echo Welcome; (sleep 1; echo You have mail) &\n");
        let job = launch("-host localhost,far sh -c 'until [ -e seen ]; do sleep 0.1; done; exec ./hello'");
        eventually(|| job.has_printed("mail"));
        write("seen", "");
        job.exits(0).has("^2 ranks on 2 nodes$").has("^mpiexec: far: Welcome$").has("^mpiexec: far: You have mail$")
    });
    // The ranks' output arrives unchanged, and the job ends though the connection does not.
    suite.test("login_script_that_never_stops_printing", || {
        write(".bashrc", r#"(trap "" PIPE; until [[ -e ~/end ]]; do printf "tick "; sleep 0.002; done) 2>/dev/null &"#);
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = (0..40 << 20).map(|at| if at % 64 == 63 { '\n' } else { random.alphanumeric() }).collect();
        write("text", &text);
        assert!(run(format!("{} timeout 60 mpiexec -host far cat text", hosts::NEAR)).stdout == text);
    });
    suite.test("one_host_logs_in_to_the_next", || {
        let job = "--fan-out 1 -host console,far ./hello";
        write(".bashrc", "PATH=~/bin:$PATH\n");
        launch(job).exits(0).has("^2 ranks on 2 nodes$").has_times(1, ".");
        write_script("wary/ssh", r#"exec ~/bin/ssh -oUserKnownHostsFile=/dev/null "$@""#);
        write(".bashrc", "PATH=~/wary:$PATH\n");
        launch(job).exits(0).has("^2 ranks on 2 nodes$").has("console cannot reach far: Host key verification failed")
    });
    suite.test("refused_login_is_not_tried_again", || {
        write("known_hosts", "");
        export("FERRULE_LINK_TIMEOUT", "600");
        launch("-host far true").exits(1).has("Host key verification failed").has("cannot reach far: no agent started")
    });
    suite
}
