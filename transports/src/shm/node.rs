//! A node's shared memory: one file that all its ranks map, and the means to wake each other.

use std::fs::File;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, OnceLock};

use super::doorbell::Doorbell;
use super::neighbour::SingleCopy;
use super::region::Mapping;
use super::segment::{Member, Segment};
use super::sleepers::MemberSet;
use crate::{Detour, Error, Peer, Result};

/// One process's view of the memory that the processes of its node share. It needs no lock.
///
/// The [`Shm`](super::Shm) transport has its rings and chunks in it. Windows and collectives allocate
/// [regions](super::SharedRegion) from the rest.
pub struct NodeMemory {
    pub(super) file: File,
    pub(super) segment: Segment,
    pub(super) doorbell: Doorbell,
    /// The processes that share it, by member number.
    pub(super) peers: Box<[Peer]>,
    pub(super) me: usize,
    pub(super) single_copy: OnceLock<SingleCopy>,
    /// Mappings of freed regions, with their offsets, oldest first.
    pub(super) kept: Mutex<Vec<(u64, Mapping)>>,
}

impl NodeMemory {
    pub(super) fn new(file: File, doorbell: Doorbell, members: &[Peer], me: usize) -> Result<Self> {
        assert!(members.is_sorted());
        let segment = Segment::map(&file, members.len()).map_err(Error::system("map shared memory"))?;
        segment.member(me).doorbell().store(doorbell.name(), Ordering::SeqCst);
        Ok(Self {
            file,
            segment,
            doorbell,
            peers: members.into(),
            me,
            single_copy: OnceLock::new(),
            kept: Mutex::default(),
        })
    }

    /// How many processes share it.
    pub fn members(&self) -> usize {
        self.peers.len()
    }

    /// This process's member number.
    pub fn me(&self) -> usize {
        self.me
    }

    /// The member number of a peer that shares it.
    pub fn member(&self, peer: Peer) -> Option<usize> {
        self.peers.binary_search(&peer).ok()
    }

    /// Shows the other members a hash of the CPUs that this process may run on.
    pub fn show_affinity(&self, hash: u64) {
        self.segment.affinity(self.me).store(hash, Ordering::Relaxed);
    }

    /// What a member has given to [`NodeMemory::show_affinity`].
    pub fn affinity_of(&self, member: usize) -> u64 {
        self.segment.affinity(member).load(Ordering::Relaxed)
    }

    /// Shows all members that a member's process has ended, so that they stop waiting for the locks that it held.
    pub fn mark_lost(&self, member: usize) {
        self.segment.member(member).is_lost().store(true, Ordering::Release);
    }

    /// Whether any member has [marked](NodeMemory::mark_lost) this one.
    pub fn is_lost(&self, member: usize) -> bool {
        self.segment.member(member).is_lost().load(Ordering::Acquire)
    }

    /// True for the first member to ask about a `cause`, so that the node warns of it once.
    pub fn is_first_to_warn(&self, cause: Detour) -> bool {
        self.segment.warnings().fetch_or(cause.bit(), Ordering::Relaxed) & cause.bit() == 0
    }

    /// Wakes a member if it sleeps. Call it after a store to a region that the member may be waiting for.
    #[inline]
    pub fn wake_if_asleep(&self, member: usize) {
        let member = self.segment.member(member);
        if member.attention().claim_wakeup() {
            self.wake(member);
        }
    }

    /// The same for a whole `set` of members.
    pub(super) fn wake_sleepers_among(&self, set: &MemberSet) {
        self.segment.sleepers().among(set).for_each(|member| self.wake_if_asleep(member));
    }

    #[cold]
    pub(super) fn wake(&self, member: Member) {
        // Acquire: the name was stored before the member first went to sleep.
        self.doorbell.ring(member.doorbell().load(Ordering::Acquire));
    }
}
