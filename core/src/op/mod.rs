//! Reduction operations.

mod kernel;

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;

pub use kernel::Kernel;

use crate::buffer::{Buffer, Mirror, or_abort};
use crate::datatype::{Datatype, Elements};
use crate::error::Result;
use crate::{ensure, error};

/// Scattered operands are packed and combined this many bytes at a time.
const STAGE: usize = 4096;

macro_rules! builtins {
    ($($op:ident = $name:literal,)+) => {
        /// The predefined operations.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        // As wide as the pointer that it alternates with, so that the two stay in registers.
        #[repr(usize)]
        pub enum Builtin {
            $(#[doc = concat!("`", $name, "`")] $op,)+
        }

        impl Builtin {
            /// Every one, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$op,)+];

            /// The standard's name, such as `MPI_SUM`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$op => $name,)+
                }
            }
        }
    };
}

builtins! {
    Max = "MPI_MAX",
    Min = "MPI_MIN",
    Sum = "MPI_SUM",
    Prod = "MPI_PROD",
    Land = "MPI_LAND",
    Band = "MPI_BAND",
    Lor = "MPI_LOR",
    Bor = "MPI_BOR",
    Lxor = "MPI_LXOR",
    Bxor = "MPI_BXOR",
    Minloc = "MPI_MINLOC",
    Maxloc = "MPI_MAXLOC",
    Replace = "MPI_REPLACE",
    NoOp = "MPI_NO_OP",
}

type UserFunction = dyn Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync;

struct User<F: ?Sized = UserFunction> {
    commutative: bool,
    function: F,
}

/// An associative operation on elements.
#[derive(Clone)]
pub struct Op(Repr);

#[derive(Clone)]
enum Repr {
    Builtin(Builtin),
    User(Arc<User>),
}

impl Op {
    /// A predefined operation.
    #[inline]
    pub const fn predefined(op: Builtin) -> Self {
        Self(Repr::Builtin(op))
    }

    /// The operation that `function(input, inout, count, datatype)` computes: `inout[i] = input[i] op inout[i]`.
    pub fn user(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, &Datatype) + Send + Sync + 'static,
    ) -> Self {
        Self(Repr::User(Arc::new(User { commutative, function })))
    }

    /// Whether the operands may change places.
    #[inline]
    pub fn is_commutative(&self) -> bool {
        match self.0 {
            Repr::Builtin(op) => !matches!(op, Builtin::Replace | Builtin::NoOp),
            Repr::User(ref user) => user.commutative,
        }
    }

    /// Which predefined operation it is, if any.
    #[inline]
    pub fn builtin(&self) -> Option<Builtin> {
        match self.0 {
            Repr::Builtin(op) => Some(op),
            Repr::User(_) => None,
        }
    }

    /// Fails unless the operation is defined for this type.
    #[inline]
    pub fn check(&self, datatype: &Datatype) -> Result<()> {
        let elements = datatype.elements();
        let defined = match self.builtin() {
            None | Some(Builtin::Replace | Builtin::NoOp) => true,
            Some(op) => elements == Elements::None || Kernel::find(op, elements).is_some(),
        };
        ensure!(defined, Op, "{self} is not defined for {datatype}");
        Ok(())
    }

    /// The same operation, for a language whose pairs are records. `MPI_MAXLOC` and `MPI_MINLOC` then take any
    /// `datatype` of two numbers as a value and its index.
    #[inline]
    pub fn on_records(self, datatype: &Datatype) -> Result<Self> {
        #[cold]
        fn locate(op: Builtin, datatype: &Datatype) -> Result<Op> {
            let pair = datatype.as_two_numbers().map(|(value, index)| Elements::Pairs(value, index));
            let kernel = pair.and_then(|pair| Kernel::find(op, pair));
            let kernel =
                kernel.ok_or_else(|| error!(Op, "{} needs two numbers: a value, and then its index", op.name()))?;
            Ok(Op::user(true, move |input, inout, count, datatype| {
                // SAFETY: the library passes `count` elements at each, and only the second are written.
                let [input, inout] =
                    [input.cast_mut(), inout].map(|base| unsafe { Buffer::new(base, count, datatype) });
                input
                    .into_iter()
                    .zip(inout)
                    .for_each(|(input, inout)| apply_staged(kernel, &input, &inout, input.len()));
            }))
        }
        match self.builtin() {
            Some(op @ (Builtin::Maxloc | Builtin::Minloc)) => locate(op, datatype),
            _ => Ok(self),
        }
    }

    /// The bare loop, for a predefined operation on a type whose arrays have no gaps and hold one number or pair in
    /// each element.
    #[inline(always)]
    pub fn kernel(&self, datatype: &Datatype) -> Option<Kernel> {
        #[inline(never)]
        fn for_derived(op: Builtin, datatype: &Datatype) -> Option<Kernel> {
            let kernel = Kernel::find(op, datatype.elements())?;
            (kernel.size() == datatype.size() && datatype.true_lb() == 0 && datatype.is_contiguous(2)).then_some(kernel)
        }
        let op = self.builtin()?;
        let Some(named) = datatype.named() else { return for_derived(op, datatype) };
        Kernel::for_plain(op, named)
    }

    /// Sets `inout` to `input op inout`, for a type that has passed [`Op::check`].
    ///
    /// A user's operation needs the same type on both sides. A predefined one needs only the same basic type.
    pub fn apply(&self, input: &Buffer<'_>, inout: &Buffer<'_>) {
        let len = input.len().min(inout.len());
        match &self.0 {
            _ if len == 0 => {}
            Repr::Builtin(Builtin::NoOp) => {}
            Repr::Builtin(Builtin::Replace) => input.copy_to(inout),
            _ if input.is_on_gpu() || inout.is_on_gpu() => self.apply_to_mirrors(input, inout),
            Repr::User(user) => {
                (user.function)(input.base(), inout.base(), input.count().min(inout.count()), inout.datatype());
            }
            Repr::Builtin(op) => {
                let kernel = Kernel::find(*op, inout.datatype().elements()).expect("the operation was checked");
                match (input.run(), inout.run()) {
                    // SAFETY: each buffer has `len` bytes, and rule 2 of buffers keeps others out.
                    (Some(left), Some(right)) => unsafe {
                        kernel.run(left, right, right, len / kernel.size());
                    },
                    _ => apply_staged(kernel, input, inout, len),
                }
            }
        }
    }

    #[cold]
    fn apply_to_mirrors(&self, input: &Buffer<'_>, inout: &Buffer<'_>) {
        let (input, inout) = (or_abort(Mirror::loaded(input)), or_abort(Mirror::loaded(inout)));
        self.apply(input.buffer(), inout.buffer());
        inout.store();
    }
}

#[inline(never)]
fn apply_staged(kernel: Kernel, input: &Buffer<'_>, inout: &Buffer<'_>, len: usize) {
    let mut stages = [MaybeUninit::<[u8; STAGE]>::uninit(); 2];
    let [left, right] = stages.each_mut().map(|stage| stage.as_mut_ptr().cast::<u8>());
    let step = STAGE / kernel.size() * kernel.size();
    for offset in (0..len).step_by(step) {
        let len = step.min(len - offset);
        // SAFETY: each stage has room for `len` bytes.
        unsafe {
            input.transfer::<true>(offset, left, len);
            inout.transfer::<true>(offset, right, len);
            kernel.run(left, right, right, len / kernel.size());
            inout.transfer::<false>(offset, right, len);
        }
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.builtin().map_or("a user-defined operation", Builtin::name))
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
