//! Other fabrics through libfabric, with one reliable datagram endpoint on each rail.
//!
//! # Rules
//!
//! 1. Each object of the library's is open until its owner is dropped. The order of fields and of locals closes it
//!    before the objects that it was made from.
//! 2. One thread at a time uses an endpoint, which is what the domain's threading model asks.
//! 3. A work's context, and the memory that it names, belong to the provider from its posting until its completion.
//!    Every context that the provider gives back is one of the endpoint's own.

mod carrier;
mod environment;
mod library;
mod provider;

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{null, null_mut};
use std::time::Duration;

use ferrule_libfabric_sys::*;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use slab::Slab;

use self::library::{Library, Owned, call, library};
pub use self::provider::Providers;
use self::provider::{Infos, is_software, names, remedy};
use crate::rdma::adapter::{
    Adapter, Completion, ConnectionId, Event, Limits, Memory, PortInfo, Sge, Target, Work, cannot_register,
};
use crate::rdma::{Rdma, Tuning, open_rails};
use crate::tcp::Scope;
use crate::{Access, Capabilities, Error, Kind, ProcessId, Result, Span};

/// Completions taken in one poll.
const BATCH: usize = 32;
const IN_FLIGHT: usize = 4096;
/// Providers do some work, such as accepting connections, only when polled, and not all of it wakes a sleeper. These
/// bound a sleep with work under way or no descriptor to sleep on, and any other.
const SLEEPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];
const AGAIN: isize = -(FI_EAGAIN as isize);

/// The libfabric transport.
pub type Libfabric = Rdma<Endpoint>;

impl Libfabric {
    /// Opens the first provider that works, for a job of so many `processes`. `nearest` lists devices, nearest first.
    pub fn open(
        me: ProcessId,
        scope: Scope,
        providers: Providers,
        processes: usize,
        nearest: &[String],
        tuning: Tuning,
    ) -> Result<Self> {
        let mut failure = None;
        if providers.are_plausible() {
            if (providers, scope) == (Providers::All, Scope::Hosts) {
                carrier::await_network(tuning.side.link_timeout);
            }
            let library = library(processes)?;
            for domains in Infos::find(library).rails(providers, scope, nearest, me.rank) {
                let endpoints = domains.into_iter().map(|info| Endpoint::open(library, info, &tuning));
                match open_rails(endpoints).and_then(|endpoints| Self::new(endpoints, me, scope, tuning.clone())) {
                    Ok(transport) => return Ok(transport),
                    Err(error) => _ = failure.get_or_insert(error),
                }
            }
        }
        Err(failure.unwrap_or_else(|| match providers {
            Providers::All => Error::Absent {
                why: "libfabric has no provider with reliable messages and RMA here".into(),
                remedy: "Check FI_PROVIDER against `fi_info -t FI_EP_RDM`.".into(),
            },
            _ => Error::Absent {
                why: "there is no fabric that needs libfabric".into(),
                remedy: "To use its providers over sockets, set FERRULE_TRANSPORTS=shm,libfabric.".into(),
            },
        }))
    }

    /// The provider and the domains in use, for people.
    pub fn describe(&self) -> String {
        self.adapters().map(Endpoint::to_string).collect::<Vec<_>>().join("; ")
    }
}

/// What the library hands back with a completion.
#[repr(C)]
#[derive(Default)]
struct Context {
    /// The provider's own while it has the work, as the mode bits allow.
    scratch: fi_context2,
    /// `None` for a receive.
    connection: Option<ConnectionId>,
    /// The work's id, or the receive buffer's number.
    id: u32,
}

/// The endpoint keeps its own connections, so ours is only an address and some counts.
#[derive(Default)]
struct Route {
    address: fi_addr_t,
    /// The work that the provider has.
    outstanding: u32,
    failure: Option<isize>,
}

/// An open endpoint. Each field is dropped before those that it was made from.
pub struct Endpoint {
    /// Registrations that are bound to the endpoint, and so must be closed before it.
    bound_regions: Slab<Owned<fid_mr>>,
    endpoint: Owned<fid_ep>,
    regions: Slab<Owned<fid_mr>>,
    av: Owned<fid_av>,
    cq: Owned<fid_cq>,
    domain: Owned<fid_domain>,
    fabric: Owned<fid_fabric>,
    /// One for each receive buffer, then those for work. The allocation never moves.
    contexts: Vec<Context>,
    /// The places of the contexts for work that the provider does not have.
    free_contexts: Vec<usize>,
    library: &'static Library,
    description: String,
    name: Vec<u8>,
    routes: Slab<Route>,
    /// Channels that have refused work with an error, which no completion will tell of.
    refusing: Vec<ConnectionId>,
    mr_mode: u32,
    key_mask: u64,
    limits: Limits,
    /// The completion queue's descriptor, if the provider has one.
    descriptor: Option<c_int>,
    timer: TimerFd,
}

// SAFETY: the domain's threading model lets any thread use its objects, one at a time (rule 2).
unsafe impl Send for Endpoint {}

/// The object that `open` writes through its argument.
fn create<T>(open: impl FnOnce(*mut *mut T) -> c_int) -> std::result::Result<Owned<T>, isize> {
    let mut object = null_mut();
    checked(open(&mut object)).map(|()| Owned(object))
}

fn checked(code: c_int) -> std::result::Result<(), isize> {
    if code == 0 { Ok(()) } else { Err(code as isize) }
}

impl Endpoint {
    fn open(library: &'static Library, info: &fi_info, tuning: &Tuning) -> Result<Self> {
        let (provider, domain) = names(info);
        let description = format!("{provider} on {domain}");
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC);
        let timer = timer.map_err(Error::system("create a timer"))?;
        Self::assemble(library, info, description.clone(), timer, tuning).map_err(|code| Error::Unusable {
            why: format!("cannot open libfabric's {description}: {}", library.explain(code)),
            remedy: remedy(&provider).into(),
        })
    }

    fn assemble(
        library: &'static Library,
        info: &fi_info,
        description: String,
        timer: TimerFd,
        tuning: &Tuning,
    ) -> std::result::Result<Self, isize> {
        // SAFETY: the description is the library's, which only reads it. Each object is made from live ones, which the
        // order of locals and of fields drops after it (rule 1).
        unsafe {
            let (raw, wanted) = (std::ptr::from_ref(info).cast_mut(), &*info.domain_attr);
            let limits = Limits {
                // An injected packet has no completion, so nothing would tell that it still needs polls to leave.
                inline: 0,
                transfer: (*info.ep_attr).max_msg_size.min(1 << 30),
                gathers: (*info.tx_attr).iov_limit >= 2,
                receives: tuning.receives().min((*info.rx_attr).size),
                needs_polling: true,
                poll_cost: if is_software(&names(info).0) { Capabilities::SYSTEM_CALL } else { 4 },
            };
            let fabric = create(|out| (library.fi_fabric)(info.fabric_attr, out, null_mut()))?;
            let domain = create(|out| call!(fabric.0 => ops: domain(fabric.0, raw, out, null_mut())))?;
            let open_cq = |wait_obj| {
                let size = IN_FLIGHT + limits.receives;
                let mut wish = fi_cq_attr { size, format: FI_CQ_FORMAT_MSG, wait_obj, ..Default::default() };
                create(|out| call!(domain.0 => ops: cq_open(domain.0, &mut wish, out, null_mut())))
            };
            let cq = open_cq(FI_WAIT_FD).or_else(|_| open_cq(FI_WAIT_NONE))?;
            let mut wish = fi_av_attr { type_: wanted.av_type, ..Default::default() };
            let av = create(|out| call!(domain.0 => ops: av_open(domain.0, &mut wish, out, null_mut())))?;
            let endpoint = create(|out| call!(domain.0 => ops: endpoint(domain.0, raw, out, null_mut())))?;
            let this = endpoint.fid();
            checked(call!(this => ops: bind(this, av.fid(), 0)))?;
            checked(call!(this => ops: bind(this, cq.fid(), (FI_SEND | FI_RECV).into())))?;
            checked(call!(this => ops: control(this, FI_ENABLE as c_int, null_mut())))?;
            let (mut name, mut len, mut descriptor) = (vec![0; 256], 256, -1);
            checked(call!(endpoint.0 => cm: getname(this, name.as_mut_ptr().cast(), &mut len)))?;
            name.truncate(len);
            call!(cq.fid() => ops: control(cq.fid(), FI_GETWAIT as c_int, (&raw mut descriptor).cast()));
            // The psm providers offer a descriptor that arrivals do not signal.
            let wakes = descriptor >= 0 && !description.starts_with("psm");
            Ok(Self {
                bound_regions: Slab::new(),
                endpoint,
                regions: Slab::new(),
                av,
                cq,
                domain,
                fabric,
                contexts: Vec::with_capacity(limits.receives + IN_FLIGHT),
                free_contexts: (limits.receives..limits.receives + IN_FLIGHT).rev().collect(),
                library,
                description,
                name,
                routes: Slab::new(),
                refusing: Vec::new(),
                mr_mode: wanted.mr_mode as u32,
                key_mask: u64::MAX >> (64 - 8 * wanted.mr_key_size.clamp(1, 8)),
                limits,
                descriptor: wakes.then_some(descriptor),
                timer,
            })
        }
    }

    fn context(&mut self, place: usize, connection: Option<ConnectionId>, id: u32) -> *mut c_void {
        assert!(place < self.contexts.capacity());
        // SAFETY: the place is inside the allocation, and the work that last had it is complete (rule 3).
        unsafe {
            let context = self.contexts.as_mut_ptr().add(place);
            context.write(Context { connection, id, ..Context::default() });
            context.cast()
        }
    }

    /// Takes back a context, with the length of what was received or the code of what went wrong.
    ///
    /// # Safety
    ///
    /// The context is one of ours, and the provider is done with it.
    unsafe fn complete(&mut self, context: *const Context, outcome: std::result::Result<usize, isize>) -> Completion {
        // SAFETY: the provider has given the context back (rule 3).
        let (&Context { connection, id, .. }, place) =
            unsafe { (&*context, context.offset_from_unsigned(self.contexts.as_ptr())) };
        let Some(connection) = connection else {
            return Completion::Received { buffer: id, len: outcome.unwrap_or(0) as u32 };
        };
        let route = &mut self.routes[connection.0 as usize];
        self.free_contexts.push(place);
        (route.outstanding, route.failure) = (route.outstanding - 1, route.failure.or(outcome.err()));
        if outcome.is_ok() { Completion::Done { id } } else { Completion::Failed { connection } }
    }

    fn regions(&mut self) -> &mut Slab<Owned<fid_mr>> {
        if self.mr_mode & FI_MR_ENDPOINT != 0 { &mut self.bound_regions } else { &mut self.regions }
    }

    fn open_region(&self, span: Span, access: u32) -> std::result::Result<Owned<fid_mr>, isize> {
        // Where we choose the key, it is one that a stranger cannot guess.
        let key = getrandom::u64().map_err(|_| FI_EIO as isize)? & self.key_mask;
        let (domain, start) = (&self.domain, span.start().cast());
        // SAFETY: the span is valid until it is deregistered, and regions are dropped before their domain (rule 1).
        unsafe {
            let region = create(
                |out| call!(domain.0 => mr: reg(domain.fid(), start, span.len(), access.into(), 0, key, 0, out, null_mut())),
            )?;
            if self.mr_mode & FI_MR_ENDPOINT != 0 {
                checked(call!(region.fid() => ops: bind(region.fid(), self.endpoint.fid(), 0)))?;
                checked(call!(region.fid() => ops: control(region.fid(), FI_ENABLE as c_int, null_mut())))?;
            }
            Ok(region)
        }
    }

    #[cold]
    fn read_error(&mut self) -> Option<Completion> {
        // A newer library than these headers may write a longer entry.
        let mut entries = [fi_cq_err_entry::default(); 2];
        // SAFETY: there is room for the entry, and its context is null or one of ours (rule 3).
        unsafe {
            call!(self.cq.0 => ops: readerr(self.cq.0, entries.as_mut_ptr(), 0));
            let context = entries[0].op_context;
            (!context.is_null()).then(|| self.complete(context.cast(), Err(entries[0].err as isize)))
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl Adapter for Endpoint {
    const KIND: Kind = Kind::Libfabric;

    fn limits(&self) -> Limits {
        self.limits
    }

    fn port_info(&self) -> PortInfo {
        let provider = self.description.bytes().take_while(|&byte| byte != b' ');
        let technology = provider.fold(0u64, |digest, byte| digest.rotate_left(7) ^ u64::from(byte));
        PortInfo { technology, subnet: 0, rate: 0 }
    }

    fn open(&mut self) -> std::io::Result<(ConnectionId, Vec<u8>)> {
        Ok((ConnectionId(self.routes.insert(Route::default()) as u32), self.name.clone()))
    }

    fn join(&mut self, connection: ConnectionId, end_address: &[u8]) -> std::result::Result<(), String> {
        // The provider reads as much as its own addresses have, or up to the end of a string.
        let mut name = end_address.to_vec();
        name.resize(name.len().max(self.name.len()) + 1, 0);
        let address = &mut self.routes[connection.0 as usize].address;
        // SAFETY: one address is read, and one written.
        match unsafe { call!(self.av.0 => ops: insert(self.av.0, name.as_ptr().cast(), 1, address, 0, null_mut())) } {
            1 => Ok(()),
            _ => Err(format!("{self} does not accept its address")),
        }
    }

    /// The work that a provider has cannot be stopped, so [`close`](Self::close) waits for it instead.
    fn halt(&mut self, _: ConnectionId) {}

    fn close(&mut self, connection: ConnectionId) -> bool {
        let is_idle = self.routes[connection.0 as usize].outstanding == 0;
        if is_idle {
            self.routes.remove(connection.0 as usize);
            self.refusing.retain(|&it| it != connection);
        }
        is_idle
    }

    fn explain(&self, connection: ConnectionId) -> String {
        let code = self.routes[connection.0 as usize].failure.unwrap_or(FI_EIO as isize);
        format!("{} on {self}", self.library.explain(code))
    }

    fn register(&mut self, span: Span, access: Option<Access>) -> Result<Memory> {
        let flags = match access {
            None => FI_SEND | FI_RECV | FI_READ | FI_WRITE,
            Some(Access::Source) => FI_SEND | FI_WRITE | FI_REMOTE_READ,
            Some(Access::Destination) => FI_READ,
            Some(Access::Both) => FI_SEND | FI_READ | FI_WRITE | FI_REMOTE_READ,
            Some(Access::Window) => FI_SEND | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
        };
        // A short key may be taken already.
        let mut attempts = std::iter::repeat_with(|| self.open_region(span, flags)).take(16);
        let region = attempts.find(|region| !matches!(region, Err(code) if *code == -(FI_ENOKEY as isize)));
        let region = region.unwrap_or(Err(FI_ENOKEY as isize)).map_err(|code| {
            cannot_register(format_args!("register {} KiB", span.len().div_ceil(1024)), self.library.explain(code))
        })?;
        // SAFETY: the region is open (rule 1).
        let (descriptor, key) = unsafe { ((*region.0).mem_desc.expose_provenance() as u64, (*region.0).key) };
        let address = if self.mr_mode & FI_MR_VIRT_ADDR != 0 { span.start().addr() as u64 } else { 0 };
        let handle = self.regions().insert(region);
        Ok(Memory { descriptor, first: Target { address, key }, handle })
    }

    fn deregister(&mut self, memory: Memory) {
        self.regions().remove(memory.handle);
    }

    fn post_receive(&mut self, buffer: u32, piece: Sge) -> Result<bool> {
        let (context, endpoint, span) = (self.context(buffer as usize, None, buffer), self.endpoint.0, piece.span);
        // SAFETY: the buffer is registered, and it and the context outlive the endpoint (rule 3).
        match unsafe {
            call!(endpoint => msg: recv(endpoint, span.start().cast(), span.len(), descriptor(piece), u64::MAX, context))
        } {
            0 => Ok(true),
            AGAIN => Ok(false),
            code => Err(Error::system("post a libfabric receive")(std::io::Error::other(self.library.explain(code)))),
        }
    }

    fn post(&mut self, connection: ConnectionId, work: Work, id: u32) -> bool {
        let Some(&place) = self.free_contexts.last() else { return false };
        let context = self.context(place, Some(connection), id);
        let pieces = match &work {
            Work::Send(pieces) => pieces,
            Work::Fence(piece) | Work::Read(piece, _) | Work::Write(piece, _) => std::slice::from_ref(piece),
        };
        let both = [pieces[0], pieces[pieces.len() - 1]];
        let vectors = both.map(|piece| iovec { iov_base: piece.span.start().cast(), iov_len: piece.span.len() });
        let mut descriptors = both.map(descriptor);
        let (msg_iov, desc, iov_count) = (vectors.as_ptr(), descriptors.as_mut_ptr(), pieces.len());
        let (endpoint, addr) = (self.endpoint.0, self.routes[connection.0 as usize].address);
        let message = fi_msg { msg_iov, desc, iov_count, addr, context, data: 0 };
        let mut access =
            fi_msg_rma { msg_iov, desc, iov_count, addr, context, rma_iov: null(), rma_iov_count: 1, data: 0 };
        let [done, arrived, delivered] =
            [0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE].map(|level| (FI_COMPLETION | level).into());
        // SAFETY: the pieces stay registered, and the context unused, until the work completes (rule 3).
        let code = unsafe {
            match work {
                Work::Send(_) => call!(endpoint => msg: sendmsg(endpoint, &message, arrived)),
                Work::Fence(_) => call!(endpoint => msg: sendmsg(endpoint, &message, delivered)),
                Work::Read(piece, remote) | Work::Write(piece, remote) => {
                    let target = fi_rma_iov { addr: remote.address, len: piece.span.len(), key: remote.key };
                    access.rma_iov = &target;
                    match work {
                        Work::Read(..) => call!(endpoint => rma: readmsg(endpoint, &access, done)),
                        _ => call!(endpoint => rma: writemsg(endpoint, &access, delivered)),
                    }
                }
            }
        };
        let route = &mut self.routes[connection.0 as usize];
        if code == 0 {
            self.free_contexts.pop();
            route.outstanding += 1;
        } else if code != AGAIN && route.failure.replace(code).is_none() {
            self.refusing.push(connection);
        }
        code == 0
    }

    fn poll(&mut self, completions: &mut VecDeque<Completion>) -> Result<bool> {
        let mut batch = [fi_cq_msg_entry::default(); BATCH];
        // SAFETY: there is room for a batch in the queue's format.
        match unsafe { call!(self.cq.0 => ops: read(self.cq.0, batch.as_mut_ptr().cast(), BATCH)) } {
            AGAIN | 0 => return Ok(false),
            count @ 1.. => completions.extend(batch[..count as usize].iter().map(|entry| {
                // SAFETY: the context is one of ours, and the provider is done with it (rule 3).
                unsafe { self.complete(entry.op_context.cast(), Ok(entry.len)) }
            })),
            code if code == -(FI_EAVAIL as isize) => completions.extend(self.read_error()),
            code => return Err(Error::system("poll libfabric")(std::io::Error::other(self.library.explain(code)))),
        }
        Ok(true)
    }

    fn event(&mut self) -> Result<Option<Event>> {
        Ok(self.refusing.pop().map(Event::Failed))
    }

    fn arm(&mut self, waiting: bool) -> bool {
        let longest = SLEEPS[usize::from(!waiting && self.descriptor.is_some())];
        let timed = self.timer.set(Expiration::OneShot(longest.into()), TimerSetTimeFlags::empty()).is_ok();
        // SAFETY: the queue is open, and has a descriptor (rule 1).
        let may_wait = || unsafe { call!(self.fabric.0 => ops: trywait(self.fabric.0, &mut self.cq.fid(), 1)) };
        timed && (self.descriptor.is_none() || may_wait() as isize != AGAIN)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: the descriptor is open for as long as the queue (rule 1).
        let queue = self.descriptor.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) });
        [self.timer.as_fd()].into_iter().chain(queue).collect()
    }
}

fn descriptor(piece: Sge) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(piece.descriptor.expect("nothing is sent inline") as usize)
}
