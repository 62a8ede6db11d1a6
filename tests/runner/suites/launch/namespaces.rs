//! Jobs across four hosts, which are network namespaces on a bridge. Each has two decoys: a Docker bridge that has the
//! same address everywhere, and a VPN that leads nowhere.

use super::prelude::*;

const IPV4: &str = "192.168.77.N/24";

/// Makes the hosts, whose working `address` has N for the host's number. Gives the options that start ranks on them.
fn make_hosts(address: &str) -> String {
    run("mount -t tmpfs tmpfs /run");
    run("ip link add switch up type bridge");
    for n in 1..=4 {
        run(format!("ip netns add node{n}"));
        run(format!("ip link add port{n} up master switch type veth peer name eth0 netns node{n}"));
        let (address, flags) = (address.replace('N', &n.to_string()), if address.contains(':') { "nodad" } else { "" });
        let commands = format!(
            "link set lo up
            link add docker0 up type veth peer name container
            link set container up
            address add 172.17.0.1/16 dev docker0
            link add vpn0 up type veth peer name nowhere
            link set nowhere up
            address add 10.8.0.{n}/24 dev vpn0
            address add {address} dev eth0 {flags}
            link set eth0 up\n"
        );
        feed(commands, format!("ip -n node{n} -batch -"));
    }
    write_script(
        "enter",
        r#"host=$1; shift; exec ip netns exec "$host" unshare --uts sh -c "hostname $host && exec $*""#,
    );
    format!("--rsh {}/enter -host node1,node2,node3,node4", here())
}

fn across(address: &str) -> Output {
    let output = run(format!("FERRULE_STATS=1 mpiexec {} -ppn 2 ./hello", make_hosts(address)));
    output.has("^8 ranks on 4 nodes$").has("rank 7 tcp: ").has("rank 7 shm: ")
}

/// With a low limit, and with a program that takes every descriptor.
fn short_of_descriptors(warnings: usize, launcher: &str) {
    for way in ["share", "all"] {
        run(format!("FERRULE_STATS=1 {launcher} prlimit --nofile=28 ./hoarder {way}"))
            .has(" [1-9][0-9]* connections parked")
            .has_times(warnings, "Raise it with .ulimit -n.");
    }
}

pub(super) fn suite() -> Suite {
    let set_up = || ["launch/hello", "launch/hoarder"].into_iter().for_each(compile);
    let mut suite = Suite::new("namespaces", Tier::Test).place(Place::Namespaces).set_up(set_up);
    suite.test("ipv4", || across(IPV4));
    suite.test("ipv6", || across("fd77::N/64"));
    suite.test("few_descriptors_across_hosts", || {
        short_of_descriptors(4, &format!("mpiexec {} -ppn 6", make_hosts(IPV4)))
    });
    suite.test("few_descriptors_on_one_host", || {
        run("mpiexec -n 4 prlimit --nofile=28 ./hoarder all").says_nothing();
        export("FERRULE_TRANSPORTS", "tcp");
        // Without shared memory, each rank warns for itself.
        short_of_descriptors(20, "mpiexec -n 20");
        // A low soft limit is simply lifted.
        run("mpiexec -n 20 prlimit --nofile=28:256 ./hoarder share").says_nothing()
    });
    suite.test("bench", || {
        make_hosts(IPV4);
        run(format!("FERRULE_TRANSPORTS=shm,tcp ferrule bench --rsh {}/enter -host node1,node2", here()))
            .has("^tcp +8 +[0-9.]+")
            .has("Not measured: shm")
    });
    suite.test("a_host_that_is_cut_off_is_named", || {
        let hosts = make_hosts(IPV4);
        run("ip link set port3 down");
        exits(1, format!("FERRULE_LINK_TIMEOUT=1 mpiexec {hosts} -ppn 2 ./hello"))
            .has("ferrule: rank [0-7] on node.: cannot reach rank")
    });
    suite
}
