//! Virtual topologies. Ranks are never reordered: neighbours in rank order already share nodes.

mod cart;
mod dims;
mod graph;

pub use self::cart::Cart;
pub use self::dims::balance_dimensions;
pub use self::graph::{DistGraph, Edge, Graph};
use crate::{Comm, Rank, Result, error};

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

/// Whom a neighbourhood collective talks to. `None` is beyond the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbors {
    /// Who fills each receive block.
    pub sources: Vec<Option<Rank>>,
    /// Who gets each send block.
    pub destinations: Vec<Option<Rank>>,
    /// They come in pairs of opposite directions.
    pub(crate) opposed: bool,
}

impl Comm {
    /// This rank's neighbours, in the order of a neighbourhood collective's blocks.
    pub fn neighbors(&self) -> Result<Neighbors> {
        let ends = |edges: &[Edge]| edges.iter().map(|edge| Some(edge.rank)).collect();
        let both_ways = |ranks: Vec<_>, opposed| Neighbors { sources: ranks.clone(), destinations: ranks, opposed };
        Ok(match self.topology().ok_or_else(|| error!(Topology, "the communicator has no topology"))? {
            Topology::Cart(cart) => {
                let pairs: Result<Vec<_>> =
                    (0..cart.dims().len()).map(|axis| cart.shift(self.rank(), axis, 1)).collect();
                both_ways(pairs?.into_iter().flat_map(<[_; 2]>::from).collect(), true)
            }
            Topology::Graph(graph) => {
                both_ways(graph.neighbors(self.rank())?.iter().copied().map(Some).collect(), false)
            }
            Topology::DistGraph(graph) => {
                Neighbors { sources: ends(&graph.sources), destinations: ends(&graph.destinations), opposed: false }
            }
        })
    }

    /// The caller's rank in a topology of `nodes` processes, if it is in it: `MPI_Cart_map` and `MPI_Graph_map`.
    pub fn map_onto(&self, nodes: usize) -> Result<Option<Rank>> {
        self.require_intra()?;
        let size = self.size();
        crate::ensure!(nodes <= size, Arg, "the topology has {nodes} processes, but the communicator only {size}");
        Ok(Some(self.rank()).filter(|rank| rank.index() < nodes))
    }

    fn require_intra(&self) -> Result<()> {
        crate::ensure!(!self.is_inter(), Comm, "an intercommunicator cannot have a topology");
        Ok(())
    }

    fn with_first(&self, nodes: usize, topology: Topology) -> Result<Option<Self>> {
        self.split_with(self.map_onto(nodes)?.map(|_| 0), 0, Some(topology.into()))
    }
}
