//! Files that many ranks read and write together.

use std::cell::Cell;
use std::marker::PhantomData;
use std::path::Path;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Info, OpenMode, Position, Result, Transfer, View};

use crate::data::Buffer;
use crate::{Communicator, Data, Elements, ElementsMut, Layout};

/// How a [`File`] is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenOptions {
    /// For reading. It must exist.
    Read,
    /// For reading and writing. It is made if it does not exist.
    Update,
    /// For reading and writing. It is made, or emptied.
    Create,
}

/// How values are laid out in a [`File`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Representation {
    /// As in memory.
    Native,
    /// MPI's portable form: big-endian, with no padding. `usize` and `isize` have 4 bytes in it.
    External32,
}

/// A file that all ranks of a communicator have open. Dropping it closes it, which is collective.
///
/// Offsets count bytes, or after [`set_view`](Self::set_view) the view's values. Reads give how many values they got,
/// which is fewer than asked for at the end of the file.
pub struct File<'mpi> {
    file: Option<core::File>,
    marker: PhantomData<(&'mpi (), Cell<()>)>,
}

impl<'mpi> Communicator<'mpi> {
    /// Opens a file. Collective.
    #[track_caller]
    pub fn open(&self, path: impl AsRef<Path>, options: OpenOptions) -> Result<File<'mpi>> {
        let _call = RustCall::begin("MPI_File_open");
        let write = options != OpenOptions::Read;
        let mode = OpenMode { read: true, write, create: write, ..OpenMode::default() };
        let file =
            File { file: Some(core::File::open(&self.comm, path.as_ref(), mode, &Info::new())?), marker: PhantomData };
        if options == OpenOptions::Create {
            file.set_len(0)?;
        }
        Ok(file)
    }
}

impl File<'_> {
    fn file(&self) -> &core::File {
        self.file.as_ref().expect("it is taken only at the end")
    }

    /// Shows this rank only the values of a `layout`, which repeats from the byte `start` on. Collective.
    #[track_caller]
    pub fn set_view<T: Data>(&mut self, start: u64, layout: &Layout<T>, representation: Representation) -> Result<()> {
        let _call = RustCall::begin("MPI_File_set_view");
        let (name, representation) = match representation {
            Representation::Native => ("native", core::Representation::Native),
            Representation::External32 => ("external32", core::Representation::External32),
        };
        self.file().set_view(Some(start), View::new(T::datatype(), &layout.datatype, name, representation))
    }

    fn write(&self, data: &(impl Elements + ?Sized), position: Position, collective: bool) -> Result<()> {
        // SAFETY: the transfer is complete when the call returns (rule 2 of `data`).
        self.file().transfer(Transfer { data: &unsafe { data.lend() }, position, writing: true, collective }).map(drop)
    }

    fn read<B: ElementsMut + ?Sized>(&self, data: &mut B, offset: u64, collective: bool) -> Result<usize> {
        // SAFETY: the transfer is complete when the call returns (rule 2 of `data`).
        let data: &Buffer = &unsafe { data.lend_mut() };
        let status = self.file().transfer(Transfer {
            data,
            position: Position::Explicit(offset),
            writing: false,
            collective,
        })?;
        Ok(status.bytes / B::Item::datatype().size().max(1))
    }

    /// Writes at an offset.
    #[track_caller]
    pub fn write_at(&self, data: &(impl Elements + ?Sized), offset: u64) -> Result<()> {
        let _call = RustCall::begin("MPI_File_write_at");
        self.write(data, Position::Explicit(offset), false)
    }

    /// Writes at an offset, together with the other ranks, which is faster where their views interleave.
    #[track_caller]
    pub fn write_at_all(&self, data: &(impl Elements + ?Sized), offset: u64) -> Result<()> {
        let _call = RustCall::begin("MPI_File_write_at_all");
        self.write(data, Position::Explicit(offset), true)
    }

    /// Writes everyone's data one after the other, in rank order, where the last such call ended. Collective.
    #[track_caller]
    pub fn write_ordered(&self, data: &(impl Elements + ?Sized)) -> Result<()> {
        let _call = RustCall::begin("MPI_File_write_ordered");
        self.write(data, Position::Shared, true)
    }

    /// Reads at an offset.
    #[track_caller]
    pub fn read_at(&self, data: &mut (impl ElementsMut + ?Sized), offset: u64) -> Result<usize> {
        let _call = RustCall::begin("MPI_File_read_at");
        self.read(data, offset, false)
    }

    /// Reads at an offset, together with the other ranks.
    #[track_caller]
    pub fn read_at_all(&self, data: &mut (impl ElementsMut + ?Sized), offset: u64) -> Result<usize> {
        let _call = RustCall::begin("MPI_File_read_at_all");
        self.read(data, offset, true)
    }

    /// The file's bytes.
    #[track_caller]
    pub fn size(&self) -> Result<u64> {
        let _call = RustCall::begin("MPI_File_get_size");
        self.file().size()
    }

    /// Cuts or extends the file. Collective.
    #[track_caller]
    pub fn set_len(&self, bytes: u64) -> Result<()> {
        let _call = RustCall::begin("MPI_File_set_size");
        self.file().set_size(bytes)
    }

    /// Returns when everyone's writes are on the disk, and visible to all. Collective.
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        let _call = RustCall::begin("MPI_File_sync");
        self.file().sync()
    }

    /// Closes it. Collective. Unlike a drop, it reports a write that failed late.
    #[track_caller]
    pub fn close(mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_File_close");
        self.file.take().map_or(Ok(()), core::File::close)
    }
}

impl Drop for File<'_> {
    fn drop(&mut self) {
        // In a panic the other ranks may never come.
        if let Some(file) = self.file.take().filter(|_| !std::thread::panicking()) {
            let _call = RustCall::begin_at("MPI_File_close", None);
            let runtime = file.comm().runtime().clone();
            file.close().unwrap_or_else(|error| runtime.say(error));
        }
    }
}
