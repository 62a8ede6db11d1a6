//! Decides when the ranks have come to a standstill.
//!
//! That is when all of them have waited for a while with nothing changing and nothing in flight, and every agent then
//! confirms that it has no news on the way.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use ferrule_bootstrap::report::{Call, Hope, Kind, Member, Report};
use ferrule_observe::source::Site;

use crate::wire::RankId;

/// Longer than an agent takes to notice that a rank has fallen silent.
const STILLNESS: Duration = Duration::from_secs(2);

/// What a standstill is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standstill {
    Deadlock,
    /// Some ranks poll, and may give up at any time.
    Polling,
    /// `--check` holds back sends that have been buffered, and soon lets them go.
    Buffering,
}

impl Standstill {
    /// How long it must last.
    fn stillness(self) -> Duration {
        match self {
            Self::Deadlock => STILLNESS,
            Self::Polling => Duration::from_secs(5),
            Self::Buffering => Duration::from_millis(400),
        }
    }
}

#[derive(Default)]
pub(super) struct Watch {
    pub(super) reports: BTreeMap<RankId, Report>,
    state: State,
    /// Tells answers to the latest question from those to earlier ones.
    round: u32,
    /// Whether this standstill has been reported. A thread's waking and sleeping again makes it no new one.
    reported: Option<BTreeMap<RankId, Report>>,
    /// How many of the reports poll, and how many await a receipt.
    counts: [usize; 2],
    /// The polls and the buffered sends that have been reported. A right program may stand still in them often.
    reported_sites: HashSet<Site>,
}

#[derive(Default)]
enum State {
    /// There is nothing to look at until something changes.
    #[default]
    Idle,
    /// Nothing has changed since.
    Still(Instant),
    /// This many agents have yet to confirm.
    Confirming(usize),
}

impl Watch {
    /// Notes what a rank waits for now, if anything.
    pub(super) fn update(&mut self, rank: RankId, report: Option<Report>, now: Instant) {
        let counts = |report: Option<&Report>| {
            let has = |is_so: fn(&Call) -> bool| usize::from(report.is_some_and(|it| it.calls.iter().any(is_so)));
            [has(|call| call.is_polling), has(Call::awaits_receipt)]
        };
        let (new, old) = (counts(report.as_ref()), counts(self.reports.remove(&rank).as_ref()));
        self.counts = std::array::from_fn(|index| self.counts[index] + new[index] - old[index]);
        self.reports.extend(report.map(|report| (rank, report)));
        self.state = if self.reports.is_empty() { State::Idle } else { State::Still(now) };
    }

    /// What it is if the ranks stay as they are.
    pub(super) fn standstill(&self) -> Standstill {
        match self.counts {
            [0, 0] => Standstill::Deadlock,
            [_, 0] => Standstill::Polling,
            _ => Standstill::Buffering,
        }
    }

    /// The sites at which that is no deadlock.
    fn soft_sites(&self) -> impl Iterator<Item = &Site> {
        let is_polling = self.standstill() == Standstill::Polling;
        let calls = self.reports.values().flat_map(|report| &report.calls);
        calls
            .filter(move |call| if is_polling { call.is_polling } else { call.awaits_receipt() })
            .map(|call| &call.site)
    }

    fn is_new(&self) -> bool {
        match self.standstill() {
            Standstill::Deadlock => self.reported.as_ref() != Some(&self.reports),
            _ => self.soft_sites().any(|site| !self.reported_sites.contains(site)),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        if let State::Still(since) = self.state { Some(since + self.standstill().stillness()) } else { None }
    }

    /// The leaving ranks that others wait for in vain. They then have time to go before anything is reported.
    ///
    /// That is plain when all `live` ranks stand still, or one waits for nothing but the leaving rank. Another thread of
    /// the waiting rank may yet come to meet the leaving one, but that would be of no use in `MPI_Finalize`.
    pub(super) fn take_awaited(&mut self, live: usize, now: Instant) -> Vec<RankId> {
        let (do_all_wait, mut hopes) = (self.reports.len() == live, HashMap::<Member, Option<Hope>>::new());
        let (mut collectives, mut leaving) = (HashMap::new(), Vec::new());
        for (&id, report) in self.reports.iter().filter(|(_, it)| it.hope.is_none_or(|hope| hope == Hope::Thread)) {
            for call in &report.calls {
                if call.is_leaving {
                    leaving.push((id, (report.job, id.rank), call.name() == "MPI_Finalize"));
                } else if let Some(need) = call.needs.first().filter(|need| need.kind != Kind::Receipt) {
                    match need.peer.filter(|_| call.needs.iter().all(|other| other.peer == need.peer)) {
                        Some(peer) => {
                            _ = hopes.entry(peer).and_modify(|it| *it = report.hope.min(*it)).or_insert(report.hope)
                        }
                        None if do_all_wait && need.kind == Kind::Collective => {
                            _ = collectives.insert(need.comm.id, &need.comm)
                        }
                        None => {}
                    }
                }
            }
        }
        let is_standstill = do_all_wait && self.standstill() != Standstill::Buffering && self.is_hopeless();
        leaving.retain(|&(_, member, is_final)| {
            is_standstill
                || hopes.get(&member).is_some_and(|hope| is_final || hope.is_none())
                || is_final && collectives.values().any(|comm| comm.has(member))
        });
        if !leaving.is_empty() {
            self.state = State::Still(now);
        }
        leaving.into_iter().map(|(id, ..)| id).collect()
    }

    /// The round that all `agents` are to confirm, if the `live` ranks look deadlocked by `now`.
    pub(super) fn suspect(&mut self, live: usize, agents: usize, now: Instant) -> Option<u32> {
        self.deadline().filter(|&deadline| deadline <= now)?;
        let is_new = self.reports.len() == live && self.is_hopeless() && self.is_new();
        self.state = if is_new { State::Confirming(agents) } else { State::Idle };
        self.round += 1;
        is_new.then_some(self.round)
    }

    /// Takes an agent's confirmation, and says whether that settles it.
    pub(super) fn confirm(&mut self, round: u32) -> bool {
        match &mut self.state {
            State::Confirming(1) if round == self.round => {
                (self.state, self.reported) = (State::Idle, Some(self.reports.clone()));
                self.reported_sites.extend(Vec::from_iter(self.soft_sites().cloned()));
                return true;
            }
            State::Confirming(left) if round == self.round => *left -= 1,
            _ => {}
        }
        false
    }

    fn is_hopeless(&self) -> bool {
        let jobs: HashSet<_> = self.reports.values().map(|report| report.job).collect();
        let needs = self.reports.values().flat_map(|report| &report.calls).flat_map(|call| &call.needs);
        // A job that another launcher runs may act at any time.
        let is_closed = needs.flat_map(|need| &need.comm.members).all(|((job, _), _)| jobs.contains(job));
        is_closed && self.reports.values().all(|it| it.hope.is_none()) && is_balanced(self.reports.values())
    }
}

/// Whether all that these ranks have sent within their jobs has arrived, given that they are all the ranks.
pub(super) fn is_balanced<'a>(reports: impl Iterator<Item = &'a Report>) -> bool {
    let mut in_flight: HashMap<u64, (i64, i64)> = HashMap::new();
    for report in reports {
        let (messages, unanswered) = in_flight.entry(report.job).or_default();
        (*messages, *unanswered) = (messages.wrapping_add(report.messages), unanswered.wrapping_add(report.unanswered));
    }
    in_flight.values().all(|&it| it == (0, 0))
}

#[cfg(test)]
mod tests {
    use ferrule_bootstrap::report::Need;

    use super::*;

    fn two_waiting(second: Report) -> (Watch, Instant) {
        let (mut watch, start) = (Watch::default(), Instant::now());
        watch.update(RankId { job: 0, rank: 0 }, Some(Report::default()), start);
        watch.update(RankId { job: 0, rank: 1 }, Some(second), start);
        assert_eq!(watch.suspect(2, 2, start), None);
        (watch, start + STILLNESS)
    }

    #[test]
    fn every_agent_confirms_and_a_standstill_is_reported_once() {
        let (mut watch, later) = two_waiting(Report::default());
        let round = watch.suspect(2, 2, later).unwrap();
        assert_eq!([watch.confirm(round), watch.confirm(round)], [false, true]);
        watch.update(RankId { job: 0, rank: 1 }, Some(Report::default()), later);
        assert_eq!(watch.suspect(2, 2, later + STILLNESS), None);
    }

    #[test]
    fn a_leaving_rank_is_let_go_only_if_nothing_else_can_end_a_wait_for_it() {
        let report = |call: Call, hope| Some(Report { calls: vec![call], hope, ..Report::default() });
        let need = |rank| Need {
            kind: Kind::Receive,
            peer: Some((0, rank)),
            tag: None,
            comm: <_>::default(),
            near_miss: None,
        };
        for (name, peers, hope, is_let_go) in [
            ("MPI_Win_free", &[0][..], None, true),
            ("MPI_Win_free", &[2], None, false),
            ("MPI_Win_free", &[0, 2], None, false),
            ("MPI_Win_free", &[0], Some(Hope::Thread), false),
            ("MPI_Finalize", &[0], Some(Hope::Thread), true),
            ("MPI_Finalize", &[0], Some(Hope::Transfer), false),
        ] {
            let (mut watch, now, first) = (Watch::default(), Instant::now(), RankId { job: 0, rank: 0 });
            let site = Site { call: Some(name.into()), frame: None };
            watch.update(first, report(Call { site, is_leaving: true, ..Call::default() }, None), now);
            let needs = peers.iter().copied().map(need).collect();
            watch.update(RankId { job: 0, rank: 1 }, report(Call { needs, ..Call::default() }, hope), now);
            assert_eq!(watch.take_awaited(3, now), Vec::from_iter(is_let_go.then_some(first)), "{name} {peers:?}");
        }
    }

    #[test]
    fn news_that_was_on_its_way_clears_the_suspicion() {
        let (mut watch, later) = two_waiting(Report::default());
        let round = watch.suspect(2, 1, later).unwrap();
        watch.update(RankId { job: 0, rank: 1 }, None, later);
        assert!(!watch.confirm(round));
    }

    #[test]
    fn a_running_rank_a_thread_or_a_message_in_flight_is_no_deadlock() {
        let quiet = Report::default;
        for (second, live) in [
            (quiet(), 3),
            (Report { hope: Some(Hope::Thread), ..quiet() }, 2),
            (Report { messages: 1, ..quiet() }, 2),
            (Report { unanswered: 1, ..quiet() }, 2),
        ] {
            let (mut watch, later) = two_waiting(second);
            assert_eq!(watch.suspect(live, 1, later), None);
        }
    }
}
