//! The MPIR Process Acquisition Interface, by which a parallel debugger finds the ranks.
//!
//! A debugger knows these symbols by name. It sets `MPIR_being_debugged`, stops in `MPIR_Breakpoint`, reads the table
//! and attaches. The ranks wait in `MPI_Init` until `mpiexec` goes on. The table is there for a later attach too.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int};
use std::hint::black_box;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicI32, AtomicPtr, Ordering::SeqCst};

use ferrule_launcher::RankProcess;

/// The value of `MPIR_debug_state` once the table is there.
const SPAWNED: c_int = 1;

/// `MPIR_PROCDESC`.
#[repr(C)]
struct Entry {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

macro_rules! variables {
    ($($name:ident: $type:ty = $value:expr;)+) => {$(
        #[used]
        #[unsafe(no_mangle)]
        static $name: $type = <$type>::new($value);
    )+};
}

// Of the last two it matters only that they exist: this process is no rank, and ranks need no debugger to go on.
variables! {
    MPIR_proctable: AtomicPtr<Entry> = std::ptr::null_mut();
    MPIR_proctable_size: AtomicI32 = 0;
    MPIR_being_debugged: AtomicI32 = 0;
    MPIR_debug_state: AtomicI32 = 0;
    MPIR_i_am_starter: AtomicI32 = 1;
    MPIR_partial_attach_ok: AtomicI32 = 1;
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn MPIR_Breakpoint() {
    // This keeps it from being merged with another empty function.
    black_box(&MPIR_debug_state);
}

pub(crate) fn publish(processes: Vec<RankProcess>) {
    let mut names = HashMap::new();
    let mut name = |bytes: Vec<u8>| {
        *names
            .entry(bytes)
            .or_insert_with_key(|bytes| CString::new(&bytes[..]).unwrap_or_default().into_raw().cast_const())
    };
    let entry = |RankProcess { host, executable, id }| Entry {
        host_name: name(host.into()),
        executable_name: name(executable.into_vec()),
        pid: id,
    };
    let table = Vec::from_iter(processes.into_iter().map(entry)).leak();
    MPIR_proctable.store(table.as_mut_ptr(), SeqCst);
    MPIR_proctable_size.store(table.len() as c_int, SeqCst);
    MPIR_debug_state.store(SPAWNED, SeqCst);
    black_box(MPIR_Breakpoint as extern "C" fn())();
}
