//! Operations that own their buffers, and are futures.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use ferrule_core::calls::RustCall;
use ferrule_core::{Found, Request, Result, Runtime, Tag, ensure};

use crate::data::sealed::{Bools, LendMut};
use crate::message::room_for;
use crate::plan::Kind;
use crate::point_to_point::source;
use crate::{Communicator, Data, Elements, ElementsMut, NoData, Operation, Source, Status};

/// An operation's buffers, which stay in one place until it is complete.
struct Held<S, R>(NonNull<Buffers<S, R>>);

struct Buffers<S, R> {
    /// It comes first, since it is dropped before the room.
    bools: Bools,
    data: S,
    room: R,
}

// SAFETY: it is a box, which the compiler must not take for the only way to its contents.
unsafe impl<S: Send, R: Send> Send for Held<S, R> {}
// SAFETY: a shared reference gives no access to the contents.
unsafe impl<S, R> Sync for Held<S, R> {}

impl<S, R> Held<S, R> {
    fn new(data: S, room: R) -> Self {
        Self(NonNull::from(Box::leak(Box::new(Buffers { bools: Bools::default(), data, room }))))
    }

    fn into_parts(self) -> (S, R) {
        // SAFETY: the pointer is a box's, and is not used again.
        let Buffers { data, room, .. } = *unsafe {
            let pointer = std::mem::ManuallyDrop::new(self).0.as_ptr();
            // They point into the room, which is about to move.
            (*pointer).bools = Bools::default();
            Box::from_raw(pointer)
        };
        (data, room)
    }
}

impl<S, R> Drop for Held<S, R> {
    fn drop(&mut self) {
        // SAFETY: the pointer is a box's, and is not used again.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// What a [`Pending`] operation gives back.
#[derive(Debug)]
#[non_exhaustive]
pub struct Done<S, R> {
    /// The data that it has sent, to be used again.
    pub sent: S,
    /// The room that it has filled.
    pub received: R,
    /// It says something only of a receive.
    pub status: Status,
}

/// What stops an operation.
enum Stop {
    /// A send goes on when it is dropped, but can be cancelled.
    Send,
    Receive,
    /// A receive of any length looks at this until it has its message.
    Flag(Arc<AtomicBool>),
    Never,
}

/// An operation under way that owns its buffers. It is a future, which works with any executor: a thread of the library's
/// sleeps until there is news, and then wakes the task.
///
/// Dropping it never blocks. A send or a collective goes on by itself. A receive is cancelled, and a message that it has
/// already matched is lost, so in a `select!` loop await `&mut pending`.
#[must_use = "a receive is cancelled when it is dropped"]
pub struct Pending<'mpi, S: Send + 'static, R: Send + 'static> {
    runtime: Runtime,
    /// Both are taken when it is complete.
    under_way: Option<(Request, Held<S, R>)>,
    stop: Stop,
    place: &'static Location<'static>,
    mpi: PhantomData<&'mpi ()>,
}

impl<'mpi> Communicator<'mpi> {
    #[track_caller]
    fn pending<S: Send, R: Send>(&self, request: Request, held: Held<S, R>, stop: Stop) -> Pending<'mpi, S, R> {
        let (runtime, place) = (self.comm.runtime().clone(), Location::caller());
        Pending { runtime, under_way: Some((request, held)), stop, place, mpi: PhantomData }
    }

    /// Starts any `operation` on buffers that it owns, and gives them back when it is complete.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let sum = world.start(Operation::all_reduce(vec![1, me], vec![0; 2], &Op::SUM))?;
    /// assert_eq!(sum.await?.received, [2, 1]);
    /// # Result::<()>::Ok(()) })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start<S, R>(&self, operation: Operation<S, R>) -> Result<Pending<'mpi, S, R>>
    where
        S: Elements + Send + 'static,
        R: ElementsMut + Send + 'static,
    {
        let Operation { data, room, kind } = operation;
        let _call = RustCall::begin(kind.names().nonblocking);
        let stop = match kind {
            Kind::Send(..) => Stop::Send,
            Kind::Receive(..) => Stop::Receive,
            _ => Stop::Never,
        };
        let mut held = Held::new(data, room);
        // SAFETY: nothing else touches the buffers until the operation is complete, and they are leaked if it is
        // forgotten (rules 2 and 3 of `data`).
        let (data, room) = unsafe {
            let Buffers { bools, data, room } = held.0.as_mut();
            let filled;
            (filled, *bools) = room.lend_mut();
            (data.lend(), filled)
        };
        Ok(self.pending(kind.plan(&self.comm, data, room)?.start(&self.comm)?, held, stop))
    }

    /// Starts a receive of a message of any length. It takes its message only while some operation is being waited for,
    /// so other receives that fit come first.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
    /// let send = world.start(Operation::send(vec![7; me + 1], 1 - me, 0))?;
    /// assert_eq!(world.start_receive_vec::<i32>(1 - me, 0)?.await?.received, vec![7; 2 - me]);
    /// send.await?;
    /// # Result::<()>::Ok(()) })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start_receive_vec<T: Data>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Pending<'mpi, NoData<T>, Vec<T>>> {
        let _call = RustCall::begin("MPI_Irecv");
        let (held, is_unwanted) = (Held::new(&[], Vec::new()), Arc::<AtomicBool>::default());
        let place = held.0.as_ptr().expose_provenance();
        // SAFETY: as in `start`. The closure runs before the request is complete, if it runs at all.
        let make_room = move |bytes| unsafe {
            let Buffers { bools, room, .. } =
                &mut *std::ptr::with_exposed_provenance_mut::<Buffers<NoData<T>, Vec<T>>>(place);
            let filled;
            *room = room_for(bytes);
            (filled, *bools) = room.lend_mut();
            filled
        };
        let request = self.comm.irecv_any_length(source(from), tag.into().map(Tag), is_unwanted.clone(), make_room)?;
        Ok(self.pending(request, held, Stop::Flag(is_unwanted)))
    }
}

impl<S: Send, R: Send> Pending<'_, S, R> {
    fn request(&self) -> Request {
        self.under_way.as_ref().expect("a future is not polled after it has completed").0
    }

    fn stop(&self) -> Result<()> {
        match &self.stop {
            Stop::Send | Stop::Receive => return self.runtime.cancel(self.request()),
            Stop::Flag(is_unwanted) => is_unwanted.store(true, Relaxed),
            Stop::Never => {}
        }
        Ok(())
    }

    /// Whether waiting would return at once.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let barrier = world.start(Operation::barrier())?;
    /// while !barrier.is_complete()? {
    ///     // Compute here.
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.runtime.all_complete([self.request()].into_iter())
    }

    /// Blocks until one of `all` is complete, and gives the places of those that are.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let receives = [world.start(Operation::receive([0], me, 1))?, world.start(Operation::receive([0], me, 2))?];
    /// world.send(&[7], me, 2)?;
    /// assert_eq!(Pending::wait_some(&receives)?, [1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait_some(all: &[Self]) -> Result<Vec<usize>> {
        let _call = RustCall::begin("MPI_Waitsome");
        let Some(Self { runtime, .. }) = all.first() else { return Ok(Vec::new()) };
        ensure!(all.iter().all(|it| it.runtime == *runtime), Request, "the operations are not all of one `Mpi`");
        let found = runtime.some_complete(all.iter().map(|pending| Some(pending.request())), true)?;
        Ok(if let Found::Complete(places) = found { places } else { Vec::new() })
    }

    /// The same, for the first such place. `None` if there are no operations.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut all = vec![world.start(Operation::barrier())?, world.start(Operation::barrier())?];
    /// while let Some(place) = Pending::wait_any(&all)? {
    ///     all.swap_remove(place).wait()?;
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait_any(all: &[Self]) -> Result<Option<usize>> {
        let _call = RustCall::begin("MPI_Waitany");
        Ok(Self::wait_some(all)?.first().copied())
    }
}

impl<S: Send, R: ElementsMut + Send> Pending<'_, S, R> {
    fn conclude(&mut self) -> Result<(Done<S, R>, bool)> {
        let completion = self.runtime.wait(self.request())?;
        let (sent, received) = self.under_way.take().expect("it had a request").1.into_parts();
        let is_cancelled = completion.status.cancelled;
        Ok((Done { sent, received, status: Status::after::<R::Item>(completion)? }, is_cancelled))
    }

    /// Blocks until it is complete, for a caller that is not `async`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert_eq!(world.start(Operation::broadcast([me], 1))?.wait()?.received, [1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait(mut self) -> Result<Done<S, R>> {
        let _call = RustCall::begin("MPI_Wait");
        self.runtime.await_receipts([self.request()].into_iter());
        Ok(self.conclude()?.0)
    }

    /// Cancels it if that is still possible, which gives `None`, and otherwise blocks until it is complete.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert!(world.start(Operation::receive([0], Source::Any, 0))?.cancel()?.is_none());
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn cancel(mut self) -> Result<Option<Done<S, R>>> {
        let _call = RustCall::begin("MPI_Cancel");
        self.stop().and_then(|()| self.conclude()).map(|(done, is_cancelled)| (!is_cancelled).then_some(done))
    }
}

impl<S: Send, R: ElementsMut + Send> Future for Pending<'_, S, R> {
    type Output = Result<Done<S, R>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let _call = RustCall::begin_at("MPI_Test", Some(self.place));
        ready!(self.runtime.poll_request(self.request(), context.waker(), self.place));
        Poll::Ready(self.conclude().map(|(done, _)| done))
    }
}

impl<S: Send, R: Send> Drop for Pending<'_, S, R> {
    fn drop(&mut self) {
        if self.under_way.is_some() && !matches!(self.stop, Stop::Send) {
            drop(self.stop());
        }
        if let Some((request, held)) = self.under_way.take() {
            self.runtime.abandon(request, Box::new(held), self.place);
        }
    }
}

impl<S: Send, R: Send> fmt::Debug for Pending<'_, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("started_at", self.place).finish_non_exhaustive()
    }
}
