//! One link down the tree: to this host's agent, through ssh to the relay of another host, or through srun to the
//! relays of a whole job step.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::connection::{self, Connection};
use super::remote::Remote;
use crate::Result;
use crate::channel::{Frame, Poll};
use crate::hosts::slurm;
use crate::wire::{self, Event, Join, Liveness, NodeId};

/// The longest line from a login script or from ssh that is held back until it ends.
const MAX_REMARK: usize = 4096;

/// How long ssh has to end by itself once its relay has left.
const LINGER: Duration = Duration::from_millis(500);

/// Events, each with the node that it is from or about.
pub(super) type Events = VecDeque<(NodeId, Event)>;

pub(super) struct Link {
    connection: Connection,
    /// How other hosts are reached, and what each attempt tells them first. `None` for this host's agent.
    remote: Option<(Remote, Join)>,
    /// The processes at the other end, in the order of [`Join::hosts`].
    members: Vec<Member>,
    stage: Stage,
    /// The last complaint before a greeting, which another attempt need not repeat.
    complaint: String,
}

/// An agent or a relay at the other end of a link.
struct Member {
    node: NodeId,
    presence: Presence,
    /// For how long it has not been heard, counted in whole pulses.
    silence: Duration,
    /// The start of an event.
    payload: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Presence {
    Awaited,
    Joined,
    /// It has said its last word.
    Left,
    /// It has been given up, and the head has been told.
    Lost,
}

#[derive(Clone, Copy)]
enum Stage {
    Connected,
    /// The network did not reach the host, which is tried again at this time.
    Pausing(Instant),
    /// The relay has left, and the connection is given up at this time.
    Lingering(Instant),
    Closed,
}

impl Link {
    pub(super) fn to_agent(node: NodeId, connection: Connection) -> Self {
        Self::new(connection, None, vec![Member::new(node, Presence::Joined)])
    }

    pub(super) fn to_relays(mut remote: Remote, join: Join) -> Result<Self> {
        let members = join.hosts.iter().map(|&(node, _)| Member::new(node, Presence::Awaited)).collect();
        Ok(Self::new(connect(&mut remote, &join)?, Some((remote, join)), members))
    }

    fn new(connection: Connection, remote: Option<(Remote, Join)>, members: Vec<Member>) -> Self {
        Self { connection, remote, members, stage: Stage::Connected, complaint: String::new() }
    }

    pub(super) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// Whether nothing has answered yet, and so no rank has been started through it.
    pub(super) fn is_unanswered(&self) -> bool {
        self.members.iter().all(|member| member.presence == Presence::Awaited)
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed)
    }

    pub(super) fn send(&mut self, frame: &Frame) {
        self.connection.orders.send(frame.clone());
        self.connection.orders.flush();
    }

    pub(super) fn watch<T: Copy>(&mut self, poll: &mut Poll<T>, token: T, is_listening: bool) {
        self.connection.watch(poll, token, is_listening);
    }

    /// Adds what has come to `events`.
    pub(super) fn hear(&mut self, events: &mut Events) {
        self.connection.events.receive();
        let outcome = if self.is_remote() { self.hear_relays(events) } else { self.hear_agent(events) };
        self.hear_complaints(events);
        match outcome {
            Err(reason) => self.lose(&reason, events),
            Ok(()) if self.connection.events.has_ended() => self.ended(events),
            Ok(()) if self.members.iter().all(|member| member.presence == Presence::Lost) => self.abandon(),
            Ok(()) => {}
        }
    }

    fn hear_agent(&mut self, events: &mut Events) -> Result<()> {
        self.members[0].hear(self.connection.events.take(), events)
    }

    fn hear_relays(&mut self, events: &mut Events) -> Result<()> {
        let Connection { events: stream, sorted, .. } = &mut self.connection;
        stream.next(|bytes| Ok(Some(((), sorted.take(bytes)?))))?;
        let payloads = std::mem::take(&mut sorted.payloads);
        for line in drain(&mut sorted.text, line)? {
            let (remark, greeting) = line.split_once(wire::GREETING).map_or((&*line, None), |(r, g)| (r, Some(g)));
            events.extend((!remark.is_empty()).then(|| self.remark(remark)));
            greeting.into_iter().try_for_each(|greeting| self.greet(greeting, events))?;
        }
        for (sender, payload) in payloads {
            self.members.get_mut(sender as usize).ok_or(wire::GARBLED)?.hear(payload, events)?;
        }
        let logs_in = self.remote.as_ref().is_some_and(|(remote, _)| remote.logs_in);
        if logs_in && matches!((self.stage, self.members[0].presence), (Stage::Connected, Presence::Left)) {
            self.stage = Stage::Lingering(Instant::now() + LINGER);
        }
        Ok(())
    }

    fn greet(&mut self, greeting: &str, events: &mut Events) -> Result<()> {
        let (version, host) = wire::read_greeting(greeting);
        let place = self.remote.as_ref().and_then(|(_, join)| join.place_of(host));
        let member = &mut self.members[place.ok_or_else(|| format!("srun has started an agent on {host} instead"))?];
        if version != wire::VERSION {
            member.lose(&format!("it has Ferrule {version}, and this is {}", wire::VERSION), events);
        } else if member.presence == Presence::Awaited {
            (member.presence, member.silence) = (Presence::Joined, Duration::ZERO);
            events.push_back((member.node, Event::Joined));
        }
        Ok(())
    }

    fn hear_complaints(&mut self, events: &mut Events) {
        let Some(complaints) = &mut self.connection.complaints else { return };
        complaints.receive();
        let lines: Vec<_> = std::iter::from_fn(|| complaints.next(line).ok()?).collect();
        for complaint in lines {
            if !self.is_unanswered() || std::mem::replace(&mut self.complaint, complaint.clone()) != complaint {
                events.push_back(self.remark(&complaint));
            }
            let Some((remote, join)) = &mut self.remote else { return };
            remote.hear(&complaint);
            // The step's streams stay open while any task is left, so only this tells that one has died.
            let failed = if remote.logs_in { Vec::new() } else { slurm::failed_nodes(&complaint) };
            for place in failed.iter().filter_map(|name| join.place_of(name)) {
                self.members[place].ended(false, events);
            }
        }
    }

    /// A line from ssh, srun or a login script. In a step of several hosts, nothing tells which has printed it.
    fn remark(&self, text: &str) -> (NodeId, Event) {
        let text = match self.remote.as_ref().map(|(_, join)| &join.hosts[..]) {
            Some([(_, host)]) => format!("{host}: {text}"),
            _ => text.into(),
        };
        (self.members[0].node, Event::Remark(text))
    }

    /// Deals with the end of the stream of events.
    fn ended(&mut self, events: &mut Events) {
        let remote = self.remote.as_ref().map(|(remote, _)| remote);
        if let Some(at) = remote.and_then(Remote::next_attempt).filter(|_| self.is_unanswered()) {
            self.stage = Stage::Pausing(at);
            return;
        }
        if self.members.iter().any(|member| member.presence != Presence::Left) {
            self.connection.kill();
        }
        let logs_in = remote.is_some_and(|remote| remote.logs_in);
        self.members.iter_mut().for_each(|member| member.ended(logs_in, events));
        self.stage = Stage::Closed;
    }

    /// Counts a pulse of silence against each member, and gives up those that have had too many.
    pub(super) fn count_pulse(&mut self, Liveness { pulse, timeout }: Liveness, events: &mut Events) {
        for member in self.members.iter_mut().filter(|member| member.presence != Presence::Left) {
            member.silence += pulse;
            if member.silence > timeout {
                let seconds = timeout.as_secs_f64();
                member.lose(&format!("it has not answered for {seconds} s (see --host-timeout)"), events);
            }
        }
        if self.members.iter().all(|member| member.presence == Presence::Lost) {
            self.abandon();
        }
    }

    /// When [`Link::keep_time`] has something to do.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Pausing(until) | Stage::Lingering(until) => Some(until),
            Stage::Connected | Stage::Closed => None,
        }
    }

    /// Tries the host again, or lets go of a connection that has outlived its relay, if it is time.
    pub(super) fn keep_time(&mut self, now: Instant, events: &mut Events) {
        match (self.stage, &mut self.remote) {
            (Stage::Pausing(until), Some((remote, join))) if until <= now => match connect(remote, join) {
                Ok(connection) => {
                    self.connection.kill();
                    let failed = std::mem::replace(&mut self.connection, connection).process;
                    connection::reap(failed);
                    self.stage = Stage::Connected;
                }
                Err(reason) => self.lose(&reason, events),
            },
            (Stage::Lingering(until), _) if until <= now => self.lose("its agent has ended", events),
            _ => {}
        }
    }

    fn lose(&mut self, reason: &str, events: &mut Events) {
        self.members.iter_mut().for_each(|member| member.lose(reason, events));
        self.abandon();
    }

    /// Gives the link up, without a word to the head.
    pub(super) fn abandon(&mut self) {
        self.connection.kill();
        self.stage = Stage::Closed;
    }

    /// Closes the streams, and gives the process behind them.
    pub(super) fn close(self) -> Pid {
        self.connection.process
    }
}

impl Member {
    fn new(node: NodeId, presence: Presence) -> Self {
        Self { node, presence, silence: Duration::ZERO, payload: Vec::new() }
    }

    /// Takes more of its bytes, and passes on the events that concern more than this link.
    fn hear(&mut self, bytes: Vec<u8>, events: &mut Events) -> Result<()> {
        if bytes.is_empty() || self.presence != Presence::Joined {
            return Ok(());
        }
        self.silence = Duration::ZERO;
        self.payload.extend(bytes);
        for event in drain(&mut self.payload, wire::decode)? {
            match event {
                (_, Event::Alive) => {}
                (_, Event::Left) => self.presence = Presence::Left,
                event => events.push_back(event),
            }
        }
        // A step has thousands of members, which must not each keep room for their longest event.
        self.payload.shrink_to(2 * self.payload.len());
        Ok(())
    }

    /// Deals with the end of its process, or of the connection to it.
    fn ended(&mut self, logs_in: bool, events: &mut Events) {
        let reason = match self.presence {
            Presence::Awaited if logs_in => {
                "no agent started there. It needs a login without a password, and this mpiexec at the same path"
            }
            Presence::Awaited => "srun has started no agent there. It needs this mpiexec at the same path",
            _ => "its agent or the connection to it has ended",
        };
        self.lose(reason, events);
    }

    fn lose(&mut self, reason: &str, events: &mut Events) {
        if std::mem::replace(&mut self.presence, Presence::Lost) != Presence::Lost {
            events.push_back((self.node, Event::Lost(reason.into())));
        }
    }
}

fn connect(remote: &mut Remote, join: &Join) -> Result<Connection> {
    let mut connection = Connection::through(remote)?;
    connection.orders.send(wire::encode(join));
    Ok(connection)
}

/// Takes all that `parse` finds whole off the start of `bytes`.
fn drain<T>(bytes: &mut Vec<u8>, parse: impl Fn(&[u8]) -> Result<Option<(T, usize)>>) -> Result<Vec<T>> {
    let (mut found, mut parsed) = (Vec::new(), 0);
    while let Some((value, length)) = parse(&bytes[parsed..])? {
        found.push(value);
        parsed += length;
    }
    bytes.drain(..parsed);
    Ok(found)
}

fn line(bytes: &[u8]) -> Result<Option<(String, usize)>> {
    let end = bytes.iter().position(|&byte| byte == b'\n').or((bytes.len() > MAX_REMARK).then_some(MAX_REMARK));
    Ok(end.map(|end| (String::from_utf8_lossy(&bytes[..=end]).trim_end().into(), end + 1)))
}
