//! `--check` for collectives: before one runs, each rank tells each other what it thinks it is doing.

use ferrule_observe::source::Site;

use super::{Collective, Root, Team};
use crate::buffer::Buffer;
use crate::engine::Signature;
use crate::error::Result;
use crate::{calls, error};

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

/// A block's bytes, the hash of its types unless any will do, and their name.
type Block = (usize, Option<u64>, String);

fn describe(block: Option<Buffer<'_>>) -> Block {
    let len = block.as_ref().map_or(0, Buffer::len);
    let signature = block.and_then(|block| Signature::of(block.datatype(), len));
    (len, signature.map(|it| it.hash), signature.map_or("data", Signature::name).into())
}

impl Team<'_> {
    /// Tells of any two ranks that disagree, and then fails on all unless findings only warn.
    pub(super) async fn compare(self, collective: &Collective<'_>) -> Result<()> {
        let (me, ours, our_site, process) =
            (self.rank, collective.summary(), calls::site().site(), self.runtime().process());
        let letter = |to| postcard::to_stdvec(&(&ours, describe(collective.flow(me, to, true)), &our_site));
        let letters =
            self.alltoall_lists((0..self.size).map(|to| letter(to).expect("it is plain data")).collect()).await?;
        let tell = |mistake, from: usize, their_deed: String, their_site: Site, our_deed: String| {
            let side = |rank: usize, deed, site| {
                let member = self.runtime().lock().peers().process(self.peer(rank));
                (rank, (format!("{} {deed}", process.describe(member)), site))
            };
            let mut sides = [side(from, their_deed, their_site), side(me, our_deed, our_site.clone())];
            sides.sort();
            process.tell_finding(mistake, sides.map(|(_, side)| side));
        };
        let disagreement = |from: usize| {
            let letter = postcard::from_bytes::<(String, Block, Site)>(&letters[from]).ok();
            let Some((theirs, (len, hash, name), site)) = letter.clone().filter(|(theirs, ..)| *theirs == ours) else {
                let (deed, site) = letter
                    .map_or(("is in another kind of collective call".into(), Site::default()), |(theirs, _, site)| {
                        (format!("calls {theirs}"), site)
                    });
                let error = error!(NotSame, "rank {me} calls {ours}, but rank {from} {deed}");
                tell(
                    "the members of a communicator make different collective calls",
                    from,
                    deed,
                    site,
                    format!("calls {ours}"),
                );
                return Some(error);
            };
            let (our_len, our_hash, our_name) = describe(collective.flow(from, me, false));
            (len != our_len || hash.zip(our_hash).is_some_and(|(theirs, ours)| theirs != ours)).then_some(())?;
            let (given, expected) =
                (format!("gives {len} bytes of {name}"), format!("expects {our_len} of {our_name}"));
            let error = error!(NotSame, "in {theirs}, rank {from} {given}, but rank {me} {expected}");
            tell("the members of a collective call disagree on its data", from, given, site, expected);
            Some(error)
        };
        let error = self.others().find_map(disagreement).and_then(|error| process.fail_check(error));
        self.agree(error.map_or(Ok(()), Err)).await
    }
}
