//! Counts its ranks through rsmpi.

use mpi::traits::*;

fn main() {
    let universe = mpi::initialize().unwrap();
    let mut ranks = 0;
    universe.world().all_reduce_into(&1, &mut ranks, mpi::collective::SystemOperation::sum());
    println!("{ranks} ranks on {}", mpi::environment::library_version().unwrap());
}
