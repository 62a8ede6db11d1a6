//! Every algorithm on layouts that a seed picks: odd sizes, uneven nodes, and ranks in blocks, dealt round or scattered.

use ferrule_core::{Blocks, Builtin, Class, Collective, Op, Rank, Reduction, Root, Tag};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::collectives::{
    algorithms, check_alltoall, check_alltoallv, check_bcast, check_gathers, check_reductions, check_sums,
    check_uneven_gathers,
};
use crate::job::{Setup, pattern, words};

/// The node of each rank.
fn layouts() -> impl Strategy<Value = Vec<u32>> {
    let sizes = prop_oneof![prop::collection::vec(1..4usize, 2..10), prop::collection::vec(4..10usize, 1..5)];
    sizes.prop_flat_map(|sizes| {
        let mut places: Vec<_> =
            (0..).zip(sizes).flat_map(|(node, size)| (0..size).map(move |it| (it, node))).collect();
        let nodes = |places: &[(usize, u32)]| places.iter().map(|&(_, node)| node).collect::<Vec<_>>();
        let in_blocks = nodes(&places);
        places.sort();
        prop_oneof![2 => Just(in_blocks.clone()), 1 => Just(nodes(&places)), 1 => Just(in_blocks).prop_shuffle()]
    })
}

/// Thresholds at which a small job with short data does what a large one does, and an algorithm or none for each
/// collective.
fn settings() -> impl Strategy<Value = Vec<(&'static str, &'static str)>> {
    let thresholds = [
        ("FERRULE_LEADERS_FROM", vec!["0", "100"]),
        ("FERRULE_LEADER_SHARE", vec!["8", "200"]),
        ("FERRULE_NODE_LEADERS", vec!["2", "16", "16"]),
        ("FERRULE_BCAST_DOUBLE_TREE_FROM", vec!["100"]),
        ("FERRULE_BCAST_PIECE", vec!["24", "8k"]),
        ("FERRULE_REDUCE_RABENSEIFNER_FROM", vec!["100", "64k"]),
        ("FERRULE_ALLREDUCE_RABENSEIFNER_FROM", vec!["100", "64k"]),
        ("FERRULE_REDUCE_SCATTER_ALLREDUCE_UP_TO", vec!["16"]),
        ("FERRULE_SCAN_HALVING_FROM", vec!["100", "64k"]),
        ("FERRULE_HALVING_RANKS", vec!["2"]),
        ("FERRULE_ALLTOALL_AGGREGATE_RANKS", vec!["2"]),
        ("FERRULE_ALLTOALL_PARTNERS", vec!["1", "4"]),
        ("FERRULE_PADDED_RANKS", vec!["2"]),
    ];
    let named = algorithms().map(|(setting, names)| (setting, [names, vec!["auto"; 3]].concat()));
    thresholds.into_iter().chain(named).map(|(setting, values)| (Just(setting), select(values))).collect::<Vec<_>>()
}

fn setups() -> impl Strategy<Value = (u64, Vec<u32>, bool, Vec<(&'static str, &'static str)>)> {
    (0..1000u64, layouts(), any::<bool>(), settings())
}

#[test]
fn a_reduce_scatter_of_several_pieces_works_in_place() {
    let counts = [100_000, 0, 700_000, 3, 300_000];
    let mut setup = Setup { nodes: vec![0, 0, 1, 1, 1], shares_memory: true, ..Setup::new(0, 0) };
    setup.network.slot = 64 << 10;
    setup.run(|world, me| {
        let (mut values, start) = (pattern(me, counts.iter().sum()), counts[..me].iter().sum::<usize>() as u64);
        let sum = Reduction { send: None, recv: words(&mut values), op: Op::predefined(Builtin::Sum) };
        world.run(&Collective::ReduceScatter(sum, counts.into())).unwrap();
        assert!(values[..counts[me]].iter().zip(start..).all(|(&sum, place)| sum == (10 << 32) + 5 * place));
    });
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), max_shrink_iters: 50, ..ProptestConfig::with_cases(60) })]

    #[test]
    fn every_collective_gives_the_right_result(
        (seed, nodes, shares_memory, settings) in setups(),
        lens in [0..6usize, 6..40usize, 40..300usize],
        in_place: bool,
    ) {
        let mut setup = Setup { nodes, shares_memory, ..Setup::with(seed, 0, settings.into_iter()) };
        setup.network.slot = setup.network.slot.max(1024);
        setup.run(|world, me| {
            let checks =
                [check_bcast, check_reductions, check_sums, check_gathers, check_uneven_gathers, check_alltoall, check_alltoallv];
            lens.iter().for_each(|&len| checks.iter().for_each(|check| check(world, me, len, in_place)));
        });
    }

    #[test]
    fn an_allreduce_whose_ranks_disagree_on_the_count_fails_everywhere(
        (seed, nodes, shares_memory, _) in setups(),
        counts in select(vec![[2, 3000], [3000, 2], [3000, 3001], [1024, 512], [0, 600]]),
        odd: prop::sample::Index,
        is_predefined: bool,
    ) {
        let odd = odd.index(nodes.len());
        let mut setup = Setup { nodes, shares_memory, ..Setup::new(seed, 0) };
        setup.network.slot = setup.network.slot.max(1024);
        setup.run(|world, me| {
            let mut values = vec![1; counts[usize::from(me == odd)]];
            let op = if is_predefined { Op::predefined(Builtin::Sum) } else { Op::user(true, |_, _, _, _| ()) };
            let outcome = world.run(&Collective::Allreduce(Reduction { send: None, recv: words(&mut values), op }));
            assert!(outcome.is_err());
        });
    }

    #[test]
    fn a_rank_that_expects_too_little_of_a_long_broadcast_fails_alone(
        (seed, nodes, shares_memory, _) in setups(),
        odd: prop::sample::Index,
    ) {
        // Only an algorithm with a seal serves the ranks behind the one that has failed.
        prop_assume!(nodes.len() > 2);
        let (odd, named) = (1 + odd.index(nodes.len() - 1), [("FERRULE_BCAST_ALGORITHM", "double-tree")]);
        Setup { nodes, shares_memory, ..Setup::with(seed, 0, named.into_iter()) }.run(|world, me| {
            let mut data = pattern(if me == 0 { 9 } else { 0 }, if me == odd { 200 } else { 300 });
            let outcome = world.run(&Collective::Bcast { buffer: words(&mut data), root: Root::Rank(Rank(0)) });
            assert_eq!(outcome.err().map(|error| error.class()), (me == odd).then_some(Class::Truncate));
            assert!(data == pattern(9, data.len()));
        });
    }

    #[test]
    fn the_groups_of_an_intercommunicator_gather_and_scatter_each_other_s_blocks(
        (seed, nodes, shares_memory, settings) in setups(),
        len in 0..4usize,
    ) {
        let (size, settings) = (nodes.len(), settings.into_iter());
        Setup { nodes, shares_memory, ..Setup::with(seed, 0, settings) }.run(|world, me| {
            let is_low = me < size.div_ceil(3);
            let others = if is_low { size.div_ceil(3)..size } else { 0..size.div_ceil(3) };
            let side = world.split(Some(is_low.into()), 0).unwrap().unwrap();
            let inter = side.create_inter(Rank(0), Some((world, Rank::at(others.start))), Tag(1)).unwrap();
            let theirs: Vec<_> = others.flat_map(|rank| pattern(rank + 1, len)).collect();
            let (mut mine, mut all) = (pattern(me + 1, len), vec![0; theirs.len()]);
            let (own, blocks) = (Some(words(&mut mine)), Blocks::Regular { all: words(&mut all), count: len });
            inter.run(&Collective::Allgather { send: own.clone(), recv: blocks.clone() }).unwrap();
            assert_eq!(std::hint::black_box(&all), &theirs);

            all.fill(0);
            let root = if me == 0 { Root::Me } else if is_low { Root::Null } else { Root::Rank(Rank(0)) };
            inter.run(&Collective::Gather { send: own.clone(), recv: blocks.clone(), root }).unwrap();
            assert!(me > 0 || *std::hint::black_box(&all) == theirs);
            mine.fill(0);
            inter.run(&Collective::Scatter { send: blocks, recv: own, root }).unwrap();
            assert!(is_low || *std::hint::black_box(&mine) == pattern(me + 1, len));
        });
    }
}
