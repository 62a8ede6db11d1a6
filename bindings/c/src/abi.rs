//! Which ABI this library has, and the numbers that depend on it.
//!
//! The code is compiled once and serves all three. Handles of the program's own objects are the same numbers in each,
//! so the fast paths rarely ask.

/// The columns of `constants.api`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Abi {
    Mpich,
    Standard,
    OpenMpi,
}

unsafe extern "C" {
    /// Defined when the archive is linked into one of the libraries.
    safe static ferrule_abi: Abi;
}

impl Abi {
    /// This library's.
    #[inline]
    pub(crate) fn get() -> Self {
        ferrule_abi
    }

    /// Whether it is this library's.
    #[inline]
    pub(crate) fn is_ours(self) -> bool {
        Self::get() == self
    }

    /// Tells the compiler which ABI this is, as a number. It must otherwise fetch that again after each store.
    ///
    /// # Safety
    /// It is this library's.
    #[inline(always)]
    pub(crate) unsafe fn assume(abi: u8) {
        // SAFETY: the caller has asked `get`, whose answer never changes.
        unsafe { std::hint::assert_unchecked(Self::get() as u8 == abi) }
    }
}

/// A constant of `mpi.h`, with its value in each ABI.
#[derive(Clone, Copy)]
pub(crate) struct Constant([i32; 3]);

impl Constant {
    /// Its value in this library.
    #[inline]
    pub(crate) fn get(self) -> i32 {
        match Abi::get() {
            Abi::Mpich => self.0[0],
            Abi::Standard => self.0[1],
            Abi::OpenMpi => self.0[2],
        }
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
