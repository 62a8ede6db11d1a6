//! What the recovery of one process tells that of another. Each notice names a communicator by its receiver's context.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_transports::ProcessId;

use super::agreement::Tally;
use crate::envelope::{Context, Tag};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Notice {
    /// The communicator is revoked.
    Revoke { reply_to: Context },
    /// The answer of a member that has freed it or has never got it, and so cannot pass that on.
    Absent,
    /// The sender waits for the receiver in the collective call with this `tag`, and knows of a `lost` member. It
    /// wants to hear at its own context when the receiver has no more part in that call.
    Ask { tag: Tag, lost: ProcessId, reply_to: Context },
    /// The answer. All that the sender has sent in the call has come before it.
    Ended { tag: Tag },
    /// What the sender's subtree has for the agreement of this `number`.
    Vote { number: u32, tally: Tally },
    /// What that agreement has decided.
    Decision { number: u32, tally: Tally },
}

impl Notice {
    /// As little-endian words: the context, the kind, and then the fields. A list starts with its length.
    pub(super) fn encode(&self, context: Context) -> Vec<u8> {
        let mut words = vec![context.0];
        match *self {
            Self::Revoke { reply_to } => words.extend([0, reply_to.0]),
            Self::Absent => words.push(5),
            Self::Ask { tag, lost: ProcessId { job, rank }, reply_to } => {
                words.extend([1, tag.0, job as u32, (job >> 32) as u32, rank, reply_to.0]);
            }
            Self::Ended { tag } => words.extend([2, tag.0]),
            Self::Vote { number, ref tally } | Self::Decision { number, ref tally } => {
                let Tally { flags, failed, acknowledged, contexts } = tally;
                words.extend([if let Self::Vote { .. } = self { 3 } else { 4 }, number, flags[0], flags[1]]);
                for members in [failed, acknowledged] {
                    words.extend([members.len() as u32].iter().chain(members));
                }
                words.push(contexts.len() as u32);
                words.extend(contexts.iter().flat_map(|(&member, context)| [member, context.0]));
            }
        }
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<(Context, Self)> {
        let mut words = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let mut word = || words.next();
        let (context, kind) = (Context(word()?), word()?);
        let notice = match kind {
            0 => Self::Revoke { reply_to: Context(word()?) },
            1 => Self::Ask {
                tag: Tag(word()?),
                lost: ProcessId { job: u64::from(word()?) | u64::from(word()?) << 32, rank: word()? },
                reply_to: Context(word()?),
            },
            2 => Self::Ended { tag: Tag(word()?) },
            3 | 4 => {
                let (number, flags) = (word()?, [word()?, word()?]);
                let mut members = || (0..word()?).map(|_| word()).collect::<Option<BTreeSet<_>>>();
                let (failed, acknowledged) = (members()?, members()?);
                let contexts: Option<BTreeMap<_, _>> =
                    (0..word()?).map(|_| Some((word()?, Context(word()?)))).collect();
                let tally = Tally { flags, failed, acknowledged, contexts: contexts? };
                if kind == 3 { Self::Vote { number, tally } } else { Self::Decision { number, tally } }
            }
            5 => Self::Absent,
            _ => return None,
        };
        Some((context, notice))
    }
}

/// For `cargo fuzz`: a notice that is accepted comes back from its own encoding.
#[cfg(fuzzing)]
pub fn fuzz_notice(bytes: &[u8]) {
    if let Some((context, notice)) = Notice::decode(bytes) {
        assert_eq!(Notice::decode(&notice.encode(context)), Some((context, notice)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_comes_back_and_a_cut_one_is_refused() {
        let (failed, acknowledged, contexts) = ([1, 5].into(), [5].into(), [(0, Context(16)), (2, Context(20))].into());
        let tally = Tally { flags: [6, !0], failed, acknowledged, contexts };
        for notice in [
            Notice::Revoke { reply_to: Context(24) },
            Notice::Absent,
            Notice::Ask { tag: Tag(7), lost: ProcessId { job: 3 << 40 | 9, rank: 2 }, reply_to: Context(24) },
            Notice::Ended { tag: Tag(7) },
            Notice::Vote { number: 1, tally: tally.clone() },
            Notice::Decision { number: 2, tally },
        ] {
            let bytes = notice.encode(Context(32));
            assert!((0..bytes.len()).all(|len| Notice::decode(&bytes[..len]).is_none()));
            assert_eq!(Notice::decode(&bytes), Some((Context(32), notice)));
        }
    }
}
