//! What can be sent.
//!
//! # Rules
//!
//! 1. A [`Data`] type's datatype names only bytes of the value, and any bytes there are a value, but for a `bool`'s.
//! 2. The core keeps no borrow. So whoever lends it values holds their borrow, a mutable one if they are written, until
//!    every operation on them is complete, and does not touch them meanwhile.
//! 3. Whoever lends values to be written gets their [`Bools`], and has those made valid once the operation is complete
//!    and before the values are used again.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock};

use ferrule_core::{Contents, Datatype, Predefined, Result};

use self::sealed::{Bools, Lend, LendMut};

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
/// Numbers, `bool`, and arrays and tuples of such types have it. Padding is never sent. Any byte but 0 arrives in a `bool`
/// as `true`. `char`, enums and references are not `Data`, since a message could hold bytes that are no value of theirs. A
/// struct that derives it must not rely on its fields' privacy for an invariant.
///
/// # Safety
///
/// Any bytes are a valid value, but for those of a `bool`, and the datatype covers initialised bytes only, within an extent of the type's size.
#[diagnostic::on_unimplemented(
    note = "received bytes might be no valid `{Self}`; send numbers, or derive `Data` for a struct of them"
)]
pub unsafe trait Data: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const HAS_BOOL: bool = false;

    #[doc(hidden)]
    fn datatype() -> &'static Datatype;
}

macro_rules! numbers {
    ($($number:ty: $named:ident),+) => {$(
        // SAFETY: any bytes are a number, and a `bool` says that it is one (rule 1).
        unsafe impl Data for $number {
            const HAS_BOOL: bool = matches!(Predefined::$named, Predefined::CBool);

            #[inline(always)]
            fn datatype() -> &'static Datatype {
                static DATATYPE: Datatype = Datatype::predefined(Predefined::$named);
                &DATATYPE
            }
        }
    )+};
}

numbers!(i8: Int8T, i16: Int16T, i32: Int32T, i64: Int64T, i128: Integer16, isize: Long, f32: Float, f64: Double);
numbers!(u8: Uint8T, u16: Uint16T, u32: Uint32T, u64: Uint64T, u128: Uint128T, usize: UnsignedLong, bool: CBool);
#[cfg(feature = "complex")]
numbers!(num_complex::Complex32: CFloatComplex, num_complex::Complex64: CDoubleComplex);
#[cfg(feature = "half")]
numbers!(half::f16: CFloat16, half::bf16: Bfloat16);

// SAFETY: an array is its elements, with nothing between them (rule 1).
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    const HAS_BOOL: bool = T::HAS_BOOL;

    fn datatype() -> &'static Datatype {
        cached::<Self>(|| {
            committed(Contents::Contiguous { count: N, old: T::datatype().clone() }).expect("it fits in memory")
        })
    }
}

/// Takes the first fields, and then one more at a time.
macro_rules! tuples {
    ([$($place:tt $field:ident)*]) => {};
    ([$($place:tt $field:ident)*] $next_place:tt $next:ident $($rest:tt)*) => {
        tuples!(@one $($place $field)* $next_place $next);
        tuples!([$($place $field)* $next_place $next] $($rest)*);
    };
    (@one $($place:tt $field:ident)+) => {
        // SAFETY: every field is `Data`, and the datatype lists exactly the fields (rule 1).
        unsafe impl<$($field: Data),+> Data for ($($field,)+) {
            const HAS_BOOL: bool = $($field::HAS_BOOL)||+;

            fn datatype() -> &'static Datatype {
                cached::<Self>(|| record::<Self>(&[$((std::mem::offset_of!(Self, $place), $field::datatype())),+]))
            }
        }
    };
}

tuples!([] 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H 8 I 9 J 10 K 11 L);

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
    use super::{Buffer, Data, Datatype};

    /// The `bool`s among values that are being written, if they have any. Dropping it makes them valid.
    #[derive(Debug, Default)]
    #[must_use = "it is kept until the operation is complete"]
    pub struct Bools(Option<Box<(Buffer, &'static Datatype)>>);

    impl Bools {
        /// A `buffer` of `T`s, with its `bool`s.
        #[inline(always)]
        pub(crate) fn beside<T: Data>(buffer: Buffer) -> (Buffer, Self) {
            let bools = Self(T::HAS_BOOL.then(|| Box::new((buffer.clone(), T::datatype()))));
            (buffer, bools)
        }

        #[inline(always)]
        pub(crate) fn make_valid(&self) {
            self.0.iter().for_each(|bools| bools.0.normalize_bools(bools.1));
        }

        pub(crate) fn is_empty(&self) -> bool {
            self.0.is_none()
        }
    }

    impl Drop for Bools {
        #[inline(always)]
        fn drop(&mut self) {
            self.make_valid();
        }
    }

    pub trait Lend {
        /// # Safety
        ///
        /// `self` stays borrowed until every operation on the buffer is complete, and none writes it.
        unsafe fn lend(&self) -> Buffer;
    }

    pub trait LendMut {
        /// # Safety
        ///
        /// `self` stays borrowed, and unused, until every operation on the buffer is complete and the `Bools` are gone.
        unsafe fn lend_mut(&mut self) -> (Buffer, Bools);
    }
}

/// Values that can be sent: a [`Contiguous`] collection, a [`View`](crate::View), an `ndarray` with any strides, a
/// [`DeviceView`](crate::DeviceView), or a reference to one of these.
pub trait Elements: Lend {
    /// The type of the values.
    type Item: Data;
}

/// Room for values: the same, if it can be changed. A `Vec` has as much room as it is long.
pub trait ElementsMut: Elements + LendMut {}

/// Values that lie side by side, so that a collective can divide or combine them: a slice, an array, a `Vec`, a slice
/// in a `Box` or an `Arc`, or a [`DeviceSlice`](crate::DeviceSlice).
pub trait Contiguous: Elements {}

macro_rules! rows {
    ($([$($parameters:tt)*] $row:ty),+) => {$(
        impl<T: Data, $($parameters)*> Elements for $row {
            type Item = T;
        }

        impl<T: Data, $($parameters)*> Contiguous for $row {}

        impl<T: Data, $($parameters)*> Lend for $row {
            #[inline(always)]
            unsafe fn lend(&self) -> Buffer {
                // SAFETY: the caller holds the row's borrow (rule 2).
                unsafe { buffer(self.as_ptr(), self.len()) }
            }
        }
    )+};
    (mut $([$($parameters:tt)*] $row:ty),+) => {$(
        rows!([$($parameters)*] $row);

        impl<T: Data, $($parameters)*> ElementsMut for $row {}

        impl<T: Data, $($parameters)*> LendMut for $row {
            #[inline(always)]
            unsafe fn lend_mut(&mut self) -> (Buffer, Bools) {
                let count = self.len();
                // SAFETY: the caller holds the row's mutable borrow (rule 2).
                Bools::beside::<T>(unsafe { buffer(self.as_mut_ptr(), count) })
            }
        }
    )+};
}

rows!(mut [] [T], [const N: usize] [T; N], [] Vec<T>, [] Box<[T]>);
rows!([] Arc<[T]>);

macro_rules! references {
    ($($reference:ty),+) => {$(
        impl<B: Elements + ?Sized> Elements for $reference {
            type Item = B::Item;
        }

        impl<B: Contiguous + ?Sized> Contiguous for $reference {}

        impl<B: Elements + ?Sized> Lend for $reference {
            #[inline(always)]
            unsafe fn lend(&self) -> Buffer {
                // SAFETY: the caller holds the reference's borrow, and with it that of the values (rule 2).
                unsafe { B::lend(self) }
            }
        }
    )+};
}

references!(&B, &mut B);

impl<B: ElementsMut + ?Sized> ElementsMut for &mut B {}

impl<B: ElementsMut + ?Sized> LendMut for &mut B {
    #[inline(always)]
    unsafe fn lend_mut(&mut self) -> (Buffer, Bools) {
        // SAFETY: the caller holds the reference's borrow, and with it that of the values (rule 2).
        unsafe { B::lend_mut(self) }
    }
}

pub(crate) fn zeroed<T: Data>() -> T {
    // SAFETY: zero bytes are a value (rule 1).
    unsafe { std::mem::zeroed() }
}
