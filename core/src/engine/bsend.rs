//! Buffered sends.
//!
//! The attached buffer holds only data: its bookkeeping is here, so the overhead that programs allow for is spare.
//! What the transport takes at once never passes through it, except on RDMA, where it is registered once and is the
//! memory that the adapter sends from.
//!
//! Each channel has a pool of its own for it. The first uses the attached memory, and the others allocate what they need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferrule_transports::{Access, Bulk, Span};
use slab::Slab;

use super::operation::Operation;
use super::outbox::Outgoing;
use super::payload::Payload;
use super::registry::Lease;
use super::requests::Request;
use super::{Address, Engine, Protocol};
use crate::buffer::{Buffer, Scratch};
use crate::channel::Channel;
use crate::error::Result;
use crate::{ensure, error};

/// Names an attached buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PoolId(usize);

/// A place for one buffer of buffered sends: the process has one, and so has each session and each communicator.
#[derive(Debug, Default)]
pub struct Attachment(
    /// For each channel, its pool's number plus one. That changes only under the lock of the channel's engine.
    [AtomicU32; Channel::MOST],
);

impl Attachment {
    #[inline]
    pub(crate) fn pool(&self, channel: Channel) -> Option<PoolId> {
        self.0[channel.number()].load(Relaxed).checked_sub(1).map(|number| PoolId(number as usize))
    }

    fn set_pool(&self, channel: Channel, pool: Option<PoolId>) {
        self.0[channel.number()].store(pool.map_or(0, |pool| pool.0 as u32 + 1), Relaxed);
    }
}

struct Pool {
    /// The length of the attached buffer.
    size: usize,
    /// The attached memory, or none if it allocates, as for `MPI_BUFFER_AUTOMATIC`.
    memory: Option<(Span, Lease)>,
    /// If the program has attached GPU memory: that, and the host memory that is used in its place.
    substitute: Option<(Span, Scratch)>,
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
    original: Option<Request>,
}

impl Pool {
    fn carve(&mut self, len: usize) -> Result<Option<(Span, Option<Scratch>)>> {
        let Some((memory, _)) = self.memory else {
            let owned = Scratch::bytes(len)?;
            // SAFETY: the block keeps the scratch until its send has completed (rule 3 of buffers).
            return Ok(unsafe { owned.buffer().assume_static() }.span().map(|span| (span, Some(owned))));
        };
        if len == 0 {
            return Ok(Some((Span::EMPTY, None)));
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

#[derive(Default)]
pub(super) struct Pools(Slab<Pool>);

impl Pools {
    pub(super) fn are_busy(&self) -> bool {
        self.0.iter().any(|(_, pool)| !pool.messages.is_empty())
    }

    #[inline(always)]
    fn size(&self, pool: PoolId) -> usize {
        self.0[pool.0].size
    }

    /// Fails if a pool could never hold `len` bytes.
    #[inline(always)]
    pub(super) fn check_size(&self, pool: PoolId, len: usize) -> Result<()> {
        let room = self.size(pool);
        ensure!(len <= room, Buffer, "the message has {} bytes, but the attached buffer only {}", { len }, { room });
        Ok(())
    }

    pub(super) fn give_back(&mut self, block: Block) {
        let pool = &mut self.0[block.pool.0];
        pool.messages.remove(&block.number);
        pool.restore(block.span);
    }
}

impl Engine {
    /// Attaches `memory`, or without any `MPI_BUFFER_AUTOMATIC`, where there is no buffer.
    pub(crate) fn attach_pool(&mut self, at: &Attachment, memory: Option<Span>, is_on_gpu: bool) -> Result<()> {
        let (channel, size) = (self.protocol.process.channel(), memory.map_or(usize::MAX, |span| span.len()));
        ensure!(at.pool(channel).is_none(), Buffer, "a buffer is attached already; detach it first");
        let memory = memory.filter(|_| channel.number() == 0);
        let holes = memory.map(|span| (0, span.len())).into_iter().collect();
        let substitute =
            memory.filter(|_| is_on_gpu).map(|span| Scratch::bytes(span.len()).map(|own| (span, own))).transpose()?;
        // SAFETY: the pool keeps the scratch until its sends have completed (rule 3 of buffers).
        let memory = substitute.as_ref().map_or(memory, |(_, own)| unsafe { own.buffer().assume_static() }.span());
        let memory = memory.map(|span| (span, self.protocol.registry.pin(span, Access::Source)));
        let pool = Pool { size, memory, substitute, holes, messages: BTreeSet::new(), issued: 0 };
        at.set_pool(channel, Some(PoolId(self.protocol.pools.0.insert(pool))));
        Ok(())
    }

    /// Takes a pool out of its place, so that no more messages enter it.
    pub(crate) fn detach_pool(&mut self, at: &Attachment) -> Option<PoolId> {
        let channel = self.protocol.process.channel();
        at.pool(channel).inspect(|_| at.set_pool(channel, None))
    }

    /// Frees a pool that has drained, and gives back its memory.
    pub(crate) fn free_pool(&mut self, pool: PoolId) -> Option<Span> {
        let Pool { memory, substitute, .. } = self.protocol.pools.0.remove(pool.0);
        let (span, pin) = memory?;
        self.unpin(pin);
        Some(substitute.map_or(span, |(attached, _)| attached))
    }

    /// How many messages have entered a pool.
    pub(crate) fn pool_mark(&self, pool: PoolId) -> u64 {
        self.protocol.pools.0[pool.0].issued
    }

    /// Whether the messages that entered before `mark` have all left.
    pub(crate) fn pool_has_drained(&self, pool: PoolId, mark: u64) -> bool {
        self.protocol.pools.0.get(pool.0).and_then(|pool| pool.messages.first()).is_none_or(|&oldest| oldest >= mark)
    }

    /// The longest message that a pool could ever hold.
    #[inline(always)]
    pub(crate) fn pool_size(&self, pool: PoolId) -> usize {
        self.protocol.pools.size(pool)
    }

    /// Queues a copy of `buffer`, and completes the program's own request for it if there is one.
    #[inline(never)]
    pub(super) fn queue_buffered(
        &mut self,
        pool: PoolId,
        to: Address,
        buffer: &Buffer<'static>,
        original: Option<Request>,
    ) -> Result<()> {
        let copy = self.create_request()?;
        let block = self.reserve(pool, buffer.len(), original).inspect_err(|_| self.free(copy))?;
        let span = block.span;
        let slot = &mut self.protocol.requests[copy];
        (slot.is_detached, slot.extra().block) = (true, Some(block));
        if self.protocol.is_checking {
            self.protocol.check_send(copy, to.envelope, buffer, false);
        }
        if let Some(original) = original {
            self.protocol.finish(original, || Operation::Buffered { copy });
        }
        let copy_from = |offset: usize| {
            // SAFETY: a block is the library's alone from when it is carved until its send reads these bytes.
            buffer
                .pack(offset, unsafe { std::slice::from_raw_parts_mut(span.start().add(offset), span.len() - offset) });
        };
        let route = self.route(to.peer);
        let (capabilities, settings) = (self.transports.capabilities(route), self.protocol.process.settings());
        let (eager_up_to, is_copied_anyway) = match capabilities.bulk {
            Bulk::Registered => (0, buffer.len() <= settings.rdma_gather_above.min(capabilities.eager_limit)),
            // A rendezvous would let the receiver read the program's memory.
            Bulk::Never => (
                settings.bsend_eager_limit,
                buffer.len() <= settings.bsend_eager_limit.max(capabilities.eager_limit)
                    && !self.protocol.peers[to.peer].is_throttled,
            ),
            Bulk::From(_) => (settings.bsend_eager_limit, false),
        };
        if is_copied_anyway && !buffer.is_on_gpu() {
            // Nothing keeps a pointer to the program's memory, so only what is left over needs the copy.
            self.queue(copy, to, buffer, false, eager_up_to);
            if let Some(slot) = self.protocol.requests.get(copy) {
                slot.operation.as_send().payload = Payload::Contiguous(span);
                let first = self.protocol.peers[to.peer].outbox.front();
                copy_from(first.and_then(|first: &Outgoing| first.bytes_sent_of(copy)).unwrap_or(0));
            }
        } else {
            copy_from(0);
            self.queue(copy, to, &Buffer::of_span(span), false, eager_up_to);
        }
        if self.protocol.pools.are_busy() {
            self.request_background();
        }
        Ok(())
    }

    fn reserve(&mut self, id: PoolId, len: usize, original: Option<Request>) -> Result<Block> {
        loop {
            let pool = &mut self.protocol.pools.0[id.0];
            if let Some((span, owned)) = pool.carve(len)? {
                let number = pool.issued;
                pool.issued += 1;
                pool.messages.insert(number);
                return Ok(Block { pool: id, number, span, _owned: owned, original });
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

impl Protocol {
    /// If `send` is the copy of a buffered send, tells the program's request for that what has become of it.
    pub(super) fn settle_original(&mut self, send: Request, outcome: Operation) {
        let original = self.requests[send].extra.as_ref().and_then(|extra| extra.block.as_ref()?.original);
        if let Some(slot) = original.and_then(|original| self.requests.get(original))
            && matches!(slot.operation, Operation::Buffered { copy } if copy == send)
        {
            slot.operation.overwrite(outcome);
        }
    }
}
