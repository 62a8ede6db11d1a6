//! Sending packets, and queueing those that cannot leave yet.

use super::adapter::{Adapter, Sge, Work};
use super::buffers::{Buffer, Obstacle};
use super::link::{Carrier, PathHandle, State};
use super::note::Note;
use super::packet::{HEADER, Header, PAYLOAD, precedes};
use super::work::{Job, Share};
use super::{Rdma, Transport};
use crate::{Peer, Region, Span, Token};

/// Packets queued for one peer, past which sends are refused.
const BACKLOG: usize = 16;

/// A packet, from when it is accepted until it is known to have arrived.
pub(super) struct Packet {
    pub(super) number: u32,
    /// Holds `len` bytes after room for the header.
    pub(super) buffer: Buffer,
    len: u32,
    /// A frame of its own, which follows those bytes from the caller's memory.
    pub(super) body: Option<(Span, Region, Share)>,
}

impl Packet {
    pub(super) fn is_only_credit(&self) -> bool {
        self.len == 0 && self.body.is_none()
    }
}

impl<A: Adapter> Rdma<A> {
    /// Where a send completes only when the peer polls, a peer that computes holds buffers. So once buffers are scarce,
    /// a peer with sends in flight gets no more.
    #[inline(always)]
    fn has_had_its_share(&self, peer: Peer) -> bool {
        self.limits.needs_polling && self.links[peer].in_flight > 0 && self.buffers.are_scarce()
    }

    #[inline(always)]
    fn free_handle(&self, peer: Peer) -> Option<PathHandle> {
        self.links[peer].free_handle().filter(|_| !self.has_had_its_share(peer))
    }

    /// Sends or queues a packet of one frame, unless too many wait already.
    #[inline(always)]
    pub(super) fn send_frame(&mut self, to: Peer, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let link = &self.links[to];
        let handle = self.free_handle(to);
        if link.packets.len() >= BACKLOG {
            return false;
        }
        let mut buffer = self.buffer_for(HEADER + len, handle.map(|handle| handle.rail));
        fill(&mut buffer.bytes(HEADER + len)[HEADER..]);
        self.submit(to, handle, buffer, len, None);
        true
    }

    /// Sends or queues `head`, and then `body` in as many packets as it takes.
    pub(super) fn send_body(&mut self, to: Peer, mut head: &[u8], body: Span, region: Region, token: Token) -> bool {
        if self.links[to].packets.len() >= BACKLOG {
            return false;
        }
        self.counts.gathered += body.len() as u64;
        let (share, mut sent) = (self.transfers.begin(token, body.len()), 0);
        while sent < body.len() {
            let part = body.part(sent, (body.len() - sent).min(PAYLOAD - head.len()));
            let mut buffer = self.buffers.on_heap(HEADER + head.len());
            buffer.bytes(HEADER + head.len())[HEADER..].copy_from_slice(head);
            self.submit(to, self.free_handle(to), buffer, head.len(), Some((part, region, share)));
            (head, sent) = (&[], sent + part.len());
        }
        true
    }

    /// Gives a new packet its number, and posts it if it has a free `handle`.
    #[inline(always)]
    fn submit(
        &mut self,
        to: Peer,
        handle: Option<PathHandle>,
        buffer: Buffer,
        len: usize,
        body: Option<(Span, Region, Share)>,
    ) {
        self.counts.frames += 1;
        self.counts.copied += len as u64;
        let number = self.links[to].header.number;
        self.links[to].header.number = number.wrapping_add(1);
        let mut packet = Packet { number, buffer, len: len as u32, body };
        match handle {
            Some(handle) if self.post_packet(to, handle, &mut packet) => {
                self.track(to, Some(handle), Job::Packet(packet))
            }
            _ => self.queue(to, Packet { ..packet }),
        }
    }

    #[inline(never)]
    fn queue(&mut self, peer: Peer, packet: Packet) {
        self.links[peer].packets.push_back(packet);
        self.push(peer);
    }

    /// Sends what it can, and lists the link if something is left.
    pub(super) fn push(&mut self, peer: Peer) {
        self.flush(peer);
        self.list(peer);
    }

    /// Has the next poll see to what a link has queued.
    #[inline]
    pub(super) fn list(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        if link.has_queued() && !std::mem::replace(&mut link.listed, true) {
            self.queued.push(peer);
        }
    }

    /// True if anything left.
    pub(super) fn flush_all(&mut self) -> bool {
        let (mut place, mut moved) = (0, false);
        while let Some(&peer) = self.queued.get(place) {
            moved |= self.flush(peer);
            let link = &mut self.links[peer];
            link.listed = link.has_queued();
            if link.listed {
                place += 1;
            } else {
                self.queued.swap_remove(place);
            }
        }
        moved
    }

    fn flush(&mut self, peer: Peer) -> bool {
        let before = self.counts.departures();
        match self.links[peer].state {
            State::Idle => self.greet(peer),
            State::Greeted => {}
            State::Closed => self.discard_queued(peer),
            State::Open => {
                while self.send_queued_packet(peer) {}
                while self.start_queued_transfer(peer) {}
                let link = &self.links[peer];
                if link.inbound.owes_credit() || link.unfenced && link.packets.is_empty() {
                    self.send_credit(peer);
                }
            }
        }
        self.send_notes(peer);
        self.counts.departures() > before
    }

    fn send_queued_packet(&mut self, peer: Peer) -> bool {
        let (must_wait, link) = (self.has_had_its_share(peer), &mut self.links[peer]);
        let is_allowed = !must_wait && link.packets.front().is_some_and(|packet| precedes(packet.number, link.credit));
        let Some(packet) = is_allowed.then(|| link.packets.pop_front()).flatten() else { return false };
        self.send_packet(peer, packet).map_err(|packet| self.links[peer].packets.push_front(packet)).is_ok()
    }

    /// Sends a packet with nothing but credit, which needs none itself. The last one on a link is also its fence.
    fn send_credit(&mut self, peer: Peer) {
        let (packet, is_last) = (self.credit_packet(), self.links[peer].packets.is_empty());
        match self.send_packet(peer, packet) {
            Ok(()) => {
                self.links[peer].unfenced &= !is_last;
                self.counts.credit_packets += 1;
            }
            Err(packet) => self.buffers.recycle(packet.buffer),
        }
    }

    pub(super) fn credit_packet(&mut self) -> Packet {
        Packet { number: 0, buffer: self.buffers.on_heap(HEADER), len: 0, body: None }
    }

    /// Gives the packet back if its carrier has no room.
    fn send_packet(&mut self, peer: Peer, mut packet: Packet) -> Result<(), Packet> {
        let carrier = self.links[peer].carrier;
        match carrier {
            Carrier::Path(handle) if self.post_packet(peer, handle, &mut packet) => {
                self.track(peer, Some(handle), Job::Packet(packet));
            }
            Carrier::Side if self.links[peer].notes.is_empty() => {
                self.links[peer].inbound.announced = self.stamp(peer, &mut packet);
                let mut note = Note::Packet { packet: packet.buffer.bytes(HEADER + packet.len as usize) }.encode();
                if let Some((body, ..)) = packet.body {
                    // SAFETY: the body is lent until its share is settled (rule 2 of RDMA).
                    note.extend(unsafe { std::slice::from_raw_parts(body.start(), body.len()) });
                }
                self.counts.detoured += note.len() as u64;
                self.links[peer].notes.push_back(note);
                self.send_notes(peer);
                self.finish(Job::Packet(packet));
            }
            _ => return Err(packet),
        }
        Ok(())
    }

    /// Writes the header, and gives the credit that it announces.
    #[inline(always)]
    fn stamp(&self, peer: Peer, packet: &mut Packet) -> u32 {
        let (link, number) = (&self.links[peer], packet.number);
        let head = if packet.body.is_some() { packet.len as u8 } else { 0 };
        let is_starved = number.wrapping_add(1) == link.credit && !packet.is_only_credit();
        let header = Header { number, credit: link.inbound.credit(), head, is_starved, ..link.header };
        packet.buffer.bytes(HEADER).copy_from_slice(&header.encode());
        header.credit
    }

    /// After true, the caller [tracks](Self::track) the packet.
    #[inline(always)]
    pub(super) fn post_packet(&mut self, peer: Peer, handle: PathHandle, packet: &mut Packet) -> bool {
        let (credit, len) = (self.stamp(peer, packet), HEADER + packet.len as usize);
        let posted = match self.stage(&mut packet.buffer, len, handle.rail, packet.body.is_none()) {
            Err(obstacle) => Err(obstacle),
            Ok(start) => match packet.body {
                Some((body, region, _)) => self.post_with_body(handle, start, body, region),
                // A probe and a fence are of use only once they are known to have arrived.
                None if packet.len == 0 && (self.closing || self.links[peer].carrier != Carrier::Path(handle)) => {
                    self.post(handle, Work::Fence(start))
                }
                None => self.post(handle, Work::Send(&[start])),
            },
        };
        match posted {
            Ok(()) => {
                self.links[peer].inbound.announced = credit;
                self.counts.inline += u64::from(len <= self.limits.inline && packet.body.is_none());
            }
            Err(Obstacle::Busy) => {}
            Err(Obstacle::Unregistered) => self.starve(peer, handle),
        }
        posted.is_ok()
    }

    /// Posts the `start` of a packet, which is in a registered buffer, and its `body`.
    fn post_with_body(&mut self, handle: PathHandle, start: Sge, body: Span, region: Region) -> Result<(), Obstacle> {
        if let Some(body) = self.regions.piece(&mut self.rails, handle.rail, region, body) {
            return self.post(handle, Work::Send(&[start, body]));
        }
        // This rail will not have the caller's memory, so the body is copied.
        // SAFETY: a registered buffer has room for a whole packet, and the body is lent until its share is settled
        // (rules 1 and 2 of RDMA).
        let span = unsafe {
            start.span.start().add(start.span.len()).copy_from_nonoverlapping(body.start(), body.len());
            Span::new(start.span.start(), start.span.len() + body.len())
        };
        self.post(handle, Work::Send(&[Sge { span, ..start }]))
    }

    /// Says something over the side channel, after what has been said before.
    pub(super) fn tell(&mut self, peer: Peer, note: &Note) {
        self.links[peer].notes.push_back(note.encode());
        self.send_notes(peer);
        self.list(peer);
    }

    fn send_notes(&mut self, peer: Peer) {
        let notes = &mut self.links[peer].notes;
        // Nothing may follow the side channel's farewell.
        while let Some(note) = notes.front()
            && (self.fenced || self.side.try_send(peer, note.len(), |slot| slot.copy_from_slice(note)))
        {
            notes.pop_front();
            self.counts.notes += 1;
            self.pace.hasten();
        }
    }
}
