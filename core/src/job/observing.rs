//! Setting up what lets a job be seen from outside: backtraces, the journal, and one clock for all hosts.

use std::sync::OnceLock;

use ferrule_bootstrap::Listener;
use ferrule_observe::crash::{self, Witness};
use ferrule_observe::journal::{Fix, Journal, Writer, now};
use ferrule_observe::python;

use crate::buffer::Buffer;
use crate::calls;
use crate::coll::Team;
use crate::comm::Comm;
use crate::error::Result;
use crate::process::Process;

/// The round trips of one comparison of clocks. The shortest counts.
const ROUND_TRIPS: usize = 32;

/// Has crashes and uncaught exceptions noticed, if a launcher has started the process.
pub(super) fn watch_for_crashes(process: &Process) {
    let (listener, connection) = {
        let job = process.job();
        (job.listener(), job.connection())
    };
    if listener != Listener::Nobody {
        python::watch_for_failure();
    }
    if process.settings().backtrace && listener != Listener::Nobody {
        crash::tell(connection.map_or_else(|| Witness::Reader(process.speaker()), Witness::Agent));
        python::offer_stacks();
    }
}

/// Opens the journal that the launcher wants, if any. A rank that cannot says so, and runs without.
pub(super) fn open_journal(process: &Process) -> Option<(Journal, Writer)> {
    let purpose = process.job().journal_purpose()?;
    let open = || -> Result<_, Box<dyn std::error::Error>> {
        let (journal, writer) = Journal::create(purpose, process.job_size(), process.settings().timeline_bytes)?;
        process.job().show_journal(writer.descriptors())?;
        Ok((journal, writer))
    };
    open().inspect_err(|error| process.say(format_args!("cannot record this rank's calls: {error}"))).ok()
}

impl Comm {
    /// For a timeline, compares each node's clock with the first's. All ranks of the world call it.
    ///
    /// The nodes' first ranks form a binomial tree, in which each learns the job's time from its parent.
    pub(super) fn fix_clocks(&self) -> Result<()> {
        let process = self.runtime().process();
        if process.nodes().nodes() == 1 || !process.job().journal_purpose().is_some_and(|it| it.timeline) {
            return Ok(());
        }
        self.together(async |team| {
            let leaders = self.leaders();
            let Some(node) = leaders.iter().position(|&leader| leader == self.rank()) else { return Ok(()) };
            let fix = match node.checked_sub(1) {
                Some(before) => ask_the_time(team, leaders[node & before].index()).await,
                None => *FIRST_FIX.get_or_init(Fix::by_time_of_day),
            };
            calls::journal().inspect(|journal| journal.fix(Fix { time: now(), ..fix }));
            let children = (0..node.trailing_zeros()).rev().map(|bit| node | 1 << bit);
            for child in children.filter_map(|child| leaders.get(child)).collect::<Vec<_>>() {
                tell_the_time(team, child.index(), fix).await;
            }
            team.outcome()
        })
    }
}

/// The first node's clock stays the job's, even if its time of day is set meanwhile.
static FIRST_FIX: OnceLock<Fix> = OnceLock::new();

async fn ask_the_time(team: Team<'_>, parent: usize) -> Fix {
    let mut best = (u64::MAX, Fix { time: 0, offset: 0 });
    for _ in 0..ROUND_TRIPS {
        let (asked, mut answer) = (now(), [0_u64]);
        team.send(parent, &Buffer::empty()).await;
        team.recv(parent, &Buffer::of_words(&mut answer)).await;
        let took = now() - asked;
        if took < best.0 {
            let time = asked + took / 2;
            best = (took, Fix { time, offset: answer[0].wrapping_sub(time) as i64 });
        }
    }
    best.1
}

async fn tell_the_time(team: Team<'_>, child: usize, fix: Fix) {
    for _ in 0..ROUND_TRIPS {
        team.recv(child, &Buffer::empty()).await;
        team.send(child, &Buffer::of_words(&mut [now().wrapping_add_signed(fix.offset)])).await;
    }
}
