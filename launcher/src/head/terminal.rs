//! The user's side of the head: standard output and error, the files that stand in for them, and signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::fstat;

use super::console::Console;
use super::files::Files;
use crate::channel::{Poll, earliest};
use crate::options::{Output, Writer};
use crate::wire::{RankId, Stream};

pub(super) struct Terminal {
    output: Output,
    pub(super) files: Files,
    consoles: [Console; 2],
    /// Whether a write to each stream may have to wait for a reader.
    may_stall: [bool; 2],
    pub(super) signals: SignalFd,
}

impl Terminal {
    pub(super) fn new(output: Output) -> io::Result<Self> {
        use Signal::*;
        let mut handled = SigSet::from_iter(crate::HANDLED_SIGNALS);
        // With SIGTTIN blocked, reading the terminal from the background fails instead of stopping the job.
        (handled | SIGTTIN).thread_block()?;
        // SAFETY: no handler is installed. This only learns whether nohup has asked for SIGHUP to be ignored.
        unsafe {
            if signal(SIGHUP, SigHandler::SigIgn)? == SigHandler::SigIgn {
                handled.remove(SIGHUP);
            } else {
                signal(SIGHUP, SigHandler::SigDfl)?;
            }
        }
        let may_stall =
            |stream: BorrowedFd| fstat(stream).is_ok_and(|stat| stat.st_mode & libc::S_IFMT != libc::S_IFREG);
        Ok(Self {
            output,
            files: Files::default(),
            consoles: Default::default(),
            may_stall: [may_stall(io::stdout().as_fd()), may_stall(io::stderr().as_fd())],
            signals: SignalFd::with_flags(&handled, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?,
        })
    }

    /// Makes the files of these ranks, if their output goes to any.
    pub(super) fn create_files<'a>(&mut self, writers: impl Iterator<Item = Writer<'a>> + Clone) -> crate::Result<()> {
        let streams = if self.output.is_merged { &self.output.files[..1] } else { &self.output.files };
        let mut paths =
            streams.iter().flatten().flat_map(|file| writers.clone().map(|writer| file.path.expand(writer)));
        paths.try_for_each(|path| self.files.create(path))
    }

    pub(super) fn add(&mut self, from: Writer, stream: Stream, bytes: &[u8]) {
        let stream = if self.output.is_merged { Stream::Out } else { stream } as usize;
        let (file, label, now) = (self.output.files[stream].as_ref(), self.output.label_of(from), Instant::now());
        if let Some(file) = file {
            self.files.console(file.path.expand(from)).add(from.id, &label, bytes, now);
        }
        if file.is_none_or(|file| file.is_copy) {
            self.consoles[stream].add(from.id, &label, bytes, now);
        }
    }

    pub(super) fn release(&mut self, rank: RankId) {
        self.consoles.iter_mut().for_each(|console| console.release(rank));
        self.files.release(rank);
    }

    /// Prints a message of the launcher's own.
    pub(super) fn say(&mut self, message: &str) {
        self.consoles[Stream::Err as usize].say(&format!("mpiexec: {message}"));
    }

    /// Lets go of what is held back by now, or of everything, and says when to call again.
    pub(super) fn advance(&mut self, everything: bool) -> Option<Instant> {
        let now = Instant::now();
        let streams = self.consoles.iter_mut().map(|console| console.advance_or_finish(now, everything));
        earliest(streams.chain([self.files.advance(now, everything)]))
    }

    /// Writes what is ready, and says whether that was all. A stalled reader is waited for until a signal comes or the
    /// `deadline` passes.
    pub(super) fn flush(&mut self, deadline: Option<Instant>) -> Result<bool, Errno> {
        let (out, err) = (io::stdout(), io::stderr());
        for (index, stream) in [out.as_fd(), err.as_fd()].into_iter().enumerate() {
            let (ready, mut written) = (&mut self.consoles[index].ready, 0);
            let outcome = loop {
                let mut rest = &ready[written..];
                if rest.is_empty() {
                    break Ok(true);
                }
                if self.may_stall[index] {
                    let mut poll = Poll::new();
                    poll.writable(&stream, true);
                    poll.readable(&self.signals, false);
                    if poll.wait(deadline).next() != Some(true) {
                        break Ok(false);
                    }
                    // A pipe that is ready takes this much without blocking.
                    rest = &rest[..rest.len().min(libc::PIPE_BUF)];
                }
                match nix::unistd::write(stream, rest) {
                    Ok(length) => written += length,
                    Err(Errno::EAGAIN | Errno::EINTR) => {}
                    Err(errno) => {
                        written = ready.len();
                        break Err(errno);
                    }
                }
            };
            ready.drain(..written);
            if outcome != Ok(true) {
                return outcome;
            }
        }
        Ok(true)
    }

    /// Drops the standard output that its reader has not taken.
    pub(super) fn discard(&mut self) {
        self.consoles[Stream::Out as usize].ready.clear();
    }
}
