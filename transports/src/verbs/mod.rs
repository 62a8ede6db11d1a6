//! InfiniBand and RoCE through libibverbs.
//!
//! Each path is one reliable connection. Those of a port share one receive queue and one completion queue.
//!
//! # Rules
//!
//! 1. Each object of the library's is live until its `Owned` is dropped. The order of fields and of locals drops it
//!    before the objects that it was made from.
//! 2. The library's attribute and request structures are plain data, for which zeroes are a value.
//! 3. Memory that is given to the device stays registered, and untouched by the CPU, until its work completes or its
//!    queue is destroyed.

mod events;
mod library;
mod options;
mod port;
mod queue_pair;

use std::collections::{HashMap, VecDeque};
use std::ffi::{CStr, c_int};
use std::mem::{MaybeUninit, zeroed};
use std::net::Ipv6Addr;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};
use std::{fmt, io};

use ferrule_verbs_sys::{
    ibv_access_flags as Flags, ibv_comp_channel, ibv_cq, ibv_mr, ibv_pd, ibv_poll_cq, ibv_post_srq_recv, ibv_recv_wr,
    ibv_req_notify_cq, ibv_srq, ibv_srq_init_attr, ibv_wc, ibv_wc_status,
};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use slab::Slab;

use self::library::{Library, Owned, library};
pub use self::options::Options;
use self::port::Port;
use self::queue_pair::{PairAddress, QueuePair, WrId, entry};
use crate::rdma::adapter::{
    Adapter, Completion, ConnectionId, Event, Limits, Memory, PortInfo, Sge, Target, Work, cannot_register,
};
use crate::rdma::{Rdma, Tuning, open_rails};
use crate::tcp::Scope;
use crate::{Access, Error, Kind, ProcessId, Result, Span};

/// Completions taken in one poll.
const BATCH: usize = 32;
/// No call tells how much a device takes inline, so these are tried in turn. 220 bytes fill four cache lines of a
/// work request on the commonest adapters.
const INLINE_SIZES: [usize; 5] = [220, 128, 96, 48, 0];
/// `IBV_ACCESS_RELAXED_ORDERING`, which older headers lack.
const RELAXED_ORDERING: u32 = 1 << 20;
/// How long a GID with no route is not tried again.
const UNREACHABLE_FOR: Duration = Duration::from_secs(60);

/// The verbs transport.
pub type Verbs = Rdma<Device>;

impl Verbs {
    /// Opens the best ports: InfiniBand before RoCE, then the fastest, then the nearest.
    pub fn open(me: ProcessId, scope: Scope, options: Options, tuning: Tuning) -> Result<Self> {
        let verbs = library()?;
        let devices = Port::choose(verbs, options)?.into_iter().map(|port| Device::open(verbs, port, options, &tuning));
        Self::new(open_rails(devices)?, me, scope, tuning)
    }

    /// The ports in use and what was chosen for each, for people.
    pub fn describe(&self) -> String {
        let describe = |device: &Device| {
            let ordering = if device.is_relaxed { "relaxed" } else { "strict" };
            format!("{}, {}, {ordering} ordering", device.port, device.port.route())
        };
        self.adapters().map(describe).collect::<Vec<_>>().join("; ")
    }
}

#[inline(always)]
fn checked(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        // Some drivers return the error, and others leave it in `errno`.
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// An open port. Each field is dropped before those that it was made from.
pub struct Device {
    pairs: Slab<QueuePair>,
    srq: Owned<ibv_srq>,
    regions: Slab<Owned<ibv_mr>>,
    cq: Owned<ibv_cq>,
    comp_channel: Owned<ibv_comp_channel>,
    pd: Owned<ibv_pd>,
    port: Port,
    verbs: &'static Library,
    limits: Limits,
    is_relaxed: bool,
    /// How many more work requests the completion queue has room for. If their connection fails, each has a completion,
    /// whether it has asked for one or not.
    cq_credits: usize,
    /// With less room than this, all work asks for a completion, so that idle connections cannot hold all the room.
    scarce_below: usize,
    /// The GIDs that had no route from this port, and when. Finding that out again would stall the rank for seconds.
    unreachable: HashMap<Ipv6Addr, Instant>,
    /// Tells a queue pair from an earlier one in the same place, whose completions may still be in the queue.
    serial: u16,
    /// Channels that have refused work with an error, which no completion will tell of.
    refusing: Vec<ConnectionId>,
}

impl Device {
    fn open(verbs: &'static Library, port: Port, options: Options, tuning: &Tuning) -> Result<Self> {
        if port.limits.max_srq == 0 {
            let why = format!("{} has no shared receive queues", port.device);
            return Err(Error::Unusable { why, remedy: "Set FERRULE_TRANSPORTS=shm,libfabric.".into() });
        }
        let receives = tuning.receives().min(port.limits.max_srq_wr as usize);
        // Drivers add an entry and round up to a power of two.
        let completions = ((4 * receives).max(2048).next_power_of_two() - 1).min(port.limits.max_cqe as usize);
        let limits = Limits {
            inline: 0,
            transfer: (port.attributes.max_msg_sz as usize).min(1 << 30),
            gathers: port.limits.max_sge >= 2,
            receives: receives.min(completions / 2),
            needs_polling: false,
            poll_cost: 4,
        };
        let cq_credits = completions - limits.receives;
        let failed = |error| cannot_register(format_args!("create queues on {}", port.device), error);
        verbs.protect_from_fork();
        // SAFETY: each object is made from live ones, which the order of locals and of fields drops after it (rule 1).
        let mut device = unsafe {
            let context = port.context.raw;
            let pd = Owned::new((verbs.ibv_alloc_pd)(context), verbs.ibv_dealloc_pd).map_err(failed)?;
            let comp_channel = (verbs.ibv_create_comp_channel)(context);
            let comp_channel = Owned::new(comp_channel, verbs.ibv_destroy_comp_channel).map_err(failed)?;
            let cq = (verbs.ibv_create_cq)(context, completions as c_int, null_mut(), comp_channel.raw, 0);
            let cq = Owned::new(cq, verbs.ibv_destroy_cq).map_err(failed)?;
            let mut wish: ibv_srq_init_attr = zeroed();
            (wish.attr.max_wr, wish.attr.max_sge) = (limits.receives as u32, 1);
            let srq = Owned::new((verbs.ibv_create_srq)(pd.raw, &mut wish), verbs.ibv_destroy_srq).map_err(failed)?;
            let (pairs, regions, is_relaxed) = (Slab::new(), Slab::new(), options.wants_relaxed_ordering());
            Self {
                pairs,
                srq,
                regions,
                cq,
                comp_channel,
                pd,
                port,
                verbs,
                limits,
                is_relaxed,
                cq_credits,
                scarce_below: cq_credits / 2,
                unreachable: HashMap::new(),
                serial: 0,
                refusing: Vec::new(),
            }
        };
        for descriptor in device.descriptors() {
            fcntl(descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
                .map_err(Error::system("set up a device's events"))?;
        }
        // An adapter that has no queue pair to spare says so when one is needed.
        let inline = INLINE_SIZES.into_iter().find_map(|size| Some(QueuePair::new(&device, size).ok()?.inline));
        device.limits.inline = inline.unwrap_or(0);
        device.is_relaxed = device.is_relaxed && device.takes_relaxed_ordering();
        Ok(device)
    }

    /// Libraries before rdma-core 28 refuse the flag.
    fn takes_relaxed_ordering(&mut self) -> bool {
        let mut byte = 0;
        // SAFETY: the byte outlives its registration (rule 3).
        let probe = self.register(unsafe { Span::new(&mut byte, 1) }, None);
        probe.map(|memory| self.deregister(memory)).is_ok()
    }

    #[cold]
    fn refuse(&mut self, connection: ConnectionId, error: &io::Error) -> bool {
        if self.pairs[connection.0 as usize].failure.replace(error.to_string()).is_none() {
            self.refusing.push(connection);
        }
        false
    }

    /// Sees to the completion of work that we posted.
    #[inline]
    fn complete(&mut self, wr_id: WrId, status: ibv_wc_status::Type, completions: &mut VecDeque<Completion>) {
        let pair = self.pairs.get_mut(wr_id.connection.0 as usize).filter(|pair| pair.serial == wr_id.serial);
        let Some(pair) = pair.filter(|pair| pair.failure.is_none()) else { return };
        if status == ibv_wc_status::IBV_WC_SUCCESS {
            self.cq_credits += usize::from(wr_id.slots);
            pair.acknowledge(wr_id.slots).for_each(|id| completions.push_back(Completion::Done { id }));
        } else {
            // SAFETY: the library returns a static string for any status.
            let text = unsafe { CStr::from_ptr((self.verbs.ibv_wc_status_str)(status)) };
            pair.failure = Some(text.to_string_lossy().into());
            completions.push_back(Completion::Failed { connection: wr_id.connection });
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.port.device, self.port.number)
    }
}

impl Adapter for Device {
    const KIND: Kind = Kind::Verbs;

    fn limits(&self) -> Limits {
        self.limits
    }

    fn port_info(&self) -> PortInfo {
        self.port.info()
    }

    fn open(&mut self) -> io::Result<(ConnectionId, Vec<u8>)> {
        self.serial = self.serial.wrapping_add(1);
        let pair = QueuePair::new(self, self.limits.inline)?;
        let end_address = pair.end_address();
        Ok((ConnectionId(self.pairs.insert(pair) as u32), end_address))
    }

    fn join(&mut self, connection: ConnectionId, end_address: &[u8]) -> std::result::Result<(), String> {
        let end_address = PairAddress::decode(end_address).ok_or("its address makes no sense")?;
        if self.unreachable.get(&end_address.gid).is_some_and(|since| since.elapsed() < UNREACHABLE_FOR) {
            return Err(format!("{self} has no route to {}", end_address.gid.to_canonical()));
        }
        let joined = self.pairs[connection.0 as usize].join(self.verbs, &self.port, &end_address);
        if joined.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
            self.unreachable.insert(end_address.gid, Instant::now());
        }
        joined.map_err(|error| format!("cannot connect from {self}: {error}"))
    }

    fn halt(&mut self, connection: ConnectionId) {
        self.pairs[connection.0 as usize].halt(self.verbs);
    }

    fn close(&mut self, connection: ConnectionId) -> bool {
        self.cq_credits += self.pairs.remove(connection.0 as usize).outstanding();
        self.refusing.retain(|&it| it != connection);
        true
    }

    fn explain(&self, connection: ConnectionId) -> String {
        let failure = self.pairs[connection.0 as usize].failure.as_deref();
        format!("{} on {self}", failure.unwrap_or("the queue pair has failed"))
    }

    fn register(&mut self, span: Span, access: Option<Access>) -> Result<Memory> {
        let (write, serve) = (Flags::IBV_ACCESS_LOCAL_WRITE.0, Flags::IBV_ACCESS_REMOTE_READ.0);
        let relaxed = if self.is_relaxed { RELAXED_ORDERING } else { 0 };
        let flags = match access {
            None | Some(Access::Destination) => write | relaxed,
            Some(Access::Source) => serve | relaxed,
            Some(Access::Both) => write | serve | relaxed,
            Some(Access::Window) => write | serve | Flags::IBV_ACCESS_REMOTE_WRITE.0,
        };
        // SAFETY: the span is valid until it is deregistered, and regions are dropped before their domain (rules 1 and
        // 3).
        let (lkey, rkey, region) = unsafe {
            let region = (self.verbs.ibv_reg_mr)(self.pd.raw, span.start().cast(), span.len(), flags as c_int);
            let region = Owned::new(region, self.verbs.ibv_dereg_mr)
                .map_err(|error| cannot_register(format_args!("register {} KiB", span.len().div_ceil(1024)), error))?;
            ((*region.raw).lkey, (*region.raw).rkey, region)
        };
        let first = Target { address: span.start().addr() as u64, key: rkey.into() };
        Ok(Memory { descriptor: lkey.into(), first, handle: self.regions.insert(region) })
    }

    fn deregister(&mut self, memory: Memory) {
        self.regions.remove(memory.handle);
    }

    #[inline(always)]
    fn post_receive(&mut self, buffer: u32, piece: Sge) -> Result<bool> {
        let mut entry = entry(piece);
        let mut request = ibv_recv_wr { wr_id: buffer.into(), next: null_mut(), sg_list: &mut entry, num_sge: 1 };
        // SAFETY: the buffer is registered for as long as the queue lives (rule 3).
        let code = unsafe { ibv_post_srq_recv(self.srq.raw, &mut request, &mut null_mut()) };
        checked(code).map(|()| true).map_err(Error::system("post an RDMA receive buffer"))
    }

    #[inline(always)]
    fn post(&mut self, connection: ConnectionId, work: Work, id: u32) -> bool {
        let pair = &mut self.pairs[connection.0 as usize];
        if self.cq_credits == 0 || !pair.has_room() {
            return false;
        }
        match pair.post(connection, work, id, self.cq_credits < self.scarce_below) {
            Ok(()) => self.cq_credits -= 1,
            Err(error) => return self.refuse(connection, &error),
        }
        true
    }

    #[inline(always)]
    fn poll(&mut self, completions: &mut VecDeque<Completion>) -> Result<bool> {
        let mut batch = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
        // SAFETY: there is room for a batch.
        let count = unsafe { ibv_poll_cq(self.cq.raw, BATCH as c_int, batch.as_mut_ptr().cast()) };
        checked(count.min(0)).map_err(Error::system("poll an RDMA completion queue"))?;
        for entry in batch[..count as usize].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: the device always writes these two fields.
            let (bits, status) = unsafe { ((*entry).wr_id, (*entry).status) };
            if let Some(wr_id) = WrId::decode(bits) {
                self.complete(wr_id, status, completions);
            } else {
                // SAFETY: it writes this one for a receive that succeeds.
                let len = if status == ibv_wc_status::IBV_WC_SUCCESS { unsafe { (*entry).byte_len } } else { 0 };
                completions.push_back(Completion::Received { buffer: bits as u32, len });
            }
        }
        Ok(count > 0)
    }

    fn event(&mut self) -> Result<Option<Event>> {
        self.next_event()
    }

    fn arm(&mut self, _: bool) -> bool {
        // SAFETY: the channel does not block, and its only queue is live (rule 1).
        unsafe {
            while (self.verbs.ibv_get_cq_event)(self.comp_channel.raw, &mut null_mut(), &mut null_mut()) == 0 {
                (self.verbs.ibv_ack_cq_events)(self.cq.raw, 1);
            }
            ibv_req_notify_cq(self.cq.raw, 0) == 0
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: each descriptor is open for as long as the object that has it (rule 1).
        unsafe { [(*self.comp_channel.raw).fd, (*self.port.context.raw).async_fd].map(|it| BorrowedFd::borrow_raw(it)) }
            .into()
    }
}
