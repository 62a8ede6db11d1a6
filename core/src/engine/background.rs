//! How the engine asks for progress while the program computes. The runtime has the thread that provides it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ferrule_transports::Detour;

use super::operation::{Operation, Receive, Send};
use super::requests::Request;
use super::tasks::Attendance;
use super::{Engine, Protocol};

/// How often the progress thread looks at the engine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Duty {
    Off,
    /// There is work or has lately been, but nothing has needed the thread for a while.
    Dozing,
    /// Buffered sends, windows or requests that the program has left need answers.
    Watching,
    /// A transport holds frames back.
    Ticking,
}

/// What the program's threads and the progress thread tell each other without the lock.
///
/// Every poll writes it, so it shares no cache line with another channel's.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Signals {
    /// The program raises the duty, and the progress thread lowers it.
    duty: AtomicU8,
    /// Every poll sets all bits. The progress thread clears one, and threads that wait on other channels another.
    has_polled: AtomicU8,
    has_ready_tasks: AtomicBool,
    /// A task that only the program's threads may poll is ready on another channel.
    is_called_elsewhere: AtomicBool,
    has_news: AtomicBool,
    /// The thread can run without taking a CPU from a rank.
    has_own_cpu: AtomicBool,
}

impl Signals {
    const FOR_PROGRESS_THREAD: u8 = 1;
    const FOR_OTHER_CHANNELS: u8 = 2;

    #[inline]
    pub(crate) fn duty(&self) -> Duty {
        [Duty::Off, Duty::Dozing, Duty::Watching, Duty::Ticking][usize::from(self.duty.load(Relaxed) & 3)]
    }

    pub(crate) fn set_duty(&self, duty: Duty) {
        self.duty.store(duty as u8, Relaxed);
    }

    /// Lowers the duty by one step, but never to off.
    pub(crate) fn relax(&self) {
        let _ = self.duty.fetch_update(Relaxed, Relaxed, |duty| (duty > Duty::Dozing as u8).then(|| duty - 1));
    }

    /// Tells the progress thread that the program is polling, so that it keeps out of the way.
    #[inline(always)]
    pub(crate) fn note_poll(&self) {
        self.has_polled.store(u8::MAX, Relaxed);
    }

    /// Whether the program has polled since the last [`Signals::take_poll`].
    pub(crate) fn has_polled(&self) -> bool {
        self.has_polled.load(Relaxed) & Self::FOR_PROGRESS_THREAD != 0
    }

    /// Whether the program has polled since the last call.
    pub(crate) fn take_poll(&self) -> bool {
        self.take_poll_bit(Self::FOR_PROGRESS_THREAD)
    }

    /// The same for a thread that waits on another channel.
    pub(crate) fn take_poll_for_other_channel(&self) -> bool {
        self.take_poll_bit(Self::FOR_OTHER_CHANNELS)
    }

    fn take_poll_bit(&self, bit: u8) -> bool {
        self.has_polled.fetch_and(!bit, Relaxed) & bit != 0
    }

    pub(crate) fn set_has_own_cpu(&self, has_own_cpu: bool) {
        self.has_own_cpu.store(has_own_cpu, Relaxed);
    }

    /// Whether the runtime's recovery has something to act on.
    #[inline(always)]
    pub(crate) fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    pub(crate) fn set_has_news(&self, has_any: bool) {
        self.has_news.store(has_any, Relaxed);
    }

    /// Whether some task may be able to go on.
    #[inline(always)]
    pub(crate) fn has_ready_tasks(&self) -> bool {
        self.has_ready_tasks.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn set_has_ready_tasks(&self, has_any: bool) {
        self.has_ready_tasks.store(has_any, Relaxed);
    }

    /// Has the next call on this channel look for tasks, and then tend the other channels.
    pub(crate) fn call_elsewhere(&self) {
        self.is_called_elsewhere.store(true, Relaxed);
        self.set_has_ready_tasks(true);
    }

    /// Whether that has been asked since the last call.
    #[inline]
    pub(crate) fn take_call_elsewhere(&self) -> bool {
        self.is_called_elsewhere.load(Relaxed) && self.is_called_elsewhere.swap(false, Relaxed)
    }
}

/// The engine's handle on the progress thread.
pub(crate) struct Background {
    pub(super) signals: Arc<Signals>,
    /// The thread has been asked for since its last visit. It then stays for one more, so a run of sends wakes it once.
    is_wanted: bool,
    /// Wakes the thread, or starts it.
    wake: Box<dyn Fn() -> io::Result<()> + std::marker::Send>,
    /// It could not be started for a request, which can do without it.
    is_missing: bool,
    /// The requests that the program has left to the thread. Many may be complete by now.
    left: Vec<Request>,
    /// It has left one since the thread's last visit.
    has_left_more: bool,
    /// When it has last left one that is worth waking the thread for, unless it has polled since.
    left_at: Option<Instant>,
    /// The time before, it stayed away for long.
    stays_away: bool,
    /// When the thread was last woken for that reason.
    handed_over: Option<Instant>,
}

impl Background {
    pub(crate) fn new(signals: Arc<Signals>, wake: impl Fn() -> io::Result<()> + std::marker::Send + 'static) -> Self {
        Self {
            signals,
            is_wanted: false,
            wake: Box::new(wake),
            is_missing: false,
            left: Vec::new(),
            has_left_more: false,
            left_at: None,
            stays_away: false,
            handed_over: None,
        }
    }

    #[inline]
    fn request(&mut self) -> io::Result<()> {
        self.is_wanted = true;
        if self.signals.duty() < Duty::Watching { self.raise(Duty::Watching) } else { Ok(()) }
    }

    #[cold]
    fn raise(&self, duty: Duty) -> io::Result<()> {
        self.signals.set_duty(duty);
        (self.wake)().inspect_err(|_| self.signals.set_duty(Duty::Off))
    }
}

impl Engine {
    /// Has the progress thread answer the peers, which might otherwise wait for ever.
    pub(super) fn request_background(&mut self) {
        self.background.request().unwrap_or_else(|error| self.fail_for_thread(&error));
    }

    /// Has it push out what a network holds back, in case the program makes no further call.
    #[inline]
    pub(super) fn tick_if_held_back(&mut self) {
        if self.transports.has_network()
            && self.background.signals.duty() != Duty::Ticking
            && self.transports.holds_back()
        {
            self.background.raise(Duty::Ticking).unwrap_or_else(|error| self.fail_for_thread(&error));
        }
    }

    #[cold]
    fn fail_for_thread(&self, error: &io::Error) -> ! {
        self.protocol.process.fatal(format_args!("cannot start the progress thread: {error}"))
    }

    /// Ends a call that leaves a send or a receive to go on while the program computes. See [`Engine::leave_with`].
    #[inline(always)]
    #[must_use]
    pub(crate) fn leave(&mut self, request: Request) -> bool {
        let Protocol { requests, peers, process, .. } = &self.protocol;
        let attendance = match &requests[request].operation {
            &Operation::Send(Send { peer, attendance, .. }) if peers[peer].outbox.is_empty() => attendance,
            Operation::Send(_) => Attendance::Prompt,
            Operation::Posted { payload, .. } | Operation::Receive(Receive { payload, .. })
                if payload.len() >= process.settings().background_from =>
            {
                Attendance::Prompt
            }
            Operation::Posted { .. } | Operation::Receive(_) => self.least_attendance(),
            _ => Attendance::None,
        };
        attendance != Attendance::None && self.leave_with(request, attendance)
    }

    /// What a request needs that the program's next polls would serve. With several channels, those may all be elsewhere.
    #[inline(always)]
    pub(crate) fn least_attendance(&self) -> Attendance {
        if self.protocol.process.channel().count() > 1 { Attendance::Eventual } else { Attendance::None }
    }

    /// Has the progress thread attend to a request until it is complete. True if the caller is to wake the thread, once
    /// it has unlocked the engine.
    ///
    /// Waking it costs microseconds, which a program that waits at once would only lose. So it is done if the program
    /// has stayed away the time before. Otherwise the thread dozes, and takes over once it has seen no poll for a whole
    /// period.
    #[must_use]
    pub(crate) fn leave_with(&mut self, request: Request, attendance: Attendance) -> bool {
        let (background, requests) = (&mut self.background, &self.protocol.requests);
        if background.is_missing {
            return false;
        }
        background.has_left_more = true;
        if background.signals.duty() == Duty::Off
            && let Err(error) = background.raise(Duty::Dozing)
        {
            let advice = format!(
                "cannot start the progress thread: {error}\nRaise `ulimit -u`, or the container's limit on tasks. \
                 Until then, nonblocking operations advance only inside MPI calls."
            );
            self.protocol.process.warn(Detour::Threads, advice);
            background.is_missing = true;
            return false;
        }
        if background.left.len() == background.left.capacity() {
            background.left.retain(|&request| requests.is_under_way(request));
            // A persistent request is there once for each start.
            background.left.sort_unstable_by_key(|request| request.bits());
            background.left.dedup();
            background.left.reserve(background.left.len());
        }
        background.left.push(request);
        if attendance != Attendance::Prompt {
            return false;
        }
        let (now, long) = (Instant::now(), self.long_absence());
        let background = &mut self.background;
        background.left_at = Some(now);
        let hands_over = background.stays_away && background.handed_over.is_none_or(|last| now - last >= long);
        if hands_over {
            background.handed_over = Some(now);
            background.signals.take_poll();
        }
        hands_over
    }

    fn long_absence(&self) -> Duration {
        let (settings, has_cpu) = (self.protocol.process.settings(), self.background.signals.has_own_cpu.load(Relaxed));
        Duration::from_micros(
            if has_cpu { settings.background_after_us } else { settings.background_busy_after_us }.into(),
        )
    }

    /// Notes that the program is about to poll.
    #[inline(always)]
    pub(crate) fn note_return(&mut self) {
        #[cold]
        fn time_absence(engine: &mut Engine) {
            let left_at = engine.background.left_at.take();
            engine.background.stays_away = left_at.is_some_and(|left_at| left_at.elapsed() >= engine.long_absence());
        }
        if self.background.left_at.is_some() {
            time_absence(self);
        }
    }

    /// Whether something must advance even while the program computes.
    pub(crate) fn has_background_work(&mut self) -> bool {
        let (Protocol { pools, handlers, requests, .. }, left) = (&self.protocol, &mut self.background.left);
        while left.pop_if(|&mut request| !requests.is_under_way(request)).is_some() {}
        pools.are_busy() || handlers.are_served() || !left.is_empty()
    }

    /// Whether the program has left a request since the last call. It will soon leave another, and the thread had
    /// better doze than have to be woken for that.
    pub(crate) fn take_recent_leave(&mut self) -> bool {
        std::mem::take(&mut self.background.has_left_more)
    }

    /// Whether the progress thread has been asked for since the last call.
    pub(crate) fn take_background_request(&mut self) -> bool {
        std::mem::take(&mut self.background.is_wanted)
    }
}
