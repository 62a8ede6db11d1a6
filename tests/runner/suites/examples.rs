//! The heat examples in C, Fortran and Rust.

use super::prelude::*;

const LANGUAGES: [&str; 3] = ["c", "f90", "rs"];

fn heat(language: &str) -> Quoted {
    let wrapper = match language {
        "c" => "mpicc",
        "f90" => "mpifort",
        _ => return rust_program("heat"),
    };
    once(&format!("heat-{language}"), |program| {
        drop(run(format!("{wrapper} {}/examples/heat.{language} -o {program}", root())))
    })
}

/// The file that a heat program writes on so many ranks.
pub(super) fn plate(program: &Quoted, ranks: u32) -> Vec<u8> {
    run(format!("mpiexec --timeout 60 -n {ranks} {program} plate")).has(r"^the hottest point is at 94\.9[0-9]*$");
    let plate = std::fs::read("plate").unwrap();
    std::fs::remove_file("plate").unwrap();
    assert_eq!(plate.len(), 96 * 96 * 8);
    plate
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("examples", Tier::Test);
    suite.test("all_write_the_same_file_on_one_rank_and_on_four", || {
        let plates = LANGUAGES.map(|language| [1, 4].map(|ranks| plate(&heat(language), ranks)));
        assert!(plates.as_flattened().iter().all(|plate| *plate == plates[0][0]));
    });
    suite.test("resilient_heat_writes_the_same_file_whoever_dies", || {
        run(format!("mpicc -Wall -Werror {}/examples/resilient-heat.c -o resilient", root()));
        let wanted = plate(&heat("c"), 1);
        for (deaths, last) in
            [("", ""), ("1 275", "4 ranks go on from step 250"), ("0 0 4 120 2 121 3 499", "1 ranks go on")]
        {
            let output = run(format!("mpiexec --with-ft mpi --timeout 60 -n 5 ./resilient plate {deaths}"));
            output.has(last).has_times(deaths.split_whitespace().count() / 2, "SIGKILL");
            assert!(std::fs::read("plate").unwrap() == wanted);
            std::fs::remove_file("plate").unwrap();
        }
    });
    for language in LANGUAGES {
        suite.test(format!("valgrind_finds_nothing_in_heat.{language}"), move || {
            let valgrind =
                "valgrind --quiet --error-exitcode=1 --leak-check=full --errors-for-leak-kinds=definite,indirect";
            run(format!("mpiexec --timeout 120 -n 2 {valgrind} {} plate", heat(language)))
        });
    }
    suite
}
