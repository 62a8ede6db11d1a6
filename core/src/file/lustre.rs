//! A Lustre file's stripes, which are chosen when it is created and which never change.
//!
//! The numbers and layouts are those of Lustre's interface to programs, whose header few machines have.

use std::fs::{self, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::sys::statfs::statfs;

use super::hints::{Hints, Striping, read};
use crate::{Info, log};

const LUSTRE: u32 = 0x0bd0_0bd0;
/// The first word of a plain layout, of one in a pool of servers, and of one that has several components.
const PLAIN: u32 = 0x0bd1_0bd0;
const POOLED: u32 = 0x0bd3_0bd0;
const COMPOSITE: u32 = 0x0bd6_0bd0;
/// A stripe is a multiple of this.
const GRAIN: usize = 64 << 10;
/// Stands for all servers, and for any one as the first.
const ANY: u16 = u16::MAX;
/// The most servers that a file can have.
const WIDEST: usize = 2000;
/// `O_LOV_DELAY_CREATE`, which leaves a new file without a layout.
const DELAY_LAYOUT: i32 = libc::O_NOCTTY | libc::O_ASYNC;

/// `struct lov_user_md_v1`. Zeroes ask for the directory's defaults.
#[derive(Debug, Default, PartialEq, Eq)]
#[repr(C)]
struct Layout {
    magic: u32,
    pattern: u32,
    object: [u64; 2],
    stripe_size: u32,
    stripe_count: u16,
    first_server: u16,
}

nix::ioctl_write_ptr_bad!(set_stripe, nix::request_code_write!(b'f', 154, size_of::<libc::c_long>()), Layout);

impl Layout {
    /// What the hints ask for, if anything.
    fn wished(given: &Info) -> Option<Self> {
        let mut hints = Hints::default();
        hints.update(given);
        let (Striping { unit, factor }, largest) = (hints.striping, u32::MAX as usize + 1 - GRAIN);
        let wants_all = given.get("striping_factor").is_some_and(|factor| factor.trim() == "-1");
        let first = ["start_iodevice", "romio_lustre_start_iodevice"]
            .into_iter()
            .find_map(|key| read(key, given.get(key)?, |text| text.parse().ok()));
        (unit.is_some() || factor.is_some() || wants_all || first.is_some()).then(|| Self {
            magic: PLAIN,
            stripe_size: unit.map_or(0, |unit| unit.min(largest).next_multiple_of(GRAIN) as u32),
            stripe_count: if wants_all { ANY } else { factor.map_or(0, |factor| factor.min(WIDEST) as u16) },
            first_server: first.unwrap_or(ANY),
            ..Self::default()
        })
    }
}

/// Creates a file with the stripes that the `hints` ask for, if they ask and it is to be a new one on Lustre. True if it
/// has been created. A failure is left for the opening of the file to report.
pub(super) fn create(path: &Path, permissions: u32, hints: &Info) -> bool {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let is_lustre = statfs(directory).is_ok_and(|found| found.filesystem_type().0 as u32 == LUSTRE);
    let Some(layout) = is_lustre.then(|| Layout::wished(hints)).flatten() else { return false };
    let created =
        OpenOptions::new().write(true).create_new(true).mode(permissions).custom_flags(DELAY_LAYOUT).open(path);
    // SAFETY: Lustre reads one layout of the kind that its first word names.
    if let Ok(Err(cause)) = created.as_ref().map(|file| unsafe { set_stripe(file.as_raw_fd(), &layout) }) {
        tracing::warn!(target: log::FALLBACK, "{} gets its directory's stripes: {cause}", path.display());
    }
    created.is_ok()
}

/// A file's stripes, if it is on Lustre.
pub(super) fn striping(file: &fs::File) -> Option<Striping> {
    // No extended attribute is longer.
    let mut layout = vec![0u8; 64 << 10];
    // SAFETY: the name ends in a zero, and the buffer has the length given.
    let len =
        unsafe { libc::fgetxattr(file.as_raw_fd(), c"lustre.lov".as_ptr(), layout.as_mut_ptr().cast(), layout.len()) };
    parse(layout.get(..usize::try_from(len).ok()?)?)
}

/// Of several components the last counts, since it has the bulk of a large file.
fn parse(layout: &[u8]) -> Option<Striping> {
    const HEADER: usize = 32;
    const COMPONENT: usize = 48;
    let word = |at: usize| Some(u32::from_le_bytes(*layout.get(at..)?.first_chunk()?));
    let half = |at: usize| Some(u16::from_le_bytes(*layout.get(at..)?.first_chunk()?));
    let start = match word(0)? {
        COMPOSITE => word(HEADER + usize::from(half(14)?.checked_sub(1)?) * COMPONENT + 24)? as usize,
        _ => 0,
    };
    [PLAIN, POOLED].contains(&word(start)?).then_some(())?;
    let unit = word(start + std::mem::offset_of!(Layout, stripe_size))? as usize;
    let factor = half(start + std::mem::offset_of!(Layout, stripe_count))?.into();
    // A component that has no data yet may still say "the default" or "all servers".
    Some(Striping { unit: (unit > 0).then_some(unit), factor: (1..=WIDEST).contains(&factor).then_some(factor) })
}

/// For `cargo fuzz`: reads any bytes as a layout. Domains cannot be made of stripes that are empty or on no server.
#[cfg(fuzzing)]
pub fn fuzz_lustre_layout(layout: &[u8]) {
    assert!(parse(layout).is_none_or(|striping| striping.unit != Some(0) && striping.factor != Some(0)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hints_become_a_layout_that_lustre_accepts() {
        let wished =
            |hints| Layout::wished(&Info::of(hints)).map(|it| (it.stripe_size, it.stripe_count, it.first_server));
        assert_eq!(size_of::<Layout>(), 32);
        assert_eq!(wished(&[("cb_nodes", "2"), ("striping_unit", "large"), ("start_iodevice", "-1")]), None);
        assert_eq!(wished(&[("striping_unit", "100000"), ("striping_factor", "8")]), Some((128 << 10, 8, ANY)));
        assert_eq!(wished(&[("striping_factor", "-1"), ("start_iodevice", "3")]), Some((0, ANY, 3)));
        assert_eq!(wished(&[("striping_unit", "8G"), ("striping_factor", "70000")]), Some((0xffff_0000, 2000, ANY)));
    }

    #[test]
    fn a_layout_gives_the_stripes_of_its_last_component() {
        let plain = |size: u32, count: u32| [PLAIN, 1, 0, 0, 0, 0, size, count];
        let parsed = |words: &[u32]| parse(&words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>());
        assert_eq!(parsed(&plain(1 << 20, 4)), Some(Striping { unit: Some(1 << 20), factor: Some(4) }));

        let component = |offset: u32| [0, 0, 0, 0, 0, 0, offset, 32, 0, 0, 0, 0];
        let header = [COMPOSITE, 192, 0, 2 << 16, 0, 0, 0, 0];
        let both =
            [&header[..], &component(128), &component(160), &plain(1 << 20, 1), &plain(1 << 24, 0xffff)].concat();
        assert_eq!(parsed(&both), Some(Striping { unit: Some(1 << 24), factor: None }));
        assert!((0..both.len()).all(|len| parsed(&both[..len]).is_none()));
    }
}
