//! Ranks arranged in a grid or a graph.

use std::ops::Deref;

use ferrule_core::calls::RustCall;
use ferrule_core::{Cart, Collective, DistGraph, Edge, Result, balance_dimensions};

use crate::collectives::{equal, lend};
use crate::communicator::rank;
use crate::{Communicator, Data};

/// The most even grid of `N` dimensions that has this many `ranks`, longest side first.
///
/// ```
/// assert_eq!(ferrule_mpi::balanced_grid(12), Ok([4, 3]));
/// ```
pub fn balanced_grid<const N: usize>(ranks: usize) -> Result<[usize; N]> {
    let mut sizes = [0; N];
    balance_dimensions(ranks, &mut sizes).map(|()| sizes)
}

/// A communicator whose ranks form a grid, in row-major order. Its neighbours are the one before and the one after,
/// along each axis in turn.
pub struct Grid<'mpi, const N: usize>(Communicator<'mpi>);

impl<'mpi, const N: usize> Deref for Grid<'mpi, N> {
    type Target = Communicator<'mpi>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const N: usize> Grid<'_, N> {
    /// Where a rank is.
    pub fn coordinates(&self, of: usize) -> Result<[usize; N]> {
        self.comm.cart()?.coords(rank(of)).map(|coordinates| std::array::from_fn(|axis| coordinates[axis]))
    }

    /// The rank at these coordinates, which may be beyond the ends of a periodic axis.
    pub fn rank_at(&self, coordinates: [i64; N]) -> Result<usize> {
        Ok(self.comm.cart()?.rank(&coordinates)?.index())
    }

    /// The ranks `distance` before and after this one along an axis. `None` is beyond the edge, and can be sent to and
    /// received from, with no effect.
    pub fn shift(&self, axis: usize, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        let (before, after) = self.comm.cart()?.shift(self.comm.rank(), axis, distance.into())?;
        Ok((before.map(|rank| rank.index()), after.map(|rank| rank.index())))
    }
}

impl<'mpi> Communicator<'mpi> {
    /// Arranges the first ranks in a grid of these `sizes`. Any that are left over get `None`. Collective.
    #[track_caller]
    pub fn grid<const N: usize>(&self, sizes: [usize; N], periodic: [bool; N]) -> Result<Option<Grid<'mpi, N>>> {
        let _call = RustCall::begin("MPI_Cart_create");
        Ok(self.comm.create_cart(Cart::new(sizes.into(), periodic.into())?)?.map(|comm| Grid(Self::new(comm))))
    }

    /// The same ranks as a directed graph, of which each gives its own edges. Collective.
    #[track_caller]
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let _call = RustCall::begin("MPI_Dist_graph_create_adjacent");
        let edges = |ranks: &[usize]| ranks.iter().map(|&other| Edge { rank: rank(other), weight: 1 }).collect();
        let graph = DistGraph { sources: edges(sources), destinations: edges(destinations), weighted: false };
        self.comm.create_adjacent(graph).map(Self::new)
    }

    /// In a grid or a graph, sends `mine` to each neighbour, and fills an equal share of `theirs` from each.
    #[track_caller]
    pub fn neighbor_all_gather<T: Data>(&self, mine: &[T], theirs: &mut [T]) -> Result<()> {
        let _call = RustCall::begin("MPI_Neighbor_allgather");
        let (send, recv) = lend(mine, theirs);
        self.comm.run(&Collective::NeighborAllgather { send, recv: equal(recv, self.comm.neighbors()?.sources.len())? })
    }

    /// In a grid or a graph, sends each neighbour its equal share of `send`, and fills a share of `receive` from each.
    #[track_caller]
    pub fn neighbor_all_to_all<T: Data>(&self, send: &[T], receive: &mut [T]) -> Result<()> {
        let _call = RustCall::begin("MPI_Neighbor_alltoall");
        let ((send, recv), neighbors) = (lend(send, receive), self.comm.neighbors()?);
        let (send, recv) = (equal(send, neighbors.destinations.len())?, equal(recv, neighbors.sources.len())?);
        self.comm.run(&Collective::NeighborAlltoall { send, recv })
    }
}
