//! Affinity: spreading waiting ranks over their CPUs, without binding them.
//!
//! The kernel is slow to part tasks that keep yielding to each other. Two ranks can share one CPU for tens of
//! milliseconds beside an idle one, and eight can stay five to three on two. So an oversubscribed rank now and then
//! does something about it, together with those that are allowed the same CPUs.

use std::hash::BuildHasher;
use std::sync::Arc;

use ferrule_hwloc_topo::Cpus;
use ferrule_transports::NodeMemory;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;
use rustc_hash::FxBuildHasher;

use super::Runtime;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// A rank's place among the others of its node.
pub(super) struct Affinity(Arc<NodeMemory>);

fn fingerprint(cpus: &CpuSet) -> u64 {
    FxBuildHasher.hash_one(cpus)
}

impl Affinity {
    pub(super) fn new(node: &Arc<NodeMemory>) -> Self {
        if let Ok(allowed) = sched_getaffinity(THIS_THREAD) {
            node.show_affinity(fingerprint(&allowed));
        }
        Self(Arc::clone(node))
    }

    fn sharers(&self, fingerprint: u64) -> impl Iterator<Item = usize> {
        (0..self.0.members()).filter(move |&member| self.0.affinity_of(member) == fingerprint)
    }

    /// How many ranks have started with the same CPUs as this one, itself included.
    fn sharers_of_caller(&self) -> usize {
        self.sharers(self.0.affinity_of(self.0.me())).count()
    }

    /// Moves the thread to its fair CPU if ranks outnumber them. Otherwise gives true, for "sleep": a CPU may be idle,
    /// and the kernel looks for one when it wakes a sleeper.
    #[cold]
    pub(super) fn rebalance(&self) -> bool {
        let Ok(allowed) = sched_getaffinity(THIS_THREAD) else { return false };
        let cpus: Vec<_> = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        let sharers = self.sharers(fingerprint(&allowed));
        let Some(fair) = fair_cpu(&cpus, &sharers.collect::<Vec<_>>(), self.0.me()) else { return cpus.len() > 1 };
        let mut only = CpuSet::new();
        if sched_getcpu() != Ok(fair) && only.set(fair).and_then(|()| sched_setaffinity(THIS_THREAD, &only)).is_ok() {
            let _ = sched_setaffinity(THIS_THREAD, &allowed);
        }
        false
    }
}

impl Runtime {
    /// How many whole CPUs there are for each of the ranks that share this one's.
    #[cold]
    pub(super) fn cpus_for_each_rank(&self) -> Option<usize> {
        let sharers =
            self.0.affinity.get().map_or_else(|| self.process().node_peers().len(), Affinity::sharers_of_caller);
        Cpus::allowed().map(|cpus| cpus.len() / sharers)
    }

    /// Only ranks that share memory can know: the others might each be bound to a CPU of their own.
    pub(super) fn ranks_outnumber_cpus(&self) -> bool {
        self.0.affinity.get().is_some() && self.cpus_for_each_rank() == Some(0)
    }
}

/// Neighbouring ranks, who most often wait for each other, get different CPUs. The ranks that are left over keep away from
/// the first one's, since that is most often the root and has the most to do.
fn fair_cpu(cpus: &[usize], sharers: &[usize], member: usize) -> Option<usize> {
    let place = sharers.binary_search(&member).ok().filter(|_| sharers.len() > cpus.len())?;
    let is_left_over = place >= sharers.len() / cpus.len() * cpus.len();
    Some(cpus[place % cpus.len() + usize::from(is_left_over)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranks_that_outnumber_their_cpus_are_dealt_out() {
        let fair = |sharers: &[usize]| sharers.iter().map(|&it| fair_cpu(&[4, 9], sharers, it)).collect::<Vec<_>>();
        assert_eq!(fair(&[0, 2, 4, 6, 8]), [4, 9, 4, 9, 9].map(Some));
        assert_eq!(fair(&[0, 1, 2, 3]), [4, 9, 4, 9].map(Some));
        assert_eq!(fair(&[1, 3]), [None, None]);
        assert_eq!(fair_cpu(&[4, 9], &[0, 2, 4], 3), None);
    }
}
