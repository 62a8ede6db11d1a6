//! Communicators, and making new ones.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;

use ferrule_core::calls::RustCall;
use ferrule_core::{Comm, Rank, Result, Tag, ensure, error};

use crate::Group;

/// A group of ranks with a channel of their own.
///
/// It can move to another thread but not be shared with one, since its collectives must be called in one order. Give
/// each thread a [`duplicate`](Self::duplicate).
///
/// An *intercommunicator* joins two groups. The ranks in its calls are those of the [other](Self::remote_group), and a
/// collective gives each group the other's data. The root's own group says who that is with a [`Root`](crate::Root).
pub struct Communicator<'mpi> {
    pub(crate) comm: Comm,
    marker: PhantomData<(&'mpi (), Cell<()>)>,
}

/// A number too large for a rank stays too large.
#[inline(always)]
pub(crate) fn rank(number: usize) -> Rank {
    Rank(number.min(i32::MAX as usize) as u32)
}

impl fmt::Debug for Communicator<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Communicator");
        fields.field("name", &self.name()).field("rank", &self.rank()).field("size", &self.size());
        self.comm.remote_group().inspect(|group| _ = fields.field("remote_size", &group.size()));
        fields.finish()
    }
}

impl Communicator<'_> {
    pub(crate) fn new(comm: Comm) -> Self {
        Self { comm, marker: PhantomData }
    }

    /// This process's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.comm.rank().index()
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.comm.size()
    }

    /// Its ranks.
    pub fn group(&self) -> Group {
        Group(self.comm.group().clone())
    }

    /// The other group, if it is an intercommunicator.
    pub fn remote_group(&self) -> Option<Group> {
        self.comm.remote_group().cloned().map(Group)
    }

    /// What reports and profiles call it, if it has a name.
    pub fn name(&self) -> Option<String> {
        self.comm.label()
    }

    /// Gives it a name, on this rank.
    pub fn set_name(&self, name: &str) {
        self.comm.set_label(name);
    }

    /// The same ranks, on a new channel. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let own = world.duplicate()?;
    /// std::thread::scope(|threads| threads.spawn(move || own.barrier()).join().unwrap())?;
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_dup");
        self.comm.dup().map(Self::new)
    }

    /// A communicator of the ranks that give the same `color`, in the order of their `key`. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(4, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 4 ranks.
    /// let row = world.split((me / 2) as u32, 0)?;
    /// assert_eq!((row.rank(), row.size()), (me % 2, 2));
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_split");
        ensure!(i32::try_from(color).is_ok(), Arg, "the colour {color} is more than {}", i32::MAX);
        let part = self.comm.split(Some(color), key)?;
        part.map(Self::new).ok_or_else(|| error!(Arg, "no rank of the other group gives the colour {color}"))
    }

    /// A communicator of the ranks on this node. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let is_first_on_its_node = world.split_by_node()?.rank() == 0;
    /// # assert_eq!(is_first_on_its_node, me == 0);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn split_by_node(&self) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_split_type");
        let part = self.comm.split_by_node(true, 0)?;
        part.map(Self::new).ok_or_else(|| error!(Comm, "no rank of the other group is on this node"))
    }

    /// A communicator of these `ranks`, in this order, if the caller is among them. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(3, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 3 ranks.
    /// let ends = world.subset(&[2, 0])?;
    /// assert_eq!(ends.map(|ends| ends.rank()), [Some(1), None, Some(0)][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        self.create(&self.group().include(ranks)?)
    }

    /// A communicator of a `group`, if the caller is in it. Collective; the ranks may give different groups that have
    /// no member in common.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(3, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 3 ranks.
    /// let workers = world.create(&world.group().exclude(&[0])?)?;
    /// assert_eq!(workers.map(|workers| workers.size()), [None, Some(2), Some(2)][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let _call = RustCall::begin("MPI_Comm_create");
        Ok(self.comm.create(&group.0)?.map(Self::new))
    }

    /// Like [`create`](Self::create), but only the members of the `group` need call it. The `tag` tells apart calls that
    /// are made at the same time.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(3, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 3 ranks.
    /// if me > 0 {
    ///     let workers = world.create_among(&world.group().exclude(&[0])?, 0)?.unwrap();
    ///     assert_eq!(workers.rank(), me - 1);
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn create_among(&self, group: &Group, tag: u32) -> Result<Option<Self>> {
        let _call = RustCall::begin("MPI_Comm_create_group");
        Ok(self.comm.create_group(&group.0, Tag(tag))?.map(Self::new))
    }
}
