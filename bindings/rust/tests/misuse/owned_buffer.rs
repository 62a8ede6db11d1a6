use ferrule_mpi::{Mpi, Operation, Result};

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let (mut borrowed, mut moved) = ([0], vec![0]);
    std::mem::forget(mpi.world().start(Operation::receive(&mut borrowed, 0, 0))?);
    let pending = mpi.world().start(Operation::receive(moved, 0, 0))?;
    moved[0] = 1;
    mpi.finalize()?;
    pending.wait().map(drop)
}
