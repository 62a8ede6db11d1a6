//! Each collective as a call that a job can be timed on, with the least time that any algorithm could take.

use ferrule_core::{Blocks, Buffer, Collective, Datatype, Op, Rank, Reduction, Root};
use ferrule_transports::sim::timed::Costs;

use super::job::{Cost, Job};
use crate::job::typed;

/// The picoseconds that it takes to combine a byte.
const COMBINE_BYTE: u64 = 100;

/// The lengths of a vector, and those of a block.
const VECTORS: [usize; 3] = [8, 16 << 10, 1 << 20];
const BLOCKS: [usize; 3] = [8, 128, 2 << 10];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Case {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    Scan,
    Exscan,
    ReduceScatter,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
}

use Case::{
    Allgather, Allgatherv, Allreduce, Alltoall, Alltoallv, Barrier, Bcast, Exscan, Gather, Gatherv, Reduce,
    ReduceScatter, Scan, Scatter, Scatterv,
};

impl Case {
    pub(super) const ALL: [Self; 15] = [
        Barrier,
        Bcast,
        Reduce,
        Allreduce,
        Scan,
        Exscan,
        ReduceScatter,
        Gather,
        Gatherv,
        Scatter,
        Scatterv,
        Allgather,
        Allgatherv,
        Alltoall,
        Alltoallv,
    ];

    /// A short, a middling and a long size, of the vector or of each block.
    pub(super) fn sizes(self) -> &'static [usize] {
        match self {
            Barrier => &[0],
            Bcast | Reduce | Allreduce | Scan | Exscan => &VECTORS,
            ReduceScatter => &[8, 32, 256],
            _ => &BLOCKS,
        }
    }

    /// The microseconds of the rounds, and of the bytes on the busiest link or at the busiest rank.
    pub(super) fn lower_bound(self, ranks: usize, each: usize, size: usize) -> f64 {
        let Costs { latency, node_latency, link_byte, frame, copy_byte } = Costs::HDR;
        let rounds = |among: usize| u64::from(among.next_power_of_two().ilog2());
        let start_up = rounds(ranks / each) * (latency + 2 * frame) + rounds(each) * (node_latency + 2 * frame);
        let (all, remote) = (size * ranks, size * (ranks - each));
        // The bytes that cross a link one way, that a rank sends and receives, and that it combines.
        let (crossing, copied, combined) = match self {
            Barrier | Bcast => (size, 2 * size, 0),
            Reduce | Scan | Exscan => (size, 2 * size, size),
            Allreduce => (2 * size, 4 * size, size),
            ReduceScatter => (remote, 2 * all, all),
            Gather | Gatherv | Scatter | Scatterv => (remote, all, 0),
            Allgather | Allgatherv => (remote, 2 * all, 0),
            Alltoall | Alltoallv => (each * remote, 2 * all, 0),
        };
        let work = copied as u64 * copy_byte + combined as u64 * COMBINE_BYTE;
        (start_up + work.max(crossing as u64 * link_byte)) as f64 / 1e6
    }

    /// Times it on a new job. All ranks have the same two buffers, so what ends up in those means nothing.
    pub(super) fn run(self, ranks: usize, each: usize, size: usize) -> Cost {
        let mut job = Job::new(ranks, each);
        let is_vector = matches!(self, Bcast | Reduce | Allreduce | Scan | Exscan);
        let len = if is_vector { size } else { size * ranks };
        let mut memory = [vec![0u8; len], vec![0u8; len]];
        let [send, recv] = memory.each_mut().map(|bytes| typed(bytes, len, &Datatype::BYTE));
        let cluster = job.cluster.clone();
        let op = Op::user(true, move |_, _, count, _| cluster.spend(count as u64 * COMBINE_BYTE));
        let reduction = Reduction { send: Some(send.clone()), recv: recv.clone(), op };
        // The root leads no node.
        let (root, own) = (Rank::at(ranks / 3), |all: &Buffer<'static>| Some(all.elements(0..size)));
        let blocks = |all: &Buffer<'static>, are_used: bool| match self {
            Gatherv | Scatterv | Allgatherv | Alltoallv => {
                let block = |rank| all.elements(rank * size..(rank + 1) * size);
                Blocks::Irregular((0..if are_used { ranks } else { 0 }).map(block).collect())
            }
            _ => Blocks::Regular { all: all.clone(), count: size },
        };
        let collective = |me| {
            let (is_root, root, reduction) = (me == root.index(), Root::Rank(root), reduction.clone());
            match self {
                Barrier => Collective::Barrier,
                Bcast => Collective::Bcast { buffer: recv.clone(), root },
                Reduce => Collective::Reduce(reduction, root),
                Allreduce => Collective::Allreduce(reduction),
                Scan => Collective::Scan(reduction),
                Exscan => Collective::Exscan(reduction),
                ReduceScatter => Collective::ReduceScatter(reduction, vec![size; ranks]),
                Gather | Gatherv => Collective::Gather { send: own(&send), recv: blocks(&recv, is_root), root },
                Scatter | Scatterv => Collective::Scatter { send: blocks(&send, is_root), recv: own(&recv), root },
                Allgather | Allgatherv => Collective::Allgather { send: own(&send), recv: blocks(&recv, true) },
                Alltoall | Alltoallv => {
                    Collective::Alltoall { send: Some(blocks(&send, true)), recv: blocks(&recv, true) }
                }
            }
        };
        job.run(collective, |world, collective| world.start(collective).unwrap())
    }
}
