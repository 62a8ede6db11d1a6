//! One-sided communication.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use ferrule_core::calls::RustCall;
use ferrule_core::{self as core, Info, Lock, Operation, Result, Runtime, TargetBuffer, error};

use crate::communicator::rank;
use crate::data::sealed::{Bools, Lend, LendMut};
use crate::data::{Buffer, buffer};
use crate::mpi::end_job_if_panicking;
use crate::{Communicator, Data, Elements, ElementsMut, Op};

/// Memory on each rank that the others can read and write without its help. Dropping it is collective, and
/// gives way to an error as dropping [`Mpi`](crate::Mpi) does.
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut window = world.window::<i32>(1)?;
    /// assert_eq!(window.with_local(|values| values[0])?, 0);
    /// # Ok(()) }).unwrap();
    /// ```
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
    fn after<R>(runtime: &Runtime, close: F, body: impl FnOnce() -> Result<R>) -> Result<R> {
        let mut closing = Self(Some(close));
        let outcome = body();
        let mut close = || closing.0.take().map_or(Ok(()), |mut close| close());
        match &outcome {
            Ok(_) => close(),
            Err(error) => runtime.wait_despite(error, close),
        }
        .and(outcome)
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
        let epoch = Epoch { window: &self.window, bools: RefCell::default(), marker: PhantomData };
        Closing::after(self.window.comm().runtime(), close, || body(&epoch))
    }

    /// Runs `body` between two fences, where it may access any rank. Collective, so a panic in it ends the job.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut window = world.window::<i32>(1)?;
    /// window.fence(|epoch| epoch.put(&[7], 1 - me, 0))?;
    /// assert_eq!(window.with_local(|values| values[0])?, 7);
    /// # Ok(()) }).unwrap();
    /// ```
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut window = world.window::<i32>(1)?;
    /// window.lock(0, Lock::Exclusive, |epoch| epoch.accumulate(&[1], &Op::SUM, 0, 0))?;
    /// # Ok(()) }).unwrap();
    /// ```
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut window = world.window::<i32>(1)?;
    /// window.lock_all(|epoch| (0..2).try_for_each(|rank| epoch.accumulate(&[1], &Op::SUM, rank, 0)))?;
    /// # Ok(()) }).unwrap();
    /// ```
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
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut window = world.window::<i32>(1)?;
    /// window.with_local(|values| values.fill(7))?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn with_local<R>(&mut self, body: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        let (me, part, len) = (self.window.comm().rank().index(), self.window.own_part(), self.len);
        let start = if part.len == 0 { std::ptr::dangling_mut() } else { part.base.cast() };
        // SAFETY: the values are aligned and initialised. Other ranks access them only under the lock, or between two
        // fences, which this rank would be between too.
        let values = || unsafe {
            drop(Bools::beside::<T>(buffer(start, len)));
            std::slice::from_raw_parts_mut(start, len)
        };
        self.lock(me, Lock::Exclusive, |_| Ok(body(values())))
    }

    /// Frees it. Collective. Unlike a drop, it reports an error, and takes no thread.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.window::<i32>(1)?.free()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn free(self) -> Result<()> {
        let _call = RustCall::begin("MPI_Win_free");
        // SAFETY: this is its last use, since it is not dropped.
        unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).window) }.free()
    }
}

impl<T> Drop for Window<'_, T> {
    fn drop(&mut self) {
        // In a panic the other ranks may never come, so the memory is left to the end of the job.
        let runtime = self.window.comm().runtime().clone();
        if !std::thread::panicking() && !runtime.is_forked() {
            let _call = RustCall::begin_at("MPI_Win_free", None);
            // SAFETY: this is its last use.
            let window = unsafe { ManuallyDrop::take(&mut self.window) };
            runtime.take_last_step("MPI_Win_free", || drop(window.free()));
        }
    }
}

impl<T> fmt::Debug for Window<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Epoch<'_, '_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Epoch").finish_non_exhaustive()
    }
}

/// Accesses to a [`Window`], each to the values of a `target` rank from an `index` on. They are complete when the epoch
/// ends, and borrow their data until then. Overlapping accesses leave unspecified values, unless all accumulate.
pub struct Epoch<'epoch, 'env: 'epoch, T> {
    window: &'env core::Window,
    /// Those of its reads. They are dropped after it has been closed.
    bools: RefCell<Vec<Bools>>,
    marker: PhantomData<(&'epoch mut &'epoch (), &'env mut &'env (), Cell<T>)>,
}

impl<'epoch, T: Data> Epoch<'epoch, '_, T> {
    fn at(data: &Buffer, target: usize, index: usize) -> TargetBuffer<'static> {
        let (datatype, displacement) = (T::datatype(), index.try_into().unwrap_or(isize::MAX));
        TargetBuffer { rank: Some(rank(target)), displacement, count: data.len() / datatype.size().max(1), datatype }
    }

    /// Writes `data`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let mut window = world.window::<i32>(1)?;
    /// window.fence(|epoch| epoch.put(&[7], 1 - me, 0))?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn put(&self, data: &'epoch (impl Elements<Item = T> + ?Sized), target: usize, index: usize) -> Result<()> {
        let _call = RustCall::begin("MPI_Put");
        // SAFETY: the data is borrowed until the epoch is closed (rule 2 of `data`).
        let data = &unsafe { data.lend() };
        self.window.access(Operation::Put(data), Self::at(data, target, index))
    }

    /// Reads into `data`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let mut window = world.window::<i32>(1)?;
    /// let mut theirs = [0];
    /// window.with_local(|values| values[0] = 7)?;
    /// window.fence(|epoch| epoch.get(&mut theirs, 1 - me, 0))?;
    /// assert_eq!(theirs, [7]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn get(
        &self,
        data: &'epoch mut (impl ElementsMut<Item = T> + ?Sized),
        target: usize,
        index: usize,
    ) -> Result<()> {
        let _call = RustCall::begin("MPI_Get");
        // SAFETY: the data is borrowed until the epoch is closed (rules 2 and 3 of `data`).
        let (data, bools) = unsafe { data.lend_mut() };
        self.bools.borrow_mut().extend(Some(bools).filter(|bools| !bools.is_empty()));
        self.window.access(Operation::Get(&data), Self::at(&data, target, index))
    }

    /// Combines `data` into the target's values, atomically, with a predefined operation.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let mut window = world.window::<i32>(1)?;
    /// window.fence(|epoch| epoch.accumulate(&[21], &Op::SUM, 0, 0))?;
    /// assert_eq!(window.with_local(|values| values[0])?, [42, 0][me]);
    /// # Ok(()) }).unwrap();
    /// ```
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
    fn fetch(&self, operands: &[T], access: impl FnOnce(&Buffer, &Buffer) -> Result<core::Request>) -> Result<T> {
        let mut old = [operands[0]];
        // SAFETY: both are borrowed until the access is complete (rules 2 and 3 of `data`).
        let (operands, (result, bools)) = unsafe { (operands.lend(), old.lend_mut()) };
        self.window.comm().runtime().wait(access(&operands, &result)?)?.into_result()?;
        drop(bools);
        Ok(old[0])
    }

    /// Combines `value` into one of the target's, atomically, and gives what that was.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let mut window = world.window::<i32>(1)?;
    /// let ticket = window.lock_all(|epoch| epoch.fetch_and_op(1, &Op::SUM, 0, 0))?;
    /// assert!(ticket < 2);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn fetch_and_op(&self, value: T, op: &Op<T>, target: usize, index: usize) -> Result<T> {
        let _call = RustCall::begin("MPI_Fetch_and_op");
        self.fetch(&[value], |origin, result| {
            let operation = Operation::Accumulate { origin, op: &op.op, result: Some(result) };
            self.window.access_with_request(operation, Self::at(result, target, index))
        })
    }

    /// Replaces one of the target's integers by `new` if it is `expected`, atomically, and gives what it was.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let mut window = world.window::<i32>(1)?;
    /// let has_won = window.lock_all(|epoch| epoch.compare_and_swap(0, 1, 0, 0))? == 0;
    /// assert!(world.all_reduce_one(has_won, &Op::XOR)?);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn compare_and_swap(&self, expected: T, new: T, target: usize, index: usize) -> Result<T> {
        let _call = RustCall::begin("MPI_Compare_and_swap");
        self.fetch(&[new, expected], |operands, result| {
            let [origin, compare] = &[0, 1].map(|place| operands.elements(place..place + 1));
            let operation = Operation::CompareAndSwap { origin, compare, result };
            self.window.access_with_request(operation, Self::at(result, target, index))
        })
    }

    /// Under a lock, completes the accesses so far at their targets.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # let mut window = world.window::<i32>(1)?;
    /// window.lock_all(|epoch| {
    ///     epoch.put(&[7], 1 - me, 0)?;
    ///     epoch.flush()?;
    ///     world.barrier() // Both values have now arrived.
    /// })?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn flush(&self) -> Result<()> {
        let _call = RustCall::begin("MPI_Win_flush_all");
        self.window.flush_all(true)
    }
}
