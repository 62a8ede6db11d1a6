//! A job on the timed cluster. One thread runs all its ranks, so they make only nonblocking calls.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule_bootstrap::NodeMap;
use ferrule_core::{Comm, Request, Runtime, Scheduler, Settings, Sleeper, Surroundings, Work};
use ferrule_transports::Network;
use ferrule_transports::sim::timed::{Cluster, Costs};

use crate::heap;
use crate::job::Member;

/// After so many polls in which no frame moves, a rank has done all that it can.
const QUIET_POLLS: usize = 2;

/// No rank ever waits, so none needs a progress thread.
struct Unthreaded;

impl Scheduler for Unthreaded {
    fn yield_now(&self, _: Instant) -> Duration {
        Duration::ZERO
    }

    fn sleep(&self, _: Sleeper, _: &[RawFd], _: Option<Duration>) -> bool {
        unreachable!("a rank has made a blocking call")
    }

    fn wake(&self, _: Sleeper) {}

    fn spawn(&self, _: Work) -> std::io::Result<Work> {
        Ok(Box::new(|| ()))
    }
}

/// What one operation has cost a new job.
pub(super) struct Cost {
    /// Until the last rank was done.
    pub(super) microseconds: f64,
    /// The ranks on other nodes that a rank has talked to, on average.
    pub(super) connections: f64,
    /// The most heap that any rank has held while it waited, from start-up on. The program's arguments are not counted.
    pub(super) heap_bytes: usize,
}

pub(super) struct Job {
    pub(super) cluster: Cluster,
    pub(super) worlds: Vec<Comm>,
    /// Each rank's heap.
    held: Vec<isize>,
}

impl Job {
    /// So many `ranks`, in blocks of so many on `each` node. They take their settings from the environment.
    pub(super) fn new(ranks: usize, each: usize) -> Self {
        let nodes = (0..ranks).map(|rank| rank / each);
        let (cluster, nodes) = (Cluster::new(nodes.clone(), Costs::HDR), NodeMap::from_iter(nodes));
        let (settings, _) = Settings::from_variables(std::env::vars_os()).unwrap();
        let start = |rank| {
            let before = heap::HELD.get();
            let (world, _) = Runtime::start_within(Surroundings {
                job: Box::new(Member { rank, nodes: nodes.clone(), outlives_ranks: false }),
                settings: settings.clone(),
                network: Network::Timed(cluster.endpoint(rank)),
                node_memory: None,
                scheduler: Arc::new(Unthreaded),
            })
            .unwrap();
            (world, heap::HELD.get() - before)
        };
        let (worlds, held) = (0..ranks as u32).map(start).unzip();
        Self { cluster, worlds, held }
    }

    /// All ranks `start` something with their `arguments` at the same moment, and it runs to its end.
    pub(super) fn run<A>(
        &mut self,
        arguments: impl Fn(usize) -> A,
        mut start: impl FnMut(&Comm, A) -> Request,
    ) -> Cost {
        let (size, cluster) = (self.worlds.len(), &self.cluster);
        let (mut requests, mut ends, mut most) = (vec![None; size], vec![None; size], 0);
        let mut argument_bytes = vec![0; size];
        let heap = || heap::HELD.get() - cluster.heap_bytes() as isize;
        while let Some(rank) = cluster.next_rank() {
            let (world, before) = (&self.worlds[rank], heap());
            let request = *requests[rank].get_or_insert_with(|| {
                let arguments = arguments(rank);
                argument_bytes[rank] = heap() - before;
                start(world, arguments)
            });
            let mut quiet = 0;
            while quiet < QUIET_POLLS && ends[rank].is_none() {
                let moves = cluster.moves();
                if let Some(completion) = world.runtime().test(request).unwrap() {
                    assert_eq!(completion.error, None);
                    ends[rank] = Some(cluster.clock(rank));
                }
                quiet = if cluster.moves() == moves { quiet + 1 } else { 0 };
            }
            self.held[rank] += heap() - before;
            most = most.max(self.held[rank] - argument_bytes[rank]);
        }
        let last = ends.into_iter().map(|end| end.expect("every rank ends")).max().unwrap();
        let connections = (0..size).map(|rank| cluster.connections(rank)).sum::<usize>();
        Cost {
            microseconds: last as f64 / 1e6,
            connections: connections as f64 / size as f64,
            heap_bytes: most as usize,
        }
    }
}
