//! What each of rsmpi's examples does, in safe code. `make conformance` checks that none of them goes unnamed, here or
//! in `docs/rust.md`.

#![forbid(unsafe_code)]

use std::process::Command;

use ferrule_mpi::{
    ANY_TAG, Communicator, Data, Group, Layout, Mode, Mpi, Op, Operation, Pending, Representation, Result, Source,
    launch,
};
use num_complex::Complex;

/// Runs a `program` on four ranks, and gives it the world and its rank.
fn on_four(program: fn(&Mpi, &Communicator<'_>, usize) -> Result<()>) -> Result<()> {
    launch(4, |mpi| program(mpi, mpi.world(), mpi.world().rank()))
}

/// `simple`, `env_inq`, `time`, `comm_name`, `duplicate`, `barrier`, `init_with_threading`, `derive_multiple_thread_init`
#[test]
fn surroundings() -> Result<()> {
    on_four(|mpi, world, me| {
        assert!(ferrule_mpi::MPI_VERSION >= (5, 0) && ferrule_mpi::LIBRARY_VERSION.starts_with("Ferrule"));
        assert_eq!(world.all_gather_values(&ferrule_mpi::processor_name())?[0], ferrule_mpi::processor_name());
        assert!(mpi.universe_size() >= Some(4) && mpi.app_number() == Some(0));
        let (start, twin) = (ferrule_mpi::time(), world.duplicate()?);
        assert_eq!([world.name(), twin.name()], [Some("MPI_COMM_WORLD".into()), None]);
        world.set_name("everyone");
        assert_eq!(format!("{world:?}"), format!(r#"Communicator {{ name: Some("everyone"), rank: {me}, size: 4 }}"#));
        assert_eq!(twin.group(), world.group());
        std::thread::scope(|threads| threads.spawn(move || twin.broadcast(&mut [(1u8, 2.0)], 0)).join().unwrap())?;
        world.barrier()?;
        assert!(ferrule_mpi::time() > start && ferrule_mpi::time_resolution() > 0.0);
        Ok(())
    })
}

/// `readme`, `send_receive`, `buffered`, `ready_send`, `contiguous`, `vector`
#[test]
fn messages() -> Result<()> {
    on_four(|mpi, world, me| {
        let (next, before) = ((me + 1) % 4, (me + 3) % 4);
        let (mut token, pairs, mut room) = ([me], Layout::strided(2, 2, 3)?, [9; 6]);
        world.send_receive_replace(&mut token, next, before, 0)?;
        world.send_receive(&pairs.view(&[me; 6])?, next, &mut pairs.view_mut(&mut room)?, before, 0)?;
        assert_eq!((token, room), ([before], [before, before, 9, before, before, 9]));

        mpi.attach_buffer(vec![0; 1 << 20])?;
        world.send_in(Mode::Buffered, &vec![[me; 3]; 1000 * me], next, 1)?;
        assert_eq!(world.receive_vec::<[usize; 3]>(Source::Any, 1)?.0, vec![[before; 3]; 1000 * before]);
        assert_eq!(mpi.detach_buffer().map(|buffer| buffer.len()), Some(1 << 20));

        // A ready send is a standard one whose receive is known to be posted.
        world
            .scope(|scope| scope.receive(&mut token, next, 2).and(world.barrier()).and(world.send(&[me], before, 2)))?;
        assert_eq!(token, [next]);
        Ok(())
    })
}

/// `immediate`, `immediate_multiple_requests`, `immediate_multiple_test`, `wait_any`
#[test]
fn requests() -> Result<()> {
    on_four(|_, world, me| {
        let (next, before, numbers, mut rooms) = ((me + 1) % 4, (me + 3) % 4, Vec::from_iter(0..256), [0; 256]);
        for way in 0..3 {
            rooms.fill(0);
            world.scope(|scope| {
                let receives = rooms.chunks_mut(1).map(|room| scope.receive(room, before, 0));
                let mut receives = receives.collect::<Result<Vec<_>>>()?;
                numbers.chunks(1).try_for_each(|number| scope.send_in(Mode::Synchronous, number, next, 0).map(drop))?;
                while !receives.is_empty() {
                    let places = match way {
                        0 => Vec::from_iter(scope.wait_any(&receives)?),
                        1 => scope.wait_some(&receives)?,
                        _ => scope.test_some(&receives)?,
                    };
                    places.into_iter().rev().try_for_each(|place| receives.remove(place).wait().map(drop))?;
                }
                Ok(())
            })?;
            assert_eq!(rooms[..], numbers);
        }

        let alone = world.split(me as u32, 0)?;
        assert!(alone.try_probe::<f32>(0, ANY_TAG)?.is_none() && alone.try_matched_probe(0, ANY_TAG)?.is_none());
        let send = alone.start(Operation::send_in(Mode::Synchronous, [7], 0, 0))?;
        let message = alone.matched_probe(Source::Any, ANY_TAG)?;
        alone.scope(|scope| scope.receive_message(message, &mut rooms[..1]).map(drop))?;
        assert_eq!(send.wait()?.sent, rooms[..1]);
        let receive = alone.start_receive_vec::<f32>(0, 0)?;
        assert!(!receive.is_complete()?);
        alone.send(&[0.5f32], 0, 0)?;
        assert_eq!(receive.wait()?.received, [0.5]);
        assert!(alone.start_receive_vec::<f32>(0, 0)?.cancel()?.is_none());
        Ok(())
    })
}

/// `all_gather`, `all_gather_bool`, `all_gather_varcount`, `all_to_all`, `broadcast`, `gather`, `gather_varcount`,
/// `scatter`, `scatter_varcount`, `scan`, `reduce`, `complex_numbers`
#[test]
fn collectives() -> Result<()> {
    on_four(|_, world, me| {
        let (mut evens, mut table, mut steps, counts) = ([false; 4], [[0; 2]; 4], [9; 6], [0, 1, 2, 3]);
        world.all_gather(&[me % 2 == 0], &mut evens)?;
        world.all_to_all(&[[me, 0], [me, 1], [me, 2], [me, 3]], &mut table)?;
        world.all_gather_counted(&Vec::from_iter(0..me), &mut steps, &counts)?;
        assert_eq!(
            (evens, table, steps),
            ([true, false, true, false], counts.map(|from| [from, me]), [0, 0, 1, 0, 1, 2])
        );
        let (mut mine, mut one, mut power) = (vec![9; me], [9], [Complex::new(me as f64, 1.0)]);
        world.scatter_counted(&steps, &counts, &mut mine, 0).and(world.scatter(&counts, &mut one, 0))?;
        assert_eq!((world.gather(&mine, 1)?, one), ((me == 1).then(|| steps.into()), [me]));
        world.broadcast(&mut power, 1)?;
        assert_eq!(world.reduce(&power, &Op::PRODUCT, 0)?, (me == 0).then(|| vec![Complex::new(-4.0, 0.0)]));

        let (add, mut bits) = (Op::commutative(|a, b| a + b), [0b1100]);
        world.scan(&[me], &mut one, &add)?;
        assert_eq!(one, [me * (me + 1) / 2]);
        world.exclusive_scan(&[me + 1], &mut one, &Op::PRODUCT)?;
        assert_eq!(one, [[0, 1, 2, 6][me]]);
        world.reduce_scatter(&counts, &mut one, &Op::PRODUCT).and(Op::XOR.apply(&[0b1010], &mut bits))?;
        assert_eq!((one, bits), ([me.pow(4)], [0b0110]));
        Ok(())
    })
}

/// `immediate_all_gather`, `immediate_all_gather_varcount`, `immediate_all_to_all`, `immediate_barrier`,
/// `immediate_multiple_barrier`, `immediate_broadcast`, `immediate_gather`, `immediate_gather_varcount`,
/// `immediate_reduce`, `immediate_scan`, `immediate_scatter`, `immediate_scatter_varcount`
#[test]
fn nonblocking_collectives() -> Result<()> {
    on_four(|_, world, me| {
        let (counts, steps, room) = ([0, 1, 2, 3], vec![1, 2, 2, 3, 3, 3], |len| vec![9; len]);
        let at_root = |values: &[usize]| if me == 0 { values.to_vec() } else { room(values.len()) };
        let cases = [
            (Operation::all_gather(vec![me], room(4)), counts.to_vec()),
            (Operation::all_gather_counted(vec![me; me], room(6), &counts), steps.clone()),
            (Operation::all_to_all(counts.to_vec(), room(4)), vec![me; 4]),
            (Operation::gather(vec![me], room(4), 0), at_root(&counts)),
            (Operation::gather_counted(vec![me; me], room(6), &counts, 0), at_root(&steps)),
            (Operation::scatter(counts.to_vec(), room(1), 0), vec![me]),
            (Operation::scatter_counted(steps, &counts, room(me), 0), vec![me; me]),
            (Operation::reduce(vec![me], room(1), &Op::new(|a, b| a + b), 0), at_root(&[6])),
            (Operation::scan(vec![1], room(1), &Op::SUM), vec![me + 1]),
        ];
        let (operations, mut wanted): (Vec<_>, Vec<Vec<usize>>) = cases.into_iter().unzip();
        let mut all = operations.into_iter().map(|operation| world.start(operation)).collect::<Result<Vec<_>>>()?;
        let barriers = [world.start(Operation::barrier())?, world.start(Operation::barrier())?];
        assert_eq!(world.start(Operation::broadcast([me], 2))?.wait()?.received, [2]);
        while let Some(place) = Pending::wait_any(&all)? {
            assert_eq!(all.remove(place).wait()?.received, wanted.remove(place));
        }
        barriers.into_iter().try_for_each(|barrier| barrier.wait().map(drop))
    })
}

/// `struct`, `structured`, `complex_datatype`, `datatype_dup`, `pack`
#[test]
fn datatypes() -> Result<()> {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Data)]
    struct Flat {
        flag: bool,
        real: f64,
        short: u16,
    }
    #[derive(Clone, Copy, Data)]
    struct Empty;
    on_four(|_, world, me| {
        let (mut bytes, mut flat) = (Vec::new(), [Flat::default()]);
        Representation::Native.pack(&[(true, (me as f64, [7u16]), Empty)], &mut bytes)?;
        assert!(Representation::Native.unpack(&bytes, &mut flat)?.is_empty());
        world.broadcast(&mut flat, 3)?;
        assert_eq!(flat, [Flat { flag: true, real: 3.0, short: 7 }]);

        let (reversed, mut numbers) = (Layout::indexed(&[2, 1, 0])?.clone(), [me + 1, 2, 3]);
        match me {
            0 => world.broadcast(&mut reversed.view_mut(&mut numbers)?, 0)?,
            _ => world.broadcast(&mut numbers, 0)?,
        }
        assert_eq!(numbers, if me == 0 { [1, 2, 3] } else { [3, 2, 1] });
        Ok(())
    })
}

/// `group`, `split`, `dyn_communicator`, `cartesian`
#[test]
fn communicators() -> Result<()> {
    on_four(|_, world, me| {
        let all = world.group();
        let (odd, even, reversed) = (all.include(&[1, 3])?, all.exclude(&[1, 3])?, all.include(&[3, 2, 1, 0])?);
        assert_eq!([all.difference(&odd), odd.intersection(&even)], [even.clone(), Group::EMPTY]);
        assert!(odd.union(&even).has_same_members(&all) && odd.union(&even) != all && !odd.has_same_members(&even));
        assert_eq!((reversed.rank(), reversed.translate(0, &odd)?), (Some(3 - me), Some(1)));
        let mine = [&even, &odd][me % 2];
        for half in [world.create(mine)?, world.create_among(mine, 0)?, Some(world.split(me as u32 % 2, 0)?)] {
            assert_eq!(half.map(|half| half.group()).as_ref(), Some(mine));
        }
        assert_eq!(world.create(&odd)?.is_some(), me % 2 == 1);

        let grid = world.grid([2, 2], [false, true])?.unwrap();
        let (column, row) = (grid.sub_grid([0])?, grid.sub_grid([1])?);
        assert_eq!(
            (grid.sizes(), row.periodic(), grid.coordinates(me)?),
            ([2, 2], [true], [column.rank(), row.rank()])
        );
        assert_eq!((grid.shift(1, 2)?, grid.shift(0, 1)?.0), ((Some(me), Some(me)), me.checked_sub(2)));
        Ok(())
    })
}

/// `spawn`, `spawn_multiple`
#[test]
fn spawning() -> Result<()> {
    launch(2, |mpi| {
        let child = |name| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(std::env::args_os().skip(1)).env("NAME", name).current_dir("/");
            command
        };
        let merged = match mpi.parent() {
            None => mpi.world().spawn(&[(&child("first"), 2), (&child("second"), 1)], 0)?.merge(false)?,
            Some(parent) => parent.merge(true)?,
        };
        assert!(mpi.universe_size() > Some(if mpi.parent().is_some() { 5 } else { 2 }));
        let is_at_top = std::env::current_dir().unwrap().parent().is_none();
        let all = merged.all_gather_values(&(std::env::var("NAME").ok().filter(|_| is_at_top), mpi.app_number()))?;
        let wanted = [(None, 0), (None, 0), (Some("first"), 0), (Some("first"), 0), (Some("second"), 1)];
        assert_eq!(all, wanted.map(|(name, number)| (name.map(String::from), Some(number))));
        Ok(())
    })
}
