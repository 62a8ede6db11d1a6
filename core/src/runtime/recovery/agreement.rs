//! Agreement: all members that live come to hold one value, however many die meanwhile.
//!
//! Votes are combined up a [tree](super::tree), and the root's decision comes down again. With no deaths that is
//! 2 ⌈log p⌉ α, and 2 (p − 1) messages. This is the early-returning agreement of Herault and others (SC 2015).
//!
//! # Rules
//!
//! 1. A member votes to its parent once all its children have voted to it, and again to each new parent.
//! 2. The root decides once all its children have voted to it.
//! 3. A member that has a decision sends that to each new parent in place of a vote, and answers any vote with it.
//! 4. A member counts another as dead only at the launcher's word, and after it has heard all that it ever will from it.
//!
//! By rules 1 and 2, a new root hears from every living orphan before it decides. By rule 4, an orphan that votes cannot
//! get a decision from an earlier root any more, and nor can those below it. By rule 3, any other gives the root that
//! decision instead. So two living members never hold different ones.
//!
//! A member votes in an agreement only once it has decided the one before. So it need remember only its last decision.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};

use ferrule_transports::Peer;

use super::notice::Notice;
use super::tree::Members;
use crate::engine::{Engine, Fate};
use crate::envelope::{Context, Lane};
use crate::error::Result;
use crate::group::Group;
use crate::runtime::{ContextTable, Locked, Roster, Runtime};

/// The votes of some members, combined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Tally {
    /// For each group, the bitwise and of its members' flags.
    pub(super) flags: [u32; 2],
    /// The members that any voter knows to have failed.
    pub(super) failed: BTreeSet<u32>,
    /// Those whose failure all voters have acknowledged.
    pub(super) acknowledged: BTreeSet<u32>,
    /// The voters' contexts for a new communicator, if they are making one.
    pub(super) contexts: BTreeMap<u32, Context>,
}

impl Tally {
    fn add(mut self, other: &Self) -> Self {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        self.failed.extend(&other.failed);
        self.acknowledged.retain(|member| other.acknowledged.contains(member));
        self.contexts.extend(&other.contexts);
        self
    }
}

/// This member's part in one agreement.
struct Round {
    vote: Tally,
    decision: Arc<OnceLock<Tally>>,
}

/// The agreements of one communicator. They are numbered from 0.
#[derive(Default)]
pub(super) struct Agreements {
    /// The number of the first that is not decided here.
    next: u32,
    /// Those that have been started here, from that one on.
    rounds: VecDeque<Round>,
    /// Other members' votes, by agreement and member.
    votes: BTreeMap<(u32, u32), Tally>,
    /// The member that has been given this one's vote in the next.
    voted_to: Option<u32>,
    /// The next one's decision, if a member has sent it, and that member.
    heard: Option<(Tally, u32)>,
    /// The last decision, and the parent that is known to have it.
    last: Option<(Tally, Option<u32>)>,
}

impl Agreements {
    pub(super) fn hear_vote(&mut self, number: u32, from: u32, tally: Tally) {
        self.votes.insert((number, from), tally);
    }

    pub(super) fn hear_decision(&mut self, number: u32, from: u32, tally: Tally) {
        if number == self.next {
            self.heard = Some((tally, from));
        }
    }

    pub(super) fn are_under_way(&self) -> bool {
        !self.rounds.is_empty()
    }

    pub(super) fn have_begun(&self) -> bool {
        self.last.is_some() || self.are_under_way()
    }

    /// Takes all steps that are possible. The caller has heard all notices so far, and knows of these `failed` members.
    pub(super) fn advance(&mut self, engine: &mut Engine, roster: &Roster, failed: &[Peer]) {
        let members = Members::of(roster, engine);
        let (parent, children) = {
            let tree = members.tree(engine);
            (tree.parent(members.me), tree.children(members.me))
        };
        let tell =
            |engine: &mut Engine, member, notice: Notice| super::tell(engine, roster, members.peer(member), &notice);
        loop {
            if let Some((tally, informed)) = &mut self.last {
                let (number, later) = (self.next - 1, self.votes.split_off(&(self.next, 0)));
                let voters = std::mem::replace(&mut self.votes, later).into_keys().filter(|&(it, _)| it == number);
                let new_parent = parent.filter(|_| std::mem::replace(informed, parent) != parent);
                // The higher a child's number, the more members wait below it.
                for member in voters.rev().map(|(_, voter)| voter).chain(new_parent) {
                    tell(engine, member, Notice::Decision { number, tally: tally.clone() });
                }
            }
            let Some(round) = self.rounds.front() else { return };
            let decided = match self.heard.take() {
                Some((tally, from)) => (tally, Some(from)),
                None => {
                    let has_voted = |&child: &u32| self.votes.contains_key(&(self.next, child));
                    if !children.iter().all(has_voted) || parent.is_some() && self.voted_to == parent {
                        return;
                    }
                    let votes = self.votes.range((self.next, 0)..=(self.next, u32::MAX)).map(|(_, vote)| vote);
                    let mut tally = votes.fold(round.vote.clone(), Tally::add);
                    tally.failed.extend(failed.iter().filter_map(|&peer| members.number_of(peer)));
                    if let Some(parent) = parent {
                        self.voted_to = Some(parent);
                        return tell(engine, parent, Notice::Vote { number: self.next, tally });
                    }
                    (tally, None)
                }
            };
            self.rounds.pop_front().expect("there is a round").decision.get_or_init(|| decided.0.clone());
            (self.next, self.voted_to, self.last) = (self.next + 1, None, Some(decided));
        }
    }
}

/// An agreement that this process has voted in.
pub(crate) struct Agreement {
    runtime: Runtime,
    roster: Arc<Roster>,
    decision: Arc<OnceLock<Tally>>,
}

/// What the members have agreed on.
pub(crate) struct Agreed {
    /// The bitwise and of the flags: in an intercommunicator, of the remote group's.
    pub(crate) flag: u32,
    /// It is an error if a member has failed, unless all had acknowledged that before they voted.
    pub(crate) outcome: Result<()>,
    /// The members of the local and of the remote group that gave a context and have not failed, with their contexts.
    pub(crate) survivors: [(Group, ContextTable); 2],
}

impl Runtime {
    /// Votes in a communicator's next agreement, with a `flag` and perhaps the `context` for a new communicator.
    pub(crate) fn vote(&self, roster: &Arc<Roster>, flag: u32, context: Option<Context>) -> Result<Agreement> {
        roster.side(Lane::Collective)?;
        let (mut engine, decision) = (self.lock(), Arc::<OnceLock<_>>::default());
        engine.heed_news();
        let members = Members::of(roster, &mut engine);
        let mut standing = roster.standing();
        let mut flags = [!0; 2];
        flags[members.side] = flag;
        let acknowledged = standing.acknowledged().iter().filter_map(|&peer| members.number_of(peer)).collect();
        let contexts = context.map(|context| (members.me, context)).into_iter().collect();
        let vote = Tally { flags, failed: BTreeSet::new(), acknowledged, contexts };
        standing.agreements.rounds.push_back(Round { vote, decision: Arc::clone(&decision) });
        drop(standing);
        engine.revisit(roster);
        engine.heed_news();
        Ok(Agreement { runtime: self.clone(), roster: Arc::clone(roster), decision })
    }
}

impl Agreement {
    pub(crate) async fn decision(self) -> Agreed {
        let Tally { flags, failed, acknowledged, contexts } = self.runtime.until(|_| self.decision.get()).await;
        let engine: &mut Locked = &mut self.runtime.lock();
        let members = Members::of(&self.roster, engine);
        debug_assert!(failed.iter().all(|&member| engine.fate(members.peer(member)) >= Fate::Failed));
        let survivors_of = |side| {
            let voters =
                contexts.iter().filter(|&(member, _)| members.side_of(*member) == side && !failed.contains(member));
            let peers = voters.clone().map(|(&member, _)| members.peer(member));
            (Group::of(peers, Some(self.runtime.process().me())), voters.map(|(_, &context)| context).collect())
        };
        Agreed {
            flag: flags[members.side ^ usize::from(self.roster.is_inter())],
            outcome: failed.difference(acknowledged).try_for_each(|&member| engine.check_alive(members.peer(member))),
            survivors: [members.side, members.side ^ 1].map(survivors_of),
        }
    }
}
