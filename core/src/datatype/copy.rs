//! The copy kernels behind packing and unpacking.
//!
//! The length of a run is looked at once, outside the loop, and picks a loop of fixed-size moves. A length between two
//! powers of two takes two moves that overlap.
//!
//! # Rules
//!
//! 1. A kernel's caller makes sure that each run is valid on both sides, and that the two sides do not overlap.
//! 2. A walk of a type's layout gives only runs of its elements, and the maker of the copier makes sure that those, and
//!    the packed bytes, are valid.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::layout::{Layout, Node, Runs};
use super::walk::{Visitor, step};

/// Records are copied field by field in tiles of about this many bytes, which stay in the first-level cache.
const TILE: usize = 4096;
/// Fewer records than this do not repay choosing a kernel for each field.
const MIN_TILE: usize = 4;
/// A cache line: the least that a record occupies in the cache for each of its runs.
const LINE: usize = 64;

/// Moves the runs of a walk between a buffer and consecutive packed bytes.
pub(super) struct Copier<const PACK: bool> {
    base: *mut u8,
    packed: *mut u8,
}

/// Evaluates `$body` with `$copy(from, to)` bound to a kernel for `$len` bytes.
macro_rules! with_kernel {
    ($len:expr, |$copy:ident| $body:expr) => {
        with_kernel!($len, $copy, $body,
            1 => exact::<1>, 2 => exact::<2>, 3 => ends::<2>, 4 => exact::<4>, 5..8 => ends::<4>, 8 => exact::<8>,
            9..16 => ends::<8>, 16 => exact::<16>, 17..=32 => ends::<16>, 33..=64 => ends::<32>,
            65..=128 => ends::<64>, _ => any)
    };
    ($len:expr, $copy:ident, $body:expr, $($lengths:pat => $kernel:expr),+) => {
        match $len {
            $($lengths => {
                let $copy = |from, to| $kernel(from, to, $len);
                $body
            })+
        }
    };
}

/// Like the other kernels, needs `len` bytes readable at `from` and writable at `to`, apart. Here `len` is `N`.
#[inline(always)]
unsafe fn exact<const N: usize>(from: *const u8, to: *mut u8, _len: usize) {
    // SAFETY: the caller vouches for N bytes on both sides; they may be padding, hence `MaybeUninit` (rule 1).
    unsafe { to.cast::<MaybeUninit<[u8; N]>>().write(from.cast::<MaybeUninit<[u8; N]>>().read()) }
}

/// For `len` from `N` to `2 * N`.
#[inline(always)]
unsafe fn ends<const N: usize>(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: both moves lie within `len` bytes (rule 1).
    unsafe {
        exact::<N>(from, to, N);
        exact::<N>(from.add(len - N), to.add(len - N), N);
    }
}

#[inline(always)]
unsafe fn any(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes on both sides (rule 1).
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

/// Copies `count` runs of `len` bytes, each side a pointer and its stride. All of them must be valid.
unsafe fn strided(from: (*mut u8, isize), to: (*mut u8, isize), len: usize, count: usize) {
    let ((mut from, from_stride), (mut to, to_stride)) = (from, to);
    // SAFETY: the caller vouches for every run (rule 1).
    unsafe {
        with_kernel!(len, |copy| for _ in 0..count {
            copy(from, to);
            (from, to) = (from.wrapping_offset(from_stride), to.wrapping_offset(to_stride));
        })
    }
}

impl<const PACK: bool> Copier<PACK> {
    /// # Safety
    ///
    /// The runs that it visits are valid from `base`, as many bytes in all are valid at `packed`, the side being
    /// written is writable, and the two sides do not overlap.
    pub(super) unsafe fn new(base: *mut u8, packed: *mut u8) -> Self {
        Self { base, packed }
    }

    /// Source and destination.
    #[inline(always)]
    fn direct<T>(memory: T, packed: T) -> (T, T) {
        if PACK { (memory, packed) } else { (packed, memory) }
    }

    /// Copies the same field, at `within` in the packed record, of `count` records of `size` packed bytes.
    #[inline]
    fn field(&self, at: isize, count: usize, stride: isize, within: Range<usize>, size: usize) {
        let packed = (self.packed.wrapping_add(within.start), size as isize);
        let (from, to) = Self::direct((self.base.wrapping_offset(at), stride), packed);
        // SAFETY: these are runs of the walk, which `new` vouches for (rule 2).
        unsafe { strided(from, to, within.len(), count) }
    }
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline]
    fn run(&mut self, at: isize, len: usize) {
        let (from, to) = Self::direct(self.base.wrapping_offset(at), self.packed);
        // SAFETY: a run of the walk, which `new` vouches for; each kernel gets a length that it takes (rule 2).
        unsafe {
            match len {
                4..8 => ends::<4>(from, to, len),
                8..=16 => ends::<8>(from, to, len),
                17..=32 => ends::<16>(from, to, len),
                _ => any(from, to, len),
            }
        }
        self.packed = self.packed.wrapping_add(len);
    }

    fn copies(&mut self, at: isize, count: usize, stride: isize, body: &Layout) {
        let start = at.wrapping_add(body.offset);
        match &body.node {
            Node::Run => {
                self.field(start, count, stride, 0..body.size, body.size);
                self.packed = self.packed.wrapping_add(count * body.size);
            }
            Node::Runs(fields) if count >= MIN_TILE && tile(stride, body.size, fields) >= MIN_TILE => {
                let tile = tile(stride, body.size, fields);
                for first in (0..count).step_by(tile) {
                    let (start, records) = (step(start, first, stride), tile.min(count - first));
                    for (offset, within) in fields.offsets.iter().zip(fields.starts.windows(2)) {
                        self.field(start.wrapping_add(*offset), records, stride, within[0]..within[1], body.size);
                    }
                    self.packed = self.packed.wrapping_add(records * body.size);
                }
            }
            _ => (0..count).for_each(|index| body.visit_all(step(at, index, stride), self)),
        }
    }

    fn runs(&mut self, at: isize, list: &Runs, which: Range<usize>) {
        let offsets = &list.offsets[which.clone()];
        let Some(width) = list.width else {
            // No copy can alias a local, so its pointers stay in registers.
            let mut local = Self { ..*self };
            for (offset, within) in offsets.iter().zip(list.starts[which.start..].windows(2)) {
                local.run(at.wrapping_add(*offset), within[1] - within[0]);
            }
            *self = local;
            return;
        };
        let (base, mut packed) = (self.base.wrapping_offset(at), self.packed);
        // SAFETY: runs of the walk, which `new` vouches for (rule 2).
        unsafe {
            with_kernel!(width, |copy| for &offset in offsets {
                let (from, to) = Self::direct(base.wrapping_offset(offset), packed);
                copy(from, to);
                packed = packed.wrapping_add(width);
            })
        }
        self.packed = packed;
    }
}

/// How many records fit a tile.
fn tile(stride: isize, size: usize, fields: &Runs) -> usize {
    TILE / stride.unsigned_abs().clamp(size, size.saturating_add(LINE * fields.offsets.len()))
}
