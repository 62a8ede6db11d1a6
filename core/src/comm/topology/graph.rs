//! Graph topologies, whole and distributed.

use super::Topology;

use crate::{Comm, Rank, Result, ensure, error};

/// A graph in the standard's compressed form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    index: Vec<usize>,
    edges: Vec<Rank>,
}

impl Graph {
    /// `index` says where each node's neighbours end in `edges`.
    pub fn new(index: Vec<usize>, edges: Vec<Rank>) -> Result<Self> {
        let ends_right = index.last().copied().unwrap_or(0) == edges.len();
        ensure!(
            index.is_sorted() && ends_right,
            Arg,
            "the index must not decrease, and must end at the number of edges"
        );
        let nodes = index.len();
        match edges.iter().find(|edge| edge.index() >= nodes) {
            Some(edge) => Err(error!(Arg, "an edge leads to node {} in a graph of {nodes}", edge.0 as i32)),
            None => Ok(Self { index, edges }),
        }
    }

    /// Where each node's neighbours end in [`Graph::edges`].
    pub fn index(&self) -> &[usize] {
        &self.index
    }

    /// The neighbours of all nodes.
    pub fn edges(&self) -> &[Rank] {
        &self.edges
    }

    /// The neighbours of one node.
    pub fn neighbors(&self, rank: Rank) -> Result<&[Rank]> {
        let nodes = self.index.len();
        ensure!(rank.index() < nodes, Rank, "there is no rank {} in a graph of {nodes}", rank.0 as i32);
        Ok(&self.edges
            [rank.index().checked_sub(1).map_or(0, |previous| self.index[previous])..self.index[rank.index()]])
    }
}

/// One end of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The process at that end.
    pub rank: Rank,
    /// Its weight, which counts only in a weighted graph.
    pub weight: u32,
}

/// One rank's edges in a distributed graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DistGraph {
    /// The edges that lead here.
    pub sources: Vec<Edge>,
    /// The edges that lead away.
    pub destinations: Vec<Edge>,
    /// Whether weights were given.
    pub weighted: bool,
}

impl Comm {
    /// The communicator's graph.
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "the communicator has no graph topology")),
        }
    }

    /// This rank's part of the communicator's distributed graph.
    pub fn dist_graph(&self) -> Result<&DistGraph> {
        match self.topology() {
            Some(Topology::DistGraph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "the communicator has no distributed graph topology")),
        }
    }

    /// `MPI_Graph_create`.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Self>> {
        self.with_first(graph.index.len(), Topology::Graph(graph))
    }

    /// `MPI_Dist_graph_create_adjacent`.
    pub fn create_adjacent(&self, graph: DistGraph) -> Result<Self> {
        self.require_intra()?;
        graph.sources.iter().chain(&graph.destinations).try_for_each(|edge| self.group().check(edge.rank).map(drop))?;
        self.dup_with(Some(Topology::DistGraph(graph).into()))
    }

    /// `MPI_Dist_graph_create`: any rank may give any edge, as its source and its other end.
    pub fn create_dist_graph(&self, edges: &[(Rank, Edge)], weighted: bool) -> Result<Self> {
        self.require_intra()?;
        let mut letters = vec![Vec::new(); self.size()];
        for &(source, Edge { rank: destination, weight }) in edges {
            for (to, leads_here, other) in [(source, 0, destination), (destination, 1, source)] {
                letters[self.group().check(to)?.index()]
                    .extend([leads_here, other.0, weight].map(u32::to_le_bytes).as_flattened());
            }
        }
        let letters = self.together(async |team| team.alltoall_lists(letters).await)?.concat();
        let mut graph = DistGraph { weighted, ..DistGraph::default() };
        for words in letters.as_chunks::<4>().0.as_chunks::<3>().0 {
            let [leads_here, rank, weight] = words.map(u32::from_le_bytes);
            if leads_here == 1 { &mut graph.sources } else { &mut graph.destinations }
                .push(Edge { rank: Rank(rank), weight });
        }
        self.create_adjacent(graph)
    }
}
