//! What was written or built against an earlier release keeps working.

use super::super::examples::plate;
use super::super::programs::Program;
use super::prelude::*;

/// The commits that have been released.
const RELEASES: [&str; 1] = ["7ee452c"];

/// The release's own test programs, built by its wrappers, run on this installation's libraries.
fn binaries(release: &Quoted) {
    export("LD_LIBRARY_PATH", prefix().join("lib").to_string_lossy());
    for program in Program::all_in(&release.at("tests/programs")) {
        for wrapper in program.wrappers() {
            program.compile(&release.at("build/quick"), &wrapper);
            run("ldd program").lacks(regex::escape(&release.to_string_lossy()));
            program.run(60);
        }
    }
}

/// The release's own tests and examples of the crate compile against this one, and pass.
fn rust_sources(release: &Quoted) {
    run("cargo init --quiet --vcs none --name user");
    run(format!("cargo add --quiet --path {}/bindings/rust --features serde", root()));
    run(format!("cp {release}/examples/heat.rs src/main.rs"));
    write("tests/jobs.rs", read(release.join("bindings/rust/tests/jobs.rs")));
    patiently(|| run("cargo test --quiet --target-dir target")).has("test result: ok. [1-9]");
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("released", Tier::Conformance).load(Load::Whole);
    for commit in RELEASES {
        let release = move || fetch(&format!("release-{commit}"));
        suite.test(format!("{commit}::binaries"), move || binaries(&release()));
        suite.test(format!("{commit}::a_rust_program_under_this_mpiexec"), move || {
            assert!(plate(&release().at("heat"), 4) == plate(&rust_program("heat"), 4));
        });
        suite.test(format!("{commit}::rust_sources"), move || rust_sources(&release()));
        suite.test(format!("{commit}::semver"), move || {
            // A minor release may only add.
            let options = "-p ferrule-mpi --release-type minor --default-features --features serde";
            let check = format!("{}/bin/cargo-semver-checks semver-checks {options}", fetch("semver-checks"));
            patiently(|| run(format!("{check} --manifest-path {}/Cargo.toml --baseline-root {}", root(), release())))
                .has(r"[1-9]\d* pass")
        });
    }
    suite
}
