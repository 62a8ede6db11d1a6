//! Running commands, and looking at what they print.
//!
//! A command is a line of words, quoted as for a shell, which may start with `NAME=VALUE`. No shell sees it. The line
//! and its output go to the test's log.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use regex::{Regex, RegexBuilder};

use crate::suite::tail;

thread_local! {
    static VARIABLES: RefCell<Vec<(String, String)>> = const { RefCell::new(Vec::new()) };
    /// The seconds after which a command counts as hung. It never judges speed.
    static TIME_LIMIT: Cell<f64> = const { Cell::new(320.0) };
}

/// Sets a variable for the rest of the test's commands.
pub(crate) fn export(name: &str, value: impl Into<String>) {
    VARIABLES.with_borrow_mut(|variables| variables.push((name.into(), value.into())));
}

/// Lifts the time limit for commands that download, build or run a whole suite.
pub(crate) fn patiently<T>(commands: impl FnOnce() -> T) -> T {
    let usual = TIME_LIMIT.replace(4.0 * 3600.0);
    let result = commands();
    TIME_LIMIT.set(usual);
    result
}

pub(crate) fn sleep(seconds: f64) {
    thread::sleep(Duration::from_secs_f64(seconds));
}

/// Whether something `holds` within so many seconds.
pub(crate) fn within(seconds: f64, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        let waited = start.elapsed().as_secs_f64();
        if waited > seconds {
            return false;
        }
        sleep((waited / 8.0).clamp(0.001, 0.1));
    }
    true
}

/// Waits until something `holds`, for up to a minute.
#[track_caller]
pub(crate) fn eventually(holds: impl FnMut() -> bool) {
    assert!(within(60.0, holds), "it never came true");
}

/// A regular expression whose `^` and `$` stand for the ends of a line.
pub(crate) fn regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).multi_line(true).build().unwrap()
}

/// The first group of each match.
pub(crate) fn find_all(pattern: &str, text: &str) -> Vec<String> {
    regex(pattern).captures_iter(text).map(|found| found[1].into()).collect()
}

/// Runs a command that must succeed.
#[track_caller]
pub(crate) fn run(line: impl AsRef<str>) -> Output {
    exits(0, line)
}

/// Runs a command that must end with this `status`.
#[track_caller]
pub(crate) fn exits(status: i32, line: impl AsRef<str>) -> Output {
    Job::spawn(line.as_ref(), None, false).exits(status)
}

/// Runs a command that must fail.
#[track_caller]
pub(crate) fn fails(line: impl AsRef<str>) -> Output {
    Job::spawn(line.as_ref(), None, false).fails()
}

/// Starts a command in a process group of its own.
pub(crate) fn start(line: impl AsRef<str>) -> Job {
    Job::spawn(line.as_ref(), None, true)
}

/// Runs a command that is given some `input` through a pipe, and must succeed.
#[track_caller]
pub(crate) fn feed(input: impl Into<Vec<u8>>, line: impl AsRef<str>) -> Output {
    Job::spawn(line.as_ref(), Some(input.into()), false).exits(0)
}

/// What a command has printed.
pub(crate) struct Output {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    /// Both streams.
    pub(crate) fn text(&self) -> String {
        let line_end = if self.stdout.is_empty() || self.stdout.ends_with('\n') { "" } else { "\n" };
        [&self.stdout, line_end, &self.stderr].concat()
    }

    /// How many lines match.
    pub(crate) fn count(&self, pattern: impl AsRef<str>) -> usize {
        let pattern = regex(pattern.as_ref());
        self.text().lines().filter(|line| pattern.is_match(line)).count()
    }

    #[track_caller]
    pub(crate) fn has(self, pattern: impl AsRef<str>) -> Self {
        assert!(self.count(&pattern) > 0, "no line matches: {}", pattern.as_ref());
        self
    }

    #[track_caller]
    pub(crate) fn has_times(self, times: usize, pattern: impl AsRef<str>) -> Self {
        assert_eq!(self.count(&pattern), times, "the lines that match: {}", pattern.as_ref());
        self
    }

    #[track_caller]
    pub(crate) fn lacks(self, pattern: impl AsRef<str>) -> Self {
        self.has_times(0, pattern)
    }

    #[track_caller]
    pub(crate) fn says_nothing(self) -> Self {
        self.lacks(".")
    }
}

/// What has come through a pipe, and the thread that reads it.
type Stream = (Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

/// A running command. It is told to end when this is dropped.
pub(crate) struct Job {
    child: Child,
    streams: [Stream; 2],
}

fn collect(mut pipe: impl Read + Send + 'static) -> Stream {
    let bytes = Arc::<Mutex<Vec<u8>>>::default();
    let (sink, mut piece) = (Arc::clone(&bytes), vec![0; 1 << 16]);
    let reader = thread::spawn(move || {
        while let Ok(len @ 1..) = pipe.read(&mut piece) {
            sink.lock().unwrap().extend_from_slice(&piece[..len]);
        }
    });
    (bytes, reader)
}

impl Job {
    fn spawn(line: &str, input: Option<Vec<u8>>, has_own_group: bool) -> Self {
        eprintln!("$ {line}");
        let mut command = Command::new("env");
        // A shell that starts the runner in the background leaves SIGINT ignored.
        command.arg("--default-signal=INT").args(shlex::split(line).expect("the quotes are balanced"));
        command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).envs(VARIABLES.with_borrow(Vec::clone));
        if has_own_group {
            command.process_group(0);
        }
        let mut child = command.spawn().expect("env can be run");
        if let Some((mut pipe, input)) = child.stdin.take().zip(input) {
            thread::spawn(move || pipe.write_all(&input));
        }
        Self { streams: [collect(child.stdout.take().unwrap()), collect(child.stderr.take().unwrap())], child }
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(self.id(), signal).unwrap();
    }

    pub(crate) fn signal_group(&self, signal: Signal) {
        killpg(self.id(), signal).unwrap();
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// What it has printed so far.
    pub(crate) fn output(&self) -> Output {
        let [stdout, stderr] =
            self.streams.each_ref().map(|(it, _)| String::from_utf8_lossy(&it.lock().unwrap()).into());
        Output { stdout, stderr }
    }

    pub(crate) fn has_printed(&self, pattern: &str) -> bool {
        self.output().count(pattern) > 0
    }

    /// Waits for its end, and gives the status as a shell would.
    #[track_caller]
    fn finish(&mut self) -> i32 {
        assert!(within(TIME_LIMIT.get(), || self.has_ended()), "the command is still running");
        // An orphan may be holding the pipes open.
        within(10.0, || self.streams.iter().all(|(_, reader)| reader.is_finished()));
        let status = self.child.wait().unwrap();
        status.code().or(status.signal().map(|signal| 128 + signal)).unwrap()
    }

    #[track_caller]
    pub(crate) fn exits(mut self, status: i32) -> Output {
        assert_eq!(self.finish(), status, "the exit status");
        self.output()
    }

    #[track_caller]
    pub(crate) fn fails(mut self) -> Output {
        assert_ne!(self.finish(), 0, "the command has succeeded");
        self.output()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(Signal::SIGTERM);
            within(5.0, || self.has_ended());
            let _ = self.child.kill();
        }
        tail(&self.output().text(), 40).lines().for_each(|line| eprintln!("  {line:.400}"));
    }
}
