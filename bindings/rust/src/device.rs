//! Values in a GPU's memory.

use std::marker::PhantomData;

use ferrule_core::Result;

use crate::data::sealed::{Bools, Lend, LendMut};
use crate::data::{Buffer, Contiguous, Data, Elements, ElementsMut};
use crate::layout::Layout;

/// Values in device or managed memory, which messages, [operations](crate::Operation), accesses to windows and files
/// take in the place of a slice.
///
/// ```no_run
/// # use ferrule_mpi::*; launch(2, |mpi| { let (world, address, len) = (mpi.world(), 0u64, 0);
/// // SAFETY: the allocation has `len` values, and its kernels have ended.
/// let mut values = unsafe { DeviceSlice::from_raw_parts(address as *mut f32, len) }?;
/// world.run(Operation::all_reduce_in_place(&mut values, &Op::SUM))?;
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct DeviceSlice<'a, T> {
    buffer: Buffer,
    marker: PhantomData<&'a mut [T]>,
}

impl<T: Data> DeviceSlice<'_, T> {
    /// The `len` values at an address that the GPU's driver has given. Fails if its allocation has fewer.
    ///
    /// # Safety
    ///
    /// For as long as the slice lasts, the memory stays allocated. No kernel or copy uses it while an operation does.
    pub unsafe fn from_raw_parts(start: *mut T, len: usize) -> Result<Self> {
        // SAFETY: the caller keeps the memory as a borrow would (rule 2 of `data`).
        Ok(Self { buffer: unsafe { Buffer::new(start.cast(), len, T::datatype()) }?, marker: PhantomData })
    }

    /// The values that a `layout` picks out.
    ///
    /// ```no_run
    /// # use ferrule_mpi::*; fn halo(world: &Communicator, grid: &mut DeviceSlice<f64>) -> Result<()> {
    /// let column = Layout::subarray(&[64, 64], &[64, 1], &[0, 63])?;
    /// world.send(&grid.view(&column)?, 1, 0)
    /// # }
    /// ```
    pub fn view(&mut self, layout: &Layout<T>) -> Result<DeviceView<'_, T>> {
        let datatype = layout.within(self.buffer.count())?;
        // SAFETY: the layout stays within the values, which the view borrows (rule 2 of `data`).
        Ok(DeviceView { buffer: unsafe { Buffer::new(self.buffer.base(), 1, datatype) }?, marker: PhantomData })
    }
}

/// Some of a [`DeviceSlice`]'s values, to send or to receive into.
#[derive(Debug)]
pub struct DeviceView<'a, T> {
    buffer: Buffer,
    marker: PhantomData<&'a mut [T]>,
}

impl<T: Data> Contiguous for DeviceSlice<'_, T> {}

macro_rules! lenders {
    ($($lender:ident),+) => {$(
        impl<T: Data> Elements for $lender<'_, T> {
            type Item = T;
        }

        impl<T: Data> ElementsMut for $lender<'_, T> {}

        impl<T: Data> Lend for $lender<'_, T> {
            unsafe fn lend(&self) -> Buffer {
                self.buffer.clone()
            }
        }

        impl<T: Data> LendMut for $lender<'_, T> {
            unsafe fn lend_mut(&mut self) -> (Buffer, Bools) {
                Bools::beside::<T>(self.buffer.clone())
            }
        }
    )+};
}

lenders!(DeviceSlice, DeviceView);
