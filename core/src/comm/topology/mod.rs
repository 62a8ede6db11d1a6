//! Virtual topologies. Ranks are never reordered: neighbours in rank order already share nodes.

mod cart;
mod dims;
mod graph;

pub use self::cart::Cart;
pub use self::dims::balance_dimensions;
pub use self::graph::{DistGraph, Edge, Graph};
use super::Comm;
use crate::coll::Neighbors;
use crate::envelope::Rank;
use crate::error::Result;
use crate::{ensure, error};

/// The structure that a communicator's ranks have been given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid.
    Cart(Cart),
    /// A graph that every rank knows whole.
    Graph(Graph),
    /// A graph of which each rank knows its own edges.
    DistGraph(DistGraph),
}

impl Topology {
    /// The neighbours of one of its ranks.
    pub(super) fn neighbors(&self, rank: Rank) -> Neighbors {
        const IS_MEMBER: &str = "the rank is in the topology";
        let ends = |edges: &[Edge]| edges.iter().map(|edge| Some(edge.rank)).collect();
        let both_ways = |ranks: Vec<_>, opposed| Neighbors { sources: ranks.clone(), destinations: ranks, opposed };
        match self {
            Self::Cart(cart) => {
                let pairs = (0..cart.dims().len()).map(|axis| cart.shift(rank, axis, 1).expect(IS_MEMBER));
                both_ways(pairs.flat_map(<[_; 2]>::from).collect(), true)
            }
            Self::Graph(graph) => {
                both_ways(graph.neighbors(rank).expect(IS_MEMBER).iter().copied().map(Some).collect(), false)
            }
            Self::DistGraph(graph) => {
                Neighbors { sources: ends(&graph.sources), destinations: ends(&graph.destinations), opposed: false }
            }
        }
    }
}

impl Comm {
    /// This rank's neighbours, in the order of a neighbourhood collective's blocks.
    pub fn neighbors(&self) -> Result<&Neighbors> {
        self.0.collectives.neighbors().ok_or_else(|| error!(Topology, "the communicator has no topology"))
    }

    /// The caller's rank in a topology of `nodes` processes, if it is in it: `MPI_Cart_map` and `MPI_Graph_map`.
    pub fn map_onto(&self, nodes: usize) -> Result<Option<Rank>> {
        self.require_intra()?;
        let size = self.size();
        ensure!(nodes <= size, Arg, "the topology has {nodes} processes, but the communicator only {size}");
        Ok(Some(self.rank()).filter(|rank| rank.index() < nodes))
    }

    fn require_intra(&self) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "an intercommunicator cannot have a topology");
        Ok(())
    }

    fn with_first(&self, nodes: usize, topology: Topology) -> Result<Option<Self>> {
        self.split_with(self.map_onto(nodes)?.map(|_| 0), 0, Some(topology.into()))
    }
}
