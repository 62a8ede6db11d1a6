//! Prefix reductions.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Hierarchical | Recursive halving within the node, as far as its k leaders, and a scan of n / k bytes among them | Across nodes whose ranks are consecutive |
//! | Recursive doubling | ⌈log p⌉ (α + nβ + nγ) | While latency dominates |
//! | Recursive halving | A [seal](super::seal), and 2α log p + 2nβ + 3nγ | For long vectors on many ranks |

use super::ascent::{Ascent, Step, unevenly};
use super::barrier::doublings;
use super::hierarchy::{ByLevels, Levels};
use super::seal::{Receivers, Seal};
use super::select::{Operation, Shape};
use super::tree::Combiner;
use super::{Reduction, Team};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Scratch};
use crate::error::Result;
use crate::settings::Algorithm;

impl<'a> Team<'a> {
    pub(crate) async fn scan(self, reduction: &Reduction<'_>, inclusive: bool) -> Result<()> {
        let shape = self.shape_of_reduction(reduction);
        let has_levels = shape.has_levels && self.hierarchy().nodes.is_in_blocks();
        match self.select(Operation::Scan, Shape { has_segment: false, has_levels, ..shape }) {
            Algorithm::RecursiveDoubling => self.scan_by_doubling(reduction, inclusive).await,
            algorithm => self.scan_by_halving(reduction, inclusive, algorithm == Algorithm::Hierarchical).await,
        }
    }

    /// Hillis and Steele's scan: after round k, a rank has combined the 2^k operands that end with its own.
    async fn scan_by_doubling(self, reduction: &Reduction<'_>, inclusive: bool) -> Result<()> {
        let (input, out) = (reduction.input(), &reduction.recv);
        let combiner = Combiner::new(self.call, &reduction.op, input);
        let (spare, own) = (Scratch::like(input)?, (!inclusive).then(|| Scratch::like(input)).transpose()?);
        let (theirs, running) = (spare.buffer(), own.as_ref().map_or(out, Scratch::buffer));
        if running.base() != input.base() {
            input.copy_to(running);
        }
        for distance in doublings(self.size) {
            let sending = (self.rank + distance < self.size).then(|| self.isend(self.rank + distance, running));
            let mut transfers = sending.into_iter().collect();
            if let Some(from) = self.rank.checked_sub(distance) {
                self.add_receive(&mut transfers, from, theirs);
            }
            self.finish_all(transfers).await;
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

    /// Blelloch's scan, along an ascent and back.
    fn scan_by_halving(self, reduction: &'a Reduction<'a>, inclusive: bool, by_levels: bool) -> ByLevels<'a> {
        boxed!(async move {
            let (input, combiner) = (reduction.input(), Combiner::new(self.call, &reduction.op, reduction.input()));
            let levels = by_levels.then(|| self.levels(self.shares_for(input.len())));
            let (team, ascent, led, follows_others) = match levels {
                Some(Levels { hierarchy, node, ascent, led }) => (node, ascent, led, hierarchy.node > 0),
                None => (self, Ascent::halving(self.size, self.rank), None, false),
            };
            // Within a node, short and long vectors have the same partners, so the lengths show without a seal.
            if !by_levels && input.len() > Seal::LEN {
                self.compare_lengths(reduction, Receivers::Later).await?;
            }
            let cut = unevenly(input, ascent.shares(), self.runtime().settings().leaders_from);
            let scratch = Scratch::like(input)?;
            let sweep = Sweep { team, combiner: &combiner, running: scratch.buffer() };
            let lows = sweep.up(ascent.steps(cut), input).await?;
            if let Some((share, leaders)) = led {
                let recv = sweep.running.elements(cut(share..share + 1));
                let send = (team.size == 1).then(|| input.clone());
                leaders.scan(&Reduction { send, recv, op: reduction.op.clone() }, false).await?;
            }
            let is_preceded = |bit: usize| follows_others || ascent.leaf_of(team.rank) >= (2 * bit).max(1);
            sweep.down(ascent.steps(cut), lows, is_preceded).await;
            match (inclusive, self.rank > 0) {
                (true, true) => combiner.combine(sweep.running, input, &reduction.recv),
                (true, false) => reduction.send.iter().for_each(|send| send.copy_to(&reduction.recv)),
                (false, true) => sweep.running.copy_to(&reduction.recv),
                (false, false) => {}
            }
            Ok(())
        })
    }
}

/// Each step of an ascent joins a low subtree and a high one. What precedes the low one precedes both, and the high one
/// is preceded by that and the low one.
struct Sweep<'a> {
    team: Team<'a>,
    combiner: &'a Combiner<'a>,
    /// On the way up, the result of the caller's subtree. On the way down, that of all ranks before it.
    running: &'a Buffer<'a>,
}

impl Sweep<'_> {
    /// Gives the result of the low subtree, for each step in which the caller keeps something.
    async fn up(&self, steps: impl Iterator<Item = Step>, input: &Buffer<'_>) -> Result<Vec<Scratch>> {
        let (mut lows, mut partial) = (Vec::new(), input);
        for Step { partner, keep, give, .. } in steps {
            let given = give.map(|give| partial.elements(give));
            let Some(keep) = keep else {
                self.team.trade(partner, given.as_ref(), None).await;
                break;
            };
            let (ours, both) = (partial.elements(keep.clone()), self.running.elements(keep));
            let low = Scratch::like(&ours)?;
            let (theirs, high) = if partner < self.team.rank { (low.buffer(), &ours) } else { (&both, &both) };
            if partner > self.team.rank {
                ours.copy_to(low.buffer());
            }
            self.team.trade(partner, given.as_ref(), Some(theirs)).await;
            self.combiner.combine(low.buffer(), high, &both);
            lows.push(low);
            partial = self.running;
        }
        Ok(lows)
    }

    /// `is_preceded` says whether any rank is before the two subtrees that are joined at a bit.
    async fn down(
        &self,
        steps: impl DoubleEndedIterator<Item = Step>,
        mut lows: Vec<Scratch>,
        is_preceded: impl Fn(usize) -> bool,
    ) {
        for Step { partner, bit, keep, give } in steps.rev() {
            let (is_high, is_preceded) = (partner < self.team.rank, is_preceded(bit));
            let given = give.filter(|_| is_high || is_preceded).map(|give| self.running.elements(give));
            let Some(before_low) = keep.map(|keep| self.running.elements(keep)) else {
                self.team.trade(partner, None, given.as_ref()).await;
                continue;
            };
            let low = lows.pop().expect("the same step was taken upwards");
            let before_high = low.buffer();
            if is_preceded {
                self.combiner.combine(&before_low, before_high, before_high);
            }
            let theirs = if is_high { is_preceded.then_some(&before_low) } else { Some(before_high) };
            self.team.trade(partner, theirs, given.as_ref()).await;
            if is_high {
                before_high.copy_to(&before_low);
            }
        }
    }
}
