//! Error handlers, classes and codes.

use ferrule_core::{Comm, ensure, error};

use crate::abi::mpi;
use crate::arguments::{Function, Output, TextOutput, Variable};
use crate::code;
use crate::dialect::Dialect;
use crate::failure::Result;
use crate::handle::{Handle, Held, Kind, Object};
use crate::handler::{Errhandler, Site};

/// Makes a handler for objects of kind `T`.
pub(super) fn create_errhandler<T: Kind>(function: Function, handler: Variable<Errhandler>) -> Result<()> {
    let (dialect, function) = (Dialect::take(), function.required("the function")?);
    handler.set(Errhandler::Call { function, serves: T::NULL, kind: T::KIND, dialect })
}

/// `handler`, if it can serve objects of kind `T`.
pub(super) fn suitable<T: Kind>(handler: Handle<Errhandler>) -> Result<Held<Errhandler>> {
    let fits = !matches!(**handler, Errhandler::Call { kind, .. } if kind != T::KIND);
    ensure!(fits, Errhandler, "the error handler was not made for a {}", T::NOUN);
    Ok(handler.hold())
}

pub(super) fn set_errhandler<T: Object>(object: Handle<T>, handler: Handle<Errhandler>) -> Result<()> {
    object.notes().handler = Some(suitable::<T>(handler)?);
    Ok(())
}

pub(super) fn get_errhandler<T: Object>(object: Handle<T>, handler: Variable<Errhandler>) -> Result<()> {
    handler.set_raw(object.notes().handler.as_ref().map_or(mpi::ERRORS_ARE_FATAL.into(), |handler| handler.share()));
    Ok(())
}

pub(crate) fn comm_create_errhandler(function: Function, handler: Variable<Errhandler>) -> Result<()> {
    create_errhandler::<Comm>(function, handler)
}

pub(crate) fn comm_set_errhandler(comm: Handle<Comm>, handler: Handle<Errhandler>) -> Result<()> {
    set_errhandler(comm, handler)
}

pub(crate) fn comm_get_errhandler(comm: Handle<Comm>, handler: Variable<Errhandler>) -> Result<()> {
    get_errhandler(comm, handler)
}

pub(crate) fn comm_call_errhandler(comm: Handle<Comm>, code: i32) -> Result<()> {
    Site::Comm(comm.raw()).handle(code);
    Ok(())
}

/// Programs free what `MPI_Comm_get_errhandler` gave them, even if it is predefined.
pub(crate) fn errhandler_free(handler: Variable<Errhandler>) -> Result<()> {
    if !handler.get()?.is_predefined() {
        handler.free()?;
    }
    handler.set_null();
    Ok(())
}

pub(crate) fn error_class(code: i32, class: Output) -> Result<()> {
    class.set_exactly(code::class_of(code)?)
}

pub(crate) fn error_string(code: i32, text: TextOutput, length: Output) -> Result<()> {
    length.set_exactly(text.set_within(code::text_of(code)?, mpi::MAX_ERROR_STRING)?)
}

pub(crate) fn add_error_class(class: Output) -> Result<()> {
    class.set_exactly(code::add(None)?)
}

pub(crate) fn add_error_code(class: i32, code: Output) -> Result<()> {
    code.set_exactly(code::add(Some(class))?)
}

pub(crate) fn add_error_string(code: i32, text: &[u8]) -> Result<()> {
    let limit = mpi::MAX_ERROR_STRING.get() as usize;
    ensure!(text.len() <= limit, Arg, "the string has {} bytes, but MPI_MAX_ERROR_STRING is {limit}", text.len());
    code::set_text(code, Some(text.into())).map(drop)
}

pub(crate) fn remove_error_class(class: i32) -> Result<()> {
    code::remove(class, true)
}

pub(crate) fn remove_error_code(code: i32) -> Result<()> {
    code::remove(code, false)
}

pub(crate) fn remove_error_string(code: i32) -> Result<()> {
    Ok(code::set_text(code, None)?.map(drop).ok_or_else(|| error!(Arg, "error code {code} has no string"))?)
}
