//! Handles, and the slabs that they index.
//!
//! A handle of one of the program's objects has MPICH's layout in every ABI:
//!
//! ```text
//! 31 30 | 29 .. 26 | 25 .. 21   | 20 .. 0
//!  1  1 |   kind   | generation |  index
//! ```
//!
//! Slots are reused oldest first, and only once many are free, so a stale handle is nearly always caught. Reading a
//! slab takes no lock and writes nothing.

use std::collections::VecDeque;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrule_core::{Class, Error, error};

use crate::abi::{Abi, Constant};
use crate::attribute::Attributes;
use crate::failure::Result;
use crate::handler::Errhandler;

const INDEX_BITS: u32 = 21;
const INDEX_MASK: u32 = (1 << INDEX_BITS) - 1;
const PAYLOAD_MASK: u32 = (1 << 26) - 1;
const PAGE: usize = 1 << 10;
/// How many slots must be free before one is reused.
const QUARANTINE: usize = 256;

/// The number of a handle. [`crate::word`] says how programs have it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct RawHandle(pub(crate) i32);

impl RawHandle {
    /// The handle of `kind` with 26 bits of `payload`.
    #[inline]
    pub(crate) const fn new(kind: u32, payload: u32) -> Self {
        Self((0b11 << 30 | kind << 26 | payload).cast_signed())
    }

    /// The payload, if this is a handle of `kind` that is not predefined.
    #[inline]
    pub(crate) fn payload(self, kind: u32) -> Option<u32> {
        let payload = (self.0 ^ Self::new(kind, 0).0).cast_unsigned();
        (payload <= PAYLOAD_MASK).then_some(payload)
    }

    #[inline]
    pub(crate) fn is(self, constant: Constant) -> bool {
        self.0 == constant.get()
    }

    /// The handle in a variable of the program, or an invalid one if `variable` is null.
    ///
    /// # Safety
    /// `variable` is null or readable.
    #[inline]
    pub(crate) unsafe fn at(variable: *mut Self) -> Self {
        // SAFETY: the variable is the program's argument (rule 1 of the crate).
        if variable.is_null() { Self(-1) } else { unsafe { Self::read(variable) } }
    }
}

impl From<Constant> for RawHandle {
    #[inline]
    fn from(constant: Constant) -> Self {
        Self(constant.get())
    }
}

/// A type of handle.
pub(crate) trait Kind: Sized + 'static {
    /// MPICH's number for the kind, or for the tool interface any that is otherwise unused.
    const KIND: u32;
    const NULL: Constant;
    /// The class of error that a bad handle is.
    const CLASS: Class;
    /// What messages call it.
    const NOUN: &'static str;
    /// Whether it is a pointer in MPICH's ABI too.
    const IS_POINTER: bool = false;

    /// How many bytes a variable of this type has.
    #[inline]
    fn width() -> usize {
        if Self::IS_POINTER || !Abi::Mpich.is_ours() { size_of::<usize>() } else { size_of::<i32>() }
    }
}

/// Something that lives in a slab.
pub(crate) trait Object: Kind {
    fn slab() -> &'static Slab<Self>;

    /// The predefined object that `handle` names. Each is made when it is first used.
    fn predefined(_handle: RawHandle) -> Option<Self> {
        None
    }
}

/// Declares the [`Kind`] of a type and gives it a slab. Any further items go into its [`Object`] implementation.
macro_rules! object {
    ($type:ty, $kind:literal, $null:ident, $class:ident, $noun:literal $(, pointer: $pointer:literal)? $(; $item:item)?) => {
        impl $crate::handle::Kind for $type {
            const KIND: u32 = $kind;
            const NULL: $crate::abi::Constant = $crate::abi::mpi::$null;
            const CLASS: ferrule_core::Class = ferrule_core::Class::$class;
            const NOUN: &'static str = $noun;
            $(const IS_POINTER: bool = $pointer;)?
        }

        impl $crate::handle::Object for $type {
            #[inline]
            fn slab() -> &'static $crate::handle::Slab<Self> {
                static SLAB: $crate::handle::Slab<$type> = $crate::handle::Slab::new();
                &SLAB
            }

            $($item)?
        }
    };
}
pub(crate) use object;

/// What the bindings keep beside an object.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) name: Option<Vec<u8>>,
    pub(crate) attributes: Attributes,
    pub(crate) handler: Option<Held<Errhandler>>,
}

/// An object in a slab. Its handle is valid until the program has freed it and nothing holds it.
pub(crate) struct Entry<T: Object> {
    raw: RawHandle,
    value: T,
    /// How many times the program may free it. Each of them is one count of the `Arc`.
    owned: AtomicUsize,
    notes: Mutex<Notes>,
}

/// An object, for the length of a call. MPI forbids freeing it meanwhile.
pub(crate) type Handle<T> = &'static Entry<T>;

/// An object that stays, handle and all, even if the program frees it.
pub(crate) type Held<T> = Arc<Entry<T>>;

impl<T: Object> Entry<T> {
    #[inline]
    pub(crate) fn raw(&self) -> RawHandle {
        self.raw
    }

    /// Its name, attributes and handler. No callback may run while this is held.
    pub(crate) fn notes(&self) -> MutexGuard<'_, Notes> {
        lock(&self.notes)
    }

    pub(crate) fn is_predefined(&self) -> bool {
        self.raw.payload(T::KIND).is_none()
    }

    pub(crate) fn hold(&self) -> Held<T> {
        // SAFETY: every entry lives in an `Arc`, which `self` shows to be alive.
        unsafe {
            Arc::increment_strong_count(self);
            Arc::from_raw(self)
        }
    }

    /// Gives the program one more reference to free.
    pub(crate) fn share(&self) -> RawHandle {
        self.owned.fetch_add(1, Relaxed);
        std::mem::forget(self.hold());
        self.raw
    }

    /// Takes back one of the program's references. The object goes with the last holder.
    pub(crate) fn release(&self) -> Result<Held<T>> {
        if self.owned.fetch_update(Relaxed, Relaxed, |owned| owned.checked_sub(1)).is_err() {
            return Err(Error::new(T::CLASS, format_args!("the {} has been freed already", T::NOUN)).into());
        }
        // SAFETY: the count of the `Arc` that stood for that reference is now ours.
        Ok(unsafe { Arc::from_raw(self) })
    }
}

impl<T: Object> Deref for Entry<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Object> Drop for Entry<T> {
    fn drop(&mut self) {
        T::slab().vacate(self.raw);
    }
}

type Slot<T> = AtomicPtr<Entry<T>>;

/// All objects of one kind. It is all zeros at first, so it costs nothing to load.
// The predefined slots come first, so that finding one takes no addition.
#[repr(C)]
pub(crate) struct Slab<T: Object> {
    predefined: [Slot<T>; PAGE],
    pages: [AtomicPtr<[Slot<T>; PAGE]>; (1 << INDEX_BITS) / PAGE],
    vacancies: Mutex<Option<Vacancies>>,
}

#[derive(Default)]
struct Vacancies {
    /// The payload that each free slot last had, oldest first.
    freed: VecDeque<u32>,
    /// How many slots have ever been used.
    used: u32,
}

impl<T: Object> Slab<T> {
    pub(crate) const fn new() -> Self {
        Self {
            predefined: [const { AtomicPtr::new(ptr::null_mut()) }; PAGE],
            pages: [const { AtomicPtr::new(ptr::null_mut()) }; (1 << INDEX_BITS) / PAGE],
            vacancies: Mutex::new(None),
        }
    }

    /// The only slot that `handle` can be in.
    #[inline(always)]
    fn slot(&self, handle: RawHandle) -> Option<&Slot<T>> {
        let bits = handle.0.cast_unsigned();
        if bits >> 30 != 0b11 {
            // This is the lowest ten bits plus three times the highest ten. In every ABI, no two predefined handles of
            // one kind have the same sum.
            return Some(&self.predefined[(bits.wrapping_mul(1 << 22 | 3) >> 22) as usize]);
        }
        let index = (bits & INDEX_MASK) as usize;
        // SAFETY: a page is never freed.
        unsafe { self.pages[index / PAGE].load(Acquire).as_ref() }.map(|page| &page[index % PAGE])
    }

    /// The object, if it is in the slab now.
    #[inline(always)]
    pub(crate) fn get(&self, handle: RawHandle) -> Option<Handle<T>> {
        // SAFETY: an entry leaves its slot before its memory goes, and a correct program frees no object that another
        // thread is passing to a call (rule 4 of the crate).
        unsafe { self.slot(handle)?.load(Acquire).as_ref() }.filter(|entry| entry.raw == handle)
    }

    /// The object, which is made now if it is predefined and has not been used yet.
    pub(crate) fn get_or_make(&self, handle: RawHandle) -> Option<Handle<T>> {
        self.get(handle).or_else(|| {
            let value = T::predefined(handle)?;
            let _one_at_a_time = lock(&self.vacancies);
            Some(self.get(handle).unwrap_or_else(|| self.place(handle, value)))
        })
    }

    /// Puts `value` in the empty slot of `handle`, with one reference for the program.
    pub(crate) fn place(&self, handle: RawHandle, value: T) -> Handle<T> {
        let entry = Entry { raw: handle, value, owned: AtomicUsize::new(1), notes: Mutex::default() };
        let entry = Arc::into_raw(Arc::new(entry));
        self.slot(handle).expect("the page exists").store(entry.cast_mut(), Release);
        // SAFETY: the program's reference keeps it alive (rule 4 of the crate).
        unsafe { &*entry }
    }

    /// Gives `value` a handle.
    pub(crate) fn insert(&self, value: T) -> Result<Handle<T>> {
        let mut guard = lock(&self.vacancies);
        let Vacancies { freed, used } = guard.get_or_insert_default();
        let payload = if freed.len() > QUARANTINE || *used > INDEX_MASK {
            let full = || error!(NoMem, "there are {used} {} handles already; free some", T::NOUN);
            (freed.pop_front().ok_or_else(full)? + (1 << INDEX_BITS)) & PAYLOAD_MASK
        } else {
            if (*used as usize).is_multiple_of(PAGE) {
                let page = Box::new([const { AtomicPtr::new(ptr::null_mut()) }; PAGE]);
                self.pages[*used as usize / PAGE].store(Box::into_raw(page), Release);
            }
            std::mem::replace(used, *used + 1)
        };
        drop(guard);
        Ok(self.place(RawHandle::new(T::KIND, payload), value))
    }

    /// Gives the object of a `handle`, if there still is one, another `value`. Its notes stay.
    ///
    /// # Safety
    /// Nothing refers to its present value.
    pub(crate) unsafe fn refill(&self, handle: RawHandle, value: T) {
        let nobody_surveys = lock(&self.vacancies);
        let slot = self.slot(handle).filter(|_| self.get(handle).is_some());
        // SAFETY: the entry is alive while it is in its slot, and the caller vouches for the rest.
        let old = slot.map(|slot| unsafe { ptr::replace(&raw mut (*slot.load(Acquire)).value, value) });
        drop((nobody_surveys, old));
    }

    fn vacate(&self, handle: RawHandle) {
        let mut vacancies = lock(&self.vacancies);
        self.slot(handle).expect("the page exists").store(ptr::null_mut(), Release);
        vacancies.get_or_insert_default().freed.extend(handle.payload(T::KIND));
    }

    /// Gives `look` all the entries. It visits every slot, so it is for errors and reports only.
    fn survey<R>(&self, look: impl FnOnce(&mut dyn Iterator<Item = &Entry<T>>) -> R) -> R {
        let _nothing_leaves = lock(&self.vacancies);
        // SAFETY: a page is never freed.
        let pages = self.pages.iter().map_while(|page| unsafe { page.load(Acquire).as_ref() });
        // SAFETY: an entry's memory goes only after `vacate`, which waits for the lock.
        look(
            &mut self
                .predefined
                .iter()
                .chain(pages.flatten())
                .filter_map(|slot| unsafe { slot.load(Acquire).as_ref() }),
        )
    }

    /// The handle of an object that `matches`.
    pub(crate) fn find(&self, matches: impl Fn(&T) -> bool) -> Option<RawHandle> {
        self.survey(|mut entries| (&mut entries).find(|entry| matches(entry)).map(Entry::raw))
    }

    /// How many of the program's own objects `match`.
    pub(crate) fn count(&self, matches: impl Fn(&T) -> bool) -> usize {
        self.survey(|entries| entries.filter(|entry| !entry.is_predefined() && matches(entry)).count())
    }
}

/// Locks `mutex`. A panic ends the process, so no lock is ever found poisoned.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
