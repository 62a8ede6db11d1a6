//! Attributes: the program's own values, cached on communicators, datatypes and windows.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::arguments::Function;
use crate::dialect::Dialect;
use crate::failure::{Failure, Result};
use crate::handle::{Entry, Held, Object, RawHandle, object};
use crate::word::Word;

/// An attribute's key, and what copies and deletes its values.
pub(crate) struct Keyval {
    /// The kind of object that it is for.
    pub(crate) kind: u32,
    pub(crate) copy: Function,
    pub(crate) delete: Function,
    pub(crate) extra_state: isize,
    pub(crate) dialect: Dialect,
}

object!(Keyval, 9, KEYVAL_INVALID, Keyval, "attribute key");

/// An attribute's value. C sees one that Fortran set through a pointer, which must last as long as the attribute.
#[derive(Clone)]
pub(crate) enum Value {
    Pointer(isize),
    Int(Arc<i32>),
    Aint(Arc<isize>),
    /// A predefined attribute that changes.
    Live(&'static AtomicI32),
}

impl Value {
    pub(crate) fn new(value: isize, dialect: Dialect) -> Self {
        match dialect {
            Dialect::C => Self::Pointer(value),
            Dialect::Fortran1 => Self::Int(Arc::new(value as i32)),
            Dialect::Fortran => Self::Aint(Arc::new(value)),
        }
    }

    /// What a call in `dialect` gets.
    pub(crate) fn seen_from(&self, dialect: Dialect) -> isize {
        match (self, dialect) {
            (Self::Pointer(address), _) => *address,
            (Self::Int(value), Dialect::C) => Arc::as_ptr(value) as isize,
            (Self::Aint(value), Dialect::C) => Arc::as_ptr(value) as isize,
            (Self::Live(value), Dialect::C) => value.as_ptr() as isize,
            (Self::Live(value), _) => value.load(Relaxed) as isize,
            (Self::Int(value), _) => **value as isize,
            (Self::Aint(value), _) => **value,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Attribute {
    key: Held<Keyval>,
    value: Value,
}

// Fortran's callbacks take everything by address. Each variable here is as wide as an address; one that the callback
// takes for a default integer is its first four bytes.
impl Attribute {
    /// What a duplicate of `object` gets.
    fn copy(&self, object: RawHandle) -> Result<Option<Self>> {
        let Keyval { copy, extra_state, dialect, .. } = **self.key;
        let (key, old) = (self.key.raw().0, self.value.seen_from(dialect));
        let (mut new, mut flag, mut code) = (0, 0, 0);
        match (copy.address(), dialect) {
            (0, _) => {}
            // The standard ABI's `MPI_COMM_DUP_FN` and its like.
            (1, _) => (new, flag) = (old, 1),
            (_, Dialect::C) => {
                type Signature = unsafe extern "C" fn(Word, i32, isize, isize, &mut isize, &mut i32) -> i32;
                // SAFETY: the program gave this function to copy attributes (rule 3 of the crate).
                code = unsafe { copy.cast::<Signature>()(object.word(), key, extra_state, old, &mut new, &mut flag) };
            }
            _ => {
                type Signature = unsafe extern "C" fn(&i32, &i32, &isize, &isize, &mut isize, &mut i32, &mut i32);
                // SAFETY: the program gave this Fortran subroutine to copy attributes (rule 3 of the crate).
                unsafe {
                    copy.cast::<Signature>()(
                        &object.fortran(),
                        &key,
                        &extra_state,
                        &old,
                        &mut new,
                        &mut flag,
                        &mut code,
                    )
                };
            }
        }
        Failure::check(code)?;
        let value = if new == old { self.value.clone() } else { Value::new(new, dialect) };
        Ok((flag != 0).then(|| Self { key: self.key.clone(), value }))
    }

    fn delete(&self, object: RawHandle) -> Result<()> {
        let Keyval { delete, mut extra_state, dialect, .. } = **self.key;
        let (key, mut value) = (self.key.raw().0, self.value.seen_from(dialect));
        let mut code = 0;
        match (delete.address(), dialect) {
            (0, _) => {}
            (_, Dialect::C) => {
                type Signature = unsafe extern "C" fn(Word, i32, isize, isize) -> i32;
                // SAFETY: the program gave this function to delete attributes (rule 3 of the crate).
                code = unsafe { delete.cast::<Signature>()(object.word(), key, value, extra_state) };
            }
            _ => {
                type Signature = unsafe extern "C" fn(&i32, &i32, &mut isize, &mut isize, &mut i32);
                // SAFETY: the program gave this Fortran subroutine to delete attributes (rule 3 of the crate).
                unsafe { delete.cast::<Signature>()(&object.fortran(), &key, &mut value, &mut extra_state, &mut code) };
            }
        }
        Failure::check(code)
    }
}

/// An object's attributes by the address of their key, each with a number that gives the order in which they were set.
#[derive(Default)]
pub(crate) struct Attributes(BTreeMap<usize, (u64, Attribute)>);

fn address(key: &Entry<Keyval>) -> usize {
    ptr::from_ref(key).addr()
}

impl Attributes {
    fn add(&mut self, attribute: Attribute) {
        static CLOCK: AtomicU64 = AtomicU64::new(0);
        self.0.insert(address(&attribute.key), (CLOCK.fetch_add(1, Relaxed), attribute));
    }

    fn oldest_first(&self) -> Vec<Attribute> {
        let mut by_age: Vec<_> = self.0.values().collect();
        by_age.sort_unstable_by_key(|&(age, _)| age);
        by_age.into_iter().map(|(_, attribute)| attribute.clone()).collect()
    }
}

// Callbacks may use the object's attributes too, so they run with its notes unlocked.
impl<T: Object> Entry<T> {
    fn find_attribute(&self, key: &Entry<Keyval>) -> Option<Attribute> {
        self.notes().attributes.0.get(&address(key)).map(|(_, attribute)| attribute.clone())
    }

    pub(crate) fn attribute(&self, key: &Entry<Keyval>) -> Option<Value> {
        self.find_attribute(key).map(|attribute| attribute.value)
    }

    pub(crate) fn set_attribute(&self, key: &Entry<Keyval>, value: Value) -> Result<()> {
        let key = key.hold();
        self.delete_attribute(&key)?;
        self.notes().attributes.add(Attribute { key, value });
        Ok(())
    }

    /// Deletes the attribute, if there is one. It stays if its callback fails.
    pub(crate) fn delete_attribute(&self, key: &Entry<Keyval>) -> Result<()> {
        let Some(attribute) = self.find_attribute(key) else { return Ok(()) };
        attribute.delete(self.raw())?;
        self.notes().attributes.0.remove(&address(key));
        Ok(())
    }

    /// Deletes every attribute, the newest first.
    pub(crate) fn delete_attributes(&self) -> Result<()> {
        while !self.notes().attributes.0.is_empty() {
            let attributes = self.notes().attributes.oldest_first();
            attributes.into_iter().rev().try_for_each(|attribute| self.delete_attribute(&attribute.key))?;
        }
        Ok(())
    }

    /// The attributes that a duplicate gets.
    pub(crate) fn copy_attributes(&self) -> Result<Attributes> {
        let (attributes, mut copies) = (self.notes().attributes.oldest_first(), Attributes::default());
        for attribute in attributes {
            attribute.copy(self.raw())?.into_iter().for_each(|copy| copies.add(copy));
        }
        Ok(copies)
    }
}
