//! Every collective gives its definition in each of its four forms.

use ferrule_mpi::{Class, Communicator, Op, Operation, Result, Root, launch};

/// Checks an `operation` on some `data` and a room that starts as 99s.
macro_rules! in_every_form {
    ($comm:expr, $given:expr, $wanted:expr, |$data:pat_param, $room:ident| $operation:expr) => {{
        let (comm, given, wanted): (&Communicator, Vec<usize>, Vec<usize>) = ($comm, $given.into(), $wanted.into());
        let (name, fresh) = (stringify!($operation), || vec![99; wanted.len()]);
        let mut rooms = [fresh(), fresh()];
        let [first, second] = &mut rooms;
        let ($data, $room) = (&given[..], &mut first[..]);
        comm.run($operation)?;
        let ($data, $room) = (&given[..], &mut second[..]);
        comm.scope(|scope| scope.start($operation).map(drop))?;
        assert_eq!(rooms, [wanted.clone(), wanted.clone()], "{name}");
        let ($data, $room) = (given.clone(), fresh());
        assert_eq!(comm.start($operation)?.wait()?.received, wanted, "{name}");
        let ($data, $room) = (given.clone(), fresh());
        let mut persistent = comm.persistent($operation)?;
        for _ in 0..2 {
            persistent.start().and(persistent.wait())?;
            assert_eq!(persistent.received()?, wanted, "{name}");
        }
    }};
}

fn only(is_so: bool, values: &[usize]) -> &[usize] {
    if is_so { values } else { &[] }
}

#[test]
fn within_a_group() -> Result<()> {
    launch(3, |mpi| {
        let (world, me, counts) = (mpi.world(), mpi.world().rank(), [1, 0, 2]);
        let (mine, sum) = (vec![me; counts[me]], &Op::SUM);
        in_every_form!(world, [me], only(me == 1, &[0, 1, 2]), |data, room| Operation::gather(data, room, 1));
        in_every_form!(world, &mine[..], only(me == 1, &[0, 2, 2]), |data, room| Operation::gather_counted(
            data, room, &counts, 1
        ));
        in_every_form!(world, only(me == 2, &[0, 1, 2]), [me], |data, room| Operation::scatter(data, room, 2));
        in_every_form!(world, [0, 2, 2], &mine[..], |data, room| Operation::scatter_counted(data, &counts, room, 1));
        in_every_form!(world, [me], [0, 1, 2], |data, room| Operation::all_gather(data, room));
        in_every_form!(world, &mine[..], [0, 2, 2], |data, room| Operation::all_gather_counted(data, room, &counts));
        in_every_form!(world, [me, me + 10, me + 20], [0, 1, 2].map(|from| from + 10 * me), |data, room| {
            Operation::all_to_all(data, room)
        });
        let from_each = [0, 1, 2].map(|from| vec![from; counts[me]]).concat();
        in_every_form!(world, [me; 3], from_each, |data, room| Operation::all_to_all_counted(
            data,
            &counts,
            room,
            &[counts[me]; 3]
        ));
        in_every_form!(world, [me, 1], only(me == 2, &[3, 3]), |data, room| Operation::reduce(data, room, sum, 2));
        in_every_form!(world, [me, 2], [3, 6], |data, room| Operation::all_reduce(data, room, sum));
        in_every_form!(world, [], [99], |_, room| Operation::all_reduce_in_place(room, &Op::MAX));
        in_every_form!(world, [1, 2, 3], [3 * (me + 1)], |data, room| Operation::reduce_scatter(data, room, sum));
        in_every_form!(world, [1, 2, 3], [&[3][..], &[], &[6, 9]][me], |data, room| Operation::reduce_scatter_counted(
            data, room, &counts, sum
        ));
        in_every_form!(world, [me + 1], [[1, 3, 6][me]], |data, room| Operation::scan(data, room, sum));
        in_every_form!(world, [me + 1], [[99, 1, 3][me]], |data, room| Operation::exclusive_scan(data, room, sum));

        let mut broadcast = world.persistent(Operation::broadcast([0], 1))?;
        for round in 0..3 {
            broadcast.data()?[0] = round + me;
            broadcast.start().and(broadcast.wait())?;
            assert_eq!(broadcast.received()?, [round + 1]);
        }
        // One that is dropped while under way still does its part.
        broadcast.start().and_then(|()| if me == 0 { broadcast.wait().map(drop) } else { Ok(()) })
    })
}

#[test]
fn among_neighbours() -> Result<()> {
    launch(3, |mpi| {
        let (me, line) = (mpi.world().rank(), &mpi.world().grid([3], [false])?.unwrap());
        let theirs = [[99, 1], [0, 2], [1, 99]][me];
        in_every_form!(line, [me], theirs, |data, room| Operation::neighbor_all_gather(data, room));
        in_every_form!(line, [me, me], theirs, |data, room| Operation::neighbor_all_to_all(data, room));

        // Each rank sends to those above it.
        let graph = &mpi.world().graph(&[0, 1][..me], &[1, 2][me..])?;
        let (counts, theirs) = (&[1, 2][..me], &[0, 1, 1][..[0, 1, 3][me]]);
        in_every_form!(graph, vec![me; me + 1], theirs, |data, room| Operation::neighbor_all_gather_counted(
            data, room, counts
        ));
        let sent = &[me + 1; 2][me..];
        in_every_form!(
            graph,
            vec![me; sent.iter().sum()],
            theirs,
            |data, room| Operation::neighbor_all_to_all_counted(data, sent, room, counts)
        );
        Ok(())
    })
}

#[test]
fn between_two_groups() -> Result<()> {
    launch(5, |mpi| {
        let (world, me) = (mpi.world(), mpi.world().rank());
        let is_low = me < 2;
        let both = &world.split(is_low.into(), 0)?.join(0, world, if is_low { 2 } else { 0 }, 0)?;
        let others = if is_low { &[2, 3, 4][..] } else { &[0, 1] };
        assert_eq!(both.remote_group(), Some(world.group().include(others)?));
        let root = [Root::Nobody, Root::Me].get(me).copied().unwrap_or(Root::Rank(1));
        in_every_form!(both, [me], only(me == 1, others), |data, room| Operation::gather(data, room, root));
        in_every_form!(both, others, only(!is_low, &[me]), |data, room| Operation::scatter(data, room, root));
        in_every_form!(both, [me], only(me == 1, &[9]), |data, room| Operation::reduce(data, room, &Op::SUM, root));
        in_every_form!(both, [me], others, |data, room| Operation::all_gather(data, room));
        in_every_form!(both, others, vec![me; others.len()], |data, room| Operation::all_to_all(data, room));
        assert_eq!(both.start(Operation::broadcast([me], root))?.wait()?.received, [me.min(1)]);
        assert_eq!(both.all_gather_values(&me.to_string())?, Vec::from_iter(others.iter().map(usize::to_string)));
        assert_eq!(both.split(me as u32, 0).unwrap_err().class(), Class::Arg);
        assert!(both.window::<u8>(1).is_err() && both.grid([1], [false]).is_err());
        assert_eq!(both.merge(is_low)?.rank(), (me + 3) % 5);
        Ok(())
    })
}

#[test]
fn wrong_counts_are_errors() -> Result<()> {
    launch(1, |mpi| {
        let (world, sum) = (mpi.world(), &Op::SUM);
        let classes = [
            world.run(Operation::all_gather_counted([1], [0], &[1, 0])),
            world.run(Operation::gather_counted([1], [0], &[usize::MAX], 0)),
            world.run(Operation::reduce_scatter_counted([1, 2], [0], &[2], sum)),
            world.run(Operation::reduce([1, 2], [0], sum, 0)),
        ];
        assert_eq!(classes.map(|outcome| outcome.unwrap_err().class()), [Class::Count; 4]);
        assert_eq!(world.run(Operation::broadcast([1], Root::Me)).unwrap_err().class(), Class::Root);
        assert_eq!(world.partitioned_send(vec![0; 5], 2, 0, 0).unwrap_err().class(), Class::Count);
        assert_eq!(world.scatter_values(&[1, 2], 0).unwrap_err().class(), Class::Count);
        assert_eq!(world.grid([1, 1], [false; 2])?.unwrap().sub_grid([1, 0]).unwrap_err().class(), Class::Dims);
        Ok(())
    })
}

#[test]
fn partitions_are_filled_by_threads_and_arrive_in_other_sizes() -> Result<()> {
    launch(2, |mpi| {
        let world = mpi.world();
        if world.rank() == 0 {
            let mut send = world.partitioned_send(vec![0; 60_000], 6, 1, 0)?;
            for round in 1..4 {
                let mut partitions = send.start()?;
                partitions.iter_mut().for_each(|partition| partition.fill(round));
                let late = partitions.split_off(2);
                std::thread::scope(|threads| {
                    partitions.into_iter().for_each(|it| drop(threads.spawn(|| it.ready().unwrap())))
                });
                world.barrier()?;
                drop(late);
                send.wait()?;
            }
            return Ok(());
        }
        let mut receive = world.partitioned_receive(vec![0; 60_000], 3, 0, 0)?;
        for round in 1..4 {
            receive.start()?;
            while receive.arrived(0)? != Some(&[round; 20_000]) {}
            assert_eq!(receive.arrived(1)?, None);
            world.barrier()?;
            assert_eq!(receive.wait()?, [round; 60_000]);
        }
        Ok(())
    })
}
