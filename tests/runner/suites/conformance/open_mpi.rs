//! Applications that Debian has built for Open MPI 4.1. Each gives the answers on Ferrule that it gives there.

use super::prelude::*;

fn home() -> Quoted {
    fetch("openmpi-4-applications")
}

fn on_ferrule(ranks: u32) -> String {
    format!("FERRULE_STATS=1 LD_LIBRARY_PATH={} mpiexec --timeout 300 -n {ranks} ferrule exec", library_path(&home()))
}

/// Runs a `program` on both, and compares the lines that have `answers`, of which there are `count`.
fn same_answers(program: &str, answers: &str, count: usize) {
    export("OMP_NUM_THREADS", "1");
    let theirs = run(format!("{} --mca pml ob1 --mca btl self,vader -n 4 {program}", orterun(&home())));
    let ours = run(format!("{} {program}", on_ferrule(4))).has("^ferrule: rank 3 shm: ").has_times(count, answers);
    assert_eq!(find_all(answers, &ours.text()), find_all(answers, &theirs.text()));
}

/// A box of water, for 20 steps. The energies are printed to six digits.
fn gromacs() {
    let (home, top) = (home(), home().at("usr/share/gromacs/top"));
    export("GMXLIB", top.to_string_lossy());
    write(
        "topol.top",
        "#include \"oplsaa.ff/forcefield.itp\"\n#include \"oplsaa.ff/spce.itp\"\n[system]\nwater\n[molecules]\n",
    );
    write("grompp.mdp", "nsteps = 20\nnstlog = 10\nnstcalcenergy = 10\ncoulombtype = PME\n");
    let gmx = format!("{home}/usr/bin/gmx_mpi_d -quiet -nobackup");
    run(format!("{} {gmx} solvate -cs -box 3.5 -o conf.gro -p", on_ferrule(1)));
    run(format!("{} {gmx} grompp -maxwarn 2", on_ferrule(1)));
    let mdrun = format!("{gmx} mdrun -ntomp 1 -reprod -dlb no");
    write_script("mdrun", format!("{mdrun} && if [ $OMPI_COMM_WORLD_RANK = 0 ]; then cat md.log; fi"));
    same_answers("./mdrun", r"^(( +-?\d\.\d{5}e[-+]\d\d){5})$", 4);
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("open_mpi", Tier::Conformance);
    suite.test("netpipe", || {
        run(format!("{} {}/usr/bin/NPopenmpi -i -n 20 -u 8388608 -o out", on_ferrule(2), home()))
            .has("^ferrule: rank 0 shm:")
            .has("Integrity check passed")
            .lacks("(?i)failed")
    });
    suite.test("lammps", || {
        let input = source("conformance/applications.d/melt.lammps");
        same_answers(&format!("{}/usr/bin/lmp -log none -in {input}", home()), r"^( +\d+( +-?[\d.]+){5}) *$", 3)
    });
    suite.test("gromacs", gromacs);
    suite.test("mpi4py", || {
        export("PYTHONPATH", home().join("usr/lib/python3/dist-packages").to_string_lossy());
        let script = "from mpi4py.MPI import COMM_WORLD as w\nall = w.gather(w.Split(w.rank % 2).scan([w.rank]))\nall and print(all)";
        write("script.py", script);
        same_answers("/usr/bin/python3 script.py", r"^(\[\[0\], \[1\], \[0, 2\], \[1, 3\]\])$", 1)
    });
    suite.test("new_code_links_with_fftw_and_hdf5", || {
        let (home, lib) = (home(), home().at("usr/lib").at(multiarch()));
        let include = format!("-I{home}/usr/include -I{home}/usr/include/hdf5/openmpi");
        let link = format!("-L{lib} -Wl,-rpath-link,{lib} -lfftw3_mpi -lfftw3 -lhdf5_openmpi");
        run(format!("mpicc_openmpi {} {include} {link} -o program", source("conformance/applications.d/libraries.c")));
        run(format!("LD_LIBRARY_PATH={}/lib:{lib} mpiexec -n 2 ./program", prefix())).has_times(2, "^the sum is 2016$")
    });
    suite
}
