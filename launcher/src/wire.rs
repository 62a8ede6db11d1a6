//! What the head and its agents say to each other. Both are the same build, so the format is private.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use ferrule_bootstrap::report::Report;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Starts an agent's first line, which ends with its version. What comes before it is from a login script, and
/// events follow it in [`crate::packets`].
pub(crate) const GREETING: &str = "\0ferrule agent ";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

const MAX_FRAME: usize = 1 << 30;

/// A rank of one of the jobs that an `mpiexec` runs: job 0, or one spawned later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct RankId {
    pub(crate) job: u32,
    pub(crate) rank: u32,
}

impl fmt::Display for RankId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.job {
            0 => write!(f, "rank {}", self.rank),
            job => write!(f, "rank {} of spawned job {job}", self.rank),
        }
    }
}

/// Keys and values of a job's PMI store.
pub(crate) type Pairs = Vec<(String, String)>;

/// From the head to an agent.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Send [`Event::Alive`] this often.
    Pulse(Duration),
    Start(Box<Launch>),
    /// Kill the ranks of a spawned job that could not start whole.
    Cancel {
        job: u32,
    },
    /// Every rank of the job has reached the barrier, having put these.
    Release {
        job: u32,
        pairs: Pairs,
    },
    /// The answer to an [`Event::Request`]: a port if one was asked for, or why not.
    Answer {
        to: RankId,
        answer: Result<Option<String>>,
    },
    /// More of rank 0's input, or its end if empty.
    Input(Vec<u8>),
    /// Answer with [`Event::Confirmed`], after any news of the ranks.
    Confirm(u32),
    /// Pass a signal on to the ranks.
    Signal(i32),
    /// Wait for the remaining processes; after `delay` send them `signal`, and after `grace` more, SIGKILL. Then exit.
    End {
        delay: Duration,
        signal: i32,
        grace: Duration,
    },
}

/// One node's part of a job.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) job: u32,
    /// Tells this job from every other.
    pub(crate) name: u64,
    pub(crate) size: u32,
    pub(crate) mapping: String,
    pub(crate) universe: Option<u32>,
    pub(crate) pairs: Pairs,
    pub(crate) placement: Placement,
    /// Empty if the only rank is the process that started `mpiexec`.
    pub(crate) programs: Vec<Program>,
    /// Each rank on this node, with the index of its program.
    pub(crate) ranks: Vec<(u32, u32)>,
}

/// The options that place ranks within a node, as they were typed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub(crate) map_by: Option<String>,
    pub(crate) bind_to: Option<String>,
    pub(crate) report: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Program {
    /// The executable, then its arguments.
    pub(crate) words: Vec<OsString>,
    pub(crate) directory: OsString,
    /// Where to look for the executable, in order. A name with a slash is looked for only in `origins`.
    pub(crate) path: Vec<OsString>,
    pub(crate) origins: Vec<OsString>,
    pub(crate) environment: BTreeMap<OsString, OsString>,
}

/// From an agent to the head.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Event {
    Alive,
    Started {
        job: u32,
        outcome: std::result::Result<(), NotStarted>,
    },
    Output {
        from: RankId,
        stream: Stream,
        bytes: Vec<u8>,
    },
    /// What a rank has long been waiting for, or `None` once it no longer is.
    Blocked {
        rank: RankId,
        report: Option<Report>,
    },
    Confirmed(u32),
    /// Where a rank runs, for `--report-bindings`.
    Bound {
        rank: RankId,
        affinity: String,
    },
    /// The last [`Order::Input`] is written.
    InputTaken,
    /// The first of the node's ranks has reached a barrier.
    Waiting {
        job: u32,
    },
    /// All of them have, having put these.
    Arrived {
        job: u32,
        pairs: Pairs,
    },
    Request {
        from: RankId,
        request: Request,
    },
    Failed {
        rank: RankId,
        fault: Fault,
    },
    Exited {
        rank: RankId,
        exit: Exit,
        phase: Phase,
    },
    /// The agent's last word.
    Left,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NotStarted {
    pub(crate) reason: String,
    /// As a shell would give: 127 for a missing program, 126 otherwise.
    pub(crate) status: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

/// What only the head can do for a rank.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    Spawn { commands: Vec<Command>, pairs: Pairs },
    Publish { service: String, port: String },
    Lookup { service: String },
    Unpublish { service: String },
}

/// One program of a job to be spawned.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Command {
    pub(crate) words: Vec<OsString>,
    pub(crate) ranks: u32,
    pub(crate) info: Pairs,
}

/// A failure of a rank whose process has not exited.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fault {
    Aborted(i32),
    /// The MPI program behind a wrapper ended without finalizing.
    Vanished,
    /// It sent what is not PMI-1.
    Garbled(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Status(u8),
    Signal(i32),
}

/// How far a rank has come with MPI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Started,
    Initialized,
    Finalized,
    Aborted,
}

/// A length, the value, and a newline, without which srun would hold the frame back.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).expect("the types here are plain data");
    frame.push(b'\n');
    let length = frame.len() as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Takes the first frame off `bytes` and gives its length, or `None` if it is not all there yet.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<(T, usize)>> {
    let garbled = || "it sent something that is not from mpiexec".to_owned();
    let Some(&header) = bytes.first_chunk() else { return Ok(None) };
    let length =
        Some(u32::from_le_bytes(header) as usize).filter(|n| (5..MAX_FRAME).contains(n)).ok_or_else(garbled)?;
    let Some(frame) = bytes.get(4..length) else { return Ok(None) };
    Ok(Some((postcard::from_bytes(frame).map_err(|_| garbled())?, length)))
}
