//! The self-checking programs in `tests/gpu/programs`, which call the driver themselves.
//!
//! A program's argument chooses its memory, as `buffers.h` describes. Beside `ranks` and `wrappers`, its comments may
//! state
//!
//! - `memory: NAME`, if it makes sense in no other;
//! - `routes: all`, if it checks which way its messages take, so that no route may be left out.

use super::super::programs::Program;
use super::prelude::*;
use super::routes::{MODEL, ROUTES, Route, SHM, TCP, WITHOUT_PINNING, in_turn};
use super::stand_in;

pub(super) struct Job {
    route: Route,
    memory: String,
    ranks: String,
}

pub(super) fn all() -> Vec<Program> {
    Program::all_in(&source("gpu/programs"))
}

fn memories(program: &Program) -> Vec<String> {
    program.states(r"memory: (\w+)", "device managed mixed odd")
}

/// Every combination, but for those of a single rank that differ only in what it does not use.
pub(super) fn all_jobs(program: &Program, routes: &[Route]) -> Vec<Job> {
    let mut jobs = Vec::new();
    for (&route, memory) in routes.iter().flat_map(|route| memories(program).into_iter().map(move |it| (route, it))) {
        let serves_one_rank = [SHM, WITHOUT_PINNING].contains(&route) && memory != "odd";
        let sizes = program.sizes().into_iter().filter(|ranks| ranks != "1" || serves_one_rank);
        jobs.extend(sizes.map(|ranks| Job { route, memory: memory.clone(), ranks }));
    }
    jobs
}

/// A job on each link, one that is hindered and one of a single rank. Their memories and sizes depend on the `turn`.
pub(super) fn some_jobs(program: &Program, turn: usize) -> Vec<Job> {
    let (alone, sizes): (Vec<_>, Vec<_>) = program.sizes().into_iter().partition(|ranks| ranks == "1");
    if sizes.is_empty() || program.states(r"routes: (\w+)", "some") == ["all"] {
        return all_jobs(program, &ROUTES);
    }
    let memories = memories(program);
    let hindered = in_turn(&Vec::from_iter(ROUTES.into_iter().filter(Route::is_hindered)), turn);
    // Device memory is first in the list, and shared memory has the most ways for it.
    let choices = [(SHM, 0), (TCP, turn + 1), (MODEL, turn + 2), (hindered, 2 * (turn / 2))];
    let job = |(step, (route, memory))| Job {
        route,
        memory: in_turn(&memories, memory),
        ranks: in_turn(&sizes, turn + step),
    };
    let single = |ranks| Job { route: SHM, memory: in_turn(&memories, turn % 3), ranks };
    choices.into_iter().enumerate().map(job).chain(alone.into_iter().map(single)).collect()
}

/// The program is linked with the stand-in but has no path to it, so `with_driver` decides which driver it runs on.
pub(super) fn run_jobs(program: &Program, jobs: &[Job], with_driver: fn(&str) -> String) {
    let (headers, driver) = (source("gpu/driver"), stand_in::built());
    for wrapper in program.wrappers() {
        // A program that loads the driver itself names none of its symbols, and so is not linked with it.
        let library = format!("-L{driver} -Wl,--as-needed -lcuda");
        let options = match &*wrapper {
            "mpifpc" => format!("-Fl{driver}"),
            "mpicc" => format!("-g -O1 -Wall -Werror -I{headers} {library}"),
            _ => library,
        };
        program.compile_with(&prefix(), &wrapper, &options);
        for Job { route, memory, ranks } in jobs {
            run(with_driver(&route.job(ranks, &format!("./program {memory}"))));
        }
    }
}
