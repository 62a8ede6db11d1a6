//! The hosts of a job, and which ranks go to each.

pub(crate) mod file;
mod rank_file;
pub(crate) mod scheduler;
mod slots;
pub(crate) mod slurm;

use std::net::IpAddr;

pub(crate) use file::{parse_list, read_file, read_text};
pub(crate) use rank_file::{HostName, RankFile};
pub(crate) use scheduler::Scheduler;
pub(crate) use slots::Slots;

/// The most ranks in a job.
pub(crate) const MAX_RANKS: u32 = 1 << 20;

/// The most ranks of a job on one host.
pub(crate) const MAX_RANKS_PER_HOST: usize = 4096;

/// One entry of a list of hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// As ssh takes it, perhaps with `user@`.
    pub(crate) name: String,
    /// How many ranks it takes before the next host has its turn.
    pub(crate) slots: u32,
    /// How many it may have at all.
    pub(crate) max_slots: Option<u32>,
}

/// The name of this machine.
pub(crate) fn own_name() -> String {
    nix::unistd::gethostname().map_or("localhost".into(), |name| name.to_string_lossy().into_owned())
}

/// Whether `name` means this machine. No name is resolved, as that may hang or fail where there is no network.
pub(crate) fn is_local(name: &str) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        let mut own = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
        return own.any(|own| match address {
            IpAddr::V4(address) => own.as_sockaddr_in().is_some_and(|own| own.ip() == address),
            IpAddr::V6(address) => own.as_sockaddr_in6().is_some_and(|own| own.ip() == address),
        });
    }
    let abbreviates = |short: &str, full: &str| full.split('.').next().is_some_and(|s| s.eq_ignore_ascii_case(short));
    let own = own_name();
    name.eq_ignore_ascii_case(&own)
        || abbreviates("localhost", name)
        || abbreviates(name, &own)
        || abbreviates(&own, name)
}
