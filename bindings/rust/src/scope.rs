//! Nonblocking operations.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Comm, Completion, Found, Mode, Result, ensure};

use crate::data::Buffer;
use crate::data::sealed::Bools;
use crate::mpi::end_job_if_panicking;
use crate::{Communicator, Data, Elements, ElementsMut, Message, Op, Operation, Source, Status};

/// The operations under way, with a gap for each that has been waited for.
type Started = RefCell<Vec<Option<(core::Request, Bools)>>>;

fn requests(started: &[Option<(core::Request, Bools)>]) -> impl Iterator<Item = core::Request> + Clone {
    started.iter().flatten().map(|&(request, _)| request)
}

/// Starts operations that borrow their data. See [`Communicator::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'env Comm,
    /// The scope owns the operations, so that nothing depends on the handles' being dropped.
    started: Started,
    has_collectives: Cell<bool>,
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Completes what is left, also in a panic.
struct Closing<'a>(&'a Comm, &'a Started, &'a Cell<bool>);

impl Closing<'_> {
    fn wait_for_all(&self) -> Result<()> {
        let runtime = self.0.runtime();
        if runtime.outlives_ranks() {
            // After a loss the others may wait for a revocation, which the program can make only outside the scope.
            let active = runtime.wait_all_until_loss(requests(&self.1.borrow()).map(|it| (it, it)));
            active.into_iter().for_each(|request| drop(runtime.cancel(request)));
        }
        let outcomes =
            self.1.take().into_iter().flatten().map(|(request, _bools)| runtime.wait(request)?.into_result());
        // Every one is waited for, even after one has failed.
        outcomes.filter_map(Result::err).reduce(|first, _| first).map_or(Ok(()), Err)
    }
}

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        if self.2.get() {
            end_job_if_panicking(self.0);
        }
        requests(&self.1.borrow()).for_each(|request| drop(self.0.runtime().cancel(request)));
        drop(self.wait_for_all());
    }
}

impl Communicator<'_> {
    /// Runs `body`, and then waits for the operations that it started and did not wait for. If it fails or panics,
    /// or one of them meets with a lost rank, they are cancelled first. A collective cannot be, so after one a panic ends
    /// the job. So does an error, once other ranks are seen to wait for this one and not for the collective.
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
        let value = match body(&scope) {
            Ok(value) => value,
            Err(error) => {
                let _call = RustCall::begin("MPI_Waitall");
                self.comm.runtime().wait_despite(&error, || drop(closing));
                return Err(error);
            }
        };
        if scope.started.borrow().is_empty() {
            return Ok(value);
        }
        let _call = RustCall::begin("MPI_Waitall");
        self.comm.runtime().await_receipts(requests(&scope.started.borrow()));
        closing.wait_for_all().map(|()| value)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts an operation that writes the `room`, which its handle gives back.
    #[inline]
    fn fill<B: ElementsMut + ?Sized>(
        &'scope self,
        room: &'scope mut B,
        start: impl FnOnce(Buffer) -> Result<core::Request>,
    ) -> Result<Receiving<'scope, B>> {
        let mut data = NonNull::from(room);
        // SAFETY: the room is borrowed until the scope has waited, and is not used before the operation is complete
        // (rules 2 and 3 of `data`).
        let (room, bools) = unsafe { data.as_mut().lend_mut() };
        let (request, mut all) = (start(room)?, self.started.borrow_mut());
        all.push(Some((request, bools)));
        let request = Request { comm: self.comm, all: &self.started, index: all.len() - 1, request };
        Ok(Receiving { request, data, borrow: PhantomData })
    }

    /// Starts any `operation` on borrowed data.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let (mine, mut all) = ([me], [0; 2]);
    /// world.scope(|scope| scope.start(Operation::all_gather(&mine, &mut all)).map(drop))?;
    /// assert_eq!(all, [0, 1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn start<S: Elements + ?Sized, R: ElementsMut + ?Sized>(
        &'scope self,
        operation: Operation<&'scope S, &'scope mut R>,
    ) -> Result<Receiving<'scope, R>> {
        let Operation { data, room, kind } = operation;
        let _call = RustCall::begin(kind.names().nonblocking);
        self.has_collectives.set(self.has_collectives.get() || kind.is_collective());
        // SAFETY: the data is borrowed until the scope has waited (rule 2 of `data`).
        self.fill(room, |room| kind.plan(self.comm, unsafe { data.lend() }, room)?.start(self.comm))
    }

    /// Starts a send.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.scope(|scope| {
    ///     scope.send(&[7], 1 - me, 0)?;
    ///     world.receive(&mut [0], 1 - me, 0)
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.scope(|scope| {
    ///     scope.send_in(Mode::Synchronous, &[7], 1 - me, 0)?;
    ///     world.receive(&mut [0], 1 - me, 0)
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn send_in(
        &'scope self,
        mode: Mode,
        data: &'scope (impl Elements + ?Sized),
        to: impl Into<Option<usize>>,
        tag: u32,
    ) -> Result<Request<'scope>> {
        Ok(self.start(Operation::send_in(mode, data, to, tag))?.request)
    }

    /// Starts a receive.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut theirs = [0];
    /// world.scope(|scope| {
    ///     scope.receive(&mut theirs, 1 - me, 0)?;
    ///     world.send(&[me], 1 - me, 0)
    /// })?;
    /// assert_eq!(theirs, [1 - me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn receive<B: ElementsMut + ?Sized>(
        &'scope self,
        data: &'scope mut B,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Receiving<'scope, B>> {
        self.start(Operation::receive(data, from, tag))
    }

    /// Starts the receive of a `message` that a matched probe has taken.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut theirs = [0];
    /// world.scope(|scope| {
    ///     scope.send(&[7], 1 - me, 0)?;
    ///     scope.receive_message(world.matched_probe(1 - me, 0)?, &mut theirs).map(drop)
    /// })?;
    /// assert_eq!(theirs, [7]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn receive_message<B: ElementsMut + ?Sized>(
        &'scope self,
        mut message: Message<'_>,
        room: &'scope mut B,
    ) -> Result<Receiving<'scope, B>> {
        let _call = RustCall::begin("MPI_Imrecv");
        ensure!(message.is_of(self.comm.runtime()), Request, "the message is of another `Mpi`");
        self.fill(room, |room| message.start(&room))
    }

    /// Starts a barrier.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.scope(|scope| scope.barrier()?.wait())?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn barrier(&'scope self) -> Result<Request<'scope>> {
        Ok(self.start(Operation::barrier())?.request)
    }

    /// Starts a broadcast.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut data = [me];
    /// world.scope(|scope| scope.broadcast(&mut data, 1).map(drop))?;
    /// assert_eq!(data, [1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn broadcast<B: ElementsMut + ?Sized>(
        &'scope self,
        data: &'scope mut B,
        root: usize,
    ) -> Result<Receiving<'scope, B>> {
        self.start(Operation::broadcast(data, root))
    }

    /// Starts an all-reduce.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut sum = [0];
    /// world.scope(|scope| scope.all_reduce(&[21], &mut sum, &Op::SUM).map(drop))?;
    /// assert_eq!(sum, [42]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_reduce<T: Data>(
        &'scope self,
        mine: &'scope [T],
        result: &'scope mut [T],
        op: &Op<T>,
    ) -> Result<Receiving<'scope, [T]>> {
        self.start(Operation::all_reduce(mine, result, op))
    }

    /// Waits until one of the `requests` is complete, and gives its place. `None` if there are none.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut rooms = [[0]; 2];
    /// world.scope(|scope| {
    ///     let mut receives = Vec::new();
    ///     for (rank, room) in rooms.iter_mut().enumerate() {
    ///         receives.push(scope.receive(room, rank, 0)?);
    ///         scope.send(&[7], rank, 0)?;
    ///     }
    ///     while let Some(place) = scope.wait_any(&receives)? {
    ///         assert_eq!(receives.swap_remove(place).wait()?.0, &[7]);
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait_any(&self, requests: &[impl AsRef<Request<'scope>>]) -> Result<Option<usize>> {
        let _call = RustCall::begin("MPI_Waitany");
        let requests: Vec<_> = requests.iter().map(|request| Some(request.as_ref().request)).collect();
        let found = self.comm.runtime().any_complete(requests.into_iter(), true)?;
        Ok(if let Found::Complete(place) = found { Some(place) } else { None })
    }

    /// Waits until one of the `requests` is complete, and gives the places of all that are.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.scope(|scope| {
    ///     let mut barriers = vec![scope.barrier()?, scope.barrier()?];
    ///     while !barriers.is_empty() {
    ///         for place in scope.wait_some(&barriers)?.into_iter().rev() {
    ///             barriers.remove(place).wait()?;
    ///         }
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait_some(&self, requests: &[impl AsRef<Request<'scope>>]) -> Result<Vec<usize>> {
        let _call = RustCall::begin("MPI_Waitsome");
        self.complete_among(requests, true)
    }

    /// The places of the `requests` that are complete now.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut room = [0];
    /// world.scope(|scope| {
    ///     let receives = [scope.receive(&mut room, me, 0)?];
    ///     assert!(scope.test_some(&receives)?.is_empty());
    ///     world.send(&[7], me, 0)
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn test_some(&self, requests: &[impl AsRef<Request<'scope>>]) -> Result<Vec<usize>> {
        let _call = RustCall::begin("MPI_Testsome");
        self.complete_among(requests, false)
    }

    fn complete_among(&self, requests: &[impl AsRef<Request<'scope>>], waits: bool) -> Result<Vec<usize>> {
        let requests: Vec<_> = requests.iter().map(|request| Some(request.as_ref().request)).collect();
        let found = self.comm.runtime().some_complete(requests.into_iter(), waits)?;
        Ok(if let Found::Complete(places) = found { places } else { Vec::new() })
    }
}

/// An operation under way. Dropping the handle leaves the waiting to the scope.
pub struct Request<'scope> {
    comm: &'scope Comm,
    all: &'scope Started,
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.scope(|scope| {
    ///     let barrier = scope.barrier()?;
    ///     // Compute here.
    ///     barrier.wait()
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn wait(self) -> Result<()> {
        let _call = RustCall::begin("MPI_Wait");
        self.comm.runtime().await_receipts([self.request].into_iter());
        self.conclude()?.into_result().map(drop)
    }

    /// Whether waiting would return at once.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.scope(|scope| {
    ///     let barrier = scope.barrier()?;
    ///     while !barrier.is_complete()? {
    ///         // Compute here.
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.comm.runtime().all_complete([self.request].into_iter())
    }

    /// Cancels it if that is still possible, and otherwise waits for it. True if it was cancelled.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert!(world.scope(|scope| scope.send_in(Mode::Synchronous, &[7], me, 0)?.cancel())?);
    /// # Ok(()) }).unwrap();
    /// ```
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut room = [0];
    /// world.scope(|scope| {
    ///     let receive = scope.receive(&mut room, 1 - me, 0)?;
    ///     world.send(&[7], 1 - me, 0)?;
    ///     assert_eq!(receive.wait()?.0, &[7]);
    ///     Ok(())
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn wait(mut self) -> Result<(&'scope mut B, Status)> {
        let _call = RustCall::begin("MPI_Wait");
        let status = Status::after::<B::Item>(self.request.conclude()?)?;
        // SAFETY: the operation is complete, and this handle had the only borrow (rule 2 of `data`).
        Ok((unsafe { self.data.as_mut() }, status))
    }

    /// Whether waiting would return at once.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut room = [0];
    /// world.scope(|scope| {
    ///     assert!(!scope.receive(&mut room, me, 0)?.is_complete()?);
    ///     world.send(&[7], me, 0)
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.request.is_complete()
    }

    /// Cancels it if that is still possible, and otherwise waits for it. True if it was cancelled.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut room = [0];
    /// assert!(world.scope(|scope| scope.receive(&mut room, Source::Any, 0)?.cancel())?);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn cancel(self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Cancel");
        self.request.cancel()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").field("under_way", &requests(&self.started.borrow()).count()).finish()
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}

impl<B: ?Sized> fmt::Debug for Receiving<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiving").field(&self.request).finish()
    }
}
