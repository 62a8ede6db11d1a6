//! A suite of tests, and the processes in which they run.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use clap::ValueEnum;
use libtest_mimic::Trial;

use crate::files::shared;
use crate::guests::Guests;
use crate::options;
use crate::turns::Load;

/// The last lines of a failed test's log that are shown.
const SHOWN_LINES: usize = 60;

/// Nothing, or the end of a failed test's log.
pub(crate) type Verdict = Result<(), String>;

/// The target of the Makefile that first runs a test.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Tier {
    Check,
    /// It includes the tests of `check`.
    Test,
    Conformance,
    TestGpu,
    TestDist,
}

impl Tier {
    pub(crate) fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Test, Self::Check)
    }
}

/// Where a test runs.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Here,
    /// As root of new namespaces, with no network but loopback. No process is left when it ends.
    Namespaces,
    /// With mounts of its own.
    OwnMounts,
    /// On the first of two emulated machines. They are booted once, for all chosen tests of the suite.
    Guests(&'static Guests),
}

type Body = Box<dyn Fn() + Send + Sync>;

pub(crate) struct Suite {
    name: String,
    tier: Tier,
    load: Load,
    place: Place,
    /// Runs once before any test, on this machine and with its network.
    prepare: fn(),
    /// Runs at the start of each test, in its place.
    set_up: Body,
    tests: Vec<(String, Body)>,
    prepared: OnceLock<Verdict>,
    from_guests: OnceLock<Result<BTreeMap<String, Verdict>, String>>,
}

impl Suite {
    pub(crate) fn new(name: impl Into<String>, tier: Tier) -> Self {
        Self {
            name: name.into(),
            tier,
            load: Load::TwoCores,
            place: Place::Here,
            prepare: || (),
            set_up: Box::new(|| ()),
            tests: Vec::new(),
            prepared: OnceLock::new(),
            from_guests: OnceLock::new(),
        }
    }

    pub(crate) fn load(self, load: Load) -> Self {
        Self { load, ..self }
    }

    pub(crate) fn place(self, place: Place) -> Self {
        Self { place, ..self }
    }

    pub(crate) fn prepare(self, prepare: fn()) -> Self {
        Self { prepare, ..self }
    }

    pub(crate) fn set_up(self, set_up: impl Fn() + Send + Sync + 'static) -> Self {
        Self { set_up: Box::new(set_up), ..self }
    }

    /// Adds a test. What it returns is dropped.
    pub(crate) fn test<R>(&mut self, name: impl AsRef<str>, body: impl Fn() -> R + Send + Sync + 'static) {
        self.tests.push((format!("{}::{}", self.name, name.as_ref()), Box::new(move || drop(body()))));
    }

    fn chosen(&self) -> impl Iterator<Item = &String> {
        self.tests.iter().map(|(name, _)| name).filter(|name| options().selects(name, self.tier))
    }

    pub(crate) fn trials(self: Arc<Self>) -> Vec<Trial> {
        let is_left_out = matches!(self.place, Place::Guests(_)) && !Guests::CAN_RUN;
        let trial = |name: &String| {
            let (suite, own) = (Arc::clone(&self), name.clone());
            Trial::test(name, move || Ok(suite.load.in_turn(&own, || suite.run(&own))?)).with_ignored_flag(is_left_out)
        };
        self.chosen().map(trial).collect()
    }

    fn run(&self, name: &str) -> Verdict {
        self.prepared.get_or_init(|| Role::Prepare.run(&[], &self.name)).clone()?;
        let user = if nix::unistd::geteuid().is_root() { "" } else { "--map-root-user" };
        let isolation = match self.place {
            Place::Here => String::new(),
            // The shell is process 1, and reaps the orphans.
            Place::Namespaces => format!(
                "unshare {user} --net --mount --uts --ipc --pid --fork --kill-child --mount-proc \
                 sh -c 'ip link set lo up && \"$@\"; exit' -"
            ),
            Place::OwnMounts => format!("unshare {user} --mount"),
            Place::Guests(guests) => {
                let verdicts = self.from_guests.get_or_init(|| guests.run(self.chosen()));
                return verdicts.as_ref()?[name].clone();
            }
        };
        Role::Test.run(&shlex::split(&isolation).unwrap(), name)
    }
}

/// What a child of the runner does with the names that it is given.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Role {
    Prepare,
    Test,
    /// Runs the tests one after another, and prints their verdicts.
    Guest,
}

impl Role {
    /// The command for such a child, behind some `wrapper`.
    pub(crate) fn command(self, wrapper: &[String]) -> Command {
        let (options, mut command) = (options(), Command::new("env"));
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("PATH", format!("{}/bin:{path}:/usr/sbin:/sbin", options.prefix.display()));
        command.args(wrapper).arg(std::env::current_exe().unwrap()).stdin(Stdio::null());
        command
            .arg("--prefix")
            .arg(&options.prefix)
            .arg("--shared")
            .arg(&*shared())
            .args(["--features", &options.features]);
        command.args(["--role", self.to_possible_value().unwrap().get_name()]);
        command
    }

    /// Runs such a child in an empty directory.
    pub(crate) fn run(self, wrapper: &[String], name: &str) -> Verdict {
        let directory = tempfile::tempdir_in(&*shared()).unwrap();
        judge(self.command(wrapper).arg(name).current_dir(&directory), false)
    }

    pub(crate) fn play(self, suites: Vec<Suite>) {
        let name = options().filters().next().expect("a child is given a name");
        match self {
            Self::Prepare => {
                (suites.iter().find(|suite| suite.name == *name).expect("there is such a suite").prepare)()
            }
            Self::Test => {
                let mut tests = suites.iter().flat_map(|suite| suite.tests.iter().map(move |test| (suite, test)));
                let (suite, (_, body)) = tests.find(|(_, (known, _))| known == name).expect("there is such a test");
                (suite.set_up)();
                body();
            }
            Self::Guest => Guests::serve(options().filters()),
        }
    }
}

/// Runs a command whose standard error is its log, and whose standard output is too if it `is_chatty`.
pub(crate) fn judge(command: &mut Command, is_chatty: bool) -> Verdict {
    let (mut log, mut bytes) = (tempfile::tempfile().unwrap(), Vec::new());
    if !options().libtest.nocapture {
        command.stderr(log.try_clone().unwrap());
        if is_chatty {
            command.stdout(log.try_clone().unwrap());
        }
    }
    let status =
        command.env("RUST_BACKTRACE", "0").status().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    log.rewind().and_then(|()| log.read_to_end(&mut bytes)).unwrap();
    if status.success() {
        Ok(())
    } else {
        Err(format!("{}\n{status}", tail(&String::from_utf8_lossy(&bytes), SHOWN_LINES)))
    }
}

/// The last `lines` of a text.
pub(crate) fn tail(text: &str, lines: usize) -> &str {
    text.trim_end().rmatch_indices('\n').nth(lines - 1).map_or(text, |(at, _)| &text[at + 1..]).trim_end()
}
