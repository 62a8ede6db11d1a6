//! Under another launcher than `mpiexec`, nobody puts reports together. So a rank that has waited long says what for.

use std::time::Duration;

use ferrule_bootstrap::report::{Call, Communicator, Member};
use ferrule_observe::source::Places;
use ferrule_transports::ProcessId;

use super::{State, is_connecting};
use crate::runtime::Runtime;

/// The most calls that one rank speaks of. A job may have thousands of ranks, and good reason to wait.
const MAX_CALLS: usize = 4;

impl Runtime {
    pub(super) fn speak_of_long_waits(&self, State { threads, spoken_of, .. }: &mut State) {
        let seconds = self.settings().report_after;
        let waiters =
            threads.values().filter(|it| seconds > 0 && it.since.elapsed() >= Duration::from_secs(seconds.into()));
        for call in waiters.flat_map(|waiter| &waiter.calls).filter(|call| !is_connecting(call)) {
            if spoken_of.len() < MAX_CALLS && spoken_of.insert(call.site.clone()) {
                let (verb, site) = (if call.is_polling { "polled" } else { "waited" }, &call.site);
                let place = Places::of(&site.frame).describe(site, call.name());
                self.say(format_args!("has {verb} for {seconds} s {place}{}", self.describe_needs(call)));
            }
        }
    }

    /// Each on a line of its own.
    fn describe_needs(&self, call: &Call) -> String {
        let member = |(job, rank): Member| self.process().describe(ProcessId { job, rank });
        let communicator = |comm: &Communicator| {
            let size: u32 = comm.members.iter().map(|(_, count)| count).sum();
            comm.name.clone().unwrap_or_else(|| format!("a communicator of {size} ranks"))
        };
        let mut text = String::new();
        for need in &call.needs {
            let (peer, tag) = (need.peer.map(member), need.tag.map(|tag| format!("tag {tag}")));
            let (peer, tag) = (peer.as_deref().unwrap_or("any rank"), tag.as_deref().unwrap_or("any tag"));
            text += &format!("\n    {}", need.kind.describe(peer, tag, &communicator(&need.comm)));
            if let Some(miss) = &need.near_miss {
                text +=
                    &format!("\n    a message that nearly fits has come, but {}", miss.describe(member, communicator));
            }
        }
        text
    }
}
