//! Handles as C and Fortran programs have them.
//!
//! | ABI | A predefined handle in C | In Fortran |
//! |---|---|---|
//! | MPICH's | Its number, as an `int` | The same |
//! | The standard's | Its number, as a pointer | The same |
//! | Open MPI's | The address of an exported object that starts with its number | The number's lowest bits |
//!
//! A handle of one of the program's own objects is its number everywhere. That is negative, and so is no address.

use crate::abi::{Abi, Constant, mpi};
use crate::handle::RawHandle;

unsafe extern "C" {
    /// The addresses of Open MPI's objects by their numbers, and null between them. It is defined with the ABI.
    safe static ferrule_objects: [Word; mpi::OBJECTS];
    /// Where those objects are: the program's copies, then the library's own. It is set when the library is loaded.
    safe static ferrule_object_regions: [Region; 2];
}

#[repr(C)]
struct Region {
    start: usize,
    len: usize,
}

const FORTRAN_HANDLE: i32 = (1 << mpi::FORTRAN_HANDLE_BITS) - 1;

/// A handle in C. Every 64-bit Linux passes an `int` in the low half of the place where it would pass this.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Word(pub(crate) isize);

impl Word {
    /// The handle that this is in an ABI that has no objects.
    #[inline(always)]
    pub(crate) fn number(self) -> RawHandle {
        RawHandle(self.0 as i32)
    }

    /// The handle that this is in Open MPI's ABI. An argument that its call ignores may hold anything, so only an
    /// address among the objects is followed.
    #[inline(always)]
    pub(crate) fn object(self) -> RawHandle {
        let is_in = |region: &Region| self.0.cast_unsigned().wrapping_sub(region.start) < region.len;
        if ferrule_object_regions.iter().any(is_in) {
            // SAFETY: a region lies within one readable segment, and ends with the first byte of an object.
            unsafe { (self.0 as *const RawHandle).read_unaligned() }
        } else {
            self.number()
        }
    }
}

/// Turns variables from words into handles. It asks for the ABI once, which the compiler does not manage by itself.
macro_rules! into_handles {
    ($($word:ident)+) => {
        let ($($word,)+) =
            if $crate::abi::Abi::OpenMpi.is_ours() { ($($word.object(),)+) } else { ($($word.number(),)+) };
    };
}
pub(crate) use into_handles;

impl From<i32> for Word {
    #[inline(always)]
    fn from(number: i32) -> Self {
        Self(number as isize)
    }
}

impl RawHandle {
    /// The handle in a variable of the program's.
    ///
    /// # Safety
    /// The variable is readable, and holds a handle of this ABI.
    #[inline(always)]
    pub(crate) unsafe fn read(variable: *mut Self) -> Self {
        const { assert!(cfg!(target_endian = "little"), "a handle's low bits are taken to come first") };
        // SAFETY: the variable is the program's argument, and Open MPI's handles are words (rule 1 of the crate).
        unsafe { if Abi::OpenMpi.is_ours() { variable.cast::<Word>().read().object() } else { variable.read() } }
    }

    /// This handle in C.
    #[inline(always)]
    pub(crate) fn word(self) -> Word {
        match ferrule_objects.get(self.0 as usize) {
            Some(&address) if Abi::OpenMpi.is_ours() => address,
            _ => self.0.into(),
        }
    }

    /// This handle in Fortran.
    #[inline]
    pub(crate) fn fortran(self) -> i32 {
        match self.0 {
            0 if Abi::OpenMpi.is_ours() => -1,
            number @ 1.. if Abi::OpenMpi.is_ours() => number & FORTRAN_HANDLE,
            number => number,
        }
    }

    /// The handle that Fortran has as `integer`, of the kind whose null handle is `null`.
    #[inline]
    pub(crate) fn from_fortran(integer: i32, null: Constant) -> Self {
        Self(match integer {
            0..=FORTRAN_HANDLE if Abi::OpenMpi.is_ours() => null.get() & !FORTRAN_HANDLE | integer,
            1.. if Abi::OpenMpi.is_ours() => 0,
            _ => integer,
        })
    }
}
