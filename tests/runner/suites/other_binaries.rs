//! Programs that were built for Debian's MPICH or Open MPI, with an RPATH to it.

use super::prelude::*;

const ON_FERRULE: &str = "^ferrule: rank 1 shm: ";

fn through_exec(program: &str) -> Output {
    run(format!("FERRULE_STATS=1 mpiexec --timeout 60 -n 2 ferrule exec {program}")).has(ON_FERRULE)
}

fn build_hello(peer: Peer, compiler: &str) {
    peer.build(&format!("{compiler} {} -o hello", source("launch/hello.c")));
}

/// A program that is not position-independent holds its own copies of the library's objects and sentinels.
fn fortran(peer: Peer, flags: &str) {
    for name in ["programs/fortran-handles.f90", "bindings/modules.f90"] {
        peer.build(&format!("gfortran {flags} -fallow-argument-mismatch {} -o program", source(name)));
        through_exec("./program").lacks("different size");
    }
}

/// Python opens the other MPI by its path, and then a module that needs it.
fn loaded_later(peer: Peer, plain_name: &str) {
    peer.build(&format!("gcc -shared -fPIC {} -o module.so", source("launch/hello.c")));
    let opened = format!("ctypes.CDLL({:?}, ctypes.RTLD_GLOBAL)", peer.lib().join(plain_name));
    write("script.py", format!("import ctypes\n{opened}\nctypes.CDLL('./module.so').main(0, None)\n"));
    through_exec("sh -c 'python3 script.py; true'").has("^2 ranks on 1 nodes$");
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("other_binaries", Tier::Test).prepare(|| install("libpmix2 libevent-pthreads-2.1-7"));
    for (peer, plain_name) in [(Peer::Mpich, "libmpich.so"), (Peer::OpenMpi, "openmpi/lib/libmpi.so")] {
        let name = peer.name();
        suite.test(format!("{name}::spawned_ranks"), move || {
            peer.build(&format!("gcc {} -o spawner", source("launch/spawner.c")));
            through_exec("./spawner").has("^2 children got it right$").lacks("another MPI")
        });
        suite.test(format!("{name}::fortran"), move || fortran(peer, ""));
        suite.test(format!("{name}::fortran_at_a_fixed_address"), move || fortran(peer, "-fno-PIE -no-pie"));
        suite.test(format!("{name}::loaded_later"), move || loaded_later(peer, plain_name));
        // ThreadSanitizer's library has more static thread-local memory than glibc sets aside under an auditor.
        for sanitizer in ["address", "thread"] {
            suite.test(format!("{name}::{sanitizer}_sanitizer"), move || {
                build_hello(peer, &format!("gcc -fsanitize={sanitizer}"));
                // ThreadSanitizer cannot start in some of the layouts that recent kernels choose at random.
                through_exec("setarch --addr-no-randomize ./hello").has("^2 ranks on 1 nodes$")
            });
        }
    }
    suite.test("thread_local_variables_of_a_library", || {
        write("library.c", "__thread char room[100000];");
        write("user.c", "extern __thread char room[]; char *use(void) { return room; }");
        run("gcc -shared -fPIC library.c -o libroom.so");
        build_hello(Peer::Mpich, &format!("gcc user.c -Wl,--no-as-needed {}/libroom.so", here()));
        through_exec("./hello");
        let loader = find_all(r"interpreter: (.*)\]", &run("readelf -l hello").stdout).remove(0);
        through_exec(&format!("{loader} ./hello"))
    });
    suite.test("valgrind", || {
        build_hello(Peer::OpenMpi, "gcc");
        run("ferrule exec valgrind -q --error-exitcode=9 ./hello").has("^1 ranks on 1 nodes$")
    });
    suite.test("a_copy_of_ferrule_is_no_other_mpi", || {
        run(format!("cp {}/lib/libmpi.so.12 .", prefix()));
        write(
            "late.c",
            "#include <mpi.h>\n#include <unistd.h>\nint main() { usleep(200000); MPI_Init(0, 0); MPI_Finalize(); }",
        );
        run("mpicc late.c -o late");
        run(format!("LD_LIBRARY_PATH={} mpiexec -n 2 ./late", here())).says_nothing()
    });
    suite.test("openmpi::c", || {
        for flags in ["", "-fno-PIE -no-pie"] {
            Peer::OpenMpi.build(&format!("gcc {flags} {} -o program", source("bindings/open-mpi.c")));
            through_exec("./program").lacks("different size");
        }
    });
    suite.test("openmpi::new_code_with_a_library_that_needs_its_others", || {
        write("library.f90", "subroutine meet()\nuse mpi_f08\ncall MPI_Barrier(MPI_COMM_WORLD)\nend\n");
        Peer::OpenMpi.build("gfortran -shared -fPIC library.f90 -o libmeet.so");
        write("main.c", "#include <mpi.h>\nvoid meet_(void);\nint main() { MPI_Init(0, 0); meet_(); MPI_Finalize(); }");
        run(format!("mpicc_openmpi main.c {}/libmeet.so -o program", here()));
        run("mpiexec -n 2 ./program").says_nothing()
    });
    suite.test("openmpi::c++", || {
        write(
            "program.cpp",
            "#include <mpi.h>\nint main() { MPI_Init(0, 0); MPI_Barrier(MPI_COMM_WORLD); MPI_Finalize(); }",
        );
        Peer::OpenMpi.build("g++ program.cpp -Wl,-z,now -o program");
        run("readelf -d program").has("libmpi_cxx");
        through_exec("./program")
    });
    suite.test("mpich::without_exec", || {
        build_hello(Peer::Mpich, "gcc");
        run("UCX_TLS=self,posix mpiexec -n 2 ./hello").has("^2 ranks on 1 nodes$").has_times(
            1,
            r"^mpiexec: the program uses another MPI, /.*libmpich\.so.*\. To run it on Ferrule, put `ferrule exec`",
        );
        run("UCX_TLS=self,posix mpiexec -q -n 2 ./hello").lacks("mpiexec")
    });
    suite.test("openmpi::without_exec", || {
        // It goes on until it is told to, since only a look at its memory can find it out.
        write(
            "waits.c",
            "#include <mpi.h>\n#include <unistd.h>\nint main() { MPI_Wtick(); while (access(\"go\", 0)) usleep(999); }",
        );
        Peer::OpenMpi.build("gcc waits.c -o waits");
        let job =
            start(format!("LD_LIBRARY_PATH={} mpiexec --timeout 60 -n 2 sh -c './waits; true'", Peer::OpenMpi.lib()));
        eventually(|| job.has_printed("another MPI, /.*libmpi.so.40.*, so each rank is a job of its own"));
        write("go", "");
        job.exits(0).has_times(1, "another MPI")
    });
    suite
}
