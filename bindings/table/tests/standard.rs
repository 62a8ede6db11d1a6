//! The table against the MPI Forum's own lists of procedures and constants.
//!
//! Open MPI publishes those in its `docs/`. They are no part of this project, so the tests run only when asked for:
//! `MPI_STANDARD_JSON=DIRECTORY cargo test -p ferrule-table -- --ignored`.

use std::collections::BTreeMap;
use std::path::Path;

use ferrule_table::{Abi, Direction, Kind, Parameter, Table};
use serde_json::Value;

fn list(name: &str) -> Value {
    let directory = std::env::var_os("MPI_STANDARD_JSON").expect("MPI_STANDARD_JSON names a directory");
    let text = std::fs::read_to_string(Path::new(&directory).join(format!("mpi-standard-5.0-{name}.json"))).unwrap();
    serde_json::from_str(&text).unwrap()
}

fn check_parameter(call: &str, ours: &Parameter, theirs: &Value) {
    let (kind, place) = (theirs["kind"].as_str().unwrap(), format!("{call}: {}", ours.name));
    assert_eq!(ours.large_only, theirs["large_only"], "{place}");
    let grows = matches!(ours.kind, Kind::Count | Kind::Disp | Kind::Span | Kind::Callback(_, true));
    assert_eq!(grows, kind.starts_with("POLY"), "{place}");
    if kind.starts_with("LOGICAL") && kind != "LOGICAL_VOID" {
        assert_eq!(ours.kind, Kind::Bool, "{place}");
    }
    // The Forum's directions for bare pointers say what is meant of the memory behind them.
    let is_pointer = matches!(ours.kind, Kind::Value | Kind::Value1 | Kind::Pointer | Kind::Buffer | Kind::Argv);
    if !is_pointer && ours.name != "argc" {
        let direction = match ours.direction {
            Direction::In | Direction::Borrowed => "in",
            Direction::Out => "out",
            Direction::InOut => "inout",
        };
        assert_eq!(direction, theirs["param_direction"], "{place}");
    }
}

#[test]
#[ignore = "needs MPI_STANDARD_JSON"]
fn the_procedures_are_the_standards() {
    let (table, list) = (Table::read(), list("apis"));
    let ours = table.procedures.iter().chain(&table.callbacks).filter(|procedure| procedure.is_standard());
    let ours: BTreeMap<_, _> = ours.map(|procedure| (procedure.name.as_str(), procedure)).collect();
    let is_in_c =
        |it: &&Value| it["attributes"]["c_expressible"] == true && it["attributes"]["predefined_function"].is_null();
    let theirs = list.as_object().unwrap().values().filter(is_in_c);
    let theirs: BTreeMap<_, _> = theirs.map(|procedure| (procedure["name"].as_str().unwrap(), procedure)).collect();
    assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>());

    for ((name, ours), theirs) in ours.into_iter().zip(theirs.into_values()) {
        assert_eq!(ours.is_in_fortran(), theirs["attributes"]["f90_expressible"], "{name}");
        assert_eq!(ours.is_in_f08(), theirs["attributes"]["f08_expressible"], "{name}");
        let parameters = theirs["parameters"].as_array().unwrap().iter();
        let parameters: Vec<_> =
            parameters.filter(|it| !["ierror", "ierr", "varargs"].map(Value::from).contains(&it["name"])).collect();
        let names: Vec<_> = parameters.iter().map(|parameter| parameter["name"].as_str().unwrap()).collect();
        assert_eq!(ours.parameters.iter().map(|parameter| parameter.name).collect::<Vec<_>>(), names, "{name}");
        ours.parameters.iter().zip(parameters).for_each(|(ours, theirs)| check_parameter(name, ours, theirs));
    }
}

#[test]
#[ignore = "needs MPI_STANDARD_JSON"]
fn the_constants_are_the_standard_abis() {
    let (table, list) = (Table::read(), list("abi"));
    let ours = table
        .constants
        .iter()
        .filter_map(|it| Some((format!("MPI_{}", it.name), i64::from(it.number(Abi::Standard)?))));
    let theirs =
        list["constants"].as_object().unwrap().values().filter(|it| it["handle_types"]["c"]["type"].is_string());
    let theirs = theirs.map(|it| (it["name"].as_str().unwrap().to_owned(), it["abi_value"].as_i64().unwrap()));
    assert_eq!(ours.collect::<BTreeMap<_, _>>(), theirs.collect());
}
