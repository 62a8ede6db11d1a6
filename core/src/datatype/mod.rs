//! Datatypes.
//!
//! A [`Datatype`] is made from its [`Contents`], which it keeps for decoding, and is compiled into two things: a
//! `shape` with its size and bounds, and a `layout` that says where its bytes lie. Packing is a `walk` over the layout
//! that drives the kernels in `copy`.

mod compile;
mod contents;
mod copy;
pub(crate) mod float;
mod layout;
pub(crate) mod predefined;
mod shape;
mod signature;
mod strides;
mod walk;
mod wire;

use std::fmt;
use std::num::NonZeroU8;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

pub use contents::{Contents, Distributed, Distribution, Order};
use copy::Copier;
use layout::Layout;
pub use predefined::{Predefined, TypeClass};
pub(crate) use shape::Elements;
use shape::Shape;
pub(crate) use strides::Strided;

use crate::error::{Error, Result};
use crate::{ensure, error};

/// A description of data in memory. Clones are the same type; those of a predefined type count no references.
#[derive(Clone)]
pub struct Datatype(Repr);

// It has no padding, so that it moves as two words.
#[derive(Clone)]
#[repr(usize)]
enum Repr {
    Predefined(Predefined),
    Derived(Arc<Derived>),
}

struct Derived {
    shape: Shape,
    committed: AtomicBool,
    large_count: bool,
    depth: usize,
    layout: Layout,
    contents: Contents,
}

static PREDEFINED: LazyLock<Vec<(Layout, Contents)>> = LazyLock::new(|| {
    Predefined::ALL.iter().map(|&named| (compile::predefined(named), Contents::Named(named))).collect()
});

impl Datatype {
    /// `MPI_BYTE`
    pub const BYTE: Self = Self::predefined(Predefined::Byte);

    /// How many constructors may be nested. It bounds the stack that packing and freeing a type use.
    pub const MAX_DEPTH: usize = 1024;

    /// A predefined type.
    #[inline]
    pub const fn predefined(named: Predefined) -> Self {
        Self(Repr::Predefined(named))
    }

    /// Constructs a type.
    pub fn new(contents: Contents) -> Result<Self> {
        Self::construct(contents, false)
    }

    /// Constructs a type as the large-count (`_c`) form of its constructor does, which decoding must tell apart.
    pub fn new_large_count(contents: Contents) -> Result<Self> {
        Self::construct(contents, true)
    }

    fn construct(contents: Contents, large_count: bool) -> Result<Self> {
        let committed = match &contents {
            Contents::Named(named) => return Ok(Self::predefined(*named)),
            Contents::ValueIndex { value, index } => match Predefined::pair(*value, *index) {
                Some(named) => return Ok(Self::predefined(named)),
                None => true,
            },
            Contents::F90Real { .. } | Contents::F90Complex { .. } | Contents::F90Integer { .. } => true,
            Contents::Dup { old } => old.is_committed(),
            _ => false,
        };
        let depth = 1 + contents.types().iter().filter_map(Self::derived).map(|old| old.depth).max().unwrap_or(0);
        ensure!(depth <= Self::MAX_DEPTH, Type, "datatypes nest at most {} constructors deep", Self::MAX_DEPTH);
        let compile::Map { shape, layout } = compile::compile(&contents)?;
        let committed = AtomicBool::new(committed);
        Ok(Self(Repr::Derived(Arc::new(Derived { shape, committed, large_count, depth, layout, contents }))))
    }

    /// Allows the type in communication.
    pub fn commit(&self) {
        if let Some(derived) = self.derived() {
            derived.committed.store(true, Ordering::Relaxed);
        }
    }

    /// Whether the type may be used in communication.
    #[inline]
    pub fn is_committed(&self) -> bool {
        self.derived().is_none_or(|derived| derived.committed.load(Ordering::Relaxed))
    }

    /// The constructor and the arguments that made it.
    pub fn contents(&self) -> &Contents {
        match &self.0 {
            Repr::Predefined(named) => &PREDEFINED[*named as usize].1,
            Repr::Derived(derived) => &derived.contents,
        }
    }

    /// Whether [`Datatype::new_large_count`] made it.
    pub fn is_large_count(&self) -> bool {
        self.derived().is_some_and(|derived| derived.large_count)
    }

    /// Which predefined type it is, if any.
    #[inline]
    pub fn named(&self) -> Option<Predefined> {
        match self.0 {
            Repr::Predefined(named) => Some(named),
            Repr::Derived(_) => None,
        }
    }

    /// The one predefined type that all its data has. A pair counts as one type.
    pub fn basic(&self) -> Option<Predefined> {
        match self.shape().elements {
            Elements::All(named) => Some(named),
            _ => None,
        }
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape().tally.bytes
    }

    /// The lower bound.
    #[inline]
    pub fn lb(&self) -> isize {
        self.shape().lb.at
    }

    /// The distance from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.shape().extent()
    }

    /// The offset of the lowest byte of data.
    #[inline]
    pub fn true_lb(&self) -> isize {
        self.shape().true_lb
    }

    /// The distance from the lowest byte of data to just past the highest.
    #[inline]
    pub fn true_extent(&self) -> isize {
        self.shape().true_ub - self.shape().true_lb
    }

    /// The packed bytes of `count` elements, if the type may be used for communication and they fit an `isize`.
    #[inline]
    pub(crate) fn len_of(&self, count: usize) -> Result<usize> {
        let len = count.checked_mul(self.size()).filter(|&len| len <= isize::MAX as usize && self.is_committed());
        len.ok_or_else(|| self.refusal(count))
    }

    #[cold]
    fn refusal(&self, count: usize) -> Error {
        if self.is_committed() {
            error!(Count, "{count} elements of {self} do not fit 63 bits")
        } else {
            error!(Type, "the datatype is not committed; call MPI_Type_commit first")
        }
    }

    /// The offsets that the data of `count` elements spans, unless they overflow.
    #[inline]
    pub fn footprint(&self, count: usize) -> Option<Range<isize>> {
        if count == 1 {
            return Some(self.shape().true_lb..self.shape().true_ub);
        }
        self.shape().repeat(0, count, self.extent()).map(|all| all.true_lb..all.true_ub)
    }

    /// Whether the data of `count` elements is one run, in order, from the true lower bound.
    #[inline]
    pub fn is_contiguous(&self, count: usize) -> bool {
        let shape = self.shape();
        shape.dense || count <= usize::from(shape.one_run)
    }

    /// Whether one element may have data in several of the program's objects, as it does when it is made of addresses.
    pub(crate) fn may_span_objects(&self) -> bool {
        !self.shape().one_run
            && match self.contents() {
                Contents::Struct { .. } | Contents::Hindexed { .. } | Contents::HindexedBlock { .. } => true,
                other => other.types().iter().any(Self::may_span_objects),
            }
    }

    /// The bytes of `count` elements, if the type is committed, is below 2 GiB, and any number of its elements are one
    /// run from their base.
    #[inline(always)]
    pub fn plain_len(&self, count: u32) -> Option<usize> {
        static SIZES: [Option<NonZeroU8>; Predefined::ALL.len()] = {
            let (mut sizes, mut index) = ([None; Predefined::ALL.len()], 0);
            while index < sizes.len() {
                let shape = &shape::PREDEFINED[index];
                sizes[index] = if shape.dense { NonZeroU8::new(shape.tally.bytes as u8) } else { None };
                index += 1;
            }
            sizes
        };
        let size = match &self.0 {
            Repr::Predefined(named) => SIZES[*named as usize]?.get().into(),
            Repr::Derived(derived) => {
                let Shape { dense, true_lb, tally, .. } = derived.shape;
                (dense && true_lb == 0 && derived.committed.load(Ordering::Relaxed)).then_some(())?;
                i32::try_from(tally.bytes).ok()? as usize
            }
        };
        Some(count as usize * size)
    }

    /// Visits the offset and length of each longest run that holds these packed `bytes` of a row of elements.
    pub fn for_each_run(&self, bytes: Range<usize>, mut visit: impl FnMut(isize, usize)) {
        if bytes.is_empty() || self.size() == 0 {
            return;
        }
        if self.shape().dense {
            return visit(self.true_lb().wrapping_add_unsigned(bytes.start), bytes.len());
        }
        let (mut start, mut len) = (0isize, 0);
        let mut merge: &mut dyn FnMut(isize, usize) = &mut |at, more| {
            if len > 0 && start.wrapping_add_unsigned(len) != at {
                visit(start, std::mem::take(&mut len));
            }
            (start, len) = (if len == 0 { at } else { start }, len + more);
        };
        self.layout().visit_copies(0, self.extent(), bytes, &mut merge);
        visit(start, len);
    }

    /// Copies these packed `bytes` (not empty) of the elements at `base` to `packed` if `PACK`, or else from there.
    ///
    /// # Safety
    ///
    /// Both sides are valid for those bytes, the destination is writable, and they do not overlap.
    pub(crate) unsafe fn transfer<const PACK: bool>(&self, base: *mut u8, bytes: Range<usize>, packed: *mut u8) {
        // SAFETY: the walk visits exactly the runs that the caller vouches for.
        let mut copier = unsafe { Copier::<PACK>::new(base, packed) };
        self.layout().visit_copies(0, self.extent(), bytes, &mut copier);
    }

    #[inline]
    pub(crate) fn elements(&self) -> Elements {
        self.shape().elements
    }

    #[inline]
    fn derived(&self) -> Option<&Derived> {
        match &self.0 {
            Repr::Predefined(_) => None,
            Repr::Derived(derived) => Some(derived),
        }
    }

    #[inline]
    fn shape(&self) -> &Shape {
        match &self.0 {
            Repr::Predefined(named) => &shape::PREDEFINED[*named as usize],
            Repr::Derived(derived) => &derived.shape,
        }
    }

    fn layout(&self) -> &Layout {
        match &self.0 {
            Repr::Predefined(named) => &PREDEFINED[*named as usize].0,
            Repr::Derived(derived) => &derived.layout,
        }
    }
}

/// Identity, as between handles: two types that were constructed alike still differ.
impl PartialEq for Datatype {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Derived(this), Repr::Derived(other)) => Arc::ptr_eq(this, other),
            _ => self.named() == other.named(),
        }
    }
}

impl Eq for Datatype {}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.named(), self.basic()) {
            (Some(named), _) => f.write_str(named.name()),
            (None, Some(basic)) => write!(f, "a derived datatype of {} bytes of {}", self.size(), basic.name()),
            (None, None) => write!(f, "a derived datatype of {} bytes", self.size()),
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.contents().fmt(f)
    }
}
