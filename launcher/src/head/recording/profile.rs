//! The profile, as its JSON has it and its page shows it. `docs/profiling.md` describes each member.

use std::collections::BTreeMap;

use serde::Serialize;

use super::causes::{self, Cause};
use super::tallies::{Tallies, Wait, seconds};
use super::{Label, Ranks};

/// The most waits that are listed one by one.
const MAX_WAITS: usize = 1000;

#[derive(Serialize)]
pub(super) struct Profile {
    version: u32,
    pub(super) command: String,
    /// Why the job ended, unless it has succeeded.
    pub(super) ending: Option<String>,
    pub(super) seconds: f64,
    pub(super) causes: Vec<Cause>,
    /// By number. A rank that has recorded nothing has no host.
    pub(super) ranks: Vec<Rank>,
    pub(super) sites: Vec<Site>,
    pub(super) waits: Vec<Wait>,
    pub(super) ranks_per_cell: usize,
    /// Cells of the waiting rank and of the awaited one, with seconds.
    pub(super) waiting: Vec<(usize, usize, f64)>,
    /// Cells of the sender and of the receiver, with bytes and messages.
    pub(super) traffic: Vec<(usize, usize, u64, u64)>,
    pub(super) sizes: Vec<Size>,
}

#[derive(Serialize)]
pub(super) struct Rank {
    pub(super) job: u32,
    pub(super) rank: u32,
    pub(super) host: Option<String>,
    pub(super) seconds: f64,
    pub(super) in_mpi: f64,
}

#[derive(Serialize)]
pub(super) struct Site {
    #[serde(flatten)]
    pub(super) label: Label,
    pub(super) communicator: Option<String>,
    pub(super) count: u64,
    pub(super) unfinished: u64,
    pub(super) bytes: u64,
    pub(super) seconds: f64,
    /// Among the ranks that have made the call.
    pub(super) least: Extreme,
    pub(super) most: Extreme,
}

#[derive(Default, Serialize)]
pub(super) struct Extreme {
    pub(super) rank: usize,
    pub(super) seconds: f64,
}

/// The messages of at least `from` bytes and fewer than `below`.
#[derive(Serialize)]
pub(super) struct Size {
    pub(super) from: u64,
    pub(super) below: u64,
    pub(super) messages: u64,
    pub(super) bytes: u64,
}

impl Profile {
    pub(super) fn new(command: String, ending: Option<String>, ranks: &Ranks, tallies: Tallies) -> Self {
        let (mut waits, mut waiting, each) = (tallies.waits(), BTreeMap::new(), tallies.ranks_per_cell);
        let causes = causes::find(ranks, &tallies, &waits);
        waits
            .iter()
            .for_each(|wait| *waiting.entry((wait.rank / each, wait.peer / each)).or_insert(0.0) += wait.seconds);
        waits.truncate(MAX_WAITS);
        let rank = |number| {
            let (id, run) = (ranks.id(number), tallies.runs.get(&number));
            let [seconds, in_mpi] = run.map_or([0.0; 2], |run| [run.seconds, run.in_mpi]);
            Rank { job: id.job, rank: id.rank, host: run.map(|run| run.host.clone()), seconds, in_mpi }
        };
        let ranks: Vec<_> = (0..ranks.count()).map(rank).collect();
        let mut sites = Vec::from_iter(tallies.sites.into_iter().map(|(label, calls)| {
            let (total, times) =
                (calls.total(), || calls.by_rank.iter().map(|(&rank, tally)| (tally.nanoseconds, rank)));
            let extreme = |(time, rank)| Extreme { rank, seconds: seconds(time) };
            let [least, most] = [times().min(), times().max()].map(|it| it.map(extreme).unwrap_or_default());
            let (communicator, unfinished) = (calls.communicator.clone(), calls.unfinished.count);
            Site {
                label,
                communicator,
                count: total.count,
                unfinished,
                bytes: total.bytes,
                seconds: seconds(total.nanoseconds),
                least,
                most,
            }
        }));
        sites.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let size = |(bits, [messages, bytes]): (u32, [u64; 2])| Size {
            from: 1 << bits >> 1,
            below: 1 << bits,
            messages,
            bytes,
        };
        Self {
            version: 1,
            command,
            ending,
            seconds: ranks.iter().map(|rank| rank.seconds).fold(0.0, f64::max),
            causes,
            ranks,
            sites,
            waits,
            ranks_per_cell: each,
            waiting: waiting.into_iter().map(|((rank, peer), seconds)| (rank, peer, seconds)).collect(),
            traffic: tallies
                .traffic
                .into_iter()
                .map(|((from, to), [messages, bytes])| (from, to, bytes, messages))
                .collect(),
            sizes: tallies.sizes.into_iter().map(size).collect(),
        }
    }
}
