//! Turns a command line or a spawn request into programs, and a host for each rank.

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use ferrule_hwloc_topo::Machine;

use super::words::all_spans;
use crate::Result;
use crate::hosts::{self, Host, HostName, MAX_RANKS, MAX_RANKS_PER_HOST, RankFile, Slots};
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
    /// Each rank's cores, if a rank file gives them.
    pub(super) cores: Vec<String>,
}

pub(super) struct Planner {
    /// The first program's hosts, which also serve programs that name none, and spawned jobs.
    pub(super) slots: Slots,
    /// The number of slots, unless the hosts are just this machine by default.
    pub(super) total: Option<u32>,
    directory: PathBuf,
    ranks_per_host: Option<u32>,
    across_hosts: bool,
    /// How many ranks in a row a host gets, if they are numbered anew once they have been mapped.
    ranks_in_a_row: Option<usize>,
}

impl Planner {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let mut hosts = options.programs.first().map(|program| program.hosts.clone()).unwrap_or_default();
        if let Some(scheduler) = options.scheduler().filter(|_| hosts.is_empty()) {
            // A process that spawns may be on any of the allocation's hosts, and only the first has its file.
            hosts = scheduler
                .allocation()
                .or_else(|error| if options.programs.is_empty() { Ok(hosts) } else { Err(error) })?;
        }
        let is_given = !hosts.is_empty();
        hosts.extend((!is_given).then(|| Host { name: "localhost".into(), slots: 1, max_slots: None }));
        let (policy, machine) = (options.placement.policy()?, || Ok(Machine::discover(false)?.usable()));
        let (by_policy, ranks_in_a_row) = (policy.ranks_per_host(machine)?, policy.ranks_in_a_row(machine)?);
        let ranks_per_host = options.ranks_per_host.or(by_policy.map(|ranks| ranks.min(MAX_RANKS as usize) as u32));
        let across_hosts = policy.is_across_hosts();
        let slots = Slots::new(hosts, ranks_per_host, across_hosts);
        let directory = env::current_dir().map_err(|error| format!("cannot tell the current directory: {error}"))?;
        Ok(Self {
            total: is_given.then(|| slots.total()),
            slots,
            directory,
            ranks_per_host,
            across_hosts,
            ranks_in_a_row,
        })
    }

    pub(super) fn describe_allocation(&self) -> String {
        let lines = self.slots.hosts().into_iter().map(|host| format!("\n  {} slots={}", host.name, host.slots));
        ["the hosts:".to_owned()].into_iter().chain(lines).collect()
    }

    pub(super) fn plan(&mut self, programs: &[options::Program], options: &Options, first: bool) -> Result<Plan> {
        let mut plan = Plan::default();
        let (mut indices, rank_file) = (HashMap::new(), options.rank_file.as_ref().filter(|_| first));
        let listed = if rank_file.is_some() { self.slots.hosts() } else { Vec::new() };
        for (index, program) in programs.iter().enumerate() {
            let has_own_hosts = !(program.hosts.is_empty() || first && index == 0);
            let mut own =
                has_own_hosts.then(|| Slots::new(program.hosts.clone(), self.ranks_per_host, self.across_hosts));
            let slots = own.as_mut().unwrap_or(&mut self.slots);
            let all = rank_file.map_or(slots.total(), RankFile::size);
            let most = program.ranks.unwrap_or(if programs.len() == 1 || has_own_hosts && rank_file.is_none() {
                all
            } else {
                1
            });
            let ranks = program.soft.as_ref().map_or(Ok(most), |soft| soft.best(most.min(MAX_RANKS)))?;
            if plan.ranks.len() + ranks as usize > MAX_RANKS as usize {
                return Err(format!("a job may have at most {MAX_RANKS} ranks"));
            }
            let start = plan.ranks.len() as u32;
            for rank in start..start + ranks {
                let name = match rank_file {
                    Some(file) => plan.take_place(file, rank, &listed)?,
                    None => slots.take()?,
                };
                let host = *indices.entry(name.to_ascii_lowercase()).or_insert_with(|| plan.add_host(name));
                plan.ranks.push(host);
            }
            if let Some(in_a_row) = self.ranks_in_a_row.filter(|_| first && rank_file.is_none()) {
                renumber(&mut plan.ranks[start as usize..], in_a_row);
            }
            plan.programs.push(self.program(program, start..start + ranks, options));
        }
        if let Some(rank) = options.readers.last().filter(|&rank| first && rank as usize >= plan.ranks.len()) {
            let role = if options.is_debugged { "run under gdb" } else { "read the input" };
            return Err(format!("rank {rank} is to {role}, and the job has only {} ranks", plan.ranks.len()));
        }
        plan.check_crowding()?;
        Ok(plan)
    }

    fn program(&self, program: &options::Program, ranks: Range<u32>, options: &Options) -> Program {
        let mut environment = program.environment.resolve(&options.environment);
        show_library_to_python(&mut environment);
        let path = environment.get(&OsString::from("PATH")).cloned().or_else(|| env::var_os("PATH"));
        let directory = program
            .directory
            .as_ref()
            .or(options.directory.as_ref())
            .map_or(self.directory.clone(), |wdir| self.directory.join(wdir));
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
        Self { hosts: vec![None], ranks: vec![0], ..Self::default() }
    }

    /// Which ranks of which program are on each host, which has this `name`.
    pub(super) fn describe<'a>(&self, name: impl Fn(usize) -> &'a str) -> String {
        let mut text = "the map:".to_owned();
        for Program { ranks, words, .. } in &self.programs {
            let mut shares = BTreeMap::<_, Vec<_>>::new();
            ranks.clone().for_each(|rank| shares.entry(self.ranks[rank as usize]).or_default().push(rank));
            for (host, ranks) in shares {
                let (host, noun) = (name(host as usize), if ranks.len() == 1 { "rank" } else { "ranks" });
                text += &format!("\n  {host}: {noun} {} ({})", all_spans(ranks), words[0].display());
            }
        }
        text
    }

    /// Notes the cores that a rank file gives the next `rank`, and gives its host, which may be one of those `listed`.
    fn take_place<'a>(&mut self, file: &'a RankFile, rank: u32, listed: &'a [Host]) -> Result<&'a str> {
        let place = file.place(rank)?;
        self.cores.push(place.cores.clone());
        match place.host {
            HostName::Given(ref name) => Ok(name),
            HostName::Relative(index) => listed.get(index).map(|host| &*host.name).ok_or_else(|| {
                format!("rank {rank} is to run on +n{index}, and the job's hosts end at +n{}", listed.len() - 1)
            }),
        }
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

/// mpi4py looks for a library only in Python's own `lib` and where the dynamic linker does, unless it is given a list. The
/// user's `LD_LIBRARY_PATH` still comes first.
fn show_library_to_python(environment: &mut BTreeMap<OsString, OsString>) -> Option<()> {
    let library =
        Some(env::current_exe().ok()?.ancestors().nth(2)?.join("lib/libmpi.so.12")).filter(|it| it.exists())?;
    let chosen = environment.get(&OsString::from("LD_LIBRARY_PATH")).into_iter().flat_map(env::split_paths);
    let places = env::join_paths(chosen.filter(|place| place.is_dir()).chain([library])).ok()?;
    environment.entry("MPI4PY_LIBMPI".into()).or_insert(places);
    Some(())
}

/// Puts the `hosts` of some ranks in the order in which each has so many ranks `in_a_row`.
fn renumber(hosts: &mut [u32], in_a_row: usize) {
    hosts.sort_unstable();
    let shares = hosts.chunk_by(|a, b| a == b);
    let mut turns: Vec<_> =
        shares.flat_map(|share| (0..share.len()).map(|index| (index / in_a_row, share[0]))).collect();
    turns.sort_unstable();
    hosts.iter_mut().zip(turns).for_each(|(place, (_, host))| *place = host);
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
