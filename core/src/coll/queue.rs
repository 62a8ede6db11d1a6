//! The order in which a communicator's nonblocking collectives use its segment.
//!
//! A segment has one sequence of steps. All ranks start the calls in the same order, so they take turns in that order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

/// A call's place in the order.
#[derive(Clone, Copy)]
pub(super) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Queue(Mutex<State>);

#[derive(Default)]
struct State {
    /// The ticket whose turn it is.
    serving: u64,
    /// For that ticket and each later one, what wakes its task.
    wakers: VecDeque<Option<Waker>>,
}

impl Queue {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn take_ticket(&self) -> Ticket {
        let mut state = self.state();
        state.wakers.push_back(None);
        Ticket(state.serving + state.wakers.len() as u64 - 1)
    }

    pub(super) fn await_turn(&self, Ticket(ticket): Ticket) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            let mut state = self.state();
            match (ticket - state.serving) as usize {
                0 => return Poll::Ready(()),
                place => state.wakers[place] = Some(context.waker().clone()),
            }
            Poll::Pending
        })
    }

    /// Ends the turn of the ticket that has it.
    pub(super) fn end_turn(&self) {
        let mut state = self.state();
        state.serving += 1;
        state.wakers.pop_front();
        if let Some(next) = state.wakers.front_mut().and_then(Option::take) {
            next.wake();
        }
    }
}
