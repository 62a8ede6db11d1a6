//! Joining and leaving the job.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule_core::calls::RustCall;
use ferrule_core::{BsendBuffer, CLibrary, Class, Comm, Result, Runtime, Span, at_successful_exit, ensure};

use crate::Communicator;

/// The version of the standard, and its subversion.
pub const MPI_VERSION: (u32, u32) = (5, 0);
/// The name and version of the library.
pub const LIBRARY_VERSION: &str = concat!("Ferrule ", env!("CARGO_PKG_VERSION"));

/// The name of this machine.
pub fn processor_name() -> String {
    ferrule_core::host_name()
}

/// Seconds since some moment in the past, as `MPI_Wtime` gives them. Only ranks on one machine share that moment.
#[inline]
pub fn time() -> f64 {
    ferrule_core::time()
}

/// The seconds between two ticks of [`time`].
pub fn time_resolution() -> f64 {
    ferrule_core::tick()
}

/// For a step that needs the other ranks, who may never come once this one has panicked.
pub(crate) fn end_job_if_panicking(comm: &Comm) {
    if std::thread::panicking() {
        comm.runtime().abort(Runtime::PANICKED);
    }
}

/// This process's membership of its job.
///
/// Dropping it finalizes, which waits for the other ranks. If they are seen to wait for this one instead, the drop
/// returns, so that an error on its way out of `main` is printed and ends the job. Dropping it in a panic ends the job at
/// once.
pub struct Mpi {
    world: Communicator<'static>,
    alone: Communicator<'static>,
    parent: Option<Communicator<'static>>,
    pub(crate) membership: Arc<Membership>,
    is_finalized: bool,
}

/// What leaving the job takes, on whichever thread.
pub(crate) struct Membership {
    world: Comm,
    /// The attached buffer.
    bsend: Mutex<Option<Vec<u8>>>,
    /// The C library, if it is this one's to finalize.
    pub(crate) c_library: OnceLock<&'static CLibrary>,
}

impl Membership {
    fn bsend(&self) -> MutexGuard<'_, Option<Vec<u8>>> {
        self.bsend.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn leave(&self) -> Result<()> {
        let runtime = self.world.runtime();
        runtime.detach_buffer(runtime.attachment());
        runtime.finalize(&self.world)?;
        // It comes second, since only the launcher's own rank can be told that others wait for it.
        self.c_library.get().map_or(Ok(()), |library| (library.finalize)().or(Class::Other))
    }

    fn leave_aloud(&self) {
        self.leave().unwrap_or_else(|error| self.world.runtime().say(error));
    }
}

impl Mpi {
    /// Joins the job that a launcher started this process in, or makes a job of one. It works once in a process.
    ///
    /// If C or Python has initialized MPI already, the job has the same ranks as theirs.
    pub fn init() -> Result<Self> {
        static STARTED: AtomicBool = AtomicBool::new(false);
        ensure!(!STARTED.swap(true, Ordering::Relaxed), Other, "MPI can be initialized only once in a process");
        Self::of(Runtime::start()?)
    }

    pub(crate) fn of((world, alone): (Comm, Comm)) -> Result<Self> {
        Ok(Self {
            parent: world.connect_to_parent()?.map(Communicator::new),
            membership: Arc::new(Membership {
                world: world.clone(),
                bsend: Mutex::default(),
                c_library: OnceLock::new(),
            }),
            world: Communicator::new(world),
            alone: Communicator::new(alone),
            is_finalized: false,
        })
    }

    /// Stays in the job until the process exits, so that communicators and futures can go to `tokio::spawn` or
    /// `thread::spawn`. An exit with success finalizes, and any other ends the job.
    pub fn until_exit(self) -> &'static Self {
        let membership = Arc::clone(&self.membership);
        at_successful_exit(move || {
            let _call = RustCall::begin_at("MPI_Finalize", None);
            membership.world.runtime().await_last_steps();
            membership.leave_aloud();
        });
        Box::leak(Box::new(self))
    }

    /// All the job's ranks.
    pub fn world(&self) -> &Communicator<'_> {
        &self.world
    }

    /// This rank by itself: `MPI_COMM_SELF`.
    pub fn alone(&self) -> &Communicator<'_> {
        &self.alone
    }

    /// The intercommunicator with the ranks that have [spawned](Communicator::spawn) this job, if any have.
    pub fn parent(&self) -> Option<&Communicator<'_>> {
        self.parent.as_ref()
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.world.comm.runtime()
    }

    /// How many processes could usefully run, spawned ones included, if the launcher says.
    pub fn universe_size(&self) -> Option<usize> {
        self.runtime().universe_size().map(|size| size as usize)
    }

    /// Which of the job's programs this is, from 0, if the launcher says.
    pub fn app_number(&self) -> Option<usize> {
        self.runtime().app_number().map(|number| number as usize)
    }

    /// Opens a port at which this rank can [`accept`](Communicator::accept), and gives its name. Whoever has the name
    /// can connect.
    pub fn open_port(&self) -> Result<String> {
        self.runtime().open_port()
    }

    /// Closes it.
    pub fn close_port(&self, name: &str) -> Result<()> {
        self.runtime().close_port(name)
    }

    /// Hands over the memory that [`Mode::Buffered`](crate::Mode::Buffered) sends use: as many bytes as its length.
    pub fn attach_buffer(&self, mut buffer: Vec<u8>) -> Result<()> {
        // SAFETY: the vector is kept, untouched, until it has been detached (rule 2 of `data`).
        let span = unsafe { Span::new(buffer.as_mut_ptr(), buffer.len()) };
        self.runtime().attach_buffer(self.runtime().attachment(), BsendBuffer::Lent(span))?;
        *self.membership.bsend() = Some(buffer);
        Ok(())
    }

    /// Waits for the buffered messages to leave, and gives the attached buffer back.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// mpi.attach_buffer(vec![0; 4096])?;
    /// world.send_in(Mode::Buffered, &[7], 1 - me, 0)?;
    /// world.receive(&mut [0], 1 - me, 0)?;
    /// assert!(mpi.detach_buffer().is_some());
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn detach_buffer(&self) -> Option<Vec<u8>> {
        let _call = RustCall::begin("MPI_Buffer_detach");
        self.runtime().detach_buffer(self.runtime().attachment());
        self.membership.bsend().take()
    }

    /// Whether the job goes on when a rank dies, as `mpiexec --with-ft mpi` has it.
    pub fn outlives_ranks(&self) -> bool {
        self.runtime().outlives_ranks()
    }

    /// Ends the whole job with an exit status.
    pub fn abort(&self, status: i32) -> ! {
        self.runtime().abort(status)
    }

    /// Leaves the job, together with the other ranks. Unlike a drop, it reports an error, and waits whatever happens.
    ///
    /// ```
    /// # fn main() -> ferrule_mpi::Result<()> {
    /// let mpi = ferrule_mpi::Mpi::init()?;
    /// mpi.world().barrier()?;
    /// mpi.finalize()
    /// # }
    /// ```
    #[track_caller]
    pub fn finalize(mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_Finalize");
        self.is_finalized = true;
        self.runtime().await_last_steps();
        self.membership.leave()
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        if self.runtime().is_forked() {
            return;
        }
        end_job_if_panicking(&self.world.comm);
        if !self.is_finalized {
            let (_call, membership) = (RustCall::begin_at("MPI_Finalize", None), Arc::clone(&self.membership));
            self.runtime().take_last_step("MPI_Finalize", move || membership.leave_aloud());
        }
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi").field("world", &self.world).field("parent", &self.parent).finish_non_exhaustive()
    }
}
