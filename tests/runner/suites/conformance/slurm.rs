//! Jobs under Debian's Slurm, started for each test as a cluster of two nodes. It needs root.

use super::prelude::*;

fn start_cluster() {
    compile("launch/hello");
    nix::unistd::sethostname("localhost").unwrap();
    // Slurm resolves no address, not even loopback's, on a machine that has no other.
    run("ip link add stub up type veth peer name stub-end");
    run("ip address add 192.168.77.1/24 dev stub");
    run("mkdir state n1 n2");
    let home = here().display().to_string();
    write("slurm.conf", read(&*source("conformance/slurm.conf")).replace("@HOME@", &home));
    export("SLURM_CONF", format!("{home}/slurm.conf"));
    // They end with the test's namespaces.
    std::mem::forget(["slurmctld -D", "slurmd -D -N n1", "slurmd -D -N n2"].map(start));
    run("timeout 60 srun --nodes=2 true");
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("slurm", Tier::Conformance)
        .place(Place::Namespaces)
        .prepare(|| install("slurmctld slurmd slurm-client libpmix-dev"))
        .set_up(start_cluster);
    let on_two_nodes = |launcher: &str| {
        run(format!("FERRULE_STATS=1 {launcher} ./hello"))
            .has("^4 ranks on 2 nodes$")
            .has("rank 3 shm: ")
            .has("rank 3 tcp: ")
    };
    suite.test("srun_pmi2", move || on_two_nodes("srun --mpi=pmi2 --nodes=2 --ntasks=4"));
    suite.test("srun_pmix", || {
        run("FERRULE_STATS=1 srun --mpi=pmix --nodes=1 --ntasks=2 ./hello")
            .has("^2 ranks on 1 nodes$")
            .has("rank 1 shm: ")
    });
    suite.test("srun_alone_is_refused", || fails("srun --ntasks=2 ./hello").has("srun --mpi=pmi2").lacks("ranks on"));
    suite.test("mpiexec_in_an_allocation", move || {
        on_two_nodes("salloc --nodes=2 --ntasks-per-node=2 mpiexec");
        exits(42, "salloc --nodes=2 mpiexec -n 3 ./hello abort").has("rank 2 on n. aborted")
    });
    suite.test("input_passes_through_srun", || {
        let mut input = vec![0; 300_000];
        fastrand::Rng::with_seed(1).fill(&mut input);
        write("input", input);
        run("timeout 60 salloc --quiet --nodes=1 sh -c 'mpiexec -n 1 cat <input >output'");
        run("cmp input output")
    });
    suite
}
