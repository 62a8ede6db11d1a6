//! `FERRULE_LOG` shows the decisions, and thresholds and a site's defaults change them.

use super::install::{move_installation, moved};
use super::prelude::*;

const JOB: &str = "mpiexec --timeout 60 -n 2 ./decisions";

fn write_site_file(contents: &str) {
    move_installation();
    write("moved here/etc/ferrule.conf", contents);
    export("LD_LIBRARY_PATH", moved().join("lib").to_string_lossy());
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("settings", Tier::Check).set_up(|| compile("launch/decisions"));
    suite.test("nothing_is_logged_unasked", || run(JOB).says_nothing());
    suite.test("the_log_of_transports", || {
        let logged = run(format!("FERRULE_LOG=transport {JOB}")).lacks("ferrule::(protocol|algorithm)");
        logged.has("^ferrule: rank 0 on .* ferrule::transport: rank 1.* is reached by shm: short up to 16384 bytes");
        run(format!("FERRULE_LOG=transport FERRULE_TRANSPORTS=tcp {JOB}")).has("tcp is open").has("is reached by tcp")
    });
    suite.test("the_log_of_protocols_follows_the_eager_limit", || {
        run(format!("FERRULE_LOG=protocol {JOB}")).has_times(1, "100000 bytes to rank 1.*: eager").lacks("rendezvous");
        run(format!("FERRULE_LOG=protocol FERRULE_SHM_EAGER_LIMIT=64k {JOB}"))
            .has("100000 bytes to rank 1.*: rendezvous")
    });
    suite.test("each_form_of_a_collective_takes_the_algorithm_that_is_named", || {
        for (wish, algorithm) in [("auto", "segment"), ("Rabenseifner", "rabenseifner")] {
            run(format!("FERRULE_LOG=algorithm FERRULE_ALLREDUCE_ALGORITHM={wish} {JOB}"))
                .has_times(4, format!("^ferrule: rank 1 .*Allreduce of 64 bytes on 2 ranks: {algorithm}$"));
        }
    });
    suite.test("the_log_of_fallbacks", || {
        run(format!("FERRULE_LOG=fallback {JOB}")).says_nothing();
        run(format!("FERRULE_LOG=fallback FERRULE_SEGMENTS=0 {JOB}")).has("2 ranks get no segment, and use messages")
    });
    suite.test("a_site_sets_defaults_and_a_user_overrides_them", || {
        write_site_file(
            "\u{feff}# Measured here.\r\n\r\nferrule_log = algorithm\r\nFERRULE_ALLREDUCE_ALGORITHM=rabenseifner\r\n",
        );
        run(JOB).has("Allreduce .*: rabenseifner");
        run(format!("FERRULE_ALLREDUCE_ALGORITHM=segment {JOB}")).has("Allreduce .*: segment");
        run("ferrule info").has("^  FERRULE_LOG=algorithm");
        // The library reads the file under any launcher, and mpiexec passes it on to programs with a library of their
        // own.
        run("./decisions").has("Allreduce .* on 1 ranks");
        run("mpiexec -n 1 printenv FERRULE_LOG").has("^algorithm$")
    });
    suite.test("a_mistake_in_the_site_s_file_is_named", || {
        write_site_file("FERRULE_SPINS=100\nFERRULE_SHM_WINDOW=much\n");
        for command in [JOB, "./decisions", "ferrule info"] {
            fails(command).has_times(1, "ferrule.conf, line 2: FERRULE_SHM_WINDOW is \"much\", but must be");
        }
        write("moved here/etc/ferrule.conf", "FERRULE_SPIN=100\n");
        run(JOB).has_times(1, r"line 1: FERRULE_SPIN is not a setting. Did you mean FERRULE_SPINS\?")
    });
    suite
}
