//! What the Fortran library needs beyond the standard's calls. `bindings/fortran/glue.h` declares these functions.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_core::{Datatype, Request, Runtime, error};

use crate::arguments::{Function, Variable, decode};
use crate::dialect::Dialect;
use crate::handle::{RawHandle, lock};
use crate::handler::{Site, enter};
use crate::procedures::operations::{Convention, Operation, UserOperation};
use crate::word::{Word, into_handles};

/// What happens to a request.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub(crate) enum Event {
    Starting,
    Completed,
    Freed,
}

type Watcher = (extern "C" fn(usize, Event), usize);

/// The requests that work on a copy of an array section, each with what moves the copy in and out.
static WATCHERS: Mutex<BTreeMap<u32, Watcher>> = Mutex::new(BTreeMap::new());
static IS_ANY_WATCHED: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn is_any_watched() -> bool {
    IS_ANY_WATCHED.load(Relaxed)
}

/// Tells the watcher of `request`, if there is one, of `events`.
#[inline]
pub(crate) fn notify(request: Request, events: &[Event]) {
    #[cold]
    fn look_up(request: Request, events: &[Event]) {
        let mut watchers = lock(&WATCHERS);
        let Some(&(watcher, state)) = watchers.get(&request.bits()) else { return };
        events.iter().for_each(|&event| watcher(state, event));
        if events.contains(&Event::Freed) {
            watchers.remove(&request.bits());
            IS_ANY_WATCHED.store(!watchers.is_empty(), Relaxed);
        }
    }
    if is_any_watched() {
        look_up(request, events);
    }
}

/// Stops watching a request that the program gives up. One that is still active keeps its copy for ever.
pub(crate) fn release(runtime: &Runtime, request: Request) {
    if is_any_watched() {
        if runtime.all_complete([request].into_iter()) == Ok(true) {
            notify(request, &[Event::Freed]);
        }
        lock(&WATCHERS).remove(&request.bits());
    }
}

#[unsafe(no_mangle)]
extern "C" fn ferrule_fortran_watch(request: Word, watcher: extern "C" fn(usize, Event), state: usize) {
    into_handles!(request);
    if let Ok(Some(request)) = request.request("request".into()) {
        let mut watchers = lock(&WATCHERS);
        watchers.insert(request.bits(), (watcher, state));
        IS_ANY_WATCHED.store(true, Relaxed);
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
