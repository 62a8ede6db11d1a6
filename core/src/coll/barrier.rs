//! Barrier.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Dissemination | ⌈log p⌉ α | Always, without a segment or a hierarchy |

use super::Team;
use super::select::Operation;
use crate::buffer::Buffer;
use crate::settings::Algorithm;

/// 1, 2, 4 and so on, below `size`.
pub(super) fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|round| 1 << round)
}

impl Team<'_> {
    pub(crate) async fn barrier(self) {
        match self.select(Operation::Barrier, self.shape()) {
            Algorithm::Segment => self.segment().barrier().await,
            Algorithm::Hierarchical => self.barrier_by_levels().await,
            _ => {
                let nothing = Buffer::empty();
                for distance in doublings(self.size) {
                    let (to, from) = (self.after(self.rank, distance), self.before(self.rank, distance));
                    self.exchange(to, &nothing, from, &nothing).await;
                }
            }
        }
    }
}
