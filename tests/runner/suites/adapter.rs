//! Jobs on the model of an InfiniBand adapter in `tests/adapter`, whose Python scripts also run other MPIs on it.

use super::prelude::*;
use super::programs::Program;

/// Spares each script the building of the model.
pub(super) fn share_the_model() {
    let built = once("model", |directory| {
        std::fs::create_dir(&**directory).unwrap();
        run(format!("make -sj2 -C {} OUT={directory}", source("adapter/model")));
    });
    export("MODEL_IB_BUILT", built.to_string_lossy());
}

/// Puts each rank of a command's jobs on its own node of the model.
pub(super) fn on_model(command: &str) -> String {
    format!("{} {} {command}", source("adapter/on-model"), prefix())
}

pub(super) fn suite() -> Suite {
    let mut suite = Suite::new("adapter", Tier::Test).set_up(share_the_model);
    suite.test("the_model_enforces_its_limits", || run(source("adapter/selftest").to_string()));
    suite.test("transport_conformance", || {
        let tests = format!("{} --include-ignored --test-threads 1 verbs::", rust_program("conformance"));
        run(on_model(&format!("mpiexec -n 1 {tests}"))).has("test result: ok. [1-9]")
    });
    for program in Program::all() {
        let sizes = program.sizes();
        if sizes == ["1"] || program.needs_one_node() {
            continue;
        }
        suite.test(format!("programs::{}", program.name), move || {
            for wrapper in program.wrappers() {
                program.compile(&prefix(), &wrapper);
                for ranks in sizes.iter().filter(|&ranks| ranks != "1") {
                    run(format!(
                        "FERRULE_TRANSPORTS=shm,verbs {}",
                        on_model(&format!("mpiexec --timeout 60 -n {ranks} ./program"))
                    ));
                }
            }
        });
    }
    suite.test("channels", || {
        compile("channels/across");
        let job = on_model("mpiexec --timeout 60 -n 2 ./across");
        run(format!("FERRULE_CHANNELS=3 FERRULE_STATS=1 {job}")).has("verbs of channel 2: ")
    });
    let tables =
        ["limits", "detours", "transfers", "settings"].map(|name| read(&*source(&format!("adapter/{name}.py"))));
    let scenarios =
        tables.iter().flat_map(|text| find_all(r#""([\w-]+)":"#, text.split_once("\nSCENARIOS").unwrap().1));
    for scenario in scenarios {
        suite.test(format!("scenarios::{scenario}"), move || {
            run(format!("{} {} {scenario}", source("adapter/scenarios"), prefix())).has("^1 passed")
        });
    }
    suite
}
