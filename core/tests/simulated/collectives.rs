//! Each collective against its definition, at sizes on both sides of every change of algorithm.

use ferrule_core::{
    Blocks, Buffer, Builtin, Collective, Comm, Datatype, Op, Predefined, Rank, Reduction, Root, Setting, Settings,
};

use crate::job::{Setup, counter, each_seed, pattern, typed, words};

/// The settings that name an algorithm, each with the names that it takes.
pub(crate) fn algorithms() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let names = |setting: &Setting| Some(setting.form.strip_prefix("one of auto, ")?.split(", ").collect());
    Settings::ALL.iter().filter_map(move |setting| Some((setting.name, names(setting)?)))
}

/// Runs a check with short and long blocks, in place and not. The teams are of awkward sizes and in each layout, with
/// shared memory and without. Two of them then run each algorithm that a setting can name.
fn each_shape(longest: usize, check: impl Fn(&Comm, usize, usize, bool) + Sync) {
    let by_default = (0..).zip([1, 2, 3, 4, 5, 7, 8, 9, 11]).chain([(0, 2), (3, 5)]);
    let by_default = by_default.flat_map(|(seed, ranks)| Setup::both_ways(seed, ranks));
    let most = algorithms().map(|(_, names)| names.len()).max().unwrap();
    let by_name = (0..most).flat_map(|turn| {
        let named = move || algorithms().map(move |(setting, names)| (setting, names[turn % names.len()]));
        [(0, 3), (4, 6)].map(|(seed, ranks)| Setup { shares_memory: true, ..Setup::with(seed, ranks, named()) })
    });
    for mut setup in by_default.chain(by_name) {
        setup.network.slot = setup.network.slot.max(4096);
        setup.run(|world, me| {
            for (len, in_place) in [(0, false), (1, true), (3, false), (5, true), (longest, true), (longest + 1, false)]
            {
                check(world, me, len, in_place);
            }
        });
    }
}

/// Blocking for even lengths, persistent for 5, and nonblocking for other odd ones.
fn perform(comm: &Comm, len: usize, collective: Collective<'static>) {
    let runtime = comm.runtime();
    if len.is_multiple_of(2) {
        comm.run(&collective).unwrap();
    } else if len == 5 {
        let request = comm.init(collective).unwrap();
        runtime.start_request(request).unwrap();
        assert_eq!(runtime.wait(request).unwrap().error, None);
        runtime.free_request(request).unwrap();
    } else {
        assert_eq!(runtime.wait(comm.start(collective).unwrap()).unwrap().error, None);
    }
}

/// Composes maps `x -> a * x + b`, kept as the two halves of a word. It is associative and does not commute.
fn compose(first: u64, then: u64) -> u64 {
    let [a, b, c, d] = [first >> 32, first, then >> 32, then].map(|half| half as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

fn operand(rank: usize, len: usize) -> Vec<u64> {
    pattern(2 * rank + 3, len).into_iter().map(|word| word + rank as u64).collect()
}

fn composed(ranks: std::ops::Range<usize>, len: usize) -> Vec<u64> {
    let operands = ranks.map(|rank| operand(rank, len));
    operands.reduce(|all, next| all.iter().zip(next).map(|(&first, then)| compose(first, then)).collect()).unwrap()
}

/// A composition of `mine` into `result`.
fn composition(mine: &mut [u64], result: &mut Vec<u64>, in_place: bool) -> Reduction<'static> {
    *result = if in_place { mine.to_vec() } else { vec![0; mine.len()] };
    let op = Op::user(false, |input, inout, count, _| {
        let (input, inout) = (input.cast::<u64>(), inout.cast::<u64>());
        // SAFETY: both hold `count` words.
        (0..count).for_each(|at| unsafe { *inout.add(at) = compose(*input.add(at), *inout.add(at)) });
    });
    Reduction { send: (!in_place).then(|| words(mine)), recv: words(result), op }
}

pub(crate) fn check_reductions(world: &Comm, me: usize, len: usize, in_place: bool) {
    let (size, mut mine, mut result) = (world.size(), operand(me, len), Vec::new());
    perform(world, len, Collective::Allreduce(composition(&mut mine, &mut result, in_place)));
    assert!(result == composed(0..size, len));
    for root in [0, size / 2, size - 1] {
        let reduction = composition(&mut mine, &mut result, in_place && me == root);
        perform(world, len, Collective::Reduce(reduction, Root::Rank(Rank::at(root))));
        assert!(result == if me == root { composed(0..size, len) } else { vec![0; len] });
    }
    perform(world, len, Collective::Scan(composition(&mut mine, &mut result, in_place)));
    assert!(result == composed(0..me + 1, len));
    perform(world, len, Collective::Exscan(composition(&mut mine, &mut result, in_place)));
    assert!(me == 0 || result == composed(0..me, len));

    let start = |rank: usize| len * rank * rank / (size * size);
    let counts: Vec<_> = (0..size).map(|rank| start(rank + 1) - start(rank)).collect();
    perform(world, len, Collective::ReduceScatter(composition(&mut mine, &mut result, in_place), counts.clone()));
    assert!(result[..counts[me]] == composed(0..size, len)[start(me)..start(me + 1)]);
    assert!(mine == operand(me, len));
}

#[test]
fn reductions_combine_in_rank_order() {
    each_shape(8200, check_reductions);
}

#[test]
fn a_sum_has_the_same_bits_at_every_rank_root_and_length_by_messages_and_in_a_segment() {
    for (seed, ranks) in [(0, 7), (1, 8), (1, 9), (2, 11), (2, 14)] {
        let sums = Setup::both_ways(seed, ranks).map(|mut setup| {
            setup.network.slot = 8192;
            setup
                .run(|world, me| {
                    let mut seen = Vec::new();
                    for (len, root) in
                        [1, 9000].into_iter().flat_map(|len| [None, Some(0), Some(5)].map(|root| (len, root)))
                    {
                        let (mut mine, mut sum) = (vec![(-3.3f64).powi(7 * me as i32 % 31); len], vec![0f64; len]);
                        let [send, recv] =
                            [&mut mine, &mut sum].map(|it| typed(it, len, &Datatype::predefined(Predefined::Double)));
                        let reduction = Reduction { send: Some(send), recv, op: Op::predefined(Builtin::Sum) };
                        let collective = root.map_or(Collective::Allreduce(reduction.clone()), |root| {
                            Collective::Reduce(reduction, Root::Rank(Rank(root)))
                        });
                        world.run(&collective).unwrap();
                        seen.extend(
                            sum.iter().map(|sum| sum.to_bits()).filter(|_| root.is_none_or(|root| root as usize == me)),
                        );
                    }
                    seen
                })
                .concat()
        });
        assert!(sums.concat().iter().all(|&bits| bits == sums[0][0]));
    }
}

#[test]
fn scans_and_reduce_scatters_have_the_same_bits_by_messages_and_in_a_segment() {
    for (ranks, count) in [(3, 1), (6, 1), (6, 900), (7, 2), (8, 900), (13, 1)] {
        let [by_messages, in_segment] = Setup::both_ways(0, ranks).map(|mut setup| {
            setup.network.slot = 8192;
            setup.run(|world, me| {
                let (len, counts) = (count * world.size(), vec![count; world.size()]);
                let calls: [&dyn Fn(Reduction<'static>) -> Collective<'static>; 3] =
                    [&Collective::Scan, &Collective::Exscan, &|it| Collective::ReduceScatter(it, counts.clone())];
                calls.map(|call| {
                    let term = |at: usize| (-1.7f64).powi(((7 * me + at) % 31) as i32) / 3.0;
                    let (mut mine, mut sum) = ((0..len).map(term).collect::<Vec<_>>(), vec![0f64; len]);
                    let [send, recv] =
                        [&mut mine, &mut sum].map(|it| typed(it, len, &Datatype::predefined(Predefined::Double)));
                    world.run(&call(Reduction { send: Some(send), recv, op: Op::predefined(Builtin::Sum) })).unwrap();
                    sum.into_iter().map(f64::to_bits).collect::<Vec<_>>()
                })
            })
        });
        assert!(by_messages == in_segment, "{ranks} ranks with {count} each");
    }
}

pub(crate) fn check_bcast(world: &Comm, me: usize, len: usize, _: bool) {
    for root in [0, world.size() - 1] {
        let mut data = pattern(if me == root { 9 } else { 0 }, len);
        perform(world, len, Collective::Bcast { buffer: words(&mut data), root: Root::Rank(Rank::at(root)) });
        assert!(data == pattern(9, len));
    }
}

#[test]
fn a_broadcast_reaches_everyone_from_any_root() {
    each_shape(66_000, check_bcast);
}

fn regular(all: &mut [u64], len: usize) -> Blocks<'static> {
    Blocks::Regular { all: words(all), count: len }
}

pub(crate) fn check_gathers(world: &Comm, me: usize, len: usize, in_place: bool) {
    let (size, root) = (world.size(), world.size() / 2);
    let whole: Vec<_> = (0..size).flat_map(|rank| pattern(rank + 1, len)).collect();
    let (mut mine, mut all) = (pattern(me + 1, len), vec![0; size * len]);
    let own = |mine: &mut [u64], in_place: bool| (!in_place).then(|| words(mine));
    let prepare = |all: &mut [u64], in_place: bool| {
        all.fill(0);
        all[me * len..][..len].copy_from_slice(&pattern((me + 1) * usize::from(in_place), len));
        regular(all, len)
    };

    perform(world, len, Collective::Allgather { send: own(&mut mine, in_place), recv: prepare(&mut all, in_place) });
    assert!(all == whole);
    let (in_place, is_root, root) = (in_place && me == root, me == root, Root::Rank(Rank::at(root)));
    perform(world, len, Collective::Gather { send: own(&mut mine, in_place), recv: prepare(&mut all, in_place), root });
    assert!(!is_root || all == whole);
    mine.fill(0);
    perform(world, len, Collective::Scatter { send: regular(&mut all, len), recv: own(&mut mine, in_place), root });
    assert!(in_place || mine == pattern(me + 1, len));
}

#[test]
fn gathers_and_scatters_put_each_block_in_its_place() {
    each_shape(7000, check_gathers);
}

pub(crate) fn check_uneven_gathers(world: &Comm, me: usize, len: usize, in_place: bool) {
    let (size, root) = (world.size(), world.size() * 2 / 3);
    let block = |rank: usize| pattern(rank + 1, len * [1, 0, 1, 2, 1, 9][rank % 6]);
    let (whole, mut mine): (Vec<_>, _) = ((0..size).map(block).collect(), block(me));
    let blank = |rank| if rank == me && in_place { block(me) } else { vec![0; block(rank).len()] };
    let blocks = |all: &mut [Vec<u64>]| Blocks::Irregular(all.iter_mut().map(|block| words(block)).collect());
    let mut all: Vec<_> = (0..size).map(blank).collect();
    perform(world, len, Collective::Allgather { send: (!in_place).then(|| words(&mut mine)), recv: blocks(&mut all) });
    assert!(all == whole);

    let (has_own, used, root) =
        (!in_place || me != root, if me == root { size } else { 0 }, Root::Rank(Rank::at(root)));
    all = (0..used).map(blank).collect();
    perform(world, len, Collective::Gather { send: has_own.then(|| words(&mut mine)), recv: blocks(&mut all), root });
    assert!(all == whole[..used]);
    mine.fill(0);
    perform(world, len, Collective::Scatter { send: blocks(&mut all), recv: has_own.then(|| words(&mut mine)), root });
    assert!(!has_own || mine == block(me));
}

#[test]
fn gathers_and_scatters_of_uneven_blocks_do_too() {
    each_shape(700, check_uneven_gathers);
}

pub(crate) fn check_alltoallv(world: &Comm, me: usize, len: usize, in_place: bool) {
    let block = |from: usize, to: usize| pattern(from * 100 + to, len * ((from + to) % 3));
    let mut sent: Vec<_> = (0..world.size()).map(|to| block(me, to)).collect();
    let mut received = sent.clone();
    let blocks = |all: &mut [Vec<u64>]| Blocks::Irregular(all.iter_mut().map(|block| words(block)).collect());
    perform(
        world,
        len,
        Collective::Alltoall { send: (!in_place).then(|| blocks(&mut sent)), recv: blocks(&mut received) },
    );
    assert!(received.iter().enumerate().all(|(from, received)| *received == block(from, me)));
}

#[test]
fn an_all_to_all_of_uneven_blocks_transposes_them() {
    // The longest blocks fit a segment's cells in the first case, and on more than two ranks not in the second.
    [700, 4000].into_iter().for_each(|longest| each_shape(longest, check_alltoallv));
}

#[test]
fn empty_blocks_connect_no_ranks() {
    for in_place in [false, true] {
        let connections = Setup::new(1, 12).run_without_finalize(|world, me| {
            // Ranks 0 and 1 have a word for each other, as do 2 and 3, and so on.
            let blocks = |word: &mut [u64; 1]| {
                let block = |rank| words(&mut word[..usize::from(rank == me ^ 1)]);
                Blocks::Irregular((0..world.size()).map(block).collect())
            };
            let (mut sent, mut received, root) = ([me as u64], [me as u64], Root::Rank(Rank(0)));
            let send = (!in_place).then(|| blocks(&mut sent));
            perform(world, 0, Collective::Alltoall { send, recv: blocks(&mut received) });
            assert_eq!(received, [me as u64 ^ 1]);

            received = [0];
            let own = |word: &mut [u64; 1]| Some(words(&mut word[..usize::from(me == 1)]));
            perform(world, 0, Collective::Gather { send: own(&mut sent), recv: blocks(&mut received), root });
            assert_eq!(received, [u64::from(me == 0)]);
            received = [7];
            perform(world, 0, Collective::Scatter { send: blocks(&mut received), recv: own(&mut sent), root });
            assert_eq!(sent, [if me == 1 { 7 } else { me as u64 }]);
            std::mem::forget(world.clone());
            counter(world, "connections")
        });
        assert_eq!(connections, [1; 12]);
    }
}

#[test]
fn persistent_collectives_replay_and_may_start_in_any_order() {
    each_seed(5, |world, me| {
        let (runtime, mut values) = (world.runtime(), [[0], [0]]);
        let bcast =
            |buffer: Buffer<'static>| world.init(Collective::Bcast { buffer, root: Root::Rank(Rank(0)) }).unwrap();
        let requests = values.each_mut().map(|value| bcast(words(value)));
        for round in 1..4 {
            values = if me == 0 { [[round], [round * 10]] } else { [[0], [0]] };
            [me % 2, 1 - me % 2].into_iter().for_each(|which| runtime.start_request(requests[which]).unwrap());
            assert!(requests.iter().all(|&request| runtime.wait(request).unwrap().persists));
            assert_eq!(std::hint::black_box(&values), &[[round], [round * 10]]);
        }
    });
}

fn sum(mine: &mut [u64], result: &mut Vec<u64>, in_place: bool) -> Reduction<'static> {
    Reduction { op: Op::predefined(Builtin::Sum), ..composition(mine, result, in_place) }
}

fn summed(ranks: usize, len: usize) -> Vec<u64> {
    let operands: Vec<_> = (0..ranks).map(|rank| operand(rank, len)).collect();
    (0..len).map(|at| operands.iter().map(|operand| operand[at]).sum()).collect()
}

pub(crate) fn check_sums(world: &Comm, me: usize, len: usize, in_place: bool) {
    let (mut mine, mut result, root) = (operand(me, len), Vec::new(), world.size() - 1);
    perform(world, len, Collective::Allreduce(sum(&mut mine, &mut result, in_place)));
    assert!(result == summed(world.size(), len));
    let reduction = sum(&mut mine, &mut result, in_place && me == root);
    perform(world, len, Collective::Reduce(reduction, Root::Rank(Rank::at(root))));
    assert!(me != root || result == summed(world.size(), len));
    perform(world, len, Collective::Scan(sum(&mut mine, &mut result, in_place)));
    assert!(result == summed(me + 1, len));
    let cut = |rank: usize| len * rank / world.size();
    let counts = (0..world.size()).map(|rank| cut(rank + 1) - cut(rank)).collect();
    perform(world, len, Collective::ReduceScatter(sum(&mut mine, &mut result, in_place), counts));
    assert!(result.starts_with(&summed(world.size(), len)[cut(me)..cut(me + 1)]));
}

#[test]
fn a_predefined_reduction_gives_the_sum() {
    each_shape(20_000, check_sums);
}

pub(crate) fn check_alltoall(world: &Comm, me: usize, len: usize, in_place: bool) {
    let row = |label: &dyn Fn(usize) -> usize| (0..world.size()).flat_map(|it| pattern(label(it), len)).collect();
    let mut sent: Vec<_> = row(&|to| me * 100 + to);
    let mut received = sent.clone();
    let send = (!in_place).then(|| regular(&mut sent, len));
    perform(world, len, Collective::Alltoall { send, recv: regular(&mut received, len) });
    assert!(received == row(&|from| from * 100 + me));
}

#[test]
fn an_all_to_all_of_equal_blocks_transposes_them() {
    each_shape(5000, check_alltoall);
}

#[test]
fn a_short_all_to_all_among_many_takes_few_connections() {
    for (seed, ranks) in [(0, 32), (1, 37), (2, 63), (4, 65)] {
        // A gateway talks to its whole node, which takes no connections in shared memory.
        let by_bruck = Setup::with(seed, ranks, [("FERRULE_ALLTOALL_ALGORITHM", "bruck")].into_iter());
        for setup in [by_bruck, Setup { shares_memory: true, ..Setup::new(seed, ranks) }] {
            setup.run_without_finalize(|world, me| {
                let mut all: Vec<_> = (0..world.size()).map(|to| (me * 100 + to) as u64).collect();
                perform(world, 1, Collective::Alltoall { send: None, recv: regular(&mut all, 1) });
                assert!(all.into_iter().eq((0..world.size()).map(|from| (from * 100 + me) as u64)));
                assert!(counter(world, "connections") <= 2 * u64::from(ranks.next_power_of_two().ilog2()));
                std::mem::forget(world.clone());
            });
        }
    }
}

#[test]
fn all_three_forms_use_a_segment_from_the_second_call_on_and_may_overlap() {
    Setup { shares_memory: true, ..Setup::new(0, 4) }.run(|world, me| {
        let (runtime, mut mine, mut results) = (world.runtime(), operand(me, 9), [const { Vec::new() }; 4]);
        let [blocking, first, second, persistent] =
            results.each_mut().map(|result| Collective::Allreduce(sum(&mut mine, result, false)));
        let persistent = world.init(persistent).unwrap();
        let messages = [(); 3].map(|()| {
            let started = [&first, &second].map(|collective| world.start(collective.clone()).unwrap());
            runtime.start_request(persistent).unwrap();
            world.run(&blocking).unwrap();
            started.into_iter().chain([persistent]).rev().for_each(|request| drop(runtime.wait(request).unwrap()));
            assert!(std::hint::black_box(&results).iter().all(|result| *result == summed(4, 9)));
            results.iter_mut().for_each(|result| result.fill(0));
            runtime.traffic().iter().map(|traffic| traffic.messages).sum::<u64>()
        });
        assert_eq!(messages, [messages[0]; 3], "only the opening of the segments takes messages");
        assert_eq!(messages[0], 3 * 2 * if me == 0 { 3 } else { 1 }, "an opening is two round trips to the first rank");
    });
}
