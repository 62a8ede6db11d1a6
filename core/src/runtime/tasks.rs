//! Operations of many steps, written as `async` functions. The compiler's state machine is the schedule: a blocking
//! call polls it on the stack, and a nonblocking one leaves it as a task, which every wait and test advances.
//!
//! Both poll it to its end, as [rule 4 of buffers](crate::buffer) asks.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::ptr;
use std::task::{self, Poll, RawWaker, RawWakerVTable, Waker};

use super::blocked::Awaited;
use super::{Locked, Roster, Runtime};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::engine::{Address, Attendance, Engine, Request, SendMode, Steps, Task};
use crate::envelope::{Context, Envelope};
use crate::error::Result;
use crate::lock::Guard;
use crate::status::{Completion, Status};

/// What a poll of a task costs, in looks at shared memory.
const LOOKS_IN_A_POLL: u32 = 16;

/// A task awaits one thing at a time. If that is a request, it notes it here, and is not polled until that is complete.
type AwaitedRequest = Cell<Option<Request>>;

/// The waker of a task wakes nothing. Its data is the [`AwaitedRequest`] of the poll under way, which a clone lacks.
static TASK_WAKER: RawWakerVTable =
    RawWakerVTable::new(|_| RawWaker::new(ptr::null(), Waker::noop().vtable()), |_| (), |_| (), |_| ());

impl Runtime {
    /// The exit status of a Rust program that panics.
    pub const PANICKED: i32 = 101;

    /// Runs `steps` to their end.
    #[inline]
    pub(crate) fn block_on<T>(&self, steps: impl Future<Output = T>) -> T {
        self.block_on_for(|| Awaited::Steps, steps)
    }

    /// Like [`Runtime::block_on`]. If it takes long, `awaited` tells a deadlock report what for.
    #[inline(always)]
    pub(crate) fn block_on_for<T>(&self, awaited: impl Fn() -> Awaited, steps: impl Future<Output = T>) -> T {
        let (mut steps, mut context) = (pin!(steps), task::Context::from_waker(Waker::noop()));
        // Most steps in a segment end in their first poll, which is therefore inlined.
        match steps.as_mut().poll(&mut context) {
            Poll::Ready(value) => value,
            Poll::Pending => self.go_on_polling(awaited, steps),
        }
    }

    #[inline(never)]
    fn go_on_polling<T>(&self, awaited: impl Fn() -> Awaited, mut steps: Pin<&mut impl Future<Output = T>>) -> T {
        let mut context = task::Context::from_waker(Waker::noop());
        self.advance();
        self.wait_on(awaited, || match steps.as_mut().poll(&mut context) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        })
    }

    /// Runs `steps` in a communicator's collective segment, or drops them once they wait while it is disturbed.
    #[inline(always)]
    pub(crate) fn block_on_while_whole<T>(&self, roster: &Roster, steps: impl Future<Output = T>) -> Result<T> {
        let (mut steps, mut context) = (pin!(steps), task::Context::from_waker(Waker::noop()));
        match steps.as_mut().poll(&mut context) {
            Poll::Ready(value) => Ok(value),
            Poll::Pending => self.go_on_while_whole(roster, steps),
        }
    }

    #[inline(never)]
    fn go_on_while_whole<T>(&self, roster: &Roster, steps: Pin<&mut impl Future<Output = T>>) -> Result<T> {
        let steps = pin!(roster.guard(steps, || roster.check_whole(&self.lock())));
        self.go_on_polling(|| Awaited::Collective(roster.context()), steps)
    }

    /// Starts `steps` as a new request. It belongs to this lane of a communicator, on which its errors are raised.
    pub(crate) fn spawn(
        &self,
        context: Context,
        attendance: Attendance,
        steps: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Result<Request> {
        let request = self.create_task(context)?;
        let future = boxed!(async move { Completion::from_result(steps.await, context) });
        self.run_as(request, Steps { future, attendance });
        Ok(request)
    }

    /// A new, active request for [`Runtime::run_as`].
    #[inline]
    pub(crate) fn create_task(&self, context: Context) -> Result<Request> {
        let mut engine = self.lock();
        engine.create_request().inspect(|&request| engine.start_counted(request, context, 1))
    }

    /// Frees such a request that has not been run.
    #[cold]
    pub(crate) fn drop_task(&self, request: Request) {
        let mut engine = self.lock();
        engine.count_event(request);
        engine.free(request);
    }

    /// Runs `steps` as far as they go now, and completes the counted `request` when they end.
    #[inline(never)]
    pub(crate) fn run_as(&self, request: Request, steps: Steps) {
        let attendance = steps.attendance;
        let (mut engine, has_ended) = self.run(Task { steps, request }, 1);
        let attendance = attendance.max(engine.least_attendance());
        if !has_ended && attendance != Attendance::None {
            let hands_over = engine.leave_with(request, attendance);
            self.hand_over_if(hands_over, engine);
        }
    }

    /// True if a task has ended.
    #[inline(always)]
    pub(super) fn run_tasks(&self) -> bool {
        self.0.signals.has_ready_tasks() && self.run_tasks_and_answer_calls()
    }

    #[inline(never)]
    fn run_tasks_and_answer_calls(&self) -> bool {
        self.run_ready_tasks(&[true, false]) | (self.0.signals.take_call_elsewhere() && self.tend_other_channels())
    }

    /// The same for the progress thread.
    pub(super) fn run_attended_tasks(&self) -> bool {
        self.0.signals.has_ready_tasks() && self.run_ready_tasks(&[true])
    }

    #[inline(always)]
    fn run_ready_tasks(&self, kinds: &[bool]) -> bool {
        let (mut engine, mut has_any_ended) = (self.lock(), false);
        for &is_attended in kinds {
            for _ in 0..engine.ready_tasks(is_attended) {
                let Some(task) = engine.take_task(is_attended) else { break };
                drop(engine);
                let has_ended;
                (engine, has_ended) = self.run(task, 1);
                has_any_ended |= has_ended;
            }
        }
        // A call from another channel raises the signal too.
        engine.signal_ready_tasks();
        has_any_ended
    }

    /// The first step of a wait for a task's `request`. While no other task can go on, it looks at nothing else for a
    /// moment, as a blocking call does. Gives the status, and whether the request persists, if it has taken that.
    #[inline(always)]
    pub(super) fn try_wait_for_task(&self, request: Request) -> Option<(Status, bool)> {
        self.0.signals.has_ready_tasks().then_some(())?;
        let task = self.lock().take_sole_task(request)?;
        self.run(task, self.looks().div_ceil(LOOKS_IN_A_POLL))
            .0
            .take_plain(request, |status, persists| (status, persists))
    }

    /// Polls a task at most so many times, and then locks the engine to put it back or to complete its request. True in
    /// the last case.
    #[inline(always)]
    fn run(&self, mut task: Task, mut polls: u32) -> (Guard<'_, Locked>, bool) {
        let (request, awaited) = (task.request, AwaitedRequest::default());
        // SAFETY: the waker's functions do nothing with its data.
        let waker = unsafe { Waker::new(ptr::from_ref(&awaited).cast(), &TASK_WAKER) };
        let poll = || loop {
            if let Poll::Ready(completion) = task.steps.future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
                drop(task);
                return Ok(completion);
            }
            polls = polls.saturating_sub(1);
            if polls == 0 || awaited.get().is_some() {
                return Err(task);
            }
        };
        // A task may run or drop the program's closures. A panic there would unwind out of a wait for some other
        // request, and leave that one using memory which the unwinding frees.
        let outcome = catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|_| self.abort(Self::PANICKED));
        let (has_ended, mut engine) = (outcome.is_ok(), self.lock());
        match outcome {
            Ok(completion) => engine.complete_with(request, completion),
            Err(task) => engine.put_task(task, awaited.get()),
        }
        (engine, has_ended)
    }

    /// Awaits one of the library's own requests, and frees it.
    #[inline]
    pub(crate) fn completion(&self, request: Request) -> impl Future<Output = Completion> {
        poll_fn(move |context| {
            let (completion, waker) = (self.lock().take_completion(request), context.waker());
            if completion.is_none() && ptr::eq(waker.vtable(), &TASK_WAKER) {
                // SAFETY: only `run` makes such a waker, from a cell of this thread that outlives the poll.
                unsafe { &*waker.data().cast::<AwaitedRequest>() }.set(Some(request));
            }
            completion.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Awaits a state of the engine, looking at every pass.
    pub(crate) fn until<T>(&self, mut look: impl FnMut(&mut Engine) -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |_| look(&mut self.lock()).map_or(Poll::Pending, Poll::Ready))
    }

    /// Starts sending a copy of some bytes, for one of the library's own conversations.
    pub(crate) fn send_bytes(&self, to: Address, bytes: &[u8], mode: SendMode) -> Result<Request> {
        let (copy, mut engine) = (Scratch::copy_of(bytes)?, self.lock());
        let request = engine.create_request()?;
        // SAFETY: the callback keeps the copy until the send has completed (rule 3 of buffers).
        let buffer = unsafe { copy.buffer().assume_static() }.clone();
        engine.on_completion(request, Box::new(move |_, _| drop(copy)));
        engine.send(Some(request), to, &buffer, mode).map(|_| request)
    }

    /// Awaits a message and takes it, unless a `check` fails first.
    pub(crate) async fn probe_while(
        &self,
        pattern: Envelope,
        check: impl Fn(&Engine) -> Result<()>,
    ) -> Result<(Request, Status)> {
        self.until(|engine| engine.matched_probe(pattern).or_else(|| check(engine).err().map(Err))).await
    }

    /// Receives a message of any length, unless a `check` fails first.
    pub(crate) async fn receive_bytes(
        &self,
        pattern: Envelope,
        check: impl Fn(&Engine) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let (request, status) = self.probe_while(pattern, check).await?;
        let mut bytes = vec![0u8; status.bytes];
        self.receive_probed_bytes(request, &mut bytes).await.map(|()| bytes)
    }

    /// Receives the message that a matched probe has given this `request` for.
    pub(crate) async fn receive_probed_bytes(&self, request: Request, bytes: &mut [u8]) -> Result<()> {
        let buffer = Buffer::of_words(bytes);
        // SAFETY: the receive is awaited before the bytes are touched (rules 3 and 4 of buffers).
        self.lock().receive_probed(request, unsafe { buffer.assume_static() })?;
        self.completion(request).await.into_result().map(drop)
    }
}
