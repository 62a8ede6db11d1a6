//! The relay: the process that ssh or srun starts on a host.
//!
//! It forks the host's agent, and logs in to the further hosts that the head names. It then passes orders down and
//! events up, and holds each only until it has been written. It is a process of its own so that it never waits while
//! ranks are being started, and so that the agent can end everything below itself without ending other hosts' links.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::setsid;

use crate::channel::{Channel, MAX_BACKLOG, Poll};
use crate::hosts::{self, slurm};
use crate::tree::{LinkId, Remote, Root, Tree};
use crate::wire::{self, Audience, Event, Join, Liveness, NodeId, Order};
use crate::{HANDLED_SIGNALS, Result, packets};

#[derive(Clone, Copy)]
enum Source {
    Parent,
    Signals,
    Link(LinkId),
}

struct Relay {
    node: NodeId,
    /// The number that its packets carry.
    sender: u32,
    orders: Channel,
    events: Channel,
    signals: SignalFd,
    tree: Tree,
    liveness: Liveness,
    /// For how long its parent has not been heard, if that sends a pulse.
    silence: Option<Duration>,
}

/// Serves a parent that is at the other end of standard input and output, and gives an exit status.
pub(crate) fn serve() -> u8 {
    match Relay::join() {
        Ok(relay) => {
            relay.run();
            0
        }
        Err(reason) => {
            eprintln!("mpiexec: cannot start an agent on {}: {reason}", hosts::own_name());
            1
        }
    }
}

impl Relay {
    /// Greets the parent, learns from it which node this is, and starts the agent.
    fn join() -> Result<Self> {
        let signals = detach().map_err(|error| error.to_string())?;
        // SAFETY: Rust's runtime sees to it that both are open, and nothing else in this process uses them.
        let [orders, events] = [0, 1].map(|number| unsafe { OwnedFd::from_raw_fd(number) });
        let (mut orders, mut events) = (Channel::new(orders), Channel::with_whole_writes(events));
        let host = slurm::task_node().unwrap_or_else(hosts::own_name);
        events.send(wire::greeting(&host).into_bytes());
        let join: Join = loop {
            let mut poll = Poll::new();
            poll.flush(&mut events);
            poll.receive(&orders, ());
            poll.wait(None).for_each(drop);
            orders.receive();
            match orders.next(wire::decode)? {
                Some(join) => break join,
                None if orders.has_ended() => return Err("mpiexec has gone".into()),
                None => {}
            }
        };
        let place = join.place_of(&host).ok_or_else(|| format!("{host} is not among the job's hosts"))?;
        let (node, liveness) = (join.hosts[place].0, join.liveness);
        let mut tree = Tree::new(Root::Relay, liveness);
        tree.fork(node);
        let silence = join.expects_pulse.then_some(Duration::ZERO);
        Ok(Self { node, sender: place as u32, orders, events, signals, tree, liveness, silence })
    }

    fn run(mut self) {
        while self.obey() {
            if self.tree.is_spent() {
                return self.leave();
            }
            self.step();
        }
        // The parent is gone. Each agent below kills its ranks when its link closes.
        self.tree.stop_reaching();
    }

    /// Waits once, and passes on the events that have come.
    fn step(&mut self) {
        let mut poll = Poll::new();
        poll.flush(&mut self.events);
        poll.receive(&self.orders, Source::Parent);
        poll.readable(&self.signals, Source::Signals);
        let is_listening = self.events.backlog() < MAX_BACKLOG;
        self.tree.watch(&mut poll, Source::Link, is_listening);
        for source in poll.wait(self.tree.deadline()) {
            match source {
                Source::Parent => {
                    self.orders.receive();
                    self.silence = self.silence.and(Some(Duration::ZERO));
                }
                Source::Signals => self.hear_signals(),
                Source::Link(link) => self.tree.hear(link),
            }
        }
        let is_pulse = self.tree.keep_time(is_listening);
        self.silence = self.silence.map(|silence| silence + self.liveness.pulse * is_pulse.into());
        let events: Vec<_> = std::iter::from_fn(|| self.tree.next_event()).collect();
        self.report(events.into_iter().chain(is_pulse.then_some((self.node, Event::Alive))));
    }

    /// Obeys or passes on the orders that have come, and says whether the parent is still there.
    fn obey(&mut self) -> bool {
        loop {
            match self.orders.next(wire::decode::<(Audience, Order)>) {
                Ok(Some((audience, Order::Reach { node, host, login }))) if audience.includes(self.node) => {
                    // The head tries a host that this relay cannot reach, and it is the one that outlasts an outage.
                    self.tree.reach(vec![(node, host)], Remote::login(&login, Duration::ZERO));
                }
                Ok(Some((audience, order))) => {
                    self.tree.order(&audience, &order);
                    if matches!(order, Order::End { .. } | Order::Terminate) && audience.includes(self.node) {
                        self.tree.stop_reaching();
                    }
                }
                Ok(None) if self.orders.has_ended() => return false,
                Ok(None) => return self.silence.is_none_or(|silence| silence <= self.liveness.timeout),
                Err(_) => return false,
            }
        }
    }

    /// A relay that is told to end has its agent end, and stays to tell the head.
    fn hear_signals(&mut self) {
        while let Ok(Some(_)) = self.signals.read_signal() {
            self.tree.order(&Audience::of([self.node]), &Order::Terminate);
        }
    }

    fn report(&mut self, events: impl IntoIterator<Item = (NodeId, Event)>) {
        let frames: Vec<_> = events.into_iter().map(|event| wire::encode(&event)).collect();
        packets::split(self.sender, &frames.concat()).for_each(|write| self.events.send(write));
    }

    /// Hands the parent the last events.
    fn leave(mut self) {
        self.report([(self.node, Event::Left)]);
        self.events.drain();
        self.tree.finish();
    }
}

/// Takes this process out of reach of what is aimed at `mpiexec`, and gives the signals that ask it to end.
fn detach() -> io::Result<SignalFd> {
    // This fails only where the remote shell has made a session already.
    let _ = setsid();
    prctl::set_name(c"ferrule-relay")?;
    SigSet::from_iter(HANDLED_SIGNALS).thread_block()?;
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT]);
    Ok(SignalFd::with_flags(&endings, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?)
}
