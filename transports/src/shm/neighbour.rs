//! Single copies: reads and writes of another member's private memory, by the kernel's cross-memory attach.
//!
//! They take several times as long as a pipeline of chunks, but need nothing of the other member. So each member shows
//! whether it is waiting in the library, and the others copy by themselves only while it is not.

use std::io::{IoSlice, IoSliceMut};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::{Pid, getpid, getppid};

use super::NodeMemory;
use crate::Span;

/// The kernel takes so many runs in one call.
const MOST_RUNS: usize = 1024;

/// What a member shows the others. Zeroes are its initial state.
#[repr(C, align(128))]
pub(super) struct Presence {
    /// Changes with each wait, and is odd during one.
    waits: AtomicU32,
    /// Its process id, or 0 if it allows no single copies.
    pid: AtomicU32,
    /// Where its private memory has the name of its doorbell.
    proof: AtomicU64,
}

impl Presence {
    #[inline]
    fn waits(&self) -> Waits {
        Waits(self.waits.load(Ordering::Relaxed))
    }
}

/// What a member keeps once it has opened its memory.
pub(super) struct SingleCopy {
    proof: Box<u64>,
    /// For each member that has been tried, its process if that may be accessed.
    processes: Box<[OnceLock<Option<Pid>>]>,
}

/// A look at a member's waits.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Waits(pub u32);

impl Waits {
    /// Whether the member is waiting, or has done so since an `earlier` look.
    #[inline]
    pub fn has_waited_since(self, earlier: Self) -> bool {
        self.0 & 1 == 1 || self != earlier
    }
}

/// Shows that this member is waiting, until it is dropped.
pub struct Waiting<'a>(&'a AtomicU32);

impl Waiting<'_> {
    /// Shows it again, in case another thread's wait has ended meanwhile. Races only blur a hint.
    #[inline(always)]
    pub fn renew(&self) {
        self.0.store(self.0.load(Ordering::Relaxed) | 1, Ordering::Relaxed);
    }
}

impl Drop for Waiting<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store((self.0.load(Ordering::Relaxed) | 1).wrapping_add(1), Ordering::Relaxed);
    }
}

impl NodeMemory {
    /// Lets this member and the others that do the same make single copies.
    pub(super) fn allow_single_copies(&self) {
        let processes = self.peers.iter().map(|_| OnceLock::new()).collect();
        let own = self.single_copy.get_or_init(|| SingleCopy { proof: self.doorbell.name().into(), processes });
        // Yama admits only a process's ancestors, unless it names one whose descendants may come too. Without Yama the
        // call fails, and is not needed. If the parent is `init`, that would be everyone.
        if let parent @ 2.. = getppid().as_raw() {
            // SAFETY: the call takes no pointers.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, parent as libc::c_ulong, 0, 0, 0) };
        }
        let presence = self.segment.presence(self.me);
        presence.proof.store((&raw const *own.proof).expose_provenance() as u64, Ordering::Relaxed);
        // Release: covers the proof, and the doorbell's name.
        presence.pid.store(getpid().as_raw() as u32, Ordering::Release);
    }

    /// Shows the others that this member is waiting in the library, and so will soon serve what they ask.
    #[inline(always)]
    pub fn wait(&self) -> Waiting<'_> {
        let waiting = Waiting(&self.segment.presence(self.me).waits);
        waiting.renew();
        waiting
    }

    /// What the others see of this member's waits.
    #[inline]
    pub fn own_waits(&self) -> Waits {
        self.segment.presence(self.me).waits()
    }

    /// Another member, unless this one allows no single copies.
    pub fn neighbour(self: &Arc<Self>, member: usize) -> Option<Neighbour> {
        self.single_copy.get().map(|_| Neighbour { node: Arc::clone(self), member })
    }
}

/// Another member of the node, whose private memory may be within reach.
pub struct Neighbour {
    node: Arc<NodeMemory>,
    member: usize,
}

impl Neighbour {
    /// A look at its waits.
    #[inline]
    pub fn waits(&self) -> Waits {
        self.node.segment.presence(self.member).waits()
    }

    /// Whether the kernel lets this process access its memory. The first call finds out.
    pub fn is_accessible(&self) -> bool {
        self.process().is_some()
    }

    /// In another PID namespace its id may be that of any process, so the proof is read first.
    fn process(&self) -> Option<Pid> {
        let (segment, own) = (&self.node.segment, self.node.single_copy.get()?);
        let presence = segment.presence(self.member);
        let pid = Some(presence.pid.load(Ordering::Acquire)).filter(|&pid| pid != 0)?;
        *own.processes[self.member].get_or_init(|| {
            let (pid, mut found) = (Pid::from_raw(pid as i32), [0; 8]);
            let proof = RemoteIoVec { base: presence.proof.load(Ordering::Relaxed) as usize, len: found.len() };
            process_vm_readv(pid, &mut [IoSliceMut::new(&mut found)], &[proof]).ok()?;
            (u64::from_ne_bytes(found) == segment.member(self.member).doorbell().load(Ordering::Relaxed)).then_some(pid)
        })
    }

    /// Fills `into` from as many bytes at these `runs` of its addresses. After false, only some may have been copied.
    #[must_use]
    pub fn read(&self, runs: &[Range<usize>], into: Span) -> bool {
        self.copy(runs, into, |pid, local, remote| {
            // SAFETY: the span is lent for writing.
            let local = unsafe { slice::from_raw_parts_mut(local.start(), local.len()) };
            process_vm_readv(pid, &mut [IoSliceMut::new(local)], remote)
        })
    }

    /// The same the other way round.
    ///
    /// # Safety
    ///
    /// The member has lent the runs for writing.
    #[must_use]
    pub unsafe fn write(&self, runs: &[Range<usize>], from: Span) -> bool {
        self.copy(runs, from, |pid, local, remote| {
            // SAFETY: the span is lent for reading.
            let local = unsafe { slice::from_raw_parts(local.start(), local.len()) };
            process_vm_writev(pid, &[IoSlice::new(local)], remote)
        })
    }

    fn copy(
        &self,
        runs: &[Range<usize>],
        local: Span,
        call: impl Fn(Pid, Span, &[RemoteIoVec]) -> nix::Result<usize>,
    ) -> bool {
        let Some(pid) = self.process() else { return false };
        let mut remote: Vec<_> = runs.iter().map(|run| RemoteIoVec { base: run.start, len: run.len() }).collect();
        let (mut rest, mut done) = (&mut remote[..], 0);
        // A call stops early at 2 GiB, and at a page that it cannot access. The next one then fails.
        while done < local.len() {
            let Ok(mut copied @ 1..) =
                call(pid, local.part(done, local.len() - done), &rest[..rest.len().min(MOST_RUNS)])
            else {
                return false;
            };
            done += copied;
            while copied > 0 {
                let taken = copied.min(rest[0].len);
                (rest[0].base, rest[0].len, copied) = (rest[0].base + taken, rest[0].len - taken, copied - taken);
                if rest[0].len == 0 {
                    rest = &mut rest[1..];
                }
            }
        }
        true
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::Peer;

    fn pair() -> [Arc<NodeMemory>; 2] {
        let mut views = NodeMemory::for_threads(&[Peer(0), Peer(1)]).unwrap().into_iter().map(Arc::new);
        [(); 2].map(|()| views.next().inspect(|view| view.allow_single_copies()).unwrap())
    }

    fn span(bytes: &mut [u8]) -> Span {
        // SAFETY: each copy is over before the bytes are used again.
        unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
    }

    #[test]
    fn more_runs_than_one_call_takes_are_read_and_written() {
        let [node, _other] = pair();
        let (neighbour, mut theirs) = (node.neighbour(1).unwrap(), (0..=255).cycle().take(9000).collect::<Vec<u8>>());
        let start = theirs.as_mut_ptr().expose_provenance();
        let runs: Vec<_> = (0..3000).map(|run| start + 3 * run..start + 3 * run + 2).collect();
        let mut ours = vec![0; 6000];
        assert!(neighbour.read(&runs, span(&mut ours)));
        assert!(ours.chunks(2).eq(theirs.chunks(3).map(|run| &run[..2])));
        ours.fill(7);
        // SAFETY: the runs are inside `theirs`.
        assert!(unsafe { neighbour.write(&runs, span(&mut ours)) });
        assert!(theirs.iter().enumerate().all(|(at, &byte)| byte == if at % 3 == 2 { at as u8 } else { 7 }));
        assert!(!neighbour.read(&[runs[0].clone(), 8..10], span(&mut ours[..4])));
    }

    #[test]
    fn a_process_that_lacks_the_proof_is_left_alone() {
        let [node, other] = pair();
        let own_proof = node.segment.presence(0).proof.load(Ordering::Relaxed);
        node.segment.presence(1).proof.store(own_proof, Ordering::Relaxed);
        assert!(!node.neighbour(1).unwrap().is_accessible() && other.neighbour(0).unwrap().is_accessible());
    }

    #[test]
    fn a_wait_shows_while_it_lasts_and_to_an_earlier_look() {
        let [node, other] = pair();
        let neighbour = node.neighbour(1).unwrap();
        let (before, waiting, during) = (neighbour.waits(), other.wait(), neighbour.waits());
        drop(waiting);
        let after = neighbour.waits();
        let seen = [(before, before), (during, during), (after, before), (after, after)];
        assert_eq!(seen.map(|(now, earlier)| now.has_waited_since(earlier)), [false, true, true, false]);
    }
}
