//! Collectives in a segment that is a tree: on nodes of more than 64 ranks, and on smaller ones that settings make so.

use ferrule_core::{Blocks, Builtin, Class, Collective, Comm, Datatype, Op, Predefined, Rank, Reduction, Root};

use crate::job::{Setup, compute, pattern, typed, words};

/// One node, whose segments have these `groups`.
fn node(seed: u64, ranks: u32, groups: &str) -> Setup {
    let flat = if ranks > 64 { "" } else { "2" };
    let settings = [("FERRULE_SEGMENT_GROUPS", groups), ("FERRULE_SEGMENT_FLAT_RANKS", flat)];
    let mut setup = Setup::with(seed, ranks, settings.into_iter());
    setup.network.slot = 8192;
    Setup { shares_memory: true, nodes: vec![0; ranks as usize], ..setup }
}

/// Trees of one to five levels. Some have groups with only one child.
fn small_trees() -> impl Iterator<Item = Setup> {
    let shapes = [(3, "2"), (5, "8"), (7, "2,4"), (8, "2"), (11, "4"), (13, "2,8"), (19, "2,4,8,16"), (23, "auto")];
    (0..).zip(shapes).map(|(seed, (ranks, groups))| node(seed, ranks, groups))
}

fn large_trees() -> impl Iterator<Item = Setup> {
    (0..).zip([(65, "auto"), (97, "4,16"), (131, "2,8,32")]).map(|(seed, (ranks, groups))| node(seed, ranks, groups))
}

fn messages(world: &Comm) -> u64 {
    world.runtime().traffic().iter().map(|traffic| traffic.messages).sum()
}

fn regular(all: &mut [u64], len: usize) -> Blocks<'static> {
    Blocks::Regular { all: words(all), count: len }
}

/// The bits of a sum whose terms differ so much that any other order gives others. Only a `root` gets them.
fn sum(world: &Comm, len: usize, root: Option<usize>) -> Result<Vec<u64>, Class> {
    let me = world.rank().index();
    let mut values: Vec<_> = (0..len).map(|at| (-1.7f64).powi(((7 * me + at * me * me) % 61) as i32)).collect();
    let recv = typed(&mut values, len, &Datatype::predefined(Predefined::Double));
    let gets = root.is_none_or(|root| root == me);
    let reduction = Reduction { send: (!gets).then(|| recv.clone()), recv, op: Op::predefined(Builtin::Sum) };
    let collective = match root {
        Some(root) => Collective::Reduce(reduction, Root::Rank(Rank::at(root))),
        None => Collective::Allreduce(reduction),
    };
    world.run(&collective).map_err(|error| error.class())?;
    Ok(values.into_iter().filter(|_| gets).map(f64::to_bits).collect())
}

#[test]
fn a_sum_has_the_same_bits_in_any_tree_as_by_messages() {
    // The last length takes two pieces, of which the second is short.
    let small = small_trees().map(|setup| (setup, &[0, 1, 29, 30, 300, 16_390][..]));
    for (setup, lens) in small.chain(large_trees().map(|setup| (setup, &[3, 700][..]))) {
        let sums = |world: &Comm, _| {
            let roots = [None, Some(0), Some(world.size() - 2)];
            lens.iter().flat_map(|&len| roots.map(|root| sum(world, len, root).unwrap())).collect::<Vec<_>>()
        };
        let in_tree = setup.run(|world, me| {
            world.run(&Collective::Barrier).unwrap();
            let (before, sums) = (messages(world), sums(world, me));
            assert_eq!(messages(world), before);
            sums
        });
        assert!(in_tree == Setup { shares_memory: false, ..setup }.run(sums));
    }
}

fn broadcast(world: &Comm, me: usize, len: usize, root: usize) {
    let mut data = pattern(if me == root { root + len } else { 0 }, len);
    world.run(&Collective::Bcast { buffer: words(&mut data), root: Root::Rank(Rank::at(root)) }).unwrap();
    assert!(data == pattern(root + len, len));
}

fn allgather(world: &Comm, me: usize, len: usize) {
    let (mut mine, mut all) = (pattern(me + 1, len), vec![0; world.size() * len]);
    let is_in_place = len % 2 == 1;
    if is_in_place {
        all[me * len..][..len].copy_from_slice(&mine);
    }
    let send = (!is_in_place).then(|| words(&mut mine));
    world.run(&Collective::Allgather { send, recv: regular(&mut all, len) }).unwrap();
    assert!(all.into_iter().eq((0..world.size()).flat_map(|from| pattern(from + 1, len))));
}

fn alltoall(world: &Comm, me: usize, len: usize) {
    let mut all: Vec<_> = (0..world.size()).flat_map(|to| pattern(me * 1000 + to, len)).collect();
    world.run(&Collective::Alltoall { send: None, recv: regular(&mut all, len) }).unwrap();
    assert!(all.into_iter().eq((0..world.size()).flat_map(|from| pattern(from * 1000 + me, len))));
}

#[test]
fn broadcasts_and_exchanges_in_a_tree_take_no_message() {
    let small = small_trees().map(|setup| (setup, &[0, 1, 2, 29, 30, 16_390][..]));
    for (setup, lens) in small.chain(large_trees().map(|setup| (setup, &[2, 29, 260][..]))) {
        setup.run(|world, me| {
            world.run(&Collective::Barrier).unwrap();
            let before = messages(world);
            for &len in lens {
                broadcast(world, me, len, len % world.size());
                allgather(world, me, len);
                alltoall(world, me, len);
            }
            assert_eq!(messages(world), before);
        });
    }
}

/// A broadcast's root, and the other ranks of a reduce, go on without waiting for all.
#[test]
fn ranks_that_run_ahead_overwrite_nothing() {
    for setup in small_trees() {
        setup.run(|world, me| {
            let expected = sum(world, 2, None).unwrap();
            for round in 0..40 {
                (0..if me == round / 5 % world.size() { 20 } else { 0 }).for_each(|_| compute());
                match round / 10 {
                    0 | 2 => broadcast(world, me, 1 + round, round / 20),
                    _ => assert!(sum(world, 2, Some(2)).unwrap() == expected[..if me == 2 { 2 } else { 0 }]),
                }
            }
        });
    }
}

#[test]
fn nobody_leaves_a_barrier_of_any_form_before_all_have_come() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    for setup in small_trees().chain(large_trees()) {
        let arrivals = AtomicUsize::new(0);
        setup.run(|world, _| {
            let (runtime, persistent) = (world.runtime(), world.init(Collective::Barrier).unwrap());
            for round in 1..=9 {
                arrivals.fetch_add(1, Relaxed);
                match round % 3 {
                    0 => world.run(&Collective::Barrier).unwrap(),
                    1 => drop(runtime.wait(world.start(Collective::Barrier).unwrap()).unwrap()),
                    _ => drop(runtime.start_request(persistent).and_then(|()| runtime.wait(persistent)).unwrap()),
                }
                assert!(arrivals.load(Relaxed) >= round * world.size());
            }
        });
    }
}

#[test]
fn ranks_that_disagree_on_a_length_are_told_so_and_stay_in_step() {
    for setup in small_trees() {
        setup.run(|world, me| {
            let (expected, is_odd) = (sum(world, 5, None), me == world.size() / 2);
            for (usual, odd) in [(1, 2), (1, 20_000), (20_000, 0), (20_000, 400)] {
                let len = if is_odd { odd } else { usual };
                assert_eq!(sum(world, len, None), Err(Class::Truncate));
                assert!(sum(world, len, Some(0)).is_err() || me != 0);
                assert_eq!(sum(world, 5, None), expected);

                let (mut mine, mut all) = (pattern(me, len), vec![0; world.size() * len]);
                let gather = Collective::Allgather { send: Some(words(&mut mine)), recv: regular(&mut all, len) };
                assert_eq!(world.run(&gather).is_err(), len < usual.max(odd));
                allgather(world, me, 2);
                alltoall(world, me, 3);
            }
        });
    }
}

#[test]
fn a_tree_is_the_lower_level_of_a_job_on_several_nodes() {
    let nodes = (0..90).map(|rank| u32::from(rank % 9 >= 7)).collect::<Vec<_>>();
    let sums = [true, false].map(|shares_memory| {
        Setup { shares_memory, nodes: nodes.clone(), ..node(1, 90, "4,32") }.run(|world, me| {
            broadcast(world, me, 40, 10);
            [sum(world, 2, None).unwrap(), sum(world, 600, Some(12)).unwrap()]
        })
    });
    assert!(sums[0] == sums[1]);
}
