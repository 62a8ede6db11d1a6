//! Programs that others have built for MPICH, MVAPICH and Open MPI, which run unchanged.

use super::super::mixed::has_sums_of_halves;
use super::prelude::*;

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];

fn job(transport: &str, ranks: u32) -> String {
    format!("FERRULE_TRANSPORTS={transport} FERRULE_STATS=1 mpiexec --timeout 300 -n {ranks} ferrule exec")
}

/// Debian's NetPIPE, checking its data.
pub(super) fn netpipe() -> Suite {
    let mut suite = Suite::new("netpipe", Tier::Conformance);
    for transport in TRANSPORTS {
        for (name, option) in [("standard", ""), ("preposted", "-a"), ("synchronous", "-S")] {
            suite.test(format!("{transport}::{name}"), move || {
                let program = format!("{}/usr/bin/NPmpich2 -i -n 20 -u 8388608 -o out {option}", fetch("debian-mpich"));
                let output =
                    run(format!("{} {program}", job(transport, 2))).has(format!("^ferrule: rank 0 {transport}:"));
                output.has("Integrity check passed").lacks("(?i)failed")
            });
        }
    }
    suite
}

fn osu_benchmark(transport: &str, directory: &Quoted, name: &str, ranks: u32) {
    let (job, validating) = (format!("{} {directory}/{name}", job(transport, ranks)), "-c -m :1048576 -i 3 -x 1");
    let carried = format!("^ferrule: rank . {transport}:");
    let output = match name {
        _ if name.contains("barrier") => run(format!("{job} -i 10 -x 1")).has(carried),
        // It never calls MPI_Finalize, so its job fails after it has validated every size.
        _ if name.ends_with("_mt") => exits(1, format!("{job} {validating} -t 2:2"))
            .has("status 0 without calling MPI_Finalize")
            .has("^1048576 .* Pass"),
        _ => run(format!("{job} {validating}")).has(carried).has(r"\bPass\b"),
    };
    output.lacks(r"\bFail\b");
}

/// conda-forge's OSU benchmarks, validating their data.
pub(super) fn osu() -> Suite {
    let mut suite = Suite::new("osu", Tier::Conformance);
    for transport in TRANSPORTS {
        for (group, ranks) in [("pt2pt", 2), ("pt2pt/persistent", 2), ("collective", 4)] {
            suite.test(format!("{transport}::{}", group.replace('/', "_")), move || {
                let directory = fetch("osu").at("env/libexec/osu-micro-benchmarks/mpi").at(group);
                let names: Vec<_> = list(&*directory).into_iter().filter(|name| name.starts_with("osu_")).collect();
                assert!(!names.is_empty());
                names.iter().for_each(|name| osu_benchmark(transport, &directory, name, ranks));
            });
        }
    }
    suite
}

/// The command for one of ScaLAPACK's testers, whose input files from a `directory` are then in the test's own.
fn scalapack_tester(peer: Peer, directory: &str, program: &str) -> String {
    let home = fetch("scalapack-testers");
    let lib = home.at("usr/lib").at(multiarch());
    let testers = lib.at(format!("scalapack/{}-tests", peer.name()));
    for input in list(testers.join(directory)).iter().filter(|name| name.ends_with(".dat")) {
        write(input, std::fs::read(testers.join(directory).join(input)).unwrap());
    }
    format!("LD_LIBRARY_PATH={} mpiexec --timeout 300 -n 4 ferrule exec {testers}/{program}", library_path(&home))
}

/// Debian's testers of ScaLAPACK for a `peer`: LU, QR and the BLACS.
pub(super) fn scalapack(peer: Peer) -> Suite {
    let mut suite = Suite::new(format!("scalapack::{}", peer.name()), Tier::Conformance);
    for program in
        ["lu", "qr"].into_iter().flat_map(|kind| ["s", "d", "c", "z"].map(|number| format!("x{number}{kind}")))
    {
        suite.test(program.clone(), move || {
            let tester = scalapack_tester(peer, ".", &program);
            // ScaLAPACK 2.2.1's p?lacon reads EST before setting it, so on any MPI the ranks may part ways, by what
            // their stacks held. Only LU's condition estimates and refinement call it.
            write("LU.dat", &*regex(r"^T(.*Test Cond. Est.)").replace(&read("LU.dat"), "F$1"));
            run(tester)
                .has("^ *[1-9][0-9]* tests completed and passed")
                .lacks("^ *[1-9][0-9]* tests completed and failed")
        });
    }
    for program in ["xCbtest", "xFbtest"] {
        // Its last test is that BLACS_ABORT ends the job.
        suite.test(program, move || {
            fails(scalapack_tester(peer, "BLACS", program))
                .has("the program called MPI_Abort with error code -1")
                .has_times(22, "TESTS: +PASSED ALL|, +0 FAILED")
                .lacks("ERROR|[1-9][0-9]* FAILED")
        });
    }
    suite
}

/// Runs a Python program on the MPI of an `environment`, and on Ferrule. Its first line names the library, and the rest
/// are its answers.
fn same_answers(environment: &str, launcher: &str, vendor: &str, program: &str) {
    let bin = fetch(environment).at("env/bin");
    let program = format!("{bin}/python {}", source("conformance/applications.d").at(program));
    let threads = "OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1";
    let theirs = run(format!("{threads} {bin}/{launcher} -n 3 {program}")).stdout;
    let ours = run(format!("{threads} mpiexec --timeout 300 -n 3 ferrule exec {program}")).stdout;
    assert!(ours.lines().count() > 2);
    assert_eq!(ours.strip_prefix("Ferrule\n").unwrap(), theirs.strip_prefix(vendor).unwrap());
}

/// conda-forge's h5py and PETSc, and the build script of rsmpi, the `mpi` crate.
pub(super) fn applications() -> Suite {
    let mut suite = Suite::new("applications", Tier::Conformance);
    let open_mpi = "mpiexec --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,sm";
    for (name, environment, launcher, vendor) in
        [("mpich", "applications", "mpiexec", "MPICH\n"), ("openmpi", "openmpi-5", open_mpi, "Open\n")]
    {
        suite.test(format!("{name}::h5py"), move || same_answers(environment, launcher, vendor, "test_h5py.py"));
        suite.test(format!("{name}::petsc"), move || same_answers(environment, launcher, vendor, "test_petsc.py"));
    }
    suite.test("rsmpi", || {
        run("cargo init --quiet --vcs none --name ring");
        run("cargo add --quiet --no-default-features mpi@0.8");
        run(format!("cp {} src/main.rs", source("conformance/applications.d/rsmpi.rs")));
        patiently(|| run("cargo build --quiet --target-dir target"));
        // rsmpi takes the library's directory from `mpicc -show`, but not its RUNPATH.
        run("mpiexec -n 2 ferrule exec target/debug/ring").has("^2 ranks on Ferrule");

        let home =
            find_all(r#""manifest_path":"([^"]*/mpi-0[^/]*)/"#, &run("cargo metadata --format-version 1").stdout);
        let ours = ["bindings/rust/tests/api/rsmpi.rs", "docs/rust.md"].map(|file| read(root().join(file))).concat();
        let examples = list(format!("{}/examples", home[0]));
        let unnamed =
            Vec::from_iter(examples.iter().filter(|file| !ours.contains(&format!("`{}`", file.replace(".rs", "")))));
        assert!(examples.len() > 50 && unnamed.is_empty(), "nothing is said of {unnamed:?}");
    });
    for library in ["petsc", "hdf5"] {
        suite.test(format!("rust_calls_{library}"), move || {
            let (home, program) = (fetch("applications").at("env"), rust_program("calls-c"));
            let link = format!("-L{home}/lib -l{library} -Wl,-rpath,{home}/lib");
            run(format!("cc -shared -fPIC -I{home}/include {}.c -o libsum.so {link}", source("mixed").at(library)));
            has_sums_of_halves(run(format!("OMP_NUM_THREADS=1 ferrule exec {program} {}/libsum.so split", here())))
        });
    }
    suite
}
