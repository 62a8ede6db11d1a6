//! Dynamic processes: ports, names and spawning.
//!
//! A port's name holds all that is needed to reach its owner, the transport's secret included. So whoever is given the
//! name can connect, with no server in between, and nobody else can.

use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ferrule_bootstrap::Command;
use ferrule_transports::{Peer, ProcessId};

use super::Comm;
use super::inter::{Bridge, MEMBER, describe, recognise};
use crate::engine::{Address, Engine, SendMode};
use crate::envelope::{Context, Envelope, Lane, Rank};
use crate::error::Result;
use crate::info::Info;
use crate::runtime::Runtime;
use crate::{ensure, error};

/// The longest name that every ABI has room for, in bytes before encoding.
const MAX_NAME: usize = 255 * 3 / 4;
/// How long a connection waits to be accepted, unless the `timeout` hint gives other seconds.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(600);

/// Where a process listens: the tag of a port, or of the conversation that follows a connection.
#[derive(Clone, Copy)]
struct Listener {
    peer: Peer,
    tag: u32,
}

impl Listener {
    fn envelope(self, calling: bool) -> Envelope {
        Envelope::of(Context::RESERVED.lane(Lane::Collective), calling.into(), self.tag)
    }

    fn address(self, calling: bool) -> Address {
        Address { peer: self.peer, envelope: self.envelope(calling) }
    }
}

impl Runtime {
    /// A new listener, and its description for others.
    fn listen(&self) -> Result<(Listener, Vec<u8>)> {
        let listener = Listener { peer: self.process().me(), tag: self.ports().open() };
        Ok((
            listener,
            [&describe(self.process().id(), listener.tag)[..], self.short_address(MAX_NAME - MEMBER)?.as_bytes()]
                .concat(),
        ))
    }

    fn find_listener(&self, description: &[u8]) -> Option<Listener> {
        let (&member, address) = description.split_first_chunk().filter(|(_, address)| !address.is_empty())?;
        let (process, Context(tag)): (ProcessId, _) = recognise(member);
        let mut engine = self.lock();
        let peer = engine.peers().identify(process);
        engine.peers().set_short_address(peer, address.to_vec().into());
        Some(Listener { peer, tag })
    }

    fn port(&self, name: &str) -> Result<Listener> {
        let listener = BASE64.decode(name.trim()).ok().and_then(|description| self.find_listener(&description));
        let listener = listener.ok_or_else(|| error!(Port, "{name:?} is not a name that MPI_Open_port gave"))?;
        ensure!(
            listener.peer != self.process().me() || self.ports().is_open(listener.tag),
            Port,
            "the port has been closed"
        );
        Ok(listener)
    }

    fn own_port(&self, name: &str) -> Result<Listener> {
        let listener = self.port(name)?;
        ensure!(listener.peer == self.process().me(), Port, "the port was opened by another process");
        Ok(listener)
    }

    /// `MPI_Open_port`. The name has at most 255 characters.
    pub fn open_port(&self) -> Result<String> {
        Ok(BASE64.encode(self.listen()?.1))
    }

    /// `MPI_Close_port`.
    pub fn close_port(&self, name: &str) -> Result<()> {
        self.own_port(name).map(|listener| self.ports().close(listener.tag))
    }

    /// `MPI_Publish_name`.
    pub fn publish(&self, service: &str, port: &str) -> Result<()> {
        self.process().job().publish(service, port).map_err(|cause| error!(Name, "{cause}"))
    }

    /// `MPI_Lookup_name`.
    pub fn lookup(&self, service: &str) -> Result<String> {
        self.process().job().lookup(service).map_err(|cause| error!(Name, "{cause}"))
    }

    /// `MPI_Unpublish_name`.
    pub fn unpublish(&self, service: &str) -> Result<()> {
        self.process().job().unpublish(service).map_err(|cause| error!(Service, "{cause}"))
    }

    /// Waits for a caller at a port, until a `check` fails. The caller tells of its own listener, whose tag names the
    /// rest of the conversation.
    fn answer(&self, port: Listener, check: impl Fn(&Engine) -> Result<()>) -> Result<Bridge> {
        let greeting = self.block_on(self.receive_bytes(port.envelope(true), check))?;
        let caller =
            self.find_listener(&greeting).ok_or_else(|| error!(Port, "the caller does not speak this protocol"))?;
        let (own, description) = self.listen()?;
        self.ports().close(own.tag);
        self.wait(self.send_bytes(caller.address(true), &description, SendMode::Standard)?)?.into_result()?;
        Ok(Bridge { to: caller.address(false), from: own.envelope(false), via: None })
    }

    fn call(&self, port: Listener, patience: Duration, local: &Comm) -> Result<Bridge> {
        let (own, greeting) = self.listen()?;
        self.ports().close(own.tag);
        {
            let mut engine = self.lock();
            engine.peers().set_doubted(port.peer, true);
            engine.introduce_to(port.peer, &greeting[MEMBER..].to_vec().into())?;
        }
        let request = self.send_bytes(port.address(true), &greeting, SendMode::Synchronous)?;
        let (start, mut cancelled) = (Instant::now(), false);
        let lost = self.wait_for(|| {
            let mut engine = self.lock();
            let lost = engine.peers().loss(port.peer).map(String::from);
            if lost.is_some() || !engine.is_active(request) {
                engine.peers().set_doubted(port.peer, false);
                return Some(lost);
            }
            if let Err(error) = local.participants().check_whole(&engine) {
                engine.abort(request, error, local.context());
            }
            if start.elapsed() > patience && !std::mem::replace(&mut cancelled, true) {
                engine.cancel(request);
            }
            None
        });
        if let Some(why) = lost {
            return Err(error!(Port, "the port's process cannot be reached: {why}"));
        }
        ensure!(
            !self.wait(request)?.into_result()?.cancelled,
            Port,
            "nobody accepted at the port within {} s",
            patience.as_secs()
        );
        let answer = self.block_on(self.receive_bytes(own.envelope(true), |engine| engine.check_alive(port.peer)))?;
        let theirs =
            self.find_listener(&answer).ok_or_else(|| error!(Port, "the port does not speak this protocol"))?;
        Ok(Bridge { to: theirs.address(false), from: own.envelope(false), via: None })
    }
}

impl Comm {
    /// The root makes the `bridge` on the channel that has the ports.
    fn join_at(&self, root: Rank, bridge: impl FnOnce(&Runtime) -> Result<Bridge>) -> Result<Self> {
        ensure!(!self.is_inter(), Comm, "the communicator is an intercommunicator");
        ensure!(root.index() < self.size(), Root, "there is no root {} among {} ranks", root.0 as i32, self.size());
        self.join(root, || {
            self.participants().check_whole(&self.runtime().lock())?;
            bridge(self.runtime().first_channel())
        })
    }

    /// `MPI_Comm_accept`. Only the root's `port` counts.
    pub fn accept(&self, port: &str, root: Rank) -> Result<Self> {
        let check = |engine: &Engine| self.participants().check_whole(engine);
        self.join_at(root, |runtime| runtime.answer(runtime.own_port(port)?, check))
    }

    /// `MPI_Comm_connect`. Only the root's `port` and `hints` count.
    pub fn connect(&self, port: &str, hints: &Info, root: Rank) -> Result<Self> {
        let seconds = hints.get("timeout").and_then(|text| Duration::try_from_secs_f64(text.trim().parse().ok()?).ok());
        self.join_at(root, |runtime| runtime.call(runtime.port(port)?, seconds.unwrap_or(CONNECT_TIMEOUT), self))
    }

    /// `MPI_Comm_spawn_multiple`. Only the root's `commands` count, and an error in them is everyone's.
    pub fn spawn(&self, commands: Result<Vec<Command>>, root: Rank) -> Result<Self> {
        self.join_at(root, |runtime| {
            let (commands, name) = (commands?, runtime.open_port()?);
            let spawned = runtime.process().job().spawn(&commands, &name).map_err(|cause| error!(Spawn, "{cause}"));
            let bridge = spawned.and_then(|job| {
                // A child that cannot connect ends, so the first one's fate stands for that of all.
                let first = job.map(|job| runtime.lock().peers().identify(ProcessId { job, rank: 0 }));
                runtime.answer(runtime.own_port(&name)?, |engine| first.map_or(Ok(()), |it| engine.check_alive(it)))
            });
            runtime.close_port(&name).and(bridge)
        })
    }

    /// For the world of a job that was spawned, connects to its parents, who wait for that. Call it once, on all ranks.
    pub fn connect_to_parent(&self) -> Result<Option<Self>> {
        let port = self.runtime().process().origin().parent_port.as_ref();
        let parents =
            port.inspect(|_| self.runtime().await_job()).map(|port| self.connect(port, &Info::new(), Rank(0)));
        parents.transpose().inspect_err(|error| {
            if self.runtime().outlives_ranks() {
                self.runtime()
                    .say(format_args!("this spawned process ends, since it cannot join its parents: {error}"));
                self.runtime().exit(1);
            }
        })
    }

    /// `MPI_Comm_join` on `MPI_COMM_SELF`, for two processes that can `swap` a fixed number of bytes.
    pub fn join_by(&self, swap: impl FnOnce(&[u8; 256]) -> std::io::Result<[u8; 256]>) -> Result<Self> {
        let (runtime, mut padded) = (self.runtime().first_channel(), [b' '; 256]);
        let ours = runtime.open_port()?;
        padded[..ours.len()].copy_from_slice(ours.as_bytes());
        let joined =
            swap(&padded).map_err(|cause| error!(Other, "cannot talk over the socket: {cause}")).and_then(|theirs| {
                if theirs < padded {
                    self.connect(&String::from_utf8_lossy(&theirs), &Info::new(), Rank(0))
                } else {
                    self.accept(&ours, Rank(0))
                }
            });
        runtime.close_port(&ours).and(joined)
    }
}
