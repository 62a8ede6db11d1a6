//! Rust and C in one process, on the same ranks.

use super::launch::{hydra, local_rsh};
use super::prelude::*;

/// Checks the output of five ranks that have each added up a power of ten over their half.
#[track_caller]
pub(super) fn has_sums_of_halves(output: Output) -> Output {
    output.has_times(3, "^rank [024] of 5 has 10101$").has_times(2, "^rank [13] of 5 has 1010$")
}

fn calls_c(wrapper: &str) -> String {
    run(format!("{wrapper} -Wall -Werror -shared -fPIC {} -o libsum.so", source("mixed/sum.c")));
    format!("{} {}/libsum.so", rust_program("calls-c"), here())
}

fn calls_rust(wrapper: &str) -> String {
    run(format!("cp {} liblibrary.so", rust_program("library")));
    run(format!(
        "{wrapper} -Wall -Werror {} -o program -L. -llibrary -Wl,-rpath,{}",
        source("mixed/calls-rust.c"),
        here()
    ));
    format!("{}/program", here())
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("mixed", Tier::Test);
    for wrapper in ["mpicc", "mpicc_abi", "mpicc_openmpi"] {
        suite.test(format!("rust_calls_c::{wrapper}"), move || {
            let program = calls_c(wrapper);
            has_sums_of_halves(run(format!("{program} split"))).lacks("ferrule");
            run(format!("{program} by-itself")).has_times(5, "of 5 has 11111$");
            exits(42, format!("mpiexec -n 5 {program} abort")).has("rank 1 on .* aborted the job with code 42")
        });
        suite.test(format!("c_calls_rust::{wrapper}"), move || {
            has_sums_of_halves(run(format!("mpiexec --timeout 60 -n 5 {}", calls_rust(wrapper))))
                .has("before MPI_Init")
                .has("is no communicator")
        });
    }
    suite.test("on_two_hosts_and_under_another_launcher", || {
        let on_two_hosts = format!("mpiexec --timeout 60 -iface lo --rsh {} -host a:3,b:2", local_rsh());
        for program in [calls_c("mpicc") + " split", calls_rust("mpicc")] {
            has_sums_of_halves(run(format!("FERRULE_STATS=1 {on_two_hosts} {program}"))).has("tcp: ").has("shm: ");
            has_sums_of_halves(run(format!("{} -n 5 {program}", hydra())));
        }
    });
    suite
}
