//! The long suites: software that was written elsewhere, other toolchains, and earlier releases.

mod abi;
mod binaries;
mod released;
mod slurm;
mod test_suites;
mod toolchains;

use super::prelude::{self, Suite};

pub(super) fn suites() -> impl Iterator<Item = Suite> {
    let all = [abi::suite(), slurm::suite(), binaries::netpipe(), binaries::osu(), binaries::scalapack()];
    let more = [binaries::applications(), released::suite(), toolchains::suite(), toolchains::aarch64()];
    all.into_iter().chain(more).chain([test_suites::mpi4py(), test_suites::mpich()])
}
