//! Frames from a process to itself.

use std::os::fd::BorrowedFd;

use crate::{Bulk, Capabilities, Kind, MIN_SLOT, Peer, ProcessId, Result, Sink, Sleep, Transport};

/// Small enough to stay in the cache between the two copies.
const CAPACITY: usize = 64 << 10;

/// The transport of a process to itself: a buffer that each poll empties.
pub struct Local {
    me: Peer,
    bytes: Vec<u8>,
    /// Where each frame ends in `bytes`.
    ends: Vec<usize>,
}

impl Local {
    /// The transport of the process that calls itself `me`.
    pub fn new(me: Peer) -> Self {
        Self { me, bytes: Vec::new(), ends: Vec::new() }
    }
}

impl Transport for Local {
    fn kind(&self) -> Kind {
        Kind::Local
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            eager_limit: CAPACITY,
            bulk: Bulk::Never,
            whole_frame: MIN_SLOT,
            short_frame: MIN_SLOT,
            poll_cost: 1,
            needs_polling: false,
        }
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _: Peer, _: ProcessId, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        debug_assert_eq!(to, self.me);
        let start = self.ends.last().copied().unwrap_or(0);
        let end = CAPACITY.min(start.saturating_add(wanted));
        if end - start < wanted.min(MIN_SLOT) {
            return false;
        }
        self.bytes.resize(self.bytes.len().max(end), 0);
        fill(&mut self.bytes[start..end]);
        self.ends.push(end);
        true
    }

    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        let mut start = 0;
        for end in self.ends.drain(..) {
            sink.frame(self.me, &self.bytes[start..end]);
            start = end;
        }
        Ok(start > 0)
    }

    #[inline]
    fn holds_back(&self) -> bool {
        !self.ends.is_empty()
    }

    fn arm(&mut self, _: Sleep) -> bool {
        self.ends.is_empty()
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
