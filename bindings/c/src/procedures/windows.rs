//! Windows: making them, and their epochs.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;

use ferrule_core::{Class, Comm, Error, Flavor, Info, Lock, Part, Rank, Span, Window, ensure, error};

use super::attributes::{
    Opaque, create_keyval, delete_attr, free_keyval, get_attr, get_name, is_key, report, set_attr, set_name,
};
use super::errors::{create_errhandler, get_errhandler, set_errhandler};
use super::groups::Members;
use super::info::Hints;
use crate::abi::{Constant, mpi};
use crate::arguments::{Function, Output, Raw, TextOutput, Variable};
use crate::attribute::Value;
use crate::failure::{Failure, Result};
use crate::handle::{Handle, RawHandle, object};
use crate::handler::{Errhandler, Site};

/// What an `MPI_Win` names. [`win_free`] takes the window out of it.
pub(crate) struct Win {
    window: ManuallyDrop<Window>,
    /// The predefined attributes.
    attributes: [(Constant, Value); 5],
}

object!(Win, 8, WIN_NULL, Win, "window");

impl Deref for Win {
    type Target = Window;

    #[inline]
    fn deref(&self) -> &Window {
        &self.window
    }
}

type New = Variable<Win>;

impl New {
    fn export(self, made: ferrule_core::Result<Window>) -> Result<Part> {
        self.set_null();
        let window = made?;
        let (own, int) = (window.own_part(), |value| Value::Int(Arc::new(value)));
        let flavor = match window.flavor() {
            Flavor::Create => mpi::WIN_FLAVOR_CREATE,
            Flavor::Allocate => mpi::WIN_FLAVOR_ALLOCATE,
            Flavor::Shared => mpi::WIN_FLAVOR_SHARED,
            Flavor::Dynamic => mpi::WIN_FLAVOR_DYNAMIC,
        };
        let attributes = [
            (mpi::WIN_BASE, Value::Pointer(own.base as isize)),
            (mpi::WIN_SIZE, Value::Aint(Arc::new(own.len as isize))),
            (mpi::WIN_DISP_UNIT, int(own.unit.try_into().unwrap_or(mpi::UNDEFINED.get()))),
            (mpi::WIN_CREATE_FLAVOR, int(flavor.get())),
            (mpi::WIN_MODEL, int(mpi::WIN_UNIFIED.get())),
        ];
        self.create(Win { window: ManuallyDrop::new(window), attributes })?.notes().handler =
            Some(Errhandler::named(mpi::ERRORS_ARE_FATAL));
        Ok(own)
    }
}

fn natural(value: isize, class: Class, name: &str) -> Result<usize> {
    Ok(value.try_into().map_err(|_| Error::new(class, format_args!("{name} is {value}, and may not be negative")))?)
}

fn memory(base: Raw<*mut u8>, size: isize) -> Result<Span> {
    if size > 0 {
        crate::arguments::Name::from("base").refuse_sentinel(base.0)?;
    }
    // SAFETY: the program lends it to the window (rule 2 of the crate).
    Ok(unsafe { Span::new(base.0, natural(size, Class::Size, "size")?) })
}

pub(crate) fn win_create(
    base: Raw<*mut u8>,
    size: isize,
    unit: isize,
    info: Info,
    comm: &Comm,
    win: New,
) -> Result<()> {
    ensure!(!base.0.is_null() || size <= 0, Arg, "base is a null pointer");
    win.export(Window::create(comm, memory(base, size)?, natural(unit, Class::Disp, "disp_unit")?, &info)).map(drop)
}

pub(crate) fn win_allocate(size: isize, unit: isize, info: Info, comm: &Comm, base: Output, win: New) -> Result<()> {
    let (size, unit) = (natural(size, Class::Size, "size")?, natural(unit, Class::Disp, "disp_unit")?);
    base.set_exactly(win.export(Window::allocate(comm, size, unit, &info))?.base as isize)
}

pub(crate) fn win_allocate_shared(
    size: isize,
    unit: isize,
    info: Info,
    comm: &Comm,
    base: Output,
    win: New,
) -> Result<()> {
    let (size, unit) = (natural(size, Class::Size, "size")?, natural(unit, Class::Disp, "disp_unit")?);
    base.set_exactly(win.export(Window::allocate_shared(comm, size, unit, &info))?.base as isize)
}

pub(crate) fn win_create_dynamic(info: Info, comm: &Comm, win: New) -> Result<()> {
    win.export(Window::dynamic(comm, &info)).map(drop)
}

pub(crate) fn win_free(win: New) -> Result<()> {
    win.get()?.check_closed()?;
    let entry = win.free()?;
    // SAFETY: nobody else uses the window meanwhile (rule 4 of the crate), and the entry does not drop it.
    let (window, handler) = (unsafe { std::ptr::read(&raw const *entry.window) }, entry.notes().handler.clone());
    drop(entry);
    window.free().map_err(|error| Failure::from(error).on_freed::<Win>(handler))
}

pub(crate) fn win_attach(win: &Win, base: Raw<*mut u8>, size: isize) -> Result<()> {
    Ok(win.attach(memory(base, size)?)?)
}

pub(crate) fn win_detach(win: &Win, base: Raw<*mut u8>) -> Result<()> {
    Ok(win.detach(base.0)?)
}

pub(crate) fn win_shared_query(win: &Win, rank: Option<Rank>, size: Output, unit: Output, base: Output) -> Result<()> {
    let part = win.shared_part(rank)?;
    size.set(part.len);
    base.set(part.base as isize);
    unit.set_exactly(part.unit)
}

pub(crate) fn win_get_group(win: &Win, group: Variable<Members>) -> Result<()> {
    group.export(win.comm().group().clone(), win.comm().session())
}

pub(crate) fn win_get_info(win: &Win, info: Variable<Hints>) -> Result<()> {
    info.set(win.hints().into())
}

pub(crate) fn win_set_info(win: &Win, info: Info) -> Result<()> {
    win.set_hints(&info);
    Ok(())
}

/// Whether the first of the `allowed` assertions is among those `given`, which must have no others.
fn asserts(given: i32, allowed: &[Constant]) -> Result<bool> {
    let unknown = allowed.iter().fold(given, |rest, mode| rest & !mode.get());
    ensure!(unknown == 0, Assert, "assert is {given}, of which {unknown} does not apply to this call");
    Ok(given & allowed[0].get() != 0)
}

pub(crate) fn win_fence(assert: i32, win: &Win) -> Result<()> {
    Ok(win.fence(!asserts(assert, &[mpi::MODE_NOSUCCEED, mpi::MODE_NOPRECEDE, mpi::MODE_NOPUT, mpi::MODE_NOSTORE])?)?)
}

pub(crate) fn win_post(group: &Members, assert: i32, win: &Win) -> Result<()> {
    asserts(assert, &[mpi::MODE_NOCHECK, mpi::MODE_NOPUT, mpi::MODE_NOSTORE])?;
    Ok(win.post(group)?)
}

pub(crate) fn win_start(group: &Members, assert: i32, win: &Win) -> Result<()> {
    asserts(assert, &[mpi::MODE_NOCHECK])?;
    Ok(win.start(group)?)
}

pub(crate) fn win_complete(win: &Win) -> Result<()> {
    Ok(win.complete()?)
}

pub(crate) fn win_wait(win: &Win) -> Result<()> {
    Ok(win.wait(true).map(drop)?)
}

pub(crate) fn win_test(win: &Win, flag: Output) -> Result<()> {
    flag.set_exactly(win.wait(false)?)
}

pub(crate) fn win_lock(kind: i32, rank: Option<Rank>, assert: i32, win: &Win) -> Result<()> {
    let lock = Constant::select(kind, [(mpi::LOCK_SHARED, Lock::Shared), (mpi::LOCK_EXCLUSIVE, Lock::Exclusive)]);
    let lock =
        lock.ok_or_else(|| error!(Locktype, "lock_type is {kind}, not MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE"))?;
    Ok(win.lock(rank, lock, asserts(assert, &[mpi::MODE_NOCHECK])?)?)
}

pub(crate) fn win_unlock(rank: Option<Rank>, win: &Win) -> Result<()> {
    Ok(win.unlock(rank)?)
}

pub(crate) fn win_lock_all(assert: i32, win: &Win) -> Result<()> {
    Ok(win.lock_all(asserts(assert, &[mpi::MODE_NOCHECK])?)?)
}

pub(crate) fn win_unlock_all(win: &Win) -> Result<()> {
    Ok(win.unlock_all()?)
}

#[inline]
pub(crate) fn win_flush(rank: Option<Rank>, win: &Win) -> Result<()> {
    Ok(win.flush(rank, true)?)
}

#[inline]
pub(crate) fn win_flush_local(rank: Option<Rank>, win: &Win) -> Result<()> {
    Ok(win.flush(rank, false)?)
}

pub(crate) fn win_flush_all(win: &Win) -> Result<()> {
    Ok(win.flush_all(true)?)
}

pub(crate) fn win_flush_local_all(win: &Win) -> Result<()> {
    Ok(win.flush_all(false)?)
}

pub(crate) fn win_sync(win: &Win) -> Result<()> {
    win.sync();
    Ok(())
}

pub(crate) fn win_create_keyval(copy: Function, delete: Function, key: Output, extra_state: Opaque) -> Result<()> {
    create_keyval::<Win>(copy, delete, key, extra_state)
}

pub(crate) fn win_free_keyval(key: Output) -> Result<()> {
    free_keyval::<Win>(key)
}

pub(crate) fn win_set_attr(win: Handle<Win>, key: i32, value: Opaque) -> Result<()> {
    set_attr(win, key, value)
}

pub(crate) fn win_delete_attr(win: Handle<Win>, key: i32) -> Result<()> {
    delete_attr(win, key)
}

pub(crate) fn win_get_attr(win: Handle<Win>, key: i32, value: Output, flag: Output) -> Result<()> {
    match win.attributes.iter().find(|(predefined, _)| is_key(key, *predefined)) {
        Some((_, found)) => report(Some(found.clone()), value, flag),
        None => get_attr(win, key, value, flag),
    }
}

pub(crate) fn win_set_name(win: Handle<Win>, name: &[u8]) -> Result<()> {
    set_name(win, name)
}

pub(crate) fn win_get_name(win: RawHandle, name: TextOutput, length: Output) -> Result<()> {
    get_name::<Win>(win, "MPI_WIN_NULL", |_| "", name, length)
}

pub(crate) fn win_create_errhandler(function: Function, handler: Variable<Errhandler>) -> Result<()> {
    create_errhandler::<Win>(function, handler)
}

pub(crate) fn win_set_errhandler(win: Handle<Win>, handler: Handle<Errhandler>) -> Result<()> {
    set_errhandler(win, handler)
}

pub(crate) fn win_get_errhandler(win: Handle<Win>, handler: Variable<Errhandler>) -> Result<()> {
    get_errhandler(win, handler)
}

pub(crate) fn win_call_errhandler(win: Handle<Win>, code: i32) -> Result<()> {
    Site::Win(win.raw()).handle(code);
    Ok(())
}
