//! Files: opening them, and everything but reads and writes.

use std::ffi::OsStr;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use ferrule_core::{self as core, Comm, Datatype, Info, OpenMode, View, Whence, delete_file, ensure, error};

use super::errors::{create_errhandler, get_errhandler, set_errhandler, suitable};
use super::groups::Members;
use super::info::Hints;
use super::representations::representation;
use crate::abi::{Constant, mpi};
use crate::arguments::{Function, Output, TextOutput, Variable, resolve};
use crate::failure::Result;
use crate::handle::{Handle, Held, RawHandle, lock, object};
use crate::handler::{Errhandler, Site};
use crate::life;

/// What an `MPI_File` names.
pub(crate) struct File {
    /// Taken when it is closed, which can fail and so is not left to a drop.
    file: std::cell::UnsafeCell<Option<core::File>>,
    amode: i32,
}

// SAFETY: only `file_close` writes the cell, and MPI forbids other calls on the file meanwhile (rule 4 of the crate).
unsafe impl Sync for File {}

object!(File, 4, FILE_NULL, File, "file", pointer: true);

impl Deref for File {
    type Target = core::File;

    fn deref(&self) -> &core::File {
        // SAFETY: nobody closes the file meanwhile (rule 4 of the crate).
        unsafe { &*self.file.get() }.as_ref().expect("a file leaves its slab before it is closed")
    }
}

/// The handler of `MPI_FILE_NULL`, which new files inherit.
static DEFAULT_HANDLER: Mutex<Option<Held<Errhandler>>> = Mutex::new(None);

impl File {
    pub(crate) fn default_handler() -> Held<Errhandler> {
        let returns = || Errhandler::named(mpi::ERRORS_RETURN);
        lock(&DEFAULT_HANDLER).clone().unwrap_or_else(returns)
    }
}

fn open_mode(amode: i32) -> OpenMode {
    let has = |flag: Constant| amode & flag.get() != 0;
    let directions = [mpi::MODE_RDONLY, mpi::MODE_WRONLY, mpi::MODE_RDWR].map(has);
    OpenMode {
        read: matches!(directions, [true, false, false] | [false, false, true]),
        write: matches!(directions, [false, true, false] | [false, false, true]),
        create: has(mpi::MODE_CREATE),
        exclusive: has(mpi::MODE_EXCL),
        delete_on_close: has(mpi::MODE_DELETE_ON_CLOSE),
        sequential: has(mpi::MODE_SEQUENTIAL),
        append: has(mpi::MODE_APPEND),
    }
}

pub(crate) fn file_open(comm: &Comm, name: &[u8], amode: i32, info: Info, new: Variable<File>) -> Result<()> {
    new.set_null();
    let file = core::File::open(comm, OsStr::from_bytes(name).as_ref(), open_mode(amode), &info)?;
    new.create(File { file: Some(file).into(), amode })?.notes().handler = Some(File::default_handler());
    Ok(())
}

pub(crate) fn file_close(variable: Variable<File>) -> Result<()> {
    let entry = variable.free()?;
    // SAFETY: nobody else uses the file meanwhile (rule 4 of the crate).
    let file = unsafe { (*entry.file.get()).take() };
    drop(entry);
    Ok(file.map_or(Ok(()), core::File::close)?)
}

pub(crate) fn file_delete(name: &[u8], _: Info) -> Result<()> {
    life::runtime()?;
    Ok(delete_file(OsStr::from_bytes(name).as_ref())?)
}

pub(crate) fn file_get_amode(file: &File, amode: Output) -> Result<()> {
    amode.set_exactly(file.amode)
}

pub(crate) fn file_get_group(file: &File, group: Variable<Members>) -> Result<()> {
    group.export(file.comm().group().clone(), file.comm().session())
}

pub(crate) fn file_get_info(file: &File, info: Variable<Hints>) -> Result<()> {
    info.set(file.hints().into())
}

pub(crate) fn file_set_info(file: &File, info: Info) -> Result<()> {
    Ok(file.set_hints(&info)?)
}

pub(crate) fn file_get_size(file: &File, size: Output) -> Result<()> {
    size.set_exactly(file.size()?)
}

pub(crate) fn file_set_size(file: &File, size: usize) -> Result<()> {
    Ok(file.set_size(size as u64)?)
}

pub(crate) fn file_preallocate(file: &File, size: usize) -> Result<()> {
    Ok(file.preallocate(size as u64)?)
}

pub(crate) fn file_get_atomicity(file: &File, flag: Output) -> Result<()> {
    flag.set_exactly(file.is_atomic())
}

pub(crate) fn file_set_atomicity(file: &File, flag: bool) -> Result<()> {
    Ok(file.set_atomic(flag)?)
}

pub(crate) fn file_sync(file: &File) -> Result<()> {
    Ok(file.sync()?)
}

pub(crate) fn file_set_view(
    file: &File,
    disp: i64,
    etype: &Datatype,
    filetype: &Datatype,
    name: &str,
    info: Info,
) -> Result<()> {
    ensure!(
        disp >= 0 || disp == mpi::DISPLACEMENT_CURRENT.get().into(),
        Arg,
        "disp is {disp}, and may not be negative"
    );
    file.set_view(
        disp.try_into().ok(),
        representation(name).and_then(|found| View::new(etype, filetype, name, found)),
    )?;
    Ok(file.set_hints(&info)?)
}

pub(crate) fn file_get_view(
    file: &File,
    disp: Output,
    etype: Variable<Datatype>,
    filetype: Variable<Datatype>,
    name: TextOutput,
) -> Result<()> {
    let view = file.view();
    disp.set(view.displacement);
    etype.export(view.etype.clone())?;
    filetype.export(view.filetype.clone())?;
    name.set_within(&view.representation_name, mpi::MAX_DATAREP_STRING).map(drop)
}

pub(crate) fn file_get_type_extent(file: &File, datatype: &Datatype, extent: Output) -> Result<()> {
    extent.set_exactly(file.view().extent_of(datatype)?)
}

pub(crate) fn file_get_byte_offset(file: &File, offset: usize, disp: Output) -> Result<()> {
    disp.set_exactly(file.view().byte_offset(offset as u64)?)
}

fn origin(whence: i32) -> Result<Whence> {
    let all = [(mpi::SEEK_SET, Whence::Start), (mpi::SEEK_CUR, Whence::Current), (mpi::SEEK_END, Whence::End)];
    Ok(Constant::select(whence, all)
        .ok_or_else(|| error!(Arg, "whence is {whence}, not MPI_SEEK_SET, _CUR or _END"))?)
}

pub(crate) fn file_seek(file: &File, offset: i64, whence: i32) -> Result<()> {
    Ok(file.seek(offset, origin(whence)?)?)
}

pub(crate) fn file_seek_shared(file: &File, offset: i64, whence: i32) -> Result<()> {
    Ok(file.seek_shared(offset, origin(whence)?)?)
}

pub(crate) fn file_get_position(file: &File, offset: Output) -> Result<()> {
    offset.set_exactly(file.position()?)
}

pub(crate) fn file_get_position_shared(file: &File, offset: Output) -> Result<()> {
    offset.set_exactly(file.shared_position()?)
}

/// The file, or none for `MPI_FILE_NULL`, which has a handler too.
fn optional(file: RawHandle) -> Result<Option<Handle<File>>> {
    (!file.is(mpi::FILE_NULL)).then(|| resolve(file, "file".into())).transpose()
}

pub(crate) fn file_create_errhandler(function: Function, handler: Variable<Errhandler>) -> Result<()> {
    create_errhandler::<File>(function, handler)
}

pub(crate) fn file_set_errhandler(file: RawHandle, handler: Handle<Errhandler>) -> Result<()> {
    match optional(file)? {
        Some(file) => set_errhandler(file, handler),
        None => suitable::<File>(handler).map(|handler| *lock(&DEFAULT_HANDLER) = Some(handler)),
    }
}

pub(crate) fn file_get_errhandler(file: RawHandle, handler: Variable<Errhandler>) -> Result<()> {
    let Some(file) = optional(file)? else {
        handler.set_raw(File::default_handler().share());
        return Ok(());
    };
    get_errhandler(file, handler)
}

pub(crate) fn file_call_errhandler(file: RawHandle, code: i32) -> Result<()> {
    optional(file)?;
    Site::File(file).handle(code);
    Ok(())
}
