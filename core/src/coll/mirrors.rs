//! Reductions on GPU memory. The host combines the elements, so its mirrors of each piece take part in their place.
//!
//! The result therefore has the same bits wherever the ranks have their buffers.

use super::Reduction;
use super::pieces::PIECE_BYTES;
use crate::buffer::{Buffer, Mirror};
use crate::error::Result;
use crate::op::Op;

/// The operands of a reduction, in host memory.
pub(super) struct Mirrors<'a> {
    send: Option<Mirror<'a>>,
    recv: Mirror<'a>,
    op: Op,
}

impl<'a> Reduction<'a> {
    /// Whether it can be done as it is: in one piece, and with no mirrors.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        let is_plain = |buffer: &Buffer<'_>| buffer.len() < PIECE_BYTES && !buffer.is_on_gpu();
        is_plain(&self.recv) && self.send.as_ref().is_none_or(is_plain)
    }

    /// Mirrors that have this rank's contribution.
    pub(super) fn mirrors(self) -> Result<Mirrors<'a>> {
        let send = self.send.as_ref().map(Mirror::loaded).transpose()?;
        let recv = if send.is_some() { Mirror::of(&self.recv) } else { Mirror::loaded(&self.recv) }?;
        Ok(Mirrors { send, recv, op: self.op })
    }
}

impl Mirrors<'_> {
    pub(super) fn operands(&self) -> Reduction<'_> {
        let send = self.send.as_ref().map(|send| send.buffer().clone());
        Reduction { send, recv: self.recv.buffer().clone(), op: self.op.clone() }
    }

    /// Delivers the result.
    pub(super) fn store(&self) {
        self.recv.store();
    }
}
