//! Ranks and tags. Their sentinels are negative, so the ABI is asked about no other value.

use ferrule_core::{Class, Rank, Root, Source, Tag};

use super::{FromInteger, Name, ToInteger, negative};
use crate::abi::{Constant, mpi};
use crate::failure::Result;

/// What a negative `value` stands for.
#[inline]
fn sentinel<T, const N: usize>(value: i64, name: Name, class: Class, meanings: [(Constant, T); N]) -> Result<T> {
    Constant::select(value as i32, meanings).ok_or_else(|| negative(class, name, value))
}

macro_rules! from_integer {
    ($($type:ty: $class:ident, |$number:ident| $ordinary:expr, [$($sentinel:ident => $meaning:expr),*];)+) => {$(
        impl FromInteger for $type {
            #[inline]
            fn from_integer(value: i64, name: Name) -> Result<Self> {
                match u32::try_from(value) {
                    Ok($number) => Ok($ordinary),
                    Err(_) => sentinel(value, name, Class::$class, [$((mpi::$sentinel, $meaning)),*]),
                }
            }
        }
    )+};
}

from_integer! {
    Rank: Rank, |rank| Rank(rank), [];
    Option<Rank>: Rank, |rank| Some(Rank(rank)), [PROC_NULL => None];
    Source: Rank, |rank| Source::Rank(Rank(rank)), [ANY_SOURCE => Source::Any, PROC_NULL => Source::Null];
    Root: Root, |rank| Root::Rank(Rank(rank)), [ROOT => Root::Me, PROC_NULL => Root::Null];
    Tag: Tag, |tag| Tag(tag), [];
    Option<Tag>: Tag, |tag| Some(Tag(tag)), [ANY_TAG => None];
}

impl ToInteger for Source {
    #[inline]
    fn to_integer(self) -> i64 {
        match self {
            Self::Rank(rank) => rank.0.cast_signed().into(),
            Self::Any => mpi::ANY_SOURCE.to_integer(),
            Self::Null => mpi::PROC_NULL.to_integer(),
        }
    }
}
