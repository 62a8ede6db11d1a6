//! What the Fortran library needs beyond the standard's calls. `bindings/fortran/glue.h` declares these functions.

use std::ffi::{CStr, c_char};

use ferrule_core::{Buffer, Contents, Datatype, error};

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

/// An array section as nested loops, innermost first, around a run of adjacent bytes.
#[repr(C)]
struct Section {
    address: *mut u8,
    run: usize,
    bytes: usize,
    depth: i32,
    /// The count and the step of each.
    loops: [[isize; 2]; 15],
}

/// Copies between a `section`, which may be in a GPU's memory, and its `packed` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn ferrule_fortran_move(section: &Section, packed: *mut u8, to_section: bool) {
    let copy = || -> ferrule_core::Result<()> {
        let mut layout = Datatype::new(Contents::Contiguous { count: section.run, old: Datatype::BYTE })?;
        for &[count, stride] in &section.loops[..section.depth as usize] {
            layout = Datatype::new(Contents::Hvector { count: count as usize, length: 1, stride, old: layout })?;
        }
        layout.commit();
        // SAFETY: the Fortran library passes its program's section, and a copy of that size (rule 2 of the crate).
        let (section, packed) = unsafe {
            (Buffer::new(section.address, 1, &layout)?, Buffer::new(packed, section.bytes, &Datatype::BYTE)?)
        };
        if to_section {
            packed.copy_to(&section)
        } else {
            section.copy_to(&packed)
        }
        Ok(())
    };
    copy().expect("the section is in memory");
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
