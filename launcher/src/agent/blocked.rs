//! Passes on to the head what ranks wait for, but only when that changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferrule_bootstrap::report::{News, Report};

use crate::wire::{Event, RankId};

/// A waiting rank speaks about four times a second. One that does not has been stopped, and may have messages to take.
const SILENCE: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct BlockedRanks {
    /// The last report of each waiting rank, and when it stops counting unless it has already.
    waiting: BTreeMap<RankId, (Report, Option<Instant>)>,
    /// Those of them that are leaving, and that the head has seen others wait for.
    awaited: BTreeSet<RankId>,
}

impl BlockedRanks {
    pub(super) fn hear(&mut self, rank: RankId, news: News) -> Option<Event> {
        let expiry = Instant::now() + SILENCE;
        let report = match news {
            News::Found(finding) => return Some(Event::Found(finding)),
            News::WaitsAt(report) => return self.hear(rank, News::Waits(report.into())),
            News::Waits(report) => {
                self.waiting.insert(rank, (report.clone(), Some(expiry)));
                Some(report)
            }
            News::StillWaits => {
                let (report, until) = self.waiting.get_mut(&rank)?;
                Some(until.replace(expiry).is_none().then(|| report.clone())?)
            }
            News::Resumed => {
                self.awaited.remove(&rank);
                self.waiting.remove(&rank).map(|_| None)?
            }
        };
        Some(Event::Blocked { rank, report })
    }

    pub(super) fn note_awaited(&mut self, rank: RankId) {
        self.awaited.extend(self.waiting.contains_key(&rank).then_some(rank));
    }

    pub(super) fn is_awaited(&self, rank: RankId) -> bool {
        self.awaited.contains(&rank)
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.waiting.values().filter_map(|&(_, until)| until).min()
    }

    /// Withdraws the reports of ranks that have fallen silent.
    pub(super) fn expire(&mut self, now: Instant) -> impl Iterator<Item = Event> {
        let silent = move |(&rank, (_, until)): (&RankId, &mut (Report, Option<Instant>))| {
            until.take_if(|until| *until <= now).map(|_| Event::Blocked { rank, report: None })
        };
        self.waiting.iter_mut().filter_map(silent)
    }
}
