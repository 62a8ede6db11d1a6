//! Setting the library's parameters, which it takes from the environment only.
//!
//! The program may have other threads by the time it starts MPI. `setenv` can free the list of variables while one of
//! them reads it in `getenv`, so the list is instead replaced, in one step, by a longer copy. Neither list is ever
//! freed.

use std::ffi::{CString, c_char};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

unsafe extern "C" {
    static environ: AtomicPtr<*mut c_char>;
}

/// Adds those of the `defaults` for which the user has no value.
pub(super) fn set_defaults(defaults: &[(&str, &str)]) {
    let missing = defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let entry = |(name, value): &(_, _)| CString::new(format!("{name}={value}")).expect("it is names and digits");
    let added: Vec<_> = missing.map(|default| entry(default).into_raw()).collect();
    // SAFETY: `environ` is a pointer, to nothing or to a list that ends in a null pointer. Only a thread that changes
    // the environment could free that list, and such a thread is at odds with every `getenv` already.
    let _ = unsafe {
        environ.fetch_update(Ordering::Release, Ordering::Acquire, |old| {
            let present = (0..).map_while(|place| (!old.is_null()).then(|| *old.add(place)).filter(|it| !it.is_null()));
            let new = present.chain(added.iter().copied()).chain([null_mut()]);
            (!added.is_empty()).then(|| new.collect::<Vec<_>>().leak().as_mut_ptr())
        })
    };
}
