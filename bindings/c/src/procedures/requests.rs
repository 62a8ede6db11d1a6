//! Waiting for, testing, starting, cancelling and freeing requests.

use ferrule_core::{Batch, Class, Comm, Completion, Context, Error, Found, Request, Runtime, Status, error};

use super::files::File;
use super::windows::Win;
use crate::abi::{Abi, mpi};
use crate::arguments::{Output, Outputs, StatusOutput, Variable, Variables};
use crate::failure::{Cause, Failure, Result};
use crate::handle::{Kind, Object};
use crate::handler::Site;
use crate::life;
use crate::watchers::{self, Event};

type Requests = Variables<Request>;

/// Gives the program an operation's status, and its error to the handler of the operation's communicator.
#[inline(always)]
pub(super) fn report(completion: Completion, status: StatusOutput) -> Result<()> {
    #[cold]
    fn failure(error: Error, context: Context) -> Failure {
        let comm = Comm::slab().find(|comm| comm.context() == context);
        // The core also says `MPI_COMM_SELF` for no communicator at all.
        let has_handler = |&comm: &_| Comm::slab().get(comm).is_some_and(|comm| comm.notes().handler.is_some());
        let file = || File::slab().find(|file| file.comm().context() == context).map(Site::File);
        let window = || Win::slab().find(|window| window.comm().context() == context).map(Site::Win);
        Failure::from(error).on(comm.filter(has_handler).map(Site::Comm).or_else(file).or_else(window))
    }
    status.set(completion.status);
    completion.error.map_or(Ok(()), |error| Err(failure(error, completion.context)))
}

/// What a call does with a request that is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    /// Frees it, or makes it inactive.
    Take,
    /// Leaves it as it is.
    Look,
}

/// Waits for the request in `variable`, and reports on it.
#[inline(always)]
fn conclude(runtime: &Runtime, variable: Variable<Request>, status: StatusOutput, action: Action) -> Result<()> {
    let Some(request) = variable.request()? else {
        status.set_empty();
        return Ok(());
    };
    if action == Action::Look {
        return look(runtime, request, status).map(drop);
    }
    let completion = runtime.wait_resumably(request)?;
    if !completion.persists {
        watchers::notify(request, &[Event::Completed, Event::Freed]);
        variable.set_null();
    } else if !stays_pending(&completion) {
        watchers::notify(request, &[Event::Completed]);
    }
    report(completion, status)
}

/// Reports on `request` if it is complete, and says whether it is.
fn look(runtime: &Runtime, request: Request, status: StatusOutput) -> Result<bool> {
    let Some(completion) = runtime.peek(request)? else { return Ok(false) };
    if !stays_pending(&completion) {
        watchers::notify(request, &[Event::Completed]);
    }
    report(completion, status).map(|()| true)
}

/// Whether it is that of a receive from any source which a failure has only interrupted.
#[inline(always)]
fn stays_pending(completion: &Completion) -> bool {
    completion.error.as_ref().is_some_and(|error| error.class() == Class::ProcFailedPending)
}

/// Clears a test's `flag` if its request has turned out to stay pending.
fn settle_flag(flag: Option<Output>, failure: &Failure) {
    flag.filter(|_| failure.has_class(Class::ProcFailedPending)).inspect(|flag| flag.set(false));
}

/// Concludes requests, each given by the index of its status and its own place. Every status gets an error code.
fn conclude_each(
    call: &str,
    requests: &Requests,
    places: impl Iterator<Item = (usize, usize)>,
    statuses: StatusOutput,
    action: Action,
) -> Result<()> {
    #[cold]
    fn note(call: &str, failure: Failure, index: usize, statuses: StatusOutput, first: &mut Option<Failure>) {
        let code = failure.to_code(call);
        statuses.at(index).set_error(code);
        first.get_or_insert_with(|| {
            let error = match failure.cause() {
                Cause::Error(error) => error!(InStatus, "status {index}: {}: {error}", error.class().meaning()),
                Cause::Code(code) => error!(InStatus, "status {index}: error code {code}"),
            };
            Failure::from(error).on(failure.site()).because_of(code)
        });
    }
    let (runtime, mut first) = (life::runtime()?, None);
    for (index, place) in places {
        let (variable, status) = (requests.at(place), statuses.at(index));
        match conclude(runtime, variable, status, action) {
            // The standard leaves the field alone if all succeed, but programs tested on MPICH read it.
            Ok(()) => status.set_error(0),
            Err(failure) if failure.is_bad_request() => return Err(failure),
            Err(failure) => note(call, failure, index, statuses, &mut first),
        }
    }
    first.map_or(Ok(()), Err)
}

/// The requests, once it is clear that each handle is one or is null.
fn checked(requests: &Requests) -> Result<impl Iterator<Item = Option<Request>> + Clone> {
    requests.iter().try_for_each(|variable| variable.request().map(drop))?;
    Ok(requests.iter().map(|variable| variable.request().ok().flatten()))
}

fn all(call: &str, requests: &Requests, flag: Output, statuses: StatusOutput, action: Action) -> Result<()> {
    let runtime = life::runtime()?;
    let is_complete = runtime.all_complete(checked(requests)?.flatten())?;
    flag.set(is_complete);
    let each = || requests.iter().filter_map(|variable| variable.request().ok().flatten());
    let has_met_loss = runtime.has_any_met_loss(each());
    if has_met_loss && each().any(|request| runtime.is_interrupted(request)) {
        flag.set(false);
    }
    match action {
        Action::Take if is_complete || has_met_loss => take_all(call, requests, statuses, has_met_loss),
        _ if !is_complete => Ok(()),
        _ => conclude_each(call, requests, (0..requests.len()).enumerate(), statuses, action),
    }
}

/// Without a `flag` to set, it waits.
fn any(requests: &Requests, index: Output, flag: Option<Output>, status: StatusOutput, action: Action) -> Result<()> {
    let runtime = life::runtime()?;
    let found = runtime.any_complete(checked(requests)?, flag.is_none())?;
    flag.inspect(|flag| flag.set(found != Found::Pending));
    index.set(if let Found::Complete(place) = found { Some(place) } else { None });
    match found {
        Found::Complete(place) => {
            return conclude(runtime, requests.at(place), status, action).inspect_err(|it| settle_flag(flag, it));
        }
        Found::NoneActive => status.set_empty(),
        Found::Pending => {}
    }
    Ok(())
}

/// The places of the complete requests, which the program gets too.
fn some(
    requests: &Requests,
    count: Output,
    indices: Outputs,
    block: bool,
) -> Result<impl Iterator<Item = (usize, usize)>> {
    let places = match life::runtime()?.some_complete(checked(requests)?, block)? {
        Found::Complete(places) => Some(places),
        Found::Pending => Some(Vec::new()),
        Found::NoneActive => None,
    };
    count.set(places.as_ref().map(Vec::len));
    indices.fill(places.iter().flatten().copied());
    Ok(places.into_iter().flatten().enumerate())
}

#[inline(always)]
pub(crate) fn wait(request: Variable<Request>, status: StatusOutput) -> Result<()> {
    let runtime = life::runtime()?;
    runtime.await_receipts(std::iter::once_with(|| request.request().ok().flatten()).flatten());
    conclude(runtime, request, status, Action::Take)
}

/// The requests of `MPI_Waitall` or `MPI_Testall` from `next` on. Its loop is compiled for each ABI, and only made for
/// this library's.
struct Remaining<'a, const ABI: u8> {
    requests: &'a Requests,
    statuses: StatusOutput,
    next: usize,
}

impl<const ABI: u8> Remaining<'_, ABI> {
    #[inline(always)]
    fn variable(&self) -> Variable<Request> {
        // SAFETY: `skip_plain` has looked.
        unsafe { Abi::assume(ABI) };
        self.requests.at(self.next)
    }

    #[inline(never)]
    fn skip(runtime: &Runtime, requests: &Requests, statuses: StatusOutput, next: usize) -> usize {
        let mut remaining = Remaining::<ABI> { requests, statuses, next };
        runtime.try_wait_each(&mut remaining);
        remaining.next
    }
}

impl<const ABI: u8> Batch for Remaining<'_, ABI> {
    #[inline(always)]
    fn peek(&self) -> Option<Request> {
        let variable = (self.next < self.requests.len()).then(|| self.variable())?;
        variable.raw().payload(Request::KIND).map(Request::from_bits)
    }

    #[inline(always)]
    fn advance(&mut self, found: Status, persists: bool) {
        if !persists {
            self.variable().set_null();
        }
        // SAFETY: `skip_plain` has looked.
        unsafe { Abi::assume(ABI) };
        self.statuses.at(self.next).set_success(found);
        self.next += 1;
    }
}

/// Takes the core's shortcut from the request at `next` on, and gives the place where that ends.
fn skip_plain(runtime: &Runtime, requests: &Requests, statuses: StatusOutput, next: usize) -> usize {
    match Abi::get() {
        _ if watchers::is_any_watched() => next,
        Abi::Mpich => Remaining::<{ Abi::Mpich as u8 }>::skip(runtime, requests, statuses, next),
        Abi::Standard => Remaining::<{ Abi::Standard as u8 }>::skip(runtime, requests, statuses, next),
        Abi::OpenMpi => Remaining::<{ Abi::OpenMpi as u8 }>::skip(runtime, requests, statuses, next),
    }
}

/// Waits for each request, and concludes it. If a loss `may_interrupt` that, it ends at the first.
#[inline(always)]
fn take_all(call: &str, requests: &Requests, statuses: StatusOutput, may_interrupt: bool) -> Result<()> {
    let runtime = life::runtime()?;
    let skip = |next| Some(skip_plain(runtime, requests, statuses, next)).filter(|&place| place < requests.len());
    let Some(mut next) = skip(0) else { return Ok(()) };
    if may_interrupt && let Some(outcome) = take_after_loss(call, requests, statuses, next) {
        return outcome;
    }
    let mut first = Some(next);
    let others = std::iter::from_fn(|| {
        next = first.take().or_else(|| skip(next + 1))?;
        Some((next, next))
    });
    conclude_each(call, requests, others, statuses, Action::Take)
}

/// Waits for the requests from the `first` on. If a loss ends that early, it concludes them, and leaves the active ones
/// `MPI_ERR_PENDING`: the program may have to revoke their communicator before they can end.
#[inline(never)]
fn take_after_loss(call: &str, requests: &Requests, statuses: StatusOutput, first: usize) -> Option<Result<()>> {
    let rest = (first..requests.len()).filter_map(|place| Some((place, requests.at(place).request().ok()??)));
    let active = Some(life::runtime().ok()?.wait_all_until_loss(rest)).filter(|active| !active.is_empty())?;
    active.iter().for_each(|&place| statuses.at(place).set_error(mpi::ERR_PENDING.get()));
    let others = (first..requests.len()).filter(|place| active.binary_search(place).is_err());
    Some(conclude_each(call, requests, others.map(|place| (place, place)), statuses, Action::Take))
}

pub(crate) fn waitall(requests: Requests, statuses: StatusOutput) -> Result<()> {
    let runtime = life::runtime()?;
    runtime.await_receipts(requests.iter().filter_map(|variable| variable.request().ok().flatten()));
    take_all("MPI_Waitall", &requests, statuses, runtime.outlives_ranks())
}

pub(crate) fn waitany(requests: Requests, index: Output, status: StatusOutput) -> Result<()> {
    any(&requests, index, None, status, Action::Take)
}

pub(crate) fn waitsome(requests: Requests, count: Output, indices: Outputs, statuses: StatusOutput) -> Result<()> {
    conclude_each("MPI_Waitsome", &requests, some(&requests, count, indices, true)?, statuses, Action::Take)
}

pub(crate) fn test(request: Variable<Request>, flag: Output, status: StatusOutput) -> Result<()> {
    let runtime = life::runtime()?;
    let is_complete = runtime.all_complete(request.request()?.into_iter())?;
    flag.set(is_complete);
    let outcome = if is_complete { conclude(runtime, request, status, Action::Take) } else { Ok(()) };
    outcome.inspect_err(|failure| settle_flag(Some(flag), failure))
}

pub(crate) fn testall(requests: Requests, flag: Output, statuses: StatusOutput) -> Result<()> {
    all("MPI_Testall", &requests, flag, statuses, Action::Take)
}

pub(crate) fn testany(requests: Requests, index: Output, flag: Output, status: StatusOutput) -> Result<()> {
    any(&requests, index, Some(flag), status, Action::Take)
}

pub(crate) fn testsome(requests: Requests, count: Output, indices: Outputs, statuses: StatusOutput) -> Result<()> {
    conclude_each("MPI_Testsome", &requests, some(&requests, count, indices, false)?, statuses, Action::Take)
}

pub(crate) fn request_get_status(request: Option<Request>, flag: Output, status: StatusOutput) -> Result<()> {
    // A request that has failed is complete too.
    flag.set(true);
    match request {
        Some(request) => {
            flag.set(look(life::runtime()?, request, status).inspect_err(|it| settle_flag(Some(flag), it))?)
        }
        None => status.set_empty(),
    }
    Ok(())
}

pub(crate) fn request_get_status_all(requests: Requests, flag: Output, statuses: StatusOutput) -> Result<()> {
    all("MPI_Request_get_status_all", &requests, flag, statuses, Action::Look)
}

pub(crate) fn request_get_status_any(
    requests: Requests,
    index: Output,
    flag: Output,
    status: StatusOutput,
) -> Result<()> {
    any(&requests, index, Some(flag), status, Action::Look)
}

pub(crate) fn request_get_status_some(
    requests: Requests,
    count: Output,
    indices: Outputs,
    statuses: StatusOutput,
) -> Result<()> {
    let places = some(&requests, count, indices, false)?;
    conclude_each("MPI_Request_get_status_some", &requests, places, statuses, Action::Look)
}

#[inline(always)]
pub(crate) fn start(request: Variable<Request>) -> Result<()> {
    let request = request.required()?;
    watchers::notify(request, &[Event::Starting]);
    Ok(life::runtime()?.start_request(request)?)
}

pub(crate) fn startall(requests: Requests) -> Result<()> {
    // `try_for_each` would keep `start` from being inlined.
    for request in requests.iter() {
        start(request)?;
    }
    Ok(())
}

pub(crate) fn cancel(request: Variable<Request>) -> Result<()> {
    Ok(life::runtime()?.cancel(request.required()?)?)
}

pub(crate) fn request_free(variable: Variable<Request>) -> Result<()> {
    let (runtime, request) = (life::runtime()?, variable.required()?);
    runtime.check_freeable(request)?;
    watchers::release(runtime, request);
    variable.set_null();
    Ok(runtime.free_request(request)?)
}
