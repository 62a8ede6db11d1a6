//! What can be sent.
//!
//! # Rules
//!
//! 1. A [`Data`] type's datatype names only bytes of the value, and any bytes there are a value.
//! 2. The core keeps no borrow. So whoever lends it values holds their borrow, a mutable one if they are written, until
//!    every operation on them is complete, and does not touch them meanwhile.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use ferrule_core::{Contents, Datatype, Predefined, Result};

/// A type whose values can be sent as they are. Derive it for a struct whose fields all have it:
///
/// ```
/// #[derive(Clone, Copy, ferrule_mpi::Data)]
/// struct Particle {
///     position: [f64; 3],
///     charge: i8,
/// }
/// ```
///
/// Padding is never sent. `bool`, `char`, enums and references are not `Data`, since a message could hold bytes that
/// are no value of theirs. A struct that derives it must not rely on its fields' privacy for an invariant.
///
/// # Safety
///
/// Any bytes are a valid value, and the datatype covers initialised bytes only, within an extent of the type's size.
#[diagnostic::on_unimplemented(
    note = "received bytes might be no valid `{Self}`; send numbers, or derive `Data` for a struct of them"
)]
pub unsafe trait Data: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    fn datatype() -> &'static Datatype;
}

macro_rules! numbers {
    ($($number:ty: $named:ident),+) => {$(
        // SAFETY: any bytes are a number (rule 1).
        unsafe impl Data for $number {
            #[inline(always)]
            fn datatype() -> &'static Datatype {
                static DATATYPE: Datatype = Datatype::predefined(Predefined::$named);
                &DATATYPE
            }
        }
    )+};
}

numbers!(i8: Int8T, i16: Int16T, i32: Int32T, i64: Int64T, i128: Integer16, isize: Long, f32: Float, f64: Double);
numbers!(u8: Uint8T, u16: Uint16T, u32: Uint32T, u64: Uint64T, usize: UnsignedLong);

// SAFETY: an array is its elements, with nothing between them (rule 1).
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    fn datatype() -> &'static Datatype {
        cached::<Self>(|| {
            committed(Contents::Contiguous { count: N, old: T::datatype().clone() }).expect("it fits in memory")
        })
    }
}

pub(crate) fn committed(contents: Contents) -> Result<Datatype> {
    Datatype::new(contents).inspect(Datatype::commit)
}

/// The datatype of a struct, from each field's offset and datatype.
pub fn record<T>(fields: &[(usize, &Datatype)]) -> Datatype {
    let (displacements, types) = fields.iter().map(|&(offset, datatype)| (offset as isize, datatype.clone())).unzip();
    let fields = Datatype::new(Contents::Struct { lengths: vec![1; fields.len()], displacements, types });
    fields
        .and_then(|old| committed(Contents::Resized { lb: 0, extent: size_of::<T>() as isize, old }))
        .expect("it fits in memory")
}

/// The datatype of `T`, which is built once.
pub fn cached<T: 'static>(build: fn() -> Datatype) -> &'static Datatype {
    static KNOWN: RwLock<BTreeMap<TypeId, &Datatype>> = RwLock::new(BTreeMap::new());
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&TypeId::of::<T>()).copied();
    known.unwrap_or_else(|| {
        let built = build();
        KNOWN
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(TypeId::of::<T>())
            .or_insert_with(|| Box::leak(Box::new(built)))
    })
}

/// Values that are lent to the core. Each lender says in a `SAFETY` comment why they outlast the operation.
pub(crate) type Buffer = ferrule_core::Buffer<'static>;

/// `count` values at `start`.
///
/// # Safety
///
/// They are borrowed, mutably if they are written, until every operation on the buffer is complete.
#[inline(always)]
pub(crate) unsafe fn buffer<T: Data>(start: *const T, count: usize) -> Buffer {
    // SAFETY: the caller holds the values' borrow (rule 2).
    unsafe { Buffer::new(start.cast_mut().cast(), count, T::datatype()) }.expect("the values are in memory")
}

pub(crate) mod sealed {
    use super::Buffer;

    pub trait Lend {
        /// # Safety
        ///
        /// `self` stays borrowed until every operation on the buffer is complete, and none writes it.
        unsafe fn lend(&self) -> Buffer;
    }

    pub trait LendMut {
        /// # Safety
        ///
        /// `self` stays borrowed, and unused, until every operation on the buffer is complete.
        unsafe fn lend_mut(&mut self) -> Buffer;
    }
}

/// Values that can be sent: a slice, an array, a `Vec`, or a [`View`](crate::View).
pub trait Elements: sealed::Lend {
    /// The type of the values.
    type Item: Data;
}

/// Room for values: a slice, an array, a `Vec` as long as it is, or a [`ViewMut`](crate::ViewMut).
pub trait ElementsMut: Elements + sealed::LendMut {}

macro_rules! rows {
    ($([$($parameters:tt)*] $row:ty),+) => {$(
        impl<T: Data, $($parameters)*> Elements for $row {
            type Item = T;
        }

        impl<T: Data, $($parameters)*> ElementsMut for $row {}

        impl<T: Data, $($parameters)*> sealed::Lend for $row {
            #[inline(always)]
            unsafe fn lend(&self) -> Buffer {
                // SAFETY: the caller holds the row's borrow (rule 2).
                unsafe { buffer(self.as_ptr(), self.len()) }
            }
        }

        impl<T: Data, $($parameters)*> sealed::LendMut for $row {
            #[inline(always)]
            unsafe fn lend_mut(&mut self) -> Buffer {
                let count = self.len();
                // SAFETY: the caller holds the row's mutable borrow (rule 2).
                unsafe { buffer(self.as_mut_ptr(), count) }
            }
        }
    )+};
}

rows!([] [T], [const N: usize] [T; N], [] Vec<T>);

pub(crate) fn zeroed<T: Data>() -> T {
    // SAFETY: any bytes are a value (rule 1).
    unsafe { std::mem::zeroed() }
}
