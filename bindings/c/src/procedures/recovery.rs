//! Going on after a rank has died.

use std::sync::mpsc::{Receiver, channel};

use ferrule_core::{Comm, Request};

use super::communicators::New;
use super::groups::Members;
use crate::arguments::{Output, Variable};
use crate::failure::Result;
use crate::handle::{Handle, Object};
use crate::watchers;

pub(crate) fn x_comm_revoke(comm: &Comm) -> Result<()> {
    Ok(comm.revoke()?)
}

pub(crate) fn x_comm_is_revoked(comm: &Comm, flag: Output) -> Result<()> {
    flag.set_exactly(comm.is_revoked())
}

pub(crate) fn x_comm_get_failed(comm: &Comm, group: Variable<Members>) -> Result<()> {
    group.export(comm.failed(), comm.session())
}

pub(crate) fn x_comm_ack_failed(comm: &Comm, count: usize, acknowledged: Output) -> Result<()> {
    acknowledged.set_exactly(comm.acknowledge_failures(count))
}

pub(crate) fn x_comm_failure_ack(comm: &Comm) -> Result<()> {
    comm.acknowledge_failures(usize::MAX);
    Ok(())
}

pub(crate) fn x_comm_failure_get_acked(comm: &Comm, group: Variable<Members>) -> Result<()> {
    group.export(comm.acknowledged_failures(), comm.session())
}

pub(crate) fn x_comm_agree(comm: &Comm, flag: Output) -> Result<()> {
    let mut bits = flag.get() as u32;
    let outcome = comm.agree(&mut bits);
    flag.set(bits.cast_signed());
    Ok(outcome?)
}

/// A variable of the program's that is written when a request completes.
struct Lent(Output);

// SAFETY: the program leaves the variable to the request, whichever thread completes that (rule 2 of the crate).
unsafe impl Send for Lent {}

impl Lent {
    fn set(&self, bits: u32) {
        self.0.set(bits.cast_signed());
    }
}

pub(crate) fn x_comm_iagree(comm: &Comm, flag: Output, request: Variable<Request>) -> Result<()> {
    let (lent, (deliver, delivered)) = (Lent(flag), channel());
    let started = comm.start_agreement(flag.get() as u32, move |bits| _ = deliver.send(bits))?;
    hand_over(started, delivered, move |bits| lent.set(bits));
    request.start(Ok(started))
}

pub(crate) fn x_comm_shrink(comm: Handle<Comm>, new: New) -> Result<()> {
    new.derive(comm.shrink(), comm)
}

/// Programs give the new communicator its handler before the request completes, so it has its handle at once.
pub(crate) fn x_comm_ishrink(comm: Handle<Comm>, new: New, request: Variable<Request>) -> Result<()> {
    new.derive(Ok(comm.placeholder()), comm)?;
    let (handle, (deliver, delivered)) = (new.raw(), channel());
    let started = comm.start_shrinking(move |shrunk| shrunk.into_iter().for_each(|it| _ = deliver.send(it)));
    let started = started.inspect_err(|_| drop(new.free()))?;
    // SAFETY: the program may not use the communicator until the call that completes the request has returned.
    hand_over(started, delivered, move |shrunk| unsafe { Comm::slab().refill(handle, shrunk) });
    request.start(Ok(started))
}

/// Has the call that finds a `request` complete `give` the program what that has `delivered`.
fn hand_over<T: Send + 'static>(request: Request, delivered: Receiver<T>, give: impl Fn(T) + Send + 'static) {
    watchers::watch(request, move |_| delivered.try_iter().for_each(&give));
}
