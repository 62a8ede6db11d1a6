//! Build systems find an installation that has been moved, and every command explains itself.

use super::prelude::*;

/// Copies the installation into the test's directory, and has the test's commands use the copy.
pub(super) fn move_installation() {
    run(format!("cp -RP {} {}", prefix(), moved()));
    let (original, path) = (prefix().join("bin"), std::env::var("PATH").unwrap());
    let others = std::env::split_paths(&path).filter(|directory| *directory != original);
    export("PATH", std::env::join_paths([moved().join("bin")].into_iter().chain(others)).unwrap().to_string_lossy());
}

pub(super) fn moved() -> Quoted {
    here().at("moved here")
}

fn two_ranks(program: &str) -> Output {
    run(format!("mpiexec -n 2 {program}")).has("^2 ranks on Ferrule")
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("install", Tier::Check).load(Load::OneCore).set_up(move_installation);
    let (sources, moved_pattern) = (|| source("install/cmake"), || regex::escape(&moved().to_string_lossy()));
    suite.test("cmake", move || {
        run(format!("cmake -S {} -B cmake", sources()));
        run("cmake --build cmake");
        run("ctest --test-dir cmake --output-on-failure").has("0 tests failed out of 3");
        assert!(regex(&format!("^MPI_mpi_LIBRARY.*{}/", moved_pattern())).is_match(&read("cmake/CMakeCache.txt")));
    });
    suite.test("pkg_config", move || {
        for (compiler, file, package) in
            [("cc", "size.c", "ferrule"), ("cc", "size.c", "mpi_abi"), ("gfortran", "size.f90", "mpi-fort")]
        {
            let flags =
                run(format!("PKG_CONFIG_PATH={}/lib/pkgconfig pkg-config --cflags --libs {package}", moved())).stdout;
            run(format!("{compiler} {}/{file} -o {package} {flags}", sources()));
            two_ranks(&format!("./{package}"));
        }
    });
    suite.test("wrappers_compile_and_link_apart", move || {
        run(format!("mpicc -c -Werror {}/size.c", sources())).says_nothing();
        run("mpicc size.o -o apart");
        two_ranks("./apart");
        two_ranks("ferrule exec ./apart").lacks("preload");
        feed(run(format!("mpicxx -show -x c++ {}/size.c -o shown", sources())).stdout, "bash -e");
        two_ranks("./shown");
        exits(1, "mpicc -showme:nonsense");
        run("mpicc -v");
    });
    suite.test("help", move || {
        for command in list(moved().join("bin")) {
            run(format!("{command} --help")).has("^Usage: ");
        }
        for subcommand in ["info", "topo", "bench", "exec"] {
            run(format!("ferrule {subcommand} --help")).has(format!("^Usage: ferrule {subcommand}"));
        }
        run("ferrule info")
            .has(format!("^Installed in {}$", moved_pattern()))
            .has("^  shm +available")
            .has("^  FERRULE_STATS=0");
        run("ferrule info --missing").says_nothing();
    });
    suite
}
