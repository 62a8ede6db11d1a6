//! `launch` and its options, from tests.

use std::time::Duration;

use ferrule_mpi::{Launch, Result, Source, launch};

/// The suite `leaving` looks at what it prints.
#[test]
fn a_deadlock_fails() {
    let outcome = launch(2, |mpi| mpi.world().receive(&mut [0], Source::Any, 0).map(drop));
    assert_eq!(outcome.unwrap_err().to_string(), "the job of 2 ranks ended with exit status: 1");
}

#[test]
fn a_time_limit_ends_the_job() {
    let outcome = Launch::new(1).timeout(Duration::from_millis(300)).run(|_| -> Result<()> {
        loop {
            std::thread::park();
        }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the job of 1 ranks ended with exit status: 124");
}

#[test]
fn checks_find_a_mismatched_type() {
    let outcomes = [Launch::new(1), Launch::new(1).check()]
        .map(|launch| launch.run(|mpi| mpi.world().send_receive(&[1.0f32], 0, &mut [0i32], 0, 0).map(drop)).is_ok());
    assert_eq!(outcomes, [true, false]);
}

#[test]
fn hosts_are_reached_through_this_executable() -> Result<()> {
    let rsh = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/launch/local-rsh");
    Launch::new(3).hosts(["one:2", "two"]).options(["--rsh", rsh, "-iface", "lo"]).run(|mpi| -> Result<()> {
        assert_eq!(mpi.world().split_by_node()?.size(), [2, 2, 1][mpi.world().rank()]);
        Ok(())
    })
}
