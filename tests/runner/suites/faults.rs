//! How jobs behave when things go wrong, with the programs of `tests/faults/faults.c`.
//!
//! Each test is a small machine with no network, on which anything that is left over can be seen. `huge_message` needs
//! about 6 GiB of memory.

use std::cell::RefCell;
use std::collections::BTreeSet;

use nix::unistd::Pid;

use super::launch::local_rsh;
use super::prelude::*;

const HOST: &str = "faults-host";

thread_local! {
    /// The options of `mpiexec` that place the ranks, and the words that come before the program.
    static VARIANT: RefCell<[String; 2]> = RefCell::default();
}

pub(super) fn furnish() {
    nix::unistd::sethostname(HOST).unwrap();
    run("mount -t tmpfs tmpfs /dev/shm");
    for (name, text) in [
        ("hosts", &*format!("127.0.0.1 localhost {HOST}\n")),
        ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
    ] {
        if exists(&format!("/etc/{name}")) {
            write(name, text);
            run(format!("mount --bind {name} /etc/{name}"));
        }
    }
    for name in ["ssh", "rsh"] {
        write_script(&format!("bin/{name}"), format!("echo '{name} was called' >&2; exit 255"));
    }
    put_first_in_path(&here().join("bin"));
    std::fs::create_dir("tmp").unwrap();
    export("TMPDIR", here().join("tmp").to_string_lossy());
}

fn command(ranks: usize, program: &str) -> String {
    VARIANT.with_borrow(|[hosts, wrapper]| format!("mpiexec {hosts} -n {ranks} {wrapper} {}/faults {program}", here()))
}

/// Runs a program that judges itself.
#[track_caller]
fn passes(ranks: usize, program: &str) -> Output {
    run(command(ranks, program)).lacks("wrong: ")
}

/// Starts a program whose ranks announce themselves, and waits for them.
fn launch(ranks: usize, program: &str) -> Job {
    let job = start(command(ranks, program));
    eventually(|| job.output().count(r"^ready \d+ \d+$") == ranks);
    sleep(0.2);
    job
}

/// The numbers in "rank 1", "rank=1", "ranks 0 and 1" and the like.
fn ranks_named(text: &str) -> BTreeSet<u32> {
    let lists = find_all(r"(?i)\branks?\W{0,3}(\d+(?:(?:, ?|,? and )\d+)*)", text);
    lists.iter().flat_map(|list| find_all(r"(\d+)", list)).map(|rank| rank.parse().unwrap()).collect()
}

impl Output {
    /// What the library and the launcher have printed, on either stream.
    fn messages(&self) -> String {
        self.stderr.clone() + &regex(r"^(ready|note:|wrong:) .*\n").replace_all(&self.stdout, "")
    }

    #[track_caller]
    fn gives_no_warning(self) {
        assert_eq!(self.messages().trim(), "");
    }

    /// Something is said of this rank that is not also said of the others.
    #[track_caller]
    fn blames(self, rank: u32) {
        let (messages, number) = (self.messages(), regex(r"\d+"));
        let lines = messages.lines().filter(|line| !ranks_named(line).is_empty());
        let (of_it, of_others): (Vec<_>, Vec<_>) = lines.partition(|line| ranks_named(line).contains(&rank));
        let [of_it, of_others] =
            [of_it, of_others].map(|it| BTreeSet::from_iter(it.iter().map(|line| number.replace_all(line, "#"))));
        assert!(!of_it.is_subset(&of_others), "rank {rank} is not singled out");
    }
}

#[track_caller]
pub(super) fn nothing_is_left() {
    let others = || -> Vec<String> {
        let ids =
            list("/proc").into_iter().filter(|id| id.parse().is_ok_and(|id| ![1, std::process::id()].contains(&id)));
        let states = ids.filter_map(|id| std::fs::read_to_string(format!("/proc/{id}/stat")).ok());
        states.flat_map(|state| find_all(r"^\d+ \((.*)\) [^ZX]", &state)).collect()
    };
    assert!(within(40.0, || others().is_empty()), "these are left: {:?}", others());
    assert_eq!([list("/dev/shm"), list("tmp")].concat(), [""; 0]);
    assert!(std::fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default().lines().count() <= 1);
}

fn adler32(bytes: &[u8]) -> u32 {
    let (low, high) = bytes.iter().fold((1, 0), |(low, high), &byte| {
        let low = (low + u32::from(byte)) % 65521;
        (low, (high + low) % 65521)
    });
    high << 16 | low
}

/// The tests that involve the launcher.
fn of_the_launcher(name: &str, vary: fn()) -> Suite {
    let mut suite = Suite::new(name, Tier::Test).place(Place::Namespaces).set_up(move || {
        compile("faults/faults");
        furnish();
        vary();
    });
    suite.test("baseline", || {
        passes(2, "hello").has("^note: world of 2$").gives_no_warning();
        nothing_is_left();
    });
    suite.test("rank_killed", || {
        let job = launch(3, "collective-forever");
        let rank = find_all(r"^ready 2 (\d+)$", &job.output().stdout)[0].parse().unwrap();
        nix::sys::signal::kill(Pid::from_raw(rank), Signal::SIGKILL).unwrap();
        job.fails().blames(2);
        nothing_is_left();
    });
    suite.test("launcher_killed", || {
        let job = launch(3, "collective-forever");
        job.signal(Signal::SIGKILL);
        nothing_is_left();
    });
    suite.test("ctrl_c", || {
        let job = launch(3, "collective-forever");
        job.signal_group(Signal::SIGINT);
        job.fails();
        nothing_is_left();
    });
    suite.test("abort", || {
        assert!(exits(42, command(3, "abort")).has("^ready 1 ").stdout.contains("last words\n"));
        nothing_is_left();
    });
    suite.test("no_finalize", || {
        fails(command(3, "early-exit")).blames(1);
        nothing_is_left();
    });
    suite.test("stdin", || {
        let mut input = vec![0; 1 << 20];
        fastrand::Rng::with_seed(1).fill(&mut input);
        let wanted = format!("^note: {} bytes, checksum {:08x}$", input.len(), adler32(&input));
        feed(input, command(2, "read-input")).lacks("wrong: ").has(wanted)
    });
    suite.test("whole_lines", || {
        let printed = passes(4, "print-lines").stdout;
        for (rank, letter) in ["a", "b", "c", "d"].into_iter().enumerate() {
            let wanted = (0..5000).map(|line| format!("{rank} {line} {}", letter.repeat(100)));
            assert!(printed.lines().filter(|line| line.starts_with(&format!("{rank} "))).eq(wanted));
        }
    });
    suite.test("fork", || passes(2, "children").gives_no_warning());
    suite.test("missing_executable", || {
        let hosts = VARIANT.with_borrow(|[hosts, _]| hosts.clone());
        assert!(fails(format!("mpiexec {hosts} -n 2 ./no-such-program")).stderr.contains("no-such-program"));
    });
    suite
}

/// Those, and the ones that involve the transport.
fn of_the_transport(name: &str, vary: fn()) -> Suite {
    let mut suite = of_the_launcher(name, vary);
    suite.test("deadlock", || {
        let job = launch(2, "deadlock");
        let is_report = |text: String| ranks_named(&text).is_superset(&[0, 1].into()) && text.contains("MPI_Recv");
        assert!(within(40.0, || is_report(job.output().stderr)));
    });
    suite.test("idle_wait", || passes(2, "idle-wait"));
    suite.test("truncation", || passes(2, "truncation"));
    suite.test("unknown_hostname", || {
        nix::unistd::sethostname("nowhere.invalid").unwrap();
        passes(2, "hello").gives_no_warning();
    });
    suite
}

pub(super) fn suites() -> [Suite; 4] {
    let mut suite = of_the_transport("faults::shm", || ()).load(Load::Whole);
    for program in [
        "flood-sleeping",
        "flood-polling",
        "huge-message",
        "freed-handle",
        "garbage-handle",
        "many-communicators",
        "bsend-overflow",
    ] {
        suite.test(program.replace('-', "_"), move || passes(2, program));
    }
    suite.test("small_dev_shm", || {
        run("mount -t tmpfs -o size=1m tmpfs /dev/shm");
        passes(3, "shared-memory")
    });
    suite.test("no_cma", || {
        run(format!("./faults without-cma {}", command(2, "large-message"))).lacks("wrong: ").gives_no_warning()
    });
    suite.test("hostfile", || {
        write("machines", "# two slots\r\n\r\nlocalhost\r\n  \r\nlocalhost # again\r\n\r\n");
        VARIANT.set(["-machinefile machines".into(), String::new()]);
        passes(2, "hello").gives_no_warning();
    });
    [
        suite,
        of_the_transport("faults::tcp", || export("FERRULE_TRANSPORTS", "tcp")),
        of_the_launcher("faults::two_hosts", || {
            VARIANT.set([format!("--rsh {} -host one,two", local_rsh()), String::new()])
        }),
        // The script lives on after its rank.
        of_the_launcher("faults::wrapped", || VARIANT.set([String::new(), r#"sh -c '"$@"; exit $?' wrapper"#.into()])),
    ]
}
