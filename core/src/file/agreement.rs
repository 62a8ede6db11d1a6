//! What a file's ranks work out together, in log p rounds and in memory that does not grow with p.

use crate::coll::Team;
use crate::{Buffer, Builtin, Contents, Datatype, Op, Predefined, Reduction, Result};

const WORD: Datatype = Datatype::predefined(Predefined::Uint64T);

/// Replaces each of the `numbers` by its sum over all ranks.
pub(super) async fn add_up(team: Team<'_>, numbers: &mut [u64]) -> Result<()> {
    team.allreduce_words(numbers, Builtin::Sum).await
}

/// The greatest of each of the `numbers`, over all ranks.
pub(super) async fn greatest<const N: usize>(team: Team<'_>, mut numbers: [u64; N]) -> Result<[u64; N]> {
    team.allreduce_words(&mut numbers, Builtin::Max).await.map(|()| numbers)
}

/// The sum of the `number` over the ranks before the caller.
pub(super) async fn sum_before(team: Team<'_>, number: u64) -> Result<u64> {
    let mut sum = [number];
    let recv = Buffer::of_numbers(&mut sum);
    team.scan(&Reduction { send: None, recv, op: Op::predefined(Builtin::Sum) }, true).await?;
    team.outcome().map(|()| sum[0].wrapping_sub(number))
}

/// An associative function of `N` words. Making one costs more than using it.
pub(super) struct Fold<const N: usize> {
    op: Op,
    datatype: Datatype,
}

impl<const N: usize> Fold<N> {
    pub(super) fn new(join: fn([u64; N], [u64; N]) -> [u64; N]) -> Self {
        let op = Op::user(false, move |low, high, count, _| {
            let (low, high) = (low.cast::<[u64; N]>(), high.cast::<[u64; N]>());
            // SAFETY: an operation is given `count` elements of the reduction's type, at both addresses.
            (0..count).for_each(|at| unsafe { *high.add(at) = join(*low.add(at), *high.add(at)) });
        });
        let datatype = Datatype::new(Contents::Contiguous { count: N, old: WORD }).expect("a few words make a type");
        datatype.commit();
        Self { op, datatype }
    }

    /// Combines the `words` of all ranks, in rank order.
    pub(super) async fn apply(&self, team: Team<'_>, mut words: [u64; N]) -> Result<[u64; N]> {
        // SAFETY: the words are one element, and are not touched until the reduction is over (rules 1 and 2 of buffers).
        let recv = unsafe { Buffer::new(words.as_mut_ptr().cast(), 1, &self.datatype) }?;
        team.allreduce(&Reduction { send: None, recv, op: self.op.clone() }).await?;
        team.outcome().map(|()| words)
    }
}
