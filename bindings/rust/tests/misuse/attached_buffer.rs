fn main() -> ferrule_mpi::Result<()> {
    let mut buffer = vec![0; 64];
    ferrule_mpi::Mpi::init()?.attach_buffer(buffer)?;
    buffer[0] = 1;
    Ok(())
}
