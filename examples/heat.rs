//! The heat equation on a square plate whose top edge is hot, by Jacobi iteration. See `heat.c`.
//!
//! `cargo run --example heat plate.bin` starts four ranks; under `mpiexec` it runs on as many as that starts.

use ferrule_mpi::{Op, OpenOptions, Result, launch};

const N: usize = 96;
const STEPS: usize = 500;

fn main() -> Result<()> {
    launch(4, |mpi| {
        let line = mpi.world().grid([mpi.world().size()], [false])?.expect("every rank is in the grid");
        let (rank, size, (above, below)) = (line.rank(), line.size(), line.shift(0, 1)?);

        // Rows 0 and rows + 1 are the neighbours', or the plate's edges.
        let first = rank * N / size;
        let rows = (rank + 1) * N / size - first;
        let mut now = vec![[0.0; N]; rows + 2];
        if rank == 0 {
            now[0].fill(100.0);
        }
        let mut next = now.clone();

        for _ in 0..STEPS {
            let [top, own @ .., bottom] = &mut now[..] else { unreachable!("there are two border rows") };
            line.scope(|scope| {
                scope.receive(top, above, 0)?;
                scope.receive(bottom, below, 0)?;
                scope.send(&own[0], above, 0)?;
                scope.send(&own[rows - 1], below, 0)?;
                Ok(())
            })?;
            for i in 1..=rows {
                for j in 1..N - 1 {
                    next[i][j] = ((now[i - 1][j] + now[i + 1][j]) + (now[i][j - 1] + now[i][j + 1])) / 4.0;
                }
            }
            std::mem::swap(&mut now, &mut next);
        }

        let own = now[1..=rows].as_flattened();
        let file = line.open(std::env::args_os().nth(1).unwrap_or("plate.bin".into()), OpenOptions::Create)?;
        file.write_at_all(own, (first * size_of::<[f64; N]>()) as u64)?;
        file.close()?;

        if let Some(hottest) = line.reduce(&[own.iter().copied().fold(0.0, f64::max)], &Op::MAX, 0)? {
            println!("the hottest point is at {:.3}", hottest[0]);
        }
        Ok(())
    })
}
