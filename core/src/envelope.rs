//! What identifies a message: context, source and tag.

use std::fmt;

use crate::{Result, ensure};

/// A process's place in a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank(pub u32);

impl Rank {
    /// The rank as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The rank at an index of a group.
    #[inline]
    pub fn at(index: usize) -> Self {
        Self(index as u32)
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A message's tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(pub u32);

impl Tag {
    /// `MPI_TAG_UB`. The library's own traffic uses the values above it.
    pub const MAX: Self = Self((1 << 30) - 1);
    /// That of finalize's barrier. It is the highest that an envelope can hold, and so the least likely in any other
    /// call.
    pub(crate) const LAST: Self = Self(u32::MAX - 1);

    #[inline]
    pub(crate) fn checked(self) -> Result<Self> {
        ensure!(self <= Self::MAX, Tag, "tag {} is not between 0 and {}", { self.0 as i32 }, Self::MAX.0);
        Ok(self)
    }
}

/// Whom a receive accepts, or whom a message came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// This rank.
    Rank(Rank),
    /// `MPI_ANY_SOURCE`.
    Any,
    /// `MPI_PROC_NULL`.
    Null,
}

impl From<Option<Rank>> for Source {
    fn from(rank: Option<Rank>) -> Self {
        rank.map_or(Self::Null, Self::Rank)
    }
}

/// Tells one communicator's messages from another's. Each process chooses the contexts that it receives on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub(crate) u32);

/// The separate streams of one communicator, in the low bits of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    PointToPoint,
    /// Collectives with the processes that ranks refer to: in an intercommunicator, the remote group.
    Collective,
    /// Collectives within the local group of an intercommunicator.
    Local,
    /// Partitioned messages.
    Partitioned,
}

impl Context {
    pub(crate) const LANES: u32 = 4;
    pub(crate) const WORLD: Self = Self(0);
    /// Also stands for "no communicator", whose errors the standard raises on `MPI_COMM_SELF`.
    pub(crate) const SELF: Self = Self(Self::LANES);
    /// Where the ranks of a job that outlives some of them agree to finalize.
    pub(crate) const FINALIZE: Self = Self(2 * Self::LANES);
    /// Where processes that share no communicator meet. It is the last of the fixed contexts.
    pub(crate) const RESERVED: Self = Self(3 * Self::LANES);

    #[inline]
    pub(crate) fn lane(self, lane: Lane) -> Self {
        Self(self.0 & !(Self::LANES - 1) | lane as u32)
    }

    /// Whether it is a lane of collective calls.
    pub(crate) fn is_collective(self) -> bool {
        self.lane(Lane::Collective) == self || self.lane(Lane::Local) == self
    }

    /// Whether it is the lane of the program's own messages.
    pub(crate) fn is_point_to_point(self) -> bool {
        self.lane(Lane::PointToPoint) == self
    }
}

/// A message's identity, or with wildcards the pattern that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Envelope {
    pub(crate) context: Context,
    /// The source, and above it the tag. As two fields and not three, an envelope is passed in registers.
    label: u64,
}

impl Envelope {
    pub(crate) const ANY: u32 = u32::MAX;
    const NULL: u32 = u32::MAX - 1;
    /// Stands where there is no envelope.
    pub(crate) const EMPTY: Self = Self::of(Context::SELF, Self::ANY, Self::ANY);

    #[inline(always)]
    pub(crate) const fn of(context: Context, source: u32, tag: u32) -> Self {
        Self { context, label: (tag as u64) << 32 | source as u64 }
    }

    #[inline(always)]
    pub(crate) fn raw_source(self) -> u32 {
        self.label as u32
    }

    #[inline(always)]
    pub(crate) fn raw_tag(self) -> u32 {
        (self.label >> 32) as u32
    }

    pub(crate) fn with_tag(self, tag: u32) -> Self {
        Self::of(self.context, self.raw_source(), tag)
    }

    #[inline]
    pub(crate) fn new(context: Context, source: Source, tag: Option<Tag>) -> Self {
        let source = match source {
            Source::Rank(rank) => rank.0,
            Source::Any => Self::ANY,
            Source::Null => Self::NULL,
        };
        Self::of(context, source, tag.map_or(Self::ANY, |tag| tag.0))
    }

    #[inline]
    pub(crate) fn source(self) -> Source {
        match self.raw_source() {
            Self::ANY => Source::Any,
            Self::NULL => Source::Null,
            rank => Source::Rank(Rank(rank)),
        }
    }

    #[inline]
    pub(crate) fn tag(self) -> Option<Tag> {
        (self.raw_tag() != Self::ANY).then_some(Tag(self.raw_tag()))
    }
}
