//! Long messages from GPU memory to GPU memory within a node.
//!
//! The receiver answers the RTS with `Share`, which describes its buffer and has the handle of the allocation. The
//! sender maps that, has its GPU copy the data, and says `Placed`. To a sender that cannot, `Share` is a CTS, so a
//! refusal costs no further trip.

use std::sync::Arc;
use std::time::Duration;

use ferrule_gpu::{Export, Mapping, Stream};
use ferrule_transports::Peer;

use super::operation::{Receive, Send};
use super::outbox::Outgoing;
use super::requests::Request;
use super::wire::Header;
use super::{Engine, Protocol};
use crate::buffer::{Buffer, Scratch, or_abort};
use crate::codec::Encoded;
use crate::datatype::Datatype;
use crate::log;

/// No event tells of a copy's end, so a rank that waits for one sleeps for no longer than this.
const LOOK_EVERY: Duration = Duration::from_micros(20);

/// The body of `Share`: the buffer's base, count and datatype. For another process, also the addresses, the id and the
/// handle of its allocation.
type Description<'a> = (usize, usize, &'a [u8], Option<(usize, usize, u64, &'a [u8])>);

/// The buffer that a receiver has described. With an `export`, it lies inside that allocation.
struct Room {
    base: usize,
    count: usize,
    datatype: Datatype,
    export: Option<Export>,
}

impl Room {
    fn parse(body: &[u8]) -> Option<Self> {
        let (base, count, datatype, export): Description<'_> = postcard::from_bytes(body).ok()?;
        let mut room = Self { base, count, datatype: Datatype::from_bytes(datatype).ok()?, export: None };
        if let Some((start, end, id, handle)) = export {
            let data = room.datatype.footprint(count)?;
            (start <= base.checked_add_signed(data.start)? && base.checked_add_signed(data.end)? <= end)
                .then_some(())?;
            room.export = Some(Export { bytes: start..end, id, handle: handle.try_into().ok()? });
        }
        Some(room)
    }
}

/// For `cargo fuzz`: the first element of a room that is accepted starts inside its allocation.
#[cfg(fuzzing)]
pub fn fuzz_share(body: &[u8]) {
    if let Some(Room { base, count: 1.., datatype, export: Some(export) }) = Room::parse(body) {
        datatype.for_each_run(0..datatype.size().min(1), |at, _| {
            assert!(export.bytes.contains(&base.wrapping_add_signed(at)));
        });
    }
}

/// A send whose data the GPU is copying.
pub(super) struct DeviceCopy {
    pub(super) send: Request,
    receive: Request,
    len: usize,
    /// It is dropped first, and waits for the copy.
    stream: Stream,
    _mapping: Option<Arc<Mapping>>,
}

impl Engine {
    /// Asks for the data of a `send` that a `receive` in GPU memory has matched.
    pub(super) fn share(&mut self, send: Request, receive: Request) {
        let Receive { from, len, .. } = *self.protocol.requests[receive].operation.as_receive();
        let may_share = !self.route(from).is_network() && self.protocol.process.settings().gpu_ipc;
        match may_share.then(|| self.protocol.describe_room(receive)).flatten() {
            Some(body) => {
                let head = Header::Share { send, receive, wanted: len, len: body.buffer().len() };
                self.protocol.send_body(from, head, body.into());
            }
            None => self.protocol.enqueue(from, Header::Cts { send, receive, offset: 0, len }),
        }
    }
}

impl Protocol {
    fn describe_room(&mut self, receive: Request) -> Option<Scratch> {
        let Receive { from, ref payload, .. } = *self.requests[receive].operation.as_receive();
        let (buffer, is_own) = (payload.pipeline()?.buffer(), from == self.process.me());
        let allocation = buffer.allocation().filter(|allocation| allocation.is_shareable || is_own)?;
        let export = (!is_own).then(|| allocation.export()).transpose().inspect_err(log_refusal).ok()?;
        let export = export.as_ref().map(|Export { bytes, id, handle }| (bytes.start, bytes.end, *id, &handle[..]));
        let datatype = buffer.datatype().to_bytes();
        let description: Description<'_> = (buffer.base().expose_provenance(), buffer.count(), &datatype, export);
        Scratch::copy_of(&postcard::to_stdvec(&description).expect("it is plain data")).ok()
    }

    /// Sends the first `len` bytes of a `send` to the buffer that its receiver has described.
    pub(super) fn on_share(&mut self, from: Peer, (send, receive): (Request, Request), len: usize, description: &[u8]) {
        let Some((stream, _mapping)) = self.start_device_copy(send, len, description) else {
            return self.send_data(from, send, receive, 0..len);
        };
        tracing::debug!(target: log::PROTOCOL, "{len} bytes to {}: from device to device", self.describe(from));
        self.device_copies.push(DeviceCopy { send, receive, len, stream, _mapping });
        self.needs_flush = true;
    }

    fn start_device_copy(
        &mut self,
        send: Request,
        len: usize,
        description: &[u8],
    ) -> Option<(Stream, Option<Arc<Mapping>>)> {
        let Send { peer, ref payload, .. } = *self.requests[send].operation.as_send();
        let ours = payload.pipeline().filter(|_| self.process.settings().gpu_ipc)?.buffer();
        let Room { mut base, count, datatype, export } = Room::parse(description)?;
        let (context, mut mapping) = (ours.allocation()?.context, None);
        if let Some(export) = export {
            let owner = self.peers.process(peer);
            let mapped =
                mapping.insert(context.map([owner.job, owner.rank.into()], &export).inspect_err(log_refusal).ok()??);
            base = base.wrapping_sub(export.bytes.start).wrapping_add(mapped.start());
        }
        // SAFETY: the receiver has lent this buffer until it hears `Placed`, and it is all in the allocation. The
        // copy holds the mapping, and the send completes only after it (rule 3 of buffers).
        unsafe {
            let theirs =
                Buffer::in_memory(std::ptr::with_exposed_provenance_mut(base), count, &datatype, Some(context)).ok()?;
            Some((ours.start_copy_to(&theirs, len)?, mapping))
        }
    }

    /// Tells the receivers of the copies that have ended, which completes their sends. True if there were any.
    #[cold]
    pub(super) fn poll_device_copies(&mut self) -> bool {
        let ended: Vec<_> = self.device_copies.extract_if(.., |copy| or_abort(copy.stream.is_idle())).collect();
        for &DeviceCopy { send, receive, len, .. } in &ended {
            let peer = self.requests[send].operation.as_send().peer;
            self.enqueue(peer, Outgoing::body(send, Encoded::of(Header::Placed { receive, len }), 0..0, None));
        }
        if !self.device_copies.is_empty() {
            self.look_again_within(LOOK_EVERY);
        }
        !ended.is_empty()
    }
}

fn log_refusal(error: &ferrule_gpu::Error) {
    tracing::warn!(target: log::FALLBACK, "GPU memory is copied through the host, since {error}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_room_must_lie_inside_its_allocation() {
        let (datatype, handle) = (Datatype::BYTE.to_bytes(), [0; size_of::<ferrule_gpu::Handle>()]);
        let is_accepted = |base, count| {
            let description: Description<'_> = (base, count, &datatype, Some((1000, 2000, 7, &handle)));
            Room::parse(&postcard::to_stdvec(&description).unwrap()).is_some()
        };
        assert!(is_accepted(1000, 1000) && is_accepted(1999, 1));
        assert!(!is_accepted(999, 2) && !is_accepted(1000, 1001) && !is_accepted(usize::MAX, 1500));
    }
}
