//! Reads and writes of a peer's memory.
//!
//! Registered memory moves in place, and is striped over the link's paths if it is long. Other memory goes through
//! registered buffers, a packet's length at a time. What no path can carry, the peer's CPU does over the side channel.

use super::Rdma;
use super::adapter::{Adapter, Target, Work};
use super::buffers::{Buffer, Obstacle};
use super::link::{Carrier, Path, PathHandle, Stage};
use super::note::Note;
use super::packet::PAYLOAD;
use super::work::{Job, Share};
use crate::{Access, Peer, Region, RemoteAddress, RemoteMemory, Result, Span, Token};

/// Reads and writes under way on one path. The rest of its send queue is left for packets.
const DEPTH: u32 = 48;

/// A get or a put, or a part of one.
pub(super) struct OneSided {
    is_write: bool,
    remote: RemoteAddress,
    local: Span,
    region: Option<Region>,
    /// With no region, a copy of what is written, or where a read lands first.
    pub(super) buffer: Option<Buffer>,
    pub(super) share: Share,
}

impl OneSided {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.local.len()
    }

    /// Brings what a read has fetched into its buffer to its destination.
    #[inline(always)]
    pub(super) fn land(&mut self) {
        if let Some(buffer) = self.buffer.as_mut().filter(|_| !self.is_write && !matches!(self.share, Share::Forfeit)) {
            let len = self.local.len();
            // SAFETY: the destination is lent until its share is settled, and is no buffer of ours (rule 2 of RDMA).
            unsafe { self.local.start().copy_from_nonoverlapping(buffer.bytes(len).as_ptr(), len) };
        }
    }
}

/// The bytes of a span that is lent for reading.
#[inline(always)]
fn bytes_of(span: &Span) -> &[u8] {
    // SAFETY: a span is readable for as long as its transfer or its registration lasts (rules 2 and 3 of RDMA).
    unsafe { std::slice::from_raw_parts(span.start(), span.len()) }
}

impl<A: Adapter> Rdma<A> {
    #[inline(always)]
    fn begin_transfer(&mut self, peer: Peer, mut transfer: OneSided) {
        let len = transfer.len();
        assert!(len > 0, "a transfer is never empty");
        self.counts.one_sided += len as u64;
        let is_striped = transfer.region.is_some() && len >= self.tuning.stripe_from && self.rails.len() > 1;
        let longest = if transfer.region.is_some() { self.limits.transfer } else { PAYLOAD };
        if len <= longest
            && !is_striped
            && self.links[peer].one_sided.is_empty()
            && let Some((handle, target)) = self.choose_path(peer, &transfer.remote)
            && self.post_transfer(handle, target, &mut transfer).is_ok()
        {
            return self.track_transfer(peer, handle, transfer);
        }
        self.queue_transfer(peer, OneSided { ..transfer }, is_striped);
    }

    #[inline(never)]
    fn queue_transfer(&mut self, peer: Peer, mut transfer: OneSided, is_striped: bool) {
        let len = transfer.len();
        if is_striped {
            self.widen(peer);
            let paths = self.links[peer].ready_paths();
            let paths = paths.filter(|path| transfer.remote.on_rail(path.remote_rail).is_some()).count();
            for _ in 1..paths.min(len) {
                let stripe = self.cut(&mut transfer, len / paths);
                self.links[peer].one_sided.push_back(stripe);
            }
        }
        if len <= PAYLOAD {
            self.keep_copy(&mut transfer, None);
        }
        self.links[peer].one_sided.push_back(transfer);
        self.push(peer);
    }

    /// Takes the first `len` bytes, which are not all, off a transfer that has no buffer.
    fn cut(&mut self, transfer: &mut OneSided, len: usize) -> OneSided {
        if let Share::Whole(token) = transfer.share {
            transfer.share = self.transfers.begin(token, transfer.len());
        }
        let first = OneSided { local: transfer.local.part(0, len), buffer: None, ..*transfer };
        transfer.local = transfer.local.part(len, transfer.len() - len);
        transfer.remote = transfer.remote.offset(len);
        first
    }

    /// Copies the data of a short write that has no region, unless that is done.
    #[inline(always)]
    fn keep_copy(&mut self, transfer: &mut OneSided, rail: Option<u8>) {
        if transfer.is_write && transfer.region.is_none() && transfer.buffer.is_none() {
            let buffer = transfer.buffer.insert(self.buffer_for(transfer.len(), rail));
            buffer.bytes(transfer.local.len()).copy_from_slice(bytes_of(&transfer.local));
        }
    }

    /// The least busy path that has room, and that the peer has registered the memory for.
    #[inline(always)]
    fn choose_path(&self, peer: Peer, remote: &RemoteAddress) -> Option<(PathHandle, Target)> {
        let mut best: Option<(&Path, Target)> = None;
        for path in self.links[peer].ready_paths().filter(|path| path.transfers < DEPTH) {
            if best.is_none_or(|(best, _)| path.bytes < best.bytes) {
                best = remote.on_rail(path.remote_rail).map(|target| (path, target)).or(best);
            }
        }
        best.map(|(path, target)| (path.handle, target))
    }

    /// Posts a transfer that is short enough for one work request.
    #[inline(always)]
    fn post_transfer(
        &mut self,
        handle: PathHandle,
        target: Target,
        transfer: &mut OneSided,
    ) -> std::result::Result<(), Obstacle> {
        self.keep_copy(transfer, Some(handle.rail));
        let (len, is_write) = (transfer.len(), transfer.is_write);
        let piece = match (transfer.region, &mut transfer.buffer) {
            (Some(region), _) => {
                self.regions.piece(&mut self.rails, handle.rail, region, transfer.local).ok_or(Obstacle::Unregistered)
            }
            (None, Some(buffer)) => self.stage(buffer, len, handle.rail, is_write),
            (None, buffer) => {
                let landing = buffer.insert(self.registered_buffer(handle.rail).ok_or(Obstacle::Busy)?);
                self.stage(landing, len, handle.rail, false)
            }
        }?;
        self.post(handle, if is_write { Work::Write(piece, target) } else { Work::Read(piece, target) })
    }

    #[inline(always)]
    fn track_transfer(&mut self, peer: Peer, handle: PathHandle, transfer: OneSided) {
        let path = self.links[peer].path_by(handle).expect("the path has just taken work");
        (path.transfers, path.bytes) = (path.transfers + 1, path.bytes + transfer.len());
        self.track(peer, Some(handle), Job::OneSided(transfer));
    }

    /// Starts the next part of the oldest transfer that waits. False if there is none, or no room.
    pub(super) fn start_queued_transfer(&mut self, peer: Peer) -> bool {
        let link = &self.links[peer];
        let Some(oldest) = link.one_sided.front() else { return false };
        let path = self.choose_path(peer, &oldest.remote);
        let has_hope = link.paths.iter().any(|path| {
            !matches!(path.stage, Stage::Halted { .. }) && oldest.remote.on_rail(path.remote_rail).is_some()
        });
        let must_detour = link.carrier == Carrier::Side || link.carrier != Carrier::None && !has_hope;
        if path.is_none() && !(must_detour && link.emulated < DEPTH) {
            return false;
        }
        let longest = if path.is_some() && oldest.region.is_some() { self.limits.transfer } else { PAYLOAD };
        let mut transfer = self.links[peer].one_sided.pop_front().expect("there is an oldest");
        if transfer.len() > longest {
            let first = self.cut(&mut transfer, longest);
            self.links[peer].one_sided.push_front(std::mem::replace(&mut transfer, first));
        }
        match path.map(|(handle, target)| (handle, self.post_transfer(handle, target, &mut transfer))) {
            None => self.emulate(peer, transfer),
            Some((handle, Ok(()))) => self.track_transfer(peer, handle, transfer),
            Some((handle, Err(obstacle))) => {
                // If this rail will not have the caller's memory, it may still have our buffers.
                let tries_again = obstacle == Obstacle::Unregistered && transfer.region.take().is_some();
                if obstacle == Obstacle::Unregistered && !tries_again {
                    self.starve(peer, handle);
                }
                self.links[peer].one_sided.push_front(transfer);
                return tries_again;
            }
        }
        true
    }

    #[cold]
    fn emulate(&mut self, peer: Peer, mut transfer: OneSided) {
        let (id, region, address) = (self.in_flight.next_id(), transfer.remote.region(), transfer.remote.address);
        let len = transfer.len();
        let note = match (transfer.is_write, &mut transfer.buffer) {
            (true, Some(copy)) => Note::Write { id, region, address, data: copy.bytes(len) },
            (true, None) => Note::Write { id, region, address, data: bytes_of(&transfer.local) },
            (false, _) => Note::Read { id, region, address, len: len as u32 },
        };
        self.tell(peer, &note);
        self.counts.detoured += len as u64;
        self.links[peer].emulated += 1;
        self.track(peer, None, Job::OneSided(transfer));
    }

    /// Does a peer's read. `None` if it may not.
    pub(super) fn serve_read(&mut self, peer: Peer, id: u32, region: u32, address: u64, len: usize) -> Option<()> {
        let span = self.regions.resolve(region, address, len, Access::Source).filter(|_| len <= PAYLOAD)?;
        self.tell(peer, &Note::Answer { id, data: bytes_of(&span) });
        Some(())
    }

    /// Does a peer's write. `None` if it may not.
    pub(super) fn serve_write(&mut self, peer: Peer, id: u32, region: u32, address: u64, data: &[u8]) -> Option<()> {
        let span = self.regions.resolve(region, address, data.len(), Access::Window)?;
        // SAFETY: the owner has registered the memory for peers to write (rule 3 of RDMA).
        unsafe { span.start().copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        self.tell(peer, &Note::Answer { id, data: &[] });
        Some(())
    }

    /// Completes a transfer that the peer has done. `None` if there is no such transfer.
    pub(super) fn take_answer(&mut self, peer: Peer, id: u32, data: &[u8]) -> Option<()> {
        let work = self.in_flight.get_mut(id).filter(|work| (work.peer, work.handle) == (peer, None))?;
        let Job::OneSided(transfer) = &mut work.job else { return None };
        if !transfer.is_write {
            (data.len() == transfer.len()).then_some(())?;
            let landing = transfer.buffer.get_or_insert_with(|| self.buffers.on_heap(data.len()));
            landing.bytes(data.len()).copy_from_slice(data);
        }
        self.retire(id);
        Some(())
    }

    /// A bit for each rail that may carry transfers with `peer`. Until its link is up, that is all of them.
    fn rails_towards(&self, peer: Option<Peer>, stripes: bool) -> u8 {
        let paths = peer.and_then(|peer| self.links.get(peer)).into_iter().flat_map(|link| link.ready_paths());
        let ready = paths.take(if stripes { usize::MAX } else { 1 }).fold(0, |bits, path| bits | 1 << path.handle.rail);
        if ready == 0 { (1 << self.rails.len()) - 1 } else { ready }
    }
}

impl<A: Adapter> RemoteMemory for Rdma<A> {
    fn register(&mut self, span: Span, access: Access, peer: Option<Peer>) -> Result<Region> {
        let rail = self.rails_towards(peer, false).trailing_zeros() as u8;
        self.regions.register(&mut self.rails, rail, span, Some(access))
    }

    fn deregister(&mut self, region: Region) {
        self.regions.deregister(&mut self.rails, region);
    }

    fn expose(&mut self, region: Region, part: Span, peer: Option<Peer>) -> RemoteAddress {
        if self.rails.len() > 1 {
            // A second rail saves less on one transfer than registering there costs.
            let stripes = self.regions.note_exposure(region) && part.len() >= self.tuning.stripe_from;
            let rails = self.rails_towards(peer, stripes);
            for rail in (0..self.rails.len() as u8).filter(|rail| rails & 1 << rail != 0) {
                self.regions.piece(&mut self.rails, rail, region, part);
            }
        }
        self.regions.remote_address(region, part)
    }

    fn get(&mut self, from: Peer, &remote: &RemoteAddress, local: Span, region: Option<Region>, token: Token) {
        let share = Share::Whole(token);
        self.begin_transfer(from, OneSided { is_write: false, remote, local, region, buffer: None, share });
    }

    fn put(&mut self, to: Peer, &remote: &RemoteAddress, local: Span, region: Option<Region>, token: Token) {
        let share = Share::Whole(token);
        self.begin_transfer(to, OneSided { is_write: true, remote, local, region, buffer: None, share });
    }

    #[inline(always)]
    fn reaches(&self, peer: Peer) -> bool {
        self.links.get(peer).is_none_or(|link| link.carrier != Carrier::Side)
    }

    fn spare_locked_memory(&self) -> usize {
        // What is kept registered may come to be so on every rail that is striped over.
        self.lockable / 4 / self.tuning.rails.clamp(1, self.rails.len())
    }
}
