//! When the head explains what is wrong with a job: standstills, stacks, crashes and the findings of `--check`.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use ferrule_bootstrap::report::Finding;
use ferrule_observe::source::Site;

use super::stacks::{self, Backtraces, Crash, Process};
use super::verdict::Verdict;
use super::wait_for::WaitForGraph;
use super::watch::Standstill;
use super::{Head, Stage};
use crate::channel::earliest;
use crate::options::OnDeadlock;
use crate::wire::{NodeId, Order, RankId, Stack};

/// How long the agents have to send their ranks' stacks.
const SAMPLING: Duration = Duration::from_secs(5);
/// In a job that goes on, how long a backtrace waits for others like it.
const GATHERING: Duration = Duration::from_millis(300);
const MAX_FINDINGS: usize = 100;

#[derive(Default)]
pub(super) struct Explanations {
    /// Counts the requests for stacks.
    round: u32,
    sample: Option<Sample>,
    /// The crashes that have yet to be shown, and when that is due.
    crashes: Option<(Vec<Crash>, Instant)>,
    backtraces: Backtraces,
    findings: HashSet<(String, Vec<Site>)>,
}

struct Sample {
    stacks: Vec<(Stack, Vec<Process>)>,
    /// How many agents have yet to answer, and until when.
    awaited: usize,
    until: Instant,
}

impl Head {
    pub(super) fn graph(&self) -> String {
        WaitForGraph::new(&self.watch.reports).draw(self.live.keys().copied())
    }

    /// Acts on ranks that have waited for a while with nothing changing.
    pub(super) fn look_at_waits(&mut self, now: Instant) {
        for rank in self.watch.take_awaited(self.live.len(), now) {
            self.live.get(&rank).inspect(|&&node| self.nodes.order(node, &Order::Awaited(rank)));
        }
        if let Some(round) = self.watch.suspect(self.live.len(), self.nodes.count(), now) {
            self.nodes.order_all(&Order::Confirm(round));
        }
    }

    pub(super) fn report_standstill(&mut self) {
        const STILL: &str = "and no message is on its way";
        match (self.watch.standstill(), self.options.on_deadlock) {
            (Standstill::Buffering, _) => self.terminal.say(&format!(
                "check: a send completes only because it is buffered. If it waited for its receive, as it may, no rank \
                 could go on:{}",
                self.graph()
            )),
            (_, OnDeadlock::Ignore) => {}
            (Standstill::Polling, _) => self.terminal.say(&format!(
                "the job may be stuck: every rank is waiting or polling, {STILL}:{}\n\
                 The job is left running, since a rank that polls may yet do something else.",
                self.graph()
            )),
            (Standstill::Deadlock, action) => {
                let report = format!("deadlock: every rank is waiting, {STILL}:{}", self.graph());
                if action == OnDeadlock::Abort {
                    return self.fail(Verdict::outside(1, report));
                }
                self.terminal
                    .say(&(report + "\nThe job is left running, for a debugger. `--on-deadlock abort` ends it."));
            }
        }
    }

    /// Asks for all ranks' stacks, unless they are on their way.
    pub(super) fn ask_for_stacks(&mut self) {
        if self.explanations.sample.is_none() {
            let (awaited, until) = (self.nodes.count(), Instant::now() + SAMPLING);
            self.explanations.sample = Some(Sample { stacks: Vec::new(), awaited, until });
            self.explanations.round += 1;
            self.nodes.order_all(&Order::Sample(self.explanations.round));
        }
    }

    pub(super) fn hear_stacks(&mut self, node: NodeId, round: u32, stacks: Vec<(Stack, Vec<(RankId, i32)>)>) {
        if let Some(sample) = self.explanations.sample.as_mut().filter(|_| round == self.explanations.round) {
            let on_host = |(rank, process)| (rank, self.nodes.name(node).to_owned(), process);
            sample
                .stacks
                .extend(stacks.into_iter().map(|(stack, ranks)| (stack, ranks.into_iter().map(on_host).collect())));
            sample.awaited = sample.awaited.saturating_sub(1);
        }
    }

    pub(super) fn hear_crash(&mut self, crash: Crash) {
        self.explanations.crashes.get_or_insert_with(|| (Vec::new(), Instant::now() + GATHERING)).0.push(crash);
    }

    pub(super) fn hear_finding(&mut self, finding: &Finding) {
        let findings = &mut self.explanations.findings;
        if findings.len() < MAX_FINDINGS && findings.insert(finding.key()) {
            let end = if findings.len() == MAX_FINDINGS { "\nFurther findings are not shown." } else { "" };
            self.terminal.say(&(finding.describe() + end));
        }
    }

    /// When something is due while the job runs. Once it is ending, all waits for its end.
    pub(super) fn explanations_due(&self) -> Option<Instant> {
        let Explanations { sample, crashes, .. } = &self.explanations;
        earliest([sample.as_ref().map(|sample| sample.until), crashes.as_ref().map(|&(_, due)| due)])
    }

    /// Prints what is due by `now`.
    pub(super) fn explain(&mut self, now: Instant) {
        if matches!(self.stage, Stage::Running) {
            if self.explanations.crashes.as_ref().is_some_and(|&(_, due)| due <= now) {
                self.print_backtraces();
            }
            if self.explanations.sample.as_ref().is_some_and(|it| it.awaited == 0 || it.until <= now) {
                self.print_stacks();
            }
        }
    }

    pub(super) fn print_backtraces(&mut self) {
        let (mut crashes, _) = self.explanations.crashes.take().unzip();
        crashes.iter_mut().for_each(|crashes| crashes.sort_by_key(|crash| crash.rank));
        for message in self.explanations.backtraces.describe(&crashes.unwrap_or_default()) {
            self.terminal.say(&message);
        }
    }

    pub(super) fn print_stacks(&mut self) {
        if let Some(Sample { stacks, .. }) = self.explanations.sample.take().filter(|sample| !sample.stacks.is_empty())
        {
            self.terminal.say(&format!("the ranks' stacks, from the outside in:{}", stacks::draw(&stacks)));
        }
    }
}
