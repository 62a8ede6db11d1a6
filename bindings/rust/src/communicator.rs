//! Communicators, and making new ones.

use std::cell::Cell;
use std::marker::PhantomData;

use ferrule_core::calls::RustCall;
use ferrule_core::{Comm, Rank, Result, ensure};

/// A group of ranks with a channel of their own.
///
/// It can move to another thread but not be shared with one, since its collectives must be called in one order. Give
/// each thread a [`duplicate`](Self::duplicate).
pub struct Communicator<'mpi> {
    pub(crate) comm: Comm,
    marker: PhantomData<(&'mpi (), Cell<()>)>,
}

/// A number too large for a rank stays too large.
#[inline(always)]
pub(crate) fn rank(number: usize) -> Rank {
    Rank(number.min(i32::MAX as usize) as u32)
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

    /// The same ranks, on a new channel. Collective.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_dup");
        self.comm.dup().map(Self::new)
    }

    /// A communicator of the ranks that give the same `color`, in the order of their `key`. Collective.
    #[track_caller]
    pub fn split(&self, color: u32, key: i32) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_split");
        ensure!(i32::try_from(color).is_ok(), Arg, "the colour {color} is more than {}", i32::MAX);
        Ok(Self::new(self.comm.split(Some(color), key)?.expect("the caller has a colour")))
    }

    /// A communicator of the ranks on this node. Collective.
    #[track_caller]
    pub fn split_by_node(&self) -> Result<Self> {
        let _call = RustCall::begin("MPI_Comm_split_type");
        Ok(Self::new(self.comm.split_by_node(true, 0)?.expect("the caller takes part")))
    }

    /// A communicator of these `ranks`, in this order, if the caller is among them. Collective.
    #[track_caller]
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Self>> {
        let _call = RustCall::begin("MPI_Comm_create");
        let ranks: Vec<_> = ranks.iter().copied().map(rank).collect();
        Ok(self.comm.create(&self.comm.group().include(&ranks)?)?.map(Self::new))
    }
}
