//! Buffers: typed data in the caller's memory, or in scratch memory laid out like it.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

use ferrule_transports::Span;

use crate::{Datatype, Error, Result, error};

/// Scattered data goes to scattered data through this many bytes, which stay in the first-level cache.
const STAGE: usize = 8192;

/// An address, a count and a datatype. Offsets into it count packed bytes.
#[derive(Clone, Debug)]
pub struct Buffer {
    base: *mut u8,
    count: usize,
    datatype: Datatype,
    len: usize,
    /// Where the data starts, if it is one run.
    run: Option<NonNull<u8>>,
}

// SAFETY: `Buffer::new` makes the creator answer for access from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Lends `count` elements at `base`, which is null for `MPI_BOTTOM`.
    ///
    /// # Safety
    ///
    /// Until every operation given this buffer, a clone or some of its [`elements`](Self::elements) is complete, the
    /// data stays valid, nobody else writes it, and, if an operation writes it, it is writable and nobody else reads it.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        match count.checked_mul(datatype.size()) {
            Some(len) if len <= isize::MAX as usize && datatype.is_committed() => Ok(Self::of(base, count, datatype)),
            _ => Err(refusal(count, datatype)),
        }
    }

    #[inline]
    pub(crate) fn of(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        let len = count * datatype.size();
        let run = datatype.is_contiguous(count).then(|| run_at(base.wrapping_offset(datatype.true_lb())));
        Self { base, count, datatype: datatype.clone(), len, run }
    }

    /// The bytes of a span.
    #[inline]
    pub fn bytes(span: Span) -> Self {
        let (base, len) = (span.start(), span.len());
        Self { base, count: len, datatype: Datatype::BYTE, len, run: Some(run_at(base)) }
    }

    /// No data.
    #[inline]
    pub const fn empty() -> Self {
        Self { base: ptr::null_mut(), count: 0, datatype: Datatype::BYTE, len: 0, run: Some(NonNull::dangling()) }
    }

    /// The packed bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The type of each element.
    #[inline]
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// The address that the type's displacements count from.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// The data, if it lies in memory as it does when packed. The span's start is never null.
    #[inline]
    pub fn contiguous(&self) -> Option<Span> {
        // SAFETY: the buffer's creator promised what a span asks.
        self.run.map(|start| unsafe { Span::new(start.as_ptr(), self.len) })
    }

    /// The `count` elements that start `first` extents from the base. The buffer's creator answers for them too.
    #[inline]
    pub fn elements(&self, first: isize, count: usize) -> Self {
        Self::of(self.base.wrapping_offset(first.wrapping_mul(self.datatype.extent())), count, &self.datatype)
    }

    /// Fills `into` with the packed bytes from `offset` on. Panics if there are too few.
    #[inline]
    pub fn pack(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `into` is writable and borrowed exclusively.
        unsafe { self.transfer::<true>(offset, into.as_mut_ptr(), into.len()) }
    }

    /// Stores `from` as the packed bytes from `offset` on. Panics if there is too little room.
    #[inline]
    pub fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: `from` is only read.
        unsafe { self.transfer::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// Packs or unpacks `len` bytes, which must be valid at `packed` and apart from the buffer's data.
    #[inline]
    pub(crate) unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the range is inside the buffer, which its creator vouches for, as the caller does for `packed`.
        unsafe {
            match self.run {
                Some(start) if PACK => ptr::copy_nonoverlapping(start.as_ptr().add(offset), packed, len),
                Some(start) => ptr::copy_nonoverlapping(packed, start.as_ptr().add(offset), len),
                None if len == 0 => {}
                None => self.datatype.transfer::<PACK>(self.base, offset..offset + len, packed),
            }
        }
    }

    /// Copies as many packed bytes as both buffers have.
    #[inline]
    pub fn copy_to(&self, to: &Self) {
        let len = self.len.min(to.len);
        // SAFETY: both creators vouch for `len` bytes, and nobody else reads those being written.
        unsafe {
            match (self.run, to.run) {
                (Some(from), Some(to)) if len == 8 => ptr::copy(from.as_ptr(), to.as_ptr(), 8),
                (Some(from), Some(to)) => ptr::copy(from.as_ptr(), to.as_ptr(), len),
                (Some(from), None) => to.transfer::<false>(0, from.as_ptr(), len),
                (None, Some(to)) => self.transfer::<true>(0, to.as_ptr(), len),
                (None, None) => self.copy_staged(to, len),
            }
        }
    }

    #[inline(never)]
    fn copy_staged(&self, to: &Self, len: usize) {
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        for offset in (0..len).step_by(STAGE) {
            let len = STAGE.min(len - offset);
            // SAFETY: the stage has room for `len` bytes.
            unsafe {
                self.transfer::<true>(offset, stage.as_mut_ptr().cast(), len);
                to.transfer::<false>(offset, stage.as_mut_ptr().cast(), len);
            }
        }
    }
}

/// Only an empty run can start at null, and for that any address will do.
#[inline]
fn run_at(start: *mut u8) -> NonNull<u8> {
    NonNull::new(start).unwrap_or(NonNull::dangling())
}

#[cold]
fn refusal(count: usize, datatype: &Datatype) -> Error {
    if datatype.is_committed() {
        error!(Count, "{count} elements of {datatype} do not fit 63 bits")
    } else {
        error!(Type, "the datatype is not committed; call MPI_Type_commit first")
    }
}
