//! Collectives over plain values, for the library's own agreements.

use std::ops::RangeInclusive;

use super::{Blocks, Call, Reduction, Team};
use crate::buffer::{Buffer, Word};
use crate::error::{Class, Error, Result};
use crate::op::{Builtin, Op};

/// Byte strings as one, each after its length.
pub(crate) fn join_lists(lists: &[Vec<u8>]) -> Vec<u8> {
    lists.iter().flat_map(|list| (list.len() as u32).to_le_bytes().into_iter().chain(list.iter().copied())).collect()
}

/// The inverse of [`join_lists`].
pub(crate) fn split_lists(mut joined: &[u8]) -> Vec<Vec<u8>> {
    let next = || {
        let (len, rest) = joined.split_first_chunk()?;
        let list;
        (list, joined) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        Some(list.to_vec())
    };
    std::iter::from_fn(next).collect()
}

impl Team<'_> {
    /// Everyone's `words`, by rank.
    pub(crate) async fn allgather_words<W: Word, const N: usize>(self, words: [W; N]) -> Result<Vec<[W; N]>> {
        let mut all = vec![words; self.size];
        self.allgather(None, &Blocks::Regular { all: Buffer::of_words(&mut all), count: size_of_val(&words) }).await?;
        self.call.outcome().map(|()| all)
    }

    /// Combines everyone's `words`, in place.
    pub(crate) async fn allreduce_words(self, words: &mut [u64], op: Builtin) -> Result<()> {
        self.allreduce(&Reduction { send: None, recv: Buffer::of_numbers(words), op: Op::predefined(op) }).await?;
        self.call.outcome()
    }

    /// The least and the greatest of everyone's `value`.
    pub(crate) async fn extremes(self, value: u64) -> Result<RangeInclusive<u64>> {
        let mut words = [!value, value];
        self.allreduce_words(&mut words, Builtin::Max).await?;
        Ok(!words[0]..=words[1])
    }

    /// Returns once a message has come straight from every rank, and with it everything that each has sent before.
    pub(crate) async fn hear_from_all(self) -> Result<()> {
        let nothing = Blocks::Regular { all: Buffer::empty(), count: 0 };
        self.alltoall_directly(&nothing, &nothing).await;
        self.call.outcome()
    }

    /// Gives everyone the first rank's `answer` to the `words` of all. It is for the ranks of a node, where each pair
    /// that talks costs the pages of two rings, and a message next to nothing.
    pub(super) async fn ask_first_rank<const N: usize>(
        self,
        mut words: [u64; N],
        answer: impl FnOnce(&[[u64; N]]) -> [u64; N],
    ) -> Result<[u64; N]> {
        if self.rank == 0 {
            let mut all = vec![words; self.size];
            for rank in self.others() {
                self.recv(rank, &Buffer::of_words(&mut all[rank])).await;
            }
            words = answer(&all);
            let buffer = Buffer::of_words(&mut words);
            self.finish_all(self.others().map(|rank| self.isend(rank, &buffer)).collect()).await;
        } else {
            let buffer = Buffer::of_words(&mut words);
            self.send(0, &buffer).await;
            self.recv(0, &buffer).await;
        }
        self.call.outcome().map(|()| words)
    }

    /// Everyone's bytes, by rank.
    pub(crate) async fn allgather_lists(self, list: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lens = self.allgather_words([list.len() as u64]).await?;
        let mut all: Vec<_> = lens.iter().map(|&[len]| vec![0u8; len as usize]).collect();
        all[self.rank].copy_from_slice(list);
        let blocks = Blocks::Irregular(all.iter_mut().map(|list| Buffer::of_words(list)).collect());
        self.allgather(None, &blocks).await?;
        drop(blocks);
        self.call.outcome().map(|()| all)
    }

    /// Sends each rank its list, and gives those that each sent here.
    pub(crate) async fn alltoall_lists(self, mut lists: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let (mut ours, mut theirs): (Vec<u64>, Vec<u64>) = lists.iter().map(|list| (list.len() as u64, 0)).unzip();
        let [send, recv] =
            [&mut ours, &mut theirs].map(|lens| Blocks::Regular { all: Buffer::of_words(lens), count: 8 });
        self.alltoall(Some(&send), &recv).await?;
        drop((send, recv));
        self.call.outcome()?;
        let mut received: Vec<_> = theirs.iter().map(|&len| vec![0u8; len as usize]).collect();
        let [send, recv] = [&mut lists, &mut received]
            .map(|all| Blocks::Irregular(all.iter_mut().map(|list| Buffer::of_words(list)).collect()));
        self.alltoall(Some(&send), &recv).await?;
        drop((send, recv));
        self.call.outcome().map(|()| received)
    }

    /// Gives everyone the root's `outcome`: its bytes, or its error.
    pub(crate) async fn bcast_outcome(self, outcome: Option<Result<Vec<u8>>>, root: usize) -> Result<Vec<u8>> {
        let (class, mut bytes) = match outcome.unwrap_or(Ok(Vec::new())) {
            Ok(bytes) => (None, bytes),
            Err(error) => (Class::ALL.iter().position(|&class| class == error.class()), error.to_string().into_bytes()),
        };
        let mut head = [class.unwrap_or(usize::MAX), bytes.len()];
        self.bcast(&Buffer::of_words(&mut head), root).await?;
        bytes.resize(head[1], 0);
        self.bcast(&Buffer::of_words(&mut bytes), root).await?;
        self.call.outcome()?;
        match Class::ALL.get(head[0]) {
            Some(&class) => Err(Error::new(class, String::from_utf8_lossy(&bytes))),
            None => Ok(bytes),
        }
    }

    /// Succeeds everywhere, or fails everywhere with the error of the first rank that has one.
    pub(crate) async fn agree<T>(self, outcome: Result<T>) -> Result<T> {
        let mut first = [if outcome.is_err() { self.rank } else { self.size } as u64];
        self.allreduce_words(&mut first, Builtin::Min).await?;
        if let Some(first) = Some(first[0] as usize).filter(|&first| first < self.size) {
            let error = outcome.as_ref().err().filter(|_| first == self.rank).cloned();
            self.bcast_outcome(error.map(Err), first).await?;
        }
        outcome
    }
}

impl Call<'_> {
    /// Trades a row for each rank with the other group of an intercommunicator.
    pub(crate) async fn swap_words<const N: usize>(&self, ours: &[[u32; N]]) -> Result<Vec<[u32; N]>> {
        let (mut ours, mut theirs) = (ours.to_vec(), vec![[0; N]; self.targets().size]);
        let [send, recv] = [&mut ours, &mut theirs].map(|rows| Buffer::of_words(rows));
        self.swap(&send, &recv).await?;
        self.outcome().map(|()| theirs)
    }
}
