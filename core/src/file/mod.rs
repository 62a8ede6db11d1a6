//! MPI-IO, on any POSIX file system.

mod access;
mod aggregator;
mod agreement;
mod atomicity;
mod caching;
mod config_list;
mod domains;
mod hints;
mod lustre;
mod pointers;
mod representation;
mod requests;
mod runs;
mod storage;
mod stream;
mod transfer;
mod tuning;
mod two_phase;
mod view;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::atomicity::Atomicity;
#[cfg(fuzzing)]
pub use self::hints::fuzz_file_hints;
#[cfg(fuzzing)]
pub use self::lustre::fuzz_lustre_layout;
use self::pointers::SharedPointer;
pub use self::pointers::Whence;
pub use self::representation::{Conversion, Representation};
use self::storage::Storage;
pub use self::storage::delete_file;
pub use self::transfer::{Position, Transfer};
use self::tuning::Tuning;
pub use self::view::View;
use crate::coll::Call;
use crate::comm::hashed_tag;
use crate::envelope::Tag;
use crate::{Builtin, Comm, Info, Rank, Request, Result, ensure};

/// The flags of `MPI_File_open`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the fields are the standard's flags")]
pub struct OpenMode {
    pub read: bool,
    pub write: bool,
    pub create: bool,
    pub exclusive: bool,
    pub delete_on_close: bool,
    pub sequential: bool,
    pub append: bool,
}

/// An `MPI_File`. It is ended with [`File::close`].
pub struct File {
    comm: Comm,
    /// As the program gave it.
    name: String,
    mode: OpenMode,
    storage: Arc<Storage>,
    position: AtomicU64,
    shared_pointer: SharedPointer,
    atomicity: Atomicity,
    state: Mutex<State>,
}

struct State {
    view: Arc<View>,
    tuning: Arc<Tuning>,
    /// The split collective under way.
    split: Option<Request>,
}

impl File {
    /// Opens a file on all ranks of `comm`, or on none.
    pub fn open(comm: &Comm, name: &Path, mode: OpenMode, hints: &Info) -> Result<Self> {
        ensure!(!comm.is_inter(), Comm, "a file needs an intracommunicator");
        let comm = comm.dup_with(None)?;
        comm.require_same(hashed_tag(mode).0.into(), "access modes")?;
        ensure!(mode.read || mode.write, Amode, "the mode needs exactly one of RDONLY, WRONLY and RDWR");
        ensure!(mode.write || !(mode.create || mode.exclusive), Amode, "RDONLY goes with neither CREATE nor EXCL");
        ensure!(!(mode.read && mode.write && mode.sequential), Amode, "RDWR does not go with SEQUENTIAL");

        let open = |creates| Storage::open(name, mode, creates, hints);
        let first = (comm.rank() == Rank(0)).then(|| open(true)).transpose();
        let storage = comm.together(async |team| {
            let first = team.agree(first).await?;
            team.agree(first.map_or_else(|| open(false), Ok)).await
        })?;

        let tuning = Tuning::change(&comm, &storage, None, hints)?;
        let file = Self {
            name: name.to_string_lossy().into(),
            mode,
            storage: Arc::new(storage),
            position: 0.into(),
            shared_pointer: SharedPointer::new(&comm)?,
            atomicity: Atomicity::default(),
            state: Mutex::new(State { view: Arc::default(), tuning, split: None }),
            comm,
        };
        file.reset_pointers(|| if mode.append { file.size() } else { Ok(0) })?;
        Ok(file)
    }

    /// Closes the file on all ranks, once their writes are on the disk.
    pub fn close(self) -> Result<()> {
        let Self { comm, mode, storage, shared_pointer, atomicity, .. } = self;
        let (synced, path) = (if mode.delete_on_close { Ok(()) } else { storage.sync() }, storage.path.clone());
        // NFS only renames a file that is deleted while it is open.
        drop(storage);
        // No other call on the file has this tag, so a rank that closes it too early is seen to be stuck here.
        let agree = |call: Call<'_>| comm.runtime().block_on(call.local().agree(synced));
        let mut outcome = comm.call(Tag::LAST).and_then(agree);
        if mode.delete_on_close {
            let deleted = if comm.rank() == Rank(0) { delete_file(&path) } else { Ok(()) };
            outcome = comm.together(async |team| team.agree(deleted).await);
        }
        shared_pointer.free().and(atomicity.free()).and(outcome)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has rank 0 do something once all ranks have come, and gives all the outcome.
    fn once(&self, action: impl FnOnce() -> Result<u64>) -> Result<u64> {
        self.comm.together(async |team| {
            team.barrier().await;
            team.outcome()?;
            let outcome = (team.rank() == 0).then(|| action().map(|word| word.to_le_bytes().into()));
            Ok(u64::from_le_bytes(team.bcast_outcome(outcome, 0).await?.try_into().unwrap_or_default()))
        })
    }

    fn reset_pointers(&self, position: impl FnOnce() -> Result<u64>) -> Result<()> {
        let set = |position| self.shared_pointer.update(Builtin::Replace, position).map(|_| position);
        self.once(|| set(position()?)).map(|position| self.position.store(position, Relaxed))
    }

    fn require_random_access(&self) -> Result<()> {
        ensure!(!self.mode.sequential, UnsupportedOperation, "a sequential file has only the shared pointer");
        Ok(())
    }

    fn require_writable(&self) -> Result<()> {
        ensure!(self.mode.write, ReadOnly, "the file was opened for reading only");
        Ok(())
    }

    /// A communicator of its own, with the file's group. Errors of the file's requests carry its context.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// The view in force.
    pub fn view(&self) -> Arc<View> {
        Arc::clone(&self.state().view)
    }

    /// Sets each rank's view, or none if any is in error. A `displacement` of `None` is the shared pointer's place.
    pub fn set_view(&self, displacement: Option<u64>, view: Result<View>) -> Result<()> {
        let view = view.and_then(|view| {
            ensure!(
                !(view.overlaps && self.mode.write),
                Io,
                "the filetype overlaps itself, and the file can be written"
            );
            Ok(view)
        });
        let mut view = self.comm.together(async |team| team.agree(view).await)?;
        let is_current = displacement.is_none();
        ensure!(
            is_current == self.mode.sequential,
            Arg,
            "MPI_DISPLACEMENT_CURRENT is for sequential files, and they need it"
        );
        view.displacement = displacement.map_or_else(|| self.view().byte_offset(self.shared_position()?), Ok)?;
        self.state().view = Arc::new(view);
        self.reset_pointers(|| Ok(0))
    }

    /// The file's bytes.
    pub fn size(&self) -> Result<u64> {
        self.storage.len()
    }

    /// `MPI_File_set_size`.
    pub fn set_size(&self, size: u64) -> Result<()> {
        self.resize(size, Storage::set_len)
    }

    /// `MPI_File_preallocate`.
    pub fn preallocate(&self, size: u64) -> Result<()> {
        self.resize(size, Storage::preallocate)
    }

    fn resize(&self, size: u64, resize: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        self.require_writable().and(self.require_random_access())?;
        self.comm.require_same(size, "sizes")?;
        // A cached write that reached the file later would lengthen it again.
        let published = self.storage.publish();
        self.storage.expire_cache();
        let resized = self.once(|| resize(&self.storage, size).map(|()| 0));
        self.storage.expire_cache();
        resized.and(published)
    }

    /// `MPI_File_sync`.
    pub fn sync(&self) -> Result<()> {
        self.storage.expire_cache();
        self.comm.together(async |team| team.agree(self.storage.sync()).await)
    }
}
