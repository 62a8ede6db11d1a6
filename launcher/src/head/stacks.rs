//! The ranks' stacks in words: merged into one tree, and each way of crashing once.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_observe::source::{Place, Places};
use nix::sys::signal::Signal;

use super::words::ranks;
use crate::wire::{RankId, Stack};

/// The most branches that are shown at one place, and the most lines of a tree.
const MAX_BRANCHES: usize = 8;
const MAX_LINES: usize = 120;
/// A longer run of frames is shown by its ends.
const MAX_RUN: usize = 24;
/// The most processes that are named at one place, and the most ways of crashing that are shown.
const MAX_NAMED: usize = 4;

/// A rank, its host, and its process there.
pub(super) type Process = (RankId, String, i32);

/// Looks up all frames of some `stacks`.
fn places_of<'a>(stacks: impl Iterator<Item = &'a Stack>) -> Places {
    Places::of(stacks.flat_map(|stack| match stack {
        Stack::Read { machine, python } => [&machine[..], python].into_iter().flatten(),
        Stack::Hidden(_) => [&[][..], &[]].into_iter().flatten(),
    }))
}

fn function(place: &Place) -> &str {
    place.function.as_deref().unwrap_or_default()
}

/// The places of a stack that are the program's, outermost first. What starts a process or a thread is left out, and
/// Python's lines stand for its interpreter.
fn outline<'a>(stack: &Stack, places: &'a Places) -> Vec<&'a Place> {
    let Stack::Read { machine, python } = stack else { return Vec::new() };
    let [machine, python] =
        [machine, python].map(|frames| Vec::from_iter(frames.iter().flat_map(|frame| places.at(frame))));
    let is_interpreter = |place: &&Place| place.is_in("python") || place.is_in("libpython");
    let is_main = |place: &&Place| ["main", "MAIN__"].contains(&function(place)) || function(place).ends_with("::main");
    let is_start = |place: &&Place| place.is_in("libc.so") || place.is_in("ld-") || function(place) == "_start";
    let end = match machine.iter().position(is_main) {
        _ if !python.is_empty() => {
            machine.iter().position(|it| function(it).starts_with("_PyEval_")).unwrap_or(machine.len())
        }
        Some(main) => main + 1,
        None => machine.iter().rposition(|place| !is_start(place)).map_or(machine.len(), |last| last + 1),
    };
    let inner = machine[..end].iter().filter(|place| python.is_empty() || !is_interpreter(place));
    inner.chain(&python).rev().copied().collect()
}

/// Each place as a line. Those of a recursion are one.
fn lines(stack: &Stack, outline: &[&Place]) -> Vec<String> {
    let line = |same: &[&Place]| match same {
        [_, second, third, ..] if second == third => vec![format!("{second}, recursively")],
        _ => same.iter().map(|place| place.to_string()).collect(),
    };
    match stack {
        Stack::Hidden(reason) => vec![format!("no stack: {reason}")],
        Stack::Read { .. } if outline.is_empty() => vec![Place::default().to_string()],
        Stack::Read { .. } => outline.chunk_by(|a, b| a.function == b.function).flat_map(line).collect(),
    }
}

fn abridge(lines: &mut Vec<String>) {
    if lines.len() > MAX_RUN {
        let left_out = MAX_RUN / 2..lines.len() - MAX_RUN / 2;
        let note = format!("... {} more", left_out.len());
        lines.splice(left_out, [note]);
    }
}

/// The stacks that agree so far.
#[derive(Default)]
struct Tree<'a> {
    ranks: BTreeSet<RankId>,
    /// Those that end here.
    processes: BTreeSet<&'a Process>,
    branches: BTreeMap<String, Tree<'a>>,
}

/// The lines of one tree for all `stacks`, each after a newline.
pub(super) fn draw(stacks: &[(Stack, Vec<Process>)]) -> String {
    let (places, mut root) = (places_of(stacks.iter().map(|(stack, _)| stack)), Tree::default());
    for (stack, processes) in stacks {
        // Where a rank is within the library changes from moment to moment, and would tell ranks apart in vain.
        let outline = outline(stack, &places);
        let is_ours = |place: &&Place| place.is_in("libmpi") || function(place).starts_with("ferrule_");
        let own = outline.iter().position(is_ours).unwrap_or(outline.len());
        let mut lines = if own == 0 && !outline.is_empty() { Vec::new() } else { lines(stack, &outline[..own]) };
        let mut calls = outline[own..].iter().map(|place| function(place));
        let call = calls.clone().map(|name| name.trim_start_matches('P')).find(|name| name.starts_with("MPI"));
        lines.extend(call.or(calls.next()).map(String::from));

        let mut tree = &mut root;
        for line in lines {
            tree = tree.branches.entry(line).or_default();
            tree.ranks.extend(processes.iter().map(|(rank, ..)| rank));
        }
        tree.processes.extend(processes);
    }
    let mut lines = Vec::new();
    root.draw_branches("", &mut lines);
    if lines.len() > MAX_LINES {
        lines.splice(MAX_LINES.., ["...".to_owned()]);
    }
    lines.iter().map(|line| format!("\n  {line}")).collect()
}

impl Tree<'_> {
    /// The branches with the fewest ranks come first, as the odd ones out are the likely cause.
    fn draw_branches(&self, margin: &str, out: &mut Vec<String>) {
        let mut branches = Vec::from_iter(&self.branches);
        branches.sort_by_key(|(_, tree)| (tree.ranks.len(), tree.ranks.first()));
        // The last has the most ranks, and so is always shown.
        let left_out = (MAX_BRANCHES - 1).min(branches.len())
            ..branches.len().saturating_sub(1).max((MAX_BRANCHES - 1).min(branches.len()));
        let elsewhere: BTreeSet<_> =
            branches.drain(left_out).flat_map(|(_, tree)| tree.ranks.iter().copied()).collect();
        for (line, mut tree) in branches {
            out.push(format!("{margin}{}:", ranks(tree.ranks.iter().copied())));
            let mut run = vec![line.clone()];
            while let (true, 1, Some((line, only))) =
                (tree.processes.is_empty(), tree.branches.len(), tree.branches.first_key_value())
            {
                run.push(line.clone());
                tree = only;
            }
            abridge(&mut run);
            let (margin, named) = (format!("{margin}  "), tree.processes.iter().take(MAX_NAMED));
            out.extend(run.iter().map(|line| format!("{margin}{line}")));
            out.extend(named.map(|(rank, host, id)| format!("{margin}  ({rank} is process {id} on {host})")));
            out.extend(
                (tree.processes.len() > MAX_NAMED)
                    .then(|| format!("{margin}  (and {} more)", tree.processes.len() - MAX_NAMED)),
            );
            tree.draw_branches(&margin, out);
        }
        out.extend((!elsewhere.is_empty()).then(|| format!("{margin}{}: in yet other places", ranks(elsewhere))));
    }
}

/// A rank's crash.
pub(super) struct Crash {
    pub(super) rank: RankId,
    pub(super) host: String,
    pub(super) signal: i32,
    pub(super) address: Option<u64>,
    pub(super) stack: Stack,
}

/// The ways of crashing that have been shown, each with the first rank that has died so.
#[derive(Default)]
pub(super) struct Backtraces(BTreeMap<(i32, Vec<String>), RankId>);

impl Backtraces {
    /// A message for each way in which some `crashes` have happened.
    pub(super) fn describe(&mut self, crashes: &[Crash]) -> Vec<String> {
        let (places, mut ways) = (places_of(crashes.iter().map(|crash| &crash.stack)), Vec::<(_, Vec<&Crash>)>::new());
        for crash in crashes {
            // Of the library, the call and the place where it went wrong are enough.
            let outline = outline(&crash.stack, &places);
            let runs = outline.chunk_by(|a, b| a.is_in("libmpi") && b.is_in("libmpi"));
            let ends = runs.flat_map(|run| run.iter().step_by(run.len().max(2) - 1).copied());
            let way = (crash.signal, lines(&crash.stack, &Vec::from_iter(ends)));
            match ways.iter_mut().find(|(known, _)| *known == way) {
                Some((_, alike)) => alike.push(crash),
                None => ways.push((way, vec![crash])),
            }
        }
        let others: Vec<_> =
            ways.drain(MAX_NAMED.min(ways.len())..).flat_map(|(_, alike)| alike).map(|crash| crash.rank).collect();
        let mut messages: Vec<_> = ways.into_iter().map(|(way, alike)| self.describe_way(way, &alike)).collect();
        messages.extend((!others.is_empty()).then(|| format!("{} crashed in yet other places", ranks(others))));
        messages
    }

    fn describe_way(&mut self, way: (i32, Vec<String>), alike: &[&Crash]) -> String {
        let (first, who) = (alike[0], ranks(alike.iter().map(|crash| crash.rank)));
        let host = if alike.iter().all(|crash| crash.host == first.host) {
            format!(" on {}", first.host)
        } else {
            String::new()
        };
        if let Some(earlier) = self.0.get(&way) {
            return format!("{who}{host} crashed as {earlier} did");
        }
        let address = first.address.filter(|_| alike.iter().all(|crash| crash.address == first.address));
        let (signal, address) = (
            Signal::try_from(way.0).map_or("a signal", Signal::as_str),
            address.map(|it| format!(" at address {it:#x}")),
        );
        let mut lines = Vec::from_iter(way.1.iter().rev().cloned());
        abridge(&mut lines);
        self.0.insert(way, first.rank);
        format!("{who}{host} crashed with {signal}{}, in:\n  {}", address.unwrap_or_default(), lines.join("\n  "))
    }
}

#[cfg(test)]
mod tests {
    use ferrule_observe::source::Frame;

    use super::*;

    fn at(lines: &[u32], ranks: std::ops::Range<u32>) -> (Stack, Vec<Process>) {
        let frame = |&line| Frame::Source { file: "a.c".into(), line, function: Some(format!("f{line}")) };
        let stack = Stack::Read { machine: lines.iter().rev().map(frame).collect(), python: Vec::new() };
        (stack, ranks.map(|rank| (RankId { job: 0, rank }, "n".into(), 100 + rank as i32)).collect())
    }

    #[test]
    fn stacks_share_their_common_start_and_the_odd_one_out_is_first() {
        let expected = "
  ranks 0-2:
    f1 at a.c:1
    rank 2:
      f3 at a.c:3
      f4 at a.c:4, recursively
        (rank 2 is process 102 on n)
    ranks 0, 1:
      f2 at a.c:2
        (rank 0 is process 100 on n)
        (rank 1 is process 101 on n)";
        assert_eq!(draw(&[at(&[1, 2], 0..2), at(&[1, 3, 4, 4, 4], 2..3)]), expected);
    }

    #[test]
    fn a_large_job_fits_a_screen_and_shows_where_most_are() {
        let stacks: Vec<_> =
            (0..1000).map(|rank| at(&[1, 10 + rank], rank..rank + 1)).chain([at(&[1, 2], 1000..9000)]).collect();
        let tree = draw(&stacks);
        assert!(
            tree.lines().count() < 40
                && tree.contains("ranks 1000-8999:")
                && tree.contains("ranks 7-999: in yet other"),
            "{tree}"
        );
    }
}
