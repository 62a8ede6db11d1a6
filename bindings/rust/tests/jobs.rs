//! The API on real ranks, which each test starts for itself.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrule_mpi::{
    ANY_TAG, Class, Data, Layout, Lock, Mode, Mpi, Op, OpenOptions, Representation, Result, Source, launch,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Particle {
    charge: i8,
    position: [f64; 2],
    pair: Pair<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
struct Pair<T>(T, u32);

#[test]
fn derived_types_arrive_in_every_mode() -> Result<()> {
    launch(2, |mpi| {
        let (world, sent) = (mpi.world(), vec![Particle { charge: -1, position: [0.5, 2.0], pair: Pair(7, 9) }; 5000]);
        mpi.attach_buffer(vec![0; 1 << 20])?;
        for mode in [Mode::Standard, Mode::Synchronous, Mode::Buffered] {
            if world.rank() == 0 {
                world.send_in(mode, &sent, 1, 3)?;
            } else {
                assert_eq!(world.probe::<Particle>(0, 3)?.count, 5000);
                let (received, status) = world.receive_vec::<Particle>(Source::Any, ANY_TAG)?;
                assert_eq!((received, status.source, status.tag), (sent.clone(), Some(0), 3));
            }
        }
        assert_eq!((mpi.detach_buffer().map(|buffer| buffer.len()), mpi.detach_buffer()), (Some(1 << 20), None));
        Ok(())
    })
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    launch(1, |mpi| {
        let world = mpi.world();
        let class = |error: Option<ferrule_mpi::Error>| error.map(|error| error.class());
        assert_eq!(class(world.send(&[1], usize::MAX, 0).err()), Some(Class::Rank));
        assert_eq!(class(world.send_receive(&[1, 2], 0, &mut [0], 0, 0).err()), Some(Class::Truncate));
        assert_eq!(class(world.send_receive(&[1u8; 3], 0, &mut [0u16; 2], 0, 0).err()), Some(Class::Type));
        assert_eq!(class(world.all_reduce(&[1, 2], &mut [0], &Op::SUM).err()), Some(Class::Count));
        assert_eq!(class(world.all_reduce_one(1.5, &Op::XOR).err()), Some(Class::Op));
        assert_eq!(class(Layout::strided(3, 1, 2)?.view(&[0; 4]).err()), Some(Class::Buffer));
        assert_eq!(class(Layout::<u8>::indexed(&[usize::MAX]).err()), Some(Class::Arg));
        assert_eq!(class(world.window::<u8>(2)?.fence(|epoch| epoch.put(&[1, 2], 0, 1)).err()), Some(Class::RmaRange));
        assert_eq!(class(world.open("/no/such/file", OpenOptions::Read).err()), Some(Class::NoSuchFile));
        assert_eq!(class(Mpi::init().err()), Some(Class::Other));
        Ok(())
    })
}

#[test]
fn nothing_is_in_flight_after_a_forgotten_handle_or_a_panic() -> Result<()> {
    launch(2, |mpi| {
        let (world, mut data) = (mpi.world(), vec![0u8; 1 << 20]);
        if world.rank() == 0 {
            world.send(&vec![1u8; 1 << 20], 1, 0)?;
            world.barrier()?;
            return world.send(&[2u8], 1, 0);
        }
        world.scope(|scope| scope.receive(&mut data, 0, 0).map(std::mem::forget))?;
        assert!(data.iter().all(|&byte| byte == 1));

        let abandon = || world.scope(|scope| scope.receive(&mut data, 0, 0).map(|_| panic!("on purpose")));
        assert!(catch_unwind::<_, Result<()>>(AssertUnwindSafe(abandon)).is_err());
        world.barrier()?;
        assert_eq!((world.receive_vec::<u8>(0, 0)?.0, data[0]), (vec![2], 1));
        Ok(())
    })
}

#[test]
fn requests_complete_in_any_order_and_persistent_ones_guard_their_data() -> Result<()> {
    launch(2, |mpi| {
        let (world, [mut never, mut soon]) = (mpi.world(), [[0]; 2]);
        let other = 1 - world.rank();
        world.scope(|scope| {
            let mut receives = vec![scope.receive(&mut never, other, 1)?, scope.receive(&mut soon, other, 2)?];
            scope.send(&[7], other, 2)?.wait()?;
            assert_eq!(scope.wait_any(&receives)?, Some(1));
            assert_eq!(receives.remove(1).wait()?.0, &[7]);
            assert!(receives.remove(0).cancel()?);
            Ok(())
        })?;
        let (mut send, mut receive) =
            (world.persistent_send(Mode::Standard, vec![0], other, 0)?, world.persistent_receive(vec![0], other, 0)?);
        for round in 1..4 {
            send.data()?[0] = round;
            receive.start().and(send.start())?;
            assert_eq!(receive.data().unwrap_err().class(), Class::Pending);
            receive.wait().and(send.wait())?;
            assert_eq!(receive.data()?, [round]);
        }
        Ok(())
    })
}

#[test]
fn collectives_give_their_definitions() -> Result<()> {
    [1, 3].into_iter().try_for_each(|ranks| {
        launch(ranks, |mpi| {
            let (world, me) = (mpi.world(), mpi.world().rank());
            assert_eq!(world.size(), ranks);
            let (everyone, mut all, mut one) = ((0..ranks).collect::<Vec<_>>(), vec![0; ranks], [0]);
            world.all_gather(&[me], &mut all)?;
            assert_eq!(all, everyone);
            world.scatter(&everyone, &mut one, ranks - 1)?;
            assert_eq!(one, [me]);
            world.all_to_all(&everyone, &mut all)?;
            assert_eq!(all, vec![me; ranks]);
            assert_eq!(
                world.gather(&vec![me; me], 0)?,
                (me == 0).then(|| everyone.iter().flat_map(|&rank| vec![rank; rank]).collect())
            );
            world.reduce_scatter(&everyone, &mut one, &Op::SUM)?;
            assert_eq!(one, [me * ranks]);

            let append = Op::new(|a: Pair<u8>, b| Pair(a.0 + b.0, a.1 * 10u32.pow(b.0.into()) + b.1));
            let (digit, mut digits) = ([Pair(1, me as u32 + 1)], [Pair::default()]);
            world.scan(&digit, &mut digits, &append)?;
            assert_eq!(digits[0].1, [1, 12, 123][me]);
            world.scope(|scope| scope.all_reduce(&digit, &mut digits, &append).map(drop))?;
            assert_eq!(digits[0].1, [1, 12, 123][ranks - 1]);
            Ok(())
        })
    })
}

#[test]
fn threads_work_on_their_own_duplicates() -> Result<()> {
    launch(2, |mpi| {
        let duplicates = [mpi.world().duplicate()?, mpi.world().duplicate()?, mpi.world().duplicate()?];
        std::thread::scope(|threads| {
            for (number, comm) in duplicates.into_iter().enumerate() {
                threads.spawn(move || {
                    (0..500).for_each(|round| {
                        assert_eq!(comm.all_reduce_one(number + round, &Op::SUM), Ok(2 * (number + round)))
                    })
                });
            }
        });
        Ok(())
    })
}

#[test]
fn a_grid_knows_its_neighbours() -> Result<()> {
    launch(4, |mpi| {
        let grid = mpi.world().grid([2, 2], [true, false])?.expect("all ranks fit");
        let (me, mut theirs) = (grid.rank(), [9; 4]);
        assert_eq!(grid.coordinates(me)?, [me / 2, me % 2]);
        grid.neighbor_all_gather(&[me], &mut theirs)?;
        let (left, right) = grid.shift(1, 1)?;
        assert_eq!(theirs, [me ^ 2, me ^ 2, left.unwrap_or(9), right.unwrap_or(9)]);
        assert_eq!(left.or(right), Some(me ^ 1));
        Ok(())
    })
}

#[test]
fn windows_are_written_read_and_swapped() -> Result<()> {
    launch(3, |mpi| {
        let (world, me) = (mpi.world(), mpi.world().rank());
        let (mut window, mine, mut got) = (world.window::<usize>(2)?, [me + 1], [0]);
        window.fence(|epoch| epoch.put(&mine, (me + 1) % 3, 0))?;
        assert_eq!(window.with_local(|values| values[0])?, (me + 2) % 3 + 1);
        window.lock((me + 1) % 3, Lock::Shared, |epoch| epoch.get(&mut got, (me + 1) % 3, 0))?;
        assert_eq!(got, mine);
        let won = window.lock_all(|epoch| epoch.compare_and_swap(0, me + 1, 2, 1))? == 0;
        assert_eq!(world.all_reduce_one(u8::from(won), &Op::SUM)?, 1);
        Ok(())
    })
}

#[test]
fn interleaved_views_make_one_portable_file() -> Result<()> {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/interleaved");
    launch(3, |mpi| {
        let (me, mut back) = (mpi.world().rank(), [0u16; 3]);
        let mut file = mpi.world().open(path, OpenOptions::Create)?;
        file.set_view(0, &Layout::<u16>::subarray(&[3], &[1], &[me])?, Representation::External32)?;
        file.write_at_all(&[me as u16, 256], 0)?;
        assert_eq!((file.read_at_all(&mut back, 0)?, back), (2, [me as u16, 256, 0]));
        file.close()
    })?;
    assert_eq!(std::fs::read(path).unwrap(), [0, 0, 0, 1, 0, 2, 1, 0, 1, 0, 1, 0]);
    Ok(())
}

#[test]
fn serde_values_are_checked_as_they_arrive() -> Result<()> {
    launch(2, |mpi| {
        let world = mpi.world();
        let mut names = if world.rank() == 1 { vec![Some("ferrule".to_owned()), None] } else { Vec::new() };
        world.broadcast_value(&mut names, 1)?;
        assert_eq!(names, [Some("ferrule".to_owned()), None]);
        world.send_value(&7u8, 1 - world.rank(), 0)?;
        assert_eq!(world.receive_value::<bool>(Source::Any, 0).unwrap_err().class(), Class::Type);
        Ok(())
    })
}

#[test]
fn a_panic_in_one_rank_fails_the_job_and_does_not_hang_it() {
    let outcome = launch(2, |mpi| if mpi.world().rank() == 1 { panic!("on purpose") } else { mpi.world().barrier() });
    assert_eq!(outcome.unwrap_err().to_string(), "the job of 2 ranks ended with exit status: 101");
}

#[test]
fn a_closure_that_panics_as_it_is_dropped_does_not_unwind_out_of_a_receive() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let outcome = launch(2, |mpi| {
        let (world, mut sum) = (mpi.world(), [0]);
        if world.rank() == 1 {
            world.receive_value::<()>(0, 0)?;
            world.scope(|scope| scope.all_reduce(&[1], &mut sum, &Op::new(|a, b| a + b)).map(drop))?;
            return world.send(&[7], 0, 1);
        }
        world.scope(|scope| {
            let bomb = Bomb;
            scope.all_reduce(&[1], &mut sum, &Op::new(move |a, b| (&bomb, a + b).1))?;
            // If the panic is caught, the receive is still posted, and its memory is gone.
            let receive = || world.send_value(&(), 1, 0).and_then(|()| world.receive(&mut [0], 1, 1));
            let _ = catch_unwind(AssertUnwindSafe(receive));
            mpi.abort(3)
        })
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the job of 2 ranks ended with exit status: 101");
}

/// The suite `losses` also runs it in a job that outlives its ranks.
#[test]
fn survivors_agree_and_shrink() -> Result<()> {
    launch(3, |mpi| {
        let (world, me) = (mpi.world(), mpi.world().rank());
        let dead = Vec::from_iter(mpi.outlives_ranks().then_some(2));
        if dead.contains(&me) {
            std::process::exit(1);
        }
        for &rank in &dead {
            let (mut first, mut second) = ([0u8], [0u8]);
            // The first message never comes.
            let outcome =
                world.scope(|it| it.receive(&mut first, 1 - me, 0).and(it.receive(&mut second, rank, 0)).map(drop));
            assert_eq!(outcome.map_err(|error| error.class()), Err(Class::ProcFailed));
        }
        let agreement = world.agree(!(1 << me))?;
        assert_eq!((!agreement.flag, agreement.failure.is_some()), (7 >> dead.len(), mpi.outlives_ranks()));
        assert_eq!((world.failed(), world.acknowledged_failures()), (dead.clone(), Vec::new()));
        assert_eq!((world.acknowledge_failures(usize::MAX), world.acknowledged_failures()), (dead.len(), dead.clone()));
        if me == 0 {
            world.revoke()?;
        }
        assert_eq!(world.receive_vec::<u8>(Source::Any, 0).err().map(|error| error.class()), Some(Class::Revoked));
        drop(world.start_agreement(0)?);
        let (agreeing, shrinking) = (world.start_agreement(5)?, world.start_shrinking()?);
        let (shrunk, agreement) = (shrinking.wait()?, agreeing.wait()?);
        assert_eq!((agreement.flag, agreement.failure, world.is_revoked()), (5, None, true));
        assert_eq!(shrunk.all_reduce_one(1, &Op::SUM)?, 3 - dead.len());
        Ok(())
    })
}
