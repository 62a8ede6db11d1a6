//! Finding the ports to use, and how to address them.

use std::ffi::CStr;
use std::mem::zeroed;
use std::net::Ipv6Addr;

use ferrule_verbs_sys::{ibv_context, ibv_device, ibv_device_attr, ibv_port_attr, ibv_port_state, ibv_transport_type};

use super::library::{Library, Owned};
use super::options::{Options, choose_pkey, roce_traffic_class};
use crate::Error;
use crate::rdma::adapter::PortInfo;

const LINK_LAYER_ETHERNET: u8 = 2;
/// Among a port's flags: even InfiniBand packets need a global route header.
const GRH_REQUIRED: u8 = 1;

/// An active port of an open device.
pub(super) struct Port {
    pub(super) context: Owned<ibv_context>,
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) limits: ibv_device_attr,
    pub(super) attributes: ibv_port_attr,
    pub(super) gid_index: u8,
    pub(super) gid: Ipv6Addr,
    pub(super) pkey_index: u16,
    pkey: u16,
    pub(super) traffic_class: u8,
    /// In whole Gb/s.
    rate: u32,
    /// What the site has asked for.
    pub(super) options: Options<'static>,
}

impl Port {
    /// The ports that can be used, best first. There is at least one.
    pub(super) fn choose(verbs: &Library, options: Options) -> crate::Result<Vec<Self>> {
        let (mut ports, mut faults) = (Vec::new(), Vec::new());
        let mut count = 0;
        // SAFETY: the list has `count` devices, and is freed after their last use. Open ones stay valid.
        unsafe {
            // A kernel without InfiniBand gives no list rather than an empty one.
            let list = (verbs.ibv_get_device_list)(&mut count);
            if !list.is_null() {
                for port in (0..count as usize).flat_map(|index| Self::of_device(verbs, *list.add(index), options)) {
                    port.map(|port| ports.push(port)).unwrap_or_else(|fault| faults.push(fault));
                }
                (verbs.ibv_free_device_list)(list);
            }
        }
        let distance = |port: &Self| options.nearest.iter().position(|name| *name == port.device).unwrap_or(usize::MAX);
        ports.sort_by_cached_key(|port| {
            let place = place_among(options.named, &port.device, Some(port.number));
            let has_no_address = port.is_roce() && port.gid.is_unicast_link_local();
            (place, port.is_roce(), has_no_address, std::cmp::Reverse(port.rate), distance(port))
        });
        Some(ports).filter(|ports| !ports.is_empty()).ok_or_else(|| match options.named {
            _ if !faults.is_empty() => Error::Unusable {
                why: faults.join(", and "),
                remedy: "Check the cable, the subnet manager or the IP address, and `ibv_devinfo`; \
                         or set FERRULE_TRANSPORTS=shm,tcp."
                    .into(),
            },
            Some(name) => Error::Unusable {
                why: format!("there is no InfiniBand or RoCE port called {name}"),
                remedy: "`ibv_devinfo` lists the devices.".into(),
            },
            None => Error::Absent {
                why: "there is no InfiniBand or RoCE device".into(),
                remedy: "If the machine has one, load its driver and install ibverbs-providers.".into(),
            },
        })
    }

    /// Each wanted port of a listed device, or what is wrong with it.
    unsafe fn of_device(verbs: &Library, device: *mut ibv_device, options: Options) -> Vec<Result<Self, String>> {
        // SAFETY: the caller vouches for the device, and the attributes are plain numbers for the calls to fill (rule 2
        // of verbs).
        unsafe {
            let name = CStr::from_ptr((verbs.ibv_get_device_name)(device)).to_string_lossy().into_owned();
            let is_wanted = |number| place_among(options.named, &name, number).is_some();
            // iWARP and EFA have no connections of this kind. libfabric serves them.
            if !is_wanted(None) || (*device).transport_type != ibv_transport_type::IBV_TRANSPORT_IB {
                return Vec::new();
            }
            let open = || {
                let context = Owned::new((verbs.ibv_open_device)(device), verbs.ibv_close_device);
                let context = context.map_err(|error| format!("{name} cannot be opened ({error})"))?;
                let mut limits: ibv_device_attr = zeroed();
                (verbs.ibv_query_device)(context.raw, &mut limits);
                Ok::<_, String>((context, limits))
            };
            let examine = |number| {
                let (context, limits) = open()?;
                let mut port = Self {
                    context,
                    device: name.clone(),
                    number,
                    limits,
                    attributes: zeroed(),
                    gid_index: 0,
                    gid: Ipv6Addr::UNSPECIFIED,
                    pkey_index: 0,
                    pkey: 0,
                    traffic_class: 0,
                    rate: 0,
                    options: Options { named: None, nearest: &[], ..options },
                };
                port.survey(verbs).map_err(|fault| format!("port {number} of {name} {fault}"))?;
                Ok(port)
            };
            match open() {
                Ok((_, limits)) => (1..=limits.phys_port_cnt).filter(|&it| is_wanted(Some(it))).map(examine).collect(),
                Err(fault) => vec![Err(fault)],
            }
        }
    }

    /// Reads the port's state and addresses, which the subnet manager may change at any time.
    pub(super) fn survey(&mut self, verbs: &Library) -> Result<(), String> {
        // SAFETY: the context is open, and the attributes are plain numbers for the call to fill (rules 1 and 2 of
        // verbs).
        unsafe { (verbs.ibv_query_port)(self.context.raw, self.number, &mut self.attributes) };
        if self.attributes.state != ibv_port_state::IBV_PORT_ACTIVE {
            return Err("is down".into());
        }
        (self.gid_index, self.gid) = self.best_gid(verbs).ok_or_else(|| match self.options.gid_index {
            Some(index) => format!("has no GID {index}, which FERRULE_VERBS_GID_INDEX asks for"),
            None => "has no address".into(),
        })?;
        let pkeys = self.pkeys(verbs);
        let index = choose_pkey(&pkeys, self.options.pkey).ok_or_else(|| match self.options.pkey {
            Some(pkey) => format!("is not in partition {pkey:#06x}, which FERRULE_VERBS_PKEY asks for"),
            None => "is in no partition".into(),
        })?;
        (self.pkey_index, self.pkey) = (index as u16, pkeys[index]);
        self.traffic_class = self.options.traffic_class.unwrap_or_else(|| {
            let is_routed = self.gid_type(self.gid_index).trim() == "RoCE v2";
            if is_routed { roce_traffic_class(&self.sysfs(&format!("tc/{}/traffic_class", self.number))) } else { 0 }
        });
        let rate = self.sysfs(&format!("ports/{}/rate", self.number));
        self.rate = rate.split([' ', '.']).next().and_then(|rate| rate.parse().ok()).unwrap_or(0);
        Ok(())
    }

    fn pkeys(&self, verbs: &Library) -> Vec<u16> {
        let query = |index: u16| {
            let mut key = 0;
            // SAFETY: the context is open (rule 1 of verbs).
            unsafe { (verbs.ibv_query_pkey)(self.context.raw, self.number, index.into(), &mut key) };
            u16::from_be(key)
        };
        (0..self.attributes.pkey_tbl_len).map(query).collect()
    }

    /// The table's order depends on when addresses were added, so an entry is chosen by what it is.
    fn best_gid(&self, verbs: &Library) -> Option<(u8, Ipv6Addr)> {
        let entries = if self.is_roce() { self.attributes.gid_tbl_len.min(256) } else { 1 };
        let indices = self.options.gid_index.map_or(0..entries, |index| index.into()..i32::from(index) + 1);
        let gids = indices.filter_map(|index| {
            let mut words = [0u64; 2];
            // SAFETY: the context is open, and a GID is 16 bytes (rule 1 of verbs).
            unsafe { (verbs.ibv_query_gid)(self.context.raw, self.number, index, &mut words) };
            let bytes: [u8; 16] = words.map(u64::to_ne_bytes).as_flattened().try_into().ok()?;
            (words[1] != 0).then_some((index as u8, Ipv6Addr::from(bytes)))
        });
        gids.min_by_key(|&(index, gid)| gid_rank(&self.gid_type(index), gid))
    }

    fn gid_type(&self, index: u8) -> String {
        self.sysfs(&format!("ports/{}/gid_attrs/types/{index}", self.number))
    }

    fn sysfs(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/sys/class/infiniband/{}/{name}", self.device)).unwrap_or_default()
    }

    pub(super) fn info(&self) -> PortInfo {
        let subnet = match self.gid.to_ipv4_mapped() {
            Some(address) if self.is_roce() => u64::from(address.to_bits() >> 8),
            _ => (self.gid.to_bits() >> 64) as u64 ^ u64::from(self.pkey << 1) << 32,
        };
        PortInfo { technology: self.is_roce().into(), subnet, rate: self.rate }
    }

    /// What marks the port's packets, for people.
    pub(super) fn route(&self) -> String {
        let (pkey, level, class) = (self.pkey, self.options.service_level, self.traffic_class);
        format!("pkey {pkey:#06x}, service level {level}, traffic class {class}")
    }

    pub(super) fn is_roce(&self) -> bool {
        self.attributes.link_layer == LINK_LAYER_ETHERNET
    }

    /// Whether a LID alone cannot reach the port with this GID.
    pub(super) fn needs_global_route(&self, to: Ipv6Addr) -> bool {
        let is_wished = self.options.gid_index.or(self.options.traffic_class).is_some();
        is_wished
            || self.is_roce()
            || self.attributes.flags & GRH_REQUIRED != 0
            || self.gid.octets()[..8] != to.octets()[..8]
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}, ", self.device, self.number)?;
        if self.is_roce() {
            write!(f, "RoCE, GID {} ({})", self.gid_index, self.gid.to_canonical())
        } else {
            write!(f, "InfiniBand, LID {}, GID {}", self.attributes.lid, self.gid_index)
        }
    }
}

/// The place of a device, or of one of its ports, in a list such as `mlx5_0,mlx5_1:2`. With no list, all come first.
fn place_among(list: Option<&str>, device: &str, port: Option<u8>) -> Option<usize> {
    list.unwrap_or(device).split(',').position(|item| {
        let (name, number) = item.split_once(':').unwrap_or((item, ""));
        let is_port = |port: u8| number.is_empty() || number.trim() == port.to_string();
        name.trim().eq_ignore_ascii_case(device) && port.is_none_or(is_port)
    })
}

/// Lower is better: RoCE v2 can be routed, and so can an address that is not link-local.
fn gid_rank(kind: &str, gid: Ipv6Addr) -> (bool, bool, bool) {
    let v4 = gid.to_ipv4_mapped();
    (kind.trim() != "RoCE v2", v4.map_or(gid.is_unicast_link_local(), |v4| v4.is_link_local()), v4.is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_names_devices_and_ports_in_order() {
        let place = |device, port| place_among(Some("mlx5_1:2, MLX5_0"), device, port);
        assert_eq!([place("mlx5_0", Some(1)), place("mlx5_1", Some(2)), place("mlx5_1", None)], [1, 0, 0].map(Some));
        assert_eq!([place("mlx5_1", Some(1)), place("mlx5_10", None)], [None; 2]);
    }

    #[test]
    fn gids_are_ranked_by_type_and_address() {
        let best_first = [
            ("RoCE v2\n", "::ffff:192.0.2.1"),
            ("RoCE v2\n", "2001:db8::1"),
            ("RoCE v2\n", "::ffff:169.254.0.1"),
            ("RoCE v2\n", "fe80::1"),
            ("IB/RoCE v1\n", "::ffff:192.0.2.1"),
        ];
        assert!(best_first.map(|(kind, gid)| gid_rank(kind, gid.parse().unwrap())).is_sorted_by(|a, b| a < b));
    }
}
