//! Cartesian grids, with ranks in row-major order.

use super::Topology;
use crate::{Comm, Rank, Result, ensure, error};

/// A grid: for each axis, its length and whether it wraps round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cart {
    dims: Vec<usize>,
    periods: Vec<bool>,
}

impl Cart {
    /// A grid with a period for each of its `dims`.
    pub fn new(dims: Vec<usize>, periods: Vec<bool>) -> Result<Self> {
        ensure!(dims.len() == periods.len(), Dims, "there are {} dimensions but {} periods", dims.len(), periods.len());
        ensure!(!dims.contains(&0), Dims, "a dimension of {dims:?} is not positive");
        Ok(Self { dims, periods })
    }

    /// The length of each axis.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether each axis wraps round.
    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    /// How many processes it has.
    pub fn size(&self) -> usize {
        self.dims.iter().fold(1, |size, &dim| dim.saturating_mul(size))
    }

    /// Where a rank is.
    pub fn coords(&self, rank: Rank) -> Result<Vec<usize>> {
        ensure!(rank.index() < self.size(), Rank, "there is no rank {} in a grid of {}", rank.0 as i32, self.size());
        let (mut coords, mut rest) = (self.dims.clone(), rank.index());
        for coord in coords.iter_mut().rev() {
            (*coord, rest) = (rest % *coord, rest / *coord);
        }
        Ok(coords)
    }

    fn locate(&self, coords: &[i64]) -> Option<Rank> {
        let mut axes = self.dims.iter().zip(&self.periods).zip(coords);
        let index = axes.try_fold(0, |index, ((&dim, &wraps), &coord)| {
            (wraps || (0..dim as i64).contains(&coord)).then(|| index * dim + coord.rem_euclid(dim as i64) as usize)
        });
        index.map(Rank::at)
    }

    /// The rank at `coords`, which may be beyond the ends of an axis that wraps.
    pub fn rank(&self, coords: &[i64]) -> Result<Rank> {
        let found = self.locate(coords).filter(|_| coords.len() == self.dims.len());
        found.ok_or_else(|| error!(Arg, "the coordinates {coords:?} are outside the grid {:?}", self.dims))
    }

    /// The ranks `distance` before and after `rank` along an axis.
    pub fn shift(&self, rank: Rank, axis: usize, distance: i64) -> Result<(Option<Rank>, Option<Rank>)> {
        ensure!(
            axis < self.dims.len(),
            Dims,
            "there is no direction {} in a grid of {} dimensions",
            axis as i32,
            self.dims.len()
        );
        let coords: Vec<i64> = self.coords(rank)?.into_iter().map(|coord| coord as i64).collect();
        let moved = |by: i64| {
            let mut coords = coords.clone();
            coords[axis] += by;
            self.locate(&coords)
        };
        Ok((moved(-distance), moved(distance)))
    }
}

impl Comm {
    /// The communicator's grid.
    pub fn cart(&self) -> Result<&Cart> {
        match self.topology() {
            Some(Topology::Cart(cart)) => Ok(cart),
            _ => Err(error!(Topology, "the communicator has no Cartesian topology")),
        }
    }

    /// `MPI_Cart_create`.
    pub fn create_cart(&self, cart: Cart) -> Result<Option<Self>> {
        self.with_first(cart.size(), Topology::Cart(cart))
    }

    /// `MPI_Cart_sub`: the grid along the axes to `keep` that the caller is in.
    pub fn cart_sub(&self, keep: &[bool]) -> Result<Self> {
        let cart = self.cart()?;
        ensure!(
            keep.len() == cart.dims.len(),
            Dims,
            "there are {} flags for {} dimensions",
            keep.len(),
            cart.dims.len()
        );
        let (axes, coords) =
            (|kept| (0..keep.len()).filter(move |&axis| keep[axis] == kept), cart.coords(self.rank())?);
        let color = axes(false).fold(0, |color, axis| color * cart.dims[axis] + coords[axis]);
        let (dims, periods) = axes(true).map(|axis| (cart.dims[axis], cart.periods[axis])).unzip();
        let comm = self.split_with(Some(color as u32), 0, Some(Topology::Cart(Cart { dims, periods }).into()))?;
        Ok(comm.expect("every rank has a colour"))
    }
}
