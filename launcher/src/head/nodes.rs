//! The nodes of the head's jobs, and who reaches each.
//!
//! In a Slurm allocation, one step starts the relays of all of a job's new hosts. Otherwise the head logs in to as many
//! hosts as the fan-out allows, and each of those to as many again, once it has joined. Many clusters let no compute
//! node log in to another, so the head itself tries each host that a relay cannot reach.

use std::collections::HashMap;
use std::mem;
use std::time::Duration;

use super::terminal::Terminal;
use crate::Result;
use crate::hosts::{self, slurm};
use crate::options::{AGENT, Options};
use crate::tree::{Login, Remote, Root, Tree};
use crate::wire::{Audience, Liveness, NodeId, Order};

/// A host is heard this many times within the host timeout, and at least this often.
const PULSES_PER_TIMEOUT: u32 = 6;
const MAX_PULSE: Duration = Duration::from_secs(5);

/// The most lines of a relay's login that are held back until it is known to have worked.
const MAX_HELD_REMARKS: usize = 64;

pub(super) struct Nodes {
    pub(super) tree: Tree,
    all: Vec<Node>,
    /// By name in lower case, or `None` for this machine.
    by_host: HashMap<Option<String>, NodeId>,
    /// The nodes that are logged in to, level by level.
    logins: Vec<NodeId>,
    fan_out: usize,
    login: Login,
    /// Where `mpiexec` is on every host. It is empty until a job needs another host.
    own_path: String,
    /// The longest outage of the network that the job is to outlast.
    outage: Duration,
    /// Whether the user has been told that a relay could not do what the head can.
    has_warned: bool,
}

#[derive(Default)]
struct Node {
    name: String,
    /// Whether its agent is the head's own child.
    is_local: bool,
    state: State,
    /// The node whose relay reaches it, unless the head does.
    parent: Option<NodeId>,
    /// The nodes that it is to reach once it has joined.
    children: Vec<NodeId>,
    /// What its parent's login has printed so far.
    remarks: Vec<String>,
    /// Why its parent could not reach it.
    refusal: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Awaited,
    Joined,
    Unreachable,
    /// It has joined, and the job has gone on without it.
    Lost,
}

/// What the loss of a link means for the head's jobs.
pub(super) enum Loss {
    /// The host has never joined, and runs no rank.
    Unreachable(String),
    Lost(String),
}

impl Nodes {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let outage = options.link_timeout()?;
        // TCP doubles its pause after each try, so a connection can stay silent for twice as long as its link was out.
        let timeout = options.host_timeout.unwrap_or(2 * (outage + MAX_PULSE));
        let liveness = Liveness { pulse: MAX_PULSE.min(timeout / PULSES_PER_TIMEOUT), timeout };
        Ok(Self {
            tree: Tree::new(Root::Head, liveness),
            all: Vec::new(),
            by_host: HashMap::new(),
            logins: Vec::new(),
            fan_out: options.fan_out()? as usize,
            login: options.login(),
            own_path: String::new(),
            outage,
            has_warned: false,
        })
    }

    pub(super) fn name(&self, node: NodeId) -> &str {
        &self.all[node as usize].name
    }

    pub(super) fn is_local(&self, node: NodeId) -> bool {
        self.all[node as usize].is_local
    }

    /// Whether a name from a list of hosts means this node.
    pub(super) fn is_host(&self, node: NodeId, name: &str) -> bool {
        if self.is_local(node) { hosts::is_local(name) } else { self.name(node).eq_ignore_ascii_case(name) }
    }

    pub(super) fn has_joined(&self, node: NodeId) -> bool {
        self.all[node as usize].state == State::Joined
    }

    /// How many have joined.
    pub(super) fn count(&self) -> usize {
        self.all.iter().filter(|node| node.state == State::Joined).count()
    }

    pub(super) fn order(&mut self, node: NodeId, order: &Order) {
        self.tree.order(&Audience::of([node]), order);
    }

    pub(super) fn order_all(&mut self, order: &Order) {
        self.tree.order(&Audience::everyone(), order);
    }

    /// The node of each of a job's `hosts`, where `None` is this machine. Those that are new are started.
    pub(super) fn enlist(&mut self, hosts: &[Option<String>]) -> Result<Vec<NodeId>> {
        let key = |host: &Option<String>| host.as_deref().map(str::to_ascii_lowercase);
        let new: Vec<_> = hosts.iter().filter(|host| !self.by_host.contains_key(&key(host))).collect();
        let has_remote = new.iter().any(|host| host.is_some());
        if has_remote {
            self.own_path = own_path()?;
        }
        let in_step = has_remote && self.login == Login::Step;
        let mut step = Vec::new();
        for host in new {
            let node = self.all.len() as NodeId;
            self.by_host.insert(key(host), node);
            // This machine's ranks must be in the step too, to have its access to the network.
            match host.clone().or_else(|| in_step.then(slurm::own_node)?) {
                None => {
                    let name = hosts::own_name();
                    self.all.push(Node { name, is_local: true, state: State::Joined, ..Node::default() });
                    self.tree.fork(node);
                }
                Some(name) if in_step => {
                    step.push((node, name.clone()));
                    self.all.push(Node { name, ..Node::default() });
                }
                Some(name) => {
                    self.all.push(Node { name, ..Node::default() });
                    self.place(node);
                }
            }
        }
        if in_step {
            let names: Vec<_> = step.iter().map(|(_, name)| name.as_str()).collect();
            let srun = Remote::step(&names, &[&self.own_path, AGENT], self.outage);
            self.tree.reach(step, srun);
        }
        Ok(hosts.iter().map(|host| self.by_host[&key(host)]).collect())
    }

    /// Gives a node the next place in the tree.
    fn place(&mut self, node: NodeId) {
        let parent = parent_place(self.logins.len(), self.fan_out).map(|place| self.logins[place]);
        self.logins.push(node);
        match parent.map(|parent| &mut self.all[parent as usize]) {
            Some(Node { state: State::Awaited, children, .. }) => children.push(node),
            Some(Node { state: State::Joined, .. }) => self.log_in(node, parent),
            Some(Node { state: State::Unreachable | State::Lost, .. }) | None => self.log_in(node, None),
        }
    }

    /// Has the relay of `parent`, or else the head, log in to a node.
    fn log_in(&mut self, node: NodeId, parent: Option<NodeId>) {
        let Node { name, parent: through, .. } = &mut self.all[node as usize];
        *through = parent;
        let (login, host) = (self.login.command(name, &self.own_path, parent.is_some()), name.clone());
        match parent {
            Some(parent) => self.order(parent, &Order::Reach { node, host, login }),
            None => self.tree.reach(vec![(node, host)], Remote::login(&login, self.outage)),
        }
    }

    /// Shows a line from ssh, srun or a login script. A relay's login may fail on every host, so its lines wait.
    pub(super) fn remark(&mut self, node: NodeId, text: String, terminal: &mut Terminal) {
        let node = &mut self.all[node as usize];
        node.remarks.push(text);
        if node.parent.is_none() || node.state != State::Awaited || node.remarks.len() > MAX_HELD_REMARKS {
            mem::take(&mut node.remarks).iter().for_each(|text| terminal.say(text));
        }
    }

    /// Notes that a node has joined, and has it reach its children if the job `is_running`.
    pub(super) fn joined(&mut self, id: NodeId, is_running: bool, terminal: &mut Terminal) {
        let node = &mut self.all[id as usize];
        node.state = State::Joined;
        mem::take(&mut node.remarks).iter().for_each(|text| terminal.say(text));
        if let Some(refusal) = node.refusal.take().filter(|_| !mem::replace(&mut self.has_warned, true)) {
            terminal.say(&format!(
                "{refusal}\nmpiexec logs in to such hosts itself. If no host may log in to another, the job starts \
                 sooner with `--fan-out {0}` or FERRULE_FAN_OUT={0}.",
                self.logins.len()
            ));
        }
        for child in mem::take(&mut node.children).into_iter().filter(|_| is_running) {
            self.log_in(child, Some(id));
        }
    }

    /// Deals with the loss of the link to a node, which is none yet if the head can try the host itself.
    pub(super) fn lose(&mut self, id: NodeId, reason: &str) -> Option<Loss> {
        let Node { name, state, parent, remarks, .. } = &self.all[id as usize];
        match (state, parent.map(|parent| self.name(parent))) {
            (State::Lost, _) => None,
            (State::Joined, None) => Some(Loss::Lost(format!("lost {name}: {reason}"))),
            (State::Joined, Some(parent)) => {
                Some(Loss::Lost(format!("lost {name}: {reason}. It was reached through {parent}.")))
            }
            (_, Some(parent)) => {
                let cause = remarks.last().map_or(reason, |remark| remark.trim_start_matches(&format!("{name}: ")));
                let refusal = Some(format!("{parent} cannot reach {name}: {cause}"));
                (self.all[id as usize].refusal, self.all[id as usize].remarks) = (refusal, Vec::new());
                self.log_in(id, None);
                None
            }
            (_, None) => {
                let message = format!("cannot reach {name}: {reason}");
                self.all[id as usize].state = State::Unreachable;
                Some(Loss::Unreachable(message))
            }
        }
    }

    /// Goes on without a node that has joined, and gives it with all that had joined through it. The head itself tries
    /// those that these were still reaching.
    pub(super) fn give_up(&mut self, node: NodeId) -> Vec<NodeId> {
        self.all[node as usize].state = State::Lost;
        self.do_without(node);
        let mut lost = vec![node];
        for child in 0..self.all.len() as NodeId {
            match self.all[child as usize] {
                Node { parent, state: State::Joined, .. } if parent == Some(node) => lost.extend(self.give_up(child)),
                Node { parent, state: State::Awaited, .. } if parent == Some(node) => self.log_in(child, None),
                _ => {}
            }
        }
        lost
    }

    /// Goes on without an unreachable node. A later spawn may try its host again.
    pub(super) fn do_without(&mut self, node: NodeId) {
        self.by_host.retain(|_, known| *known != node);
        mem::take(&mut self.all[node as usize].children).into_iter().for_each(|child| self.log_in(child, None));
    }
}

fn own_path() -> Result<String> {
    let path = std::env::current_exe().map_err(|error| format!("cannot tell where mpiexec is: {error}"))?;
    path.into_os_string().into_string().map_err(|_| "the path of mpiexec is not text".into())
}

/// The place of the parent of a `place` in the tree, unless that is the head. Each level is dealt out to the one above
/// in turn, so that a level that is not full is shared evenly.
fn parent_place(place: usize, fan_out: usize) -> Option<usize> {
    let (mut start, mut width) = (0, fan_out);
    let mut offset = place.checked_sub(width)?;
    while offset >= width * fan_out {
        (start, width, offset) = (start + width, width * fan_out, offset - width * fan_out);
    }
    Some(start + offset % width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_fill_in_turn_and_no_parent_has_more_than_the_fan_out() {
        let parents = |fan_out, places| Vec::from_iter((0..places).map(|place| parent_place(place, fan_out)));
        assert_eq!(parents(1, 3), [None, Some(0), Some(1)]);
        assert_eq!(parents(2, 11)[2..], [0, 1, 0, 1, 2, 3, 4, 5, 2].map(Some));
        for fan_out in [1, 2, 3, 7, 128] {
            let mut children = HashMap::new();
            for (place, parent) in parents(fan_out, 2000).into_iter().enumerate() {
                assert!(parent < Some(place));
                *children.entry(parent).or_insert(0) += 1;
            }
            assert_eq!(children.into_values().max(), Some(fan_out));
        }
    }
}
