//! `FERRULE_CHANNELS` keeps threads apart, and changes nothing else that a program can see.

use super::prelude::*;

const FOUR: &str = "FERRULE_CHANNELS=4 mpiexec --timeout 60";

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("channels", Tier::Test);
    for transports in ["shm", "tcp"] {
        suite.test(
            format!("a_thread_that_is_held_inside_a_call_keeps_no_other_waiting_over_{transports}"),
            move || {
                compile("channels/held");
                run(format!("FERRULE_TRANSPORTS={transports} {FOUR} -n 2 ./held"))
            },
        );
        suite.test(format!("calls_work_across_channels_over_{transports}"), move || {
            compile("channels/across");
            for (channels, ranks) in [(3, 2), (16, 3)] {
                run(format!(
                    "FERRULE_STATS=1 FERRULE_TRANSPORTS={transports} FERRULE_CHANNELS={channels} \
                     mpiexec --timeout 60 -n {ranks} ./across"
                ))
                .has(format!(r"^ferrule: rank 1 {transports} of channel 2: \d+ messages"));
            }
        });
    }
    suite.test("a_rank_that_is_busy_on_one_channel_advances_another", || {
        compile("programs/busy-progress");
        run(format!("{FOUR} -n 2 ./busy-progress"))
    });
    suite.test("any_communicator_can_spawn", || {
        compile("channels/across");
        run(format!("{FOUR} -n 2 ./across spawn"))
    });
    suite.test("a_job_that_needs_one_engine_has_one_channel", || {
        compile("channels/across");
        run(format!("FERRULE_STATS=1 {FOUR} --with-ft ulfm -n 2 ./across")).has("messages").lacks("of channel")
    });
    suite.test("a_deadlock_is_explained_across_channels", || {
        compile("launch/stuck");
        let job = format!("{FOUR} --on-deadlock abort -n 2 ./stuck");
        exits(1, format!("{job} wrong-communicator")).has("^mpiexec: deadlock").has("but it is on halo");
        exits(1, format!("{job} waitany-on-two"))
            .has("from any rank with tag 1 on MPI_COMM_WORLD")
            .has("to receive a message with tag 2 on halo")
    });
    suite.test("ranks_that_disagree_are_told", || {
        compile("channels/across");
        fails("mpiexec --timeout 60 -n 1 env FERRULE_CHANNELS=2 ./across : -n 1 ./across")
            .has("channels is 1 here, but 2 at rank 0. Give all ranks the same FERRULE_CHANNELS")
    });
    suite
}
