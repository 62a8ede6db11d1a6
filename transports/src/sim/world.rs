//! What the ranks of a simulation share, and the choice of who runs next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::Config;
use crate::{Access, RemoteAddress, Span, Token};

/// Polls in vain, beyond a thousand for each rank, after which nothing is going to happen any more.
const STANDSTILL: usize = 100_000;

pub(super) enum Item {
    /// With the length of the longest chain of frames that ends in it.
    Frame(Vec<u8>, u64),
    /// It is read from the sender's memory only on delivery, which exposes a buffer that is reused too early.
    Body(Span, Token),
    Broken(&'static str),
}

pub(super) struct Transfer {
    pub(super) owner: usize,
    pub(super) remote: RemoteAddress,
    pub(super) local: Span,
    /// The data of a short put, taken when it started.
    pub(super) copy: Option<Box<[u8]>>,
    pub(super) is_put: bool,
    pub(super) token: Token,
}

#[derive(Default)]
pub(super) struct Rank {
    /// What is on its way here, by sender. No queue is empty.
    pub(super) inbox: BTreeMap<usize, VecDeque<Item>>,
    pub(super) transfers: Vec<Transfer>,
    pub(super) completed: Vec<Token>,
    /// The ranks that it has exchanged anything with.
    pub(super) partners: BTreeSet<usize>,
    pub(super) regions: BTreeMap<u32, (Span, Access)>,
    /// Bulk bodies that it has sent and that are not yet delivered.
    pub(super) lent: usize,
    pub(super) frames: u64,
    pub(super) rounds: u64,
    /// Something has happened for it since its endpoint was armed.
    pub(super) has_news: bool,
    /// Its endpoint is dropped.
    pub(super) gone: bool,
    pub(super) steps: u64,
    /// The step at which it dies.
    pub(super) last_step: Option<u64>,
    pub(super) is_dead: bool,
    /// The others have its end among their `departures`.
    pub(super) is_announced: bool,
    /// The ranks whose end it has yet to hear of.
    pub(super) departures: Vec<usize>,
    finished: bool,
    eager: bool,
}

impl Rank {
    pub(super) fn has_work(&self) -> bool {
        !(self.inbox.is_empty() && self.transfers.is_empty() && self.completed.is_empty() && self.departures.is_empty())
    }
}

pub(super) struct State {
    pub(super) ranks: Vec<Rank>,
    pub(super) random: fastrand::Rng,
    pub(super) frames: u64,
    pub(super) keys: u32,
    /// Pairs, lower rank first, whose link has failed.
    pub(super) severed: BTreeSet<(usize, usize)>,
    /// Polls since anything was last sent or delivered.
    pub(super) idle_polls: usize,
    /// In lockstep, what arrives at the next step, with its sender and its receiver.
    next_step: Option<Vec<(usize, usize, Item)>>,
    /// The ranks that have a reason to run, except the running one.
    eager: Vec<usize>,
    running: usize,
    /// The last rank that ran without a reason.
    turn: usize,
    /// A rank has panicked, so memory that it lent may be gone. Or only dead ranks are left.
    aborted: bool,
}

impl State {
    /// Gives a rank a reason to run.
    pub(super) fn rouse(&mut self, rank: usize) {
        let state = &mut self.ranks[rank];
        state.has_news = true;
        if !state.finished && !std::mem::replace(&mut state.eager, true) {
            self.eager.push(rank);
        }
    }

    pub(super) fn post(&mut self, from: usize, to: usize, item: Item) {
        self.idle_polls = 0;
        match &mut self.next_step {
            Some(items) => items.push((from, to, item)),
            None => self.arrive(from, to, item),
        }
    }

    fn arrive(&mut self, from: usize, to: usize, item: Item) {
        match item {
            Item::Body(_, token) if self.ranks[to].gone => self.finish_body(from, token),
            _ if self.ranks[to].gone => {}
            _ => {
                self.ranks[to].inbox.entry(from).or_default().push_back(item);
                self.rouse(to);
            }
        }
    }

    pub(super) fn finish_body(&mut self, sender: usize, token: Token) {
        self.ranks[sender].lent -= 1;
        self.ranks[sender].completed.push(token);
        self.rouse(sender);
    }

    /// A rank that looks idle may only have been testing for something, so now and then it runs too.
    fn choose(&mut self) -> Option<usize> {
        if self.eager.is_empty() {
            for (from, to, item) in self.next_step.as_mut().map(std::mem::take).unwrap_or_default() {
                self.arrive(from, to, item);
            }
        }
        while !self.eager.is_empty() && self.random.u8(..32) > 0 {
            let rank = self.eager.swap_remove(self.random.usize(..self.eager.len()));
            self.ranks[rank].eager = false;
            if !self.ranks[rank].finished {
                return Some(rank);
            }
        }
        let count = self.ranks.len();
        self.turn = (1..=count).map(|step| (self.turn + step) % count).find(|&rank| !self.ranks[rank].finished)?;
        Some(self.turn)
    }
}

/// What the other ranks unwind with once one has panicked.
pub(super) struct Aborted;

pub(super) struct World {
    pub(super) config: Config,
    seed: u64,
    state: Mutex<State>,
    turns: Vec<Condvar>,
}

impl World {
    pub(super) fn new(seed: u64, ranks: usize, config: Config) -> Self {
        let mut state = State {
            ranks: std::iter::repeat_with(Rank::default).take(ranks).collect(),
            random: fastrand::Rng::with_seed(seed),
            frames: 0,
            keys: 0,
            severed: BTreeSet::new(),
            idle_polls: 0,
            next_step: config.lockstep.then(Vec::new),
            eager: Vec::new(),
            running: 0,
            turn: 0,
            aborted: false,
        };
        (0..ranks).for_each(|rank| state.rouse(rank));
        state.running = state.choose().unwrap_or(0);
        Self { config, seed, state: Mutex::new(state), turns: (0..ranks).map(|_| Condvar::new()).collect() }
    }

    pub(super) fn size(&self) -> usize {
        self.turns.len()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn await_turn<'a>(&self, state: MutexGuard<'a, State>, me: usize) -> MutexGuard<'a, State> {
        let state = self.turns[me].wait_while(state, |state| state.running != me && !state.aborted);
        let state = state.unwrap_or_else(PoisonError::into_inner);
        if state.aborted {
            std::panic::resume_unwind(Box::new(Aborted));
        }
        state
    }

    /// Lets others run, and returns when it is this rank's turn again.
    pub(super) fn take_turns<'a>(&self, mut state: MutexGuard<'a, State>, me: usize) -> MutexGuard<'a, State> {
        if state.idle_polls > STANDSTILL + 1000 * self.size() {
            let waiting: Vec<_> = (0..self.size()).filter(|&rank| !state.ranks[rank].finished).take(32).collect();
            panic!("the simulation with seed {} stands still; among the ranks that wait are {waiting:?}", self.seed);
        }
        self.hand_over(&mut state);
        self.await_turn(state, me)
    }

    fn hand_over(&self, state: &mut State) {
        if let Some(next) = state.choose() {
            state.running = next;
            self.turns[next].notify_one();
        }
    }

    /// Has a rank run no more.
    pub(super) fn retire(&self, state: &mut State, me: usize) {
        state.ranks[me].finished = true;
        self.hand_over(state);
        if state.ranks.iter().all(|rank| rank.finished) {
            state.aborted = true;
            self.turns.iter().for_each(Condvar::notify_one);
        }
    }

    pub(super) fn finish(&self, me: usize, panicked: bool) {
        let mut state = self.lock();
        if !panicked {
            self.retire(&mut state, me);
        } else if !std::mem::replace(&mut state.aborted, true) {
            eprintln!("simulated rank {me} of {} failed with seed {} and {:?}", self.size(), self.seed, self.config);
            self.turns.iter().for_each(Condvar::notify_one);
        }
    }
}
