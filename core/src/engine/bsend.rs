//! Buffered sends.
//!
//! The attached buffer holds only data: its bookkeeping is here, so the overhead that programs allow for is spare.
//! What the transport takes at once never passes through it, except on RDMA, where it is registered once and is the
//! memory that the adapter sends from.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_transports::{Access, Bulk, Span};

use super::payload::Payload;
use super::registry::Lease;
use super::requests::{Role, State};
use super::send::{GATHER_ABOVE, Outgoing};
use super::{Address, Engine, Protocol};
use crate::{Buffer, Datatype, Request, Result, Scratch, ensure, error};

/// A buffered send asks for buffering, so up to here it does not wait to be asked for.
const EAGER_UP_TO: usize = 1 << 20;

/// Names an attached buffer.
pub(crate) type PoolId = usize;

pub(super) struct Pool {
    /// The attached memory, or none for `MPI_BUFFER_AUTOMATIC`.
    memory: Option<(Span, Lease)>,
    /// The unused stretches: length by offset.
    holes: BTreeMap<usize, usize>,
    /// The numbers of the messages in it.
    messages: BTreeSet<u64>,
    issued: u64,
}

/// One message's share of a pool.
pub(super) struct Block {
    pool: PoolId,
    number: u64,
    span: Span,
    /// The memory, if it is automatic.
    _owned: Option<Scratch>,
    /// The request that the program was given for this message.
    face: Option<Request>,
}

impl Pool {
    pub(super) fn is_busy(&self) -> bool {
        !self.messages.is_empty()
    }

    fn carve(&mut self, len: usize) -> Result<Option<(Span, Option<Scratch>)>> {
        let Some((memory, _)) = self.memory else {
            let owned = Scratch::uninitialised(len, &Datatype::BYTE)?;
            return Ok(owned.buffer().contiguous().map(|span| (span, Some(owned))));
        };
        if len == 0 {
            return Ok(Some((memory.part(0, 0), None)));
        }
        let Some((&offset, &room)) = self.holes.iter().find(|&(_, &room)| room >= len) else { return Ok(None) };
        self.holes.remove(&offset);
        if room > len {
            self.holes.insert(offset + len, room - len);
        }
        Ok(Some((memory.part(offset, len), None)))
    }

    fn restore(&mut self, span: Span) {
        let Some((memory, _)) = self.memory.as_ref().filter(|_| !span.is_empty()) else { return };
        let offset = span.start().addr() - memory.start().addr();
        let len = span.len() + self.holes.remove(&(offset + span.len())).unwrap_or(0);
        match self.holes.range_mut(..offset).next_back() {
            Some((&start, before)) if start + *before == offset => *before += len,
            _ => drop(self.holes.insert(offset, len)),
        }
    }
}

impl Engine {
    pub(crate) fn attach_pool(&mut self, memory: Option<Span>) -> PoolId {
        let holes = memory.map(|span| (0, span.len())).into_iter().collect();
        let memory = memory.map(|span| (span, self.protocol.registry.pin(span, Access::Source)));
        self.protocol.pools.insert(Pool { memory, holes, messages: BTreeSet::new(), issued: 0 })
    }

    /// Gives back the memory of a pool that has drained.
    pub(crate) fn detach_pool(&mut self, pool: PoolId) -> Option<Span> {
        let (span, pin) = self.protocol.pools.remove(pool).memory?;
        self.unpin(pin);
        Some(span)
    }

    /// How many messages have entered a pool.
    pub(crate) fn pool_mark(&self, pool: PoolId) -> u64 {
        self.protocol.pools[pool].issued
    }

    /// Whether the messages that entered before `mark` have all left.
    pub(crate) fn pool_has_drained(&self, pool: PoolId, mark: u64) -> bool {
        self.protocol.pools.get(pool).and_then(|pool| pool.messages.first()).is_none_or(|&oldest| oldest >= mark)
    }

    /// The longest message that a pool could ever hold.
    #[inline(always)]
    pub(crate) fn pool_size(&self, pool: PoolId) -> usize {
        self.protocol.pools[pool].memory.as_ref().map_or(usize::MAX, |(memory, _)| memory.len())
    }

    /// Sends `buffer` or copies it aside, and completes `face`, the program's request for it.
    #[inline]
    pub(crate) fn bsend(&mut self, pool: PoolId, to: Address, buffer: &Buffer, face: Option<Request>) -> Result<()> {
        let (len, room) = (buffer.len(), self.pool_size(pool));
        ensure!(len <= room, Buffer, "the message has {} bytes, but the attached buffer only {}", { len }, { room });
        if self.send_at_once(to, buffer) {
            if let Some(face) = face {
                self.protocol.mark_sent(face, to);
            }
        } else {
            self.bsend_through(pool, to, buffer, face)?;
        }
        self.poll_if_due();
        Ok(())
    }

    #[inline(never)]
    fn bsend_through(&mut self, pool: PoolId, to: Address, buffer: &Buffer, face: Option<Request>) -> Result<()> {
        let block = self.reserve(pool, buffer.len(), face)?;
        let span = block.span;
        let send = match self.protocol.requests.create() {
            Ok(send) => send,
            Err(error) => {
                self.protocol.return_block(block);
                return Err(error);
            }
        };
        let slot = &mut self.protocol.requests[send];
        (slot.state, slot.extra().block) = (State::Detached, Some(block));
        if let Some(face) = face {
            let slot = &mut self.protocol.requests[face];
            (slot.role, slot.peer, slot.envelope, slot.pending) = (Role::Queued, to.peer, to.envelope, 0);
            slot.extra().proxy = Some(send);
            self.protocol.complete(face);
        }
        let copy_from = |offset: usize| buffer.pack(offset, span_bytes(span.part(offset, span.len() - offset)));
        let route = self.route(to.peer);
        let profile = self.links.profile(route);
        let eager_up_to = if profile.bulk == Bulk::Registered { 0 } else { EAGER_UP_TO };
        let only_copies = profile.bulk == Bulk::Never && self.links.remote_memory(route).is_none();
        if only_copies || buffer.len() <= GATHER_ABOVE.min(profile.eager_limit) && profile.bulk == Bulk::Registered {
            // Nothing keeps a pointer to the program's memory, so only what is left over needs the copy.
            self.queue_send(send, to, buffer, false, eager_up_to);
            if let Some(slot) = self.protocol.requests.get(send) {
                slot.payload = Payload::Contiguous(span);
                copy_from(match self.protocol.peers[to.peer].outbox.front() {
                    Some(&Outgoing::Body { send: first, offset, .. }) if first == send => offset,
                    _ => 0,
                });
            }
        } else {
            copy_from(0);
            self.queue_send(send, to, &Buffer::bytes(span), false, eager_up_to);
        }
        if self.protocol.pools[pool].is_busy() {
            self.helper.summon();
        }
        Ok(())
    }

    fn reserve(&mut self, id: PoolId, len: usize, face: Option<Request>) -> Result<Block> {
        loop {
            let pool = &mut self.protocol.pools[id];
            if let Some((span, owned)) = pool.carve(len)? {
                let number = pool.issued;
                pool.issued += 1;
                pool.messages.insert(number);
                return Ok(Block { pool: id, number, span, _owned: owned, face });
            }
            let (waiting, largest) = (pool.messages.len(), pool.holes.values().max().copied().unwrap_or(0));
            if !self.progress() {
                return Err(error!(
                    Buffer,
                    "the message has {len} bytes, but {waiting} earlier ones leave only {largest} in the attached \
                     buffer; attach a larger one, or MPI_BUFFER_AUTOMATIC"
                ));
            }
        }
    }
}

fn span_bytes<'a>(span: Span) -> &'a mut [u8] {
    // SAFETY: a block is the library's alone from when it is carved until its send starts reading it.
    if span.is_empty() { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(span.start(), span.len()) } }
}

impl Protocol {
    pub(super) fn return_block(&mut self, block: Block) {
        let pool = &mut self.pools[block.pool];
        pool.messages.remove(&block.number);
        pool.restore(block.span);
    }

    /// Tells the program's request for a buffered send, if it still has one, that the message has left as `sequence`.
    pub(super) fn note_departure(&mut self, proxy: Request, sequence: u32) {
        let face = self.requests[proxy].extra.as_ref().and_then(|extra| extra.block.as_ref()?.face);
        if let Some(slot) = face.and_then(|face| self.requests.get(face))
            && let Some(extra) = slot.extra.as_mut().filter(|extra| extra.proxy == Some(proxy))
        {
            (extra.proxy, slot.role, slot.sequence) = (None, Role::Sent, sequence);
        }
    }
}
