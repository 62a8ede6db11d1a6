//! A job whose ranks are threads of the test.

use ferrule_bootstrap::{Command, Error, Job, Result};
use ferrule_core::{Buffer, Comm, Datatype, Predefined, Runtime, Settings, TransportKind};
use ferrule_transports::sim::{Config, Sim};

pub(crate) const SEEDS: std::ops::Range<u64> = 0..12;

struct Member {
    rank: u32,
    nodes: Vec<u32>,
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

    fn nodes(&self) -> &[u32] {
        &self.nodes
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

    fn card(&mut self, rank: u32) -> Result<Vec<u8>> {
        let address = Sim::address(rank);
        Ok([&[TransportKind::Simulated as u8][..], &(address.len() as u32).to_le_bytes(), &address].concat())
    }

    fn spawn(&mut self, _: &[Command], _: &str) -> Result<()> {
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

    fn finalize(&mut self) -> Result<()> {
        Ok(())
    }

    fn abort(&mut self, status: i32) {
        panic!("aborted with status {status}");
    }
}

pub(crate) struct Setup {
    pub(crate) seed: u64,
    pub(crate) nodes: Vec<u32>,
    pub(crate) network: Config,
    pub(crate) settings: Settings,
}

impl Setup {
    /// An awkward network, with the ranks on one node, in blocks or dealt round, by the seed.
    pub(crate) fn new(seed: u64, ranks: u32) -> Self {
        let node = |rank: u32| [0, rank / 3, rank % 3][seed as usize % 3];
        Self {
            seed,
            nodes: (0..ranks).map(node).collect(),
            network: Config::seeded(seed),
            settings: Settings::default(),
        }
    }

    pub(crate) fn run<T: Send>(&self, program: impl Fn(&Comm, usize) -> T + Sync) -> Vec<T> {
        self.run_without_finalize(|world, me| {
            let result = program(world, me);
            world.runtime().finalize(world).unwrap();
            result
        })
    }

    pub(crate) fn run_without_finalize<T: Send>(&self, program: impl Fn(&Comm, usize) -> T + Sync) -> Vec<T> {
        Sim::run(self.seed, self.nodes.len(), self.network, |endpoint| {
            let member = Member { rank: endpoint.process().rank, nodes: self.nodes.clone() };
            let (world, _) = Runtime::simulate(Box::new(member), self.settings.clone(), endpoint);
            program(&world, world.rank().index())
        })
    }
}

/// Runs a program under every seed.
pub(crate) fn each_seed(ranks: u32, program: impl Fn(&Comm, usize) + Sync) {
    SEEDS.for_each(|seed| drop(Setup::new(seed, ranks).run(&program)));
}

pub(crate) const WORD: Datatype = Datatype::predefined(Predefined::Uint64T);

pub(crate) fn typed<T>(values: &mut [T], count: usize, datatype: &Datatype) -> Buffer {
    // SAFETY: each test completes its operations before it touches their values.
    unsafe { Buffer::new(values.as_mut_ptr().cast(), count, datatype) }.unwrap()
}

pub(crate) fn words(values: &mut [u64]) -> Buffer {
    typed(values, values.len(), &WORD)
}

/// Words that differ by place and by `label`.
pub(crate) fn pattern(label: usize, len: usize) -> Vec<u64> {
    (0..len).map(|place| (label as u64) << 32 | place as u64).collect()
}

pub(crate) fn counter(comm: &Comm, name: &str) -> u64 {
    comm.runtime().traffic()[0].counters.iter().find(|(known, _)| *known == name).unwrap().1
}
