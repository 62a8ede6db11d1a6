//! Two hosts, which are network namespaces on a switch. `mpiexec` runs on the first, and a real sshd on the second.
//!
//! ssh reaches the second as `far` by the switch, and as `console` by a way that no outage cuts. The test's directory
//! is the home on both.

use super::prelude::*;

/// These run a command on each host.
pub(super) const NEAR: &str = "ip netns exec near";
pub(super) const FAR: &str = "ip netns exec far";

/// A suite whose tests each have the two hosts.
pub(super) fn suite(name: &str) -> Suite {
    Suite::new(name, Tier::Test).place(Place::Namespaces).load(Load::Waiting).set_up(make_hosts).prepare(|| {
        install("openssh-client libwrap0");
        fetch("debian-sshd");
    })
}

/// Starts a job from the first host.
pub(super) fn launch(arguments: impl AsRef<str>) -> Job {
    start(format!("{NEAR} mpiexec --timeout 150 {}", arguments.as_ref()))
}

fn make_hosts() {
    ["launch/hello", "launch/outage"].into_iter().for_each(compile);
    run("mount -t tmpfs tmpfs /run");
    run("ip link add switch up type bridge");
    for (n, host) in [(1, "near"), (2, "far")] {
        run(format!("ip netns add {host}"));
        run(format!("ip link add to-{host} up master switch type veth peer name eth0 netns {host}"));
        feed(
            format!("link set lo up\naddress add 192.168.77.{n}/24 dev eth0\nlink set eth0 up\n"),
            format!("ip -n {host} -batch -"),
        );
    }

    let home = here();
    write("passwd", "root:x:0:0::/:/bin/sh\nada:x:1000:1000::/:/bin/bash\n");
    run("mount --bind passwd /etc/passwd");
    run("ssh-keygen -q -t ed25519 -N '' -f key");
    write("known_hosts", format!("far {}", read("key.pub")));
    // An sshd that is not root changes no ids, so it works in a namespace that has only one.
    let sshd = format!(
        "{FAR} unshare --map-user=1000 --map-group=1000 {}/usr/sbin/sshd -f {home}/sshd_config",
        fetch("debian-sshd")
    );
    let server = format!(
        "HostKey {home}/key
        AuthorizedKeysFile {home}/key.pub
        Port 2222
        StrictModes no
        PidFile {home}/sshd.pid
        SetEnv HOME={home}\n"
    );
    let client = format!(
        "User ada
        Port 2222
        IdentityFile {home}/key
        BatchMode yes
        KexAlgorithms curve25519-sha256
        HostKeyAlias far
        UserKnownHostsFile {home}/known_hosts
        Host far
            HostName 192.168.77.2
        Host console
            ProxyCommand {sshd} -i\n"
    );
    write("sshd_config", server);
    write("ssh_config", client);
    write_script(
        "bin/ssh",
        format!("exec {} -F {home}/ssh_config \"$@\"", run("sh -c 'command -v ssh'").stdout.trim_end()),
    );
    put_first_in_path(&home.join("bin"));
    run(sshd);
    eventually(|| exists("sshd.pid"));
}
