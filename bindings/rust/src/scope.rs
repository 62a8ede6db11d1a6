//! Nonblocking operations.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::ptr::NonNull;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Collective, Comm, Completion, Found, Mode, Result, Tag};

use crate::collectives::{broadcast, reduction};
use crate::communicator::rank;
use crate::data::Buffer;
use crate::mpi::end_job_if_panicking;
use crate::point_to_point::source;
use crate::{Communicator, Data, Elements, ElementsMut, Op, Source, Status};

/// Starts operations that borrow their data. See [`Communicator::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Comm,
    /// The scope owns the operations, so that nothing depends on the handles' being dropped.
    started: RefCell<Vec<Option<core::Request>>>,
    has_collectives: Cell<bool>,
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Completes what is left, also in a panic.
struct Closing<'a>(&'a Comm, &'a RefCell<Vec<Option<core::Request>>>, &'a Cell<bool>);

impl Closing<'_> {
    fn wait_for_all(&self) -> Result<()> {
        let runtime = self.0.runtime();
        if runtime.outlives_ranks() {
            // After a loss the others may wait for a revocation, which the program can make only outside the scope.
            let active = runtime.wait_all_until_loss(self.1.borrow().iter().flatten().map(|&it| (it, it)));
            active.into_iter().for_each(|request| drop(runtime.cancel(request)));
        }
        let outcomes = self.1.take().into_iter().flatten().map(|request| runtime.wait(request)?.into_result());
        // Every one is waited for, even after one has failed.
        outcomes.filter_map(Result::err).reduce(|first, _| first).map_or(Ok(()), Err)
    }
}

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        if self.2.get() {
            end_job_if_panicking(self.0);
        }
        self.1.borrow().iter().flatten().for_each(|&request| drop(self.0.runtime().cancel(request)));
        drop(self.wait_for_all());
    }
}

impl Communicator<'_> {
    /// Runs `body`, and then waits for the operations that it started and did not wait for. If it fails or panics,
    /// or one of them meets with a lost rank, they are cancelled first. A collective cannot be, so after one a panic ends
    /// the job.
    ///
    /// ```
    /// # fn main() -> ferrule_mpi::Result<()> { ferrule_mpi::launch(2, |mpi| {
    /// let world = mpi.world();
    /// let (other, mine, mut theirs) = (1 - world.rank(), [world.rank()], [0]);
    /// world.scope(|scope| {
    ///     scope.receive(&mut theirs, other, 0)?;
    ///     scope.send(&mine, other, 0)?;
    ///     // Compute here.
    ///     Ok(())
    /// })?;
    /// assert_eq!(theirs, [other]);
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let scope = Scope {
            comm: &self.comm,
            started: RefCell::default(),
            has_collectives: Cell::new(false),
            lifetimes: PhantomData,
        };
        let closing = Closing(&self.comm, &scope.started, &scope.has_collectives);
        let value = body(&scope)?;
        if scope.started.borrow().is_empty() {
            return Ok(value);
        }
        let _call = RustCall::begin("MPI_Waitall");
        self.comm.runtime().await_receipts(scope.started.borrow().iter().flatten().copied());
        closing.wait_for_all().map(|()| value)
    }
}

impl<'scope> Scope<'scope, '_> {
    #[inline]
    fn keep(&'scope self, started: Result<core::Request>) -> Result<Request<'scope>> {
        let (request, mut all) = (started?, self.started.borrow_mut());
        all.push(Some(request));
        Ok(Request { comm: self.comm, all: &self.started, index: all.len() - 1, request })
    }

    fn start(&self, collective: Collective<'static>) -> Result<core::Request> {
        self.has_collectives.set(true);
        self.comm.start(collective)
    }

    /// Starts an operation that writes `data`, which its handle gives back.
    #[inline]
    fn fill<B: ElementsMut + ?Sized>(
        &'scope self,
        data: &'scope mut B,
        start: impl FnOnce(Buffer) -> Result<core::Request>,
    ) -> Result<Receiving<'scope, B>> {
        let mut data = NonNull::from(data);
        // SAFETY: the data is borrowed until the scope has waited, and is not used before the operation is complete
        // (rule 2 of `data`).
        let request = self.keep(start(unsafe { data.as_mut().lend_mut() }))?;
        Ok(Receiving { request, data, borrow: PhantomData })
    }

    /// Starts a send.
    #[inline]
    #[track_caller]
    pub fn send(
        &'scope self,
        data: &'scope (impl Elements + ?Sized),
        to: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Request<'scope>> {
        self.send_in(Mode::Standard, data, to, tag)
    }

    /// Starts a send in another mode.
    #[inline]
    #[track_caller]
    pub fn send_in(
        &'scope self,
        mode: Mode,
        data: &'scope (impl Elements + ?Sized),
        to: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Request<'scope>> {
        let _call = RustCall::begin(["MPI_Isend", "MPI_Issend", "MPI_Ibsend"][mode as usize]);
        // SAFETY: the data is borrowed until the scope has waited (rule 2 of `data`).
        self.keep(self.comm.isend(&unsafe { data.lend() }, to.into().map(rank), Tag(tag), mode))
    }

    /// Starts a receive.
    #[inline]
    #[track_caller]
    pub fn receive<B: ElementsMut + ?Sized>(
        &'scope self,
        data: &'scope mut B,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Receiving<'scope, B>> {
        let _call = RustCall::begin("MPI_Irecv");
        self.fill(data, |buffer| self.comm.irecv(&buffer, source(from), tag.into().map(Tag)))
    }

    /// Starts a barrier.
    #[track_caller]
    pub fn barrier(&'scope self) -> Result<Request<'scope>> {
        let _call = RustCall::begin("MPI_Ibarrier");
        self.keep(self.start(Collective::Barrier))
    }

    /// Starts a broadcast.
    #[track_caller]
    pub fn broadcast<B: ElementsMut + ?Sized>(
        &'scope self,
        data: &'scope mut B,
        root: usize,
    ) -> Result<Receiving<'scope, B>> {
        let _call = RustCall::begin("MPI_Ibcast");
        self.fill(data, |buffer| self.start(broadcast(buffer, root)))
    }

    /// Starts an all-reduce.
    #[track_caller]
    pub fn all_reduce<T: Data>(
        &'scope self,
        mine: &'scope [T],
        result: &'scope mut [T],
        op: &Op<T>,
    ) -> Result<Receiving<'scope, [T]>> {
        let _call = RustCall::begin("MPI_Iallreduce");
        // SAFETY: `mine` is borrowed until the scope has waited (rule 2 of `data`).
        self.fill(result, |result| self.start(Collective::Allreduce(unsafe { reduction(mine, result, op) }?)))
    }

    /// Waits until one of the `requests` is complete, and gives its place. `None` if there are none.
    #[track_caller]
    pub fn wait_any(&self, requests: &[impl AsRef<Request<'scope>>]) -> Result<Option<usize>> {
        let _call = RustCall::begin("MPI_Waitany");
        let requests: Vec<_> = requests.iter().map(|request| Some(request.as_ref().request)).collect();
        let found = self.comm.runtime().any_complete(requests.into_iter(), true)?;
        Ok(if let Found::Complete(place) = found { Some(place) } else { None })
    }
}

/// An operation under way. Dropping the handle leaves the waiting to the scope.
pub struct Request<'scope> {
    comm: &'scope Comm,
    all: &'scope RefCell<Vec<Option<core::Request>>>,
    index: usize,
    request: core::Request,
}

impl<'scope> AsRef<Self> for Request<'scope> {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Request<'_> {
    #[inline]
    fn conclude(self) -> Result<Completion> {
        let completion = self.comm.runtime().wait(self.request);
        let mut all = self.all.borrow_mut();
        all[self.index] = None;
        // A scope that lasts for many operations keeps only those under way.
        while all.pop_if(|last| last.is_none()).is_some() {}
        completion
    }

    /// Waits for it.
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<()> {
        let _call = RustCall::begin("MPI_Wait");
        self.comm.runtime().await_receipts([self.request].into_iter());
        self.conclude()?.into_result().map(drop)
    }

    /// Whether waiting would return at once.
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.comm.runtime().all_complete([self.request].into_iter())
    }

    /// Cancels it if that is still possible, and otherwise waits for it. True if it was cancelled.
    #[track_caller]
    pub fn cancel(self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Cancel");
        self.comm.runtime().cancel(self.request)?;
        Ok(self.conclude()?.into_result()?.cancelled)
    }
}

/// An operation under way that writes some data. Dropping the handle leaves the waiting to the scope.
pub struct Receiving<'scope, B: ?Sized> {
    request: Request<'scope>,
    /// Not a reference, which would promise that nobody else writes it.
    data: NonNull<B>,
    borrow: PhantomData<&'scope mut B>,
}

impl<'scope, B: ?Sized> AsRef<Request<'scope>> for Receiving<'scope, B> {
    fn as_ref(&self) -> &Request<'scope> {
        &self.request
    }
}

impl<'scope, B: ElementsMut + ?Sized> Receiving<'scope, B> {
    /// Waits for it, and gives the data back. The status says something only of a receive.
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<(&'scope mut B, Status)> {
        let _call = RustCall::begin("MPI_Wait");
        let status = Status::after::<B::Item>(self.request.conclude()?)?;
        // SAFETY: the operation is complete, and this handle had the only borrow (rule 2 of `data`).
        Ok((unsafe { self.data.as_mut() }, status))
    }

    /// Whether waiting would return at once.
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.request.is_complete()
    }

    /// Cancels it if that is still possible, and otherwise waits for it. True if it was cancelled.
    #[track_caller]
    pub fn cancel(self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Cancel");
        self.request.cancel()
    }
}
