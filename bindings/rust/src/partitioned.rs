//! Partitioned communication: one message whose parts are handed over, and arrive, one by one.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_core::calls::RustCall;
use ferrule_core::{Request, Result, Runtime, Tag, ensure};

use crate::communicator::rank;
use crate::data::sealed::{Bools, LendMut};
use crate::data::{Buffer, buffer};
use crate::persistent::check_inactive;
use crate::{Communicator, Data};

/// What both sides have. The standard lets neither be cancelled, so one that is dropped while active keeps its memory.
struct Side<'mpi, T> {
    runtime: Runtime,
    request: Request,
    values: ManuallyDrop<Vec<T>>,
    partitions: usize,
    is_active: bool,
    mpi: PhantomData<&'mpi ()>,
}

impl<T: Data> Side<'_, T> {
    fn new(
        comm: &Communicator<'_>,
        values: Vec<T>,
        partitions: usize,
        init: impl FnOnce(&Buffer) -> Result<Request>,
    ) -> Result<Self> {
        let (mut values, runtime) = (values, comm.comm.runtime().clone());
        let divides = partitions > 0 && values.len().is_multiple_of(partitions);
        ensure!(divides, Count, "{} values do not divide into {partitions} partitions", values.len());
        // SAFETY: the vector never moves its values, and outlives the request. A partition is lent out only while the
        // core leaves it alone, and its `bool`s are made valid first (rules 2 and 3 of `data`).
        let request = init(&unsafe { values.lend_mut() }.0)?;
        Ok(Self { runtime, request, values: ManuallyDrop::new(values), partitions, is_active: false, mpi: PhantomData })
    }

    /// The first value of a partition that exists, and how many it has.
    fn partition(&mut self, index: usize) -> (*mut T, usize) {
        let len = self.values.len() / self.partitions;
        (self.values.as_mut_ptr().wrapping_add(index * len), len)
    }

    fn start(&mut self) -> Result<()> {
        self.runtime.start_request(self.request).map(|()| self.is_active = true)
    }

    fn wait(&mut self) -> Result<()> {
        let completion = self.runtime.wait(self.request)?;
        self.is_active = false;
        completion.into_result().map(drop)
    }
}

impl<T> Drop for Side<'_, T> {
    fn drop(&mut self) {
        if !self.is_active {
            drop(self.runtime.free_request(self.request));
            // SAFETY: this is their last use.
            unsafe { ManuallyDrop::drop(&mut self.values) };
        }
    }
}

impl<T> fmt::Debug for Side<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} values in {} partitions", self.values.len(), self.partitions)
    }
}

/// Sends a message again and again, each of its partitions as soon as some thread has filled it.
#[derive(Debug)]
pub struct PartitionedSend<'mpi, T> {
    side: Side<'mpi, T>,
    are_ready: Vec<AtomicBool>,
}

/// Receives from a [`PartitionedSend`]. The two may divide the message differently.
#[derive(Debug)]
pub struct PartitionedReceive<'mpi, T>(Side<'mpi, T>);

/// The values of one partition, until they are [`ready`](Self::ready). It can go to another thread.
pub struct Partition<'send, T> {
    /// Not a reference, since the core reads the values while `ready` still has them.
    values: NonNull<[T]>,
    loan: PhantomData<&'send mut [T]>,
    index: usize,
    runtime: &'send Runtime,
    request: Request,
    is_ready: &'send AtomicBool,
}

impl<'mpi> Communicator<'mpi> {
    /// Sets up sends of `data` in so many equal `partitions`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 1 { let mut receive = world.partitioned_receive(vec![0; 4], 1, 0, 0)?; receive.start()?; return receive.wait().map(drop); }
    /// let mut send = world.partitioned_send(vec![0; 4], 2, 1, 0)?;
    /// std::thread::scope(|threads| {
    ///     for mut partition in send.start()? {
    ///         threads.spawn(move || {
    ///             partition.fill(7);
    ///             partition.ready().unwrap();
    ///         });
    ///     }
    ///     Result::<()>::Ok(())
    /// })?;
    /// send.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn partitioned_send<T: Data>(
        &self,
        data: Vec<T>,
        partitions: usize,
        to: usize,
        tag: u32,
    ) -> Result<PartitionedSend<'mpi, T>> {
        let _call = RustCall::begin("MPI_Psend_init");
        let side =
            Side::new(self, data, partitions, |data| self.comm.psend_init(data, partitions, Some(rank(to)), Tag(tag)))?;
        Ok(PartitionedSend { side, are_ready: (0..partitions).map(|_| false.into()).collect() })
    }

    /// Sets up receives into a `room` of so many equal `partitions`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 0 { let mut send = world.partitioned_send(vec![7; 4], 2, 1, 0)?; send.start()?; return send.wait(); }
    /// let mut receive = world.partitioned_receive(vec![0; 4], 2, 0, 0)?;
    /// receive.start()?;
    /// assert_eq!(receive.wait()?, [7; 4]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn partitioned_receive<T: Data>(
        &self,
        room: Vec<T>,
        partitions: usize,
        from: usize,
        tag: u32,
    ) -> Result<PartitionedReceive<'mpi, T>> {
        let _call = RustCall::begin("MPI_Precv_init");
        let init = |room: &_| self.comm.precv_init(room, partitions, Some(rank(from)), Tag(tag));
        Side::new(self, room, partitions, init).map(PartitionedReceive)
    }
}

impl<T: Data> PartitionedSend<'_, T> {
    /// Starts a message, and lends its partitions.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 1 { let mut receive = world.partitioned_receive(vec![0; 4], 1, 0, 0)?; receive.start()?; return receive.wait().map(drop); }
    /// # let mut send = world.partitioned_send(vec![0; 4], 2, 1, 0)?;
    /// assert_eq!(send.start()?.len(), 2);
    /// # send.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start(&mut self) -> Result<Vec<Partition<'_, T>>> {
        let _call = RustCall::begin("MPI_Start");
        check_inactive(self.side.is_active).and_then(|()| self.side.start())?;
        let places: Vec<_> = (0..self.side.partitions).map(|index| self.side.partition(index)).collect();
        let Side { ref runtime, request, .. } = self.side;
        self.are_ready.iter().for_each(|is_ready| is_ready.store(false, Relaxed));
        let partitions = self.are_ready.iter().zip(places).enumerate().map(|(index, (is_ready, (start, len)))| {
            let values = NonNull::slice_from_raw_parts(NonNull::new(start).expect("it is in a vector"), len);
            Partition { values, loan: PhantomData, index, runtime, request, is_ready }
        });
        Ok(partitions.collect())
    }

    /// Sends the partitions that are not ready yet as they are, and waits until the data can be changed again.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 1 { let mut receive = world.partitioned_receive(vec![0; 4], 1, 0, 0)?; receive.start()?; return receive.wait().map(drop); }
    /// # let mut send = world.partitioned_send(vec![0; 4], 2, 1, 0)?;
    /// send.start()?[1].fill(7);
    /// send.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait(&mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_Wait");
        for (index, is_ready) in self.are_ready.iter().enumerate().filter(|_| self.side.is_active) {
            if !is_ready.swap(true, Relaxed) {
                self.side.runtime.partition_ready(self.side.request, index)?;
            }
        }
        self.side.wait()
    }
}

// SAFETY: it is a mutable borrow of its values, beside references that any thread may use.
unsafe impl<T: Send> Send for Partition<'_, T> {}

impl<T> Partition<'_, T> {
    /// Sends it.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 1 { let mut receive = world.partitioned_receive(vec![0; 4], 1, 0, 0)?; receive.start()?; return receive.wait().map(drop); }
    /// # let mut send = world.partitioned_send(vec![0; 4], 2, 1, 0)?;
    /// send.start()?.into_iter().rev().try_for_each(Partition::ready)?;
    /// # send.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn ready(self) -> Result<()> {
        let _call = RustCall::begin("MPI_Pready");
        self.is_ready.store(true, Relaxed);
        self.runtime.partition_ready(self.request, self.index)
    }
}

impl<T> Deref for Partition<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: partitions do not overlap, and the core reads one only once `ready` has ended its loan.
        unsafe { self.values.as_ref() }
    }
}

impl<T> DerefMut for Partition<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.values.as_mut() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Partition<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("index", &self.index).field("values", &&**self).finish()
    }
}

impl<T: Data> PartitionedReceive<'_, T> {
    /// Starts receiving a message.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 0 { let mut send = world.partitioned_send(vec![7; 4], 2, 1, 0)?; send.start()?; return send.wait(); }
    /// # let mut receive = world.partitioned_receive(vec![0; 4], 2, 0, 0)?;
    /// receive.start()?;
    /// # receive.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start(&mut self) -> Result<()> {
        let _call = RustCall::begin("MPI_Start");
        self.0.start()
    }

    /// The values of one `partition`, if they have arrived.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 0 { let mut send = world.partitioned_send(vec![7; 4], 2, 1, 0)?; send.start()?; return send.wait(); }
    /// # let mut receive = world.partitioned_receive(vec![0; 4], 2, 0, 0)?;
    /// receive.start()?;
    /// while receive.arrived(1)? != Some(&[7, 7]) {
    ///     // Compute here.
    /// }
    /// # receive.wait()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn arrived(&mut self, partition: usize) -> Result<Option<&[T]>> {
        let _call = RustCall::begin("MPI_Parrived");
        let has_arrived = self.0.runtime.partition_arrived(self.0.request, partition)?;
        // SAFETY: the partition exists, and nothing writes it until the next start.
        Ok(has_arrived.then(|| self.0.partition(partition)).map(|(start, len)| unsafe { valid(start, len) }))
    }

    /// Waits for the whole message, and gives its values.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// # if me == 0 { let mut send = world.partitioned_send(vec![7; 4], 2, 1, 0)?; send.start()?; return send.wait(); }
    /// # let mut receive = world.partitioned_receive(vec![0; 4], 2, 0, 0)?;
    /// receive.start()?;
    /// let sum: i32 = receive.wait()?.iter().sum();
    /// # assert_eq!(sum, 28);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait(&mut self) -> Result<&[T]> {
        let _call = RustCall::begin("MPI_Wait");
        // SAFETY: nothing writes the values until the next start.
        self.0.wait().map(|()| unsafe { valid(self.0.values.as_mut_ptr(), self.0.values.len()) })
    }
}

/// Values that have arrived, with their `bool`s made valid.
///
/// # Safety
///
/// They are the caller's alone for `'a`.
unsafe fn valid<'a, T: Data>(start: *mut T, len: usize) -> &'a [T] {
    // SAFETY: the caller has the values to itself (rule 3 of `data`).
    unsafe {
        drop(Bools::beside::<T>(buffer(start, len)));
        std::slice::from_raw_parts(start, len)
    }
}
