use ferrule_mpi::{Mpi, Result};

fn main() -> Result<()> {
    let mpi = Mpi::init()?;
    let (for_c, message) = (mpi.world().to_c()?, mpi.world().matched_probe(0, 0)?);
    Mpi::from_c(for_c.handle())?;
    mpi.finalize()?;
    message.receive(&mut [0]).map(drop)
}
