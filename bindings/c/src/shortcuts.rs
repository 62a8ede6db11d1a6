//! What the exported functions of the commonest calls try first: the core's shortcuts, straight from the raw arguments.
//!
//! One that gives `None` has done nothing, and the procedure runs as usual. So none of them has an error to report, and
//! a negative rank or tag needs no look: it is out of the core's range.
//!
//! Each is unsafe as decoding is, and relies on rules 1 and 2 of the crate.

use ferrule_core::{Builtin, Comm, Datatype, Predefined, Rank, Request, Span, Tag, calls};

use crate::abi::mpi;
use crate::arguments::{RawStatus, StatusOutput, Variable, is_ordinary_address};
use crate::handle::{Object, RawHandle};
use crate::procedures::operations::Operation;
use crate::procedures::windows::Win;

/// Runs a `shortcut`, unless calls are being followed. True if that was the whole call.
#[inline(always)]
pub(crate) fn attempt(shortcut: impl FnOnce() -> Option<()>) -> bool {
    !calls::is_on() && crate::handler::without_unwinding(shortcut).is_some()
}

/// Marks the branch that calls it as rarely taken.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}

/// Declines data that may be in a GPU's memory.
#[inline(always)]
fn host_memory() -> Option<()> {
    (!ferrule_core::gpu_may_be_in_use()).then_some(())
}

/// The bytes of `count` elements, if they are one run.
#[inline(always)]
fn length(count: impl Into<i64>, datatype: RawHandle) -> Option<usize> {
    Datatype::slab().get(datatype)?.plain_len(u32::try_from(count.into()).ok()?)
}

/// The program's buffer in host memory, unless its address is a special one such as `MPI_BOTTOM`.
#[inline(always)]
unsafe fn contiguous(address: *mut u8, len: usize) -> Option<Span> {
    host_memory()?;
    if is_ordinary_address(address) {
        // SAFETY: the program has so many bytes there (rule 2 of the crate).
        return Some(unsafe { Span::new(address, len) });
    }
    unlikely();
    // SAFETY: there are no bytes to vouch for.
    (address.is_null() && len == 0).then_some(unsafe { Span::new(std::ptr::dangling_mut(), 0) })
}

/// The element and the operation of operands in host memory.
#[inline(always)]
fn predefined(datatype: RawHandle, op: RawHandle) -> Option<(Predefined, Builtin)> {
    host_memory()?;
    let Operation::Builtin(op) = **Operation::slab().get(op)? else { return None };
    Some((Datatype::slab().get(datatype)?.named()?, op))
}

#[inline(always)]
fn rank(raw: i32) -> Rank {
    Rank(raw.cast_unsigned())
}

#[inline(always)]
fn tag(raw: i32) -> Tag {
    Tag(raw.cast_unsigned())
}

/// Declares shortcuts that start with data, a rank, a tag and a communicator.
macro_rules! messages {
    ($($name:ident($($request:ident)?) => $method:ident;)+) => {$(
        #[inline(always)]
        pub(crate) unsafe fn $name(
            buf: *mut u8,
            count: impl Into<i64>,
            datatype: RawHandle,
            peer: i32,
            raw_tag: i32,
            comm: RawHandle,
            $($request: *mut RawHandle)?
        ) -> Option<()> {
            // SAFETY: these are the program's address, count and datatype (rule 2 of the crate).
            let data = unsafe { contiguous(buf, length(count, datatype)?) }?;
            // SAFETY: the program's variable takes a request (rule 1 of the crate).
            $(let $request = unsafe { Variable::<Request>::at($request) }?;)?
            let started = Comm::slab().get(comm)?.$method(data, rank(peer), tag(raw_tag));
            $(let started = started.map(|started| $request.set_request(started));)?
            started
        }
    )+};
}

messages! {
    send() => try_send;
    bsend() => try_bsend;
    isend(request) => try_isend;
    irecv(request) => try_irecv;
}

#[inline(always)]
pub(crate) unsafe fn recv(
    buf: *mut u8,
    count: impl Into<i64>,
    datatype: RawHandle,
    source: i32,
    raw_tag: i32,
    comm: RawHandle,
    status: *mut RawStatus,
) -> Option<()> {
    // SAFETY: these are the program's data and its status (rules 1 and 2 of the crate).
    let (data, status) = unsafe { (contiguous(buf, length(count, datatype)?)?, StatusOutput::new(status)?) };
    Comm::slab().get(comm)?.try_recv(data, rank(source), tag(raw_tag)).map(|found| status.set(found))
}

#[inline(always)]
pub(crate) unsafe fn allreduce(
    send: *mut u8,
    recv: *mut u8,
    count: impl Into<i64>,
    datatype: RawHandle,
    op: RawHandle,
    comm: RawHandle,
) -> Option<()> {
    let ((element, op), count) = (predefined(datatype, op)?, u32::try_from(count.into()).ok()?);
    let send =
        if is_ordinary_address(send) { Some(send.cast_const()) } else { mpi::IN_PLACE.is_at(send).then_some(None)? };
    let comm = Comm::slab().get(comm).filter(|_| is_ordinary_address(recv))?;
    // SAFETY: the program has `count` elements at each address (rule 2 of the crate).
    unsafe { comm.try_allreduce(send, recv, count, element, op) }
}

/// Declares shortcuts between data here and as much in a window.
macro_rules! transfers {
    ($($name:ident => $method:ident;)+) => {$(
        #[inline(always)]
        #[expect(clippy::too_many_arguments, reason = "they are the standard's")]
        pub(crate) unsafe fn $name(
            origin: *mut u8,
            origin_count: impl Into<i64>,
            origin_datatype: RawHandle,
            target: i32,
            displacement: i64,
            target_count: impl Into<i64>,
            target_datatype: RawHandle,
            win: RawHandle,
        ) -> Option<()> {
            let len = length(origin_count, origin_datatype).filter(|&len| length(target_count, target_datatype) == Some(len))?;
            // SAFETY: these are the program's address, count and datatype (rule 2 of the crate).
            Win::slab().get(win)?.$method(unsafe { contiguous(origin, len) }?, rank(target), displacement as isize)
        }
    )+};
}

transfers! {
    put => try_put;
    get => try_get;
}

#[inline(always)]
pub(crate) unsafe fn fetch_and_op(
    origin: *mut u8,
    result: *mut u8,
    datatype: RawHandle,
    target: i32,
    displacement: i64,
    op: RawHandle,
    win: RawHandle,
) -> Option<()> {
    let (element, op) = predefined(datatype, op)?;
    let win = Win::slab().get(win).filter(|_| is_ordinary_address(origin) && is_ordinary_address(result))?;
    // SAFETY: the program has one element at each address (rule 2 of the crate).
    unsafe { win.try_fetch_and_op(origin, result, element, op, rank(target), displacement as isize) }
}

#[inline(always)]
pub(crate) unsafe fn compare_and_swap(
    origin: *mut u8,
    compare: *mut u8,
    result: *mut u8,
    datatype: RawHandle,
    target: i32,
    displacement: i64,
    win: RawHandle,
) -> Option<()> {
    host_memory()?;
    let element = Datatype::slab().get(datatype)?.named()?;
    let win = Win::slab().get(win).filter(|_| [origin, compare, result].into_iter().all(is_ordinary_address))?;
    // SAFETY: the program has one element at each address (rule 2 of the crate).
    unsafe { win.try_compare_and_swap([origin, compare], result, element, rank(target), displacement as isize) }
}

#[inline(always)]
pub(crate) unsafe fn win_flush(target: i32, win: RawHandle) -> Option<()> {
    Win::slab().get(win)?.try_flush(rank(target))
}
