//! From what C passes to what a procedure asks for.
//!
//! | A procedure asks for | and gets |
//! |---|---|
//! | `i32`, `i64`, `isize`, `bool`; `usize` | A number; one that is not negative |
//! | `Rank`, `Option<Rank>`, `Source`, `Tag`, `Option<Tag>` | A rank or a tag, with the sentinels that the type can hold |
//! | `Vec<T>`, [`Integers`] | An array of those; one whose length only the procedure knows |
//! | [`Output`], [`Outputs`] | An integer, or an array of them, to write |
//! | `&T`, `Handle<T>`, `Option<&T>` | The object of a handle; with its notes; or none for the null handle |
//! | [`Variable<T>`] | A handle to write, or to read and write |
//! | `Buffer`, [`Data`] | Checked data; data that may be in place, or matter only at the root |
//! | `&[u8]`, `&str`, [`TextOutput`] | A string; one to write |
//! | [`StatusOutput`], [`StatusVariable`] | A status that may be ignored; one that may not |
//! | [`Raw<T>`] | The argument as it came |
//!
//! Decoding is the unsafe step. It relies on rule 1 of the crate.

mod buffers;
mod handles;
mod integers;
mod ranks;
mod requests;
mod status;
mod text;

use std::fmt;

pub(crate) use buffers::*;
use ferrule_core::{Error, ensure, error};
pub(crate) use handles::*;
pub(crate) use integers::*;
pub(crate) use status::*;
pub(crate) use text::*;

use crate::abi::mpi;
use crate::failure::{Failure, Result};

/// Something that a procedure can ask for in place of the raw argument `R`.
pub(crate) trait Decode<R>: Sized {
    /// # Safety
    /// `raw` is what the standard says it is, and the result is used only as long as the standard allows.
    unsafe fn decode(raw: R, name: Name) -> Result<Self>;
}

/// Decodes the parameter, or the group of parameters, with these `names`.
///
/// # Safety
/// As for [`Decode::decode`].
#[inline(always)]
pub(crate) unsafe fn decode<R, T: Decode<R>>(raw: R, names: &'static str) -> Result<T> {
    // SAFETY: an exported function passes its own argument (rule 1 of the crate).
    unsafe { T::decode(raw, names.into()) }
}

/// The name of a parameter, for messages: one of the words of a static string.
///
/// It fits two registers. Anything larger is written to the stack on the fast path, for the errors' sake.
#[derive(Clone, Copy)]
pub(crate) struct Name {
    names: *const u8,
    /// The string's length, shifted over a byte that says which word is meant.
    place: usize,
}

impl Name {
    /// The name of a later parameter of the same group.
    #[inline]
    pub(crate) fn after(self, steps: u8) -> Self {
        Self { place: self.place + usize::from(steps), ..self }
    }

    /// `pointer`, unless it is null or a sentinel for buffers.
    #[inline]
    pub(crate) fn non_null<T>(self, pointer: *mut T) -> Result<*mut T> {
        if is_ordinary_address(pointer.cast()) { Ok(pointer) } else { self.unusual(pointer.cast()).map(|()| pointer) }
    }

    #[cold]
    fn unusual(self, pointer: *mut u8) -> Result<()> {
        if pointer.is_null() { Err(self.null()) } else { self.refuse_sentinel(pointer) }
    }

    /// Fails if `address` is one of the sentinels that stand for a buffer in some other calls.
    pub(crate) fn refuse_sentinel(self, address: *mut u8) -> Result<()> {
        ensure!(!mpi::IN_PLACE.is_at(address), Buffer, "{self} may not be MPI_IN_PLACE");
        ensure!(!mpi::BUFFER_AUTOMATIC.is_at(address), Buffer, "{self} may not be MPI_BUFFER_AUTOMATIC");
        Ok(())
    }

    #[cold]
    fn null(self) -> Failure {
        error!(Arg, "{self} is a null pointer").into()
    }
}

impl From<&'static str> for Name {
    #[inline]
    fn from(names: &'static str) -> Self {
        Self { names: names.as_ptr(), place: names.len() << u8::BITS }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: these are the parts of a static string.
        let names = unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(self.names, self.place >> u8::BITS)) };
        f.write_str(names.split(' ').nth(usize::from(self.place as u8)).unwrap_or(names))
    }
}

/// A raw array and its raw length.
#[derive(Clone, Copy)]
pub(crate) struct Array<T, N>(pub(crate) *mut T, pub(crate) N);

impl<T, N: Length> Array<T, N> {
    /// The address and the length, checked.
    #[inline]
    fn checked(self, name: Name) -> Result<(*mut T, usize)> {
        match self.1.get() {
            0 => Ok((std::ptr::dangling_mut(), 0)),
            length @ 1.. => Ok((name.non_null(self.0)?, length as usize)),
            length => Err(Error::new(N::CLASS, format_args!("the length of {name} is {length}")).into()),
        }
    }
}

/// An argument that needs no decoding, or that the procedure decodes itself.
#[derive(Clone, Copy)]
pub(crate) struct Raw<T>(pub(crate) T);

impl<T> Decode<*mut T> for Raw<*mut T> {
    #[inline]
    unsafe fn decode(raw: *mut T, _: Name) -> Result<Self> {
        Ok(Self(raw))
    }
}

/// The address of one of the program's functions, or a sentinel such as null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Function(usize);

impl Function {
    pub(crate) fn address(self) -> usize {
        self.0
    }

    /// The function, unless it is null.
    pub(crate) fn required(self, name: &'static str) -> Result<Self> {
        if self.0 == 0 { Err(Name::from(name).null()) } else { Ok(self) }
    }

    /// # Safety
    /// This is a function, and `F` is the type of a pointer to it.
    pub(crate) unsafe fn cast<F: Copy>(self) -> F {
        const { assert!(size_of::<F>() == size_of::<usize>()) };
        // SAFETY: the caller names the signature that the program's function has (rule 3 of the crate).
        unsafe { std::mem::transmute_copy(&self.0) }
    }
}

impl Decode<Self> for Function {
    unsafe fn decode(raw: Self, _: Name) -> Result<Self> {
        Ok(raw)
    }
}
