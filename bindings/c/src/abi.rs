//! Which ABI this library has, and the numbers that depend on it.
//!
//! The code is compiled once and serves both. Handles of the program's own objects are the same numbers in each, so
//! the fast paths rarely ask.

unsafe extern "C" {
    /// Defined when the archive is linked into one of the two libraries.
    safe static ferrule_has_standard_abi: bool;
}

/// Whether this is `libmpi_abi.so`.
#[inline]
pub(crate) fn is_standard() -> bool {
    ferrule_has_standard_abi
}

/// Tells the compiler the answer of [`is_standard`], which it must otherwise fetch again after each store.
///
/// # Safety
/// It is the answer.
#[inline(always)]
pub(crate) unsafe fn assume(standard: bool) {
    // SAFETY: the caller has asked `is_standard`, whose answer never changes.
    unsafe { std::hint::assert_unchecked(is_standard() == standard) }
}

/// A constant of `mpi.h`: its value in MPICH's ABI, then in the standard one.
#[derive(Clone, Copy)]
pub(crate) struct Constant([i32; 2]);

impl Constant {
    /// Its value in this library.
    #[inline]
    pub(crate) fn get(self) -> i32 {
        if is_standard() { self.0[1] } else { self.0[0] }
    }

    /// Whether `address` is this sentinel.
    #[inline]
    pub(crate) fn is_at<T>(self, address: *mut T) -> bool {
        address.addr().cast_signed() == self.get() as isize
    }

    /// What `value` stands for, given the `meanings` of some constants.
    pub(crate) fn select<T>(value: i32, meanings: impl IntoIterator<Item = (Self, T)>) -> Option<T> {
        meanings.into_iter().find(|(constant, _)| constant.get() == value).map(|(_, meaning)| meaning)
    }
}

/// Every numeric constant of `mpi.h`, without its `MPI_`.
#[allow(dead_code)]
pub(crate) mod mpi {
    use super::Constant;

    /// The value of a constant that an ABI lacks. No argument is expected to have it.
    const ABSENT: i32 = i32::MIN;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}
