//! Two levels: within each node, and among the nodes' leaders. Only leaders then touch the network, which divides the
//! traffic and the connections by the ranks on a node.

use rustc_hash::FxHashMap;

use super::board::Board;
use super::{Reduction, Team};
use crate::{Buffer, Comm, Rank, Result, Scratch};

/// Where a communicator's ranks are.
pub(super) struct Hierarchy {
    /// The ranks on this node.
    pub(super) neighbours: Vec<Rank>,
    /// The first rank of each node.
    pub(super) leaders: Vec<Rank>,
    /// The node of each rank, as an index into `leaders`. Empty if there is only one.
    nodes: Vec<u32>,
}

impl Hierarchy {
    pub(super) fn new(comm: &Comm) -> Self {
        let (mut numbers, mut leaders) = (FxHashMap::default(), Vec::new());
        // Only a process's own job is known to it by node, and all ranks must see the same picture.
        let job_size = comm.runtime().process().nodes.len();
        let one_job = comm.group().peers().all(|peer| peer.index() < job_size);
        let number = |(rank, peer)| {
            *numbers.entry(if one_job { comm.runtime().node_of(peer) } else { rank }).or_insert_with(|| {
                leaders.push(Rank(rank));
                leaders.len() as u32 - 1
            })
        };
        let nodes: Vec<u32> = (0..).zip(comm.group().peers()).map(number).collect();
        let here = nodes[comm.rank().index()];
        let neighbours = (0..).map(Rank).zip(&nodes).filter(|&(_, &node)| node == here).map(|(rank, _)| rank).collect();
        Self { neighbours, nodes: if leaders.len() > 1 { nodes } else { Vec::new() }, leaders }
    }

    /// The team of this node.
    pub(super) fn node<'a>(&'a self, all: Team<'a>) -> Team<'a> {
        all.subset(&self.neighbours, self.neighbours.partition_point(|rank| rank.index() < all.rank))
    }

    pub(super) fn levels<'a>(&'a self, mut all: Team<'a>, board: Option<&'a Board>) -> Levels<'a> {
        if self.leaders.len() == 1 {
            all.board = board;
        }
        Levels { all, board, hierarchy: Some(self).filter(|_| (2..all.size).contains(&self.leaders.len())) }
    }
}

/// A whole team, with its hierarchy unless that has only one level.
#[derive(Clone, Copy)]
pub(super) struct Levels<'a> {
    all: Team<'a>,
    board: Option<&'a Board>,
    hierarchy: Option<&'a Hierarchy>,
}

impl<'a> Levels<'a> {
    /// The team of this node, and that of the leaders if the caller is one.
    fn teams(self, hierarchy: &'a Hierarchy) -> (Team<'a>, Option<Team<'a>>) {
        let mut node = hierarchy.node(self.all);
        node.board = self.board;
        (node, (node.rank == 0).then(|| self.all.subset(&hierarchy.leaders, hierarchy.nodes[self.all.rank] as usize)))
    }

    /// Combining node by node keeps the order of the operands only if each node's ranks are consecutive.
    fn for_reduction(self, reduction: &Reduction) -> Option<&'a Hierarchy> {
        self.hierarchy.filter(|hierarchy| reduction.op.is_commutative() || hierarchy.nodes.is_sorted())
    }

    pub(super) async fn barrier(self) {
        let Some(hierarchy) = self.hierarchy else { return self.all.barrier().await };
        let (node, leaders) = self.teams(hierarchy);
        node.barrier().await;
        if let Some(leaders) = leaders {
            leaders.barrier().await;
        }
        node.barrier().await;
    }

    pub(super) async fn bcast(self, buffer: &Buffer, root: usize) -> Result<()> {
        let Some(hierarchy) = self.hierarchy else { return self.all.bcast(buffer, root).await };
        let (node, leaders) = self.teams(hierarchy);
        // The root's node goes first, unless the root leads it and can serve the longer way first.
        let inner_root = hierarchy.neighbours.binary_search(&Rank::at(root)).unwrap_or(0);
        if inner_root > 0 {
            node.bcast(buffer, inner_root).await?;
        }
        if let Some(leaders) = leaders {
            leaders.bcast(buffer, hierarchy.nodes[root] as usize).await?;
        }
        if inner_root == 0 { node.bcast(buffer, 0).await } else { Ok(()) }
    }

    pub(super) async fn allreduce(self, reduction: &Reduction) -> Result<()> {
        let Some(hierarchy) = self.for_reduction(reduction) else { return self.all.allreduce(reduction).await };
        let (node, leaders) = self.teams(hierarchy);
        node.reduce(reduction, 0).await?;
        if let Some(leaders) = leaders {
            leaders.allreduce(&Reduction { send: None, ..reduction.clone() }).await?;
        }
        node.bcast(&reduction.recv, 0).await
    }

    pub(super) async fn reduce(self, reduction: &Reduction, root: usize) -> Result<()> {
        let Some(hierarchy) = self.for_reduction(reduction) else { return self.all.reduce(reduction, root).await };
        let (node, leaders) = self.teams(hierarchy);
        let (me, root_node) = (self.all.rank, hierarchy.nodes[root] as usize);
        let Some(leaders) = leaders else {
            node.reduce(reduction, 0).await?;
            if me == root {
                self.all.recv(hierarchy.leaders[root_node].index(), &reduction.recv).await;
            }
            return Ok(());
        };
        let scratch = (me != root).then(|| Scratch::like(reduction.input())).transpose()?;
        let partial =
            Reduction { recv: scratch.as_ref().map_or(&reduction.recv, Scratch::buffer).clone(), ..reduction.clone() };
        node.reduce(&partial, 0).await?;
        let partial = Reduction { send: None, ..partial };
        leaders.reduce(&partial, root_node).await?;
        if leaders.rank == root_node && me != root {
            self.all.send(root, &partial.recv).await;
        }
        Ok(())
    }
}
