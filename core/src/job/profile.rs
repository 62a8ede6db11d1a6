//! `--profile`: at the end, rank 0 prints all ranks' tallies of their calls.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use ferrule_observe::journal::now;

use crate::calls::ByName;
use crate::{Comm, Rank, Result};

/// Pairs of ranks that are listed.
const PAIRS: usize = 10;

/// One line of a rank's report: a name, and three numbers.
type Row = (String, [u64; 3]);

fn parse(line: &str) -> Option<Row> {
    let mut words = line.split(' ');
    let name = words.next()?.into();
    let mut number = || words.next()?.parse().ok();
    Some((name, [number()?, number()?, number()?]))
}

/// Has rank 0 print everyone's profile on stderr. All ranks of the `world` call it.
pub(super) fn report(ByName { start, calls }: ByName, world: &Comm) -> Result<()> {
    let (elapsed, flows) = (Duration::from_nanos(now() - start), world.runtime().lock().flows());
    let calls = calls.into_iter().map(|(name, it)| (name, [it.count, it.nanoseconds, it.bytes]));
    let flows =
        flows.into_iter().map(|(transport, to, messages, bytes)| (transport.name(), [to.0.into(), messages, bytes]));
    let mut letters = vec![Vec::new(); world.size()];
    letters[0] =
        calls.chain(flows).flat_map(|(name, [a, b, c])| format!("{name} {a} {b} {c}\n").into_bytes()).collect();
    let letters = match world.together(async |team| team.alltoall_lists(letters).await) {
        Ok(letters) => letters,
        Err(error) => return super::unless_interruption(error),
    };
    if world.rank() == Rank(0) {
        let rows = |letter: &Vec<u8>| {
            String::from_utf8_lossy(letter).lines().filter_map(parse).partition(|(name, _)| name.starts_with("MPI"))
        };
        let (calls, flows): (Vec<Vec<Row>>, Vec<Vec<Row>>) = letters.iter().map(rows).unzip();
        eprint!(
            "ferrule: profile of {} ranks over {:.3} s\n{}{}",
            calls.len(),
            elapsed.as_secs_f64(),
            times(&calls),
            traffic(&flows)
        );
    }
    Ok(())
}

/// A table of calls, the longest first. Its times are a rank's, and show the imbalance.
fn times(ranks: &[Vec<Row>]) -> String {
    let mut calls = BTreeMap::<&str, (u64, u64, Vec<u64>)>::new();
    for (rank, rows) in ranks.iter().enumerate() {
        for (name, [count, nanoseconds, bytes]) in rows {
            for name in [name, "all calls"] {
                let tally = calls.entry(name).or_insert_with(|| (0, 0, vec![0; ranks.len()]));
                (tally.0, tally.1, tally.2[rank]) = (tally.0 + count, tally.1 + bytes, tally.2[rank] + nanoseconds);
            }
        }
    }
    let mut calls: Vec<_> = calls.into_iter().collect();
    calls.sort_by_key(|(name, (.., times))| std::cmp::Reverse((times.iter().sum::<u64>(), *name == "all calls")));
    let mut table = format!(
        "  {:28}{:>10}{:>15}{:>11}{:>18}{:>18}{:>11}\n",
        "call", "count", "bytes", "mean s", "least s (rank)", "most s (rank)", "imbalance"
    );
    for (name, (count, bytes, times)) in calls {
        let (mean, by_time) =
            (times.iter().sum::<u64>() as f64 / times.len() as f64, || times.iter().copied().zip(0..));
        let [least, most] = [by_time().min(), by_time().max()].map(Option::unwrap_or_default);
        let imbalance = (most.0 - least.0) as f64 / most.0.max(1) as f64 * 100.0;
        let [least, most] = [least, most].map(|(time, rank): (u64, u32)| format!("{:.6} ({rank})", time as f64 / 1e9));
        let _ =
            writeln!(table, "  {name:28}{count:10}{bytes:15}{:11.6}{least:>18}{most:>18}{imbalance:10.0}%", mean / 1e9);
    }
    table
}

/// Each transport's total, and the pairs that sent the most.
fn traffic(ranks: &[Vec<Row>]) -> String {
    let rows = ranks.iter().enumerate().flat_map(|(from, rows)| rows.iter().map(move |(name, row)| (from, name, *row)));
    let (mut pairs, mut totals, mut text) = (rows.collect::<Vec<_>>(), BTreeMap::<_, [u64; 3]>::new(), String::new());
    for &(_, transport, [_, messages, bytes]) in &pairs {
        let total = totals.entry(transport).or_default();
        *total = [total[0] + 1, total[1] + messages, total[2] + bytes];
    }
    for (transport, [pairs, messages, bytes]) in totals {
        let _ = writeln!(text, "  {transport}: {messages} messages, {bytes} bytes, between {pairs} pairs");
    }
    pairs.sort_by_key(|&(.., [.., bytes])| std::cmp::Reverse(bytes));
    for (from, transport, [to, messages, bytes]) in pairs.into_iter().take(PAIRS) {
        let _ = writeln!(text, "    rank {from} -> rank {to} by {transport}: {messages} messages, {bytes} bytes");
    }
    text
}
