//! The long suites: software that was written elsewhere, other toolchains, and earlier releases.

mod abi;
mod binaries;
mod open_mpi;
mod python;
mod released;
mod slurm;
mod test_suites;
mod toolchains;

use super::prelude::{self, Peer, Suite};

pub(super) fn suites() -> impl Iterator<Item = Suite> {
    let all = [abi::suite(), slurm::suite(), binaries::netpipe(), binaries::osu()];
    let scalapack = [Peer::Mpich, Peer::OpenMpi].map(binaries::scalapack);
    let more =
        [binaries::applications(), open_mpi::suite(), released::suite(), toolchains::suite(), toolchains::aarch64()];
    all.into_iter().chain(scalapack).chain(more).chain([python::suite(), test_suites::mpi4py(), test_suites::mpich()])
}
