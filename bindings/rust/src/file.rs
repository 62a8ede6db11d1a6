//! Files that many ranks read and write together.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Info, OpenMode, Position, Result, Transfer, View};

use crate::data::Buffer;
use crate::{Communicator, Data, Elements, ElementsMut, Layout, Representation};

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

/// A file that all ranks of a communicator have open. Dropping it closes it, which is collective, and gives way
/// to an error as dropping [`Mpi`](crate::Mpi) does.
///
/// Offsets count bytes, or after [`set_view`](Self::set_view) the view's values. Reads give how many values they got,
/// which is fewer than asked for at the end of the file.
pub struct File<'mpi> {
    file: Option<core::File>,
    representation: Representation,
    marker: PhantomData<(&'mpi (), Cell<()>)>,
}

impl<'mpi> Communicator<'mpi> {
    /// Opens a file. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// let file = world.open(&path, OpenOptions::Create)?;
    /// assert_eq!(file.size()?, 0);
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn open(&self, path: impl AsRef<Path>, options: OpenOptions) -> Result<File<'mpi>> {
        let _call = RustCall::begin("MPI_File_open");
        let write = options != OpenOptions::Read;
        let mode = OpenMode { read: true, write, create: write, ..OpenMode::default() };
        let file = Some(core::File::open(&self.comm, path.as_ref(), mode, &Info::new())?);
        let file = File { file, representation: Representation::Native, marker: PhantomData };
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// // The ranks' values alternate.
    /// file.set_view(0, &Layout::<u32>::subarray(&[2], &[1], &[me])?, Representation::External32)?;
    /// file.write_at_all(&[1u32, 2, 3], 0)?;
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn set_view<T: Data>(&mut self, start: u64, layout: &Layout<T>, representation: Representation) -> Result<()> {
        let _call = RustCall::begin("MPI_File_set_view");
        let (name, stored) = match representation {
            Representation::Native => ("native", core::Representation::Native),
            Representation::External32 => ("external32", core::Representation::External32),
        };
        self.file().set_view(Some(start), View::new(T::datatype(), &layout.datatype, name, stored))?;
        self.representation = representation;
        Ok(())
    }

    fn write(&self, data: &(impl Elements + ?Sized), position: Position, collective: bool) -> Result<()> {
        // SAFETY: the transfer is complete when the call returns (rule 2 of `data`).
        let data = unsafe { data.lend() };
        let fits = self.representation.check(&data);
        // The other ranks may be waiting for this one, so it takes part with nothing.
        let data = if fits.is_ok() { &data } else { &Buffer::empty() };
        fits.and(self.file().transfer(Transfer { data, position, writing: true, collective }).map(drop))
    }

    fn read<B: ElementsMut + ?Sized>(&self, data: &mut B, offset: u64, collective: bool) -> Result<usize> {
        // SAFETY: the transfer is complete when the call returns (rules 2 and 3 of `data`).
        let (data, _bools) = &unsafe { data.lend_mut() };
        let status = self.file().transfer(Transfer {
            data,
            position: Position::Explicit(offset),
            writing: false,
            collective,
        })?;
        Ok(status.bytes / B::Item::datatype().size().max(1))
    }

    /// Writes at an offset.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.write_at(&[1.5, 2.5], 16 * me as u64)?;
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn write_at(&self, data: &(impl Elements + ?Sized), offset: u64) -> Result<()> {
        let _call = RustCall::begin("MPI_File_write_at");
        self.write(data, Position::Explicit(offset), false)
    }

    /// Writes at an offset, together with the other ranks, which is faster where their views interleave.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.write_at_all(&[1.5, 2.5], 16 * me as u64)?;
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn write_at_all(&self, data: &(impl Elements + ?Sized), offset: u64) -> Result<()> {
        let _call = RustCall::begin("MPI_File_write_at_all");
        self.write(data, Position::Explicit(offset), true)
    }

    /// Writes everyone's data one after the other, in rank order, where the last such call ended. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.write_ordered(format!("rank {me} is done\n").as_bytes())?;
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn write_ordered(&self, data: &(impl Elements + ?Sized)) -> Result<()> {
        let _call = RustCall::begin("MPI_File_write_ordered");
        self.write(data, Position::Shared, true)
    }

    /// Reads at an offset.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// # file.set_len(8)?;
    /// let mut room = [0.0; 4];
    /// assert_eq!(file.read_at(&mut room, 0)?, 1); // The file has 8 bytes.
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn read_at(&self, data: &mut (impl ElementsMut + ?Sized), offset: u64) -> Result<usize> {
        let _call = RustCall::begin("MPI_File_read_at");
        self.read(data, offset, false)
    }

    /// Reads at an offset, together with the other ranks.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// # file.set_len(32)?;
    /// let mut mine = [0.0; 2];
    /// assert_eq!(file.read_at_all(&mut mine, 16 * me as u64)?, 2);
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn read_at_all(&self, data: &mut (impl ElementsMut + ?Sized), offset: u64) -> Result<usize> {
        let _call = RustCall::begin("MPI_File_read_at_all");
        self.read(data, offset, true)
    }

    /// The file's bytes.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.set_len(100)?;
    /// assert_eq!(file.size()?, 100);
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn size(&self) -> Result<u64> {
        let _call = RustCall::begin("MPI_File_get_size");
        self.file().size()
    }

    /// Cuts or extends the file. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.set_len(1 << 20)?;
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn set_len(&self, bytes: u64) -> Result<()> {
        let _call = RustCall::begin("MPI_File_set_size");
        self.file().set_size(bytes)
    }

    /// Returns when everyone's writes are on the disk, and visible to all. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.write_at(b"ab", 2 * me as u64)?;
    /// file.sync()?;
    /// assert_eq!(file.size()?, 4);
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn sync(&self) -> Result<()> {
        let _call = RustCall::begin("MPI_File_sync");
        self.file().sync()
    }

    /// Closes it. Collective. Unlike a drop, it reports a write that failed late.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let path = std::env::temp_dir().join(format!("ferrule-{}", std::os::unix::process::parent_id()));
    /// # let mut file = world.open(&path, OpenOptions::Create)?;
    /// file.close()?;
    /// # if me == 0 { std::fs::remove_file(&path).unwrap() }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn close(mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_File_close");
        self.file.take().map_or(Ok(()), core::File::close)
    }
}

impl Drop for File<'_> {
    fn drop(&mut self) {
        // In a panic the other ranks may never come.
        if let Some(file) =
            self.file.take().filter(|file| !std::thread::panicking() && !file.comm().runtime().is_forked())
        {
            let _call = RustCall::begin_at("MPI_File_close", None);
            let runtime = file.comm().runtime().clone();
            runtime
                .clone()
                .take_last_step("MPI_File_close", move || file.close().unwrap_or_else(|error| runtime.say(error)));
        }
    }
}

impl fmt::Debug for File<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("representation", &self.representation).finish_non_exhaustive()
    }
}
