//! Spreading waiting ranks over their CPUs, without binding them.
//!
//! The kernel is slow to part tasks that keep yielding to each other. Two ranks can share one CPU for tens of
//! milliseconds beside an idle one, and eight can stay five to three on two. So a crowded rank now and then does
//! something about it, together with those that are allowed the same CPUs.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_transports::shm::Node;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use rustc_hash::FxBuildHasher;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// A rank's place among the others of its node.
pub(super) struct Seat {
    node: Arc<Node>,
    member: usize,
}

fn fingerprint(cpus: &CpuSet) -> u64 {
    FxBuildHasher.hash_one(cpus)
}

impl Seat {
    pub(super) fn new(node: &Arc<Node>, member: usize) -> Self {
        if let Ok(allowed) = sched_getaffinity(THIS_THREAD) {
            node.allowed_cpus(member).store(fingerprint(&allowed), Relaxed);
        }
        Self { node: Arc::clone(node), member }
    }

    /// Moves the thread to its fair CPU if ranks outnumber them. Otherwise gives true: one may be idle, and the kernel
    /// looks for that when it wakes a sleeper.
    #[cold]
    pub(super) fn should_sleep(&self) -> bool {
        let Ok(allowed) = sched_getaffinity(THIS_THREAD) else { return false };
        let cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        let ours = fingerprint(&allowed);
        let sharers = (0..self.node.members()).filter(|&member| self.node.allowed_cpus(member).load(Relaxed) == ours);
        let Some(fair) = fair_cpu(&cpus, &sharers.collect::<Vec<_>>(), self.member) else { return cpus.len() > 1 };
        let mut only = CpuSet::new();
        if sched_getcpu() != Ok(fair) && only.set(fair).and_then(|()| sched_setaffinity(THIS_THREAD, &only)).is_ok() {
            let _ = sched_setaffinity(THIS_THREAD, &allowed);
        }
        false
    }
}

/// Neighbouring ranks, who most often wait for each other, get different CPUs.
fn fair_cpu(cpus: &[usize], sharers: &[usize], member: usize) -> Option<usize> {
    let place = sharers.binary_search(&member).ok().filter(|_| sharers.len() > cpus.len())?;
    Some(cpus[place % cpus.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranks_that_outnumber_their_cpus_are_dealt_out() {
        let seats = |sharers: &[usize]| sharers.iter().map(|&it| fair_cpu(&[4, 9], sharers, it)).collect::<Vec<_>>();
        assert_eq!(seats(&[0, 2, 4, 6, 8]), [4, 9, 4, 9, 4].map(Some));
        assert_eq!(seats(&[1, 3]), [None, None]);
        assert_eq!(fair_cpu(&[4, 9], &[0, 2, 4], 3), None);
    }
}
