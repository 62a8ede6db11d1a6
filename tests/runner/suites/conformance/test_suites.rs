//! The test suites of mpi4py and of MPICH.
//!
//! `TESTS` has further arguments for their own drivers: `-i test_win` for mpi4py's, or `-j2 pt2pt/bsend1` for MPICH's.

use super::super::adapter::{on_model, share_the_model};
use super::super::gpu;
use super::super::launch::names_lines;
use super::prelude::*;

fn further_arguments() -> String {
    std::env::var("TESTS").unwrap_or_default()
}

/// Builds mpi4py for the standard ABI. It has no path to the library, so it serves every build of Ferrule.
fn build_for_the_standard_abi(home: &Quoted) {
    if !home.join("abi/.complete").exists() {
        write_script("mpicc", format!("exec cc -I{0}/include/abi \"$@\" -O0 -g0 -L{0}/lib -lmpi_abi", prefix()));
        let options = "--quiet --no-cache-dir --no-build-isolation --upgrade";
        run(format!("MPICC={}/mpicc {home}/bin/pip install {options} --target {home}/abi {home}/source", here()));
        run(format!("touch {home}/abi/.complete"));
    }
}

/// PyPI's wheel on `libmpi.so.12` and on `libmpi.so.40`, and a build from source on `libmpi_abi.so.1`.
pub(super) fn mpi4py() -> Suite {
    const RELEASE: &str = "mpi4py-4.1.2";
    let mut suite =
        Suite::new("mpi4py", Tier::Conformance).prepare(|| patiently(|| build_for_the_standard_abi(&fetch(RELEASE))));
    for (name, build, library) in
        [("wheel", "wheel", "libmpi.so.12"), ("openmpi", "wheel", "libmpi.so.40"), ("abi", "abi", "libmpi_abi.so.1")]
    {
        for ranks in 1..=3 {
            suite.test(format!("{name}_on_{ranks}"), move || {
                let home = fetch(RELEASE);
                let transports = std::env::var("FERRULE_TRANSPORTS").unwrap_or("shm,tcp".into());
                let variables = format!(
                    "PYTHONPATH={home}/{build} MPI4PY_LIBMPI={library} LD_LIBRARY_PATH={}/lib FERRULE_TRANSPORTS={transports}",
                    prefix()
                );
                let chosen = if further_arguments().starts_with("-i") { further_arguments() } else { String::new() };
                let driver = format!("{home}/bin/python {home}/source/test/main.py --no-builddir {chosen}");
                patiently(|| run(format!("{variables} mpiexec --timeout 1800 --on-deadlock abort -n {ranks} {driver}")))
                    .has("^Ran [1-9]")
            });
        }
    }
    suite.test("arrays_in_gpu_memory", || {
        let home = fetch(RELEASE);
        export("PYTHONPATH", home.join("wheel").to_string_lossy());
        gpu::python_on_the_stand_in(&home.at("bin/python"));
    });
    suite.test("reports_name_pythons_lines", || {
        let (home, file) = (fetch(RELEASE), "launch/stuck.py");
        export("PYTHONPATH", home.join("wheel").to_string_lossy());
        export("LD_LIBRARY_PATH", prefix().join("lib").to_string_lossy());
        let (program, at) = (format!("{home}/bin/python {}", source(file)), |mark| line_of(file, mark));
        names_lines(file, &program);
        exits(124, format!("mpiexec --timeout 5 -n 2 {program} compute"))
            .has(format!("^ +<module> at {}$", at("the call of compute")))
            .has("^ +compute at stuck.py:")
            .lacks("PyEval");
        exits(139, format!("mpiexec -n 2 {program} crash")).has(format!("^  compute at {}$", at("the crash")))
    });
    suite
}

/// `tests/conformance/mpich` reads the suite's lists. Its counts for each directory are shown.
pub(super) fn mpich() -> Suite {
    let mut suite = Suite::new("mpich", Tier::Conformance).load(Load::Whole);
    let driver = || format!("{} {} {}", source("conformance/mpich"), prefix(), further_arguments());
    suite.test("here", move || print!("{}", patiently(|| run(driver())).stdout));
    for (built_for, directories) in [("ferrule", "f08"), ("openmpi", "f08 f77 attr errhan")] {
        suite.test(format!("built_for_{built_for}"), move || {
            print!("{}", patiently(|| run(format!("{} --built-for {built_for} {directories}", driver()))).stdout);
        });
    }
    suite.test("on_the_model_adapter", move || {
        share_the_model();
        print!("{}", patiently(|| run(on_model(&driver()))).stdout);
    });
    suite.test("on_uneven_nodes", move || {
        share_the_model();
        print!("{}", patiently(|| run(format!("MODEL_UNEVEN=1 {} coll", on_model(&driver())))).stdout);
    });
    suite
}
