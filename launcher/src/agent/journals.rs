//! The journals of the node's ranks. The agent only holds them open, and hands them over when it leaves.

use std::fs::File;
use std::io;

use ferrule_observe::journal::{Fix, Reader, now};
use nix::unistd::Pid;

use crate::wire::{Event, RankId, Record};

#[derive(Default)]
pub(super) struct Journals(Vec<Held>);

struct Held {
    rank: RankId,
    reader: Reader,
    /// When the rank's process ended.
    end: Option<u64>,
}

impl Journals {
    /// Opens the files that a rank's `process` has under these `descriptors`.
    pub(super) fn open(&mut self, rank: RankId, process: Pid, descriptors: [i32; 2]) -> io::Result<()> {
        let [tables, spill] = descriptors.map(|descriptor| File::open(format!("/proc/{process}/fd/{descriptor}")));
        self.note_end(rank);
        self.0.push(Held { rank, reader: Reader::new(tables?, spill?), end: None });
        Ok(())
    }

    pub(super) fn note_end(&mut self, rank: RankId) {
        self.0.iter_mut().filter(|held| held.rank == rank).for_each(|held| _ = held.end.get_or_insert_with(now));
    }

    /// Gives each journal and its events to `send`, a block at a time.
    pub(super) fn hand_over(self, mut send: impl FnMut(Event)) {
        let summaries = || self.0.iter().filter_map(|held| Some((held, held.reader.summary().ok()?)));
        // All the node's ranks have one clock. A job on one node has not compared it with any other.
        let fixes = summaries().find_map(|(_, it)| Some([*it.fixes.first()?, *it.fixes.last()?]));
        let fixes = fixes.unwrap_or([Fix::by_time_of_day(); 2]);
        for (held, summary) in summaries() {
            let (end, sent) = (summary.end.or(held.end).unwrap_or_else(now), now());
            send(Event::Journal(Record { rank: held.rank, summary, end, sent, fixes }.into()));
            held.reader.blocks().map(Event::Events).for_each(&mut send);
        }
    }
}
