//! Two emulated machines with soft-RoCE, which `ci/soft-roce` boots. They see this machine's files, and change none.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::files::root;
use crate::suite::{Role, Verdict, tail};

/// Starts the line that has the verdicts.
const MARK: &str = "verdicts: ";

pub(crate) struct Guests {
    /// The kernel's modules to load, beyond those of soft-RoCE.
    pub(crate) modules: &'static str,
}

impl Guests {
    pub(crate) const CAN_RUN: bool = cfg!(target_arch = "x86_64");

    /// Boots them, and runs some tests on the first, in order.
    pub(crate) fn run<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<BTreeMap<String, Verdict>, String> {
        let mut command = Role::Guest.command(&[root().join("ci/soft-roce").to_string_lossy().into()]);
        command.args(names).envs([
            ("SOFT_ROCE_NODES", "2"),
            ("SOFT_ROCE_MEMORY", "1024"),
            ("SOFT_ROCE_MODULES", self.modules),
        ]);
        // On a busy machine the guests take many times longer.
        command.env("SOFT_ROCE_TIMEOUT", std::env::var("SOFT_ROCE_TIMEOUT").unwrap_or("1500".into()));
        let output = command.output().map_err(|error| error.to_string())?;
        let [printed, log] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let failures: Option<BTreeMap<_, Option<String>>> =
            printed.lines().find_map(|line| serde_json::from_str(line.strip_prefix(MARK)?).ok());
        let verdicts =
            failures.map(|all| all.into_iter().map(|(name, failure)| (name, failure.map_or(Ok(()), Err))).collect());
        verdicts.ok_or_else(|| format!("the guests gave no verdicts ({}):\n{}", output.status, tail(&log, 30)))
    }

    /// The guest's side of [`Guests::run`].
    pub(crate) fn serve<'a>(names: impl Iterator<Item = &'a String>) {
        let run = |name: &'a String| {
            let (start, verdict) = (Instant::now(), Role::Test.run(&[], name));
            eprintln!("{name}: {:.0?}", start.elapsed());
            (name, verdict.err())
        };
        println!("\n{MARK}{}", serde_json::to_string(&names.map(run).collect::<BTreeMap<_, _>>()).unwrap());
    }
}
