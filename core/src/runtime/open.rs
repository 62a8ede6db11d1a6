//! Opening the transports. Everywhere else, the core knows them only by what they offer.

use std::sync::Arc;
use std::time::Duration;

use ferrule_transports::shm::{self, Shm};
use ferrule_transports::tcp::{self, Scope, Tcp};
use ferrule_transports::{
    self as transports, EndpointAddress, Kind, Network, NodeHost, NodeMemory, Peer, ProcessId, TransportSet,
};

use super::Runtime;
use super::affinity::Affinity;
use crate::error::{Error, Result};
use crate::process::Process;
use crate::settings::Settings;
use crate::{ensure, error, log, threads};

/// What opening a network depends on.
#[cfg_attr(not(all(feature = "verbs", feature = "libfabric")), expect(dead_code, reason = "only RDMA reads it all"))]
struct Circumstances<'a> {
    me: ProcessId,
    processes: usize,
    /// A job that does not stays on the loopback interface.
    spans_nodes: bool,
    allowed: &'a [Kind],
    settings: &'a Settings,
    /// Adapters, nearest first.
    nearest: &'a [String],
}

impl Circumstances<'_> {
    fn tcp_options(&self) -> tcp::Options {
        let settings = self.settings;
        tcp::Options {
            eager_limit: settings.tcp_eager_limit,
            zero_copy_from: settings.tcp_zero_copy_from,
            burst: Duration::from_micros(settings.tcp_burst_us.into()),
            link_timeout: settings.link_timeout(),
            interfaces: settings.tcp_interfaces.clone(),
            ports: settings.tcp_ports,
        }
    }

    #[cfg(any(feature = "verbs", feature = "libfabric"))]
    fn tuning(&self) -> transports::Tuning {
        let settings = self.settings;
        transports::Tuning {
            eager_limit: settings.rdma_eager_limit,
            rails: settings.rdma_rails as usize,
            stripe_from: settings.rdma_stripe_from,
            connections: settings.rdma_connections as usize,
            receive_bytes: settings.rdma_receive_bytes,
            side: self.tcp_options(),
            may_use_tcp: self.allowed.contains(&Kind::Tcp),
        }
    }

    /// Opens a network, and describes its device if it has one.
    fn open(&self, kind: Kind) -> transports::Result<(Network, Option<String>)> {
        let scope = if self.spans_nodes { Scope::Hosts } else { Scope::Loopback };
        match kind {
            #[cfg(feature = "verbs")]
            Kind::Verbs => {
                use transports::verbs::{Options, Verbs};
                let settings = self.settings;
                let options = Options {
                    named: Some(&*settings.verbs_device).filter(|&name| name != "auto"),
                    nearest: self.nearest,
                    pkey: settings.verbs_pkey,
                    service_level: settings.verbs_service_level as u8,
                    traffic_class: settings.verbs_traffic_class,
                    gid_index: settings.verbs_gid_index,
                    relaxed_ordering: settings.verbs_relaxed_ordering,
                    timeout: settings.verbs_timeout as u8,
                };
                let verbs = Verbs::open(self.me, scope, options, self.tuning())?;
                let device = verbs.describe();
                Ok((Network::Verbs(verbs.into()), Some(device)))
            }
            #[cfg(feature = "libfabric")]
            Kind::Libfabric => {
                use transports::libfabric::{Libfabric, Providers};
                // It takes only what no other allowed transport does better.
                let providers = match self.allowed {
                    allowed if !allowed.contains(&Kind::Tcp) => Providers::All,
                    allowed if allowed.contains(&Kind::Verbs) && cfg!(feature = "verbs") => Providers::BeyondVerbs,
                    _ => Providers::Hardware,
                };
                let fabric = Libfabric::open(self.me, scope, providers, self.processes, self.nearest, self.tuning())?;
                let device = fabric.describe();
                Ok((Network::Libfabric(fabric.into()), Some(device)))
            }
            Kind::Tcp => Ok((Network::Tcp(Tcp::with_options(self.me, scope, self.tcp_options())?.into()), None)),
            _ => Err(transports::Error::Absent {
                why: "this build leaves it out".into(),
                remedy: format!("Build with `make`, or with `--features {kind}`."),
            }),
        }
    }
}

pub(super) fn failed(error: impl std::fmt::Display) -> Error {
    error!(Other, "{error}")
}

/// Opens the allowed networks. One that is absent is passed over in silence, and one that is broken with a warning.
fn open_networks(process: &Process, allowed: &[Kind], spans_nodes: bool, set: &mut TransportSet) -> Result<()> {
    transports::occupy_standard_descriptors();
    let place_on_node = process.node_peers().partition_point(|&peer| peer < process.me());
    let mut nearest = Vec::new();
    if allowed.contains(&Kind::Verbs) || allowed.contains(&Kind::Libfabric) {
        let (machine, cpus) = process.hardware(true);
        nearest.extend(machine.nearest_adapters(&cpus, place_on_node).into_iter().map(String::from));
    }
    let (processes, settings) = (process.job_size(), process.settings());
    let given = Circumstances { me: process.id(), processes, spans_nodes, allowed, settings, nearest: &nearest };
    let mut failures = Vec::new();
    for kind in [Kind::Verbs, Kind::Libfabric, Kind::Tcp].into_iter().filter(|kind| allowed.contains(kind)) {
        match threads::adopt(|| given.open(kind)) {
            Ok((network, device)) => {
                let on = device.map_or(String::new(), |device| format!(" on {device}"));
                tracing::info!(target: log::TRANSPORT, "{kind} is open{on}");
                set.add_network(network);
            }
            Err(error) => {
                tracing::warn!(target: log::FALLBACK, "{kind} is not used: {error}");
                failures.push((kind, error));
            }
        }
    }
    let reasons: String = failures.iter().map(|(kind, error)| format!("\n{kind}: {error}")).collect();
    ensure!(
        set.has_network(),
        Other,
        "some peers can only be reached by a network, and FERRULE_TRANSPORTS allows none that works here. \
         Add tcp to it.{reasons}"
    );
    if place_on_node == 0 && process.channel().number() == 0 {
        let broken = failures.iter().filter(|(_, error)| !matches!(error, transports::Error::Absent { .. }));
        broken.for_each(|(kind, error)| process.say(format_args!("not using {kind}: {error}")));
    }
    Ok(())
}

/// Opens a network for reaching other jobs. Any job has TCP, and that spares the loading of a fabric's library.
pub(super) fn open_for_other_jobs(process: &Process, set: &mut TransportSet) -> Result<()> {
    let allowed = &process.settings().transports;
    open_networks(process, if allowed.contains(&Kind::Tcp) { &[Kind::Tcp] } else { allowed }, true, set)
}

/// One channel's share in the part of start-up that waits for the job's other ranks.
pub(super) struct Exchange {
    process: Arc<Process>,
    address: EndpointAddress,
    /// The ranks that share memory with this one, if any do.
    neighbours: Option<Vec<Peer>>,
    host: Option<NodeHost>,
}

/// The part of start-up that waits for nobody. The transports have no shared memory yet.
pub(super) fn open(process: &Arc<Process>) -> Result<(TransportSet, Exchange)> {
    let (me, neighbours, allowed) = (process.me(), process.node_peers(), &process.settings().transports);
    let spans_nodes = neighbours.len() < process.job_size();
    let shares_memory = neighbours.len() > 1 && allowed.contains(&Kind::Shm);
    let mut set = TransportSet::new(me);
    if spans_nodes || process.job_size() > 1 && !shares_memory {
        open_networks(process, allowed, spans_nodes, &mut set)?;
    }
    let is_host = shares_memory && neighbours[0] == me;
    let host = is_host.then(|| NodeHost::new(neighbours.clone())).transpose().map_err(failed)?;
    let mut address = set.address();
    if let Some(host) = &host {
        address.add(Kind::Shm, &host.handle());
    }
    Ok((set, Exchange { process: Arc::clone(process), address, neighbours: shares_memory.then_some(neighbours), host }))
}

impl Exchange {
    /// Trades the addresses of all `channels` with the other ranks. Gives each one's shared memory, if the node has any.
    pub(super) fn run(channels: Vec<Self>) -> Result<Vec<NodeMemory>> {
        let (first, later) = channels.split_first().expect("a process has a channel");
        let mut address = first.address.clone();
        later.iter().for_each(|exchange| address.add_channel(&exchange.address));
        first.process.job().exchange(address.as_bytes()).map_err(failed)?;
        channels.into_iter().filter_map(Self::join_node).collect()
    }

    fn join_node(self) -> Option<Result<NodeMemory>> {
        let (process, neighbours) = (self.process, self.neighbours?);
        let memory = self.host.map(|host| host.share(|| true)).unwrap_or_else(|| {
            let (host, place) =
                (process.address_of(neighbours[0]), neighbours.partition_point(|&it| it < process.me()));
            NodeMemory::join(host.of(Kind::Shm).unwrap_or_default(), &neighbours, place, || true)
        });
        Some(memory.map_err(failed))
    }
}

impl Runtime {
    /// Opens each channel's transport within the node, in the one of these `memories` that is its own.
    pub(super) fn use_node_memories(&self, memories: impl IntoIterator<Item = NodeMemory>) {
        self.channels().iter().zip(memories).for_each(|(channel, memory)| channel.use_node_memory(memory));
    }

    fn use_node_memory(&self, memory: NodeMemory) {
        let settings = self.settings();
        let options = shm::Options {
            eager_limit: settings.shm_eager_limit,
            window: settings.shm_window,
            single_copy: settings.single_copy,
        };
        let shm = Shm::new(memory, options);
        tracing::info!(target: log::TRANSPORT, "{} is open, among {} ranks", Kind::Shm, shm.node().members());
        self.process().set_node_memory(shm.node().clone());
        self.0.affinity.get_or_init(|| Affinity::new(shm.node()));
        let mut engine = self.lock();
        engine.transports().add_shm(shm);
        engine.note_change();
    }
}

/// Tries to open a transport as a job on several nodes with these `settings` would. Gives the device, if it uses one,
/// or says why it cannot be opened.
pub fn probe_transport(kind: Kind, settings: &Settings) -> Result<Option<String>> {
    let (me, allowed) = (ProcessId { job: 0, rank: 0 }, &settings.transports);
    let given = Circumstances { me, processes: 2, spans_nodes: true, allowed, settings, nearest: &[] };
    let opened = match kind {
        Kind::Shm => NodeHost::new([0, 1].map(Peer).into()).map(|_| None),
        _ => given.open(kind).map(|(_, device)| device),
    };
    opened.map_err(failed)
}
