//! Buffers: typed data in the program's memory, or in the library's own.
//!
//! A [`Buffer`] borrows its memory as a slice of cells does: it may be cloned and cut into parts, and any of those may
//! read or write the data. The compiler keeps the memory alive, and every access checks its bounds.
//!
//! A buffer knows whether its memory is a GPU's, which it finds out when it is made. Its methods then have the
//! [`device`] copy the data.
//!
//! # Rules
//!
//! 1. A buffer's `count` elements at `base` are valid for its lifetime. Every buffer made from another has some of the
//!    same elements, and no longer a lifetime.
//! 2. Whoever makes a buffer from a pointer gives it only to operations that the memory allows. While an operation
//!    writes the data, nothing else touches it, and while one reads it, nothing writes it. That is MPI's own rule for
//!    programs. Code outside this crate has no safe way to make a buffer that has data.
//! 3. The engine keeps a buffer beyond the call that gives it one, so it takes only a `Buffer<'static>`. A caller with
//!    a shorter borrow uses [`Buffer::assume_static`], and leaves the data alone until it has seen the request
//!    complete.
//! 4. The library polls each of its own futures to the end. So a future that awaits a request has seen it complete
//!    before the future's borrows end.

mod bools;
mod device;
mod external32;
mod mirror;
mod pipeline;
mod scratch;

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};

use ferrule_gpu::Context;
use ferrule_transports::{Body, Span};

pub(crate) use self::device::{is_on_gpu, or_abort};
pub use self::mirror::Mirror;
pub(crate) use self::pipeline::{Pipeline, Staged};
pub(crate) use self::scratch::Scratch;
use crate::datatype::{Datatype, Predefined};
use crate::error::Result;

/// Scattered data goes to scattered data through this many bytes, which stay in the first-level cache.
const STAGE: usize = 8192;

/// An address, a count and a datatype. Offsets into it count packed bytes.
///
/// A part never reaches outside the whole:
///
/// ```should_panic
/// ferrule_core::Buffer::empty().elements(4096..4104);
/// ```
#[derive(Clone, Debug)]
pub struct Buffer<'a> {
    base: *mut u8,
    count: usize,
    datatype: Datatype,
    len: usize,
    /// Where the data starts, if it is one run in host memory.
    run: Option<NonNull<u8>>,
    /// The context in which to copy the data, if any of it is in GPU memory.
    device: Option<&'static Context>,
    memory: PhantomData<&'a ()>,
}

// SAFETY: rule 2 orders the accesses of all threads.
unsafe impl Send for Buffer<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer<'_> {}

/// The first half of [`Buffer::new`], which is all that can fail.
///
/// A buffer that is kept across a failure must be in memory, to be dropped there. Its later moves then wait for the
/// stores that have built it. So a call with several buffers locates them all before it makes any.
#[derive(Clone, Copy)]
pub struct Located<'t> {
    base: *mut u8,
    count: usize,
    datatype: &'t Datatype,
    device: Option<&'static Context>,
}

impl<'t> Located<'t> {
    /// Checks `count` elements at `base`, and finds out whose memory they are in.
    #[inline(always)]
    pub fn new(base: *mut u8, count: usize, datatype: &'t Datatype) -> Result<Self> {
        datatype.len_of(count)?;
        let device = if ferrule_gpu::may_be_in_use() { device::locate(base.addr(), count, datatype)? } else { None };
        Ok(Self { base, count, datatype, device })
    }

    /// The second half.
    ///
    /// # Safety
    ///
    /// As for [`Buffer::new`].
    #[inline(always)]
    pub unsafe fn lend<'a>(self) -> Buffer<'a> {
        // SAFETY: the length fits, and the caller answers for rules 1 and 2.
        unsafe { Buffer::unchecked(self.base, self.count, self.datatype) }.on(self.device)
    }
}

/// Plain integers, and arrays of them. They have no padding, and any bytes are a value.
pub(crate) trait Word: Copy + Send + Sync {}
impl Word for u8 {}
impl Word for u32 {}
impl Word for u64 {}
impl Word for usize {}
impl<W: Word, const N: usize> Word for [W; N] {}

impl Buffer<'static> {
    /// No data.
    #[inline]
    pub const fn empty() -> Self {
        let (base, run) = (ptr::null_mut(), Some(NonNull::dangling()));
        Self { base, count: 0, datatype: Datatype::BYTE, len: 0, run, device: None, memory: PhantomData }
    }

    /// The bytes of a span.
    #[inline]
    pub fn of_span(span: Span) -> Self {
        // SAFETY: `Span::new` has the same contract.
        unsafe { Self::unchecked(span.start(), span.len(), &Datatype::BYTE) }
    }

    /// The data, if it lies in host memory as it does when packed. The span's start is never null.
    #[inline]
    pub fn span(&self) -> Option<Span> {
        // SAFETY: by rules 1 and 2, which are a span's contract.
        self.run.map(|start| unsafe { Span::new(start.as_ptr(), self.len) })
    }
}

impl<'a> Buffer<'a> {
    /// Lends `count` elements at `base`, which is null for `MPI_BOTTOM`.
    ///
    /// # Safety
    ///
    /// The data is valid whenever the buffer, a clone or a part of it is used, also by an operation that has not
    /// completed. While an operation writes the data, it is writable and nothing else touches it. While one reads it,
    /// nothing writes it.
    #[inline(always)]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: the caller answers for rules 1 and 2.
        Ok(unsafe { Located::new(base, count, datatype)?.lend() })
    }

    /// [`Buffer::new`] for a caller that knows the memory to be the host's, or else that of a `device`.
    ///
    /// # Safety
    ///
    /// As for that, and the caller is right.
    #[inline(always)]
    pub(crate) unsafe fn in_memory(
        base: *mut u8,
        count: usize,
        datatype: &Datatype,
        device: Option<&'static Context>,
    ) -> Result<Self> {
        datatype.len_of(count)?;
        // SAFETY: the length fits, and the caller answers for rules 1 and 2.
        Ok(unsafe { Located { base, count, datatype, device }.lend() })
    }

    /// The same elements in the memory of a `device`, if there is one.
    #[inline(always)]
    fn on(mut self, device: Option<&'static Context>) -> Self {
        (self.run, self.device) = (self.run.filter(|_| device.is_none()), device);
        self
    }

    /// # Safety
    ///
    /// As for [`Buffer::new`], and the packed bytes fit an `isize`.
    #[inline(always)]
    unsafe fn unchecked(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        // Only an empty run can start at null, and for that any address will do.
        let start = || NonNull::new(base.wrapping_offset(datatype.true_lb())).unwrap_or(NonNull::dangling());
        let (len, run) = (count * datatype.size(), datatype.is_contiguous(count).then(start));
        Self { base, count, datatype: datatype.clone(), len, run, device: None, memory: PhantomData }
    }

    /// The bytes of some words.
    #[inline]
    pub(crate) fn of_words<W: Word>(words: &'a mut [W]) -> Self {
        // SAFETY: the borrow keeps the words alive and everyone else out, and any bytes are words.
        unsafe { Self::unchecked(words.as_mut_ptr().cast(), size_of_val(words), &Datatype::BYTE) }
    }

    /// Numbers to reduce.
    pub(crate) fn of_numbers(numbers: &'a mut [u64]) -> Self {
        // SAFETY: as for words.
        unsafe {
            Self::unchecked(numbers.as_mut_ptr().cast(), numbers.len(), &Datatype::predefined(Predefined::Uint64T))
        }
    }

    /// Bytes that may only be read.
    ///
    /// # Safety
    ///
    /// Nothing writes through the buffer, a clone or a part of it (rule 2).
    #[inline]
    pub(crate) unsafe fn read_only(bytes: &'a [u8]) -> Self {
        // SAFETY: the borrow keeps the bytes alive and unchanged.
        unsafe { Self::unchecked(bytes.as_ptr().cast_mut(), bytes.len(), &Datatype::BYTE) }
    }

    /// The same buffer, for the engine to keep.
    ///
    /// # Safety
    ///
    /// Rule 3: every request that is given it is seen to complete before the borrow ends.
    #[inline(always)]
    pub(crate) unsafe fn assume_static(&self) -> &Buffer<'static> {
        // SAFETY: the two types differ only in their lifetime.
        unsafe { &*ptr::from_ref(self).cast::<()>().cast() }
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

    /// Whether any of the data is in a GPU's memory, which the host must not load from or store to.
    #[inline(always)]
    pub fn is_on_gpu(&self) -> bool {
        self.device.is_some()
    }

    /// The address that the type's displacements count from.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// Where the data starts, if it lies in host memory as it does when packed. It is never null.
    #[inline]
    pub(crate) fn run(&self) -> Option<*mut u8> {
        self.run.map(NonNull::as_ptr)
    }

    /// The same data as bytes, if it is contiguous.
    pub(crate) fn bytes(&self) -> Option<Self> {
        let start =
            self.datatype.is_contiguous(self.count).then(|| self.base.wrapping_offset(self.datatype.true_lb()))?;
        // SAFETY: the run is the buffer's own data (rule 1).
        Some(unsafe { Self::unchecked(start, self.len, &Datatype::BYTE) }.on(self.device))
    }

    /// Some of the elements. Panics unless the buffer has them all.
    #[inline(always)]
    pub fn elements(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.count, "the elements are not all in the buffer");
        let base = self.base.wrapping_offset((range.start as isize).wrapping_mul(self.datatype.extent()));
        if let Some(run) = self.run.filter(|_| self.count > 1) {
            // Several elements that are one run have no gaps, and so nor has any part of them.
            let (count, size) = (range.len(), self.datatype.size());
            // SAFETY: they are some of the buffer's own elements (rule 1).
            let run = Some(unsafe { run.add(range.start * size) });
            return Self {
                base,
                count,
                datatype: self.datatype.clone(),
                len: count * size,
                run,
                device: None,
                memory: PhantomData,
            };
        }
        // SAFETY: they are some of the buffer's own elements (rule 1).
        unsafe { Self::unchecked(base, range.end - range.start, &self.datatype) }.on(self.device)
    }

    /// Those of these elements that the buffer has.
    pub(crate) fn clipped(&self, range: &Range<usize>) -> Self {
        self.elements(range.start.min(self.count)..range.end.min(self.count))
    }

    /// Fills `into` with the packed bytes from `offset` on. Panics if there are too few.
    #[inline]
    pub fn pack(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: `into` is borrowed mutably, so it is writable and apart from the data.
        unsafe { self.transfer::<true>(offset, into.as_mut_ptr(), into.len()) }
    }

    /// Stores `from` as the packed bytes from `offset` on. Panics if there is too little room.
    #[inline]
    pub fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: `from` is only read, and by rule 2 is not the data that is being written.
        unsafe { self.transfer::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// Packs or unpacks `len` bytes. Panics unless they are all in the buffer.
    ///
    /// # Safety
    ///
    /// `len` bytes are valid at `packed`, and are apart from the buffer's data.
    #[inline]
    pub(crate) unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset);
        // SAFETY: the range is inside the buffer, so rules 1 and 2 cover it. The caller answers for `packed`.
        unsafe {
            match self.run {
                Some(start) if PACK => ptr::copy_nonoverlapping(start.as_ptr().add(offset), packed, len),
                Some(start) => ptr::copy_nonoverlapping(packed, start.as_ptr().add(offset), len),
                None if len == 0 => {}
                None if self.is_on_gpu() => self.transfer_by_gpu::<PACK>(offset, packed, len),
                None => self.datatype.transfer::<PACK>(self.base, offset..offset + len, packed),
            }
        }
    }

    /// Copies as many packed bytes as both buffers have.
    #[inline]
    pub fn copy_to(&self, to: &Buffer<'_>) {
        let len = self.len.min(to.len);
        // SAFETY: both have `len` bytes (rule 1), and what is written is not what is read (rule 2).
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
    fn copy_staged(&self, to: &Buffer<'_>, len: usize) {
        // SAFETY: the stream is waited for at once (rule 3).
        if let Some(mut stream) = to.allocation().and_then(|_| unsafe { self.start_copy_to(to, len) }) {
            return or_abort(stream.wait());
        }
        let (from, to, mut stage) =
            (Pipeline::up_to(self, len), Pipeline::up_to(to, len), MaybeUninit::<[u8; STAGE]>::uninit());
        for offset in (0..len).step_by(STAGE) {
            let len = STAGE.min(len - offset);
            // SAFETY: the stage is this function's own, and has room for `len` bytes.
            unsafe {
                from.transfer::<true>(offset, stage.as_mut_ptr().cast(), len);
                to.transfer::<false>(offset, stage.as_mut_ptr().cast(), len);
            }
        }
    }
}

impl Body for &Buffer<'_> {
    #[inline]
    fn len(self) -> usize {
        self.len
    }

    #[inline]
    fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: the run is valid (rule 1), and nothing writes it while it is sent (rule 2).
        self.run.map(|start| unsafe { std::slice::from_raw_parts(start.as_ptr(), self.len) })
    }

    #[inline]
    fn read(self, offset: usize, into: &mut [u8]) {
        self.pack(offset, into);
    }
}
