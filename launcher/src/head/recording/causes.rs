//! The likeliest causes of lost time, in plain words.
//!
//! A delay spreads, so that most ranks wait for one that has only waited itself. The source is the rank that has been
//! outside MPI the longest, and so is looked for first. What that does not explain is put down to single sites.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::page::{bytes, duration};
use super::tallies::{ByRank, Calls, Deed, Tallies, Wait, seconds};
use super::{Label, Ranks};
use crate::head::words;

const SHOWN: usize = 3;
/// A slow rank is outside MPI for at least this share of the run more than the median rank.
const SLOW: f64 = 0.05;
/// Below so many bytes a call's time is latency, and from so many on it is bandwidth.
const SHORT: u64 = 1 << 10;
const LONG: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    SlowRank,
    LateSender,
    LateReceiver,
    LateArrival,
    Polling,
    Unfinished,
    /// The calls' own time.
    Cost,
}

#[derive(Serialize)]
pub(super) struct Cause {
    pub(super) kind: Kind,
    /// The ranks to blame, if there are any in particular.
    pub(super) ranks: Vec<usize>,
    /// The time that it has cost, summed over all ranks.
    pub(super) seconds: f64,
    pub(super) title: String,
    pub(super) text: String,
}

struct Inquiry<'a> {
    ranks: &'a Ranks,
    tallies: &'a Tallies,
    waits: &'a [Wait],
    /// For each rank that slow ones have held up, the share of its time in MPI that they do not explain.
    unexplained: ByRank<f64>,
}

/// The few that have cost the most, first to last.
pub(super) fn find(ranks: &Ranks, tallies: &Tallies, waits: &[Wait]) -> Vec<Cause> {
    let mut inquiry = Inquiry { ranks, tallies, waits, unexplained: ByRank::new() };
    let mut causes: Vec<_> = ranks.starts.windows(2).filter_map(|job| inquiry.slow_ranks(job[0]..job[1])).collect();
    let slow: BTreeSet<_> = causes.iter().flat_map(|cause| cause.ranks.clone()).collect();
    let mut by_site = BTreeMap::<&Label, BTreeMap<Deed, Vec<&Wait>>>::new();
    waits.iter().for_each(|wait| by_site.entry(&wait.site).or_default().entry(wait.deed).or_default().push(wait));
    for (site, calls) in &tallies.sites {
        let late: Vec<_> = by_site
            .remove(site)
            .into_iter()
            .flatten()
            .map(|(deed, waits)| inquiry.lateness(site, deed, &waits))
            .collect();
        causes.push(inquiry.cost(site, calls, late.iter().map(|cause| cause.seconds).sum()));
        // What little is left of the waits for a slow rank is no cause of its own.
        causes.extend(late.into_iter().filter(|cause| cause.ranks.iter().all(|rank| !slow.contains(rank))));
    }
    causes.retain(|cause| cause.seconds > 0.0);
    causes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    causes.truncate(SHOWN);
    causes
}

fn capitalize(text: &str) -> String {
    text[..1].to_uppercase() + &text[1..]
}

/// The sum for each key, the greatest first.
fn totals<K: Ord>(amounts: impl Iterator<Item = (K, f64)>) -> Vec<(K, f64)> {
    let mut totals = BTreeMap::new();
    amounts.for_each(|(key, amount)| *totals.entry(key).or_insert(0.0) += amount);
    let mut totals = Vec::from_iter(totals);
    totals.sort_by(|a, b| b.1.total_cmp(&a.1));
    totals
}

impl Inquiry<'_> {
    fn name(&self, ranks: impl IntoIterator<Item = usize>) -> String {
        words::ranks(ranks.into_iter().map(|rank| self.ranks.id(rank)))
    }

    /// What is left to explain of so many `seconds` that a rank has spent in MPI.
    fn open(&self, rank: usize, seconds: f64) -> f64 {
        seconds * self.unexplained.get(&rank).unwrap_or(&1.0)
    }

    /// The ranks of a `job` that hold up the rest.
    fn slow_ranks(&mut self, job: std::ops::Range<usize>) -> Option<Cause> {
        let runs = || self.tallies.runs.range(job.clone());
        let outside = totals(runs().map(|(&rank, run)| (rank, run.outside())));
        let ((slowest, most), median) = (*outside.first()?, outside[outside.len() / 2].1);
        let excess = Some(most - median).filter(|&excess| excess > SLOW * self.tallies.runs[&slowest].seconds)?;
        let slow = BTreeMap::from_iter(outside.iter().copied().filter(|&(_, time)| time - median >= excess / 2.0));
        let lost: ByRank<_> = runs()
            .filter(|(rank, _)| !slow.contains_key(rank))
            .map(|(&rank, run)| (rank, (most - run.outside()).min(run.in_mpi)))
            .collect();
        let share =
            |(&rank, lost): (&usize, &f64)| (rank, 1.0 - lost / self.tallies.runs[&rank].in_mpi.max(f64::MIN_POSITIVE));
        self.unexplained.extend(Vec::from_iter(lost.iter().map(share)));

        let for_them =
            || self.waits.iter().filter(|wait| slow.contains_key(&wait.peer) && !slow.contains_key(&wait.rank));
        let for_messages = || for_them().filter(|wait| wait.deed == Deed::Send);
        let mut receivers = totals(for_messages().map(|wait| (wait.rank, wait.seconds)));
        receivers.retain(|&(_, waited)| waited >= excess / 2.0);
        let (who, is_one) = (capitalize(&self.name(slow.keys().copied())), slow.len() == 1);
        let (kind, title) = match (is_one, receivers.len()) {
            (true, 1) => (Kind::LateSender, format!("{who} is a late sender")),
            (true, _) => (Kind::SlowRank, format!("{who} is slow")),
            (false, _) => (Kind::SlowRank, format!("{who} are slow")),
        };
        let (host, they) = (&self.tallies.runs[&slowest].host, if is_one { "it" } else { "them" });
        let mut text = format!(
            "{} on {host} spent {} outside MPI, where the median rank spent {}.",
            capitalize(&self.name([slowest])),
            duration(most),
            duration(median)
        );
        let is_told = |wait: &&Wait| receivers.is_empty() || wait.deed == Deed::Send;
        if let Some(&(site, _)) = totals(for_them().filter(is_told).map(|wait| (&wait.site, wait.seconds))).first() {
            let waiters = totals(for_them().filter(|wait| wait.site == *site).map(|wait| (wait.rank, wait.seconds)));
            let (names, time) = (
                self.name(waiters.iter().filter(|(_, time)| *time >= waiters[0].1 / 10.0).map(|&(rank, _)| rank)),
                duration(waiters[0].1),
            );
            let what = if receivers.is_empty() { they.into() } else { format!("messages from {they}") };
            text += &format!(
                " {} waited {}{time} for {what} in {site}.",
                capitalize(&names),
                if waiters.len() > 1 { "up to " } else { "" }
            );
        }
        text += match kind {
            Kind::LateSender => " Have it send before it does that work, or give it less.",
            _ => " Spread the work more evenly, or look for a slow host or a shared core.",
        };
        Some(Cause { kind, ranks: slow.into_keys().collect(), seconds: lost.values().sum(), title, text })
    }

    /// The `waits` at one site for one kind of deed.
    fn lateness(&self, site: &Label, deed: Deed, waits: &[&Wait]) -> Cause {
        let peers = totals(waits.iter().map(|wait| (wait.peer, self.open(wait.rank, wait.seconds))));
        let (seconds, (peer, most)) = (peers.iter().map(|(_, seconds)| seconds).sum(), peers[0]);
        let (kind, of_one, of_many, what, advice) = match deed {
            Deed::Send => (
                Kind::LateSender,
                "is a late sender",
                "Messages come late to",
                "messages that were not sent yet",
                "Send earlier, or work while the receive is under way.",
            ),
            Deed::Receive => (
                Kind::LateReceiver,
                "is a late receiver",
                "Receives come late for",
                "receives that were not posted yet",
                "Post the receives earlier, or work while the send is under way.",
            ),
            Deed::Arrive => (
                Kind::LateArrival,
                "comes late to a collective",
                "Ranks come at different times to",
                "the last to come",
                "Even out the work before it, or use the nonblocking call.",
            ),
        };
        let is_ones = most > seconds * 0.6;
        let title = if is_ones {
            format!("{} {of_one}", capitalize(&self.name([peer])))
        } else {
            format!("{of_many} {}", site.call)
        };
        let waiters =
            capitalize(&self.name(waits.iter().filter(|wait| !is_ones || wait.peer == peer).map(|wait| wait.rank)));
        let text = format!("{waiters} waited in {site} for {what}, most of all for {}. {advice}", self.name([peer]));
        Cause { kind, ranks: Vec::from_iter(is_ones.then_some(peer)), seconds, title, text }
    }

    /// The time at one site beyond what has been `waited` for other ranks.
    fn cost(&self, site: &Label, calls: &Calls, waited: f64) -> Cause {
        let (total, call) = (calls.total(), &site.call);
        let open: f64 = calls.by_rank.iter().map(|(&rank, tally)| self.open(rank, seconds(tally.nanoseconds))).sum();
        let (count, each) = (total.count.max(1), total.bytes / total.count.max(1));
        let (kind, title, text) = if calls.unfinished.nanoseconds > total.nanoseconds / 2 {
            let text =
                format!("{site} had not returned on {} of the ranks when the job ended.", calls.unfinished.count);
            (Kind::Unfinished, format!("The job stood still in {call}"), text)
        } else if calls.polls.nanoseconds > total.nanoseconds / 2 {
            let text = format!(
                "{site} found nothing in {} of {count} calls. Wait instead, or test less often.",
                calls.polls.count
            );
            (Kind::Polling, format!("{call} is polled in vain"), text)
        } else {
            let (title, advice) = match each {
                _ if call.starts_with("MPI_File") => {
                    (format!("{call} waits for the file system"), " Use fewer, longer and collective accesses.")
                }
                LONG.. => (format!("{call} moves much data"), " Move less, or work while it is under way."),
                ..SHORT if count >= 1000 * calls.by_rank.len() as u64 => {
                    (format!("{call} is called very often"), " Combine these calls into fewer.")
                }
                _ => (format!("{call} takes time of its own"), ""),
            };
            let data = if each > 0 { format!(" and {}", bytes(each)) } else { String::new() };
            let time = duration((open - waited).max(0.0) / count as f64);
            let text = format!(
                "{site} was called {count} times. Waits for others aside, each had {time}{data} on average.{advice}"
            );
            (Kind::Cost, title, text)
        };
        Cause { kind, ranks: Vec::new(), seconds: open - waited, title, text }
    }
}
