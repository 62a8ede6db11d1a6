//! The launcher's end of PMI-1, without I/O: requests go in; replies and events for the head come out.

use std::collections::{BTreeMap, HashMap};

use ferrule_bootstrap::Departure;
use ferrule_bootstrap::pmi::{MAPPING_KEY, Message, Spawn, address_key, escape, unescape};
use ferrule_bootstrap::report::News;
use ferrule_observe::crash::Registers;
use ferrule_observe::journal::Purpose;

use super::blocked::BlockedRanks;
use super::hardware::{Affinity, Hardware};
use crate::Result;
use crate::channel::Frame;
use crate::wire::{Command, Event, Fault, Launch, Pairs, Phase, RankId, Request, job_name};

#[derive(Default)]
pub(crate) struct Service {
    jobs: HashMap<u32, Job>,
    pub(super) hardware: Hardware,
    pub(super) blocked: BlockedRanks,
    pub(crate) replies: Vec<(RankId, Frame)>,
    pub(crate) events: Vec<Event>,
    pub(super) tasks: Vec<(RankId, Task)>,
    /// The messages of all departures so far, for a rank that starts to watch.
    departures: Vec<u8>,
}

/// A request for which the agent has to look into the rank's process.
pub(super) enum Task {
    /// Open the journal that it has under these descriptors, and [answer](Service::answer).
    OpenJournal([i32; 2]),
    ReadCrash(Crash),
}

/// What a thread that has crashed says of itself.
pub(super) struct Crash {
    pub(super) signal: i32,
    /// Its id, in its own namespace.
    pub(super) thread: i32,
    pub(super) address: Option<u64>,
    pub(super) registers: Registers,
}

impl Crash {
    fn of(request: &Message) -> Option<Self> {
        let [pc, sp, fp, lr] = ["pc", "sp", "fp", "lr"].map(|key| request.number(key));
        let (registers, address) = (Registers { pc: pc?, sp: sp?, fp: fp?, lr: lr? }, request.number("address"));
        Some(Self { signal: request.number("signal")?, thread: request.number("thread")?, address, registers })
    }
}

/// This node's part of a job.
struct Job {
    name: u64,
    outlives_ranks: bool,
    journal: Purpose,
    size: u32,
    /// -1 if it is not known.
    universe: i64,
    mapping: String,
    store: HashMap<String, String>,
    /// Put since the last barrier.
    fresh: Pairs,
    members: BTreeMap<u32, Member>,
    /// How many members are in the barrier.
    waiting: usize,
}

#[derive(Default)]
struct Member {
    program: u32,
    phase: Phase,
    /// How often it has joined. A wrapper may run several programs in turn, and each is a job with its own name.
    runs: u32,
    is_watching: bool,
    /// The command of the reply that it waits for.
    awaits: Option<&'static str>,
    spawn: Spawn,
    /// Its CPUs, if they are imaginary.
    cpus: Option<String>,
}

impl Service {
    /// Adds this node's `share` of a job: its ranks, each with the index of its program.
    pub(crate) fn add(&mut self, launch: &Launch, share: &[(u32, u32)]) {
        let member = |&(rank, program): &(u32, u32)| (rank, Member { program, ..Member::default() });
        let job = Job {
            name: launch.name,
            outlives_ranks: launch.outlives_ranks,
            journal: launch.journal,
            size: launch.size,
            universe: launch.universe.map_or(-1, i64::from),
            mapping: launch.mapping.clone(),
            store: launch.pairs.iter().cloned().chain([(MAPPING_KEY.into(), launch.mapping.clone())]).collect(),
            fresh: Vec::new(),
            members: share.iter().map(member).collect(),
            waiting: 0,
        };
        self.jobs.insert(launch.job, job);
    }

    pub(super) fn affinity(&mut self, id: RankId, affinity: &Affinity) {
        if let Some(member) = self.jobs.get_mut(&id.job).and_then(|job| job.members.get_mut(&id.rank)) {
            member.cpus = affinity.is_imaginary.then(|| affinity.cpus.to_string());
        }
    }

    pub(crate) fn phase(&self, id: RankId) -> Phase {
        self.jobs[&id.job].members[&id.rank].phase
    }

    /// Forgets a job whose ranks here have all gone.
    pub(crate) fn remove(&mut self, job: u32) {
        self.jobs.remove(&job);
    }

    /// Serves a request, or says what is wrong with it.
    pub(crate) fn serve(&mut self, from: RankId, request: &Message) -> Result<()> {
        let job = self.jobs.get_mut(&from.job).expect("a rank's job outlives it");
        let member = job.members.get_mut(&from.rank).expect("only members have connections");
        let command = request.command();
        if let Some(reply) = member.awaits.filter(|_| !["abort", "crash"].contains(&command)) {
            return Err(format!("it sent {command} while waiting for {reply}"));
        }
        let field = |key| request.get(key).ok_or_else(|| format!("its {command} has no {key}"));
        let service = || field("service").map(unescape);
        let mut ask = |member: &mut Member, reply, request| {
            member.awaits = Some(reply);
            self.events.push(Event::Request { from, request });
            Ok(())
        };
        let reply = match command {
            "init" if request.get("pmi_version") != Some("1") => {
                refusal("response_to_init", "only PMI-1 is served").with("pmi_version", 1).with("pmi_subversion", 1)
            }
            "init" => {
                member.phase = Phase::Initialized;
                // The head must know the id of a job whose departures it announces.
                member.runs = if job.outlives_ranks { 1 } else { member.runs + 1 };
                let welcome = Message::new("response_to_init")
                    .with("pmi_version", 1)
                    .with("pmi_subversion", 1)
                    .with("rc", 0)
                    .with("job", job_name(job.name, member.runs))
                    .with("rank", from.rank)
                    .with("size", job.size)
                    .with("mapping", &job.mapping)
                    .with("appnum", member.program)
                    .with("universe", job.universe);
                let flags = [
                    ("news", true),
                    ("ft", job.outlives_ranks),
                    ("spawned", from.job != 0),
                    ("timeline", job.journal.timeline),
                    ("profile", job.journal.profile),
                ];
                flags.into_iter().filter(|&(_, is_set)| is_set).fold(welcome, |welcome, (key, _)| welcome.with(key, 1))
            }
            "get_maxes" => {
                Message::new("maxes").with("kvsname_max", 256).with("keylen_max", 64).with("vallen_max", 1024)
            }
            "get_appnum" => Message::new("appnum").with("appnum", member.program),
            "get_universe_size" => Message::new("universe_size").with("size", job.universe),
            "get_my_kvsname" => Message::new("my_kvsname").with("kvsname", job_name(job.name, member.runs)),
            "get_hardware" => match self.hardware.machine(field("adapters")? == "1") {
                Ok(machine) => {
                    let reply = Message::new("hardware").with("machine", escape(machine.to_string()));
                    member.cpus.iter().fold(reply, |reply, cpus| reply.with("cpus", cpus))
                }
                Err(reason) => refusal("hardware", &reason),
            },
            "put" => {
                job.fresh.push((field("key")?.into(), field("value")?.into()));
                Message::new("put_result").with("rc", 0)
            }
            "get" => match job.store.get(field("key")?) {
                Some(value) => Message::new("get_result").with("rc", 0).with("value", value),
                None => refusal("get_result", &format!("nothing was put as {}", field("key")?)),
            },
            "barrier_in" | "exchange" => {
                if command == "exchange" {
                    job.fresh.push((address_key(from.rank, 0), field("card")?.into()));
                }
                member.awaits = Some(if command == "exchange" { "cards" } else { "barrier_out" });
                job.waiting += 1;
                self.events.extend((job.waiting == 1).then_some(Event::Waiting { job: from.job }));
                if job.waiting == job.members.len() {
                    self.events.push(Event::Arrived { job: from.job, pairs: std::mem::take(&mut job.fresh) });
                }
                return Ok(());
            }
            "spawn" => {
                let Some(Spawn { commands, pairs }) = member.spawn.add(request)? else { return Ok(()) };
                let commands = commands.into_iter().map(|command| Command {
                    words: [command.program].into_iter().chain(command.arguments).collect(),
                    ranks: command.ranks,
                    info: command.info,
                });
                return ask(member, "spawn_result", Request::Spawn { commands: commands.collect(), pairs });
            }
            "publish_name" => {
                let request = Request::Publish { service: service()?, port: field("port")?.into() };
                return ask(member, "publish_result", request);
            }
            "lookup_name" => return ask(member, "lookup_result", Request::Lookup { service: service()? }),
            "unpublish_name" => return ask(member, "unpublish_result", Request::Unpublish { service: service()? }),
            "report" => {
                let news = News::from_hex(field("news")?).ok_or("its report is damaged")?;
                self.events.extend(self.blocked.hear(from, news));
                return Ok(());
            }
            "get_awaited" => Message::new("awaited").with("is", u8::from(self.blocked.is_awaited(from))),
            "journal" => {
                let (tables, spill) =
                    request.number("tables").zip(request.number("spill")).ok_or("its journal has no files")?;
                member.awaits = Some("journal_result");
                self.tasks.push((from, Task::OpenJournal([tables, spill])));
                return Ok(());
            }
            "crash" => {
                self.tasks.push((from, Task::ReadCrash(Crash::of(request).ok_or("its crash report is damaged")?)));
                return Ok(());
            }
            "watch" if job.outlives_ranks => {
                member.is_watching = true;
                self.events.push(Event::Watching(from));
                self.replies.extend((!self.departures.is_empty()).then(|| (from, self.departures.clone().into())));
                return Ok(());
            }
            "accuse" if member.is_watching => {
                let (job, rank) = request.number("job").zip(request.number("rank")).ok_or("it accuses nobody")?;
                self.events.push(Event::Accused { by: from, job, rank, why: unescape(field("why")?) });
                return Ok(());
            }
            "finalize" => {
                self.events.extend(std::mem::take(&mut member.is_watching).then_some(Event::Finalized(from)));
                member.phase = Phase::Finalized;
                if request.get("ack") == Some("0") {
                    return Ok(());
                }
                Message::new("finalize_ack")
            }
            "abort" => {
                member.phase = Phase::Aborted;
                let fault = Fault::Aborted(request.number("exitcode").unwrap_or(1));
                self.events.push(Event::Failed { rank: from, fault });
                return Ok(());
            }
            _ => return Err(format!("{command:.60?} is not a PMI-1.1 request")),
        };
        self.replies.push((from, reply.to_bytes().into()));
        Ok(())
    }

    /// Keeps some of what the job's ranks have put.
    pub(crate) fn store(&mut self, index: u32, pairs: Pairs) {
        if let Some(job) = self.jobs.get_mut(&index) {
            job.store.extend(pairs);
        }
    }

    pub(crate) fn is_watching(&self, id: RankId) -> bool {
        self.jobs[&id.job].members[&id.rank].is_watching
    }

    /// Tells the ranks that watch of some `departures`.
    pub(crate) fn announce(&mut self, departures: &[Departure]) {
        let messages: Vec<_> = departures.iter().flat_map(|departure| departure.to_message().to_bytes()).collect();
        self.departures.extend(&messages);
        let frame = Frame::from(messages);
        for (&job, Job { members, .. }) in &self.jobs {
            let watching = members.iter().filter(|(_, member)| member.is_watching);
            self.replies.extend(watching.map(|(&rank, _)| (RankId { job, rank }, frame.clone())));
        }
    }

    /// Ends a barrier.
    pub(crate) fn release(&mut self, index: u32) {
        let Some(job) = self.jobs.get_mut(&index) else { return };
        job.waiting = 0;
        let addresses = job.members.keys().filter_map(|&rank| Some((rank, job.store.get(&address_key(rank, 0))?)));
        let addresses = addresses.fold(Message::new("cards"), |message, (rank, address)| message.with(rank, address));
        let addresses = Frame::from(addresses.to_bytes());
        for (&rank, member) in &mut job.members {
            let reply = match member.awaits.take_if(|reply| ["cards", "barrier_out"].contains(reply)) {
                Some("cards") => addresses.clone(),
                Some(reply) => Message::new(reply).to_bytes().into(),
                None => continue,
            };
            self.replies.push((RankId { job: index, rank }, reply));
        }
    }

    /// Passes on the head's answer to a request.
    pub(crate) fn answer(&mut self, to: RankId, answer: Result<Option<String>>) {
        let member = self.jobs.get_mut(&to.job).and_then(|job| job.members.get_mut(&to.rank));
        let Some(command) = member.and_then(|member| member.awaits.take()) else { return };
        let reply = match answer {
            Ok(Some(job)) if command == "spawn_result" => Message::new(command).with("rc", 0).with("job", job),
            Ok(Some(port)) => Message::new(command).with("rc", 0).with("port", port),
            Ok(None) => Message::new(command).with("rc", 0),
            Err(reason) => refusal(command, &reason),
        };
        self.replies.push((to, reply.to_bytes().into()));
    }
}

pub(crate) fn refusal(command: &str, reason: &str) -> Message {
    Message::new(command).with("rc", -1).with("msg", escape(reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_ranks() -> Service {
        let mut service = Service::default();
        service.add(&Launch { size: 3, ..Launch::default() }, &[(0, 0), (1, 0)]);
        service
    }

    fn serve(service: &mut Service, rank: u32, line: &str) -> Result<()> {
        service.serve(RankId { job: 0, rank }, &Message::parse(format!("{line}\n").as_bytes())?.unwrap().0)
    }

    #[test]
    fn an_exchange_gives_the_nodes_addresses_and_keeps_the_others() {
        let mut service = two_ranks();
        serve(&mut service, 1, "cmd=exchange card=bb").unwrap();
        assert_eq!(service.events, [Event::Waiting { job: 0 }]);
        serve(&mut service, 0, "cmd=exchange card=aa").unwrap();
        let Some(Event::Arrived { mut pairs, .. }) = service.events.pop() else { panic!("the node has not arrived") };
        assert!(service.replies.is_empty());

        pairs.push((address_key(2, 0), "cc".into()));
        service.store(0, pairs);
        service.release(0);
        serve(&mut service, 0, &format!("cmd=get key={}", address_key(2, 0))).unwrap();
        let replies: Vec<_> = service.replies.iter().map(|(_, reply)| &reply[..]).collect();
        assert_eq!(replies.concat(), b"cmd=cards 0=aa 1=bb\ncmd=cards 0=aa 1=bb\ncmd=get_result rc=0 value=cc\n");
    }

    #[test]
    fn a_rank_counts_once_in_a_barrier() {
        let mut service = two_ranks();
        serve(&mut service, 0, "cmd=barrier_in").unwrap();
        assert!(serve(&mut service, 0, "cmd=barrier_in").unwrap_err().contains("while waiting"));
        assert_eq!(service.events, [Event::Waiting { job: 0 }]);
    }
}
