//! `ndarray`'s arrays and views as data. Their values travel in row-major order, whatever their strides.

use ferrule_core::Contents;
use ndarray::{ArrayBase, Dimension, RawData};

use crate::data::sealed::{Bools, Lend, LendMut};
use crate::data::{Buffer, buffer, committed};
use crate::{Data, Elements, ElementsMut};

/// # Safety
///
/// `start` is the array's first value, and the array is borrowed as for [`buffer`].
unsafe fn describe<T: Data, S: RawData<Elem = T>, D: Dimension>(array: &ArrayBase<S, D>, start: *const T) -> Buffer {
    if array.is_standard_layout() {
        // SAFETY: the values lie side by side, and the caller holds their borrow (rule 2 of `data`).
        return unsafe { buffer(start, array.len()) };
    }
    let mut axes = array.shape().iter().zip(array.strides()).rev();
    let datatype = axes.try_fold(T::datatype().clone(), |old, (&count, &stride)| {
        committed(Contents::Hvector { count, length: 1, stride: stride.wrapping_mul(size_of::<T>() as isize), old })
    });
    // SAFETY: the datatype names just the array's values, whose borrow the caller holds (rule 2 of `data`).
    let buffer = datatype.and_then(|datatype| unsafe { Buffer::new(start.cast_mut().cast(), 1, &datatype) });
    buffer.expect("the values would fit in memory")
}

impl<T: Data, S: ndarray::Data<Elem = T>, D: Dimension> Elements for ArrayBase<S, D> {
    type Item = T;
}

impl<T: Data, S: ndarray::DataMut<Elem = T>, D: Dimension> ElementsMut for ArrayBase<S, D> {}

impl<T: Data, S: ndarray::Data<Elem = T>, D: Dimension> Lend for ArrayBase<S, D> {
    unsafe fn lend(&self) -> Buffer {
        // SAFETY: the caller holds the array's borrow (rule 2 of `data`).
        unsafe { describe(self, self.as_ptr()) }
    }
}

impl<T: Data, S: ndarray::DataMut<Elem = T>, D: Dimension> LendMut for ArrayBase<S, D> {
    unsafe fn lend_mut(&mut self) -> (Buffer, Bools) {
        // A shared array gets values of its own here, and maybe other strides.
        let start = self.as_mut_ptr();
        // SAFETY: the caller holds the array's mutable borrow (rule 2 of `data`).
        Bools::beside::<T>(unsafe { describe(self, start) })
    }
}
