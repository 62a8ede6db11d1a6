//! What can go wrong in a transport.

use std::io;

use crate::Peer;

/// The result of a transport's operation.
pub type Result<T> = std::result::Result<T, Error>;

/// A transport's failure, worded for the user. The caller adds which rank and host speak.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The library or the device is not on this machine, which deserves no warning.
    #[error("{why}. {remedy}")]
    Absent {
        /// What is missing.
        why: String,
        /// How to get it, as a sentence.
        remedy: String,
    },
    /// It is here, but a state or a limit keeps it from working.
    #[error("{why}. {remedy}")]
    Unusable {
        /// What stands in the way.
        why: String,
        /// What to change, as a sentence.
        remedy: String,
    },
    /// A peer cannot be reached, or the link to it broke while it was still open.
    #[error("{why}")]
    Lost {
        /// Who was at the other end.
        peer: Peer,
        /// What was tried and seen.
        why: String,
    },
    /// A system call failed.
    #[error("cannot {action}: {source}")]
    System {
        /// What it was meant to do.
        action: &'static str,
        /// The kernel's answer.
        source: io::Error,
    },
}

/// Why traffic takes a slower way. Each cause is worth one warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detour {
    /// The process has run out of file descriptors.
    Descriptors,
    /// An adapter gives no more queue pairs.
    QueuePairs,
    /// The limit on locked memory is reached.
    LockedMemory,
    /// No port of ours reaches a port of some peer.
    NoPath,
    /// A port, or a connection through it, has failed.
    LinkFailure,
    /// The node has no more shared memory for windows and collectives.
    SharedMemory,
    /// The process may start no more threads.
    Threads,
}

impl Detour {
    /// Its bit in a word of warnings given.
    pub fn bit(self) -> u64 {
        1 << self as u8
    }
}

impl Error {
    /// For `map_err`: names the `action` that a system call failed at.
    pub fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action, source: source.into() }
    }
}
