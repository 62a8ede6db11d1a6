//! Copies that suit a message's length: inline for a cache line or less, and past the cache for very long ones.

/// `copy_nonoverlapping`, without a call for what fits a cache line.
///
/// # Safety
///
/// As for `copy_nonoverlapping`, but the pointers may be anything when `len` is 0.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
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

/// Asks for the cache line at an address, which need not be valid. Only on x86-64 does this do anything.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch accesses no memory, as far as a program can tell.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0)
    };
    let _ = address;
}

/// Asks for the cache line of a value, as a store would. Only on x86-64 does this do anything.
#[inline(always)]
pub(crate) fn prefetch_for_writing<T>(value: &T) {
    // SAFETY: a prefetch accesses no memory, and the processors that lack this one take it for a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) value, options(nostack, preserves_flags, readonly));
    }
    let _ = value;
}

/// `copy_from_slice` with non-temporal stores, which go to memory and not to the cache.
#[cfg(target_arch = "x86_64")]
pub fn copy_uncached(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    assert_eq!(from.len(), to.len());
    // SAFETY: any bytes are a vector. Each load stays inside `from`, which is as long as `to`. The fence orders the
    // stores before the release that announces them.
    unsafe {
        let (head, vectors, tail) = to.align_to_mut::<__m128i>();
        head.copy_from_slice(&from[..head.len()]);
        tail.copy_from_slice(&from[from.len() - tail.len()..]);
        let source = from.as_ptr().add(head.len()).cast::<__m128i>();
        for (at, vector) in vectors.iter_mut().enumerate() {
            _mm_stream_si128(vector, _mm_loadu_si128(source.add(at)));
        }
        _mm_sfence();
    }
}

/// `copy_from_slice`. Only on x86-64 do non-temporal stores have an implementation here.
#[cfg(not(target_arch = "x86_64"))]
pub fn copy_uncached(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}
