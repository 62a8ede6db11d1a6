//! Trading communicators with C, Fortran and Python in the same process.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferrule_core::calls::RustCall;
use ferrule_core::{CLibrary, Class, Host, Result, Runtime, Stage, ensure};

use crate::{Communicator, Mpi};

/// C's `MPI_Comm` in any of Ferrule's three ABIs, for the parameters of `extern "C"` functions.
///
/// It is as wide as a pointer. With MPICH's ABI, C has an `int`, which is passed in the same way but stored differently.
/// For a variable or a field of that type, take [`to_int`](Self::to_int).
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct MpiComm(isize);

impl MpiComm {
    /// The handle as an `int`: C's with MPICH's ABI, and for a [`CCommunicator`] Fortran's with every ABI.
    pub fn to_int(self) -> i32 {
        self.0 as i32
    }
}

/// From mpi4py's `comm.handle`.
impl From<usize> for MpiComm {
    fn from(handle: usize) -> Self {
        Self(handle.cast_signed())
    }
}

/// A communicator of the C library's that has the same ranks as a [`Communicator`]. Dropping it frees it.
pub struct CCommunicator<'mpi> {
    library: &'static CLibrary,
    handle: MpiComm,
    mpi: PhantomData<&'mpi ()>,
}

impl CCommunicator<'_> {
    /// What to pass to C. It is valid until this is dropped.
    pub fn handle(&self) -> MpiComm {
        self.handle
    }
}

impl Drop for CCommunicator<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own. If C has finalized, it is gone already, and the call only says so.
        drop(unsafe { (self.library.free)(self.handle.0) }.or(Class::Comm));
    }
}

impl std::fmt::Debug for CCommunicator<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("CCommunicator").field(&self.handle).finish()
    }
}

impl Mpi {
    /// Initializes the C library that the program is linked to, on the job's ranks, unless C has called `MPI_Init` itself.
    /// It is finalized with this. Collective.
    ///
    /// ```no_run
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// mpi.init_c()?; // PETSc, HDF5 and the like now find MPI initialized.
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn init_c(&self) -> Result<()> {
        let (_call, library, mut is_first) = (RustCall::begin("MPI_Init_thread"), CLibrary::find()?, false);
        (library.init)(&mut is_first).or(Class::Other)?;
        if is_first {
            self.membership.c_library.get_or_init(|| library);
        }
        Ok(())
    }

    /// A job of the ranks of a communicator that C or Python has passed. All its ranks call this, and no others need to.
    ///
    /// It has transports of its own, which take about as long to set up as a job's, so keep it for as long as it is needed.
    /// Dropping it is collective, and leaves the caller's MPI as it was.
    ///
    /// # Safety
    ///
    /// No other thread frees the communicator, or calls a collective on it, during the call.
    ///
    /// ```no_run
    /// use ferrule_mpi::{Mpi, MpiComm, Op};
    ///
    /// /// In C: `int64_t sum(MPI_Comm comm, int64_t mine);`
    /// #[unsafe(no_mangle)]
    /// unsafe extern "C" fn sum(comm: MpiComm, mine: i64) -> i64 {
    ///     let mpi = unsafe { Mpi::from_c(comm) }.unwrap();
    ///     mpi.world().all_reduce_one(mine, &Op::SUM).unwrap()
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn from_c(comm: MpiComm) -> Result<Self> {
        let library = CLibrary::find()?;
        // SAFETY: the library fills the place if it succeeds, and the caller keeps the communicator alive.
        Self::of(Runtime::start_as_guest(unsafe { Host::made_by(|host| (library.host)(comm.0, host), Class::Comm) }?)?)
    }
}

impl<'mpi> Communicator<'mpi> {
    /// The same ranks, in the same order, as a communicator for C or Fortran, once [that is initialized](Mpi::init_c).
    /// Collective.
    ///
    /// Like a duplicate, it is a channel of its own: what C sends on it, C receives.
    ///
    /// ```no_run
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # unsafe extern "C" fn solve(_: MpiComm) {} /*
    /// unsafe extern "C" {
    ///     fn solve(comm: MpiComm);
    /// }
    /// # */
    /// mpi.init_c()?;
    /// let half = world.split((me % 2) as u32, 0)?.to_c()?;
    /// unsafe { solve(half.handle()) };
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn to_c(&self) -> Result<CCommunicator<'mpi>> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let (_call, library) = (RustCall::begin("MPI_Comm_create_from_group"), CLibrary::find()?);
        let has_joined = (library.stage)() == Stage::Joined;
        ensure!(has_joined, Other, "the C library is not initialized; call `Mpi::init_c` on all ranks first");
        let is_of_one_job = !self.comm.is_inter() && self.comm.is_within_job();
        ensure!(is_of_one_job, Comm, "C can be given neither an intercommunicator, nor ranks of two jobs");
        let mut all = vec![[0; 2]; self.size()];
        self.all_gather(&[[(library.rank)(), MADE.fetch_add(1, Relaxed)]], &mut all)?;
        let (ranks, mut handle): (Vec<_>, _) = (all.iter().map(|[rank, _]| *rank).collect(), 0);
        // SAFETY: there are so many ranks.
        unsafe { (library.create)(ranks.as_ptr(), ranks.len(), all[0][1].into(), &mut handle) }.or(Class::Comm)?;
        Ok(CCommunicator { library, handle: MpiComm(handle), mpi: PhantomData })
    }
}
