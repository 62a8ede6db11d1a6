//! What a window must keep for as long as any other rank may use it.

use std::mem::ManuallyDrop;

use super::Allocation;
use super::control::Control;
use super::memory::SharedParts;
use crate::comm::Comm;
use crate::engine::{Attendance, CounterSet, HandlerId, Lease};
use crate::error::Result;
use crate::runtime::Runtime;
use crate::status::Status;

/// What the window's pointers lead into.
pub(super) struct Memory {
    pub(super) shared: Option<SharedParts>,
    pub(super) _private: Option<Allocation>,
    /// The rank's own control words, unless they are in `shared`.
    pub(super) _control: Box<Control>,
}

/// Dropping it leaks all of it, as [rule 1 of windows](super) asks.
pub(super) struct Holdings {
    pub(super) handler: HandlerId,
    pub(super) counters: CounterSet,
    /// Keeps the rank's own part registered for RDMA.
    pub(super) pin: Option<Lease>,
    pub(super) memory: ManuallyDrop<Memory>,
}

impl Holdings {
    /// # Safety
    ///
    /// All ranks that live have stopped using the window.
    unsafe fn release(self, runtime: &Runtime) {
        let mut engine = runtime.lock();
        engine.remove_handler(self.handler);
        engine.counters().close(self.counters);
        self.pin.into_iter().for_each(|pin| engine.unpin(pin));
        drop(engine);
        drop(ManuallyDrop::into_inner(self.memory));
    }

    /// Keeps it for the other ranks alone, after the program has been told that the window is gone.
    pub(super) fn retire(&self, runtime: &Runtime) {
        self.pin.iter().for_each(|pin| runtime.lock().hide_pin(pin));
    }

    /// Ends the window of a `comm` whose last barrier `has_ended`, or else has failed.
    ///
    /// That barrier may fail at some ranks only, and then says nothing of whether the others have come. So in a job that
    /// outlives its ranks all vote in an agreement too, for which nobody waits.
    ///
    /// # Safety
    ///
    /// This rank has stopped using the window, and all ranks enter that barrier only once they have.
    pub(super) unsafe fn free(self, comm: &Comm, has_ended: bool) -> Result<()> {
        let runtime = comm.runtime().clone();
        let mut kept = Some(self);
        if let Some(holdings) = kept.take_if(|_| has_ended) {
            // SAFETY: all ranks have entered the barrier.
            unsafe { holdings.release(&runtime) };
        }
        if !runtime.outlives_ranks() {
            return Ok(());
        }
        kept.iter().for_each(|holdings| holdings.retire(&runtime));
        let agreement = runtime.vote(comm.participants(), 0, None)?;
        let request = comm.runtime().spawn(comm.context(), Attendance::Eventual, async move {
            agreement.decision().await;
            // SAFETY: a rank votes only after the barrier, and the decision comes when all that live have.
            kept.into_iter().for_each(|holdings| unsafe { holdings.release(&runtime) });
            Ok(Status::EMPTY)
        })?;
        comm.runtime().free_request(request)
    }
}
