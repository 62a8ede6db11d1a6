//! What the Fortran library needs beyond the standard's calls. `bindings/fortran/glue.h` declares these functions.

use std::ffi::{CStr, c_char};

use ferrule_core::{Datatype, error};

use crate::arguments::{Function, Variable, decode};
use crate::dialect::Dialect;
use crate::handle::RawHandle;
use crate::handler::{Site, enter};
use crate::procedures::operations::{Convention, Operation, UserOperation};
use crate::watchers::{self, Event};
use crate::word::{Word, into_handles};

/// Has a `watcher` move the copy of an array section in and out, which a request works on.
#[unsafe(no_mangle)]
extern "C" fn ferrule_fortran_watch(request: Word, watcher: extern "C" fn(usize, Event), state: usize) {
    into_handles!(request);
    if let Ok(Some(request)) = request.request("request".into()) {
        watchers::watch(request, move |event| watcher(state, event));
    }
}

/// Raises `MPI_ERR_BUFFER` for `call`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ferrule_fortran_refuse(call: *const c_char, reason: *const c_char) -> i32 {
    // SAFETY: both are string literals.
    let [call, reason] = [call, reason].map(|text| unsafe { CStr::from_ptr(text) }.to_str().unwrap_or_default());
    enter(call, || Err(error!(Buffer, "{reason}").into()), || Site::Nowhere)
}

/// Makes an operation that calls `function` through `adapter`, on elements like `only` or, if that is null, on any.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ferrule_fortran_op_create(
    adapter: Function,
    function: Function,
    only: Word,
    commute: i32,
    op: *mut RawHandle,
) -> i32 {
    into_handles!(only);
    let body = || {
        // SAFETY: the Fortran library passes its program's arguments (rule 1 of the crate).
        let (only, op): (Option<&Datatype>, Variable<Operation>) =
            unsafe { (decode(only, "mold")?, decode(op, "op")?) };
        let convention = Convention::Arrays { adapter, only: only.and_then(Datatype::named) };
        let (commutative, dialect) = (commute != 0, Dialect::Fortran);
        op.set(Operation::User(UserOperation { function, commutative, convention, dialect }))
    };
    enter("MPIX_Op_create", body, || Site::Nowhere)
}
