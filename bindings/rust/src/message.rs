//! Matched probes.

use std::fmt;
use std::marker::PhantomData;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Request, Result, Runtime, Tag};

use crate::data::{Buffer, zeroed};
use crate::point_to_point::source;
use crate::{Communicator, Data, ElementsMut, Source, Status};

/// A message that has been taken out of matching, so that no other receive or thread can get it. Dropping it throws the
/// message away.
pub struct Message<'mpi> {
    runtime: Runtime,
    /// There is none once it has been received, or if it is from nobody.
    message: Option<core::Message>,
    status: core::Status,
    mpi: PhantomData<&'mpi ()>,
}

impl<'mpi> Communicator<'mpi> {
    fn take_message(&self, from: impl Into<Source>, tag: Option<u32>, waits: bool) -> Result<Option<Message<'mpi>>> {
        let (found, runtime) = (self.comm.matched_probe(source(from), tag.map(Tag), waits)?, self.comm.runtime());
        Ok(found.map(|(message, status)| Message { runtime: runtime.clone(), message, status, mpi: PhantomData }))
    }

    /// Waits for a message, and takes it, to be received later.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     let message = world.matched_probe(Source::Any, ANY_TAG)?;
    ///     assert_eq!(message.status::<i32>()?.tag, 7);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn matched_probe(&self, from: impl Into<Source>, tag: impl Into<Option<u32>>) -> Result<Message<'mpi>> {
        let _call = RustCall::begin("MPI_Mprobe");
        Ok(self.take_message(from, tag.into(), true)?.expect("the probe waits"))
    }

    /// Like [`matched_probe`](Self::matched_probe), if there is a message now.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert!(world.try_matched_probe(Source::Any, ANY_TAG)?.is_none());
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn try_matched_probe(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Message<'mpi>>> {
        let _call = RustCall::begin("MPI_Improbe");
        self.take_message(from, tag.into(), false)
    }
}

impl Message<'_> {
    /// What a receive of `T`s would get.
    pub fn status<T: Data>(&self) -> Result<Status> {
        Status::of::<T>(self.status)
    }

    pub(crate) fn start(&mut self, room: &Buffer) -> Result<Request> {
        self.runtime.receive_message(self.message.take(), room)
    }

    pub(crate) fn is_of(&self, runtime: &Runtime) -> bool {
        self.runtime == *runtime
    }

    /// Receives it, if it fits the `room`. A longer one is an error.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     assert_eq!(world.matched_probe(0, 7)?.receive(&mut [0; 8])?.count, 3);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn receive<B: ElementsMut + ?Sized>(mut self, room: &mut B) -> Result<Status> {
        let _call = RustCall::begin("MPI_Mrecv");
        // SAFETY: the receive is waited for at once (rules 2 and 3 of `data`).
        let (room, _bools) = unsafe { room.lend_mut() };
        let request = self.start(&room)?;
        Status::after::<B::Item>(self.runtime.wait(request)?)
    }

    /// Receives it, however long it is.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// if me == 0 {
    ///     world.send(&[1, 2, 3], 1, 7)?;
    /// } else {
    ///     assert_eq!(world.matched_probe(0, 7)?.receive_vec::<i32>()?.0, [1, 2, 3]);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn receive_vec<T: Data>(self) -> Result<(Vec<T>, Status)> {
        let mut values = room_for(self.status.bytes);
        self.receive(&mut values).map(|status| (values, status))
    }
}

/// Enough values for a message of so many `bytes`.
pub(crate) fn room_for<T: Data>(bytes: usize) -> Vec<T> {
    vec![zeroed(); bytes.div_ceil(T::datatype().size().max(1))]
}

impl Drop for Message<'_> {
    fn drop(&mut self) {
        if self.message.is_some() {
            drop(self.start(&Buffer::empty()).and_then(|request| self.runtime.free_request(request)));
        }
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Message").field(&self.status).finish()
    }
}
