//! How reductions combine values.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ferrule_core::{self as core, Builtin};

use crate::Data;
use crate::data::sealed::{Lend, LendMut};
use crate::data::{buffer, zeroed};

/// An associative operation. The predefined ones are vectorised, and work on numbers and arrays of them.
#[derive(Clone)]
pub struct Op<T> {
    pub(crate) op: core::Op,
    item: PhantomData<T>,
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
        /// The least.
        MIN = Min;
        /// The greatest.
        MAX = Max;
        /// Bitwise and.
        AND = Band;
        /// Bitwise or.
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
        let op = core::Op::user(false, move |low, high, count, _| {
            // The library's own memory has no room for padding at its ends, so the values are copied out of it.
            let (mut lows, mut highs) = (vec![zeroed::<T>(); count], vec![zeroed::<T>(); count]);
            // SAFETY: the library passes `count` values in each, and every copy is over before the vectors are used.
            unsafe {
                let (low, high) = (buffer(low.cast::<T>(), count), buffer(high.cast::<T>(), count));
                low.copy_to(&lows.lend_mut());
                high.copy_to(&highs.lend_mut());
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
