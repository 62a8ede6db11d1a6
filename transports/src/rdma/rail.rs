//! A rail: one port of one adapter, with the receive buffers that serve every peer on it.

use std::collections::VecDeque;

use memmap2::MmapRaw;

use super::adapter::{Adapter, Completion, ConnectionId, Sge};
use super::buffers::map_buffers;
use super::packet::BUFFER;
use crate::{Error, Peer, Result};

/// Receive buffers that may wait to be posted again, which keeps that off the way from a message to its answer.
pub(super) const UNPOSTED: usize = 4;
/// The receive buffers that a rail starts with, which are enough for a few senders.
pub(super) const FIRST_RECEIVES: usize = 64;

pub(super) struct Rail<A> {
    // Declared, and so dropped, before the buffers that it uses.
    pub(super) adapter: A,
    mappings: Vec<MmapRaw>,
    receives: Vec<Sge>,
    /// The most receive buffers that it may have.
    most_receives: usize,
    /// The packets that senders are allowed to have on their way here.
    promised: usize,
    /// Receive buffers that the device does not have.
    pub(super) unposted: Vec<u32>,
    /// Taken from the device, and not yet seen to.
    pub(super) completions: VecDeque<Completion>,
    /// The peer at the other end of each connection.
    pub(super) peers: Vec<Peer>,
    pub(super) is_up: bool,
    /// The device's first error, which ends the transport once it is reported.
    pub(super) error: Option<Error>,
}

impl<A: Adapter> Rail<A> {
    /// It has no receive buffers until it is [started](Self::start).
    pub(super) fn new(adapter: A) -> Self {
        Self {
            most_receives: adapter.limits().receives,
            adapter,
            mappings: Vec::new(),
            receives: Vec::new(),
            promised: 0,
            unposted: Vec::new(),
            completions: VecDeque::new(),
            peers: Vec::new(),
            is_up: true,
            error: None,
        }
    }

    /// Whether it has buffers, and so needs polls.
    #[inline]
    pub(super) fn is_started(&self) -> bool {
        !self.receives.is_empty()
    }

    pub(super) fn start(&mut self) -> Result<()> {
        if self.is_started() { Ok(()) } else { self.grow(FIRST_RECEIVES.min(self.most_receives)) }
    }

    pub(super) fn assign(&mut self, connection: ConnectionId, peer: Peer) {
        let index = connection.0 as usize;
        self.peers.resize(self.peers.len().max(index + 1), peer);
        self.peers[index] = peer;
    }

    /// Whether so many more packets could have a buffer each.
    pub(super) fn can_back(&self, packets: usize) -> bool {
        self.promised + packets + UNPOSTED <= self.most_receives
    }

    /// Provides buffers for so many more packets, as far as the budget goes. Past it senders share what there is, and
    /// the device makes them retry if they all send at once.
    pub(super) fn promise(&mut self, packets: usize) -> Result<()> {
        self.promised += packets;
        let (has, needs) = (self.receives.len(), self.promised + UNPOSTED);
        if has >= needs.min(self.most_receives) {
            return Ok(());
        }
        self.grow(needs.max(has + has / 2).min(self.most_receives) - has).inspect_err(|_| self.most_receives = has)
    }

    pub(super) fn release(&mut self, packets: usize) {
        self.promised -= packets;
    }

    fn grow(&mut self, count: usize) -> Result<()> {
        let (mapping, whole) = map_buffers(count)?;
        let descriptor = Some(self.adapter.register(whole, None)?.descriptor);
        self.mappings.push(mapping);
        for index in 0..count {
            self.unposted.push(self.receives.len() as u32);
            self.receives.push(Sge { span: whole.part(index * BUFFER, BUFFER), descriptor });
        }
        self.post_receives();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn post_receives(&mut self) {
        while let Some(&buffer) = self.unposted.last()
            && self.adapter.post_receive(buffer, self.receives[buffer as usize]).unwrap_or_else(|it| self.fail(it))
        {
            self.unposted.pop();
        }
    }

    /// Takes a batch of completions from the device. False if it had none.
    #[inline(always)]
    pub(super) fn poll(&mut self) -> bool {
        self.adapter.poll(&mut self.completions).unwrap_or_else(|error| self.fail(error))
    }

    /// [`Rail::poll`] out of line.
    #[inline(never)]
    pub(super) fn poll_for_room(&mut self) -> bool {
        self.poll()
    }

    /// Whether there are completions to see to, after a poll if need be.
    #[inline(always)]
    pub(super) fn has_completions(&mut self) -> bool {
        !self.completions.is_empty() || {
            self.post_receives();
            self.poll()
        }
    }

    #[cold]
    fn fail(&mut self, error: Error) -> bool {
        self.error.get_or_insert(error);
        false
    }

    /// The packet that a completion has reported.
    ///
    /// # Safety
    ///
    /// The buffer is not posted again while the bytes are in use.
    #[inline]
    pub(super) unsafe fn packet<'a>(&self, buffer: u32, len: u32) -> &'a [u8] {
        let span = self.receives[buffer as usize].span.part(0, len as usize);
        // SAFETY: the device has written these bytes, and does not have the buffer until it is posted (rule 1 of RDMA).
        unsafe { std::slice::from_raw_parts(span.start(), span.len()) }
    }

    pub(super) fn bytes_of_buffers(&self) -> usize {
        self.receives.len() * BUFFER
    }
}
