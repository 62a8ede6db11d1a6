//! Atomic mode, in which each access holds a lock.
//!
//! The file system's byte-range locks let accesses to different bytes go on side by side. But many mounts refuse them,
//! or grant them and keep them to one node, so they are used only after a trial. Otherwise a window's lock stands for
//! the whole file.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::File;
use super::agreement::add_up;
use super::caching::Caching;
use crate::{Info, Lock, Rank, Result, Window};

/// No access reaches this byte.
const TRIAL: Range<u64> = i64::MAX as u64 - 1..i64::MAX as u64;
const KEEPER: Option<Rank> = Some(Rank(0));

enum Locks {
    System,
    Window(Box<Window>),
}

#[derive(Default)]
pub(super) struct Atomicity {
    is_on: AtomicBool,
    /// Chosen when the mode is first turned on. Both kinds belong to a process, so the mutex keeps its threads apart.
    locks: Mutex<Option<Locks>>,
}

impl Atomicity {
    fn locks(&self) -> MutexGuard<'_, Option<Locks>> {
        self.locks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends it, together with the file's other ranks.
    pub(super) fn free(self) -> Result<()> {
        match self.locks().take() {
            Some(Locks::Window(window)) => window.free(),
            _ => Ok(()),
        }
    }
}

impl File {
    /// Whether each access is atomic.
    pub fn is_atomic(&self) -> bool {
        self.atomicity.is_on.load(Relaxed)
    }

    /// `MPI_File_set_atomicity`.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        let published = self.storage.publish();
        self.comm.require_same(atomic.into(), "flags")?;
        if atomic && self.atomicity.locks().is_none() {
            let locks = match self.system_locks_hold()? {
                true => Locks::System,
                false => Locks::Window(Window::allocate(&self.comm, 0, 1, &Info::new())?.into()),
            };
            *self.atomicity.locks() = Some(locks);
        }
        self.atomicity.is_on.store(atomic, Relaxed);
        self.storage.expire_cache();
        published
    }

    /// Whether a lock that rank 0 takes keeps every other rank out.
    fn system_locks_hold(&self) -> Result<bool> {
        // An NFS client may wait for a busy lock by polling, seconds apart.
        let are_quick = self.storage.caching == Caching::Coherent || self.comm.size() == 1;
        let lock = if self.mode.write { Lock::Exclusive } else { Lock::Shared };
        let attempt = || are_quick.then(|| self.storage.try_lock(TRIAL, lock).ok()).flatten();
        let first = (self.comm.rank() == Rank(0)).then(attempt);
        self.comm.together(async |team| {
            team.barrier().await;
            let is_granted = first.unwrap_or_else(attempt);
            let is_right = is_granted.is_some_and(|is_granted| !is_granted || first.is_some() || lock == Lock::Shared);
            let mut failures = [u64::from(!is_right)];
            add_up(team, &mut failures).await?;
            if is_granted == Some(true) {
                self.storage.unlock(TRIAL)?;
            }
            Ok(failures == [0])
        })
    }

    /// Runs `access` while no other rank writes the `bytes`, nor reads them if it is `writing`.
    pub(super) fn atomically(
        &self,
        bytes: Range<u64>,
        writing: bool,
        access: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let lock = if writing { Lock::Exclusive } else { Lock::Shared };
        let coherently = || {
            self.storage.expire_cache();
            access().and_then(|()| self.storage.publish())
        };
        match &*self.atomicity.locks() {
            _ if bytes.is_empty() => Ok(()),
            Some(Locks::Window(window)) => {
                window.lock(KEEPER, lock, false)?;
                coherently().and(window.unlock(KEEPER))
            }
            _ => {
                self.storage.lock(bytes.clone(), lock)?;
                coherently().and(self.storage.unlock(bytes))
            }
        }
    }
}
