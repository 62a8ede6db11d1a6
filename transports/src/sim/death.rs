//! Ranks that die, and a launcher that tells the others.
//!
//! A rank dies at a chosen *step*: a send, a poll that finds something, or a pause. Its thread then stands still until
//! the simulation is over, so it leaves its memory and its node's just as they were.

use std::sync::MutexGuard;

use super::world::{Item, State, World};
use super::{Endpoint, Turns};
use crate::{Peer, Sink};

/// Takes the launcher's word that a rank has ended, and whether it had closed its endpoint.
pub(super) type Mourner = Box<dyn Fn(u32, bool) + Send>;

impl Turns {
    /// Has the rank die at the step after so many more.
    pub fn die_after(&self, steps: u64) {
        let rank = &mut self.world.lock().ranks[self.me];
        rank.last_step = Some(rank.steps + steps);
    }

    /// Unwinds if the simulation is over. It is for a rank that may have caught its own unwinding.
    pub fn unwind_if_over(&self) {
        drop(self.world.await_turn(self.world.lock(), self.me));
    }

    /// The steps that the rank has taken.
    pub fn steps(&self) -> u64 {
        self.world.lock().ranks[self.me].steps
    }
}

impl Endpoint {
    /// Has polls call `mourn`, sooner or later, for each rank that ends once any has died.
    pub fn watch(&mut self, mourn: impl Fn(u32, bool) + Send + 'static) {
        self.mourner = Some(Box::new(mourn));
    }

    /// Passes on some of the launcher's news, in any order. True if there was any.
    pub(super) fn mourn_some(&self, state: &mut State) -> bool {
        let State { ranks, random, .. } = state;
        let news = &mut ranks[self.me].departures;
        random.shuffle(news);
        let told = news.split_off(random.usize(..=news.len()));
        for &rank in &told {
            self.mourner.iter().for_each(|mourn| mourn(rank as u32, !ranks[rank].is_dead));
        }
        !told.is_empty()
    }

    /// [`Transport::abandon`](crate::Transport::abandon) for a rank that has ended.
    pub(super) fn deliver_last(&self, peer: Peer, sink: &mut impl Sink) {
        let (mut state, rank) = (self.world.lock(), peer.index());
        while state.ranks[self.me].inbox.contains_key(&rank) {
            let _ = self.deliver(&mut state, rank, peer, sink);
        }
        state.ranks[self.me].transfers.retain(|transfer| transfer.owner != rank);
        state.ranks[self.me].completed.drain(..).for_each(|token| sink.completed(token));
    }
}

impl State {
    /// Ends a rank's endpoint. If it has not `closed` that, its partners see their links break.
    pub(super) fn depart(&mut self, me: usize, closed: bool) {
        self.ranks[me].gone = true;
        self.ranks[me].regions.clear();
        for (sender, queue) in std::mem::take(&mut self.ranks[me].inbox) {
            // Posting to a rank that is gone completes the bodies.
            queue.into_iter().for_each(|item| self.post(sender, me, item));
            self.rouse(sender);
        }
        for partner in self.ranks[me].partners.clone() {
            let (is_dead, inbox) = (self.ranks[me].is_dead, &mut self.ranks[partner].inbox);
            if let Some(queue) = inbox.get_mut(&me) {
                let frames = queue.iter().take_while(|item| !matches!(item, Item::Body(..))).count();
                queue.truncate(if is_dead { self.random.usize(..=frames) } else { frames });
            }
            inbox.retain(|_, queue| !queue.is_empty());
            if !closed {
                self.post(me, partner, Item::Broken("it left without closing"));
            }
        }
        if self.ranks.iter().any(|rank| rank.is_dead) {
            self.announce_departures();
        }
    }

    fn announce_departures(&mut self) {
        for departed in 0..self.ranks.len() {
            if self.ranks[departed].gone && !std::mem::replace(&mut self.ranks[departed].is_announced, true) {
                for rank in 0..self.ranks.len() {
                    self.ranks[rank].departures.push(departed);
                    self.rouse(rank);
                }
            }
        }
    }
}

impl World {
    /// Counts a step of the running rank. If that is its last, it does not return.
    pub(super) fn step<'a>(&self, mut state: MutexGuard<'a, State>, me: usize) -> MutexGuard<'a, State> {
        let rank = &mut state.ranks[me];
        // The destructors of a dead rank may still send.
        if rank.last_step != Some(rank.steps) || rank.is_dead {
            rank.steps += 1;
            return state;
        }
        rank.is_dead = true;
        state.depart(me, false);
        self.retire(&mut state, me);
        self.await_turn(state, me)
    }
}
