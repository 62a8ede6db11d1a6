//! Recovery from lost ranks: what the MPI Forum's draft calls User Level Failure Mitigation.
//!
//! The launcher is the only failure detector. It tells every process of every death, on a thread that does nothing but
//! leave the news here. Whichever thread next polls acts on it, under the engine's lock: it cuts the peer off, marks
//! each communicator's [`standing`], and fails what can no longer end. The same code serves the [notices](notice) by
//! which processes revoke communicators, ask about [collective calls](calls) and reach [agreement].

mod agreement;
mod calls;
mod notice;
mod standing;
mod tree;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ferrule_bootstrap::Departure;
use ferrule_transports::{Peer, ProcessId};
use rustc_hash::FxHashSet;

pub(crate) use self::agreement::Agreed;
use self::calls::Calls;
pub(crate) use self::calls::Enrolment;
use self::notice::Notice;
#[cfg(fuzzing)]
pub use self::notice::fuzz_notice;
pub(super) use self::standing::Standing;
use self::tree::Members;
use super::contexts::Contexts;
use super::open::failed;
use super::scheduler::Sleeper;
use super::{Awaited, ContextTable, Locked, Roster, Runtime};
use crate::engine::{Duty, Engine, Fate, Pending, Request, Tiding};
use crate::envelope::{Context, Envelope, Lane, Source, Tag};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::process::Process;
use crate::{log, threads};

/// How long the progress thread stays awake after a death. The others learn of it at about the same time, and may then
/// need an answer from a rank that computes.
const VIGILANCE: Duration = Duration::from_secs(5);

/// The launcher's news, until a thread that has the engine's lock takes it.
#[derive(Default)]
pub(super) struct Mailbox {
    departures: Mutex<Vec<Departure>>,
    /// Some peer has been cut off.
    has_had_any: AtomicBool,
}

impl Mailbox {
    fn departures(&self) -> MutexGuard<'_, Vec<Departure>> {
        self.departures.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Recovery {
    process: Arc<Process>,
    contexts: Arc<Contexts>,
    mailbox: Arc<Mailbox>,
    /// The peers that have been cut off, in that order.
    gone: Vec<Peer>,
    last_loss: Option<Instant>,
    calls: Calls,
    /// Notices that have come before their communicator is ready.
    early: Vec<(Peer, Context, Notice)>,
    /// The communicators that may have something to do.
    to_revisit: BTreeMap<u32, Arc<Roster>>,
    /// Some pending operation may be doomed.
    must_review: bool,
}

impl Recovery {
    pub(super) fn new(process: Arc<Process>, contexts: Arc<Contexts>, mailbox: Arc<Mailbox>) -> Self {
        if process.is_tolerant() {
            let job = Roster::new(Context::FINALIZE, Group::of_range(0..process.job_size() as u32, process.me()), None);
            job.fill_contexts(ContextTable::Uniform(Context::FINALIZE), None);
            contexts.list(job.into());
        }
        let (gone, last_loss, calls, early, to_revisit, must_review) = Default::default();
        Self { process, contexts, mailbox, gone, last_loss, calls, early, to_revisit, must_review }
    }

    /// Whether the progress thread is to keep answering.
    pub(super) fn is_vigilant(&self) -> bool {
        self.last_loss.is_some_and(|at| at.elapsed() < VIGILANCE)
    }

    /// The communicator that a message with this `envelope` to a `peer` was sent on.
    fn sender(&self, rosters: &[Arc<Roster>], peer: Peer, envelope: Envelope) -> Option<Arc<Roster>> {
        let context = envelope.context.lane(Lane::PointToPoint);
        let listed = rosters.iter().find(|roster| roster.context_of(peer) == Some(context)).cloned();
        listed.or_else(|| self.calls.roster(context, Tag(envelope.raw_tag())).filter(|_| context == Context::RESERVED))
    }
}

fn tell(engine: &mut Engine, roster: &Roster, member: Peer, notice: &Notice) {
    engine.send_notice(member, &notice.encode(roster.context_of(member).expect("the communicator is ready")));
}

impl Runtime {
    /// Starts the thread that hears of deaths, if the job outlives them.
    pub(super) fn watch_job(&self) -> Result<()> {
        let Some(departures) = self.process().job().watch().map_err(failed)? else { return Ok(()) };
        let runtime = self.clone();
        threads::spawn(move || departures.for_each(|it| runtime.report_departure(it))).map(drop).map_err(failed)
    }

    /// Takes the launcher's word that a process has ended.
    ///
    /// It needs no lock, since whoever has that may be waiting for one that the dead process holds in shared memory.
    pub fn report_departure(&self, departure: Departure) {
        let process = self.process();
        if let Some(node) = process.node_memory().filter(|_| departure.job == process.id().job) {
            node.member(Peer(departure.rank)).inspect(|&member| node.mark_lost(member));
        }
        let mut departures = self.0.mailbox.departures();
        departures.push(departure);
        self.0.signals.set_has_news(true);
        drop(departures);
        self.0.scheduler.wake(Sleeper::Caller);
        self.0.signals.set_duty(self.0.signals.duty().max(Duty::Watching));
        if self.wake_progress_thread().is_err() {
            self.0.signals.set_duty(Duty::Off);
        }
    }

    /// Waits until all ranks of the job have come or are gone.
    pub(crate) fn agree_to_finalize(&self) -> Result<()> {
        let roster = self.0.contexts.roster(Context::FINALIZE).expect("a job that outlives its ranks has it");
        let decision = self.vote(&roster, 0, None)?.decision();
        self.block_on_for(|| Awaited::Collective(Context::WORLD), decision);
        Ok(())
    }

    #[inline]
    pub(super) fn has_lost_ranks(&self) -> bool {
        self.0.mailbox.has_had_any.load(Relaxed)
    }

    /// Whether the job goes on when a rank dies.
    #[inline]
    pub fn outlives_ranks(&self) -> bool {
        self.process().is_tolerant()
    }
}

impl Locked {
    /// Acts on what the launcher and other processes have told. True if there was anything.
    #[inline(always)]
    pub(crate) fn heed_news(&mut self) -> bool {
        let has_news = self.signals().has_news();
        if has_news {
            self.act_on_news();
        }
        has_news
    }

    /// A whole poll. True if anything moved.
    #[inline(always)]
    pub(super) fn progress_and_heed_news(&mut self) -> bool {
        self.progress() | self.heed_news()
    }

    #[cold]
    fn act_on_news(&mut self) {
        let departures = {
            let mut departures = self.recovery.mailbox.departures();
            self.signals().set_has_news(false);
            std::mem::take(&mut *departures)
        };
        for Departure { job, rank, has_finalized } in departures {
            let peer = self.peers().identify(ProcessId { job, rank });
            self.lose(peer, if has_finalized { Fate::Finalized } else { Fate::Failed });
        }
        for (from, context, notice) in std::mem::take(&mut self.recovery.early) {
            self.hear(from, context, notice);
        }
        // All is heard before any step is taken, as rule 4 of agreement asks.
        while let Some(tiding) = self.take_tiding() {
            match tiding {
                Tiding::Suspect(peer, why) => self.accuse(peer, &why),
                Tiding::Notice(from, bytes) => {
                    let (context, notice) = Notice::decode(&bytes).unwrap_or_else(|| self.refuse_notice());
                    self.hear(from, context, notice);
                }
            }
        }
        for roster in std::mem::take(&mut self.recovery.to_revisit).into_values() {
            roster.do_duties(self);
        }
        if std::mem::take(&mut self.recovery.must_review) {
            self.review_all();
        }
        self.flush();
        self.note_change();
    }

    fn refuse_notice(&self) -> ! {
        self.recovery.process.fatal("a peer sent a notice that makes no sense. Do both run one version of Ferrule?")
    }

    fn accuse(&mut self, peer: Peer, why: &str) {
        if !self.fate(peer).is_gone() {
            let ProcessId { job, rank } = self.peers().process(peer);
            self.recovery.process.job().accuse(job, rank, why);
        }
    }

    fn lose(&mut self, peer: Peer, fate: Fate) {
        if peer == self.recovery.process.me() && fate == Fate::Failed {
            self.recovery.process.say("the other ranks count this one as lost, so it ends");
            self.recovery.process.exit(1);
        }
        if peer == self.recovery.process.me() || self.fate(peer).is_gone() {
            return;
        }
        self.recovery.mailbox.has_had_any.store(true, Relaxed);
        let (Self { engine, recovery, .. }, id) = (&mut *self, |it: &Arc<Roster>| it.context().0);
        let rosters = recovery.contexts.rosters();
        let own_context = |context| {
            recovery.sender(&rosters, peer, Envelope::of(context, 0, 0)).map_or(Context::SELF, |it| it.context())
        };
        engine.cut_off(peer, fate, own_context);
        tracing::warn!(target: log::FALLBACK, "{}", engine.check_alive(peer).expect_err("it has been cut off"));
        let affected = rosters.into_iter().filter(|roster| roster.is_ready() && roster.note_loss(peer, fate));
        recovery.to_revisit.extend(affected.map(|roster| (id(&roster), roster)));
        recovery.calls.note_loss(peer, fate);
        recovery.gone.push(peer);
        (recovery.last_loss, recovery.must_review) = (Some(Instant::now()), true);
    }

    fn hear(&mut self, from: Peer, context: Context, notice: Notice) {
        match notice {
            Notice::Ask { tag, lost, reply_to } => {
                // Until this process knows of the loss too, it may yet begin the call.
                let lost = self.peers().identify(lost);
                self.lose(lost, Fate::Failed);
                self.hear_ask((context, tag), from, reply_to);
            }
            Notice::Ended { tag } => {
                self.hear_ended((context, tag), from);
                self.recovery.must_review = true;
            }
            _ if self.recovery.contexts.is_unready(context) => self.recovery.early.push((from, context, notice)),
            _ => match (self.recovery.contexts.roster(context), notice) {
                (Some(roster), notice) => self.hear_on(&roster, from, &notice),
                (None, Notice::Revoke { reply_to }) => self.send_notice(from, &Notice::Absent.encode(reply_to)),
                (None, _) => {}
            },
        }
    }

    fn hear_on(&mut self, roster: &Arc<Roster>, from: Peer, notice: &Notice) {
        let members = Members::of(roster, self);
        let sender = members.number_of(from).unwrap_or_else(|| self.refuse_notice());
        match *notice {
            Notice::Vote { number, ref tally } | Notice::Decision { number, ref tally } => {
                tally.failed.iter().for_each(|&member| self.lose(members.peer(member), Fate::Failed));
                let agreements = &mut roster.standing().agreements;
                match notice {
                    Notice::Vote { .. } => agreements.hear_vote(number, sender, tally.clone()),
                    _ => agreements.hear_decision(number, sender, tally.clone()),
                }
            }
            Notice::Absent => roster.note_absence(sender),
            _ => roster.note_revocation(),
        }
        self.revisit(roster);
    }

    /// Has the next [`Locked::heed_news`] do a communicator's duties.
    fn revisit(&mut self, roster: &Arc<Roster>) {
        self.recovery.to_revisit.insert(roster.context().0, Arc::clone(roster));
        self.recovery.must_review |= roster.is_disturbed();
        self.signals().set_has_news(true);
    }

    /// Tells a communicator that has just become ready what has happened so far.
    pub(super) fn welcome(&mut self, roster: &Roster) {
        self.recovery.gone.iter().for_each(|&peer| _ = roster.note_loss(peer, self.fate(peer)));
        if !self.recovery.early.is_empty() {
            self.act_on_news();
        }
        self.forget_freed();
    }

    /// Forgets the communicators that were freed long ago, unless a receive or an agreement on them is under way.
    fn forget_freed(&mut self) {
        let mut overdue = self.recovery.contexts.overdue();
        if let count @ 1.. = overdue.len() {
            let pending = self.all_pending();
            let context_of = |request| match self.pending_of(request)? {
                Pending::Receive(pattern) => Some(pattern.context.lane(Lane::PointToPoint)),
                _ => None,
            };
            let awaited: FxHashSet<_> = pending.into_iter().filter_map(context_of).collect();
            overdue.retain(|it| awaited.contains(&it.context()) || it.standing().agreements.are_under_way());
            self.recovery.contexts.forget(count, overdue);
        }
    }

    fn review_all(&mut self) {
        let rosters = self.recovery.contexts.rosters();
        for request in self.all_pending() {
            let roster = match self.pending_of(request) {
                Some(Pending::Send(peer, envelope)) => self.recovery.sender(&rosters, peer, envelope),
                Some(Pending::Receive(pattern)) => self.recovery.receiver(pattern),
                _ => None,
            };
            roster.filter(|roster| roster.is_disturbed()).inspect(|roster| self.review(roster, request));
        }
        let revoked: Vec<_> = rosters.iter().filter(|it| it.check_revocation(Tag(0)).is_err()).collect();
        self.discard_unexpected(|envelope| {
            let context = envelope.context.lane(Lane::PointToPoint);
            envelope.raw_tag() != Tag::LAST.0 && revoked.iter().any(|roster| roster.context() == context)
        });
    }

    /// Aborts a send or a receive on a disturbed communicator, if it can no longer end.
    #[cold]
    pub(crate) fn review(&mut self, roster: &Roster, request: Request) {
        let (peer, envelope) = match self.pending_of(request) {
            Some(Pending::Send(peer, envelope)) => (Some(peer), envelope),
            Some(Pending::Receive(pattern)) => (roster.source_of(pattern), pattern),
            _ => return,
        };
        let outcome = match peer.filter(|_| envelope.context.is_collective()) {
            Some(peer) => self.check_partner(roster, Tag(envelope.raw_tag()), peer),
            None => roster.check_messages(self, peer),
        };
        outcome.unwrap_or_else(|error| self.abort(request, error, roster.context()));
    }

    /// If a request is a receive from any source that an unacknowledged failure interrupts, gives that error and the
    /// context to raise it on.
    #[inline(always)]
    pub(super) fn interruption(&mut self, request: Request) -> Option<(Error, Context)> {
        if self.recovery.gone.is_empty() { None } else { self.interruption_after_loss(request) }
    }

    #[inline(always)]
    pub(super) fn is_interrupted(&mut self, request: Request) -> bool {
        self.interruption(request).is_some()
    }

    #[cold]
    fn interruption_after_loss(&mut self, request: Request) -> Option<(Error, Context)> {
        let Some(Pending::Receive(pattern)) = self.pending_of(request) else { return None };
        let roster = (pattern.source() == Source::Any).then(|| self.recovery.receiver(pattern))??;
        Some((roster.check_wildcards(self).err()?, roster.context()))
    }
}

impl Recovery {
    /// The communicator that a receive with this `pattern` was posted on.
    fn receiver(&self, pattern: Envelope) -> Option<Arc<Roster>> {
        let reserved = || self.calls.roster(pattern.context.lane(Lane::PointToPoint), Tag(pattern.raw_tag()));
        self.contexts.roster(pattern.context).or_else(reserved)
    }
}
