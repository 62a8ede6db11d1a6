//! Joining the job, and leaving it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use ferrule_bootstrap::Job;
use ferrule_transports::{Network, NodeMemory, TransportSet};

use super::open::{self, Exchange, failed};
use super::oversubscription::Oversubscription;
use super::recovery::Recovery;
use super::scheduler::{Kernel, Scheduler};
use super::{Inner, Locked, Runtime};
use crate::engine::{Background, Engine, Signals};
use crate::error::Result;
use crate::lock::BiasedLock;
use crate::process::Process;
use crate::settings::Settings;
use crate::{log, threads};

/// How long leaving waits for a peer to take the last frames. It has left the same barrier, so it is gone or about to
/// be. The time that a network may take to recover from an outage comes on top.
const LINGER: Duration = Duration::from_secs(30);

/// What a process finds or opens at start-up, for a simulation to provide instead.
pub struct Surroundings {
    /// Its launcher.
    pub job: Box<dyn Job>,
    /// Its settings.
    pub settings: Settings,
    /// What reaches the other nodes.
    pub network: Network,
    /// What it shares with the other ranks of its node.
    pub node_memory: Option<NodeMemory>,
    /// What runs its threads.
    pub scheduler: Arc<dyn Scheduler>,
}

impl Runtime {
    /// Joins a `job`. Unless it `waits` for the other ranks, a thread does. The
    /// caller may first `prepare` what needs the launcher, which is then busy until all have come.
    pub(crate) fn join_job(job: Box<dyn Job>, waits: bool, prepare: impl FnOnce(&Process)) -> Result<Self> {
        let (runtime, exchange) = Self::open(job)?;
        let process = Arc::clone(&runtime.0.process);
        prepare(&process);
        if waits || process.job_size() == 1 {
            exchange.run(&process)?.into_iter().for_each(|memory| runtime.use_node_memory(memory));
            runtime.watch_job()?;
        } else {
            process.learn_hardware();
            let thread = threads::spawn(move || exchange.run(&process).unwrap_or_else(|error| process.fatal(error)));
            *runtime.0.exchange.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread.map_err(failed)?);
        }
        Ok(runtime)
    }

    /// The job that a launcher has started the process in, or else a job of one.
    pub(crate) fn launched_job() -> Result<Box<dyn Job>> {
        ferrule_transports::occupy_standard_descriptors();
        ferrule_bootstrap::join().map_err(failed)
    }

    fn open(job: Box<dyn Job>) -> Result<(Self, Exchange)> {
        let (settings, warnings) = Settings::from_environment()?;
        let (pinned_bytes, mapped_bytes) = (settings.gpu_pinned_bytes, settings.gpu_ipc_cache_bytes);
        ferrule_gpu::set_limits(ferrule_gpu::Limits { pinned_bytes, mapped_bytes });
        let process = Process::new(job, settings)?;
        if process.id().rank == 0 {
            warnings.iter().for_each(|warning| eprintln!("ferrule: {warning}"));
        }
        if let targets @ [_, ..] = process.settings().log.targets() {
            log::start(targets, process.speaker());
        }
        let (transports, exchange) = open::open(&process)?;
        Ok((Self::assemble(process, transports, Arc::new(Kernel::new()?)), exchange))
    }

    pub(crate) fn within(
        Surroundings { job, settings, network, node_memory, scheduler }: Surroundings,
    ) -> Result<Self> {
        let process = Process::new(job, settings)?;
        let mut transports = TransportSet::new(process.me());
        transports.add_network(network);
        let runtime = Self::assemble(process, transports, scheduler);
        node_memory.into_iter().for_each(|memory| runtime.use_node_memory(memory));
        Ok(runtime)
    }

    fn assemble(process: Process, transports: TransportSet, scheduler: Arc<dyn Scheduler>) -> Self {
        let (process, signals, poll_cost) = (Arc::new(process), Arc::<Signals>::default(), transports.poll_cost());
        Self(Arc::new_cyclic(|inner: &Weak<Inner>| {
            let inner = inner.clone();
            let wake = move || inner.upgrade().map_or(Ok(()), |inner| Self(inner).wake_progress_thread());
            let engine = Engine::new(Arc::clone(&process), transports, Background::new(Arc::clone(&signals), wake));
            let (contexts, mailbox) = (Arc::default(), Arc::default());
            let recovery = Recovery::new(Arc::clone(&process), Arc::clone(&contexts), Arc::clone(&mailbox));
            Inner {
                locked: BiasedLock::new(Locked { engine, recovery, leader: None, scheduler: Arc::clone(&scheduler) }),
                signals,
                spins: process.settings().spins,
                poll_cost: poll_cost.into(),
                idle_tests: 0.into(),
                watches: 0.into(),
                oversubscription: Oversubscription::new(),
                affinity: OnceLock::new(),
                scheduler,
                followers: Default::default(),
                progress_thread: Default::default(),
                exchange: Mutex::new(None),
                process,
                contexts,
                mailbox,
                segments: Default::default(),
                ports: Default::default(),
                waiters: Default::default(),
                stragglers: Default::default(),
                reactor: Default::default(),
                attachment: Default::default(),
            }
        }))
    }

    /// Waits until all the job's ranks have started.
    pub fn await_job(&self) {
        let mut exchange = self.0.exchange.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = exchange.take() {
            let memory = thread.join().expect("a panic there has ended the process");
            memory.into_iter().for_each(|memory| self.use_node_memory(memory));
            self.watch_job().unwrap_or_else(|error| self.process().fatal(error));
        }
    }

    /// Closes the transports and takes leave of the launcher, once no peer needs anything more of this process.
    pub(crate) fn leave_job(&self) -> Result<()> {
        self.stop_reactor();
        self.stop_progress_thread();
        let deadline = Instant::now() + LINGER + 2 * self.settings().link_timeout();
        while self.lock().owes_answers() && Instant::now() < deadline {
            self.progress();
        }
        self.lock().transports().close();
        while self.lock().transports().holds_back() && Instant::now() < deadline {
            self.progress();
        }
        self.lock().transports().drop_networks();
        self.process().job().finalize().map_err(failed)
    }
}
