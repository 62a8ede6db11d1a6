//! Finding the providers that can serve.

use std::ffi::CStr;
use std::path::Path;
use std::ptr::{null, null_mut};

use ferrule_libfabric_sys::*;

use super::library::Library;
use crate::tcp::Scope;

/// The interface version that this code is written to. Releases from 1.9 to 2.x all serve it.
const VERSION: u32 = 1 << 16 | 9;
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
    /// Reliable endpoints with ordered messages and RMA, in the library's order of preference.
    pub(super) fn find(library: &'static Library) -> Self {
        // SAFETY: duplicating nothing gives a zeroed description with all its parts.
        unsafe {
            let (hints, mut found) =
                (Self { first: (library.fi_dupinfo)(null()), library }, Self { first: null_mut(), library });
            let Some(wish) = hints.first.as_mut() else { return found };
            wish.caps = u64::from(FI_MSG | FI_RMA) | FI_REMOTE_COMM;
            wish.mode = FI_CONTEXT | FI_CONTEXT2;
            (*wish.ep_attr).type_ = FI_EP_RDM;
            (*wish.tx_attr).msg_order = FI_ORDER_SAS.into();
            (*wish.rx_attr).msg_order = FI_ORDER_SAS.into();
            let domain = &mut *wish.domain_attr;
            domain.mr_mode = (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT) as i32;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
            (library.fi_getinfo)(VERSION, null(), null(), 0, wish, &mut found.first);
            found
        }
    }

    /// The descriptions to try, best first. `nearest` lists devices.
    pub(super) fn candidates(&self, providers: Providers, scope: Scope, nearest: &[String]) -> Vec<&fi_info> {
        // SAFETY: the list is live for as long as `self`.
        let all = std::iter::successors(unsafe { self.first.as_ref() }, |info| unsafe { info.next.as_ref() });
        let mut found: Vec<_> = all.filter(|info| providers == Providers::All || !is_software(info)).collect();
        let order: Vec<_> = found.iter().map(|info| names(info).0).collect();
        found.sort_by_cached_key(|info| {
            let (provider, domain) = names(info);
            let is_misplaced = (domain == "lo") != (scope == Scope::Loopback);
            let distance = nearest.iter().position(|device| domain.starts_with(device)).unwrap_or(usize::MAX);
            (is_software(info), order.iter().position(|other| *other == provider), is_misplaced, distance)
        });
        found
    }
}

impl Drop for Infos {
    fn drop(&mut self) {
        // SAFETY: the library made the list, and takes null too.
        unsafe { (self.library.fi_freeinfo)(self.first) }
    }
}

/// The provider and the domain.
pub(super) fn names(info: &fi_info) -> (String, String) {
    // SAFETY: a description from the library has both parts, and each name is null or a string.
    let [provider, domain] = unsafe {
        [(*info.fabric_attr).prov_name, (*info.domain_attr).name]
            .map(|name| if name.is_null() { String::new() } else { CStr::from_ptr(name).to_string_lossy().into() })
    };
    (provider, domain)
}

fn is_software(info: &fi_info) -> bool {
    names(info).0.split(';').any(|layer| SOFTWARE.contains(&layer))
}
