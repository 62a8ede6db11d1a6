//! The steps of a collective segment that is a tree.

use std::ptr::NonNull;

use loom::sync::Arc;
use loom::thread;

use super::steps::wait_for_all;
use super::{Watched, model};
use crate::shm::groups::{Group, Groups, Page};
use crate::shm::steps::{SLOTS, Steps};

/// Runs so many members side by side, with places that stand for the slots. The last is alone in its lowest group.
fn among(size: usize, member: fn(&Steps, &[Group], &Watched)) {
    model(move || {
        let groups = Groups::tree(size, [vec![0..size - 1, size - 1..size], Vec::from_iter(Some(0..size))]);
        let pages: Vec<_> = (0..groups.parties()).map(|_| Page::default()).collect();
        let slots = Arc::new(Watched::new(pages.len() * SLOTS as usize));
        let run = |rank| {
            // SAFETY: there is a page for each party, and they outlive all members.
            let steps = unsafe { Steps::new(NonNull::from(&pages[..]).cast(), &groups, rank) };
            let (path, slots) = (groups.path(rank), slots.clone());
            move || member(&steps, &path, &slots)
        };
        let others: Vec<_> = (1..size).map(|rank| thread::spawn(run(rank))).collect();
        run(0)();
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

/// Sums up the step's number so many `times`. Only the first member waits for the result.
fn reduce(steps: &Steps, path: &[Group], slots: &Watched, times: u64, obeys_rule_2: bool) {
    for _ in 0..times {
        let step = steps.advance();
        steps.needed_to_write(step).filter(|_| obeys_rule_2).inspect(|&earlier| wait_for_all(steps, earlier));
        slots.write(steps.slot(steps.rank(), step), step);
        steps.show(steps.rank(), step);
        steps.climb(step, path, |group| {
            let sum = group.children.clone().map(|child| slots.read(steps.slot(child, step))).sum();
            slots.write(steps.slot(group.party, step), sum);
        });
        if steps.rank() == 0 {
            wait_for_all(steps, step);
            assert_eq!(slots.read(steps.slot(steps.root(), step)), step * steps.size() as u64);
        }
    }
}

#[test]
fn whoever_arrives_last_at_a_group_sees_what_all_below_it_have_written() {
    among(3, |steps, path, slots| reduce(steps, path, slots, 2, true));
}

#[test]
fn a_member_that_runs_ahead_neither_overwrites_a_slot_nor_counts_for_an_earlier_step() {
    among(2, |steps, path, slots| reduce(steps, path, slots, SLOTS + 2, true));
}

#[test]
#[should_panic]
fn a_member_that_does_not_wait_for_its_slot_is_caught() {
    among(2, |steps, path, slots| reduce(steps, path, slots, SLOTS + 2, false));
}
