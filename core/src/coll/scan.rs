//! Prefix reductions by doubling (Hillis and Steele): after round k, a rank has combined the 2^k operands that end with
//! its own. They cost ⌈log p⌉ (α + nβ + nγ).

use super::barrier::doublings;
use super::tree::Combiner;
use super::{Reduction, Team};
use crate::buffer::Scratch;
use crate::error::Result;

impl Team<'_> {
    pub(super) async fn scan(self, reduction: &Reduction<'_>, inclusive: bool) -> Result<()> {
        let (input, out) = (reduction.input(), &reduction.recv);
        let combiner = Combiner::new(&reduction.op, input);
        let (spare, own) = (Scratch::like(input)?, (!inclusive).then(|| Scratch::like(input)).transpose()?);
        let (theirs, running) = (spare.buffer(), own.as_ref().map_or(out, Scratch::buffer));
        if running.base() != input.base() {
            input.copy_to(running);
        }
        for distance in doublings(self.size) {
            let sending = (self.rank + distance < self.size).then(|| self.isend(self.rank + distance, running));
            let receiving = self.rank.checked_sub(distance).map(|from| self.irecv(from, theirs));
            self.finish_all(sending.into_iter().chain(receiving).collect()).await;
            if self.rank >= distance {
                combiner.combine(theirs, running, running);
                match (inclusive, distance) {
                    (true, _) => {}
                    (false, 1) => theirs.copy_to(out),
                    (false, _) => combiner.combine(theirs, out, out),
                }
            }
        }
        Ok(())
    }
}
