//! The runtime: one process's instance of MPI. It keeps the engine behind a lock, and makes threads wait for it.
//!
//! A blocking call [waits](wait): it spins, yields and then [parks](parker). An operation of many steps is a
//! [task](tasks). While the program computes, a [progress thread](progress_thread) drives the engine, and while it
//! awaits futures, the [`reactor`] does.
//! When a rank dies, [`recovery`] fails what depended on it. A process may have several runtimes, its [`channels`].

mod affinity;
mod blocked;
mod channels;
mod contexts;
mod dynamic;
mod open;
mod oversubscription;
mod parker;
mod participants;
mod progress_thread;
mod reactor;
mod recovery;
mod requests;
mod roster;
mod scheduler;
mod segments;
mod startup;
mod tasks;
mod wait;

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;

use crossbeam_utils::CachePadded;
use ferrule_hwloc_topo::Level;
use ferrule_transports::NodeMemory;

pub(crate) use self::blocked::Awaited;
pub(crate) use self::contexts::{ContextTable, OwnContext};
pub use self::open::probe_transport;
pub(crate) use self::participants::Participants;
#[cfg(fuzzing)]
pub use self::recovery::fuzz_notice;
pub(crate) use self::recovery::{Agreed, Enrolment};
pub use self::requests::{Batch, Found};
pub(crate) use self::roster::Roster;
pub use self::scheduler::{Scheduler, Sleeper, Work};
pub use self::startup::Surroundings;
use crate::engine::{Attachment, Engine, Signals, Traffic};
use crate::error::Result;
use crate::info::Info;
use crate::lock::{BiasedLock, Guard, OwnerGuard};
use crate::process::Process;
use crate::settings::Settings;

/// This process's membership of its job, and the engine that carries its messages. Cheap to clone, and safe to use from
/// any number of threads.
#[derive(Clone)]
pub struct Runtime(Arc<Inner>);

impl PartialEq for Runtime {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

struct Inner {
    locked: BiasedLock<Locked>,
    /// All of the process's, if it has several. Threads on any of them read it, so it is apart from what is written.
    channels: CachePadded<OnceLock<Arc<[Runtime]>>>,
    vain_visit: channels::VainVisit,
    signals: Arc<Signals>,
    /// `FERRULE_SPINS`.
    spins: u32,
    /// What a poll that finds nothing costs, counted in polls of shared memory.
    poll_cost: AtomicU32,
    /// Tests in a row that have found nothing.
    idle_tests: AtomicU32,
    /// Counts what has moved without a poll here: watches of shared memory that have ended, and other channels.
    unseen_movements: AtomicU32,
    oversubscription: oversubscription::Oversubscription,
    affinity: OnceLock<affinity::Affinity>,
    scheduler: Arc<dyn Scheduler>,
    followers: parker::Followers,
    progress_thread: progress_thread::ProgressThread,
    /// The thread that waits for the job's other ranks, until someone has waited for it.
    exchange: Mutex<Option<JoinHandle<Vec<NodeMemory>>>>,
    process: Arc<Process>,
    contexts: Arc<contexts::Contexts>,
    mailbox: Arc<recovery::Mailbox>,
    segments: segments::Segments,
    ports: dynamic::Ports,
    waiters: blocked::Waiters,
    stragglers: blocked::Stragglers,
    reactor: Arc<reactor::Reactor>,
    attachment: Arc<Attachment>,
}

/// What the lock guards.
pub(crate) struct Locked {
    engine: Engine,
    recovery: recovery::Recovery,
    /// If a thread sleeps on the transports, the engine's epoch when it parked or was last woken.
    leader: Option<u64>,
    scheduler: Arc<dyn Scheduler>,
}

impl Deref for Locked {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        &self.engine
    }
}

impl DerefMut for Locked {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl Runtime {
    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, Locked> {
        self.0.locked.lock()
    }

    /// Locks for a new operation, which is to see the latest news of losses.
    #[inline(always)]
    pub(crate) fn lock_with_news(&self) -> Guard<'_, Locked> {
        let mut engine = self.lock();
        engine.heed_news();
        engine
    }

    /// Locks if that is free of cost.
    #[inline(always)]
    pub(crate) fn lock_as_owner(&self) -> Option<OwnerGuard<'_, Locked>> {
        self.0.locked.lock_as_owner()
    }

    #[inline(always)]
    pub(crate) fn process(&self) -> &Process {
        &self.0.process
    }

    pub(crate) fn segments(&self) -> &segments::Segments {
        &self.0.segments
    }

    /// Where the process's own buffer for buffered sends is attached.
    #[inline]
    pub fn attachment(&self) -> &Attachment {
        &self.0.attachment
    }

    /// Takes the program's word, as in `MPI_THREAD_SINGLE`, that it starts no threads.
    pub fn expect_one_thread(&self) {
        self.channels().iter().for_each(|channel| channel.lock().expect_one_thread());
    }

    /// The settings in force.
    #[inline(always)]
    pub fn settings(&self) -> &Settings {
        self.process().settings()
    }

    /// Whether this is a child that has forked from the process that joined the job, and so is no member of it.
    pub fn is_forked(&self) -> bool {
        self.process().is_forked()
    }

    /// `MPI_APPNUM`.
    pub fn app_number(&self) -> Option<u32> {
        self.process().origin().app_number
    }

    /// `MPI_UNIVERSE_SIZE`.
    pub fn universe_size(&self) -> Option<u32> {
        self.process().origin().universe_size
    }

    /// `MPI_Get_hw_resource_info`: for each kind of hardware, whether this process is confined to one of it.
    pub fn hardware_info(&self) -> Result<Info> {
        let (machine, cpus) = self.process().hardware(false);
        let mut info = Info::default();
        for level in Level::ALL.into_iter().filter(|&level| machine.at(level).next().is_some()) {
            info.set(&format!("hwloc://{level}"), &machine.enclosing(level, &cpus).is_some().to_string())?;
        }
        Ok(info)
    }

    /// What each transport of each channel has carried so far.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.channels().iter().flat_map(|channel| channel.lock().traffic()).collect()
    }

    /// Prints a message on stderr, after this process's rank and host.
    pub fn say(&self, message: impl std::fmt::Display) {
        self.process().say(message);
    }

    /// Ends the whole job with `status`, keeping what this process has printed.
    pub fn abort(&self, status: i32) -> ! {
        self.process().abort(status)
    }

    /// Ends this process alone, which a job that [outlives its ranks](Runtime::outlives_ranks) counts as a loss.
    pub fn exit(&self, status: i32) -> ! {
        self.process().exit(status)
    }
}
