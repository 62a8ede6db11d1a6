//! Strings.

use std::ffi::{CStr, c_char};

use ferrule_core::error;

use super::{Decode, Name, Output};
use crate::abi::Constant;
use crate::failure::Result;

impl Decode<*mut c_char> for &[u8] {
    unsafe fn decode(raw: *mut c_char, name: Name) -> Result<Self> {
        let raw = name.non_null(raw)?;
        // SAFETY: the program's string ends with a zero (rule 1 of the crate).
        Ok(unsafe { CStr::from_ptr(raw) }.to_bytes())
    }
}

impl Decode<*mut c_char> for &str {
    unsafe fn decode(raw: *mut c_char, name: Name) -> Result<Self> {
        // SAFETY: the string is the program's argument (rule 1 of the crate).
        let bytes = unsafe { <&[u8]>::decode(raw, name) }?;
        Ok(str::from_utf8(bytes).map_err(|_| error!(Arg, "{name} is not UTF-8"))?)
    }
}

/// One of the program's arrays of characters. It may be null if nothing is written.
#[derive(Clone, Copy)]
pub(crate) struct TextOutput(*mut c_char, Name);

impl TextOutput {
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Writes as much of `text` as fits, with its terminator, in the `room` bytes that the standard gives the array.
    /// Returns the length of what it wrote.
    pub(crate) fn set(self, text: impl AsRef<[u8]>, room: usize) -> Result<usize> {
        let Some(room) = room.checked_sub(1) else { return Ok(0) };
        let (target, text) = (self.1.non_null(self.0)?.cast::<u8>(), text.as_ref());
        let length = text.len().min(room);
        // SAFETY: it was decoded from an argument, which has that much room (rule 1 of the crate).
        unsafe {
            target.copy_from(text.as_ptr(), length);
            target.add(length).write(0);
        }
        Ok(length)
    }

    /// Like `set`, for an array whose size is in `room`. That then says how much the whole text needs.
    pub(crate) fn set_measured(self, text: impl AsRef<[u8]>, room: Output) -> Result<()> {
        let given =
            usize::try_from(room.get()).map_err(|_| error!(Arg, "the length of {} is {}", self.1, room.get()))?;
        self.set(&text, given)?;
        room.set_exactly(text.as_ref().len() + 1)
    }

    /// Like `set`, for an array whose size is the constant `limit`.
    pub(crate) fn set_within(self, text: impl AsRef<[u8]>, limit: Constant) -> Result<usize> {
        self.set(text, limit.get() as usize)
    }
}

impl Decode<*mut c_char> for TextOutput {
    unsafe fn decode(raw: *mut c_char, name: Name) -> Result<Self> {
        Ok(Self(raw, name))
    }
}
