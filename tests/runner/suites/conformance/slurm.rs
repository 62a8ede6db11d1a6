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
    suite.test("all_agents_are_in_one_step", || {
        // This stands in for Slingshot's plugin, which gives each step a virtual network of its own.
        write_script("prolog", "echo export SLINGSHOT_VNIS=own");
        export("SLURM_TASK_PROLOG", here().join("prolog").to_string_lossy());
        // The nodes' names differ from the machine's, unless it takes one of them.
        for own_name in ["localhost", "n1"] {
            let rank = r#"sh -c 'echo "$SLURMD_NODENAME $SLURM_STEP_ID $SLURM_STEP_NODELIST $SLINGSHOT_VNIS"'"#;
            write_script("job", format!("hostname {own_name} && exec mpiexec -l -ppn 2 {rank}"));
            run("SLINGSHOT_VNIS=of-another-step salloc --quiet --nodes=2 unshare --uts ./job")
                .has_times(2, r"^\[[01]\] n1 0 n\[1-2\] own$")
                .has_times(2, r"^\[[23]\] n2 0 n\[1-2\] own$");
        }
        run("salloc --quiet --nodes=2 mpiexec -l -host n2,n1 printenv SLURMD_NODENAME")
            .has(r"^\[0\] n2$")
            .has(r"^\[1\] n1$")
    });
    suite.test("the_output_of_two_nodes_stays_apart", || {
        let printed = run("salloc --quiet --nodes=2 mpiexec -l -ppn 1 seq 500000").stdout;
        for label in ["[0] ", "[1] "] {
            let lines = printed.lines().filter_map(|line| line.strip_prefix(label));
            assert!(lines.map(|line| line.parse::<u32>().unwrap()).eq(1..=500_000));
        }
    });
    suite.test("a_node_that_is_lost_is_named_at_once", || {
        for victim in ["$PPID", "$relay"] {
            let rank = format!(
                "read -r _ _ _ relay _ </proc/$PPID/stat; [ $PMI_RANK = 0 ] || kill -KILL {victim}; exec sleep 1000"
            );
            exits(1, format!("salloc --quiet --nodes=2 mpiexec -ppn 1 --host-timeout 1000 sh -c '{rank}'"))
                .has("^mpiexec: lost n2: its agent");
        }
    });
    suite.test("no_rank_outlives_a_killed_mpiexec_while_the_allocation_lasts", || {
        write_script("job", "mpiexec -ppn 1 sh -c 'echo rank $$; exec sleep 1000' & echo head $!; exec sleep 1000");
        let job = start("salloc --quiet --nodes=2 ./job");
        eventually(|| job.output().count(r"^(head|rank) \d+$") == 3);
        let ids = |role| find_all(&format!(r"^{role} (\d+)$"), &job.output().stdout);
        run(format!("sh -c 'kill -KILL {}'", ids("head")[0]));
        eventually(|| !ids("rank").iter().any(|id| exists(&format!("/proc/{id}"))));
    });
    suite.test("a_node_outside_the_allocation_is_refused", || {
        exits(1, "salloc --quiet --nodes=1 --nodelist=n1 mpiexec -host n2 true")
            .has("srun: error")
            .has("cannot reach n2")
    });
    suite.test("spawn_starts_a_step_for_new_nodes", || {
        compile("launch/spawner");
        run("salloc --quiet --nodes=2 --ntasks-per-node=1 mpiexec -n 1 ./spawner").has("^2 children got it right$")
    });
    suite.test("input_passes_through_srun", || {
        let mut input = vec![0; 300_000];
        fastrand::Rng::with_seed(1).fill(&mut input);
        write("input", input);
        for nodes in [1, 2] {
            run(format!("timeout 60 salloc --quiet --nodes={nodes} sh -c 'mpiexec -ppn 1 cat <input >output'"));
            run("cmp input output");
        }
    });
    suite
}
