//! Standard input, where the head has to pass it on. It reads more only once all ranks have been given the last.

use std::collections::BTreeSet;
use std::io;

use nix::errno::Errno;

use crate::channel::CHUNK;
use crate::wire::{Audience, NodeId, Order};

#[derive(Default)]
pub(super) struct Input {
    /// The nodes that have ranks to read it, and those of them that are still writing the last piece.
    nodes: BTreeSet<NodeId>,
    busy: BTreeSet<NodeId>,
}

impl Input {
    pub(super) fn to(nodes: BTreeSet<NodeId>) -> Self {
        Self { nodes, busy: BTreeSet::new() }
    }

    pub(super) fn is_wanted(&self) -> bool {
        !self.nodes.is_empty() && self.busy.is_empty()
    }

    /// Reads once, and gives the order that passes on what has come.
    pub(super) fn read(&mut self) -> Option<(Audience, Order)> {
        let mut bytes = vec![0; CHUNK];
        match nix::unistd::read(io::stdin(), &mut bytes) {
            Err(Errno::EAGAIN | Errno::EINTR) => return None,
            outcome => bytes.truncate(outcome.unwrap_or(0)),
        }
        self.busy = if bytes.is_empty() { std::mem::take(&mut self.nodes) } else { self.nodes.clone() };
        Some((Audience::of(self.busy.iter().copied()), Order::Input(bytes)))
    }

    pub(super) fn note_taken(&mut self, node: NodeId, has_readers: bool) {
        self.busy.remove(&node);
        if !has_readers {
            self.nodes.remove(&node);
        }
    }
}
