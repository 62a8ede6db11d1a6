//! A two-rank job runs from each package that `make dist` has made, with the checkout hidden. It needs root.

use super::prelude::*;

fn set_up() {
    for package in list(root().join("build/dist")) {
        run(format!("cp {}/build/dist/{package} .", root()));
    }
    run(format!("cp {} .", source("install/cmake/size.c")));
    run(format!("git clone --quiet {} clone", root()));
    run(format!("mount -t tmpfs tmpfs {}", root()));
}

fn package(suffix: &str) -> String {
    format!("./{}", list(".").into_iter().find(|name| name.ends_with(suffix)).expect("there is such a package"))
}

/// Makes this a machine without hwloc, libibverbs and libfabric.
fn hide_libraries() {
    let (directory, hidden) =
        (format!("/usr/lib/{}", multiarch()), regex(r"^lib(hwloc|udev|ibverbs|rdmacm|fabric)\.so\."));
    let paths =
        list(&directory).into_iter().filter(|name| hidden.is_match(name)).map(|name| format!("{directory}/{name}"));
    let files: std::collections::BTreeSet<_> = paths.map(|path| std::fs::canonicalize(path).unwrap()).collect();
    for file in files {
        run(format!("mount --bind /dev/null {}", file.display()));
    }
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("packages", Tier::TestDist).place(Place::OwnMounts).load(Load::Whole).set_up(set_up);
    suite.test("tarball", || {
        run(format!("tar --one-top-level=anywhere --strip-components=1 -xf {}", package(".tar.gz")));
        hide_libraries();
        run("anywhere/bin/mpicc size.c -o size");
        run("anywhere/bin/mpiexec -n 2 --bind-to core ./size").has("^2 ranks on Ferrule");
        let info = run("anywhere/bin/ferrule info").has("Topology from hwloc").has("tcp +available");
        info.has("verbs +not available").has("libfabric +not available")
    });
    suite.test("wheel", || {
        run("python3 -m venv venv");
        run(format!("venv/bin/pip install --quiet {} mpi4py", package(".whl")));
        hide_libraries();
        write(
            "size.py",
            "from mpi4py import MPI\nprint(MPI.COMM_WORLD.allreduce(1), 'ranks on', MPI.Get_library_version())",
        );
        run("venv/bin/mpiexec -n 2 venv/bin/python size.py").has("^2 ranks on Ferrule");
        run("venv/bin/mpicc size.c -o size");
        run("venv/bin/mpirun -n 2 ./size").has("^2 ranks on Ferrule")
    });
    suite.test("deb", || {
        // The installation lasts only as long as the test's mounts.
        run("mount --mkdir -t tmpfs tmpfs layers");
        for top in ["usr", "etc", "var"] {
            let layer = here().at("layers").at(top);
            run(format!("mkdir {layer} {layer}-work"));
            run(format!("mount -t overlay overlay -o lowerdir=/{top},upperdir={layer},workdir={layer}-work /{top}"));
        }
        run(format!("dpkg -i {}", package(".deb")));
        run("mpicc.ferrule size.c -o size");
        run("mpiexec.ferrule -n 2 ./size").has("^2 ranks on Ferrule");
        run("update-alternatives --list mpi").has("^/usr/bin/mpicc.ferrule$");
        run("dpkg -r ferrule");
        assert!(!exists("/usr/lib/ferrule"));
    });
    suite.test("cargo_install", || {
        patiently(|| {
            run(format!(
                "cargo install --quiet --locked --debug --root installed --git file://{}/clone ferrule-launcher",
                here()
            ))
        });
        hide_libraries();
        run("installed/bin/ferrule bench").has("^shm +8 ").has("^tcp +8 ")
    });
    suite.test("crate", || {
        run("cargo new --quiet --vcs none user");
        run("cp clone/examples/heat.rs user/src/main.rs");
        run(format!("cargo add --quiet --manifest-path user/Cargo.toml --git file://{}/clone ferrule-mpi", here()));
        patiently(|| run("cargo build --quiet --manifest-path user/Cargo.toml --target-dir user/target"));
        hide_libraries();
        run("user/target/debug/user plate").has("^the hottest point is at 94.957$")
    });
    suite
}
