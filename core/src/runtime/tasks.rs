//! Operations of many steps, written as `async` functions. The compiler's state machine is the schedule: a blocking
//! call polls it on the stack, and a nonblocking one leaves it here, where every wait and test advances it.
//!
//! Both poll it to its end, as [rule 4 of buffers](crate::buffer) asks.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, TryLockError, Weak};
use std::task::{self, Poll, Wake, Waker};

use super::Runtime;
use super::blocked::Awaited;
use crate::buffer::{Buffer, Scratch};
use crate::engine::{Address, Engine, Request, SendMode, Steps};
use crate::envelope::{Context, Envelope};
use crate::error::Result;
use crate::status::{Completion, Status};

struct Task {
    /// `None` once it has finished.
    steps: Mutex<Option<Steps>>,
    request: Request,
    queue: Weak<Ready>,
}

/// The tasks that can go on.
#[derive(Default)]
pub(super) struct Ready {
    tasks: Mutex<Vec<Arc<Task>>>,
    any: AtomicBool,
}

impl Ready {
    #[inline(always)]
    pub(super) fn has_any(&self) -> bool {
        self.any.load(Ordering::Relaxed)
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if let Some(queue) = self.queue.upgrade() {
            let mut tasks = queue.tasks.lock().unwrap_or_else(PoisonError::into_inner);
            tasks.push(self);
            queue.any.store(true, Ordering::Relaxed);
        }
    }
}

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

    /// Starts `steps` as a new request. It belongs to this lane of a communicator, on which its errors are raised.
    pub(crate) fn spawn(
        &self,
        context: Context,
        steps: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Result<Request> {
        let request = self.create_task(context)?;
        self.run_as(request, Box::pin(async move { Completion::from_result(steps.await, context) }));
        Ok(request)
    }

    /// A new, active request for [`Runtime::run_as`].
    pub(crate) fn create_task(&self, context: Context) -> Result<Request> {
        let mut engine = self.lock();
        engine.create_request().inspect(|&request| engine.start_counted(request, context, 1))
    }

    /// Runs `steps` as far as they go now, and completes the counted `request` when they end.
    pub(crate) fn run_as(&self, request: Request, steps: Steps) {
        self.run(Arc::new(Task { steps: Mutex::new(Some(steps)), request, queue: Arc::downgrade(&self.0.ready) }));
    }

    /// True if a task has finished.
    #[inline(always)]
    pub(super) fn run_tasks(&self) -> bool {
        self.0.ready.has_any() && self.run_ready_tasks()
    }

    #[inline(never)]
    fn run_ready_tasks(&self) -> bool {
        let ready = &self.0.ready;
        let tasks = {
            let mut tasks = ready.tasks.lock().unwrap_or_else(PoisonError::into_inner);
            ready.any.store(false, Ordering::Relaxed);
            std::mem::take(&mut *tasks)
        };
        // A task may run or drop the program's closures. A panic there would unwind out of a wait for some other
        // request, and leave that one using memory which the unwinding frees.
        let run_all = || tasks.into_iter().fold(false, |finished, task| self.run(task) | finished);
        catch_unwind(AssertUnwindSafe(run_all)).unwrap_or_else(|_| self.abort(Self::PANICKED))
    }

    fn run(&self, task: Arc<Task>) -> bool {
        let waker = Waker::from(Arc::clone(&task));
        let mut steps = match task.steps.try_lock() {
            Ok(steps) => steps,
            Err(TryLockError::Poisoned(_)) => return false,
            // Another thread is in it, or this one is, further up, in a callback.
            Err(TryLockError::WouldBlock) => {
                waker.wake();
                return false;
            }
        };
        let polled = steps.as_mut().map(|steps| steps.as_mut().poll(&mut task::Context::from_waker(&waker)));
        let Some(Poll::Ready(completion)) = polled else { return false };
        *steps = None;
        self.lock().complete_with(task.request, completion);
        true
    }

    /// Awaits one of the library's own requests, and frees it.
    pub(crate) fn completion(&self, request: Request) -> impl Future<Output = Completion> {
        poll_fn(move |context| self.lock().poll_request(request, context.waker()))
    }

    /// Awaits a state of the engine, looking at every pass.
    pub(crate) fn until<T>(&self, mut look: impl FnMut(&mut Engine) -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |context| {
            look(&mut self.lock()).map(Poll::Ready).unwrap_or_else(|| {
                context.waker().wake_by_ref();
                Poll::Pending
            })
        })
    }

    /// Starts sending a copy of some bytes, for one of the library's own conversations.
    pub(crate) fn send_bytes(&self, to: Address, bytes: &[u8], mode: SendMode) -> Result<Request> {
        let (copy, mut engine) = (Scratch::copy_of(bytes)?, self.lock());
        let request = engine.create_request()?;
        // SAFETY: the callback keeps the copy until the send has completed (rule 3 of buffers).
        let buffer = unsafe { copy.buffer().assume_static() }.clone();
        engine.on_completion(request, Box::new(move |_| drop(copy)));
        engine.send(Some(request), to, &buffer, mode).map(|_| request)
    }

    /// Receives a message of any length.
    pub(crate) async fn receive_bytes(&self, pattern: Envelope) -> Result<Vec<u8>> {
        let (request, status) = self.until(|engine| engine.matched_probe(pattern)).await?;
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
