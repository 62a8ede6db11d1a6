//! Backtraces of crashes, stacks on demand, and debuggers.

use super::local_rsh;
use super::prelude::*;

fn frame(function: &str, mark: &str) -> String {
    format!("^  {function} at {}$", line_of("launch/crashes.c", mark))
}

pub(super) fn crashes() -> Suite {
    let mut suite = Suite::new("crashes", Tier::Check).set_up(|| compile("launch/crashes"));
    suite.test("ranks_that_crash_alike_have_one_backtrace", || {
        let output = exits(139, "mpiexec -n 4 ./crashes store")
            .has_times(1, r"^mpiexec: ranks? [-123, ]+ on \S+ crashed with SIGSEGV at address 0x8, in:$")
            .has_times(1, frame("store", "the store"))
            .has(frame("solve", "the call of store"))
            .has(frame("main", "the call of solve"));
        assert!(output.count("") == 5 && output.stderr.trim_end().ends_with("was killed by SIGSEGV"));
    });
    suite.test("each_way_is_shown_in_a_job_that_goes_on", || {
        run("mpiexec --with-ft mpi -n 4 ./crashes two-ways")
            .has("rank 2 on .* crashed with SIGABRT")
            .has_times(1, frame("store", "the store"))
    });
    for (name, status, function, mark) in [
        ("overflow", 139, "recurse", "the recursion"),
        ("null-call", 139, "main", "the null call"),
        ("heap", 134, "main", "the second free"),
        ("thread", 139, "solve", "the call of store"),
        ("buffer", 139, "main", "the bad send"),
    ] {
        suite.test(name, move || {
            let output = exits(status, format!("mpiexec -n 2 ./crashes {name}"))
                .has(frame(function, mark).trim_end_matches('$'));
            assert!(output.count("") < 32);
        });
    }
    suite.test("optimised_code_on_another_host_behind_a_wrapper", || {
        run(format!("mpicc -g -O2 -w {} -o fast", source("launch/crashes.c")));
        fails(format!("mpiexec --rsh {} -host a,b sh -c './fast store; exit $?'", local_rsh()))
            .has("rank 1 on b crashed")
            .has(frame("store", "the store"))
            .has(frame("main", "the call of solve"))
    });
    for handler in ["earlier-handler", "later-handler"] {
        suite.test(handler, move || {
            exits(7, format!("mpiexec -n 2 ./crashes {handler}")).has("own handler").lacks("crashed")
        });
    }
    suite.test("a_forked_child_is_no_rank", || {
        run("mpiexec -n 2 ./crashes child").has("had signal 11").lacks("crashed")
    });
    suite.test("it_can_be_turned_off", || {
        exits(139, "FERRULE_BACKTRACE=0 mpiexec -n 2 ./crashes store").lacks("crashed")
    });
    suite
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("stacks", Tier::Test).load(Load::Waiting).prepare(|| install("gdb")).set_up(|| {
        ["launch/stuck", "launch/hello", "launch/crashes"].into_iter().for_each(compile);
    });
    suite.test("a_time_limit_shows_one_tree_for_all_hosts", || {
        exits(124, format!("nice mpiexec --timeout 8 --rsh {} -host a:1,b:3 ./stuck spinning 100", local_rsh()))
            .has_times(1, format!("^    main at {}$", line_of("launch/stuck.c", "the computing line")))
            .has("^    compute at stuck.c:")
            .has(r"\(rank 0 is process \d+ on a\)")
            .has("^  ranks 1-3:$")
            .has_times(1, "^    MPI_Barrier$")
            .has(r"\(rank 3 is process \d+ on b\)")
    });
    suite.test("a_look_on_request_disturbs_nothing", || {
        let job = start("mpiexec -n 2 sh -c 'echo running as $$; exec ./stuck sleeping 8'");
        eventually(|| job.output().count("running") == 2);
        eventually(|| {
            job.signal(Signal::SIGUSR1);
            within(0.5, || job.has_printed("^    (__)?sleep"))
        });
        let text = job.exits(0).text();
        assert!(find_all(r"running as (\d+)", &text).iter().all(|id| text.contains(&format!("is process {id} on"))));
    });
    // A core dump has the details and the registers of the signal that kills, which gdb shows for the second.
    suite.test("the_fatal_signal_is_the_faults_own", || {
        let commands =
            "-ex run -ex continue -ex 'print $_siginfo._sifields._sigfault.si_addr' -ex 'backtrace 1' -ex continue";
        fails(format!("mpiexec -n 1 ./crashes store : -n 1 gdb -batch {commands} --args ./crashes store"))
            .has_times(2, "received signal SIGSEGV")
            .has(r"^\$1 = \(void \*\) 0x8$")
            .has(format!("^#0 .* store .*{}", line_of("launch/crashes.c", "the store")))
            .has("terminated with signal SIGSEGV")
    });
    suite.test("a_debugger_finds_the_ranks_by_mpir", || {
        let table = "((char **)*(void **)&MPIR_proctable)";
        let commands = [
            "set language c",
            "starti",
            "set *(int *)&MPIR_being_debugged = 1",
            "break MPIR_Breakpoint",
            "continue",
            r#"printf "state %d, size %d\n", *(int *)&MPIR_debug_state, *(int *)&MPIR_proctable_size"#,
            &format!(r#"printf "entry %s %s %d\n", {table}[6], {table}[7], *(int *)&{table}[8]"#),
            "continue",
        ];
        write("commands", commands.join("\n"));
        let job = "-host a:2,b sh -c 'echo rank $PMI_RANK is $$; exec ./hello'";
        let output =
            run(format!("gdb -batch -x commands --args mpiexec --rsh {} {job}", local_rsh())).has("^state 1, size 3$");
        let (text, id) = (output.text(), find_all(r"^rank 2 is (\d+)", &output.text()).remove(0));
        assert!(
            text.find(&format!("entry b {}/hello {id}\n", here()))
                .is_some_and(|at| text[at..].contains("3 ranks on 2 nodes"))
        );
    });
    suite.test("gdb_takes_the_input_for_chosen_ranks", || {
        let commands = "break MPI_Finalize\nrun\ncontinue\nquit\n";
        feed(commands, format!("mpiexec --gdb 1,2 --rsh {} -host a:2,b ./hello", local_rsh()))
            .has_times(2, r"^\[[12]\] .*Breakpoint 1(\.\d+)?, ")
            .has_times(2, "exited normally")
            .has("3 ranks on 2 nodes")
    });
    suite.test("ctrl_c_goes_to_gdb", || {
        write("commands", "run\nbacktrace\nquit\n");
        let job = start("sh -c 'exec mpiexec --gdb 0 -n 2 ./stuck receive-cycle <commands'");
        eventually(|| job.has_printed("left running"));
        job.signal(Signal::SIGINT);
        job.fails().has("received signal SIGINT").has(r" receive \(").has(line_of("launch/stuck.c", "the blocked line"))
    });
    suite.test("gdb_needs_ranks_of_the_job", || {
        exits(2, "mpiexec --gdb 2 -n 2 ./hello").has("rank 2 is to run under gdb, and the job has only 2 ranks");
        exits(2, "mpiexec -gdb ./hello").has("give all, none or ranks")
    });
    suite
}
