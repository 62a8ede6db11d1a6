//! How a relay is started on another host.

use std::env;
use std::path::{Path, PathBuf};

use super::callback;
use crate::hosts::Scheduler;
use crate::options::AGENT;

const SSH: [&str; 3] = ["ssh", "-x", "-T"];

/// A relay has no terminal to ask at, and should soon leave a host behind a firewall to the head.
const RELAY_SSH_OPTIONS: [&str; 2] = ["-oBatchMode=yes", "-oConnectTimeout=10"];

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Login {
    Ssh,
    /// A command that takes a host and a line for its shell, and carries standard input and output.
    Shell(Vec<String>),
    /// A command that takes a host and the words of a task, which has to [call back](super::callback).
    Task(Vec<String>),
    /// One step of Slurm starts the relays of many hosts.
    Step,
    /// Every host is this machine.
    Fork,
}

impl Login {
    /// By the scheduler's own command, under which it accounts for the ranks and cleans up after them. Where that is
    /// not installed, sites let a job's hosts log in to each other.
    pub(crate) fn of(scheduler: Scheduler) -> Self {
        let under = |root: &str, below: &str| env::var_os(root).map(|root| Path::new(&root).join(below));
        let own = match scheduler {
            Scheduler::Slurm => Some(Self::Step),
            // Torque has only the second.
            Scheduler::Pbs => {
                find(&["pbs_tmrsh"], under("PBS_EXEC", "bin")).or_else(|| find(&["pbsdsh", "-h"], None)).map(Self::Task)
            }
            Scheduler::Lsf => find(&["blaunch"], under("LSF_BINDIR", "")).map(Self::Shell),
            Scheduler::Sge => {
                let binaries = format!("bin/{}", env::var("ARC").unwrap_or_default());
                find(&["qrsh", "-inherit"], under("SGE_ROOT", &binaries)).map(Self::Shell)
            }
        };
        own.unwrap_or(Self::Ssh)
    }

    /// The command that starts the `mpiexec` at this path as the relay of a `host`. Nothing of the job is on it, so no
    /// shell sees any of that.
    pub(crate) fn command(&self, host: &str, mpiexec: &str, is_run_by_relay: bool) -> Vec<String> {
        fn words(words: &[String]) -> Vec<&str> {
            words.iter().map(String::as_str).collect()
        }
        let quoted = shlex::try_quote(mpiexec).expect("a path has no null byte");
        let for_shell = [host, &quoted, AGENT];
        let command = match self {
            Self::Ssh if is_run_by_relay => [&SSH[..], &RELAY_SSH_OPTIONS, &for_shell].concat(),
            Self::Ssh => [SSH, for_shell].concat(),
            Self::Shell(command) => [&words(command)[..], &for_shell].concat(),
            Self::Task(command) => [&[mpiexec, callback::AWAIT][..], &words(command), &[host, mpiexec]].concat(),
            Self::Step | Self::Fork => vec![mpiexec, AGENT],
        };
        command.into_iter().map(String::from).collect()
    }
}

/// A `command` with the whole path of its program, if that is in `PATH` or at the scheduler's `home`.
fn find(command: &[&str], home: Option<PathBuf>) -> Option<Vec<String>> {
    let path = env::var_os("PATH").unwrap_or_default();
    let program = env::split_paths(&path).chain(home).map(|at| at.join(command[0])).find(|file| file.is_file())?;
    let program = std::path::absolute(program).ok()?.into_os_string().into_string().ok()?;
    Some([program].into_iter().chain(command[1..].iter().map(|&word| word.into())).collect())
}
