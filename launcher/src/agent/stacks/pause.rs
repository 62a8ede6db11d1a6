//! Stopping threads for a moment, as a debugger does.
//!
//! A thread of the agent's own is the tracer. When that ends the kernel lets go of all it has traced, also of one that
//! is stuck in the kernel and has not stopped yet.

use std::io;
use std::time::{Duration, Instant};

use ferrule_observe::crash::Registers;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;

use super::Thread;

/// How long all threads together have to stop.
const PATIENCE: Duration = Duration::from_secs(1);

/// Gives what `look` makes of each of the `threads` and its registers.
pub(super) fn while_stopped<T: Send>(
    threads: &[Thread],
    mut look: impl FnMut(Thread, Registers) -> io::Result<T> + Send,
) -> Vec<io::Result<T>> {
    let trace = || {
        // All are told first, since one that waits for a CPU gets it once the others have stopped.
        let interrupt = |thread: &Thread| {
            ptrace::seize(thread.id, ptrace::Options::empty()).and_then(|()| ptrace::interrupt(thread.id))
        };
        let (told, deadline): (Vec<_>, _) = (threads.iter().map(interrupt).collect(), Instant::now() + PATIENCE);
        let stops: Vec<_> = threads
            .iter()
            .zip(told)
            .map(|(thread, told)| told.map_err(refusal).and_then(|()| await_stop(thread.id, deadline)))
            .collect();
        let outcomes = threads.iter().zip(stops).map(|(&thread, stop)| {
            let signal = stop?;
            let outcome = registers(thread.id).and_then(|registers| look(thread, registers));
            // SAFETY: it takes only numbers. The wrapper in `nix` cannot pass on a real-time signal.
            unsafe { libc::ptrace(libc::PTRACE_DETACH, thread.id.as_raw(), 0_usize, signal as usize) };
            outcome
        });
        outcomes.collect()
    };
    std::thread::scope(|scope| scope.spawn(trace).join().expect("the tracer does not panic"))
}

fn refusal(errno: Errno) -> io::Error {
    io::Error::other(match errno {
        Errno::EPERM => "a debugger has the process, or ptrace is forbidden here",
        _ => "the process has ended",
    })
}

/// Gives the signal that the thread was about to get when it stopped, or 0. An exit is left for the agent to collect.
fn await_stop(thread: Pid, deadline: Instant) -> io::Result<i32> {
    loop {
        let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
        // SAFETY: zeroes are valid details, and those of a child have a process and a status.
        let (code, process, status) = unsafe {
            let mut details: libc::siginfo_t = std::mem::zeroed();
            Errno::result(libc::waitid(libc::P_PID, thread.as_raw() as _, &raw mut details, flags)).map_err(refusal)?;
            (details.si_code, details.si_pid(), details.si_status())
        };
        match code {
            _ if process == 0 && Instant::now() < deadline => std::thread::sleep(Duration::from_millis(1)),
            _ if process == 0 => {
                return Err(io::Error::other("the process is stuck in the kernel, as for a slow file system"));
            }
            libc::CLD_TRAPPED => return Ok(if status >> 8 == libc::PTRACE_EVENT_STOP { 0 } else { status }),
            _ => return Err(refusal(Errno::ESRCH)),
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn registers(thread: Pid) -> io::Result<Registers> {
    let all = ptrace::getregs(thread)?;
    Ok(Registers { pc: all.rip, sp: all.rsp, fp: all.rbp, lr: 0 })
}

#[cfg(target_arch = "aarch64")]
fn registers(thread: Pid) -> io::Result<Registers> {
    let all = ptrace::getregs(thread)?;
    Ok(Registers { pc: all.pc, sp: all.sp, fp: all.regs[29], lr: all.regs[30] })
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn registers(_: Pid) -> io::Result<Registers> {
    Err(io::Error::other("stacks are read only on x86-64 and aarch64"))
}
