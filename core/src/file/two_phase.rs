//! Collective access in two phases: ranks send their runs to a few aggregators, which each access their own domains of
//! the file with few, long system calls. It pays when short runs of the ranks interleave; otherwise each rank goes
//! alone, unless the hints insist.
//!
//! It goes in rounds. One allreduce settles which bytes of the file a round covers, and a second tells each aggregator
//! how many ranks have runs for it. So a rank sends nothing to an aggregator whose domains it does not touch.
//!
//! A rank brings only one batch of runs to a round, and an aggregator holds one buffer and one message at a time. So
//! memory follows the buffer, and neither the length of the access nor the number of ranks.

use std::ops::Range;
use std::sync::LazyLock;

use super::access::Access;
use super::aggregator::Aggregator;
use super::agreement::{Fold, add_up, greatest};
use super::domains::Domains;
use super::requests::Requests;
use super::storage::Storage;
use crate::coll::Team;
use crate::{Buffer, Comm, Error, Rank, Request, Result, Source, Status, Tag};

/// The bytes that a rank brings to a round, unless an aggregator's buffer is longer.
const BATCH: usize = 8 << 20;

/// How the accesses of all ranks lie in the file.
struct Pattern {
    /// No rank's extent reaches into another's. Without holes that matters little, and is known only in rank order.
    are_apart: bool,
    /// Some rank skips bytes.
    has_holes: bool,
    /// All ranks read through a cache, and their extents have not many more bytes than they want.
    is_worth_sieving: bool,
}

/// Sums up the extents of consecutive ranks: where they start and end, their bytes, whether each lies after the one
/// before, the bytes accessed in them, and whether all may sieve.
static EXTENTS: LazyLock<Fold<6>> = LazyLock::new(|| {
    Fold::new(|[start, end, total, ordered, accessed, sieves], next| {
        let ordered = ordered & next[3] & u64::from(end <= next[0]);
        [
            start.min(next[0]),
            end.max(next[1]),
            total.saturating_add(next[2]),
            ordered,
            accessed.saturating_add(next[4]),
            sieves & next[5],
        ]
    })
});

impl Pattern {
    async fn find(team: Team<'_>, access: &mut Access<'_>) -> Result<Self> {
        let (Range { start, end }, len) = (access.extent.clone(), access.stream.len() as u64);
        let sieves = u64::from(access.reads_cache && access.sieve_gap > 0);
        let own = if len == 0 {
            [u64::MAX, 0, 0, 1, 0, sieves]
        } else {
            [start, end, end - start, 1, len.min(end - start), sieves]
        };
        let [first, last, total, ordered, accessed, sieves] = EXTENTS.apply(team, own).await?;
        let (mut are_apart, has_holes) = (ordered != 0, accessed < total);
        // Extents that are out of order, and yet could fit side by side, are the one case that takes a list of all.
        if has_holes && !are_apart && total <= last - first {
            let mut extents = team.allgather_words([start, end]).await?;
            extents.retain(|[start, end]| start < end);
            extents.sort_unstable();
            are_apart = extents.windows(2).all(|pair| pair[0][1] <= pair[1][0]);
        }
        let most = accessed.saturating_mul(team.runtime().settings().file_sieve_factor.into());
        Ok(Self { are_apart, has_holes, is_worth_sieving: sieves != 0 && total <= most })
    }
}

/// What all ranks know of the batches that they bring to a round.
struct Batches {
    /// The bytes of the file that they lie within.
    extent: Range<u64>,
    /// No run of a later batch starts before this. It is `u64::MAX` if no rank has a later batch.
    complete_until: u64,
    /// Some rank's runs are short enough to gain from being joined.
    have_short_runs: bool,
}

/// One rank's state through the rounds. After an error it brings no more runs, but still aggregates for the others.
struct Rounds<'a, 'b> {
    access: &'a mut Access<'b>,
    domains: &'a Domains,
    comm: &'a Comm,
    /// Carries the allreduces and the aggregators' answers.
    team: Team<'a>,
    /// Carries the requests, which an aggregator takes from any rank. No rank can send those of the next round before
    /// the aggregator has joined that round's allreduces.
    inbound: Team<'a>,
    /// This rank's place among the aggregators, if it is one.
    place: Option<usize>,
    aggregator: Aggregator<'a>,
    /// The request that it is serving, and the answer to that.
    request: Vec<u8>,
    answer: Vec<u8>,
    outcome: Result<()>,
}

impl Access<'_> {
    /// Does it together with all ranks of `comm`. If the hints have `insisted`, only the aggregators touch the file.
    pub(super) async fn perform_with(
        &mut self,
        comm: &Comm,
        tags: [Tag; 2],
        storage: &Storage,
        domains: &Domains,
        insisted: bool,
    ) -> Result<()> {
        let (call, inbound) = (comm.call(tags[0])?, comm.call(tags[1])?);
        let team = call.local();
        let Pattern { are_apart, has_holes, is_worth_sieving } = Pattern::find(team, self).await?;
        // One node's cache fetches each byte once, whoever asks. Copying a few times too much out of it then costs less
        // than the exchange.
        if !insisted && (are_apart || !has_holes || is_worth_sieving && comm.is_on_one_node()) {
            return team.agree(self.perform(storage)).await;
        }

        // Rounds go through the file once, which a view that turns back cannot follow.
        let outcome = if self.is_ascending { Ok(()) } else { self.perform(storage) };
        // A rank sees its own writes, so they must pass between its node's cache and the aggregators', both ways.
        let outcome = outcome.and(storage.publish());
        storage.expire_cache();
        let rounds = Rounds {
            access: self,
            domains,
            comm,
            team,
            inbound: inbound.local(),
            place: domains.aggregators.iter().position(|&rank| rank == comm.rank()),
            aggregator: Aggregator::new(storage, domains),
            request: Vec::new(),
            answer: Vec::new(),
            outcome,
        };
        let outcome = rounds.run(are_apart, insisted).await.and(inbound.outcome());
        let outcome = team.agree(outcome.and_then(|()| self.perform(storage)).and(storage.publish())).await;
        storage.expire_cache();
        outcome
    }
}

impl Rounds<'_, '_> {
    /// Goes on until no runs are left, or only long ones, unless the hints have `insisted`.
    async fn run(mut self, are_apart: bool, insisted: bool) -> Result<()> {
        let mut requests = Requests::default();
        loop {
            let Batches { extent, complete_until, have_short_runs } = self.compare_batches().await?;
            if extent.is_empty() || !(have_short_runs || insisted) {
                return self.outcome;
            }
            // Runs that interleave are joined only if the aggregators hold all of them at once. Any others are served
            // as they come, so that ranks whose runs are far apart need not take turns.
            let end = match have_short_runs && !are_apart {
                true => extent.end.min(complete_until).min(self.domains.reach(extent.start)),
                false => extent.end,
            };
            let composed = requests.compose(self.access, end.min(self.end_of_whole_domains()), self.domains);
            self.note(composed);
            self.exchange(&mut requests, extent.start..end).await?;
            if end == extent.end && complete_until == u64::MAX {
                return self.outcome;
            }
        }
    }

    /// Fills this rank's batch, and sums up those of all.
    async fn compare_batches(&mut self) -> Result<Batches> {
        self.access.runs.fill(BATCH.max(self.domains.buffer()));
        let (runs, long_run) = (&self.access.runs, self.team.runtime().settings().file_long_run);
        // The least of some numbers is the complement of the greatest of their complements.
        let own = runs.batch().front().zip(runs.batch().back()).map_or([0; 4], |(first, last)| {
            let are_short = runs.batch_bytes() < runs.batch().len().saturating_mul(long_run);
            [!first.offset, last.end(), !self.end_of_whole_domains(), are_short.into()]
        });
        let [start, end, complete_until, short] = greatest(self.team, own).await?;
        Ok(Batches { extent: !start..end, complete_until: !complete_until, have_short_runs: short != 0 })
    }

    /// Where this rank's batch is cut if more runs follow: between two domains, if it reaches a second one.
    fn end_of_whole_domains(&self) -> u64 {
        let runs = &self.access.runs;
        let ends = runs.batch().front().zip(runs.batch().back()).filter(|_| runs.has_more());
        ends.map_or(u64::MAX, |(first, last)| match self.domains.around(last.end()).start {
            boundary if boundary > first.offset => boundary,
            _ => last.end(),
        })
    }

    fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.access.runs.stop();
            self.outcome = std::mem::replace(&mut self.outcome, Ok(())).and(Err(error));
        }
    }

    /// Has the `requests` of all ranks served, which lie within the `window`.
    async fn exchange(&mut self, requests: &mut Requests, window: Range<u64>) -> Result<()> {
        let (team, inbound, aggregators) = (self.team, self.inbound, &self.domains.aggregators);
        let mut clients = vec![0; aggregators.len()];
        requests.all.iter().for_each(|request| clients[request.aggregator] = 1);
        add_up(team, &mut clients).await?;

        // Everything is posted before anything is awaited, so aggregators never wait for each other.
        let (messages, answers) = (Buffer::of_words(&mut requests.messages), Buffer::of_words(&mut requests.answers));
        let (mut transfers, mut lengths) = (Vec::new(), Vec::new());
        for request in &requests.all {
            let (to, answer) = (aggregators[request.aggregator].index(), answers.elements(request.answer.clone()));
            let receive = (!answer.is_empty()).then(|| team.irecv(to, &answer));
            transfers.push((inbound.isend(to, &messages.elements(request.message.clone())), receive));
        }
        if let Some(place) = self.place {
            self.aggregate(clients[place], window).await;
        }
        for (send, receive) in transfers {
            inbound.finish(send).await;
            // An aggregator that has not got the request sends no answer.
            inbound.outcome().err().filter(Error::is_interruption).into_iter().for_each(|error| team.break_off(error));
            if let Some(receive) = receive {
                lengths.push(team.finish(receive).await);
            }
        }
        drop((messages, answers));
        if !self.access.writing {
            match requests.deliver(&lengths, &mut self.access.stream) {
                Ok(true) => {}
                Ok(false) => self.access.runs.stop(),
                Err(error) => self.note(Err(error)),
            }
        }
        Ok(())
    }

    /// Serves so many `clients` in rank order. So where their writes overlap, the same one wins in every run.
    async fn aggregate(&mut self, clients: u64, window: Range<u64>) {
        let (runtime, pattern) = (self.team.runtime(), self.inbound.any_source());
        let mut arrivals = Vec::new();
        for _ in 0..clients {
            match runtime.probe_while(pattern, |engine| self.comm.participants().check_whole(engine)).await {
                Ok(arrival) => arrivals.push(arrival),
                // The clients that have come are still served, since their sends can no longer be withdrawn.
                Err(error) if error.is_interruption() => {
                    [self.team, self.inbound].iter().for_each(|team| team.break_off(error.clone()));
                    break;
                }
                Err(error) => self.note(Err(error)),
            }
        }
        arrivals.sort_unstable_by_key(|(_, status)| sender(status));
        self.aggregator.begin_round(window);
        for (request, status) in arrivals {
            let served = self.serve(request, &status).await;
            self.note(served);
        }
        let written = self.aggregator.end_round();
        self.note(written);
    }

    /// Receives a request that has been probed. A reader gets an answer whatever goes wrong.
    async fn serve(&mut self, probed: Request, status: &Status) -> Result<()> {
        self.request.resize(status.bytes, 0);
        let received = self.team.runtime().receive_probed_bytes(probed, &mut self.request).await;
        if self.access.writing {
            return received.and_then(|()| self.aggregator.take(&self.request));
        }
        self.answer.clear();
        let read = received.and_then(|()| self.aggregator.answer(&self.request, &mut self.answer));
        self.team.send(sender(status).index(), &Buffer::of_words(&mut self.answer)).await;
        read
    }
}

fn sender(status: &Status) -> Rank {
    let Source::Rank(rank) = status.source else { unreachable!("a message has a sender") };
    rank
}
