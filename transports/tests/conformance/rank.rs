//! A rank of a scenario. What it sends to each peer is one long known stream, which the receiver checks byte by byte.

use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ferrule_transports::{Detour, Flow, MIN_SLOT, Peer, ProcessId, RemoteAddress, Sink, Sleep, Span, Token, Transport};
use nix::poll::{PollFd, PollFlags, poll};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn process(rank: usize) -> ProcessId {
    ProcessId { job: 1, rank: rank as u32 }
}

/// `len` bytes of a rank's stream, from `offset` on.
pub(crate) fn stream(from: usize, offset: usize, len: usize) -> Vec<u8> {
    const PERIOD: usize = 4099;
    static PATTERN: std::sync::LazyLock<Vec<u8>> =
        std::sync::LazyLock::new(|| (0..PERIOD).map(|i| (i * i / 7 + i) as u8).collect());
    let (mut bytes, mut at) = (Vec::with_capacity(len), (offset + 1000 * from) % PERIOD);
    while bytes.len() < len {
        bytes.extend_from_slice(&PATTERN[std::mem::take(&mut at)..]);
    }
    bytes.truncate(len);
    bytes
}

pub(crate) fn span(bytes: &mut [u8]) -> Span {
    // SAFETY: each scenario keeps its vectors until their transfers are complete.
    unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) }
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// The bytes received from each rank.
    pub(crate) received: Vec<usize>,
    /// The length of each frame from each rank.
    pub(crate) frames: Vec<Vec<usize>>,
    pub(crate) completed: Vec<Token>,
    pub(crate) warnings: Vec<Detour>,
    /// Offered for bulk bodies, unless it is empty.
    pub(crate) landing: Vec<u8>,
}

impl Inbox {
    fn check(&mut self, from: Peer, bytes: &[u8]) {
        let at = &mut self.received[from.index()];
        assert!(!bytes.is_empty());
        assert!(bytes == stream(from.index(), *at, bytes.len()), "wrong bytes from {from:?} after {at}");
        *at += bytes.len();
    }
}

impl Sink for Inbox {
    fn frame(&mut self, from: Peer, frame: &[u8]) -> Flow {
        self.check(from, frame);
        self.frames[from.index()].push(frame.len());
        if frame.len().is_multiple_of(3) { Flow::Pause } else { Flow::Continue }
    }

    fn landing(&mut self, _: Peer) -> Option<Span> {
        (!self.landing.is_empty()).then(|| span(&mut self.landing))
    }

    fn landed(&mut self, from: Peer, len: usize) {
        let landing = std::mem::take(&mut self.landing);
        self.check(from, &landing[..len]);
        self.landing = landing;
    }

    fn completed(&mut self, token: Token) {
        self.completed.push(token);
    }

    fn identify(&mut self, process: ProcessId) -> Peer {
        assert_eq!(process.job, 1);
        Peer(process.rank)
    }

    fn warn(&mut self, cause: Detour, _: &str) {
        self.warnings.push(cause);
    }
}

/// What the ranks know of each other without the transport.
#[derive(Default)]
pub(crate) struct Shared {
    addresses: Vec<Vec<u8>>,
    arrivals: AtomicUsize,
    pub(crate) signal: AtomicUsize,
    /// The lengths of the frames sent, by sender and receiver.
    pub(crate) frames: Mutex<std::collections::HashMap<(usize, usize), Vec<usize>>>,
    pub(crate) exposed: Mutex<Option<RemoteAddress>>,
}

pub(crate) struct Rank<T> {
    pub(crate) me: usize,
    pub(crate) size: usize,
    transport: Option<T>,
    pub(crate) inbox: Inbox,
    /// The bytes sent to each rank, or `None` before connecting.
    sent: Vec<Option<usize>>,
    pub(crate) shared: Arc<Shared>,
    barriers: usize,
    /// Lets time pass without polling.
    compute: fn(&T),
    start: Instant,
}

impl<T: Transport> Rank<T> {
    fn new(me: usize, transport: T, shared: &Arc<Shared>, compute: fn(&T)) -> Self {
        let size = shared.addresses.len();
        let inbox = Inbox { received: vec![0; size], frames: vec![Vec::new(); size], ..Inbox::default() };
        let (transport, shared, start) = (Some(transport), Arc::clone(shared), Instant::now());
        Self { me, size, transport, inbox, sent: vec![None; size], shared, barriers: 0, compute, start }
    }

    pub(crate) fn transport(&mut self) -> &mut T {
        self.transport.as_mut().unwrap()
    }

    pub(crate) fn counter(&mut self, name: &str) -> u64 {
        self.transport().counters().into_iter().find(|counter| counter.0 == name).unwrap().1
    }

    /// The bytes sent to a rank, connecting first if need be.
    pub(crate) fn sent(&mut self, to: usize) -> &mut usize {
        if self.sent[to].is_none() {
            let address = self.shared.addresses[to].clone();
            self.transport().connect(Peer(to as u32), process(to), &address).unwrap();
        }
        self.sent[to].get_or_insert(0)
    }

    /// The length of the frame, if there was room.
    pub(crate) fn try_send(&mut self, to: usize, wanted: usize) -> Option<usize> {
        let (me, at, mut len) = (self.me, *self.sent(to), None);
        let accepted = self.transport().try_send(Peer(to as u32), wanted, |slot| {
            assert!(slot.len() <= wanted && slot.len() >= wanted.min(MIN_SLOT));
            slot.copy_from_slice(&stream(me, at, slot.len()));
            len = Some(slot.len());
        });
        assert_eq!(accepted, len.is_some());
        *self.sent(to) += len?;
        self.shared.frames.lock().unwrap().entry((me, to)).or_default().extend(len);
        len
    }

    pub(crate) fn send(&mut self, to: usize, mut len: usize) {
        while len > 0 {
            self.sleep_until(|rank| rank.try_send(to, len).map(|sent| len -= sent).is_some());
        }
    }

    pub(crate) fn receive(&mut self, from: usize, total: usize) {
        self.sleep_until(|rank| rank.inbox.received[from] >= total);
    }

    pub(crate) fn try_poll(&mut self) -> ferrule_transports::Result<bool> {
        assert!(self.start.elapsed() < PATIENCE, "rank {} waits for ever", self.me);
        self.transport.as_mut().unwrap().poll(&mut self.inbox)
    }

    /// Waits for something that the transport brings about, and fails if it brings it without waking us.
    pub(crate) fn sleep_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            if self.try_poll().unwrap() {
                continue;
            }
            for (sleep, milliseconds) in [(Sleep::Nap, 1), (Sleep::Deep, 60_000u16)] {
                let armed = self.transport().arm(sleep);
                if done(self) {
                    return self.transport().disarm();
                }
                let Some(wakeup) = self.transport().wakeup().filter(|_| armed) else {
                    std::thread::yield_now();
                    break;
                };
                if poll(&mut [PollFd::new(wakeup, PollFlags::POLLIN)], milliseconds) != Ok(0) {
                    break;
                }
                assert_eq!(sleep, Sleep::Nap, "a wake-up is lost");
            }
            self.transport().disarm();
        }
    }

    /// Waits for something that happens outside the transport.
    pub(crate) fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        while !done(self) {
            if !self.try_poll().unwrap() {
                self.compute();
            }
        }
    }

    pub(crate) fn compute(&mut self) {
        assert!(self.start.elapsed() < PATIENCE, "rank {} waits for ever", self.me);
        (self.compute)(self.transport());
    }

    pub(crate) fn barrier(&mut self) {
        self.barriers += 1;
        self.shared.arrivals.fetch_add(1, SeqCst);
        self.poll_until(|rank| rank.shared.arrivals.load(SeqCst) >= rank.barriers * rank.size);
    }

    pub(crate) fn close(&mut self) {
        if let Some(transport) = &mut self.transport {
            transport.close();
            self.poll_until(|rank| !rank.transport().holds_back());
            self.vanish();
        }
    }

    pub(crate) fn vanish(&mut self) {
        self.transport = None;
    }
}

pub(crate) fn on_threads<T: Transport>(transports: Vec<T>, scenario: impl Fn(&mut Rank<T>) + Sync) {
    let shared = Arc::new(Shared { addresses: transports.iter().map(T::address).collect(), ..Shared::default() });
    std::thread::scope(|scope| {
        for (me, transport) in transports.into_iter().enumerate() {
            let mut rank = Rank::new(me, transport, &shared, |_| std::thread::sleep(Duration::from_micros(200)));
            let scenario = &scenario;
            scope.spawn(move || {
                scenario(&mut rank);
                rank.close();
            });
        }
    });
}

#[cfg(feature = "sim")]
pub(crate) use simulation::{simulated, simulated_with};

#[cfg(feature = "sim")]
mod simulation {
    use ferrule_transports::sim::{Config, Endpoint, Sim};

    use super::*;

    pub(crate) fn simulated(seed: u64, ranks: usize, scenario: fn(&mut Rank<Endpoint>)) {
        simulated_with(seed, ranks, Config::seeded(seed), scenario);
    }

    pub(crate) fn simulated_with<R: Send>(
        seed: u64,
        ranks: usize,
        config: Config,
        scenario: impl Fn(&mut Rank<Endpoint>) -> R + Sync,
    ) -> Vec<R> {
        let shared = Arc::new(Shared { addresses: (0..ranks as u32).map(Sim::address).collect(), ..Shared::default() });
        Sim::run(seed, ranks, config, |endpoint| {
            let mut rank =
                Rank::new(endpoint.process().rank as usize, endpoint, &shared, |endpoint| endpoint.turns().pause());
            let result = scenario(&mut rank);
            rank.close();
            result
        })
    }
}
