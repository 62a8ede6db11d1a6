//! Finding a port to use, and how to address it.

use std::ffi::CStr;
use std::mem::zeroed;
use std::net::Ipv6Addr;

use rdma_sys::{ibv_context, ibv_device, ibv_device_attr, ibv_port_attr, ibv_port_state, ibv_transport_type};

use super::library::{Library, Owned};
use crate::Error;

const LINK_LAYER_ETHERNET: u8 = 2;
/// Among a port's flags: even InfiniBand packets need a global route header.
const GRH_REQUIRED: u8 = 1;

/// Which port to open.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice<'a> {
    /// Only this one will do: a device such as `mlx5_0`, or a port such as `mlx5_0:1`.
    pub named: Option<&'a str>,
    /// Devices, nearest first. It decides among the fastest ports.
    pub nearest: &'a [String],
}

/// An active port of an open device.
pub(super) struct Port {
    pub(super) context: Owned<ibv_context>,
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) limits: ibv_device_attr,
    pub(super) attributes: ibv_port_attr,
    pub(super) gid_index: u8,
    pub(super) gid: Ipv6Addr,
}

impl Port {
    pub(super) fn choose(verbs: &Library, choice: Choice) -> crate::Result<Self> {
        let (mut ports, mut faults) = (Vec::new(), Vec::new());
        let mut count = 0;
        // SAFETY: the list has `count` devices, and is freed after their last use. Open ones stay valid.
        unsafe {
            // A kernel without InfiniBand gives no list rather than an empty one.
            let list = (verbs.ibv_get_device_list)(&mut count);
            if !list.is_null() {
                for port in (0..count as usize).flat_map(|index| Self::of_device(verbs, *list.add(index), choice.named))
                {
                    port.map(|port| ports.push(port)).unwrap_or_else(|fault| faults.push(fault));
                }
                (verbs.ibv_free_device_list)(list);
            }
        }
        let distance = |port: &Self| choice.nearest.iter().position(|name| *name == port.device).unwrap_or(usize::MAX);
        let best = ports.into_iter().min_by_key(|port| {
            let has_no_address = port.is_roce() && port.gid.is_unicast_link_local();
            (port.is_roce(), has_no_address, std::cmp::Reverse(port.rate()), distance(port))
        });
        best.ok_or_else(|| match choice.named {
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
    unsafe fn of_device(verbs: &Library, device: *mut ibv_device, named: Option<&str>) -> Vec<Result<Self, String>> {
        // SAFETY: the caller vouches for the device, and the attributes are plain numbers for the calls to fill.
        unsafe {
            let name = CStr::from_ptr((verbs.ibv_get_device_name)(device)).to_string_lossy().into_owned();
            let (wanted, wanted_port) =
                named.map_or((&*name, ""), |named| named.split_once(':').unwrap_or((named, "")));
            // iWARP and EFA have no connections of this kind. libfabric serves them.
            if !wanted.eq_ignore_ascii_case(&name) || (*device).transport_type != ibv_transport_type::IBV_TRANSPORT_IB {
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
                let mut attributes: ibv_port_attr = zeroed();
                (verbs.ibv_query_port)(context.raw, number, &mut attributes);
                if attributes.state != ibv_port_state::IBV_PORT_ACTIVE {
                    return Err(format!("port {number} of {name} is down"));
                }
                let (device, gid) = (name.clone(), Ipv6Addr::UNSPECIFIED);
                let mut port = Self { context, device, number, limits, attributes, gid_index: 0, gid };
                (port.gid_index, port.gid) =
                    port.best_gid(verbs).ok_or(format!("port {number} of {name} has no address"))?;
                Ok(port)
            };
            match open() {
                Ok((_, limits)) => {
                    let is_wanted = |number: &u8| wanted_port.is_empty() || wanted_port == number.to_string();
                    (1..=limits.phys_port_cnt).filter(is_wanted).map(examine).collect()
                }
                Err(fault) => vec![Err(fault)],
            }
        }
    }

    /// The table's order depends on when addresses were added, so an entry is chosen by what it is.
    fn best_gid(&self, verbs: &Library) -> Option<(u8, Ipv6Addr)> {
        let entries = if self.is_roce() { self.attributes.gid_tbl_len.min(256) } else { 1 };
        let gids = (0..entries).filter_map(|index| {
            let mut words = [0u64; 2];
            // SAFETY: the context is open, and a GID is 16 bytes.
            unsafe { (verbs.ibv_query_gid)(self.context.raw, self.number, index, &mut words) };
            let bytes: [u8; 16] = words.map(u64::to_ne_bytes).as_flattened().try_into().ok()?;
            (words[1] != 0).then_some((index as u8, Ipv6Addr::from(bytes)))
        });
        gids.min_by_key(|&(index, gid)| gid_rank(&self.attribute(&format!("gid_attrs/types/{index}")), gid))
    }

    fn attribute(&self, name: &str) -> String {
        let path = format!("/sys/class/infiniband/{}/ports/{}/{name}", self.device, self.number);
        std::fs::read_to_string(path).unwrap_or_default()
    }

    /// In whole Gb/s.
    fn rate(&self) -> u32 {
        self.attribute("rate").split([' ', '.']).next().and_then(|rate| rate.parse().ok()).unwrap_or(0)
    }

    pub(super) fn is_roce(&self) -> bool {
        self.attributes.link_layer == LINK_LAYER_ETHERNET
    }

    /// Whether a LID alone cannot reach the port with this GID.
    pub(super) fn needs_global_route(&self, to: Ipv6Addr) -> bool {
        self.is_roce() || self.attributes.flags & GRH_REQUIRED != 0 || self.gid.octets()[..8] != to.octets()[..8]
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}, ", self.device, self.number)?;
        if self.is_roce() {
            write!(f, "RoCE, GID {} ({})", self.gid_index, self.gid.to_canonical())
        } else {
            write!(f, "InfiniBand, LID {}", self.attributes.lid)
        }
    }
}

/// Lower is better: RoCE v2 can be routed, and so can an address that is not link-local.
fn gid_rank(kind: &str, gid: Ipv6Addr) -> (bool, bool, bool) {
    let v4 = gid.to_ipv4_mapped();
    (kind.trim() != "RoCE v2", v4.map_or(gid.is_unicast_link_local(), |v4| v4.is_link_local()), v4.is_none())
}

#[cfg(test)]
mod tests {
    use super::gid_rank;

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
