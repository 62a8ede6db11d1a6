//! The agent of a node: it starts ranks, serves them, and sees that nothing of theirs outlives the job.

mod blocked;
mod ending;
mod hardware;
mod inspect;
mod journals;
mod listener;
mod other_mpi;
mod rank;
pub(crate) mod service;
mod stacks;
mod start;
mod vfork;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use ferrule_bootstrap::pmi::Ticket;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, setsid};

use self::ending::Ending;
use self::journals::Journals;
use self::listener::Doorway;
use self::other_mpi::{Loaded, Lookout};
use self::rank::Rank;
use self::service::{Service, refusal};
use self::stacks::Objects;
use self::start::{Input, Place, Starter};
use crate::channel::{Channel, Frame, MAX_BACKLOG, Poll, earliest};
use crate::wire::{self, Audience, Event, Exit, Fault, Launch, NodeId, NotStarted, Order, Phase, RankId, Stream};
use crate::{HANDLED_SIGNALS, hosts, processes};

/// How long a wrapper has to pass on the status of an MPI program that died.
const WRAPPER_GRACE: Duration = Duration::from_millis(200);
/// The same while other ranks wait to hear of the death.
const WATCHED_WRAPPER_GRACE: Duration = Duration::from_millis(20);
const FIRST_RANK: RankId = RankId { job: 0, rank: 0 };

#[derive(Clone, Copy)]
enum Source {
    Head,
    Signals,
    Ticket,
    Connection(RankId),
    Output(RankId, Stream),
}

struct Agent {
    node: NodeId,
    orders: Channel,
    events: Channel,
    signals: SignalFd,
    doorway: Doorway,
    starter: Starter,
    service: Service,
    ranks: BTreeMap<RankId, Rank>,
    /// Whether the head waits to hear that its input is written.
    feeding: bool,
    /// The period of [`Event::Alive`], and when the next is due.
    pulse: Option<(Duration, Instant)>,
    /// How long ranks that handle SIGTERM have after it.
    grace: Duration,
    ending: Option<Ending>,
    /// The watch on [`FIRST_RANK`], while it is not known which MPI that uses.
    lookout: Option<Lookout>,
    journals: Journals,
    objects: Objects,
    /// The head has been told the first job's processes.
    has_listed: bool,
}

/// Serves the head or a relay through a pair of descriptors, for orders and for events, and gives an exit status. A
/// relay expects a `pulse`.
pub(crate) fn serve(link: io::Result<(OwnedFd, OwnedFd)>, node: NodeId, pulse: Option<Duration>) -> u8 {
    match link.and_then(|(orders, events)| Agent::new(orders, events, node, pulse)) {
        Ok(agent) => {
            agent.run();
            0
        }
        Err(error) => {
            eprintln!("mpiexec: cannot start an agent on {}: {error}", hosts::own_name());
            1
        }
    }
}

impl Agent {
    fn new(orders: OwnedFd, events: OwnedFd, node: NodeId, pulse: Option<Duration>) -> io::Result<Self> {
        let remote = pulse.is_some();
        if remote {
            // These are the relay's link to its parent, which must close when the relay dies.
            let null = File::options().read(true).write(true).open("/dev/null")?;
            dup2_stdin(&null).and(dup2_stdout(&null))?;
        }
        // With a session and a name of its own, the agent survives what is aimed at mpiexec, and can clean up.
        setsid()?;
        prctl::set_name(c"ferrule-agent")?;
        prctl::set_child_subreaper(true)?;
        // SAFETY: no handler is installed. Were SIGCHLD ignored, as a parent may leave it, no status could be had.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let handled = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT]);
        (handled | Signal::SIGUSR1 | Signal::SIGUSR2).thread_block()?;
        // The head has ssh ignore these. Where a stand-in for ssh passes that on, the ranks must not inherit it.
        for ignored in HANDLED_SIGNALS.into_iter().filter(|_| remote) {
            // SAFETY: no handler is installed.
            unsafe { signal(ignored, SigHandler::SigDfl) }?;
        }
        let signals = SignalFd::with_flags(&handled, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // SAFETY: this only takes the lowest free descriptor from there on, for good, so that the number which ranks
        // get their socket under is not given to anything else.
        unsafe { libc::fcntl(signals.as_raw_fd(), libc::F_DUPFD_CLOEXEC, Ticket::DESCRIPTOR) };

        let doorway = Doorway::open()?;
        Ok(Self {
            node,
            orders: Channel::new(orders),
            events: Channel::new(events),
            signals,
            starter: Starter::new(remote, doorway.name)?,
            doorway,
            service: Service::default(),
            ranks: BTreeMap::new(),
            feeding: false,
            pulse: pulse.map(|period| (period, Instant::now() + period)),
            grace: Duration::ZERO,
            ending: None,
            lookout: None,
            journals: Journals::default(),
            objects: Objects::default(),
            has_listed: false,
        })
    }

    fn run(mut self) {
        loop {
            let mut knocked = false;
            for source in self.wait() {
                match source {
                    Source::Head => self.hear_head(),
                    Source::Signals => self.hear_signals(),
                    Source::Ticket => knocked = true,
                    Source::Connection(id) => self.hear_rank(id),
                    Source::Output(id, stream) => {
                        self.service.events.extend(self.ranks.get_mut(&id).and_then(|rank| rank.read(id, stream)))
                    }
                }
            }
            if knocked {
                self.open_door();
            }
            if self.ending.is_some() && (!self.reap() || self.ending.as_ref().is_some_and(Ending::has_given_up)) {
                return self.leave();
            }
            self.keep_time();
        }
    }

    /// Sends what there is to send, and waits for something to do.
    fn wait(&mut self) -> impl Iterator<Item = Source> + use<> {
        for (id, reply) in self.service.replies.drain(..) {
            if let Some(connection) = self.ranks.get_mut(&id).and_then(|rank| rank.connection.as_mut()) {
                connection.send(reply);
            }
        }
        self.forget_spent_ranks();
        let mut poll = Poll::new();
        poll.receive(&self.orders, Source::Head);
        for (&id, rank) in &mut self.ranks {
            if let Some(connection) = &mut rank.connection {
                poll.flush(connection);
                poll.receive(connection, Source::Connection(id));
            }
            rank.input.iter_mut().for_each(|input| poll.flush(input));
        }
        let inputs = || self.ranks.values().filter_map(|rank| rank.input.as_ref());
        if self.feeding && inputs().all(|input| input.backlog() == 0) {
            self.service.events.push(Event::InputTaken { has_readers: inputs().next().is_some() });
            self.feeding = false;
        }
        self.queue_events();
        poll.flush(&mut self.events);
        for (&id, rank) in self.ranks.iter().filter(|_| self.events.backlog() < MAX_BACKLOG) {
            for (pipe, stream) in rank.output.iter().zip([Stream::Out, Stream::Err]) {
                pipe.iter().for_each(|pipe| poll.receive(pipe, Source::Output(id, stream)));
            }
        }
        poll.readable(&self.signals, Source::Signals);
        self.doorway.watch(&mut poll, Source::Ticket);
        let timers = [
            self.pulse.map(|(_, due)| due),
            self.ending.as_ref().map(|ending| ending.at),
            self.service.blocked.deadline(),
            self.lookout.as_ref().map(|lookout| lookout.due),
        ];
        poll.wait(earliest(self.ranks.values().map(|rank| rank.missed).chain(timers)))
    }

    fn queue_events(&mut self) {
        self.list_processes();
        self.service.events.drain(..).for_each(|event| self.events.send(wire::encode(&(self.node, event))));
    }

    fn forget_spent_ranks(&mut self) {
        let spent: Vec<_> = self.ranks.iter().filter(|(_, rank)| rank.is_spent()).map(|(&id, _)| id).collect();
        for id @ RankId { job, .. } in spent {
            self.ranks.remove(&id);
            if self.ranks.range(RankId { job, rank: 0 }..=RankId { job, rank: u32::MAX }).next().is_none() {
                self.service.remove(job);
            }
        }
    }

    fn hear_head(&mut self) {
        self.orders.receive();
        loop {
            match self.orders.next(wire::decode::<(Audience, Order)>) {
                Ok(Some((_, order))) => self.obey(order),
                Ok(None) if !self.orders.has_ended() => return,
                _ => return self.end(Duration::ZERO, Signal::SIGKILL, Duration::ZERO),
            }
        }
    }

    fn obey(&mut self, order: Order) {
        let known = |number| Signal::try_from(number).unwrap_or(Signal::SIGKILL);
        match order {
            Order::Alive | Order::Reach { .. } => unreachable!("a relay keeps these to itself"),
            Order::Start(launch) => {
                let outcome = self.start(&launch);
                self.service.events.push(Event::Started { job: launch.job, outcome });
            }
            Order::Cancel { job } => {
                self.ranks.iter().filter(|(id, _)| id.job == job).for_each(|(_, rank)| rank.signal(Signal::SIGKILL));
            }
            Order::RollCall => self.service.events.push(Event::Present),
            Order::Kill(id) => self.ranks.get(&id).into_iter().for_each(|rank| rank.signal(Signal::SIGKILL)),
            Order::Announce(departures) => self.service.announce(&departures),
            Order::Store { job, pairs } => self.service.store(job, pairs),
            Order::Release { job } => self.service.release(job),
            Order::Answer { to, answer } => self.service.answer(to, answer),
            Order::Input(bytes) if bytes.is_empty() => self.ranks.values_mut().for_each(|rank| rank.input = None),
            Order::Input(bytes) => {
                let frame = Frame::from(bytes);
                self.ranks.values_mut().filter_map(|rank| rank.input.as_mut()).for_each(|it| it.send(frame.clone()));
                self.feeding = true;
            }
            Order::Confirm(round) => {
                self.service.events.extend(self.service.blocked.expire(Instant::now()));
                self.service.events.push(Event::Confirmed(round));
            }
            Order::Awaited(rank) => self.service.blocked.note_awaited(rank),
            Order::Sample(round) => self.sample(round),
            Order::Interrupt => {
                let debuggers = self.ranks.values().filter(|rank| rank.is_debugged && !rank.exited);
                processes::signal(debuggers.filter_map(|rank| rank.process), Signal::SIGINT);
            }
            Order::Signal(number) => self.ranks.values().for_each(|rank| rank.signal(known(number))),
            Order::OfferUsr1(round) => {
                let mut takers = processes::descendants();
                takers.retain(|&process| processes::handles(process, Signal::SIGUSR1));
                self.service.events.push(Event::Offered { round, is_handled: !takers.is_empty() });
                processes::signal(takers, Signal::SIGUSR1);
            }
            Order::Terminate => self.terminate(),
            Order::End { delay, signal, grace } => self.end(delay, known(signal), grace),
        }
    }

    fn start(&mut self, launch: &Launch) -> Result<(), NotStarted> {
        let share = launch.share(self.node);
        self.service.add(launch, &share);
        self.grace = launch.grace;
        if launch.programs.is_empty() {
            let socket = io::stdin().as_fd().try_clone_to_owned().expect("standard input is open");
            self.ranks.insert(RankId { job: launch.job, rank: 0 }, Rank::new(None, Channel::new(socket)));
            return Ok(());
        }
        let (ranks, placement) = (share.len(), &launch.placement);
        let affinities = self.service.hardware.affinities(placement, &share, ranks < launch.size as usize);
        let affinities = affinities.map_err(|reason| NotStarted { reason, status: 1 })?;
        // A program that is missing is found out before any rank starts.
        let programs = share.chunk_by(|a, b| a.1 == b.1).map(|ranks| ranks[0].1);
        let images = programs.map(|program| Ok((program, self.starter.image(&launch.programs[program as usize])?)));
        let images: BTreeMap<_, _> = images.collect::<Result<_, _>>()?;
        for (index, &(rank, program)) in share.iter().enumerate() {
            let (id, affinity) = (RankId { job: launch.job, rank }, affinities.get(index));
            if let Some(affinity) = affinity {
                self.service.affinity(id, affinity);
                let report = || Event::Bound { rank: id, affinity: self.service.hardware.describe(affinity, index) };
                self.service.events.extend(placement.report.then(report));
            }
            let mask = affinity.filter(|affinity| !affinity.is_imaginary).and_then(|affinity| affinity.cpus.to_mask());
            let input = match launch.readers.include(rank) {
                true if launch.inherits_input => Input::Inherited,
                true => Input::Piped,
                false => Input::None,
            };
            let place = Place { id, size: launch.size, local_rank: index, local_size: ranks, input };
            let is_debugged = launch.is_debugged && input != Input::None;
            let debugged =
                is_debugged.then(|| self.starter.debugged_image(&launch.programs[program as usize])).transpose()?;
            let mut rank = self.starter.start(debugged.as_ref().unwrap_or(&images[&program]), place, mask)?;
            rank.is_debugged = is_debugged;
            if id == FIRST_RANK {
                self.lookout = rank.process.map(Lookout::new);
            }
            self.ranks.insert(id, rank);
        }
        Ok(())
    }

    fn open_door(&mut self) {
        for mut visitor in self.doorway.visitors(self.ranks.len() + 16) {
            let Some((&id, rank)) = self.ranks.iter_mut().find(|(_, rank)| rank.key == Some(visitor.key)) else {
                continue;
            };
            if rank.admits(visitor.process) && self.service.phase(id) != Phase::Initialized {
                // Only Ferrule comes this way.
                self.lookout.take_if(|_| id == FIRST_RANK);
                rank.admit(visitor.process, visitor.connection);
                self.hear_rank(id);
            } else {
                visitor.connection.send(refusal("response_to_init", "this rank is taken").to_bytes());
                visitor.connection.flush();
                rank.turn_away(visitor.connection);
            }
        }
    }

    fn hear_rank(&mut self, id: RankId) {
        let Some(rank) = self.ranks.get_mut(&id) else { return };
        let has_hung_up = rank.serve(id, &mut self.service) && !rank.exited;
        self.do_tasks();
        let Some(rank) = self.ranks.get_mut(&id).filter(|_| has_hung_up) else { return };
        match (rank.process, self.service.phase(id)) {
            (None, _) => self.exited(id, Exit::Status(0)),
            (Some(_), Phase::Initialized) => {
                let grace = if self.service.is_watching(id) { WATCHED_WRAPPER_GRACE } else { WRAPPER_GRACE };
                rank.missed = Some(Instant::now() + grace);
            }
            _ => {}
        }
    }

    fn hear_signals(&mut self) {
        while let Ok(Some(received)) = self.signals.read_signal() {
            if received.ssi_signo != Signal::SIGCHLD as u32 {
                self.terminate();
            }
        }
        self.reap();
    }

    /// Reports the ranks that have exited, and says whether any process is left.
    fn reap(&mut self) -> bool {
        loop {
            let mut status = 0;
            // SAFETY: the status is writable. The wrapper in `nix` cannot express death by a real-time signal.
            let process = match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
                process @ 1.. => Some(Pid::from_raw(process)),
                left => return left == 0,
            };
            if let Some((&id, _)) = self.ranks.iter().find(|(_, rank)| rank.process == process && !rank.exited) {
                let code = Exit::Status(libc::WEXITSTATUS(status) as u8);
                self.exited(id, if libc::WIFSIGNALED(status) { Exit::Signal(libc::WTERMSIG(status)) } else { code });
            }
        }
    }

    /// Reports an exit, after the rank's last words.
    fn exited(&mut self, id: RankId, exit: Exit) {
        let rank = self.ranks.get_mut(&id).expect("the caller has found it");
        rank.serve(id, &mut self.service);
        self.service.events.extend([Stream::Out, Stream::Err].into_iter().filter_map(|stream| rank.read(id, stream)));
        (rank.exited, rank.missed, rank.input) = (true, None, None);
        self.lookout.take_if(|_| id == FIRST_RANK);
        self.journals.note_end(id);
        self.service.events.push(Event::Exited { rank: id, exit, phase: self.service.phase(id) });
    }

    fn keep_time(&mut self) {
        let now = Instant::now();
        if let Some((period, due)) = self.pulse.as_mut().filter(|(_, due)| *due <= now) {
            *due = now + *period;
            self.service.events.push(Event::Alive);
        }
        self.service.events.extend(self.service.blocked.expire(now));
        for (&id, rank) in &mut self.ranks {
            if rank.missed.take_if(|at| *at <= now).is_some() {
                self.service.events.push(Event::Failed { rank: id, fault: Fault::Vanished });
            }
        }
        self.look_for_another_mpi(now);
        self.go_on_ending(now);
    }

    /// A rank that has just joined through `PMI_FD` is still waiting for its reply, so it cannot be missed.
    fn look_for_another_mpi(&mut self, now: Instant) {
        let Some(lookout) = &mut self.lookout else { return };
        let has_joined = self.service.phase(FIRST_RANK) == Phase::Initialized;
        let found = if has_joined || lookout.due <= now { lookout.look() } else { None };
        self.lookout.take_if(|_| has_joined || found.is_some());
        if let Some(Loaded::Other(library)) = found {
            self.service.events.push(Event::OtherMpi { library });
        }
    }

    /// Hands the head the last output, and the journals.
    fn leave(mut self) {
        for (&id, rank) in &mut self.ranks {
            for stream in [Stream::Out, Stream::Err] {
                self.service.events.extend(std::iter::from_fn(|| rank.read(id, stream)).take(32));
            }
        }
        self.queue_events();
        let mut send = |event| {
            self.events.send(wire::encode(&(self.node, event)));
            self.events.drain();
        };
        self.journals.hand_over(&mut send);
        send(Event::Left);
    }
}
