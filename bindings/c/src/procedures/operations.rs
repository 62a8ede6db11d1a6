//! Reduction operations.

use ferrule_core::{Builtin, Contents, Datatype, Op, Predefined, ensure};

use crate::abi::{Constant, mpi};
use crate::arguments::{Function, Operands, Output, Variable, resolve};
use crate::dialect::Dialect;
use crate::failure::Result;
use crate::handle::{RawHandle, object};
use crate::word::Word;

/// What an `MPI_Op` names.
pub(crate) enum Operation {
    Builtin(Builtin),
    User(UserOperation),
}

/// An operation of the program's.
#[derive(Clone, Copy)]
pub(crate) struct UserOperation {
    pub(crate) function: Function,
    pub(crate) commutative: bool,
    pub(crate) convention: Convention,
    pub(crate) dialect: Dialect,
}

/// How the program's function is called.
#[derive(Clone, Copy)]
pub(crate) enum Convention {
    /// As an `MPI_User_function`, in any language.
    Int,
    /// As an `MPI_User_function_c`.
    Count,
    /// Through an `adapter` that gives it Fortran arrays, perhaps `only` of one kind of element.
    Arrays { adapter: Function, only: Option<Predefined> },
}

object!(Operation, 6, OP_NULL, Op, "operation";
    fn predefined(handle: RawHandle) -> Option<Self> {
        use Builtin::{Band, Bor, Bxor, Land, Lor, Lxor, Max, Maxloc, Min, Minloc, NoOp, Prod, Replace, Sum};
        let all = [
            (mpi::MAX, Max), (mpi::MIN, Min), (mpi::SUM, Sum), (mpi::PROD, Prod), (mpi::LAND, Land), (mpi::BAND, Band),
            (mpi::LOR, Lor), (mpi::BOR, Bor), (mpi::LXOR, Lxor), (mpi::BXOR, Bxor), (mpi::MINLOC, Minloc),
            (mpi::MAXLOC, Maxloc), (mpi::REPLACE, Replace), (mpi::NO_OP, NoOp),
        ];
        Constant::select(handle.0, all).map(Self::Builtin)
    }
);

/// The type of fixed size that holds the same numbers as `datatype`, if that is one number.
fn fortran_kind(datatype: &Datatype) -> Option<Predefined> {
    use Predefined as P;
    let is_scalar = matches!(
        datatype.contents(),
        Contents::Named(_) | Contents::F90Real { .. } | Contents::F90Complex { .. } | Contents::F90Integer { .. }
    );
    Some(match datatype.basic().filter(|_| is_scalar)? {
        P::Int8T | P::SignedChar => P::Integer1,
        P::Int16T | P::Short => P::Integer2,
        P::Integer | P::Int32T | P::Int => P::Integer4,
        P::Int64T | P::Long | P::LongLongInt | P::Aint | P::Offset | P::Count => P::Integer8,
        P::Real | P::Float => P::Real4,
        P::DoublePrecision | P::Double => P::Real8,
        P::Complex | P::CFloatComplex => P::Complex8,
        P::DoubleComplex | P::CDoubleComplex => P::Complex16,
        P::CBool => P::Logical1,
        P::Logical => P::Logical4,
        other => other,
    })
}

impl Operation {
    /// The core's operation, for elements of `datatype`. The program's function is given that very handle.
    #[inline(always)]
    pub(super) fn for_type(&self, datatype: RawHandle) -> Result<Op> {
        match *self {
            Self::Builtin(op) => Ok(Op::predefined(op)),
            Self::User(operation) => user(operation, datatype),
        }
    }
}

fn user(operation: UserOperation, datatype: RawHandle) -> Result<Op> {
    let UserOperation { function, commutative, convention, dialect } = operation;
    let datatype = resolve::<Datatype>(datatype, "datatype".into())?.hold();
    if let Convention::Arrays { only: Some(only), .. } = convention {
        let fits = fortran_kind(&datatype) == Some(only);
        ensure!(fits, Op, "the operation was made for {}, not for {}", only.name(), **datatype);
    }
    let limit = if let Convention::Count = convention { usize::MAX } else { i32::MAX as usize };
    Ok(Op::user(commutative, move |input, inout, count, _| {
        type Signature = unsafe extern "C" fn(*const u8, *mut u8, &mut usize, &mut Word, Function);
        let callee = if let Convention::Arrays { adapter, .. } = convention { adapter } else { function };
        for first in (0..count).step_by(limit) {
            let offset = first as isize * datatype.extent();
            // The length is as wide as can be asked for, and an `int` is its first bytes.
            let (mut length, mut handle) = (limit.min(count - first), dialect.variable(datatype.raw()));
            let (input, inout) = (input.wrapping_offset(offset), inout.wrapping_offset(offset));
            // SAFETY: the program gave this function for reductions. Only an adapter looks at the last argument (rule 3
            // of the crate).
            unsafe { callee.cast::<Signature>()(input, inout, &mut length, &mut handle, function) };
        }
    }))
}

impl Operands {
    #[inline(always)]
    pub(crate) fn op(self) -> Result<Op> {
        resolve::<Operation>(self.op, "op".into())?.for_type(self.datatype)
    }
}

pub(crate) fn op_create(function: Function, commutative: bool, op: Variable<Operation>, large: bool) -> Result<()> {
    let convention = if large { Convention::Count } else { Convention::Int };
    let (dialect, function) = (Dialect::take(), function.required("user_fn")?);
    op.set(Operation::User(UserOperation { function, commutative, convention, dialect }))
}

pub(crate) fn op_free(op: Variable<Operation>) -> Result<()> {
    op.free().map(drop)
}

pub(crate) fn op_commutative(op: &Operation, flag: Output) -> Result<()> {
    flag.set_exactly(match *op {
        Operation::Builtin(op) => Op::predefined(op).is_commutative(),
        Operation::User(operation) => operation.commutative,
    })
}

pub(crate) fn reduce_local(operands: Operands) -> Result<()> {
    let (input, inout, op) = (operands.send.checked()?, operands.recv.checked()?, operands.op()?);
    ensure!(input.is_empty() || input.base() != inout.base(), Buffer, "inbuf and inoutbuf are the same memory");
    op.check(inout.datatype())?;
    op.apply(&input, &inout);
    Ok(())
}
