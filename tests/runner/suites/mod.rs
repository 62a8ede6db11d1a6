//! The suites that test an installation.

mod adapter;
mod bindings;
mod channels;
mod cluster;
mod conformance;
mod examples;
mod faults;
mod gpu;
mod install;
mod launch;
mod losses;
mod mixed;
mod nfs;
mod other_binaries;
mod packages;
mod programs;
mod settings;

/// What a suite is written with.
mod prelude {
    pub(super) use nix::sys::signal::Signal;

    pub(super) use crate::command::*;
    pub(super) use crate::files::*;
    pub(super) use crate::guests::Guests;
    pub(super) use crate::peers::*;
    pub(super) use crate::suite::{Place, Suite, Tier};
    pub(super) use crate::turns::Load;
}

/// All of them, in the order in which they run.
pub(crate) fn all() -> Vec<crate::suite::Suite> {
    let mut all = vec![programs::suite(), bindings::suite(), examples::suite(), install::suite(), settings::suite()];
    all.extend([channels::suite(), other_binaries::suite(), mixed::suite()]);
    all.extend(launch::suites());
    all.extend(faults::suites());
    all.extend(losses::suites());
    all.push(adapter::suite());
    all.extend(gpu::suites());
    all.extend(cluster::suites());
    all.extend([nfs::suite(), packages::suite()]);
    all.extend(conformance::suites());
    all
}
