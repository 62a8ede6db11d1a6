//! Telling of a fatal signal, and then dying of it as if nothing had been in between.
//!
//! Under `mpiexec` the handler only sends its registers and waits. The agent reads the stack from outside, where a
//! broken heap cannot get in the way.
//!
//! # Rules
//!
//! 1. A signal is handled only if nothing else handles or ignores it. Whoever comes later replaces the handler.
//! 2. The handler makes only system calls, and allocates nothing.
//! 3. It then sends the same signal again, with the same details. That arrives, with its default action, when the
//!    handler returns. So a core dump shows the place of the fault.

use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::{mem, ptr};

use memmap2::MmapOptions;
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};

const FATAL: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];

/// The agent sends it to a thread whose stack it has read.
pub const RELEASE: Signal = Signal::SIGCONT;
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 4, tv_nsec: 0 };

/// Room for the handler once the stack has overflowed, and for any that the program puts there later.
const SPARE_STACK: usize = 256 << 10;

/// Who hears of a crash.
pub enum Witness {
    /// The agent at the other end of this PMI connection.
    Agent(Arc<OwnedFd>),
    /// Whoever reads standard error. This starts the heading.
    Reader(String),
}

/// The witness, and the process that it is for. A forked child is none of its concern.
static WITNESS: OnceLock<(Witness, u32)> = OnceLock::new();

/// What it takes to walk a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// The program counter.
    pub pc: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer.
    pub fp: u64,
    /// The link register, where there is one.
    pub lr: u64,
}

impl Registers {
    fn of(context: &libc::mcontext_t) -> Self {
        #[cfg(target_arch = "x86_64")]
        let [pc, sp, fp, lr] = {
            let register = |index: c_int| context.gregs[index as usize] as u64;
            [register(libc::REG_RIP), register(libc::REG_RSP), register(libc::REG_RBP), 0]
        };
        #[cfg(target_arch = "aarch64")]
        let [pc, sp, fp, lr] = [context.pc, context.sp, context.regs[29], context.regs[30]];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let ([pc, sp, fp, lr], _) = ([0; 4], context);
        Self { pc, sp, fp, lr }
    }
}

/// What a signal does now.
pub(crate) fn handler_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: this only reads, into a value for which zeroes are valid.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}

/// Has the `witness` told of crashes from now on.
pub fn tell(witness: Witness) {
    if let Witness::Reader(_) = witness {
        // The C library loads its unwinder at the first use, which allocates (rule 2).
        print_backtrace(-1);
    }
    if WITNESS.set((witness, std::process::id())).is_err() {
        return;
    }
    // SAFETY: zeroes are an action, and the handler keeps to rule 2.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_signal as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        action.sa_mask = *SigSet::from(RELEASE).as_ref();
        for signal in FATAL.into_iter().filter(|&signal| handler_of(signal) == libc::SIG_DFL) {
            libc::sigaction(signal, &raw const action, ptr::null_mut());
        }
    }
    give_spare_stack();
}

/// Gives this thread a stack for signals, unless it has one.
fn give_spare_stack() {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the first call only reads, and the memory of the second is never unmapped.
    unsafe {
        libc::sigaltstack(ptr::null(), &raw mut stack);
        if stack.ss_flags & libc::SS_DISABLE != 0
            && let Ok(memory) = MmapOptions::new().len(SPARE_STACK).map_anon()
        {
            let start = mem::ManuallyDrop::new(memory).as_mut_ptr().cast();
            libc::sigaltstack(&libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: SPARE_STACK }, ptr::null_mut());
        }
    }
}

extern "C" fn on_signal(signal: c_int, details: *mut libc::siginfo_t, context: *mut c_void) {
    let (process, thread) = (std::process::id(), nix::unistd::gettid());
    // SAFETY: they are the kernel's, or are null if a later handler has called this one without them.
    let known = unsafe { details.as_ref().zip(context.cast::<libc::ucontext_t>().as_ref()) };
    let mut line = Cursor::new([0; 256]);
    match (WITNESS.get().filter(|(_, owner)| *owner == process), known) {
        (Some((Witness::Agent(socket), _)), Some((details, context))) => {
            let Registers { pc, sp, fp, lr } = Registers::of(&context.uc_mcontext);
            let _ = write!(line, "cmd=crash signal={signal} thread={thread} pc={pc} sp={sp} fp={fp} lr={lr}");
            if details.si_code > 0 && [libc::SIGSEGV, libc::SIGBUS].contains(&signal) {
                // SAFETY: the kernel gives these signals an address.
                let _ = write!(line, " address={}", unsafe { details.si_addr() }.addr());
            }
            let _ = writeln!(line);
            let (message, released) = (&line.get_ref()[..line.position() as usize], SigSet::from(RELEASE));
            // SAFETY: the set and the time are readable, and no details are asked for.
            let wait = || Errno::result(unsafe { libc::sigtimedwait(released.as_ref(), ptr::null_mut(), &PATIENCE) });
            if nix::sys::socket::send(socket.as_raw_fd(), message, nix::sys::socket::MsgFlags::MSG_NOSIGNAL).is_ok() {
                while wait() == Err(Errno::EINTR) {}
            }
        }
        (Some((Witness::Reader(speaker), _)), _) => {
            let name = Signal::try_from(signal).map_or("a signal", Signal::as_str);
            let _ = writeln!(line, "{speaker} crashed with {name}. `addr2line -f -e FILE OFFSET` gives the lines:");
            let _ = nix::unistd::write(std::io::stderr(), &line.get_ref()[..line.position() as usize]);
            print_backtrace(libc::STDERR_FILENO);
        }
        _ => {}
    }
    // SAFETY: these only restore the default and send a signal to this thread (rule 3).
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        if libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread.as_raw(), signal, details) != 0 {
            libc::raise(signal);
        }
    }
}

fn print_backtrace(descriptor: c_int) {
    // SAFETY: the array has room for so many frames.
    #[cfg(target_env = "gnu")]
    unsafe {
        let mut frames = [ptr::null_mut(); 64];
        let count = libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int);
        // The first are the handler's own.
        let own = count.min(2);
        if descriptor >= 0 {
            libc::backtrace_symbols_fd(frames[own as usize..].as_ptr(), count - own, descriptor);
        }
    }
    let _ = descriptor;
}
