//! Which received data is written past the cache.
//!
//! A program reads what it has received soon after its wait, so that is best left in the cache. But one wait may take in
//! more than the cache holds, in one message or in many. The rest would then only push out the start, and the sender's data.

use std::ops::Range;

/// A shorter piece does not repay the fence that going past the cache needs.
const SHORTEST_PIECE: usize = 8 << 10;

/// What has been received since the program has last posted a receive.
#[derive(Default)]
pub(super) struct Influx {
    receives_posted: u64,
    bytes: usize,
    /// The addresses that it lies between.
    bounds: Range<usize>,
}

impl Influx {
    /// Counts a `piece` of memory that is about to be written. True if the influx then covers more than the `cache`.
    pub(super) fn overflows(&mut self, piece: Range<usize>, receives_posted: u64, cache: usize) -> bool {
        if piece.len() < SHORTEST_PIECE {
            return false;
        }
        if self.receives_posted != receives_posted {
            *self = Self { receives_posted, bytes: 0, bounds: piece.clone() };
        }
        self.bytes += piece.len();
        self.bounds = self.bounds.start.min(piece.start)..self.bounds.end.max(piece.end);
        self.bytes.min(self.bounds.len()) > cache
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_one_wait_takes_in_beyond_the_cache_goes_past_it() {
        let mut influx = Influx::default();
        let mut overflows = |posted, places: [usize; 4]| {
            places.map(|place| {
                influx.overflows(place * SHORTEST_PIECE..(place + 1) * SHORTEST_PIECE, posted, 2 * SHORTEST_PIECE)
            })
        };
        assert_eq!(overflows(1, [9, 1, 5, 6]), [false, false, true, true]);
        assert_eq!(overflows(2, [1, 2, 1, 2]), [false; 4]);
        assert_eq!(overflows(2, [1, 3, 4, 5]), [false, true, true, true]);
    }
}
