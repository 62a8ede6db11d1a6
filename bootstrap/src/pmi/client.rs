//! A rank's end of PMI-1.
//!
//! Slurm reads each request with one read of 1,024 bytes, so requests are short, written whole and never pipelined.

use std::collections::HashMap;
use std::env;
use std::io::Write;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;

use ferrule_observe::journal::Purpose;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{MsgFlags, getsockopt, send, sockopt};

use super::inbox::{Inbox, garbled, lost};
use super::{MAPPING_KEY, Message, PARENT_PORT_KEY, Spawn, address_key, escape, mapping, unescape};
use crate::job::id_from_name;
use crate::report::News;
use crate::{Command, Departure, Departures, Error, Hardware, Job, Listener, NodeMap, Result};

/// The most hex digits in a value, leaving room in a request for the longest job name and key.
const PART: usize = 640;

/// Ends a part of an address that has another after it.
const CONTINUED: char = '+';

/// How long an aborting rank waits to be ended before it exits by itself.
const ABORT_WAIT_MS: u16 = 2000;

pub(crate) struct Client {
    socket: Arc<OwnedFd>,
    inbox: Inbox,
    /// The reply to `init`, if it came from Ferrule's `mpiexec`.
    welcome: Option<Message>,
    /// The launcher's name for the job.
    name: String,
    rank: u32,
    nodes: NodeMap,
    /// Addresses that came with the reply to `exchange`, in hex.
    addresses: HashMap<u32, String>,
}

impl Client {
    /// Joins through the socket that `PMI_FD` names.
    pub(crate) fn inherit(descriptor: &str) -> Result<Self> {
        let socket = descriptor.parse().ok().filter(|&number| number >= 0).and_then(|number| {
            // SAFETY: the launcher hands this descriptor to the MPI library. If it is closed, the first call fails.
            let socket = unsafe { BorrowedFd::borrow_raw(number) };
            getsockopt(&socket, sockopt::SockType).ok()?;
            fcntl(socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
            socket.try_clone_to_owned().ok()
        });
        Self::start(socket.ok_or_else(|| {
            Error::Broken(format!(
                "cannot reach the launcher: PMI_FD={descriptor} is not an open socket.\n\
                 A wrapper must leave it open. To run as a job of one, unset PMI_FD and PMI_SIZE."
            ))
        })?)
    }

    /// Joins through the address in `PMI_PORT`, as Hydra may ask.
    pub(crate) fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)
            .map_err(|error| Error::Broken(format!("cannot reach the launcher at PMI_PORT={address}: {error}")))?;
        let mut client = Self::new(stream.into());
        client.ask(Message::new("initack").with("pmiid", variable("PMI_ID")?), "initack")?;
        let (size, rank, _debug) = (client.receive("set")?, client.receive("set")?, client.receive("set")?);
        client.init()?;
        client.introduce(required(&rank, "rank")?, required(&size, "size")?)
    }

    /// Joins through a connected socket.
    pub(crate) fn start(socket: impl Into<OwnedFd>) -> Result<Self> {
        let mut client = Self::new(socket.into());
        let welcome = client.init()?;
        let Some(name) = welcome.get("job") else {
            return client.introduce(variable("PMI_RANK")?, variable("PMI_SIZE")?);
        };
        client.name = name.to_owned();
        client.rank = required(&welcome, "rank")?;
        let size = required(&welcome, "size")? as usize;
        let nodes = welcome.get("mapping").and_then(|text| mapping::parse(text, size));
        client.nodes = nodes.ok_or_else(|| missing(&welcome, "mapping"))?.into_iter().collect();
        client.welcome = Some(welcome);
        Ok(client)
    }

    fn new(socket: OwnedFd) -> Self {
        let ((name, addresses), socket) = (Default::default(), Arc::new(socket));
        let inbox = Inbox::Socket(Arc::clone(&socket), Vec::new());
        Self { socket, inbox, welcome: None, name, rank: 0, nodes: NodeMap::one_node(1), addresses }
    }

    fn is_welcome_with(&self, key: &str) -> bool {
        self.welcome.as_ref().is_some_and(|welcome| welcome.get(key).is_some())
    }

    fn init(&mut self) -> Result<Message> {
        self.ask(Message::new("init").with("pmi_version", 1).with("pmi_subversion", 1), "response_to_init")
    }

    /// Asks another launcher, piece by piece, for what Ferrule's `mpiexec` tells at once.
    fn introduce(mut self, rank: u32, size: u32) -> Result<Self> {
        if rank >= size {
            return Err(Error::Broken(format!("the launcher calls this rank {rank} of {size}")));
        }
        self.rank = rank;
        let reply = self.ask(Message::new("get_my_kvsname"), "my_kvsname")?;
        self.name = reply.get("kvsname").ok_or_else(|| missing(&reply, "kvsname"))?.to_owned();
        // Hydra gives a spawned job a mapping that ignores the hosts asked for.
        let text = if is_spawned() { None } else { self.get(MAPPING_KEY).ok() };
        self.nodes = match text.and_then(|text| mapping::parse(&text, size as usize)) {
            Some(nodes) => nodes.into_iter().collect(),
            None => self.compare_host_names(size)?,
        };
        Ok(self)
    }

    fn compare_host_names(&mut self, size: u32) -> Result<NodeMap> {
        let host = nix::unistd::gethostname().unwrap_or_default();
        self.put(&format!("ferrule-host-{}", self.rank), &escape(host.as_encoded_bytes()))?;
        self.ask(Message::new("barrier_in"), "barrier_out")?;
        (0..size).map(|rank| self.get(&format!("ferrule-host-{rank}"))).collect()
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        let request = Message::new("put").with("kvsname", &self.name).with("key", key).with("value", value);
        self.ask(request, "put_result").map(drop)
    }

    fn get(&mut self, key: &str) -> Result<String> {
        let reply = self.ask(Message::new("get").with("kvsname", &self.name).with("key", key), "get_result")?;
        reply.get("value").map(str::to_owned).ok_or_else(|| missing(&reply, "value"))
    }

    /// A number from the welcome, or else from a request of its own. Launchers give -1 for "unknown".
    fn number(&mut self, welcomed: &str, subject: &str, key: &str) -> Option<u32> {
        match &self.welcome {
            Some(welcome) => welcome.number(welcomed),
            None => self.ask(Message::new(&format!("get_{subject}")), subject).ok()?.number(key),
        }
    }

    /// Adds the [`Command::variables`]. Other launchers have no key for them, so there `env` sets them when it matters.
    fn bequeath(&self, mut command: Command) -> Result<Command> {
        let variables = command.variables()?;
        if self.welcome.is_some() {
            command.info.insert(0, ("env".into(), variables.join("\n")));
        } else if command.needs_variables() {
            let program = std::mem::replace(&mut command.program, "env".into());
            command.arguments.splice(..0, variables.into_iter().map(Into::into).chain([program]));
        }
        Ok(command)
    }

    fn ask(&mut self, request: Message, answer: &str) -> Result<Message> {
        self.send(&request)?;
        let reply = self.receive(answer)?;
        match reply.get("rc") {
            None | Some("0") => Ok(reply),
            Some(_) if self.welcome.is_some() => Err(Error::Refused(unescape(reply.get("msg").unwrap_or_default()))),
            Some(code) => {
                let reason = reply.get("msg").unwrap_or(code).replace('_', " ");
                Err(Error::Refused(format!("the launcher refused {}: {reason}", request.command())))
            }
        }
    }

    fn send(&mut self, request: &Message) -> Result<()> {
        let bytes = request.to_bytes();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match send(self.socket.as_raw_fd(), rest, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::EINTR) => {}
                Err(error) => return Err(lost(error.desc())),
            }
        }
        Ok(())
    }

    fn receive(&mut self, answer: &str) -> Result<Message> {
        let reply = self.inbox.next()?;
        if reply.command() != answer {
            return Err(garbled(format!("it sent {} instead of {answer}", reply.command())));
        }
        Ok(reply)
    }
}

impl Job for Client {
    fn id(&self) -> u64 {
        id_from_name(self.name.as_bytes())
    }

    fn rank(&self) -> u32 {
        self.rank
    }

    fn nodes(&self) -> NodeMap {
        self.nodes.clone()
    }

    fn app_number(&mut self) -> Option<u32> {
        self.number("appnum", "appnum", "appnum")
    }

    fn universe_size(&mut self) -> Option<u32> {
        self.number("universe", "universe_size", "size")
    }

    fn exchange(&mut self, address: &[u8]) -> Result<()> {
        let address = hex::encode(address);
        if self.welcome.is_some() {
            let reply = self.ask(Message::new("exchange").with("card", address), "cards")?;
            self.addresses =
                reply.fields().filter_map(|(rank, address)| Some((rank.parse().ok()?, address.into()))).collect();
            return Ok(());
        }
        let parts = address.len().div_ceil(PART).max(1);
        for part in 0..parts {
            // The first character keeps the value of an empty address from being empty, which launchers mishandle.
            let mut value = format!("x{}", &address[part * PART..address.len().min((part + 1) * PART)]);
            value.extend((part + 1 < parts).then_some(CONTINUED));
            self.put(&address_key(self.rank, part), &value)?;
        }
        self.ask(Message::new("barrier_in"), "barrier_out").map(drop)
    }

    fn address(&mut self, rank: u32) -> Result<Vec<u8>> {
        let mut address = self.addresses.get(&rank).cloned().unwrap_or_default();
        let (mut part, mut more) = (0, address.is_empty());
        while more {
            let value = self.get(&address_key(rank, part))?;
            address += value.trim_start_matches('x').trim_end_matches(CONTINUED);
            (part, more) = (part + 1, value.ends_with(CONTINUED));
        }
        hex::decode(address).map_err(|error| Error::Broken(format!("the address of rank {rank} is damaged: {error}")))
    }

    fn spawn(&mut self, commands: &[Command], port: &str) -> Result<Option<u64>> {
        let commands = commands.iter().map(|command| self.bequeath(command.anchored())).collect::<Result<Vec<_>>>()?;
        let mut blocks = Spawn::blocks(&commands, port, self.welcome.is_some())?;
        let last = blocks.pop().ok_or_else(|| Error::Refused("there is no program to spawn".into()))?;
        blocks.iter().try_for_each(|block| self.send(block))?;
        self.ask(last, "spawn_result").map(|reply| reply.number("job"))
    }

    fn parent_port(&mut self) -> Result<Option<String>> {
        let spawned = self.welcome.as_ref().map_or_else(is_spawned, |welcome| welcome.get("spawned").is_some());
        spawned.then(|| self.get(PARENT_PORT_KEY).map(|port| unescape(&port))).transpose()
    }

    fn publish(&mut self, service: &str, port: &str) -> Result<()> {
        let request = Message::new("publish_name").with("service", escape(service)).with("port", escape(port));
        self.ask(request, "publish_result").map(drop)
    }

    fn lookup(&mut self, service: &str) -> Result<String> {
        let reply = self.ask(Message::new("lookup_name").with("service", escape(service)), "lookup_result")?;
        reply.get("port").map(unescape).ok_or_else(|| Error::unpublished(service))
    }

    fn unpublish(&mut self, service: &str) -> Result<()> {
        self.ask(Message::new("unpublish_name").with("service", escape(service)), "unpublish_result").map(drop)
    }

    fn hardware(&mut self, with_adapters: bool) -> Option<Hardware> {
        self.welcome.as_ref()?;
        let reply =
            self.ask(Message::new("get_hardware").with("adapters", u8::from(with_adapters)), "hardware").ok()?;
        Some(Hardware { machine: unescape(reply.get("machine")?), cpus: reply.get("cpus").map(Into::into) })
    }

    /// The first release of `mpiexec` would not understand today's news.
    fn listener(&self) -> Listener {
        if self.is_welcome_with("news") { Listener::Mpiexec } else { Listener::Reader }
    }

    fn connection(&self) -> Option<Arc<OwnedFd>> {
        self.is_welcome_with("news").then(|| Arc::clone(&self.socket))
    }

    fn journal_purpose(&self) -> Option<Purpose> {
        let purpose = Purpose { timeline: self.is_welcome_with("timeline"), profile: self.is_welcome_with("profile") };
        (purpose != Purpose::default()).then_some(purpose)
    }

    fn show_journal(&mut self, [tables, spill]: [RawFd; 2]) -> Result<()> {
        self.ask(Message::new("journal").with("tables", tables).with("spill", spill), "journal_result").map(drop)
    }

    fn report(&mut self, news: &News) {
        // Only `mpiexec` can end a rank that waits for ever, so without it the rank ends itself.
        if let Err(error) = self.send(&Message::new("report").with("news", news.to_hex())) {
            let _ = writeln!(std::io::stderr(), "ferrule: rank {}: {error}", self.rank);
            let _ = nix::sys::signal::raise(nix::sys::signal::Signal::SIGKILL);
        }
    }

    fn is_awaited(&mut self) -> bool {
        self.ask(Message::new("get_awaited"), "awaited").is_ok_and(|reply| reply.get("is") == Some("1"))
    }

    fn outlives_ranks(&self) -> bool {
        self.is_welcome_with("ft")
    }

    fn watch(&mut self) -> Result<Option<Departures>> {
        let own = Departure { job: self.id(), rank: self.rank, has_finalized: false };
        self.outlives_ranks().then(|| self.send(&Message::new("watch")).map(|()| self.inbox.divide(own))).transpose()
    }

    fn accuse(&mut self, job: u64, rank: u32, why: &str) {
        // A rank that has lost its launcher ends itself at its next report.
        let _ = self.send(&Message::new("accuse").with("job", job).with("rank", rank).with("why", escape(why)));
    }

    fn finalize(&mut self) -> Result<()> {
        match (&self.welcome, &self.inbox) {
            (Some(_), Inbox::Socket(..)) => self.send(&Message::new("finalize").with("ack", 0)),
            _ => self.ask(Message::new("finalize"), "finalize_ack").map(drop),
        }
    }

    fn abort(&mut self, status: i32) {
        // SAFETY: a null stream means every open one. The launcher may end this process before its exit flushes them.
        unsafe { libc::fflush(std::ptr::null_mut()) };
        if self.send(&Message::new("abort").with("exitcode", status)).is_ok() && self.welcome.is_some() {
            // However the wait ends, the caller exits.
            let _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())], ABORT_WAIT_MS);
        }
    }
}

fn is_spawned() -> bool {
    env::var("PMI_SPAWNED").is_ok_and(|value| value != "0")
}

fn variable(name: &str) -> Result<u32> {
    let value = env::var(name).ok().and_then(|value| value.parse().ok());
    value.ok_or_else(|| Error::Broken(format!("the launcher offers PMI but has not set {name} to a number")))
}

fn required(reply: &Message, key: &str) -> Result<u32> {
    reply.number(key).ok_or_else(|| missing(reply, key))
}

fn missing(reply: &Message, key: &str) -> Error {
    Error::Broken(format!("cannot understand the launcher: its {} has no valid {key}", reply.command()))
}
