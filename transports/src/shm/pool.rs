//! A sender's chunks, for frames too long for a ring. One pool serves all its peers.

/// Bytes in a chunk. Short enough that the receiver starts copying early, long enough to hide the hand-over.
pub(super) const CHUNK: usize = 16 << 10;
pub(super) const CHUNKS: usize = 32;

/// Who reads a chunk: it is free once the frame at `position` in the ring to `member` is given back.
#[derive(Clone, Copy)]
pub(super) struct Loan {
    pub(super) member: usize,
    pub(super) position: u64,
}

#[derive(Default)]
pub(super) struct Pool {
    loans: [Option<Loan>; CHUNKS],
    next: usize,
}

impl Pool {
    /// Lends out the least recently used chunk that is free or has `returned`.
    pub(super) fn lend(&mut self, loan: Loan, mut returned: impl FnMut(Loan) -> bool) -> Option<usize> {
        // A ring returns its chunks in order, so its oldest loan speaks for the run that follows.
        let mut slow = None;
        let index = (self.next..self.next + CHUNKS).map(|index| index % CHUNKS).find(|&index| {
            self.loans[index].is_none_or(|old| slow.replace(old.member) != Some(old.member) && returned(old))
        })?;
        self.loans[index] = Some(loan);
        self.next = index + 1;
        Some(index)
    }

    /// Whether `member` has a chunk, which it returns when it next polls.
    pub(super) fn is_owed_by(&self, member: usize, mut returned: impl FnMut(Loan) -> bool) -> bool {
        self.loans.iter().flatten().any(|&loan| loan.member == member && !returned(loan))
    }
}
