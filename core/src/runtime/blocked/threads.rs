//! Whether a thread that is not waiting in MPI might yet do something.
//!
//! One that waits for a lock, a condition or another thread with no time limit, as idle OpenMP workers do, needs some
//! other thread to wake it. There are two exceptions: another process can end a wait on shared memory, and a signal
//! handler can post a semaphore. Any other thread may be about to send the message that everyone is waiting for.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::sys::signal::Signal::{self, *};
use nix::unistd::Pid;

/// Runtimes such as gfortran's catch these only to say where the program died.
const CRASHES: [Signal; 10] = [SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS];

/// The first signal that is not a standard one. The C library keeps those before `SIGRTMIN` for itself.
const FIRST_RESERVED: i32 = 32;

/// Errs towards true.
pub(super) fn any_may_run(is_waiting: impl Fn(Pid) -> bool) -> bool {
    let Ok(threads) = fs::read_dir("/proc/self/task") else { return true };
    threads.flatten().any(|entry| {
        let thread = entry.file_name().to_str().and_then(|number| number.parse().ok()).map(Pid::from_raw);
        !thread.is_some_and(&is_waiting) && may_run(&entry.path(), thread == Some(Pid::this()))
    })
}

fn may_run(thread: &Path, is_main: bool) -> bool {
    let read = |file| fs::read_to_string(thread.join(file)).unwrap_or_default();
    if !is_main && read("comm").trim_end() == crate::threads::NAME {
        return false;
    }
    Futex::awaited_in(&read("syscall")).is_none_or(|futex| {
        !futex.is_private && crate::maps::is_shared(futex.address as usize).unwrap_or(true)
            || futex.is_semaphore(thread).unwrap_or(true) && has_signal_handler(&read("status")).unwrap_or(true)
    })
}

/// A word on which a thread sleeps with no time limit.
struct Futex {
    address: u64,
    is_private: bool,
    /// The value for which the thread sleeps.
    expected: u32,
}

impl Futex {
    /// Reads a thread's system call: its number, then its arguments, of which a futex's fourth is the time limit.
    fn awaited_in(call: &str) -> Option<Self> {
        let mut fields = call.split(' ');
        fields.next().filter(|number| number.parse() == Ok(libc::SYS_futex))?;
        let mut argument = || hex(fields.next()?.strip_prefix("0x")?);
        let (address, operation, expected, limit) = (argument()?, argument()?, argument()?, argument()?);
        let is_private = operation & libc::FUTEX_PRIVATE_FLAG as u64 != 0;
        (limit == 0).then_some(Self { address, is_private, expected: expected as u32 })
    }

    /// In glibc, a semaphore is an aligned pair of its value and its number of waiters, and they sleep while it is 0.
    /// Waiters for a lock or a thread expect another value, and beside a condition's word there is no such count.
    fn is_semaphore(&self, thread: &Path) -> Option<bool> {
        if self.expected != 0 || !self.address.is_multiple_of(8) {
            return Some(false);
        }
        let mut waiters = [0; 4];
        File::open(thread.join("mem")).ok()?.read_exact_at(&mut waiters, self.address + 4).ok()?;
        Some(waiters != [0; 4])
    }
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

/// Whether the program catches a signal from which it means to go on.
fn has_signal_handler(status: &str) -> Option<bool> {
    let caught = hex(status.lines().find_map(|line| line.strip_prefix("SigCgt:"))?.trim())?;
    let others = CRASHES.map(|signal| signal as i32).into_iter().chain(FIRST_RESERVED..libc::SIGRTMIN());
    Some(others.fold(caught, |caught, signal| caught & !(1 << (signal - 1))) != 0)
}
