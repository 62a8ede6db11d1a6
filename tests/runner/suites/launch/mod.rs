//! Starting jobs, watching them and ending them.

mod checks;
mod deadlocks;
mod hosts;
mod job_scripts;
mod large_nodes;
mod leaving;
mod namespaces;
mod other_launchers;
mod outages;
mod placement;
mod recordings;
mod schedulers;
mod signals;
mod ssh;
mod stacks;
mod surroundings;
mod tree;

pub(super) use self::deadlocks::names_lines;
pub(super) use self::other_launchers::hydra;
use super::prelude::{self, Quoted, Suite, source};

/// Stands in for ssh: every host is this machine.
pub(super) fn local_rsh() -> Quoted {
    source("launch/local-rsh")
}

pub(super) fn suites() -> [Suite; 20] {
    [
        placement::suite(),
        job_scripts::suite(),
        schedulers::suite(),
        signals::suite(),
        checks::suite(),
        checks::findings(),
        stacks::crashes(),
        stacks::suite(),
        recordings::suite(),
        recordings::browser(),
        surroundings::suite(),
        deadlocks::suite(),
        leaving::suite(),
        other_launchers::suite(),
        tree::suite(),
        tree::large_suite(),
        ssh::suite(),
        namespaces::suite(),
        outages::suite(),
        large_nodes::suite(),
    ]
}
