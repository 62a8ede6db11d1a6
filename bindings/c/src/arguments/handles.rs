//! Handles, alone and in arrays.

use std::marker::PhantomData;

use ferrule_core::{Error, ensure};

use super::{Array, Decode, Length, Name};
use crate::failure::{Failure, Result};
use crate::handle::{Handle, Held, Kind, Object, RawHandle};
use crate::life;
use crate::word::Word;

/// The object that `handle` names.
#[inline]
pub(crate) fn resolve<T: Object>(handle: RawHandle, name: Name) -> Result<Handle<T>> {
    #[cold]
    fn first_use<T: Object>(handle: RawHandle, name: Name) -> Result<Handle<T>> {
        T::slab().get_or_make(handle).ok_or_else(|| invalid::<T>(handle, name))
    }
    T::slab().get(handle).map_or_else(|| first_use(handle, name), Ok)
}

/// Says what is wrong with a handle that names nothing.
#[cold]
pub(crate) fn invalid<T: Kind>(handle: RawHandle, name: Name) -> Failure {
    if let Some(failure) = life::explain_absence(handle) {
        return failure;
    }
    let (noun, bits) = (T::NOUN, handle.0);
    let message = match handle.payload(T::KIND) {
        _ if handle.is(T::NULL) => format!("{name} is the null {noun}"),
        Some(_) => format!("{name} ({bits:#x}) has been freed, or never was a valid {noun}"),
        None => format!("{name} ({bits:#x}) is no {noun}"),
    };
    Error::new(T::CLASS, message).into()
}

impl<T: Object> Decode<RawHandle> for Handle<T> {
    #[inline]
    unsafe fn decode(raw: RawHandle, name: Name) -> Result<Self> {
        resolve(raw, name)
    }
}

impl<T: Object> Decode<RawHandle> for &T {
    #[inline]
    unsafe fn decode(raw: RawHandle, name: Name) -> Result<Self> {
        Ok(resolve::<T>(raw, name)?)
    }
}

impl<T: Object> Decode<RawHandle> for Option<&T> {
    unsafe fn decode(raw: RawHandle, name: Name) -> Result<Self> {
        if raw.is(T::NULL) { Ok(None) } else { Ok(Some(resolve::<T>(raw, name)?)) }
    }
}

impl Decode<Self> for RawHandle {
    #[inline]
    unsafe fn decode(raw: Self, _: Name) -> Result<Self> {
        Ok(raw)
    }
}

/// One of the program's variables for a handle.
pub(crate) struct Variable<T> {
    address: *mut RawHandle,
    pub(super) name: Name,
    kind: PhantomData<T>,
}

impl<T> Clone for Variable<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Variable<T> {}

impl<T: Kind> Variable<T> {
    /// The variable, unless its address is null. It has no name, so it is for what cannot fail.
    ///
    /// # Safety
    /// As for [`Decode::decode`].
    #[inline(always)]
    pub(crate) unsafe fn at(address: *mut RawHandle) -> Option<Self> {
        (!address.is_null()).then_some(Self { address, name: "".into(), kind: PhantomData })
    }

    #[inline]
    pub(crate) fn raw(self) -> RawHandle {
        // SAFETY: it was decoded from an argument (rule 1 of the crate).
        unsafe { RawHandle::read(self.address) }
    }

    #[inline]
    pub(crate) fn set_raw(self, handle: impl Into<RawHandle>) {
        let handle = handle.into();
        // SAFETY: it was decoded from an argument, which is as wide as its kind says (rule 1 of the crate).
        unsafe {
            if T::width() == size_of::<RawHandle>() {
                self.address.write(handle);
            } else {
                self.address.cast::<Word>().write(handle.word());
            }
        }
    }

    #[inline]
    pub(crate) fn set_null(self) {
        self.set_raw(T::NULL);
    }
}

impl<T: Object> Variable<T> {
    /// The object that the variable names now.
    pub(crate) fn get(self) -> Result<Handle<T>> {
        resolve(self.raw(), self.name)
    }

    /// Gives `value` a handle, and the program that.
    pub(crate) fn create(self, value: T) -> Result<Handle<T>> {
        let handle = T::slab().insert(value)?;
        self.set_raw(handle.raw());
        Ok(handle)
    }

    /// Like `create`, for when nothing more is to be done.
    pub(crate) fn set(self, value: T) -> Result<()> {
        self.create(value).map(drop)
    }

    /// Deletes the object's attributes, takes back the program's reference to it, and leaves the null handle.
    pub(crate) fn free(self) -> Result<Held<T>> {
        let object = self.get()?;
        if object.is_predefined() {
            let message = format!("{} is a predefined {}, which cannot be freed", self.name, T::NOUN);
            return Err(Error::new(T::CLASS, message).into());
        }
        object.delete_attributes()?;
        let object = object.release()?;
        self.set_null();
        Ok(object)
    }
}

impl<T: Kind> Decode<*mut RawHandle> for Variable<T> {
    #[inline]
    unsafe fn decode(raw: *mut RawHandle, name: Name) -> Result<Self> {
        Ok(Self { address: name.non_null(raw)?, name, kind: PhantomData })
    }
}

impl<T: Kind> Decode<*mut RawHandle> for Option<Variable<T>> {
    unsafe fn decode(raw: *mut RawHandle, name: Name) -> Result<Self> {
        Ok((!raw.is_null()).then_some(Variable { address: raw, name, kind: PhantomData }))
    }
}

/// An array of the program's variables for handles.
pub(crate) struct Variables<T> {
    first: Variable<T>,
    length: usize,
}

impl<T: Kind> Variables<T> {
    /// The array at `address`, which has `length` elements by the standard's rules.
    pub(super) fn new(address: *mut RawHandle, length: usize, name: Name) -> Result<Self> {
        ensure!(length == 0 || !address.is_null(), Arg, "{name} is a null pointer");
        Ok(Self { first: Variable { address, name, kind: PhantomData }, length })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.length
    }

    #[inline]
    pub(crate) fn at(&self, index: usize) -> Variable<T> {
        assert!(index < self.length);
        Variable { address: self.first.address.wrapping_byte_add(index * T::width()), ..self.first }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Variable<T>> + Clone {
        (0..self.length).map(|index| self.at(index))
    }
}

impl<T: Object + Clone> Variables<T> {
    pub(crate) fn read(&self) -> Result<Vec<T>> {
        self.iter().map(|variable| Ok(T::clone(variable.get()?))).collect()
    }
}

impl<T: Kind, N: Length> Decode<Array<RawHandle, N>> for Variables<T> {
    #[inline]
    unsafe fn decode(raw: Array<RawHandle, N>, name: Name) -> Result<Self> {
        let (address, length) = raw.checked(name)?;
        Ok(Self { first: Variable { address, name, kind: PhantomData }, length })
    }
}
