//! What one program cannot check of the bindings: linking, exported names, fatal errors, and the examples.

use std::collections::BTreeSet;

use super::prelude::*;

/// A program that is not position-independent holds its own copies of the library's variables.
fn linked_as(flags: &str) {
    for abi in ["", "_openmpi"] {
        run(format!("mpicc{abi} {flags} -c {} -o mixed.o", source("bindings/mixed.c")));
        for name in ["mixed.f90", "modules.f90"] {
            run(format!("mpifort{abi} {flags} {}/{name} mixed.o -o program", source("bindings")));
            run("mpiexec --timeout 60 -n 2 ./program");
        }
    }
    run(format!("mpicc_openmpi {flags} {} -o program", source("bindings/open-mpi.c")));
    run("mpiexec --timeout 60 -n 2 ./program");
    for wrapper in ["mpicc", "mpicc_abi", "mpicc_openmpi"] {
        for name in ["abi-constants.c", "attributes.c"] {
            run(format!("{wrapper} {flags} {}/{name} -o program", source("programs")));
            run("mpiexec --timeout 60 -n 2 ./program");
        }
    }
}

/// Each declared procedure is a weak name beside a strong profiling one, and nothing of Rust's is exported.
fn exports(library: &str, header: &str) {
    let names = find_all(r"^\w+ (MPIX?_\w+)\(", &read(prefix().join("include").join(header)));
    // The second names of persistent collectives are made by the linker, which makes none weak.
    let kind = |name: &str| if name.starts_with("MPIX_") && name.ends_with("_init") { 'T' } else { 'W' };
    let declared: BTreeSet<_> =
        names.iter().flat_map(|name| [format!("{} {name}", kind(name)), format!("T P{name}")]).collect();
    let symbols = find_all(r"^\w+ ([TW] .*)", &run(format!("nm -D --defined-only {}/lib/{library}", prefix())).stdout);
    let others = regex(" (MPIR_Dup_fn|OMPI_C_|ferrule_fortran_)");
    let is_procedure = |symbol: &String| !others.is_match(symbol);
    let exported: BTreeSet<_> = symbols.into_iter().filter(is_procedure).collect();
    assert_eq!(declared.symmetric_difference(&exported).collect::<Vec<_>>(), [""; 0]);
    assert!(exported.len() > 1300);
}

/// Every constant can be used where C's casts and a 0 for a null pointer are errors.
fn strict_cxx(header: &str, flags: &str) {
    let constants = find_all(r"^#define (MPI_\w+) ", &read(prefix().join("include").join(header)));
    let uses: String = constants.iter().map(|name| format!("use({name});\n")).collect();
    let program = format!("#include <{header}>\ntemplate <class T> void use(T) {{}}\nvoid all() {{\n{uses}}}\n");
    feed(program, format!("mpicxx {flags} -pedantic -Wall -Wextra -Wold-style-cast -Werror -fsyntax-only -xc++ -"));
}

/// Writes a program that reads the clock, and calls profiling names that C lacks.
fn write_clock(interface: &str) {
    let (module, include, sizeof) = match interface {
        "mpif.h" => (String::new(), "include 'mpif.h'", ""),
        _ => (format!("use {interface}"), "", "call PMPI_Sizeof(start, bytes, e); if (bytes /= 8) stop 2"),
    };
    let program = format!(
        "{module}
        implicit none
        {include}
        integer :: e, bytes
        real(kind=8) :: start
        call MPI_Init(e)
        start = MPI_Wtime()
        call sleep(1)
        if (.not. (MPI_Wtime() - start > 0.9 .and. MPI_Wtick() > 0 .and. MPI_Wtick() < 0.1)) stop 1
        call PMPI_F_sync_reg(start)
        {sizeof}
        call MPI_Finalize(e)
        end\n"
    );
    write("clock.f90", program);
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("bindings", Tier::Check).load(Load::OneCore);
    suite.test("position_independent_programs", || linked_as("-fPIE -pie"));
    suite.test("programs_at_a_fixed_address", || linked_as("-fno-PIE -no-pie"));
    for (abi, wrapper, library, header) in [
        ("mpich_abi", "mpicc", "libmpi.so.12", "mpi.h"),
        ("standard_abi", "mpicc_abi", "libmpi_abi.so.1", "abi/mpi.h"),
        ("open_mpi_abi", "mpicc_openmpi", "libmpi.so.40", "openmpi/mpi.h"),
    ] {
        suite.test(format!("{abi}::exported_names"), move || exports(library, header));
        suite.test(format!("{abi}::header_in_c99"), move || {
            feed(
                "#include <mpi.h>\n",
                format!("{wrapper} -std=c99 -xc -pedantic -Wall -Wextra -Werror -fsyntax-only -"),
            )
        });
        suite.test(format!("{abi}::header_in_c++11"), move || {
            strict_cxx(header, "-std=c++11 -Wzero-as-null-pointer-constant")
        });
        suite.test(format!("{abi}::header_in_c++98"), move || strict_cxx(header, "-std=c++98 -Wno-long-long"));
    }
    for (interface, refusal) in [
        ("mpif.h", r"INTEGER\(4\) .* is INTEGER\(8\)"),
        ("mpi", "Error: Type mismatch"),
        ("mpi_f08", "Error: .*mpi_init"),
    ] {
        suite.test(format!("{interface}_with_8_byte_reals"), move || {
            write_clock(interface);
            run("mpifort -fdefault-real-8 clock.f90 -o program");
            run("./program")
        });
        suite.test(format!("{interface}_with_8_byte_integers"), move || {
            write_clock(interface);
            fails("sh -c 'mpifort -fdefault-integer-8 clock.f90 -o program && ./program'").has(format!("(?i){refusal}"))
        });
    }
    for (when, message) in [
        ("during", "MPI_Send: invalid rank: dest is -9"),
        ("before", "MPI_Barrier: other error: it was called before MPI_Init"),
        ("after", "MPI_Barrier: other error: it was called after MPI_Finalize"),
    ] {
        suite.test(format!("a_fatal_error_{when}_mpi"), move || {
            compile("bindings/fatal");
            fails(format!("./fatal {when}")).has(message).has("printed first")
        });
    }
    for when in ["before", "after"] {
        suite.test(format!("the_initial_error_handler_{when}_mpi"), move || {
            compile("bindings/fatal");
            run(format!("mpiexec -initial-errhandler mpi_errors_return -n 1 ./fatal {when}"))
        });
    }
    for (wrapper, example) in [("mpicc", "pi.c"), ("mpifort", "pi.f90"), ("mpifpc", "pi.pas")] {
        suite.test(example, move || {
            run(format!("cp {}/examples/{example} .", root()));
            run(format!("{wrapper} {example} -oprogram"));
            run("mpiexec --timeout 60 -n 3 ./program").has("^pi is about 3.14159")
        });
    }
    suite
}
