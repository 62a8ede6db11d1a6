//! Waiting for the network before a provider over sockets is opened.
//!
//! Such a provider offers only the interfaces that the kernel calls running, which can take a second after a link has
//! come up. Without one it falls back on the loopback interface, where no other host will ever reach it.

use std::time::{Duration, Instant};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use crate::tcp::routable_ip;

const PAUSE: Duration = Duration::from_millis(50);

/// Returns once the interfaces that other hosts might reach have settled and one of them runs, or after `link_timeout`.
pub(super) fn await_network(link_timeout: Duration) {
    let (start, named) = (Instant::now(), std::env::var("FI_TCP_IFACE").ok());
    while start.elapsed() < link_timeout && !is_ready(named.as_deref()) {
        std::thread::sleep(PAUSE);
    }
}

fn is_ready(named: Option<&str>) -> bool {
    let routable = getifaddrs().into_iter().flatten().filter(|it| it.address.and_then(routable_ip).is_some());
    let flags: Vec<_> =
        routable.filter(|it| named.is_none_or(|name| it.interface_name == name)).map(|it| it.flags).collect();
    let runs = |flags: &InterfaceFlags| flags.contains(InterfaceFlags::IFF_RUNNING);
    let is_coming_up = |flags: &InterfaceFlags| {
        flags.contains(InterfaceFlags::IFF_LOWER_UP) && !flags.contains(InterfaceFlags::IFF_DORMANT) && !runs(flags)
    };
    flags.is_empty() || flags.iter().any(runs) && !flags.iter().any(is_coming_up)
}
