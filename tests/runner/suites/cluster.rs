//! The RDMA transports on two nodes: two that are both this machine, and then two guests with soft-RoCE.
//!
//! `STALE_SEED` replaces the seeds of the tests for stale data.

use std::collections::BTreeSet;

use super::prelude::*;

const TRAFFIC: &str = "cluster/traffic";

fn guest_rsh() -> Option<String> {
    std::env::var("SOFT_ROCE_RSH").ok()
}

fn hosts() -> String {
    format!("--rsh {} -host node0,node1", guest_rsh().unwrap_or_else(|| source("cluster/rsh").to_string()))
}

fn command(each: u32, program: impl std::fmt::Display) -> String {
    format!("FERRULE_STATS=1 mpiexec --timeout 300 {} -wdir / -ppn {each} -n {} {program}", hosts(), 2 * each)
}

/// Runs a job that these transports carry, and no others.
#[track_caller]
fn job(each: u32, program: impl std::fmt::Display, transports: &[&str]) -> Output {
    let output = run(command(each, program));
    let used = find_all(r"^ferrule: rank \d+ (\w+): [1-9]\d* messages", &output.stderr);
    assert_eq!(used.iter().map(String::as_str).collect::<BTreeSet<_>>(), transports.iter().copied().collect());
    output
}

impl Output {
    #[track_caller]
    fn counter(&self, rank: u32, name: &str) -> u64 {
        let found = find_all(&format!(r"^ferrule: rank {rank} \w+ counters:.* (\d+) {name}(,|$)"), &self.stderr);
        assert_eq!(found.len(), 1, "the counters named {name}");
        found[0].parse().unwrap()
    }
}

fn traffic(transport: &str) {
    let output = job(2, built(TRAFFIC), &["shm", transport]);
    assert_eq!(output.count(r"^ferrule: rank . \w*( counters)?:"), output.count(""), "there is nothing but counts");
    assert!(transport == "tcp" || output.counter(2, "bytes by RDMA") >= 32 << 20);
}

fn repeat(transport: &str, way: &str, bytes: u64, count: u64) -> Output {
    export("FERRULE_TRANSPORTS", format!("shm,{transport}"));
    let output = job(1, format!("{} {way} {bytes} {count}", built("cluster/repeat")), &[transport]);
    assert_eq!(output.counter(0, "buffers registered"), output.counter(0, "buffers deregistered"));
    output
}

/// Each side registers its buffer once, and the sender copies at most so many bytes.
fn large_sends(transport: &str, way: &str, count: u64, most_copied: u64) {
    let output = repeat(transport, way, 100_000, count);
    let in_place = output.counter(0, "bytes sent in place") + output.counter(1, "bytes by RDMA");
    let copied = output.counter(0, "bytes copied");
    assert!(copied <= most_copied && copied + in_place >= 100_000 * count);
    assert_eq!([0, 1].map(|rank| output.counter(rank, "buffers registered")), [1, 1]);
}

/// The cache is at work if userfaultfd is allowed, and unused if it is denied.
fn no_stale_data(seed: u32, cache_after: u32, userfaultfd: &str) {
    export("FERRULE_TRANSPORTS", "shm,verbs");
    export("FERRULE_RDMA_CACHE_AFTER", cache_after.to_string());
    let seed = std::env::var("STALE_SEED").unwrap_or(seed.to_string());
    let output = job(1, format!("{} {seed} {cache_after} {userfaultfd}", built("cluster/stale")), &["verbs"]);
    for rank in [0, 1] {
        assert_eq!(output.counter(rank, "cache hits") > 0, userfaultfd == "allow");
        assert!(userfaultfd != "allow" || output.counter(rank, "cache invalidations") > 0);
    }
}

/// Each node warns once, and the job runs over TCP.
fn falls_back(remedy: &str, wrapper: &str) {
    let output = job(2, format!("{wrapper} {} short", built(TRAFFIC)), &["shm", "tcp"]);
    output.has_times(2, format!("not using verbs: .*{remedy}")).has_times(2, "not using");
}

/// The counters belong to the protocol that both transports share, so one of them will do.
fn add_counted(suite: &mut Suite, transport: &'static str) {
    suite.test("a_small_send_is_one_work_request", move || {
        let output = repeat(transport, "send", 8, 200);
        assert!(output.counter(0, "frames") < 210 && output.counter(0, "work requests") < 210);
        assert_eq!(output.counter(0, "buffers registered"), 0);
        assert!(transport != "verbs" || output.counter(0, "inline") >= 200);
    });
    suite.test("a_buffer_that_has_carried_1_mib_is_no_longer_copied", move || {
        large_sends(transport, "send", 40, 1_100_000)
    });
    suite.test("large_buffered_sends_register_once", move || large_sends(transport, "bsend", 40, 8000));
    suite.test("short_buffered_sends_leave_in_place", move || {
        let output = repeat(transport, "bsend", 12_000, 50);
        assert_eq!([output.counter(0, "buffers registered"), output.counter(0, "bytes sent in place")], [1, 600_000]);
        assert!(output.counter(0, "bytes copied") < 4000);
    });
    suite.test("alloc_mem_registers_once", move || large_sends(transport, "alloc", 10, 2000));
    suite.test("persistent_requests_register_once", move || large_sends(transport, "persistent", 10, 2000));
}

fn add_choice_of_device(suite: &mut Suite) {
    suite.test("verbs_is_the_default", || traffic("verbs"));
    suite.test("a_wrong_device", || falls_back("ibv_devinfo", "env FERRULE_VERBS_DEVICE=none"));
}

fn add_protocols_on_device(suite: &mut Suite) {
    suite.test("transport_conformance", || {
        run(format!("{} --include-ignored --test-threads 1 verbs:: libfabric::", rust_program("conformance")))
    });
    add_counted(suite, "verbs");
    suite.test("no_stale_data_when_cached_by_default", || no_stale_data(2, 1 << 20, "allow"));
}

fn on_this_machine() -> Suite {
    let mut suite = Suite::new("cluster::here", Tier::Test).set_up(|| export("FI_TCP_IFACE", "lo"));
    // Empty files hide both libraries, and would stop any program that is linked to them.
    suite.test("neither_library_is_installed", || {
        ["libibverbs", "librdmacm", "libfabric"].into_iter().for_each(|name| write(&format!("{name}.so.1"), ""));
        export("LD_LIBRARY_PATH", here().to_string_lossy());
        job(2, format!("{} short", built(TRAFFIC)), &["shm", "tcp"]).lacks("not using");
        run("ferrule info").has_times(2, "not available: cannot load .* Install")
    });
    if std::fs::read_dir("/dev/infiniband").is_ok_and(|mut devices| devices.next().is_some()) && guest_rsh().is_none() {
        add_choice_of_device(&mut suite);
        add_protocols_on_device(&mut suite);
        return suite;
    }
    suite.test("tcp_is_the_default", || traffic("tcp"));
    suite.test("libfabric_with_its_tcp_provider", || {
        export("FI_PROVIDER", "tcp");
        export("FERRULE_TRANSPORTS", "shm,libfabric");
        traffic("libfabric");
    });
    add_counted(&mut suite, "libfabric");
    suite
}

fn guests(name: &str, tier: Tier) -> Suite {
    Suite::new(name, tier).place(Place::Guests(&Guests { modules: "" })).load(Load::Whole).prepare(|| {
        rust_program("conformance");
        [TRAFFIC, "cluster/repeat", "cluster/stale", "cluster/cut"].into_iter().for_each(compile);
    })
}

fn on_guests() -> Suite {
    let mut suite = guests("cluster::guests", Tier::Test);
    add_choice_of_device(&mut suite);
    suite.test("a_low_limit_on_locked_memory", || {
        falls_back("ulimit -l", "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock");
    });
    // Nothing can follow it.
    suite.test("a_lost_link", || {
        fails(command(1, format!("{} 'ip link set eth0 down'", built("cluster/cut"))))
            .has("rank 0 on node0: cannot reach rank 1")
    });
    suite
}

/// Those that take long under emulation.
fn long_on_guests() -> Suite {
    let mut suite = guests("cluster::long", Tier::Conformance);
    add_protocols_on_device(&mut suite);
    suite.test("libfabric_on_the_device", || {
        export("FERRULE_TRANSPORTS", "shm,libfabric");
        traffic("libfabric");
    });
    suite.test("bench", || {
        std::env::set_current_dir("/").unwrap();
        let table = run(format!("ferrule bench {}", hosts()));
        ["verbs", "libfabric", "tcp"].into_iter().fold(table, |table, kind| table.has(format!("^{kind} +8 +[0-9.]+ ")))
    });
    suite.test("no_stale_data_when_cached_at_first_use", || {
        export("RDMAV_FORK_SAFE", "1");
        no_stale_data(1, 0, "allow");
    });
    suite.test("no_stale_data_when_userfaultfd_is_denied", || no_stale_data(3, 0, "deny"));
    suite
}

pub(super) fn suites() -> [Suite; 3] {
    [on_this_machine(), on_guests(), long_on_guests()]
}
