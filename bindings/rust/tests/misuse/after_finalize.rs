fn main() -> ferrule_mpi::Result<()> {
    let mpi = ferrule_mpi::Mpi::init()?;
    let duplicate = mpi.world().duplicate()?;
    mpi.finalize()?;
    duplicate.barrier()
}
