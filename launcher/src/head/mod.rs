//! The head: the process that the user starts, from the first rank's start to the job's exit status.

mod barrier;
mod console;
mod explain;
mod files;
mod input;
mod jobs;
mod losses;
mod nodes;
mod plan;
mod recording;
mod signals;
mod stacks;
mod terminal;
mod verdict;
mod wait_for;
mod watch;
mod words;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::getppid;

use self::explain::Explanations;
use self::input::Input;
use self::jobs::Job;
use self::losses::Losses;
use self::nodes::Nodes;
use self::plan::{Plan, Planner};
use self::recording::Recording;
use self::signals::Signals;
use self::terminal::Terminal;
use self::verdict::{Verdict, signal_status};
use self::watch::Watch;
use crate::channel::{Poll, earliest};
use crate::options::Options;
use crate::tree::LinkId;
use crate::wire::{Event, Exit, NodeId, Order, RankId, SIGNAL_GRACE};
use crate::{RankProcess, Result, processes};

/// After a failure, how long the other ranks have to explain it or to turn out to be its cause.
const INQUEST: Duration = Duration::from_millis(100);

/// How long ranks have between SIGTERM and SIGKILL after a failure.
const FAILURE_GRACE: Duration = Duration::from_millis(400);

/// How long the ranks' leftover children, such as a `tee`, have to finish after the last rank.
const LEFTOVER_DELAY: Duration = Duration::from_millis(500);

/// How long an ending job waits for a silent agent or a stalled reader.
const FAREWELL: Duration = Duration::from_secs(4);

/// The status of timeout(1).
const TIMEOUT_STATUS: u8 = 124;

const FIRST_RANK: RankId = RankId { job: 0, rank: 0 };

type OnStart = fn(Vec<RankProcess>);

#[derive(Clone, Copy)]
enum Stage {
    Running,
    /// Something has failed, and the ranks will be ended at this time.
    Failing(Instant),
    /// The agents have been told to end, and were last heard at this time.
    Ending(Instant),
}

#[derive(Clone, Copy)]
enum Source {
    Signals,
    Input,
    Link(LinkId),
}

struct Head {
    options: Options,
    planner: Planner,
    terminal: Terminal,
    nodes: Nodes,
    jobs: Vec<Job>,
    /// The ranks that have neither exited nor failed, with their nodes.
    live: BTreeMap<RankId, NodeId>,
    /// Published ports, by service.
    names: HashMap<String, String>,
    input: Input,
    signals: Signals,
    /// The ranks that have ended in each way, if the user wants to know.
    exits: BTreeMap<Exit, Vec<RankId>>,
    watch: Watch,
    explanations: Explanations,
    recording: Recording,
    /// The first job's processes, until they have been given to this function.
    processes: Option<(Vec<RankProcess>, OnStart)>,
    losses: Losses,
    stage: Stage,
    verdict: Option<Verdict>,
    /// The first status other than 0 of a rank that had finalized.
    status: u8,
    /// When the user's time is up. After that, or an interrupt, output that nobody reads is not waited for.
    deadline: Option<Instant>,
}

/// Runs a job and gives its exit status. An error means that nothing was started.
pub(crate) fn run(mut options: Options, on_start: OnStart) -> Result<u8> {
    options.notices().for_each(|notice| eprintln!("mpiexec: {notice}"));
    let adopter = options.programs.is_empty().then(getppid);
    let mut planner = Planner::new(&options)?;
    let plan = if adopter.is_some() { Plan::adopted() } else { planner.plan(&options.programs, &options, true)? };
    let mut head = Head {
        terminal: Terminal::new(std::mem::take(&mut options.output))
            .map_err(|error| format!("cannot handle signals: {error}"))?,
        input: Input::default(),
        signals: Signals::default(),
        exits: BTreeMap::new(),
        deadline: options.timeout.map(|timeout| Instant::now() + timeout),
        nodes: Nodes::new(&options)?,
        recording: Recording::new(&options)?,
        explanations: Explanations::default(),
        processes: Some((Vec::new(), on_start)),
        options,
        planner,
        jobs: Vec::new(),
        live: BTreeMap::new(),
        names: HashMap::new(),
        watch: Watch::default(),
        losses: Losses::default(),
        stage: Stage::Running,
        verdict: None,
        status: 0,
    };
    if head.options.shows.allocation {
        head.terminal.say(&head.planner.describe_allocation());
    }
    if head.options.is_debugged && !head.options.is_quiet {
        head.terminal.say("gdb has the input. `run` starts its rank, Ctrl-C stops it, and `quit` ends the job.");
    }
    if let Err(reason) = head.launch(plan, None, &Vec::new()) {
        head.fail(Verdict::outside(1, reason));
    }
    while !head.nodes.tree.is_spent() {
        head.step();
    }
    // An adopted rank is no agent's child, but it must not wait for spawned ranks that have failed.
    let stranded = adopter.filter(|&parent| head.live.contains_key(&FIRST_RANK) && getppid() == parent);
    let status = head.conclude();
    processes::signal(stranded, Signal::SIGTERM);
    Ok(status)
}

impl Head {
    /// Waits once, and deals with what happened.
    fn step(&mut self) {
        let held_until = self.terminal.advance(false);
        let flushed = self.flush();
        let mut poll = Poll::new();
        poll.readable(&self.terminal.signals, Source::Signals);
        if self.input.is_wanted() {
            poll.readable(&io::stdin(), Source::Input);
        }
        // While output is stalled nothing more is taken, so the ranks wait instead of filling memory.
        self.nodes.tree.watch(&mut poll, Source::Link, flushed);
        let stage_ends = match self.stage {
            Stage::Running => {
                earliest([self.deadline, self.watch.deadline(), self.losses.deadline(), self.explanations_due()])
            }
            Stage::Failing(until) => Some(until),
            Stage::Ending(heard) => Some(self.farewell(heard)),
        };
        for source in poll.wait(earliest([held_until, stage_ends, self.signals.deadline(), self.nodes.tree.deadline()]))
        {
            match source {
                Source::Signals => self.hear_signals(),
                Source::Input => {
                    self.input.read().into_iter().for_each(|(nodes, order)| self.nodes.tree.order(&nodes, &order))
                }
                Source::Link(link) => {
                    self.nodes.tree.hear(link);
                    self.take_events();
                }
            }
        }
        self.nodes.tree.keep_time(flushed);
        self.take_events();
        self.keep_time();
    }

    /// Writes the output that is ready, and says whether none is left.
    fn flush(&mut self) -> bool {
        if let Err(reason) = self.terminal.files.flush() {
            self.fail(Verdict::outside(1, reason));
        }
        match self.terminal.flush(self.deadline) {
            Ok(true) => {}
            Ok(false) if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) => self.terminal.discard(),
            Ok(false) => return false,
            Err(Errno::EPIPE) => self.fail(Verdict::outside(signal_status(libc::SIGPIPE), String::new())),
            Err(errno) => self.fail(Verdict::outside(1, format!("cannot write the job's output: {}", errno.desc()))),
        }
        true
    }

    fn take_events(&mut self) {
        while let Some((node, event)) = self.nodes.tree.next_event() {
            // Only agents are worth waiting for. What a login script has left running may print for ever.
            if let (Stage::Ending(heard), false) = (&mut self.stage, matches!(event, Event::Remark(_))) {
                *heard = Instant::now();
            }
            self.handle(node, event);
        }
    }

    /// When to give up agents that were last `heard` then.
    fn farewell(&self, heard: Instant) -> Instant {
        self.signals.reprieve_ends.map_or(heard, |until| until.max(heard)) + FAREWELL
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        self.settle_inquiry(now);
        self.announce_finalized();
        self.explain(now);
        match self.stage {
            Stage::Running if self.live.is_empty() => self.end(LEFTOVER_DELAY, Signal::SIGTERM, FAILURE_GRACE),
            Stage::Running if self.deadline.is_some_and(|deadline| deadline <= now) => {
                let seconds = self.options.timeout.unwrap_or_default().as_secs_f64();
                let message = format!("the time limit of {seconds} s is up:{}", self.graph());
                self.verdict = Some(Verdict::outside(TIMEOUT_STATUS, message));
                self.ask_for_stacks();
                match self.options.grace {
                    Some(_) => self.end_by(&Order::Terminate),
                    None => self.end(Duration::ZERO, Signal::SIGTERM, SIGNAL_GRACE),
                }
            }
            Stage::Running if self.watch.deadline().is_some_and(|deadline| deadline <= now) => self.look_at_waits(now),
            Stage::Running => self.settle_disputes(now),
            Stage::Failing(until) if until <= now || self.live.is_empty() => {
                self.end(Duration::ZERO, Signal::SIGTERM, FAILURE_GRACE);
            }
            Stage::Ending(heard) if self.farewell(heard) <= now => self.nodes.tree.abandon(),
            _ => {}
        }
    }

    /// Notes a failure, which ends the job. Once the ranks are being ended, their deaths are no news.
    fn fail(&mut self, verdict: Verdict) {
        match self.stage {
            Stage::Running => self.stage = Stage::Failing(Instant::now() + INQUEST),
            Stage::Failing(_) => {}
            Stage::Ending(_) if self.verdict.is_none() => {}
            Stage::Ending(_) => return,
        }
        if self.verdict.as_ref().is_none_or(|earlier| verdict.blame < earlier.blame) {
            self.verdict = Some(verdict);
        }
    }

    fn end(&mut self, delay: Duration, signal: Signal, grace: Duration) {
        self.end_by(&Order::End { delay, signal: signal as i32, grace });
    }

    fn end_by(&mut self, order: &Order) {
        self.nodes.order_all(order);
        self.nodes.tree.stop_reaching();
        (self.stage, self.input) = (Stage::Ending(Instant::now()), Input::default());
    }

    /// Writes what has been recorded, prints the rest of the output and the verdict, and gives the exit status.
    fn conclude(mut self) -> u8 {
        self.stage = Stage::Ending(Instant::now());
        self.terminal.advance(true);
        self.drain();
        for (exit, ranks) in std::mem::take(&mut self.exits) {
            self.terminal.say(&format!("{}: {exit}", words::ranks(ranks)));
            self.drain();
        }
        let ending = self.verdict.as_ref().map(|verdict| verdict.message.clone()).filter(|message| !message.is_empty());
        for outcome in self.recording.finish(ending.as_deref()) {
            self.status = if outcome.is_err() && self.status == 0 { 1 } else { self.status };
            self.terminal.say(&outcome.unwrap_or_else(|failure| failure));
        }
        self.print_backtraces();
        ending.iter().for_each(|message| self.terminal.say(message));
        self.print_stacks();
        self.drain();
        self.nodes.tree.finish();
        self.verdict.map_or(self.losses.status().unwrap_or(self.status), |verdict| verdict.status)
    }

    fn drain(&mut self) {
        while !self.flush() {
            self.hear_signals();
        }
    }
}
