//! The C programs of `tests/programs`, unchanged, with their buffers in the stand-in's device memory.

use super::super::programs::Program;
use super::prelude::*;
use super::routes::{Link, MODEL, Route, SHM, SPAWNING, TCP, in_turn};
use super::stand_in::{self, Counts};

/// These give no call a buffer, so there is nothing to relocate.
const WITHOUT_BUFFERS: [&str; 6] = [
    "attributes.c",
    "contents-roomy-arrays.c",
    "file-lustre.c",
    "memory-kinds.c",
    "shared-query-proc-null.c",
    "window-alignment.c",
];

/// This expects one system call for a long block, but a block in device memory goes to the file in staged pieces.
const COUNTS_SYSTEM_CALLS: &str = "file-hints.c";

/// The calls of these fail, are cancelled or have no peer, so they need not copy anything.
const WITHOUT_TRANSFERS: [&str; 4] =
    ["cancel-unmatched-send.c", "misplaced-sentinels.c", "partitions-zero.c", "proc-null-status.c"];

/// These move hundreds of MiB or make very many copies, which only the long suite has the time for.
const SLOW: [&str; 7] = [
    "count-beyond-int.c",
    "long-accumulates.c",
    "long-file-access.c",
    "long-reductions.c",
    "many-cancels-and-attributes.c",
    "many-pending.c",
    "single-copy-denied.c",
];

pub(super) fn all() -> impl Iterator<Item = Program> {
    let makes_sense =
        |name: &str| name.ends_with(".c") && !WITHOUT_BUFFERS.contains(&name) && name != COUNTS_SYSTEM_CALLS;
    Program::all().into_iter().filter(move |program| makes_sense(&program.name))
}

pub(super) fn quick() -> impl Iterator<Item = Program> {
    all().filter(|program| !SLOW.contains(&&*program.name))
}

/// The routes that the program takes in host memory too.
fn routes(program: &Program, ranks: &str) -> Vec<Route> {
    let mut routes = match &*program.transports().join(" ") {
        // With shared memory alone, spawning is refused before any data move.
        "shm tcp" if read(&*program.path).contains("MPI_Comm_spawn") => vec![SPAWNING, TCP],
        "shm tcp" => vec![SHM, TCP],
        "shm" => vec![SHM],
        "shm,tcp" => vec![SPAWNING],
        other => panic!("no route has the transports {other}"),
    };
    routes.extend((ranks != "1" && !program.needs_one_node()).then_some(MODEL));
    routes
}

/// `relocated` is `all`, or `odd` for the odd ranks alone.
fn run_job(program: &Program, route: Route, ranks: &str, relocated: &str) {
    let job = match route.link {
        // The model's launcher chooses what is preloaded, so each rank must add to that.
        Link::Model => route.job(ranks, &stand_in::relocating("./program")),
        _ => stand_in::relocating(&route.job(ranks, "./program")),
    };
    let counts = Counts::during(|| drop(run(format!("STAND_IN_RELOCATE={relocated} {job}"))));
    // A program may have only its even ranks move data.
    if relocated == "all" && !WITHOUT_TRANSFERS.contains(&&*program.name) {
        assert!(counts.total("copies") > 0, "nothing was copied to or from the device");
    }
    assert_eq!(counts.total("device_waits"), 0, "the waits for the whole device");
    assert_eq!(counts.total("default_stream_uses"), 0, "the uses of a default or blocking stream");
}

/// The smallest job of several ranks, on the route whose `turn` it is.
pub(super) fn run_once(program: &Program, turn: usize) {
    let ranks = program.sizes().into_iter().find(|ranks| ranks != "1").unwrap_or("1".into());
    program.compile_with(&prefix(), "mpicc", "-O1");
    run_job(program, in_turn(&routes(program, &ranks), turn), &ranks, "all");
}

pub(super) fn run_all(program: &Program) {
    program.compile_with(&prefix(), "mpicc", "-O1");
    for ranks in program.sizes() {
        for route in routes(program, &ranks) {
            run_job(program, route, &ranks, "all");
            if ranks != "1" {
                run_job(program, route, &ranks, "odd");
            }
        }
    }
}
