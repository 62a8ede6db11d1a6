//! The language that a call comes from, where that changes its meaning: attributes, and callbacks with extra state.

use std::cell::Cell;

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
}

/// The Fortran library calls this around each call that has a `value` or a `value1`: with the size of those integers
/// before, and with 0 after.
#[unsafe(no_mangle)]
extern "C" fn ferrule_fortran_value_size(bytes: i32) {
    NEXT.set(match bytes {
        0 => Dialect::C,
        4 => Dialect::Fortran1,
        _ => Dialect::Fortran,
    });
}
