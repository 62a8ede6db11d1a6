//! Collective access in two phases: ranks send their pieces to a few aggregators, which each access one stripe of the
//! file with few, long system calls. It pays when the ranks' pieces interleave; otherwise each rank goes alone.
//!
//! An aggregator writes only the bytes that it was sent, so the holes of the views are never touched.

use super::access::{Access, cut_at};
use super::storage::Storage;
use super::view::Run;
use crate::coll::Team;
use crate::{Rank, Result};

const WORD: usize = size_of::<u64>();

/// Who aggregates, and how much at a time.
pub(super) struct Striping {
    pub(super) aggregators: Vec<Rank>,
    pub(super) stripe: u64,
}

/// What an aggregator is sent: each piece's offset and length, and for a write their bytes.
type Letter<'a> = (Vec<(u64, usize)>, &'a [u8]);

/// On its way, a letter starts with the number of pieces.
fn pieces_of(letter: &[u8]) -> Letter<'_> {
    let Some((count, rest)) = letter.split_first_chunk() else { return (Vec::new(), &[]) };
    let (list, data) = rest.split_at(usize::from_le_bytes(*count) * 2 * WORD);
    let pairs = list.as_chunks::<WORD>().0.as_chunks().0.iter();
    (pairs.map(|&[offset, len]| (u64::from_le_bytes(offset), usize::from_le_bytes(len))).collect(), data)
}

impl Access {
    /// Does it together with the whole team, and gives the bytes of the stream moved.
    pub(super) async fn perform_with(&self, team: Team<'_>, storage: &Storage, striping: &Striping) -> Result<usize> {
        let own = self.view.extent(&self.visible);
        let mut extents = team.allgather_words([own.start, own.end, self.visible.len() as u64]).await?;
        extents.retain(|&[.., len]| len > 0);
        extents.sort_unstable();
        let has_holes = extents.iter().any(|&[start, end, len]| end.saturating_sub(start) > len);
        if !has_holes || extents.windows(2).all(|pair| pair[0][1] <= pair[1][0]) {
            return team.agree(self.perform(storage, false)).await;
        }

        let pieces = self.pieces(striping.stripe);
        let (mut rest, mut outcome, mut file_end) = (&pieces[..], Ok(()), u64::MAX);
        loop {
            // A round covers one stripe for each aggregator, from the first that anyone still needs.
            let next =
                team.allgather_words([rest.first().map_or(u64::MAX, |run| run.offset / striping.stripe)]).await?;
            let Some([first]) = next.into_iter().min().filter(|&[first]| first != u64::MAX) else { break };
            let mut shares = vec![&rest[..0]; team.size()];
            for stripe in first..first + striping.aggregators.len() as u64 {
                let aggregator = striping.aggregators[(stripe % striping.aggregators.len() as u64) as usize];
                (shares[aggregator.index()], rest) =
                    rest.split_at(rest.partition_point(|run| run.offset / striping.stripe <= stripe));
            }
            let letters = team.alltoall_lists(shares.iter().map(|share| self.letter(share)).collect()).await?;
            if self.writing {
                outcome = outcome.and_then(|()| write_stripe(storage, &letters));
                continue;
            }
            let answers = read_stripe(storage, &letters).unwrap_or_else(|error| {
                outcome = Err(error);
                vec![Vec::new(); letters.len()]
            });
            for (share, answer) in shares.into_iter().zip(team.alltoall_lists(answers).await?) {
                file_end = file_end.min(self.take_answer(share, &answer));
            }
        }
        team.agree(outcome).await.map(|()| cut_at(&pieces, file_end).unwrap_or(self.visible.len()))
    }

    /// The runs, cut where stripes end, in the order of the file.
    fn pieces(&self, stripe: u64) -> Vec<Run> {
        let mut pieces = Vec::new();
        for mut run in self.view.runs(self.visible.start, 0..self.visible.len()) {
            while run.len > 0 {
                let len = run.len.min((stripe - run.offset % stripe) as usize);
                pieces.push(Run { len, ..run });
                run = Run { offset: run.offset + len as u64, len: run.len - len, at: run.at + len };
            }
        }
        pieces.sort_by_key(|run| run.offset);
        pieces
    }

    fn letter(&self, share: &[Run]) -> Vec<u8> {
        let count = (!share.is_empty()).then_some(share.len() as u64);
        let mut letter: Vec<u8> = count
            .into_iter()
            .chain(share.iter().flat_map(|run| [run.offset, run.len as u64]))
            .flat_map(u64::to_le_bytes)
            .collect();
        for run in share.iter().filter(|_| self.writing) {
            let start = letter.len();
            letter.resize(start + run.len, 0);
            self.stream.bytes().pack(run.at, &mut letter[start..]);
        }
        letter
    }

    /// An answer is where the file ends, if within the stripe, and then what there is of each piece. Gives that end.
    fn take_answer(&self, share: &[Run], answer: &[u8]) -> u64 {
        let Some((end, mut data)) = answer.split_first_chunk() else { return u64::MAX };
        let end = u64::from_le_bytes(*end);
        for run in share {
            let piece;
            (piece, data) = data.split_at(run.end().min(end).saturating_sub(run.offset) as usize);
            self.stream.bytes().unpack(run.at, piece);
        }
        end
    }
}

/// The start of the bytes that the letters name, and room for them.
fn room_for(letters: &[Letter<'_>]) -> (u64, Vec<u8>) {
    let pieces = || letters.iter().flat_map(|(pieces, _)| pieces);
    let start = pieces().map(|&(offset, _)| offset).min().unwrap_or(0);
    (start, vec![0; pieces().map(|&(offset, len)| (offset - start) as usize + len).max().unwrap_or(0)])
}

fn write_stripe(storage: &Storage, letters: &[Vec<u8>]) -> Result<()> {
    let letters: Vec<_> = letters.iter().map(|letter| pieces_of(letter)).collect();
    let ((start, mut stripe), mut covered) = (room_for(&letters), Vec::new());
    for (pieces, mut data) in letters {
        for (offset, len) in pieces {
            let at = (offset - start) as usize;
            stripe[at..at + len]
                .copy_from_slice(data.split_off(..len).expect("the letter has the bytes that it lists"));
            covered.push(at..at + len);
        }
    }
    covered.sort_by_key(|range| range.start);
    covered.dedup_by(|next, merged| {
        let touches = next.start <= merged.end;
        merged.end = merged.end.max(if touches { next.end } else { 0 });
        touches
    });
    covered.into_iter().try_for_each(|range| storage.write(start + range.start as u64, &stripe[range]))
}

fn read_stripe(storage: &Storage, letters: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    let letters: Vec<_> = letters.iter().map(|letter| pieces_of(letter)).collect();
    let (start, mut stripe) = room_for(&letters);
    let got = storage.read(start, &mut stripe)?;
    let end = if got < stripe.len() { start + got as u64 } else { u64::MAX };
    let answer = |(pieces, _): &Letter<'_>| {
        let mut answer = if pieces.is_empty() { Vec::new() } else { end.to_le_bytes().into() };
        for &(offset, len) in pieces {
            let at = got.min((offset - start) as usize);
            answer.extend_from_slice(&stripe[at..got.min(at + len)]);
        }
        answer
    };
    Ok(letters.iter().map(answer).collect())
}
