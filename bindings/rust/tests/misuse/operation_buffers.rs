use std::sync::Arc;

use ferrule_mpi::{Layout, Op, Operation};

fn main() -> ferrule_mpi::Result<()> {
    let (shared, column): (Arc<[i32]>, _) = ([0].into(), Layout::strided(2, 1, 2)?);
    let _ = Operation::receive(shared, 0, 0);
    let _ = Operation::all_reduce(column.view(&[0; 3])?, [0; 2], &Op::SUM);
    let _ = Operation::all_gather([0u8], [0u16]);
    Ok(())
}
