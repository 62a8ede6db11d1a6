//! Epochs: fences, post-start-complete-wait, and locks.
//!
//! A call that ends an epoch does so even if it reports a lost rank. Locks and flushes fail only for a target that is
//! gone, or whose lock a dead rank may have. The active forms fail once the window has lost any rank, since the others
//! may then have left it.

use std::sync::atomic::{self, Ordering::Relaxed};
use std::sync::{MutexGuard, PoisonError};

use super::control::Control;
use super::lock::{Refusal, Ticket};
use super::{Lock, Target, Window};
use crate::buffer::Buffer;
use crate::coll::Collective;
use crate::engine::{Engine, Outstanding, Request};
use crate::envelope::{Rank, Source, Tag};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::p2p::Mode;
use crate::status::Completion;
use crate::{ensure, error};

const POST: Tag = Tag(0);
const COMPLETE: Tag = Tag(1);
/// With every target mapped here, about a microsecond of synchronisations pass between two polls.
const SYNCS_FOR_A_POLL: u32 = 64;

/// Why this process may access one target, apart from a fence. The order matters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Closed,
    Started,
    /// Locked with the promise that nobody contends, so no lock was taken.
    Unchecked,
    Shared,
    Exclusive,
    /// Locked with all the others, and to be really locked at its first access.
    Deferred,
    /// One thread is doing that.
    Locking,
}

impl Access {
    fn lock(self) -> Option<Lock> {
        [(Self::Shared, Lock::Shared), (Self::Exclusive, Lock::Exclusive)]
            .into_iter()
            .find_map(|(it, lock)| (it == self).then_some(lock))
    }
}

impl Target {
    #[inline(always)]
    fn access(&self) -> Access {
        use Access::{Closed, Deferred, Exclusive, Locking, Shared, Started, Unchecked};
        [Closed, Started, Unchecked, Shared, Exclusive, Deferred, Locking, Closed]
            [usize::from(self.access.load(atomic::Ordering::Acquire) & 7)]
    }

    fn set_access(&self, access: Access) {
        self.access.store(access as u8, atomic::Ordering::Release);
    }

    #[inline(always)]
    pub(super) fn is_locked(&self) -> bool {
        self.access.load(atomic::Ordering::Acquire) >= Access::Unchecked as u8
    }
}

#[derive(Default)]
pub(super) struct Epochs {
    /// The targets of `MPI_Win_start`.
    started: Option<Vec<Rank>>,
    /// After `MPI_Win_post`, the receives of the origins' completions.
    posted: Option<Vec<Request>>,
    /// Targets locked one by one.
    locks: usize,
    all_locked: bool,
}

impl Epochs {
    fn is_locked(&self) -> bool {
        self.all_locked || self.locks > 0
    }

    /// The open access epoch, in words.
    fn access(&self) -> Option<&'static str> {
        let started = self.started.is_some().then_some("in an epoch of MPI_Win_start");
        started.or(self.is_locked().then_some("locked"))
    }
}

#[cold]
fn lost_lock(rank: Rank) -> Error {
    error!(ProcFailed, "a process has failed while it may have held the lock of rank {rank}")
}

impl Window {
    fn epochs(&self) -> MutexGuard<'_, Epochs> {
        self.epochs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What is open besides a fence, which needs no closing.
    pub(super) fn open_epoch(&self) -> Option<&'static str> {
        let epochs = self.epochs();
        epochs.access().or(epochs.posted.is_some().then_some("in an epoch of MPI_Win_post"))
    }

    /// Fails if an access epoch is open, unless it is of single locks and those are allowed.
    fn begin_access(&self, beside_locks: bool) -> Result<MutexGuard<'_, Epochs>> {
        let epochs = self.epochs();
        if let Some(epoch) = epochs.access().filter(|_| !(beside_locks && epochs.locks > 0)) {
            return Err(error!(RmaSync, "the window is already {epoch}"));
        }
        ensure!(!self.fence_used.load(Relaxed), RmaSync, "accesses since the last fence need another to complete them");
        self.fenced.store(false, Relaxed);
        Ok(epochs)
    }

    pub(super) fn check_any_epoch(&self) -> Result<()> {
        ensure!(self.fenced.load(Relaxed) || self.epochs().access().is_some(), RmaSync, "the window has no open epoch");
        Ok(())
    }

    /// Notes an access, if the target is open for it and no lock has to be taken first.
    #[inline(always)]
    pub(super) fn try_enter_epoch(&self, target: &Target) -> bool {
        let access = target.access.load(atomic::Ordering::Acquire);
        if access == Access::Closed as u8 && self.fenced.load(Relaxed) {
            self.fence_used.store(true, Relaxed);
            return true;
        }
        (Access::Started as u8..=Access::Exclusive as u8).contains(&access)
    }

    #[inline(always)]
    pub(super) fn enter_epoch(&self, target: &Target) -> Result<()> {
        match target.access() {
            _ if self.try_enter_epoch(target) => {}
            Access::Closed => {
                return Err(error!(
                    RmaSync,
                    "rank {} is not open for access: fence, start or lock first",
                    target.remote.rank()
                ));
            }
            Access::Deferred | Access::Locking => self.lock_deferred(target)?,
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn lock_deferred(&self, target: &Target) -> Result<()> {
        while target.access() >= Access::Deferred {
            if target.access.compare_exchange(Access::Deferred as u8, Access::Locking as u8, Relaxed, Relaxed).is_ok() {
                return self.acquire(target, Lock::Shared).inspect_err(|_| target.set_access(Access::Deferred));
            }
            self.comm.runtime().wait_for(|| (target.access() != Access::Locking).then_some(()));
        }
        Ok(())
    }

    fn acquire(&self, target: &Target, lock: Lock) -> Result<()> {
        self.check_alive(target)?;
        if let Some(control) = target.control() {
            self.count_locks(1);
            if !control.lock.try_lock(lock) {
                self.wait_for_lock(target, control, Ticket::new(lock)).inspect_err(|_| self.count_locks(-1))?;
            }
        } else {
            target.remote.lock(&mut self.comm.runtime().lock(), lock);
            self.await_pending(Some(target.remote.rank()));
            let outcome = self.report_failure(&mut self.comm.runtime().lock(), Some(target.remote.rank()));
            // The target may have heard of the loss first, and the program is to find it among the failures.
            outcome.inspect_err(|_| self.comm.runtime().wait_for(|| self.has_lost_ranks().then_some(())))?;
        }
        target.set_access(if lock == Lock::Shared { Access::Shared } else { Access::Exclusive });
        Ok(())
    }

    /// Shows the node's other ranks whether this one's death would leave a lock behind.
    #[inline]
    fn count_locks(&self, change: i32) {
        if self.comm.runtime().outlives_ranks() {
            self.exposure.control().locks_in_use.fetch_add(change as u32, atomic::Ordering::SeqCst);
        }
    }

    fn wait_for_lock(&self, target: &Target, control: &Control, ticket: Ticket) -> Result<()> {
        let (runtime, mut outcome) = (self.comm.runtime(), Ok(()));
        runtime.block_on(runtime.watch(true, || {
            let Err(refusal) = control.lock.try_ticket(ticket) else { return true };
            if let Refusal::HeldBack(delay) = refusal {
                runtime.lock().look_again_within(delay);
            }
            if self.has_lost_ranks() {
                let is_lost = self.exposure.is_lock_lost(control);
                outcome = if is_lost { Err(lost_lock(target.remote.rank())) } else { self.check_alive(target) };
            }
            outcome.is_err()
        }));
        outcome.inspect_err(|_| {
            control.lock.withdraw(ticket);
            self.announce_unlock();
        })
    }

    /// Has all that wait for a lock on this node look again.
    fn announce_unlock(&self) {
        let mut engine = self.comm.runtime().lock();
        self.exposure.wake_neighbours();
        engine.note_change();
        engine.flush();
    }

    /// Fails if an operation has, at one target or at any, since that was last reported.
    fn report_failure(&self, engine: &mut Engine, rank: Option<Rank>) -> Result<()> {
        let Some(failed) = engine.counters().take_failure(self.counters, rank.map(|rank| rank.0)) else {
            return Ok(());
        };
        engine.check_alive(self.targets[failed as usize].remote.peer()).and(Err(lost_lock(Rank(failed))))
    }

    /// What a synchronisation with one target, or with all, reports. Only the first kind fails for a dead target that it
    /// had nothing to complete at.
    #[inline(always)]
    fn outcome(&self, rank: Option<Rank>) -> Result<()> {
        #[cold]
        fn after_loss(window: &Window, rank: Option<Rank>) -> Result<()> {
            window.report_failure(&mut window.comm.runtime().lock(), rank)?;
            rank.map_or(Ok(()), |rank| window.check_alive(&window.targets[rank.index()]))
        }
        if self.has_lost_ranks() { after_loss(self, rank) } else { Ok(()) }
    }

    /// Completes the accesses to one target or to all here. A target whose lock this process will give up itself has to
    /// confirm them too.
    fn prepare_release(&self, rank: Option<Rank>) {
        if self.has_remote {
            let mut engine = self.comm.runtime().lock();
            let near = self.targets_of(rank).iter().filter(|target| target.control().is_some());
            near.for_each(|target| target.remote.flush(&mut engine, None));
        }
        self.await_pending(rank);
    }

    fn targets_of(&self, rank: Option<Rank>) -> &[Target] {
        rank.map_or(&self.targets[..], |rank| &self.targets[rank.index()..=rank.index()])
    }

    /// Starts giving up a target's lock, after [`Window::prepare_release`].
    fn release(&self, target: &Target) {
        let lock = target.access().lock();
        target.set_access(Access::Closed);
        match (target.control(), lock) {
            (Some(control), Some(lock)) => {
                control.lock.unlock(lock);
                self.count_locks(-1);
                self.announce_unlock();
            }
            (Some(_), None) => atomic::fence(atomic::Ordering::SeqCst),
            // A lock at a dead target needs no giving up, and a flush there would count as a failed access.
            (None, _) if self.check_alive(target).is_err() => {
                target.remote.flush(&mut self.comm.runtime().lock(), None)
            }
            (None, _) => target.remote.flush(&mut self.comm.runtime().lock(), lock),
        }
    }

    fn await_pending(&self, rank: Option<Rank>) {
        let runtime = self.comm.runtime();
        let is_done = |engine: &mut Engine| self.outstanding(engine, rank).all == 0;
        if self.has_remote && !runtime.lock_as_owner().is_some_and(|mut it| runtime.spin_until(&mut it, is_done)) {
            runtime.wait_for(|| is_done(&mut runtime.lock()).then_some(()));
        }
    }

    /// Completes the accesses to one target or to all: here, and if asked `at_target` too.
    #[inline(always)]
    pub(super) fn flush_targets(&self, rank: Option<Rank>, at_target: bool) -> Result<()> {
        if self.has_remote {
            self.flush_remote(rank, at_target);
        }
        if at_target {
            self.sync()
        } else {
            self.catch_up()
        }
        self.outcome(rank)
    }

    #[inline(never)]
    fn flush_remote(&self, rank: Option<Rank>, at_target: bool) {
        let runtime = self.comm.runtime();
        if !at_target {
            let is_done = |Outstanding { all, copied }| (all == copied).then_some(());
            return runtime.wait_for(|| is_done(self.outstanding(&mut runtime.lock(), rank)));
        }
        let mut engine = runtime.lock();
        self.targets_of(rank).iter().for_each(|target| target.remote.flush(&mut engine, None));
        drop(engine);
        self.await_pending(rank);
    }

    /// `MPI_Win_sync`.
    #[inline(always)]
    pub fn sync(&self) {
        atomic::fence(atomic::Ordering::SeqCst);
        self.catch_up();
    }

    /// Orders the reads so far before later ones. Programs poll through the calls that end here, so it sometimes makes
    /// progress too.
    #[inline(always)]
    pub(super) fn catch_up(&self) {
        atomic::fence(atomic::Ordering::Acquire);
        let syncs = self.idle_syncs.load(Relaxed).wrapping_add(1);
        self.idle_syncs.store(syncs, Relaxed);
        if self.has_remote || syncs.is_multiple_of(SYNCS_FOR_A_POLL) {
            self.comm.runtime().progress();
        }
    }

    /// `MPI_Win_fence`. It `opens` an epoch unless the program asserts `MPI_MODE_NOSUCCEED`.
    pub fn fence(&self, opens: bool) -> Result<()> {
        self.check_closed()?;
        // The barrier orders the loads and stores, and polls if it has to wait.
        if self.has_remote {
            self.flush_remote(None, true);
        }
        let outcome = self.comm.run(&Collective::Barrier).and_then(|()| self.outcome(None));
        self.fenced.store(opens, Relaxed);
        self.fence_used.store(false, Relaxed);
        outcome
    }

    /// `MPI_Win_post`.
    pub fn post(&self, origins: &Group) -> Result<()> {
        let (origins, mut epochs) = (self.comm.ranks_of(origins)?, self.epochs());
        ensure!(epochs.posted.is_none(), RmaSync, "the window is already in an epoch of MPI_Win_post");
        let expect = |&origin: &Rank| {
            self.signal(origin, POST)?;
            self.comm.irecv(&Buffer::empty(), Source::Rank(origin), Some(COMPLETE))
        };
        epochs.posted = Some(origins.iter().map(expect).collect::<Result<_>>()?);
        Ok(())
    }

    fn signal(&self, to: Rank, tag: Tag) -> Result<()> {
        self.comm.runtime().free_request(self.comm.isend(&Buffer::empty(), Some(to), tag, Mode::Standard)?)
    }

    /// `MPI_Win_start`. It waits for the targets to post, so that accesses need not.
    pub fn start(&self, targets: &Group) -> Result<()> {
        let ranks = self.comm.ranks_of(targets)?;
        self.begin_access(false)?.started = Some(ranks.clone());
        let hear =
            |&rank: &Rank| self.comm.recv(&Buffer::empty(), Source::Rank(rank), Some(POST))?.into_result().map(drop);
        ranks.iter().try_for_each(hear).inspect_err(|_| self.epochs().started = None)?;
        ranks.iter().for_each(|rank| self.targets[rank.index()].set_access(Access::Started));
        Ok(())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        let ranks = self.epochs().started.take().ok_or_else(|| error!(RmaSync, "there was no MPI_Win_start"))?;
        // Each signal arrives after the messages that carry accesses, so those need no answer.
        self.await_pending(None);
        self.catch_up();
        let signal = |rank: Rank| {
            self.targets[rank.index()].set_access(Access::Closed);
            self.comm.send(&Buffer::empty(), Some(rank), COMPLETE, Mode::Standard)
        };
        ranks.into_iter().map(signal).fold(self.outcome(None), Result::and)
    }

    /// `MPI_Win_wait` if `blocking`, or else `MPI_Win_test`. True if the exposure is over.
    pub fn wait(&self, blocking: bool) -> Result<bool> {
        let runtime = self.comm.runtime();
        let requests = self.epochs().posted.clone().ok_or_else(|| error!(RmaSync, "there was no MPI_Win_post"))?;
        if !blocking && !runtime.all_complete(requests.iter().copied())? {
            return Ok(false);
        }
        let errors =
            requests.into_iter().filter_map(|request| runtime.wait(request).and_then(Completion::into_result).err());
        let outcome = errors.reduce(|first, _| first).map_or(Ok(true), Err);
        self.epochs().posted = None;
        outcome
    }

    /// `MPI_Win_lock`. It is `unchecked` if the program asserts `MPI_MODE_NOCHECK`.
    pub fn lock(&self, rank: Option<Rank>, lock: Lock, unchecked: bool) -> Result<()> {
        let target = rank.map(|rank| self.target(rank)).transpose()?;
        ensure!(!target.is_some_and(Target::is_locked), RmaSync, "this process has locked that rank already");
        self.begin_access(true)?.locks += 1;
        match target {
            Some(target) if unchecked => target.set_access(Access::Unchecked),
            Some(target) => self.acquire(target, lock).inspect_err(|_| self.epochs().locks -= 1)?,
            None => {}
        }
        Ok(())
    }

    /// `MPI_Win_unlock`.
    pub fn unlock(&self, rank: Option<Rank>) -> Result<()> {
        let target = rank.map(|rank| self.target(rank)).transpose()?;
        {
            let mut epochs = self.epochs();
            ensure!(
                epochs.locks > 0 && target.is_none_or(Target::is_locked),
                RmaSync,
                "there was no MPI_Win_lock of that rank"
            );
            epochs.locks -= 1;
        }
        if let Some(target) = target {
            self.prepare_release(rank);
            self.release(target);
            self.await_pending(rank);
            self.sync();
            self.outcome(rank)?;
        }
        Ok(())
    }

    /// `MPI_Win_lock_all`. A target far away is locked when it is first accessed, so that a large job need not connect
    /// every pair. So is one whose lock is lost, and only accesses to that one then fail.
    pub fn lock_all(&self, unchecked: bool) -> Result<()> {
        self.begin_access(false)?.all_locked = true;
        for target in &self.targets {
            if unchecked {
                target.set_access(Access::Unchecked);
            } else if target.control.is_null() && target.part.base.is_null()
                || self.acquire(target, Lock::Shared).is_err()
            {
                target.set_access(Access::Deferred);
            }
        }
        Ok(())
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        ensure!(std::mem::take(&mut self.epochs().all_locked), RmaSync, "there was no MPI_Win_lock_all");
        self.prepare_release(None);
        self.targets.iter().for_each(|target| self.release(target));
        self.await_pending(None);
        self.sync();
        self.outcome(None)
    }

    /// `MPI_Win_flush`, or if not `at_target` then `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush(&self, rank: Option<Rank>, at_target: bool) -> Result<()> {
        if let Some(rank) = rank {
            ensure!(self.target(rank)?.is_locked(), RmaSync, "rank {} is not locked", { rank });
            self.flush_targets(Some(rank), at_target)?;
        }
        Ok(())
    }

    /// Like [`Window::flush`], for every target.
    pub fn flush_all(&self, at_target: bool) -> Result<()> {
        ensure!(self.epochs().is_locked(), RmaSync, "the window is not locked");
        self.flush_targets(None, at_target)
    }
}
