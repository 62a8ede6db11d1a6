//! Shared memory between the ranks of one node.
//!
//! Each pair that talks has a ring in each direction. Longer frames go in chunks of a pool, and the ring carries a
//! reference. A receiver polls only the rings of senders that have lately asked for its attention.

mod atomics;
mod attention;
mod collective;
mod doorbell;
mod groups;
#[cfg(all(test, loom))]
mod loom;
mod neighbour;
mod node;
mod pool;
mod region;
mod ring;
mod segment;
mod setup;
mod sleepers;
mod space;
mod steps;
mod stores;

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

pub use self::collective::CollectiveSegment;
pub use self::groups::{Group, Groups};
pub use self::neighbour::{Neighbour, Waiting, Waits};
pub use self::node::NodeMemory;
use self::pool::{LONGEST_PIECE, Pool, Reference};
pub use self::region::SharedRegion;
use self::ring::{CELL, Consumer, Producer, WORD};
use self::segment::{Member, SharedCells};
pub use self::setup::NodeHost;
pub use self::steps::Steps;
use self::stores::Stores;
use crate::{Body, Bulk, Capabilities, Error, Flow, Kind, Peer, ProcessId, Result, Sink, Sleep, Transport};

/// Frames taken from one ring in one poll, so that a busy sender cannot starve the others.
const BATCH: usize = 64;
/// Polls between two reviews of which rings deserve polling.
const REVIEW_PERIOD: u32 = 8192;
/// This many rings are cheaper to poll than to review.
const ALWAYS_WATCHED: usize = 8;
/// Frames up to here go in the ring itself.
const IN_RING: usize = 2 * CELL - WORD;
/// Frames up to here do too when there is no chunk.
const LONGEST_IN_RING: usize = (4 << 10) + CELL;
/// The piece of a caller who fills the slot itself, and is slower at that than a copy.
const FILLED_PIECE: usize = 8 << 10;
/// A shorter copy is too quick to time, and to repay the fence that going past the cache needs.
const CHOOSE_STORES_FROM: usize = 2 << 10;
/// The piece of a message of up to four times this length. A longer one goes in [`LONGEST_PIECE`]s.
const PIECE: usize = 16 << 10;
/// How many chunks a sender may be ahead of one receiver, however short they are.
const WINDOW_CHUNKS: usize = 128;

/// The thresholds of the shared-memory transport.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// See [`Capabilities::eager_limit`].
    pub eager_limit: usize,
    /// How many bytes a sender may be ahead of one receiver. More would leave the cache before they are read.
    pub window: usize,
    /// Members may read and write each other's private memory. See [`Neighbour`].
    pub single_copy: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { eager_limit: 256 << 10, window: 1 << 20, single_copy: true }
    }
}

struct Outbound {
    ring: Producer<SharedCells>,
    receiver: Member,
    /// A send was refused, so room is worth waking for.
    stalled: bool,
    /// The position of the last reference to a chunk.
    last_reference: Option<u64>,
    stores: Stores,
}

impl Outbound {
    /// Whether the receiver has yet to read a chunk. It then gives notice.
    fn owes_a_chunk(&mut self) -> bool {
        self.last_reference.is_some_and(|position| !self.ring.has_returned(position))
    }

    fn takes_a_chunk(&mut self, len: usize, window: usize) -> bool {
        let window = (window >> len.max(1).ilog2()).min(WINDOW_CHUNKS) as u64;
        self.ring.has_room(Reference::LEN) && !(self.ring.is_behind_by(window) && self.owes_a_chunk())
    }
}

/// What a frame that is not short may become.
#[derive(Clone, Copy)]
struct Long {
    head: usize,
    body: usize,
    /// The most of the body that one chunk takes, unless the frame must have it all.
    piece: Option<usize>,
}

impl Long {
    fn in_chunk(self) -> usize {
        self.piece.map_or(self.body, |piece| piece.min(self.body))
    }
}

struct Inbound {
    ring: Consumer<SharedCells>,
    sender: Member,
    peer: Peer,
    /// The ring's position at the last review.
    reviewed: u64,
}

/// The shared-memory transport.
pub struct Shm {
    node: Arc<NodeMemory>,
    options: Options,
    me: usize,
    mine: Member,
    /// The member number of each peer from the `first` member to the last, or one out of range.
    member_of: Box<[u32]>,
    first: Peer,
    outbound: Vec<Outbound>,
    inbound: Vec<Inbound>,
    pool: Pool,
    max_frame: usize,
    until_review: u32,
    /// The last review stopped watching some rings, and the next only checks that it missed nothing.
    rechecking: bool,
}

impl Shm {
    /// The transport of one member of a node. It takes the `memory`, since a ring can have only one writer.
    pub fn new(memory: NodeMemory, options: Options) -> Self {
        if options.single_copy {
            memory.allow_single_copies();
        }
        let NodeMemory { ref segment, peers: ref members, me, .. } = memory;
        let [first, last] = [members.iter().min(), members.iter().max()].map(|it| *it.expect("a node has members"));
        let mut member_of = vec![u32::MAX; last.index() - first.index() + 1].into_boxed_slice();
        let (mut outbound, mut inbound) = (Vec::new(), Vec::new());
        for (index, &peer) in members.iter().enumerate() {
            let member = segment.member(index);
            // This process reaches itself by another transport.
            if index != me {
                member_of[peer.index() - first.index()] = index as u32;
            }
            outbound.push(Outbound {
                ring: Producer::new(segment.ring(me, index)),
                receiver: member,
                stalled: false,
                last_reference: None,
                stores: Stores::default(),
            });
            inbound.push(Inbound { ring: Consumer::new(segment.ring(index, me)), sender: member, peer, reviewed: 0 });
        }
        Self {
            options,
            me,
            mine: segment.member(me),
            member_of,
            first,
            outbound,
            inbound,
            pool: segment.pool(me),
            max_frame: segment.max_frame().min(LONGEST_IN_RING),
            until_review: REVIEW_PERIOD,
            rechecking: false,
            node: Arc::new(memory),
        }
    }

    /// The node's shared memory.
    pub fn node(&self) -> &Arc<NodeMemory> {
        &self.node
    }

    /// Whether a peer is another member of this node.
    pub fn reaches(&self, peer: Peer) -> bool {
        self.member(peer).is_some()
    }

    /// What to cut a message of `len` bytes into: short enough that the receiver starts copying early, long enough to
    /// hide the hand-over. The pieces are equal, so that each chunk is warm as far as an answer of that length needs.
    fn piece_for(len: usize) -> usize {
        let longest = if len <= 4 * PIECE { PIECE } else { LONGEST_PIECE };
        len.div_ceil(len.div_ceil(longest).max(1)).next_multiple_of(CELL)
    }

    #[inline(always)]
    fn member(&self, peer: Peer) -> Option<usize> {
        let member = *self.member_of.get(peer.0.wrapping_sub(self.first.0) as usize)? as usize;
        (member < self.outbound.len()).then_some(member)
    }

    #[inline(always)]
    fn push(&mut self, member: usize, len: usize, indirect: bool, fill: impl FnOnce(&mut [u8])) -> bool {
        let outbound = &mut self.outbound[member];
        if !outbound.ring.push(len, indirect, fill) {
            outbound.stalled = true;
            return false;
        }
        if outbound.receiver.attention().announce(self.me) {
            self.node.wake(outbound.receiver);
        }
        true
    }

    /// A chunk for a frame that is better off in one, and whether another core has it in its cache.
    #[inline(always)]
    fn claim_chunk(&mut self, member: usize, long: Long) -> Option<(u32, bool)> {
        if long.head + long.body <= IN_RING
            || !self.outbound[member].takes_a_chunk(long.in_chunk(), self.options.window)
        {
            return None;
        }
        let warm = self.pool.claim_warm().map(|chunk| (chunk, false));
        warm.or_else(|| self.pool.claim_cold(long.in_chunk()).map(|chunk| (chunk, true)))
    }

    /// `fill` is also given the way to copy, if its slot is worth the choice.
    #[inline(always)]
    fn send_long(&mut self, member: usize, long: Long, fill: impl FnOnce(&mut [u8], Option<&mut Stores>)) -> bool {
        let (len, chunk) = (long.head + long.body, self.claim_chunk(member, long));
        let outbound = &mut self.outbound[member];
        if let Some((chunk, is_cold)) = chunk {
            let mut at = Reference::new(chunk, long.head, long.in_chunk());
            if is_cold {
                self.pool.count_cold(&mut at);
            }
            // SAFETY: by rule 2 of the pool, the chunk is ours from its claim until the push.
            let slot = unsafe { &mut *self.pool.frame(at) };
            fill(slot, (is_cold && len >= CHOOSE_STORES_FROM).then_some(&mut outbound.stores));
            outbound.last_reference = Some(outbound.ring.position());
            return self.push(member, Reference::LEN, true, |frame| frame.copy_from_slice(&at.to_bytes()));
        }
        if len > self.max_frame && (long.piece.is_none() || outbound.owes_a_chunk()) {
            outbound.stalled = true;
            return false;
        }
        // If it is cut, other peers hold every chunk, and may not poll for a long time.
        self.push(member, len.min(self.max_frame), false, |slot| fill(slot, None))
    }

    /// Sends a frame of a head and of the `body` from `offset` on, and gives how much of the body that took.
    #[inline(always)]
    fn send_body(
        &mut self,
        member: usize,
        long: Long,
        write_head: impl FnOnce(&mut [u8]),
        body: impl Body,
        offset: usize,
    ) -> Option<usize> {
        let mut sent = None;
        self.send_long(member, long, |slot, cold| {
            let (start, rest) = slot.split_at_mut(long.head);
            match cold.zip(body.as_bytes()) {
                Some((stores, bytes)) => stores.copy(&bytes[offset..][..rest.len()], rest),
                None => body.read(offset, rest),
            }
            // The head comes last, since the chunk's flag on the same line may be looked at meanwhile.
            write_head(start);
            sent = Some(rest.len());
        });
        sent
    }

    /// The short send of a frame that does not fit a cell. Scattered data is better packed a piece at a time, so it
    /// leaves whole only up to the length that a ring takes.
    #[inline(never)]
    fn send_whole(&mut self, member: usize, head: usize, write_head: impl FnOnce(&mut [u8]), body: impl Body) -> bool {
        let longest = if body.as_bytes().is_some() { LONGEST_PIECE } else { self.max_frame };
        let long = Long { head, body: body.len(), piece: None };
        head + body.len() <= longest && self.send_body(member, long, write_head, body, 0).is_some()
    }

    /// Lends the next frame from a member, if it comes within so many `looks`. It stays the next if `take` gives
    /// nothing. A caller that `goes_on` to the frame after it has that one fetched meanwhile.
    #[inline(always)]
    fn lend_frame<R>(
        &mut self,
        member: usize,
        looks: u32,
        goes_on: bool,
        take: impl FnOnce(Peer, &[u8]) -> Option<R>,
    ) -> Option<R> {
        let Inbound { ring, sender, peer, .. } = &mut self.inbound[member];
        let found = (0..looks).find_map(|_| ring.announced())?;
        // SAFETY: the frame has just been found. By rule 3 of the pool, its chunk is ours to read until it is released.
        let taken = unsafe {
            ring.peek(
                found,
                #[inline(always)]
                |frame, indirect| {
                    let at = indirect.then(|| Reference::from_bytes(frame));
                    if goes_on && indirect {
                        ring.peek_ahead(found, |next| self.pool.prefetch(Reference::from_bytes(next)));
                    }
                    let taken = take(*peer, if let Some(at) = at { &*self.pool.frame(at) } else { frame })?;
                    if let Some(at) = at {
                        self.pool.release(at);
                    }
                    Some(taken)
                },
            )
        }?;
        if ring.advance(found) && sender.attention().claim_wakeup() {
            self.node.wake(*sender);
        }
        Some(taken)
    }

    /// True if there was a frame.
    #[inline(always)]
    fn drain(&mut self, member: usize, sink: &mut impl Sink) -> bool {
        for taken in 0..BATCH {
            match self.lend_frame(
                member,
                1,
                true,
                #[inline(always)]
                |peer, frame| Some(sink.frame(peer, frame)),
            ) {
                Some(Flow::Continue) => {}
                Some(Flow::Pause) => break,
                None => return taken > 0,
            }
        }
        true
    }

    /// Watches every ring that has a frame waiting, and says whether there is one.
    fn sweep(&mut self) -> bool {
        let attention = self.mine.attention();
        let watched = (0..attention.watched.len()).flat_map(|word| attention.watched_in(word));
        // Reading a ring that was never used would make the kernel allocate it.
        let used = (0..self.inbound.len()).filter(|&member| self.inbound[member].ring.position() > 0);
        let ready = watched.chain(used).filter(|&member| self.inbound[member].ring.is_ready());
        ready.map(|member| attention.watch(member)).count() > 0
    }

    /// Stops watching the rings that have been silent since the last review.
    #[cold]
    fn review(&mut self) {
        self.until_review = REVIEW_PERIOD;
        if self.inbound.len() <= ALWAYS_WATCHED {
            return;
        }
        self.sweep();
        let attention = self.mine.attention();
        let watched = || (0..attention.watched.len()).flat_map(|word| attention.watched_in(word));
        if std::mem::take(&mut self.rechecking) || watched().count() <= ALWAYS_WATCHED {
            return;
        }
        for member in watched() {
            let Inbound { ring, reviewed, .. } = &mut self.inbound[member];
            if std::mem::replace(reviewed, ring.position()) == ring.position() && !ring.is_ready() && *reviewed > 0 {
                attention.unwatch(member);
                (self.rechecking, self.until_review) = (true, 16);
            }
        }
    }
}

impl Transport for Shm {
    fn kind(&self) -> Kind {
        Kind::Shm
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            eager_limit: self.options.eager_limit,
            bulk: Bulk::Never,
            whole_frame: self.max_frame,
            short_frame: LONGEST_PIECE,
            poll_cost: 1,
            needs_polling: false,
        }
    }

    /// Members found each other through the [`NodeHost`], and nobody else can.
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: Peer, _: ProcessId, _: &[u8]) -> Result<()> {
        self.member(peer).map(drop).ok_or(Error::Lost { peer, why: "it does not share this node's memory".into() })
    }

    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let long = Long { head: 0, body: wanted, piece: Some(FILLED_PIECE) };
        self.send_long(self.member_of[to.index() - self.first.index()] as usize, long, |slot, _| fill(slot))
    }

    /// A frame that fits one cell of the ring is written with no call.
    #[inline(always)]
    fn send_short(&mut self, to: Peer, head: usize, write_head: impl FnOnce(&mut [u8]), body: impl Body) -> bool {
        let Some(member) = self.member(to) else { return false };
        if head + body.len() > CELL - WORD {
            return self.send_whole(member, head, write_head, body);
        }
        self.push(
            member,
            head + body.len(),
            false,
            #[inline(always)]
            |slot| {
                let (start, rest) = slot.split_at_mut(head);
                write_head(start);
                body.read(0, rest);
            },
        )
    }

    #[inline(always)]
    fn send_piece(&mut self, to: Peer, head: &[u8], body: impl Body, part: Range<usize>) -> Option<usize> {
        let piece = if body.as_bytes().is_some() { Self::piece_for(body.len()) } else { FILLED_PIECE };
        let long = Long { head: head.len(), body: part.len(), piece: Some(piece) };
        self.send_body(
            self.member_of[to.index() - self.first.index()] as usize,
            long,
            |start| start.copy_from_slice(head),
            body,
            part.start,
        )
    }

    #[inline(always)]
    fn receive_from<R>(&mut self, from: Peer, looks: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        self.lend_frame(
            self.member(from)?,
            looks,
            false,
            #[inline(always)]
            |_, frame| take(frame),
        )
    }

    #[inline(always)]
    fn sole_sender(&mut self, looks: u32) -> Option<Peer> {
        let (attention, mut sender) = (self.mine.attention(), None);
        for _ in 0..looks.div_ceil(self.inbound.len() as u32) {
            for word in 0..attention.watched.len() {
                for inbound in attention.watched_in(word).map(|member| &self.inbound[member]) {
                    if inbound.ring.is_ready() && sender.replace(inbound.peer).is_some() {
                        return None;
                    }
                }
            }
            if sender.is_some() {
                break;
            }
        }
        sender
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> Result<bool> {
        self.until_review -= 1;
        if self.until_review == 0 {
            self.review();
        }
        let (mine, mut moved) = (self.mine, false);
        for word in 0..mine.attention().watched.len() {
            for member in mine.attention().watched_in(word) {
                moved |= self.drain(member, sink);
            }
        }
        Ok(moved)
    }

    fn arm(&mut self, sleep: Sleep) -> bool {
        // The doorbell is silenced only before a nap, so that a wake-up during the nap also ends the deep sleep.
        if sleep == Sleep::Nap {
            self.node.doorbell.silence();
        }
        self.node.segment.sleepers().add(self.me);
        self.mine.attention().fall_asleep();
        let mut room = false;
        for outbound in self.outbound.iter_mut().filter(|outbound| outbound.stalled) {
            outbound.stalled = !outbound.ring.refresh();
            room |= !outbound.stalled;
        }
        !room && !self.sweep()
    }

    fn disarm(&mut self) {
        self.mine.attention().wake_up();
        self.node.segment.sleepers().remove(self.me);
        // An unread datagram counts against its sender, who may have hundreds more to wake.
        self.node.doorbell.silence();
    }

    /// A frame is announced only once it is whole, so a member that dies while it writes leaves nothing to read.
    fn abandon(&mut self, peer: Peer, sink: &mut impl Sink) {
        let Some(member) = self.member(peer) else { return };
        while self.drain(member, sink) {}
        // It may have freed the first chunk without giving its frame back, and another member may have that by now.
        let mut is_first = true;
        self.outbound[member].ring.for_each_unreturned(|frame| {
            if !std::mem::take(&mut is_first) {
                self.pool.reclaim(Reference::from_bytes(frame));
            }
        });
    }

    fn neighbour(&self, peer: Peer) -> Option<Neighbour> {
        self.node.neighbour(self.member(peer)?)
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.node.doorbell.as_fd())
    }
}
