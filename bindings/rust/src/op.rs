//! How reductions combine values.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrule_core::{self as core, Builtin, Result, ensure};

use crate::Data;
use crate::data::sealed::{Lend, LendMut};
use crate::data::{buffer, zeroed};

/// An associative operation. The predefined ones are vectorised, and work on numbers.
///
/// On an array, or a struct or tuple whose fields all have one type, a predefined operation works **field by field**.
/// Only [`MAXLOC`](Self::MAXLOC), [`MINLOC`](Self::MINLOC) and a [closure](Self::new) keep a value whole.
#[derive(Clone)]
pub struct Op<T> {
    pub(crate) op: core::Op,
    item: PhantomData<T>,
}

impl<T> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.op.fmt(f)
    }
}

macro_rules! predefined {
    ($($(#[$doc:meta])+ $name:ident = $builtin:ident;)+) => {$(
        $(#[$doc])+
        pub const $name: Self = Self { op: core::Op::predefined(Builtin::$builtin), item: PhantomData };
    )+};
}

impl<T: Data> Op<T> {
    predefined! {
        /// Addition, which wraps for integers.
        SUM = Sum;
        /// Multiplication, which wraps for integers.
        PRODUCT = Prod;
        /// The least. **Of a struct it takes each field's least,** which may give a value that no rank had. To learn
        /// who has the least, use [`MINLOC`](Self::MINLOC).
        MIN = Min;
        /// The greatest. **Of a struct it takes each field's greatest,** which may give a value that no rank had. To
        /// learn who has the greatest, use [`MAXLOC`](Self::MAXLOC).
        MAX = Max;
        /// Like [`MAXLOC`](Self::MAXLOC), for the least first number.
        MINLOC = Minloc;
        /// Of tuples or structs of two numbers, the one whose first is the greatest. Of several such, it is the one
        /// whose second is the least. It is not for windows.
        ///
        /// ```
        /// # use ferrule_mpi::Op;
        /// # ferrule_mpi::launch(3, |mpi| { let world = mpi.world();
        /// let score = [0.5, 2.0, 1.0][world.rank()];
        /// assert_eq!(world.all_reduce_one((score, world.rank()), &Op::MAXLOC)?, (2.0, 1));
        /// # Ok(()) }).unwrap();
        /// ```
        MAXLOC = Maxloc;
        /// Bitwise and, or for `bool` whether all are true.
        AND = Band;
        /// Bitwise or, or for `bool` whether any is true.
        OR = Bor;
        /// Bitwise exclusive or.
        XOR = Bxor;
        /// The new value replaces the old. For windows only.
        REPLACE = Replace;
    }

    /// The operation that a closure computes. It need not commute: the lower rank's value comes first. If it panics,
    /// the job ends, since the other ranks depend on its result. So does a panic in its drop, if a nonblocking
    /// reduction was its last owner.
    ///
    /// ```
    /// # use ferrule_mpi::{Data, Op};
    /// #[derive(Clone, Copy, Data)]
    /// struct Best {
    ///     score: f64,
    ///     rank: usize,
    /// }
    /// # fn main() -> ferrule_mpi::Result<()> { ferrule_mpi::launch(3, |mpi| {
    /// # let world = mpi.world();
    /// let mine = Best { score: [0.5, 2.0, 1.0][world.rank()], rank: world.rank() };
    /// let better = Op::new(|a: Best, b| if b.score > a.score { b } else { a });
    /// assert_eq!(world.all_reduce_one(mine, &better)?.rank, 1);
    /// # Ok(()) }) }
    /// ```
    pub fn new(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::of_closure(false, combine)
    }

    /// Like [`new`](Self::new), for a closure whose operands may change places. That allows faster algorithms.
    pub fn commutative(combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::of_closure(true, combine)
    }

    /// Combines values in this process alone, place by place: each of `highs` becomes `low op high`.
    pub fn apply(&self, lows: &[T], highs: &mut [T]) -> Result<()> {
        ensure!(lows.len() == highs.len(), Count, "{} values cannot be combined with {}", lows.len(), highs.len());
        let op = self.op.clone().on_records(T::datatype())?;
        // SAFETY: both are borrowed until the call returns (rules 2 and 3 of `data`).
        let (lows, (highs, _bools)) = unsafe { (lows.lend(), highs.lend_mut()) };
        op.check(T::datatype()).map(|()| op.apply(&lows, &highs))
    }

    fn of_closure(commutes: bool, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        let op = core::Op::user(commutes, move |low, high, count, _| {
            // The library's own memory has no room for padding at its ends, so the values are copied out of it.
            let (mut lows, mut highs) = (vec![zeroed::<T>(); count], vec![zeroed::<T>(); count]);
            // SAFETY: the library passes `count` values in each, and every copy is over before the vectors are used.
            unsafe {
                let (low, high) = (buffer(low.cast::<T>(), count), buffer(high.cast::<T>(), count));
                low.copy_to(&lows.lend_mut().0);
                high.copy_to(&highs.lend_mut().0);
                let combine_all = || highs.iter_mut().zip(lows).for_each(|(high, low)| *high = combine(low, *high));
                if catch_unwind(AssertUnwindSafe(combine_all)).is_err() {
                    std::process::exit(core::Runtime::PANICKED);
                }
                highs.lend().copy_to(&high);
            }
        });
        Self { op, item: PhantomData }
    }
}
