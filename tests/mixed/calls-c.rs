//! A Rust program that loads a C library after it has joined the job. Usage: calls-c LIBRARY split|by-itself|abort

use std::error::Error;

use ferrule_mpi::{Launch, MpiComm, Op};
use libloading::Library;

fn main() -> ferrule_mpi::Result<()> {
    let [path, way] = std::array::from_fn(|place| std::env::args().nth(place + 1).unwrap());
    Launch::new(5).run(|mpi| -> Result<(), Box<dyn Error>> {
        let (world, me) = (mpi.world(), mpi.world().rank());
        assert!(mpi.init_c().unwrap_err().to_string().contains("has not loaded Ferrule's C library"));
        // SAFETY: the library is one of those beside this file.
        let library = Box::leak(Box::new(unsafe { Library::new(path) }?));
        assert!(world.to_c().unwrap_err().to_string().contains("init_c"));
        let (mine, half) = (10_i64.pow(me as u32), world.split(me as u32 % 2, -(me as i32))?);
        if way != "by-itself" {
            mpi.init_c()?;
        }
        // SAFETY: the functions have these signatures.
        let sum = unsafe {
            match &*way {
                "by-itself" => library.get::<unsafe extern "C" fn(i64) -> i64>(b"sum_by_itself")?(mine),
                "abort" if me == 1 => {
                    library.get::<unsafe extern "C" fn(MpiComm) -> !>(b"give_up")?(mpi.alone().to_c()?.handle())
                }
                _ => library.get::<unsafe extern "C" fn(MpiComm, i64) -> i64>(b"sum")?(half.to_c()?.handle(), mine),
            }
        };
        println!("rank {me} of {} has {sum}", world.all_reduce_one(1, &Op::SUM)?);
        Ok(())
    })
}
