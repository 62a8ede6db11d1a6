//! The headers and libraries beside those of conda-forge's MPICH 5, which has both ABIs: each constant's value, each
//! prototype, and each exported procedure.
//!
//! With `MPI_STANDARD_JSON` set, the API table is compared with the MPI Forum's lists too.

use std::collections::BTreeSet;

use super::prelude::*;

fn mpich() -> Quoted {
    fetch("mpich-5").at("env")
}

/// Builds a program with our flags and with theirs. Both print the same, in more than so many lines.
fn print_the_same(build: &str, flags: [String; 2], lines: usize) {
    let [ours, theirs] = flags.map(|flags| {
        run(format!("{build} {flags} -o program"));
        run("./program").stdout
    });
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert!(ours == theirs && ours.lines().count() > lines);
}

fn constants(ours: &str, theirs: &str) {
    let ours = prefix().at("include").at(ours);
    // MPICH exports a function for the duplicators.
    let names = find_all(r"^#define (MPI_\w+) ", &read(&*ours)).into_iter().filter(|name| !name.contains("DUP_FN"));
    let prints: String = names.map(|name| format!("printf(\"{name} %ld\\n\", (long){name});\n")).collect();
    let status = r#"MPI_Status s; printf("%zu %td\n", sizeof s, (char *)&s.MPI_SOURCE - (char *)&s);"#;
    write("constants.c", format!("#include <stdio.h>\nint main(void) {{\n{prints}{status}\n}}\n"));
    print_the_same(
        "cc constants.c",
        [format!("-include {ours}"), format!("-I{}/include -include {theirs}", mpich())],
        300,
    );
}

/// A prototype that differs from an earlier one is an error. The parentheses keep macros away.
fn prototypes(ours: &str, theirs: &str) {
    let declared = find_all(r"^(\w+ P?MPIX?_\w+\(.*\);)$", &read(prefix().join("include").join(ours))).join("\n");
    assert!(declared.lines().count() > 1300);
    write("prototypes.c", &*regex(r"^(\w+) (\w+)\(").replace_all(&declared, "$1 ($2)("));
    run(format!("cc -I{}/include -include {theirs} -fsyntax-only prototypes.c", mpich()));
}

/// Ours has all of the names in MPICH's library that are `wanted`, but for some `exceptions`.
fn exports(library: &str, wanted: &str, exceptions: &str) {
    let [ours, theirs] = [prefix(), mpich()].map(|home| {
        BTreeSet::from_iter(find_all(
            &format!(r" ({wanted}\S*)$"),
            &run(format!("nm -D --defined-only {home}/lib/{library}")).stdout,
        ))
    });
    assert!(!theirs.is_empty());
    assert_eq!(theirs.difference(&ours).filter(|name| !regex(exceptions).is_match(name)).collect::<Vec<_>>(), [""; 0]);
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("abi", Tier::Conformance);
    for (abi, ours, theirs) in [("mpich_abi", "mpi.h", "mpi.h"), ("standard_abi", "abi/mpi.h", "mpi_abi.h")] {
        suite.test(format!("{abi}::constants"), move || constants(ours, theirs));
        suite.test(format!("{abi}::prototypes"), move || prototypes(ours, theirs));
    }
    suite.test("mpif.h::constants", || {
        let homes = [prefix(), mpich()];
        let parameters = |home: &Quoted| find_all(r"(?i)PARAMETER *\((MPI_\w+)", &read(home.join("include/mpif.h")));
        let [ours, theirs] = homes.each_ref().map(|home| BTreeSet::from_iter(parameters(home)));
        let prints: String = ours.intersection(&theirs).map(|name| format!("print *, '{name}', {name}\n")).collect();
        write("constants.f90", format!("include 'mpif.h'\n{prints}end\n"));
        print_the_same("gfortran constants.f90", homes.map(|home| format!("-I{home}/include")), 250);
    });
    suite.test("libmpi::names", || exports("libmpi.so.12", "P?MPI_", "^$"));
    // MPICH's also exports calls that MPI 3.0 removed, which are no part of this ABI.
    let removed = "^P?MPI_(Address|Errhandler_(create|get|set)|Type_(extent|hindexed|hvector|lb|struct|ub))$";
    suite.test("libmpi_abi::names", move || exports("libmpi_abi.so.1", "P?MPI_", removed));
    suite.test("libmpifort::names", || exports("libmpifort.so.12", "p?mpi_", "f08(ts)?_"));
    if let Ok(lists) = std::env::var("MPI_STANDARD_JSON") {
        suite.test("the_forum_s_lists", move || {
            run(format!("{} {}", rust_program("against-standard"), root().at(&lists)))
        });
    }
    suite
}
