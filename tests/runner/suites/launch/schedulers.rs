//! Allocations of PBS, LSF and SGE, as their manuals describe them. Scripts stand in for their commands, and every host
//! is this machine.

use super::prelude::*;

/// Has each rank print the host that a stand-in was given.
const SHOW_HOSTS: &str = "sh -c 'echo $OMPI_COMM_WORLD_RANK on ${STAND_IN:-here}'";

/// Writes a command that takes some `flags` and a host, and then does the `rest`.
fn stand_in(path: &str, flags: &str, rest: &str) {
    let flags = flags.split_whitespace().map(|flag| format!("[ \"$1\" = {flag} ] || exit 9; shift\n"));
    write_script(path, flags.chain([format!("export STAND_IN=$1; shift; cd /\n{rest}")]).collect::<String>());
}

/// As PBS starts a task: with no shell, no input and no output.
const AS_A_TASK: &str = r#"exec "$@" </dev/null >/dev/null"#;
const BY_A_SHELL: &str = r#"exec sh -c "$*""#;

/// The allocation has two slots here and three on `far`.
fn check_allocation() {
    compile("launch/hello");
    run(format!("mpiexec {SHOW_HOSTS}")).has_times(2, "^[01] on here$").has_times(3, "^[234] on far$");
    run(format!("mpiexec -n 2 --map-by node {SHOW_HOSTS}")).has("^0 on here$").has("^1 on far$");
    run("mpiexec ./hello").has("^5 ranks on 2 nodes$");
    feed("x".repeat(1 << 20), "mpiexec --stdin 4 -n 5 wc -c").has_times(1, "^1048576$");
    exits(42, "mpiexec ./hello abort");
}

pub(super) fn suite() -> Suite {
    let set_up = || put_first_in_path(&here().join("bin"));
    let mut suite = Suite::new("schedulers", Tier::Test).place(Place::Namespaces).set_up(set_up);
    let in_pbs = || {
        write("nodes", "localhost\nlocalhost\nfar\nfar\nfar\n");
        export("PBS_NODEFILE", here().at("nodes").to_string_lossy());
        export("PBS_JOBCOOKIE", "00FF");
    };
    suite.test("pbs", move || {
        in_pbs();
        stand_in("pbs/bin/pbs_tmrsh", "", AS_A_TASK);
        export("PBS_EXEC", here().at("pbs").to_string_lossy());
        check_allocation();
    });
    suite.test("torque", move || {
        in_pbs();
        stand_in("bin/pbsdsh", "-h", AS_A_TASK);
        check_allocation();
    });
    suite.test("a_task_without_the_cookie_is_not_let_in", move || {
        in_pbs();
        stand_in("bin/pbs_tmrsh", "", &format!("PBS_JOBCOOKIE=other {AS_A_TASK}"));
        exits(1, "mpiexec true").has("it is not this job's mpiexec").has("cannot reach far")
    });
    suite.test("ssh_serves_where_the_scheduler_s_command_is_missing_or_not_wanted", move || {
        in_pbs();
        stand_in("bin/ssh", "-x -T", BY_A_SHELL);
        run(format!("mpiexec {SHOW_HOSTS}")).has_times(3, "on far$");
        write_script("bin/pbs_tmrsh", "exit 1");
        run(format!("mpiexec -launcher ssh {SHOW_HOSTS}")).has_times(3, "on far$")
    });
    suite.test("lsf", || {
        stand_in("bin/blaunch", "", BY_A_SHELL);
        write("hosts", "localhost\nlocalhost\nfar\nfar\nfar\n");
        for allocation in ["LSB_DJOB_HOSTFILE=hosts", "'LSB_HOSTS=localhost localhost far far far'"] {
            run(format!("{allocation} mpiexec {SHOW_HOSTS}")).has_times(2, "on here$").has_times(3, "on far$");
        }
        export("LSB_MCPU_HOSTS", "localhost 2 far 3 ");
        check_allocation();
    });
    suite.test("sge", || {
        stand_in("sge/bin/lx-amd64/qrsh", "-inherit", BY_A_SHELL);
        write("hosts", "localhost 2 all.q@localhost UNDEFINED\nfar 1 all.q@far 0,0:0,1\nfar 2 long.q@far <NULL>\n");
        for (name, value) in [("PE_HOSTFILE", "hosts"), ("SGE_ROOT", "sge")] {
            export(name, here().at(value).to_string_lossy());
        }
        export("ARC", "lx-amd64");
        check_allocation();
    });
    suite.test("an_allocation_that_cannot_be_read_is_named", || {
        write("hosts", "far many all.q@far UNDEFINED\n");
        exits(2, "PBS_NODEFILE=missing mpiexec true").has("PBS's allocation: cannot read missing");
        exits(2, "'LSB_MCPU_HOSTS=a 2 b' mpiexec true").has(r#"LSB_MCPU_HOSTS: "b" has no number of slots"#);
        exits(2, "PE_HOSTFILE=hosts mpiexec true").has(r#"hosts: line 1: "many" is not a number of slots"#);
        run("PBS_NODEFILE=missing mpiexec -host localhost true")
    });
    suite
}
