fn keep(window: &mut ferrule_mpi::Window<u8>) {
    let _kept = window.with_local(|values| values);
}

fn read_early(window: &mut ferrule_mpi::Window<u8>) -> ferrule_mpi::Result<u8> {
    let mut data = [0];
    window.fence(|epoch| {
        epoch.get(&mut data, 0, 0)?;
        Ok(data[0])
    })
}

fn main() {}
