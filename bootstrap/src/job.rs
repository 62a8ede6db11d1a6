//! What a rank may ask of whoever started it.

use std::ffi::OsString;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;

use ferrule_observe::journal::Purpose;
use serde::{Deserialize, Serialize};

use crate::NodeMap;
use crate::report::News;

/// The result of a request to the launcher.
pub type Result<T> = std::result::Result<T, Error>;

/// Why the launcher did not do as asked, worded for the user.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The launcher cannot be reached or understood.
    #[error("{0}")]
    Broken(String),
    /// It understood, and said no.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Nothing is published as `service`.
    pub fn unpublished(service: &str) -> Self {
        Self::Refused(format!("no port is published as {service:?}"))
    }

    /// Something is published as `service` already.
    pub fn published(service: &str) -> Self {
        Self::Refused(format!("a port is already published as {service:?}"))
    }
}

/// One program of a job to be spawned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The executable.
    pub program: OsString,
    /// Its arguments, without its name.
    pub arguments: Vec<OsString>,
    /// How many ranks run it.
    pub ranks: u32,
    /// MPI's info keys, such as `wdir`, `host` and `path`.
    pub info: Vec<(String, String)>,
}

impl Command {
    /// This command with an absolute `wdir`, as the launcher does not know where its ranks have moved to.
    pub(crate) fn anchored(&self) -> Self {
        let mut command = self.clone();
        let asked = command.info.iter().position(|(key, _)| key == "wdir").map(|at| command.info.remove(at).1);
        if let Ok(directory) = std::path::absolute(asked.as_deref().unwrap_or(".")) {
            command.info.push(("wdir".into(), directory.to_string_lossy().into_owned()));
        }
        command
    }
}

/// What a launcher knows of its node, in the notation of `ferrule-hwloc-topo`.
#[derive(Clone)]
pub struct Hardware {
    /// The machine.
    pub machine: String,
    /// This rank's CPUs, if the machine is imaginary and so the kernel cannot tell.
    pub cpus: Option<String>,
}

/// The launcher's word that a process has ended, in a job that goes on without it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Departure {
    /// The [id](Job::id) of its job.
    pub job: u64,
    /// Its rank there.
    pub rank: u32,
    /// It has left in good order. Otherwise it has failed.
    pub has_finalized: bool,
}

/// Waits for each [`Departure`], and ends when the rank finalizes.
pub type Departures = Box<dyn Iterator<Item = Departure> + Send>;

/// Who can hear what goes wrong in a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    /// Ferrule's `mpiexec`, which puts the ranks' reports together.
    Mpiexec,
    /// Whoever reads the job's output, since the launcher is another.
    Reader,
    /// The process is no launcher's rank.
    Nobody,
}

/// This process's membership of a job.
pub trait Job: Send {
    /// A number that all ranks of the job agree on, and that no job it may meet has.
    fn id(&self) -> u64;

    /// This process's rank.
    fn rank(&self) -> u32;

    /// The job's ranks, and where they are.
    fn nodes(&self) -> NodeMap;

    /// Which of the launcher's programs this process runs, if it says.
    fn app_number(&mut self) -> Option<u32>;

    /// How many processes could usefully run, if the launcher says.
    fn universe_size(&mut self) -> Option<u32>;

    /// Publishes this rank's endpoint `address`, of any length, and waits until all ranks have. Called once.
    fn exchange(&mut self, address: &[u8]) -> Result<()>;

    /// The address that `rank` gave to [`Job::exchange`].
    fn address(&mut self, rank: u32) -> Result<Vec<u8>>;

    /// Starts a new job, whose ranks find `port` in [`Job::parent_port`]. Gives its id, if the launcher tells.
    fn spawn(&mut self, commands: &[Command], port: &str) -> Result<Option<u64>>;

    /// The port of the job that spawned this one.
    fn parent_port(&mut self) -> Result<Option<String>>;

    /// Publishes `port` under the name `service`.
    fn publish(&mut self, service: &str, port: &str) -> Result<()>;

    /// The port published as `service`.
    fn lookup(&mut self, service: &str) -> Result<String>;

    /// Withdraws the name `service`.
    fn unpublish(&mut self, service: &str) -> Result<()>;

    /// The node's hardware, if the launcher tells.
    fn hardware(&mut self, _with_adapters: bool) -> Option<Hardware> {
        None
    }

    /// Who is to hear of long waits, findings and crashes.
    fn listener(&self) -> Listener {
        Listener::Nobody
    }

    /// Tells [`Listener::Mpiexec`] some news. There is no answer.
    fn report(&mut self, _news: &News) {}

    /// Asks [`Listener::Mpiexec`] whether other ranks wait in vain for this one, which has reported that it is leaving.
    fn is_awaited(&mut self) -> bool {
        false
    }

    /// Whether another copy of the library in this process is the launcher's rank, and this one its guest.
    fn is_guest(&self) -> bool {
        false
    }

    /// The connection on which a signal handler can tell that of a crash.
    fn connection(&self) -> Option<Arc<OwnedFd>> {
        None
    }

    /// What the launcher wants a journal of this rank's calls for, if it wants one.
    fn journal_purpose(&self) -> Option<Purpose> {
        None
    }

    /// Has the launcher open the files of that journal, which this process has under these `descriptors`.
    fn show_journal(&mut self, _descriptors: [RawFd; 2]) -> Result<()> {
        Ok(())
    }

    /// Whether the job goes on when a rank dies, as with `mpiexec --with-ft`.
    fn outlives_ranks(&self) -> bool {
        false
    }

    /// Asks the launcher of such a job for all departures, past and future. From then on, another thread must keep
    /// reading them, since the launcher's answers come the same way.
    fn watch(&mut self) -> Result<Option<Departures>> {
        Ok(None)
    }

    /// Tells that launcher that a process cannot be reached. It answers with the departure of one of the two.
    fn accuse(&mut self, _job: u64, _rank: u32, _why: &str) {}

    /// Tells the launcher that this rank may now exit without harm.
    fn finalize(&mut self) -> Result<()>;

    /// Asks the launcher to end the whole job with `status`. The caller then exits.
    fn abort(&mut self, status: i32);
}

/// The job id that goes with a launcher's name for a job: its FNV-1a hash, which every build computes alike.
pub fn id_from_name(name: &[u8]) -> u64 {
    name.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The universe of a job that has been given no hosts: this machine's CPUs. It has room for one more process than are
/// `running`, since ranks may share CPUs, and programs that find no room refuse to spawn.
pub fn default_universe(running: u32) -> u32 {
    std::thread::available_parallelism().map_or(0, |cpus| cpus.get() as u32).max(running + 1)
}
