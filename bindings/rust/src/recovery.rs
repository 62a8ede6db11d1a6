//! Going on after a rank has died, in a job that was started with `mpiexec --with-ft mpi`.

use std::fmt;
use std::sync::mpsc::{Receiver, channel};

use ferrule_core::calls::RustCall;
use ferrule_core::{Comm, Error, Group, Rank, Request, Result, error};

use crate::Communicator;

/// What the ranks have agreed on. It is the same at all that live.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Agreement {
    /// The bitwise and of their flags.
    pub flag: u32,
    /// A failure that not all of them had [acknowledged](Communicator::acknowledge_failures).
    pub failure: Option<Error>,
}

/// An agreement or a shrinking that is under way. Dropping it leaves that to end unobserved.
pub struct Deciding<'mpi, T> {
    comm: Comm,
    request: Option<Request>,
    /// Gives the decision, which the request's error is part of.
    conclude: Box<dyn Fn(Option<Error>) -> Result<T> + Send + 'mpi>,
}

impl<T> Deciding<'_, T> {
    /// Whether waiting would return at once.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let agreement = world.start_agreement(1)?;
    /// while !agreement.is_complete()? {
    ///     // Compute here.
    /// }
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _call = RustCall::begin("MPI_Test");
        self.comm.runtime().all_complete(self.request.into_iter())
    }

    /// Waits for the decision.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert_eq!(world.start_agreement(1)?.wait()?.flag, 1);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn wait(mut self) -> Result<T> {
        let _call = RustCall::begin("MPI_Wait");
        let completion = self.comm.runtime().wait(self.request.take().expect("only this call takes it"))?;
        (self.conclude)(completion.error)
    }
}

impl<T> Drop for Deciding<'_, T> {
    fn drop(&mut self) {
        self.request.into_iter().for_each(|request| drop(self.comm.runtime().free_request(request)));
    }
}

impl<T> fmt::Debug for Deciding<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deciding").finish_non_exhaustive()
    }
}

impl<'mpi> Communicator<'mpi> {
    /// Makes every rank's operations on the communicator fail with [`Class::Revoked`](crate::Class::Revoked), those
    /// under way and later ones. Only agreeing and shrinking still work. Any one rank may call it.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let comm = world.duplicate()?;
    /// # comm.agree(1)?;
    /// if me == 0 {
    ///     comm.revoke()?;
    /// }
    /// assert_eq!(comm.receive(&mut [0], 1 - me, 0).unwrap_err().class(), Class::Revoked);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn revoke(&self) -> Result<()> {
        let _call = RustCall::begin("MPIX_Comm_revoke");
        self.comm.revoke()
    }

    /// Whether this rank knows it to be revoked.
    pub fn is_revoked(&self) -> bool {
        self.comm.is_revoked()
    }

    /// The ranks that this one knows to have failed, in the order that it has learnt of them.
    pub fn failed(&self) -> Vec<usize> {
        self.ranks_of(&self.comm.failed())
    }

    /// Those of them that have been acknowledged.
    pub fn acknowledged_failures(&self) -> Vec<usize> {
        self.ranks_of(&self.comm.acknowledged_failures())
    }

    fn ranks_of(&self, members: &Group) -> Vec<usize> {
        let rank_of = |place| members.translate(Rank::at(place), self.comm.group()).ok().flatten();
        (0..members.size()).filter_map(rank_of).map(Rank::index).collect()
    }

    /// Acknowledges the first so many of [`failed`](Self::failed), and gives how many are acknowledged in all. Those no
    /// longer make a receive from any source fail, nor show in an [`Agreement`].
    pub fn acknowledge_failures(&self, count: usize) -> usize {
        self.comm.acknowledge_failures(count)
    }

    /// Agrees with the ranks that live, however many die meanwhile. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert_eq!(world.agree([0b011, 0b110][me])?.flag, 0b010);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn agree(&self, flag: u32) -> Result<Agreement> {
        let _call = RustCall::begin("MPIX_Comm_agree");
        self.start_agreement(flag)?.wait()
    }

    /// Starts an [`agree`](Self::agree).
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// let agreement = world.start_agreement(1)?;
    /// // Compute here.
    /// assert_eq!(agreement.wait()?.failure, None);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start_agreement(&self, flag: u32) -> Result<Deciding<'mpi, Agreement>> {
        let _call = RustCall::begin("MPIX_Comm_iagree");
        let (deliver, delivered) = channel();
        let request = self.comm.start_agreement(flag, move |flag| _ = deliver.send(flag))?;
        Ok(self.deciding(request, delivered, |flag, failure| Ok(Agreement { flag, failure })))
    }

    /// A communicator of the ranks that have not failed, in their order. All of them get the same. Collective.
    ///
    /// ```
    /// # fn main() -> ferrule_mpi::Result<()> { ferrule_mpi::launch(2, |mpi| {
    /// let mut comm = mpi.world().duplicate()?;
    /// loop {
    ///     let outcome = comm.barrier().or_else(|error| comm.revoke().and(Err(error)));
    ///     if comm.agree(outcome.is_ok().into())?.flag == 1 {
    ///         break;
    ///     }
    ///     comm = comm.shrink()?;
    /// }
    /// # Ok(()) }) }
    /// ```
    #[track_caller]
    pub fn shrink(&self) -> Result<Self> {
        let _call = RustCall::begin("MPIX_Comm_shrink");
        self.start_shrinking()?.wait()
    }

    /// Starts a [`shrink`](Self::shrink).
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(2, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// assert_eq!(world.start_shrinking()?.wait()?.size(), 2);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn start_shrinking(&self) -> Result<Deciding<'mpi, Self>> {
        let _call = RustCall::begin("MPIX_Comm_ishrink");
        let (deliver, delivered) = channel();
        let request = self.comm.start_shrinking(move |shrunk| _ = deliver.send(shrunk))?;
        let make = |shrunk: Option<_>, _| {
            shrunk.map(Self::new).ok_or_else(|| error!(ProcFailed, "the other group has no ranks left"))
        };
        Ok(self.deciding(request, delivered, make))
    }

    fn deciding<V: Send + 'static, T: 'mpi>(
        &self,
        request: Request,
        delivered: Receiver<V>,
        make: fn(V, Option<Error>) -> Result<T>,
    ) -> Deciding<'mpi, T> {
        let conclude =
            move |error| make(delivered.recv().expect("it is delivered before the request completes"), error);
        Deciding { comm: self.comm.clone(), request: Some(request), conclude: Box::new(conclude) }
    }
}
