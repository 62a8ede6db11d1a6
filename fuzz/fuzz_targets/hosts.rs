//! Any text, as a hostfile, a host list, a Slurm allocation and a complaint of srun.
#![no_main]

#[path = "../../launcher/src/hosts/mod.rs"]
#[allow(unused, reason = "the launcher uses the rest")]
mod hosts;

type Result<T> = std::result::Result<T, String>;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for list in [hosts::file::parse_file(text), hosts::parse_list(text)].into_iter().flatten() {
        // A name goes to ssh, which must see one word that is no option.
        assert!(list.iter().all(|host| !host.name.starts_with('-') && !host.name.contains(char::is_whitespace)));
        let room: u64 = list.iter().map(|host| u64::from(host.max_slots.unwrap_or(u32::MAX))).sum();
        let mut slots = hosts::Slots::new(list, None, text.len() % 2 == 0);
        assert!((0..20).all(|rank| slots.take().is_ok() == (rank < room)));
    }
    hosts::slurm::failed_nodes(text);
    if let Some((nodes, counts)) = text.split_once(' ') {
        hosts::slurm::hosts(nodes, counts);
    }
});
