//! One-sided communication.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Info, Lock, Operation, Result, TargetBuffer, error};

use crate::collectives::lend;
use crate::communicator::rank;
use crate::data::Buffer;
use crate::mpi::end_job_if_panicking;
use crate::{Communicator, Data, Elements, ElementsMut, Op};

/// Memory on each rank that the others can read and write without its help. Dropping it is collective.
///
/// ```
/// # use ferrule_mpi::Op;
/// # fn main() -> ferrule_mpi::Result<()> { ferrule_mpi::launch(3, |mpi| {
/// let world = mpi.world();
/// let mut counter = world.window::<u64>(1)?;
/// let ticket = counter.lock_all(|epoch| epoch.fetch_and_op(1, &Op::SUM, 0, 0))?;
/// assert_eq!(world.all_reduce_one(ticket, &Op::SUM)?, 0 + 1 + 2);
/// # Ok(()) }) }
/// ```
pub struct Window<'mpi, T> {
    window: ManuallyDrop<core::Window>,
    len: usize,
    marker: PhantomData<(&'mpi (), Cell<T>)>,
}

impl<'mpi> Communicator<'mpi> {
    /// Makes a window in which this rank has `len` values, all of zero bytes. Collective.
    #[track_caller]
    pub fn window<T: Data>(&self, len: usize) -> Result<Window<'mpi, T>> {
        let _call = RustCall::begin("MPI_Win_allocate");
        const { assert!(align_of::<T>() <= 4096, "a window is aligned to at most a page") };
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| error!(Size, "{len} values do not fit in memory"))?;
        let mut hints = Info::new();
        hints.set("mpi_minimum_memory_alignment", &align_of::<T>().to_string())?;
        let window = core::Window::allocate(&self.comm, bytes, size_of::<T>().max(1), &hints)?;
        if bytes > 0 {
            // SAFETY: the part has these bytes, and no other rank has the window before the fence.
            unsafe { window.own_part().base.write_bytes(0, bytes) };
        }
        window.fence(false)?;
        Ok(Window { window: ManuallyDrop::new(window), len, marker: PhantomData })
    }
}

/// Closes an epoch, also in a panic, so that no access outlives what it borrows.
struct Closing<F: FnMut() -> Result<()>>(Option<F>);

impl<F: FnMut() -> Result<()>> Closing<F> {
    fn after<R>(close: F, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut closing = Self(Some(close));
        let outcome = body();
        closing.0.take().map_or(Ok(()), |mut close| close()).and(outcome)
    }
}

impl<F: FnMut() -> Result<()>> Drop for Closing<F> {
    fn drop(&mut self) {
        drop(self.0.as_mut().map(|close| close()));
    }
}

/// A `step` that is a call of this `name` whenever it is taken, made where the caller has been called.
#[track_caller]
fn call(name: &'static str, step: impl Fn() -> Result<()>) -> impl Fn() -> Result<()> {
    let location = std::panic::Location::caller();
    move || {
        let _call = RustCall::begin_at(name, Some(location));
        step()
    }
}

impl<T: Data> Window<'_, T> {
    fn epoch<'env, R>(
        &'env self,
        close: impl FnMut() -> Result<()>,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let epoch = Epoch { window: &self.window, marker: PhantomData };
        Closing::after(close, || body(&epoch))
    }

    /// Runs `body` between two fences, where it may access any rank. Collective, so a panic in it ends the job.
    #[track_caller]
    pub fn fence<'env, R>(
        &'env mut self,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let this = &*self;
        // A fence that reports a loss has opened the epoch all the same.
        call("MPI_Win_fence", || this.window.fence(true).inspect_err(|_| drop(this.window.fence(false))))()?;
        let close = || {
            end_job_if_panicking(this.window.comm());
            this.window.fence(false)
        };
        this.epoch(call("MPI_Win_fence", close), body)
    }

    /// Runs `body` with one rank's memory locked. That rank need not call anything.
    #[track_caller]
    pub fn lock<'env, R>(
        &'env mut self,
        target: usize,
        lock: Lock,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let (this, target) = (&*self, Some(rank(target)));
        call("MPI_Win_lock", || this.window.lock(target, lock, false))()?;
        this.epoch(call("MPI_Win_unlock", || this.window.unlock(target)), body)
    }

    /// Runs `body` with a shared lock on every rank's memory.
    #[track_caller]
    pub fn lock_all<'env, R>(
        &'env mut self,
        body: impl for<'epoch> FnOnce(&'epoch Epoch<'epoch, 'env, T>) -> Result<R>,
    ) -> Result<R> {
        let this = &*self;
        call("MPI_Win_lock_all", || this.window.lock_all(false))()?;
        this.epoch(call("MPI_Win_unlock_all", || this.window.unlock_all()), body)
    }

    /// Lends this rank's own values, while an exclusive lock keeps the other ranks out.
    #[track_caller]
    pub fn with_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (me, part, len) = (self.window.comm().rank().index(), self.window.own_part(), self.len);
        let start = if part.len == 0 { std::ptr::dangling_mut() } else { part.base.cast() };
        // SAFETY: the values are aligned and initialised. Other ranks access them only under the lock, or between two
        // fences, which this rank would be between too.
        self.lock(me, Lock::Exclusive, |_| Ok(body(unsafe { std::slice::from_raw_parts_mut(start, len) })))
    }
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // In a panic the other ranks may never come, so the memory is left to the end of the job.
        if !std::thread::panicking() {
            let _call = RustCall::begin_at("MPI_Win_free", None);
            // SAFETY: this is its last use.
            drop(unsafe { ManuallyDrop::take(&mut self.window) }.free());
        }
    }
}

/// Accesses to a [`Window`], each to the values of a `target` rank from an `index` on. They are complete when the epoch
/// ends, and borrow their data until then. Overlapping accesses leave unspecified values, unless all accumulate.
pub struct Epoch<'epoch, 'env: 'epoch, T> {
    window: &'env core::Window,
    marker: PhantomData<(&'epoch mut &'epoch (), &'env mut &'env (), Cell<T>)>,
}

impl<'epoch, T: Data> Epoch<'epoch, '_, T> {
    fn at(data: &Buffer, target: usize, index: usize) -> TargetBuffer<'static> {
        let (datatype, displacement) = (T::datatype(), index.try_into().unwrap_or(isize::MAX));
        TargetBuffer { rank: Some(rank(target)), displacement, count: data.len() / datatype.size().max(1), datatype }
    }

    /// Writes `data`.
    #[track_caller]
    pub fn put(&self, data: &'epoch (impl Elements<Item = T> + ?Sized), target: usize, index: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Put");
        // SAFETY: the data is borrowed until the epoch is closed (rule 2 of `data`).
        let data = &unsafe { data.lend() };
        self.window.access(Operation::Put(data), Self::at(data, target, index))
    }

    /// Reads into `data`.
    #[track_caller]
    pub fn get(
        &self,
        data: &'epoch mut (impl ElementsMut<Item = T> + ?Sized),
        target: usize,
        index: usize,
    ) -> Result<()> {
        let _call = RustCall::begin("MPI_Get");
        // SAFETY: the data is borrowed until the epoch is closed (rule 2 of `data`).
        let data = &unsafe { data.lend_mut() };
        self.window.access(Operation::Get(data), Self::at(data, target, index))
    }

    /// Combines `data` into the target's values, atomically, with a predefined operation.
    #[track_caller]
    pub fn accumulate(
        &self,
        data: &'epoch (impl Elements<Item = T> + ?Sized),
        op: &Op<T>,
        target: usize,
        index: usize,
    ) -> Result<()> {
        let _call = RustCall::begin("MPI_Accumulate");
        // SAFETY: the data is borrowed until the epoch is closed (rule 2 of `data`).
        let origin = &unsafe { data.lend() };
        self.window.access(Operation::Accumulate { origin, op: &op.op, result: None }, Self::at(origin, target, index))
    }

    /// Does an access to one value, and waits for its result.
    fn fetch(&self, operation: Operation<'_>, result: &Buffer, target: usize, index: usize) -> Result<()> {
        let request = self.window.access_with_request(operation, Self::at(result, target, index))?;
        self.window.comm().runtime().wait(request)?.into_result().map(drop)
    }

    /// Combines `value` into one of the target's, atomically, and gives what that was.
    #[track_caller]
    pub fn fetch_and_op(&self, value: T, op: &Op<T>, target: usize, index: usize) -> Result<T> {
        let _call = RustCall::begin("MPI_Fetch_and_op");
        let (operand, mut old) = ([value], [value]);
        let (origin, result) = &lend(&operand, &mut old);
        self.fetch(Operation::Accumulate { origin, op: &op.op, result: Some(result) }, result, target, index)
            .map(|()| old[0])
    }

    /// Replaces one of the target's integers by `new` if it is `expected`, atomically, and gives what it was.
    #[track_caller]
    pub fn compare_and_swap(&self, expected: T, new: T, target: usize, index: usize) -> Result<T> {
        let _call = RustCall::begin("MPI_Compare_and_swap");
        let (operands, mut old) = ([new, expected], [new]);
        let (operands, result) = &lend(&operands, &mut old);
        let [origin, compare] = &[0, 1].map(|place| operands.elements(place..place + 1));
        self.fetch(Operation::CompareAndSwap { origin, compare, result }, result, target, index).map(|()| old[0])
    }

    /// Under a lock, completes the accesses so far at their targets.
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        let _call = RustCall::begin("MPI_Win_flush_all");
        self.window.flush_all(true)
    }
}
