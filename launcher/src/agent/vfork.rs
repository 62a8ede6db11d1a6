//! Starts a process without copying the agent.
//!
//! A rank needs more set-up than `posix_spawn` offers, and for that the standard library falls back on `fork`, whose
//! page faults add half again to the cost of starting a small program.

use std::ffi::{CStr, CString, c_char};
use std::os::fd::RawFd;

use nix::errno::Errno;
use nix::sched::{CloneFlags, CpuSet, clone, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, setpgid};

use crate::open_files::OpenFiles;

/// Room for the child's few calls. `execvpe` also copies the arguments there, for a script without a `#!` line.
const STACK: usize = 64 << 10;

/// A process to be. It leads a group of its own, and is killed if the agent dies.
pub(super) struct Child<'a> {
    pub(super) executable: &'a CStr,
    pub(super) arguments: &'a [CString],
    pub(super) variables: [&'a [CString]; 2],
    pub(super) directory: &'a CStr,
    /// Each of the agent's descriptors that it gets, with its number there. No number is among the former.
    pub(super) descriptors: &'a [(RawFd, RawFd)],
    pub(super) cpus: Option<CpuSet>,
    pub(super) open_files: OpenFiles,
}

impl Child<'_> {
    /// Returns once the program is running. After a failure, the child is left to be reaped.
    pub(super) fn start(&self) -> nix::Result<Pid> {
        let (arguments, variables) = (pointers(self.arguments), pointers(self.variables.into_iter().flatten()));
        let mut stack = vec![0; STACK + size_of_val(&arguments[..])];
        let mut failure = None;
        let body = Box::new(|| {
            failure = self.become_program(&arguments, &variables).err();
            1
        });
        // SAFETY: the child shares this memory, but the agent's only thread is suspended until the child has called
        // `exec` or exited. The child makes system calls only: it allocates nothing and cannot panic.
        let process =
            unsafe { clone(body, &mut stack, CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK, Some(libc::SIGCHLD)) }?;
        failure.map_or(Ok(process), Err)
    }

    fn become_program(&self, arguments: &[*const c_char], variables: &[*const c_char]) -> nix::Result<()> {
        let me = Pid::from_raw(0);
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        setpgid(me, me)?;
        self.cpus.as_ref().map_or(Ok(()), |cpus| sched_setaffinity(me, cpus))?;
        // SAFETY: no handler is installed, the strings end in null bytes, and both lists end in null pointers.
        unsafe {
            signal(Signal::SIGINT, SigHandler::SigDfl)?;
            signal(Signal::SIGPIPE, SigHandler::SigDfl)?;
            SigSet::empty().thread_set_mask()?;
            self.descriptors.iter().try_for_each(|&(from, to)| Errno::result(libc::dup2(from, to)).map(drop))?;
            self.open_files.restore()?;
            Errno::result(libc::chdir(self.directory.as_ptr()))?;
            Errno::result(libc::execvpe(self.executable.as_ptr(), arguments.as_ptr(), variables.as_ptr())).map(drop)
        }
    }
}

fn pointers<'a>(strings: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.into_iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}
