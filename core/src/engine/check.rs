//! The engine's part of `--check`: type signatures, and send buffers that change in flight.
//!
//! With it on, no message takes the short path, and every payload keeps its datatype.

use std::hash::{DefaultHasher, Hasher};

use super::payload::Payload;
use crate::buffer::Buffer;
use crate::datatype::{Datatype, Predefined};
use crate::envelope::Envelope;
use crate::error;
use crate::error::Error;

/// What a sender says of a message's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub(crate) hash: u64,
    /// For the error message.
    pub(super) basic: Option<Predefined>,
}

impl Signature {
    /// That of the first `len` bytes, unless they are packed, which matches anything.
    pub(crate) fn of(datatype: &Datatype, len: usize) -> Option<Self> {
        let basic = datatype.basic();
        (len > 0 && basic != Some(Predefined::Packed)).then(|| Self { hash: datatype.signature(len), basic })
    }

    /// That of one of the program's own messages.
    pub(super) fn of_message(envelope: Envelope, payload: &Payload) -> Option<Self> {
        let Payload::Typed(buffer) = payload else { return None };
        envelope.context.is_point_to_point().then(|| Self::of(buffer.datatype(), buffer.len()))?
    }

    pub(crate) fn name(self) -> &'static str {
        self.basic.map_or("a mix of types", Predefined::name)
    }

    /// The error of a receive whose first `len` bytes have other types than were sent.
    pub(super) fn mismatch(self, envelope: Envelope, len: usize, payload: &Payload) -> Option<Error> {
        let Payload::Typed(buffer) = payload else { return None };
        let expected = Self::of(buffer.datatype(), len).filter(|expected| expected.hash != self.hash)?.name();
        let (source, tag, sent) = (envelope.raw_source(), envelope.raw_tag(), self.name());
        Some(error!(
            Type,
            "the message from rank {source} with tag {tag} was sent as {sent}, but is received as {expected}"
        ))
    }
}

/// A send's buffer, and a hash of what it held at the start.
pub(super) struct Digest {
    buffer: Buffer<'static>,
    hash: u64,
    tag: u32,
}

impl Digest {
    #[cold]
    pub(super) fn of(buffer: &Buffer<'static>, envelope: Envelope) -> Self {
        Self { buffer: buffer.clone(), hash: hash(buffer), tag: envelope.raw_tag() }
    }

    /// The error of a complete send whose buffer is not what it was.
    pub(super) fn error(&self) -> Option<Error> {
        let tag = self.tag;
        (hash(&self.buffer) != self.hash)
            .then(|| error!(Buffer, "the buffer of the send with tag {tag} was changed before the send had completed"))
    }
}

fn hash(buffer: &Buffer<'_>) -> u64 {
    let (mut hasher, mut stage) = (DefaultHasher::new(), [0; 4096]);
    for offset in (0..buffer.len()).step_by(stage.len()) {
        let piece = &mut stage[..4096.min(buffer.len() - offset)];
        buffer.pack(offset, piece);
        hasher.write(piece);
    }
    hasher.finish()
}
