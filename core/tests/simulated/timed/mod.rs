//! What collectives cost on a cluster, in simulated time. `docs/scale.md` has the tables that these tests print.

mod cases;
mod job;

use ferrule_core::{Builtin, Collective, Op, Reduction};

use self::cases::Case::{self, Barrier};
use self::job::{Cost, Job};
use crate::job::words;

/// A cell of a table, and whether its figures are within their limits.
fn cell(cost: &Cost, bound: f64, is_short: bool) -> (String, bool) {
    let Cost { microseconds, connections, heap_bytes } = cost;
    let (ratio, digits) = (microseconds / bound, usize::from(*microseconds < 100.0));
    let cell = format!("{microseconds:.digits$}, **{ratio:.1}**, {connections:.1}, {}", heap_bytes >> 10);
    (cell, ratio <= 3.0 && (*connections <= 32.0 || !is_short))
}

/// The items of an environment variable that people set to try other settings, or else the `usual` ones.
fn chosen<T>(variable: &str, usual: impl IntoIterator<Item = T>, read: impl Fn(&str) -> Option<T>) -> Vec<T> {
    let read = |item: &str| read(item).unwrap_or_else(|| panic!("{variable} cannot have {item:?}"));
    match &std::env::var(variable) {
        Ok(items) => items.split(',').map(read).collect(),
        Err(_) => usual.into_iter().collect(),
    }
}

/// Prints a row for each collective and size, with a column for each layout: its ranks, and those on each node.
fn tabulate(layouts: &[(usize, usize)]) {
    let layouts = chosen("LAYOUTS", layouts.to_vec(), |it| {
        it.split_once('/').and_then(|(ranks, each)| ranks.parse().ok().zip(each.parse().ok()))
    });
    let named = |name: &str| Case::ALL.into_iter().find(|case| format!("{case:?}").eq_ignore_ascii_case(name));
    let mut misses = Vec::new();
    for case in chosen("CASES", Case::ALL, named) {
        for size in chosen("SIZES", case.sizes().to_vec(), |it| it.parse().ok()) {
            let run =
                |&(ranks, each): &_| cell(&case.run(ranks, each, size), case.lower_bound(ranks, each, size), size <= 8);
            let (cells, are_within): (Vec<_>, Vec<_>) = layouts.iter().map(run).unzip();
            println!("| {case:?} | {size} | {} |", cells.join(" | "));
            misses.extend(are_within.contains(&false).then_some((case, size)));
        }
    }
    assert_eq!(misses, []);
}

#[test]
fn every_collective_is_within_three_times_its_bound_on_hundreds_of_ranks() {
    tabulate(&[(256, 16)]);
}

#[test]
fn a_barrier_an_allreduce_and_a_duplicate_cost_little_more_on_16384_ranks_than_on_1024() {
    let allreduce = |ranks: usize, each| {
        let mut values: Vec<_> = (0..ranks as u64).collect();
        let all = words(&mut values);
        let sum = |me| Reduction { send: None, recv: all.elements(me..me + 1), op: Op::predefined(Builtin::Sum) };
        let cost = Job::new(ranks, each).run(sum, |world, sum| world.start(Collective::Allreduce(sum)).unwrap());
        assert_eq!(values, vec![(ranks * (ranks - 1) / 2) as u64; ranks]);
        cost
    };
    let duplicate = |ranks, each| {
        let mut twins = Vec::with_capacity(ranks);
        let cost = Job::new(ranks, each).run(drop, |world, ()| {
            let (twin, request) = world.idup().unwrap();
            twins.push(twin);
            request
        });
        assert!(twins.iter().all(|twin| twin.size() == ranks));
        cost
    };
    let barrier = |ranks, each| Barrier.run(ranks, each, 0);
    let operations: [(_, &dyn Fn(usize, usize) -> Cost); 3] =
        [("Barrier", &barrier), ("Allreduce", &allreduce), ("Duplicate", &duplicate)];
    for (name, run) in operations {
        let cells = [16, 128].map(|each| {
            let (cost, smaller) = (run(16384, each), run(1024, each));
            let (cell, is_within) = cell(&cost, Barrier.lower_bound(16384, each, 0), true);
            assert!(is_within && cost.heap_bytes < 2 * smaller.heap_bytes, "{name}: {cell}");
            cell
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}
