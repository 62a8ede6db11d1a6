//! The headers and libraries beside those of conda-forge's MPICH 5, which has two of the ABIs, and of Open MPI 4.1
//! and 5.0: each constant's value, each prototype, and each exported name.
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

/// The names that a library exports, each variable's with its size.
fn exports(library: &Quoted) -> BTreeSet<String> {
    let symbols = run(format!("nm -D --defined-only --format=posix {library}")).stdout;
    let name = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [name, "B" | "D", _, size] if name.starts_with("ompi_") => format!("{name} {size}"),
        [name, ..] => name.into(),
        [] => unreachable!(),
    };
    symbols.lines().map(name).collect()
}

/// Our libraries have all of the names in `theirs` that are `wanted`, but for some `exceptions`.
fn has_names(ours: &[&str], theirs: &Quoted, wanted: &str, exceptions: &str) {
    let ours: BTreeSet<_> = ours.iter().flat_map(|library| exports(&prefix().at("lib").at(library))).collect();
    let (wanted, exceptions) = (regex(wanted), regex(exceptions));
    let theirs: Vec<_> = exports(theirs).into_iter().filter(|name| wanted.is_match(name)).collect();
    assert!(!theirs.is_empty());
    assert_eq!(
        Vec::from_iter(theirs.iter().filter(|name| !ours.contains(*name) && !exceptions.is_match(name))),
        [""; 0]
    );
}

/// The parameters that our `mpif.h` shares with the one in the directory `theirs`, but for some `exceptions`.
fn fortran_constants(ours: &str, theirs: &Quoted, exceptions: &[&str]) {
    let directories = [prefix().at(ours), theirs.clone()];
    let [ours, theirs] = directories.each_ref().map(|directory| {
        let headers = list(&**directory).into_iter().filter(|name| name.starts_with("mpif"));
        let text: String = headers.map(|name| read(directory.join(name))).collect();
        BTreeSet::from_iter(find_all(r"(?i)PARAMETER *\((O?MPI_\w+)", &text))
    });
    let names = ours.intersection(&theirs).filter(|name| !exceptions.contains(&name.as_str()));
    let prints: String = names.map(|name| format!("print *, '{name}', {name}\n")).collect();
    write("constants.f90", format!("include 'mpif.h'\n{prints}end\n"));
    print_the_same("gfortran constants.f90", directories.map(|directory| format!("-I{directory}")), 250);
}

/// Each constant that both headers have: its number, or the name of its object or function.
fn open_mpi_constants(theirs: &Quoted) {
    let ours = prefix().at("include/openmpi");
    let text = run(format!("cc -E -dD {theirs}/mpi.h")).stdout;
    let known = BTreeSet::from_iter(find_all(r"^(?:#define)? +(O?MPI_\w+)(?:,|$| [^T]| T[^H])", &text));
    let mut names = find_all(r"^#define (O?MPI_\w+) ", &read(ours.join("mpi.h")));
    names.retain(|name| known.contains(name) && !name.ends_with("VERSION"));
    let prints: String = names.iter().map(|name| format!("show(\"{name}\", (long){name});\n")).collect();
    let show = r#"void show(char *name, long value) {
        Dl_info at;
        dladdr((void *)value, &at) ? printf("%s %s\n", name, at.dli_sname) : printf("%s %ld\n", name, value);
    }"#;
    let status = r#"show("status", sizeof(MPI_Status) * 100 + __builtin_offsetof(MPI_Status, MPI_ERROR));"#;
    let includes = "#include <dlfcn.h>\n#include <mpi.h>\n#include <stdio.h>";
    write("constants.c", format!("{includes}\n{show}\nint main(void) {{\n{prints}{status}\n}}\n"));
    let build = format!("cc -w -D_GNU_SOURCE constants.c {0}/lib/libmpi.so.40 -Wl,-rpath,{0}/lib", prefix());
    print_the_same(&build, [ours, theirs.clone()].map(|directory| format!("-I{directory}")), 280);
}

fn open_mpi(suite: &mut Suite, version: &str, directories: fn() -> [Quoted; 2]) {
    let (include, lib) = (move || directories()[0].clone(), move || directories()[1].clone());
    suite.test(format!("openmpi_{version}::constants"), move || open_mpi_constants(&include()));
    suite.test(format!("openmpi_{version}::mpif.h"), move || {
        fortran_constants("include/openmpi", &include(), &["MPI_VERSION", "MPI_SUBVERSION"])
    });
    suite.test(format!("openmpi_{version}::names"), move || {
        let ours = ["libmpi.so.40", "libmpi_mpifh.so.40"];
        let header = run(format!("cc -E {}/mpi.h", include())).stdout;
        let objects = find_all(r"struct ompi_predefined_\w+ (\w+);", &header).join("|");
        // The standard has no such procedure, and the objects are for the C++ classes and for complex half precision.
        let exceptions =
            "Session_set_info|throw_exceptions|ldblcplex|mpi_c_complex|unavailable|short_float_complex|sfltcplex";
        has_names(&ours, &lib().at("libmpi.so.40"), &format!("^(P?MPI_[A-Z][a-z]|OMPI_C_|({objects}) )"), exceptions);
        for library in ["mpifh", "usempi_ignore_tkr", "usempif08"] {
            let theirs = lib().at(format!("libmpi_{library}.so.40"));
            has_names(
                &ours,
                &theirs,
                "^(p?mpi_.*_$|__mpi_)",
                "session_set_info|iso_c_binding|ineighbor_alltoallv_init",
            );
        }
    });
}

/// MPICH's Fortran library, but for its extensions and for what is private to its modules.
fn mpich_fortran(library: &Quoted) {
    let exceptions = "(?i)mpix|stream|_delete_error_|mpi_c_interface|types_MOD_.*_(c2f|f2c)$";
    has_names(&["libmpi.so.12", "libmpifort.so.12"], library, "^(p?mpir?_.*f08|p?mpi_|__mpi_|MPIR_F08)", exceptions);
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("abi", Tier::Conformance);
    for (abi, ours, theirs) in [("mpich_abi", "mpi.h", "mpi.h"), ("standard_abi", "abi/mpi.h", "mpi_abi.h")] {
        suite.test(format!("{abi}::constants"), move || constants(ours, theirs));
        suite.test(format!("{abi}::prototypes"), move || prototypes(ours, theirs));
    }
    suite.test("mpif.h::constants", || fortran_constants("include", &mpich().at("include"), &[]));
    suite.test("libmpi::names", || has_names(&["libmpi.so.12"], &mpich().at("lib/libmpi.so.12"), "^P?MPI_", "^$"));
    // MPICH's also exports calls that MPI 3.0 removed, which are no part of this ABI.
    let removed = "^P?MPI_(Address|Errhandler_(create|get|set)|Type_(extent|hindexed|hvector|lb|struct|ub))$";
    suite.test("libmpi_abi::names", move || {
        has_names(&["libmpi_abi.so.1"], &mpich().at("lib/libmpi_abi.so.1"), "^P?MPI_", removed)
    });
    suite.test("libmpifort::names_of_mpich_4", || mpich_fortran(&Peer::Mpich.lib().at("libmpichfort.so.12")));
    suite.test("libmpifort::names_of_mpich_5", || mpich_fortran(&mpich().at("lib/libmpifort.so.12")));
    open_mpi(&mut suite, "4", || [Peer::OpenMpi.include(), Peer::OpenMpi.lib()]);
    open_mpi(&mut suite, "5", || ["env/include", "env/lib"].map(|directory| fetch("openmpi-5").at(directory)));
    if let Ok(lists) = std::env::var("MPI_STANDARD_JSON") {
        suite.test("the_forum_s_lists", move || {
            run(format!("{} {}", rust_program("against-standard"), root().at(&lists)))
        });
    }
    suite
}
