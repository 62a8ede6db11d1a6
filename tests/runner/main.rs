//! The test runner. It has every test, in Rust and against an installation, and runs any of them by name.
//!
//! Each test is a process of its own in an empty directory, with the installation's `bin` first in `PATH`. It fails by
//! panicking, and all that its [commands](command) have printed is then shown. [`suites`] lists the tests.

mod cargo;
mod command;
mod files;
mod guests;
mod peers;
mod suite;
mod suites;
mod turns;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use self::suite::Tier;

/// Runs the tests whose names contain a filter, or else those of a tier. `--list` gives the names.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    libtest: Arguments,
    /// Further filters.
    more_filters: Vec<String>,
    /// The installation to test.
    #[arg(long, default_value = "build/release")]
    prefix: PathBuf,
    /// The features that it was built with.
    #[arg(long, default_value = "hwloc verbs libfabric")]
    features: String,
    /// Which tests run when there is no filter.
    #[arg(long, default_value = "test")]
    tier: Tier,
    /// Prints how long each test took.
    #[arg(long)]
    times: bool,
    /// Makes this process one of the runner's own children, whose run keeps common files in this directory.
    #[arg(long, hide = true)]
    shared: Option<PathBuf>,
    /// What such a child does.
    #[arg(long, hide = true, requires = "shared")]
    role: Option<suite::Role>,
}

static OPTIONS: OnceLock<Options> = OnceLock::new();

fn options() -> &'static Options {
    OPTIONS.get().expect("the command line has been read")
}

impl Options {
    fn filters(&self) -> impl Iterator<Item = &String> {
        self.libtest.filter.iter().chain(&self.more_filters)
    }

    fn selects(&self, name: &str, tier: Tier) -> bool {
        let fits = |filter: &String| if self.libtest.exact { name == filter } else { name.contains(filter) };
        if self.libtest.filter.is_some() { self.filters().any(fits) } else { self.tier.includes(tier) }
    }
}

fn main() -> ExitCode {
    let mut parsed = Options::parse();
    if let Some(role) = parsed.role {
        OPTIONS.get_or_init(|| parsed);
        role.play(suites::all());
        return ExitCode::SUCCESS;
    }
    let shared = tempfile::Builder::new().prefix("ferrule-tests-").tempdir().expect("there is a temporary directory");
    parsed.prefix = std::path::absolute(&parsed.prefix).expect("the current directory exists");
    parsed.shared = Some(shared.path().into());
    let mut arguments = OPTIONS.get_or_init(|| parsed).libtest.clone();

    let mut trials: Vec<Trial> = cargo::trials();
    trials.extend(suites::all().into_iter().flat_map(|suite| Arc::new(suite).trials()));
    if let Some(filter) = options().filters().find(|&filter| !trials.iter().any(|trial| trial.name().contains(filter)))
    {
        eprintln!("No test has {filter:?} in its name. The names of the Rust tests start with \"rust::\".");
        return ExitCode::FAILURE;
    }
    (arguments.filter, arguments.test_threads) = (None, arguments.test_threads.or(Some(turns::MOST_AT_ONCE)));
    let conclusion = libtest_mimic::run(&arguments, trials);
    if options().times {
        turns::print_times();
    }
    conclusion.exit_code()
}
