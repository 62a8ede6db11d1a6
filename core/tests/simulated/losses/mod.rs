//! Ranks that die at every step of an operation. No survivor may hang, get a wrong result or disagree with another.
//!
//! A *schedule* is a job, a seed and some deaths. Each job first runs with none, which counts its ranks' steps. Then one
//! rank dies at one step, for all ranks and steps in turn, and in some schedules others die soon after.

mod collectives;
mod messages;
mod recovery;
mod windows;

use ferrule_core::{Builtin, Class, Collective, Comm, Group, Op, Rank, Reduction, Result};

use crate::collectives::algorithms;
use crate::job::{SEEDS, Setup, compute, with_turns, words};

/// The schedules of each test. With fewer than a job has deaths, they are spread evenly over those.
fn schedules() -> usize {
    std::env::var("LOSS_SCHEDULES").map_or(24, |count| count.parse().unwrap())
}

/// Each rank's death, by its steps from the start of the operation.
type Deaths = Vec<(usize, u64)>;

fn job(seed: u64) -> Setup {
    let named = algorithms().map(|(setting, names)| (setting, names[seed as usize / 4 % names.len()]));
    let mut setup = Setup::with(seed, [4, 5, 3, 7, 2, 9, 6][seed as usize % 7], named.filter(|_| seed % 4 == 3));
    (setup.outlives_ranks, setup.shares_memory) = (true, seed % 2 == 1);
    setup.network.slot = setup.network.slot.max(4096);
    // A dead thread's memory could still be read.
    setup.settings.single_copy = false;
    setup
}

/// Jobs in which the test itself says who dies.
fn jobs_of(ranks: u32) -> impl Iterator<Item = Setup> {
    SEEDS.flat_map(move |seed| Setup::both_ways(seed, ranks)).map(|setup| Setup { outlives_ranks: true, ..setup })
}

fn die_if(is_victim: bool) {
    if is_victim {
        with_turns(|turns| turns.die_after(0));
        compute();
    }
}

/// The ranks in `world` of a group's members.
fn ranks_in(world: &Comm, group: &Group) -> Vec<usize> {
    (0..group.size()).map(|rank| group.translate(Rank::at(rank), world.group()).unwrap().unwrap().index()).collect()
}

/// Checks that an error is one of a loss, which the communicator then lists. True if there is none.
fn has_succeeded<T>(comm: &Comm, outcome: &Result<T>) -> bool {
    let Err(error) = outcome else { return true };
    match error.class() {
        Class::ProcFailed => assert!(comm.failed().size() > 0, "{error}"),
        class => assert!(class == Class::Revoked && comm.is_revoked(), "{error}"),
    }
    false
}

/// Shrinks until an allreduce works for all, and gives all that was agreed on the way.
fn recover(world: &Comm, comm: &Comm) -> Vec<(Vec<usize>, u32, bool)> {
    let (mut comm, mut history) = (comm.clone(), Vec::new());
    loop {
        comm = comm.shrink().unwrap().unwrap();
        let (members, mut bits) = (ranks_in(world, comm.group()), [1 << world.rank().0]);
        let outcome = comm.run(&Collective::Allreduce(Reduction {
            send: None,
            recv: words(&mut bits),
            op: Op::predefined(Builtin::Sum),
        }));
        let mut flag = u32::from(has_succeeded(&comm, &outcome));
        assert!(flag == 0 || bits == [members.iter().map(|rank| 1 << rank).sum()]);
        let is_whole = comm.agree(&mut flag).is_ok();
        history.push((members, flag, is_whole));
        if flag == 1 && is_whole {
            return history;
        }
    }
}

/// Runs one schedule, and gives each survivor's steps in the `operation`.
fn run<P, T>(
    setup: &Setup,
    deaths: &Deaths,
    prepare: &(impl Fn(&Comm) -> P + Sync),
    operation: &(impl Fn(&Comm, P, u64) -> T + Sync),
) -> Vec<u64>
where
    T: PartialEq + std::fmt::Debug + Send,
{
    let outcomes = setup.run(|world, me| {
        let prepared = prepare(world);
        // Nobody dies before all have prepared.
        let _ = world.agree(&mut 0);
        let start = with_turns(|turns| {
            deaths.iter().filter(|&&(victim, _)| victim == me).take(1).for_each(|&(_, step)| turns.die_after(step));
            turns.steps()
        });
        let common = operation(world, prepared, setup.seed);
        let steps = with_turns(|turns| turns.steps()) - start;
        (me, steps, (common, recover(world, world)))
    });
    let (_, _, first) = &outcomes[0];
    for (me, _, agreed) in &outcomes {
        assert_eq!(agreed, first, "seed {} with the deaths {deaths:?}", setup.seed);
        assert!(agreed.1.last().unwrap().0.contains(me));
    }
    assert!(outcomes.len() + deaths.len() >= setup.nodes.len());
    outcomes.into_iter().map(|(_, steps, _)| steps).collect()
}

/// Kills ranks at each step of an `operation`, which is given what a rank has `prepared` and the seed. What it returns
/// must be the same on all survivors.
fn kill_prepared<P, T>(prepare: impl Fn(&Comm) -> P + Sync, operation: impl Fn(&Comm, P, u64) -> T + Sync)
where
    T: PartialEq + std::fmt::Debug + Send,
{
    let mut left = schedules();
    for seed in 0.. {
        let (setup, mut random) = (job(seed), fastrand::Rng::with_seed(seed));
        let steps = run(&setup, &Deaths::new(), &prepare, &operation);
        let deaths: Deaths =
            steps.iter().enumerate().flat_map(|(rank, &steps)| (0..=steps).map(move |it| (rank, it))).collect();
        // At least eight jobs share the schedules.
        for &first in deaths.iter().step_by(deaths.len().div_ceil(schedules().div_ceil(8))).take(left) {
            let more = (0..random.usize(..setup.nodes.len().min(4) - 1))
                .map(|_| (random.usize(..steps.len()), first.1 + random.u64(..12)));
            let deaths: Deaths = [first].into_iter().chain(more.collect::<Deaths>()).collect();
            let outcome =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(&setup, &deaths, &prepare, &operation)));
            assert!(outcome.is_ok(), "seed {seed} fails with the deaths {deaths:?}");
            left -= 1;
        }
        if left == 0 {
            return;
        }
    }
}

fn kill_in<T: PartialEq + std::fmt::Debug + Send>(operation: impl Fn(&Comm, u64) -> T + Sync) {
    kill_prepared(|_| (), |world, (), seed| operation(world, seed));
}
