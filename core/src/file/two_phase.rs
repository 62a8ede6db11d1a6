//! Collective access in two phases: ranks send their runs to a few aggregators, which each access one stripe of the
//! file with few, long system calls. It pays when short runs of the ranks interleave; otherwise each rank goes alone.
//!
//! It goes in rounds, each of one allgather and one message to each aggregator concerned. A rank brings only one batch
//! of runs to a round, and an aggregator holds one stripe and one message at a time. So memory follows the stripe, and
//! neither the length of the access nor the number of ranks.

use std::ops::Range;

use super::access::Access;
use super::aggregator::{Aggregator, ENTRY, list_runs};
use super::storage::Storage;
use crate::coll::{Team, Transfer};
use crate::{Buffer, Comm, Rank, Result, Tag};

/// The bytes that a rank brings to a round, unless a stripe is longer.
const BATCH: usize = 8 << 20;

/// Who aggregates, and how much at a time.
pub(super) struct Striping {
    pub(super) aggregators: Vec<Rank>,
    pub(super) stripe: u64,
}

impl Striping {
    /// The part of the file that each aggregator deals with in a round: one stripe, from the first that anyone needs.
    /// It ends where a rank's next batch may start, so that the runs of all ranks there are joined.
    fn domains(&self, batches: &[Batch]) -> impl Iterator<Item = (Rank, Range<u64>)> {
        let start = batches.iter().map(|batch| batch.extent.start).min().unwrap_or(0);
        let last = batches.iter().map(|batch| batch.extent.end).max().unwrap_or(0);
        let end = batches.iter().filter(|batch| batch.has_more).map(|batch| batch.extent.end).min().unwrap_or(last);
        (start / self.stripe..end.div_ceil(self.stripe)).take(self.aggregators.len()).map(move |stripe| {
            let aggregator = self.aggregators[(stripe % self.aggregators.len() as u64) as usize];
            (aggregator, start.max(stripe * self.stripe)..end.min((stripe + 1) * self.stripe))
        })
    }
}

/// What all ranks know of the runs that one brings to a round.
struct Batch {
    rank: Rank,
    extent: Range<u64>,
    runs: u64,
    bytes: u64,
    has_more: bool,
}

impl Batch {
    /// If so, its rank sends the domain's aggregator a message, even one with no runs.
    fn reaches(&self, domain: &Range<u64>) -> bool {
        self.extent.start < domain.end && domain.start < self.extent.end
    }
}

/// One rank's state through the rounds. After an error it brings no more runs, but still aggregates for the others.
struct Rounds<'a, 'b> {
    access: &'a mut Access<'b>,
    /// Carries the messages to the aggregators.
    team: Team<'a>,
    /// Carries their answers, which a rank expects before it serves anyone's messages.
    back: Team<'a>,
    aggregator: Aggregator<'a>,
    /// The messages to the aggregators, and their answers.
    outgoing: Vec<u8>,
    answers: Vec<u8>,
    /// The message that this rank, as an aggregator, is serving.
    incoming: Vec<u8>,
    outcome: Result<()>,
}

impl Access<'_> {
    /// Does it together with all ranks of `comm`.
    pub(super) async fn perform_with(
        &mut self,
        comm: &Comm,
        tags: [Tag; 2],
        storage: &Storage,
        striping: &Striping,
    ) -> Result<()> {
        let (call, back) = (comm.call(tags[0])?, comm.call(tags[1])?);
        let team = call.local();
        let mut extents = team.allgather_words([self.extent.start, self.extent.end, self.stream.len() as u64]).await?;
        extents.retain(|&[.., len]| len > 0);
        extents.sort_unstable();
        let has_holes = extents.iter().any(|&[start, end, len]| end - start > len);
        if !has_holes || extents.windows(2).all(|pair| pair[0][1] <= pair[1][0]) {
            return team.agree(self.perform(storage)).await;
        }

        // Rounds go through the file once, which a view that turns back cannot follow.
        let outcome = if self.is_ascending { Ok(()) } else { self.perform(storage) };
        // A rank sees its own writes, so they must pass between its node's cache and the aggregators', both ways.
        let outcome = outcome.and(storage.publish());
        storage.expire_cache();
        let aggregator = Aggregator::new(storage);
        let (outgoing, answers, incoming) = Default::default();
        let rounds =
            Rounds { access: self, team, back: back.local(), aggregator, outgoing, answers, incoming, outcome };
        let outcome = rounds.run(striping).await.and(back.outcome()).and_then(|()| self.perform(storage));
        let outcome = team.agree(outcome.and(storage.publish())).await;
        storage.expire_cache();
        outcome
    }
}

impl Rounds<'_, '_> {
    /// Goes on until only long runs are left, if any.
    async fn run(mut self, striping: &Striping) -> Result<()> {
        loop {
            let batches = self.gather_batches(BATCH.max(striping.stripe as usize)).await?;
            // Long runs gain nothing from being joined.
            let long_run = self.team.runtime().settings().file_long_run as u64;
            if batches.iter().all(|batch| batch.bytes >= batch.runs.saturating_mul(long_run)) {
                return self.outcome;
            }
            self.round(&batches, striping.domains(&batches).collect()).await;
        }
    }

    /// The batches that are not empty.
    async fn gather_batches(&mut self, bytes: usize) -> Result<Vec<Batch>> {
        let runs = &mut self.access.runs;
        runs.fill(bytes);
        let batch = runs.batch();
        let (start, end) = batch.front().zip(batch.back()).map_or((0, 0), |(first, last)| (first.offset, last.end()));
        let own = [start, end, batch.len() as u64, runs.batch_bytes() as u64, runs.has_more().into()];
        let rows = (0..).map(Rank).zip(self.team.allgather_words(own).await?);
        let batch = |(rank, [start, end, runs, bytes, more]): (_, [u64; 5])| {
            (runs > 0).then_some(Batch { rank, extent: start..end, runs, bytes, has_more: more != 0 })
        };
        Ok(rows.filter_map(batch).collect())
    }

    fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.access.runs.stop();
            self.outcome = std::mem::replace(&mut self.outcome, Ok(())).and(Err(error));
        }
    }

    async fn round(&mut self, batches: &[Batch], domains: Vec<(Rank, Range<u64>)>) {
        let (team, back, me) = (self.team, self.back, Rank::at(self.team.rank()));
        let own = batches.iter().find(|batch| batch.rank == me);
        let (mut messages, mut wanted) = (Vec::new(), 0);
        self.outgoing.clear();
        for (aggregator, domain) in domains.iter().filter(|(_, domain)| own.is_some_and(|own| own.reaches(domain))) {
            let (start, len) = (self.outgoing.len(), self.compose(domain));
            messages.push((*aggregator, start..self.outgoing.len(), wanted..wanted + len));
            wanted += len;
        }
        self.answers.resize(wanted, 0);

        // Everything is posted before anything is awaited, so aggregators never wait for each other.
        let (mut outgoing, mut answers) = (std::mem::take(&mut self.outgoing), std::mem::take(&mut self.answers));
        let mut lengths = Vec::new();
        {
            let (outgoing, answers) = (Buffer::of_words(&mut outgoing), Buffer::of_words(&mut answers));
            let mut transfers: Vec<(Transfer<'_>, Option<Transfer<'_>>)> = Vec::new();
            for (to, message, answer) in &messages {
                let receive = (!answer.is_empty()).then(|| back.irecv(to.index(), &answers.elements(answer.clone())));
                transfers.push((team.isend(to.index(), &outgoing.elements(message.clone())), receive));
            }
            if let Some((_, domain)) = domains.into_iter().find(|&(aggregator, _)| aggregator == me) {
                self.aggregate(batches, domain).await;
            }
            for (send, receive) in transfers {
                team.finish(send).await;
                lengths.push(if let Some(receive) = receive { back.finish(receive).await } else { 0 });
            }
        }
        for ((.., answer), got) in messages.into_iter().zip(lengths).filter(|((.., answer), _)| !answer.is_empty()) {
            let stored = self.access.stream.give(&answers[answer.clone()][..got]);
            // A short answer means that the file ends there.
            if stored.is_err() || got < answer.len() {
                self.note(stored);
                self.access.runs.stop();
                break;
            }
        }
        (self.outgoing, self.answers) = (outgoing, answers);
    }

    /// Adds the message for a domain's aggregator, and gives the length of the answer that it asks for.
    fn compose(&mut self, domain: &Range<u64>) -> usize {
        let (start, Access { runs, stream, writing, .. }) = (self.outgoing.len(), &mut *self.access);
        let len = list_runs(&mut self.outgoing, domain.start, std::iter::from_fn(|| runs.next_before(domain.end)));
        if !*writing {
            return len;
        }
        let listed = self.outgoing.len();
        self.outgoing.resize(listed + len, 0);
        if let Err(error) = stream.take(&mut self.outgoing[listed..]) {
            self.outgoing.truncate(start);
            self.note(Err(error));
        }
        0
    }

    /// Serves each rank that has runs near the domain, one after another.
    async fn aggregate(&mut self, batches: &[Batch], domain: Range<u64>) {
        let (team, back, writing) = (self.team, self.back, self.access.writing);
        self.aggregator.begin(domain.clone());
        for batch in batches.iter().filter(|batch| batch.reaches(&domain)) {
            let data = if writing { batch.bytes.min(domain.end - domain.start) } else { 0 };
            let longest = ENTRY * (1 + batch.runs as usize) + data as usize;
            self.incoming.resize(longest.max(self.incoming.len()), 0);
            let received = team.recv(batch.rank.index(), &Buffer::of_words(&mut self.incoming)).await;
            let message = &self.incoming[..received];
            if writing {
                self.aggregator.place(message);
            } else if let Some((answer, read)) = self.aggregator.answer(message) {
                back.send(batch.rank.index(), &Buffer::of_words(answer)).await;
                self.note(read);
            }
        }
        if writing {
            let written = self.aggregator.write();
            self.note(written);
        }
    }
}
