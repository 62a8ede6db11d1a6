//! Other compilers and another processor.

use super::super::install::move_installation;
use super::super::programs::Program;
use super::prelude::*;

const AARCH64: &str = "aarch64-unknown-linux-gnu";

/// Cargo with the oldest Rust that the workspace states, from conda-forge.
fn oldest_cargo(subcommand: &str) -> String {
    let bin = fetch(concat!("rust-", env!("CARGO_PKG_RUST_VERSION"))).at("env/bin");
    let workspace = format!("--manifest-path {0}/Cargo.toml --target-dir {0}/target/oldest", root());
    format!("RUSTC={bin}/rustc {bin}/cargo {subcommand} --quiet --locked {workspace}")
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("toolchains", Tier::Conformance).load(Load::Whole);
    suite.test("the_oldest_rust", || patiently(|| run(oldest_cargo("check --workspace --all-targets --all-features"))));
    suite.test("rdma_from_another_workspace_with_libclang_19", || {
        install("libclang1-19 libclang-common-19-dev");
        run("cargo init --quiet --vcs none --name user");
        run(format!("cargo add --quiet --path {}/bindings/rust --features verbs,libfabric", root()));
        run(format!("cp {}/examples/heat.rs src/main.rs", root()));
        patiently(|| run("LIBCLANG_PATH=/usr/lib/llvm-19/lib cargo build --quiet --target-dir target"));
        run("target/debug/user plate").has("^the hottest point is at 94.957$")
    });
    suite.test("flang", flang);
    suite
}

/// The Fortran test programs, but for those of Ferrule's extensions, on modules that a copy of the installation builds.
fn flang() {
    install("flang-19");
    move_installation();
    export("OMPI_FC", "flang-new-19");
    fails(format!("mpifort {}/examples/pi.f90", root())).has("first run: ferrule-fortran flang-new-19");
    patiently(|| run("ferrule-fortran flang-new-19"));
    let is_standard = |program: &Program| program.name.contains(".f") && !read(&*program.path).contains("_ext");
    for program in Program::all().into_iter().filter(is_standard) {
        for wrapper in program.wrappers() {
            run(format!("{wrapper} {} -o program", program.path));
            program.run(60);
        }
    }
    run(format!("mpifort {} -o program", source("bindings/modules.f90")));
    run("mpiexec -n 2 ./program");
}

/// The C libraries for aarch64, with their headers.
fn cross_installation() -> Quoted {
    once("aarch64", |stage| {
        install("qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross");
        patiently(|| run(oldest_cargo(&format!("build --profile quick -p ferrule-c --target {AARCH64}"))));
        patiently(|| run(oldest_cargo("run --profile quick -p ferrule-table") + " -- generated"));
        let archive = root().at(format!("target/oldest/{AARCH64}/quick/libferrule_c.a"));
        let variables =
            format!("CC=aarch64-linux-gnu-gcc FC=none GENERATED={}/generated ARCHIVE={archive} STAGE={stage}", here());
        run(format!("make -C {} -f bindings/bindings.mk {variables} linked-libraries", root()));
    })
}

/// The C test programs under `qemu-user`. On x86 that keeps the host's order of loads and stores, which is the
/// stricter.
pub(super) fn aarch64() -> Suite {
    let mut suite = Suite::new("aarch64", Tier::Conformance).prepare(|| drop(cross_installation()));
    // `qemu-user` lets no program install a filter of system calls.
    let can_run = |program: &Program| program.name.ends_with(".c") && !read(&*program.path).contains("PR_SET_SECCOMP");
    for program in Program::all().into_iter().filter(can_run) {
        suite.test(program.name.clone(), move || {
            let home = cross_installation();
            // A program that spawns finds this script in its own name.
            write_script(
                "program",
                format!("exec qemu-aarch64 -L /usr/aarch64-linux-gnu -0 \"$0\" {}/binary \"$@\"", here()),
            );
            for wrapper in program.wrappers() {
                let (include, library) = match &*wrapper {
                    "mpicc_abi" => ("include/abi", "mpi_abi"),
                    "mpicc_openmpi" => ("include/openmpi", ":libmpi.so.40"),
                    _ => ("include", "mpi"),
                };
                let link = format!("-L{home}/lib -Wl,-rpath,{home}/lib -l{library} -lm -pthread");
                run(format!("aarch64-linux-gnu-gcc -O1 -I{home}/{include} {} -o binary {link}", program.path));
                program.run(300);
            }
        });
    }
    suite
}
