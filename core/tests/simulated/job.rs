//! A job whose ranks are threads of the test.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

use ferrule_bootstrap::{Command, Departure, Error, Job, NodeMap, Result};
use ferrule_core::{Buffer, Comm, Datatype, Predefined, Runtime, Settings, Surroundings, TransportKind};
use ferrule_transports::sim::{Config, Sim, Turns};
use ferrule_transports::{EndpointAddress, Network, NodeMemory, Peer};

use crate::scheduler::Threads;

pub(crate) const SEEDS: std::ops::Range<u64> = 0..12;

pub(crate) struct Member {
    pub(crate) rank: u32,
    pub(crate) nodes: NodeMap,
    pub(crate) outlives_ranks: bool,
}

fn no_launcher<T>() -> Result<T> {
    Err(Error::Refused("a simulated job has no launcher".into()))
}

impl Job for Member {
    fn id(&self) -> u64 {
        Sim::JOB
    }

    fn rank(&self) -> u32 {
        self.rank
    }

    fn nodes(&self) -> NodeMap {
        self.nodes.clone()
    }

    fn app_number(&mut self) -> Option<u32> {
        None
    }

    fn universe_size(&mut self) -> Option<u32> {
        None
    }

    fn exchange(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn address(&mut self, rank: u32) -> Result<Vec<u8>> {
        let mut address = EndpointAddress::default();
        address.add(TransportKind::Simulated, &Sim::address(rank));
        Ok(address.as_bytes().into())
    }

    fn spawn(&mut self, _: &[Command], _: &str) -> Result<Option<u64>> {
        no_launcher()
    }

    fn parent_port(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    fn publish(&mut self, _: &str, _: &str) -> Result<()> {
        no_launcher()
    }

    fn lookup(&mut self, _: &str) -> Result<String> {
        no_launcher()
    }

    fn unpublish(&mut self, _: &str) -> Result<()> {
        no_launcher()
    }

    fn outlives_ranks(&self) -> bool {
        self.outlives_ranks
    }

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self, status: i32) {
        with_turns(Turns::unwind_if_over);
        panic!("aborted with status {status}");
    }
}

pub(crate) struct Setup {
    pub(crate) seed: u64,
    pub(crate) nodes: Vec<u32>,
    /// The ranks of a node reach each other by real shared memory, and not by the network.
    pub(crate) shares_memory: bool,
    pub(crate) outlives_ranks: bool,
    pub(crate) network: Config,
    pub(crate) settings: Settings,
}

impl Setup {
    /// An awkward network, with the ranks on one node, in blocks or dealt round, by the seed.
    pub(crate) fn new(seed: u64, ranks: u32) -> Self {
        Self::with(seed, ranks, std::iter::empty())
    }

    /// The same with some settings, by name and value.
    pub(crate) fn with<'a>(seed: u64, ranks: u32, settings: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let node = |rank: u32| [0, rank / 3, rank % 3][seed as usize % 3];
        let (mut settings, _) = Settings::from_variables(settings.map(|(name, it)| (name.into(), it.into()))).unwrap();
        // Neither the clock nor the kernel's reports of unmapping may decide anything.
        (settings.sleep_after_us, settings.rdma_cache_bytes) = (0, 0);
        (settings.single_copy_after_us, settings.rma_succession_us) = (0, 0);
        settings.background_after_us = if seed.is_multiple_of(2) { 0 } else { u32::MAX };
        settings.background_busy_after_us = settings.background_after_us;
        settings.single_copy &= seed % 4 < 3;
        let nodes = (0..ranks).map(node).collect();
        Self { seed, nodes, shares_memory: false, outlives_ranks: false, network: Config::seeded(seed), settings }
    }

    /// The same job with the network alone, and with shared memory within each node.
    pub(crate) fn both_ways(seed: u64, ranks: u32) -> [Self; 2] {
        [false, true].map(|shares_memory| Self { shares_memory, ..Self::new(seed, ranks) })
    }

    /// Each rank's view of its node's memory.
    fn node_memories(&self) -> Vec<Option<NodeMemory>> {
        let mut views: Vec<_> = self.nodes.iter().map(|_| None).collect();
        for node in self.nodes.iter().collect::<std::collections::BTreeSet<_>>() {
            let members: Vec<_> =
                (0..).zip(&self.nodes).filter(|(_, it)| *it == node).map(|(it, _)| Peer(it)).collect();
            if self.shares_memory && members.len() > 1 {
                let shared = members.iter().zip(NodeMemory::for_threads(&members).unwrap());
                shared.for_each(|(member, view)| views[member.0 as usize] = Some(view));
            }
        }
        views
    }

    pub(crate) fn run<T: Send>(&self, program: impl Fn(&Comm, usize) -> T + Sync) -> Vec<T> {
        self.run_without_finalize(|world, me| {
            let result = program(world, me);
            world.runtime().finalize(world).unwrap();
            result
        })
    }

    pub(crate) fn run_without_finalize<T: Send>(&self, program: impl Fn(&Comm, usize) -> T + Sync) -> Vec<T> {
        let (node_memories, nodes) = (Mutex::new(self.node_memories()), NodeMap::from_iter(&self.nodes));
        Sim::run(self.seed, self.nodes.len(), self.network, |mut endpoint| {
            let mourner = Arc::new(Mutex::new(None::<Runtime>));
            let runtime = Arc::downgrade(&mourner);
            endpoint.watch(move |rank, has_finalized| {
                let runtime = runtime.upgrade().and_then(|it| it.lock().unwrap().clone());
                runtime.inspect(|it| it.report_departure(Departure { job: Sim::JOB, rank, has_finalized }));
            });
            let (rank, threads) = (endpoint.process().rank, Threads::new(endpoint.turns()));
            let surroundings = Surroundings {
                job: Box::new(Member { rank, nodes: nodes.clone(), outlives_ranks: self.outlives_ranks }),
                settings: self.settings.clone(),
                network: Network::Simulated(endpoint.into()),
                node_memory: node_memories.lock().unwrap()[rank as usize].take(),
                scheduler: Arc::new(threads.clone()),
            };
            THREADS.set(Some(threads.clone()));
            let (world, _) = Runtime::start_within(surroundings).unwrap();
            *mourner.lock().unwrap() = Some(world.runtime().clone());
            // A rank that has died unwinds when the simulation is over.
            let result = catch_unwind(AssertUnwindSafe(|| program(&world, world.rank().index())));
            threads.end();
            result.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

thread_local!(static THREADS: RefCell<Option<Threads>> = const { RefCell::new(None) });

/// Stays outside MPI for a moment, in which the rank's progress thread and the other ranks run.
pub(crate) fn compute() {
    THREADS.with_borrow(|threads| threads.as_ref().unwrap().compute());
}

/// Gives the calling rank's place in the simulation to `act`.
pub(crate) fn with_turns<T>(act: impl FnOnce(&Turns) -> T) -> T {
    THREADS.with_borrow(|threads| act(threads.as_ref().unwrap().turns()))
}

/// Runs a program under every seed, with shared memory and without.
pub(crate) fn each_seed(ranks: u32, program: impl Fn(&Comm, usize) + Sync) {
    SEEDS.flat_map(|seed| Setup::both_ways(seed, ranks)).for_each(|setup| drop(setup.run(&program)));
}

pub(crate) const WORD: Datatype = Datatype::predefined(Predefined::Uint64T);

pub(crate) fn typed<T>(values: &mut [T], count: usize, datatype: &Datatype) -> Buffer<'static> {
    // SAFETY: each test completes its operations before it touches their values.
    unsafe { Buffer::new(values.as_mut_ptr().cast(), count, datatype) }.unwrap()
}

pub(crate) fn words(values: &mut [u64]) -> Buffer<'static> {
    typed(values, values.len(), &WORD)
}

/// Words that differ by place and by `label`.
pub(crate) fn pattern(label: usize, len: usize) -> Vec<u64> {
    (0..len).map(|place| (label as u64) << 32 | place as u64).collect()
}

pub(crate) fn counter(comm: &Comm, name: &str) -> u64 {
    let traffic = comm.runtime().traffic();
    let network = traffic.iter().find(|traffic| traffic.transport == TransportKind::Simulated).unwrap();
    network.counters.iter().find(|(known, _)| *known == name).unwrap().1
}
