//! The `ferrule` command. See `ferrule --help`.

mod bench;
mod copies;
mod exec;
mod info;
mod measure;
mod topo;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use ferrule_core::Settings;

/// A failure, worded for the user.
type Result<T> = std::result::Result<T, String>;

/// Look at, measure and use Ferrule, an MPI 5.0 library.
#[derive(Parser)]
#[command(name = "ferrule", version)]
enum Command {
    /// Show the version, the transports found, and the settings
    Info {
        /// List the MPI procedures that are not implemented. There are none
        #[arg(long)]
        missing: bool,
    },
    /// Show the machine as a tree, where ranks would go, and the paths between them
    #[command(after_help = "Example: ferrule topo -n 4 --bind-to core")]
    Topo(topo::Arguments),
    /// Measure latency, bandwidth and message rate between two ranks on each transport
    #[command(after_help = "Example: ferrule bench -host node0,node1")]
    Bench(bench::Arguments),
    /// One rank of `bench`
    #[command(hide = true)]
    Measure {
        #[arg(default_value = "host")]
        subject: measure::Subject,
    },
    /// Run a program built for Open MPI, MPICH, MVAPICH or Intel MPI on Ferrule
    #[command(after_help = "Example: mpiexec -n 4 ferrule exec lmp -in melt.in")]
    Exec {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Info { missing: true } => Ok(ExitCode::SUCCESS),
        Command::Info { missing: false } => info::describe(),
        Command::Topo(arguments) => topo::run(&arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Measure { subject } => measure::run(subject),
        Command::Exec { command } => exec::run(&command),
    };
    outcome.unwrap_or_else(|message| {
        eprintln!("ferrule: {message}");
        ExitCode::FAILURE
    })
}

/// The installation that this program is part of.
fn prefix() -> Result<PathBuf> {
    let own = std::env::current_exe().map_err(|error| format!("cannot tell where ferrule is installed: {error}"))?;
    let prefix = own.ancestors().nth(2).filter(|prefix| prefix.join("lib/libmpi.so.12").exists());
    prefix.map(Into::into).ok_or_else(|| {
        format!("{} has no C libraries beside it. `make install` installs them; `cargo install` cannot.", own.display())
    })
}

fn settings() -> Result<Settings> {
    let (settings, warnings) = Settings::from_environment().map_err(|error| error.to_string())?;
    warnings.iter().for_each(|warning| eprintln!("ferrule: {warning}"));
    Ok(settings)
}

/// Prints a report. A reader that has had enough, such as `head`, is no error.
fn print(report: &str) -> Result<ExitCode> {
    match std::io::Write::write_all(&mut std::io::stdout(), report.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(format!("cannot print: {error}")),
        _ => Ok(ExitCode::SUCCESS),
    }
}
