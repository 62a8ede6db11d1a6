//! Finding the providers that can serve, and choosing among their domains.
//!
//! # Rules
//!
//! 1. A description that the library has made has all its parts, and each of its names is null or a string.
//! 2. A list of descriptions has one owner, and is live until that is dropped.

use std::ffi::CStr;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::Once;

use ferrule_libfabric_sys::*;

use super::environment::set_defaults;
use super::library::Library;
use crate::rdma::MAX_RAILS;
use crate::tcp::Scope;

/// Providers that run over the kernel's sockets, and so cannot beat the TCP transport.
const SOFTWARE: [&str; 4] = ["tcp", "net", "udp", "sockets"];

/// Which providers to consider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Providers {
    /// Those for fabrics that the verbs transport cannot use.
    BeyondVerbs,
    /// Those for any fabric hardware.
    Hardware,
    /// Those over sockets too.
    All,
}

impl Providers {
    /// Whether the machine may have one. Loading the library only to find none can take a third of a second.
    pub(super) fn are_plausible(self) -> bool {
        let devices = |class| Path::new("/sys/class").join(class).read_dir().into_iter().flatten().flatten();
        // Type 1 is a channel adapter: InfiniBand or RoCE.
        let suits_verbs =
            |device: &Path| std::fs::read(device.join("node_type")).is_ok_and(|kind| kind.starts_with(b"1:"));
        self == Self::All
            || devices("cxi").next().is_some()
            || devices("infiniband").any(|device| self == Self::Hardware || !suits_verbs(&device.path()))
    }
}

/// A list of descriptions that the library allocated.
pub(super) struct Infos {
    first: *mut fi_info,
    library: &'static Library,
}

impl Infos {
    /// The descriptions that fit the hints, once `complete` has added to what every query says.
    fn query(library: &'static Library, complete: impl FnOnce(&mut fi_info)) -> Self {
        // SAFETY: duplicating nothing gives a zeroed description with all its parts (rule 1).
        unsafe {
            let (hints, mut found) =
                (Self { first: (library.fi_dupinfo)(null()), library }, Self { first: null_mut(), library });
            let Some(wish) = hints.first.as_mut() else { return found };
            (wish.caps, wish.mode) = ((FI_MSG | FI_RMA).into(), FI_CONTEXT | FI_CONTEXT2);
            (*wish.domain_attr).mr_mode =
                (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT) as i32;
            complete(wish);
            (library.fi_getinfo)(library.api_version(), null(), null(), 0, wish, &mut found.first);
            found
        }
    }

    /// Reliable endpoints with ordered messages and RMA, in the library's order of preference. Each names a type of
    /// address vector.
    pub(super) fn find(library: &'static Library) -> Self {
        static SHARED_QUEUES: Once = Once::new();
        SHARED_QUEUES.call_once(|| {
            // Without a shared receive queue, RxM's memory grows with each peer, and 1.17 can crash as it closes a
            // connection. Asking for one hides the devices that have none, such as irdma's.
            if Self::connected(library, c"verbs").all_share_receive_queues() {
                set_defaults(&[("FI_OFI_RXM_USE_SRX", "1")]);
            }
        });
        // SAFETY: the hints have all their parts (rule 1).
        let found = Self::query(library, |wish| unsafe {
            wish.caps |= FI_REMOTE_COMM;
            (*wish.ep_attr).type_ = FI_EP_RDM;
            (*wish.tx_attr).msg_order = FI_ORDER_SAS.into();
            (*wish.rx_attr).msg_order = FI_ORDER_SAS.into();
            let domain = &mut *wish.domain_attr;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
        });
        for info in found.iter() {
            // SAFETY: each description has its own domain part, to which nothing else refers yet (rules 1 and 2).
            unsafe { (*info.domain_attr).av_type = av_type(&names(info).0, (*info.domain_attr).av_type) };
        }
        found
    }

    /// A provider's connected endpoints, which are what RxM builds on.
    fn connected(library: &'static Library, provider: &CStr) -> Self {
        // SAFETY: the hints have all their parts, and the library frees the name with them (rule 1).
        Self::query(library, |wish| unsafe {
            wish.mode |= FI_RX_CQ_DATA;
            (*wish.ep_attr).type_ = FI_EP_MSG;
            (*wish.fabric_attr).prov_name = libc::strdup(provider.as_ptr());
        })
    }

    fn all_share_receive_queues(&self) -> bool {
        // SAFETY: a description from the library has all its parts (rule 1).
        self.iter().all(|info| unsafe { (*info.domain_attr).max_ep_srx_ctx } > 0)
    }

    fn iter(&self) -> impl Iterator<Item = &fi_info> {
        // SAFETY: the list is live for as long as `self` (rule 2).
        std::iter::successors(unsafe { self.first.as_ref() }, |info| unsafe { info.next.as_ref() })
    }

    /// For each provider, the domains to open together. Both are given best first.
    ///
    /// Fabric hardware gives up to four, each on its own device, and a provider over sockets gives one. `nearest` lists
    /// devices. Those that are equally near take turns by `rank`.
    pub(super) fn rails(
        &self,
        providers: Providers,
        scope: Scope,
        nearest: &[String],
        rank: u32,
    ) -> Vec<Vec<&fi_info>> {
        let cpu = nix::sched::sched_getcpu().unwrap_or(0);
        let distance = |device: &str| distance(device, nearest, Path::new("/sys"), cpu);
        choose(self.iter().map(|info| (names(info), info)), providers, scope, distance, rank as usize)
    }
}

impl Drop for Infos {
    fn drop(&mut self) {
        // SAFETY: the library made the list, and takes null too (rule 2).
        unsafe { (self.library.fi_freeinfo)(self.first) }
    }
}

/// The provider and the domain.
pub(super) fn names(info: &fi_info) -> (String, String) {
    // SAFETY: a description from the library has both parts, and each name is null or a string (rule 1).
    let [provider, domain] = unsafe {
        [(*info.fabric_attr).prov_name, (*info.domain_attr).name]
            .map(|name| if name.is_null() { String::new() } else { CStr::from_ptr(name).to_string_lossy().into() })
    };
    (provider, domain)
}

/// What to do when an endpoint of this provider does not open.
pub(super) fn remedy(provider: &str) -> &'static str {
    match provider {
        "cxi" => {
            "Slingshot needs a VNI, which the job's launcher grants, and all ranks must have the same one. Start them \
             in one step with `srun`, and add `--network=single_node_vni` if the step has only one node."
        }
        _ => "Check `ulimit -l`, set FI_LOG_LEVEL=warn to see more, or choose another with FI_PROVIDER.",
    }
}

/// The type of address vector to open. Some releases of OPX offer an unspecified one and then refuse it.
fn av_type(provider: &str, offered: fi_av_type) -> fi_av_type {
    match offered {
        // OPX can be built without tables, and libfabric 2 deprecates maps for the rest.
        FI_AV_UNSPEC if provider == "opx" => FI_AV_MAP,
        FI_AV_UNSPEC => FI_AV_TABLE,
        _ => offered,
    }
}

pub(super) fn is_software(provider: &str) -> bool {
    provider.split(';').any(|layer| SOFTWARE.contains(&layer))
}

/// The device of a domain, whose name may add the kind of endpoint.
fn device(domain: &str) -> &str {
    ["-rdm", "-dgrm", "-dgram", "-xrc"].iter().find_map(|kind| domain.strip_suffix(kind)).unwrap_or(domain)
}

/// A number that orders devices from near to far, for a rank on `cpu`.
///
/// `nearest` covers only the InfiniBand class, so a Slingshot NIC is judged by whether it is on the rank's NUMA node.
fn distance(device: &str, nearest: &[String], sysfs: &Path, cpu: usize) -> usize {
    nearest.iter().position(|name| name == device).unwrap_or_else(|| {
        let node = std::fs::read_to_string(sysfs.join(format!("class/cxi/{device}/device/numa_node")));
        let has_cpu = |node: String| sysfs.join(format!("devices/system/cpu/cpu{cpu}/node{}", node.trim())).exists();
        nearest.len() + usize::from(!node.is_ok_and(has_cpu))
    })
}

/// [`Infos::rails`] for anything that has the names of a provider and a domain, given in the library's order.
fn choose<T>(
    found: impl IntoIterator<Item = ((String, String), T)>,
    providers: Providers,
    scope: Scope,
    distance: impl Fn(&str) -> usize,
    turn: usize,
) -> Vec<Vec<T>> {
    let mut groups: Vec<(String, Vec<(_, String, T)>)> = Vec::new();
    for ((provider, domain), item) in found {
        let place = groups.iter().position(|(other, _)| *other == provider).unwrap_or_else(|| {
            groups.push((provider, Vec::new()));
            groups.len() - 1
        });
        let (domains, device) = (&mut groups[place].1, device(&domain));
        // A device is listed once for each address and each set of capabilities, and the first is the best.
        if domains.iter().all(|(_, other, _)| other != device) {
            let is_misplaced = (device == "lo") != (scope == Scope::Loopback);
            domains.push(((is_misplaced, distance(device)), device.into(), item));
        }
    }
    groups.retain(|(provider, _)| providers == Providers::All || !is_software(provider));
    groups.sort_by_key(|(provider, _)| is_software(provider));
    let best = |(provider, mut domains): (String, Vec<(_, _, T)>)| {
        domains.sort_by_key(|domain| domain.0);
        let (most, turn) = if is_software(&provider) { (1, 0) } else { (MAX_RAILS, turn) };
        domains.chunk_by_mut(|a, b| a.0 == b.0).for_each(|equals| equals.rotate_left(turn % equals.len()));
        domains.into_iter().take(most).map(|(_, _, item)| item).collect()
    };
    groups.into_iter().map(best).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::libfabric::library::library;

    /// The choice among `provider/domain` words, with `|` between providers.
    fn chosen(found: &str, providers: Providers, scope: Scope, nearest: &[&str], turn: usize) -> String {
        let nearest: Vec<_> = nearest.iter().map(ToString::to_string).collect();
        let found =
            found.split(' ').map(|word| (word.split_once('/').map(|(a, b)| (a.into(), b.into())).unwrap(), word));
        let distance = |device: &str| distance(device, &nearest, Path::new("/nonexistent"), 0);
        let groups = choose(found, providers, scope, distance, turn);
        groups.iter().map(|group| group.join(" ")).collect::<Vec<_>>().join(" | ")
    }

    #[test]
    fn hardware_comes_first_and_sockets_give_one_domain() {
        let found = "tcp/lo tcp/eth0 tcp/eth1 efa/efa_0-rdm efa/efa_1-rdm udp;ofi_rxd/eth0 opx/hfi1_0";
        let hardware = "efa/efa_0-rdm efa/efa_1-rdm | opx/hfi1_0";
        assert_eq!(chosen(found, Providers::Hardware, Scope::Hosts, &[], 0), hardware);
        assert_eq!(
            chosen(found, Providers::All, Scope::Hosts, &[], 0),
            format!("{hardware} | tcp/eth0 | udp;ofi_rxd/eth0")
        );
        assert_eq!(chosen("tcp/eth0 tcp/lo", Providers::All, Scope::Loopback, &[], 0), "tcp/lo");
        // Every rank takes the same interface, since the others may be on networks that do not meet.
        assert_eq!(chosen("tcp/eth0 tcp/eth1", Providers::All, Scope::Hosts, &[], 1), "tcp/eth0");
    }

    #[test]
    fn the_four_nearest_devices_are_taken_once_each() {
        let found = "p/a0 p/a0-xrc p/a1 p/a1 p/a2-rdm p/a3 p/a4 p/a10";
        let nearest = ["a1", "a4", "a2", "a0", "a3", "a10"];
        assert_eq!(chosen(found, Providers::Hardware, Scope::Hosts, &nearest, 3), "p/a1 p/a4 p/a2-rdm p/a0");
    }

    #[test]
    fn equally_near_devices_take_turns() {
        let choice = |turn| chosen("cxi/cxi0 cxi/cxi1 cxi/cxi2", Providers::BeyondVerbs, Scope::Hosts, &["cxi2"], turn);
        assert_eq!(choice(0), "cxi/cxi2 cxi/cxi0 cxi/cxi1");
        assert_eq!(choice(5), "cxi/cxi2 cxi/cxi1 cxi/cxi0");
    }

    #[test]
    fn a_slingshot_nic_on_the_ranks_numa_node_is_nearer() {
        let sysfs = std::env::temp_dir().join(format!("ferrule-sysfs-{}", std::process::id()));
        std::fs::create_dir_all(sysfs.join("devices/system/cpu/cpu9/node1")).unwrap();
        for (nic, node) in [("cxi0", "0\n"), ("cxi1", "1\n"), ("cxi2", "-1\n")] {
            let device = sysfs.join(format!("class/cxi/{nic}/device"));
            std::fs::create_dir_all(&device).unwrap();
            std::fs::write(device.join("numa_node"), node).unwrap();
        }
        let distances = ["cxi0", "cxi1", "cxi2", "cxi10"].map(|nic| distance(nic, &[], &sysfs, 9));
        std::fs::remove_dir_all(sysfs).unwrap();
        assert_eq!(distances, [1, 0, 1, 1]);
    }

    #[test]
    fn only_slingshot_is_told_of_vnis() {
        assert!(remedy("cxi").contains("--network=single_node_vni") && !remedy("efa").contains("VNI"));
    }

    #[test]
    fn the_type_of_address_vector_is_always_named() {
        assert_eq!((av_type("opx", FI_AV_UNSPEC), av_type("opx", FI_AV_TABLE)), (FI_AV_MAP, FI_AV_TABLE));
        let found = Infos::find(library(2).unwrap());
        // SAFETY: a description from the library has all its parts (rule 1).
        let types: Vec<_> = found.iter().map(|info| unsafe { (*info.domain_attr).av_type }).collect();
        assert!(!types.is_empty() && !types.contains(&FI_AV_UNSPEC), "{types:?}");
    }

    #[test]
    fn one_device_without_shared_receive_queues_is_noticed() {
        let library = library(2).unwrap();
        // This settles the environment, which other tests would otherwise change during the query.
        drop(Infos::find(library));
        let found = Infos::connected(library, c"tcp");
        assert!(found.all_share_receive_queues());
        // SAFETY: a description from the library has all its parts, and nothing else refers to this list (rules 1 and
        // 2).
        unsafe { (*found.iter().last().unwrap().domain_attr).max_ep_srx_ctx = 0 };
        assert!(!found.all_share_receive_queues());
    }
}
