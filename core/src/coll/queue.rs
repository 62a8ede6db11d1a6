//! The order in which a communicator's nonblocking collectives use its segment.
//!
//! A segment has one sequence of steps. All ranks start the calls in the same order, so they take turns in that order.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::engine::{Engine, Request};
use crate::envelope::Context;
use crate::error::Result;

/// A call's place in the order.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    /// Completes when its turn comes, unless it has that from the start.
    pub(super) turn: Option<Request>,
}

/// It changes only under the engine's lock, so a call that finds it empty needs no atomic instruction.
#[derive(Default)]
pub(super) struct Queue {
    /// The calls that have their turn or wait for it.
    len: AtomicUsize,
    turns: Mutex<VecDeque<Request>>,
}

impl Queue {
    fn turns(&self) -> MutexGuard<'_, VecDeque<Request>> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub(super) fn take_ticket(&self, engine: &mut Engine) -> Result<Ticket> {
        let len = self.len.load(Relaxed);
        let turn = (len > 0).then(|| engine.create_request()).transpose()?;
        if let Some(turn) = turn {
            engine.start_counted(turn, Context::SELF, 1);
            self.turns().push_back(turn);
        }
        self.len.store(len + 1, Relaxed);
        Ok(Ticket { turn })
    }

    /// Ends the turn of the ticket that has it.
    #[inline]
    pub(super) fn end_turn(&self, engine: &mut Engine) {
        let len = self.len.load(Relaxed) - 1;
        self.len.store(len, Relaxed);
        if len > 0 {
            engine.count_event(self.turns().pop_front().expect("each call but the first waits for its turn"));
        }
    }
}
