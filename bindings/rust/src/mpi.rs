//! Joining and leaving the job.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_core::calls::RustCall;
use ferrule_core::{BsendBuffer, Result, Runtime, Span, ensure};

use crate::Communicator;

/// For a step that needs the other ranks, who may never come once this one has panicked.
pub(crate) fn end_job_if_panicking(comm: &ferrule_core::Comm) {
    if std::thread::panicking() {
        comm.runtime().abort(Runtime::PANICKED);
    }
}

/// This process's membership of its job. Dropping it finalizes; dropping it in a panic ends the whole job, since the
/// other ranks would wait for ever.
pub struct Mpi {
    world: Communicator<'static>,
    /// The attached buffer.
    bsend: Cell<Option<Vec<u8>>>,
    is_finalized: bool,
}

impl Mpi {
    /// Joins the job that a launcher started this process in, or makes a job of one. It works once in a process.
    pub fn init() -> Result<Self> {
        static STARTED: AtomicBool = AtomicBool::new(false);
        ensure!(!STARTED.swap(true, Ordering::Relaxed), Other, "MPI can be initialized only once in a process");
        let (world, _) = Runtime::start()?;
        // A job that was spawned must answer its parents, even if it has nothing to say to them.
        world.connect_to_parent()?;
        Ok(Self { world: Communicator::new(world), bsend: Cell::new(None), is_finalized: false })
    }

    /// All the job's ranks.
    pub fn world(&self) -> &Communicator<'_> {
        &self.world
    }

    fn runtime(&self) -> &Runtime {
        self.world.comm.runtime()
    }

    /// Hands over the memory that [`Mode::Buffered`](crate::Mode::Buffered) sends use: as many bytes as its length.
    pub fn attach_buffer(&self, mut buffer: Vec<u8>) -> Result<()> {
        // SAFETY: the vector is kept, untouched, until it has been detached (rule 2 of `data`).
        let span = unsafe { Span::new(buffer.as_mut_ptr(), buffer.len()) };
        self.runtime().attach_buffer(self.runtime().attachment(), BsendBuffer::Lent(span))?;
        self.bsend.set(Some(buffer));
        Ok(())
    }

    /// Waits for the buffered messages to leave, and gives the attached buffer back.
    #[track_caller]
    pub fn detach_buffer(&self) -> Option<Vec<u8>> {
        let _call = RustCall::begin("MPI_Buffer_detach");
        self.runtime().detach_buffer(self.runtime().attachment());
        self.bsend.take()
    }

    /// Whether the job goes on when a rank dies, as `mpiexec --with-ft mpi` has it.
    pub fn outlives_ranks(&self) -> bool {
        self.runtime().outlives_ranks()
    }

    /// Ends the whole job with an exit status.
    pub fn abort(&self, status: i32) -> ! {
        self.runtime().abort(status)
    }

    /// Leaves the job, together with the other ranks. Unlike a drop, it reports an error.
    #[track_caller]
    pub fn finalize(mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_Finalize");
        self.leave()
    }

    fn leave(&mut self) -> Result<()> {
        let _call = RustCall::begin_at("MPI_Finalize", None);
        self.is_finalized = true;
        self.detach_buffer();
        self.runtime().finalize(&self.world.comm)
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        end_job_if_panicking(&self.world.comm);
        if !self.is_finalized {
            self.leave().unwrap_or_else(|error| self.runtime().say(error));
        }
    }
}
