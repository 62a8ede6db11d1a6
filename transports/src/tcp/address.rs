//! A listener's address, and the order in which to try its host's interfaces.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use super::Interfaces;
use crate::{Error, Result};

/// More interfaces than this would only lengthen the address table of a large job.
const MAX_INTERFACES: usize = 16;

/// Random bytes that only the holders of an address know.
pub(super) type Secret = [u8; 16];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    /// What the listener says first, so that no stranger on the same port is ever told the password.
    pub(super) banner: Secret,
    pub(super) password: Secret,
    pub(super) port: u16,
    /// A port that refuses every call, and so shows that the host is there.
    pub(super) closed_port: u16,
    /// Fastest first. None means that it listens on the loopback interface alone.
    pub(super) ips: Vec<IpAddr>,
}

impl Address {
    /// The longest encoding of this process's own address.
    pub(super) const MAX_LEN: usize =
        2 * size_of::<Secret>() + 2 * size_of::<u16>() + MAX_INTERFACES * size_of::<u128>();

    pub(super) fn encode(&self) -> Vec<u8> {
        let ports = [self.port, self.closed_port].map(u16::to_le_bytes);
        let mut bytes = [&self.banner[..], &self.password, ports.as_flattened()].concat();
        bytes.extend(self.ips.iter().flat_map(|&ip| bits(ip).to_be_bytes()));
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (&banner, bytes) = bytes.split_first_chunk()?;
        let (&password, bytes) = bytes.split_first_chunk()?;
        let (&port, bytes) = bytes.split_first_chunk()?;
        let (&closed_port, bytes) = bytes.split_first_chunk()?;
        let (ips, []) = bytes.as_chunks::<16>() else { return None };
        let ips = ips.iter().map(|&ip| Ipv6Addr::from(ip).to_canonical()).collect();
        let [port, closed_port] = [port, closed_port].map(u16::from_le_bytes);
        Some(Self { banner, password, port, closed_port, ips })
    }

    /// Where to try, likeliest first. `proven` is where another peer last answered.
    pub(super) fn candidates(&self, ours: &[Interface], proven: Option<IpAddr>) -> Vec<SocketAddr> {
        let is_ours = |ip: &IpAddr| ours.iter().any(|interface| interface.ip == *ip);
        let mut ips = self.ips.clone();
        ips.sort_by_key(|ip| {
            let network = ours.iter().find(|interface| interface.reaches(*ip));
            let is_proven = network.zip(proven).is_some_and(|(network, proven)| network.reaches(proven));
            (is_ours(ip), !is_proven, network.is_none())
        });
        if ips.iter().all(is_ours) {
            ips.insert(0, Ipv4Addr::LOCALHOST.into());
        }
        ips.into_iter().map(|ip| SocketAddr::new(ip, self.port)).collect()
    }
}

/// One address of this host.
#[derive(Clone, Copy, Debug)]
pub(super) struct Interface {
    pub(super) ip: IpAddr,
    /// How many low bits of an address vary within its network.
    host_bits: u32,
}

impl Interface {
    /// The `chosen` addresses that other hosts might reach, fastest first. Those whose links are out come last, and may
    /// recover.
    pub(super) fn all(chosen: &Interfaces) -> Result<Vec<Self>> {
        let (mut found, mut left_out, mut is_any_chosen) = (Vec::new(), Vec::new(), false);
        for entry in getifaddrs().map_err(Error::system("list the network interfaces"))? {
            let (Some(ip), Some(mask)) = (entry.address.and_then(ip_of), entry.netmask.and_then(ip_of)) else {
                continue;
            };
            if !chosen.include(&entry.interface_name, ip) {
                left_out.push(format!("{} ({ip})", entry.interface_name));
                continue;
            }
            is_any_chosen = true;
            if entry.address.and_then(routable_ip).is_none() {
                continue;
            }
            let device = format!("/sys/class/net/{}", entry.interface_name);
            // At equal speeds hardware comes first, because a bridge or a tunnel may only claim to be fast.
            let is_hardware = std::path::Path::new(&device).join("device").exists();
            let speed =
                std::fs::read_to_string(device + "/speed").ok().and_then(|text| text.trim().parse::<i64>().ok());
            let has_carrier = entry.flags.contains(InterfaceFlags::IFF_RUNNING);
            let interface = Self { ip, host_bits: bits(mask).trailing_zeros() };
            found.push((Reverse((has_carrier, speed.unwrap_or(0).max(0), is_hardware, ip.is_ipv4())), interface));
        }
        if !is_any_chosen && !left_out.is_empty() {
            return Err(Error::Unusable {
                why: format!("no interface of this host is among {chosen}"),
                remedy: format!("Choose from {} with FERRULE_TCP_INTERFACES or -iface.", left_out.join(", ")),
            });
        }
        found.sort_by_key(|(rank, _)| *rank);
        Ok(found.into_iter().take(MAX_INTERFACES).map(|(_, interface)| interface).collect())
    }

    fn reaches(&self, ip: IpAddr) -> bool {
        (bits(self.ip) ^ bits(ip)).checked_shr(self.host_bits).unwrap_or(0) == 0
    }
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
    v4.or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

/// The `chosen` addresses of this host that other hosts might reach, fastest first.
///
/// # Errors
/// If it has no such interface.
pub fn own_addresses(chosen: &Interfaces) -> Result<Vec<IpAddr>> {
    Ok(Interface::all(chosen)?.into_iter().map(|interface| interface.ip).collect())
}

/// An interface's address, if another host could dial it. A link-local IPv6 address means nothing without that host's
/// name for the interface.
pub(crate) fn routable_ip(address: SockaddrStorage) -> Option<IpAddr> {
    ip_of(address).filter(|ip| !ip.is_loopback() && !matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local()))
}

pub(super) fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// A TCP address cut to at most `room` bytes, by leaving out its least promising interfaces.
pub(super) fn shorten(address: &[u8], room: usize) -> &[u8] {
    let excess = address.len().saturating_sub(room).next_multiple_of(size_of::<u128>());
    &address[..address.len().saturating_sub(excess)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(theirs: &[&str], proven: Option<&str>) -> Vec<String> {
        let ours =
            ["172.17.0.1", "192.0.2.1", "198.51.100.1"].map(|ip| Interface { ip: ip.parse().unwrap(), host_bits: 8 });
        let ips = theirs.iter().map(|ip| ip.parse().unwrap()).collect();
        let address = Address { banner: [1; 16], password: [2; 16], port: 9, closed_port: 10, ips };
        assert_eq!(Address::decode(&address.encode()).as_ref(), Some(&address));
        address.candidates(&ours, proven.map(|ip| ip.parse().unwrap())).iter().map(|at| at.ip().to_string()).collect()
    }

    #[test]
    fn shared_networks_come_first_and_our_own_addresses_last() {
        let theirs = ["172.17.0.1", "2001:db8::2", "192.0.2.2", "198.51.100.2"];
        assert_eq!(order(&theirs, None), ["192.0.2.2", "198.51.100.2", "2001:db8::2", "172.17.0.1"]);
        assert_eq!(order(&theirs, Some("198.51.100.7"))[0], "198.51.100.2");
    }

    #[test]
    fn the_same_host_is_tried_on_loopback() {
        assert_eq!(order(&["192.0.2.1", "172.17.0.1"], None)[0], "127.0.0.1");
        assert_eq!(order(&[], None), ["127.0.0.1"]);
    }
}
