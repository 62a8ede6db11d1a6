//! This process's place in its job, and its voice on stderr.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ferrule_bootstrap::report::{Finding, News};
use ferrule_bootstrap::{Hardware, Job, Listener, NodeMap};
use ferrule_hwloc_topo::{Cpus, Machine};
use ferrule_observe::source::Site;
use ferrule_transports::{Detour, EndpointAddress, NodeMemory, Peer, ProcessId};
use nix::time::ClockId;

use crate::channel::Channel;
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::{error, log};

/// What the launcher says of how the process was started. It is asked at once, since it may be busy later.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) app_number: Option<u32>,
    pub(crate) universe_size: Option<u32>,
    /// Where the job that has spawned this one waits for it.
    pub(crate) parent_port: Option<String>,
}

/// The process as one of its channels sees it. They have the launcher in common, but not the node's memory.
pub(crate) struct Process {
    id: ProcessId,
    channel: Channel,
    /// Its id in the system.
    pid: u32,
    nodes: NodeMap,
    settings: Settings,
    origin: Origin,
    /// The job goes on when a rank dies.
    is_tolerant: bool,
    job: Arc<Mutex<Box<dyn Job>>>,
    /// What the launcher has told of the node, but for its adapters.
    hardware: Arc<OnceLock<Option<Hardware>>>,
    node_memory: OnceLock<Arc<NodeMemory>>,
    /// A bit for each warning given, unless the node's memory keeps them.
    warnings: AtomicU64,
    /// The keys of the findings that have been told.
    findings: Mutex<BTreeSet<(String, Vec<Site>)>>,
}

/// The machine's name, as `MPI_Get_processor_name` gives it.
pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// `MPI_Wtime`: the seconds on the machine's monotonic clock.
#[inline]
pub fn time() -> f64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0.0, |time| time.tv_sec() as f64 + time.tv_nsec() as f64 * 1e-9)
}

/// `MPI_Wtick`: that clock's resolution, in seconds.
pub fn tick() -> f64 {
    ClockId::CLOCK_MONOTONIC.res().map_or(0.0, |tick| std::time::Duration::from(tick).as_secs_f64())
}

/// Has `work` done when this process exits with the status 0, but not when a forked child does.
pub fn at_successful_exit<F: FnOnce() + Send + 'static>(work: F) {
    unsafe extern "C" {
        fn on_exit(handler: unsafe extern "C" fn(c_int, *mut ()), argument: *mut ()) -> c_int;
    }
    unsafe extern "C" fn handle<F: FnOnce()>(status: c_int, argument: *mut ()) {
        // SAFETY: the argument is the box from below, and a handler runs once.
        let (pid, work) = *unsafe { Box::from_raw(argument.cast::<(u32, F)>()) };
        if status as u8 == 0 && pid == std::process::id() { work() } else { std::mem::forget(work) }
    }
    // SAFETY: the handler takes such an argument.
    unsafe { on_exit(handle::<F>, Box::into_raw(Box::new((std::process::id(), work))).cast()) };
}

impl Process {
    pub(crate) fn new(mut job: Box<dyn Job>, settings: Settings) -> Result<Self> {
        let parent_port = job.parent_port().map_err(|cause| error!(Spawn, "{cause}"))?;
        // Recovery, checks and the count of what each pair has sent all need the whole of a process in one engine.
        let needs_one_engine = job.outlives_ranks() || settings.check || settings.profile;
        Ok(Self {
            id: ProcessId { job: job.id(), rank: job.rank() },
            channel: Channel::first_of(if needs_one_engine { 1 } else { settings.channels as usize }),
            pid: std::process::id(),
            nodes: job.nodes(),
            settings,
            origin: Origin { app_number: job.app_number(), universe_size: job.universe_size(), parent_port },
            is_tolerant: job.outlives_ranks(),
            job: Arc::new(Mutex::new(job)),
            hardware: Arc::default(),
            node_memory: OnceLock::new(),
            warnings: 0.into(),
            findings: Mutex::default(),
        })
    }

    /// The process as each of its channels sees it, given the first one's view.
    pub(crate) fn for_each_channel(self) -> Vec<Self> {
        let view = |channel| Self {
            channel,
            nodes: self.nodes.clone(),
            settings: self.settings.clone(),
            origin: self.origin.clone(),
            job: Arc::clone(&self.job),
            hardware: Arc::clone(&self.hardware),
            node_memory: OnceLock::new(),
            warnings: 0.into(),
            findings: Mutex::default(),
            ..self
        };
        let later: Vec<_> = self.channel.later().map(view).collect();
        [self].into_iter().chain(later).collect()
    }

    #[inline(always)]
    pub(crate) fn channel(&self) -> Channel {
        self.channel
    }

    pub(crate) fn id(&self) -> ProcessId {
        self.id
    }

    pub(crate) fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    /// The peer that stands for this process.
    pub(crate) fn me(&self) -> Peer {
        Peer(self.id.rank)
    }

    pub(crate) fn job_size(&self) -> usize {
        self.nodes.size()
    }

    /// Where the job's ranks are.
    pub(crate) fn nodes(&self) -> &NodeMap {
        &self.nodes
    }

    pub(crate) fn is_in_job(&self, peer: Peer) -> bool {
        peer.index() < self.job_size()
    }

    /// A number that two peers have in common if they are ranks of this job on one node.
    pub(crate) fn node_of(&self, peer: Peer) -> u32 {
        if self.is_in_job(peer) { self.nodes.node_of(peer.index()) as u32 } else { peer.0 }
    }

    /// The job's ranks on this node, this one included.
    pub(crate) fn node_peers(&self) -> Vec<Peer> {
        self.nodes.ranks_on(self.node_of(self.me()) as usize).map(|rank| Peer(rank as u32)).collect()
    }

    #[inline(always)]
    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether the job goes on when a rank dies.
    #[inline(always)]
    pub(crate) fn is_tolerant(&self) -> bool {
        self.is_tolerant
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The memory shared with the job's other ranks on this node.
    pub(crate) fn node_memory(&self) -> Option<&Arc<NodeMemory>> {
        self.node_memory.get()
    }

    pub(crate) fn set_node_memory(&self, memory: Arc<NodeMemory>) {
        self.node_memory.get_or_init(|| memory);
    }

    pub(crate) fn job(&self) -> MutexGuard<'_, Box<dyn Job>> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The job, unless another thread is talking to the launcher.
    pub(crate) fn try_job(&self) -> Option<MutexGuard<'_, Box<dyn Job>>> {
        self.job.try_lock().ok()
    }

    /// Asks the launcher for the address that a rank of this job has on this channel.
    pub(crate) fn address_of(&self, Peer(rank): Peer) -> EndpointAddress {
        let addresses = self.job().address(rank).map(|address| EndpointAddress::from(address).channels());
        let failed = |error| self.fatal(format_args!("cannot learn the address of rank {rank}: {error}"));
        let (mut addresses, ours) = (addresses.unwrap_or_else(failed), self.channel.count());
        if addresses.len() != ours {
            self.fatal(format_args!(
                "the number of channels is {ours} here, but {} at rank {rank}. Give all ranks the same FERRULE_CHANNELS.",
                addresses.len()
            ));
        }
        addresses.swap_remove(self.channel.number())
    }

    /// Asks the launcher about the node, once.
    pub(crate) fn learn_hardware(&self) -> Option<&Hardware> {
        self.hardware.get_or_init(|| self.job().hardware(false)).as_ref()
    }

    /// The machine, and the CPUs of it that this process runs on.
    ///
    /// `mpiexec` runs hwloc once for the node. Under another launcher each rank reads sysfs, which loads no library.
    pub(crate) fn hardware(&self, with_adapters: bool) -> (Machine, Cpus) {
        let told = if with_adapters { self.job().hardware(true) } else { self.learn_hardware().cloned() };
        let machine = told.as_ref().and_then(|told| told.machine.parse().ok());
        let machine = machine.or_else(|| Machine::from_sysfs(with_adapters).ok()).unwrap_or_default();
        let cpus = told.and_then(|told| told.cpus?.parse().ok()).or_else(Cpus::allowed);
        let cpus = cpus.unwrap_or_else(|| machine.cpus());
        (machine, cpus)
    }

    pub(crate) fn describe(&self, other: ProcessId) -> String {
        format!("rank {}{}", other.rank, if other.job == self.id.job { "" } else { " of another job" })
    }

    /// What starts each line that this process prints.
    pub(crate) fn speaker(&self) -> String {
        format!("ferrule: rank {} on {}:", self.id.rank, host_name())
    }

    /// Prints a line in one write, so that it stays whole among other ranks' lines.
    pub(crate) fn say(&self, message: impl Display) {
        let _ = std::io::stderr().write_all(format!("{} {message}\n", self.speaker()).as_bytes());
    }

    /// Prints the `advice`, unless a rank of this node has already warned of the `cause`.
    pub(crate) fn warn(&self, cause: Detour, advice: impl Display) {
        tracing::warn!(target: log::FALLBACK, "{}", advice.to_string().replace('\n', " "));
        let is_first = match self.node_memory() {
            Some(memory) => memory.is_first_to_warn(cause),
            None => self.warnings.fetch_or(cause.bit(), Relaxed) & cause.bit() == 0,
        };
        if is_first {
            self.say(advice);
        }
    }

    /// Tells of a `mistake` that `--check` has found, unless it has at the same sites before.
    #[cold]
    pub(crate) fn tell_finding<const N: usize>(&self, mistake: &str, sides: [(String, Site); N]) {
        let finding = Finding { mistake: mistake.into(), sides: sides.into() };
        if self.findings.lock().unwrap_or_else(PoisonError::into_inner).insert(finding.key()) {
            match self.try_job().filter(|job| job.listener() == Listener::Mpiexec) {
                Some(mut job) => job.report(&News::Found(finding)),
                None => self.say(finding.describe()),
            }
        }
    }

    /// The `error` that goes with a finding, unless findings only warn.
    pub(crate) fn fail_check(&self, error: Error) -> Option<Error> {
        self.settings.check_fails.then_some(error)
    }

    /// Warns that memory could not be registered.
    pub(crate) fn warn_of_copying(&self, cause: &impl Display) {
        let advice = format!("{cause}\nUntil then, long messages are copied, which is slower.");
        self.warn(Detour::LockedMemory, advice);
    }

    /// Warns that something goes by messages for want of shared memory.
    pub(crate) fn warn_of_shared_memory(&self, cause: &impl Display) {
        let advice = format!(
            "{cause}\nFree some windows or communicators, or raise `ulimit -f` and `ulimit -v`. Until then, new ones \
             work by messages, which is slower."
        );
        self.warn(Detour::SharedMemory, advice);
    }

    pub(crate) fn fatal(&self, message: impl Display) -> ! {
        self.say(message);
        self.abort(1)
    }

    pub(crate) fn abort(&self, status: i32) -> ! {
        flush_output();
        // Another thread may be waiting on the launcher, which then learns of the end from the exit.
        if let Some(mut job) = self.try_job() {
            job.abort(status);
        }
        self.exit(status)
    }

    /// Ends this process alone. The launcher decides what that means for the others.
    pub(crate) fn exit(&self, status: i32) -> ! {
        flush_output();
        // SAFETY: it has no preconditions. Exit handlers are skipped, since they may call MPI and wait for ever.
        unsafe { libc::_exit(status) }
    }
}

/// What the program has printed must not die with it.
fn flush_output() {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let _ = std::io::stdout().flush();
}
