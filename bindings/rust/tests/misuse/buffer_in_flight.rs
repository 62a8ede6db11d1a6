fn touch(world: &ferrule_mpi::Communicator) -> ferrule_mpi::Result<()> {
    let mut data = [0];
    world.scope(|scope| {
        std::mem::forget(scope.receive(&mut data, 0, 0)?);
        data[0] = 1;
        Ok(())
    })
}

fn outlive(world: &ferrule_mpi::Communicator) -> ferrule_mpi::Result<()> {
    world.scope(|scope| {
        let data = vec![0];
        scope.send(&data, 0, 0).map(drop)
    })
}

fn main() {}
