//! The calls by which a program goes on after it has lost ranks.

use super::Comm;
use crate::engine::{Attendance, Request};
use crate::envelope::Context;
use crate::error::Result;
use crate::group::Group;
use crate::runtime::{Agreed, Awaited, OwnContext, Participants};
use crate::status::Status;

impl Comm {
    /// Makes every rank's operations on the communicator fail, those under way and later ones. Only
    /// [`Comm::agree`] and [`Comm::shrink`] still work. Any one rank may call it.
    pub fn revoke(&self) -> Result<()> {
        self.participants().revoke()
    }

    /// Whether this process knows it to be revoked.
    pub fn is_revoked(&self) -> bool {
        self.participants().is_revoked()
    }

    /// The members of either group that this process knows to have failed. The list only ever grows at its end.
    pub fn failed(&self) -> Group {
        self.participants().failed(false)
    }

    /// Those of them that have been acknowledged.
    pub fn acknowledged_failures(&self) -> Group {
        self.participants().failed(true)
    }

    /// Acknowledges the first so many of [`Comm::failed`], and gives how many are acknowledged in all. Those no longer
    /// interrupt receives from any source, nor make an agreement fail.
    pub fn acknowledge_failures(&self, count: usize) -> usize {
        self.participants().acknowledge_failures(count)
    }

    /// Replaces the `flag` by the bitwise and of the living ranks' flags, or in an intercommunicator of the remote ones'.
    ///
    /// It then fails if a rank has, unless all had acknowledged that. The flag and the outcome are the same everywhere.
    pub fn agree(&self, flag: &mut u32) -> Result<()> {
        let agreed = self.await_decision(self.vote(*flag, None)?);
        *flag = agreed.flag;
        agreed.outcome
    }

    /// Starts a [`Comm::agree`]. Any thread may `deliver` the flag, before the request completes.
    pub fn start_agreement(&self, flag: u32, deliver: impl FnOnce(u32) + Send + 'static) -> Result<Request> {
        let agreement = self.vote(flag, None)?;
        self.runtime().spawn(self.context(), Attendance::Eventual, async move {
            let Agreed { flag, outcome, .. } = agreement.await;
            deliver(flag);
            outcome.map(|()| Status::EMPTY)
        })
    }

    /// A communicator of the ranks that have not failed, in their order. All of them get the same, however many more
    /// fail meanwhile. An intercommunicator that has lost a whole group gives none.
    pub fn shrink(&self) -> Result<Option<Self>> {
        Ok(self.await_decision(self.shrinking()?))
    }

    /// Starts a [`Comm::shrink`]. Any thread may `deliver` the communicator, before the request completes.
    pub fn start_shrinking(&self, deliver: impl FnOnce(Option<Self>) + Send + 'static) -> Result<Request> {
        let shrinking = self.shrinking()?;
        self.runtime().spawn(self.context(), Attendance::Eventual, async move {
            deliver(shrinking.await);
            Ok(Status::EMPTY)
        })
    }

    /// A communicator that cannot be used, to stand for the one that [`Comm::start_shrinking`] will deliver.
    pub fn placeholder(&self) -> Self {
        let (own, local) = (OwnContext::new(self.runtime()), self.is_inter().then(|| self.group().clone()));
        Self::new(Participants::new(own, self.targets().clone(), local), None, self.0.session.clone())
    }

    fn shrinking(&self) -> Result<impl Future<Output = Option<Self>> + use<>> {
        let (own, is_inter, session) = (OwnContext::new(self.runtime()), self.is_inter(), self.0.session.clone());
        let agreement = self.vote(0, Some(own.get()))?;
        Ok(async move {
            let [local, remote] = agreement.await.survivors;
            let ((targets, contexts), local) = if is_inter { (remote, Some(local)) } else { (local, None) };
            let (local, local_contexts) = local.unzip();
            (targets.size() > 0).then(|| {
                Self::new(Participants::new(own, targets, local), None, session).with_contexts(contexts, local_contexts)
            })
        })
    }

    /// The program may free the communicator before the decision, so this holds it until then.
    fn vote(&self, flag: u32, context: Option<Context>) -> Result<impl Future<Output = Agreed> + use<>> {
        let (agreement, held) = (self.runtime().vote(self.participants(), flag, context)?, self.clone());
        Ok(async move { (agreement.decision().await, held).0 })
    }

    fn await_decision<T>(&self, decision: impl Future<Output = T>) -> T {
        self.runtime().block_on_for(|| Awaited::Collective(self.context()), decision)
    }
}
