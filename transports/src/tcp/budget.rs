//! The file descriptors that connections may take.
//!
//! Connections get half of the descriptors that are free at start-up, and the program keeps the rest. The program may
//! take more than its half, so two are held in reserve, and a closed socket refills the reserve at once.
//!
//! A dialled socket is of no use until the other end accepts it. Two processes that had spent everything on dialling
//! each other would wait for ever, so dialling never gets the whole budget, nor the last descriptor of the reserve.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::Socket;

use super::watch::Watchlist;

/// One descriptor to dial with and one to accept with.
const RESERVE: usize = 2;

pub(super) struct Budget {
    /// How many sockets may be open.
    allowed: usize,
    /// The descriptors in use at start-up, unless `allowed` is fixed.
    taken: Option<u64>,
    /// Sockets allowed besides, while the others are tied up by peers that do not poll.
    overdraft: usize,
    open: usize,
    reserve: Vec<EventFd>,
}

fn open_files() -> (u64, u64) {
    getrlimit(Resource::RLIMIT_NOFILE).expect("every process has this limit")
}

/// Raises the soft limit on open files to the hard one. True if that changed it.
///
/// It is put off until it is needed, because `select` cannot take descriptors beyond the usual soft limit.
fn lift_limit() -> bool {
    let (soft, hard) = open_files();
    soft < hard && setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok()
}

fn is_exhaustion(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Runs `open`, and lifts the limit on open files if that is in the way.
pub(super) fn with_descriptor<T>(open: impl Fn() -> io::Result<T>) -> io::Result<T> {
    open().or_else(|error| if is_exhaustion(&error) && lift_limit() { open() } else { Err(error) })
}

impl Budget {
    /// `newest` is the last descriptor that was opened. The kernel gives the lowest free number, so all below are
    /// taken.
    pub(super) fn new(newest: BorrowedFd<'_>) -> Self {
        let taken = newest.as_raw_fd() as u64 + 1 + RESERVE as u64;
        let mut budget = Self { allowed: 0, taken: Some(taken), overdraft: 0, open: 0, reserve: Vec::new() };
        budget.follow_limit();
        budget.refill();
        budget
    }

    fn follow_limit(&mut self) {
        if let Some(taken) = self.taken {
            self.allowed = RESERVE.max((open_files().0.saturating_sub(taken) / 2) as usize);
        }
    }

    pub(super) fn fix(&mut self, sockets: usize) {
        (self.allowed, self.taken) = (sockets.max(RESERVE), None);
    }

    /// How many more sockets may be dialled, if all but `answered` of the open ones still wait to be accepted.
    pub(super) fn dials_left(&self, answered: usize) -> usize {
        (self.allowed / 2 + self.overdraft).saturating_sub(self.open - answered)
    }

    /// Runs `dial` if there is a descriptor for it. `answered` is as for [`Budget::dials_left`].
    pub(super) fn dial(
        &mut self,
        answered: usize,
        dial: impl Fn() -> io::Result<Socket>,
    ) -> Option<io::Result<Socket>> {
        let may_use_reserve = self.reserve.len() + answered >= RESERVE;
        self.has(|budget| budget.dials_left(answered) > 0).then(|| self.spend(may_use_reserve, dial))?
    }

    /// Runs `accept` if there is a descriptor for it.
    pub(super) fn accept(&mut self, accept: impl Fn() -> io::Result<Socket>) -> Option<io::Result<Socket>> {
        self.spend(true, accept)
    }

    /// Whether there is `room`, once the limit on open files is as high as it goes.
    fn has(&mut self, room: impl Fn(&Self) -> bool) -> bool {
        if !room(self) && self.taken.is_some() {
            lift_limit();
            self.follow_limit();
        }
        room(self)
    }

    fn spend(&mut self, may_use_reserve: bool, open: impl Fn() -> io::Result<Socket>) -> Option<io::Result<Socket>> {
        if !self.has(|budget| budget.open < budget.allowed + budget.overdraft) {
            return None;
        }
        let mut outcome = with_descriptor(&open);
        if outcome.as_ref().is_err_and(is_exhaustion) && may_use_reserve {
            drop(self.reserve.pop()?);
            outcome = open();
        }
        self.open += usize::from(outcome.is_ok());
        self.refill();
        Some(outcome).filter(|outcome| !outcome.as_ref().is_err_and(is_exhaustion))
    }

    /// Closes a socket. Closing alone would leave it watched while a forked child holds a copy.
    pub(super) fn close(&mut self, socket: Socket, watchlist: &Watchlist) {
        watchlist.unwatch(&socket);
        drop(socket);
        self.open -= 1;
        if self.open < self.allowed / 2 {
            self.overdraft = 0;
        }
        self.refill();
    }

    /// Allows one more socket, up to half as many again as the budget.
    pub(super) fn overdraw(&mut self) {
        self.overdraft = (self.overdraft + 1).min(self.allowed / 2);
    }

    fn refill(&mut self) {
        let missing = self.reserve.len()..RESERVE;
        self.reserve.extend(missing.map_while(|_| EventFd::from_flags(EfdFlags::EFD_CLOEXEC).ok()));
    }

    /// What to tell the user when the budget is spent.
    pub(super) fn advice(&self) -> String {
        format!(
            "file descriptors are short: {} are in use for TCP, and the limit on open files is {}.\n\
             Raise it with `ulimit -n`. Until then, connections are closed and reopened as needed, which is slower.",
            self.open,
            open_files().0
        )
    }
}
