//! Any text, as a hostfile, a host list, a rank file, a scheduler's allocation and a complaint of srun.
#![no_main]

#[path = "../../launcher/src/hosts/mod.rs"]
#[allow(unused, reason = "the launcher uses the rest")]
mod hosts;

use hosts::scheduler::{lsf_hosts, sge_hosts};

type Result<T> = std::result::Result<T, String>;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for list in [hosts::file::parse_file, hosts::parse_list, lsf_hosts, sge_hosts].map(|parse| parse(text)).into_iter().flatten() {
        // A name goes to ssh, which must see one word that is no option.
        assert!(list.iter().all(|host| !host.name.starts_with('-') && !host.name.contains(char::is_whitespace)));
        let room: u64 = list.iter().map(|host| u64::from(host.max_slots.unwrap_or(u32::MAX))).sum();
        let mut slots = hosts::Slots::new(list, None, text.len() % 2 == 0);
        assert!((0..20).all(|rank| slots.take().is_ok() == (rank < room)));
    }
    if let Ok(file) = hosts::RankFile::parse("f".into(), text) {
        let machine = "Package 0-1\nCore 0\nCore 1\nPU 0\nPU 1".parse().unwrap();
        let cores = file.place(file.size() - 1).unwrap().cores.parse().unwrap();
        let cpus = ferrule_hwloc_topo::Policy::default().cpus_of(&machine, &cores);
        assert!(cpus.is_err() || cpus.is_ok_and(|cpus| cpus.is_subset(&machine.cpus()) && !cpus.is_empty()));
    }
    hosts::slurm::failed_nodes(text);
    if let Some((nodes, counts)) = text.split_once(' ') {
        hosts::slurm::hosts(nodes, counts);
    }
});
