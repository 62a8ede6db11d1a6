//! Taking completions from the rails, and delivering packets.

use super::Rdma;
use super::adapter::{Adapter, Completion};
use super::link::{Carrier, PathHandle};
use super::packet::{Header, WIDEST_WINDOW};
use super::rail::UNPOSTED;
use super::work::Job;
use crate::{Detour, Peer, Sink};

/// Packets that bring only credit need none, and a window's worth of packets draws at most this many.
const CREDIT_PACKETS: usize = 2;

impl<A: Adapter> Rdma<A> {
    /// Sees to a batch of a rail's completions. False if there was none.
    #[inline(always)]
    pub(super) fn poll_rail(&mut self, rail: u8, sink: &mut impl Sink) -> bool {
        let place = &mut self.rails[usize::from(rail)];
        let has_any = place.is_started() && place.has_completions();
        if has_any {
            self.take_completions(rail, sink);
        }
        has_any
    }

    #[inline(never)]
    fn take_completions(&mut self, rail: u8, sink: &mut impl Sink) {
        let place = usize::from(rail);
        while let Some(completion) = self.rails[place].completions.pop_front() {
            match completion {
                Completion::Received { buffer, len } => {
                    // SAFETY: the buffer is not on the list of those to post until the packet has been delivered (rule
                    // 1 of RDMA).
                    self.receive(unsafe { self.rails[place].packet(buffer, len) }, None, sink);
                    self.rails[place].unposted.push(buffer);
                }
                Completion::Done { id } => self.retire(id),
                Completion::Failed { connection } => self.note_failure(PathHandle { rail, connection }),
            }
        }
        if self.rails[place].unposted.len() > UNPOSTED {
            self.rails[place].post_receives();
        }
    }

    /// Takes a packet from a rail, or from the side channel of a known `sender`.
    #[inline(always)]
    pub(super) fn receive(&mut self, packet: &[u8], sender: Option<Peer>, sink: &mut impl Sink) {
        let accepted = Header::decode(packet).filter(|&(header, payload)| {
            let link = self.links.get_mut(header.from()).filter(|_| sender.is_none_or(|it| it == header.from()));
            link.is_some_and(|link| link.inbound.receive(header, payload, sink))
        });
        let Some((header, _)) = accepted else {
            self.counts.strays += u64::from(!packet.is_empty());
            return;
        };
        self.links[header.from()].take_credit(header);
        if header.is_starved {
            self.widen_window(header.from());
        }
        self.list(header.from());
    }

    /// [`Transport::receive_from`](crate::Transport::receive_from), for so many `polls`.
    #[inline]
    pub(super) fn watch<R>(&mut self, from: Peer, mut polls: u32, take: impl FnOnce(&[u8]) -> Option<R>) -> Option<R> {
        let Carrier::Path(handle) = self.links.get(from)?.carrier else { return None };
        let place = usize::from(handle.rail);
        if !self.queued.is_empty() || !self.unsettled.is_empty() {
            return None;
        }
        let (buffer, len) = loop {
            let rail = &mut self.rails[place];
            match rail.completions.front() {
                None => {
                    polls = polls.checked_sub(1)?;
                    rail.has_completions();
                }
                Some(&Completion::Received { buffer, len }) => break (buffer, len),
                // Nobody waits to hear of a packet that has no body.
                Some(&Completion::Done { id }) if matches!(&self.in_flight[id].job, Job::Packet(packet) if packet.body.is_none()) =>
                {
                    rail.completions.pop_front();
                    self.retire(id);
                }
                Some(_) => return None,
            }
        };
        let (rail, link) = (&mut self.rails[place], &mut self.links[from]);
        // SAFETY: the buffer is not on the list of those to post until the frame has been taken (rule 1 of RDMA).
        let (header, frame) = Header::decode(unsafe { rail.packet(buffer, len) })?;
        let is_next = header.from() == from && link.inbound.is_plain_next(header) && !frame.is_empty();
        let taken = is_next.then(|| take(frame))??;
        rail.completions.pop_front();
        rail.unposted.push(buffer);
        link.inbound.expected = header.number.wrapping_add(1);
        link.take_credit(header);
        if link.inbound.owes_credit() {
            rail.post_receives();
            self.push(from);
        }
        Some(taken)
    }

    /// Doubles the window of a sender that has run out, if there can be buffers for that.
    #[cold]
    fn widen_window(&mut self, peer: Peer) {
        let link = &self.links[peer];
        let (window, rail) = (link.inbound.window, link.backed_by);
        let is_backed = rail.is_none_or(|rail| self.rails[usize::from(rail)].can_back(window as usize));
        if window < WIDEST_WINDOW && is_backed {
            self.back(peer, rail, 2 * window);
        }
    }

    /// Gives a peer a `window`, and has the receive buffers of a `rail` back it.
    pub(super) fn back(&mut self, peer: Peer, rail: Option<u8>, window: u32) {
        let link = &mut self.links[peer];
        let before = std::mem::replace(&mut link.inbound.window, window);
        if let Some(rail) = std::mem::replace(&mut link.backed_by, rail) {
            self.rails[usize::from(rail)].release(before as usize + CREDIT_PACKETS);
        }
        if let Some(Err(error)) =
            rail.map(|rail| self.rails[usize::from(rail)].promise(window as usize + CREDIT_PACKETS))
        {
            let advice = format!("{error}\nUntil then, senders share fewer receive buffers, and may have to wait.");
            self.warn(Detour::LockedMemory, advice);
        }
    }
}
