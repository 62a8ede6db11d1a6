//! The library's own threads, and whether the program has more than one.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use ferrule_transports::coarse_clock;
use nix::sys::signal::{SigSet, SigmaskHow};

/// What the library's threads are called.
pub(crate) const NAME: &str = "ferrule";

/// The threads that the library and its transports have started.
static OWN: AtomicU64 = AtomicU64::new(0);

/// Starts a thread that takes none of the program's signals. If it panics, the process ends, since the program would
/// otherwise wait for ever for what the thread was to do.
pub(crate) fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<JoinHandle<T>> {
    let run = || {
        OWN.fetch_add(1, Relaxed);
        let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
        OWN.fetch_sub(1, Relaxed);
        outcome
    };
    // The thread inherits this mask.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let thread = std::thread::Builder::new().name(NAME.into()).spawn(run);
    let _ = mask.and_then(|mask| mask.thread_set_mask());
    thread
}

/// Counts the threads that `open` starts, such as a provider's, as the library's.
pub(crate) fn adopt<T>(open: impl FnOnce() -> T) -> T {
    let (before, opened) = (count(), open());
    OWN.fetch_add(count().zip(before).map_or(0, |(after, before)| after.saturating_sub(before)), Relaxed);
    opened
}

/// A directory has two links, and one more for each directory in it. Looking it up each time would cost ten times as
/// much.
fn count() -> Option<u64> {
    static TASKS: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/task").ok());
    TASKS.as_ref()?.metadata().ok()?.nlink().checked_sub(2)
}

/// Tells whether the program has only one thread.
#[derive(Default)]
pub(crate) struct Census {
    /// The program has asked for `MPI_THREAD_SINGLE`.
    is_promised: bool,
    /// The last answer, and the kernel's tick at that time.
    last: (bool, Duration),
}

impl Census {
    pub(crate) fn take_promise(&mut self) {
        self.is_promised = true;
    }

    /// Many programs make the promise and run OpenMP all the same, so it takes a count from this tick too.
    pub(crate) fn is_single_threaded(&self) -> bool {
        self.last.0 && self.last.1 == coarse_clock()
    }

    /// Counts the threads, at most once a tick. It takes some microseconds.
    pub(crate) fn refresh(&mut self) {
        if self.is_promised && self.last.1 != coarse_clock() {
            self.last = (count() == Some(1 + OWN.load(Relaxed)), coarse_clock());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_panic_in_a_thread_of_the_library_ends_the_process() {
        if std::env::var_os("IS_CHILD").is_some() {
            return drop(spawn(|| panic!("on purpose")).unwrap().join());
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--nocapture", "a_panic_in_a_thread"]).env("IS_CHILD", "1").output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        assert!(String::from_utf8_lossy(&output.stderr).contains("on purpose"));
    }

    #[test]
    fn a_promise_of_one_thread_is_not_believed_beside_a_second() {
        let mut census = Census { is_promised: true, ..Census::default() };
        std::thread::scope(|scope| scope.spawn(|| census.refresh()).join().unwrap());
        assert!(!census.last.0 && census.last.1 != Duration::ZERO);
    }
}
