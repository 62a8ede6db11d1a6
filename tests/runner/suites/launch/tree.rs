//! Jobs whose hosts log in to one another. Each host is a stand-in: this machine, behind a script that notes who logs
//! in where, and that can refuse.

use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::prelude::*;

/// Three levels: `h1` and `h2`, then `h3` to `h6`, then the rest. `h7` is below `h3`, which is below `h1`.
const DEEP: &str = "mpiexec --timeout 120 --rsh ./login --fan-out 2 -host h1,h2,h3,h4,h5,h6,h7,h8,h9";

/// Writes the script. It first runs the shell's `lines`, in which `$from` logs in to `$host`.
fn write_login(lines: &str) {
    let script = format!(
        r#"from=${{STAND_IN:-head}} host=$1; shift; cd {}
        echo "$from $host" >>logins
        {lines}
        cd / && exec env -i PATH="$PATH" STAND_IN="$host" sh -c "exec $*""#,
        here()
    );
    write_script("login", script);
}

fn write_hosts(count: usize) {
    write("hosts", (1..=count).map(|n| format!("h{n}\n")).collect::<String>());
}

/// The hosts that `from` has logged in to, or tried to.
fn logins(from: &str) -> Vec<String> {
    let mut hosts = find_all(&format!("^{from} (.*)$"), &read("logins"));
    hosts.sort();
    hosts
}

/// The processes of one host.
struct Host {
    relay: Pid,
    agent: Pid,
    rank: Pid,
}

/// Starts a rank on each of so many `hosts`, which notes SIGUSR2 and SIGTERM and otherwise sleeps.
fn start_ranks(launcher: &str, hosts: usize) -> (Job, Vec<Host>) {
    let rank = r#"trap "touch usr2.$STAND_IN" USR2; trap "touch term.$STAND_IN; exit" TERM
        read -r _ _ _ relay _ </proc/$PPID/stat; echo "$PMI_RANK: $relay $PPID $$"
        while :; do sleep 1000 & wait; done 2>/dev/null"#;
    let job = start(format!("{launcher} sh -c '{rank}'"));
    eventually(|| job.output().count(r"^\d+: ") == hosts);
    let printed = job.output().stdout;
    let host = |rank| {
        let line = find_all(&format!("^{rank}: (.*)$"), &printed).remove(0);
        let ids: Vec<_> = line.split(' ').map(|id| Pid::from_raw(id.parse().unwrap())).collect();
        Host { relay: ids[0], agent: ids[1], rank: ids[2] }
    };
    (job, (0..hosts).map(host).collect())
}

/// A field of a process's status, unless it has been reaped.
fn status(process: Pid, field: &str) -> Option<String> {
    find_all(&format!(r"^{field}:\s+(\S+)"), &std::fs::read_to_string(format!("/proc/{process}/status")).ok()?).pop()
}

fn peak_kib(process: Pid) -> usize {
    status(process, "VmHWM").unwrap().parse().unwrap()
}

fn are_gone<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> bool {
    let mut processes = hosts.into_iter().flat_map(|host| [host.relay, host.agent, host.rank]);
    processes.all(|process| status(process, "State").is_none_or(|state| state == "Z"))
}

fn shape(suite: &mut Suite) {
    suite.test("each_host_logs_in_to_no_more_than_the_fan_out", || {
        run(format!("{DEEP} ./hello")).has("^9 ranks on 9 nodes$").has_times(1, ".");
        let tree = ["head", "h1", "h2", "h3", "h4", "h5", "h6"].map(|from| logins(from).join(" "));
        assert_eq!(tree, ["h1 h2", "h3 h5", "h4 h6", "h7", "h8", "h9", ""]);
    });
    suite.test("a_hundred_hosts_are_flat_unless_the_setting_says_otherwise", || {
        write_hosts(128);
        for (variable, direct) in [("", 128), ("FERRULE_FAN_OUT=10", 10)] {
            write("logins", "");
            run(format!("{variable} mpiexec -genvnone --rsh ./login -f hosts printenv STAND_IN")).has_times(128, "^h");
            assert_eq!(logins("head").len(), direct);
        }
        exits(2, "FERRULE_FAN_OUT=0 mpiexec true").has("FERRULE_FAN_OUT is \"0\", but must be a number from 1")
    });
    suite.test("ranks_are_dealt_out_as_in_a_flat_job", || {
        let rank = "sh -c 'echo $0 $STAND_IN $MPI_LOCALRANKID'";
        run(format!("{DEEP} -l -n 11 {rank} a : -host h9,localhost,h1 {rank} b"))
            .has(r"^\[8\] a h9 0$")
            .has(r"^\[10\] a h2 1$")
            .has(r"^\[11\] b h9 1$")
            .has(r"^\[12\] b 0$")
            .has(r"^\[13\] b h1 2$")
    });
    suite.test("hosts_that_may_not_log_in_are_reached_by_the_head", || {
        write_login(r#"[ "$from" = head ] || { echo "Permission denied" >&2; exit 255; }"#);
        run(format!("{DEEP} ./hello"))
            .has("^9 ranks on 9 nodes$")
            .has_times(1, "Permission denied")
            .has("^mpiexec: h. cannot reach h.: Permission denied$")
            .has("starts sooner with `--fan-out 9`");
        assert_eq!(logins("head").len(), 9);
    });
    suite.test("a_login_that_hangs_is_left_to_the_head", || {
        write_login(r#"[ "$from $host" != "h1 h3" ] || exec sleep 1000"#);
        run(format!("{DEEP} --host-timeout 8 true")).has("h1 cannot reach h3: it has not answered for 8 s");
        assert_eq!(logins("h3"), ["h7"]);
    });
    suite.test("the_head_raises_its_own_limit_on_open_files_and_no_other", || {
        write_hosts(30);
        let job = "mpiexec --rsh ./login -f hosts -n 30 sh -c 'ulimit -Sn' : -host localhost sh -c 'ulimit -Sn'";
        run(format!("prlimit --nofile=64:1024 {job}")).has_times(31, "^64$");
        exits(1, format!("prlimit --nofile=64 {job}")).has("too many hosts for the limit on open files.*--fan-out");
        run(format!("FERRULE_FAN_OUT=6 prlimit --nofile=64 {job}"))
    });
    suite.test("no_process_holds_two_copies_of_what_was_put", || {
        const HOSTS: usize = 32;
        const KIB_EACH: usize = 256;
        write_hosts(HOSTS);
        let rank = format!(
            r#"pmi() {{ echo "$*" >&"$PMI_FD"; read -r reply <&"$PMI_FD"; }}
            read -r _ _ _ relay _ </proc/$PPID/stat; printf -v value %01024d "$PMI_RANK"
            pmi cmd=init pmi_version=1; pmi cmd=barrier_in; echo "joined $relay $PPID"
            until [[ -e go ]]; do sleep 0.2; done
            for key in {{1..{KIB_EACH}}}; do pmi cmd=put "key=$PMI_RANK-$key" "value=$value"; done
            pmi cmd=barrier_in; pmi cmd=get key=7-100; echo "got ${{reply: -2}}"; exec sleep 1000"#
        );
        let job = start(format!("mpiexec --rsh ./login --fan-out 8 -f hosts bash -c '{rank}'"));
        eventually(|| job.output().count(r"^joined \d+ \d+") == HOSTS);
        let others = find_all(r"\b(\d+)\b", &job.output().stdout).into_iter().map(|id| id.parse().unwrap());
        let before: Vec<_> = others.map(Pid::from_raw).chain([job.id()]).map(|id| (id, peak_kib(id))).collect();
        write("go", "");
        eventually(|| job.output().count("^got 07$") == HOSTS);
        for (process, before) in before {
            let (name, copies) =
                (status(process, "Name"), (peak_kib(process) - before) as f64 / (HOSTS * KIB_EACH) as f64);
            eprintln!("{name:?} has held {copies:.2} copies");
            assert!(copies < 2.0);
        }
    });
}

fn traffic(suite: &mut Suite) {
    suite.test("lines_come_up_whole_and_in_order", || {
        let printed = run(format!("{DEEP} -l seq 100000")).stdout;
        for rank in 0..9 {
            let lines = printed.lines().filter_map(|line| line.strip_prefix(&format!("[{rank}] ")));
            assert!(lines.map(|line| line.parse::<u32>().unwrap()).eq(1..=100_000));
        }
    });
    suite.test("a_stalled_reader_fills_no_relay_and_loses_no_host", || {
        let rank = "read -r _ _ _ relay _ </proc/$PPID/stat; echo $relay >relay.$STAND_IN
            yes $(printf %0999d 0) | head -n 20000";
        let reader = "sleep 15; grep VmHWM /proc/$(cat relay.h1)/status; wc -l";
        write_script("job", format!("{DEEP} --host-timeout 6 sh -c '{rank}' | ({reader})"));
        let printed = run("./job").has("^180000$").lacks("^mpiexec").stdout;
        // The five hosts whose output passes through h1 print 100 MB.
        assert!(find_all(r"(\d+) kB", &printed)[0].parse::<usize>().unwrap() < 32 << 10);
    });
    suite.test("input_goes_down_to_rank_0_alone", || {
        let mut random = fastrand::Rng::with_seed(1);
        let input: String = (0..1 << 20).map(|_| random.alphanumeric()).collect();
        assert!(feed(input.clone(), format!("{DEEP} cat")).stdout == input);
    });
    suite.test("login_scripts_are_heard_from_any_depth", || {
        write_login(r#"echo "Welcome to $host"; echo "No mail" >&2"#);
        run(format!("{DEEP} true")).has_times(9, "Welcome").has("^mpiexec: h7: Welcome to h7$").has("h7: No mail$")
    });
    suite.test("signals_reach_every_rank", || {
        let (job, hosts) = start_ranks(DEEP, 9);
        let all_have = |mark| (1..=9).all(|n| exists(&format!("{mark}.h{n}")));
        let stopped = || hosts.iter().filter(|host| status(host.rank, "State").unwrap() == "T").count();
        job.signal_group(Signal::SIGUSR2);
        eventually(|| all_have("usr2"));
        job.signal_group(Signal::SIGTSTP);
        eventually(|| stopped() == 9);
        job.signal_group(Signal::SIGCONT);
        eventually(|| stopped() == 0);
        job.signal_group(Signal::SIGTERM);
        job.exits(143);
        assert!(all_have("term") && are_gone(&hosts));
    });
    suite.test("a_job_that_is_stopped_for_long_loses_no_host", || {
        let (job, _) = start_ranks(&format!("{DEEP} --host-timeout 6"), 9);
        job.signal_group(Signal::SIGTSTP);
        sleep(10.0);
        job.signal_group(Signal::SIGCONT);
        sleep(3.0);
        job.signal(Signal::SIGTERM);
        job.exits(143).lacks("lost")
    });
    suite.test("abort", || exits(42, format!("{DEEP} ./hello abort")).has("rank 8 on h9 aborted the job with code 42"));
    suite.test("spawn_makes_the_tree_grow", || {
        compile("launch/spawner");
        run(format!("{DEEP} -n 6 ./spawner")).has("^2 children got it right$");
        assert_eq!([logins("h3"), logins("h4")], [["h7"], ["h8"]]);
    });
    suite.test("deadlock", || {
        compile("launch/stuck");
        exits(1, format!("{DEEP} --on-deadlock abort ./stuck receive-cycle"))
            .has("^mpiexec: deadlock")
            .has("ranks 0-8: in MPI_Recv")
    });
}

fn failures(suite: &mut Suite) {
    suite.test("a_host_that_nobody_reaches_is_named_and_no_rank_starts", || {
        write_login(r#"[ "$host" != h7 ] || { echo "Connection refused" >&2; exit 255; }"#);
        exits(1, format!("{DEEP} echo started"))
            .has_times(1, "^mpiexec: h7: Connection refused$")
            .has("^mpiexec: cannot reach h7: no agent started there")
            .lacks("^started|--fan-out")
    });
    suite.test("a_failing_rank_is_named", || {
        exits(7, format!("{DEEP} sh -c '[ $STAND_IN != h7 ] || exit 7; exec sleep 1000'"))
            .has("^mpiexec: rank 6 on h7 exited with status 7$")
    });
    type Victim = fn(&Host) -> Pid;
    for (role, victim) in [("relay", (|host| host.relay) as Victim), ("agent", |host| host.agent)] {
        for (signal, cause) in [
            (Signal::SIGKILL, "its agent or the connection to it has ended"),
            (Signal::SIGTERM, "its agent or the connection to it has ended"),
            (Signal::SIGSTOP, "it has not answered for 8 s"),
        ] {
            suite.test(format!("a_middle_{role}_gets_{}", signal.as_str().to_lowercase()), move || {
                let (job, hosts) = start_ranks(&format!("{DEEP} --host-timeout 8"), 9);
                kill(victim(&hosts[2]), signal).unwrap();
                job.exits(1).has(format!("^mpiexec: lost h3: {cause}.* through h1.$")).has_times(1, "^mpiexec");
                eventually(|| are_gone(&hosts));
            });
        }
    }
    // As when a host loses power, its relay falls silent and no connection closes.
    suite.test("hosts_below_a_silent_one_end_their_ranks", || {
        write_login(r#"[ "$host" != h1 ] || { cd / && env -i PATH="$PATH" STAND_IN=h1 sh -c "exec $*"; exit; }"#);
        let (job, hosts) = start_ranks(&format!("{DEEP} --host-timeout 8"), 9);
        kill(hosts[0].relay, Signal::SIGSTOP).unwrap();
        let have_ended = within(60.0, || are_gone(&hosts[1..]));
        kill(hosts[0].relay, Signal::SIGCONT).unwrap();
        assert!(have_ended);
        job.exits(1).has("^mpiexec: lost h1: it has not answered");
        eventually(|| are_gone(&hosts));
    });
    suite.test("nothing_outlives_a_head_that_is_killed", || {
        let (job, hosts) = start_ranks(DEEP, 9);
        job.signal(Signal::SIGKILL);
        eventually(|| are_gone(&hosts));
    });
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("tree", Tier::Test).load(Load::OneCore).set_up(|| {
        compile("launch/hello");
        write_login("");
    });
    [shape, traffic, failures].into_iter().for_each(|add| add(&mut suite));
    suite
}

/// Like [`write_login`], but a host sees only its own processes and those of the hosts below it. An agent that ends its
/// ranks looks at every process that it sees, which thousands on one machine would take many minutes over.
fn write_isolating_login(lines: &str) {
    write_login(&format!("{lines}\nset -- unshare --pid --fork --kill-child --mount-proc \"$@\""));
}

/// The limit on open files is a hard one, so that the head cannot lift it.
pub(super) fn large_suite() -> Suite {
    const JOB: &str = "prlimit --nofile=1024 mpiexec --rsh ./login -f hosts";
    let mut suite =
        Suite::new("many_hosts", Tier::Conformance).place(Place::Namespaces).load(Load::Whole).set_up(|| {
            write_hosts(2000);
            // So many processes on a few cores are long in answering.
            export("FERRULE_LINK_TIMEOUT", "600");
        });
    suite.test("two_thousand_start_in_little_memory", || {
        compile("launch/census");
        write_isolating_login("");
        run("mkfifo input");
        let mut job = start(format!("FERRULE_TRANSPORTS=tcp sh -c 'exec {JOB} ./census <input'"));
        let input = std::fs::File::create("input").unwrap();
        assert!(within(900.0, || job.has_printed("^2000 ranks on 2000 nodes$") || job.has_ended()));
        let (peak, open) = (peak_kib(job.id()), list(format!("/proc/{}/fd", job.id())).len());
        eprintln!("The head has needed {peak} KiB, and has {open} open files.");
        assert!(peak < 200 << 10);
        drop(input);
        patiently(|| job.exits(0)).has_times(1, ".")
    });
    suite.test("one_that_refuses_is_named", || {
        write_isolating_login(r#"[ "$host" != h1777 ] || { echo "Connection refused" >&2; exit 255; }"#);
        exits(1, format!("{JOB} true")).has("^mpiexec: cannot reach h1777: ").has_times(2, ".")
    });
    suite.test("one_that_dies_is_named", || {
        write_isolating_login("");
        exits(1, format!("{JOB} sh -c '[ $STAND_IN != h1777 ] || kill -KILL $PPID'"))
            .has("^mpiexec: lost h1777: .* through h113.$")
            .has_times(1, ".")
    });
    suite
}
