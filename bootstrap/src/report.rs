//! What a rank that has waited long tells `mpiexec`, which finds deadlocks by putting the ranks' reports together.

use serde::{Deserialize, Serialize};

/// News of a rank's waiting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// It waits like this.
    Waits(Report),
    /// Nothing has changed. A rank that falls silent, as in a debugger, no longer counts as waiting.
    StillWaits,
    /// Something has moved.
    Resumed,
}

/// All that one process waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The id of its job.
    pub job: u64,
    /// One for each thread that waits.
    pub calls: Vec<Call>,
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
    /// Such as `MPI_Recv`, if it came through the C library.
    pub name: Option<String>,
    /// The file of the code that made it, and the address within that.
    pub site: Option<(String, u64)>,
    /// The first few things that it waits for.
    pub needs: Vec<Need>,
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

impl News {
    pub(crate) fn to_hex(&self) -> String {
        hex::encode(postcard::to_stdvec(self).expect("it is plain data"))
    }

    /// Reads the value of a `report` request.
    pub fn from_hex(text: &str) -> Option<Self> {
        postcard::from_bytes(&hex::decode(text).ok()?).ok()
    }
}
