//! Irregular blocks as regular ones.
//!
//! In the `v` and `w` forms of gather, scatter and all-to-all, a rank knows only the lengths of its own blocks, so it
//! cannot pass on those of others. Short blocks are therefore padded to *cells* of one length, which the algorithms for
//! regular blocks can move. The cell of a longer block says only that the block follows directly.

use super::{Blocks, Team};
use crate::buffer::{Buffer, Scratch};
use crate::datatype::Datatype;
use crate::error::Result;

/// A cell starts with the length of its block.
const PREFIX: usize = size_of::<u16>();
/// The length that stands for a block which does not fit.
const FOLLOWS: u16 = u16::MAX;

/// How many blocks there are of each class of length, up to a limit. Empty ones are not counted.
pub(super) struct Census {
    /// The longest block of each class. Each is at most a quarter more than the one before, or four bytes.
    rooms: Vec<usize>,
    counts: Vec<u64>,
    limit: usize,
}

impl Census {
    /// `limit` is the length at which a regular block costs as much in a cell as in a message of its own.
    pub(super) fn of(lens: impl Iterator<Item = usize>, limit: usize) -> Self {
        let rooms = std::iter::successors(Some(4usize), |room| Some(room + (1 << room.ilog2().max(4) >> 2)));
        let rooms: Vec<_> = rooms.take_while(|&room| room <= limit && room < usize::from(FOLLOWS)).collect();
        let mut counts = vec![0; rooms.len()];
        for len in lens.filter(|&len| len > 0) {
            counts.get_mut(rooms.partition_point(|&room| room < len)).into_iter().for_each(|count| *count += 1);
        }
        Self { rooms, counts, limit }
    }

    /// The counts, for ranks to add up.
    pub(super) fn counts(&mut self) -> &mut [u64] {
        &mut self.counts
    }

    /// The room with which so many `cells` save the most, if any saves more than a `few` messages and is worth its
    /// padding. Each message that is saved is worth the limit.
    pub(super) fn best_room(&self, cells: usize, few: usize) -> Option<usize> {
        let fitting = self.counts.iter().scan(0, |sum, &count| {
            *sum += count as usize;
            Some(*sum)
        });
        let rooms = self.rooms.iter().zip(fitting).filter(|&(_, fitting)| fitting > few);
        let gains =
            rooms.filter_map(|(&room, fitting)| Some(((fitting * self.limit).checked_sub(cells * room)?, room)));
        gains.max().map(|(_, room)| room)
    }
}

/// Cells, back to back.
pub(super) struct Cells {
    scratch: Scratch,
    len: usize,
}

impl Cells {
    /// So many empty cells, each with `room` for a block.
    pub(super) fn new(count: usize, room: usize) -> Result<Self> {
        Ok(Self { scratch: Scratch::new(count * (PREFIX + room), &Datatype::BYTE)?, len: PREFIX + room })
    }

    pub(super) fn blocks(&self) -> Blocks<'_> {
        Blocks::Regular { all: self.scratch.buffer().clone(), count: self.len }
    }

    fn cell(&mut self, index: usize) -> (&mut [u8; PREFIX], &mut [u8]) {
        let cell = &mut self.scratch.bytes_mut()[index * self.len..][..self.len];
        cell.split_first_chunk_mut().expect("a cell has a prefix")
    }

    /// Fills a cell, and gives what is left to send: the `block` if it does not fit, or else nothing.
    pub(super) fn put<'b>(&mut self, index: usize, block: Buffer<'b>) -> Buffer<'b> {
        let (prefix, room) = self.cell(index);
        let Some(room) = room.get_mut(..block.len()) else {
            *prefix = FOLLOWS.to_le_bytes();
            return block;
        };
        *prefix = (block.len() as u16).to_le_bytes();
        block.pack(0, room);
        Buffer::empty()
    }

    /// Empties a cell into its `block`, and gives what is left to receive.
    pub(super) fn take<'b>(&mut self, team: Team<'_>, index: usize, block: Buffer<'b>) -> Buffer<'b> {
        let (prefix, room) = self.cell(index);
        let Some(bytes) = room.get_mut(..u16::from_le_bytes(*prefix).into()) else { return block };
        team.copy(&Buffer::of_words(bytes), &block);
        Buffer::empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_fit_the_many_short_blocks_and_not_the_few_long_ones() {
        let room = |lens: &[(usize, usize)]| {
            let lens = lens.iter().flat_map(|&(len, count)| std::iter::repeat_n(len, count));
            Census::of(lens, 256).best_room(1000, 32)
        };
        assert_eq!(room(&[(8, 1000)]), Some(8));
        assert_eq!(room(&[(130, 1000)]), Some(160));
        assert_eq!(room(&[(8, 990), (200, 5), (5000, 5)]), Some(8));
        assert_eq!(room(&[(8, 500), (64, 500)]), Some(64));
        assert_eq!([room(&[(8, 32), (0, 968)]), room(&[(200, 100)]), room(&[(257, 1000)])], [None; 3]);
    }
}
