//! A job outlasts an outage of its link in every phase, over a real ssh connection. A link that stays out ends it.

use super::hosts::{self, FAR, NEAR, launch};
use super::prelude::*;

/// Seconds just within the default link timeout, and past the last repeat that TCP makes within it.
const LONG: f64 = 28.0;

/// Three ways to lose a link: packets vanish, the second host loses its carrier, or the first loses its route.
const SWITCH: &str = "ip link set to-far nomaster";
const CABLE: &str = "ip link set to-far down";
const INTERFACE: &str = "ip -n near link set eth0 down";

fn cut(how: &str) {
    run(how);
    write("cut", "");
}

fn heal() {
    run("ip link set to-far up master switch");
    run("ip -n near link set eth0 up");
}

fn outlast(how: &str, seconds: f64) {
    cut(how);
    sleep(seconds);
    heal();
}

fn await_ranks(ranks: usize) {
    eventually(|| exists("ready") && read("ready").len() == ranks);
}

/// Starts a job of two that no report of a deadlock may end, and waits until it is in a `phase`.
fn reach(phase: &str, host: &str) -> Job {
    let job = launch(format!("--on-deadlock abort -host localhost,{host} ./outage {phase}"));
    await_ranks(2);
    job
}

fn survives(phase: &str, how: &str, host: &str) {
    let job = reach(phase, host);
    outlast(how, LONG);
    write("wake", "");
    job.exits(0).says_nothing();
}

/// The outage begins just before a keep-alive probe, and so covers as many as it can.
fn idle(seconds: f64) {
    let job = reach("idle", "far");
    eventually(|| run(format!("{NEAR} ss -to")).count(r"keepalive,\d{1,3}ms") > 0);
    outlast(SWITCH, seconds);
    sleep(7.0);
    write("wake", "");
    job.exits(0).says_nothing();
}

fn is_lost(phase: &str, message: &str) {
    export("FERRULE_LINK_TIMEOUT", "2");
    let job = reach(phase, "console");
    cut(SWITCH);
    job.exits(1).has(message);
}

fn over_libfabric<T>(test: impl FnOnce() -> T) -> T {
    export("FERRULE_TRANSPORTS", "libfabric");
    export("FI_PROVIDER", "tcp");
    test()
}

pub(super) fn suite() -> Suite {
    let mut suite = hosts::suite("outages");
    for phase in ["dialling", "transfer"] {
        for (name, how) in [("past_a_switch", SWITCH), ("without_carrier", CABLE), ("without_route", INTERFACE)] {
            suite.test(format!("{phase}_{name}"), move || survives(phase, how, "far"));
        }
    }
    suite.test("handshake", || survives("handshake", SWITCH, "far"));
    suite.test("finalize", || survives("finalize", SWITCH, "far"));
    suite.test("libfabric_dialling", || over_libfabric(|| survives("dialling", CABLE, "console")));
    suite.test("libfabric_transfer", || over_libfabric(|| survives("transfer", SWITCH, "far")));
    suite.test("libfabric_finalize", || over_libfabric(|| survives("finalize", SWITCH, "far")));
    suite.test("window_is_no_deadlock", || survives("window", SWITCH, "console"));
    suite.test("idle_briefly", || idle(11.5));
    suite.test("idle", || idle(LONG));
    suite.test("libfabric_idle", || over_libfabric(|| idle(11.5)));
    suite.test("start_up", || {
        run(CABLE);
        let job = launch("-host localhost,far ./hello");
        outlast(CABLE, LONG);
        job.exits(0).has("^2 ranks on 2 nodes$").has_times(1, "No route to host")
    });
    suite.test("interface_is_down_while_a_rank_lists_its_addresses", || {
        run(INTERFACE);
        let job = launch("-host localhost,console ./hello");
        outlast(INTERFACE, 10.0);
        job.exits(0)
    });
    suite.test("libfabric_before_its_link_is_up", || {
        run(CABLE);
        eventually(|| run("ip -n far link show eth0").count("state (LOWERLAYER)?DOWN") > 0);
        let job = over_libfabric(|| launch("-host localhost,console ./hello"));
        outlast(CABLE, 10.0);
        job.exits(0).has("^2 ranks on 2 nodes$")
    });
    suite.test("parked_connections", || {
        export("FERRULE_STATS", "1");
        let job = launch("-host localhost:10,far:10 prlimit --nofile=28 ./outage transfer");
        await_ranks(20);
        outlast(CABLE, LONG);
        job.exits(0).has(" [1-9][0-9]* connections parked")
    });
    suite.test("full_backlog_of_a_rank_that_computes", || {
        feed("1", format!("{FAR} tee /proc/sys/net/core/somaxconn"));
        export("FERRULE_LINK_TIMEOUT", "2");
        let job = launch("-host localhost:6,far ./outage backlog");
        sleep(45.0);
        write("computed", "");
        job.exits(0);
        run(format!("{FAR} nstat -asz TcpExtListenOverflows")).has("Overflows *[1-9]")
    });
    suite.test("lost_while_dialling", || {
        is_lost("dialling", r"cannot reach rank .: cannot connect over TCP \(192.168.77")
    });
    suite.test("lost_while_idle", || is_lost("idle", "cannot reach rank 0: "));
    suite.test("lost_in_transfer", || is_lost("transfer", r"not answered for over 2 s \(see FERRULE_LINK_TIMEOUT"));
    suite.test("lost_over_libfabric", || over_libfabric(|| is_lost("transfer", "cannot reach rank .: ")));
    suite.test("lost_by_mpiexec", || {
        export("FERRULE_LINK_TIMEOUT", "2");
        let job = launch("-host far sh -c 'echo running; exec sleep 100'");
        eventually(|| job.has_printed("running"));
        cut(SWITCH);
        job.exits(1).has("lost far: it has not answered for 14 s")
    });
    suite.test("outlived_with_ft", || {
        compile("losses/survivors");
        export("FERRULE_LINK_TIMEOUT", "2");
        let job = launch("--with-ft mpi -host localhost:3,far:2 ./survivors 3");
        eventually(|| job.output().count("^ready") == 5);
        cut(SWITCH);
        job.exits(0).has_times(3, "^done ").has("lost far: .*It ran ranks 3.*4. The job goes on").lacks("killed")
    });
    suite.test("with_ft_one_of_two_that_cannot_meet_is_killed", || {
        compile("losses/survivors");
        export("FERRULE_LINK_TIMEOUT", "2");
        let job = launch("--with-ft mpi -host localhost,console ./survivors 1");
        eventually(|| job.output().count("^ready") == 2);
        cut(SWITCH);
        job.exits(0).has_times(1, "^done ").has_times(1, "cannot reach rank .: .* So rank . is being killed")
    });
    suite.test("never_reached", || {
        run(CABLE);
        launch("-genv FERRULE_LINK_TIMEOUT 2 -host far true").exits(1).has("No route to host").has("cannot reach far")
    });
    suite.test("waiting_for_a_link_is_no_cycle", || {
        let job = reach("dialling", "console");
        cut(SWITCH);
        let shows_who_waits = || {
            job.signal(Signal::SIGUSR1);
            sleep(0.5);
            job.has_printed("ranks 0, 1: in|rank 1: in")
        };
        eventually(shows_who_waits);
        sleep(5.0);
        assert!(shows_who_waits());
        heal();
        job.exits(0).has("still on its way").lacks("Cycle|deadlock")
    });
    suite
}
