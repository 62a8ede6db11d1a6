//! Puts, gets and accumulates.

use super::control::{MAX_SWAP, Update, piece_len};
use super::origin::{Place, RemoteAccess};
use super::{Flavor, Target, Window};
use crate::buffer::Buffer;
use crate::datatype::Datatype;
use crate::engine::Request;
use crate::envelope::Rank;
use crate::error::{Error, Result};
use crate::op::{Builtin, Op};
use crate::status::{Completion, Status};
use crate::{calls, ensure, error};

/// Accesses through the engine that may be under way, so that a loop of them cannot exhaust the memory.
pub(super) const MAX_PENDING: u32 = 4096;

/// Bytes of old contents that targets may be holding for this rank. More would only wait there to be sent.
const MAX_FETCHING: usize = 1 << 20;

/// The target's side of an access.
#[derive(Clone, Copy)]
pub struct TargetBuffer<'a> {
    /// Whose memory, or `None` for `MPI_PROC_NULL`.
    pub rank: Option<Rank>,
    /// Where, in the target's units.
    pub displacement: isize,
    /// How many elements.
    pub count: usize,
    /// Of which type.
    pub datatype: &'a Datatype,
}

/// What an access does, with the origin's buffers.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the fields are the standard's arguments")]
pub enum Operation<'a> {
    Put(&'a Buffer<'static>),
    Get(&'a Buffer<'static>),
    /// With a `result`, `MPI_Get_accumulate` or `MPI_Fetch_and_op`.
    Accumulate {
        origin: &'a Buffer<'static>,
        op: &'a Op,
        result: Option<&'a Buffer<'static>>,
    },
    CompareAndSwap {
        origin: &'a Buffer<'static>,
        compare: &'a Buffer<'static>,
        result: &'a Buffer<'static>,
    },
}

#[inline(always)]
fn check_lengths(source: usize, destination: usize) -> Result<()> {
    ensure!(source <= destination, Truncate, "{} bytes do not fit the {} at the other side", { source }, {
        destination
    });
    Ok(())
}

impl<'a> Operation<'a> {
    /// Checks the operation against a target of `len` bytes of `datatype`.
    #[inline(always)]
    fn resolve(self, len: usize, datatype: &Datatype) -> Result<RemoteAccess<'a>> {
        Ok(match self {
            Self::Put(origin) => check_lengths(origin.len(), len).map(|()| RemoteAccess::Put(origin))?,
            Self::Get(origin) => check_lengths(len, origin.len()).map(|()| RemoteAccess::Get(origin))?,
            Self::Accumulate { origin, op, result } => {
                let builtin = op.builtin().ok_or_else(|| error!(Op, "only predefined operations can accumulate"))?;
                // Programs probe for the call with no data and whatever type and operation come to hand.
                if len > 0 {
                    op.check(datatype)?;
                }
                result.map_or(Ok(()), |result| check_lengths(len, result.len()))?;
                if builtin != Builtin::NoOp {
                    check_lengths(origin.len(), len)?;
                }
                ensure!(builtin != Builtin::NoOp || result.is_some(), Op, "MPI_NO_OP needs a result buffer");
                RemoteAccess::Update(Update::Combine(builtin, origin), result)
            }
            Self::CompareAndSwap { origin, compare, result } => {
                let is_integer = Op::predefined(Builtin::Band)
                    .check(datatype)
                    .or_else(|_| Op::predefined(Builtin::Land).check(datatype));
                let fits = datatype.named().is_some()
                    && len <= MAX_SWAP
                    && [origin, compare, result].iter().all(|it| it.len() == len);
                ensure!(fits && is_integer.is_ok(), Type, "{datatype} is not an integer, logical or byte type");
                RemoteAccess::Update(Update::Swap { new: origin, expected: compare }, Some(result))
            }
        })
    }
}

impl Window {
    /// Starts an access, which the epoch's next synchronisation completes.
    #[inline(always)]
    pub fn access(&self, operation: Operation<'_>, at: TargetBuffer<'_>) -> Result<()> {
        self.perform(operation, at, false).map(drop)
    }

    /// Starts an access, with a request that completes when the origin's buffers are free.
    pub fn access_with_request(&self, operation: Operation<'_>, at: TargetBuffer<'_>) -> Result<Request> {
        if let Some(request) = self.perform(operation, at, true)? {
            return Ok(request);
        }
        self.catch_up();
        let mut engine = self.comm.runtime().lock();
        engine.create_request().inspect(|&request| engine.complete_with(request, Completion::of(Status::EMPTY)))
    }

    #[inline(always)]
    fn perform(&self, operation: Operation<'_>, at: TargetBuffer<'_>, wants_request: bool) -> Result<Option<Request>> {
        let TargetBuffer { rank, displacement, count, datatype } = at;
        let Some(rank) = rank else { return self.check_any_epoch().map(|()| None) };
        let target = self.target(rank)?;
        let offset = displacement.wrapping_mul(target.part.unit as isize);
        let (place, len) = (Place { offset, count, datatype }, datatype.len_of(count)?);
        let access = operation.resolve(len, datatype)?;
        if let Err(error) = self.check_alive(target).and_then(|()| self.enter_epoch(target)) {
            return if error.is_interruption() { self.put_off(target, error, wants_request) } else { Err(error) };
        }
        if len == 0 {
            return Ok(None);
        }
        if calls::is_on() {
            calls::note_traffic(self.comm.group().peer(rank), len);
        }
        if self.flavor != Flavor::Dynamic {
            check_range(target, at)?;
        }
        let Some(control) = target.mapped() else {
            return self.access_remote(target, access, place, wants_request);
        };
        if self.flavor == Flavor::Dynamic {
            self.exposure.attached().check(offset as usize, count, datatype)?;
        }
        // SAFETY: the part is mapped here, and the place has been checked to lie inside it (rules 1 to 3).
        let buffer = unsafe { self.exposure.buffer(target.part.base.wrapping_offset(offset), count, datatype) }?;
        match access {
            RemoteAccess::Put(origin) => origin.copy_to(&buffer),
            RemoteAccess::Get(origin) => buffer.copy_to(origin),
            RemoteAccess::Update(update, old) => _ = control.take_turn(&self.updater).update(&buffer, update, old),
        }
        Ok(None)
    }

    /// Has the access's request report a loss, or else the synchronisation that would have completed it.
    #[cold]
    fn put_off(&self, target: &Target, loss: Error, wants_request: bool) -> Result<Option<Request>> {
        let mut engine = self.comm.runtime().lock();
        target.remote.note_failure(&mut engine);
        let request = wants_request.then(|| engine.create_request()).transpose()?;
        Ok(request.inspect(|&request| engine.abort(request, loss, self.comm.context())))
    }

    #[inline(never)]
    fn access_remote(
        &self,
        target: &Target,
        access: RemoteAccess<'_>,
        place: Place<'_>,
        wants_request: bool,
    ) -> Result<Option<Request>> {
        let runtime = self.comm.runtime();
        let mut rest = 0..place.count * place.datatype.size();
        if let Some((near, control)) = self.to_copy(target, rest.len()).zip(target.control())
            && near.access((control, &self.updater, runtime.settings()), access, place).is_some()
        {
            return Ok(None);
        }
        let mut engine = runtime.lock();
        if let RemoteAccess::Update(_, Some(_)) = access {
            // The answers come in order, so the last piece's request stands for them all.
            loop {
                if engine.counters().bytes_held(self.counters) >= MAX_FETCHING {
                    drop(engine);
                    runtime.wait_for(|| {
                        (runtime.lock().counters().bytes_held(self.counters) < MAX_FETCHING).then_some(())
                    });
                    engine = runtime.lock();
                }
                let end = rest.start + piece_len(place.datatype);
                if end >= rest.end {
                    break;
                }
                target.remote.access((&mut engine, runtime.settings()), access, place, rest.start..end, false)?;
                rest.start = end;
            }
        }
        let request = target.remote.access((&mut engine, runtime.settings()), access, place, rest, wants_request)?;
        if self.outstanding(&mut engine, None).all >= MAX_PENDING {
            drop(engine);
            runtime.wait_for(|| (self.outstanding(&mut runtime.lock(), None).all <= MAX_PENDING / 2).then_some(()));
        }
        Ok(request.filter(|_| wants_request))
    }
}

#[inline(always)]
fn check_range(target: &Target, at: TargetBuffer<'_>) -> Result<()> {
    let offset = at.displacement as i128 * target.part.unit as i128;
    match at.datatype.footprint(at.count) {
        Some(data) if offset + data.start as i128 >= 0 && offset + data.end as i128 <= target.part.len as i128 => {
            Ok(())
        }
        _ => Err(out_of_range(target, at)),
    }
}

#[cold]
fn out_of_range(target: &Target, at: TargetBuffer<'_>) -> Error {
    let (TargetBuffer { displacement, count, datatype, .. }, part) = (at, target.part);
    if displacement < 0 {
        return error!(Disp, "the target displacement {displacement} is negative");
    }
    error!(
        RmaRange,
        "{count} of {datatype} at displacement {displacement}, in units of {}, leave rank {}'s window of {} bytes",
        part.unit,
        target.remote.rank(),
        part.len
    )
}
