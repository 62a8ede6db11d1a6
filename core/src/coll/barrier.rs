//! Barrier.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Hierarchical | A barrier among the leaders, and one within the node before and after that | Across nodes |
//! | Dissemination | ⌈log p⌉ α | Otherwise, without a segment |

use super::Team;
use super::hierarchy::{ByLevels, Levels};
use super::segment::Segment;
use super::select::Operation;
use crate::boxed::boxed;
use crate::buffer::Buffer;
use crate::settings::Algorithm;

/// 1, 2, 4 and so on, below `size`.
pub(super) fn doublings(size: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..size.next_power_of_two().ilog2()).map(|round| 1 << round)
}

impl<'a> Team<'a> {
    pub(crate) async fn barrier(self) {
        match self.select(Operation::Barrier, self.shape()) {
            Algorithm::Segment => _ = self.in_segment(Segment::barrier).await,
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

    fn barrier_by_levels(self) -> ByLevels<'a, ()> {
        let Levels { node, led, .. } = self.levels(1);
        boxed!(async move {
            node.barrier().await;
            if let Some((_, leaders)) = led {
                leaders.barrier().await;
            }
            node.barrier().await;
        })
    }
}
