#[derive(Clone, Copy, ferrule_mpi::Data)]
enum Color {
    Red,
}

#[derive(Clone, Copy, ferrule_mpi::Data)]
struct Lettered {
    letter: char,
}

fn main() {}
