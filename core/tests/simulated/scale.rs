//! What a rank pays as the job grows, in blocking calls.

use ferrule_core::{Builtin, Collective, Op, Rank, Reduction, Root};
use ferrule_transports::sim::Config;

use crate::heap;
use crate::job::{Setup, counter, words};

/// The most that any rank has of connections, rounds and heap bytes after one collective on a new job.
fn cost(ranks: u32, which: &str, lockstep: bool) -> [u64; 3] {
    let nodes = (0..ranks).map(|rank| rank / ranks.isqrt()).collect();
    let network = Config { lockstep, ..Config::default() };
    let costs = Setup { nodes, network, ..Setup::new(0, 0) }.run_without_finalize(|world, me| {
        let (mut mine, mut result, root) = ([me as u64], [me as u64], Root::Rank(Rank(1)));
        let sum =
            Reduction { send: Some(words(&mut mine)), recv: words(&mut result), op: Op::predefined(Builtin::Sum) };
        let total = u64::from(ranks * (ranks - 1) / 2);
        let (collective, expected) = match which {
            "start-up" => (None, me as u64),
            "barrier" => (Some(Collective::Barrier), me as u64),
            "broadcast" => (Some(Collective::Bcast { buffer: sum.recv, root }), 1),
            "reduce" => (Some(Collective::Reduce(sum, root)), if me == 1 { total } else { me as u64 }),
            _ => (Some(Collective::Allreduce(sum)), total),
        };
        collective.inspect(|collective| world.run(collective).unwrap());
        assert_eq!(result[0], expected);
        // Finalize would add its own traffic to the slower ranks' counts, and dropping the links would break them.
        std::mem::forget(world.clone());
        [counter(world, "connections"), counter(world, "rounds"), heap::HELD.get().max(0) as u64]
    });
    std::array::from_fn(|what| costs.iter().map(|cost| cost[what]).max().unwrap())
}

#[test]
fn a_rank_s_costs_grow_with_the_logarithm_of_the_job() {
    for which in ["start-up", "barrier", "broadcast", "reduce", "allreduce"] {
        for ranks in [16, 64, 256, 1024u32] {
            // Out of lockstep, early arrivals lengthen the chains. In it, one rank's heap holds everyone's frames.
            let ([connections, _, heap], [_, rounds, _]) = (cost(ranks, which, false), cost(ranks, which, true));
            let log = u64::from(ranks.ilog2());
            println!("{which} on {ranks} ranks: {connections} connections, {rounds} rounds, {} KiB", heap >> 10);
            assert!(connections <= 2 * log && rounds <= 2 * log);
            assert!(heap <= (4 << 10) * log + (16 << 10));
        }
    }
}
