//! The types and constants of libibverbs, from the installed header, and the calls of its data path. It links to
//! nothing.
//!
//! This stands in for `rdma-sys`, which asks for a bindgen that panics on libclang 16 and later, and so on every Debian
//! after 12 and Ubuntu after 22.04. A `[patch]` would mend that only in this workspace, and not in a user's.
//!
//! This crate is internal to Ferrule, and may change in any release. Programs use `ferrule-mpi`.
#![allow(non_camel_case_types, non_upper_case_globals, non_snake_case, clippy::all, reason = "generated from C")]

use std::ffi::c_int;

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

/// Declares the calls that go through the device's own table of functions, which the header has as inline functions.
macro_rules! data_path {
    ($($name:ident => $entry:ident($object:ident: $kind:ty $(, $argument:ident: $type:ty)*);)+) => {$(
        /// # Safety
        ///
        /// The arguments are what the function's manual page asks for.
        #[inline]
        pub unsafe fn $name($object: *mut $kind $(, $argument: $type)*) -> c_int {
            // SAFETY: a live object has a live context.
            unsafe { (*(*$object).context).ops.$entry.expect("a context has every call")($object $(, $argument)*) }
        }
    )+};
}

data_path! {
    ibv_post_send => post_send(qp: ibv_qp, request: *mut ibv_send_wr, bad: *mut *mut ibv_send_wr);
    ibv_post_srq_recv => post_srq_recv(srq: ibv_srq, request: *mut ibv_recv_wr, bad: *mut *mut ibv_recv_wr);
    ibv_poll_cq => poll_cq(cq: ibv_cq, most: c_int, completions: *mut ibv_wc);
    ibv_req_notify_cq => req_notify_cq(cq: ibv_cq, solicited_only: c_int);
}
