//! Single copies to and from a part of a window that is in the private memory of another rank of this node.
//!
//! A message is quicker if the target serves it at once, but it waits for as long as the target computes. So an access
//! in a passive epoch is a single copy, unless it is one of a quick succession during which the target has kept
//! polling.
//!
//! The unsafe code relies on the [rules of windows](super).

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use ferrule_transports::{Neighbour, Span, Waits};

use super::control::{Control, Update, Updater};
use super::origin::{Place, RemoteAccess, count_runs};
use crate::buffer::{Buffer, Scratch};
use crate::engine::Direction;
use crate::runtime::Runtime;
use crate::settings::Settings;

/// The nanoseconds between two looks at a target, each of which costs a transfer between cores, and between two polls.
const LOOK_EVERY: u64 = 2000;
/// The target counts as polling after so many looks in a row have found that.
const ENOUGH_LOOKS: u32 = 2;
/// Accesses of this many bytes may follow each other at twice the distance of short ones, and so on.
const SLOW_LEN: u64 = 16 << 10;
/// The longest accumulate. It is staged whole, and keeps all others out meanwhile.
const LONGEST_UPDATE: usize = 1 << 20;

/// The times of a window's passive accesses within the node, in nanoseconds from its `start`. Like what a [`NearPart`]
/// remembers, they are only a guess, which races may blur.
pub(super) struct Succession {
    start: Instant,
    /// When the accesses began to follow each other quickly.
    began: AtomicU64,
    /// When one has last seen to it that this rank polls, and what its waits were then.
    polled: AtomicU64,
    waits: AtomicU32,
}

impl Succession {
    pub(super) fn new() -> Self {
        Self { start: Instant::now(), began: 0.into(), polled: 0.into(), waits: 0.into() }
    }

    /// Notes an access of `len` bytes, and gives the time. Now and then it polls, unless flushes do, so that ranks
    /// which access each other serve each other too.
    #[inline]
    fn note(&self, runtime: &Runtime, len: usize) -> u64 {
        let now = self.start.elapsed().as_nanos() as u64;
        let since = now.saturating_sub(self.polled.load(Relaxed));
        let usual = u64::from(runtime.settings().rma_succession_us) * 1000;
        if since >= LOOK_EVERY.min(usual) {
            if since >= usual.saturating_mul(1 + len as u64 / SLOW_LEN) {
                self.began.store(now, Relaxed);
            }
            self.polled.store(now, Relaxed);
            self.waits.store(runtime.keep_serving(Waits(self.waits.load(Relaxed))).0, Relaxed);
        }
        now
    }
}

/// Another rank's part.
pub(super) struct NearPart {
    target: Neighbour,
    /// The part's address there.
    base: usize,
    /// The time of the last look at the target, and what that has seen.
    looked: AtomicU64,
    waits: AtomicU32,
    /// The looks in a row that have found it polling.
    streak: AtomicU32,
}

impl NearPart {
    pub(super) fn new(target: Neighbour, base: usize) -> Self {
        Self { target, base, looked: 0.into(), waits: 0.into(), streak: 0.into() }
    }

    /// Whether an access of `len` bytes, which is the next in a `succession`, is better off as a single copy.
    #[inline]
    pub(super) fn is_better_copied(&self, succession: &Succession, runtime: &Runtime, len: usize) -> bool {
        let (now, looked) = (succession.note(runtime, len), self.looked.load(Relaxed));
        let is_quick = looked >= succession.began.load(Relaxed);
        if !is_quick || now.saturating_sub(looked) >= LOOK_EVERY {
            let waits = self.target.waits();
            let has_polled = is_quick && waits.has_waited_since(Waits(self.waits.load(Relaxed)));
            self.looked.store(now, Relaxed);
            self.waits.store(waits.0, Relaxed);
            self.streak.store(if has_polled { self.streak.load(Relaxed).saturating_add(1) } else { 0 }, Relaxed);
        }
        self.streak.load(Relaxed) < ENOUGH_LOOKS
    }

    /// Copies between `local` bytes and as many at these `runs` of the target's addresses, inside its part.
    fn copy_runs(&self, direction: Direction, local: Span, runs: &[Range<usize>]) -> Option<()> {
        let is_copied = match direction {
            Direction::Get => self.target.read(runs, local),
            // SAFETY: the runs are inside the part, which the target has lent (rules 1 to 3).
            Direction::Put => unsafe { self.target.write(runs, local) },
        };
        is_copied.then_some(())
    }

    /// The same for contiguous bytes at an `offset` into the part.
    pub(super) fn copy(&self, direction: Direction, local: Span, offset: usize) -> Option<()> {
        let start = self.base.wrapping_add(offset);
        self.copy_runs(direction, local, slice::from_ref(&(start..start + local.len())))
    }

    /// Does the whole of an access to a place inside the part, if that suits it and the kernel allows it.
    pub(super) fn access(
        &self,
        (control, updater, settings): (&Control, &Updater, &Settings),
        access: RemoteAccess<'_>,
        place: Place<'_>,
    ) -> Option<()> {
        self.target.is_accessible().then_some(())?;
        let (direction, origin, len) = match access {
            RemoteAccess::Put(origin) => (Direction::Put, origin, origin.len()),
            RemoteAccess::Get(origin) => (Direction::Get, origin, place.count * place.datatype.size()),
            RemoteAccess::Update(update, old) => return self.update((control, updater), update, old, place),
        };
        let mut runs = Vec::with_capacity(count_runs(origin, place.datatype, len, settings)? as usize);
        place.datatype.for_each_run(0..len, |at, len| {
            let start = self.base.wrapping_add_signed(place.offset + at);
            runs.push(start..start + len);
        });
        if let Some(local) = origin.span() {
            return self.copy_runs(direction, local.part(0, len), &runs);
        }
        let packed = Scratch::bytes(len).ok()?;
        if direction == Direction::Put {
            origin.copy_to(packed.buffer());
        }
        // SAFETY: the copy is over before the scratch is (rule 3 of buffers).
        self.copy_runs(direction, unsafe { packed.buffer().assume_static() }.span()?, &runs)?;
        if direction == Direction::Get {
            packed.buffer().copy_to(origin);
        }
        Some(())
    }

    /// Reads contiguous elements, updates them and writes them back, all in one turn.
    fn update(
        &self,
        (control, updater): (&Control, &Updater),
        update: Update<'_, '_>,
        old: Option<&Buffer<'_>>,
        place: Place<'_>,
    ) -> Option<()> {
        let Place { offset, count, datatype } = place;
        (datatype.is_contiguous(count) && count * datatype.size() <= LONGEST_UPDATE).then_some(())?;
        let (mirror, offset) = (Scratch::uninitialised(count, datatype).ok()?, (offset + datatype.true_lb()) as usize);
        // SAFETY: the copies are over before the scratch is (rule 3 of buffers).
        let bytes = unsafe { mirror.buffer().assume_static() }.span()?;
        let turn = control.take_turn(updater);
        self.copy(Direction::Get, bytes, offset)?;
        // Memory that can be read but not written would end the target just as well.
        if turn.update(mirror.buffer(), update, old) { self.copy(Direction::Put, bytes, offset) } else { Some(()) }
    }
}
