//! Why a job failed, in words and as an exit status.

use crate::wire::{Exit, Fault, Phase, RankId};

/// One failure leads to others, which may be heard of first. The likeliest cause is the least in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blame {
    /// A host, the launch, or the user's own wish.
    Outside,
    Killed,
    Left,
    Aborted,
}

#[derive(Debug)]
pub(super) struct Verdict {
    pub(super) blame: Blame,
    pub(super) status: u8,
    /// Empty if there is nothing to tell.
    pub(super) message: String,
}

impl Verdict {
    pub(super) fn outside(status: u8, message: String) -> Self {
        Self { blame: Blame::Outside, status, message }
    }

    pub(super) fn of_fault(rank: RankId, host: &str, fault: &Fault) -> Self {
        let (blame, status, what) = match fault {
            // A status has eight bits, and a failure must not look like success.
            &Fault::Aborted(code) => {
                (Blame::Aborted, (code as u8).max((code != 0).into()), format!("aborted the job with code {code}"))
            }
            Fault::Vanished => (Blame::Left, 1, "ended without calling MPI_Finalize, behind its wrapper".into()),
            Fault::Garbled(reason) => (Blame::Left, 1, format!("cannot be understood: {reason}")),
        };
        Self { blame, status, message: format!("{rank} on {host} {what}") }
    }

    /// The verdict on an exit that the other ranks cannot go on after.
    pub(super) fn of_exit(rank: RankId, host: &str, exit: Exit, phase: Phase) -> Option<Self> {
        let (blame, status, what) = match (exit, phase) {
            (Exit::Status(_), Phase::Finalized) | (Exit::Status(0), Phase::Started) | (_, Phase::Aborted) => {
                return None;
            }
            (Exit::Status(status), Phase::Started) => (Blame::Left, status, exit.to_string()),
            (Exit::Status(status), Phase::Initialized) => {
                (Blame::Left, status.max(1), format!("{exit} without calling MPI_Finalize"))
            }
            (Exit::Signal(number), _) => {
                let hint =
                    if number == libc::SIGKILL { " (by a person, a scheduler, or for lack of memory)" } else { "" };
                (Blame::Killed, signal_status(number), format!("was {exit}{hint}"))
            }
        };
        Some(Self { blame, status, message: format!("{rank} on {host} {what}") })
    }

    pub(super) fn of_absence(rank: RankId, host: &str) -> Self {
        let message = format!("{rank} on {host} exited without calling MPI_Init, and others are waiting for it");
        Self { blame: Blame::Left, status: 1, message }
    }
}

/// The status that shells give for death by a signal.
pub(super) fn signal_status(number: i32) -> u8 {
    128 + number as u8
}
