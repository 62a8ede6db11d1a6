//! Placement on this machine, and on machines that hwloc is told to imagine.

use super::local_rsh;
use super::prelude::*;

const SHOW_CPUS: &str = "grep Cpus_allowed_list /proc/self/status";

pub(super) fn imagine_hardware_threads() {
    export("HWLOC_SYNTHETIC", "package:2 [numa] l3:1 core:2 pu:2");
}

/// Two sockets with an adapter each. The second has the faster cores.
fn imagine_two_adapters() {
    export("HWLOC_XMLFILE", source("launch/two-adapters.xml").to_string_lossy());
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("placement", Tier::Check);
    suite.test("ranks_are_bound_as_reported", || {
        let output = run(format!("mpiexec -n 1 --bind-to hwthread --report-bindings {SHOW_CPUS}"));
        let reported = &find_all(r"^mpiexec: rank 0 on .*: CPUs (\d+)", &output.text())[0];
        output.has(format!(r"Cpus_allowed_list:\s+{reported}$"))
    });
    suite.test("an_inherited_mask_is_kept", || {
        let last = &find_all(r"Cpus_allowed_list:.*\b(\d+)$", &read("/proc/self/status"))[0];
        for binding in ["none", "core", "package"] {
            run(format!("taskset -c {last} mpiexec -n 3 --bind-to {binding} {SHOW_CPUS}"))
                .has_times(3, format!("\t{last}$"));
        }
    });
    suite.test("each_rank_gets_its_nearest_adapter", || {
        imagine_two_adapters();
        run("ferrule topo -n 2")
            .has("^    Adapter mlx5_1")
            .has("rank 0: CPUs 0-1, nearest adapter mlx5_0")
            .has("rank 1: CPUs 2-3, nearest adapter mlx5_1");
        run(format!("mpiexec --rsh {} -host localhost:2,b --report-bindings true", local_rsh()))
            .has("rank 1 on .*: CPUs 2-3, nearest adapter mlx5_1")
    });
    suite.test("fast_cores_come_first", || {
        imagine_two_adapters();
        let places = run("ferrule topo -n 3 --bind-to core").has(r"Core 0: CPUs 0 \(efficiency\)");
        places.has("rank 0: CPUs 2,").has("rank 1: CPUs 3,").has("rank 2: CPUs 0,")
    });
    suite.test("paths", || {
        imagine_hardware_threads();
        run("ferrule topo -n 5 --bind-to hwthread")
            .has("between these ranks: shm")
            .has("^ +0 +- +Core +L3Cache +L3Cache +Machine$")
    });
    suite.test("split_by_hardware", || {
        compile("launch/hardware");
        imagine_hardware_threads();
        run("mpiexec -n 6 --bind-to hwthread ./hardware")
            .has("rank 0: package 4, core 2, thread 1, next hwloc://Package 4, on one core true")
            .has("rank 5: package 2, core 2");
        run("mpiexec -n 4 ./hardware")
            .has("rank 3: package 2, core 0, thread 0, next hwloc://Package 2, on one core false");
        run("mpiexec -n 2 --bind-to none ./hardware").has("rank 1: package 0, core 0, thread 0, next none 0")
    });
    suite.test("ppr_sets_the_ranks_of_a_host", || {
        imagine_hardware_threads();
        assert_eq!(run("mpiexec --map-by ppr:1:package printenv PMI_SIZE").text(), "2\n2\n");
    });
    suite
}
