//! Dynamic processes: what a process needs in order to be reached by those of other jobs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use ferrule_transports::EndpointAddress;

use super::{Runtime, open};
use crate::envelope::Tag;
use crate::error;
use crate::error::Result;

/// The last tag given to a port, and the tags of this process's open ports.
#[derive(Default)]
pub(crate) struct Ports(Mutex<(u32, Vec<u32>)>);

impl Ports {
    pub(crate) fn open(&self) -> u32 {
        let (last, open) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *last = (*last + 1) & Tag::MAX.0;
        open.push(*last);
        *last
    }

    pub(crate) fn is_open(&self, tag: u32) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.contains(&tag)
    }

    pub(crate) fn close(&self, tag: u32) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.retain(|&open| open != tag);
    }
}

impl Runtime {
    pub(crate) fn ports(&self) -> &Ports {
        &self.0.ports
    }

    /// What a process of another job needs to reach this one. A job on one node opens a network only now.
    pub(crate) fn address_for_other_jobs(&self) -> Result<EndpointAddress> {
        // A process of another job may bring this one together with other ranks of its own job.
        self.await_job();
        let mut engine = self.lock();
        if !engine.transports().has_network() {
            open::open_for_other_jobs(self.process(), engine.transports())?;
            engine.note_change();
            self.0.poll_cost.store(engine.transports().poll_cost(), Relaxed);
        }
        Ok(engine.transports().address())
    }

    /// The same in at most `room` bytes, for a port's name.
    pub(crate) fn short_address(&self, room: usize) -> Result<EndpointAddress> {
        self.address_for_other_jobs()?;
        self.lock().transports().short_address(room).map_err(|cause| error!(Port, "{cause}"))
    }
}
