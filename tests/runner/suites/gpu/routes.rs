//! The ways that a message can take between two ranks' devices.

use super::super::adapter::{on_model, share_the_model};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Link {
    Shm,
    Tcp,
    /// Shared memory within a job, and TCP to the jobs that it spawns.
    ShmAndTcp,
    /// The model of an InfiniBand adapter, with each rank on its own node.
    Model,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Route {
    pub(super) link: Link,
    /// A variable that closes a faster way.
    hindrance: &'static str,
    /// The ways that are left, which the programs check by the stand-in's counters.
    ways: &'static str,
}

const fn route(link: Link, hindrance: &'static str, ways: &'static str) -> Route {
    Route { link, hindrance, ways }
}

pub(super) const SHM: Route = route(Link::Shm, "", "handles,pinned");
pub(super) const TCP: Route = route(Link::Tcp, "", "pinned");
pub(super) const MODEL: Route = route(Link::Model, "", "pinned");
pub(super) const SPAWNING: Route = route(Link::ShmAndTcp, "", "handles,pinned");
pub(super) const WITHOUT_HANDLES: Route = route(Link::Shm, "FERRULE_GPU_IPC=0", "pinned");
pub(super) const WITHOUT_PINNING: Route = route(Link::Shm, "STAND_IN_REFUSE=pin", "handles,pageable");

pub(super) const ROUTES: [Route; 9] = [
    SHM,
    TCP,
    MODEL,
    WITHOUT_HANDLES,
    WITHOUT_PINNING,
    route(Link::Shm, "STAND_IN_REFUSE=export", "pinned"),
    route(Link::Shm, "STAND_IN_REFUSE=open", "pinned"),
    route(Link::Tcp, "STAND_IN_REFUSE=pin", "pageable"),
    route(Link::Model, "STAND_IN_REFUSE=pin", "pageable"),
];

/// The choice that is next after so many turns.
pub(super) fn in_turn<T: Clone>(choices: &[T], turn: usize) -> T {
    choices[turn % choices.len()].clone()
}

impl Route {
    pub(super) fn is_hindered(&self) -> bool {
        !self.hindrance.is_empty()
    }

    /// The command for a job of a `program` on this route.
    pub(super) fn job(self, ranks: &str, program: &str) -> String {
        let job = format!("mpiexec --timeout 120 -n {ranks} {program}");
        let (transports, job) = match self.link {
            Link::Shm => ("shm", job),
            Link::Tcp => ("tcp", job),
            Link::ShmAndTcp => ("shm,tcp", job),
            Link::Model => {
                share_the_model();
                ("shm,verbs", on_model(&job))
            }
        };
        format!("env FERRULE_TRANSPORTS={transports} EXPECTED_WAYS={} {} {job}", self.ways, self.hindrance)
    }
}
