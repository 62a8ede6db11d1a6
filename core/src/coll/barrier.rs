//! Dissemination barrier: ceil(log2 p) rounds of one empty message.

use super::Team;
use crate::Buffer;

/// 1, 2, 4 and so on, below `size`.
pub(super) fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|round| 1 << round)
}

impl Team<'_> {
    pub(crate) async fn barrier(self) {
        if let Some(board) = self.board {
            return board.barrier();
        }
        let nothing = Buffer::empty();
        for distance in doublings(self.size) {
            self.exchange(self.after(self.rank, distance), &nothing, self.before(self.rank, distance), &nothing).await;
        }
    }
}
