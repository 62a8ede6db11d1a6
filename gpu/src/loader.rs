//! Notices when the program loads a library, for the price of comparing two words.
//!
//! A program may load a GPU's driver at any time, and pass its memory to the very next call. The dynamic loader counts
//! the libraries that it has loaded, but `dl_iterate_phdr` takes a lock to show that count, which costs as much as a
//! short send. So the count is read where the loader keeps it. No layout is assumed: it is the one word of the loader's
//! data that agrees with `dl_iterate_phdr` both before and after a library is loaded. If there is no such word, there
//! is always [news](has_news), and each call asks.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

use libc::dl_phdr_info;

/// Parts of glibc that have no initialisers, and that hardly any program has loaded.
const HARMLESS: [&str; 2] = ["libanl.so.1", "libBrokenLocale.so.1"];

static NOT_FOUND: AtomicU64 = AtomicU64::new(u64::MAX);
/// Points to the loader's count, or to [`NOT_FOUND`].
static COUNT: AtomicPtr<AtomicU64> = AtomicPtr::new(ptr::from_ref(&NOT_FOUND).cast_mut());
/// A count at which [`find`] has found nothing.
static SEEN: AtomicU64 = AtomicU64::new(0);

/// Whether a library may have been loaded since [`find`] has last found nothing.
#[inline(always)]
pub(crate) fn has_news() -> bool {
    // SAFETY: both the loader's data and a static last as long as the process.
    unsafe { &*COUNT.load(Relaxed) }.load(Relaxed) != SEEN.load(Relaxed)
}

/// The loaded library whose file's name starts with `stem`, which is the same in all calls.
pub(crate) fn find(stem: &str) -> Option<PathBuf> {
    static HAS_SEARCHED: AtomicBool = AtomicBool::new(false);
    if !HAS_SEARCHED.swap(true, Relaxed)
        && let Some(count) = HARMLESS.into_iter().find_map(search_for_count)
    {
        COUNT.store(ptr::from_ref(count).cast_mut(), Relaxed);
    }
    let (mut count, mut found) = (0, None);
    each_library(|library| {
        // SAFETY: every library has a name, which is empty for the program itself.
        let path = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(library.dlpi_name) }.to_bytes()));
        if path.file_name().is_some_and(|name| name.as_bytes().starts_with(stem.as_bytes())) {
            found = Some(path.into());
        }
        count = library.dlpi_adds;
        found.is_none() && count != SEEN.load(Relaxed)
    });
    if found.is_none() {
        SEEN.store(count, Relaxed);
    }
    found
}

/// The word that counts the loading of a `harmless` library.
fn search_for_count(harmless: &str) -> Option<&'static AtomicU64> {
    let (before, mut words) = words_like_count();
    // SAFETY: it runs no code.
    drop(unsafe { libloading::Library::new(harmless) }.ok()?);
    let (after, still) = words_like_count();
    words.retain(|&word| still.iter().any(|&other| ptr::eq(word, other)));
    words.pop().filter(|_| after > before && words.is_empty())
}

/// The loader's count, and the words of its writable segments that have that value.
fn words_like_count() -> (u64, Vec<&'static AtomicU64>) {
    // SAFETY: it has no preconditions. It gives 0 unless a loader has started the program.
    let (loader, mut count, mut words) = (unsafe { libc::getauxval(libc::AT_BASE) }, 0, Vec::new());
    each_library(|library| {
        if loader == 0 || library.dlpi_addr != loader {
            return true;
        }
        count = library.dlpi_adds;
        // SAFETY: the library has so many headers.
        let segments = unsafe { slice::from_raw_parts(library.dlpi_phdr, library.dlpi_phnum.into()) };
        for segment in segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0) {
            let start = (loader + segment.p_vaddr) as usize;
            let addresses = (start.next_multiple_of(8)..(start + segment.p_memsz as usize) & !7).step_by(8);
            // SAFETY: the word is aligned, is in a segment that is never unmapped, and is only ever loaded.
            let all = addresses.map(|address| unsafe { &*ptr::with_exposed_provenance::<AtomicU64>(address) });
            words.extend(all.filter(|word| word.load(Relaxed) == count));
        }
        false
    });
    (count, words)
}

/// Shows each loaded library to `visit`, until that gives false. None is added or removed meanwhile.
fn each_library<F: FnMut(&dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn show<F: FnMut(&dl_phdr_info) -> bool>(
        library: *mut dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a library's description, and the closure below.
        c_int::from(!unsafe { (*visit.cast::<F>())(&*library) })
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(show::<F>), (&raw mut visit).cast()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_news_from_each_load_until_a_look_finds_nothing() {
        // SAFETY: parts of glibc may be loaded at any time.
        let load = |name| unsafe { libloading::Library::new(name) }.unwrap();
        let look = || (has_news(), find("libresolv.so").is_some(), has_news());
        assert_eq!(look(), (true, false, false));
        assert_eq!(look(), (false, false, false));

        // Another takes the place of one that is unloaded, so there are as many as before.
        let other = load("libanl.so.1");
        assert_eq!(look(), (true, false, false));
        drop(other);
        let _wanted = load("libresolv.so.2");
        assert_eq!(look(), (true, true, true));
    }
}
