//! Reduce-scatter, of a vector of n bytes.
//!
//! | Algorithm | Cost | Chosen |
//! |---|---|---|
//! | Allreduce | That of an allreduce of the whole vector, which has the fewest rounds | For short vectors |
//! | Hierarchical | The same as recursive halving, of which a link carries only n bytes | Otherwise, across nodes |
//! | Recursive halving | A [seal](super::seal), and (log p + 1) α + nβ + nγ | Otherwise, on many ranks |
//! | Pairwise | (p − 1) α + (nβ + nγ) (p − 1) / p | Otherwise |

use std::ops::Range;

use super::ascent::{Ascent, evenly};
use super::describe::starts_of;
use super::pieces::{pieces, pieces_among};
use super::seal::Receivers;
use super::select::{Operation, Shape};
use super::tree::{Combiner, Tree};
use super::{Reduction, Team};
use crate::boxed::boxed;
use crate::buffer::{Buffer, Mirror, Scratch};
use crate::error::Result;
use crate::op::Op;
use crate::settings::Algorithm;

fn block<'a>(whole: &Buffer<'a>, starts: &[usize], rank: usize) -> Buffer<'a> {
    whole.elements(starts[rank]..starts[rank + 1])
}

/// Which of some ranges overlap the `wanted` one, and where. They lie back to back, and `range` gives each.
fn overlaps(
    wanted: Range<usize>,
    candidates: Range<usize>,
    range: impl Fn(usize) -> Range<usize>,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let Range { start, end } = wanted;
    let from_first = candidates.map(move |index| (index, range(index))).take_while(move |(_, it)| it.start < end);
    from_first.map(move |(index, it)| (index, it.start.max(start)..it.end.min(end))).filter(|(_, it)| it.start < it.end)
}

impl Team<'_> {
    /// In place, a piece of the result overwrites only operands of that piece and of earlier ones.
    pub(super) async fn reduce_scatter(self, reduction: &Reduction<'_>, counts: &[usize]) -> Result<()> {
        let (input, out) = (reduction.input(), reduction.recv.elements(0..counts[self.rank]));
        let starts = starts_of(counts.iter().copied());
        let shape = Shape { has_segment: false, ..self.shape_of_reduction(reduction) };
        match self.select(Operation::ReduceScatter, shape) {
            Algorithm::Allreduce => {
                let (input, whole) = (Mirror::loaded(input)?, Scratch::like(input)?);
                let (send, recv) = (Some(input.buffer().clone()), whole.buffer().clone());
                self.allreduce(&Reduction { send, recv, op: reduction.op.clone() }).await?;
                block(whole.buffer(), &starts, self.rank).copy_to(&out);
            }
            Algorithm::Pairwise => {
                for piece in pieces_among(self.size, counts.iter().copied().max().unwrap_or(0), input.datatype()) {
                    let block = |rank| block(input, &starts, rank).clipped(&piece);
                    self.trade_shares(reduction, block, out.clipped(&piece)).await?;
                }
            }
            algorithm => {
                self.compare_lengths(reduction, Receivers::All).await?;
                self.call.outcome()?;
                for piece in pieces(input.count(), input.datatype()).filter(|piece| !piece.is_empty()) {
                    let by_levels = algorithm == Algorithm::Hierarchical;
                    boxed!(self.halve_and_deliver(by_levels, &reduction.op, input, piece, &starts, &out)).await?;
                }
            }
        }
        Ok(())
    }

    /// Halves a `piece` of the `input` until each of many ranks holds a part of the result, whatever the blocks are.
    /// These then send the parts to the ranks whose blocks they are in.
    async fn halve_and_deliver(
        self,
        by_levels: bool,
        op: &Op,
        input: &Buffer<'_>,
        piece: Range<usize>,
        starts: &[usize],
        out: &Buffer<'_>,
    ) -> Result<()> {
        let input = input.elements(piece.clone());
        let scratch = Scratch::uninitialised(input.count(), input.datatype())?;
        let (result, shares) = (scratch.buffer(), if by_levels { self.shares_for(input.len()) } else { 1 });
        let across = Ascent::halving(if by_levels { self.hierarchy().nodes.nodes() } else { self.size }, 0);
        let (each, cut) = (across.shares(), evenly(input.count(), shares * across.shares()));
        let (mut led, mut partial) = (Some((0, self)), &input);
        if by_levels {
            let levels = self.levels(shares);
            let steps = levels.ascent.steps(move |shares| cut(shares.start * each..shares.end * each));
            levels.node.climb(steps, op, &input, result).await?;
            (led, partial) = (levels.led, result);
        }
        let mut held = None;
        if let Some((share, team)) = led {
            let (ascent, first) = (Ascent::halving(team.size, team.rank), share * each);
            team.climb(ascent.steps(move |parts| cut(first + parts.start..first + parts.end)), op, partial, result)
                .await?;
            held = ascent.led().map(|part| first + part);
        }

        let holder = |part: usize| {
            let leader = across.leader(part % each);
            if by_levels { self.hierarchy().leader(leader, part / each, shares) } else { leader }
        };
        let shift = |range: Range<usize>, from: usize, to: usize| range.start + to - from..range.end + to - from;
        let elements = |part: usize| shift(cut(part..part + 1), 0, piece.start);
        let block = |rank: usize| starts[rank]..starts[rank + 1];
        let (parts, before) = (shares * each, starts[self.rank].clamp(piece.start, piece.end) - piece.start);
        let ranks_from = |element| starts.partition_point(|&start| start <= element) - 1..self.size;
        let receives = overlaps(block(self.rank), before * parts / piece.len()..parts, elements)
            .map(|(part, it)| (holder(part), out.elements(shift(it, starts[self.rank], 0))));
        let sends = held
            .into_iter()
            .flat_map(|part| overlaps(elements(part), ranks_from(elements(part).start), block))
            .map(|(rank, it)| (rank, result.elements(shift(it, piece.start, 0))));
        self.exchange_all(sends, receives).await;
        Ok(())
    }

    async fn trade_shares<'b>(
        self,
        reduction: &Reduction<'_>,
        share: impl Fn(usize) -> Buffer<'b>,
        out: Buffer<'b>,
    ) -> Result<()> {
        let room = |_| self.call.room_for_operand(out.count(), out.datatype());
        let rooms = (0..self.size).map(room).collect::<Result<Vec<_>>>()?;
        for distance in 1..self.size {
            let (to, from) = (self.after(self.rank, distance), self.before(self.rank, distance));
            self.exchange(to, &share(to), from, rooms[from].buffer()).await;
        }
        let (own, combiner) = (share(self.rank), Combiner::new(self.call, &reduction.op, reduction.input()));
        let shares = Shares { tree: Tree::new(self.size), combiner, rooms: &rooms, rank: self.rank, own: &own };
        // In place, the result may overlap this rank's own share.
        let result = shares.combine(0..self.size, reduction.send.is_some().then_some(&out));
        if result.base() != out.base() && !self.call.lacks_operands() {
            result.copy_to(&out);
        }
        Ok(())
    }
}

/// Every rank's operand for one block. The caller, which has this `rank`, has its `own` elsewhere than in its room.
struct Shares<'a> {
    tree: Tree,
    combiner: Combiner<'a>,
    rooms: &'a [Scratch],
    rank: usize,
    own: &'a Buffer<'a>,
}

impl<'a> Shares<'a> {
    /// Gives where the result of a subtree's `ranks` is. For several that is `out`, or else the room of the last.
    fn combine(&self, ranks: Range<usize>, out: Option<&'a Buffer<'a>>) -> &'a Buffer<'a> {
        let room = self.rooms[ranks.end - 1].buffer();
        if ranks.len() == 1 {
            return if ranks.start == self.rank { self.own } else { room };
        }
        let (middle, out) = (self.tree.middle(&ranks), out.unwrap_or(room));
        self.combiner.combine(self.combine(ranks.start..middle, None), self.combine(middle..ranks.end, None), out);
        out
    }
}
