//! Operations as futures, under tokio.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ferrule_mpi::{ANY_TAG, Class, Communicator, Launch, Mode, Mpi, Op, Operation, Result, Source};
use tokio::runtime::Builder;
use tokio::task::JoinSet;

fn under_tokio(
    launch: Launch,
    mut runtime: Builder,
    program: impl AsyncFnOnce(&'static Mpi) -> Result<()>,
) -> Result<()> {
    launch.timeout(Duration::from_secs(120)).run(|mpi| runtime.enable_time().build().unwrap().block_on(program(mpi)))
}

/// One task for each worker hands out numbers, and adds up the answers.
async fn manage(
    comm: Communicator<'static>,
    worker: usize,
    numbers: Arc<std::sync::Mutex<std::ops::Range<u64>>>,
) -> Result<u64> {
    let mut sum = 0;
    loop {
        let number = numbers.lock().unwrap().next();
        comm.start_send_value(&number, worker, 0)?.await?;
        let Some(number) = number else { return Ok(sum) };
        let (divisors, _) = comm.start_receive_value::<Vec<u64>>(worker, 0)?.await?;
        assert!(divisors.iter().all(|divisor| number % divisor == 0));
        sum += divisors.len() as u64;
    }
}

#[test]
fn a_manager_keeps_its_workers_busy() -> Result<()> {
    under_tokio(Launch::new(4), Builder::new_multi_thread(), async |mpi| {
        let (world, numbers, mut tasks) = (mpi.world(), Arc::new(std::sync::Mutex::new(1..301)), JoinSet::new());
        for worker in 1..world.size() {
            let comm = world.duplicate()?;
            if world.rank() == 0 {
                tasks.spawn(manage(comm, worker, Arc::clone(&numbers)));
            } else if world.rank() == worker {
                tasks.spawn(async move {
                    while let (Some(number), _) = comm.start_receive_value::<Option<u64>>(0, 0)?.await? {
                        let divisors = Vec::from_iter((1..=number).filter(|divisor| number % divisor == 0));
                        comm.start_send_value(&divisors, 0, 0)?.await?;
                    }
                    Ok(0)
                });
            }
        }
        let found = tasks.join_all().await.into_iter().sum::<Result<u64>>()?;
        let all = world.start(Operation::all_reduce([found], [0], &Op::SUM))?.await?.received;
        assert_eq!(all, [(1..=300).map(|divisor| 300 / divisor).sum::<u64>()]);
        Ok(())
    })
}

#[test]
fn a_waiting_future_leaves_the_only_worker_free_and_is_not_polled_meanwhile() -> Result<()> {
    under_tokio(Launch::new(2), Builder::new_current_thread(), async |mpi| {
        let (comm, other) = (mpi.world().duplicate()?, 1 - mpi.world().rank());
        let (mut receive, mut polls) = (comm.start(Operation::receive(vec![0u8; 1 << 20], other, 0))?, 0);
        // The message is sent only if this task can run.
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(300)).await;
            comm.start(Operation::send(vec![7u8; 1 << 20], other, 0)).map(drop)
        });
        let counted = poll_fn(|context| {
            polls += 1;
            Pin::new(&mut receive).poll(context)
        });
        assert!(counted.await?.received == [7; 1 << 20]);
        assert!(polls <= 3, "{polls} polls");
        Ok(())
    })
}

#[test]
fn a_dropped_receive_is_cancelled_and_a_dropped_send_keeps_its_data_until_it_has_left() -> Result<()> {
    under_tokio(Launch::new(2), Builder::new_current_thread(), async |mpi| {
        let (world, other, moment) = (mpi.world(), 1 - mpi.world().rank(), Duration::from_millis(20));
        assert!(tokio::time::timeout(moment, world.start(Operation::receive([0], other, 0))?).await.is_err());
        assert!(tokio::time::timeout(moment, world.start_receive_vec::<i32>(Source::Any, ANY_TAG)?).await.is_err());
        world.start(Operation::barrier())?.await?;

        let data: Arc<[i32]> = vec![7; 1 << 18].into();
        drop(world.start(Operation::send_in(Mode::Synchronous, Arc::clone(&data), other, 0))?);
        assert_eq!(Arc::strong_count(&data), 2);
        world.start(Operation::barrier())?.await?;
        assert!(world.start_receive_vec::<i32>(other, 0)?.await?.received == *data);
        while Arc::strong_count(&data) > 1 {
            tokio::time::sleep(moment).await;
        }
        Ok(())
    })
}

#[test]
fn thousands_of_tasks_wait_at_once_beside_blocking_calls() -> Result<()> {
    under_tokio(Launch::new(2), Builder::new_multi_thread(), async |mpi| {
        let (world, other, mut tasks) = (mpi.world(), 1 - mpi.world().rank(), JoinSet::new());
        for tag in 0..5000 {
            let receive = world.start(Operation::receive([0], other, tag))?;
            tasks.spawn(async move { assert_eq!(receive.await.unwrap().received, [tag]) });
        }
        for tag in (0..5000).rev() {
            world.send(&[tag], other, tag)?;
            if tag % 100 == 0 {
                world.barrier()?;
            }
        }
        assert_eq!(tasks.join_all().await.len(), 5000);
        Ok(())
    })
}

#[test]
fn a_loss_ends_the_futures_that_depend_on_it() -> Result<()> {
    under_tokio(Launch::new(2).options(["--with-ft", "mpi"]), Builder::new_current_thread(), async |mpi| {
        let world = mpi.world();
        if world.rank() == 1 {
            world.receive(&mut [0], 0, 1)?;
            std::process::abort();
        }
        let (named, any) =
            (world.start(Operation::receive([0], 1, 0))?, world.start(Operation::receive([0], Source::Any, 0))?);
        let long = world.start_receive_vec::<u8>(1, 0)?;
        let tasks = (tokio::spawn(named), tokio::spawn(any), tokio::spawn(long));
        tokio::task::yield_now().await;
        world.send(&[0], 1, 1)?;
        let errors = [
            tasks.0.await.unwrap().unwrap_err(),
            tasks.1.await.unwrap().unwrap_err(),
            tasks.2.await.unwrap().unwrap_err(),
        ];
        assert_eq!(errors.map(|error| error.class()), [Class::ProcFailed; 3]);
        Ok(())
    })
}
