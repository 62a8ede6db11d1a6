//! Generalized requests.

use std::sync::Arc;

use ferrule_core::{Error, Generalized, Request, Status};

use super::attributes::Opaque;
use crate::arguments::{Function, OwnStatus, StatusVariable, Variable};
use crate::dialect::Dialect;
use crate::failure::{Failure, Result};
use crate::life;

struct Callbacks {
    query: Function,
    free: Function,
    cancel: Function,
    extra_state: isize,
    /// In Fortran, the address of the variable that the extra state came from.
    variable: usize,
    dialect: Dialect,
}

impl Callbacks {
    /// Calls `in_c` with the extra state, or `in_fortran` with its address and that of the error code.
    fn call(
        &self,
        in_c: impl FnOnce(isize) -> i32,
        in_fortran: impl FnOnce(&mut isize, &mut i32),
    ) -> Result<(), Error> {
        let (mut state, mut code) = (self.extra_state, 0);
        match self.dialect {
            Dialect::C => code = in_c(state),
            _ => in_fortran(&mut state, &mut code),
        }
        if state != self.extra_state {
            // SAFETY: a callback that changes its state expects the variable itself, as MPICH passes it, so the program
            // has kept that variable (rule 3 of the crate).
            unsafe { (self.variable as *mut isize).write(state) };
        }
        Failure::for_core(code)
    }
}

// SAFETY of each block: the program gave these functions, with the types that their language has for them.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Generalized for Callbacks {
    fn query(&self) -> (Status, Option<Error>) {
        let mut room = OwnStatus::default();
        let status = room.variable();
        status.set(Status::EMPTY);
        let result = self.call(
            |state| unsafe { self.query.cast::<extern "C" fn(isize, StatusVariable) -> i32>()(state, status) },
            |state, code| unsafe {
                self.query.cast::<extern "C" fn(&mut isize, StatusVariable, &mut i32)>()(state, status, code)
            },
        );
        (status.get(), result.err())
    }

    fn free(&self) -> Result<(), Error> {
        self.call(
            |state| unsafe { self.free.cast::<extern "C" fn(isize) -> i32>()(state) },
            |state, code| unsafe { self.free.cast::<extern "C" fn(&mut isize, &mut i32)>()(state, code) },
        )
    }

    fn cancel(&self, complete: bool) -> Result<(), Error> {
        let complete = i32::from(complete);
        self.call(
            |state| unsafe { self.cancel.cast::<extern "C" fn(isize, i32) -> i32>()(state, complete) },
            |state, code| unsafe {
                self.cancel.cast::<extern "C" fn(&mut isize, &i32, &mut i32)>()(state, &complete, code)
            },
        )
    }
}

pub(crate) fn grequest_start(
    query: Function,
    free: Function,
    cancel: Function,
    extra_state: Opaque,
    request: Variable<Request>,
) -> Result<()> {
    let (dialect, variable) = (Dialect::take(), extra_state.0);
    let extra_state = match dialect {
        Dialect::C => variable as isize,
        // SAFETY: the Fortran library passes this argument by address (rule 1 of the crate).
        _ => unsafe { variable.cast::<isize>().read() },
    };
    let callbacks = Callbacks {
        query: query.required("query_fn")?,
        free: free.required("free_fn")?,
        cancel: cancel.required("cancel_fn")?,
        extra_state,
        variable: variable as usize,
        dialect,
    };
    request.start(life::runtime()?.start_generalized(Arc::new(callbacks)))
}

pub(crate) fn grequest_complete(request: Request) -> Result<()> {
    Ok(life::runtime()?.complete_generalized(request)?)
}
