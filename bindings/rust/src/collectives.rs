//! Blocking collectives. Every rank calls each, in the same order.

use ferrule_core::calls::RustCall;
use ferrule_core::{Result, Root};

use crate::communicator::rank;
use crate::data::zeroed;
use crate::{Communicator, Data, Elements, ElementsMut, Op, Operation, Status};

impl Communicator<'_> {
    /// Does an `operation`, and returns when this rank's part of it is complete. The status says something only of a
    /// receive.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut all = [0; 2];
    /// world.run(Operation::gather(&[me + 5], &mut all, 1))?;
    /// assert_eq!(all, [[0, 0], [5, 6]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn run<S: Elements, R: ElementsMut>(&self, operation: Operation<S, R>) -> Result<Status> {
        let Operation { data, mut room, kind } = operation;
        let _call = RustCall::begin(kind.names().blocking);
        // SAFETY: both stay here until the operation is complete (rules 2 and 3 of `data`).
        let (sent, (filled, _bools)) = unsafe { (data.lend(), room.lend_mut()) };
        Status::of::<R::Item>(kind.plan(&self.comm, sent, filled)?.run(&self.comm)?)
    }

    /// Returns once all ranks have called it.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// world.barrier()?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> Result<()> {
        self.run(Operation::barrier()).map(drop)
    }

    /// Gives every rank the root's `data`.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut data = [me; 3];
    /// world.broadcast(&mut data, 1)?;
    /// assert_eq!(data, [1, 1, 1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn broadcast(&self, data: &mut (impl ElementsMut + ?Sized), root: usize) -> Result<()> {
        self.run(Operation::broadcast(data, root)).map(drop)
    }

    /// Gives the root everyone's values, in rank order. The ranks may have different numbers of them.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let all = world.gather(&vec![me; me + 1], 0)?;
    /// assert_eq!(all, (me == 0).then(|| vec![0, 1, 1]));
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn gather<T: Data>(&self, mine: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let _call = RustCall::begin("MPI_Gatherv");
        Ok(self.gather_with_counts(mine, root)?.map(|(all, _)| all))
    }

    #[track_caller]
    pub(crate) fn gather_with_counts<T: Data>(&self, mine: &[T], root: usize) -> Result<Option<(Vec<T>, Vec<usize>)>> {
        let mut counts = vec![0; self.size()];
        self.run(Operation::gather([mine.len()], &mut counts, root))?;
        let mut all = vec![zeroed(); counts.iter().sum()];
        self.run(Operation::gather_counted(mine, &mut all, &counts, root))?;
        Ok(self.is_root(root).then_some((all, counts)))
    }

    pub(crate) fn is_root(&self, root: usize) -> bool {
        self.comm.is_root(Root::Rank(rank(root)))
    }

    /// Gives each rank its equal share of the root's values. The other ranks' `all` is ignored.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut mine = [0; 2];
    /// world.scatter(&[1, 2, 3, 4], &mut mine, 0)?;
    /// assert_eq!(mine, [[1, 2], [3, 4]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn scatter<T: Data>(&self, all: &[T], mine: &mut [T], root: usize) -> Result<()> {
        self.run(Operation::scatter(all, mine, root)).map(drop)
    }

    /// Like [`scatter`](Self::scatter), with the root's `counts` for each rank.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let counts = [1, 2];
    /// let mut mine = vec![0; counts[me]];
    /// world.scatter_counted(&[7, 8, 9], &counts, &mut mine, 0)?;
    /// assert_eq!(mine[0], 7 + me);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn scatter_counted<T: Data>(&self, all: &[T], counts: &[usize], mine: &mut [T], root: usize) -> Result<()> {
        self.run(Operation::scatter_counted(all, counts, mine, root)).map(drop)
    }

    /// Fills `all` with everyone's equally many values, in rank order.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut all = [0; 2];
    /// world.all_gather(&[10 * me], &mut all)?;
    /// assert_eq!(all, [0, 10]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_gather<T: Data>(&self, mine: &[T], all: &mut [T]) -> Result<()> {
        self.run(Operation::all_gather(mine, all)).map(drop)
    }

    /// Like [`all_gather`](Self::all_gather), with the `counts` that each rank has.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut all = [0; 3];
    /// world.all_gather_counted(&vec![me; me + 1], &mut all, &[1, 2])?;
    /// assert_eq!(all, [0, 1, 1]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_gather_counted<T: Data>(&self, mine: &[T], all: &mut [T], counts: &[usize]) -> Result<()> {
        self.run(Operation::all_gather_counted(mine, all, counts)).map(drop)
    }

    /// Sends each rank its equal share of `send`, and fills `receive` with theirs for this one.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut column = [0; 2];
    /// world.all_to_all(&[[1, 2], [3, 4]][me], &mut column)?;
    /// assert_eq!(column, [[1, 3], [2, 4]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_to_all<T: Data>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        self.run(Operation::all_to_all(send, receive)).map(drop)
    }

    /// Like [`all_to_all`](Self::all_to_all), with counts for each rank in both directions.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // Rank 0 gets one value from each, and rank 1 two.
    /// let mut received = vec![0; 2 * (me + 1)];
    /// world.all_to_all_counted(&[me; 3], &[1, 2], &mut received, &[me + 1; 2])?;
    /// assert_eq!(received, [vec![0, 1], vec![0, 0, 1, 1]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_to_all_counted<T: Data>(
        &self,
        send: &[T],
        send_counts: &[usize],
        receive: &mut [T],
        receive_counts: &[usize],
    ) -> Result<()> {
        self.run(Operation::all_to_all_counted(send, send_counts, receive, receive_counts)).map(drop)
    }

    /// Combines everyone's values, place by place, for the root.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let sums = world.reduce(&[1, me], &Op::SUM, 0)?;
    /// assert_eq!(sums, (me == 0).then(|| vec![2, 1]));
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn reduce<T: Data>(&self, mine: &[T], op: &Op<T>, root: usize) -> Result<Option<Vec<T>>> {
        let mut result = self.is_root(root).then(|| vec![zeroed(); mine.len()]);
        self.run(Operation::reduce(mine, result.as_deref_mut().unwrap_or_default(), op, root)).map(|_| result)
    }

    /// Combines everyone's values, place by place, for everyone. All ranks get the same bits.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut greatest = [0; 2];
    /// world.all_reduce(&[me, 5 - me], &mut greatest, &Op::MAX)?;
    /// assert_eq!(greatest, [1, 5]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Data>(&self, mine: &[T], result: &mut [T], op: &Op<T>) -> Result<()> {
        self.run(Operation::all_reduce(mine, result, op)).map(drop)
    }

    /// Like [`all_reduce`](Self::all_reduce), with the result replacing the values.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut values = [1.0, 2.0];
    /// world.all_reduce_in_place(&mut values, &Op::SUM)?;
    /// assert_eq!(values, [2.0, 4.0]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn all_reduce_in_place<T: Data>(&self, values: &mut [T], op: &Op<T>) -> Result<()> {
        self.run(Operation::all_reduce_in_place(values, op)).map(drop)
    }

    /// Like [`all_reduce`](Self::all_reduce), for one value.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert!(world.all_reduce_one(me == 1, &Op::OR)?);
    /// # Ok(()) }).unwrap();
    /// ```
    #[inline]
    #[track_caller]
    pub fn all_reduce_one<T: Data>(&self, mine: T, op: &Op<T>) -> Result<T> {
        let mut result = [mine];
        self.all_reduce(&[mine], &mut result, op).map(|()| result[0])
    }

    /// Combines everyone's values, and gives each rank its equal share of the result.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut share = [0];
    /// world.reduce_scatter(&[1, 10], &mut share, &Op::SUM)?;
    /// assert_eq!(share, [[2], [20]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn reduce_scatter<T: Data>(&self, mine: &[T], share: &mut [T], op: &Op<T>) -> Result<()> {
        self.run(Operation::reduce_scatter(mine, share, op)).map(drop)
    }

    /// Combines the values of the ranks up to and including this one.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut so_far = [0];
    /// world.scan(&[5], &mut so_far, &Op::SUM)?;
    /// assert_eq!(so_far, [[5], [10]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn scan<T: Data>(&self, mine: &[T], result: &mut [T], op: &Op<T>) -> Result<()> {
        self.run(Operation::scan(mine, result, op)).map(drop)
    }

    /// Combines the values of the ranks before this one. Rank 0's `result` stays as it is.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let mut offset = [0];
    /// world.exclusive_scan(&[5], &mut offset, &Op::SUM)?;
    /// assert_eq!(offset, [[0], [5]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn exclusive_scan<T: Data>(&self, mine: &[T], result: &mut [T], op: &Op<T>) -> Result<()> {
        self.run(Operation::exclusive_scan(mine, result, op)).map(drop)
    }

    /// In a grid or a graph, sends `mine` to each neighbour, and fills an equal share of `theirs` from each.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let (line, mut theirs) = (world.grid([2], [false])?.unwrap(), [9; 2]);
    /// line.neighbor_all_gather(&[me], &mut theirs)?;
    /// assert_eq!(theirs, [[9, 1], [0, 9]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn neighbor_all_gather<T: Data>(&self, mine: &[T], theirs: &mut [T]) -> Result<()> {
        self.run(Operation::neighbor_all_gather(mine, theirs)).map(drop)
    }

    /// In a grid or a graph, sends each neighbour its equal share of `send`, and fills a share of `receive` from each.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let (line, mut halo) = (world.grid([2], [false])?.unwrap(), [0; 2]);
    /// line.neighbor_all_to_all(&[[1, 2], [3, 4]][me], &mut halo)?;
    /// assert_eq!(halo, [[0, 3], [2, 0]][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn neighbor_all_to_all<T: Data>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        self.run(Operation::neighbor_all_to_all(send, receive)).map(drop)
    }
}
