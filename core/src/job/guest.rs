//! A job that is started over a communicator of another [copy](super::copies) of the library, in place of a launcher.
//!
//! A launcher has one connection to each rank. So the first copy to join is the *host*, and one that starts later is its
//! *guest*: it has the same ranks, but an engine and transports of its own. The two share no more than is in [`Host`], so
//! they may be of different releases.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_bootstrap::{self as bootstrap, Command, Job, Listener, NodeMap};

use super::copies::{self, Outcome};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::{error, note};

/// A communicator, as another copy can use it.
#[repr(C)]
pub struct Host {
    comm: *mut c_void,
    rank: u32,
    size: u32,
    /// Equal for the ranks that share memory.
    node: u64,
    /// Takes the communicator, this rank's bytes and their number, and room for as many from each rank.
    allgather: unsafe extern "C" fn(*mut c_void, *const u8, usize, *mut u8) -> Outcome,
    abort: unsafe extern "C" fn(*mut c_void, i32) -> !,
    release: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: it stands for a `Comm`, which any thread may use.
unsafe impl Send for Host {}

impl From<Comm> for Host {
    fn from(comm: Comm) -> Self {
        unsafe extern "C" fn allgather(comm: *mut c_void, mine: *const u8, len: usize, all: *mut u8) -> Outcome {
            // SAFETY: `Host::allgather` passes the box from below, and its own bytes.
            let (comm, mine) = unsafe { (&*comm.cast::<Comm>(), std::slice::from_raw_parts(mine, len)) };
            // SAFETY: it has room for so many bytes too.
            let all = unsafe { std::slice::from_raw_parts_mut(all, len * comm.size()) };
            let lists = comm.together(async |team| team.allgather_lists(mine).await);
            lists.map(|lists| all.iter_mut().zip(lists.concat()).for_each(|(place, byte)| *place = byte)).into()
        }
        unsafe extern "C" fn abort(comm: *mut c_void, status: i32) -> ! {
            // SAFETY: it is the box from below.
            unsafe { &*comm.cast::<Comm>() }.runtime().abort(status)
        }
        unsafe extern "C" fn release(comm: *mut c_void) {
            // SAFETY: it is the box from below, and this is its last use.
            drop(unsafe { Box::from_raw(comm.cast::<Comm>()) });
        }
        let process = comm.runtime().process();
        let node = process.id().job.wrapping_add(process.node_of(process.me()).into());
        let (rank, size) = (comm.rank().0, comm.size() as u32);
        Self { comm: Box::into_raw(Box::new(comm)).cast(), rank, size, node, allgather, abort, release }
    }
}

impl Host {
    /// Everyone's bytes, of which all have as many.
    fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let mut all = vec![0; mine.len() * self.size as usize];
        // SAFETY: these are the arguments that it takes.
        unsafe { (self.allgather)(self.comm, mine.as_ptr(), mine.len(), all.as_mut_ptr()) }
            .or(Class::Other)
            .map(|()| all)
    }

    fn allgather_word(&self, mine: u64) -> Result<Vec<u64>> {
        Ok(self.allgather(&mine.to_le_bytes())?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// The one that another copy `make`s in the place that it is given, unless that fails.
    ///
    /// # Safety
    ///
    /// `make` fills the place if it succeeds.
    pub unsafe fn made_by(make: impl FnOnce(&mut MaybeUninit<Self>) -> Outcome, class: Class) -> Result<Self> {
        let mut host = MaybeUninit::uninit();
        // SAFETY: the caller vouches for it.
        make(&mut host).or(class).map(|()| unsafe { host.assume_init() })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: this is the communicator's last use.
        unsafe { (self.release)(self.comm) }
    }
}

/// What each copy offers to those that start after it.
#[repr(C)]
struct Offer {
    /// Whether this copy has joined a launcher's job of several ranks, in this very process.
    is_host: extern "C" fn() -> bool,
    /// Makes a host of all that job's ranks, together with them.
    open: extern "C" fn(&mut MaybeUninit<Host>) -> Outcome,
}

const OFFER_NOTE: u32 = 1;
static OFFER: Offer = Offer { is_host, open };
note!(OFFER_NOTE, OFFER);

/// The process that has joined, and its world until it leaves.
static WORLD: Mutex<Option<(u32, Option<Comm>)>> = Mutex::new(None);

fn world() -> MutexGuard<'static, Option<(u32, Option<Comm>)>> {
    WORLD.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn is_host() -> bool {
    world().as_ref().is_some_and(|&(pid, _)| pid == std::process::id())
}

extern "C" fn open(host: &mut MaybeUninit<Host>) -> Outcome {
    let world = world().clone().and_then(|(_, world)| world);
    let world = world.ok_or_else(|| error!(Other, "another MPI library in this process has already left the job"));
    // The program's other threads may be using the world itself.
    let comm = world.and_then(|world| Comm::from_group(world.runtime(), world.group(), "ferrule guest", None));
    comm.map(|comm| _ = host.write(comm.into())).into()
}

/// Lets the copies that start from now on join the job of this `world`.
pub(super) fn offer(world: &Comm) {
    if world.size() > 1 {
        *self::world() = Some((std::process::id(), Some(world.clone())));
    }
}

/// Takes that back, if this `world` is the one on offer.
pub(super) fn withdraw(world: &Comm) {
    let is_it = |offered: &mut Comm| offered.runtime() == world.runtime();
    let offered = self::world().as_mut().and_then(|(_, offered)| offered.take_if(is_it));
    drop(offered);
}

/// The world of the copy that has joined the job, if one has. All its ranks must ask for it.
pub(super) fn find_host() -> Result<Option<Host>> {
    // SAFETY: this kind of note names an offer, whose `open` fills the place if it succeeds.
    unsafe {
        let offer = copies::find::<Offer>(OFFER_NOTE).into_iter().find(|offer| (offer.is_host)());
        offer.map(|offer| Host::made_by(|host| (offer.open)(host), Class::Other)).transpose()
    }
}

pub(super) struct Guest {
    host: Host,
    id: u64,
    nodes: NodeMap,
    addresses: Vec<Vec<u8>>,
}

impl Guest {
    /// All the `host`'s ranks call it.
    pub(super) fn of(host: Host) -> Result<Self> {
        let id = getrandom::u64().map_err(|cause| error!(Other, "cannot draw a job id: {cause}"))?;
        let (id, nodes) = (host.allgather_word(id)?[0], host.allgather_word(host.node)?.into_iter().collect());
        Ok(Self { host, id, nodes, addresses: Vec::new() })
    }
}

fn needs_launcher<T>() -> bootstrap::Result<T> {
    Err(bootstrap::Error::Refused("only the first MPI library to start in a process can spawn or use names".into()))
}

impl Job for Guest {
    fn id(&self) -> u64 {
        self.id
    }

    fn rank(&self) -> u32 {
        self.host.rank
    }

    fn nodes(&self) -> NodeMap {
        self.nodes.clone()
    }

    fn app_number(&mut self) -> Option<u32> {
        None
    }

    fn universe_size(&mut self) -> Option<u32> {
        None
    }

    fn exchange(&mut self, address: &[u8]) -> bootstrap::Result<()> {
        let exchange = || {
            let lens = self.host.allgather_word(address.len() as u64)?;
            let mut padded = address.to_vec();
            padded.resize(lens.iter().fold(1, |longest, &len| longest.max(len as usize)), 0);
            let all = self.host.allgather(&padded)?;
            Result::Ok(all.chunks(padded.len()).zip(lens).map(|(bytes, len)| bytes[..len as usize].into()).collect())
        };
        self.addresses =
            exchange().map_err(|error: crate::error::Error| bootstrap::Error::Broken(error.to_string()))?;
        Ok(())
    }

    fn address(&mut self, rank: u32) -> bootstrap::Result<Vec<u8>> {
        Ok(self.addresses[rank as usize].clone())
    }

    fn spawn(&mut self, _: &[Command], _: &str) -> bootstrap::Result<Option<u64>> {
        needs_launcher()
    }

    fn parent_port(&mut self) -> bootstrap::Result<Option<String>> {
        Ok(None)
    }

    fn publish(&mut self, _: &str, _: &str) -> bootstrap::Result<()> {
        needs_launcher()
    }

    fn lookup(&mut self, _: &str) -> bootstrap::Result<String> {
        needs_launcher()
    }

    fn unpublish(&mut self, _: &str) -> bootstrap::Result<()> {
        needs_launcher()
    }

    fn listener(&self) -> Listener {
        Listener::Reader
    }

    fn is_guest(&self) -> bool {
        true
    }

    fn finalize(&mut self) -> bootstrap::Result<()> {
        Ok(())
    }

    fn abort(&mut self, status: i32) {
        // SAFETY: these are the arguments that it takes.
        unsafe { (self.host.abort)(self.host.comm, status) }
    }
}
