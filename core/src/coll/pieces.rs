//! Long reductions, a piece at a time, so that their temporary buffers stay small however long the vector is.

use std::ops::Range;

use super::Reduction;
use crate::datatype::Datatype;

/// It suits the buffers that [`Scratch`](crate::buffer::Scratch) keeps between calls.
pub(super) const PIECE_BYTES: usize = 4 << 20;

/// The ranges that `count` elements are cut into.
///
/// The last is always shorter than the others, if need be empty. So ranks that disagree on the count find that out in a
/// piece that they all have.
#[inline]
pub(super) fn pieces(count: usize, datatype: &Datatype) -> impl Iterator<Item = Range<usize>> + use<> {
    pieces_among(1, count, datatype)
}

/// The same for a caller that holds a piece from each of so many `ranks` at once.
#[inline]
pub(super) fn pieces_among(
    ranks: usize,
    count: usize,
    datatype: &Datatype,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let (size, bytes) = (datatype.size(), (PIECE_BYTES / ranks).max(1));
    let each = if count * size < bytes { count + 1 } else { (bytes / size).max(1) };
    let after = move |piece: &Range<usize>| (piece.len() == each).then(|| piece.end..count.min(piece.end + each));
    std::iter::successors(Some(0..count.min(each)), after)
}

impl Reduction<'_> {
    pub(super) fn pieces(&self) -> impl Iterator<Item = Self> + Send {
        // A rank that only gives, or only gets, has nothing in its other buffer.
        let longer = if self.recv.count() > self.input().count() { &self.recv } else { self.input() };
        pieces(longer.count(), longer.datatype()).map(|piece| Self {
            send: self.send.as_ref().map(|send| send.clipped(&piece)),
            recv: self.recv.clipped(&piece),
            op: self.op.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_piece_is_always_short() {
        let lens = |count| pieces(count, &Datatype::BYTE).map(|piece| piece.len()).collect::<Vec<_>>();
        assert_eq!([lens(0), lens(PIECE_BYTES - 1)], [[0], [PIECE_BYTES - 1]]);
        assert_eq!([lens(PIECE_BYTES), lens(PIECE_BYTES + 1)], [[PIECE_BYTES, 0], [PIECE_BYTES, 1]]);
    }
}
