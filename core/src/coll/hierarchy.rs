//! Two levels: within each node, and among the nodes' leaders.
//!
//! Only leaders touch the network, which divides the traffic and the connections by the ranks on a node. Each level
//! chooses its own algorithm. A broadcast or a reduce costs the same collective on both levels. A barrier or an
//! allreduce costs one on the leaders, and one within the node before and after that.

use std::pin::Pin;

use rustc_hash::FxHashMap;

use super::{Reduction, Team};
use crate::buffer::{Buffer, Scratch};
use crate::envelope::Rank;
use crate::error::Result;
use crate::op::Op;
use crate::runtime::Participants;

/// Where a communicator's ranks are.
pub(crate) struct Hierarchy {
    neighbours: Vec<Rank>,
    leaders: Vec<Rank>,
    /// The node of each rank, as an index into `leaders`. Empty if there is only one.
    nodes: Vec<u32>,
    /// Each node's ranks are consecutive.
    is_in_blocks: bool,
}

impl Hierarchy {
    pub(super) fn new(comm: &Participants) -> Self {
        let (mut numbers, mut leaders, process) = (FxHashMap::default(), Vec::new(), comm.runtime().process());
        // Only a process's own job is known to it by node, and all ranks must find the same hierarchy.
        let is_one_job = comm.group().peers().all(|peer| process.is_in_job(peer));
        let number = |(rank, peer)| {
            *numbers.entry(if is_one_job { process.node_of(peer) } else { rank }).or_insert_with(|| {
                leaders.push(Rank(rank));
                leaders.len() as u32 - 1
            })
        };
        let nodes: Vec<u32> = (0..).zip(comm.group().peers()).map(number).collect();
        let (here, is_in_blocks) = (nodes[comm.rank().index()], nodes.is_sorted());
        let neighbours = (0..).map(Rank).zip(&nodes).filter(|&(_, &node)| node == here).map(|(rank, _)| rank).collect();
        Self { neighbours, nodes: if leaders.len() > 1 { nodes } else { Vec::new() }, leaders, is_in_blocks }
    }

    /// The ranks on this node.
    pub(crate) fn neighbours(&self) -> &[Rank] {
        &self.neighbours
    }

    /// The first rank of each node.
    pub(crate) fn leaders(&self) -> &[Rank] {
        &self.leaders
    }

    pub(super) fn is_one_node(&self) -> bool {
        self.leaders.len() == 1
    }

    /// Whether there are several nodes, and some node has several ranks.
    pub(super) fn has_levels(&self) -> bool {
        (2..self.nodes.len()).contains(&self.leaders.len())
    }

    /// Combining node by node keeps the order of the operands only if each node's ranks are consecutive.
    pub(super) fn keeps_order_for(&self, op: &Op) -> bool {
        self.is_in_blocks || op.is_commutative()
    }

    /// The team of this node, among `all` the communicator's ranks.
    pub(super) fn node<'a>(&'a self, all: Team<'a>) -> Team<'a> {
        all.subset(&self.neighbours, self.neighbours.partition_point(|rank| rank.index() < all.rank))
    }
}

/// The algorithms of each level call back into the choice that has led here, so their futures are boxed.
type Levels<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl<'a> Team<'a> {
    /// The hierarchy, the team of this node, and that of the leaders if the caller is one.
    fn levels(self) -> (&'a Hierarchy, Self, Option<Self>) {
        let hierarchy = self.hierarchy.expect("the hierarchy was chosen for a team that has one");
        let mut node = hierarchy.node(self);
        node.node_segment = self.node_segment;
        let leaders = (node.rank == 0).then(|| self.subset(&hierarchy.leaders, hierarchy.nodes[self.rank] as usize));
        (hierarchy, node, leaders)
    }

    pub(super) fn barrier_by_levels(self) -> Levels<'a, ()> {
        let (_, node, leaders) = self.levels();
        Box::pin(async move {
            node.barrier().await;
            if let Some(leaders) = leaders {
                leaders.barrier().await;
            }
            node.barrier().await;
        })
    }

    pub(super) fn bcast_by_levels(self, buffer: &'a Buffer<'a>, root: usize) -> Levels<'a, Result<()>> {
        let (hierarchy, node, leaders) = self.levels();
        // The root's node goes first, unless the root leads it and can serve the longer way first.
        let inner_root = hierarchy.neighbours.binary_search(&Rank::at(root)).unwrap_or(0);
        Box::pin(async move {
            if inner_root > 0 {
                node.bcast(buffer, inner_root).await?;
            }
            if let Some(leaders) = leaders {
                leaders.bcast(buffer, hierarchy.nodes[root] as usize).await?;
            }
            if inner_root == 0 { node.bcast(buffer, 0).await } else { Ok(()) }
        })
    }

    pub(super) fn allreduce_by_levels(self, reduction: &'a Reduction<'a>) -> Levels<'a, Result<()>> {
        let (_, node, leaders) = self.levels();
        Box::pin(async move {
            node.reduce(reduction, 0).await?;
            if let Some(leaders) = leaders {
                leaders.allreduce(&Reduction { send: None, ..reduction.clone() }).await?;
            }
            node.bcast(&reduction.recv, 0).await
        })
    }

    pub(super) fn reduce_by_levels(self, reduction: &'a Reduction<'a>, root: usize) -> Levels<'a, Result<()>> {
        let (hierarchy, node, leaders) = self.levels();
        let (me, root_node) = (self.rank, hierarchy.nodes[root] as usize);
        Box::pin(async move {
            let Some(leaders) = leaders else {
                node.reduce(reduction, 0).await?;
                if me == root {
                    self.recv(hierarchy.leaders[root_node].index(), &reduction.recv).await;
                }
                return Ok(());
            };
            let scratch = (me != root).then(|| Scratch::like(reduction.input())).transpose()?;
            let recv = scratch.as_ref().map_or(&reduction.recv, Scratch::buffer).clone();
            let partial = Reduction { recv, ..reduction.clone() };
            node.reduce(&partial, 0).await?;
            let partial = Reduction { send: None, ..partial };
            leaders.reduce(&partial, root_node).await?;
            if leaders.rank == root_node && me != root {
                self.send(root, &partial.recv).await;
            }
            Ok(())
        })
    }
}
