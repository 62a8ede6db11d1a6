//! Prints the one-way latency of 8 bytes, in nanoseconds: the best of several batches. `ping-pong.c` is the same.

use std::time::Instant;

const BATCHES: usize = 20;
const TRIPS: usize = 20_000;

fn main() -> ferrule_mpi::Result<()> {
    ferrule_mpi::launch(2, |mpi| {
        let (world, rank, mut value, mut best) = (mpi.world(), mpi.world().rank(), [0.0f64], f64::MAX);
        for _ in 0..BATCHES {
            let start = Instant::now();
            for turn in 0..2 * TRIPS {
                if turn % 2 == rank {
                    world.send(&value, 1 - rank, 0)?;
                } else {
                    world.receive(&mut value, 1 - rank, 0)?;
                }
            }
            best = best.min(start.elapsed().as_secs_f64() * 1e9 / (2 * TRIPS) as f64);
        }
        if rank == 0 {
            println!("{best:.0}");
        }
        Ok(())
    })
}
