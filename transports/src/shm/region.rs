//! Regions: memory in a node's file that one member allocates and others map, for windows and collectives.

use std::ffi::c_void;
use std::io;
use std::num::NonZero;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, MutexGuard, PoisonError};

use memmap2::MmapOptions;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use super::NodeMemory;
use super::segment::GRAIN;
use super::space::Allocator;

const SMALLEST_PAGE: usize = 4 << 10;
/// So many mappings of freed regions of one grain are kept, with their pages. Making those costs more than all else in
/// a small window, and the next such region is likely to have the same offset.
const KEPT: usize = 8;

/// Memory that several ranks of a node have mapped. It is free again once all of them have dropped it.
pub struct SharedRegion {
    node: Arc<NodeMemory>,
    start: *mut u8,
    len: usize,
    offset: u64,
    /// The bytes that it takes in the file.
    footprint: usize,
    /// It is taken only by `drop`.
    mapping: Option<Mapping>,
}

// SAFETY: it owns its mapping, and gives out only a raw pointer.
unsafe impl Send for SharedRegion {}
// SAFETY: it owns its mapping, and gives out only a raw pointer.
unsafe impl Sync for SharedRegion {}

/// A stretch of this process's addresses, with whatever has been mapped over it.
pub(super) struct Mapping {
    start: NonNull<c_void>,
    len: usize,
}

// SAFETY: it only owns addresses.
unsafe impl Send for Mapping {}

impl Mapping {
    /// Addresses that include `len` at a multiple of the `alignment`.
    fn reserve(len: NonZero<usize>, alignment: usize) -> nix::Result<Self> {
        let len = len.checked_add(alignment - 1).ok_or(Errno::ENOMEM)?;
        // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
        let start = unsafe { mmap_anonymous(None, len, ProtFlags::PROT_NONE, MapFlags::MAP_PRIVATE) }?;
        Ok(Self { start, len: len.get() })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the addresses are the mapping's own, and the region that lent them is gone.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}

/// The count of users follows the bytes asked for.
fn footprint(len: usize) -> io::Result<NonZero<usize>> {
    let with_count = len.checked_add(size_of::<AtomicUsize>());
    with_count.and_then(|len| NonZero::new(len.checked_next_multiple_of(GRAIN)?)).ok_or(Errno::ENOMEM.into())
}

impl NodeMemory {
    fn space(&self) -> Allocator<'_, impl Fn(usize) -> bool> {
        self.segment.space().for_member(self.me, |member| self.is_lost(member))
    }

    /// Allocates `len` zeroed bytes, at a multiple of a page and of the `alignment`, which is a power of two. The
    /// caller keeps the region until the others have [mapped](NodeMemory::map) it.
    pub fn allocate(self: &Arc<Self>, len: usize, alignment: usize) -> io::Result<SharedRegion> {
        let (footprint, fixed) = (footprint(len)?.get(), self.segment.len() as u64);
        // A sparse file would promise any amount, and the kernel would kill whoever touches too much of it.
        drop(MmapOptions::new().len(footprint).map_anon()?);
        let (space, file_len) = (self.space(), self.file.metadata()?.len());
        let start = space.take(footprint as u64, file_len - fixed).ok_or_else(|| {
            let why = format!(
                "the node's shared memory has no room, in a file that `ulimit -f` allows {} MiB",
                file_len >> 20
            );
            io::Error::new(io::ErrorKind::FileTooLarge, why)
        })?;
        self.map(fixed + start, len, alignment).inspect_err(|_| space.give_back(start..start + footprint as u64))
    }

    /// Maps a region that another member has allocated and still holds, given its [`SharedRegion::offset`] and length.
    pub fn map(self: &Arc<Self>, offset: u64, len: usize, alignment: usize) -> io::Result<SharedRegion> {
        let footprint = footprint(len)?;
        let kept = (footprint.get() == GRAIN && alignment <= SMALLEST_PAGE).then(|| self.take_kept(offset)).flatten();
        let (start, mapping) = match kept {
            Some(mapping) => (mapping.start, mapping),
            None => self.map_anew(offset, footprint, alignment)?,
        };
        let (start, footprint, mapping) = (start.as_ptr().cast(), footprint.get(), Some(mapping));
        let region = SharedRegion { node: Arc::clone(self), start, len, offset, footprint, mapping };
        region.users().fetch_add(1, Ordering::Relaxed);
        Ok(region)
    }

    /// Gives where the region starts, and the addresses around that.
    fn map_anew(&self, offset: u64, len: NonZero<usize>, alignment: usize) -> io::Result<(NonNull<c_void>, Mapping)> {
        // The kernel aligns only to a page. For more, the file is mapped at the right place inside a reservation.
        let reservation = (alignment > SMALLEST_PAGE).then(|| Mapping::reserve(len, alignment)).transpose()?;
        let place = reservation.as_ref().and_then(|it| NonZero::new(it.start.addr().get().next_multiple_of(alignment)));
        let flags = place.map_or(MapFlags::MAP_SHARED, |_| MapFlags::MAP_SHARED | MapFlags::MAP_FIXED);
        let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: it replaces nothing, or only a part of the reservation.
        let start = unsafe { mmap(place, len, rights, flags, &self.file, offset as i64) }?;
        Ok((start, reservation.unwrap_or_else(|| Mapping { start, len: len.get() })))
    }

    fn kept(&self) -> MutexGuard<'_, Vec<(u64, Mapping)>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The kept mapping of an `offset`. If there is none, the oldest makes room for the one that will be made.
    fn take_kept(&self, offset: u64) -> Option<Mapping> {
        let mut kept = self.kept();
        let place = kept.iter().position(|&(other, _)| other == offset).or((kept.len() == KEPT).then_some(0))?;
        Some(kept.remove(place)).filter(|&(other, _)| other == offset).map(|(_, mapping)| mapping)
    }
}

impl SharedRegion {
    fn users(&self) -> &AtomicUsize {
        // SAFETY: `footprint` keeps the mapping's last word for this.
        unsafe { &*self.start.add(self.footprint).cast::<AtomicUsize>().sub(1) }
    }

    /// The first byte, in this process.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The bytes that were asked for.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The region's name on its node.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The node that it belongs to.
    #[inline]
    pub fn node(&self) -> &NodeMemory {
        &self.node
    }
}

impl Drop for SharedRegion {
    fn drop(&mut self) {
        let (NodeMemory { file, segment, .. }, len) = (&*self.node, self.footprint as u64);
        let release = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let is_last = self.users().fetch_sub(1, Ordering::AcqRel) == 1;
        let mut kept = self.node.kept();
        let mapping = self.mapping.take_if(|mapping| mapping.len == GRAIN && kept.len() < KEPT);
        // The next user needs zeroes, so a part whose pages cannot be released stays taken.
        if is_last && mapping.is_some() {
            // SAFETY: the bytes are mapped, and nobody else uses them any more.
            unsafe { self.start.write_bytes(0, self.len) };
        }
        let is_zeroed =
            is_last && (mapping.is_some() || fallocate(file, release, self.offset as i64, len as i64).is_ok());
        kept.extend(mapping.map(|mapping| (self.offset, mapping)));
        if is_zeroed {
            let start = self.offset - segment.len() as u64;
            self.node.space().give_back(start..start + len);
        }
    }
}
