//! What differs from site to site, and what is chosen when the site does not say.

/// Which ports to open, and how to use them. `None` leaves a choice to the transport.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// Only these will do, best first: devices such as `mlx5_0` or ports such as `mlx5_0:1`, between commas.
    pub named: Option<&'a str>,
    /// Devices, nearest first. It decides among the fastest ports.
    pub nearest: &'a [String],
    /// The partition key, with or without the bit for full membership.
    pub pkey: Option<u16>,
    /// The service level, from 0 to 15.
    pub service_level: u8,
    /// The traffic class of packets with a global route header.
    pub traffic_class: Option<u8>,
    /// The entry of the port's table of GIDs.
    pub gid_index: Option<u8>,
    /// Whether the adapter's writes to memory may pass each other.
    pub relaxed_ordering: Option<bool>,
    /// An acknowledgement is overdue after 4.096 µs × 2 to this power. The eighth in a row fails the connection.
    pub timeout: u8,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            named: None,
            nearest: &[],
            pkey: None,
            service_level: 0,
            traffic_class: None,
            gid_index: None,
            relaxed_ordering: None,
            timeout: 18,
        }
    }
}

impl Options<'_> {
    pub(super) fn wants_relaxed_ordering(&self) -> bool {
        self.relaxed_ordering.unwrap_or_else(processor_needs_relaxed_ordering)
    }
}

/// AMD's processors and Intel's Emerald Rapids take an adapter's writes at full speed only if they may reorder them.
/// Some others lose by it.
#[cfg(target_arch = "x86_64")]
fn processor_needs_relaxed_ordering() -> bool {
    use std::arch::x86_64::__cpuid;
    /// Family 6, model 0xcf, as the processor's signature has them.
    const EMERALD_RAPIDS: u32 = 0x000c_06f0;
    #[allow(unused_unsafe, reason = "the oldest Rust that is supported has it as an unsafe function")]
    // SAFETY: every x86-64 processor has the instruction, with these two leaves.
    let (maker, signature) = unsafe { (__cpuid(0).ebx.to_le_bytes(), __cpuid(1).eax) };
    &maker == b"Auth" || &maker == b"Genu" && signature & 0x0fff_0ff0 == EMERALD_RAPIDS
}

#[cfg(not(target_arch = "x86_64"))]
fn processor_needs_relaxed_ordering() -> bool {
    false
}

/// The bit of a partition key that makes a port a full member.
const FULL_MEMBER: u16 = 1 << 15;

/// The index of the `wanted` partition in a port's `table`, or else of any. Two limited members cannot talk, so a full
/// membership comes first.
pub(super) fn choose_pkey(table: &[u16], wanted: Option<u16>) -> Option<usize> {
    let partition = |key: u16| key & !FULL_MEMBER;
    let serves = |key| partition(key) != 0 && wanted.is_none_or(|wanted| partition(wanted) == partition(key));
    (0..table.len()).filter(|&index| serves(table[index])).min_by_key(|&index| table[index] & FULL_MEMBER == 0)
}

/// The traffic class for RoCE v2: the one that the site has given the port in sysfs, or else DSCP 26 with congestion
/// notification, which switches are commonly set to carry without loss.
pub(super) fn roce_traffic_class(sysfs: &str) -> u8 {
    sysfs.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok()).unwrap_or(106)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_membership_is_chosen_before_a_limited_one() {
        let table = [0x7fff, 0x8000, 0x0005, 0x8003, 0x8005];
        assert_eq!(choose_pkey(&table, None), Some(3));
        assert_eq!(choose_pkey(&table, Some(0x0005)), Some(4));
        assert_eq!(choose_pkey(&table, Some(0xffff)), Some(0));
        assert_eq!(choose_pkey(&table, Some(0x8004)), None);
        assert_eq!(choose_pkey(&table[..3], None), Some(0));
    }

    #[test]
    fn the_ports_own_traffic_class_is_used_if_it_has_one() {
        assert_eq!(roce_traffic_class("Global tclass=160\n"), 160);
        assert_eq!(roce_traffic_class("tclass=96,src_ip=192.0.2.1\n"), 106);
        assert_eq!(roce_traffic_class(""), 106);
    }
}
