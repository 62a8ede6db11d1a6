//! What the head, the relays and the agents say to each other. All are the same build, so the format is private.
//!
//! A frame that goes down the tree is an [`Audience`] and an [`Order`], except that a relay's first is a [`Join`]. A
//! frame that goes up is a [`NodeId`] and an [`Event`].

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use ferrule_bootstrap::Departure;
use ferrule_bootstrap::pmi::mapping;
use ferrule_bootstrap::report::{Finding, Report};
use ferrule_hwloc_topo::Policy;
use ferrule_observe::journal::{Fix, Purpose, Summary};
use ferrule_observe::source::Frame;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Result;

/// Starts a relay's first line, which goes on with its version and its host. What comes before it is from a login
/// script, and events follow it in [`crate::packets`].
pub(crate) const GREETING: &str = "\0ferrule agent ";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) const GARBLED: &str = "it sent something that is not from mpiexec";

/// How long ranks have between a signal to `mpiexec` and SIGKILL, unless they handle SIGTERM.
pub(crate) const SIGNAL_GRACE: Duration = Duration::from_secs(1);

const MAX_FRAME: usize = 1 << 30;

pub(crate) fn greeting(host: &str) -> String {
    format!("{GREETING}{VERSION} on {host}\n")
}

/// The version and the host, from what follows [`GREETING`].
pub(crate) fn read_greeting(rest: &str) -> (&str, &str) {
    rest.split_once(" on ").unwrap_or((rest, ""))
}

/// A host with an agent. The head numbers them as its jobs first need them.
pub(crate) type NodeId = u32;

/// The nodes that an order is for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Audience(Vec<Range<NodeId>>);

impl Audience {
    pub(crate) fn everyone() -> Self {
        Self(Vec::from_iter(Some(0..NodeId::MAX)))
    }

    pub(crate) fn of(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_unstable();
        Self(nodes.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect())
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<NodeId>> {
        self.0.iter().cloned()
    }

    pub(crate) fn includes(&self, node: NodeId) -> bool {
        self.0.iter().any(|range| range.contains(&node))
    }
}

/// Tells the relays at the end of a link who they are.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Join {
    /// The one host of a login, or all hosts of a Slurm step, each of which gets all that is sent on the link.
    pub(crate) hosts: Vec<(NodeId, String)>,
    pub(crate) liveness: Liveness,
    /// Whether the parent sends [`Order::Alive`].
    pub(crate) expects_pulse: bool,
}

impl Join {
    /// The index in `hosts` of the relay that calls its host this. A login's host may call itself anything.
    pub(crate) fn place_of(&self, host: &str) -> Option<usize> {
        self.hosts.iter().position(|(_, name)| self.hosts.len() == 1 || name.eq_ignore_ascii_case(host))
    }
}

/// How a link is known to work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Liveness {
    /// The period of [`Event::Alive`] and [`Order::Alive`].
    pub(crate) pulse: Duration,
    /// The longest silence.
    pub(crate) timeout: Duration,
}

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

/// From the head to agents, unless it says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// From a relay to the relays below it, and no further.
    Alive,
    /// To a relay: start that of another node with this command.
    Reach {
        node: NodeId,
        host: String,
        login: Vec<String>,
    },
    Start(Box<Launch>),
    /// Kill the ranks of a spawned job that could not start whole.
    Cancel {
        job: u32,
    },
    /// Answer with [`Event::Present`].
    RollCall,
    /// Kill a rank that others cannot reach.
    Kill(RankId),
    /// Tell the ranks that watch, now and later, that these have ended.
    Announce(Vec<Departure>),
    /// Some of what the job's ranks have put before the barrier that is about to end.
    Store {
        job: u32,
        pairs: Pairs,
    },
    /// Every rank of the job has reached the barrier.
    Release {
        job: u32,
    },
    /// The answer to an [`Event::Request`]: a port or a job's id if one was asked for, or why not.
    Answer {
        to: RankId,
        answer: Result<Option<String>>,
    },
    /// More of the standard input, or its end if empty.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Answer with [`Event::Confirmed`], after any news of the ranks.
    Confirm(u32),
    /// Tell a rank that is leaving, when it asks, that others wait for it in vain.
    Awaited(RankId),
    /// Answer with [`Event::Sampled`].
    Sample(u32),
    /// Have each debugger stop its rank.
    Interrupt,
    /// Pass a signal on to the ranks.
    Signal(i32),
    /// Send SIGUSR1 to the processes that handle it, and answer with [`Event::Offered`].
    OfferUsr1(u32),
    /// Like an `End` with SIGTERM, but ranks that handle that have the job's grace.
    Terminate,
    /// Wait for the remaining processes; after `delay` send them `signal`, and after `grace` more, SIGKILL. Then exit.
    End {
        delay: Duration,
        signal: i32,
        grace: Duration,
    },
}

/// A job, as all its nodes get it.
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
    pub(crate) readers: Readers,
    /// Its one reader is on the head's node, and is given the head's input itself.
    pub(crate) inherits_input: bool,
    /// Its readers run under gdb.
    pub(crate) is_debugged: bool,
    /// What its ranks keep a journal for, if for anything.
    pub(crate) journal: Purpose,
    /// How long ranks that handle SIGTERM have after it.
    pub(crate) grace: Duration,
    /// It goes on when a rank dies.
    pub(crate) outlives_ranks: bool,
    /// Empty if the only rank is the process that started `mpiexec`.
    pub(crate) programs: Vec<Program>,
    /// The nodes that the mapping numbers.
    pub(crate) nodes: Vec<NodeId>,
}

/// What a job with this [`Launch::name`] is called in one `run` of its ranks. Its id is a hash of that.
pub(crate) fn job_name(name: u64, run: u32) -> String {
    format!("{name:x}-{run}")
}

impl Launch {
    /// Each rank on a `node`, with the index of its program.
    pub(crate) fn share(&self, node: NodeId) -> Vec<(u32, u32)> {
        let hosts = mapping::parse(&self.mapping, self.size as usize).expect("the head has written it");
        let ranks = (0..).zip(hosts).filter(|&(_, host)| self.nodes[host as usize] == node);
        let program = |rank| self.programs.partition_point(|program| program.ranks.end <= rank) as u32;
        ranks.map(|(rank, _)| (rank, program(rank))).collect()
    }
}

/// The options that place ranks within a node, as they were typed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub(crate) map_by: Option<String>,
    /// What other options add to `map_by`.
    pub(crate) map_modifiers: Vec<String>,
    pub(crate) bind_to: Option<String>,
    pub(crate) rank_by: Option<String>,
    /// Each rank's cores, if a rank file gives them.
    pub(crate) cores: Vec<String>,
    pub(crate) report: bool,
}

impl Placement {
    pub(crate) fn policy(&self) -> Result<Policy> {
        let map_by = [&[self.map_by.clone().unwrap_or_default()], &self.map_modifiers[..]].concat().join(":");
        Policy::new(Some(&map_by), self.bind_to.as_deref())?.ranked_by(self.rank_by.as_deref())
    }
}

/// The ranks that read the standard input of `mpiexec`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Readers {
    All,
    Listed(Vec<RangeInclusive<u32>>),
}

impl Default for Readers {
    fn default() -> Self {
        Self::Listed(Vec::from_iter([0..=0]))
    }
}

impl Readers {
    pub(crate) const NONE: Self = Self::Listed(Vec::new());

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
        };
        match &*text.to_ascii_lowercase() {
            "all" => Ok(Self::All),
            "none" => Ok(Self::NONE),
            list => list
                .split(',')
                .map(range)
                .collect::<Option<_>>()
                .map(Self::Listed)
                .ok_or_else(|| "give all, none or ranks such as 0,2-5".into()),
        }
    }

    pub(crate) fn include(&self, rank: u32) -> bool {
        if let Self::Listed(ranges) = self { ranges.iter().any(|range| range.contains(&rank)) } else { true }
    }

    pub(crate) fn is_one(&self) -> bool {
        matches!(self, Self::Listed(ranges) if matches!(&ranges[..], [only] if only.start() == only.end()))
    }

    /// The highest that is listed.
    pub(crate) fn last(&self) -> Option<u32> {
        if let Self::Listed(ranges) = self { ranges.iter().map(|range| *range.end()).max() } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Program {
    pub(crate) ranks: Range<u32>,
    /// The executable, then its arguments.
    pub(crate) words: Vec<OsString>,
    pub(crate) directory: OsString,
    /// Where to look for the executable, in order. A name with a slash is looked for only in `origins`.
    pub(crate) path: Vec<OsString>,
    pub(crate) origins: Vec<OsString>,
    pub(crate) environment: BTreeMap<OsString, OsString>,
}

/// From an agent to the head, unless it says otherwise.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Event {
    /// From an agent or a relay to its parent, and no further.
    Alive,
    /// From the node's parent: its relay has greeted, and takes orders.
    Joined,
    /// From the node's parent, or its relay: nothing more will come from the node, for this reason.
    Lost(String),
    /// From the node's parent: a line from ssh, srun or a login script.
    Remark(String),
    Started {
        job: u32,
        outcome: std::result::Result<(), NotStarted>,
    },
    Output {
        from: RankId,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// What a rank has long been waiting for, or `None` once it no longer is.
    Blocked {
        rank: RankId,
        report: Option<Report>,
    },
    Confirmed(u32),
    Found(Finding),
    /// Where the node's ranks are. Each stack comes once, with the ranks and the processes that have it.
    Sampled {
        round: u32,
        stacks: Vec<(Stack, Vec<(RankId, i32)>)>,
    },
    /// A rank is about to die of this signal.
    Crashed {
        rank: RankId,
        signal: i32,
        address: Option<u64>,
        stack: Stack,
    },
    /// The first job's ranks on the node have all joined it: by executable, each with its process.
    Processes(BTreeMap<OsString, Vec<(u32, i32)>>),
    /// A rank's journal, once all the node's ranks have ended.
    Journal(Box<Record>),
    /// Some of the events of the node's last journal.
    Events(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Where a rank runs, for `--report-bindings`.
    Bound {
        rank: RankId,
        affinity: String,
    },
    /// The first rank has loaded this library, which is not Ferrule's.
    OtherMpi {
        library: String,
    },
    /// The last [`Order::Input`] is written.
    InputTaken {
        has_readers: bool,
    },
    Offered {
        round: u32,
        is_handled: bool,
    },
    /// Ranks that handle SIGTERM are still running, and have this much more time.
    Reprieved(Duration),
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
    /// In a job that outlives its ranks, one has ended its start-up, and has asked for the others' departures.
    Watching(RankId),
    /// Such a rank has finalized.
    Finalized(RankId),
    Present,
    /// It cannot reach a rank of the job with this id.
    Accused {
        by: RankId,
        job: u64,
        rank: u32,
        why: String,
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
    /// The last word of an agent or a relay to its parent.
    Left,
}

/// Where a thread is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stack {
    /// Its frames in machine code and in Python, innermost first.
    Read { machine: Vec<Frame>, python: Vec<Frame> },
    /// That cannot be told, for this reason.
    Hidden(String),
}

/// What a rank has recorded, with what its agent knows.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) rank: RankId,
    pub(crate) summary: Summary,
    /// When the rank finalized or ended, and when this was sent, by the node's clock.
    pub(crate) end: u64,
    pub(crate) sent: u64,
    /// The node's first fix of that clock, and its last.
    pub(crate) fixes: [Fix; 2],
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Exit {
    Status(u8),
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "killed by {signal}"),
                Err(_) => write!(f, "killed by signal {number}"),
            },
        }
    }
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

/// A frame is its length and a value.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).expect("the types here are plain data");
    let length = frame.len() as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Takes the first frame off `bytes` and gives its length, or `None` if it is not all there yet.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<(T, usize)>> {
    let garbled = || GARBLED.to_owned();
    let Some(&header) = bytes.first_chunk() else { return Ok(None) };
    let length =
        Some(u32::from_le_bytes(header) as usize).filter(|n| (5..MAX_FRAME).contains(n)).ok_or_else(garbled)?;
    let Some(frame) = bytes.get(4..length) else { return Ok(None) };
    Ok(Some((postcard::from_bytes(frame).map_err(|_| garbled())?, length)))
}
