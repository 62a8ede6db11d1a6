//! Puts, gets and accumulates.

use ferrule_core::{Builtin, Op, Operation as Access, Rank, Request, TargetBuffer, error};

use super::operations::Operation;
use super::windows::Win;
use crate::arguments::{Buffer, Data, Raw, Shape, Variable};
use crate::failure::Result;
use crate::handle::RawHandle;

type Target = Option<Rank>;
type New = Variable<Request>;
type Address = Raw<*mut u8>;

#[inline(always)]
fn at(rank: Target, displacement: isize, shape: Shape) -> TargetBuffer<'static> {
    TargetBuffer { rank, displacement, count: shape.count, datatype: shape.datatype }
}

/// The operation, and the origin's data unless the operation ignores it.
#[inline(always)]
fn operands(origin: Data, op: &Operation) -> Result<(Buffer, Op)> {
    let &Operation::Builtin(op) = op else { return Err(error!(Op, "op is not a predefined operation").into()) };
    Ok((if op == Builtin::NoOp { Buffer::empty() } else { origin.checked()? }, Op::predefined(op)))
}

#[inline]
pub(crate) fn put(origin: Buffer, rank: Target, displacement: isize, shape: Shape, win: &Win) -> Result<()> {
    Ok(win.access(Access::Put(&origin), at(rank, displacement, shape))?)
}

pub(crate) fn rput(origin: Buffer, rank: Target, displacement: isize, shape: Shape, win: &Win, new: New) -> Result<()> {
    new.start(win.access_with_request(Access::Put(&origin), at(rank, displacement, shape)))
}

#[inline]
pub(crate) fn get(origin: Buffer, rank: Target, displacement: isize, shape: Shape, win: &Win) -> Result<()> {
    Ok(win.access(Access::Get(&origin), at(rank, displacement, shape))?)
}

pub(crate) fn rget(origin: Buffer, rank: Target, displacement: isize, shape: Shape, win: &Win, new: New) -> Result<()> {
    new.start(win.access_with_request(Access::Get(&origin), at(rank, displacement, shape)))
}

pub(crate) fn accumulate(
    origin: Data,
    rank: Target,
    displacement: isize,
    shape: Shape,
    op: &Operation,
    win: &Win,
) -> Result<()> {
    let (origin, op) = &operands(origin, op)?;
    Ok(win.access(Access::Accumulate { origin, op, result: None }, at(rank, displacement, shape))?)
}

pub(crate) fn raccumulate(
    origin: Data,
    rank: Target,
    displacement: isize,
    shape: Shape,
    op: &Operation,
    win: &Win,
    new: New,
) -> Result<()> {
    let (origin, op) = &operands(origin, op)?;
    new.start(win.access_with_request(Access::Accumulate { origin, op, result: None }, at(rank, displacement, shape)))
}

#[inline(always)]
pub(crate) fn get_accumulate(
    origin: Data,
    result: Buffer,
    rank: Target,
    displacement: isize,
    shape: Shape,
    op: &Operation,
    win: &Win,
) -> Result<()> {
    let (origin, op) = &operands(origin, op)?;
    Ok(win.access(Access::Accumulate { origin, op, result: Some(&result) }, at(rank, displacement, shape))?)
}

pub(crate) fn rget_accumulate(
    origin: Data,
    result: Buffer,
    rank: Target,
    displacement: isize,
    shape: Shape,
    op: &Operation,
    win: &Win,
    new: New,
) -> Result<()> {
    let (origin, op) = &operands(origin, op)?;
    new.start(
        win.access_with_request(
            Access::Accumulate { origin, op, result: Some(&result) },
            at(rank, displacement, shape),
        ),
    )
}

#[inline]
pub(crate) fn fetch_and_op(
    origin: Address,
    result: Address,
    datatype: RawHandle,
    rank: Target,
    displacement: isize,
    op: &Operation,
    win: &Win,
) -> Result<()> {
    let (origin, result) = (
        Data::of(origin, 1, datatype, "origin_addr 1 datatype"),
        Data::of(result, 1, datatype, "result_addr 1 datatype"),
    );
    get_accumulate(origin, result.checked()?, rank, displacement, Shape::one(datatype)?, op, win)
}

pub(crate) fn compare_and_swap(
    origin: Address,
    compare: Address,
    result: Address,
    datatype: RawHandle,
    rank: Target,
    displacement: isize,
    win: &Win,
) -> Result<()> {
    let origin = &Data::of(origin, 1, datatype, "origin_addr 1 datatype").checked()?;
    let compare = &Data::of(compare, 1, datatype, "compare_addr 1 datatype").checked()?;
    let result = &Data::of(result, 1, datatype, "result_addr 1 datatype").checked()?;
    Ok(win.access(Access::CompareAndSwap { origin, compare, result }, at(rank, displacement, Shape::one(datatype)?))?)
}
