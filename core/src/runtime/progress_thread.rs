//! The progress thread. It is started on first need, and drives the engine while the program computes.
//!
//! It polls only tasks that call none of the program's code, so that only ever runs on the program's threads.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ferrule_transports::Sleep;

use super::scheduler::{Sleeper, Work};
use super::{Locked, Runtime};
use crate::engine::{Duty, Request};
use crate::lock::Guard;

/// Two ticks bound how long a transport holds a frame back.
const TICK: Duration = Duration::from_micros(300);
/// The wait after finding the program inside a call.
const FIRST_RETRY: Duration = Duration::from_micros(40);
/// Ticks without work after which it stops ticking. Each takes the core from the program, and costs about as much as
/// being woken again.
const IDLE_TICKS: u32 = 3;
/// How many pauses it makes between two visits at most, while the program itself is polling.
const MOST_PAUSES: u32 = 32;
/// The time between looks at work that is not urgent, while the program itself is polling.
const WATCHING_PERIOD: Duration = Duration::from_millis(2);
/// The same, when nothing has needed the thread for a while. Each look takes the core from the program.
const DOZING_PERIOD: Duration = Duration::from_millis(16);
/// The longest sleep on the transports, which the program's thread may disarm.
const LONGEST_ARMED: Duration = Duration::from_millis(10);
/// Polls in one visit, which keeps the program out meanwhile.
const POLLS: usize = 16;
/// Polls of the tasks in which none goes on, before it sleeps. A neighbour's next step in a segment comes soon.
const TASK_POLLS: u32 = 128;

#[derive(Default)]
pub(super) struct ProgressThread {
    /// Waits for its end, once it has been started.
    join: Mutex<Option<Work>>,
    /// It changes under the engine's lock.
    is_stopped: AtomicBool,
}

fn period(duty: Duty) -> Duration {
    match duty {
        Duty::Ticking => TICK,
        Duty::Watching => WATCHING_PERIOD,
        Duty::Dozing | Duty::Off => DOZING_PERIOD,
    }
}

impl Runtime {
    /// It is called by whoever has raised the thread's duty.
    pub(super) fn wake_progress_thread(&self) -> io::Result<()> {
        let ProgressThread { join, is_stopped } = &self.0.progress_thread;
        let mut join = join.lock().unwrap_or_else(PoisonError::into_inner);
        if join.is_some() {
            self.0.scheduler.wake(Sleeper::ProgressThread);
        } else if !is_stopped.load(Relaxed) {
            let runtime = self.clone();
            self.0.signals.set_has_own_cpu(self.cpus_for_each_rank() >= Some(2));
            *join = Some(self.0.scheduler.spawn(Box::new(move || serve(&runtime)))?);
        }
        Ok(())
    }

    /// Ends a call that leaves a send or a receive to go on while the program computes.
    #[inline(always)]
    pub(crate) fn leave(&self, mut engine: Guard<'_, Locked>, request: Request) {
        let hands_over = engine.leave(request);
        self.hand_over_if(hands_over, engine);
    }

    /// The thread may take the caller's core at once, and would then find the engine locked.
    #[inline(always)]
    pub(super) fn hand_over_if(&self, hands_over: bool, engine: Guard<'_, Locked>) {
        drop(engine);
        if hands_over {
            self.0.scheduler.wake(Sleeper::ProgressThread);
        }
    }

    /// Ends the thread for good.
    pub(super) fn stop_progress_thread(&self) {
        let ProgressThread { join, is_stopped } = &self.0.progress_thread;
        let join = {
            let _engine = self.lock();
            is_stopped.store(true, Relaxed);
            join.lock().unwrap_or_else(PoisonError::into_inner).take()
        };
        if let Some(join) = join {
            self.0.signals.take_poll();
            self.0.scheduler.wake(Sleeper::ProgressThread);
            self.0.followers.wake();
            join();
        }
    }
}

fn pause(runtime: &Runtime, time: Duration) {
    runtime.0.scheduler.sleep(Sleeper::ProgressThread, &[], Some(time));
}

/// Leaves the program alone for a while if it is polling, since a visit interrupts it. Gives the pauses that took.
fn stand_back(runtime: &Runtime) -> u32 {
    let (signals, mut pauses, mut ticks) = (&runtime.0.signals, 0, 0);
    while signals.take_poll() {
        (pauses, ticks) = (pauses + 1, ticks + u32::from(signals.duty() == Duty::Ticking));
        pause(runtime, period(signals.duty()));
        if pauses == MOST_PAUSES || ticks == IDLE_TICKS {
            // A program that spins may never let a visit in. It raises the duty again if it needs to.
            signals.relax();
            break;
        }
    }
    pauses
}

/// Polls the tasks while they go on, and until the program comes back. True if they have given the engine work.
fn serve_tasks(runtime: &Runtime, epoch: u64) -> bool {
    let super::Inner { locked, signals, unseen_movements, .. } = &*runtime.0;
    // Tasks lock as any thread does, which ends the bias.
    let (bias, mut idle) = (locked.bias(), 0);
    while idle < TASK_POLLS && !signals.has_polled() && signals.has_ready_tasks() {
        let before = unseen_movements.load(Relaxed);
        let has_ended = runtime.run_attended_tasks();
        idle = if has_ended || unseen_movements.load(Relaxed) != before { 0 } else { idle + 1 };
    }
    let mut engine = runtime.lock();
    engine.restore(bias);
    // A caller that has parked meanwhile may have missed a task that this thread had taken out.
    if engine.leader.is_some() {
        engine.note_change();
    }
    engine.epoch() != epoch
}

fn serve(runtime: &Runtime) {
    let super::Inner { locked, signals, followers, scheduler, progress_thread, .. } = &*runtime.0;
    let (mut idle_ticks, mut has_armed) = (0, false);
    loop {
        let mut retry = FIRST_RETRY;
        let mut engine = loop {
            if let Some(engine) = locked.try_visit() {
                break engine;
            }
            if stand_back(runtime) == 0 {
                pause(runtime, retry);
                retry = TICK.min(2 * retry);
            }
        };
        let (program_polls, has_leader) = (signals.take_poll(), engine.leader.is_some());
        if progress_thread.is_stopped.load(Relaxed) {
            return;
        }
        if std::mem::take(&mut has_armed) && !has_leader {
            engine.transports().disarm();
        }
        if has_leader && !engine.transports().holds_back() {
            // A thread that sleeps in a call is woken by everything that would wake this one.
            let seen = followers.wakeups();
            signals.set_duty(Duty::Ticking);
            drop(engine);
            followers.sleep(seen, TICK.max(LONGEST_ARMED * u32::from(locked.is_biased())));
            pause(runtime, TICK);
            continue;
        }
        let is_busy = (0..POLLS).all(|_| engine.progress_and_heed_news());
        let (holds_back, is_wanted) = (engine.transports().holds_back(), engine.take_background_request());
        idle_ticks = if holds_back { 0 } else { idle_ticks + 1 };
        let has_work = engine.has_background_work() || engine.recovery.is_vigilant();
        let expects_more = engine.take_recent_leave();
        let is_idle = !has_work && !is_wanted && !holds_back;
        let next = match signals.duty() {
            _ if holds_back => Duty::Ticking,
            Duty::Ticking if idle_ticks < IDLE_TICKS => Duty::Ticking,
            _ if is_wanted => Duty::Watching,
            _ if !has_work && expects_more => Duty::Dozing,
            _ if !has_work => Duty::Off,
            Duty::Dozing if program_polls => Duty::Dozing,
            _ => Duty::Watching,
        };
        signals.set_duty(next);
        has_armed = (next == Duty::Ticking || !is_idle) && !program_polls && !has_leader;
        let wakeups =
            if has_armed { engine.transports().arm(Sleep::Nap).filter(|_| !is_busy) } else { Some(Vec::new()) };
        if has_armed && engine.ready_tasks(false) > 0 {
            runtime.call_for_tending();
        }
        let (has_tasks, epoch) = (has_armed && engine.ready_tasks(true) > 0, engine.epoch());
        drop(engine);
        // The transports are armed by now, so whatever the tasks go on to await ends the sleep.
        let has_more = has_tasks && serve_tasks(runtime, epoch);
        let Some(wakeups) = wakeups.filter(|_| !has_more) else {
            scheduler.yield_now(Instant::now());
            stand_back(runtime);
            continue;
        };
        let timeout = if has_armed && next != Duty::Ticking { LONGEST_ARMED } else { period(signals.duty()) };
        scheduler.sleep(Sleeper::ProgressThread, &wakeups, (next != Duty::Off).then_some(timeout));
        let pauses = if next == Duty::Off { 0 } else { stand_back(runtime) };
        idle_ticks = if next == Duty::Ticking { idle_ticks + pauses } else { 0 };
    }
}
