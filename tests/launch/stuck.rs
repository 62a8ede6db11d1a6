//! Rank 1 waits in a collective that rank 0 does not make.

use ferrule_mpi::{Mpi, Op, Result};

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let world = mpi.world();
    world.barrier()?; // the first barrier
    if world.rank() == 1 {
        world.all_reduce_one(1, &Op::SUM)?; // the blocked line
    }
    Ok(())
}
