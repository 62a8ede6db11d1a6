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
    suite.test("wrappers_answer_as_open_mpi_s_do", move || {
        run("OMPI_CC='my cc' I_MPI_CC=other mpicc --showme:command").has("^my cc$");
        run("I_MPI_F90=ifx mpif90 --showme -c a.f90").has("^ifx -I.* -c a.f90$");
        run("mpifort --showme:libs").has("^mpifort mpi$");
        run("mpicc_abi -showme:incdirs").has(format!("^'{}/include/abi'$", moved_pattern()));
        run("mpicc_openmpi -showme:libdirs").has(format!("^'{}/lib/openmpi'$", moved_pattern()));
        run("mpicxx --showme:version").has(r"^mpicxx: Ferrule \d+\.\d+\.\d+ \(Language: C\+\+\)$")
    });
    suite.test("static_libraries", move || {
        for (wrapper, file) in [("mpicc", "size.c"), ("mpifort", "size.f90")] {
            run(format!("{wrapper} -static-mpi {}/{file} -o static", sources()));
            run("ldd static").lacks("libmpi");
            two_ranks("./static");
        }
        run(format!("mpicc -static_mpi {} -o profiler", source("programs/profiler.c")));
        run("mpiexec -n 3 ./profiler");
        run(format!("nm --defined-only --extern-only {}/lib/libmpi.a", moved())).has(" W MPI_Send$").lacks("rust|_ZN")
    });
    suite.test("the_modulefile_finds_the_installation", move || {
        install("environment-modules");
        run("mkdir -p modules/ferrule");
        let modulefile = moved().at("share/modulefiles/ferrule").at(env!("CARGO_PKG_VERSION"));
        run(format!("ln -s {modulefile} modules/ferrule/1"));
        let script = r#"eval "$(modulecmd sh load ferrule)"; command -v mpiexec; pkg-config --modversion ferrule"#;
        run(format!("PATH=/usr/bin MODULEPATH={}/modules sh -ec '{script}'", here()))
            .has(format!("^{}/bin/mpiexec$", moved_pattern()))
    });
    suite.test("manual_pages", move || {
        install("man-db");
        let page = |name: &str| run(format!("MANWIDTH=200 man --warnings=w -M {}/share/man {name}", moved()));
        for command in list(moved().join("bin")) {
            assert_eq!(page(&command).has("^SYNOPSIS").stderr, "");
        }
        page("mpiexec").has("^ +--rankfile FILE$").has("^ +Place each rank by");
        page("MPI_Ibcast_c")
            .has(r"MPI_Ibcast, MPI_Ibcast_c - gives every rank the root's data \(nonblocking\)")
            .has(r"int MPI_Ibcast_c\(void \*buffer, MPI_Count count, ")
            .has(r"type\(MPI_Request\), intent\(out\) :: request");
        let exported = run(format!("nm -D --defined-only {}/lib/libmpi.so.12", moved())).stdout;
        let paths = find_all(r" T P(MPI\w+)$", &exported).into_iter().map(|name| format!("man3/{name}.3"));
        run(format!("env -C {}/share/man groff -man -ww -z {}", moved(), Vec::from_iter(paths).join(" ")))
            .says_nothing()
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
