//! The options that job scripts for other MPIs have.

use super::placement::imagine_hardware_threads;
use super::prelude::*;

const TALK: &str = "sh -c 'echo out $PMI_RANK; echo err $PMI_RANK >&2'";

/// The host and the CPUs of each rank in turn, as in `a:0-1 b:2`. Hosts are imagined, with two packages of two cores.
fn places(options: &str) -> String {
    let report = run(format!("mpiexec -launcher fork --display bindings {options} true")).stderr;
    let mut places = find_all(r"^mpiexec: rank (\d on \w+: CPUs [-,\d]+)", &report);
    places.sort();
    places.iter().map(|place| place["0 on ".len()..].replace(": CPUs ", ":")).collect::<Vec<_>>().join(" ")
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("job_scripts", Tier::Check).load(Load::OneCore);
    suite.test("ranks_are_placed_and_numbered", || {
        imagine_hardware_threads();
        for (options, expected) in [
            ("-host a:2 --cpu-set 1,3 --bind-to core", "a:2-3 a:6-7"),
            ("-host a:2 --cpu-list 3,1 --bind-to cpu-list:ordered --use-hwthread-cpus", "a:3 a:1"),
            ("-host a:2 --cpus-per-proc 2", "a:0-3 a:4-7"),
            ("-host a:2 -bind-to user:5,0+7", "a:5 a:0,7"),
            ("-host a:2 --cpu-bind list:0,1:6-7", "a:0-1 a:6-7"),
            ("-host a:2 --depth 3 --cpu-bind depth", "a:0-2 a:3-5"),
            ("-host a,b --npersocket 1", "a:0-3 a:4-7 b:0-3 b:4-7"),
            ("-host a:9,b:9 --pernode --bind-to-core", "a:0-1 b:0-1"),
            ("-host a:9,b:9 -n 4 --map-by socket:span", "a:0-3 a:4-7 b:0-3 b:4-7"),
            ("-host a:2,b:2 --bind-to core --rank-by node", "a:0-1 b:0-1 a:2-3 b:2-3"),
            ("-host a:2,b:2 --bind-to core -rr --rank-by slot", "a:0-1 a:2-3 b:0-1 b:2-3"),
            ("-host a:3,b:3 --map-by socket --rank-by span", "a:0-3 a:4-7 b:0-3 b:4-7 a:0-3 b:0-3"),
            ("-host a:3 --map-by numa --rank-by core", "a:0-3 a:0-3 a:4-7"),
            ("-host a -n 7 -soft 1,2:10:2 --bind-to none", "a:0-7 a:0-7 a:0-7 a:0-7 a:0-7 a:0-7"),
        ] {
            assert_eq!(places(options), expected, "{options}");
        }
    });
    suite.test("a_rank_file_places_each_rank", || {
        imagine_hardware_threads();
        write("Ranks", "\u{feff}rank 2=+n1 slot=1:*\r\nrank 0=c slot=0,3\r\nrank 1=c slot=1:0 # third core\r\n");
        assert_eq!(places("-host a,b -rf Ranks"), "c:0-1,6-7 c:4-5 b:4-7");
        assert_eq!(places("-n 2 --map-by rankfile:file=Ranks:hwtcpus"), "c:0,3 c:4");
        exits(2, "mpiexec -host a,b --rankfile Ranks -n 4 true").has("Ranks has no line for rank 3");
        exits(2, "mpiexec --rankfile Ranks true").has(r"rank 2 is to run on \+n1");
        write("Ranks", "rank 0=localhost slot=4");
        exits(1, "mpiexec --rankfile Ranks true").has("rank 0 has slot=4: this machine has no Core 4")
    });
    suite.test("the_map_and_the_allocation_are_shown", || {
        run("mpiexec -launcher fork -host a:2,b,a --display-map --display-allocation -n 3 true : -n 1 echo")
            .has("^  a slots=3$")
            .has(r"^  a: ranks 0, 1 \(true\)$")
            .has(r"^  b: rank 2 \(true\)$")
            .has(r"^  a: rank 3 \(echo\)$")
    });
    suite.test("each_rank_s_output_goes_to_its_files", || {
        run(format!("mpiexec -n 10 --output-filename o%/x {TALK}")).has_times(20, "^(out|err) ");
        assert_eq!([read("o%/x/1/rank.03/stdout"), read("o%/x/1/rank.09/stderr")], ["out 3\n", "err 9\n"]);
        run(format!("mpiexec -n 2 --output-filename m:nojobid,nocopy --merge-stderr-to-stdout {TALK}")).says_nothing();
        assert!(read("m/rank.1/stdout").lines().count() == 2 && !exists("m/rank.1/stderr"));
        run(format!("mpiexec -n 2 --output tag,file=F:nocopy {TALK}")).says_nothing();
        assert_eq!(read("F.1.err"), "[1] err 1\n");
        write("e.a", "older and longer");
        run(format!("mpiexec -launcher fork -host a -errfile-pattern e.%h {TALK}")).has_times(1, ".").has("^out 0$");
        assert_eq!(read("e.a"), "err 0\n");
    });
    suite.test("there_may_be_more_files_than_descriptors_and_ranks_may_share_one", || {
        let rank = "sh -c 'for n in 1 2; do echo $n; printf x >&2; echo y >&2; done'";
        run(format!("mpiexec -n 300 -outfile-pattern o.%r -errfile-pattern all {rank}")).says_nothing();
        assert!((0..300).all(|rank| read(format!("o.{rank}")) == "1\n2\n") && read("all") == "xy\n".repeat(600));
    });
    suite.test("a_file_that_cannot_be_written_fails_the_job", || {
        exits(1, "mpiexec -outfile-pattern /dev/null/%r touch started").has("output to /dev/null/0: ");
        assert!(!exists("started"));
        exits(1, "mpiexec -outfile-pattern /dev/full echo lost").has("output to /dev/full: No space")
    });
    suite.test("lines_are_labelled", || {
        run(format!("mpiexec -n 2 --timestamp-output --tag-output {TALK}"))
            .has_times(2, r"^\[2\d{3}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}\] \[1\] (out|err) 1$");
        run(format!("mpiexec -launcher fork -host a,b -prepend-pattern '%r@%h %% ' {TALK}")).has("^1@b % out 1$");
        assert_eq!(run(format!("mpiexec --merge-stderr-to-stdout {TALK}")).stdout.lines().count(), 2);
    });
    suite.test("scripts_read_open_mpi_s_variables", || {
        let names =
            ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE", "NODE_RANK"].map(|it| format!("$OMPI_COMM_WORLD_{it}"));
        run(format!("mpiexec -launcher fork -host a,b:2 sh -c 'echo {}'", names.join(" "))).has("^2 3 1 2 1$")
    });
    suite.test("an_app_file_has_a_program_a_line", || {
        write("app", "\u{feff}# two\r\n-np 2 -x WHO=a printenv WHO\r\n\r\n-np 1 -x WHO=b printenv WHO # last\r\n");
        run("mpiexec --app app").has_times(2, "^a$").has_times(1, "^b$")
    });
    suite.test("exits_are_listed", || {
        run("mpiexec -n 3 -print-all-exitcodes -gwdir /usr pwd").has("^/usr$").has("ranks 0-2: exited with status 0$")
    });
    suite.test("the_rest_is_ignored_with_a_notice_or_refused_with_a_remedy", || {
        let ignored = "--gmca a b --prtemca plm ssh -x NOT_SET --prefix /opt -arch x86_64 -membind firsttouch -rmk pbs \
            --get-stack-traces -genv I_MPI_PIN_DOMAIN omp";
        run(format!("mpiexec {ignored} -ordered-output true")).has_times(9, "^mpiexec: ignoring ");
        run(format!("mpiexec {ignored} -q true")).says_nothing();
        for option in ["--xterm 0", "-gdba", "-gtool gdb:0", "-trace"] {
            exits(2, format!("mpiexec {option} true")).has("Ferrule has no .*(`mpiexec -n|--profile)");
        }
    });
    suite
}
