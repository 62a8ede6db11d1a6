//! How the engine asks for progress while the program computes. The runtime has the thread that provides it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

/// How often the progress thread looks at the engine.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Duty {
    Off,
    /// There is work, but nothing has needed the thread for a while.
    Dozing,
    /// Buffered sends, long sends or windows need answers.
    Watching,
    /// A transport holds frames back.
    Ticking,
}

/// What the program's threads and the progress thread tell each other without the lock.
#[derive(Default)]
pub(crate) struct Signals {
    /// The program raises the duty, and the progress thread lowers it.
    duty: AtomicU8,
    has_polled: AtomicBool,
}

impl Signals {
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
        self.has_polled.store(true, Relaxed);
    }

    /// Whether the program has polled since the last call.
    pub(crate) fn take_poll(&self) -> bool {
        self.has_polled.swap(false, Relaxed)
    }
}

/// The engine's handle on the progress thread.
pub(crate) struct Background {
    pub(super) signals: Arc<Signals>,
    /// The thread has been asked for since its last visit. It then stays for one more, so a run of sends wakes it once.
    is_wanted: bool,
    /// Wakes the thread, or starts it.
    wake: Box<dyn Fn() + Send>,
}

impl Background {
    pub(crate) fn new(signals: Arc<Signals>, wake: impl Fn() + Send + 'static) -> Self {
        Self { signals, is_wanted: false, wake: Box::new(wake) }
    }

    /// Asks for the peers to be answered.
    pub(super) fn request(&mut self) {
        self.is_wanted = true;
        if self.signals.duty() < Duty::Watching {
            self.raise(Duty::Watching);
        }
    }

    pub(super) fn take_request(&mut self) -> bool {
        std::mem::take(&mut self.is_wanted)
    }

    #[cold]
    pub(super) fn raise(&self, duty: Duty) {
        self.signals.set_duty(duty);
        (self.wake)();
    }
}
