//! Work that is under way, and what follows when it is done or has failed.

use std::collections::VecDeque;

use slab::Slab;

use super::Rdma;
use super::adapter::{Adapter, Work};
use super::buffers::Obstacle;
use super::link::PathHandle;
use super::one_sided::OneSided;
use super::send::Packet;
use crate::{Peer, Token};

/// Which of the caller's transfers some bytes belong to.
#[derive(Clone, Copy)]
pub(super) enum Share {
    /// They are all of it.
    Whole(Token),
    /// They are part of the one with this number.
    Part(usize),
    /// Their transfer has been given up, and its memory is no longer lent.
    Forfeit,
}

/// The caller's transfers that have several parts, and those that are complete.
#[derive(Default)]
pub(super) struct Transfers {
    /// Each with its bytes that are not yet in place. It has no token once a part has been given up.
    open: Slab<(Option<Token>, usize)>,
    pub(super) completed: VecDeque<Token>,
}

impl Transfers {
    pub(super) fn begin(&mut self, token: Token, len: usize) -> Share {
        Share::Part(self.open.insert((Some(token), len)))
    }

    #[inline(always)]
    fn settle(&mut self, share: Share, len: usize) {
        match share {
            Share::Whole(token) => self.completed.push_back(token),
            Share::Part(number) => {
                self.open[number].1 -= len;
                if self.open[number].1 == 0 {
                    self.completed.extend(self.open.remove(number).0);
                }
            }
            Share::Forfeit => {}
        }
    }

    /// Gives up `len` bytes, so that their transfer never completes.
    #[cold]
    fn forfeit(&mut self, share: &mut Share, len: usize) {
        if let part @ Share::Part(number) = std::mem::replace(share, Share::Forfeit) {
            self.open[number].0 = None;
            self.settle(part, len);
        }
    }
}

pub(super) enum Job {
    Packet(Packet),
    /// Its arrival proves the path.
    Probe(Packet),
    OneSided(OneSided),
}

/// A job that a device or the side channel has. It holds all that is needed to do it again.
pub(super) struct InFlight {
    pub(super) peer: Peer,
    /// `None` for the side channel.
    pub(super) handle: Option<PathHandle>,
    pub(super) job: Job,
}

/// The jobs in flight, by id. Unlike a `Slab`, it has each job built in its place. Moving one there would read what has
/// only just been written, and so wait for the stores that post it.
#[derive(Default)]
pub(super) struct Jobs {
    slots: Vec<Option<InFlight>>,
    free: Vec<u32>,
}

impl Jobs {
    /// The id of the next job to be [tracked](Rdma::track).
    #[inline(always)]
    pub(super) fn next_id(&mut self) -> u32 {
        self.free.last().copied().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.free.push(self.slots.len() as u32);
        self.slots.push(None);
        self.free[0]
    }

    pub(super) fn get_mut(&mut self, id: u32) -> Option<&mut InFlight> {
        self.slots.get_mut(id as usize)?.as_mut()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &InFlight)> {
        (0..).zip(&self.slots).filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }
}

impl std::ops::Index<u32> for Jobs {
    type Output = InFlight;

    #[inline(always)]
    fn index(&self, id: u32) -> &InFlight {
        self.slots[id as usize].as_ref().expect("the job is in flight")
    }
}

impl<A: Adapter> Rdma<A> {
    /// Posts work under the [next id](Jobs::next_id). The caller records it afterwards, which adds no latency.
    #[inline(always)]
    pub(super) fn post(&mut self, handle: PathHandle, work: Work) -> Result<(), Obstacle> {
        let (id, rail) = (self.in_flight.next_id(), &mut self.rails[usize::from(handle.rail)]);
        // A burst of sends makes no polls of its own, and its first places in the queue are free by now.
        let mut has_polled = false;
        while !rail.adapter.post(handle.connection, work, id) {
            if std::mem::replace(&mut has_polled, true) || !rail.poll_for_room() {
                return Err(Obstacle::Busy);
            }
        }
        self.counts.work_requests += 1;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn track(&mut self, peer: Peer, handle: Option<PathHandle>, job: Job) {
        let id = self.in_flight.next_id();
        self.in_flight.free.pop();
        self.links[peer].in_flight += 1;
        self.in_flight.slots[id as usize] = Some(InFlight { peer, handle, job });
    }

    #[inline(always)]
    fn untrack(&mut self, id: u32) -> InFlight {
        self.in_flight.free.push(id);
        self.links[self.in_flight[id].peer].in_flight -= 1;
        self.in_flight.slots[id as usize].take().expect("the job is in flight")
    }

    /// Sees to a job that is done.
    #[inline(always)]
    pub(super) fn retire(&mut self, id: u32) {
        let InFlight { peer, handle, job } = self.untrack(id);
        match job {
            Job::Packet(packet) => self.finish_packet(packet),
            Job::Probe(packet) => {
                self.finish_packet(packet);
                self.prove(peer, handle.expect("a probe takes a path"));
            }
            Job::OneSided(mut transfer) => {
                transfer.land();
                let link = &mut self.links[peer];
                match handle.and_then(|handle| link.path_by(handle)) {
                    Some(path) => (path.transfers, path.bytes) = (path.transfers - 1, path.bytes - transfer.len()),
                    None => link.emulated -= 1,
                }
                self.finish_transfer(transfer);
            }
        }
    }

    /// Takes back what a job holds that no device will do. A packet counts as sent, but a get or a put is given up.
    pub(super) fn finish(&mut self, job: Job) {
        match job {
            Job::Packet(packet) | Job::Probe(packet) => self.finish_packet(packet),
            Job::OneSided(mut transfer) => {
                let len = transfer.len();
                self.transfers.forfeit(&mut transfer.share, len);
                self.finish_transfer(transfer);
            }
        }
    }

    /// Gives up the caller's transfers in the jobs that a device still has for a `peer`.
    pub(super) fn forfeit_in_flight(&mut self, peer: Peer) {
        for work in self.in_flight.slots.iter_mut().flatten().filter(|work| work.peer == peer) {
            let (len, share) = match &mut work.job {
                Job::Packet(Packet { body: Some((body, _, share)), .. }) => (body.len(), share),
                Job::OneSided(transfer) => (transfer.len(), &mut transfer.share),
                Job::Packet(_) | Job::Probe(_) => continue,
            };
            self.transfers.forfeit(share, len);
        }
    }

    #[inline(always)]
    fn finish_packet(&mut self, packet: Packet) {
        self.buffers.recycle(packet.buffer);
        if let Some((body, _, share)) = packet.body {
            self.transfers.settle(share, body.len());
        }
    }

    #[inline(always)]
    fn finish_transfer(&mut self, transfer: OneSided) {
        self.transfers.settle(transfer.share, transfer.len());
        if let Some(buffer) = transfer.buffer {
            self.buffers.recycle(buffer);
        }
    }

    /// Takes out the jobs that will never be done on a path to `peer`, or on its side channel.
    pub(super) fn recall(&mut self, peer: Peer, handle: Option<PathHandle>) -> Vec<Job> {
        let its = self.in_flight.iter().filter(|(_, work)| work.peer == peer).take(self.links[peer].in_flight as usize);
        let ids: Vec<u32> = its.filter(|(_, work)| work.handle == handle).map(|(id, _)| id).collect();
        ids.into_iter().map(|id| self.untrack(id).job).collect()
    }

    /// Drops what is queued for a peer that has left or is lost.
    #[cold]
    pub(super) fn discard_queued(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        let (packets, one_sided) = (std::mem::take(&mut link.packets), std::mem::take(&mut link.one_sided));
        (link.notes, link.unfenced) = Default::default();
        let jobs = packets.into_iter().map(Job::Packet).chain(one_sided.into_iter().map(Job::OneSided));
        jobs.for_each(|job| self.finish(job));
    }
}
