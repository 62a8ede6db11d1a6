//! Integers, alone and in arrays. The ordinary and the large-count forms differ only here.

use ferrule_core::{Class, Rank, ensure, error};

use super::{Array, Decode, Name};
use crate::abi::{Constant, mpi};
use crate::failure::{Failure, Result};

/// A raw number of elements, for which a negative value is `MPI_ERR_COUNT`.
#[derive(Clone, Copy)]
pub(crate) struct Count(pub(crate) i64);

/// The raw length of an array.
pub(crate) trait Length: Copy {
    /// The class of error that a negative one is.
    const CLASS: Class;

    fn get(self) -> i64;
}

impl Length for i32 {
    const CLASS: Class = Class::Arg;

    #[inline]
    fn get(self) -> i64 {
        self.into()
    }
}

impl Length for Count {
    const CLASS: Class = Class::Count;

    #[inline]
    fn get(self) -> i64 {
        self.0
    }
}

/// Something that any integer argument can stand for.
pub(crate) trait FromInteger: Sized {
    fn from_integer(value: i64, name: Name) -> Result<Self>;
}

impl<T: FromInteger> Decode<i32> for T {
    #[inline]
    unsafe fn decode(raw: i32, name: Name) -> Result<Self> {
        T::from_integer(raw.into(), name)
    }
}

impl<T: FromInteger> Decode<i64> for T {
    #[inline]
    unsafe fn decode(raw: i64, name: Name) -> Result<Self> {
        T::from_integer(raw, name)
    }
}

macro_rules! from_integer {
    ($($type:ty: |$value:ident| $conversion:expr,)+) => {$(
        impl FromInteger for $type {
            #[inline]
            fn from_integer($value: i64, _: Name) -> Result<Self> {
                Ok($conversion)
            }
        }
    )+};
}

from_integer! {
    i32: |value| value as i32,
    i64: |value| value,
    isize: |value| value as isize,
    bool: |value| value != 0,
}

impl FromInteger for usize {
    #[inline]
    fn from_integer(value: i64, name: Name) -> Result<Self> {
        Self::try_from(value).map_err(|_| negative(Class::Arg, name, value))
    }
}

impl Count {
    #[inline]
    pub(crate) fn checked(self, name: Name) -> Result<usize> {
        usize::try_from(self.0).map_err(|_| negative(Class::Count, name, self.0))
    }
}

impl Decode<Count> for usize {
    #[inline]
    unsafe fn decode(raw: Count, name: Name) -> Result<Self> {
        raw.checked(name)
    }
}

impl Decode<Count> for isize {
    unsafe fn decode(raw: Count, _: Name) -> Result<Self> {
        Ok(raw.0 as Self)
    }
}

#[cold]
pub(super) fn negative(class: Class, name: Name, value: i64) -> Failure {
    ferrule_core::Error::new(class, format_args!("{name} is {value}, and may not be negative")).into()
}

/// Something that is written to the program as an integer.
pub(crate) trait ToInteger {
    fn to_integer(self) -> i64;
}

macro_rules! to_integer {
    ($($type:ty: |$value:ident| $conversion:expr,)+) => {$(
        impl ToInteger for $type {
            #[inline]
            fn to_integer(self) -> i64 {
                let $value = self;
                $conversion
            }
        }
    )+};
}

to_integer! {
    i32: |value| value.into(),
    i64: |value| value,
    u32: |value| value.into(),
    isize: |value| value as i64,
    usize: |value| value as i64,
    u64: |value| value as i64,
    bool: |value| value.into(),
    Constant: |value| value.get().into(),
    Rank: |value| value.0.into(),
}

/// None is `MPI_UNDEFINED`.
impl<T: ToInteger> ToInteger for Option<T> {
    #[inline]
    fn to_integer(self) -> i64 {
        self.map_or(mpi::UNDEFINED.to_integer(), T::to_integer)
    }
}

/// One of the program's integer variables.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    Narrow(*mut i32),
    Wide(*mut i64),
}

/// `i32` or `i64`.
pub(crate) trait Integer: Sized {
    fn variable(address: *mut Self) -> Output;
}

impl Integer for i32 {
    #[inline]
    fn variable(address: *mut Self) -> Output {
        Output::Narrow(address)
    }
}

impl Integer for i64 {
    #[inline]
    fn variable(address: *mut Self) -> Output {
        Output::Wide(address)
    }
}

impl Output {
    #[inline]
    pub(crate) fn get(self) -> i64 {
        // SAFETY: it was decoded from an argument (rule 1 of the crate).
        unsafe {
            match self {
                Self::Narrow(address) => address.read().into(),
                Self::Wide(address) => address.read(),
            }
        }
    }

    /// Writes `value`, or `MPI_UNDEFINED` if the variable is too narrow for it.
    #[inline]
    pub(crate) fn set(self, value: impl ToInteger) {
        let value = value.to_integer();
        // SAFETY: it was decoded from an argument (rule 1 of the crate).
        unsafe {
            match self {
                Self::Narrow(address) => address.write(value.try_into().unwrap_or(mpi::UNDEFINED.get())),
                Self::Wide(address) => address.write(value),
            }
        }
    }

    /// Writes `value`, and fails if the variable is too narrow for it.
    pub(crate) fn set_exactly(self, value: impl ToInteger) -> Result<()> {
        let value = value.to_integer();
        self.set(value);
        ensure!(self.get() == value, ValueTooLarge, "{value} does not fit in an int; use the call's _c form");
        Ok(())
    }

    fn element(self, index: usize) -> Self {
        match self {
            Self::Narrow(address) => Self::Narrow(address.wrapping_add(index)),
            Self::Wide(address) => Self::Wide(address.wrapping_add(index)),
        }
    }
}

impl<I: Integer> Decode<*mut I> for Output {
    #[inline]
    unsafe fn decode(raw: *mut I, name: Name) -> Result<Self> {
        Ok(I::variable(name.non_null(raw)?))
    }
}

impl<I: Integer> Decode<*mut I> for Option<Output> {
    unsafe fn decode(raw: *mut I, _: Name) -> Result<Self> {
        Ok((!raw.is_null()).then(|| I::variable(raw)))
    }
}

/// A variable that receives an address.
impl Decode<*mut *mut u8> for Output {
    unsafe fn decode(raw: *mut *mut u8, name: Name) -> Result<Self> {
        Ok(Self::Wide(name.non_null(raw)?.cast()))
    }
}

/// An array of integers whose length only the procedure knows.
#[derive(Clone, Copy)]
pub(crate) struct Integers {
    first: Output,
    address: usize,
    name: Name,
}

impl Integers {
    pub(super) fn new<I: Integer>(raw: *mut I, name: Name) -> Self {
        Self { first: I::variable(raw), address: raw.addr(), name }
    }

    /// The array, which has `length` elements by the standard's rules.
    pub(crate) fn with_length(self, length: usize) -> Result<Outputs> {
        ensure!(length == 0 || self.address != 0, Arg, "{} is a null pointer", self.name);
        Ok(Outputs { first: self.first, length, name: self.name })
    }

    pub(crate) fn read<T: FromInteger>(self, length: usize) -> Result<Vec<T>> {
        self.with_length(length)?.read()
    }

    /// Like `read`, but a negative element is `MPI_ERR_COUNT`.
    pub(crate) fn read_counts(self, length: usize) -> Result<Vec<usize>> {
        self.with_length(length)?.convert(|value| Count(value).checked(self.name))
    }
}

impl<I: Integer> Decode<*mut I> for Integers {
    #[inline]
    unsafe fn decode(raw: *mut I, name: Name) -> Result<Self> {
        Ok(Self::new(raw, name))
    }
}

/// An array of the program's integer variables.
#[derive(Clone, Copy)]
pub(crate) struct Outputs {
    first: Output,
    length: usize,
    name: Name,
}

impl Outputs {
    pub(crate) fn len(self) -> usize {
        self.length
    }

    /// The element at an `index`, which is less than the length.
    #[inline]
    pub(super) fn get(self, index: usize) -> i64 {
        assert!(index < self.length);
        self.first.element(index).get()
    }

    pub(super) fn name(self) -> Name {
        self.name
    }

    /// Collecting results would not know their number, and would allocate again and again.
    #[inline]
    fn convert<T>(self, convert: impl Fn(i64) -> Result<T>) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(self.length);
        for index in 0..self.length {
            values.push(convert(self.get(index))?);
        }
        Ok(values)
    }

    pub(crate) fn read<T: FromInteger>(self) -> Result<Vec<T>> {
        self.convert(|value| T::from_integer(value, self.name))
    }

    /// Writes as many of `values` as there is room for.
    pub(crate) fn fill(self, values: impl IntoIterator<Item: ToInteger>) {
        (0..self.length).zip(values).for_each(|(index, value)| self.first.element(index).set(value));
    }

    /// Writes all of `values`, and fails if there is no room.
    pub(crate) fn set(self, values: impl IntoIterator<Item: ToInteger, IntoIter: ExactSizeIterator>) -> Result<()> {
        let (values, Self { name, length, .. }) = (values.into_iter(), self);
        if values.len() > length {
            return Err(error!(Arg, "{name} has room for {length} values, but there are {}", values.len()).into());
        }
        self.fill(values);
        Ok(())
    }
}

impl<I: Integer, N: Length> Decode<Array<I, N>> for Outputs {
    unsafe fn decode(raw: Array<I, N>, name: Name) -> Result<Self> {
        let (first, length) = raw.checked(name)?;
        Ok(Self { first: I::variable(first), length, name })
    }
}

impl<I: Integer, N: Length, T: FromInteger> Decode<Array<I, N>> for Vec<T> {
    unsafe fn decode(raw: Array<I, N>, name: Name) -> Result<Self> {
        // SAFETY: the array is the program's argument (rule 1 of the crate).
        unsafe { Outputs::decode(raw, name) }?.read()
    }
}

impl Decode<Array<[i32; 3], i32>> for &[[i32; 3]] {
    unsafe fn decode(raw: Array<[i32; 3], i32>, name: Name) -> Result<Self> {
        let (first, length) = raw.checked(name)?;
        // SAFETY: the program's array has this length (rule 1 of the crate).
        Ok(unsafe { std::slice::from_raw_parts(first, length) })
    }
}
