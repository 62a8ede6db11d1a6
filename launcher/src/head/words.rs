//! Short ways to write many numbers.

use std::collections::{BTreeMap, BTreeSet};

use crate::wire::RankId;

const MAX_SPANS: usize = 8;

/// Such as `0-3, 8`. It ends after a few spans.
pub(super) fn spans(numbers: impl IntoIterator<Item = u32>) -> String {
    first_spans(numbers, MAX_SPANS)
}

/// The same with all spans.
pub(super) fn all_spans(numbers: impl IntoIterator<Item = u32>) -> String {
    first_spans(numbers, usize::MAX)
}

fn first_spans(numbers: impl IntoIterator<Item = u32>, most: usize) -> String {
    let numbers: Vec<_> = numbers.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
    let runs = || numbers.chunk_by(|a, b| a + 1 == *b);
    let shown = runs().take(most).map(|run| match run {
        [first, last] => format!("{first}, {last}"),
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let more = runs().nth(most).map(|_| format!("... ({} in all)", numbers.len()));
    shown.chain(more).collect::<Vec<_>>().join(", ")
}

/// Such as `ranks 0-3, 8`.
pub(super) fn ranks(ids: impl IntoIterator<Item = RankId>) -> String {
    let mut jobs: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
    for id in ids {
        jobs.entry(id.job).or_default().insert(id.rank);
    }
    let of_job = |(job, ranks): (u32, BTreeSet<u32>)| {
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        let suffix = if job == 0 { String::new() } else { format!(" of spawned job {job}") };
        format!("{noun} {}{suffix}", spans(ranks))
    };
    jobs.into_iter().map(of_job).collect::<Vec<_>>().join(" and ")
}
