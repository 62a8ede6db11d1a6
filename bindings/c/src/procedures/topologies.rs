//! Cartesian and graph topologies. Ranks are never reordered.

use ferrule_core::{
    Cart, Comm, DistGraph, Edge, Graph, Info, Rank, Source, Topology, balance_dimensions, ensure, error,
};

use super::communicators::New;
use crate::abi::{Constant, mpi};
use crate::arguments::{Decode, Integers, Name, Output, Outputs};
use crate::failure::Result;
use crate::handle::Handle;

/// The weights of some edges, or none for `MPI_UNWEIGHTED`.
pub(crate) struct Weights(Option<Integers>);

impl Decode<*mut i32> for Weights {
    unsafe fn decode(raw: *mut i32, name: Name) -> Result<Self> {
        let is = |sentinel: Constant| sentinel.is_at(raw);
        let array = if is(mpi::WEIGHTS_EMPTY) { std::ptr::null_mut() } else { raw };
        // SAFETY: the weights are the program's argument (rule 1 of the crate).
        Ok(Self(Some(unsafe { Integers::decode(array, name) }?).filter(|_| !is(mpi::UNWEIGHTED))))
    }
}

impl Weights {
    fn edges(&self, ranks: Vec<Rank>) -> Result<Vec<Edge>> {
        let weights = self.0.map_or_else(|| Ok(vec![1; ranks.len()]), |weights| weights.read::<usize>(ranks.len()))?;
        Ok(ranks.into_iter().zip(weights).map(|(rank, weight)| Edge { rank, weight: weight as u32 }).collect())
    }
}

fn dimensions(lengths: Vec<i32>) -> Result<Vec<usize>> {
    let length = |length| Ok(usize::try_from(length).map_err(|_| error!(Dims, "dims has the length {length}"))?);
    lengths.into_iter().map(length).collect()
}

pub(crate) fn topo_test(comm: &Comm, kind: Output) -> Result<()> {
    kind.set_exactly(comm.topology().map(|topology| match topology {
        Topology::Cart(_) => mpi::CART,
        Topology::Graph(_) => mpi::GRAPH,
        Topology::DistGraph(_) => mpi::DIST_GRAPH,
    }))
}

pub(crate) fn dims_create(nodes: usize, dims: Outputs) -> Result<()> {
    let mut lengths = dimensions(dims.read()?)?;
    balance_dimensions(nodes, &mut lengths)?;
    dims.set(lengths)
}

pub(crate) fn cart_create(
    comm: Handle<Comm>,
    dims: Vec<i32>,
    periods: Vec<bool>,
    _reorder: bool,
    new: New,
) -> Result<()> {
    new.derive(comm.create_cart(Cart::new(dimensions(dims)?, periods)?), comm)
}

pub(crate) fn cart_map(comm: &Comm, dims: Vec<i32>, periods: Vec<bool>, rank: Output) -> Result<()> {
    rank.set_exactly(comm.map_onto(Cart::new(dimensions(dims)?, periods)?.size())?)
}

pub(crate) fn cart_sub(comm: Handle<Comm>, keep: Integers, new: New) -> Result<()> {
    new.derive(comm.cart_sub(&keep.read(comm.cart()?.dims().len())?), comm)
}

pub(crate) fn cartdim_get(comm: &Comm, count: Output) -> Result<()> {
    count.set_exactly(comm.cart()?.dims().len())
}

pub(crate) fn cart_get(comm: &Comm, dims: Outputs, periods: Outputs, coords: Outputs) -> Result<()> {
    let cart = comm.cart()?;
    dims.set(cart.dims().iter().copied())?;
    periods.set(cart.periods().iter().copied())?;
    cart_coords(comm, comm.rank(), coords)
}

pub(crate) fn cart_coords(comm: &Comm, rank: Rank, coords: Outputs) -> Result<()> {
    coords.set(comm.cart()?.coords(rank)?)
}

pub(crate) fn cart_rank(comm: &Comm, coords: Integers, rank: Output) -> Result<()> {
    let cart = comm.cart()?;
    rank.set_exactly(cart.rank(&coords.read(cart.dims().len())?)?)
}

pub(crate) fn cart_shift(comm: &Comm, axis: usize, distance: i64, source: Output, destination: Output) -> Result<()> {
    let (before, after) = comm.cart()?.shift(comm.rank(), axis, distance)?;
    source.set(Source::from(before));
    destination.set_exactly(Source::from(after))
}

fn graph(index: Vec<usize>, edges: Integers) -> Result<Graph> {
    let edges = edges.read(index.last().copied().unwrap_or(0))?;
    Ok(Graph::new(index, edges)?)
}

pub(crate) fn graph_create(
    comm: Handle<Comm>,
    index: Vec<usize>,
    edges: Integers,
    _reorder: bool,
    new: New,
) -> Result<()> {
    new.derive(comm.create_graph(graph(index, edges)?), comm)
}

pub(crate) fn graph_map(comm: &Comm, index: Vec<usize>, edges: Integers, rank: Output) -> Result<()> {
    rank.set_exactly(comm.map_onto(graph(index, edges)?.index().len())?)
}

pub(crate) fn graphdims_get(comm: &Comm, nodes: Output, edges: Output) -> Result<()> {
    nodes.set(comm.graph()?.index().len());
    edges.set_exactly(comm.graph()?.edges().len())
}

pub(crate) fn graph_get(comm: &Comm, index: Outputs, edges: Outputs) -> Result<()> {
    index.fill(comm.graph()?.index().iter().copied());
    edges.fill(comm.graph()?.edges().iter().copied());
    Ok(())
}

pub(crate) fn graph_neighbors_count(comm: &Comm, rank: Rank, count: Output) -> Result<()> {
    count.set_exactly(comm.graph()?.neighbors(rank)?.len())
}

pub(crate) fn graph_neighbors(comm: &Comm, rank: Rank, neighbors: Outputs) -> Result<()> {
    neighbors.fill(comm.graph()?.neighbors(rank)?.iter().copied());
    Ok(())
}

pub(crate) fn dist_graph_create_adjacent(
    comm: Handle<Comm>,
    sources: Vec<Rank>,
    source_weights: Weights,
    destinations: Vec<Rank>,
    destination_weights: Weights,
    _: Info,
    _reorder: bool,
    new: New,
) -> Result<()> {
    let weighted = source_weights.0.is_some();
    ensure!(weighted == destination_weights.0.is_some(), Arg, "only one of the arrays of weights is MPI_UNWEIGHTED");
    let (sources, destinations) = (source_weights.edges(sources)?, destination_weights.edges(destinations)?);
    new.derive(comm.create_adjacent(DistGraph { sources, destinations, weighted }), comm)
}

pub(crate) fn dist_graph_create(
    comm: Handle<Comm>,
    sources: Vec<Rank>,
    degrees: Vec<usize>,
    destinations: Integers,
    weights: Weights,
    _: Info,
    _reorder: bool,
    new: New,
) -> Result<()> {
    let ends = weights.edges(destinations.read(degrees.iter().sum())?)?;
    let starts = sources.into_iter().zip(degrees).flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    new.derive(comm.create_dist_graph(&starts.zip(ends).collect::<Vec<_>>(), weights.0.is_some()), comm)
}

pub(crate) fn dist_graph_neighbors_count(
    comm: &Comm,
    sources: Output,
    destinations: Output,
    weighted: Output,
) -> Result<()> {
    let graph = comm.dist_graph()?;
    sources.set(graph.sources.len());
    destinations.set(graph.destinations.len());
    weighted.set_exactly(graph.weighted)
}

pub(crate) fn dist_graph_neighbors(
    comm: &Comm,
    sources: Outputs,
    source_weights: Weights,
    destinations: Outputs,
    destination_weights: Weights,
) -> Result<()> {
    let graph = comm.dist_graph()?;
    for (edges, ranks, weights) in
        [(&graph.sources, sources, source_weights), (&graph.destinations, destinations, destination_weights)]
    {
        ranks.fill(edges.iter().map(|edge| edge.rank));
        if let Some(weights) = weights.0.filter(|_| graph.weighted) {
            weights.with_length(ranks.len().min(edges.len()))?.fill(edges.iter().map(|edge| edge.weight));
        }
    }
    Ok(())
}
