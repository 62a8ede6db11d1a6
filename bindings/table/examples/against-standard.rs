//! Checks the table against the MPI Forum's own lists of procedures and constants, and panics at the first difference.
//!
//! Open MPI publishes those in its `docs/`. They are no part of this project, so name the directory that has them:
//! `cargo run -p ferrule-table --example against-standard DIRECTORY`.

use std::collections::BTreeMap;
use std::path::Path;

use ferrule_table::{Abi, Direction, Kind, Parameter, Table};
use serde_json::Value;

fn main() {
    let directory = std::env::args_os().nth(1).expect("the argument names the directory that has the lists");
    let list = |name: &str| -> Value {
        let path = Path::new(&directory).join(format!("mpi-standard-5.0-{name}.json"));
        let text = std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        serde_json::from_slice(&text).expect("the list is JSON")
    };
    let table = Table::read();
    check_procedures(&table, &list("apis"));
    check_constants(&table, &list("abi"));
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

fn check_procedures(table: &Table, list: &Value) {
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

fn check_constants(table: &Table, list: &Value) {
    let ours = table
        .constants
        .iter()
        .filter_map(|it| Some((format!("MPI_{}", it.name), i64::from(it.number(Abi::Standard)?))));
    let theirs =
        list["constants"].as_object().unwrap().values().filter(|it| it["handle_types"]["c"]["type"].is_string());
    let theirs = theirs.map(|it| (it["name"].as_str().unwrap().to_owned(), it["abi_value"].as_i64().unwrap()));
    assert_eq!(ours.collect::<BTreeMap<_, _>>(), theirs.collect());
}
