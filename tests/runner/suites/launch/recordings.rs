//! `--timeline` and `--profile-to`.

use std::collections::HashMap;

use serde_json::Value;

use super::local_rsh;
use super::prelude::*;

/// A name that would run or break something if it were taken for markup.
const MARKUP: &str = r#"</script><img src=x onerror="document.title='run'">&\"#;

fn json(path: &str) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

/// The events of a timeline that have this phase.
fn events(timeline: &Value, phase: &str) -> Vec<Value> {
    timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

fn calls(timeline: &Value, name: &str) -> Vec<Value> {
    events(timeline, "X").into_iter().filter(|event| event["name"] == name).collect()
}

/// The microseconds from the start of each flow to its end.
fn flights(timeline: &Value) -> Vec<f64> {
    let times = |phase| {
        HashMap::<_, _>::from_iter(
            events(timeline, phase).iter().map(|it| (it["id"].to_string(), it["ts"].as_f64().unwrap())),
        )
    };
    let (starts, ends) = (times("s"), times("f"));
    assert_eq!(starts.len(), ends.len());
    starts.iter().map(|(id, start)| ends[id] - start).collect()
}

fn site(profile: &Value, call: &str) -> Value {
    profile["sites"].as_array().unwrap().iter().find(|site| site["call"] == call).unwrap().clone()
}

fn is_at(place: &Value, mark: &str) -> bool {
    regex(&line_of("launch/lopsided.c", mark)).is_match(place["at"].as_str().unwrap())
}

const PLANTED: [(&str, &str, &str); 4] = [
    ("allreduce", "slow_rank", "Rank 2 is slow"),
    ("halos", "slow_rank", "Rank 2 is slow"),
    ("reduce", "slow_rank", "Rank 2 is slow"),
    ("late-sender", "late_sender", "Rank 2 is a late sender"),
];

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("recordings", Tier::Test).set_up(|| compile("launch/lopsided"));
    for (program, kind, title) in PLANTED {
        suite.test(format!("the_planted_cause_is_first::{program}"), move || {
            run(format!("mpiexec --profile-to p.json --profile-to p.HTML -n 6 ./lopsided {program} 5 200"));
            let (profile, page) = (json("p.json"), read("p.HTML"));
            let (cause, longest) = (&profile["causes"][0], &profile["waits"][0]);
            assert!(cause["kind"] == kind && cause["ranks"] == Value::from([2]), "{cause}");
            assert!(profile["waits"].as_array().unwrap().iter().any(|wait| wait["for"] == 2), "{longest}");
            assert_eq!(find_all("<h3>(.*?)</h3>", &page)[0], title);
        });
    }
    suite.test("a_profile_counts_what_was_done", || {
        run("mpiexec --profile-to p.json -n 3 ./lopsided late-sender 7 0");
        let (profile, sizes) = (json("p.json"), json("p.json")["sizes"].as_array().unwrap().clone());
        let (send, receive) = (site(&profile, "MPI_Send"), site(&profile, "MPI_Recv"));
        assert!(
            send["count"] == 7 && send["bytes"] == 700 && is_at(&send, "the send") && is_at(&receive, "the receive")
        );
        assert!(site(&profile, "MPI_Barrier")["communicator"] == "grid" && profile["ending"].is_null());
        assert!(
            sizes.iter().any(|size| size["from"] == 64 && size["below"] == 128 && size["bytes"] == 700),
            "{sizes:?}"
        );
        let cell = profile["traffic"].as_array().unwrap().iter().find(|cell| cell[0] == 2 && cell[1] == 1).unwrap();
        assert!((700..800).contains(&cell[2].as_u64().unwrap()), "{cell}");
    });
    suite.test("a_timeline_has_each_call_and_message", || {
        run("mpiexec --timeline t.json -n 3 ./lopsided halos 3000 0");
        let timeline = json("t.json");
        let (waits, flights) = (calls(&timeline, "MPI_Waitall"), flights(&timeline));
        assert_eq!((waits.len(), calls(&timeline, "MPI_Isend").len(), flights.len()), (9000, 18000, 18000));
        assert!(flights.iter().all(|&flight| flight > 0.0) && is_at(&waits[0]["args"], "the wait for halos"));
        // The ranks' journals come in the order in which the ranks end.
        let message = &waits.iter().find(|wait| wait["pid"] == 0).unwrap()["args"]["messages"][0];
        assert!(
            message["from"] == 2
                && message["tag"] == 0
                && message["bytes"] == 4096
                && message["communicator"] == "grid",
            "{message}"
        );
    });
    // Each host has a steady clock of its own, and its time of day is its own minutes off.
    suite.test("hosts_clocks_are_aligned", || {
        let user = if nix::unistd::geteuid().is_root() { "" } else { "--map-root-user" };
        write("late.c", "#define _GNU_SOURCE\n#include <stdlib.h>\n#include <sys/syscall.h>\n#include <time.h>\n#include <unistd.h>\n\
            int clock_gettime(clockid_t clock, struct timespec *time) {\n\
                int outcome = syscall(SYS_clock_gettime, clock, time);\n\
                if (clock == CLOCK_REALTIME) time->tv_sec += 60 * atoi(getenv(\"LATE\"));\n\
                return outcome;\n}\n");
        run("gcc -shared -fPIC late.c -o late.so");
        let late = format!("LATE=${{1#n}} LD_PRELOAD={}/late.so", here());
        write_script("rsh", format!(r#"{late} exec unshare {user} --time --monotonic ${{1#n}}000 --fork {} "$@""#, local_rsh()));
        run("mpiexec --timeline t.json --rsh ./rsh -host n1:2,n2,n3,n4 ./lopsided halos 20 4");
        // Rank 2 sends last, so that some messages are received at once. An error of a minute would show.
        let flights = flights(&json("t.json"));
        assert!(flights.len() == 200 && flights.iter().all(|flight| (-1e3..5e6).contains(flight)), "{flights:?}");
    });
    for (signal, status, ending) in
        [(None, 124, "time limit"), (Some(Signal::SIGINT), 130, "SIGINT"), (Some(Signal::SIGTERM), 143, "SIGTERM")]
    {
        suite.test(format!("a_job_that_is_ended_has_both::{status}"), move || {
            let limit = if signal.is_some() { 100 } else { 3 };
            let job = start(format!(
                "mpiexec --timeout {limit} --timeline t.json --profile-to p.json -n 3 ./lopsided allreduce 9 400000"
            ));
            eventually(|| job.has_printed("running"));
            signal.into_iter().for_each(|signal| job.signal(signal));
            job.exits(status).has("the timeline is in t.json$");
            assert!(json("p.json")["ending"].as_str().unwrap().contains(ending));
            assert_eq!(
                (calls(&json("t.json"), "MPI_Comm_size").len(), &site(&json("p.json"), "MPI_Comm_size")["count"]),
                (3, &3.into())
            );
        });
    }
    suite.test("a_call_that_never_returns_is_shown", || {
        compile("launch/stuck");
        exits(1, "mpiexec --on-deadlock abort --timeline t.json --profile-to p.json -n 2 ./stuck wrong-tag");
        let (receives, profile) = (calls(&json("t.json"), "MPI_Recv"), json("p.json"));
        assert!(
            receives.len() == 2
                && receives.iter().all(|it| it["args"]["unfinished"] == true && it["dur"].as_f64() > Some(1e6))
        );
        assert!(profile["causes"][0]["kind"] == "unfinished" && site(&profile, "MPI_Recv")["unfinished"] == 2);
    });
    suite.test("memory_does_not_grow_with_the_run_and_the_limit_is_told", || {
        let peak = |rounds: u32| {
            let job = format!("mpiexec --timeline /dev/null --profile-to p.json -n 3 ./lopsided late-sender {rounds} 0");
            let script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); \
                print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";
            find_all(r"^(\d+)$", &run(format!("FERRULE_UNEXPECTED_BYTES=1m python3 -c '{script}' {job}")).stdout)[0].parse::<u32>().unwrap()
        };
        // The longer run has 38 MB of events.
        assert!(peak(300_000) < peak(10_000) + (12 << 10));
        run("FERRULE_TIMELINE_BYTES=256k mpiexec --timeline t.json --profile-to p.json -n 3 ./lopsided late-sender 20000 0")
            .has("For ranks 1, 2 it ends early, at FERRULE_TIMELINE_BYTES");
        assert!((4096..8192).contains(&calls(&json("t.json"), "MPI_Send").len()) && site(&json("p.json"), "MPI_Send")["count"] == 20000);
    });
    suite.test("spawned_ranks_are_recorded", || {
        compile("launch/spawner");
        run("mpiexec --timeline t.json --profile-to p.json -n 2 ./spawner");
        assert!(read("t.json").contains("rank 1 of spawned job 1 on ") && json("p.json")["ranks"][3]["job"] == 1);
    });
    suite.test("names_stay_text", || {
        run(format!(
            "mpiexec --timeline t.json --profile-to p.html -n 3 ./lopsided solver 1 0 {}",
            shlex::try_quote(MARKUP).unwrap()
        ));
        assert_eq!(calls(&json("t.json"), "MPI_Waitall")[0]["args"]["messages"][0]["communicator"], MARKUP);
        assert!(read("p.html").matches("&lt;img src=x").count() > 2 && !read("p.html").contains("<img"));
    });
    suite.test("a_wrong_file_costs_no_run_and_no_old_file", || {
        exits(2, "mpiexec --profile-to p.txt ./lopsided").has(r#"ends in .html or .json, not "p.txt""#);
        exits(2, "mpiexec --timeline nowhere/t.json ./lopsided").has("cannot write nowhere/t.json: No such file");
        write("old.json", "old");
        exits(2, "mpiexec --timeline old.json --profile-to ./old.json ./lopsided").has("cannot take both");
        exits(127, "mpiexec --timeline old.json --profile-to new.html ./missing").has("old.json is not written");
        assert!(read("old.json") == "old" && !exists("new.html"));
        exits(1, "mpiexec --timeline /dev/full -n 3 ./lopsided halos 1 0").has("cannot write /dev/full: No space left")
    });
    suite
}

/// The page as headless Chromium has it once its script has run. A `probe` runs after that.
fn in_browser(page: &str, probe: &str) -> String {
    write("probed.html", format!("{}<script>{probe}</script>", read(page)));
    let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
    let quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    run(format!(
        "chromium --headless {sandbox} {quiet} --user-data-dir={0}/profile --dump-dom file://{0}/probed.html",
        here()
    ))
    .stdout
}

pub(super) fn browser() -> Suite {
    let mut suite =
        Suite::new("browser", Tier::Conformance).prepare(|| install("chromium")).set_up(|| compile("launch/lopsided"));
    for (ranks, program, title) in [
        (4, "late-sender", "Rank 2 is a late sender"),
        (4, "solver", "Rank 2 is slow"),
        (256, "solver", "Rank 2 is slow"),
    ] {
        suite.test(format!("{program}_on_{ranks}"), move || {
            run(format!(
                "mpiexec --profile-to p.html -n {ranks} ./lopsided {program} 4 1000 {}",
                shlex::try_quote(MARKUP).unwrap()
            ));
            // It points at the cell from rank 2 to rank 1, and compares its shade with that of one on the diagonal.
            let probe = format!(
                "const canvas = document.querySelector('#traffic canvas'), box = canvas.getBoundingClientRect();
                 const at = (row, column) => [64 + (column + 0.4) * 768 / {ranks}, (row + 0.4) * 768 / {ranks}];
                 const [x, y] = at(2, 1).map((it) => it * box.width / canvas.width);
                 canvas.onmousemove({{ offsetX: x, offsetY: y }});
                 const red = (row, column) => canvas.getContext('2d').getImageData(...at(row, column), 1, 1).data[0];
                 document.body.dataset.seen = [red(2, 1) < red(3, 3) - 50, document.images.length,
                     document.documentElement.scrollWidth <= innerWidth, document.querySelector('h3').textContent];"
            );
            let page = in_browser("p.html", &probe);
            assert_eq!(find_all(r#"data-seen="(.*?)""#, &page), [format!("true,0,true,{title}")]);
            assert!(page.contains("<figcaption>rank 2 to rank 1: ") && page.contains("<title>Profile of ./lopsided"));
        });
    }
    suite
}
