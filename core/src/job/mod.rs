//! What all ranks of a job do together: starting, and finalizing with the reports that were asked for.

mod c_library;
mod copies;
mod guest;
mod leftovers;
mod observing;
mod profile;

use std::io::Write;

pub use self::c_library::{CLibrary, Stage};
pub use self::copies::Outcome;
use self::guest::Guest;
pub use self::guest::Host;
use crate::calls;
use crate::comm::Comm;
use crate::engine::Traffic;
use crate::error::{Error, Result};
use crate::runtime::{Runtime, Surroundings};

/// A report that needs all ranks is left out once the world is revoked or has lost one, and finalizing goes on.
fn unless_interruption(error: Error) -> Result<()> {
    if error.is_interruption() { Ok(()) } else { Err(error) }
}

impl Runtime {
    /// Joins the job that the process was started in. Every rank must call it or [`Runtime::start_alone`], once.
    ///
    /// Returns `MPI_COMM_WORLD` and `MPI_COMM_SELF`, whose [`Comm::runtime`] this is.
    pub fn start() -> Result<(Comm, Comm)> {
        Self::start_observed(true)
    }

    /// Like [`Runtime::start`], but a thread waits for the other ranks, who can reach this one once it has met them.
    /// Until [`Runtime::await_job`], the process must talk only to itself.
    pub fn start_alone() -> Result<(Comm, Comm)> {
        Self::start_observed(false)
    }

    fn start_observed(waits: bool) -> Result<(Comm, Comm)> {
        if let Some(host) = guest::find_host()? {
            return Self::start_as_guest(host);
        }
        let mut journal = None;
        let runtime = Self::join_job(Self::launched_job()?, waits, |process| {
            observing::watch_for_crashes(process);
            journal = observing::open_journal(process);
        })?;
        let ((world, alone), settings) = (Comm::predefined(&runtime), runtime.settings());
        if journal.is_some() || settings.profile || settings.check {
            calls::follow(journal, settings.profile);
        }
        if waits {
            world.fix_clocks().or_else(unless_interruption)?;
        }
        guest::offer(&world);
        Ok((world, alone))
    }

    /// Like [`Runtime::start`], for a job of the ranks of a `host`, who all call it.
    pub fn start_as_guest(host: Host) -> Result<(Comm, Comm)> {
        Ok(Comm::predefined(&Self::join_job(Box::new(Guest::of(host)?), true, |_| ())?))
    }

    /// Like [`Runtime::start`], in surroundings that the caller provides. One process can so hold a whole job.
    pub fn start_within(surroundings: Surroundings) -> Result<(Comm, Comm)> {
        Ok(Comm::predefined(&Self::within(surroundings)?))
    }

    /// Leaves the job, together with all of `world`. No communication may follow. In a forked child it does nothing.
    pub fn finalize(&self, world: &Comm) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        self.await_job();
        guest::withdraw(world);
        // The calls that are followed are those of the launcher's rank.
        let is_followed = !self.process().job().is_guest();
        is_followed.then(calls::take_by_name).flatten().map_or(Ok(()), |tallies| profile::report(tallies, world))?;
        if self.settings().stats {
            self.channels().iter().for_each(|channel| channel.lock().empty_registration_cache());
            self.print_traffic();
        }
        if self.settings().check {
            world.report_leftovers().or_else(unless_interruption)?;
        }
        world.fix_clocks().or_else(unless_interruption)?;
        self.wait_for(|| (!self.lock().owes_other_jobs()).then_some(()));
        // Whoever still needs something of this rank has not reached the barrier, so it is served meanwhile.
        if self.outlives_ranks() { self.agree_to_finalize() } else { world.last_barrier() }?;
        self.leave_job()
            .inspect(|()| calls::journal().filter(|_| is_followed).into_iter().for_each(|journal| journal.end()))
    }

    fn print_traffic(&self) {
        let (rank, mut lines) = (self.process().id().rank, String::new());
        let used = self.traffic().into_iter().filter(|it| it.messages > 0);
        for Traffic { channel, transport, messages, bytes, counters } in used {
            let transport =
                if channel == 0 { transport.to_string() } else { format!("{transport} of channel {channel}") };
            lines += &format!("ferrule: rank {rank} {transport}: {messages} messages, {bytes} bytes sent\n");
            let counters: Vec<_> = counters.iter().map(|(name, count)| format!("{count} {name}")).collect();
            if !counters.is_empty() {
                lines += &format!("ferrule: rank {rank} {transport} counters: {}\n", counters.join(", "));
            }
        }
        let _ = std::io::stderr().write_all(lines.as_bytes());
    }
}
