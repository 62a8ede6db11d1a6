//! Joining the job, and leaving it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use ferrule_bootstrap::Job;
use ferrule_transports::{Network, NodeMemory, TransportSet};

use super::channels::VainVisit;
use super::contexts::Contexts;
use super::open::{self, Exchange, failed};
use super::oversubscription::Oversubscription;
use super::recovery::Recovery;
use super::scheduler::{Kernel, Scheduler};
use super::{Inner, Locked, Runtime};
use crate::engine::{Attachment, Background, Engine, Signals};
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
        let (runtime, exchanges) = Self::open(job)?;
        let process = Arc::clone(&runtime.0.process);
        prepare(&process);
        if waits || process.job_size() == 1 {
            runtime.use_node_memories(Exchange::run(exchanges)?);
            runtime.watch_job()?;
        } else {
            process.learn_hardware();
            let thread = threads::spawn(move || Exchange::run(exchanges).unwrap_or_else(|error| process.fatal(error)));
            *runtime.0.exchange.lock().unwrap_or_else(PoisonError::into_inner) = Some(thread.map_err(failed)?);
        }
        Ok(runtime)
    }

    /// The job that a launcher has started the process in, or else a job of one.
    pub(crate) fn launched_job() -> Result<Box<dyn Job>> {
        ferrule_transports::occupy_standard_descriptors();
        ferrule_bootstrap::join().map_err(failed)
    }

    fn open(job: Box<dyn Job>) -> Result<(Self, Vec<Exchange>)> {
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
        let (attachment, mut exchanges) = (Arc::default(), Vec::new());
        let open_channel = |process| {
            let process = Arc::new(process);
            let (transports, exchange) = open::open(&process)?;
            exchanges.push(exchange);
            Ok(Self::assemble(process, transports, Arc::new(Kernel::new()?), Arc::clone(&attachment)))
        };
        let channels = process.for_each_channel().into_iter().map(open_channel).collect::<Result<_>>()?;
        Ok((Self::of_channels(channels), exchanges))
    }

    pub(crate) fn within(
        Surroundings { job, settings, network, node_memory, scheduler }: Surroundings,
    ) -> Result<Self> {
        assert_eq!(settings.channels, 1, "the surroundings are those of one channel");
        let process = Process::new(job, settings)?;
        let mut transports = TransportSet::new(process.me());
        transports.add_network(network);
        let runtime = Self::assemble(process.into(), transports, scheduler, Arc::default());
        runtime.use_node_memories(node_memory);
        Ok(runtime)
    }

    fn assemble(
        process: Arc<Process>,
        transports: TransportSet,
        scheduler: Arc<dyn Scheduler>,
        attachment: Arc<Attachment>,
    ) -> Self {
        let (signals, poll_cost) = (Arc::<Signals>::default(), transports.poll_cost());
        Self(Arc::new_cyclic(|inner: &Weak<Inner>| {
            let inner = inner.clone();
            let wake = move || inner.upgrade().map_or(Ok(()), |inner| Self(inner).wake_progress_thread());
            let engine = Engine::new(Arc::clone(&process), transports, Background::new(Arc::clone(&signals), wake));
            let (contexts, mailbox) = (Arc::new(Contexts::new(process.channel())), Arc::default());
            let recovery = Recovery::new(Arc::clone(&process), Arc::clone(&contexts), Arc::clone(&mailbox));
            Inner {
                locked: BiasedLock::new(Locked { engine, recovery, leader: None, scheduler: Arc::clone(&scheduler) }),
                channels: Default::default(),
                vain_visit: VainVisit::new(),
                signals,
                spins: process.settings().spins,
                poll_cost: poll_cost.into(),
                idle_tests: 0.into(),
                unseen_movements: 0.into(),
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
                attachment,
            }
        }))
    }

    /// Waits until all the job's ranks have started.
    pub fn await_job(&self) {
        let mut exchange = self.first_channel().0.exchange.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(thread) = exchange.take() {
            self.use_node_memories(thread.join().expect("a panic there has ended the process"));
            self.watch_job().unwrap_or_else(|error| self.process().fatal(error));
        }
    }

    /// Closes the transports and takes leave of the launcher, once no peer needs anything more of this process.
    pub(crate) fn leave_job(&self) -> Result<()> {
        let channels = self.channels();
        channels.iter().for_each(Self::stop_reactor);
        channels.iter().for_each(Self::stop_progress_thread);
        let deadline = Instant::now() + LINGER + 2 * self.settings().link_timeout();
        let poll_while = |is_busy: fn(&mut Engine) -> bool| {
            while channels.iter().any(|channel| is_busy(&mut channel.lock())) && Instant::now() < deadline {
                channels.iter().for_each(|channel| _ = channel.progress());
            }
        };
        poll_while(|engine| engine.owes_answers());
        channels.iter().for_each(|channel| channel.lock().transports().close());
        poll_while(|engine| engine.transports().holds_back());
        channels.iter().for_each(|channel| channel.lock().transports().drop_networks());
        self.process().job().finalize().map_err(failed)
    }
}
