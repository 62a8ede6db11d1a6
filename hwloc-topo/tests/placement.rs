//! Placement, adapters and paths on machines that are only described.

use ferrule_hwloc_topo::{Level, Machine, Policy};

/// Two packages of four cores, numbered as Linux numbers SMT threads, with two adapters on the first and one on the
/// second.
fn server() -> Machine {
    let mut text = "Machine 0-15\nAdapter 0-3,8-11 a0\nAdapter 0-3,8-11 a1\nAdapter 4-7,12-15 b0\n".to_owned();
    for package in ["0-3,8-11", "4-7,12-15"] {
        text += &format!("Package {package}\nNUMANode {package}\nL3Cache {package}\n");
    }
    text.extend((0..8).map(|core| format!("Core {core},{0}\nPU {core}\nPU {0}\n", core + 8)));
    text.parse().unwrap()
}

fn placed(machine: &Machine, map: &str, bind: &str, ranks: usize) -> Result<String, String> {
    let given = |text| Some(text).filter(|text: &&str| !text.is_empty());
    let cpus = Policy::new(given(map), given(bind))?.place(machine, ranks)?;
    Ok(cpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
}

#[test]
fn by_default_ranks_get_whole_numa_nodes() {
    let default = |ranks| placed(&server(), "", "", ranks).unwrap();
    assert_eq!(default(1), "0-15");
    assert_eq!(default(2), "0-3,8-11 4-7,12-15");
    assert_eq!(default(3), "0-3,8-11 0-15 4-7,12-15");
    assert_eq!(default(20), [["0-3,8-11"; 10], ["4-7,12-15"; 10]].concat().join(" "));
}

#[test]
fn maps_and_bindings() {
    for (map, bind, ranks, cpus) in [
        ("", "core", 3, "0,8 1,9 2,10"),
        ("", "hwthread", 3, "0 8 1"),
        ("", "none", 2, "0-15 0-15"),
        ("", "socket", 3, "0-3,8-11 4-7,12-15 0-3,8-11"),
        ("", "core:3", 3, "0-2,8-10 3-5,11-13 0-2,8-10"),
        ("Package", "core", 4, "0,8 4,12 1,9 5,13"),
        ("core", "numa", 2, "0-3,8-11 0-3,8-11"),
        ("numa:PE=2", "", 3, "0-1,8-9 4-5,12-13 2-3,10-11"),
        ("ppr:2:package", "core", 4, "0,8 1,9 4,12 5,13"),
        ("ppr:2:core", "hwthread", 4, "0 8 1 9"),
        ("PE-LIST=1,4-5", "", 2, "1,9 4-5,12-13"),
        (":pe-list=5,1:ordered", "", 3, "5,13 1,9 5,13"),
        ("slot:pe-list=2-3:hwtcpus", "hwthread", 2, "1 9"),
        (":pe-list=6,2", "cpu-list:ordered", 2, "6,14 2,10"),
        ("", "user:9,0+1,4-6", 4, "9 0-1 4-6 9"),
        ("", "rr", 3, "0 1 2"),
    ] {
        assert_eq!(placed(&server(), map, bind, ranks).unwrap(), cpus, "--map-by {map} --bind-to {bind}");
    }
}

#[test]
fn ranks_are_numbered_anew_once_they_are_mapped() {
    for (map, rank_by, cpus, in_a_row) in [
        ("package", "slot", "0,8 4,12 1,9 5,13", usize::MAX),
        ("package", "node", "0,8 4,12 1,9 5,13", 1),
        ("package", "core", "0,8 1,9 4,12 5,13", usize::MAX),
        ("ppr:2:package", "Socket", "0,8 4,12 1,9 5,13", usize::MAX),
        ("ppr:2:package", "span", "0,8 4,12 1,9 5,13", 2),
    ] {
        let policy = Policy::new(Some(map), Some("core")).unwrap().ranked_by(Some(rank_by)).unwrap();
        let placed: Vec<_> = policy.place(&server(), 4).unwrap().iter().map(ToString::to_string).collect();
        assert_eq!((&*placed.join(" "), policy.ranks_in_a_row(|| Ok(server()))), (cpus, Ok(Some(in_a_row))));
    }
}

#[test]
fn a_list_counts_cores_in_the_machine_or_in_packages() {
    let cpus = |list: &str| Policy::default().cpus_of(&server(), &list.parse()?).map(|cpus| cpus.to_string());
    for (list, expected) in [("5", "5,13"), ("1:0,2", "4,6,12,14"), ("0:*;7", "0-3,7-11,15"), ("*:3", "3,7,11,15")] {
        assert_eq!(cpus(list).unwrap(), expected, "{list}");
    }
    for (list, cause) in [("1:4", "that package has no Core 4"), ("2:0", "no Package 2"), ("3-1", "not a list")] {
        assert!(cpus(list).unwrap_err().contains(cause), "{list}");
    }
}

#[test]
fn nothing_leaves_an_inherited_mask() {
    let part = server().restricted(&"2-4".parse().unwrap());
    assert_eq!(placed(&part, "", "", 3).unwrap(), "2-3 2-3 4");
    assert_eq!(placed(&part, "package", "core", 4).unwrap(), "2 4 3 2");
    assert_eq!(placed(&part, "", "none", 1).unwrap(), "2-4");
}

#[test]
fn performance_cores_are_taken_first() {
    let mut hybrid = server();
    hybrid.slow = "0-5,8-13".parse().unwrap();
    assert_eq!(placed(&hybrid, "", "core", 3).unwrap(), "6,14 7,15 0,8");
}

#[test]
fn what_cannot_be_done_is_named() {
    for (map, bind, cause) in [
        ("l2cache", "", "no L2Cache"),
        ("package:pe=5", "", "no Package here has that many"),
        ("ppr:1:package", "", "allows 2 ranks"),
        ("", "cores", "--bind-to cores: \"cores\" is not one of"),
        ("core:spin", "", "\"spin\" is not PE=N"),
        ("pe-list=8", "", "no Core 8: the job may use 8"),
        ("", "user:0,16", "CPUs 16, and the job may use only 0-15"),
        ("", "user:", "give each rank's CPUs"),
        ("core:ordered", "", "needs a list"),
    ] {
        let error = placed(&server(), map, bind, 3).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn ranks_share_their_nearest_adapters() {
    let machine = server();
    let nearest = |cpus: &str, index| machine.nearest_adapters(&cpus.parse().unwrap(), index);
    assert_eq!(nearest("0", 0), ["a0", "a1", "b0"]);
    assert_eq!(nearest("1", 1), ["a1", "a0", "b0"]);
    assert_eq!(nearest("4-7", 2)[0], "b0");
}

#[test]
fn a_path_is_the_smallest_thing_shared() {
    let path = |a: &str, b: &str| server().path(&a.parse().unwrap(), &b.parse().unwrap());
    assert_eq!([path("0", "8"), path("0", "1"), path("0", "4")], [Level::Core, Level::L3, Level::Machine]);
}

#[test]
fn a_machine_survives_as_text() {
    assert_eq!(server().to_string().parse(), Ok(server()));
}

#[cfg(feature = "hwloc")]
#[test]
fn sysfs_and_hwloc_agree_on_this_machine() {
    let cores = |machine: Machine| machine.usable().at(Level::Core).cloned().collect::<std::collections::BTreeSet<_>>();
    assert_eq!(cores(Machine::from_sysfs(false).unwrap()), cores(Machine::discover(false).unwrap()));
}

#[test]
fn a_rank_shares_only_the_hardware_that_it_stays_within() {
    let sharers = |cpus: &str, ranks| server().sharers(&cpus.parse().unwrap(), ranks);
    assert_eq!([sharers("0-3,8-11", 6), sharers("0-3,8-11", 40)], [[3; 3], [20; 3]]);
    assert_eq!([sharers("0,8", 6), sharers("0", 6), sharers("0", 12)], [[4; 3], [6; 3], [8; 3]]);
    assert!(sharers("0-15", 16).is_empty());
}
