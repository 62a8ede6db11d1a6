use ferrule_core::{Blocks, Builtin, Cart, Collective, Comm, Comparison, Mode, Op, Rank, Reduction, Source, Tag};

use crate::job::{Setup, each_seed, words};

/// What each target gives.
fn gather(comm: &Comm, mine: usize) -> Vec<u64> {
    let (mut mine, mut all) = ([mine as u64], vec![0; comm.targets().size()]);
    let recv = Blocks::Regular { all: words(&mut all), count: 1 };
    comm.run(&Collective::Allgather { send: Some(words(&mut mine)), recv }).unwrap();
    all
}

#[test]
fn ranks_that_chose_different_contexts_keep_communicators_apart() {
    each_seed(5, |world, me| {
        let alone = world.split(Some(me as u32), 0).unwrap().unwrap();
        let _skew: Vec<_> = (0..me).map(|_| alone.dup().unwrap()).collect();
        let ((first, request), second) = (world.idup().unwrap(), world.dup().unwrap());
        assert_eq!(world.runtime().wait(request).unwrap().error, None);
        assert_eq!(first.compare(&second), Comparison::Congruent);
        let (mut sent, mut received) = ([[1], [2]], [[0], [0]]);
        for (comm, value) in [&first, &second].into_iter().zip(&mut sent) {
            comm.send(&words(value), Some(Rank::at((me + 1) % 5)), Tag(0), Mode::Standard).unwrap();
        }
        for (comm, value) in [&second, &first].into_iter().zip(&mut received) {
            assert_eq!(comm.recv(&words(value), Source::Any, None).unwrap().error, None);
        }
        assert_eq!(received, [[2], [1]]);
    });
}

#[test]
fn ranks_that_have_made_different_numbers_of_communicators_come_to_one_context_again() {
    for setup in Setup::both_ways(1, 7) {
        let contexts = setup.run(|world, me| {
            let alone = world.split(Some(me as u32), 0).unwrap().unwrap();
            let skew = || (0..me % 3).for_each(|_| drop(alone.dup().unwrap()));
            let idup = || {
                let (twin, request) = world.idup().unwrap();
                world.runtime().wait(request).map(|_| twin.context()).unwrap()
            };
            skew();
            let blocking = world.dup().unwrap().context();
            skew();
            [blocking, idup(), idup()]
        });
        let is_common = |which: usize| contexts.iter().all(|own| own[which] == contexts[0][which]);
        assert_eq!([0, 1, 2].map(is_common), [true, false, true]);
    }
}

#[test]
fn an_intercommunicator_exchanges_splits_and_merges() {
    each_seed(7, |world, me| {
        let side = world.split(Some(me as u32 % 2), -(me as i32)).unwrap().unwrap();
        let inter = side.create_inter(Rank(0), Some((world, Rank::at(5 + me % 2))), Tag(1)).unwrap();
        assert_eq!(gather(&inter, me), [&[5, 3, 1][..], &[6, 4, 2, 0]][me % 2]);

        let (mut mine, mut sum) = ([me as u64], [0]);
        let reduction =
            Reduction { send: Some(words(&mut mine)), recv: words(&mut sum), op: Op::predefined(Builtin::Sum) };
        inter.dup().unwrap().run(&Collective::Allreduce(reduction)).unwrap();
        assert_eq!(sum[0], [9, 12][me % 2]);

        let pair = inter.split(Some(me as u32 / 2), 0).unwrap();
        assert_eq!(pair.map(|pair| gather(&pair, me)), (me < 6).then(|| vec![me as u64 ^ 1]));
        assert_eq!(gather(&inter.merge(me % 2 == 0).unwrap(), me), [5, 3, 1, 6, 4, 2, 0]);
    });
}

#[test]
fn a_group_makes_a_communicator_without_the_others() {
    each_seed(5, |world, me| {
        let group = world.group().include(&[Rank(4), Rank(0), Rank(3)]).unwrap();
        if group.rank().is_some() {
            assert_eq!(gather(&world.create_group(&group, Tag(7)).unwrap().unwrap(), me), [4, 0, 3]);
            assert_eq!(gather(&Comm::from_group(world.runtime(), &group, "name", None).unwrap(), me), [4, 0, 3]);
        }
        assert_eq!(world.create(&group).unwrap().map(|comm| comm.rank()), group.rank());
    });
}

#[test]
fn a_neighbour_that_gives_nothing_is_not_waited_for() {
    each_seed(3, |world, me| {
        let ring = world.create_cart(Cart::new(vec![3], vec![true]).unwrap()).unwrap().unwrap();
        let (mut sent, mut received) = (vec![7; usize::from(me > 0)], [[99], [99]]);
        let recv = Blocks::Irregular(received.iter_mut().map(|block| words(block)).collect());
        ring.run(&Collective::NeighborAllgather { send: words(&mut sent), recv }).unwrap();
        assert_eq!(received.concat(), [[7, 7], [99, 7], [7, 99]][me]);
    });
}

#[test]
fn short_periodic_axes_deliver_each_direction_to_its_opposite() {
    each_seed(2, |world, me| {
        let grid = world.create_cart(Cart::new(vec![2, 1, 1], vec![true, true, false]).unwrap()).unwrap().unwrap();
        let (mut sent, mut received) = ([0, 1, 2, 3, 4, 5].map(|block| 10 * me as u64 + block), [99; 6]);
        let [send, recv] = [&mut sent, &mut received].map(|all| Blocks::Regular { all: words(all), count: 1 });
        grid.run(&Collective::NeighborAlltoall { send, recv }).unwrap();
        let (other, own) = (10 - 10 * me as u64, 10 * me as u64);
        assert_eq!(received, [other + 1, other, own + 3, own + 2, 99, 99]);
    });
}
