//! `--check` for collectives: before one runs, each rank tells each other what it thinks it is doing.

use super::{Collective, Root, Team};
use crate::buffer::Buffer;
use crate::engine::Signature;
use crate::error::Result;
use crate::{ensure, error};

impl<'a> Collective<'a> {
    /// What all ranks must agree on, in words.
    fn summary(&self) -> String {
        let (name, op, root) = match self {
            Self::Barrier => ("MPI_Barrier", None, None),
            Self::Bcast { root, .. } => ("MPI_Bcast", None, Some(root)),
            Self::Gather { root, .. } => ("MPI_Gather", None, Some(root)),
            Self::Scatter { root, .. } => ("MPI_Scatter", None, Some(root)),
            Self::Allgather { .. } => ("MPI_Allgather", None, None),
            Self::Alltoall { .. } => ("MPI_Alltoall", None, None),
            Self::Reduce(reduction, root) => ("MPI_Reduce", Some(&reduction.op), Some(root)),
            Self::Allreduce(reduction) => ("MPI_Allreduce", Some(&reduction.op), None),
            Self::ReduceScatter(reduction, _) => ("MPI_Reduce_scatter", Some(&reduction.op), None),
            Self::Scan(reduction) => ("MPI_Scan", Some(&reduction.op), None),
            Self::Exscan(reduction) => ("MPI_Exscan", Some(&reduction.op), None),
            Self::NeighborAllgather { .. } => ("MPI_Neighbor_allgather", None, None),
            Self::NeighborAlltoall { .. } => ("MPI_Neighbor_alltoall", None, None),
        };
        let op = op.map_or(String::new(), |op| format!(" with {op}"));
        if let Some(Root::Rank(root)) = root { format!("{name}{op} at root {root}") } else { format!("{name}{op}") }
    }

    /// The caller's side of the data that goes `from` one rank `to` another, if it `gives` it or if it gets it.
    fn flow(&self, from: usize, to: usize, gives: bool) -> Option<Buffer<'a>> {
        let is = |root: &Root, rank| matches!(root, Root::Rank(root) if root.index() == rank);
        match self {
            Self::Bcast { buffer, root } if is(root, from) => Some(buffer.clone()),
            Self::Gather { send, recv, root } if is(root, to) => {
                if gives {
                    send.clone()
                } else {
                    Some(recv.get(from))
                }
            }
            Self::Scatter { send, recv, root } if is(root, from) => {
                if gives {
                    Some(send.get(to))
                } else {
                    recv.clone()
                }
            }
            Self::Allgather { send, recv } => send.clone().filter(|_| gives).or_else(|| Some(recv.get(from))),
            Self::Alltoall { send, recv } => {
                Some(if gives { send.as_ref().unwrap_or(recv).get(to) } else { recv.get(from) })
            }
            Self::ReduceScatter(reduction, counts) => Some(reduction.input().elements(0..counts[to])),
            Self::Reduce(it, _) | Self::Allreduce(it) | Self::Scan(it) | Self::Exscan(it) => Some(it.input().clone()),
            _ => None,
        }
    }
}

/// A block's bytes, the hash of its types or nothing if any will do, and their name.
fn describe(block: Option<Buffer<'_>>) -> [String; 3] {
    let len = block.as_ref().map_or(0, Buffer::len);
    let signature = block.and_then(|block| Signature::of(block.datatype(), len));
    let (hash, name) = signature.map_or((String::new(), "data"), |it| (it.hash.to_string(), it.name()));
    [len.to_string(), hash, name.into()]
}

impl Team<'_> {
    /// Fails on all ranks if any two disagree.
    pub(super) async fn compare(self, collective: &Collective<'_>) -> Result<()> {
        let (me, ours) = (self.rank, collective.summary());
        let letter = |to| format!("{ours}\n{}", describe(collective.flow(me, to, true)).join("\n")).into_bytes();
        let letters = self.alltoall_lists((0..self.size).map(letter).collect()).await?;
        let verdict = self.others().try_for_each(|from| {
            let letter = String::from_utf8_lossy(&letters[from]);
            let [theirs, len, hash, name] = letter.split('\n').collect::<Vec<_>>()[..] else {
                return Err(error!(
                    NotSame,
                    "rank {me} calls {ours}, but rank {from} is in another kind of collective call"
                ));
            };
            ensure!(theirs == ours, NotSame, "rank {me} calls {ours}, but rank {from} calls {theirs}");
            let [our_len, our_hash, our_name] = describe(collective.flow(from, me, false));
            ensure!(
                len == our_len && (hash == our_hash || hash.is_empty() || our_hash.is_empty()),
                NotSame,
                "in {ours}, rank {from} gives {len} bytes of {name}, but rank {me} expects {our_len} of {our_name}"
            );
            Ok(())
        });
        self.agree(verdict).await
    }
}
