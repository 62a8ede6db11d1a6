//! A Rust library for C and Python to call.

use ferrule_mpi::{Mpi, MpiComm, Op};

/// The sum over a communicator, or -1 if that is none.
///
/// # Safety
///
/// As for [`Mpi::from_c`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sum(comm: MpiComm, mine: i64) -> i64 {
    // SAFETY: the caller vouches for it.
    let sum = unsafe { Mpi::from_c(comm) }.and_then(|mpi| mpi.world().all_reduce_one(mine, &Op::SUM));
    sum.inspect_err(|error| eprintln!("{error}")).unwrap_or(-1)
}

/// The sum over the job, which it joins as a program would.
#[unsafe(no_mangle)]
pub extern "C" fn sum_by_itself(mine: i64) -> i64 {
    Mpi::init().unwrap().world().all_reduce_one(mine, &Op::SUM).unwrap()
}
