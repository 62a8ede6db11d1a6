//! The workspace's own Rust tests, under names that start with `rust::`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libtest_mimic::Trial;
use serde_json::Value;

use crate::files::root;
use crate::options;
use crate::suite::{Tier, judge};
use crate::turns::Load;

/// A program that `cargo test` builds.
pub(crate) struct Artifact {
    /// The name of its target.
    pub(crate) name: String,
    pub(crate) executable: PathBuf,
    package: PathBuf,
    is_test: bool,
}

fn cargo_test() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.args(["test", "--quiet", "--profile", "quick"]).current_dir(&*root());
    cargo
}

fn whole_workspace() -> Command {
    let mut cargo = cargo_test();
    cargo.args(["--workspace", "--features", &options().features]);
    cargo
}

/// The file of an example that is a library for C.
fn library(message: &Value) -> Option<&str> {
    message["filenames"][0].as_str().filter(|_| message["target"]["kind"][0] == "example")
}

/// Builds the tests and the examples.
pub(crate) fn artifacts() -> Vec<Artifact> {
    let mut cargo = whole_workspace();
    cargo.args(["--no-run", "--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit());
    let output = cargo.output().expect("cargo can be run");
    assert!(output.status.success(), "the Rust tests do not build");
    let artifact = |message: Value| {
        Some(Artifact {
            name: message["target"]["name"].as_str()?.into(),
            executable: message["executable"].as_str().or_else(|| library(&message))?.into(),
            package: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
            is_test: message["profile"]["test"].as_bool()?,
        })
    };
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().flatten().filter_map(artifact).collect()
}

impl Artifact {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.current_dir(&self.package).env("CARGO_MANIFEST_DIR", &self.package).stdin(Stdio::null());
        command
    }

    /// Its tests, or only those that are `#[ignore]`d.
    fn list(&self, ignored: bool) -> Vec<String> {
        let output =
            self.command().args(["--list", "--format=terse"]).args(ignored.then_some("--ignored")).output().unwrap();
        assert!(output.status.success(), "{} does not list its tests", self.name);
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter_map(|line| Some(line.strip_suffix(": test")?.into()))
            .collect()
    }
}

fn trial(name: String, tier: Tier, load: Load, mut command: Command) -> Option<Trial> {
    let is_chosen = options().selects(&name, tier);
    is_chosen.then(|| Trial::test(name.clone(), move || Ok(load.in_turn(&name, || judge(&mut command, true))?)))
}

/// The chosen ones. They are built only if a filter or the tier asks for them.
pub(crate) fn trials() -> Vec<Trial> {
    let is_asked_for = options().filters().any(|filter| filter.starts_with("rust:"));
    if !is_asked_for && !options().selects("", Tier::Check) {
        return Vec::new();
    }
    let mut trials = Vec::new();
    for artifact in artifacts().iter().filter(|artifact| artifact.is_test) {
        // Those need an RDMA device. The suites `adapter` and `cluster` run them where there is one.
        let ignored = artifact.list(true);
        for test in artifact.list(false).into_iter().filter(|test| !ignored.contains(test)) {
            let mut command = artifact.command();
            command.args(["--exact", "--nocapture", &test]);
            trials.extend(trial(format!("rust::{}::{test}", artifact.name), Tier::Check, Load::OneCore, command));
        }
    }
    let (mut examples, mut loom) = (whole_workspace(), cargo_test());
    examples.arg("--doc");
    let target = std::env::var_os("CARGO_TARGET_DIR").map_or("target".into(), PathBuf::from).join("loom");
    loom.args(["-p", "ferrule-transports", "--lib", "loom", "--target-dir"]).arg(target).env("RUSTFLAGS", "--cfg loom");
    trials.extend(trial("rust::examples_in_the_docs".into(), Tier::Test, Load::Whole, examples));
    trials.extend(trial("rust::loom::shared_memory".into(), Tier::Test, Load::Whole, loom));
    trials
}
