//! libibverbs, loaded at run time so that one build also runs where it is not installed.
//!
//! `ferrule-verbs-sys` gives the types, and the calls on the data path, which go through the device's own table of
//! functions.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use ferrule_verbs_sys::*;
use nix::sys::utsname::uname;

use crate::library::functions;

functions! {
    Library "libibverbs.so.1";
    ibv_fork_init() -> c_int;
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
    ibv_query_gid(*mut ibv_context, u8, c_int, *mut [u64; 2]) -> c_int;
    ibv_query_pkey(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event(*mut ibv_async_event);
    ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd(*mut ibv_pd) -> c_int;
    ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
    ibv_dereg_mr(*mut ibv_mr) -> c_int;
    ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
    ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
    ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq(*mut ibv_cq) -> c_int;
    ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
    ibv_ack_cq_events(*mut ibv_cq, u32);
    ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
    ibv_destroy_srq(*mut ibv_srq) -> c_int;
    ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_destroy_qp(*mut ibv_qp) -> c_int;
    ibv_wc_status_str(ibv_wc_status::Type) -> *const c_char;
}

pub(super) fn library() -> crate::Result<&'static Library> {
    static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(Library::load);
    LIBRARY.as_ref().map_err(|why| crate::Error::Absent {
        why: why.clone(),
        remedy: "Install rdma-core (on Debian and Ubuntu, libibverbs1 and ibverbs-providers).".into(),
    })
}

impl Library {
    /// Before Linux 5.12, copy-on-write after a `fork` takes registered pages from under the device. The library's
    /// remedy leaves them out of the child, so it is used only there.
    pub(super) fn protect_from_fork(&self) {
        let release = uname().map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default();
        if release.split('.').map_while(|number| number.parse::<u32>().ok()).lt([5, 12]) {
            // SAFETY: it has no preconditions. It fails only if the program has itself registered memory without it.
            unsafe { (self.ibv_fork_init)() };
        }
    }
}

/// An object of the library's, destroyed when this is dropped.
pub(super) struct Owned<T> {
    pub(super) raw: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: verbs objects may be used from any thread.
unsafe impl<T> Send for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor has just returned. Null gives the error that it left.
    ///
    /// # Safety
    ///
    /// `destroy` is the object's destructor, and what the object was made from outlives it.
    pub(super) unsafe fn new(raw: *mut T, destroy: unsafe extern "C" fn(*mut T) -> c_int) -> std::io::Result<Self> {
        if raw.is_null() { Err(std::io::Error::last_os_error()) } else { Ok(Self { raw, destroy }) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was given the object's destructor, and what it was made from is still live (rule 1 of verbs).
        unsafe { (self.destroy)(self.raw) };
    }
}
