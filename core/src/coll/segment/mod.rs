//! Shared-memory collectives: loads and stores in a segment that a node's ranks have in common.
//!
//! [`Steps`](ferrule_transports::Steps) has the protocol and its numbered rules, which the unsafe code here cites. The
//! program orders the blocking calls, and a [queue](super::queue) the nonblocking ones, as rule 1 asks.
//!
//! A step costs about σ, the time for a cache line to cross between two cores, for each slot that a rank reads. In a
//! small segment it reads the slots of all others. A large one is a tree of [`groups`], which the ranks [`climb`]
//! instead. A rank does not read its own slot back: some processors move a line to its reader, so that costs σ too.
//!
//! | Collective | Cost |
//! |---|---|
//! | Barrier | One step: (p − 1) σ, or hkσ in a tree of h levels with k children to a group |
//! | Broadcast | One step for each piece, σ + nβ, with the root's copy and the others' overlapping |

#![expect(clippy::manual_async_fn, reason = "only an `async` block can ask for its state machine to be inlined")]

mod climb;
mod dispatch;
mod exchange;
mod fold;
mod groups;
mod open;
mod reduce;

use std::slice;
use std::time::{Duration, Instant};

use ferrule_transports::CollectiveSegment;

pub(super) use self::open::{Form, LazySegment, Segment};
use super::bcast::mismatch;
use crate::buffer::Buffer;
use crate::error::Result;

/// Long enough for another CPU to switch through a few ranks.
const LINGER: Duration = Duration::from_micros(12);
const SMALLEST_PIECE: usize = 16 << 10;
/// In place of a length, has all ranks go on by messages. Those can take long data from one GPU straight to another.
const BY_MESSAGES: usize = usize::MAX - 1;

fn this_cpu() -> usize {
    nix::sched::sched_getcpu().unwrap_or(0)
}

impl Segment {
    /// Takes a step in which the caller writes, once nobody can still be reading its slot (rule 2).
    #[inline(always)]
    fn begin_writing(&self) -> impl Future<Output = u64> {
        #[inline(always)]
        async move {
            let step = self.advance();
            if let Some(earlier) = self.needed_to_write(step) {
                self.wait_for_all(earlier).await;
            }
            step
        }
    }

    #[inline(always)]
    fn end_step(&self, step: u64) {
        if self.is_tree() { self.climb(step) } else { self.end_flat_step(step) }
    }

    #[inline(always)]
    fn end_flat_step(&self, step: u64) {
        if self.runtime().is_oversubscribed() {
            self.note_cpu(step, this_cpu());
        }
        self.show(step);
    }

    /// Ends a step in which the caller has written a piece of something of this `len`.
    #[inline(always)]
    fn end_writing(&self, step: u64, len: usize) {
        self.write_len(self.rank(), step, len);
        if self.is_tree() { self.climb_merging(step, len, &|_| ()) } else { self.end_flat_step(step) }
    }

    /// The same where the others wait for the caller alone, and not for the last to climb.
    #[inline(always)]
    fn end_writing_alone(&self, step: u64, len: usize) {
        self.end_writing(step, len);
        if self.is_tree() {
            self.wake_others();
        }
    }

    #[inline(always)]
    fn wait_for_all(&self, step: u64) -> impl Future<Output = ()> {
        if self.runtime().is_oversubscribed() && self.may_spin() && !self.is_tree() {
            self.linger(step);
        }
        let mut next = self.first_awaited();
        self.runtime().watch(
            self.may_spin(),
            #[inline(always)]
            move || self.have_all_shown(step, &mut next),
        )
    }

    /// The same for the first so many `ranks` of a flat segment.
    #[inline(always)]
    fn wait_for_first(&self, ranks: usize, step: u64) -> impl Future<Output = ()> {
        if self.runtime().is_oversubscribed() && self.may_spin() && ranks == self.size() {
            self.linger(step);
        }
        let mut next = 0;
        self.runtime().watch(self.may_spin(), move || self.have_first_shown(ranks, step, &mut next))
    }

    /// The last rank to arrive on a CPU keeps it for a while. The others there only wait too, and a round of yields
    /// through them would make it late for the next step.
    #[inline(never)]
    fn linger(&self, step: u64) {
        let (here, missing) = (this_cpu(), || self.others().filter(|&rank| !self.has_shown(rank, step)));
        if missing().all(|rank| self.cpu_noted(rank, step - 1) != here) {
            let start = Instant::now();
            while missing().next().is_some() && start.elapsed() < LINGER {}
        }
    }

    /// Yields until the others have come to the next step, but not for long, since one of them may be doing the same.
    #[inline(never)]
    pub(super) fn let_others_arrive(&self) {
        let (step, deadline) = (self.next_step(), Instant::now() + LINGER * self.size() as u32);
        while !self.others().all(|rank| self.has_shown(rank, step)) {
            let now = Instant::now();
            if now >= deadline || !self.runtime().try_yield(now) {
                break;
            }
        }
    }

    #[inline(always)]
    pub(super) fn barrier(&self) -> impl Future<Output = ()> {
        let step = self.advance();
        self.end_step(step);
        self.tally_for_all(0);
        self.wait_for_all(step)
    }

    /// The length that the caller shows for the data that it gives.
    #[inline(always)]
    fn len_to_show(&self, data: &Buffer<'_>) -> usize {
        if data.goes_by_handle(self.settings()) { BY_MESSAGES } else { data.len() }
    }

    /// The root's length decides the steps, so ranks that disagree about it get an error and stay in step. It also
    /// decides, for all, if the data is better sent as messages, and this then gives `None`.
    #[inline(always)]
    pub(super) fn bcast(&self, buffer: &Buffer<'_>, root: usize) -> impl Future<Output = Option<Result<()>>> {
        #[inline(always)]
        async move {
            let piece_for = |total: usize| {
                (total / (2 * CollectiveSegment::SLOTS))
                    .next_multiple_of(64)
                    .clamp(SMALLEST_PIECE, CollectiveSegment::LONG)
            };
            let (is_root, mut offset, mut total) = (self.rank() == root, 0, self.len_to_show(buffer));
            loop {
                let step = if is_root { self.begin_writing().await } else { self.advance() };
                if !is_root {
                    self.end_step(step);
                    self.runtime().watch(self.may_spin(), || self.has_shown(root, step)).await;
                    total = self.len_shown(root, step);
                }
                if total == BY_MESSAGES || self.size() == 2 && total > self.settings().segment_pair_bcast_up_to {
                    if is_root {
                        self.end_writing_alone(step, total);
                    }
                    return None;
                }
                let len = piece_for(total).min(total - offset);
                let data = self.slot(root, step, len);
                if is_root {
                    // SAFETY: the slot holds `len` bytes, and is the root's until it shows the step (rule 2).
                    buffer.pack(offset, unsafe { slice::from_raw_parts_mut(data, len) });
                    self.end_writing_alone(step, total);
                    self.tally_for_all(len);
                } else if offset < buffer.len() {
                    // SAFETY: the root has shown the step, and this rank no later one (rule 3).
                    buffer.unpack(offset, unsafe { slice::from_raw_parts(data, len.min(buffer.len() - offset)) });
                }
                offset += len;
                if offset == total {
                    return Some(if total == buffer.len() { Ok(()) } else { Err(mismatch(total, buffer.len())) });
                }
            }
        }
    }
}
