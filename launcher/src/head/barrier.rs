//! A job's barrier, and what its ranks have put before it, such as their endpoint addresses.
//!
//! The head keeps what was put in the very frames that will carry it, which all links share. The frames are short, so a
//! relay passes each on as it comes, and an agent has no second copy while it fills its store.

use std::mem;

use crate::channel::{CHUNK, Frame};
use crate::wire::{self, Audience, Order, Pairs};

pub(super) struct Barrier {
    job: u32,
    nodes: usize,
    /// How many nodes are in it wholly.
    arrived: usize,
    frames: Vec<Frame>,
    /// What does not fill a frame yet, and its length.
    rest: Pairs,
    length: usize,
}

impl Barrier {
    pub(super) fn new(job: u32, nodes: usize) -> Self {
        Self { job, nodes, arrived: 0, frames: Vec::new(), rest: Vec::new(), length: 0 }
    }

    /// Takes what one node has put. After the last node, gives the orders that end the barrier for the `audience`.
    pub(super) fn arrive(&mut self, pairs: Pairs, audience: &Audience) -> Option<Vec<Frame>> {
        for (key, value) in pairs {
            self.length += key.len() + value.len();
            self.rest.push((key, value));
            if self.length >= CHUNK {
                self.pack(audience);
            }
        }
        self.arrived = (self.arrived + 1) % self.nodes;
        (self.arrived == 0).then(|| {
            self.pack(audience);
            self.frames.push(wire::encode(&(audience, Order::Release { job: self.job })).into());
            mem::take(&mut self.frames)
        })
    }

    fn pack(&mut self, audience: &Audience) {
        let store = Order::Store { job: self.job, pairs: mem::take(&mut self.rest) };
        self.frames.push(wire::encode(&(audience, store)).into());
        self.length = 0;
    }
}
