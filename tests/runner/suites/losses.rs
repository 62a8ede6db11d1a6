//! Jobs that outlive their ranks, with the programs of `tests/losses`. Each test has a small machine of its own.

use std::collections::BTreeSet;

use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::adapter::{on_model, share_the_model};
use super::faults::{furnish, nothing_is_left};
use super::launch::local_rsh;
use super::prelude::*;

const MPIEXEC: &str = "mpiexec --with-ft mpi --timeout 120";

/// How a job's ranks reach each other.
#[derive(Clone, Copy)]
enum Path {
    Shm,
    Tcp,
    /// Shared memory within two hosts, and TCP between them.
    TwoHosts,
    Libfabric,
    Model,
    /// Shared memory within three nodes of the model.
    UnevenModel,
}

const PATHS: [(&str, Path); 6] = [
    ("shm", Path::Shm),
    ("tcp", Path::Tcp),
    ("two_hosts", Path::TwoHosts),
    ("libfabric", Path::Libfabric),
    ("model", Path::Model),
    ("uneven_model", Path::UnevenModel),
];

impl Path {
    fn command(self, ranks: usize, program: &str) -> String {
        let job = format!("-n {ranks} {}/{program}", here());
        match self {
            Self::Shm => format!("{MPIEXEC} {job}"),
            Self::Tcp => format!("FERRULE_TRANSPORTS=tcp {MPIEXEC} {job}"),
            Self::TwoHosts => format!("{MPIEXEC} --rsh {} -host one:{1},two:{1} {job}", local_rsh(), ranks / 2),
            Self::Libfabric => format!("FERRULE_TRANSPORTS=libfabric FI_PROVIDER=tcp {MPIEXEC} {job}"),
            Self::Model => on_model(&format!("{MPIEXEC} {job}")),
            Self::UnevenModel => format!("MODEL_UNEVEN=1 {}", Self::Model.command(ranks, program)),
        }
    }
}

/// A job of `survivors`, and the ranks of it that have been killed.
struct Massacre {
    job: Job,
    dead: BTreeSet<Pid>,
}

impl Massacre {
    fn new(command: String) -> Self {
        Self { job: start(command), dead: BTreeSet::new() }
    }

    /// The ranks that live, once so many have been ready in all.
    fn living(&self, ready: usize) -> Vec<Pid> {
        eventually(|| self.job.output().count(r"^ready \d+$") == ready);
        let all = find_all(r"^ready (\d+)$", &self.job.output().stdout).into_iter();
        all.map(|id| Pid::from_raw(id.parse().unwrap())).filter(|id| !self.dead.contains(id)).collect()
    }

    fn kill(&mut self, rank: Pid) {
        kill(rank, Signal::SIGKILL).unwrap();
        self.dead.insert(rank);
    }

    /// Every survivor ends, and has agreed on the same all along.
    fn ends_with(self, survivors: usize) -> Output {
        let output = self.job.exits(0).lacks("wrong: ").has_times(survivors, "^done ");
        assert_eq!(BTreeSet::from_iter(find_all("^done (.*)", &output.stdout)).len(), 1);
        nothing_is_left();
        output
    }
}

/// Kills six of eight ranks in each of so many jobs. Some die during the recovery from the death before.
fn kill_at_random(path: Path, jobs: u64) {
    for seed in 0..jobs {
        let (mut massacre, mut random) =
            (Massacre::new(path.command(8, "survivors 2")), fastrand::Rng::with_seed(seed));
        for _ in 0..6 {
            let victim = random.choice(massacre.living(8)).unwrap();
            sleep(random.f64() * random.choice([0.001, 0.01, 0.15]).unwrap());
            massacre.kill(victim);
        }
        massacre.ends_with(2).has_times(6, "^mpiexec: rank . .*SIGKILL.*The job goes on");
    }
}

/// The last rank's agent dies with all its ranks, as when a host loses power and its peers are told.
fn lose_a_host(path: Path, survivors: usize) {
    let mut massacre = Massacre::new(path.command(6, &format!("survivors {survivors}")));
    let parent =
        |id: Pid| Pid::from_raw(find_all(r"^PPid:\s*(\d+)", &read(format!("/proc/{id}/status")))[0].parse().unwrap());
    let is_last = |id: &Pid| read(format!("/proc/{id}/environ")).contains("PMI_RANK=5\0");
    let ranks = massacre.living(6);
    let agent = parent(ranks.iter().copied().find(is_last).unwrap());
    let its: Vec<_> = ranks.into_iter().filter(|&id| parent(id) == agent).collect();
    kill(agent, Signal::SIGSTOP).unwrap();
    its.into_iter().chain([agent]).for_each(|id| massacre.kill(id));
    massacre.ends_with(survivors).has("^mpiexec: lost .*It ran rank.*5. The job goes on");
}

fn suite(name: &str, tier: Tier) -> Suite {
    Suite::new(name, tier)
        .place(Place::Namespaces)
        .load(Load::Whole)
        .prepare(|| drop(["jobs", "simulated"].map(rust_program)))
        .set_up(|| {
            ["losses/calls", "losses/survivors"].into_iter().for_each(compile);
            share_the_model();
            furnish();
        })
}

/// Runs cases of `calls` in which the last of four ranks is killed.
fn survive(path: Path, program: &str) {
    let cases =
        "messages long_messages wildcards waitall agreeing_and_shrinking freeing bystanders threads dying_in_finalize";
    for case in cases.split(' ') {
        run(path.command(4, &format!("{program} {case}"))).has_times(3, "^done$").has_times(1, "^mpiexec: rank 3 ");
    }
    nothing_is_left();
}

pub(super) fn suites() -> [Suite; 2] {
    let (mut short, mut long) = (suite("losses", Tier::Test), suite("many_losses", Tier::Conformance));
    for (name, path) in PATHS {
        short.test(format!("{name}::calls"), move || survive(path, "calls"));
        short.test(format!("{name}::random_kills"), move || kill_at_random(path, 2));
        long.test(name, move || kill_at_random(path, 35));
        short.test(format!("{name}::the_dead_are_replaced"), move || {
            let mut massacre = Massacre::new(path.command(4, "survivors 4 3"));
            for turn in 0..3 {
                let victim = massacre.living(4 + turn)[[0, 3, 1][turn]];
                sleep(0.05);
                massacre.kill(victim);
            }
            massacre.ends_with(4)
        });
    }
    short.test("two_hosts::one_is_lost", || lose_a_host(Path::TwoHosts, 3));
    short.test("model::a_node_is_lost", || lose_a_host(Path::Model, 5));
    for abi in ["abi", "openmpi"] {
        short.test(format!("calls_with_mpicc_{abi}"), move || {
            run(format!("mpicc_{abi} -Wall -Werror -pthread {} -o other", source("losses/calls.c")));
            survive(Path::Shm, "other");
        });
    }
    short.test("calls_in_fortran", || {
        for (wrapper, binding) in ["mpifort", "mpifort_openmpi"]
            .into_iter()
            .flat_map(|it| ["F08", "MODULE", "MPIF"].map(|binding| (it, binding)))
        {
            run(format!("{wrapper} -D{binding} {} -o other", source("losses/calls.F90")));
            run(Path::Shm.command(3, "other")).has_times(2, "^done$").has_times(1, "^mpiexec: ");
        }
    });
    short.test("a_death_during_a_spawn_blocks_nobody", || {
        compile("losses/spawning");
        for victim in ["parent 0", "parent 1", "child 0", "child 1"] {
            for microseconds in [1, 1000, 3000, 6000, 12000] {
                run(Path::Shm.command(3, &format!("spawning {victim} {microseconds}"))).lacks("wrong: ");
            }
        }
        nothing_is_left();
    });
    short.test("calls_in_rust", || {
        run(format!("{MPIEXEC} -n 3 {} --exact survivors_agree_and_shrink", rust_program("jobs")))
            .has_times(2, "test result: ok. 1 passed")
            .has_times(1, "^mpiexec: rank 2 ")
    });
    long.test("simulated", || {
        patiently(|| run(format!("LOSS_SCHEDULES=1000 {} losses::", rust_program("simulated")))).has("ok. [1-9]")
    });
    short.test("the_option_decides", || {
        for (option, value) in [("", 0), ("--with-ft no", 0), ("--with-ft ulfm", 1), ("-disable-auto-cleanup", 1)] {
            run(format!("mpiexec {option} ./calls attribute")).has(format!("^MPIX_FT is {value}$"));
        }
        run(format!("{MPIEXEC} --check -n 4 ./survivors 4")).lacks("ferrule: ").has_times(4, "^done ");
        run("./calls attribute").has("^MPIX_FT is 0$");
        exits(2, "mpiexec --with-ft maybe ./calls attribute").has("maybe");
        exits(137, "mpiexec -n 4 ./calls messages").lacks("done|goes on");
    });
    short.test("the_status_follows_the_survivors", || {
        let ends = |status, case: &str| exits(status, Path::Shm.command(4, &format!("calls {case}"))).lacks("wrong: ");
        ends(0, "exiting").has_times(3, "^done$").has("^mpiexec: rank 3 .*The job goes on");
        ends(0, "aborting_alone").has_times(3, "^done$");
        ends(7, "aborting_all");
        ends(5, "bad_status");
        ends(137, "all_die");
        ends(101, "fatal").lacks("done").has("MPI_Barrier: a process has failed: rank 3");
        exits(3, format!("{MPIEXEC} -n 3 ./calls attribute : sh -c 'exit 3'")).lacks("goes on");
        nothing_is_left();
    });
    [short, long]
}
