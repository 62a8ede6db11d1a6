//! Operations that are set up once and started many times.

use std::marker::PhantomData;

use ferrule_core::calls::RustCall;
use ferrule_core::{Mode, Request, Result, Runtime, Tag, ensure};

use crate::communicator::rank;
use crate::data::Buffer;
use crate::data::sealed::LendMut;
use crate::point_to_point::source;
use crate::{Communicator, Data, Source, Status};

/// A send or receive that owns its data, which on RDMA is then registered only once. Dropping it cancels it.
pub struct Persistent<'mpi, T> {
    runtime: Runtime,
    request: Request,
    data: Vec<T>,
    is_active: bool,
    mpi: PhantomData<&'mpi ()>,
}

impl<'mpi> Communicator<'mpi> {
    fn persist<T: Data>(
        &self,
        mut data: Vec<T>,
        make: impl FnOnce(&Buffer) -> Result<Request>,
    ) -> Result<Persistent<'mpi, T>> {
        // SAFETY: the vector never moves its values, is lent out only between operations, and outlives the request
        // (rule 2 of `data`).
        let request = make(&unsafe { data.lend_mut() })?;
        Ok(Persistent { runtime: self.comm.runtime().clone(), request, data, is_active: false, mpi: PhantomData })
    }

    /// Sets up sends of `data`.
    #[track_caller]
    pub fn persistent_send<T: Data>(
        &self,
        mode: Mode,
        data: Vec<T>,
        to: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Persistent<'mpi, T>> {
        let _call = RustCall::begin("MPI_Send_init");
        self.persist(data, |buffer| self.comm.send_init(buffer, to.into().map(rank), Tag(tag), mode))
    }

    /// Sets up receives into `data`.
    #[track_caller]
    pub fn persistent_receive<T: Data>(
        &self,
        data: Vec<T>,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Persistent<'mpi, T>> {
        let _call = RustCall::begin("MPI_Recv_init");
        self.persist(data, |buffer| self.comm.recv_init(buffer, source(from), tag.into().map(Tag)))
    }
}

impl<T: Data> Persistent<'_, T> {
    /// Starts it, unless it is under way.
    #[track_caller]
    pub fn start(&mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_Start");
        self.runtime.start_request(self.request).map(|()| self.is_active = true)
    }

    /// Waits for it, if it is under way.
    #[track_caller]
    pub fn wait(&mut self) -> Result<Status> {
        let _call = RustCall::begin("MPI_Wait");
        self.runtime.await_receipts([self.request].into_iter());
        let completion = self.runtime.wait(self.request)?;
        self.is_active = false;
        Status::after::<T>(completion)
    }

    /// The data, unless the operation is under way.
    pub fn data(&mut self) -> Result<&mut [T]> {
        ensure!(!self.is_active, Pending, "the data is in use until the operation has been waited for");
        Ok(&mut self.data)
    }
}

impl<T> Drop for Persistent<'_, T> {
    fn drop(&mut self) {
        let (runtime, request) = (&self.runtime, self.request);
        drop(runtime.cancel(request).and_then(|()| runtime.wait(request)).and_then(|_| runtime.free_request(request)));
    }
}
