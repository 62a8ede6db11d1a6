//! libfabric, loaded at run time. All but a few of its calls go through tables in its objects.

use std::ffi::{CStr, c_char, c_int};
use std::sync::OnceLock;

use ferrule_libfabric_sys::{fi_fabric_attr, fi_info, fid, fid_fabric};

use crate::library::functions;

functions! {
    Library "libfabric.so.1";
    fi_getinfo(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;
    fi_dupinfo(*const fi_info) -> *mut fi_info;
    fi_freeinfo(*mut fi_info);
    fi_fabric(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut std::ffi::c_void) -> c_int;
    fi_strerror(c_int) -> *const c_char;
}

/// Loads the library for a job of so many processes.
pub(super) fn library(processes: usize) -> crate::Result<&'static Library> {
    static LIBRARY: OnceLock<Result<Library, String>> = OnceLock::new();
    let loaded = LIBRARY.get_or_init(|| {
        // The library takes these from the environment only. The user's own values stand.
        let defaults = [
            // Its cache of registrations relies on hooks in the allocator.
            ("FI_MR_CACHE_MONITOR", "disabled".into()),
            ("FI_MR_CACHE_MAX_COUNT", "0".into()),
            // It sizes queues by this, and its own guess is too many for a small device.
            ("FI_UNIVERSE_SIZE", processes.max(8).to_string()),
            // Without a shared queue, its memory grows with each peer, and 1.17 can crash as it closes a connection.
            ("FI_OFI_RXM_USE_SRX", "1".into()),
            // Unless asked, one provider aborts at a fork and another lets it corrupt registered pages.
            ("FI_EFA_FORK_SAFE", "1".into()),
            ("CXI_FORK_SAFE", "1".into()),
            // Two providers would take over the signals for crashes and interrupts as they are loaded.
            ("IPATH_NO_BACKTRACE", "1".into()),
            ("HFI_NO_BACKTRACE", "1".into()),
        ];
        for (name, value) in defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
            // SAFETY: this runs once, as MPI starts, when libfabric's providers set variables of their own too.
            unsafe { std::env::set_var::<_, String>(name, value) };
        }
        Library::load()
    });
    loaded.as_ref().map_err(|why| crate::Error::Absent {
        why: why.clone(),
        remedy: "Install libfabric (on Debian and Ubuntu, libfabric1).".into(),
    })
}

impl Library {
    /// The meaning of an error code of either sign.
    pub(super) fn explain(&self, code: isize) -> String {
        // SAFETY: the library returns a static string for any code.
        unsafe { CStr::from_ptr((self.fi_strerror)(code.abs() as c_int)) }.to_string_lossy().into_owned()
    }
}

/// Calls a function from one of an object's tables: `call!(endpoint => msg: recv(..))`. Unsafe, as the function is.
macro_rules! call {
    ($object:expr => $($table:ident).+ : $function:ident($($argument:expr),* $(,)?)) => {
        (*(*$object).$($table).+).$function.expect("providers fill their tables")($($argument),*)
    };
}
pub(super) use call;

/// An object of the library's, closed when this is dropped. Each kind starts with a [`fid`].
pub(super) struct Owned<T>(pub(super) *mut T);

impl<T> Owned<T> {
    pub(super) fn fid(&self) -> *mut fid {
        self.0.cast()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and its owner drops it before what it was made from.
        unsafe { call!(self.fid() => ops: close(self.fid())) };
    }
}
