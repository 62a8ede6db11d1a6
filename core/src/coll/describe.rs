//! A collective call as plain data, which serves its blocking, nonblocking and persistent forms alike.

use std::borrow::Cow;
use std::ops::Range;

use crate::buffer::Buffer;
use crate::envelope::Rank;
use crate::op::{Kernel, Op};

/// The root argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank: in an intercommunicator, of the other group.
    Rank(Rank),
    /// `MPI_ROOT`: the caller is the root, in an intercommunicator.
    Me,
    /// `MPI_PROC_NULL`: the caller is in the root's group of an intercommunicator, and takes no part.
    Null,
}

impl Root {
    /// The root of a call on an intracommunicator.
    #[inline]
    pub(super) fn index(self) -> usize {
        if let Self::Rank(rank) = self { rank.index() } else { unreachable!("the root was checked") }
    }
}

/// One block for each rank or neighbour.
#[derive(Clone)]
pub enum Blocks<'a> {
    /// Blocks of one length, back to back.
    Regular {
        /// All of them.
        all: Buffer<'a>,
        /// The elements of each.
        count: usize,
    },
    /// Each with its own place, count and type, as in the `v` and `w` calls.
    Irregular(Vec<Buffer<'a>>),
}

impl<'a> Blocks<'a> {
    /// Whether there are so many blocks, or more.
    pub(crate) fn has(&self, blocks: usize) -> bool {
        match self {
            Self::Regular { all, count } => count.checked_mul(blocks).is_some_and(|total| total <= all.count()),
            Self::Irregular(all) => blocks <= all.len(),
        }
    }

    #[inline]
    pub(super) fn is_regular(&self) -> bool {
        matches!(self, Self::Regular { .. })
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Buffer<'a> {
        match self {
            Self::Regular { all, count } => all.elements(index * count..(index + 1) * count),
            Self::Irregular(blocks) => blocks[index].clone(),
        }
    }

    /// [`Blocks::get`], with no copy of a block that is there already.
    #[inline(always)]
    pub(crate) fn borrow(&self, index: usize) -> Cow<'_, Buffer<'a>> {
        if let Self::Irregular(blocks) = self { Cow::Borrowed(&blocks[index]) } else { Cow::Owned(self.get(index)) }
    }

    /// The buffer that has a block, and where that starts among its packed bytes. It makes no buffer of the block.
    #[inline(always)]
    pub(super) fn locate(&self, index: usize) -> (&Buffer<'a>, usize) {
        match self {
            Self::Regular { all, .. } => (all, index * self.len_of(index)),
            Self::Irregular(blocks) => (&blocks[index], 0),
        }
    }

    /// Whether a `block` of a call with this kind of blocks takes a message. An empty one among irregular blocks does
    /// not, so that a sparse call connects only the ranks that have something for each other.
    #[inline]
    pub(super) fn is_sent(&self, block: &Buffer<'_>) -> bool {
        self.is_regular() || !block.is_empty()
    }

    /// The blocks of these `ranks` that [take a message](Blocks::is_sent).
    #[inline]
    pub(super) fn sent_among(&self, ranks: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, Buffer<'a>)> {
        ranks.map(|rank| (rank, self.get(rank))).filter(|(_, block)| self.is_sent(block))
    }

    /// Shows them to a function, which spares the copies that an iterator makes of each.
    #[inline(always)]
    pub(super) fn each_sent(&self, ranks: impl Iterator<Item = usize>, mut visit: impl FnMut(usize, &Buffer<'a>)) {
        for rank in ranks {
            match self {
                Self::Regular { all, count } => visit(rank, &all.elements(rank * count..(rank + 1) * count)),
                Self::Irregular(blocks) if blocks[rank].is_empty() => {}
                Self::Irregular(blocks) => visit(rank, &blocks[rank]),
            }
        }
    }

    #[inline]
    pub(super) fn len_of(&self, index: usize) -> usize {
        match self {
            Self::Regular { all, count } => count * all.datatype().size(),
            Self::Irregular(blocks) => blocks[index].len(),
        }
    }

    /// The blocks of consecutive `ranks`, joined if they are regular.
    pub(super) fn of_ranks(&self, ranks: Range<usize>) -> impl Iterator<Item = Buffer<'a>> {
        let joined = if self.is_regular() { ranks.len().max(1) } else { 1 };
        ranks.step_by(joined).map(move |first| match self {
            Self::Regular { all, count } => all.elements(first * count..(first + joined) * count),
            Self::Irregular(blocks) => blocks[first].clone(),
        })
    }

    /// The blocks of some `runs` of ranks, each with its place among the `packed` bytes, where they lie back to back.
    pub(super) fn beside<'p>(
        &self,
        runs: impl Iterator<Item = Range<usize>>,
        packed: &Buffer<'p>,
    ) -> impl Iterator<Item = (Buffer<'a>, Buffer<'p>)> {
        runs.flat_map(|run| self.of_ranks(run)).scan(0, |end, block| {
            *end += block.len();
            let place = packed.elements(*end - block.len()..*end);
            Some((block, place))
        })
    }
}

/// Where each of some lengths starts if they lie back to back, and then where the last ends.
pub(super) fn starts_of(lens: impl Iterator<Item = usize>) -> Vec<usize> {
    lens.chain([0]).scan(0, |end, len| Some(std::mem::replace(end, *end + len))).collect()
}

/// The operands of a reduction.
#[derive(Clone)]
pub struct Reduction<'a> {
    /// This rank's contribution, or `None` for `MPI_IN_PLACE`.
    pub send: Option<Buffer<'a>>,
    /// Where the result goes.
    pub recv: Buffer<'a>,
    /// How elements combine.
    pub op: Op,
}

impl<'a> Reduction<'a> {
    #[inline]
    pub(crate) fn input(&self) -> &Buffer<'a> {
        self.send.as_ref().unwrap_or(&self.recv)
    }

    #[inline(always)]
    pub(super) fn kernel(&self) -> Option<Kernel> {
        self.op.kernel(self.input().datatype())
    }
}

/// A collective operation with its arguments.
///
/// An `Option` that is `None` stands for `MPI_IN_PLACE`. An argument that does not count at the calling rank is
/// ignored: pass [`Buffer::empty`], or empty [`Blocks`] of the kind that the root has.
#[derive(Clone)]
#[expect(missing_docs, reason = "the fields are the standard's arguments")]
pub enum Collective<'a> {
    Barrier,
    Bcast {
        buffer: Buffer<'a>,
        root: Root,
    },
    /// With irregular blocks, `MPI_Gatherv`; and so on.
    Gather {
        send: Option<Buffer<'a>>,
        recv: Blocks<'a>,
        root: Root,
    },
    Scatter {
        send: Blocks<'a>,
        recv: Option<Buffer<'a>>,
        root: Root,
    },
    Allgather {
        send: Option<Buffer<'a>>,
        recv: Blocks<'a>,
    },
    Alltoall {
        send: Option<Blocks<'a>>,
        recv: Blocks<'a>,
    },
    Reduce(Reduction<'a>, Root),
    Allreduce(Reduction<'a>),
    /// The elements for each rank of the local group. `send` holds their sum; `recv` holds this rank's share, or
    /// in place their sum.
    ReduceScatter(Reduction<'a>, Vec<usize>),
    Scan(Reduction<'a>),
    Exscan(Reduction<'a>),
    NeighborAllgather {
        send: Buffer<'a>,
        recv: Blocks<'a>,
    },
    NeighborAlltoall {
        send: Blocks<'a>,
        recv: Blocks<'a>,
    },
}

impl<'a> Collective<'a> {
    /// Its operands, if it is a reduction whose result has the elements in the same places.
    #[inline]
    pub(super) fn elementwise(&self) -> Option<&Reduction<'a>> {
        match self {
            Self::Reduce(it, _) | Self::Allreduce(it) | Self::Scan(it) | Self::Exscan(it) => Some(it),
            _ => None,
        }
    }

    /// The same [elementwise](Self::elementwise) reduction on other operands.
    pub(super) fn on<'b>(&self, operands: Reduction<'b>) -> Collective<'b> {
        match self {
            Self::Reduce(_, root) => Collective::Reduce(operands, *root),
            Self::Allreduce(_) => Collective::Allreduce(operands),
            Self::Scan(_) => Collective::Scan(operands),
            Self::Exscan(_) => Collective::Exscan(operands),
            _ => unreachable!("the collective is an elementwise reduction"),
        }
    }

    /// Whether it calls a function of the program's.
    #[inline]
    pub(super) fn has_user_op(&self) -> bool {
        let reduction = if let Self::ReduceScatter(it, _) = self { Some(it) } else { self.elementwise() };
        reduction.is_some_and(|reduction| reduction.op.builtin().is_none())
    }

    /// The bytes of a vector, or of one block of the caller's, whose `rank` this is.
    #[inline]
    pub(crate) fn bytes(&self, rank: usize) -> usize {
        let block = |blocks: &Blocks<'_>, at: usize| if blocks.has(at + 1) { blocks.len_of(at) } else { 0 };
        match self {
            Self::Barrier => 0,
            Self::Bcast { buffer, .. } | Self::NeighborAllgather { send: buffer, .. } => buffer.len(),
            Self::Gather { send: own, recv: blocks, .. }
            | Self::Scatter { recv: own, send: blocks, .. }
            | Self::Allgather { send: own, recv: blocks } => {
                own.as_ref().map_or_else(|| block(blocks, rank), Buffer::len)
            }
            Self::Alltoall { recv, .. } => block(recv, rank),
            Self::NeighborAlltoall { recv, .. } => block(recv, 0),
            Self::Reduce(it, _)
            | Self::Allreduce(it)
            | Self::ReduceScatter(it, _)
            | Self::Scan(it)
            | Self::Exscan(it) => it.input().len(),
        }
    }

    #[inline]
    pub(super) fn is_reduction(&self) -> bool {
        self.elementwise().is_some() || matches!(self, Self::ReduceScatter(..))
    }
}
