//! Shared memory between the ranks of one node.
//!
//! Each pair that talks has a ring in each direction. Long frames go through the sender's pool, and the ring carries a
//! reference. A receiver polls only the rings of senders that have lately asked for its attention.

mod atomics;
mod attention;
mod doorbell;
mod invitation;
#[cfg(all(test, loom))]
mod loom;
mod node;
mod pool;
mod ring;
mod segment;
mod stores;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use self::doorbell::Doorbell;
pub use self::invitation::Host;
pub use self::node::{Node, SharedRegion};
use self::pool::{CHUNK, Loan, Pool};
use self::ring::{Consumer, Producer};
use self::segment::{Member, Segment, SharedCells};
use self::stores::Stores;
use crate::{Bulk, Error, Flow, Kind, Peer, ProcessId, Profile, Result, Sink, Sleep, Transport};

/// Frames taken from one ring in one poll, so that a busy sender cannot starve the others.
const BATCH: usize = 64;
/// Polls between two reviews of which rings deserve polling.
const REVIEW_PERIOD: u32 = 8192;
/// This many rings are cheaper to poll than to review.
const ALWAYS_WATCHED: usize = 8;
/// The longest frame worth putting in a ring itself, and the shortest piece that a longer one is cut into.
const PIECE: usize = (4 << 10) + 64;
/// An indirect frame: the chunk's number and the length in it.
const REFERENCE: usize = 8;

struct Outbound {
    ring: Producer<SharedCells>,
    receiver: Member,
    /// A send was refused, so room is worth waking for.
    stalled: bool,
    stores: Stores,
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
    node: Arc<Node>,
    me: usize,
    mine: Member,
    /// The member number of each peer, or one out of range.
    member_of: Vec<u32>,
    outbound: Vec<Outbound>,
    inbound: Vec<Inbound>,
    pool: Pool,
    max_frame: usize,
    until_review: u32,
    /// The last review stopped watching some rings, and the next only checks that it missed nothing.
    rechecking: bool,
}

impl Shm {
    fn new(file: File, doorbell: Doorbell, members: &[Peer], me: usize) -> Result<Self> {
        let segment = Segment::map(&file, members.len()).map_err(Error::system("map shared memory"))?;
        atomics::accept_heavy_fences();
        segment.member(me).doorbell().store(doorbell.name(), Ordering::SeqCst);
        let mut member_of = vec![u32::MAX; members.iter().max().map_or(0, |last| last.index() + 1)];
        let (mut outbound, mut inbound) = (Vec::new(), Vec::new());
        for (index, &peer) in members.iter().enumerate() {
            let member = segment.member(index);
            member_of[peer.index()] = index as u32;
            outbound.push(Outbound {
                ring: Producer::new(segment.ring(me, index)),
                receiver: member,
                stalled: false,
                stores: Stores::default(),
            });
            inbound.push(Inbound { ring: Consumer::new(segment.ring(index, me)), sender: member, peer, reviewed: 0 });
        }
        Ok(Self {
            me,
            mine: segment.member(me),
            member_of,
            outbound,
            inbound,
            pool: Pool::default(),
            max_frame: segment.max_frame().min(PIECE),
            until_review: REVIEW_PERIOD,
            rechecking: false,
            node: Arc::new(Node { file, segment, doorbell }),
        })
    }

    /// The node's shared memory.
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// Frames up to this length are never cut short.
    #[inline]
    pub fn max_frame(&self) -> usize {
        self.max_frame
    }

    /// [`Transport::try_send`] for a frame of at most [`Shm::max_frame`] bytes.
    #[inline(always)]
    pub fn send_short(&mut self, to: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.push(self.member_of[to.index()] as usize, len, false, fill)
    }

    /// Sends `head` and as much of `body` as one frame takes, by the fastest copy. The two are together longer than
    /// [`Shm::max_frame`], and `head` is no longer than [`MIN_SLOT`](crate::MIN_SLOT). Gives the bytes of `body` sent.
    pub fn send_piece(&mut self, to: Peer, head: &[u8], body: &[u8]) -> Option<usize> {
        let mut sent = None;
        self.send_long(self.member_of[to.index()] as usize, head.len() + body.len(), |slot, stores| {
            let (start, rest) = slot.split_at_mut(head.len());
            start.copy_from_slice(head);
            stores.copy(&body[..*sent.insert(rest.len())], rest);
        });
        sent
    }

    /// The member number of a peer that shares this node's memory.
    pub fn member(&self, peer: Peer) -> Option<usize> {
        self.member_of.get(peer.index()).map(|&member| member as usize).filter(|&member| member < self.inbound.len())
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

    #[inline(never)]
    fn send_long(&mut self, member: usize, wanted: usize, fill: impl FnOnce(&mut [u8], &mut Stores)) -> bool {
        let ring = &mut self.outbound[member].ring;
        let (loan, has_room) = (Loan { member, position: ring.position() }, ring.has_room(REFERENCE));
        let mut returned = |loan: Loan| self.outbound[loan.member].ring.has_returned(loan.position);
        if has_room && let Some(chunk) = self.pool.lend(loan, &mut returned) {
            // Pieces shrink towards the end, where the receiver's copy no longer overlaps the sender's.
            let len = if wanted < 2 * PIECE { wanted } else { (wanted / 2).next_multiple_of(64).min(CHUNK) };
            // SAFETY: the chunk's last reader has given it back, and the next learns of it only from the push.
            fill(unsafe { &mut *self.mine.chunk(chunk, len) }, &mut self.outbound[member].stores);
            let reference = (chunk as u64) << 32 | len as u64;
            return self.push(member, REFERENCE, true, |frame| frame.copy_from_slice(&reference.to_ne_bytes()));
        }
        if !has_room || self.pool.is_owed_by(member, returned) {
            self.outbound[member].stalled = true;
            return false;
        }
        // Other peers hold every chunk, and may not poll for a long time.
        self.push(member, self.max_frame, false, |slot| fill(slot, &mut Stores::default()))
    }

    #[inline(always)]
    fn drain(&mut self, member: usize, sink: &mut impl Sink) {
        let Inbound { ring, sender, peer, .. } = &mut self.inbound[member];
        for _ in 0..BATCH {
            let Some((flow, gave_back)) = ring.pop(
                #[inline(always)]
                |mut frame, indirect| {
                    if indirect {
                        let reference = u64::from_ne_bytes(frame.try_into().expect("a reference is one word"));
                        // SAFETY: the sender leaves the chunk alone until this frame is given back.
                        frame = unsafe { &*sender.chunk((reference >> 32) as usize, reference as u32 as usize) };
                    }
                    sink.frame(*peer, frame)
                },
            ) else {
                break;
            };
            if gave_back && sender.attention().claim_wakeup() {
                self.node.wake(*sender);
            }
            if flow == Flow::Pause {
                break;
            }
        }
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

    fn profile(&self) -> Profile {
        Profile { eager_limit: 64 << 10, bulk: Bulk::Never }
    }

    /// Members found each other through the [`Host`], and nobody else can.
    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, peer: Peer, _: ProcessId, _: &[u8]) -> Result<()> {
        self.member(peer).map(drop).ok_or(Error::Lost { peer, why: "it does not share this node's memory".into() })
    }

    #[inline(always)]
    fn try_send(&mut self, to: Peer, wanted: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let member = self.member_of[to.index()] as usize;
        if wanted <= self.max_frame {
            self.push(member, wanted, false, fill)
        } else {
            self.send_long(member, wanted, |slot, _| fill(slot))
        }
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
                if self.inbound[member].ring.is_ready() {
                    self.drain(member, sink);
                    moved = true;
                }
            }
        }
        Ok(moved)
    }

    fn arm(&mut self, sleep: Sleep) -> bool {
        self.node.doorbell.silence();
        self.mine.attention().fall_asleep(sleep);
        let mut room = false;
        for outbound in self.outbound.iter_mut().filter(|outbound| outbound.stalled) {
            outbound.stalled = !outbound.ring.refresh();
            room |= !outbound.stalled;
        }
        !room && !self.sweep()
    }

    fn disarm(&mut self) {
        self.mine.attention().wake_up();
        // An unread datagram counts against its sender, who may have hundreds more to wake.
        self.node.doorbell.silence();
    }

    fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        Some(self.node.doorbell.as_fd())
    }
}
