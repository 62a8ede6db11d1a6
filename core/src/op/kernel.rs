//! The loops of the predefined operations, over packed elements.
//!
//! # Rules
//!
//! 1. Each loop is given three pointers with `count` elements at each, in any alignment. The result's is either one of
//!    the operands' or overlaps neither.
//! 2. A loop is chosen only for the element that it was written for.

use std::cmp::Ordering;
use std::mem::MaybeUninit;
use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};
use std::ptr;
use std::sync::OnceLock;

use super::Builtin;
use crate::datatype::float::{Bfloat, Half, LongDouble, Quad};
use crate::datatype::predefined::{Family, Form, Number, Scalar};
use crate::datatype::{Datatype, Elements, Predefined};

/// The bytes that one turn of a vector loop combines.
const BLOCK: usize = 128;

/// A predefined operation on one predefined type.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: Function,
    element: Element,
}

/// What a loop that serves several types must know of the one at hand.
#[derive(Clone, Copy, Debug)]
struct Element {
    size: u8,
    /// How the index of a pair is represented.
    index: Number,
}

/// Has the contract of [`Kernel::run`].
type Function = unsafe fn(*const u8, *const u8, *mut u8, usize, Element);

/// Evaluates `$body` with `$t` as the Rust type of an integer or a real number.
macro_rules! with_type {
    ($number:expr, $size:expr, |$t:ident| $body:expr) => {
        with_type!(($number, $size), $t, $body,
            (Number::Signed, 1) => i8, (Number::Signed, 2) => i16, (Number::Signed, 4) => i32,
            (Number::Signed, 8) => i64, (Number::Signed, _) => i128,
            (Number::Unsigned, 1) => u8, (Number::Unsigned, 2) => u16, (Number::Unsigned, 4) => u32,
            (Number::Unsigned, 8) => u64, (Number::Unsigned, _) => u128, (Number::Brain, _) => Bfloat,
            (Number::Float, 2) => Half, (Number::Float, 4) => f32, (Number::Float, 8) => f64,
            (Number::Float, _) => Quad, (Number::Extended, _) => LongDouble)
    };
    (float $number:expr, $size:expr, |$t:ident| $body:expr) => {
        with_type!(($number, $size), $t, $body,
            (Number::Extended, _) => LongDouble, (Number::Brain, _) => Bfloat,
            (_, 2) => Half, (_, 4) => f32, (_, 8) => f64, _ => Quad)
    };
    (unsigned $size:expr, |$t:ident| $body:expr) => {
        with_type!($size, $t, $body, 1 => u8, 2 => u16, 4 => u32, 8 => u64, _ => u128)
    };
    ($key:expr, $t:ident, $body:expr, $($case:pat => $type:ty),+) => {
        match $key {
            $($case => {
                type $t = $type;
                $body
            })+
        }
    };
}

impl Kernel {
    /// The kernel, if the operation is defined for such elements.
    #[inline(always)]
    pub(crate) fn find(op: Builtin, elements: Elements) -> Option<Self> {
        match elements {
            Elements::All(named) => Self::for_named(op, named),
            _ => Self::choose(op, elements),
        }
    }

    /// The kernel for a predefined type, if its arrays have no gaps.
    #[inline(always)]
    pub(crate) fn for_plain(op: Builtin, named: Predefined) -> Option<Self> {
        let size = Datatype::predefined(named).plain_len(1)?;
        Self::for_named(op, named).filter(|kernel| kernel.size() == size)
    }

    #[inline(always)]
    pub(crate) fn for_named(op: Builtin, named: Predefined) -> Option<Self> {
        type Row = [Option<Kernel>; Builtin::ALL.len()];
        static KNOWN: [OnceLock<Row>; Predefined::ALL.len()] = [const { OnceLock::new() }; Predefined::ALL.len()];
        let row = || std::array::from_fn(|op| Self::choose(Builtin::ALL[op], Elements::All(named)));
        KNOWN[named as usize].get_or_init(row)[op as usize]
    }

    fn choose(op: Builtin, elements: Elements) -> Option<Self> {
        let (value, index) = match elements {
            Elements::All(named) => match named.form() {
                Form::Scalar(scalar) => (scalar, None),
                Form::Pair(value, index) => (value.scalar()?, index.scalar()),
            },
            Elements::Pairs(value, index) => (value.scalar()?, index.scalar()),
            Elements::None | Elements::Mixed => return None,
        };
        let function: Function = match (op, index) {
            (Builtin::Replace, _) => choose::<true>,
            (Builtin::NoOp, _) => choose::<false>,
            (Builtin::Maxloc, Some(_)) => with_type!(value.number, value.size, |T| locate::<T, true>),
            (Builtin::Minloc, Some(_)) => with_type!(value.number, value.size, |T| locate::<T, false>),
            (_, Some(_)) => return None,
            (_, None) => on_scalars(op, value)?,
        };
        let size = (value.size + index.map_or(0, |index| index.size)) as u8;
        Some(Self { function, element: Element { size, index: index.unwrap_or(value).number } })
    }

    /// The packed bytes of one element.
    #[inline]
    pub(crate) fn size(self) -> usize {
        self.element.size.into()
    }

    /// Sets `out[i]` to `left[i] op right[i]` for `count` elements.
    ///
    /// # Safety
    ///
    /// Each pointer is valid for `count` packed elements, at any alignment. `out` is writable, and either equal to each
    /// operand or apart from it.
    #[inline]
    pub unsafe fn run(self, left: *const u8, right: *const u8, out: *mut u8, count: usize) {
        // SAFETY: the function was chosen for this element, and the caller answers for the pointers (rule 2).
        unsafe { (self.function)(left, right, out, count, self.element) }
    }
}

fn on_scalars(op: Builtin, Scalar { family, number, size, .. }: Scalar) -> Option<Function> {
    use Family::{Byte, Complex, Integer, Logical, Real};
    Some(match (op, family) {
        // In two's complement, sums and products do not depend on the sign.
        (Builtin::Sum, Integer) => with_type!(unsigned size, |T| each::<Wrapping<T>, Sum>),
        (Builtin::Prod, Integer) => with_type!(unsigned size, |T| each::<Wrapping<T>, Prod>),
        (Builtin::Sum, Real) => with_type!(float number, size, |T| each::<T, Sum>),
        (Builtin::Prod, Real) => with_type!(float number, size, |T| each::<T, Prod>),
        (Builtin::Sum, Complex) => with_type!(float number, size / 2, |T| componentwise::<T, Sum>),
        (Builtin::Prod, Complex) => with_type!(float number, size / 2, |T| each::<[T; 2], ComplexProd>),
        (Builtin::Max, Integer | Real) => with_type!(number, size, |T| each::<T, Max>),
        (Builtin::Min, Integer | Real) => with_type!(number, size, |T| each::<T, Min>),
        (Builtin::Land, Integer | Logical) => with_type!(unsigned size, |T| each::<T, Land>),
        (Builtin::Lor, Integer | Logical) => with_type!(unsigned size, |T| each::<T, Lor>),
        (Builtin::Lxor, Integer | Logical) => with_type!(unsigned size, |T| each::<T, Lxor>),
        (Builtin::Band, Integer | Logical | Byte) => componentwise::<u8, Band>,
        (Builtin::Bor, Integer | Logical | Byte) => componentwise::<u8, Bor>,
        (Builtin::Bxor, Integer | Logical | Byte) => componentwise::<u8, Bxor>,
        _ => return None,
    })
}

trait Combine<T> {
    fn combine(left: T, right: T) -> T;
}

macro_rules! operations {
    ($($name:ident [$($bound:tt)*] |$left:ident, $right:ident: $type:ty| $result:expr;)+) => {$(
        struct $name;

        impl<$($bound)*> Combine<$type> for $name {
            #[inline(always)]
            fn combine($left: $type, $right: $type) -> $type {
                $result
            }
        }
    )+};
}
operations! {
    Sum [T: Add<Output = T>] |a, b: T| a + b;
    Prod [T: Mul<Output = T>] |a, b: T| a * b;
    ComplexProd [T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>] |a, b: [T; 2]|
        [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]];
    Max [T: PartialOrd] |a, b: T| if a > b { a } else { b };
    Min [T: PartialOrd] |a, b: T| if a < b { a } else { b };
    Land [T: PartialEq + From<bool>] |a, b: T| T::from((a != false.into()) & (b != false.into()));
    Lor [T: PartialEq + From<bool>] |a, b: T| T::from((a != false.into()) | (b != false.into()));
    Lxor [T: PartialEq + From<bool>] |a, b: T| T::from((a != false.into()) ^ (b != false.into()));
    Band [] |a, b: u8| a & b;
    Bor [] |a, b: u8| a | b;
    Bxor [] |a, b: u8| a ^ b;
}

#[inline(always)]
unsafe fn one_by_one<T, C: Combine<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    for i in 0..count {
        // SAFETY: the caller vouches for `count` elements at each pointer (rule 1).
        unsafe { out.add(i).write_unaligned(C::combine(left.add(i).read_unaligned(), right.add(i).read_unaligned())) }
    }
}

/// Each block is computed into a local and then stored. A plain loop would test for overlap, find that `out` is an
/// operand, and leave its vector code unused.
#[inline(always)]
unsafe fn in_blocks<T, C: Combine<T>>(left: *const T, right: *const T, out: *mut T, blocks: usize) {
    let lanes = BLOCK / size_of::<T>();
    for first in (0..blocks).map(|block| block * lanes) {
        let mut block = MaybeUninit::<[u8; BLOCK]>::uninit();
        // SAFETY: the caller vouches for `blocks` whole blocks at each pointer (rule 1).
        unsafe {
            one_by_one::<T, C>(left.add(first), right.add(first), block.as_mut_ptr().cast(), lanes);
            out.add(first).cast::<MaybeUninit<[u8; BLOCK]>>().write(block);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn in_blocks_avx2<T, C: Combine<T>>(left: *const T, right: *const T, out: *mut T, blocks: usize) {
    // SAFETY: the pointers and the count are passed on unchanged (rule 1).
    unsafe { in_blocks::<T, C>(left, right, out, blocks) }
}

unsafe fn each<T, C: Combine<T>>(left: *const u8, right: *const u8, out: *mut u8, count: usize, _: Element) {
    let (left, right, out) = (left.cast::<T>(), right.cast::<T>(), out.cast::<T>());
    // SAFETY: the pointers and the count are passed on unchanged (rule 1).
    unsafe { if count == 1 { one_by_one::<T, C>(left, right, out, 1) } else { many::<T, C>(left, right, out, count) } }
}

/// Out of line, so that one element saves no registers.
#[inline(never)]
unsafe fn many<T, C: Combine<T>>(left: *const T, right: *const T, out: *mut T, count: usize) {
    let mut done = 0;
    // SAFETY: the blocks and the rest add up to `count` elements, and AVX2 runs only where it is detected (rule 1).
    unsafe {
        // No vector unit has lanes of 16 bytes.
        if const { align_of::<T>() < 16 } && count >= BLOCK / size_of::<T>() {
            let blocks = count / (BLOCK / size_of::<T>());
            match () {
                #[cfg(target_arch = "x86_64")]
                () if is_x86_feature_detected!("avx2") => in_blocks_avx2::<T, C>(left, right, out, blocks),
                () => in_blocks::<T, C>(left, right, out, blocks),
            }
            done = blocks * (BLOCK / size_of::<T>());
        }
        one_by_one::<T, C>(left.add(done), right.add(done), out.add(done), count - done);
    }
}

/// For an operation that treats an element as a row of `T`.
unsafe fn componentwise<T, C: Combine<T>>(left: *const u8, right: *const u8, out: *mut u8, count: usize, of: Element) {
    // SAFETY: the same bytes, counted in another unit (rule 1).
    unsafe { each::<T, C>(left, right, out, count * (usize::from(of.size) / size_of::<T>()), of) }
}

unsafe fn choose<const LEFT: bool>(left: *const u8, right: *const u8, out: *mut u8, count: usize, of: Element) {
    // SAFETY: the caller vouches for `count` elements at each pointer (rule 1).
    unsafe { ptr::copy(if LEFT { left } else { right }, out, count * usize::from(of.size)) }
}

/// Keeps the pair with the extreme value, and of two with equal values the one with the lower index.
unsafe fn locate<T: PartialOrd, const MAX: bool>(
    left: *const u8,
    right: *const u8,
    out: *mut u8,
    count: usize,
    of: Element,
) {
    let (size, value) = (usize::from(of.size), size_of::<T>());
    for at in (0..count).map(|i| i * size) {
        // SAFETY: the caller vouches for `count` pairs at each pointer, each a `T` and then the index (rules 1 and 2).
        unsafe {
            let (left, right, out) = (left.add(at), right.add(at), out.add(at));
            let left_wins = match compare::<T>(left, right) {
                Some(Ordering::Equal) => is_less(left.add(value), right.add(value), of.index, size - value),
                order => order == Some(if MAX { Ordering::Greater } else { Ordering::Less }),
            };
            let winner = if left_wins { left } else { right };
            // Nearly every index is an `int`, and a constant length makes the copy two moves.
            if size == value + 4 { ptr::copy(winner, out, value + 4) } else { ptr::copy(winner, out, size) }
        }
    }
}

#[inline(always)]
unsafe fn compare<T: PartialOrd>(left: *const u8, right: *const u8) -> Option<Ordering> {
    // SAFETY: the caller vouches for a `T` at each pointer (rule 2).
    unsafe { left.cast::<T>().read_unaligned().partial_cmp(&right.cast::<T>().read_unaligned()) }
}

unsafe fn is_less(left: *const u8, right: *const u8, number: Number, size: usize) -> bool {
    // SAFETY: the caller vouches for such a number at each pointer (rule 2).
    unsafe { with_type!(number, size, |T| compare::<T>(left, right)) == Some(Ordering::Less) }
}
