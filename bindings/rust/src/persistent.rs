//! Operations that are set up once and started many times.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;

use ferrule_core::calls::RustCall;
use ferrule_core::{Mode, Request, Result, Runtime, ensure};

use crate::data::sealed::{Bools, LendMut};
use crate::{Communicator, Data, Operation, Source, Status};

/// An operation that owns its data, which on RDMA is then registered only once. Dropping it cancels a send or a receive,
/// and leaves a collective that is under way to end by itself, in memory that is never freed.
pub struct Persistent<'mpi, T> {
    runtime: Runtime,
    request: Request,
    bools: Bools,
    /// What it sends, unless it has only its room.
    data: Option<Vec<T>>,
    room: Vec<T>,
    is_collective: bool,
    is_active: bool,
    place: &'static Location<'static>,
    mpi: PhantomData<&'mpi ()>,
}

impl<'mpi> Communicator<'mpi> {
    /// Sets up any `operation`. For a collective that is collective, and the ranks may then start several in different
    /// orders.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut sum = world.persistent(Operation::all_reduce([0], [0], &Op::SUM))?;
    /// for round in 0..3 {
    ///     sum.data()?[0] = round;
    ///     sum.start()?;
    ///     sum.wait()?;
    ///     assert_eq!(sum.received()?, [2 * round]);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn persistent<T: Data>(
        &self,
        operation: Operation<impl Into<Vec<T>>, impl Into<Vec<T>>>,
    ) -> Result<Persistent<'mpi, T>> {
        let Operation { data, room, kind } = operation;
        let _call = RustCall::begin(kind.names().persistent);
        let (mut data, mut room) = (data.into(), room.into());
        let (is_collective, has_data) = (kind.is_collective(), !kind.has_no_data());
        // SAFETY: the vectors never move their values, are lent out only between operations, and outlive the request
        // (rules 2 and 3 of `data`). The data is lent as the room is, since the program writes it between operations.
        let ((sent, _), (filled, bools)) = unsafe { (data.lend_mut(), room.lend_mut()) };
        Ok(Persistent {
            request: kind.plan(&self.comm, sent, filled)?.init(&self.comm)?,
            runtime: self.comm.runtime().clone(),
            bools,
            data: has_data.then_some(data),
            room,
            is_collective,
            is_active: false,
            place: Location::caller(),
            mpi: PhantomData,
        })
    }

    /// Sets up sends of `data`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut send = world.persistent_send(Mode::Standard, vec![7], 1 - me, 0)?;
    /// send.start()?;
    /// world.receive(&mut [0], 1 - me, 0)?;
    /// send.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn persistent_send<T: Data>(
        &self,
        mode: Mode,
        data: Vec<T>,
        to: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Persistent<'mpi, T>> {
        self.persistent(Operation::send_in(mode, data, to, tag))
    }

    /// Sets up receives into `data`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut receive = world.persistent_receive(vec![0], 1 - me, 0)?;
    /// receive.start()?;
    /// world.send(&[7], 1 - me, 0)?;
    /// receive.wait()?;
    /// assert_eq!(receive.received()?, [7]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn persistent_receive<T: Data>(
        &self,
        data: Vec<T>,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Persistent<'mpi, T>> {
        self.persistent(Operation::receive(data, from, tag))
    }
}

impl<T: Data> Persistent<'_, T> {
    /// Starts it, unless it is under way.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut barrier = world.persistent(Operation::barrier())?;
    /// barrier.start()?;
    /// barrier.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start(&mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_Start");
        self.runtime.start_request(self.request).map(|()| self.is_active = true)
    }

    /// Waits for it, if it is under way.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut receive = world.persistent_receive(vec![0; 8], me, 0)?;
    /// receive.start().and(world.send(&[1, 2], me, 0))?;
    /// assert_eq!(receive.wait()?.count, 2);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait(&mut self) -> Result<Status> {
        let _call = RustCall::begin("MPI_Wait");
        self.runtime.await_receipts([self.request].into_iter());
        let completion = self.runtime.wait(self.request)?;
        self.is_active = false;
        self.bools.make_valid();
        Status::after::<T>(completion)
    }

    /// Whether waiting would return at once.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut barrier = world.persistent(Operation::barrier())?;
    /// barrier.start()?;
    /// while !barrier.is_complete()? {
    ///     // Compute here.
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.runtime.all_complete([self.request].into_iter())
    }

    /// The data that it sends, or its only buffer, unless the operation is under way.
    pub fn data(&mut self) -> Result<&mut [T]> {
        check_inactive(self.is_active).map(|()| &mut self.data.as_mut().unwrap_or(&mut self.room)[..])
    }

    /// What it has received, unless the operation is under way.
    pub fn received(&self) -> Result<&[T]> {
        check_inactive(self.is_active).map(|()| &self.room[..])
    }
}

pub(crate) fn check_inactive(is_active: bool) -> Result<()> {
    ensure!(!is_active, Pending, "the data is in use until the operation has been waited for");
    Ok(())
}

impl<T> Drop for Persistent<'_, T> {
    fn drop(&mut self) {
        let (runtime, request) = (&self.runtime, self.request);
        if self.is_collective && self.is_active && runtime.all_complete([request].into_iter()) != Ok(true) {
            // Waiting could hide an error for ever, so the buffers are left to the operation.
            std::mem::forget((std::mem::take(&mut self.bools), self.data.take(), std::mem::take(&mut self.room)));
        } else {
            drop(runtime.cancel(request).and_then(|()| runtime.wait(request)));
        }
        drop(runtime.free_request(request));
    }
}

impl<T> fmt::Debug for Persistent<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("made_at", self.place).field("is_active", &self.is_active).finish()
    }
}
