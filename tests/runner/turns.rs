//! How many tests run at once. They take turns in the order in which they ask, each with a share of the machine.

use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

pub(crate) const MOST_AT_ONCE: usize = 48;

/// The length of each turn that has ended, and whose it was.
static TURNS: Mutex<Vec<(Duration, String)>> = Mutex::new(Vec::new());

/// Prints how long the tests took, the slowest last.
pub(crate) fn print_times() {
    let mut turns = TURNS.lock().unwrap();
    turns.sort();
    turns.iter().for_each(|(time, name)| println!("{:7.1} s  {name}", time.as_secs_f64()));
}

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

    /// Waits until there is room, and then runs the `test` of this `name`.
    pub(crate) fn in_turn<T>(self, name: &str, test: impl FnOnce() -> T) -> T {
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
        let (_turn, start) = (Turn(share), Instant::now());
        let verdict = test();
        TURNS.lock().unwrap().push((start.elapsed(), name.into()));
        verdict
    }
}
