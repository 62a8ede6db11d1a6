//! Ranks arranged in a grid or a graph.

use std::ops::Deref;

use ferrule_core::calls::RustCall;
use ferrule_core::{Cart, DistGraph, Edge, Rank, Result, balance_dimensions, ensure};

use crate::Communicator;
use crate::communicator::rank;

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
#[derive(Debug)]
pub struct Grid<'mpi, const N: usize>(Communicator<'mpi>);

impl<'mpi, const N: usize> Deref for Grid<'mpi, N> {
    type Target = Communicator<'mpi>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'mpi, const N: usize> Grid<'mpi, N> {
    fn cart(&self) -> &Cart {
        self.comm.cart().expect("it was made as a grid")
    }

    /// How many ranks it has along each axis.
    pub fn sizes(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.cart().dims()[axis])
    }

    /// Whether each axis wraps round.
    pub fn periodic(&self) -> [bool; N] {
        std::array::from_fn(|axis| self.cart().periods()[axis])
    }

    /// The line, plane or box that this rank is in, along these `axes` in ascending order. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(4, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 4 ranks.
    /// let column = world.grid([2, 2], [false; 2])?.unwrap().sub_grid([0])?;
    /// assert_eq!(column.all_reduce_one(me, &Op::SUM)?, [0 + 2, 1 + 3][me % 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn sub_grid<const M: usize>(&self, axes: [usize; M]) -> Result<Grid<'mpi, M>> {
        let _call = RustCall::begin("MPI_Cart_sub");
        let are_axes = axes.is_sorted_by(|axis, next| axis < next) && axes.iter().all(|&axis| axis < N);
        ensure!(are_axes, Dims, "{axes:?} are not some of the grid's {N} axes, in ascending order");
        let kept: [_; N] = std::array::from_fn(|axis| axes.contains(&axis));
        Ok(Grid(Communicator::new(self.comm.cart_sub(&kept)?)))
    }

    /// Where a rank is.
    pub fn coordinates(&self, of: usize) -> Result<[usize; N]> {
        self.cart().coords(rank(of)).map(|coordinates| std::array::from_fn(|axis| coordinates[axis]))
    }

    /// The rank at these coordinates, which may be beyond the ends of a periodic axis.
    pub fn rank_at(&self, coordinates: [i64; N]) -> Result<usize> {
        Ok(self.cart().rank(&coordinates)?.index())
    }

    /// The ranks `distance` before and after this one along an axis. `None` is beyond the edge, and can be sent to and
    /// received from, with no effect.
    pub fn shift(&self, axis: usize, distance: i32) -> Result<(Option<usize>, Option<usize>)> {
        let (before, after) = self.cart().shift(self.comm.rank(), axis, distance.into())?;
        Ok((before.map(|rank| rank.index()), after.map(|rank| rank.index())))
    }
}

impl<'mpi> Communicator<'mpi> {
    /// Arranges the first ranks in a grid of these `sizes`. Any that are left over get `None`. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(4, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 4 ranks.
    /// let grid = world.grid([2, 2], [true, false])?.unwrap();
    /// assert_eq!(grid.coordinates(me)?, [me / 2, me % 2]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn grid<const N: usize>(&self, sizes: [usize; N], periodic: [bool; N]) -> Result<Option<Grid<'mpi, N>>> {
        let _call = RustCall::begin("MPI_Cart_create");
        Ok(self.comm.create_cart(Cart::new(sizes.into(), periodic.into())?)?.map(|comm| Grid(Self::new(comm))))
    }

    /// The same ranks as a directed graph, of which each gives its own edges. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(3, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 3 ranks.
    /// let (ring, mut before) = (world.graph(&[(me + 2) % 3], &[(me + 1) % 3])?, [0]);
    /// ring.neighbor_all_gather(&[me], &mut before)?;
    /// assert_eq!(before, [(me + 2) % 3]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Self> {
        let _call = RustCall::begin("MPI_Dist_graph_create_adjacent");
        let edges = |ranks: &[usize]| ranks.iter().map(|&other| Edge { rank: rank(other), weight: 1 }).collect();
        let graph = DistGraph { sources: edges(sources), destinations: edges(destinations), weighted: false };
        self.comm.create_adjacent(graph).map(Self::new)
    }

    /// The same ranks as a directed graph, of which any may give any `edges`, each from one rank to another. Collective.
    ///
    /// ```
    /// # use ferrule_mpi::*; launch(3, |mpi| { let (world, me) = (mpi.world(), mpi.world().rank());
    /// // On 3 ranks.
    /// let star = world.graph_of_edges(if me == 0 { &[(1, 0), (2, 0)] } else { &[] })?;
    /// assert_eq!(star.neighbors()?.sources.len(), [2, 0, 0][me]);
    /// # Ok(()) }).unwrap();
    /// ```
    #[track_caller]
    pub fn graph_of_edges(&self, edges: &[(usize, usize)]) -> Result<Self> {
        let _call = RustCall::begin("MPI_Dist_graph_create");
        let edges: Vec<_> = edges.iter().map(|&(from, to)| (rank(from), Edge { rank: rank(to), weight: 1 })).collect();
        self.comm.create_dist_graph(&edges, false).map(Self::new)
    }

    /// In a grid or a graph, whom a neighbourhood collective talks to.
    pub fn neighbors(&self) -> Result<Neighbors> {
        let neighbors = self.comm.neighbors()?;
        let numbers = |ranks: &[Option<Rank>]| ranks.iter().map(|rank| rank.map(Rank::index)).collect();
        Ok(Neighbors { sources: numbers(&neighbors.sources), destinations: numbers(&neighbors.destinations) })
    }
}

/// A rank's neighbours, in the order of a neighbourhood collective's shares. `None` is beyond the edge of a grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbors {
    /// Those that it receives from.
    pub sources: Vec<Option<usize>>,
    /// Those that it sends to.
    pub destinations: Vec<Option<usize>>,
}
