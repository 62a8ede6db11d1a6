//! Channels: several engines in one process, so that threads on different communicators wait for no common lock.
//!
//! Each channel is a whole [`Runtime`], with its own lock, transports and progress thread. A communicator lives on one
//! channel at all its ranks, and a request's id says which has it. What concerns the whole process is the first one's.
//!
//! MPI promises progress on all communicators to a thread that waits on any. So a wait in which nothing moves also
//! *tends* the channels that nobody else is polling, and sleeps only briefly. A thread that is busy on one channel may
//! never get that far, so each channel's progress thread attends to all that is left there. For a task that it may not
//! poll, it calls the program's threads from the other channels.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{iter, slice};

use super::Runtime;
use crate::channel::Channel;
use crate::engine::Request;

/// The longest that a waiting thread leaves another channel alone. A visit interrupts the owner of a channel's lock, so
/// this is also the pause after one that has found nothing to do.
pub(super) const TENDING_PERIOD: Duration = Duration::from_millis(1);

/// When a thread that waits elsewhere has last visited a channel in vain.
pub(super) struct VainVisit(Mutex<Instant>);

impl VainVisit {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl Runtime {
    /// Makes these the channels of one process, and gives the first. Several then hold each other for good.
    pub(super) fn of_channels(all: Arc<[Self]>) -> Self {
        if all.len() > 1 {
            all.iter().for_each(|channel| _ = channel.0.channels.set(Arc::clone(&all)));
        }
        all[0].clone()
    }

    /// All of the process's channels, in order.
    #[inline(always)]
    pub(crate) fn channels(&self) -> &[Self] {
        self.0.channels.get().map_or(slice::from_ref(self), |all| all)
    }

    #[inline(always)]
    pub(super) fn has_other_channels(&self) -> bool {
        self.0.channels.get().is_some()
    }

    /// The channel of the predefined communicators, and of all that reach other jobs.
    #[inline(always)]
    pub(crate) fn first_channel(&self) -> &Self {
        &self.channels()[0]
    }

    /// The channel that is so many `steps` further round.
    pub(crate) fn channel_after(&self, steps: usize) -> &Self {
        &self.channels()[(self.process().channel().number() + steps) % self.channels().len()]
    }

    /// The channel that has a `request`. An id that is made up may name none, and the first then refuses it.
    #[inline(always)]
    pub(crate) fn channel_of(&self, request: Request) -> &Self {
        let Some(all) = self.0.channels.get() else { return self };
        all.get(request.channel(all.len())).unwrap_or(&all[0])
    }

    /// The channels that have any of the `requests`, or else the first.
    pub(super) fn channels_of(&self, requests: impl Iterator<Item = Request>) -> impl Iterator<Item = &Self> + Clone {
        const _: () = assert!(Channel::MOST <= u32::BITS as usize);
        let number = |request| self.channel_of(request).process().channel().number();
        let numbers = requests.take_while(|_| self.has_other_channels()).map(number);
        let set = numbers.fold(0u32, |set, number| set | 1 << number).max(1);
        let sets = iter::successors(Some(set), |set| Some(set & (set - 1)).filter(|&rest| rest != 0));
        sets.map(|set| &self.channels()[set.trailing_zeros() as usize])
    }

    /// Advances `others` for a thread that waits here for their requests too.
    pub(super) fn advance_others<'a>(&self, others: impl Iterator<Item = &'a Self>) {
        if others.fold(false, |moved, other| other.advance() | moved) {
            self.note_unseen_movement();
        }
    }

    fn other_channels(&self) -> impl Iterator<Item = &Self> {
        self.channels().iter().filter(move |&channel| channel != self)
    }

    /// Has the program's next call on any other channel tend this one.
    pub(super) fn call_for_tending(&self) {
        self.other_channels().for_each(|other| other.0.signals.call_elsewhere());
    }

    /// Advances the other channels that nobody is polling. True if anything moved.
    #[cold]
    pub(super) fn tend_other_channels(&self) -> bool {
        self.other_channels().fold(false, |moved, other| other.tend() | moved)
    }

    /// It never waits for a thread that is inside the channel. Nor does it count as a poll, so the channel's progress
    /// thread goes on with its own work.
    fn tend(&self) -> bool {
        let super::Inner { locked, signals, vain_visit, .. } = &*self.0;
        let Ok(mut vain_visit) = vain_visit.0.try_lock() else { return false };
        let is_due = locked.is_biased_to_caller()
            || !signals.take_poll_for_other_channel()
                && (!locked.is_biased() || vain_visit.elapsed() >= TENDING_PERIOD);
        if !is_due {
            return false;
        }
        let moved = locked.try_visit_at_once().map(|mut engine| engine.progress_and_heed_news());
        if moved != Some(true) {
            *vain_visit = Instant::now();
        }
        drop(vain_visit);
        moved.is_some_and(|moved| moved | self.run_tasks())
    }
}
