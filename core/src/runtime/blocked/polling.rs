//! A thread that keeps testing in vain counts as waiting, unless it computes between its tests.

use std::cell::Cell;
use std::time::{Duration, Instant};

use ferrule_bootstrap::Listener;
use ferrule_bootstrap::report::Call;
use ferrule_transports::coarse_clock;
use nix::time::ClockId;
use nix::unistd::gettid;

use super::{Awaited, INTERVAL, Waiter};
use crate::calls;
use crate::runtime::Runtime;

/// The tests in a row that cost nothing more. A reply from a rank that is ready comes within these.
const UNWATCHED: u32 = 8;
/// The most processor time for each test, in a loop that does nothing but test and sleep.
const IDLE_TURN: Duration = Duration::from_micros(100);
/// The longest sleep between two tests of such a loop.
const LONGEST_PAUSE: Duration = Duration::from_millis(1500);
/// The most calls of one loop that are reported.
const MAX_CALLS: usize = 4;

/// A thread's tests since it has last taken stock.
#[derive(Clone, Copy, Default)]
struct Stock {
    /// When that was, and the thread's processor time and the engine's epoch then.
    time: Duration,
    used: Duration,
    epoch: Option<u64>,
    is_listed: bool,
}

thread_local! {
    static STOCK: Cell<Stock> = Cell::default();
    static TESTS: Cell<u32> = const { Cell::new(0) };
}

impl Runtime {
    /// [`Runtime::progress`], for a test of what is `awaited`.
    #[inline(always)]
    pub(crate) fn poll_for(&self, awaited: impl Fn() -> Awaited) -> bool {
        let vain_tests = self.count_vain_tests();
        if vain_tests > UNWATCHED {
            self.note_vain_test(&awaited);
        }
        if vain_tests > 0 && calls::is_on() {
            calls::note_vain_poll();
        }
        vain_tests == 0
    }

    #[inline(never)]
    fn note_vain_test(&self, awaited: &dyn Fn() -> Awaited) {
        TESTS.set(TESTS.get().saturating_add(1));
        let now = coarse_clock();
        if now - STOCK.get().time >= INTERVAL {
            self.take_stock(now, awaited);
        }
    }

    #[cold]
    fn take_stock(&self, time: Duration, awaited: &dyn Fn() -> Awaited) {
        let (last, epoch) = (STOCK.get(), Some(self.lock().epoch()));
        let used = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
        // Taking stock has its own cost, which is some turns' worth.
        let is_idle = used.saturating_sub(last.used) <= IDLE_TURN * TESTS.take().saturating_add(4);
        let is_listed = is_idle && epoch == last.epoch && self.listener() != Listener::Nobody;
        STOCK.set(Stock { time, used, epoch, is_listed });
        if is_listed {
            self.list_poller(awaited);
        } else if last.is_listed {
            self.resume();
        }
    }

    /// Each look finds one of a loop's calls. They are all kept, so that the report soon stays the same.
    fn list_poller(&self, awaited: &dyn Fn() -> Awaited) {
        let call = Call { site: calls::find_site(), needs: awaited().needs(self), is_polling: true, is_leaving: false };
        let (mut state, now) = (self.waiters(), Instant::now());
        let fresh = || Waiter { calls: Vec::new(), since: now - INTERVAL, until: None };
        let waiter = state.threads.entry(gettid()).or_insert_with(fresh);
        if waiter.until.replace(now + LONGEST_PAUSE).is_some_and(|until| until < now) {
            (waiter.calls, waiter.since) = (Vec::new(), now - INTERVAL);
        }
        if waiter.calls.len() < MAX_CALLS && waiter.calls.iter().all(|known| known.site != call.site) {
            waiter.calls.push(call);
        }
        self.report_waiters(&mut state);
    }
}
