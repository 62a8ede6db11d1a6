//! Ferrule's `mpiexec`.
//!
//! The *head* is the process that the user starts. It decides where ranks go, prints their output and judges how the
//! job ended. On each node an *agent* starts the ranks, serves them PMI-1 and ends them. The head forks the agent of
//! its own node, so that a process is left to clean up even when the head is killed. On any other node, ssh or a
//! scheduler starts a *relay*, which forks the agent there and may log in to further nodes. The links of this tree are
//! the standard input and output of that command, so except under PBS nothing listens on a port. Each of the three is
//! one thread around `poll`.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.

mod agent;
mod channel;
mod head;
mod hosts;
mod open_files;
mod options;
mod packets;
mod processes;
mod relay;
mod tree;
mod wire;

use std::ffi::{OsStr, OsString};
use std::io::Write;

use nix::sys::signal::Signal;
use options::Invocation;

/// The status for a command line that cannot be obeyed.
const USAGE_STATUS: u8 = 2;

/// The signals that the head acts on for the whole job.
const HANDLED_SIGNALS: [Signal; 8] = {
    use Signal::*;
    [SIGINT, SIGTERM, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT]
};

/// A failure, worded for the user.
type Result<T> = std::result::Result<T, String>;

/// Does what `mpiexec` does with `arguments`, and gives its exit status.
///
/// This takes the process over: it blocks signals and forks, so no other thread may be at work.
pub fn mpiexec(arguments: Vec<OsString>) -> u8 {
    mpiexec_with(arguments, drop)
}

/// Whether a process that has this first `argument` has been started by `mpiexec`, to be its part on another host.
pub fn is_agent(argument: &OsStr) -> bool {
    argument.as_encoded_bytes().starts_with(options::AGENT.as_bytes())
}

/// The process of a rank.
#[derive(Clone, Default)]
pub struct RankProcess {
    /// The name of its host.
    pub host: String,
    /// The path of its program.
    pub executable: OsString,
    /// Its id on that host.
    pub id: i32,
}

/// Like [`mpiexec`]. Once all ranks are in `MPI_Init`, and before any leaves it, `on_start` is given their processes.
pub fn mpiexec_with(arguments: Vec<OsString>, on_start: fn(Vec<RankProcess>)) -> u8 {
    let print = |text: &str| std::io::stdout().write_all(text.as_bytes()).is_err().into();
    let outcome = Invocation::parse(arguments).and_then(|invocation| match invocation {
        Invocation::Help => Ok(print(include_str!("help.txt"))),
        Invocation::Version => Ok(print(concat!("mpiexec (Ferrule) ", env!("CARGO_PKG_VERSION"), "\n"))),
        Invocation::Agent => Ok(relay::serve()),
        Invocation::AwaitCall(command) => tree::callback::await_call(&command).map(|()| 0),
        Invocation::CallingAgent(arguments) => tree::callback::call(&arguments).map(|()| relay::serve()),
        Invocation::Run(options) => head::run(*options, on_start),
    });
    outcome.unwrap_or_else(|message| {
        eprintln!("mpiexec: {message}");
        USAGE_STATUS
    })
}
