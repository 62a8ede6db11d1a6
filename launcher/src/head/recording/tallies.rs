//! The sums of all ranks' journals, and from those who has waited for whom.

use std::collections::BTreeMap;

use ferrule_observe::journal::{Subject, Tally};

use super::{Label, Ranks};
use crate::wire::Record;

/// The most rows and columns of a heat map. In a larger job, a cell stands for several ranks each way.
const CELLS: usize = 256;

/// What a message may take, in seconds, before it counts as waited for: a slow network's latency, and a slow copy.
const LATENCY: f64 = 5e-6;
const SECONDS_PER_BYTE: f64 = 1e-9;

/// Something for each rank that has any, by the rank's number.
pub(super) type ByRank<T> = BTreeMap<usize, T>;

pub(super) struct Tallies {
    pub(super) runs: ByRank<Run>,
    pub(super) sites: BTreeMap<Label, Calls>,
    /// The calls of each collective, by job, communicator and name, and then by site.
    collectives: BTreeMap<(u32, u64, String), BTreeMap<Label, ByRank<Tally>>>,
    /// Those for messages.
    waits: Vec<Wait>,
    pub(super) ranks_per_cell: usize,
    /// Messages and bytes, by the cells of sender and receiver.
    pub(super) traffic: BTreeMap<(usize, usize), [u64; 2]>,
    /// The same by the number of bits in a message's length.
    pub(super) sizes: BTreeMap<u32, [u64; 2]>,
}

/// One rank's time from `MPI_Init` to its end.
#[derive(Default)]
pub(super) struct Run {
    pub(super) host: String,
    pub(super) seconds: f64,
    pub(super) in_mpi: f64,
}

impl Run {
    pub(super) fn outside(&self) -> f64 {
        (self.seconds - self.in_mpi).max(0.0)
    }
}

/// The calls at one site.
#[derive(Default)]
pub(super) struct Calls {
    pub(super) by_rank: ByRank<Tally>,
    /// The parts of that which were tests in vain, and calls that never returned.
    pub(super) polls: Tally,
    pub(super) unfinished: Tally,
    /// For collectives, the first name among their communicators.
    pub(super) communicator: Option<String>,
}

impl Calls {
    pub(super) fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.by_rank.values().for_each(|&tally| total += tally);
        total
    }
}

/// What a rank has waited for another to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Deed {
    Send,
    Receive,
    /// Come to a collective call.
    Arrive,
}

#[derive(Clone, serde::Serialize)]
pub(super) struct Wait {
    pub(super) rank: usize,
    #[serde(rename = "for")]
    pub(super) peer: usize,
    #[serde(rename = "to")]
    pub(super) deed: Deed,
    #[serde(flatten)]
    pub(super) site: Label,
    pub(super) seconds: f64,
}

pub(super) fn seconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e9
}

fn add_pair(sum: &mut [u64; 2], more: [u64; 2]) {
    *sum = [0, 1].map(|index| sum[index].saturating_add(more[index]));
}

impl Tallies {
    pub(super) fn new(ranks: usize) -> Self {
        let (runs, sites, collectives, waits, traffic, sizes) = Default::default();
        Self { runs, sites, collectives, waits, ranks_per_cell: ranks.div_ceil(CELLS), traffic, sizes }
    }

    pub(super) fn add(&mut self, ranks: &Ranks, host: &str, record: &Record, labels: &BTreeMap<u32, Label>) {
        let (Record { rank: id, summary, end, .. }, unknown) =
            (record, Label::of(&Default::default(), &Default::default()));
        let rank = ranks.number(id.job, id.rank).expect("an agent has only the jobs' ranks");
        let (label, names) =
            (|site| labels.get(site).unwrap_or(&unknown).clone(), BTreeMap::from_iter(summary.names.iter().cloned()));
        let (traffic, run) = (BTreeMap::from_iter(summary.traffic.iter().copied()), self.runs.entry(rank).or_default());
        (run.host, run.seconds) =
            (host.into(), run.seconds + seconds(end.saturating_sub(summary.start.unwrap_or(*end))));

        for (_, site, start) in &summary.under_way {
            let (calls, tally) = (
                self.sites.entry(label(site)).or_default(),
                Tally { count: 1, nanoseconds: end.saturating_sub(*start), bytes: 0 },
            );
            *calls.by_rank.entry(rank).or_default() += tally;
            calls.unfinished += tally;
            run.in_mpi += seconds(tally.nanoseconds);
        }
        for &(ref site, subject, tally) in &summary.tallies {
            let (deed, peer, bytes) = match subject {
                Subject::From(peer) => (Deed::Send, peer, tally.bytes),
                // The length of a send that has completed is not known, so it may have been all that went there.
                Subject::To(peer) => (Deed::Receive, peer, traffic.get(&peer).map_or(0, |[_, bytes]| *bytes)),
                Subject::Calls | Subject::Polls | Subject::Collectives { .. } => {
                    let calls = self.sites.entry(label(site)).or_default();
                    *calls.by_rank.entry(rank).or_default() += tally;
                    run.in_mpi += seconds(tally.nanoseconds);
                    if subject == Subject::Polls {
                        calls.polls += tally;
                    } else if let Subject::Collectives { id: communicator, context } = subject {
                        calls.communicator = calls.communicator.take().or(names.get(&context).cloned());
                        let sites = self.collectives.entry((id.job, communicator, label(site).call)).or_default();
                        *sites.entry(label(site)).or_default().entry(rank).or_default() += tally;
                    }
                    continue;
                }
            };
            let seconds = seconds(tally.nanoseconds) - tally.count as f64 * LATENCY - bytes as f64 * SECONDS_PER_BYTE;
            let peer = ranks.number(id.job, peer).filter(|&peer| peer != rank && seconds > 0.0);
            self.waits.extend(peer.map(|peer| Wait { rank, peer, deed, site: label(site), seconds }));
        }
        for (peer, amounts) in
            traffic.into_iter().filter_map(|(peer, amounts)| Some((ranks.number(id.job, peer)?, amounts)))
        {
            add_pair(
                self.traffic.entry((rank / self.ranks_per_cell, peer / self.ranks_per_cell)).or_default(),
                amounts,
            );
        }
        summary.sizes.iter().for_each(|&(bits, amounts)| add_pair(self.sizes.entry(bits).or_default(), amounts));
    }

    /// All waits, the longest first.
    pub(super) fn waits(&self) -> Vec<Wait> {
        let mut waits = self.waits.clone();
        for sites in self.collectives.values() {
            // Members may make one collective call at different sites. Those can be compared only taken together.
            let members = BTreeMap::from_iter(sites.values().flatten()).len();
            let (whole, partial): (Vec<_>, Vec<_>) = sites.iter().partition(|(_, by_rank)| by_rank.len() == members);
            whole.iter().for_each(|site| waits.extend(self.waits_in_collective(&[*site])));
            waits.extend(self.waits_in_collective(&partial));
        }
        waits.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        waits
    }

    /// The others have waited for the member that has spent the least time in the calls. If several have spent next to
    /// none, as in a gather, it is the one among them that has been outside MPI the longest.
    fn waits_in_collective(&self, sites: &[(&Label, &ByRank<Tally>)]) -> Vec<Wait> {
        let mut times = ByRank::<(f64, &Label)>::new();
        for (label, rank, tally) in
            sites.iter().flat_map(|&(label, by_rank)| by_rank.iter().map(move |(rank, tally)| (label, rank, tally)))
        {
            times.entry(*rank).or_insert((0.0, label)).0 += seconds(tally.nanoseconds);
        }
        let (least, most) =
            times.values().fold((f64::MAX, 0.0_f64), |(least, most), &(time, _)| (least.min(time), most.max(time)));
        let quickest = times.iter().filter(|(_, (time, _))| *time <= least + (most - least) / 10.0);
        let Some((&peer, &(own, _))) =
            quickest.max_by(|a, b| self.runs[a.0].outside().total_cmp(&self.runs[b.0].outside()))
        else {
            return Vec::new();
        };
        let wait = |(&rank, &(time, site)): (&usize, &(f64, &Label))| Wait {
            rank,
            peer,
            deed: Deed::Arrive,
            site: site.clone(),
            seconds: time - own,
        };
        times.iter().map(wait).filter(|wait| wait.seconds > 0.0).collect()
    }
}
