//! Each collective in its three forms, short and long. Where it succeeds, its result must be right.

use ferrule_core::{Blocks, Builtin, Cart, Collective, Comm, Op, Rank, Reduction, Root};

use super::recovery::halves;
use super::{die_if, has_succeeded, jobs_of, kill_in, kill_prepared};
use crate::job::{pattern, words};

/// Runs a collective twice, since the first call opens the segment. True if it succeeds both times.
fn perform(comm: &Comm, seed: u64, collective: Collective<'static>) -> bool {
    let runtime = comm.runtime();
    let persistent = (seed % 5 == 4).then(|| comm.init(collective.clone()).unwrap());
    let once = || match persistent {
        Some(request) => runtime.start_request(request).and_then(|()| runtime.wait(request)?.into_result().map(drop)),
        None if seed % 5 < 3 => comm.run(&collective),
        None => runtime.wait(comm.start(collective.clone()).unwrap())?.into_result().map(drop),
    };
    let outcome = once().and(once());
    persistent.into_iter().for_each(|request| runtime.free_request(request).unwrap());
    has_succeeded(comm, &outcome)
}

fn len_for(seed: u64) -> usize {
    [1, 3, 700, 2, 9000, 40][seed as usize / 2 % 6]
}

fn root_for(comm: &Comm, seed: u64) -> (usize, Root) {
    let root = seed as usize / 3 % comm.size();
    (root, Root::Rank(Rank::at(root)))
}

#[test]
fn barrier() {
    kill_in(|world, seed| _ = perform(world, seed, Collective::Barrier));
}

#[test]
fn bcast() {
    kill_in(|world, seed| {
        let ((index, root), len) = (root_for(world, seed), 4 * len_for(seed));
        let mut data = pattern(usize::from(world.rank().index() == index), len);
        assert!(!perform(world, seed, Collective::Bcast { buffer: words(&mut data), root }) || data == pattern(1, len));
    });
}

/// A sum, by the library's operation or by one that sees every operand.
fn sum_for(seed: u64) -> Op {
    let add = |input: *const u8, inout: *mut u8, count: usize, _: &_| {
        // SAFETY: both hold `count` words.
        let (input, inout) = unsafe {
            (
                std::slice::from_raw_parts(input.cast::<u64>(), count),
                std::slice::from_raw_parts_mut(inout.cast::<u64>(), count),
            )
        };
        assert!(input.iter().chain(&*inout).all(|&word| word >> 32 > 0), "an operand has not come");
        inout.iter_mut().zip(input).for_each(|(sum, term)| *sum += term);
    };
    if seed.is_multiple_of(3) { Op::user(false, add) } else { Op::predefined(Builtin::Sum) }
}

/// `make` gives the collective, the ranks whose operands the caller's result has, and which elements that is.
fn kill_in_reduction(
    make: impl Fn(&Comm, u64, Reduction<'static>) -> (Collective<'static>, usize, std::ops::Range<usize>) + Sync,
) {
    kill_in(|world, seed| {
        let len = len_for(seed).next_multiple_of(world.size());
        let (mut mine, mut result) = (pattern(world.rank().index() + 1, len), vec![0; len]);
        let reduction = Reduction { send: Some(words(&mut mine)), recv: words(&mut result), op: sum_for(seed) };
        let (collective, ranks, elements) = make(world, seed, reduction);
        let sum = |place: usize| (1..=ranks as u64).map(|label| label << 32 | place as u64).sum::<u64>();
        assert!(!perform(world, seed, collective) || ranks == 0 || elements.zip(result).all(|(at, it)| it == sum(at)));
    });
}

#[test]
fn reduce() {
    kill_in_reduction(|world, seed, reduction| {
        let (index, root) = root_for(world, seed);
        (
            Collective::Reduce(reduction, root),
            if world.rank().index() == index { world.size() } else { 0 },
            0..usize::MAX,
        )
    });
}

#[test]
fn allreduce() {
    kill_in_reduction(|world, _, reduction| (Collective::Allreduce(reduction), world.size(), 0..usize::MAX));
}

#[test]
fn reduce_scatter() {
    kill_in_reduction(|world, _, reduction| {
        let (each, me) = (reduction.recv.count() / world.size(), world.rank().index());
        (Collective::ReduceScatter(reduction, vec![each; world.size()]), world.size(), me * each..(me + 1) * each)
    });
}

#[test]
fn scan() {
    kill_in_reduction(|world, _, reduction| (Collective::Scan(reduction), world.rank().index() + 1, 0..usize::MAX));
}

#[test]
fn exscan() {
    kill_in_reduction(|world, _, reduction| (Collective::Exscan(reduction), world.rank().index(), 0..usize::MAX));
}

/// Blocks of `len` words, in the regular form or the other.
fn blocks(all: &mut [u64], len: usize, seed: u64) -> Blocks<'static> {
    match seed % 3 {
        0 => Blocks::Irregular(all.chunks_mut(len).map(words).collect()),
        _ => Blocks::Regular { all: words(all), count: len },
    }
}

fn labelled(labels: impl Iterator<Item = usize>, len: usize) -> Vec<u64> {
    labels.flat_map(|label| pattern(label, len)).collect()
}

#[test]
fn gather() {
    kill_in(|world, seed| {
        let ((index, root), len, me) = (root_for(world, seed), len_for(seed), world.rank().index());
        let (mut mine, mut all) = (pattern(me, len), vec![0; len * world.size()]);
        let gather = Collective::Gather { send: Some(words(&mut mine)), recv: blocks(&mut all, len, seed), root };
        assert!(!perform(world, seed, gather) || me != index || all == labelled(0..world.size(), len));
    });
}

#[test]
fn scatter() {
    kill_in(|world, seed| {
        let ((_, root), len) = (root_for(world, seed), len_for(seed));
        let (mut mine, mut all) = (vec![0; len], labelled(0..world.size(), len));
        let scatter = Collective::Scatter { send: blocks(&mut all, len, seed), recv: Some(words(&mut mine)), root };
        assert!(!perform(world, seed, scatter) || mine == pattern(world.rank().index(), len));
    });
}

#[test]
fn allgather() {
    kill_in(|world, seed| {
        let len = len_for(seed);
        let (mut mine, mut all) = (pattern(world.rank().index(), len), vec![0; len * world.size()]);
        let allgather = Collective::Allgather { send: Some(words(&mut mine)), recv: blocks(&mut all, len, seed) };
        assert!(!perform(world, seed, allgather) || all == labelled(0..world.size(), len));
    });
}

#[test]
fn alltoall() {
    kill_in(|world, seed| {
        let (len, me, size) = (len_for(seed), world.rank().index(), world.size());
        let (mut given, mut got) = (labelled((0..size).map(|to| me * size + to), len), vec![0; len * size]);
        let alltoall =
            Collective::Alltoall { send: Some(blocks(&mut given, len, seed)), recv: blocks(&mut got, len, seed) };
        assert!(!perform(world, seed, alltoall) || got == labelled((0..size).map(|from| from * size + me), len));
    });
}

#[test]
fn neighbor_allgather() {
    kill_prepared(
        |world| world.create_cart(Cart::new(vec![world.size()], vec![true]).unwrap()).unwrap().unwrap(),
        |_, ring, seed| {
            let (len, me, size) = (len_for(seed), ring.rank().index(), ring.size());
            let (mut mine, mut got) = (pattern(me, len), vec![0; 2 * len]);
            let gather = Collective::NeighborAllgather { send: words(&mut mine), recv: blocks(&mut got, len, seed) };
            assert!(
                !perform(&ring, seed, gather)
                    || got == labelled([me + size - 1, me + 1].iter().map(|it| it % size), len)
            );
        },
    );
}

#[test]
fn allreduce_between_groups() {
    kill_prepared(halves, |world, inter, seed| {
        let (mut mine, mut sum) = (vec![1 << 32; len_for(seed)], vec![0; len_for(seed)]);
        let reduction = Reduction { send: Some(words(&mut mine)), recv: words(&mut sum), op: sum_for(seed) };
        let remote = (world.size() - inter.size()) as u64;
        assert!(!perform(&inter, seed, Collective::Allreduce(reduction)) || sum.iter().all(|&it| it == remote << 32));
    });
}

/// A real network may lose what a rank has sent just before its death, so this has only shared memory.
#[test]
fn a_call_that_a_rank_has_ended_before_its_death_succeeds_everywhere() {
    for (turn, mut setup) in jobs_of(6).filter(|setup| setup.shares_memory).enumerate() {
        setup.nodes.fill(0);
        setup.settings.segment_ranks = if turn % 2 == 0 { 0 } else { 64 };
        let sizes = setup.run(|world, me| {
            (0..turn % 3).for_each(|_| world.run(&Collective::Barrier).unwrap());
            let size = world.dup().and_then(|comm| world.run(&Collective::Barrier).map(|()| comm.size()));
            die_if(me == turn % 6);
            size
        });
        assert_eq!(sizes, vec![Ok(6); 5]);
    }
}
