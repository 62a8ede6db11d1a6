//! `--with-ft`: the job goes on when ranks or hosts are lost, and the head tells every rank of each loss.
//!
//! The head is the only judge of who is dead, so all ranks come to the same view. A rank that cannot reach another says
//! so. Mostly the other has just died, which its agent reports. If both live on, the head kills one, since neither could
//! ever end what it has begun with the other. It first makes sure that the other's host answers. One that does not is
//! about to be lost with all its ranks, and then nobody else need die.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferrule_bootstrap::Departure;

use super::verdict::Verdict;
use super::words::ranks;
use super::{Head, Stage};
use crate::wire::{Audience, NodeId, Order, RankId};

/// How long two ranks that cannot reach each other have for one of them to turn out dead.
const HEARING: Duration = Duration::from_secs(1);

struct Dispute {
    accuser: RankId,
    accused: RankId,
    why: String,
    /// The end of the hearing, which begins once the host of the accused has answered.
    until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Losses {
    /// The ranks that have ended their start-up, and have neither finalized nor been lost.
    watching: BTreeSet<RankId>,
    announced: Vec<Departure>,
    /// The nodes that have been told of those.
    informed: BTreeSet<NodeId>,
    finalized: BTreeSet<RankId>,
    /// The ranks that have finalized and not been announced. Nobody needs to know of them before the first loss.
    withheld: BTreeSet<RankId>,
    disputes: Vec<Dispute>,
    /// The ranks that have been ordered killed.
    condemned: BTreeSet<RankId>,
    /// The status that the first loss would have given the job, unless some rank has lived to its end.
    status: Option<u8>,
    has_survivor: bool,
}

impl Losses {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.disputes.iter().filter_map(|dispute| dispute.until).min()
    }

    pub(super) fn note_start(&mut self, rank: RankId) {
        self.watching.insert(rank);
        self.finalized.remove(&rank);
        self.withheld.remove(&rank);
    }

    pub(super) fn note_survivor(&mut self) {
        self.has_survivor = true;
    }

    /// The job's status, if all its ranks were lost.
    pub(super) fn status(&self) -> Option<u8> {
        self.status.filter(|_| !self.has_survivor)
    }

    fn heard(&self) -> impl Iterator<Item = &Dispute> {
        self.disputes.iter().filter(|dispute| dispute.until.is_some())
    }

    /// The rank that is in the most disputes. Of equals, it is one that has been accused the most.
    fn most_disputed(&self) -> Option<RankId> {
        let mut counts = BTreeMap::<RankId, (u32, u32)>::new();
        for Dispute { accuser, accused, .. } in self.heard() {
            counts.entry(*accuser).or_default().0 += 1;
            let (all, against) = counts.entry(*accused).or_default();
            (*all, *against) = (*all + 1, *against + 1);
        }
        counts.into_iter().max_by_key(|&(_, counts)| counts).map(|(rank, _)| rank)
    }

    fn end_disputes_of(&mut self, rank: RankId) {
        self.disputes.retain(|dispute| dispute.accuser != rank && dispute.accused != rank);
    }
}

impl Head {
    fn departure(&self, RankId { job, rank }: RankId, has_finalized: bool) -> Departure {
        Departure { job: self.jobs[job as usize].id, rank, has_finalized }
    }

    /// Tells all ranks of some `departures`, and of those that have been withheld.
    fn announce(&mut self, mut departures: Vec<Departure>) {
        departures.extend(std::mem::take(&mut self.losses.withheld).into_iter().map(|rank| self.departure(rank, true)));
        self.losses.announced.extend(&departures);
        self.nodes.tree.order(&Audience::of(self.losses.informed.iter().copied()), &Order::Announce(departures));
    }

    /// Tells the `nodes` of a job that is about to start what they have missed.
    pub(super) fn inform(&mut self, nodes: &[NodeId]) {
        let new: Vec<_> = nodes.iter().copied().filter(|&node| self.losses.informed.insert(node)).collect();
        if !self.losses.announced.is_empty() {
            self.nodes.tree.order(&Audience::of(new), &Order::Announce(self.losses.announced.clone()));
        }
    }

    pub(super) fn finalized(&mut self, rank: RankId) {
        self.losses.watching.remove(&rank);
        self.losses.end_disputes_of(rank);
        self.losses.finalized.insert(rank);
        self.losses.withheld.insert(rank);
    }

    /// After a loss, tells all ranks of those that have finalized in this turn of the loop.
    pub(super) fn announce_finalized(&mut self) {
        if !self.losses.announced.is_empty() && !self.losses.withheld.is_empty() {
            self.announce(Vec::new());
        }
    }

    /// Deals with the failure of some ranks of a `node`, which are no longer live.
    ///
    /// A job needs all its ranks for its start-up. So the first job ends if one is lost before that is over, and a
    /// spawned one is given up.
    pub(super) fn fail_ranks(&mut self, lost: &[RankId], node: NodeId, verdict: Verdict) {
        let is_starting = |rank: &&RankId| !self.losses.watching.contains(rank) && !self.has_finalized(**rank);
        let starting: BTreeSet<_> = lost.iter().filter(is_starting).map(|rank| rank.job).collect();
        if !self.options.outlives_ranks || !matches!(self.stage, Stage::Running) || starting.contains(&0) {
            return self.fail(verdict);
        }
        let mut failed: Vec<_> = lost.iter().copied().filter(|&rank| !self.has_finalized(rank)).collect();
        let consequence = if starting.is_empty() { "The job goes on." } else { "Its spawn is given up." };
        self.terminal.say(&format!("{}. {consequence}", verdict.message.trim_end_matches('.')));
        self.losses.status.get_or_insert(verdict.status);
        lost.iter().for_each(|_| self.give_back_slot(node));
        for job in starting {
            let others: Vec<_> =
                self.live.iter().filter(|(rank, _)| rank.job == job).map(|(&it, &on)| (it, on)).collect();
            others.iter().for_each(|&(_, node)| self.give_back_slot(node));
            failed.extend(others.into_iter().map(|(rank, _)| rank));
            self.cancel(job, verdict.message.clone());
        }
        for &rank in &failed {
            self.losses.watching.remove(&rank);
            self.losses.end_disputes_of(rank);
            self.watch.update(rank, None, Instant::now());
        }
        self.announce(failed.into_iter().map(|rank| self.departure(rank, false)).collect());
    }

    fn has_finalized(&self, rank: RankId) -> bool {
        self.losses.finalized.contains(&rank)
    }

    fn give_back_slot(&mut self, node: NodeId) {
        self.planner.slots.give_back(|host| self.nodes.is_host(node, host));
    }

    /// Deals with the loss of a node that has joined, and of those that it has reached.
    pub(super) fn lose_host(&mut self, node: NodeId, message: String) {
        if !self.options.outlives_ranks || !matches!(self.stage, Stage::Running) {
            return self.fail(Verdict::outside(1, message));
        }
        for lost in self.nodes.give_up(node) {
            let its: Vec<_> = self.live.iter().filter(|&(_, &on)| on == lost).map(|(&rank, _)| rank).collect();
            self.live.retain(|_, on| *on != lost);
            let cause = match lost == node {
                true => message.clone(),
                false => format!("lost {}, which was reached through {}", self.nodes.name(lost), self.nodes.name(node)),
            };
            let victims = if its.is_empty() { "no rank".into() } else { ranks(its.iter().copied()) };
            self.fail_ranks(
                &its,
                lost,
                Verdict::outside(1, format!("{}. It ran {victims}", cause.trim_end_matches('.'))),
            );
            self.planner.slots.remove(|host| self.nodes.is_host(lost, host));
            self.input.note_taken(lost, false);
            self.cancel_pending_on(lost, &cause);
        }
    }

    pub(super) fn accused(&mut self, accuser: RankId, id: u64, rank: u32, why: String) {
        let Some(job) = self.jobs.iter().position(|job| job.id == id) else {
            // Nothing else can be known of a process that another launcher runs.
            self.terminal.say(&format!("{accuser} has lost rank {rank} of another job: {why}. The job goes on."));
            return self.announce(vec![Departure { job: id, rank, has_finalized: false }]);
        };
        let accused = RankId { job: job as u32, rank };
        if self.losses.withheld.contains(&accused) {
            self.announce(Vec::new());
        } else if [accuser, accused].iter().all(|&rank| self.may_dispute(rank)) {
            self.losses.disputes.push(Dispute { accuser, accused, why, until: None });
            self.nodes.order(self.live[&accused], &Order::RollCall);
        }
    }

    fn may_dispute(&self, rank: RankId) -> bool {
        self.live.contains_key(&rank) && !self.has_finalized(rank) && !self.losses.condemned.contains(&rank)
    }

    pub(super) fn begin_hearings(&mut self, node: NodeId) {
        for dispute in self.losses.disputes.iter_mut().filter(|it| self.live.get(&it.accused) == Some(&node)) {
            dispute.until.get_or_insert(Instant::now() + HEARING);
        }
    }

    /// Kills a rank for each dispute that no death has settled in time.
    pub(super) fn settle_disputes(&mut self, now: Instant) {
        while self.losses.deadline().is_some_and(|until| until <= now) {
            let rank = self.losses.most_disputed().expect("there is a dispute");
            let concerns = |it: &&Dispute| it.accuser == rank || it.accused == rank;
            let Dispute { accuser, accused, why, .. } = self.losses.heard().find(concerns).expect("it has one");
            self.terminal.say(&format!("{accuser} cannot reach {accused}: {why}. So {rank} is being killed."));
            self.losses.end_disputes_of(rank);
            self.losses.condemned.insert(rank);
            self.live.get(&rank).into_iter().for_each(|&node| self.nodes.order(node, &Order::Kill(rank)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rank_that_is_cut_off_from_many_is_chosen_whoever_has_noticed() {
        let chosen = |pairs: &[(u32, u32)]| {
            let dispute = |&(accuser, accused): &(u32, u32)| {
                let [accuser, accused] = [accuser, accused].map(|rank| RankId { job: 0, rank });
                Dispute { accuser, accused, why: String::new(), until: Some(Instant::now()) }
            };
            Losses { disputes: pairs.iter().map(dispute).collect(), ..Losses::default() }.most_disputed().unwrap().rank
        };
        assert_eq!([chosen(&[(5, 1)]), chosen(&[(0, 2), (3, 2)]), chosen(&[(2, 0), (2, 3)])], [1, 2, 2]);
    }
}
