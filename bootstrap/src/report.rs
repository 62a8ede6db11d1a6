//! What a rank that has waited long tells `mpiexec`, which finds deadlocks by putting the ranks' reports together. The
//! findings of `--check` go the same way.
//!
//! A Rust program has its library built in, so `mpiexec` may hear from any release. New variants therefore go last.

use ferrule_observe::source::{Frame, Places, Site};
use serde::{Deserialize, Serialize};

/// News of a rank's waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// [`News::Waits`], from a library that knows its callers only by address.
    WaitsAt(Report<CallAt>),
    /// Nothing has changed. A rank that falls silent, as in a debugger, no longer counts as waiting.
    StillWaits,
    /// Something has moved.
    Resumed,
    /// It waits like this.
    Waits(Report),
    /// `--check` has found a mistake.
    Found(Finding),
}

/// All that one process waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report<C = Call> {
    /// The id of its job.
    pub job: u64,
    /// One for each thread that waits.
    pub calls: Vec<C>,
    /// Why it may yet go on by itself, if it may.
    pub hope: Option<Hope>,
    /// Messages sent to its job less those received from it. Over a job, these add up to those in flight.
    pub messages: i64,
    /// Its sends that wait for a receive, less the arrivals whose senders do. These add up to the answers in flight.
    pub unanswered: i64,
}

/// A reason why a wait is no deadlock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hope {
    /// A thread that is not in MPI is running, or may wake.
    Thread,
    /// Data is on its way.
    Transfer,
    /// It waits for another job to connect.
    Connection,
}

/// One blocked call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Which call it is, and who has made it.
    pub site: Site,
    /// The first few things that it waits for.
    pub needs: Vec<Need>,
    /// It is a test that the thread keeps repeating, and may give up at any time.
    pub is_polling: bool,
    /// The rank may be on its way out with an error, and gives the call up if others are seen to wait for it.
    pub is_leaving: bool,
}

/// A blocked call's name, the file and address of its caller, and its needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallAt(Option<String>, Option<(String, u64)>, Vec<Need>);

impl From<Report<CallAt>> for Report {
    fn from(Report { job, calls, hope, messages, unanswered }: Report<CallAt>) -> Self {
        let call = |CallAt(call, code, needs)| {
            let frame = code.map(|(object, address)| Frame::Machine { object, address, symbol: None });
            Call { site: Site { call, frame }, needs, ..Call::default() }
        };
        Self { job, calls: calls.into_iter().map(call).collect(), hope, messages, unanswered }
    }
}

impl Call {
    /// The call's name, or else its kind.
    pub fn name(&self) -> &str {
        self.site.call.as_deref().unwrap_or(match self.needs.first().map(|need| need.kind) {
            Some(Kind::Receive) => "a receive",
            Some(Kind::Send | Kind::Receipt) => "a send",
            Some(Kind::Collective) => "a collective",
            None => "a call",
        })
    }

    /// Whether it is a send that only `--check` keeps waiting.
    pub fn awaits_receipt(&self) -> bool {
        self.needs.iter().any(|need| need.kind == Kind::Receipt)
    }
}

/// One operation that has not completed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Need {
    /// What it is.
    pub kind: Kind,
    /// Whom it waits for, or `None` for any member.
    pub peer: Option<Member>,
    /// `None` for any tag, or for a collective.
    pub tag: Option<u32>,
    /// Where.
    pub comm: Communicator,
    /// For a receive, a message that has arrived and would fit but for one thing.
    pub near_miss: Option<NearMiss>,
}

/// What a [`Need`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// A message, for a receive or a probe.
    Receive,
    /// A receive to match a send.
    Send,
    /// The other members, in a collective.
    Collective,
    /// With `--check`, the same as a send, for one that has been buffered. It goes on by itself after a while.
    Receipt,
}

impl Kind {
    /// Such as `for a message from rank 1 with tag 6 on MPI_COMM_WORLD`.
    pub fn describe(self, peer: &str, tag: &str, comm: &str) -> String {
        match self {
            Self::Receive => format!("for a message from {peer} with {tag} on {comm}"),
            Self::Send | Self::Receipt => format!("for {peer} to receive a message with {tag} on {comm}"),
            Self::Collective => format!("for the other members of {comm}"),
        }
    }
}

/// How a message that has arrived differs from the one that a receive asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NearMiss {
    /// It comes from this process instead.
    Source(Member),
    /// It has this tag instead.
    Tag(u32),
    /// It is on this communicator instead.
    Communicator(Communicator),
}

impl NearMiss {
    /// The difference in words, given the names of a `member` and of a `communicator`.
    pub fn describe(
        &self,
        member: impl Fn(Member) -> String,
        communicator: impl Fn(&Communicator) -> String,
    ) -> String {
        match self {
            Self::Source(source) => format!("it is from {}", member(*source)),
            Self::Tag(tag) => format!("it has tag {tag}"),
            Self::Communicator(comm) => format!("it is on {}", communicator(comm)),
        }
    }
}

/// A mistake that `--check` has found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// Its kind, in words that are the same for all of that kind.
    pub mistake: String,
    /// What each side does, and where.
    pub sides: Vec<(String, Site)>,
}

impl Finding {
    /// Is equal for findings that differ only in their ranks and numbers.
    pub fn key(&self) -> (String, Vec<Site>) {
        let mut sites: Vec<_> = self.sides.iter().map(|(_, site)| site.clone()).collect();
        sites.sort();
        (self.mistake.clone(), sites)
    }

    /// The finding in a few lines.
    pub fn describe(&self) -> String {
        let places = Places::of(self.sides.iter().flat_map(|(_, site)| &site.frame));
        let sides = self.sides.iter().map(|(deed, site)| format!("\n  {deed}, {}", places.describe(site, "a call")));
        format!("check: {}:{}", self.mistake, sides.collect::<String>())
    }
}

/// A process, by its job's id and its rank in that job.
pub type Member = (u64, u32);

/// A communicator, as all its members describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Communicator {
    /// Its least member, and the context that this receives on.
    pub id: (Member, u32),
    /// Its name, if it has one.
    pub name: Option<String>,
    /// Runs of ranks: the first of each, and how many.
    pub members: Vec<(Member, u32)>,
}

impl Communicator {
    /// Whether a process is in it.
    pub fn has(&self, (job, rank): Member) -> bool {
        self.members.iter().any(|&((of, first), count)| of == job && rank.wrapping_sub(first) < count)
    }
}

impl News {
    pub(crate) fn to_hex(&self) -> String {
        hex::encode(postcard::to_stdvec(self).expect("it is plain data"))
    }

    /// Reads the value of a `report` request.
    pub fn from_hex(text: &str) -> Option<Self> {
        postcard::from_bytes(&hex::decode(text).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_reports_are_understood() {
        // Job 7 waits in "R" at address 5 of "p", with no needs, no hope, and one message in flight.
        let Some(News::WaitsAt(report)) = News::from_hex("0007010101520101700500000200") else {
            panic!("it is unread")
        };
        let frame = Some(Frame::Machine { object: "p".into(), address: 5, symbol: None });
        let calls = vec![Call { site: Site { call: Some("R".into()), frame }, ..Call::default() }];
        assert_eq!(Report::from(report), Report { job: 7, calls, messages: 1, ..Report::default() });
        assert_eq!(["01", "02"].map(News::from_hex), [Some(News::StillWaits), Some(News::Resumed)]);
    }
}
