//! The data of a frame, which a transport copies into its slot.

use crate::{Span, copy};

/// A stream of bytes to send. They may be scattered in memory, and are then packed as they are read.
#[expect(clippy::len_without_is_empty, reason = "no caller asks")]
pub trait Body: Copy {
    /// How many bytes there are.
    fn len(self) -> usize;

    /// The bytes, if they are one run in memory. A transport may then choose how to copy them.
    fn as_bytes(&self) -> Option<&[u8]>;

    /// Fills `into` with the bytes from `offset` on. Panics if there are too few.
    fn read(self, offset: usize, into: &mut [u8]);
}

impl Body for &[u8] {
    #[inline(always)]
    fn len(self) -> usize {
        <[u8]>::len(self)
    }

    #[inline(always)]
    fn as_bytes(&self) -> Option<&[u8]> {
        Some(self)
    }

    #[inline(always)]
    fn read(self, offset: usize, into: &mut [u8]) {
        let from = &self[offset..][..into.len()];
        // SAFETY: the slices have one length, and one of them is borrowed mutably, so they are apart.
        unsafe { copy(from.as_ptr(), into.as_mut_ptr(), into.len()) }
    }
}

impl Body for Span {
    #[inline(always)]
    fn len(self) -> usize {
        Self::len(self)
    }

    #[inline(always)]
    fn as_bytes(&self) -> Option<&[u8]> {
        // SAFETY: by the contract of `Span::new`, the bytes are valid and nobody writes them during a send.
        Some(unsafe { std::slice::from_raw_parts(self.start(), Self::len(*self)) })
    }

    #[inline(always)]
    fn read(self, offset: usize, into: &mut [u8]) {
        // SAFETY: the part is inside the span, which cannot overlap a slice that is borrowed mutably.
        unsafe { copy(self.part(offset, into.len()).start(), into.as_mut_ptr(), into.len()) }
    }
}
