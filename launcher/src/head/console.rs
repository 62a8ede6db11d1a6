//! Merges the ranks' output so that lines stay whole.
//!
//! An unfinished line is held back. If it stays unfinished it is a prompt or a progress bar: it is shown, and the other
//! ranks wait for its end, though not for ever.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::wire::RankId;

/// How long an unfinished line is held back.
const PROMPT_DELAY: Duration = Duration::from_millis(50);

/// How long other ranks wait for a line that is being shown.
const PATIENCE: Duration = Duration::from_secs(2);

/// The most that is held back for one rank.
const MAX_HELD: usize = 16 << 20;

/// What is not shown yet of one rank's output.
struct Held {
    bytes: Vec<u8>,
    /// What stands before each line.
    label: String,
    since: Instant,
}

/// One merged stream.
#[derive(Default)]
pub(super) struct Console {
    held: BTreeMap<RankId, Held>,
    /// Who wrote the unfinished line that the stream ends with, and since when.
    open_line: Option<(RankId, Instant)>,
    /// Whether the others wait for that line.
    reserved: bool,
    /// Ready to be written.
    pub(super) ready: Vec<u8>,
}

impl Console {
    pub(super) fn add(&mut self, from: RankId, label: &str, bytes: &[u8], now: Instant) {
        let held = self.held.entry(from).or_insert(Held { bytes: Vec::new(), label: String::new(), since: now });
        held.bytes.extend_from_slice(bytes);
        label.clone_into(&mut held.label);
        if held.bytes.len() > MAX_HELD {
            self.show(from, usize::MAX, now);
        } else if bytes.contains(&b'\n') && self.owner().is_none_or(|owner| owner == from) {
            self.show_lines(from, now);
        }
    }

    /// Shows what may be shown by `now`, or `everything`, and says when to call again.
    pub(super) fn advance_or_finish(&mut self, now: Instant, everything: bool) -> Option<Instant> {
        if everything {
            self.finish(now);
        }
        self.advance(now)
    }

    /// Whether a new console would go on just as this one.
    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty() && self.ready.is_empty() && self.open_line.is_none()
    }

    fn advance(&mut self, now: Instant) -> Option<Instant> {
        if let Some((owner, since)) = self.open_line.filter(|_| self.reserved) {
            self.show(owner, usize::MAX, now);
            let waiting = self.held.values().map(|held| held.since).min()?;
            let limit = waiting.max(since) + PATIENCE;
            if now < limit {
                return Some(limit);
            }
            self.reserved = false;
        }
        for rank in self.held.keys().copied().collect::<Vec<_>>() {
            self.show_lines(rank, now);
        }
        let (&oldest, &Held { since, .. }) = self.held.iter().min_by_key(|(_, held)| held.since)?;
        if now < since + PROMPT_DELAY {
            return Some(since + PROMPT_DELAY);
        }
        self.show(oldest, usize::MAX, now);
        self.advance(now)
    }

    /// Stops waiting for a rank that has exited to finish its line.
    pub(super) fn release(&mut self, rank: RankId) {
        self.reserved &= self.owner() != Some(rank) || self.held.contains_key(&rank);
    }

    /// Shows everything: whole lines first.
    fn finish(&mut self, now: Instant) {
        self.owner().into_iter().for_each(|owner| self.show(owner, usize::MAX, now));
        let ranks: Vec<_> = self.held.keys().copied().collect();
        ranks.iter().for_each(|&rank| self.show_lines(rank, now));
        ranks.iter().for_each(|&rank| self.show(rank, usize::MAX, now));
    }

    /// Adds lines of the launcher's own.
    pub(super) fn say(&mut self, text: &str) {
        self.ready.extend(self.open_line.take().map(|_| b'\n'));
        self.ready.extend(text.bytes().chain([b'\n']));
    }

    fn owner(&self) -> Option<RankId> {
        self.open_line.filter(|_| self.reserved).map(|(rank, _)| rank)
    }

    fn show_lines(&mut self, rank: RankId, now: Instant) {
        if let Some(last) = self.held.get(&rank).and_then(|held| held.bytes.iter().rposition(|&byte| byte == b'\n')) {
            self.show(rank, last + 1, now);
        }
    }

    /// Shows up to `length` of what is held for `rank`.
    fn show(&mut self, rank: RankId, length: usize, now: Instant) {
        let Some(Held { bytes: mut shown, label, .. }) = self.held.remove(&rank) else { return };
        let rest = shown.split_off(length.min(shown.len()));
        self.held.extend((!rest.is_empty()).then(|| (rank, Held { bytes: rest, label: label.clone(), since: now })));
        for line in shown.split_inclusive(|&byte| byte == b'\n') {
            let continued = self.open_line.filter(|(open, _)| *open == rank);
            if !label.is_empty() && continued.is_none() {
                self.ready.extend(self.open_line.map(|_| b'\n'));
                self.ready.extend(label.bytes());
            }
            self.ready.extend_from_slice(line);
            self.open_line = (!line.ends_with(b"\n")).then(|| continued.unwrap_or((rank, now)));
            self.reserved = self.open_line.is_some();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: RankId = RankId { job: 0, rank: 0 };
    const B: RankId = RankId { job: 0, rank: 1 };

    fn shown(console: &mut Console, now: Instant) -> String {
        console.advance(now);
        String::from_utf8(console.ready.clone()).unwrap()
    }

    #[test]
    fn pieces_of_lines_do_not_mix() {
        let (mut console, now) = (Console::default(), Instant::now());
        console.add(A, "[0] ", b"one\ntw", now);
        console.add(B, "[1] ", b"three\n", now);
        console.add(A, "[0] ", b"o\n", now);
        assert_eq!(shown(&mut console, now), "[0] one\n[1] three\n[0] two\n");
    }

    #[test]
    fn a_prompt_is_shown_and_others_wait_for_its_end() {
        let (mut console, start) = (Console::default(), Instant::now());
        console.add(A, "", b"n? ", start);
        assert_eq!(shown(&mut console, start), "");
        let later = start + PROMPT_DELAY;
        assert_eq!(shown(&mut console, later), "n? ");
        console.add(B, "", b"b\n", later);
        assert_eq!(shown(&mut console, later), "n? ");
        console.add(A, "", b"4\n", later);
        assert_eq!(shown(&mut console, later), "n? 4\nb\n");
    }

    #[test]
    fn a_line_that_never_ends_does_not_silence_the_others() {
        let (mut console, start) = (Console::default(), Instant::now());
        console.add(A, "[0] ", b"...", start);
        console.advance(start + PROMPT_DELAY);
        console.add(B, "[1] ", b"b\n", start + PROMPT_DELAY);
        assert_eq!(shown(&mut console, start + PROMPT_DELAY + PATIENCE), "[0] ...\n[1] b\n");
    }
}
