//! How many tests run at once. They take turns in the order in which they ask, each with a share of the machine.

use std::sync::{Condvar, Mutex};

pub(crate) const MOST_AT_ONCE: usize = 48;

/// How much of the machine a test takes.
#[derive(Clone, Copy)]
pub(crate) enum Load {
    /// It mostly sleeps.
    Waiting,
    OneCore,
    TwoCores,
    /// It needs much of the memory, or starts a build.
    Whole,
}

impl Load {
    fn share(self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let share = match self {
            Self::Waiting => 1,
            Self::OneCore => MOST_AT_ONCE / cores,
            Self::TwoCores => 2 * MOST_AT_ONCE / cores,
            Self::Whole => MOST_AT_ONCE,
        };
        share.clamp(1, MOST_AT_ONCE)
    }

    /// Waits until there is room, and then runs a `test`.
    pub(crate) fn in_turn<T>(self, test: impl FnOnce() -> T) -> T {
        struct Line {
            asked: usize,
            started: usize,
            free: usize,
        }
        static LINE: Mutex<Line> = Mutex::new(Line { asked: 0, started: 0, free: MOST_AT_ONCE });
        static MOVED: Condvar = Condvar::new();
        struct Turn(usize);
        impl Drop for Turn {
            fn drop(&mut self) {
                LINE.lock().unwrap().free += self.0;
                MOVED.notify_all();
            }
        }

        let (share, mut line) = (self.share(), LINE.lock().unwrap());
        let place = line.asked;
        line.asked += 1;
        line = MOVED.wait_while(line, |line| line.started < place || line.free < share).unwrap();
        (line.started, line.free) = (place + 1, line.free - share);
        drop(line);
        MOVED.notify_all();
        let _turn = Turn(share);
        test()
    }
}
