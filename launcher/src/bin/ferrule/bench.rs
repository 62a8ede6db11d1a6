//! `ferrule bench`: runs a job of two ranks on each transport, and reports what they measure.

use std::ffi::OsString;
use std::process::{Command, ExitCode, Stdio};

use clap::ValueEnum;
use ferrule_core::TransportKind;
use serde::Serialize;

use crate::measure::{Outcome, Row, Subject};
use crate::{Result, print, settings};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Have the messages in GPU memory, and compare them with the GPU's own copies
    #[arg(long)]
    device: bool,
    /// Options for mpiexec, such as `-host a,b` or `--bind-to core`
    #[arg(value_name = "MPIEXEC-OPTION", allow_hyphen_values = true, trailing_var_arg = true)]
    launch: Vec<OsString>,
}

#[derive(Serialize)]
struct Report {
    transport: &'static str,
    #[serde(flatten)]
    outcome: Outcome,
}

pub(crate) fn run(mut arguments: Arguments) -> Result<ExitCode> {
    let mut has_flag = |flag: &str| arguments.launch.extract_if(.., |word| word == flag).count() > 0;
    let (json, device) = (has_flag("--json") || arguments.json, has_flag("--device") || arguments.device);
    let mut reports = Vec::new();
    for job in jobs(&settings()?.transports, device) {
        reports.push(Report { transport: job.name, outcome: job.launch(&arguments.launch)? });
    }
    print(&if json {
        serde_json::to_string_pretty(&reports).expect("it is plain data") + "\n"
    } else {
        table(&reports)
    })?;
    let measured = reports.iter().any(|report| matches!(report.outcome, Outcome::Results(_)));
    if measured { Ok(ExitCode::SUCCESS) } else { Err("no transport could be measured".into()) }
}

/// What gives one group of rows.
struct Job {
    name: &'static str,
    subject: Subject,
    ranks: &'static str,
    settings: Vec<[&'static str; 2]>,
}

fn jobs(transports: &[TransportKind], device: bool) -> Vec<Job> {
    let subject = if device { Subject::Device } else { Subject::Host };
    let on = |kind: &TransportKind| Job {
        name: kind.name(),
        subject,
        ranks: "2",
        settings: vec![["FERRULE_TRANSPORTS", kind.name()]],
    };
    let mut jobs: Vec<_> = transports.iter().map(on).collect();
    if device {
        let settings = vec![["FERRULE_TRANSPORTS", "shm"], ["FERRULE_GPU_IPC", "0"]];
        jobs.extend(transports.contains(&TransportKind::Shm).then_some(Job {
            name: "shm-staged",
            subject,
            ranks: "2",
            settings,
        }));
        let copies = [("gpu-copy", Subject::DeviceCopy), ("host-copy", Subject::PinnedCopy)];
        jobs.extend(copies.map(|(name, subject)| Job { name, subject, ranks: "1", settings: Vec::new() }));
    }
    jobs
}

impl Job {
    fn launch(&self, options: &[OsString]) -> Result<Outcome> {
        let own =
            std::env::current_exe().map_err(|error| format!("cannot tell where ferrule is installed: {error}"))?;
        let mut mpiexec = Command::new(own.with_file_name("mpiexec"));
        mpiexec.args(["-ppn", "1"]).args(options).args(["-n", self.ranks]);
        mpiexec.args(self.settings.iter().flat_map(|&[name, value]| ["-env", name, value]));
        let subject = self.subject.to_possible_value().expect("none is hidden");
        let job = mpiexec.arg(own).args(["measure", subject.get_name()]).stdin(Stdio::null()).output();
        let job = job.map_err(|error| format!("cannot run {}: {error}", mpiexec.get_program().display()))?;
        let complaints = String::from_utf8_lossy(&job.stderr);
        match job.stdout.split(|&byte| byte == b'\n').find_map(|line| serde_json::from_slice(line).ok()) {
            Some(unavailable @ Outcome::Unavailable(_)) => Ok(unavailable),
            Some(results) if job.status.success() => {
                eprint!("{complaints}");
                Ok(results)
            }
            _ => Err(format!("the job on {} failed:\n{}", self.name, complaints.trim_end())),
        }
    }
}

fn table(reports: &[Report]) -> String {
    let mut table = format!(
        "{:<10}{:>10}{:>15}{:>18}{:>14}\n",
        "transport", "bytes", "latency (us)", "bandwidth (MB/s)", "messages/s"
    );
    let mut notes = String::new();
    for Report { transport, outcome } in reports {
        match outcome {
            Outcome::Results(rows) => table.extend(rows.iter().map(|row| {
                let Row { bytes, latency_us, bandwidth_mb_per_s, messages_per_s } = row;
                format!(
                    "{transport:<10}{bytes:>10}{latency_us:>15.2}{bandwidth_mb_per_s:>18.1}{messages_per_s:>14.0}\n"
                )
            })),
            Outcome::Unavailable(reason) => notes += &format!("\nNot measured: {transport}: {reason}"),
        }
    }
    table + &notes + if notes.is_empty() { "" } else { "\n" }
}
