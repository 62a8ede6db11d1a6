//! Making sure that ranks agree on a length, before it decides who talks to whom.
//!
//! Long data takes other ways than short data, so ranks that disagree about its length would wait for each other with
//! nothing to report. Therefore a long collective first runs the short one on a *seal* that holds the length. Ranks with
//! short data see a message that they do not expect, and the others read the length.

use super::hierarchy::ByLevels;
use super::{Reduction, Team};
use crate::boxed::boxed;
use crate::buffer::Buffer;
use crate::error::Class;
use crate::op::{Builtin, Op};

/// A length, and its complement. The bitwise or of seals is a seal only if they are all the same.
pub(super) struct Seal([u8; Self::LEN]);

impl Seal {
    /// Short data is most unlikely to have this length.
    pub(super) const LEN: usize = 29;

    pub(super) fn of(len: usize) -> Self {
        let mut bytes = [0; Self::LEN];
        bytes[..16].copy_from_slice([len as u64, !len as u64].map(u64::to_le_bytes).as_flattened());
        Self(bytes)
    }

    pub(super) fn len(&self) -> Option<usize> {
        let len = u64::from_le_bytes(self.0.as_chunks().0[0]) as usize;
        (self.0 == Self::of(len).0).then_some(len)
    }

    /// The length of a message in words, for an error. That of a seal says nothing about the data.
    pub(super) fn describe(len: usize) -> String {
        if len == Self::LEN { "another length".into() } else { format!("{len} bytes") }
    }

    pub(super) fn buffer(&mut self) -> Buffer<'_> {
        Buffer::of_words(&mut self.0)
    }
}

/// The ranks whose results depend on a rank's operand.
pub(super) enum Receivers {
    All,
    Root(usize),
    /// Those after it, as in a scan.
    Later,
}

/// A bitwise or that is sent the same way as the `reduction`'s operation.
fn or_like(reduction: &Reduction<'_>) -> Op {
    if reduction.kernel().is_some() {
        return Op::predefined(Builtin::Bor);
    }
    Op::user(reduction.op.is_commutative(), |input, inout, count, _| {
        // SAFETY: an operation is given two runs of `count` elements, which here are bytes.
        (0..count).for_each(|at| unsafe { *inout.add(at) |= *input.add(at) });
    })
}

impl<'a> Team<'a> {
    /// Reduces the seal of a long `reduction`. A rank whose result depends on one with another length gives up.
    pub(super) fn compare_lengths(self, reduction: &Reduction<'_>, receivers: Receivers) -> ByLevels<'a> {
        let (mut seal, op) = (Seal::of(reduction.input().len()), or_like(reduction));
        boxed!(async move {
            let seals = Reduction { send: None, recv: seal.buffer(), op };
            match receivers {
                Receivers::All => self.allreduce(&seals).await?,
                Receivers::Root(root) => self.reduce(&seals, root).await?,
                Receivers::Later => self.scan(&seals, true).await?,
            }
            drop(seals);
            if seal.len().is_none() {
                self.call.disagree(Class::Truncate, "their counts differ");
            }
            Ok(())
        })
    }
}
