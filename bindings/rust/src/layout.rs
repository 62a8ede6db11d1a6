//! Parts of a slice, sent and received without copying them out first.

use std::marker::PhantomData;

use ferrule_core::{Contents, Datatype, Order, Result, ensure};

use crate::data::Buffer;
use crate::data::sealed::{Bools, Lend, LendMut};
use crate::data::{Data, Elements, ElementsMut, committed};

/// Which values of a slice take part. It is compiled once, and can then view any slice that is long enough.
///
/// ```
/// # use ferrule_mpi::Layout;
/// # fn main() -> ferrule_mpi::Result<()> { ferrule_mpi::launch(1, |mpi| {
/// let (matrix, mut column) = ([1, 2, 3, 4, 5, 6], [0; 2]);
/// let every_third = Layout::strided(2, 1, 3)?;
/// mpi.world().send_receive(&every_third.view(&matrix[1..])?, 0, &mut column, 0, 0)?;
/// assert_eq!(column, [2, 5]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug)]
pub struct Layout<T> {
    pub(crate) datatype: Datatype,
    item: PhantomData<T>,
}

impl<T: Data> Layout<T> {
    fn new(contents: impl FnOnce(Datatype) -> Contents) -> Result<Self> {
        let datatype = committed(contents(T::datatype().clone()))?;
        ensure!(datatype.true_lb() >= 0, Arg, "an index or a stride is too large");
        Ok(Self { datatype, item: PhantomData })
    }

    /// `count` runs of `length` values, which start `stride` values apart.
    pub fn strided(count: usize, length: usize, stride: usize) -> Result<Self> {
        Self::new(|old| Contents::Vector { count, length, stride: stride.cast_signed(), old })
    }

    /// The values at these indices, in this order.
    pub fn indexed(indices: &[usize]) -> Result<Self> {
        let displacements = indices.iter().map(|index| index.cast_signed()).collect();
        Self::new(|old| Contents::IndexedBlock { length: 1, displacements, old })
    }

    /// A box of `sizes` at `starts`, in a row-major array of the `whole` sizes.
    pub fn subarray(whole: &[usize], sizes: &[usize], starts: &[usize]) -> Result<Self> {
        let (sizes, subsizes, starts) = (whole.into(), sizes.into(), starts.into());
        Self::new(|old| Contents::Subarray { sizes, subsizes, starts, order: Order::C, old })
    }

    /// Its datatype, if it stays within `len` values.
    pub(crate) fn within(&self, len: usize) -> Result<&Datatype> {
        let needed = (self.datatype.true_lb() + self.datatype.true_extent()) as usize;
        ensure!(
            needed <= len * size_of::<T>(),
            Buffer,
            "the layout spans {} values, but the slice has {len}",
            needed.div_ceil(size_of::<T>())
        );
        Ok(&self.datatype)
    }

    /// These values of a slice, to send.
    pub fn view<'a>(&'a self, values: &'a [T]) -> Result<View<'a, T>> {
        self.within(values.len()).map(|datatype| View { datatype, values })
    }

    /// These values of a slice, to receive into.
    pub fn view_mut<'a>(&'a self, values: &'a mut [T]) -> Result<ViewMut<'a, T>> {
        self.within(values.len()).map(|datatype| ViewMut { datatype, values })
    }
}

/// Some of a slice's values: see [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    datatype: &'a Datatype,
    values: &'a [T],
}

/// Some of a mutable slice's values: see [`Layout`].
#[derive(Debug)]
pub struct ViewMut<'a, T> {
    datatype: &'a Datatype,
    values: &'a mut [T],
}

/// # Safety
///
/// As for [`Lend::lend`], of a slice that has passed the layout's check.
unsafe fn through<T>(datatype: &Datatype, start: *const T) -> Buffer {
    // SAFETY: the layout was checked to stay within the values, whose borrow the caller holds (rule 2 of `data`).
    unsafe { Buffer::new(start.cast_mut().cast(), 1, datatype) }.expect("a layout is committed")
}

impl<T: Data> Elements for View<'_, T> {
    type Item = T;
}

impl<T: Data> Elements for ViewMut<'_, T> {
    type Item = T;
}

impl<T: Data> ElementsMut for ViewMut<'_, T> {}

impl<T: Data> Lend for View<'_, T> {
    unsafe fn lend(&self) -> Buffer {
        // SAFETY: the layout was checked to stay within the values, whose borrow the caller holds (rule 2 of `data`).
        unsafe { through(self.datatype, self.values.as_ptr()) }
    }
}

impl<T: Data> Lend for ViewMut<'_, T> {
    unsafe fn lend(&self) -> Buffer {
        // SAFETY: the layout was checked to stay within the values, whose borrow the caller holds (rule 2 of `data`).
        unsafe { through(self.datatype, self.values.as_ptr()) }
    }
}

impl<T: Data> LendMut for ViewMut<'_, T> {
    unsafe fn lend_mut(&mut self) -> (Buffer, Bools) {
        // SAFETY: the layout was checked to stay within the values, whose borrow the caller holds (rule 2 of `data`).
        Bools::beside::<T>(unsafe { through(self.datatype, self.values.as_mut_ptr()) })
    }
}
