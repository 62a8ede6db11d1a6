//! Which parts of a node's file are free for regions. Any member may take a part, and any other may give it back.
//!
//! A part comes from the first hole that is long enough, or else from the end of what is in use. Holes that touch are
//! merged, so a job that frees what it allocates stays within any limit on the file's size.
//!
//! A member that dies while it changes the table may leave the holes in any state. The next one forgets them, which
//! wastes only addresses in a sparse file.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Every hole is followed by a part in use, so there are never more holes than parts.
const MAX_PARTS: usize = (1 << 16) - 2;

#[derive(Clone, Copy)]
#[repr(C)]
struct Hole {
    start: u64,
    end: u64,
}

/// It lives in shared memory, and zeroes are its initial state.
#[repr(C)]
pub(super) struct Space {
    /// The number of the member that has the table plus one, or zero.
    holder: AtomicUsize,
    table: UnsafeCell<Table>,
}

#[repr(C)]
struct Table {
    /// Everything from here on is free.
    end: u64,
    parts: usize,
    hole_count: usize,
    /// In ascending order.
    holes: [Hole; MAX_PARTS],
}

/// One member's way to the [`Space`]. It knows which others have died.
pub(super) struct Allocator<'a, F> {
    space: &'a Space,
    me: usize,
    is_lost: F,
}

impl Space {
    pub(super) fn for_member<F: Fn(usize) -> bool>(&self, me: usize, is_lost: F) -> Allocator<'_, F> {
        Allocator { space: self, me, is_lost }
    }
}

impl<F: Fn(usize) -> bool> Allocator<'_, F> {
    /// The start of `len` free bytes among the first `limit`.
    pub(super) fn take(&self, len: u64, limit: u64) -> Option<u64> {
        self.with_table(|table| table.take(len, limit))
    }

    /// Gives back exactly what one call took.
    pub(super) fn give_back(&self, part: Range<u64>) {
        self.with_table(|table| table.give_back(part));
    }

    fn with_table<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let (Space { holder, table }, mut expected) = (self.space, 0);
        while let Err(other) = holder.compare_exchange(expected, self.me + 1, Ordering::Acquire, Ordering::Relaxed) {
            expected = if other.checked_sub(1).is_some_and(&self.is_lost) { other } else { 0 };
            std::thread::yield_now();
        }
        // SAFETY: being the holder keeps every other thread and process out.
        let table = unsafe { &mut *table.get() };
        if expected != 0 {
            table.hole_count = 0;
        }
        let result = change(table);
        holder.store(0, Ordering::Release);
        result
    }
}

impl Table {
    fn take(&mut self, len: u64, limit: u64) -> Option<u64> {
        if self.parts == MAX_PARTS {
            return None;
        }
        let start = match self.holes[..self.hole_count].iter().position(|hole| hole.end - hole.start >= len) {
            Some(index) => {
                let Hole { start, end } = self.holes[index];
                self.replace(index..index + 1, (start + len < end).then_some(Hole { start: start + len, end }));
                start
            }
            None => {
                let end = self.end.checked_add(len).filter(|&end| end <= limit)?;
                std::mem::replace(&mut self.end, end)
            }
        };
        self.parts += 1;
        Some(start)
    }

    fn give_back(&mut self, Range { start, end }: Range<u64>) {
        let holes = &self.holes[..self.hole_count];
        let touching = holes.partition_point(|hole| hole.end < start)..holes.partition_point(|hole| hole.start <= end);
        let merge = |all: Hole, hole: &Hole| Hole { start: all.start.min(hole.start), end: all.end.max(hole.end) };
        let merged = holes[touching.clone()].iter().fold(Hole { start, end }, merge);
        let is_last = merged.end == self.end;
        self.replace(touching, (!is_last).then_some(merged));
        if is_last {
            self.end = merged.start;
        }
        self.parts -= 1;
    }

    /// Puts one hole, or none, in the place of the `old` ones.
    fn replace(&mut self, old: Range<usize>, new: Option<Hole>) {
        let rest = old.start + new.iter().len();
        self.holes.copy_within(old.end..self.hole_count, rest);
        self.holes[old.start..rest].copy_from_slice(new.as_slice());
        self.hole_count = rest + self.hole_count - old.end;
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn space() -> Box<Space> {
        // SAFETY: zeroes are the initial state.
        unsafe { Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<Space>()).cast()) }
    }

    #[test]
    fn a_part_is_the_first_free_stretch_that_is_long_enough() {
        const LIMIT: usize = 200;
        let (memory, mut is_used, mut parts, mut seed) = (space(), [false; LIMIT], Vec::new(), 1u64);
        let space = memory.for_member(0, |_| false);
        let mut below = |bound: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % bound
        };
        for _ in 0..20_000 {
            if parts.is_empty() || below(5) < 3 {
                let len = 1 + below(12);
                let first = is_used.windows(len).position(|stretch| !stretch.contains(&true));
                assert_eq!(space.take(len as u64, LIMIT as u64), first.map(|start| start as u64));
                parts.extend(first.map(|start| start..start + len).inspect(|part| is_used[part.clone()].fill(true)));
            } else {
                let part = parts.swap_remove(below(parts.len()));
                space.give_back(part.start as u64..part.end as u64);
                is_used[part].fill(false);
            }
        }
    }

    #[test]
    fn the_table_is_taken_from_a_lost_member_without_its_holes() {
        let memory = space();
        let space = memory.for_member(0, |member| member == 3);
        assert_eq!([space.take(1, 9), space.take(1, 9)], [Some(0), Some(1)]);
        space.give_back(0..1);
        memory.holder.store(3 + 1, Ordering::Relaxed);
        assert_eq!(space.take(1, 9), Some(2));
    }

    #[test]
    fn a_full_table_refuses_until_a_part_comes_back() {
        let memory = space();
        let space = memory.for_member(0, |_| false);
        assert_eq!(std::iter::from_fn(|| space.take(1, u64::MAX)).count(), MAX_PARTS);
        (0..MAX_PARTS as u64).step_by(2).for_each(|start| space.give_back(start..start + 1));
        assert_eq!(space.take(1, u64::MAX), Some(0));
    }
}
