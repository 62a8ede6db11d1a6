//! A request's hold on the program's memory.

use ferrule_transports::Span;
use ferrule_transports::shm::copy_uncached;

use crate::Buffer;

/// A [`Buffer`] as a stream of bytes. A contiguous one keeps no reference to its datatype.
pub(crate) enum Payload {
    Contiguous(Span),
    Typed(Box<Buffer>),
}

impl Default for Payload {
    #[inline(always)]
    fn default() -> Self {
        // SAFETY: there are no bytes to vouch for.
        Self::Contiguous(unsafe { Span::new(std::ptr::dangling_mut(), 0) })
    }
}

impl From<&Buffer> for Payload {
    #[inline(always)]
    fn from(buffer: &Buffer) -> Self {
        buffer.contiguous().map_or_else(|| Self::typed(buffer), Self::Contiguous)
    }
}

impl Payload {
    #[cold]
    fn typed(buffer: &Buffer) -> Self {
        Self::Typed(Box::new(buffer.clone()))
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Contiguous(span) => span.len(),
            Self::Typed(buffer) => buffer.len(),
        }
    }

    #[inline]
    pub(super) fn span(&self) -> Option<Span> {
        match self {
            Self::Contiguous(span) => Some(*span),
            Self::Typed(_) => None,
        }
    }

    #[inline(always)]
    pub(super) fn read(&self, offset: usize, into: &mut [u8]) {
        match self {
            Self::Contiguous(span) => read_span(span.part(offset, into.len()), into),
            Self::Typed(buffer) => buffer.pack(offset, into),
        }
    }

    /// [`Payload::write`], past the cache if all of it goes to one run.
    pub(super) fn write_uncached(&self, offset: usize, from: &[u8]) {
        let Some(span) = self.span().filter(|span| offset + from.len() <= span.len()) else {
            return self.write(offset, from);
        };
        // SAFETY: the span is the request's to write, and these bytes are inside it.
        copy_uncached(from, unsafe { std::slice::from_raw_parts_mut(span.start().add(offset), from.len()) });
    }

    /// Drops what lies past the end, which is how a receive truncates.
    #[inline(always)]
    pub(super) fn write(&self, offset: usize, from: &[u8]) {
        let len = from.len().min(self.len().saturating_sub(offset));
        match self {
            // SAFETY: the span is the request's to write, and `len` bytes at `offset` are inside it.
            Self::Contiguous(span) => unsafe { copy(from.as_ptr(), span.start().wrapping_add(offset), len) },
            Self::Typed(buffer) if len > 0 => buffer.unpack(offset, &from[..len]),
            Self::Typed(_) => {}
        }
    }
}

/// Packs all of `buffer`.
#[inline(always)]
pub(crate) fn pack_whole(buffer: &Buffer, into: &mut [u8]) {
    match buffer.contiguous() {
        Some(span) => read_span(span, into),
        None => buffer.pack(0, into),
    }
}

/// The data of a send.
#[inline(always)]
pub(super) fn bytes_of(span: &Span) -> &[u8] {
    // SAFETY: a buffer's span is not null, is readable, and is written by nobody meanwhile.
    unsafe { std::slice::from_raw_parts(span.start(), span.len()) }
}

#[inline(always)]
pub(super) fn read_span(span: Span, into: &mut [u8]) {
    assert!(span.len() == into.len());
    // SAFETY: a span is readable, and cannot overlap a slice that is borrowed mutably.
    unsafe { copy(span.start(), into.as_mut_ptr(), into.len()) }
}

/// `copy_nonoverlapping`, without a call for what fits a cache line.
///
/// # Safety
///
/// As for `copy_nonoverlapping`, but the pointers may be anything when `len` is 0.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each pair of moves covers the first and the last bytes of the `len` that the caller vouches for.
    unsafe {
        let ends = |width: usize| {
            to.copy_from_nonoverlapping(from, width);
            to.add(len - width).copy_from_nonoverlapping(from.add(len - width), width);
        };
        if len.wrapping_sub(8) <= 8 {
            return ends(8);
        }
        match len {
            0 => {}
            1 => ends(1),
            2..4 => ends(2),
            4..8 => ends(4),
            17..=32 => ends(16),
            33..=64 => ends(32),
            _ => to.copy_from_nonoverlapping(from, len),
        }
    }
}
