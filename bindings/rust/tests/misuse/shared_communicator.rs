fn share<T: Sync>() {}

fn main() {
    share::<ferrule_mpi::Communicator>();
}
