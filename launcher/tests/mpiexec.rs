//! `mpiexec` as a user runs it, with shell commands for ranks. Those that need PMI speak it by hand.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Seek, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Options that send ranks to two "hosts", which are this machine behind a shell and a login banner.
const REMOTE: &str = r#"--rsh 'sh -c "echo Welcome to $0; cd /; exec env -i PATH=\"$PATH\" sh -c \"$*\""' -host a,b"#;

/// A shell function that sends a PMI request and prints the reply.
const PMI: &str = r#"pmi() { printf '%s\n' "$@" >&"$PMI_FD"; read -r reply <&"$PMI_FD"; echo "$reply"; }
    init() { pmi 'cmd=init pmi_version=1 pmi_subversion=1' >/dev/null; };"#;

fn mpiexec(options: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mpiexec"));
    command.args(["--timeout", "60"]).args(shlex::split(options).unwrap()).env_remove("SLURM_JOB_ID");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn script(options: &str, script: &str) -> Command {
    let mut command = mpiexec(options);
    command.args(["bash", "-c", &format!("{PMI} {script}")]);
    command
}

fn sorted_lines(command: &mut Command) -> Vec<String> {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    let mut lines: Vec<_> = stdout.lines().map(Result::unwrap).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_failed(output: Output, status: i32, message: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(message), "{}: {stderr}", output.status);
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, message: &str) {
    assert_failed(command.output().unwrap(), status, message);
}

/// Starts a job whose `ranks` each print a line, and gives those.
fn start(command: &mut Command, ranks: usize) -> (Child, Vec<String>) {
    let mut job = command.spawn().unwrap();
    let lines = BufReader::new(job.stdout.as_mut().unwrap()).lines().take(ranks).map(Result::unwrap).collect();
    (job, lines)
}

fn file_of(text: &str) -> std::fs::File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
    file
}

fn pid(text: &str) -> Pid {
    Pid::from_raw(text.parse().unwrap())
}

fn assert_gone(processes: &[String]) {
    let start = Instant::now();
    let is_alive =
        |id: &String| std::fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|it| !it.contains(") Z"));
    while processes.iter().any(is_alive) {
        assert!(start.elapsed() < Duration::from_secs(30), "some of {processes:?} are left");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn several_programs_share_one_numbering() {
    let mut job = mpiexec("-l -genv A all -n 2 printenv A : -env A own -wdir /usr -n 1 sh -c 'echo $A $PMI_SIZE; pwd'");
    assert_eq!(sorted_lines(&mut job), ["[0] all", "[1] all", "[2] /usr", "[2] own 3"]);
}

#[test]
fn arguments_and_variables_reach_other_hosts_byte_for_byte() {
    let text = OsStr::from_bytes(b"a b\n'\"$(false);*\xff\\");
    let mut job = mpiexec(&format!(r#"{REMOTE} -n 1 sh -c 'printf "%s|%s|%s" "$0" "$1" "$TEXT"'"#));
    let output = job.arg(text).arg("").env("TEXT", text).output().unwrap();
    assert_eq!(output.stdout, [text.as_bytes(), b"||", text.as_bytes()].concat());
    assert_eq!(String::from_utf8_lossy(&output.stderr), "mpiexec: a: Welcome to a\n");
}

#[test]
fn only_rank_0_reads_the_input() {
    let input: Vec<u8> = (0..1 << 20).map(|i: u32| (i * 31 / 7) as u8).collect();
    for hosts in ["", REMOTE] {
        let mut job = mpiexec(&format!("{hosts} -n 3 cat")).stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, bytes) = (job.stdin.take().unwrap(), input.clone());
        std::thread::spawn(move || stdin.write_all(&bytes));
        assert!(job.wait_with_output().unwrap().stdout == input);
    }
}

#[test]
fn other_ranks_read_the_input_if_they_are_named() {
    let input = "0123456\n".repeat(1 << 17);
    for hosts in ["", REMOTE] {
        for (readers, counts) in [("none", [0, 0, 0]), ("2", [0, 0, 1]), ("0,1-1", [1, 1, 0]), ("ALL", [1, 1, 1])] {
            let mut job = mpiexec(&format!("{hosts} --stdin {readers} -l -n 3 wc -c"));
            let expected = (0..).zip(counts).map(|(rank, count)| format!("[{rank}] {}", count * input.len()));
            assert_eq!(sorted_lines(job.stdin(file_of(&input))), Vec::from_iter(expected), "{hosts} {readers}");
        }
        // A reader that has left holds up no other.
        let mut job = script(&format!("{hosts} -s all -n 3"), "((PMI_RANK == 1)) || wc -c");
        assert_eq!(sorted_lines(job.stdin(file_of(&input))), ["1048576"; 2]);
    }
    assert_fails(&mut mpiexec("--stdin 2 -n 2 true"), 2, "rank 2 is to read the input");
}

#[test]
fn lines_stay_whole_however_they_are_written() {
    let rank = "for i in {1..200}; do printf $PMI_RANK; printf %05000d 0; echo $PMI_RANK; done";
    let lines = sorted_lines(&mut script("-n 4", rank));
    assert_eq!(lines.len(), 800);
    assert!(lines.iter().all(|line| line.len() == 5002 && line[..1] == line[5001..]));
}

#[test]
fn the_failing_rank_gives_the_status_and_is_named() {
    for hosts in ["", REMOTE] {
        let job = |last| script(&format!("{hosts} -n 3"), &format!("init; ((PMI_RANK < 2)) || {last}; sleep 100"));
        assert_fails(&mut job("exit 7"), 7, "rank 2 on");
        assert_fails(&mut job("exit 0"), 1, "without calling MPI_Finalize");
        assert_fails(&mut job("kill -KILL $$"), 137, "was killed by SIGKILL");
        assert_fails(&mut job("pmi 'cmd=abort exitcode=256'"), 1, "aborted the job with code 256");
        assert_fails(&mut job("pmi hello"), 1, "\"hello\" is not a PMI-1 message");
    }
}

#[test]
fn a_status_after_finalize_ends_no_other_rank() {
    let output = script("-n 2", "init; pmi cmd=finalize; ((PMI_RANK)) || exit 5; sleep 1; echo done").output().unwrap();
    assert!(output.stdout.ends_with(b"done\n") && output.status.code() == Some(5), "{output:?}");
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_others() {
    let mut job = script("-n 2", "((PMI_RANK)) && exit; init; pmi cmd=barrier_in");
    assert_fails(&mut job, 1, "exited without calling MPI_Init");
}

#[test]
fn what_cannot_start_is_named() {
    assert_fails(&mut mpiexec("-n 2 ./no-such-program"), 127, "./no-such-program: no such program");
    assert_fails(&mut mpiexec("/etc/passwd"), 126, "permission denied");
    assert_fails(&mut mpiexec("-wdir /nowhere true"), 126, "no directory /nowhere");
    assert_fails(&mut mpiexec("-n 5000 true"), 2, "the limit for one host is 4096");
    assert_fails(&mut mpiexec("--rsh false -host a true"), 1, "cannot reach a");
    assert_fails(&mut mpiexec("--rsh 'sh -c \"exec sleep 100\"' --host-timeout 0.3 -host a true"), 1, "not answered");
}

#[test]
fn values_put_on_one_host_are_got_on_another() {
    let rank = r#"init; pmi "cmd=put key=k$PMI_RANK value=v$PMI_RANK" >/dev/null; pmi cmd=barrier_in >/dev/null
        pmi "cmd=get key=k$((1 - PMI_RANK))"; ((PMI_RANK)) || pmi 'cmd=get key=PMI_process_mapping'; pmi cmd=finalize"#;
    let lines = sorted_lines(&mut script(&format!("{REMOTE} -l"), rank));
    for expected in ["[0] cmd=get_result rc=0 value=v1", "[1] cmd=get_result rc=0 value=v0"] {
        assert!(lines.iter().any(|line| line == expected), "{lines:?}");
    }
    assert!(lines.iter().any(|line| line.ends_with("value=(vector,(0,2,1))")), "{lines:?}");
}

#[test]
fn a_spawn_that_fails_is_an_error_and_the_job_goes_on() {
    let rank =
        "init; pmi mcmd=spawn nprocs=2 execname=nothing totspawns=1 spawnssofar=1 argcnt=0 endcmd; pmi cmd=finalize";
    let lines = sorted_lines(&mut script("", rank));
    assert!(lines[1].starts_with("cmd=spawn_result rc=-1 msg=cannot%20run%20nothing"), "{lines:?}");
}

#[test]
fn a_spawn_on_a_host_that_cannot_be_reached_is_an_error_and_may_be_tried_again() {
    let spawn = "pmi mcmd=spawn nprocs=2 execname=true totspawns=1 spawnssofar=1 argcnt=0 \
        info_num=1 info_key_0=host info_val_0=a,b endcmd";
    let lines =
        sorted_lines(&mut script("--rsh false --fan-out 1", &format!("init; {spawn}; {spawn}; pmi cmd=finalize")));
    let refusals = lines.iter().filter(|line| line.starts_with("cmd=spawn_result rc=-1 msg=cannot%20reach%20"));
    assert_eq!(refusals.count(), 2, "{lines:?}");
}

#[test]
fn nothing_outlives_the_job_even_in_a_session_of_its_own() {
    for hosts in ["", REMOTE] {
        for signal in [Signal::SIGKILL, Signal::SIGINT] {
            let rank = "trap '' INT TERM; setsid sleep 100 & echo $!; wait";
            let (mut job, children) = start(&mut script(&format!("{hosts} -n 2"), rank), 2);
            kill(pid(&job.id().to_string()), signal).unwrap();
            assert!(!job.wait().unwrap().success());
            assert_gone(&children);
        }
    }
    assert_gone(&sorted_lines(&mut script("-n 2", "sleep 100 & echo $!")));
}

#[test]
fn a_lost_host_is_named() {
    for (signal, cause) in [(Signal::SIGKILL, "lost a: its agent"), (Signal::SIGSTOP, "lost a: it has not answered")] {
        let (job, agent) =
            start(&mut script(&format!("{REMOTE} --host-timeout 3 -n 1"), "echo $PPID; exec sleep 100"), 1);
        kill(pid(&agent[0]), signal).unwrap();
        assert_failed(job.wait_with_output().unwrap(), 1, cause);
        let _ = kill(pid(&agent[0]), Signal::SIGCONT);
        assert_gone(&agent);
    }
}

#[test]
fn a_reader_that_stalls_or_leaves_does_not_keep_the_job() {
    for hosts in [String::new(), format!("{REMOTE} --fan-out 1")] {
        let (mut job, _) = start(&mut mpiexec(&format!("{hosts} -n 2 yes")), 1);
        drop(job.stdout.take());
        assert_eq!(job.wait().unwrap().code(), Some(141));
        let (mut job, _) = start(&mut mpiexec(&format!("{hosts} --timeout 1 -n 2 yes")), 1);
        assert_eq!(job.wait().unwrap().code(), Some(124));
    }
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_fails(mpiexec("echo lost").stdout(full), 1, "cannot write the job's output");
}

#[test]
fn a_connection_without_the_key_is_dropped_and_the_job_goes_on() {
    let (mut job, ticket) = start(script("", "echo $PMI_FERRULE_DOOR; read -r").stdin(Stdio::piped()), 1);
    let name: u64 = ticket[0].split(':').next().unwrap().parse().unwrap();
    for stray in ["cmd=knock key=1\ncmd=abort exitcode=9\n", "cmd=abort exitcode=9\n", "nonsense\n"] {
        let address = SocketAddr::from_abstract_name(format!("ferrule-agent-{name:016x}")).unwrap();
        let mut stream = UnixStream::connect_addr(&address).unwrap();
        stream.write_all(stray.as_bytes()).unwrap();
        assert!(BufReader::new(stream).lines().next().is_none_or(|line| line.is_err()));
    }
    job.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(job.wait().unwrap().success());
}

#[test]
fn bench_reports_every_transport_as_json() {
    let mut bench = Command::new(env!("CARGO_BIN_EXE_ferrule"));
    let output = bench.args(["bench", "--json"]).env("FERRULE_TRANSPORTS", "shm,tcp").output().unwrap();
    let reports: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    for (index, name) in ["shm", "tcp"].into_iter().enumerate() {
        assert_eq!(reports[index]["transport"], name);
        assert!(reports[index]["results"][0]["latency_us"].as_f64().unwrap() > 0.0);
    }
}
