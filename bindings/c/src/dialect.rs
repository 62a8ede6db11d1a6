//! The language that a call comes from, where that changes its meaning: attributes and callbacks.

use std::cell::Cell;

use crate::handle::RawHandle;
use crate::word::Word;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Dialect {
    C,
    /// The calls of MPI-1 in Fortran, whose values are default integers.
    Fortran1,
    /// Fortran, whose values are integers as wide as an address.
    Fortran,
}

thread_local! {
    static NEXT: Cell<Dialect> = const { Cell::new(Dialect::C) };
}

impl Dialect {
    /// The dialect of the present call. Callbacks and later calls are C again.
    pub(crate) fn take() -> Self {
        NEXT.replace(Self::C)
    }

    /// A variable for a callback that takes `handle` by its address. It is as wide as any handle, and its first bytes
    /// are the `int` that some are.
    pub(crate) fn variable(self, handle: RawHandle) -> Word {
        if self == Self::C { handle.word() } else { handle.fortran().into() }
    }
}

/// The Fortran library calls this around each call that has a `value` or a `value1`: with the size of those integers
/// before, and with 0 after. With Open MPI's ABI, it also does around each call that has a callback.
#[unsafe(no_mangle)]
extern "C" fn ferrule_fortran_value_size(bytes: i32) {
    NEXT.set(match bytes {
        0 => Dialect::C,
        4 => Dialect::Fortran1,
        _ => Dialect::Fortran,
    });
}
