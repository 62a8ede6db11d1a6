//! Finding the other copies of the library in this process.
//!
//! A Rust program has the library built in, and the C library is another copy, maybe of another release. An executable
//! exports no symbols, so each copy points to what it offers from an ELF note, which the dynamic linker shows to all.
//!
//! # Rules
//!
//! 1. A note whose owner is `Ferrule` holds the distance to a static, whose type the note's kind names.
//! 2. Those types are laid out as in C, and never change. A new layout gets a new kind.
//! 3. A copy that has joined a job stays loaded, since its threads may be running.

use std::ffi::{c_int, c_void};

use crate::error::{Class, Error, Result};

/// Declares a note of this `kind` that points to a static. Something in its module must be used, or the linker leaves
/// both in the archive.
#[macro_export]
macro_rules! note {
    ($kind:expr, $target:path) => {
        ::std::arch::global_asm!(
            ".hidden {target}",
            ".pushsection .note.ferrule, \"a\", %note",
            ".balign 4",
            ".long 8, 4, {kind}",
            ".asciz \"Ferrule\"",
            ".long {target} - .",
            ".popsection",
            kind = const $kind,
            target = sym $target,
        );
    };
}

/// What the notes of a `kind` point to, in the order in which the copies were loaded.
///
/// # Safety
///
/// The kind names `T` (rule 1).
pub(super) unsafe fn find<T: Sync>(kind: u32) -> Vec<&'static T> {
    type Search = ([u32; 5], Vec<usize>);
    unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker passes an object, and the argument from below.
        let (object, (wanted, found)) = unsafe { (&*object, &mut *search.cast::<Search>()) };
        // SAFETY: the object has so many headers.
        let headers = unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        for header in headers.iter().filter(|header| header.p_type == libc::PT_NOTE && header.p_align >= 4) {
            let start =
                std::ptr::with_exposed_provenance::<u32>(object.dlpi_addr.wrapping_add(header.p_vaddr) as usize);
            // SAFETY: a segment of notes is loaded, and is made of aligned words.
            let words = unsafe { std::slice::from_raw_parts(start, header.p_memsz as usize / 4) };
            let target = |note: &[u32]| (&raw const note[5]).addr().wrapping_add_signed(note[5] as i32 as isize);
            found.extend(words.windows(6).filter(|note| note.starts_with(wanted)).map(target));
        }
        0
    }
    let mut search: Search = ([8, 4, kind, u32::from_ne_bytes(*b"Ferr"), u32::from_ne_bytes(*b"ule\0")], Vec::new());
    // SAFETY: `visit` takes such an argument.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    // SAFETY: each address is that of a `T` (rules 1 and 3).
    search.1.into_iter().map(|address| unsafe { &*std::ptr::with_exposed_provenance(address) }).collect()
}

/// How a call into another copy has ended: with the start of an error's message, or with none.
#[repr(C)]
#[must_use]
pub struct Outcome {
    len: u8,
    message: [u8; u8::MAX as usize],
}

impl From<Result<()>> for Outcome {
    fn from(result: Result<()>) -> Self {
        let (text, mut message) =
            (result.err().map(|error| error.to_string()).unwrap_or_default(), [0; u8::MAX as usize]);
        let len = text.len().min(message.len());
        message[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self { len: len as u8, message }
    }
}

impl Outcome {
    /// The result again, with an error of this `class`.
    pub fn or(self, class: Class) -> Result<()> {
        if self.len == 0 {
            Ok(())
        } else {
            Err(Error::new(class, String::from_utf8_lossy(&self.message[..self.len.into()])))
        }
    }
}
