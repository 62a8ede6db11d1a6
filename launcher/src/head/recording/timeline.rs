//! The timeline, in the Trace Event format: a process for each rank, a slice for each call, and a flow for each message.
//!
//! Messages with one envelope arrive in order. So both ends can number them, and agree on a flow's id with no word.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, BufWriter, Write};
use std::time::Duration;

use ferrule_observe::journal::{Event, Fix, Message};
use serde_json::json;

use super::{Label, Ranks};
use crate::head::words;
use crate::wire::{NodeId, RankId, Record};

#[derive(Default)]
pub(super) struct Timeline {
    /// The file, or the first error in writing it.
    out: Option<io::Result<BufWriter<File>>>,
    /// The job's time when `mpiexec` started.
    origin: i64,
    /// The journal that each node is sending.
    tracks: HashMap<NodeId, Track>,
    /// How many journals each rank has had. A wrapper may run several programs.
    runs: HashMap<RankId, u32>,
    /// How many threads there have been. Viewers want their ids to differ across processes.
    threads: u64,
    /// The ranks whose timelines end early.
    cut: Vec<RankId>,
    is_hurried: bool,
}

/// One journal.
struct Track {
    rank: RankId,
    run: u32,
    pid: usize,
    /// The ranks of its job.
    size: u32,
    clock: Clock,
    /// For each site, the members of a slice that name it.
    sites: HashMap<u32, String>,
    /// The communicators' names in JSON, by context.
    names: HashMap<u32, String>,
    threads: HashMap<u32, u64>,
    /// Those of the next call.
    messages: Vec<Message>,
    /// How many have gone by, by direction, peer, context and tag.
    counts: HashMap<(bool, u32, u32, u32), u32>,
}

/// Turns a node's times into the timeline's.
struct Clock {
    fixes: [Fix; 2],
    origin: i64,
}

impl Clock {
    /// Between its two fixes, a clock is taken to drift evenly.
    fn at(&self, time: u64) -> i64 {
        let [first, last] = self.fixes;
        let share = (time as f64 - first.time as f64) / (last.time as f64 - first.time as f64).max(1.0);
        let drift = last.offset.wrapping_sub(first.offset) as f64 * share.clamp(0.0, 1.0);
        (time as i64).wrapping_add(first.offset).wrapping_add(drift as i64).wrapping_sub(self.origin)
    }
}

/// Nanoseconds, written as microseconds.
struct Micros(i64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0.max(0) / 1000, self.0.max(0) % 1000)
    }
}

impl Timeline {
    /// Starts the file that `open` gives. The first `record` has come when this much time had `elapsed`.
    pub(super) fn begin_unless_begun(
        &mut self,
        open: impl FnOnce() -> io::Result<BufWriter<File>>,
        record: &Record,
        elapsed: Duration,
    ) {
        if self.out.is_none() {
            self.origin = Clock { fixes: record.fixes, origin: elapsed.as_nanos() as i64 }.at(record.sent);
            self.out = Some(open());
            // Every further event can then start with its comma.
            self.write(|out, _, _| write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":[{{"name":"process_sort_index","ph":"M","pid":0,"args":{{"sort_index":0}}}}"#));
        }
    }

    fn write(
        &mut self,
        write: impl FnOnce(&mut BufWriter<File>, &mut HashMap<NodeId, Track>, &mut u64) -> io::Result<()>,
    ) {
        if let Some(Ok(out)) = &mut self.out
            && let Err(error) = write(out, &mut self.tracks, &mut self.threads)
        {
            self.out = Some(Err(error));
        }
    }

    pub(super) fn add_journal(
        &mut self,
        node: NodeId,
        ranks: &Ranks,
        host: &str,
        record: Record,
        labels: &BTreeMap<u32, Label>,
    ) {
        let Record { rank, summary, end, fixes, .. } = record;
        let site = |(&number, label): (&u32, &Label)| {
            let args = [("at", &label.at), ("function", &label.function)]
                .map(|(key, text)| text.as_ref().map(|it| format!(r#""{key}":{},"#, json!(it))));
            (
                number,
                format!(r#""name":{},"args":{{{}"#, json!(label.call), String::from_iter(args.into_iter().flatten())),
            )
        };
        let mut track = Track {
            rank,
            run: *self.runs.entry(rank).and_modify(|runs| *runs += 1).or_default(),
            pid: ranks.number(rank.job, rank.rank).expect("an agent has only the jobs' ranks"),
            size: (ranks.starts[rank.job as usize + 1] - ranks.starts[rank.job as usize]) as u32,
            clock: Clock { fixes, origin: self.origin },
            sites: labels.iter().map(site).collect(),
            names: summary.names.iter().map(|(context, name)| (*context, json!(name).to_string())).collect(),
            threads: HashMap::new(),
            messages: Vec::new(),
            counts: HashMap::new(),
        };
        self.cut.extend(summary.cut.map(|_| rank));
        self.write(|out, tracks, threads| {
            let pid = track.pid;
            let name = json!({"name": "process_name", "ph": "M", "pid": pid, "args": {"name": format!("{rank} on {host}")}});
            write!(out, ",\n{name},\n{}", json!({"name": "process_sort_index", "ph": "M", "pid": pid, "args": {"sort_index": pid}}))?;
            if let Some(time) = summary.cut {
                let (tid, ts) = (track.thread(out, 0, threads)?, Micros(track.clock.at(time)));
                write!(out, r#",{}{{"name":"FERRULE_TIMELINE_BYTES is spent","ph":"i","s":"p","pid":{pid},"tid":{tid},"ts":{ts}}}"#, '\n')?;
            }
            for (thread, site, start) in summary.under_way {
                let tid = track.thread(out, thread, threads)?;
                track.slice(out, tid, site, start..end, format_args!(r#""unfinished":true"#))?;
            }
            tracks.insert(node, track);
            Ok(())
        });
    }

    pub(super) fn add_events(&mut self, node: NodeId, bytes: &[u8]) {
        if self.is_hurried {
            return self.cut.extend(self.tracks.remove(&node).map(|track| track.rank));
        }
        self.write(|out, tracks, threads| {
            let Some(track) = tracks.get_mut(&node) else { return Ok(()) };
            for (thread, event) in Event::all_in(bytes) {
                let tid = track.thread(out, thread, threads)?;
                match event {
                    Event::Message(message) => track.messages.push(message),
                    Event::Call { site, start, end, bytes } => {
                        track.slice(out, tid, site, start..end, format_args!(r#""bytes":{bytes}"#))?
                    }
                    Event::Polls { site, start, end, count } => {
                        track.slice(out, tid, site, start..end, format_args!(r#""calls":{count}"#))?
                    }
                }
            }
            Ok(())
        });
    }

    pub(super) fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Gives what the user should know of the file.
    pub(super) fn finish(self) -> io::Result<String> {
        let mut out = self.out.expect("a journal has come")?;
        writeln!(out, "\n]}}").and_then(|()| out.flush())?;
        let cause = if self.is_hurried {
            "at the second signal"
        } else {
            "at FERRULE_TIMELINE_BYTES, or when the temporary directory was full"
        };
        Ok(if self.cut.is_empty() {
            String::new()
        } else {
            format!(". For {} it ends early, {cause}.", words::ranks(self.cut))
        })
    }
}

impl Track {
    /// The id of one of the rank's threads. A new one is counted among all `threads`.
    fn thread(&mut self, out: &mut impl Write, thread: u32, threads: &mut u64) -> io::Result<u64> {
        if let Entry::Vacant(entry) = self.threads.entry(thread) {
            *threads += 1;
            entry.insert(*threads);
            let args = json!({"name": format!("thread {thread}")});
            write!(
                out,
                ",\n{}",
                json!({"name": "thread_name", "ph": "M", "pid": self.pid, "tid": threads, "args": args})
            )?;
        }
        Ok(self.threads[&thread])
    }

    /// Writes a call with some `more` arguments, and the messages that have come before it.
    fn slice(
        &mut self,
        out: &mut impl Write,
        tid: u64,
        site: u32,
        times: std::ops::Range<u64>,
        more: fmt::Arguments<'_>,
    ) -> io::Result<()> {
        let (pid, start) = (self.pid, self.clock.at(times.start));
        let (end, site) = (
            self.clock.at(times.end).max(start),
            self.sites.get(&site).map_or(r#""name":"a call","args":{"#, String::as_str),
        );
        let (ts, dur) = (Micros(start), Micros(end.saturating_sub(start)));
        write!(
            out,
            ",\n{{\"ph\":\"X\",\"cat\":\"mpi\",\"pid\":{pid},\"tid\":{tid},\"ts\":{ts},\"dur\":{dur},{site}{more}"
        )?;
        for (index, &Message { is_sent, peer, context, tag, bytes, .. }) in self.messages.iter().enumerate() {
            let (opening, way) =
                (if index == 0 { r#","messages":["# } else { "," }, if is_sent { "to" } else { "from" });
            let peer: &dyn fmt::Display = if peer < self.size { &peer } else { &r#""another job""# };
            write!(out, r#"{opening}{{"{way}":{peer},"tag":{tag},"bytes":{bytes}"#)?;
            // The context is the receiver's.
            self.names
                .get(&context)
                .filter(|_| !is_sent)
                .iter()
                .try_for_each(|name| write!(out, r#","communicator":{name}"#))?;
            out.write_all(b"}")?;
        }
        out.write_all(if self.messages.is_empty() { b"}}" } else { b"]}}" })?;
        for Message { is_sent, time, peer, context, tag, .. } in
            self.messages.drain(..).filter(|it| it.peer < self.size)
        {
            let count = self.counts.entry((is_sent, peer, context, tag)).or_default();
            let (ends, phase) =
                if is_sent { ((self.rank.rank, peer), r#""s""#) } else { ((peer, self.rank.rank), r#""f","bp":"e""#) };
            let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((
                self.rank.job,
                self.run,
                ends,
                context,
                tag,
                *count,
            ));
            *count = count.wrapping_add(1);
            // A flow belongs to the slice that it is strictly within.
            let ts = Micros(self.clock.at(time).max(start.saturating_add(1)).min(end.saturating_sub(1)));
            write!(
                out,
                ",\n{{\"ph\":{phase},\"cat\":\"mpi\",\"name\":\"message\",\"id\":\"{id:#x}\",\"pid\":{pid},\"tid\":{tid},\"ts\":{ts}}}"
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_drifts_evenly_between_its_fixes_and_not_beyond() {
        let clock = Clock { fixes: [Fix { time: 1000, offset: 500 }, Fix { time: 3000, offset: 480 }], origin: 100 };
        assert_eq!([0, 1000, 2000, 3000, 5000].map(|time| clock.at(time)), [400, 1400, 2390, 3380, 5380]);
    }
}
