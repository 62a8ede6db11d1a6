//! The head's part in running jobs: starting them, their barriers, spawning, and the name service.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use ferrule_bootstrap::pmi::mapping;
use ferrule_bootstrap::{Error, default_universe, id_from_name};

use super::barrier::Barrier;
use super::input::Input;
use super::nodes::Loss;
use super::plan::{self, Plan};
use super::stacks::Crash;
use super::verdict::Verdict;
use super::{Head, Stage};
use crate::options::Writer;
use crate::wire::{
    Audience, Event, Exit, Fault, Launch, NodeId, NotStarted, Order, Pairs, Phase, Placement, RankId, Readers, Request,
    job_name,
};
use crate::{RankProcess, Result};

/// How long ranks that handle SIGTERM have after it, unless `--grace` says.
const GRACE: Duration = Duration::from_secs(30);

/// The job of the command line, or a spawned one.
pub(super) struct Job {
    /// What its ranks know it by.
    pub(super) id: u64,
    /// The rank that spawned it.
    parent: Option<RankId>,
    size: u32,
    nodes: Audience,
    pending: Option<Pending>,
    /// How many nodes have not said that they started their ranks.
    starting: usize,
    /// Whether its parent has been told how the spawn went.
    is_answered: bool,
    /// Whether it was a spawn that failed, and is of no more concern.
    cancelled: bool,
    /// Whether any rank is in a barrier.
    waiting: bool,
    barrier: Barrier,
    /// A rank that has exited, which a barrier would wait for in vain, and its node.
    gone: Option<(RankId, NodeId)>,
}

/// What waits for all of a job's nodes to join.
struct Pending {
    launch: Launch,
    /// Some that may not have.
    awaited: Vec<NodeId>,
    input: Input,
}

impl Head {
    pub(super) fn launch(&mut self, plan: Plan, parent: Option<RankId>, pairs: &Pairs) -> Result<()> {
        let nodes = self.nodes.enlist(&plan.hosts)?;
        let job = self.jobs.len() as u32;
        let name = getrandom::u64().map_err(|error| format!("cannot draw a job id: {error}"))?;
        let size = plan.ranks.len() as u32;
        let mapping = mapping::format(&plan.ranks);
        let running = self.live.len() as u32 + size;
        let universe = self.planner.total.map_or_else(|| default_universe(running), |total| total.max(running));
        let universe = self.options.universe.or(Some(universe));
        // Bound as the command line says, spawned ranks would sit on their parents' cores.
        let placement = match parent {
            Some(_) => Placement { report: self.options.placement.report, ..Placement::default() },
            None => Placement { cores: plan.cores.clone(), ..self.options.placement.clone() },
        };
        let writers = (0..).zip(&plan.ranks).map(|(rank, &host)| {
            let node = nodes[host as usize];
            Writer { id: RankId { job, rank }, size, node, host: self.nodes.name(node) }
        });
        self.terminal.create_files(writers.clone())?;
        if self.options.shows.map {
            self.terminal.say(&plan.describe(|host| self.nodes.name(nodes[host])));
        }
        let readers = if parent.is_none() { self.options.readers.clone() } else { Readers::NONE };
        let reading: Vec<_> = writers.filter(|it| readers.include(it.id.rank)).map(|it| it.node).collect();
        let inherits_input = matches!(reading[..], [node] if self.nodes.is_local(node) && !self.options.is_debugged);
        let (input, grace) =
            (Input::to(reading.into_iter().filter(|_| !inherits_input).collect()), self.options.grace.unwrap_or(GRACE));
        self.live.extend((0..).zip(&plan.ranks).map(|(rank, &host)| (RankId { job, rank }, nodes[host as usize])));
        let (pairs, programs) = (pairs.clone(), plan.programs);
        let launch = Launch {
            job,
            name,
            size,
            mapping,
            universe,
            pairs,
            placement,
            readers,
            inherits_input,
            is_debugged: self.options.is_debugged,
            journal: self.recording.purpose(),
            grace,
            outlives_ranks: self.options.outlives_ranks,
            programs,
            nodes: nodes.clone(),
        };
        self.jobs.push(Job {
            id: id_from_name(job_name(name, 1).as_bytes()),
            parent,
            size,
            nodes: Audience::of(nodes.clone()),
            starting: nodes.len(),
            barrier: Barrier::new(job, nodes.len()),
            pending: Some(Pending { launch, awaited: nodes, input }),
            is_answered: false,
            cancelled: false,
            waiting: false,
            gone: None,
        });
        self.start_pending();
        Ok(())
    }

    /// Starts each job whose nodes have all joined. They get one order, so its size does not count for each.
    fn start_pending(&mut self) {
        for index in 0..if matches!(self.stage, Stage::Running) { self.jobs.len() } else { 0 } {
            let job = &mut self.jobs[index];
            let ready = job.pending.take_if(|Pending { awaited, .. }| {
                while awaited.pop_if(|node| self.nodes.has_joined(*node)).is_some() {}
                awaited.is_empty()
            });
            if let Some(Pending { launch, input, .. }) = ready {
                if job.parent.is_none() {
                    self.input = input;
                }
                self.inform(&launch.nodes);
                self.nodes.tree.order(&self.jobs[index].nodes, &Order::Start(Box::new(launch)));
            }
        }
    }

    /// Deals with the loss of the link to a node. Once the job is ending, that is no news.
    fn lose(&mut self, node: NodeId, reason: &str) {
        let loss = match self.stage {
            Stage::Running => self.nodes.lose(node, reason),
            Stage::Failing(_) if self.nodes.has_joined(node) => self.nodes.lose(node, reason),
            Stage::Failing(_) | Stage::Ending(_) => None,
        };
        match loss {
            // The first job has started, so only spawns can be waiting for this host.
            Some(Loss::Unreachable(reason)) if self.jobs[0].pending.is_none() => {
                self.nodes.do_without(node);
                self.cancel_pending_on(node, &reason);
            }
            Some(Loss::Unreachable(message)) => self.fail(Verdict::outside(1, message)),
            Some(Loss::Lost(message)) => self.lose_host(node, message),
            None => {}
        }
    }

    /// Gives up the jobs that have not started, and that need a `node`.
    pub(super) fn cancel_pending_on(&mut self, node: NodeId, reason: &str) {
        for index in 0..self.jobs.len() {
            let job = &mut self.jobs[index];
            if job.pending.take_if(|_| job.nodes.includes(node)).is_some() {
                self.cancel(index as u32, reason.into());
            }
        }
    }

    /// Gives up a spawned job that cannot start whole, and tells its parent why unless that has had its answer.
    pub(super) fn cancel(&mut self, index: u32, reason: String) {
        let job = &mut self.jobs[index as usize];
        (job.cancelled, job.pending) = (true, None);
        self.nodes.tree.order(&job.nodes, &Order::Cancel { job: index });
        self.live.retain(|rank, _| rank.job != index);
        if let Some(parent) = job.parent.filter(|_| !std::mem::replace(&mut job.is_answered, true)) {
            self.answer(parent, Err(reason));
        }
    }

    pub(super) fn handle(&mut self, node: NodeId, event: Event) {
        match event {
            Event::Alive | Event::Left => unreachable!("a link keeps these to itself"),
            Event::Joined => {
                self.nodes.joined(node, matches!(self.stage, Stage::Running), &mut self.terminal);
                self.start_pending();
            }
            Event::Lost(reason) => self.lose(node, &reason),
            Event::Remark(text) => self.nodes.remark(node, text, &mut self.terminal),
            Event::Output { from, stream, bytes } => {
                let size = self.jobs[from.job as usize].size;
                self.terminal.add(Writer { id: from, size, node, host: self.nodes.name(node) }, stream, &bytes);
            }
            Event::Bound { rank, affinity } => {
                self.terminal.say(&format!("{rank} on {}: {affinity}", self.nodes.name(node)))
            }
            Event::OtherMpi { .. } if self.options.is_quiet => {}
            Event::OtherMpi { library } => {
                let is_open_mpi = library.contains("libmpi.so.40");
                let effect = if is_open_mpi { ", so each rank is a job of its own" } else { "" };
                self.terminal.say(&format!(
                    "the program uses another MPI, {library}{effect}. To run it on Ferrule, put `ferrule exec` before it."
                ));
            }
            Event::Blocked { rank, report } => {
                self.watch.update(rank, report.filter(|_| self.live.contains_key(&rank)), Instant::now());
            }
            Event::Confirmed(round) if self.watch.confirm(round) => self.report_standstill(),
            Event::Confirmed(_) => {}
            Event::Found(finding) => self.hear_finding(&finding),
            Event::Sampled { round, stacks } => self.hear_stacks(node, round, stacks),
            Event::Crashed { rank, signal, address, stack } => {
                self.hear_crash(Crash { rank, host: self.nodes.name(node).into(), signal, address, stack });
            }
            Event::Processes(processes) => self.note_processes(node, processes),
            Event::Journal(record) => {
                self.recording.add_journal(node, self.nodes.name(node), *record, || {
                    self.jobs.iter().map(|job| job.size).collect()
                });
            }
            Event::Events(bytes) => self.recording.add_events(node, &bytes),
            Event::InputTaken { has_readers } => self.input.note_taken(node, has_readers),
            Event::Offered { round, is_handled } => self.hear_answer(round, is_handled),
            Event::Reprieved(time) => self.hear_reprieve(time),
            Event::Started { job, outcome } => self.started(node, job, outcome),
            Event::Waiting { job } => {
                self.jobs[job as usize].waiting = true;
                self.check_absence(job);
            }
            Event::Arrived { job, pairs } => self.arrived(job, pairs),
            Event::Request { from, request } => {
                if let Some(answer) = self.request(from, request).transpose() {
                    self.answer(from, answer);
                }
            }
            Event::Watching(rank) => self.losses.note_start(rank),
            Event::Finalized(rank) => self.finalized(rank),
            Event::Present => self.begin_hearings(node),
            Event::Accused { by, job, rank, why } => self.accused(by, job, rank, why),
            Event::Failed { rank, fault } if self.live.remove(&rank).is_some() => {
                let verdict = Verdict::of_fault(rank, self.nodes.name(node), &fault);
                if fault == Fault::Vanished { self.fail_ranks(&[rank], node, verdict) } else { self.fail(verdict) }
            }
            Event::Failed { .. } => {}
            Event::Exited { rank, exit, phase } => self.exited(node, rank, exit, phase),
        }
    }

    fn started(&mut self, node: NodeId, index: u32, outcome: std::result::Result<(), NotStarted>) {
        let job = &mut self.jobs[index as usize];
        job.starting -= 1;
        let host = (!self.nodes.is_local(node)).then(|| format!("on {}: ", self.nodes.name(node)));
        let place = |reason: String| host.unwrap_or_default() + &reason;
        match (outcome.map_err(|failure| (failure.status, place(failure.reason))), job.parent) {
            _ if job.cancelled => {}
            (Ok(()), Some(parent)) if job.starting == 0 => {
                let id = job.id.to_string();
                job.is_answered = true;
                self.answer(parent, Ok(Some(id)));
            }
            (Ok(()), _) => {}
            (Err((status, reason)), None) => self.fail(Verdict::outside(status, reason)),
            (Err((_, reason)), Some(_)) => self.cancel(index, reason),
        }
    }

    fn note_processes(&mut self, node: NodeId, processes: BTreeMap<OsString, Vec<(u32, i32)>>) {
        let Some((table, _)) = &mut self.processes else { return };
        table.resize(self.jobs[0].size as usize, RankProcess::default());
        for (executable, ranks) in processes {
            for (rank, id) in ranks {
                table[rank as usize] =
                    RankProcess { host: self.nodes.name(node).into(), executable: executable.clone(), id };
            }
        }
    }

    fn arrived(&mut self, index: u32, pairs: Pairs) {
        let job = &mut self.jobs[index as usize];
        if let Some(orders) = job.barrier.arrive(pairs, &job.nodes) {
            job.waiting = false;
            self.processes.take_if(|_| index == 0).into_iter().for_each(|(table, on_start)| on_start(table));
            orders.into_iter().for_each(|frame| self.nodes.tree.send(&job.nodes, &frame));
        }
    }

    fn exited(&mut self, node: NodeId, rank: RankId, exit: Exit, phase: Phase) {
        self.terminal.release(rank);
        if self.options.shows.exits {
            self.exits.entry(exit).or_default().push(rank);
        }
        self.watch.update(rank, None, Instant::now());
        if self.live.remove(&rank).is_none() {
            return;
        }
        let host = self.nodes.name(node);
        if let Some(verdict) = Verdict::of_exit(rank, host, exit, phase) {
            return self.fail_ranks(&[rank], node, verdict);
        }
        self.losses.note_survivor();
        if let (Exit::Status(status), 0) = (exit, self.status) {
            self.status = status;
        }
        let job = &mut self.jobs[rank.job as usize];
        job.gone.get_or_insert((rank, node));
        // Whoever spawned the job waits for its ranks as well.
        job.waiting |= job.parent.is_some() && phase == Phase::Started;
        self.check_absence(rank.job);
    }

    fn check_absence(&mut self, index: u32) {
        if let Job { waiting: true, cancelled: false, gone: Some((rank, node)), .. } = self.jobs[index as usize] {
            self.fail(Verdict::of_absence(rank, self.nodes.name(node)));
        }
    }

    /// The answer to a request, unless that has to wait.
    fn request(&mut self, from: RankId, request: Request) -> Result<Option<Option<String>>> {
        let unpublished = |service: &str| Error::unpublished(service).to_string();
        let port = match request {
            Request::Spawn { .. } if !matches!(self.stage, Stage::Running) => return Err("the job is ending".into()),
            Request::Spawn { commands, pairs } => {
                let programs = commands.into_iter().map(plan::spawned).collect::<Result<Vec<_>>>()?;
                let plan = self.planner.plan(&programs, &self.options, false)?;
                return self.launch(plan, Some(from), &pairs).map(|()| None);
            }
            Request::Publish { service, port } => match self.names.entry(service) {
                Entry::Occupied(taken) => return Err(Error::published(taken.key()).to_string()),
                Entry::Vacant(free) => {
                    free.insert(port);
                    None
                }
            },
            Request::Lookup { service } => Some(self.names.get(&service).ok_or_else(|| unpublished(&service))?.clone()),
            Request::Unpublish { service } => {
                self.names.remove(&service).map(|_| None).ok_or_else(|| unpublished(&service))?
            }
        };
        Ok(Some(port))
    }

    fn answer(&mut self, to: RankId, answer: Result<Option<String>>) {
        if let Some(&node) = self.live.get(&to) {
            self.nodes.order(node, &Order::Answer { to, answer });
        }
    }
}
