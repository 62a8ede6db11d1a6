//! Byte streams that never block, and waiting for several at once.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Instant;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::Result;

/// The most that one read takes, which is what a pipe holds.
pub(crate) const CHUNK: usize = 64 << 10;

/// Past this many bytes of events unsent, no more output is taken, so ranks that print have to wait.
pub(crate) const MAX_BACKLOG: usize = 1 << 20;

/// The most frames that one write takes.
const FRAMES_PER_WRITE: usize = 64;

/// Bytes to be sent. All channels that they go to share one copy.
pub(crate) type Frame = Rc<[u8]>;

/// A socket, or one end of a pipe, with what is yet to be parsed and yet to be written.
pub(crate) struct Channel {
    file: File,
    received: Vec<u8>,
    /// How much of `received` has been parsed.
    parsed: usize,
    unsent: VecDeque<Frame>,
    /// How much of the first frame has been written, and how much of all has not.
    written: usize,
    backlog: usize,
    frames_per_write: usize,
    ended: bool,
}

impl Channel {
    pub(crate) fn new(descriptor: impl Into<OwnedFd>) -> Self {
        let file = File::from(descriptor.into());
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).expect("the descriptor is open");
        let (received, parsed, unsent, written, backlog, ended) = Default::default();
        Self { file, received, parsed, unsent, written, backlog, frames_per_write: FRAMES_PER_WRITE, ended }
    }

    /// A channel that gives each frame a write of its own, which no other writer can come between if it is short.
    pub(crate) fn with_whole_writes(descriptor: impl Into<OwnedFd>) -> Self {
        Self { frames_per_write: 1, ..Self::new(descriptor) }
    }

    /// Reads once, and says whether anything came.
    pub(crate) fn receive(&mut self) -> bool {
        self.received.drain(..std::mem::take(&mut self.parsed));
        let before = self.received.len();
        match (&self.file).take(CHUNK as u64).read_to_end(&mut self.received) {
            Ok(length) => self.ended |= length < CHUNK,
            Err(error) => self.ended |= error.kind() != ErrorKind::WouldBlock,
        }
        self.received.len() > before
    }

    /// The next thing that `parse` finds whole in what has been received.
    pub(crate) fn next<T>(&mut self, parse: impl FnOnce(&[u8]) -> Result<Option<(T, usize)>>) -> Result<Option<T>> {
        let found = parse(&self.received[self.parsed..])?;
        self.parsed += found.as_ref().map_or(0, |(_, length)| *length);
        Ok(found.map(|(value, _)| value))
    }

    /// All that has been received and not parsed.
    pub(crate) fn take(&mut self) -> Vec<u8> {
        self.received.drain(..std::mem::take(&mut self.parsed));
        std::mem::take(&mut self.received)
    }

    /// Whether the other end has closed.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Queues a `frame` for [`Channel::flush`].
    pub(crate) fn send(&mut self, frame: impl Into<Frame>) {
        let frame = frame.into();
        self.backlog += frame.len();
        self.unsent.extend((!frame.is_empty()).then_some(frame));
    }

    /// Writes what fits. What nobody is left to read is dropped: the loss shows when reading.
    pub(crate) fn flush(&mut self) {
        while !self.unsent.is_empty() {
            let mut frames: Vec<_> =
                self.unsent.iter().take(self.frames_per_write).map(|it| IoSlice::new(it)).collect();
            frames[0].advance(self.written);
            let length = match self.file.write_vectored(&frames) {
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.backlog,
            };
            (self.written, self.backlog) = (self.written + length, self.backlog - length);
            while let Some(length) = self.unsent.front().map(|it| it.len()).filter(|&length| length <= self.written) {
                self.written -= length;
                self.unsent.pop_front();
            }
        }
    }

    /// Writes all that is queued, however long that takes.
    pub(crate) fn drain(&mut self) {
        loop {
            let mut poll = Poll::<()>::new();
            poll.flush(self);
            if self.backlog == 0 {
                return;
            }
            poll.wait(None).for_each(drop);
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        self.backlog
    }
}

/// One wait for several descriptors, each known by a `T`.
pub(crate) struct Poll<T> {
    descriptors: Vec<libc::pollfd>,
    tokens: Vec<Option<T>>,
}

impl<T> Poll<T> {
    pub(crate) fn new() -> Self {
        Self { descriptors: Vec::new(), tokens: Vec::new() }
    }

    pub(crate) fn readable(&mut self, descriptor: &impl AsFd, token: T) {
        self.add(descriptor, libc::POLLIN, Some(token));
    }

    pub(crate) fn writable(&mut self, descriptor: &impl AsFd, token: T) {
        self.add(descriptor, libc::POLLOUT, Some(token));
    }

    /// Waits for `channel` to have something, unless it has ended.
    pub(crate) fn receive(&mut self, channel: &Channel, token: T) {
        if !channel.ended {
            self.readable(&channel.file, token);
        }
    }

    /// Flushes `channel`, and ends the wait when more can be written.
    pub(crate) fn flush(&mut self, channel: &mut Channel) {
        channel.flush();
        if channel.backlog() > 0 {
            self.add(&channel.file, libc::POLLOUT, None);
        }
    }

    /// The tokens of those that are ready, in the order they were added.
    pub(crate) fn wait(mut self, deadline: Option<Instant>) -> impl Iterator<Item = T> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.map_or(-1, |left| left.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX));
        // SAFETY: the array is ours and has that length. An interrupted call reports nothing ready.
        unsafe { libc::poll(self.descriptors.as_mut_ptr(), self.descriptors.len() as _, timeout) };
        self.descriptors.into_iter().zip(self.tokens).filter(|(fd, _)| fd.revents != 0).filter_map(|(_, token)| token)
    }

    fn add(&mut self, descriptor: &impl AsFd, events: i16, token: Option<T>) {
        self.descriptors.push(libc::pollfd { fd: descriptor.as_fd().as_raw_fd(), events, revents: 0 });
        self.tokens.push(token);
    }
}

/// The earliest of some deadlines.
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}
