//! Rank 0 meets an error while something is alive that needs the others, who wait for rank 0 elsewhere.
//!
//! Usage: leaving init|launch|thread HELD WAIT

use std::error::Error;
use std::time::Duration;

use ferrule_mpi::{Launch, Mpi, OpenOptions, Operation};

fn program(mpi: &Mpi, held: &str, wait: &str) -> Result<(), Box<dyn Error>> {
    let world = mpi.world();
    let step = || match (world.rank(), wait) {
        (0, "forgets" | "slow") => Ok(()),
        (0, _) => world.send(&[0], 99, 0),
        (_, "barrier") => world.barrier(),
        (_, "polling") => loop {
            world.try_probe::<u8>(0, 0)?;
        },
        (_, "slow") => {
            std::thread::sleep(Duration::from_secs(4));
            std::fs::write("late", "").map_err(|error| ferrule_mpi::Error::new(ferrule_mpi::Class::Io, error))
        }
        (1, _) | (_, "forgets") => world.receive(&mut [0], 0, 0).map(drop),
        // A rank that never waits.
        _ => loop {
            std::thread::sleep(Duration::from_secs(1));
        },
    };
    let twin = world.duplicate()?;
    match held {
        "nothing" => step()?,
        "objects" => {
            let _objects = (world.window::<u8>(1)?, world.open("file", OpenOptions::Create)?, world.window::<u8>(1)?);
            step()?;
        }
        "collective" if world.rank() == 0 => twin.scope(|scope| scope.barrier().and_then(|_| step()))?,
        "collective" => step()?,
        "fence" => world.window::<u8>(1)?.fence(|_| step())?,
        // The others go on to the object's next collective, which the drop's must not be taken for.
        "file" => {
            let (file, me) = (world.open("file", OpenOptions::Create)?, world.rank());
            (me == 0).then(step).transpose()?;
            match wait {
                "writing" => file.write_at_all(&vec![me; 1 << 16], (me as u64) << 19)?,
                _ => file.sync().and(file.set_len(9))?,
            }
        }
        "window" => {
            let mut window = world.window::<u8>(1)?;
            (world.rank() == 0).then(step).transpose()?;
            (0..100).try_for_each(|_| window.fence(|epoch| epoch.put(&[1], 0, 0)))?;
        }
        "future" => {
            let _barrier = (world.rank() == 0).then(|| twin.start(Operation::barrier()));
            step()?;
        }
        _ => unreachable!("the test names what is held"),
    }
    assert!(wait != "slow" || std::fs::exists("late")?, "a drop has not waited for a slow rank");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let [start, held, wait] = std::array::from_fn(|place| std::env::args().nth(place + 1).unwrap());
    let launch = || Launch::new(3).run(|mpi| program(mpi, &held, &wait));
    match &*start {
        "init" => program(&Mpi::init()?, &held, &wait),
        "launch" => Ok(launch()?),
        _ => std::thread::scope(|threads| {
            Ok(std::thread::Builder::new().name("solver".into()).spawn_scoped(threads, launch)?.join().unwrap()?)
        }),
    }
}
