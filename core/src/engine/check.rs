//! The engine's part of `--check`: type signatures, and send buffers that change in flight.
//!
//! With it on, no message takes the direct way, and every payload keeps its datatype.

use std::hash::{DefaultHasher, Hasher};

use super::payload::Payload;
use super::requests::{Slot, State};
use super::wire::Header;
use super::{Engine, Protocol};
use crate::envelope::Lane;
use crate::{Buffer, Datatype, Error, Predefined, Request, error};

/// What a sender says of a message's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) hash: u64,
    /// For the error message.
    pub(crate) basic: Option<Predefined>,
}

impl Signature {
    /// That of the first `len` bytes, unless they are packed, which matches anything.
    pub(crate) fn of(datatype: &Datatype, len: usize) -> Option<Self> {
        let basic = datatype.basic();
        (len > 0 && basic != Some(Predefined::Packed)).then(|| Self { hash: datatype.signature(len), basic })
    }

    pub(crate) fn name(self) -> &'static str {
        self.basic.map_or("a mix of types", Predefined::name)
    }
}

fn digest(buffer: &Buffer) -> u64 {
    let (mut hasher, mut stage) = (DefaultHasher::new(), [0; 4096]);
    for offset in (0..buffer.len()).step_by(stage.len()) {
        let piece = &mut stage[..4096.min(buffer.len() - offset)];
        buffer.pack(offset, piece);
        hasher.write(piece);
    }
    hasher.finish()
}

impl Slot {
    /// The error of a complete send whose buffer is not what it was at the start.
    pub(crate) fn tampering(&self) -> Option<Error> {
        let (buffer, before) = self.extra.as_ref()?.digest.as_ref()?;
        let tag = self.envelope.raw_tag();
        (digest(buffer) != *before)
            .then(|| error!(Buffer, "the buffer of the send with tag {tag} was changed before the send had completed"))
    }
}

impl Protocol {
    /// Keeps a request's datatype, which a contiguous payload would forget.
    #[cold]
    pub(super) fn keep_type(&mut self, request: Request, buffer: &Buffer) {
        self.requests[request].payload = Payload::Typed(Box::new(buffer.clone()));
    }

    #[cold]
    pub(super) fn remember_contents(&mut self, send: Request, buffer: &Buffer) {
        if self.requests[send].state != State::Detached {
            self.requests[send].extra().digest = Some((buffer.clone(), digest(buffer)));
        }
    }

    /// The header that goes before one of the program's own messages.
    pub(super) fn signature_for(&self, send: Request) -> Option<Header> {
        let Slot { payload: Payload::Typed(buffer), envelope, .. } = &self.requests[send] else { return None };
        let is_checked = self.is_checking && envelope.context.lane(Lane::PointToPoint) == envelope.context;
        is_checked.then(|| Signature::of(buffer.datatype(), buffer.len()))?.map(|signature| Header::Types { signature })
    }

    /// Compares a receive that has accepted a message with what the sender said of it.
    pub(super) fn compare_types(&mut self, receive: Request, sent: Option<Signature>) {
        let slot = &mut self.requests[receive];
        let (Some(sent), Payload::Typed(buffer)) = (sent, &slot.payload) else { return };
        let (source, tag) = (slot.envelope.raw_source(), slot.envelope.raw_tag());
        if let Some(expected) = Signature::of(buffer.datatype(), slot.bytes).filter(|it| it.hash != sent.hash) {
            let (sent, expected) = (sent.name(), expected.name());
            slot.extra().error.get_or_insert(error!(
                Type,
                "the message from rank {source} with tag {tag} was sent as {sent}, but is received as {expected}"
            ));
        }
    }
}

impl Engine {
    /// How many requests the program has neither completed nor freed.
    pub(crate) fn requests_left(&self) -> usize {
        self.protocol
            .requests
            .slots()
            .iter()
            .filter(|slot| !matches!(slot.state, State::Free | State::Detached))
            .count()
    }
}
