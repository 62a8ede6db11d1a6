//! The head's part in running jobs: starting them, their barriers, spawning, and the name service.

use std::collections::hash_map::Entry;
use std::time::Instant;

use ferrule_bootstrap::Error;
use ferrule_bootstrap::pmi::mapping;

use super::node::Node;
use super::plan::{self, Plan};
use super::remote::Remote;
use super::verdict::Verdict;
use super::{Head, Stage};
use crate::wire::{Event, Exit, Launch, NotStarted, Order, Pairs, Phase, Placement, RankId, Request};
use crate::{Result, hosts};

/// The job of the command line, or a spawned one.
#[derive(Default)]
pub(super) struct Job {
    /// The rank that spawned it.
    parent: Option<RankId>,
    /// Indices into the head's nodes.
    nodes: Vec<usize>,
    /// How many nodes have not said that they started their ranks.
    starting: usize,
    /// Whether it was a spawn that failed, and is of no more concern.
    cancelled: bool,
    /// Whether any rank is in a barrier.
    waiting: bool,
    /// How many nodes are in it wholly, and what they have put.
    arrived: usize,
    pairs: Pairs,
    /// A rank that has exited, which a barrier would wait for in vain, and its node.
    gone: Option<(RankId, usize)>,
}

impl Head {
    pub(super) fn launch(&mut self, plan: Plan, parent: Option<RankId>, pairs: &Pairs) -> Result<()> {
        let nodes = plan.hosts.iter().map(|host| self.node(host.as_deref())).collect::<Result<Vec<_>>>()?;
        let job = self.jobs.len() as u32;
        let name = getrandom::u64().map_err(|error| format!("cannot draw a job id: {error}"))?;
        let size = plan.ranks.len() as u32;
        let mapping = mapping::format(&plan.ranks.iter().map(|&(host, _)| host).collect::<Vec<_>>());
        let universe = self.options.universe.or(self.planner.total.map(|total| total.max(size)));
        // Bound as the command line says, spawned ranks would sit on their parents' cores.
        let placement = match parent {
            Some(_) => Placement { report: self.options.placement.report, ..Placement::default() },
            None => self.options.placement.clone(),
        };
        let mut shares = vec![Vec::new(); nodes.len()];
        for (rank, &(host, program)) in (0..).zip(&plan.ranks) {
            shares[host as usize].push((rank, program));
            self.live.insert(RankId { job, rank }, nodes[host as usize]);
        }
        for (&node, ranks) in nodes.iter().zip(shares) {
            let (mapping, pairs, programs) = (mapping.clone(), pairs.clone(), plan.programs.clone());
            let launch =
                Launch { job, name, size, mapping, universe, pairs, placement: placement.clone(), programs, ranks };
            self.nodes[node].order(&Order::Start(Box::new(launch)));
        }
        self.jobs.push(Job { parent, starting: nodes.len(), nodes, ..Job::default() });
        Ok(())
    }

    /// The index of a host's node, whose agent is started on first use.
    fn node(&mut self, host: Option<&str>) -> Result<usize> {
        let key = host.map(str::to_ascii_lowercase);
        if let Some(&index) = self.node_of_host.get(&key) {
            return Ok(index);
        }
        let node = match host {
            Some(name) => {
                let remote = Remote::new(name, self.options.rsh.as_deref(), self.link_timeout)?;
                Node::reach(name.into(), remote, self.pulse())?
            }
            None => Node::fork(hosts::own_name(), || self.nodes.clear())?,
        };
        self.nodes.push(node);
        self.node_of_host.insert(key, self.nodes.len() - 1);
        Ok(self.nodes.len() - 1)
    }

    pub(super) fn handle(&mut self, node: usize, event: Event) {
        match event {
            Event::Alive | Event::Left => {}
            Event::Output { from, stream, bytes } => self.terminal.add(from, stream, &bytes),
            Event::Bound { rank, affinity } => {
                self.terminal.say(&format!("{rank} on {}: {affinity}", self.nodes[node].name))
            }
            Event::Blocked { rank, report } => {
                self.watch.update(rank, report.filter(|_| self.live.contains_key(&rank)), Instant::now());
            }
            Event::Confirmed(round) if self.watch.confirm(round) => self.deadlocked(),
            Event::Confirmed(_) => {}
            Event::InputTaken => self.wants_input = true,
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
            Event::Failed { rank, fault } if self.live.remove(&rank).is_some() => {
                self.fail(Verdict::of_fault(rank, &self.nodes[node].name, &fault));
            }
            Event::Failed { .. } => {}
            Event::Exited { rank, exit, phase } => self.exited(node, rank, exit, phase),
        }
    }

    fn started(&mut self, node: usize, index: u32, outcome: std::result::Result<(), NotStarted>) {
        let job = &mut self.jobs[index as usize];
        job.starting -= 1;
        let node = &self.nodes[node];
        let place = |reason| if node.is_local() { reason } else { format!("on {}: {reason}", node.name) };
        match (outcome.map_err(|failure| (failure.status, place(failure.reason))), job.parent) {
            _ if job.cancelled => {}
            (Ok(()), Some(parent)) if job.starting == 0 => self.answer(parent, Ok(None)),
            (Ok(()), _) => {}
            (Err((status, reason)), None) => self.fail(Verdict::outside(status, reason)),
            (Err((_, reason)), Some(parent)) => {
                job.cancelled = true;
                job.nodes.iter().for_each(|&node| self.nodes[node].order(&Order::Cancel { job: index }));
                self.live.retain(|rank, _| rank.job != index);
                self.answer(parent, Err(reason));
            }
        }
    }

    fn arrived(&mut self, index: u32, pairs: Pairs) {
        let job = &mut self.jobs[index as usize];
        job.pairs.extend(pairs);
        job.arrived += 1;
        if job.arrived == job.nodes.len() {
            (job.arrived, job.waiting) = (0, false);
            let release = Order::Release { job: index, pairs: std::mem::take(&mut job.pairs) };
            job.nodes.iter().for_each(|&node| self.nodes[node].order(&release));
        }
    }

    fn exited(&mut self, node: usize, rank: RankId, exit: Exit, phase: Phase) {
        self.terminal.release(rank);
        self.watch.update(rank, None, Instant::now());
        if self.live.remove(&rank).is_none() {
            return;
        }
        let host = &self.nodes[node].name;
        if let Some(verdict) = Verdict::of_exit(rank, host, exit, phase) {
            return self.fail(verdict);
        }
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
            self.fail(Verdict::of_absence(rank, &self.nodes[node].name));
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
            self.nodes[node].order(&Order::Answer { to, answer });
        }
    }
}
