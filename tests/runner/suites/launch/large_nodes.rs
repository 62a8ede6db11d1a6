//! Hundreds of real ranks on this machine.

use super::prelude::*;

/// Runs the collectives under the usual limit on descriptors, and gives the KiB of shared memory for each rank.
fn shared_memory_of(ranks: u32) -> u32 {
    let output = run(format!("prlimit --nofile=1024: mpiexec --timeout 300 -n {ranks} ./large-node"));
    find_all(r"^(\d+) KiB of shared memory", &output.text())[0].parse().unwrap()
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("large_nodes", Tier::Test).load(Load::Whole).set_up(|| compile("launch/large-node"));
    suite.test("collectives_of_512_ranks_take_no_more_memory_for_each_than_those_of_128", || {
        let (few, many) = (shared_memory_of(128), shared_memory_of(512));
        assert!(many <= few + few / 4, "{few} KiB for each of 128 ranks, and {many} KiB for each of 512");
    });
    suite.test("groups_follow_the_hardware_unless_a_setting_names_them", || {
        export("HWLOC_SYNTHETIC", "package:2 [numa] l3:4 core:4 pu:1");
        export("FERRULE_SEGMENT_FLAT_RANKS", "8");
        export("FERRULE_LOG", "algorithm");
        let job = "mpiexec --timeout 60 -n 32";
        run(format!("{job} --bind-to core ./large-node")).has("32 ranks has groups of up to 4, 16, 32$");
        run(format!("{job} ./large-node")).has("32 ranks has groups of up to 16, 32$");
        run(format!("FERRULE_SEGMENT_GROUPS=8,2 {job} ./large-node")).has("32 ranks has groups of up to 2, 8, 32$")
    });
    suite
}
