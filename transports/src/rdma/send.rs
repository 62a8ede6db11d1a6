//! Posting work, and queueing what cannot be posted yet.

use super::adapter::{Adapter, Piece, Work};
use super::packet::{HEADER, Header, PAYLOAD};
use super::{Rdma, State, WINDOW};
use crate::{Peer, RemoteAddress, Token};

/// Packets queued for one peer, past which sends are refused.
const BACKLOG: usize = 16;
/// Send buffers registered at a time.
pub(super) const GROWTH: usize = 64;

/// A packet that waits for its link, a credit, or room in the device.
pub(super) struct Queued {
    /// Holds `len` bytes after the header. A body's later packets take theirs when they are posted.
    pub(super) buffer: Option<Piece>,
    pub(super) len: usize,
    /// What is left of a bulk body, and its transfer.
    pub(super) body: Option<(Piece, usize)>,
}

/// A read or a write, or what is left of one.
pub(super) struct OneSided {
    pub(super) local: Piece,
    pub(super) remote: RemoteAddress,
    pub(super) is_write: bool,
    pub(super) transfer: usize,
}

/// Work that the device has.
pub(super) struct InFlight {
    pub(super) peer: Peer,
    buffer: Option<Piece>,
    /// The transfer that it is part of, and how many of its bytes.
    share: Option<(usize, usize)>,
}

/// A bulk send, a get or a put.
pub(super) struct Transfer {
    pub(super) token: Token,
    pub(super) unfinished: usize,
}

impl<A: Adapter> Rdma<A> {
    /// A buffer for one more packet to `peer`, unless too many wait already.
    #[inline]
    pub(super) fn admit(&mut self, peer: Peer) -> Option<Piece> {
        if self.links[peer].packets.len() >= BACKLOG { None } else { self.take_buffer() }
    }

    /// The buffers grow with what is under way, so a peer that does not receive takes none from the others.
    #[inline]
    fn take_buffer(&mut self) -> Option<Piece> {
        if self.spare.is_empty() {
            self.spare = self.arena.grow(&mut self.adapter, GROWTH).ok()?;
        }
        self.spare.pop()
    }

    #[inline]
    pub(super) fn send(&mut self, peer: Peer, packet: Queued) {
        self.links[peer].packets.push_back(packet);
        self.push(peer);
    }

    /// Posts what it can, and lists the link if something is left.
    #[inline]
    pub(super) fn push(&mut self, peer: Peer) {
        self.flush(peer);
        let link = &mut self.links[peer];
        if link.has_queued() && !std::mem::replace(&mut link.listed, true) {
            self.queued.push(peer);
        }
    }

    /// True if anything was posted.
    pub(super) fn flush(&mut self, peer: Peer) -> bool {
        let before = self.counts.work_requests;
        match self.links[peer].state {
            State::Idle => self.offer(peer),
            State::Offered | State::Joined => {}
            State::Closed => self.abandon(peer),
            State::Ready => {
                while self.post_packet(peer) {}
                while self.post_one_sided(peer) {}
                let link = &self.links[peer];
                if link.owed >= WINDOW / 2 || link.unfenced && link.packets.is_empty() {
                    self.post_credits(peer);
                }
            }
        }
        self.counts.work_requests > before
    }

    fn post_packet(&mut self, peer: Peer) -> bool {
        let link = &mut self.links[peer];
        let Some(mut packet) = (link.credits > 0).then(|| link.packets.pop_front()).flatten() else { return false };
        packet.buffer = packet.buffer.or_else(|| self.take_buffer());
        let posted = packet.buffer.is_some_and(|buffer| {
            let start = self.stamp(peer, buffer, packet.len, if packet.body.is_some() { packet.len } else { 0 });
            let Some((body, transfer)) = packet.body else {
                return self.post(peer, Work::Send(&[start]), Some(buffer), None);
            };
            let len = body.span.len().min(PAYLOAD - packet.len);
            let posted = self.post(peer, Work::Send(&[start, body.part(0, len)]), Some(buffer), Some((transfer, len)));
            if posted && len < body.span.len() {
                let body = Some((body.part(len, body.span.len() - len), transfer));
                self.links[peer].packets.push_front(Queued { buffer: None, len: 0, body });
            }
            posted
        });
        let link = &mut self.links[peer];
        if posted {
            (link.credits, link.owed, link.header.number) = (link.credits - 1, 0, link.header.number.wrapping_add(1));
        } else {
            link.packets.push_front(packet);
        }
        posted
    }

    /// Sends a packet with nothing but credits, which needs none itself. The last one on a link is also its fence.
    fn post_credits(&mut self, peer: Peer) {
        let Some(buffer) = self.take_buffer() else { return };
        let packet = [self.stamp(peer, buffer, 0, 0)];
        let is_fence = self.links[peer].unfenced && self.links[peer].packets.is_empty();
        if self.post(peer, if is_fence { Work::Fence(packet[0]) } else { Work::Send(&packet) }, Some(buffer), None) {
            self.links[peer].owed = 0;
            self.links[peer].unfenced &= !is_fence;
            self.counts.credit_packets += 1;
        } else {
            self.spare.push(buffer);
        }
    }

    /// Writes the header, and gives the packet so far.
    #[inline]
    fn stamp(&self, peer: Peer, buffer: Piece, len: usize, head: usize) -> Piece {
        let link = &self.links[peer];
        let header = Header { credits: link.owed, head: head as u8, ..link.header }.encode();
        // SAFETY: the buffer is ours until it is posted, and starts with room for a header.
        unsafe { buffer.span.start().cast::<[u8; HEADER]>().write(header) };
        buffer.part(0, HEADER + len)
    }

    fn post_one_sided(&mut self, peer: Peer) -> bool {
        let Some(&OneSided { local, remote, is_write, transfer }) = self.links[peer].one_sided.front() else {
            return false;
        };
        let len = local.span.len().min(self.limits.transfer);
        let work = if is_write { Work::Write } else { Work::Read }(local.part(0, len), remote);
        if !self.post(peer, work, None, Some((transfer, len))) {
            return false;
        }
        let queue = &mut self.links[peer].one_sided;
        if len == local.span.len() {
            queue.pop_front();
        } else {
            (queue[0].local, queue[0].remote) = (local.part(len, local.span.len() - len), remote.offset(len));
        }
        true
    }

    /// After true, the buffer and the share are seen to.
    #[inline]
    fn post(&mut self, peer: Peer, work: Work, buffer: Option<Piece>, share: Option<(usize, usize)>) -> bool {
        let is_inline = matches!(work, Work::Send([only]) if only.span.len() <= self.limits.inline);
        if self.in_flight.len() >= self.limits.in_flight {
            return false;
        }
        match self.adapter.post(peer, work, (!is_inline).then(|| self.in_flight.vacant_key() as u32)) {
            Ok(true) if is_inline => {
                self.spare.extend(buffer);
                self.counts.inline += 1;
            }
            Ok(true) => {
                self.in_flight.insert(InFlight { peer, buffer, share });
            }
            Ok(false) => return false,
            Err(why) => {
                self.failures.push((peer, why));
                return false;
            }
        }
        self.counts.work_requests += 1;
        true
    }

    /// Takes back what a piece of work held, and says whose it was.
    pub(super) fn retire(&mut self, id: u32) -> Option<Peer> {
        let InFlight { peer, buffer, share } = self.in_flight.try_remove(id as usize)?;
        self.spare.extend(buffer);
        share.into_iter().for_each(|(transfer, len)| self.settle(transfer, len));
        Some(peer)
    }

    fn settle(&mut self, transfer: usize, len: usize) {
        self.transfers[transfer].unfinished -= len;
        if self.transfers[transfer].unfinished == 0 {
            self.completed.push(self.transfers.remove(transfer).token);
        }
    }

    /// Drops what is queued for a peer that has left or is lost.
    #[cold]
    pub(super) fn abandon(&mut self, peer: Peer) {
        let link = self.links.entry(peer);
        (link.state, link.owed, link.unfenced) = (State::Closed, 0, false);
        let (packets, one_sided) = (std::mem::take(&mut link.packets), std::mem::take(&mut link.one_sided));
        self.spare.extend(packets.iter().filter_map(|packet| packet.buffer));
        let bodies = packets.iter().filter_map(|packet| packet.body);
        for (piece, transfer) in bodies.chain(one_sided.iter().map(|access| (access.local, access.transfer))) {
            self.settle(transfer, piece.span.len());
        }
    }
}
