//! Turns a command line or a spawn request into programs, and a host for each rank.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ferrule_hwloc_topo::{Machine, Policy};

use crate::Result;
use crate::hosts::{self, Host, MAX_RANKS, MAX_RANKS_PER_HOST, Slots, slurm};
use crate::options::{self, Options};
use crate::wire::{Command, Program};

/// A job that is about to start.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) programs: Vec<Program>,
    /// The hosts in the order of their first ranks, with `None` for this machine.
    pub(super) hosts: Vec<Option<String>>,
    /// The index of each rank's host.
    pub(super) ranks: Vec<u32>,
}

pub(super) struct Planner {
    /// The first program's hosts, which also serve programs that name none, and spawned jobs.
    slots: Slots,
    /// The number of slots, unless the hosts are just this machine by default.
    pub(super) total: Option<u32>,
    directory: PathBuf,
    ranks_per_host: Option<u32>,
    across_hosts: bool,
}

impl Planner {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let mut hosts = options.programs.first().map(|program| program.hosts.clone()).unwrap_or_default();
        if hosts.is_empty() && slurm::is_allocated() {
            hosts = slurm::allocation()?;
        }
        let is_given = !hosts.is_empty();
        hosts.extend((!is_given).then(|| Host { name: "localhost".into(), slots: 1, max_slots: None }));
        let policy = Policy::new(options.placement.map_by.as_deref(), options.placement.bind_to.as_deref())?;
        let by_policy = policy.ranks_per_host(|| Ok(Machine::discover(false)?.usable()))?;
        let ranks_per_host = options.ranks_per_host.or(by_policy.map(|ranks| ranks.min(MAX_RANKS as usize) as u32));
        let across_hosts = policy.is_across_hosts();
        let slots = Slots::new(hosts, ranks_per_host, across_hosts);
        let directory = env::current_dir().map_err(|error| format!("cannot tell the current directory: {error}"))?;
        Ok(Self { total: is_given.then(|| slots.total()), slots, directory, ranks_per_host, across_hosts })
    }

    pub(super) fn plan(&mut self, programs: &[options::Program], options: &Options, first: bool) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut indices = HashMap::new();
        for (index, program) in programs.iter().enumerate() {
            let has_own_hosts = !(program.hosts.is_empty() || first && index == 0);
            let mut own =
                has_own_hosts.then(|| Slots::new(program.hosts.clone(), self.ranks_per_host, self.across_hosts));
            let slots = own.as_mut().unwrap_or(&mut self.slots);
            let ranks = program.ranks.unwrap_or(if programs.len() == 1 || has_own_hosts { slots.total() } else { 1 });
            if plan.ranks.len() + ranks as usize > MAX_RANKS as usize {
                return Err(format!("a job may have at most {MAX_RANKS} ranks"));
            }
            for _ in 0..ranks {
                let name = slots.take()?;
                let host = *indices.entry(name.to_ascii_lowercase()).or_insert_with(|| plan.add_host(name));
                plan.ranks.push(host);
            }
            let end = plan.ranks.len() as u32;
            plan.programs.push(self.program(program, end - ranks..end, options));
        }
        plan.check_crowding()?;
        Ok(plan)
    }

    fn program(&self, program: &options::Program, ranks: Range<u32>, options: &Options) -> Program {
        let environment = program.environment.resolve(&options.environment);
        let path = environment.get(&OsString::from("PATH")).cloned().or_else(|| env::var_os("PATH"));
        let directory = program.directory.as_ref().map_or(self.directory.clone(), |wdir| self.directory.join(wdir));
        Program {
            ranks,
            words: program.words.clone(),
            path: program.path.iter().chain(&path).flat_map(env::split_paths).map(Into::into).collect(),
            origins: vec![directory.clone().into(), self.directory.clone().into()],
            directory: directory.into(),
            environment,
        }
    }
}

impl Plan {
    /// The job of one that has started this `mpiexec`.
    pub(super) fn adopted() -> Self {
        Self { programs: Vec::new(), hosts: vec![None], ranks: vec![0] }
    }

    fn add_host(&mut self, name: &str) -> u32 {
        let host = (!hosts::is_local(name)).then(|| name.to_owned());
        let known = if host.is_none() { self.hosts.iter().position(Option::is_none) } else { None };
        known.unwrap_or_else(|| {
            self.hosts.push(host);
            self.hosts.len() - 1
        }) as u32
    }

    fn check_crowding(&self) -> Result<()> {
        let mut counts = vec![0; self.hosts.len()];
        self.ranks.iter().for_each(|&host| counts[host as usize] += 1);
        counts.iter().zip(&self.hosts).find(|(count, _)| **count > MAX_RANKS_PER_HOST).map_or(
            Ok(()),
            |(count, host)| {
                let host = host.as_deref().unwrap_or("this machine");
                Err(format!("{count} ranks would run on {host}, and the limit for one host is {MAX_RANKS_PER_HOST}"))
            },
        )
    }
}

/// The options that a spawned command's info keys stand for.
pub(super) fn spawned(command: Command) -> Result<options::Program> {
    if command.ranks == 0 {
        return Err("a spawned program needs at least one rank".into());
    }
    let mut program = options::Program { words: command.words, ranks: Some(command.ranks), ..Default::default() };
    for (key, value) in command.info {
        match key.as_str() {
            "host" | "hosts" => program.hosts.extend(hosts::parse_list(&value)?),
            "hostfile" => program.hosts.extend(hosts::read_file(Path::new(&value))?),
            "env" => {
                program.environment.set.extend(value.lines().filter_map(|line| options::assignment(line.as_ref())))
            }
            "wdir" => program.directory = Some(value.into()),
            "path" => program.path = Some(value.into()),
            _ => {}
        }
    }
    Ok(program)
}
