//! What comes to a rank from its launcher: replies, and in a job that outlives its ranks also departures.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};

use super::Message;
use crate::{Departure, Departures, Error, Result};

pub(super) enum Inbox {
    /// Whoever has asked reads the reply. The bytes are those that no message has taken yet.
    Socket(Arc<OwnedFd>, Vec<u8>),
    /// Another thread reads the socket, and passes the replies on.
    Passed(Receiver<Result<Message>>),
}

pub(super) fn lost(reason: &str) -> Error {
    Error::Broken(format!("lost the launcher: {reason}"))
}

pub(super) fn garbled(reason: String) -> Error {
    Error::Broken(format!("cannot understand the launcher: {reason}"))
}

impl Departure {
    /// The message that announces it.
    pub fn to_message(self) -> Message {
        let finalized = u8::from(self.has_finalized);
        Message::new("departure").with("job", self.job).with("rank", self.rank).with("finalized", finalized)
    }

    fn of(message: &Message) -> Option<Self> {
        (message.command() == "departure").then_some(())?;
        let has_finalized = message.number::<u8>("finalized")? != 0;
        Some(Self { job: message.number("job")?, rank: message.number("rank")?, has_finalized })
    }
}

impl Inbox {
    /// Waits for the next message.
    pub(super) fn next(&mut self) -> Result<Message> {
        let (socket, received) = match self {
            Self::Socket(socket, received) => (socket, received),
            Self::Passed(replies) => return replies.recv().unwrap_or_else(|_| Err(lost("it closed the connection"))),
        };
        let mut chunk = [0; 4096];
        loop {
            if let Some((message, length)) = Message::parse(received).map_err(garbled)? {
                received.drain(..length);
                return Ok(message);
            }
            match recv(socket.as_raw_fd(), &mut chunk, MsgFlags::empty()) {
                Ok(0) => return Err(lost("it closed the connection")),
                Ok(length) => received.extend_from_slice(&chunk[..length]),
                Err(Errno::EINTR) => {}
                Err(error) => return Err(lost(error.desc())),
            }
        }
    }

    /// Leaves the socket to whoever reads the departures, up to the reply to `finalize`.
    ///
    /// The other ranks count one that has lost its launcher as dead, so the last departure is then its `own`.
    pub(super) fn divide(&mut self, own: Departure) -> Departures {
        let ((replies, passed), mut is_over) = (channel(), false);
        let mut socket = std::mem::replace(self, Self::Passed(passed));
        Box::new(std::iter::from_fn(move || {
            while !is_over {
                let message = socket.next();
                if let Some(departure) = message.as_ref().ok().and_then(Departure::of) {
                    return Some(departure);
                }
                let is_lost = message.is_err();
                is_over = !message.as_ref().is_ok_and(|reply| reply.command() != "finalize_ack");
                if replies.send(message).is_ok() && is_lost {
                    return Some(own);
                }
            }
            None
        }))
    }
}
