//! The steps of a collective segment of two members.

use std::ptr::NonNull;

use loom::sync::Arc;
use loom::thread;

use super::{Watched, model};
use crate::shm::groups::Groups;
use crate::shm::steps::{Head, SLOTS, Steps};

/// Runs a `member` twice side by side, with places that stand for the slots or for the cells.
fn among_two(member: fn(&Steps, &Watched)) {
    model(move || {
        let heads: Vec<_> = (0..2 * SLOTS).map(|_| Head::default()).collect();
        // SAFETY: these are the heads of two members, which outlive both.
        let [ours, theirs] =
            [0, 1].map(|rank| unsafe { Steps::new(NonNull::from(&heads[..]).cast(), &Groups::flat(2), rank) });
        let data = Arc::new(Watched::new(heads.len()));
        let shared = data.clone();
        let other = thread::spawn(move || member(&theirs, &shared));
        member(&ours, &data);
        other.join().unwrap();
    });
}

pub(super) fn wait_for_all(steps: &Steps, step: u64) {
    let mut next = steps.first_awaited();
    while !steps.have_all_shown(step, &mut next) {
        thread::yield_now();
    }
}

/// Broadcasts for more than a lap of the slots. Only rule 2 keeps the root from running ahead.
fn broadcast(steps: &Steps, slots: &Watched, obeys_rule_2: bool) {
    for _ in 0..SLOTS + 2 {
        let step = steps.advance();
        if steps.rank() == 0 {
            steps.needed_to_write(step).filter(|_| obeys_rule_2).inspect(|&earlier| wait_for_all(steps, earlier));
            slots.write(steps.slot(0, step), step);
            steps.show(steps.rank(), step);
        } else {
            steps.show(steps.rank(), step);
            wait_for_all(steps, step);
            assert_eq!(slots.read(steps.slot(0, step)), step);
        }
    }
}

#[test]
fn a_root_that_runs_ahead_overwrites_no_slot_that_is_being_read() {
    among_two(|steps, slots| broadcast(steps, slots, true));
}

#[test]
#[should_panic]
fn a_root_that_does_not_wait_for_its_slot_is_caught() {
    among_two(|steps, slots| broadcast(steps, slots, false));
}

#[test]
fn the_cells_of_an_exchange_need_no_word_that_they_are_free() {
    among_two(|steps, cells| {
        let (me, other) = (steps.rank(), 1 - steps.rank());
        for _ in 0..3 {
            steps.turn_cells();
            let step = steps.advance();
            cells.write(steps.cell(me, other), 2 * step + me as u64);
            steps.show(steps.rank(), step);
            wait_for_all(steps, step);
            assert_eq!(cells.read(steps.cell(other, me)), 2 * step + other as u64);
        }
    });
}
