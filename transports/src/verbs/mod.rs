//! InfiniBand and RoCE through libibverbs.
//!
//! Each pair that talks has one reliable connection. They all share one receive queue and one completion queue.

mod library;
mod port;
mod queue_pair;

use std::ffi::{CStr, c_int};
use std::io;
use std::mem::{MaybeUninit, zeroed};
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rdma_sys::{
    ibv_access_flags as Flags, ibv_comp_channel, ibv_cq, ibv_mr, ibv_pd, ibv_poll_cq, ibv_post_srq_recv, ibv_recv_wr,
    ibv_req_notify_cq, ibv_srq, ibv_srq_init_attr, ibv_wc, ibv_wc_status,
};
use slab::Slab;

use self::library::{Library, Owned, library};
pub use self::port::Choice;
use self::port::Port;
use self::queue_pair::{QueuePair, entry};
use crate::rdma::adapter::{Adapter, Completion, Limits, Memory, Piece, Work, cannot_register, unlock_memory};
use crate::rdma::{RECEIVES, Rdma};
use crate::table::Table;
use crate::tcp::Scope;
use crate::{Access, Error, Kind, Peer, ProcessId, RemoteAddress, Result, Span};

/// Completions taken in one poll.
const BATCH: usize = 32;
const COMPLETIONS: c_int = 16 << 10;
/// No call tells how much a device takes inline, so these are tried in turn. 220 bytes fill four cache lines of a
/// work request on the commonest adapters.
const INLINE_SIZES: [usize; 5] = [220, 128, 96, 48, 0];

/// The verbs transport.
pub type Verbs = Rdma<Device>;

impl Verbs {
    /// Opens the best port: InfiniBand before RoCE, then the fastest, then the nearest.
    pub fn open(me: ProcessId, scope: Scope, choice: Choice) -> Result<Self> {
        Self::new(Device::open(choice)?, me, scope)
    }

    /// The port in use and its address, for people.
    pub fn describe(&self) -> String {
        self.adapter().port.to_string()
    }
}

/// What a work request's id stands for. That of a receive is just its buffer's number, with no places.
#[derive(Clone, Copy)]
struct Receipt {
    peer: Peer,
    id: Option<u32>,
    /// The places in the send queue that its completion frees.
    places: u8,
}

impl Receipt {
    const SENT: u64 = 1 << 31;
    const NO_ID: u32 = (1 << 23) - 1;

    fn encode(self) -> u64 {
        let id = self.id.unwrap_or(Self::NO_ID);
        u64::from(self.peer.0) << 32 | Self::SENT | u64::from(id) << 8 | u64::from(self.places)
    }

    fn decode(bits: u64) -> Option<Self> {
        let id = Some((bits >> 8) as u32 & Self::NO_ID).filter(|&id| id != Self::NO_ID);
        (bits & Self::SENT != 0).then_some(Self { peer: Peer((bits >> 32) as u32), id, places: bits as u8 })
    }
}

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
    pairs: Table<Option<QueuePair>>,
    srq: Owned<ibv_srq>,
    regions: Slab<Owned<ibv_mr>>,
    cq: Owned<ibv_cq>,
    channel: Owned<ibv_comp_channel>,
    pd: Owned<ibv_pd>,
    port: Port,
    verbs: &'static Library,
    limits: Limits,
}

impl Device {
    fn open(choice: Choice) -> Result<Self> {
        let verbs = library()?;
        let port = Port::choose(verbs, choice)?;
        if port.limits.max_srq == 0 {
            let why = format!("{} has no shared receive queues", port.device);
            return Err(Error::Unusable { why, remedy: "Set FERRULE_TRANSPORTS=shm,libfabric.".into() });
        }
        unlock_memory();
        let (completions, receives) =
            (COMPLETIONS.min(port.limits.max_cqe), RECEIVES.min(port.limits.max_srq_wr as usize));
        let limits = Limits {
            inline: 0,
            transfer: (port.attributes.max_msg_sz as usize).min(1 << 30),
            gathers: port.limits.max_sge >= 2,
            receives,
            // The other half is for inline sends that are signalled, and for what a failed link flushes.
            in_flight: (completions as usize).saturating_sub(receives) / 2,
            needs_polling: false,
        };
        let failed = |error| cannot_register(format_args!("create queues on {}", port.device), error);
        // SAFETY: each object is made from live ones, which the order of locals and of fields drops after it.
        let mut device = unsafe {
            // On older kernels, copy-on-write after a `fork` would take registered pages from under the device. This
            // does nothing on newer ones, and fails only if the program has itself registered memory without it.
            (verbs.ibv_fork_init)();
            let context = port.context.raw;
            let pd = Owned::new((verbs.ibv_alloc_pd)(context), verbs.ibv_dealloc_pd).map_err(failed)?;
            let channel = (verbs.ibv_create_comp_channel)(context);
            let channel = Owned::new(channel, verbs.ibv_destroy_comp_channel).map_err(failed)?;
            let cq = (verbs.ibv_create_cq)(context, completions, null_mut(), channel.raw, 0);
            let cq = Owned::new(cq, verbs.ibv_destroy_cq).map_err(failed)?;
            let mut wish: ibv_srq_init_attr = zeroed();
            (wish.attr.max_wr, wish.attr.max_sge) = (receives as u32, 1);
            let srq = Owned::new((verbs.ibv_create_srq)(pd.raw, &mut wish), verbs.ibv_destroy_srq).map_err(failed)?;
            Self { pairs: Table::default(), srq, regions: Slab::new(), cq, channel, pd, port, verbs, limits }
        };
        let unblocked = fcntl(device.descriptors()[0], FcntlArg::F_SETFL(OFlag::O_NONBLOCK));
        unblocked.map_err(Error::system("set up a completion channel"))?;
        let inline = INLINE_SIZES.into_iter().find_map(|size| Some(QueuePair::new(&device, size).ok()?.inline));
        let failed = || {
            cannot_register(format_args!("create a queue pair on {}", device.port.device), io::Error::last_os_error())
        };
        device.limits.inline = inline.ok_or_else(failed)?;
        Ok(device)
    }

    #[inline]
    fn pair(&mut self, peer: Peer) -> &mut QueuePair {
        self.pairs[peer].as_mut().expect("the link is prepared")
    }

    #[cold]
    fn explain(&self, status: ibv_wc_status::Type) -> String {
        // SAFETY: the library returns a static string for any status.
        let text = unsafe { CStr::from_ptr((self.verbs.ibv_wc_status_str)(status)) }.to_string_lossy();
        let hint = "; its node or the link is down, or the two ports are on different fabrics";
        format!("{text} on {}{}", self.port, if status == ibv_wc_status::IBV_WC_RETRY_EXC_ERR { hint } else { "" })
    }
}

impl Adapter for Device {
    const KIND: Kind = Kind::Verbs;

    fn limits(&self) -> Limits {
        self.limits
    }

    fn prepare(&mut self, peer: Peer) -> std::result::Result<Vec<u8>, String> {
        let pair = QueuePair::new(self, self.limits.inline);
        let pair = pair.map_err(|error| cannot_register("create a queue pair", error).to_string())?;
        Ok(self.pairs.entry(peer).insert(pair).offer())
    }

    fn join(&mut self, peer: Peer, offer: &[u8]) -> std::result::Result<(), String> {
        let joined = self.pairs[peer].as_ref().expect("the link is prepared").join(self.verbs, &self.port, offer);
        joined.map_err(|error| {
            format!("cannot connect from {}: {error}. Choose ports on one fabric with FERRULE_VERBS_DEVICE", self.port)
        })
    }

    fn register(&mut self, span: Span, access: Option<Access>) -> Result<Memory> {
        let flags = match access {
            None | Some(Access::Destination) => Flags::IBV_ACCESS_LOCAL_WRITE,
            Some(Access::Source) => Flags::IBV_ACCESS_REMOTE_READ,
            Some(Access::Full) => {
                Flags::IBV_ACCESS_LOCAL_WRITE | Flags::IBV_ACCESS_REMOTE_READ | Flags::IBV_ACCESS_REMOTE_WRITE
            }
        };
        // SAFETY: the span is valid until it is deregistered, and regions are dropped before their domain.
        let (lkey, rkey, region) = unsafe {
            let region = (self.verbs.ibv_reg_mr)(self.pd.raw, span.start().cast(), span.len(), flags.0 as c_int);
            let region = Owned::new(region, self.verbs.ibv_dereg_mr)
                .map_err(|error| cannot_register(format_args!("register {} KiB", span.len().div_ceil(1024)), error))?;
            ((*region.raw).lkey, (*region.raw).rkey, region)
        };
        let remote = RemoteAddress { address: span.start().addr() as u64, key: rkey.into() };
        Ok(Memory { whole: Piece { span, descriptor: lkey.into() }, remote, handle: self.regions.insert(region) })
    }

    fn deregister(&mut self, memory: Memory) {
        self.regions.remove(memory.handle);
    }

    #[inline]
    fn post_receive(&mut self, buffer: u32, piece: Piece) -> Result<bool> {
        let mut entry = entry(piece);
        let mut request = ibv_recv_wr { wr_id: buffer.into(), next: null_mut(), sg_list: &mut entry, num_sge: 1 };
        // SAFETY: the buffer is registered for as long as the queue lives.
        let code = unsafe { ibv_post_srq_recv(self.srq.raw, &mut request, &mut null_mut()) };
        checked(code).map(|()| true).map_err(Error::system("post an RDMA receive buffer"))
    }

    #[inline]
    fn post(&mut self, to: Peer, work: Work, id: Option<u32>) -> std::result::Result<bool, String> {
        self.pair(to).post(work, Receipt { peer: to, id, places: 0 }).map_err(|error| error.to_string())
    }

    #[inline]
    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<()> {
        let mut batch = [const { MaybeUninit::<ibv_wc>::uninit() }; BATCH];
        // SAFETY: there is room for a batch.
        let count = unsafe { ibv_poll_cq(self.cq.raw, BATCH as c_int, batch.as_mut_ptr().cast()) };
        checked(count.min(0)).map_err(Error::system("poll an RDMA completion queue"))?;
        for entry in batch[..count as usize].iter().map(MaybeUninit::as_ptr) {
            // SAFETY: the device always writes these two fields.
            let (bits, status) = unsafe { ((*entry).wr_id, (*entry).status) };
            let succeeded = status == ibv_wc_status::IBV_WC_SUCCESS;
            let Some(Receipt { peer, id, places }) = Receipt::decode(bits) else {
                // SAFETY: it writes this one for a receive that succeeds.
                let len = if succeeded { unsafe { (*entry).byte_len as usize } } else { 0 };
                completions.push(Completion::Received { buffer: bits as u32, len });
                continue;
            };
            self.pair(peer).room += u32::from(places);
            if succeeded {
                completions.extend(id.map(|id| Completion::Done { id }));
            } else {
                completions.push(Completion::Failed { id, peer: Some(peer), why: self.explain(status) });
            }
        }
        Ok(())
    }

    fn arm(&mut self, _: bool) -> bool {
        // SAFETY: the channel does not block, and its only queue is live.
        unsafe {
            while (self.verbs.ibv_get_cq_event)(self.channel.raw, &mut null_mut(), &mut null_mut()) == 0 {
                (self.verbs.ibv_ack_cq_events)(self.cq.raw, 1);
            }
            ibv_req_notify_cq(self.cq.raw, 0) == 0
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        // SAFETY: the descriptor is open for as long as the channel.
        vec![unsafe { BorrowedFd::borrow_raw((*self.channel.raw).fd) }]
    }
}
