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
    suite.test("only_the_chosen_interfaces_are_offered", || {
        let job = format!("mpiexec {} -genv FERRULE_LINK_TIMEOUT 1", make_hosts(IPV4));
        for choice in ["-iface eth0", "--mca btl_tcp_if_include 192.168.0.0/16", "--mca btl_tcp_if_exclude lo,vpn0"] {
            run(format!("{job} {choice} ./hello")).has("^4 ranks on 4 nodes$");
        }
        fails(format!("{job} -iface vpn0 ./hello")).has("10.8.0.").lacks("192.168.77");
        fails(format!("{job} -iface ib0 ./hello")).has(r"no interface of this host is among ib0.*eth0 \(192.168.77")
    });
    suite.test("ports_stay_in_their_range_and_serve_the_next_job", || {
        let hosts = make_hosts(IPV4);
        for ports in ["-genv FERRULE_TCP_PORTS 7000-7005", "-mca btl_tcp_port_min_v4 7000 -mca btl_tcp_port_range_v4 6"]
        {
            let job = start(format!("mpiexec {hosts} -ppn 2 -genv FERRULE_TRANSPORTS shm,tcp {ports} ./hello forever"));
            eventually(|| job.has_printed("^8 ranks"));
            run("ip netns exec node2 ss -ltnH").has_times(2, "^LISTEN").has_times(2, ":700[0-5] ");
        }
        fails(format!("mpiexec {hosts} -ppn 4 -genv FERRULE_TCP_PORTS 7000-7005 ./hello")).has("7000-7005. are in use")
    });
    suite.test("pbs_s_tasks_call_back_past_the_decoys", || {
        make_hosts(IPV4);
        write("nodes", "node2\nnode3\nnode3\n");
        write_script("bin/pbs_tmrsh", format!("exec {}/enter \"$@\" </dev/null >/dev/null", here()));
        put_first_in_path(&here().join("bin"));
        run("PBS_NODEFILE=nodes ip netns exec node1 mpiexec ./hello").has("^3 ranks on 2 nodes$")
    });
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
